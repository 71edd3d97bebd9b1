"""The user's own table: separated text, a workbook, Parquet, JSON, ARFF or libsvm."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Dataset, Encoded, PriorRows
from pbb_cli.data.encoder import describe_encoder
from pbb_cli.data.schema import Column, DataSchema, Encoder, Kind, TableSchema
from pbb_cli.data.table import cells, columns
from pbb_cli.data.table.columns import FEWEST_UNITS, TOO_RARE, without_rare_values
from pbb_cli.data.table.features import as_variables, columns_for, inputs_for, to_inputs
from pbb_cli.data.table.labelled import LabelledTable, read_test_table, read_training_table
from pbb_cli.data.table.table import list_some
from pbb_cli.errors import InputError, Notice, Setting, blaming, say
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import TableConfig

log = logging.getLogger(__name__)

_ROWS_FOR_TYPES, _ROWS_FOR_TEXTS = 20_000, 2000
_ENCODER_UNSEEN = Notice(
    "encoder_unseen",
    "The encoder never saw these rows, in its own training or in any tuning, and was chosen without looking at them.",
)
_HEADINGS = {
    "number": "Numeric (dataset.numeric)",
    "date": "Dates (dataset.dates)",
    "category": "Categorical (dataset.categorical)",
    "text": "Text (dataset.text)",
    "group": "Groups",
    "target": "Target (dataset.target)",
    "comma": "Decimal commas (dataset.decimal)",
}


def load(config: TableConfig, progress: Progress) -> Dataset:
    if config.path is None:
        raise InputError(say("dataset=table needs {dataset.path=FILE}."))
    encoder = describe_encoder(config.encoder, config.tokens) if config.encoder else None
    train = read_training_table(Path(config.path), config)
    test = read_test_table(Path(config.test_path), train, config) if config.test_path else None
    return table_dataset(train, test, config, encoder=encoder)


def table_dataset(
    train: LabelledTable,
    test: LabelledTable | None,
    config: TableConfig,
    columns: TableSchema | None = None,
    encoder: Encoder | None = None,
) -> Dataset:
    """Return the data set. `columns` are those of a finished run, to which the table is new."""
    tables = _Tables(train, test, config, columns, encoder)
    caveats = replace(
        train.caveats,
        assumptions=(*train.caveats.assumptions, *([_ENCODER_UNSEEN] if encoder else [])),
        unread=train.caveats.unread + (test.caveats.unread if test else ()),
    )
    return Dataset(train.examples, test.examples if test else None, originals=tables, caveats=caveats)


@dataclass(frozen=True)
class _Tables:
    train: LabelledTable
    test: LabelledTable | None
    config: TableConfig
    columns: TableSchema | None
    encoder: Encoder | None

    def sha256(self) -> str:
        """Return a hash of the cells' text, so the encoding, the separator and the line ends do not matter."""
        digest = hashlib.sha256()
        for table in (part.table for part in (self.train, self.test) if part):
            digest.update(repr((table.names, len(table))).encode())
            for column in table.columns:
                digest.update(cells.joined(cells.as_text(column).fill_null("")))
                digest.update(b"\0")
        return digest.hexdigest()

    def train_sha256(self) -> str:
        """Return a hash of the cells' values, so the kind of file does not matter either."""
        table = self.train.table
        return _hash_values(table.columns, start=repr((table.names, len(table))).encode())

    def rows_sha256(self, rows: Array) -> str:
        return _hash_values(column.take(rows) for column in self.train.table.columns)

    def encode(
        self, train: Array, test: Array | None, prior: PriorRows | None, like: DataSchema | None
    ) -> Encoded:
        with blaming(self.train.path):
            if self.columns:
                return Encoded(self._new_inputs(self.train, self.columns)[train], None, self.columns)
            if like and like.table:
                if like.table.encoder != self.encoder:
                    raise InputError(
                        "the earlier run encoded its texts in another way.",
                        say("Set {dataset.encoder} and {dataset.tokens} as it had them."),
                    )
                schema, found = like.table, columns_for(self.train.table, like.table)
                inputs = inputs_for(found, schema, self.config, is_new=False)[train]
            else:
                assert prior
                schema, found = self._schema(prior), self.train.table.by_name()
                inputs = to_inputs(found, schema, train, self.config.encoder)
            if (target := self.train.target) in [column.name for column in schema.features]:
                raise InputError(f"its target, {target}, was an input of the earlier run. Choose another.")
        test_inputs = None
        if self.test and test is not None:
            with blaming(self.test.path):
                test_inputs = self._new_inputs(self.test, schema)[test]
        listed = self._listed("numeric") + self._listed("categorical")
        features = [
            replace(each, is_listed=each.name in listed)
            for each in as_variables(inputs, found, schema, train)
        ]
        others = self.train.variables(self.config, besides=[each.name for each in features])
        places = np.searchsorted(self.train.examples.inputs, train)
        return Encoded(inputs, test_inputs, schema, features + [each.take(places) for each in others])

    def _new_inputs(self, new: LabelledTable, schema: TableSchema) -> Array:
        return inputs_for(columns_for(new.table, schema), schema, self.config, is_new=True)

    def _listed(self, key: str) -> list[str]:
        """Return the names of the columns that the setting `dataset.KEY` lists."""
        table = self.train.table
        return [table.names[table.locate(each, f"dataset.{key}")] for each in getattr(self.config, key)]

    def _schema(self, prior: PriorRows) -> TableSchema:
        table, config, missing = self.train.table, self.config, cells.missing_tokens(self.config)
        declared: dict[str, Kind] = {self.train.target: "target"}
        if self.train.group:
            declared[self.train.group] = "group"
        lists: dict[str, Kind] = {"numeric": "number", "categorical": "category", "drop": "excluded"}
        lists |= {} if config.text == "auto" else {"text": "text"}
        for key, kind in lists.items():
            for name in self._listed(key):
                if declared.setdefault(name, kind) != kind:
                    raise InputError(
                        f"column {name} is given two roles.",
                        say("Remove it from {}.", Setting(f"dataset.{key}")),
                    )
        declared |= {name: "category" for name in table.grid.nominal if name not in declared}
        rows, units = prior.rows[:_ROWS_FOR_TYPES], prior.units[:_ROWS_FOR_TYPES]
        sample = {name: column.take(rows) for name, column in table.by_name().items()}
        if config.text == "auto":
            firsts = np.unique(units, return_index=True)[1][:_ROWS_FOR_TEXTS]
            others = [name for name in sample if name not in declared]
            declared |= {
                name: "text" for name in others if columns.is_text(name, sample[name].take(firsts), missing)
            }
        found = [
            without_rare_values(each, sample[each.name], missing, units, prior.all_units)
            for each in columns.describe(sample, rows, declared, config)
        ]
        _announce(found)
        schema = TableSchema(tuple(found), table.has_header, missing, by_meaning=True, encoder=self.encoder)
        if self.encoder and not schema.texts:
            raise InputError(
                "no column is read as text, so the encoder would have nothing to do.",
                say("List one in {dataset.text}, or remove {dataset.encoder}."),
            )
        if not schema.features and any(column.reason == TOO_RARE for column in found):
            raise InputError(
                f"no column is left to learn from, since a category must be shared by {FEWEST_UNITS} examples of the "
                "prior set. Use more data, or wider categories."
            )
        if not schema.features:
            raise InputError(
                "no column is left to learn from.",
                say("List some in {dataset.text}, {dataset.numeric} or {dataset.categorical}."),
            )
        return schema


def _hash_values(table: Iterable[cells.Cells], start: bytes = b"") -> str:
    digests = (hashlib.sha256(cells.as_values(column)).digest() for column in table)
    return hashlib.sha256(start + b"".join(digests)).hexdigest()


def _announce(found: list[Column]) -> None:
    lists: dict[str, list[str]] = {heading: [] for heading in _HEADINGS.values()}
    for column in found:
        headings = [f"Dropped ({column.reason})" if column.reason else _HEADINGS[column.kind]]
        headings += [_HEADINGS["comma"]] if column.decimal == "," else []
        for heading in (*headings, *(f"With {word!r:.40} for a missing value" for word in column.stand_ins)):
            lists.setdefault(heading, []).append(column.name)
    for heading, names in lists.items():
        if names:
            log.info("  %s: %s", heading, list_some(names, 30))
    if any(column.kind == "date" for column in found):
        log.info("  No certificate covers later dates. If new rows will have them, use dataset.drop")
