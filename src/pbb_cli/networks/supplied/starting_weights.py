"""Starting weights from a file that was saved elsewhere."""

import logging
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from pbb_cli.errors import InputError
from pbb_cli.networks.supplied.layer import without_wrappers
from pbb_cli.user_code import cause_of

log = logging.getLogger(__name__)

_HUB = "hub:"


def read_weights(source: str) -> dict[str, Tensor]:
    """Return the tensors of a safetensors file, a saved state dict, or `hub:OWNER/NAME`. No code in them is run."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    path = _download(source.removeprefix(_HUB)) if source.startswith(_HUB) else Path(source)
    if not path.is_file():
        raise InputError(f"architecture.weights={source} is not a file. Check the path.")
    try:
        weights = load_file(path)
    except SafetensorError:
        weights = _read_torch_file(path)
    return {short: weights[name] for name, short in _short_names(weights).items()}


def _read_torch_file(path: Path) -> dict[str, Tensor]:
    if _is_torchscript(path):
        raise InputError(
            f"{path} is a TorchScript program, and loading it would run its code. If you trust it, save "
            "torch.jit.load(FILE).state_dict() and give architecture.weights that."
        )
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged pickle may raise anything
        state = None
    for key in ("state_dict", "model_state_dict", "model"):  # training scripts wrap it in one of these
        state = state[key] if isinstance(state, dict) and isinstance(state.get(key), dict) else state
    if not (weights := dict(_named_tensors(state))):
        raise InputError(
            f"{path} is damaged, or holds more than tensors. Save the model's state_dict() instead."
        )
    return weights


def _is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _named_tensors(state: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors, with the keys of nested dicts joined by dots. An epoch's number and the like are skipped."""
    for key, value in state.items() if isinstance(state, dict) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _named_tensors(value, f"{prefix}{key}.")


def _download(repository: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, "model.safetensors"))
    except ImportError:
        raise InputError(
            "Weights from a hub need an extra. In the pbb checkout, run `pip install '.[pretrained]'`."
        ) from None
    except Exception as error:
        raise InputError(
            f"Cannot download {repository} ({cause_of(error)}). Give architecture.weights a file."
        ) from None


def load_weights(net: nn.Module, weights: dict[str, Tensor], source: str) -> list[str]:
    """Load what fits, and return the names that keep their initial values, such as a last layer for other classes."""
    own = {name: value for name, value in net.state_dict().items() if isinstance(value, Tensor)}
    fitting = _best_fit(own, weights, source)
    loaded = {own[name].data_ptr() for name in fitting}  # a file lists tied weights once
    left = [
        name for name, value in own.items() if value.data_ptr() not in loaded and value.is_floating_point()
    ]
    if len(left) > len(own) / 2:
        raise InputError(
            f"{source} fits only {len(fitting)} of the model's {len(own)} tensors, and lacks {left[0]}. "
            "Give architecture.weights a file saved from this model."
        )
    state = net.state_dict()
    state.update(fitting)  # the hook of `spectral_norm` fails if any of its keys is missing
    net.load_state_dict(state, strict=False)
    return left


def _best_fit(own: dict[str, Tensor], weights: dict[str, Tensor], source: str) -> dict[str, Tensor]:
    """Return the file's tensors by the model's names. Either side's names may have a prefix, such as `model.`."""
    by_short_name = {short: name for name, short in _short_names(own).items()}
    fits: dict[tuple[str, str], dict[str, Tensor]] = defaultdict(dict)  # by the file's prefix and the model's
    common = [
        prefix
        for prefix in _prefixes(next(iter(by_short_name)))[1:]
        if all(short.startswith(prefix) for short in by_short_name)
    ]
    for key, value in weights.items():
        for theirs, ours in [*((each, "") for each in _prefixes(key)), *(("", each) for each in common)]:
            name = by_short_name.get(ours + key.removeprefix(theirs))
            if name and own[name].shape == value.shape:
                fits[theirs, ours][name] = value
    most = max(map(len, fits.values()), default=0)
    if len(fits["", ""]) == most:
        return fits["", ""]
    best = [prefixes for prefixes, fit in fits.items() if len(fit) == most]
    if len(best) > 1 and most >= len(own) / 2:
        raise InputError(
            f"{source} holds several sets of weights that fit the model, under {best[0][0]!r:.60} and "
            f"{best[1][0]!r:.60}. Save the one that you want in a file of its own."
        )
    theirs, ours = best[0]
    log.info("The names %s* in %s are read as the model's %s*", theirs, Path(source).name, ours)
    return fits[theirs, ours]


def _prefixes(name: str) -> list[str]:
    """Return the prefixes of a dotted name. Those of `a.b.c` are the empty one, `a.` and `a.b.`."""
    return ["", *(name[: index + 1] for index, character in enumerate(name) if character == ".")]


def _short_names(names: Collection[str]) -> dict[str, str]:
    """Return each name without wrappers. If two would become one, `module` is a real layer, and none changes."""
    short = {name: without_wrappers(name) for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in names}
