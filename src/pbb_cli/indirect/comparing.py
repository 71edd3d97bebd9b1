"""A limit by disagreement, from reading the unlabelled inputs to counting where two predictors differ on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pbb_cli import fitting
from pbb_cli.arrays import AnyArray, Array, as_numpy, on_device
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificates import extend
from pbb_cli.certify.claims import Function
from pbb_cli.certify.measure import plain_arithmetic
from pbb_cli.data.dataset import hash_arrays
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.schema import UNLISTED, DataSchema
from pbb_cli.data.split import Split
from pbb_cli.embedding import cached_embedder
from pbb_cli.errors import InputError, Notice, SignError
from pbb_cli.indirect import unlabelled as reading
from pbb_cli.indirect.unlabelled import Unlabelled
from pbb_cli.loading import is_own_data, load_split, require_own_split
from pbb_cli.methods.base import Fitted
from pbb_cli.report.summary import data_title
from pbb_cli.settings.schema import TEST_INPUTS
from pbb_cli.settings.validate import without_test
from pbb_cli.store.context import RunContext
from pbb_cli.store.lineage import read_reference, unchecked_fingerprints
from pbb_cli.store.result import Comparison, Result
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.weights_file import read_header, read_weights_file

_ASSUMPTION = Notice(
    "unlabelled_unseen",
    "The unlabelled inputs are independent draws from the source of the certified run's data. They had no part in "
    "training, tuning or choosing this model or the one that it is compared with.",
)


@dataclass(frozen=True)
class _Run:
    """One of the two runs that are compared. They may be the same."""

    name: str  # for messages
    folder: RunFolder
    context: RunContext
    split: Split

    @property
    def form(self) -> DataSchema:
        """The schema of its raw inputs, before any encoder."""
        return self.split.raw_schema

    def read(self, source: str, certified: "_Run") -> Unlabelled:
        """Return the inputs as this run reads them. A table's test file is read afresh, for its other columns."""
        dataset = certified.context.config.dataset
        if source != TEST_INPUTS:
            return reading.read_unlabelled(Path(source), self.form, self.context.config.dataset)
        if self.form.table and dataset.test_path:
            return self.read(dataset.test_path, certified)
        if (self.form.input_shape, self.form.unit) != (certified.form.input_shape, certified.form.unit):
            raise InputError("The two runs read their inputs in different ways. Set certify.unlabelled=FILE.")
        return reading.of_test_set(certified.split)

    def require_unseen(self, unlabelled: Unlabelled) -> None:
        split = self.split
        seen = [split.prints, *([] if split.owners is None else [split.owners.ravel()])]
        if self.folder.fingerprints.exists():  # which also has those of any run that it started from
            seen.append(unchecked_fingerprints(self.folder))
        reading.require_unseen(unlabelled, split, np.concatenate(seen), self.name)

    def signs_of_having_seen(self, unlabelled: Unlabelled, certified: "_Run") -> Iterator[str]:
        yield from reading.signs_of_near_copies(unlabelled, self.split, self.name)
        table, dataset = certified.form.table, certified.context.config.dataset
        group = next(iter(table.named("group")), None) if table else None
        yield from reading.signs_of_known_people(unlabelled, self.context.config.dataset, group, self.name)
        has_its_groups = self.split.train_sha256 == certified.split.train_sha256 and dataset.limit is None
        knows_groups = self.split.owners is not None or has_its_groups or group in unlabelled.cells
        if dataset.group is not None and not knows_groups:
            yield f"the training data of {self.name} does not say which groups it holds"

    def prepared(self, inputs: Array) -> AnyArray:
        """Return raw inputs as the run's predictors take them."""
        config, device = self.context.config, self.context.device
        if config.encoder and not config.has_adapters:
            inputs = cached_embedder(config.encoder, self.form, device, self.context.monitor.progress)(inputs)
        return on_device(np.ascontiguousarray(inputs), device)


