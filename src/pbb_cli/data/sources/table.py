"""The user's own table: separated text, a workbook, Parquet, JSON, ARFF or libsvm."""

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data.dataset import Dataset, Encoded, PriorRows, Variable
from pbb_cli.data.encoder import describe_encoder
from pbb_cli.data.independence.texts import text_variable
from pbb_cli.data.schema import Column, DataSchema, Encoder, Kind, TableSchema
from pbb_cli.data.table import cells, columns
from pbb_cli.data.table.columns import FEWEST_UNITS, TOO_RARE, without_rare_values
from pbb_cli.data.table.dates import from_iso
from pbb_cli.data.table.features import inputs_for, match_columns, to_inputs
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
        digest = hashlib.sha256(repr((table.names, len(table))).encode())
        for column in table.columns:
            digest.update(hashlib.sha256(cells.as_values(column)).digest())
        return digest.hexdigest()

    def rows_sha256(self, rows: NDArray[Any]) -> str:
        columns = (cells.as_values(column.take(rows)) for column in self.train.table.columns)
        return hashlib.sha256(b"".join(hashlib.sha256(values).digest() for values in columns)).hexdigest()

    def encode(
        self, train: NDArray[Any], test: NDArray[Any] | None, prior: PriorRows | None, like: DataSchema | None
    ) -> Encoded:
        with blaming(self.train.path):
            if self.columns:
                inputs = inputs_for(self.train.table, self.columns, self.config, is_new=True)[train]
                return Encoded(inputs, None, self.columns)
            if like and like.table:
                if like.table.encoder != self.encoder:
                    raise InputError(
                        "the earlier run encoded its texts in another way.",
                        say("Set {dataset.encoder} and {dataset.tokens} as it had them."),
                    )
                schema = like.table
                inputs = inputs_for(self.train.table, schema, self.config, is_new=False)[train]
            else:
                assert prior
                schema = self._schema(prior)
                inputs = to_inputs(self.train.table.by_name(), schema, train, self.config.encoder)
            if (target := self.train.target) in [column.name for column in schema.features]:
                raise InputError(f"its target, {target}, was an input of the earlier run. Choose another.")
        test_inputs = None
        if self.test and test is not None:
            with blaming(self.test.path):
                test_inputs = inputs_for(self.test.table, schema, self.config, is_new=True)[test]
        return Encoded(inputs, test_inputs, schema, self._variables(schema, inputs, train))

    def _variables(self, schema: TableSchema, inputs: NDArray[Any], rows: NDArray[Any]) -> list[Variable]:
        """Return every column as a variable. The inputs do not tell rare categories apart, so those are read again."""
        table, config, found = self.train.table, self.config, []
        listed = {table.names[table.locate(each, "dataset.numeric")] for each in config.numeric}
        listed |= {table.names[table.locate(each, "dataset.categorical")] for each in config.categorical}
        for column, values in zip(schema.features, inputs.T, strict=False):
            variable = Variable(column.name, values, is_listed=column.name in listed)
            if column.origin:
                days = values.astype("f8") + from_iso(column.origin)
                variable = replace(variable, values=days, kind="date")
            elif column.offset:
                variable = replace(variable, values=values.astype("f8") + column.offset)
            elif column.kind == "text":
                own = match_columns(
                    table, [each.name for each in schema.columns], by_name=schema.has_header, target=None
                )
                variable = text_variable(
                    column.name, cells.texts(own[column.name].take(rows), schema.missing)
                )
            elif column.kind == "category":
                if (values < 0).any() and (index := table.find(column.name)) is not None:
                    values = cells.codes(table.columns[index], schema.missing)[rows]
                variable = replace(variable, values=values, kind="text")
            found.append(variable)
        others = self.train.variables(config, besides=[column.name for column in schema.features])
        places = np.searchsorted(self.train.examples.inputs, rows)
        return found + [variable.take(places) for variable in others]

    def _schema(self, prior: PriorRows) -> TableSchema:
        table, config, missing = self.train.table, self.config, cells.missing_tokens(self.config)
        declared: dict[str, Kind] = {self.train.target: "target"}
        if self.train.group:
            declared[self.train.group] = "group"
        lists: dict[str, Kind] = {"numeric": "number", "categorical": "category", "drop": "excluded"}
        lists |= {} if config.text == "auto" else {"text": "text"}
        for key, kind in lists.items():
            for wanted in getattr(config, key):
                name = table.names[table.locate(wanted, f"dataset.{key}")]
                if declared.setdefault(name, kind) != kind:
                    raise InputError(
                        f"column {name} is given two roles.",
                        say("Remove it from {}.", Setting(f"dataset.{key}")),
                    )
        declared |= {name: "category" for name in table.grid.nominal if name not in declared}
        rows = prior.rows[:_ROWS_FOR_TYPES]
        sample = {name: column.take(rows) for name, column in table.by_name().items()}
        if config.text == "auto":
            firsts = np.unique(prior.units[: len(rows)], return_index=True)[1][:_ROWS_FOR_TEXTS]
            others = [name for name in sample if name not in declared]
            declared |= {
                name: "text" for name in others if columns.is_text(name, sample[name].take(firsts), missing)
            }
        found = [
            without_rare_values(each, sample[each.name], missing, prior.units[: len(rows)], prior.all_units)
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
