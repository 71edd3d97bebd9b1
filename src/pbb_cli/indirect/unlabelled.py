"""The inputs of `certify.unlabelled`, and the signs that they are not new, independent draws from the source (V13).

Two models agree more often on what they were trained on, so such inputs would make a limit by disagreement too low.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pbb_cli.arrays import Array, as_numpy
from pbb_cli.bounds.holdout import clopper_pearson
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.data.dataset import Variable, fingerprints_of_inputs
from pbb_cli.data.independence import copies, signs_without_labels
from pbb_cli.data.independence.rows import QUERIES, Rows, array_columns, in_blocks, numbered
from pbb_cli.data.inputs import input_settings, read_examples, taking_only
from pbb_cli.data.profile import measure_profile
from pbb_cli.data.schema import UNLISTED, DataSchema, TableSchema
from pbb_cli.data.shift import ShiftWatch
from pbb_cli.data.split import Split
from pbb_cli.data.table import cells, targets
from pbb_cli.data.table.cells import Cells
from pbb_cli.data.table.columns import is_named_like_a_person
from pbb_cli.data.table.features import as_variables
from pbb_cli.data.table.labelled import read_training_table, read_variable
from pbb_cli.errors import InputError, SignError, blaming
from pbb_cli.loading import share_repeated
from pbb_cli.runtime.monitor import quietly
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.datasets import TableConfig
from pbb_cli.settings.schema import DatasetConfig

_FALSE_ALARM = 1e-3
_FEW_PEOPLE = 5  # a column with no more values is a category


@dataclass(frozen=True)
class Unlabelled:
    """Raw inputs in their file's order, as one run reads them."""

    inputs: Array
    groups: Array | None = None  # a number for each row's group
    owners: Array | None = None  # fingerprints of the groups' names
    # These two are of a table.
    variables: Sequence[Variable] = ()
    cells: Mapping[str, Cells] = field(default_factory=dict)


def of_test_set(split: Split) -> Unlabelled:
    if split.test is None:
        raise InputError("The certified run has no test set. Set certify.unlabelled=FILE.")
    groups = None if split.test.groups is None else as_numpy(split.test.unit_of_each_row())
    return Unlabelled(as_numpy(split.test.inputs), groups, split.test_owners)


def read_unlabelled(path: Path, schema: DataSchema, dataset: DatasetConfig) -> Unlabelled:
    """Return a file's inputs, which are read as `pbb predict` reads them. Any labels are ignored."""
    with taking_only(()).wording_errors():
        new = read_examples(path, schema, input_settings(dataset))
        inputs = np.concatenate(list(new.batches))
    with blaming(path):
        found = _of_table(inputs, new.cells, schema.table, dataset) if schema.table else Unlabelled(inputs)
    if dataset.block:
        found = replace(found, groups=in_blocks(found.groups, len(inputs), dataset.block))
    return found


def _of_table(
    inputs: Array, columns: Mapping[str, Cells], table: TableSchema, dataset: DatasetConfig
) -> Unlabelled:
    rows, groups, owners = np.arange(len(inputs)), None, None
    variables = list(as_variables(inputs, columns, table, rows))
    for column in table.columns:
        if (own := columns.get(column.name)) is None or column.is_feature or column.kind == "target":
            continue
        if column.kind == "group":
            groups = targets.read_groups(own, column.name, rows, table.missing)
            owners = targets.read_owners(own, rows)
        else:
            variables.append(read_variable(column.name, own, input_settings(dataset)))
    return Unlabelled(inputs, groups, owners, variables, columns)


def in_units(unlabelled: Unlabelled, dataset: DatasetConfig, *, asks: bool) -> tuple[Array, list[str]]:
    """Return each row's unit, made as the training data's were, and any signs that the units are not independent."""
    if dataset.group is not None and unlabelled.owners is None:
        raise InputError(
            f"The certified run counts groups, so certify.unlabelled needs their column, {dataset.group}. Add it. "
            "For images, use certify.unlabelled=test."
        )
    units = np.arange(len(unlabelled.inputs)) if unlabelled.groups is None else unlabelled.groups
    order = np.argsort(shuffled_rows(int(units.max()) + 1, 0, "unlabelled")[units], kind="stable")
    rows = _rows_of(unlabelled.inputs, units, unlabelled.variables).take(order)
    rows = replace(rows, units=numbered(rows.units))
    if dataset.merge_copies:
        rows = replace(rows, units=copies.merged_units(rows))
    if rows.units.max() + 1 < MIN_EXAMPLES:
        raise InputError(
            f"certify.unlabelled needs at least {MIN_EXAMPLES} independent inputs. Give it more."
        )
    return rows.units[rows.file_order], signs_without_labels(rows, dataset) if asks else []


def _rows_of(inputs: Array, units: Array, variables: Sequence[Variable] = ()) -> Rows:
    return Rows(
        variables=variables or array_columns(inputs),
        images=inputs if inputs.ndim > 2 else None,
        labels=np.zeros(len(inputs), np.int64),
        positions=np.arange(len(inputs)),
        units=units,
    )


