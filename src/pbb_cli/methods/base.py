"""What a learner provides. `pipeline.py` calls these in order, and enforces the validity rules between the calls.

A class that inherits from one of these protocols gets its defaults. Mark it `@final`, and mypy checks that it is whole.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from torch import nn

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.checks import Frozen
from pbb_cli.certify.claims import Claim
from pbb_cli.certify.measure import risks_of
from pbb_cli.certify.metrics import Choice, Subject
from pbb_cli.certify.predictors import Predictor
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.runtime.randomness import Stream
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Risks, Validation
from pbb_cli.store.weights_file import Artifact

Exported = Literal["draw", "prior"]


@dataclass(frozen=True)
class Description:
    # Of its architecture, prior or objective, if they are its own.
    names: dict[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()  # for the end of a run


@dataclass(frozen=True)
class FixedNetwork:
    """One network of plain weights, for an export."""

    module: nn.Module
    claim: Claim  # whose one evaluation is `Exact`
    assumptions: tuple[str, ...] = ()
    choice: Choice | None = None  # the export fills this in, if it certifies a list of metrics


class Prior(Protocol):
    """Whatever a method has settled before the bound set is touched."""

    @property
    def frozen(self) -> Frozen: ...


SomePrior = TypeVar("SomePrior", bound=Prior)


class Fitted(Protocol):
    """What a method makes of its stored tensors."""

    context: RunContext
    frozen: Frozen
    predictors: Mapping[str, Predictor]  # from raw inputs to logits. `pbb predict` uses the first by default.

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        """`validation` is from the prior set, so it may guide a bound's constants."""

    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject:
        """Its predictor, for a list of metrics. A method that has one sets `CERTIFIES_METRICS`."""
        raise InputError("This method certifies the error rate alone. Use method=auto or method=backprop.")

    def validate(self, prior_set: PriorSet) -> Validation | None:
        """The prior's risks on a part of the prior set that it did not train on."""
        return None

    def test(self, examples: Examples, bound_set: BoundSet, stream: Stream) -> dict[str, Risks] | None:
        """The risks of each predictor. `bound_set` shows how large a task is, to a method that learns tasks."""
        return {
            name: risks_of(each(examples.inputs, stream), examples) for name, each in self.predictors.items()
        }

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        return Description()

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        raise InputError(
            "This method's predictor is not a network of weights, so it cannot be exported. Use `pbb predict`."
        )


class Method(Protocol[SomePrior]):
    """`check`, training and `load` each get an object of their own, so only the stored tensors pass between them."""

    context: RunContext
    settings: Any  # a method declares it again, with its own `Settings` as the type

    def __init__(self, context: RunContext) -> None:
        self.context, self.settings = context, context.config.method

    def check(self, split: Split) -> None:
        """Refuses, before any training, data that the method cannot take."""
        return

    def prior_set_size(self, prior_set: PriorSet, units: int) -> int:
        """How many of all the `units` the prior set should have. It grows, and this is asked again, until it is enough.

        Only a method that `IS_FIXED` is asked. The rest of the examples are still unseen, so the bound holds on them.
        """
        return prior_set.n

    def build_prior(self, prior_set: PriorSet) -> SomePrior: ...

    def fit(self, prior: SomePrior, split: Split) -> Artifact:
        """`split` has no test set."""

    def load(self, stored: Artifact) -> Fitted: ...
