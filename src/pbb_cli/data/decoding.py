"""Finds the encoding of a user's text."""

import chardet

from pbb_cli.errors import InputError

# A table has too few words to tell all encodings apart. Were cp1250 or Big5 among these, a file with Western
# accents would often be taken for them.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WINDOWS = ("cp1252", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949")
# Separators and colour codes, which would make text pass for a binary file.
_CONTROLS_AS_SPACES = bytes.maketrans(bytes([*range(1, 8), *range(27, 32)]), b" " * 12)


def encoding_of(content: bytes, name: str) -> str:
    content = content.translate(_CONTROLS_AS_SPACES)
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_UNICODE + _WINDOWS)
    if found["encoding"] is None:
        raise InputError(f"{name} is not text, but {found['mime_type']}. Save its table as CSV.")
    return found["encoding"]