def require_unseen(unlabelled: Unlabelled, split: Split, seen: Array, model: str) -> None:
    """Refuse inputs that a model was trained on. `seen` has the fingerprints of those, and of their groups.

    Where the training examples repeat each other, new ones may do so by chance.
    """
    if unlabelled.owners is not None and np.isin(unlabelled.owners, seen).any():
        raise SignError(f"certify.unlabelled has groups that {model} was trained on. Use other groups.")
    places = np.flatnonzero(np.isin(fingerprints_of_inputs(unlabelled.inputs), seen))
    count, shared, rows = len(unlabelled.inputs), len(places), len(split.train)
    repeated = share_repeated(split)
    # Two rows repeat together, so half as many count.
    usual = clopper_pearson(errors=math.ceil(repeated * rows / 2), n=math.ceil(rows / 2), delta=_FALSE_ALARM)
    least = 1 - clopper_pearson(errors=count - shared, n=count, delta=_FALSE_ALARM)
    is_the_same_data = shared == count == rows
    if (shared and not repeated) or least > usual or is_the_same_data:
        raise SignError(
            f"{shared:,} of the {count:,} inputs of certify.unlabelled are ones that {model} was trained on, so the "
            f"limit would be too low. The first is number {places[0] + 1:,}. Use only inputs that no model has seen."
        )


def signs_of_near_copies(unlabelled: Unlabelled, split: Split, model: str) -> Iterator[str]:
    """Yield a sign if the inputs lie far nearer to the training examples than those do to each other."""
    chosen = shuffled_rows(len(unlabelled.inputs), 0, "unlabelled")[:QUERIES]
    table, some, train = split.schema.table, unlabelled.inputs[chosen], as_numpy(split.train.inputs)
    if table:  # whose numbers may have been rounded when they were saved again
        numbers = [index for index, column in enumerate(table.features) if column.kind == "number"]
        some, train = some[:, numbers], train[:, numbers]
    units = np.append(np.zeros(len(some), np.int64), 1 + as_numpy(split.train.unit_of_each_row()))
    rows = _rows_of(np.concatenate([some, train]), units)
    views, trained = [rows], {each.name: each.texts for each in split.rows.texts}
    for each in unlabelled.variables:
        if each.texts is not None and (others := trained.get(each.name)) is not None:
            apart = np.arange(len(rows), dtype=float)  # so that equal texts stay each other's neighbours
            texts = Variable(each.name, apart, "text", texts=np.append(each.texts[chosen], others))
            views.append(replace(rows, variables=[texts]))
    if share := max(copies.share_near_the_rest(view, len(some)) for view in views):
        yield f"about {share:.0%} of them are near-copies of examples that {model} was trained on"


def signs_of_known_people(
    unlabelled: Unlabelled, dataset: DatasetConfig, group: str | None, model: str
) -> Iterator[str]:
    """Yield a sign if a run's training table names the same people, or the same values of the certified run's `group`.

    An ordinary run need not say whose its rows are, so it may keep no fingerprints of them.
    """
    names = [name for name in unlabelled.cells if name == group or is_named_like_a_person(name)]
    if not (names and isinstance(dataset, TableConfig) and dataset.path):
        return
    with quietly():
        trained = read_training_table(Path(dataset.path), dataset).table.by_name()
    for name in (name for name in names if name in trained):
        new, old = (
            set(cells.categories(column, cells.missing_tokens(dataset)).to_pylist()) - {""}
            for column in (unlabelled.cells[name], trained[name])
        )
        if (shared := len(new & old)) > (0 if name == group else max(_FEW_PEOPLE, len(new) / 100)):
            yield f"{shared:,} of the {len(new):,} values of column {name} are also in the training table of {model}"


def signs_of_another_source(unlabelled: Unlabelled, units: Array, split: Split) -> Iterator[str]:
    sizes = np.bincount(units)
    watch = ShiftWatch(measure_profile(split), split.schema, 1 / sizes[units], len(sizes))
    watch.add(unlabelled.inputs)
    for warning in watch.warnings()[:1]:
        yield f"they are unlike the training data ({warning.rstrip('.')})"


def signs_in_classes(decisions: Array, units: Array, split: Split, limit: float) -> Iterator[str]:
    """Yield a sign if the predicted classes are further from the source's shares than the model's `limit` allows."""
    bound_set, count = split.bound_set, len(split.schema.classes)
    sizes, answered = np.bincount(units), decisions != UNLISTED
    predicted = np.bincount(decisions[answered], 1 / sizes[units[answered]], count) / len(sizes)
    distance = np.abs(predicted - as_numpy(bound_set.class_totals(count)) / bound_set.n).sum() / 2
    nats = count * math.log(2) - math.log(_FALSE_ALARM)  # Hoeffding's, over every set of classes
    if distance > limit + math.sqrt(nats * (1 / len(sizes) + 1 / bound_set.n) / 2):
        yield f"{distance:.0%} of them would need another class to match the training data's shares"
