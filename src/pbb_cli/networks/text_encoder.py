"""The model that `dataset.encoder` names, as torch modules. It needs the `text` extra."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pbb_cli import standalone
from pbb_cli.data.encoder import WEIGHTS, files_of, require_extra, same_encoder
from pbb_cli.data.schema import DataSchema, Encoder
from pbb_cli.errors import InputError, say
from pbb_cli.networks.kernels import for_prediction
from pbb_cli.networks.stochastic.network import TakesPaddedRows
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.user_code import blaming_model, cause_of

TEXT_LAYER = "text"  # the name of a network's first layer, if it trains the encoder's adapters
# These keys of a config.json can make transformers fetch a kernel, or read another file.
_UNSAFE_KEYS = (
    "implementation",
    "kernel",
    "quantization",
    "auto_map",
    "transformers_weights",
    "custom_pipelines",
)
# A step has few texts, so smaller batches save more padding than they cost.
_TOKENS_IN_TRAINING = 384
_LEAST_LOAD = 0.005


class TextEncoder(nn.Module):
    """Maps tokens, as `standalone.read_texts` gives them, to the mean of their last states."""

    def __init__(self, source: str, encoder: Encoder) -> None:
        super().__init__()
        require_extra("transformers")
        files = files_of(same_encoder(source, encoder))
        try:
            self.model = _model(files.settings(), load_file(files.folder / WEIGHTS))
            with torch.no_grad():
                self(torch.ones(1, 2, dtype=torch.int64)).view(1, encoder.width)
        except Exception as error:  # a model may fail in any way
            raise InputError(
                f"{source} cannot encode texts ({cause_of(error)}).",
                say("Give {dataset.encoder} another model."),
            ) from None

    def train(self, mode: bool = True) -> "TextEncoder":
        """Stay in eval mode. The model's own dropout would add a third to the time of a step."""
        return super().train(False)

    def forward(self, tokens: Tensor) -> Tensor:
        is_first = torch.arange(tokens.shape[1], device=tokens.device) == 0
        is_kept = (tokens > 0) | is_first  # a text may be empty
        states = self.model(input_ids=(tokens - 1).clamp_min(0), attention_mask=is_kept.long())[0].float()
        return (states * is_kept[..., None]).sum(1) / is_kept.sum(1, keepdim=True)

    def on_arrays(self, device: torch.device) -> standalone.Layer:
        """Return the function from rows of tokens to their embeddings."""
        self.to(device)

        def encode(tokens: Any) -> Any:
            with (
                exact_float32(device),
                for_prediction(device),
                blaming_model("on a text", "Name another encoder."),
            ):
                return self(torch.from_numpy(tokens).to(device)).cpu().numpy()

        return lambda tokens: standalone.embeddings(tokens, encode)


def _model(settings: dict[str, Any], weights: dict[str, Tensor]) -> nn.Module:
    """Return one of transformers' own models. It is handed no path and no name, so it can read and fetch nothing."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise ValueError(
            f"transformers has no model of the type {settings.get('model_type')}, and pbb runs no other code"
        )
    config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(
        _safe(settings) | {"use_cache": False}
    )
    if config.sub_configs or config.model_type.startswith("timm"):
        raise ValueError("it is made of other models")
    kinds = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    kind: Any = (kinds if type(config) in kinds else transformers.MODEL_MAPPING)[type(config)]
    model, report = kind.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=torch.float32,
        use_kernels=False,
        output_loading_info=True,
    )
    if missing := [name for name in report["missing_keys"] if not name.startswith("pooler.")]:
        raise ValueError(f"{WEIGHTS} lacks {missing[0]}")
    if hasattr(model, "pooler"):
        model.pooler = None
    return (model.get_encoder() if config.is_encoder_decoder else model).eval().requires_grad_(False)


def _safe(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in settings.items()
        if not key.startswith("_")
        and not (isinstance(value, str | dict | list) and any(word in key for word in _UNSAFE_KEYS))
    }


class EncodeTexts(TakesPaddedRows):
    """Puts embeddings in place of a raw row's tokens, as `standalone.embedded` does, but with a gradient."""

    def __init__(self, source: str, schema: DataSchema) -> None:
        super().__init__()
        assert schema.table and schema.encoder
        self.columns, self.tokens = len(schema.table.features), schema.encoder.tokens
        self.encoder = TextEncoder(source, schema.encoder)

    def load_of(self, rows: Tensor) -> float:
        """Return the memory that rows take, as a share of the longest rows'. With no gradient, none of it is kept."""
        if not torch.is_grad_enabled():
            return _LEAST_LOAD
        filled = float((rows[:, self.columns :] > 0).float().mean())
        return max(_LEAST_LOAD, filled / 2)  # frozen layers keep less for the gradient

    def forward(self, rows: Tensor) -> Tensor:
        tokens = rows[:, self.columns :].reshape(-1, self.tokens).long()
        trains_on_cpu = torch.is_grad_enabled() and tokens.is_cpu
        at_once = _TOKENS_IN_TRAINING if trains_on_cpu else standalone.TOKENS_AT_ONCE
        batches = list(standalone.by_length(tokens.cpu().numpy(), at_once))
        # On a CPU, the fused kernel's gradient in bfloat16 takes as long as all the rest.
        with sdpa_kernel(SDPBackend.MATH) if trains_on_cpu else nullcontext():
            found = torch.cat([self.encoder(tokens[batch, :longest]) for batch, longest in batches])
        found = found[np.argsort(np.concatenate([batch for batch, _ in batches]))]
        return torch.cat([rows[:, : self.columns], found.view(len(rows), -1)], dim=1)
