"""The JSON files of a run or a sweep, each of which states its format."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from pbb_cli.errors import InputError
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.settings.validate import adapter_for

T = TypeVar("T")

FORMAT = 3
_MAX_BYTES = 64 << 20
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+0-9.e,\s]+\]")


def write_document(path: Path, record: Any) -> None:
    fields = record.as_json() if hasattr(record, "as_json") else asdict(record)
    text = json.dumps({"format": FORMAT} | fields, indent=2, allow_nan=False)
    write_atomically(path, _LIST_OF_NUMBERS.sub(lambda match: "".join(match[0].split()), text) + "\n")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it holds {name}")


def read_document(path: Path, kind: type[T], migrate: Callable[[Any], Any] = dict) -> T:
    def damaged(reason: object) -> InputError:
        return InputError(f"{path} is damaged ({reason}). Restore it from a copy, or run it again.")

    try:
        if path.stat().st_size > _MAX_BYTES:
            raise damaged("it is far too large")
        document = json.loads(path.read_bytes(), parse_constant=_refuse_constant)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise damaged(error) from None
    version = document.pop("format", None) if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise damaged("it states no format")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this pbb reads up to {FORMAT}. Upgrade pbb.")
    try:
        return adapter_for(kind).validate_python(migrate(document))
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
