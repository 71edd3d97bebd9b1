"""What a method provides. `pipeline.py` calls it in order, and enforces the validity rules between the calls.

A `Learner` trains, and makes a `Fitted` predictor of what it stored. The types of that predictor say what can be done
with it: a `Posterior` claims its error rate, a `Scorable` one can be certified on any metric, and an `Exportable` one
gives a network of plain weights.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeGuard, TypeVar

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.claims import Claim, Evaluation, Function, Predictor
from pbb_cli.certify.measure import risks_of
from pbb_cli.certify.metrics import Subject
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, Notice
from pbb_cli.losses import Risks
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact

if TYPE_CHECKING:
    from torch import nn

    from pbb_cli.certify.checks import FixedNumbers
    from pbb_cli.runtime.randomness import Stream

Exported = Literal["draw", "prior"]


@dataclass(frozen=True)
class Description:
    names: dict[str, str]
    remarks: tuple[str, ...] = ()


class Fitted:
    """A predictor that is ready to be certified and tested."""

    context: RunContext
    frozen: FixedNumbers | None = None  # the numbers that certifying must leave alone, if it runs a model
    # Each goes from raw inputs to logits. `pbb predict` uses the first by default.
    predictors: Mapping[str, Predictor] = {}
    # Those that draw nothing, which a limit by disagreement can be about. The first is the run's *model*.
    deterministic: Mapping[str, Function] = {}
    names: Mapping[str, str] = {}  # for tables: its architecture, prior or objective, if no setting names it
    remarks: tuple[str, ...] = ()  # sentences for the end of a run

    def validate(self, prior_set: PriorSet) -> Validation | None:
        """Return the prior's risks on a part of the prior set that it did not train on."""
        return None

    def test(self, examples: Examples, bound_set: BoundSet, stream: Stream) -> dict[str, Risks] | None:
        """Return the risks of each predictor. `bound_set` shows how large a task is, to a method that learns tasks."""
        return {
            name: risks_of(each(examples.inputs, stream), examples) for name, each in self.predictors.items()
        }

    def errors_on(self, examples: BoundSet, predictor: str) -> Evaluation:
        """Return the way to find how often one of its certified predictors differs from the labels of any examples."""
        raise InputError(
            f"method={self.context.config.method.name} has no certified predictor to compare with."
        )

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        return Description(dict(self.names), self.remarks)


class Posterior(Fitted, ABC):
    """A distribution over predictors, which has a PAC-Bayes bound on its error rate."""

    @abstractmethod
    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        """Return the claims, that on the error rate first. `validation` is from the prior set, so it may guide them."""


class Scorable(Fitted, ABC):
    """A predictor whose bound holds for any loss: a fixed model, or one posterior against one prior."""

    @abstractmethod
    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject: ...


def goes_by_metrics(fitted: Fitted) -> TypeGuard[Scorable]:
    """Return whether the claims are made metric by metric.

    A posterior's plain error rate shares its draws with its cross-entropy, so the posterior makes those claims.
    """
    is_plain_posterior = isinstance(fitted, Posterior) and fitted.context.config.certifies_error_alone
    return isinstance(fitted, Scorable) and not is_plain_posterior


@dataclass(frozen=True)
class FixedNetwork:
    """One network of plain weights, for an export."""

    module: nn.Module
    subject: Subject
    assumptions: tuple[Notice, ...] = ()


class Exportable(Fitted, ABC):
    @abstractmethod
    def as_module(self, predictor: str) -> nn.Module:
        """Return one of `deterministic` as a network of plain weights."""

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        """Return a network that the run's own bound set can certify."""
        raise InputError(f"method={self.context.config.method.name} has no bound of its own.")


class Prior(Protocol):
    """Whatever a learner has settled before the bound set is touched."""

    @property
    def frozen(self) -> FixedNumbers: ...


SomePrior = TypeVar("SomePrior", bound=Prior)


class Method:
    settings: Any  # each method declares it again, with its own class as the type

    def __init__(self, context: RunContext) -> None:
        self.context, self.settings = context, context.config.method

    def check(self, split: Split) -> None:
        """Refuse, before any training, data that the method cannot take."""

    def require_two_classes(self) -> None:
        if (count := len(self.context.schema.classes)) != 2:
            raise InputError(
                f"method={self.settings.name} needs two classes, and this task has {count}. Set dataset.binary."
            )


class Learner(Method, ABC, Generic[SomePrior]):
    """Checking, training and loading each get an object of their own, so only the stored tensors pass between them."""

    def prior_set_size(self, prior_set: PriorSet, units: int) -> int:
        """Return how many of all the `units` the prior set should have. It is asked again until that is enough.

        Only the learner of a fixed model is asked. The other examples are still unseen, so its bound holds on them.
        """
        return prior_set.n

    @abstractmethod
    def build_prior(self, prior_set: PriorSet) -> SomePrior: ...

    @abstractmethod
    def fit(self, prior: SomePrior, split: Split) -> Artifact:
        """Return what is to be stored. `split` has no test set."""

    @abstractmethod
    def load(self, stored: Artifact) -> Fitted: ...
