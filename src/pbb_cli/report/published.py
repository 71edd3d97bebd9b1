"""Someone else's figures, to be shown beside ours."""

import csv
import io
from dataclasses import dataclass, field
from pathlib import Path

from pbb_cli.data.decoding import encoding_of
from pbb_cli.errors import InputError
from pbb_cli.report.differences import NAMED_BY

_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Published:
    columns: tuple[str, ...] = ()
    rows: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    def cells(self, key: tuple[str, ...]) -> tuple[str, ...]:
        return self.rows.get(tuple(part.lower() for part in key), ("not listed",) * len(self.columns))


def read_published(path: Path | None) -> Published:
    """A CSV file with the columns in `NAMED_BY`. Its other columns are shown as they are written."""
    if path is None:
        return Published()
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is not a file of at most 1 MiB. Give --beside a small CSV file.")
    content = path.read_bytes()
    text = content.decode(encoding_of(content, str(path)), errors="replace")
    for separator in ",;\t|":
        try:
            table = [
                [cell.strip() for cell in row]
                for row in csv.reader(io.StringIO(text, None), delimiter=separator)
            ]
        except csv.Error:
            continue
        for line, header in enumerate(table):
            if set(NAMED_BY) <= {cell.lower() for cell in header}:
                return _from_table(path, header, table[line + 1 :])
    raise InputError(f"{path} has no header with the columns {', '.join(NAMED_BY)}. Add one.")


def _from_table(path: Path, header: list[str], table: list[list[str]]) -> Published:
    keys = [[cell.lower() for cell in header].index(key) for key in NAMED_BY]
    shown = [index for index, cell in enumerate(header) if cell and index not in keys]
    rows: dict[tuple[str, ...], tuple[str, ...]] = {}
    for row in table:
        if any(row[len(header) :]):
            raise InputError(f"{path} has a row with more cells than its header: {row}. Quote any commas.")
        cells = row + [""] * len(header)
        key, values = tuple(cells[index].lower() for index in keys), tuple(cells[index] for index in shown)
        if all(key) and rows.setdefault(key, values) != values:
            raise InputError(f"{path} has two rows for {', '.join(key)}. Keep one.")
    return Published(tuple(header[index] for index in shown), rows)