class Comparing:
    """A run, its reference and the unlabelled inputs, which have been read and found fit for the comparison."""

    def __init__(self, context: RunContext, split: Split, folder: RunFolder) -> None:
        config, source = context.config, context.config.certify.unlabelled
        assert source
        self._own = self._reference = _Run("the model", folder, context, split)
        self._result: Result | None = None  # of a reference that is another run
        if config.certify.reference:
            self._result, self._reference = _other_run(self._own)
        runs = [self._reference, self._own] if self._result else [self._own]
        self._inputs = [run.read(source, self._reference) for run in runs]
        first, dataset = self._inputs[0], self._reference.context.config.dataset
        if len(first.inputs) != len(self._inputs[-1].inputs):
            raise InputError(
                "The two runs find different rows in certify.unlabelled. Save it as a plain table."
            )
        for run, inputs in zip(runs, self._inputs, strict=True):
            run.require_unseen(inputs)
        is_built_in = source == TEST_INPUTS and not is_own_data(dataset)
        self._units, self._signs = reading.in_units(first, dataset, asks=not is_built_in)
        if not is_built_in:
            self._signs += reading.signs_of_another_source(first, self._units, self._reference.split)
        is_filtered = source == TEST_INPUTS and not self._reference.form.table
        if self._reference.split.caveats.left_out.get("other_class") and not is_filtered:
            self._signs.append("the certified run leaves out some classes, and the inputs may include those")
        for run, inputs in zip(runs, self._inputs, strict=True):
            if not (is_built_in and run.split.train_sha256 == self._reference.split.train_sha256):
                self._signs += run.signs_of_having_seen(inputs, self._reference)
        self._require_answered(self._signs)
        self.sha256 = hash_arrays(
            *(each.inputs.astype("<f4") for each in self._inputs), self._units.astype("<i8")
        )

    def _require_answered(self, signs: list[str]) -> None:
        if signs and not self._own.context.config.certify.independent:
            raise SignError(
                f"The inputs of certify.unlabelled may not be new, independent draws from the source: {signs[0]}. Use "
                "others. If they are such draws all the same, set certify.independent=true, and the claim will say "
                "that you vouched for it."
            )

    @property
    def raw_inputs(self) -> Array:
        return self._inputs[-1].inputs

    def outputs_of(self, predictor: Function) -> AnyArray:
        with plain_arithmetic(self._own.context.device):
            return predictor(self._own.prepared(self.raw_inputs))

    def limit(
        self, outputs: AnyArray, fitted: Fitted, own: Certificate | None, *, seed: int
    ) -> tuple[Certificate, Comparison]:
        """Return the limit of the model that has these `outputs`. `own` is the certificate of the run's posterior."""
        config, monitor = self._own.context.config, self._own.context.monitor
        reference, result = self._reference, self._result
        if result:
            stored = read_weights_file(reference.folder.weights, as_arrays=reference.context.device is None)
            fitted = fitting.reopen(reference.context, stored)
            # A learnt prior's mean is expected to have the lower limit, and it disagrees less. No figure decides this.
            own = result.holdout if reference.context.config.has_trained_prior else result.main_certificate
        assert own
        outputs = as_numpy(outputs)
        decisions = np.where(np.isfinite(outputs).all(-1), outputs.argmax(-1), UNLISTED)
        with plain_arithmetic(reference.context.device):
            evaluation = fitted.errors_on(self._examples(decisions), own.predictor)
        # A checkpoint of the draws belongs to these inputs and these decisions.
        evaluation = replace(evaluation, name=f"disagreement_{self.sha256[:8]}{hash_arrays(decisions)[:8]}")
        certificate = extend(own, "disagreement", evaluation, config.certify, seed=seed, monitor=monitor)
        in_classes = reading.signs_in_classes(decisions, self._units, reference.split, certificate.value)
        signs = [*self._signs, *in_classes]
        self._require_answered(signs)
        assumptions = [*(result.statement().assumptions if result else ()), _ASSUMPTION]
        if signs:
            text = f"The user vouched for that, although {'; and '.join(signs)}."
            assumptions.append(Notice("vouched_unlabelled", text))
        comparison = Comparison(
            unlabelled_sha256=self.sha256,
            reference=own.predictor,
            assumptions=tuple(map(str, assumptions)),
            assumption_ids=tuple(each.id for each in assumptions),
            population=result.population if result else None,
            source=data_title(result) if result else None,
            data_sha256=result.data.sha256 if result else None,
        )
        return replace(certificate, predictor=str(config.certify.predictor)), comparison

    def _examples(self, decisions: Array) -> BoundSet:
        """Return the reference's inputs, with the model's decisions for labels, and each unit's rows together."""
        order, sizes = np.argsort(self._units, kind="stable"), np.bincount(self._units)
        device = self._reference.context.device
        inputs = self._reference.prepared(self._inputs[0].inputs[order])
        groups = on_device(sizes, device) if len(sizes) < len(order) else None
        return BoundSet(inputs, on_device(decisions[order], device), groups)


def _other_run(own: _Run) -> tuple[Result, _Run]:
    """Return the result of the run that `own` is compared with, and that run with its data."""
    context, folder = own.context, own.folder.reference
    result, config = read_reference(own.folder, context.config, own.split.train_sha256)
    if result.data.classes != own.form.classes:
        raise InputError("The two runs have different classes. Train them with the same dataset.classes.")
    if context.config.certify.unlabelled != TEST_INPUTS:
        config = without_test(config)
    device = fitting.device_for(config)
    split = load_split(config, device, context.monitor.progress, folder, asks=False)
    require_own_split(read_header(folder.weights), split)
    context = RunContext(config, split.schema, device, context.monitor)
    return result, _Run("the certified run", folder, context, split)
