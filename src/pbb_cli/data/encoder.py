"""The files of the model that `dataset.encoder` names: where they are, and whether they are the run's own.

Only these files are ever read, and none of them can hold code. `networks/text_encoder.py` runs the model.
"""

import functools
import hashlib
import importlib.util
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pbb_cli.data.schema import Encoder
from pbb_cli.errors import InputError, say
from pbb_cli.standalone import TOKENIZER, open_tokenizer
from pbb_cli.user_code import cause_of

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_NEEDED = (CONFIG, TOKENIZER, WEIGHTS)
_RESERVED_POSITIONS = 2  # RoBERTa numbers its tokens from 2
_AS_A_FOLDER = say(
    "Name another model, or save this one and its tokenizer with save_pretrained(), and give {dataset.encoder} that "
    "folder."
)


@dataclass(frozen=True)
class EncoderFiles:
    folder: Path
    revision: str | None

    def settings(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / CONFIG).read_bytes()))
        except (ValueError, TypeError):
            raise InputError(
                f"{self.folder / CONFIG} is damaged. Restore it, or delete it from the cache."
            ) from None

    def sha256(self) -> str:
        paths = [self.folder / name for name in _NEEDED]
        digests = (_digest(path, path.stat().st_size, path.stat().st_ctime_ns) for path in paths)
        return hashlib.sha256(b"".join(digests)).hexdigest()


@functools.cache
def _digest(path: Path, size: int, changed: int) -> bytes:
    """Return a file's hash. Its size and time are arguments so that a changed file is read again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def require_extra(*modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(
            "An encoder of texts needs an extra. In the pbb checkout, run `pip install '.[text]'`."
        )


def _is_folder(source: str) -> bool:
    return Path(source).is_absolute() or Path(source).is_dir()


def files_of(source: str, names: tuple[str, ...] = _NEEDED) -> EncoderFiles:
    """Return the folder that has these files, after any download. `source` is a folder, or a name on the hub."""
    if _is_folder(source):
        files = EncoderFiles(Path(source), None)
        if not files.folder.is_dir():
            raise InputError(
                f"The encoder's folder {source} does not exist.",
                say("Put it back, or give {dataset.encoder} its path."),
            )
    else:
        files = _download(source, names)
    for name in names:
        if not (files.folder / name).is_file():
            raise InputError(f"The encoder {source} has no {name}, which pbb needs.", _AS_A_FOLDER)
    return files


def _download(source: str, names: tuple[str, ...]) -> EncoderFiles:
    require_extra("huggingface_hub")
    from huggingface_hub import errors, hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    name, _, revision = source.partition("@")
    try:
        folder = Path(hf_hub_download(name, CONFIG, revision=revision or None)).parent
        for file in names:
            with suppress(errors.RemoteEntryNotFoundError):  # the caller says which file is missing
                hf_hub_download(name, file, revision=folder.name)
    except errors.LocalEntryNotFoundError:
        raise InputError(
            f"The encoder {source} is not in the cache, and the hub did not send it.",
            say("Check its name and the network, or give {dataset.encoder} a folder that holds the model."),
        ) from None
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"{source} is neither a folder nor a model that the hub lets you read.",
            say("Check its name, as in {dataset.encoder=sentence-transformers/all-MiniLM-L6-v2}, or log in."),
        ) from None
    except Exception as error:  # the errors of a broken connection share no base class
        raise InputError(
            f"Cannot download {source} ({cause_of(error)}).",
            say("Try again, or give {dataset.encoder} a folder that holds the model."),
        ) from None
    return EncoderFiles(folder, folder.name)


def describe_encoder(source: str, most_tokens: int) -> Encoder:
    require_extra("tokenizers", "transformers")
    files = files_of(source)
    config = files.settings()
    width = next((config[key] for key in ("hidden_size", "dim", "d_model", "n_embd") if key in config), None)
    if not isinstance(width, int):
        raise InputError(
            f"{source} is not a model that encodes text.", say("Give {dataset.encoder} another.")
        )
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    tokens = min(most_tokens, positions - _RESERVED_POSITIONS) if isinstance(positions, int) else most_tokens
    return Encoder(files.sha256(), width, tokens, files.revision)


def _at_revision(source: str, encoder: Encoder) -> str:
    # An export keeps only a folder's name, which is not to be sought on the hub.
    if not (encoder.revision or "/" in source):
        return str(Path(source).absolute())
    is_on_hub = encoder.revision and not _is_folder(source)
    return f"{source.partition('@')[0]}@{encoder.revision}" if is_on_hub else source


def same_encoder(source: str, encoder: Encoder) -> str:
    """Return the source at the revision that a run recorded, unless its files have changed since."""
    if files_of(source := _at_revision(source, encoder)).sha256() != encoder.sha256:
        raise InputError(
            f"The encoder {source} does not have the hash that the run recorded, so it has changed. Restore it, or "
            "train again."
        )
    return source


def tokenizer_file(source: str, encoder: Encoder) -> bytes:
    return (files_of(_at_revision(source, encoder), (TOKENIZER,)).folder / TOKENIZER).read_bytes()


def tokenizer_of(source: str, encoder: Encoder) -> Any:
    require_extra("tokenizers")
    content = tokenizer_file(source, encoder)
    try:
        return open_tokenizer(content, encoder.tokens)
    except Exception as error:  # it has no class of its own
        raise InputError(
            f"The {TOKENIZER} of {source} is damaged ({cause_of(error)}).", _AS_A_FOLDER
        ) from None
