"""Turns a user's bytes into text."""

import codecs
import re

import chardet
import pyarrow as pa

from pbb_cli.errors import InputError, Setting, say

# Rarer ones are left out, since chardet would take small Western tables for Baltic, Romanian or DOS text.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "iso8859-2", "cp1251", "koi8-r", "cp866", "cp1253", "cp1254"),
    *("cp932", "gb18030", "big5hkscs", "cp949"),
)
# Separators and colour codes, which would make text pass for a binary file.
_CONTROLS_AS_SPACES = bytes.maketrans(bytes([*range(1, 8), *range(27, 32)]), b" " * 12)
_LATIN, _NEARLY_AS_LIKELY = ("cp1252", "cp1250"), 0.5
_SAMPLE = 1 << 20  # bytes


def as_utf8(content: bytes, encoding: str | None = None) -> tuple[bytes, str]:
    """Return the text in UTF-8, with a line feed at each line's end, and the encoding that it had."""
    encoding = encoding or _encoding_of(content)
    try:
        if encoding not in ("ascii", "utf-8", "utf-8-sig"):
            content = content.decode(encoding).encode()
        in_one_cell(content).cast(pa.large_string())  # which checks it, and makes no copy
    except LookupError:
        setting = Setting("dataset.encoding", encoding)
        raise InputError(say("{} does not exist. Try utf-8 or cp1252.", setting)) from None
    except (UnicodeError, pa.ArrowInvalid):
        remedy = say("Or set {dataset.encoding}.")
        raise InputError(f"it is not {encoding} text. Save it as UTF-8.", remedy) from None
    if content.startswith(codecs.BOM_UTF8):  # and files that were joined have one each
        content = content.replace(b"\n" + codecs.BOM_UTF8, b"\n").removeprefix(codecs.BOM_UTF8)
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content, encoding


def in_one_cell(content: bytes) -> pa.Array:
    ends = pa.array([0, len(content)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(content)])


def _encoding_of(content: bytes) -> str:
    """Return chardet's choice, or stop if that nearly ties with a commoner code page, as a few accents may."""
    parts = (content[start : start + _SAMPLE + 1] for start in range(0, len(content), _SAMPLE))
    sample = next((part for part in parts if not part[:_SAMPLE].isascii()), content[:_SAMPLE])
    guesses = chardet.detect_all(
        sample.translate(_CONTROLS_AS_SPACES),
        True,
        max_bytes=_SAMPLE,
        compat_names=False,
        include_encodings=_ENCODINGS,
    )
    if (best := guesses[0]["encoding"]) is None:
        cause = f"it is not text, but {guesses[0]['mime_type']}. Save its table as CSV."
        raise InputError(cause, say("If it is text, set {dataset.encoding}."))
    least = _NEARLY_AS_LIKELY * guesses[0]["confidence"] if best != "cp1252" and "utf" not in best else 1
    for rival in (each["encoding"] or "" for each in guesses if each["confidence"] > least):
        words = re.findall(rb"[A-Za-z]{0,20}[\x80-\xff][A-Za-z\x80-\xff]*", sample) if rival in _LATIN else ()
        for word in dict.fromkeys(words):
            if (one := word.decode(rival, "replace")) != (other := word.decode(best, "replace")):
                raise InputError(
                    f"its text could be {one!r:.40} in {rival}, or {other!r:.40} in {best}. Save it as UTF-8.",
                    say("Or set {} or {}.", *(Setting("dataset.encoding", name) for name in (rival, best))),
                )
    return best
