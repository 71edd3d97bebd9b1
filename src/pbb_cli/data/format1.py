"""The ways in which a run of format 1 may have read its data. It did not record which, so its hashes must tell."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from encodings.aliases import aliases
from pathlib import Path

from pbb_cli.data.table.files import unpacked
from pbb_cli.settings.datasets import TableSettings
from pbb_cli.settings.schema import DatasetConfig


def other_readings(settings: DatasetConfig) -> Iterator[DatasetConfig]:
    """It spelt accents as the installed pyarrow did, and might take text that is not UTF-8 for any encoding."""
    yield replace(settings, reading="format1_decomposed")
    is_at_hand = all(Path(path).is_file() for path in (settings.path, settings.test_path) if path)
    if isinstance(settings, TableSettings) and settings.path and is_at_hand and not settings.encoding:
        for encoding in _encodings_that_fit(Path(settings.path)):
            yield replace(settings, encoding=encoding)
            yield replace(settings, encoding=encoding, reading="format1_decomposed")


def _encodings_that_fit(path: Path) -> list[str]:
    """One for each text that the file could be."""
    found: dict[int, str] = {}
    with suppress(Exception), path.open("rb") as file:  # the reader itself says what is wrong with a file
        content = unpacked(file, path.name)[0].read()
        for encoding in dict.fromkeys(["utf-8", "cp1252", *aliases.values()]) if b"\0" not in content else ():
            with suppress(UnicodeError, LookupError):
                found.setdefault(hash(content.decode(encoding)), encoding)
            if "utf-8" in found.values():
                break
    return list(found.values())
