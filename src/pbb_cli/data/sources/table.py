"""The user's own table: CSV, TSV, xlsx or Parquet."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.dataset import Dataset, Encoded
from pbb_cli.data.schema import DataSchema, Kind, TableSchema
from pbb_cli.data.table import cells, columns
from pbb_cli.data.table.encoding import to_inputs
from pbb_cli.data.table.labelled import LabelledTable, blaming, read_test_table, read_training_table
from pbb_cli.data.table.matching import inputs_for
from pbb_cli.data.table.table import list_some
from pbb_cli.data.table.targets import missing_tokens
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.schema import Label
from pbb_cli.settings.section import setting
from pbb_cli.settings.tables import TableSettings

log = logging.getLogger(__name__)

_ROWS_FOR_TYPES = 20_000
_ROWS_PER_HASH = 1 << 16
_HEADINGS = {
    "number": "Numeric (dataset.numeric)",
    "date": "Dates (dataset.dates)",
    "category": "Categorical (dataset.categorical)",
    "group": "Groups",
    "id": "Dropped as ids",
    "free text": "Dropped as free text",
    "constant": "Dropped as constant in the prior set",
    "excluded": "Dropped by dataset.drop",
    "target": "Target (dataset.target)",
}


class Settings(TableSettings):
    READS = ("dataset.path", "dataset.test_path", "dataset.group")
    HOLDS_NUMBERS = True

    numeric: tuple[Label, ...] = setting("Columns to read as numbers, by name or position.", default=())
    categorical: tuple[Label, ...] = setting("Columns to read as categories.", default=())
    drop: tuple[Label, ...] = setting("Columns to leave out.", default=())


def load(config: Settings, progress: Progress) -> Dataset:
    if config.path is None:
        raise InputError("dataset=table needs dataset.path=FILE.")
    train = read_training_table(Path(config.path), config)
    test = read_test_table(Path(config.test_path), train, config) if config.test_path else None
    source = _Tables(train, test, config)
    return Dataset(train.examples, test.examples if test else None, source=source, caveats=train.caveats)


@dataclass(frozen=True)
class _Tables:
    train: LabelledTable
    test: LabelledTable | None
    config: Settings

    def sha256(self) -> str:
        """Of the cells' text, so the encoding, the separator and the line ends do not matter."""
        digest = hashlib.sha256()
        for table in (part.table for part in (self.train, self.test) if part):
            digest.update(repr((table.names, len(table))).encode())
            for column in table.columns:
                for start in range(0, len(table), _ROWS_PER_HASH):
                    text = (
                        cells.as_text(column[start : start + _ROWS_PER_HASH]).combine_chunks().fill_null("")
                    )
                    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), "\0")[0]
                    digest.update(joined.as_buffer())
                    digest.update(b"\0")
        return digest.hexdigest()

    def train_sha256(self) -> str:
        """Of the cells' values, so the kind of file does not matter either."""
        table = self.train.table
        digest = hashlib.sha256(repr((table.names, len(table))).encode())
        for column in table.columns:
            digest.update(hashlib.sha256(cells.as_values(column)).digest())
        return digest.hexdigest()

    def encode(
        self, train: NDArray[Any], test: NDArray[Any] | None, *, prior: NDArray[Any], like: DataSchema | None
    ) -> Encoded:
        by_name = dict(zip(self.train.table.names, self.train.table.columns, strict=True))
        with blaming(self.train.path):
            if like and like.table:
                schema = like.table
                inputs = inputs_for(self.train.table, schema, self.config, is_new=False)[train]
            else:
                schema = self._schema(prior[:_ROWS_FOR_TYPES])
                inputs = to_inputs(
                    [by_name[column.name] for column in schema.features], schema, train, is_new=False
                )
            if any(column.is_feature and column.name == self.train.target for column in schema.columns):
                raise InputError(
                    f"its target, column {self.train.target}, was an input of the earlier run. Choose another."
                )
        test_inputs = None
        if self.test and test is not None:
            with blaming(self.test.path):
                test_inputs = inputs_for(self.test.table, schema, self.config, is_new=True)[test]
        texts = [
            cells.codes(by_name[c.name], schema.missing)[train]
            for c in schema.columns
            if c.kind == "free text" and c.name in by_name
        ]
        ids = self.train.ids(
            schema.missing, besides_named=[column.name for column in schema.columns if column.kind == "id"]
        )
        return Encoded(
            inputs, test_inputs, texts, schema, {name: codes[train] for name, codes in ids.items()}
        )

    def _schema(self, prior: NDArray[Any]) -> TableSchema:
        table, config, missing = self.train.table, self.config, missing_tokens(self.config)
        declared: dict[str, Kind] = {self.train.target: "target"}
        if self.train.group:
            declared[self.train.group] = "group"
        lists: dict[str, Kind] = {"numeric": "number", "categorical": "category", "drop": "excluded"}
        for key, kind in lists.items():
            for wanted in getattr(config, key):
                name = table.names[table.locate(wanted, f"dataset.{key}")]
                if declared.setdefault(name, kind) != kind:
                    raise InputError(f"column {name} is given two roles. Remove it from dataset.{key}.")
        sample = {name: column.take(prior) for name, column in zip(table.names, table.columns, strict=True)}
        found = columns.describe(sample, prior, declared, missing, config)
        for role, heading in _HEADINGS.items():
            if names := [column.name for column in found if column.kind == role]:
                log.info("  %s: %s", heading, list_some(names, 30))
        if any(column.kind == "date" for column in found):
            log.info(
                "  No certificate covers later dates than these. If new rows will have them, use dataset.drop"
            )
        if commas := [column.name for column in found if column.decimal == ","]:
            log.info("  Decimal commas (dataset.decimal): %s", list_some(commas))
        schema = TableSchema(tuple(found), table.has_header, missing, by_meaning=not config.reads_as_format1)
        if not schema.features:
            raise InputError(
                "no column is left to learn from. Name some in dataset.numeric or dataset.categorical."
            )
        return schema
