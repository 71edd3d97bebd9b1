"""What a method asks to have certified: this predictor, this loss, these examples, this KL, this inequality.

A method says how its empirical risk can be found, by one of the kinds of `Evaluation`. It never measures that
risk, counts n or spends δ itself: `measure.py` and `certificates.py` do.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from pbb_cli.arrays import AnyArray, library_of
from pbb_cli.bounds.certificate import Bound
from pbb_cli.bounds.holdout import HoldoutBound
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.data.examples import BoundSet, Examples
from pbb_cli.losses import ZERO_ONE, Loss
from pbb_cli.statement import HOLDOUT, class_key

if TYPE_CHECKING:
    from torch import Tensor

    from pbb_cli.runtime.randomness import Stream

# Both give a row of outputs for each input. A function has no stream, so it can draw nothing. A stochastic
# predictor makes a new draw for each input.
Function = Callable[[AnyArray], AnyArray]
Predictor = Callable[["Tensor", "Stream"], "Tensor"]

KL_SHARE = "kl_share"  # the name of what `Trials` measure besides their losses
VALUES_PER_BATCH = 1 << 18  # that a fixed network takes at once


def in_chunks(network: Function) -> Function:
    return lambda inputs: library_of(inputs).cat(
        [network(chunk.float()) for chunk in inputs.split(max(1, VALUES_PER_BATCH // inputs[0].numel()))]
    )


def remembering(network: Function, inputs: AnyArray) -> Function:
    """Return the same function, which computes its outputs for these very inputs only once."""
    outputs = functools.cache(lambda: network(inputs))
    return lambda given: outputs() if given is inputs else network(given)


class SampledNetwork(Protocol):
    """A stochastic network, which is drawn more cheaply if examples share the weights of its *trunk*."""

    draw_cost: float  # of the trunk's weights, in predictions. It is 0 if there is no trunk.
    shared_by_repeats: float  # the share of a prediction's work that serves all of an example's `repeats`
    examples_per_unit: int  # how many examples it takes at once

    def numbers(self) -> list[Tensor]:
        """Return all that the outputs depend on, besides the inputs and the noise."""

    def at_mean(self, inputs: Tensor) -> Tensor: ...

    def under_own_draws(self, inputs: Tensor, stream: Stream, repeats: int = 1) -> Tensor: ...

    def in_blocks(self, inputs: Tensor, stream: Stream, block_size: int) -> Tensor: ...

    def under_one_draw(self, inputs: Tensor, stream: Stream) -> Tensor: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """A way to find empirical risks on some examples. Claims that name the same evaluation share its draws."""

    examples: BoundSet
    losses: Sequence[Loss] = ()
    name: str = "certify"  # the name of its stream of noise, which nothing else may use (V7)


@dataclass(frozen=True, eq=False)
class Exact(Evaluation):
    """The losses follow from a function's outputs, so nothing has to be drawn."""

    function: Function


@dataclass(frozen=True, eq=False)
class Mixture(Evaluation):
    """One of `members` is picked by `weights`. Each was made from r units, and is measured on all the others.

    Given its own r, a member is fixed and the others are independent of it. That is all that the proof of the kl
    bound asks of each hypothesis, so it holds with n − r (Thiemann et al., 2017). No label may guide `made_from`.
    """

    members: Sequence[Function]
    weights: Tensor
    made_from: Tensor  # members × units


@dataclass(frozen=True, eq=False)
class Drawn(Evaluation):
    """A stochastic predictor of any kind is run on every unit equally often."""

    predictor: Predictor
    draws: int


@dataclass(frozen=True, eq=False)
class Sampled(Evaluation):
    """A stochastic network is run by the estimator that `certify.method` names."""

    sampler: SampledNetwork
    draws: int
    at_hand: Function | None = None  # a fixed network like the draws, which is run on these examples anyway

    @property
    def fixed(self) -> Function | None:
        """The network by whose losses the rows are sorted, unless its pass would cost more than it saves."""
        return self.at_hand or (self.sampler.at_mean if len(self.examples) <= self.draws else None)


@dataclass(frozen=True)
class TaskFit:
    """What one run of a base learner made of a task."""

    predictor: Predictor
    kl_share: float  # its KL from the prior that was drawn for it, as a share of the cap


@dataclass(frozen=True, eq=False)
class Trials(Evaluation):
    """A base learner is run many times, each time on one task. That measures `KL_SHARE` as well as the losses."""

    learn: Callable[[Examples, Stream], TaskFit | None]  # None if it diverges
    shares: Tensor  # each task's chance of being picked
    counts_every_task: bool  # whether n counts every task, or only those with a share
    draws: int


@dataclass(frozen=True)
class Evidence:
    """One empirical risk that an inequality needs, with the nats that go with it."""

    evaluation: Evaluation
    kl: float = 0.0
    log_union: float = 0.0  # the nats of the union bound over any grid that the prior was picked from (V9)
    quantity: str = ZERO_ONE.name  # one of the evaluation's losses, which its expectation is named after


@dataclass(frozen=True, kw_only=True)
class Claim:
    key: str  # the key of its certificate in the result
    predictor: str = "stochastic"
    evidence: tuple[Evidence, ...]
    bound: Bound
    among: int = 1  # the number of claims, this one included, that must hold together (V9)


def simple_claim(loss: Loss, evidence: Evidence, bound: Bound) -> Claim:
    """Return a claim about the stochastic predictor that needs only one empirical risk."""
    return Claim(key=loss.name, evidence=(replace(evidence, quantity=loss.name),), bound=bound)


def holdout_claim(prior_mean: Function, bound_set: BoundSet) -> Claim:
    """Return the hold-out claim about the prior's mean, which is a fixed predictor that has not seen the bound set."""
    evidence = Evidence(Exact(prior_mean, examples=bound_set, losses=[ZERO_ONE]))
    bound = HoldoutBound(is_binary=bound_set.groups is None)
    return Claim(key=HOLDOUT, predictor="prior", evidence=(evidence,), bound=bound)


def for_each_class(claim: Claim, classes: Sequence[str]) -> list[Claim]:
    """Return the same claim about each class alone, such that all hold together.

    Given which units hold a class, they are independent draws from that class's own source, so the bound holds
    with their number as n. A class with too few gets no claim, and its share of δ is not handed on.
    """
    (evidence,) = claim.evidence
    whole, claims = evidence.evaluation, []
    for label, name in enumerate(classes):
        part = replace(whole, examples=whole.examples.of_class(label), name=f"{whole.name}_class{label}")
        if isinstance(part, Sampled):  # a smaller class has a wider bound, so fewer draws are enough
            part = replace(
                part, draws=math.ceil(part.draws * part.examples.n / whole.examples.n), at_hand=None
            )
        if part.examples.n >= MIN_EXAMPLES:
            own = (replace(evidence, evaluation=part),)
            claims.append(replace(claim, key=class_key(name), evidence=own, among=len(classes)))
    return claims
