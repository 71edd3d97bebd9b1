"""What a method asks to have certified: this predictor, this loss, these examples, this KL, this inequality.

A method says how its empirical risk can be found, by one of the kinds of `Evaluation`. It never measures that
risk, counts n or spends δ itself: `measure.py` and `certificates.py` do.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from pbb_cli.bounds.binomial import HoldoutBound
from pbb_cli.bounds.certificate import Bound
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.certify.predictors import Predictor, Sampler
from pbb_cli.data.examples import BoundSet, Examples
from pbb_cli.losses import ZERO_ONE, Loss
from pbb_cli.runtime.randomness import Stream
from pbb_cli.statement import HOLDOUT, class_key

# From inputs to outputs. It is given no stream, so it can draw nothing.
Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """Claims that name the same evaluation share its draws."""

    examples: BoundSet
    losses: Sequence[Loss]
    name: str = "certify"  # of its stream of noise, which nothing else may use (V7)


@dataclass(frozen=True, eq=False)
class Exact(Evaluation):
    """Nothing has to be drawn."""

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
    """Any stochastic predictor, run on every unit equally often."""

    predictor: Predictor
    draws: int


@dataclass(frozen=True, eq=False)
class Sampled(Evaluation):
    """A stochastic network, run by the estimator that `certify.method` names."""

    sampler: Sampler
    draws: int


@dataclass(frozen=True)
class Learnt:
    """What one run of a base learner made of a task."""

    predictor: Predictor
    kl_share: float  # its KL from the prior that was drawn for it, as a share of the cap


@dataclass(frozen=True, eq=False)
class Trials(Evaluation):
    """Runs of a base learner, each on one of the groups. They measure `KL_SHARE` as well as the losses."""

    learn: Callable[[Examples, Stream], Learnt | None]  # None if it diverges
    shares: Tensor  # each task's chance of being picked
    counts_every_task: bool  # in n, or only those with a share
    draws: int


KL_SHARE = "kl_share"


@dataclass(frozen=True)
class Evidence:
    """One empirical risk that an inequality needs, with the nats that go with it."""

    evaluation: Evaluation
    kl: float = 0.0
    log_union: float = 0.0  # the price of any grid that the prior was picked from (V9)
    # The name of what is measured, if that is not the claim's own loss. A loss shares its name with its expectation.
    quantity: str | None = None


@dataclass(frozen=True, kw_only=True)
class Claim:
    key: str  # in the result
    predictor: str = "stochastic"
    loss: Loss
    evidence: tuple[Evidence, ...]
    bound: Bound
    among: int = 1  # the number of claims, this one included, that must hold together (V9)


def simple_claim(loss: Loss, evidence: Evidence, bound: Bound) -> Claim:
    """About the stochastic predictor, from one empirical risk."""
    return Claim(key=loss.name, loss=loss, evidence=(evidence,), bound=bound)


def holdout_claim(prior_mean: Function, bound_set: BoundSet) -> Claim:
    """What the bound set proves without PAC-Bayes, about a fixed predictor that has not seen it."""
    evidence = Evidence(Exact(prior_mean, examples=bound_set, losses=[ZERO_ONE]))
    bound = HoldoutBound(is_binary=ZERO_ONE.is_binary and bound_set.groups is None)
    return Claim(key=HOLDOUT, predictor="prior", loss=ZERO_ONE, evidence=(evidence,), bound=bound)


def for_each_class(claim: Claim, classes: Sequence[str]) -> dict[str, Claim]:
    """The same claim about each class alone, such that all hold together.

    Given which units hold a class, they are independent draws from that class's own source, so the bound holds
    with their number as n. A class with too few gets no claim, and its share of δ is not handed on.
    """
    (evidence,) = claim.evidence
    whole, claims = evidence.evaluation, {}
    for label, name in enumerate(classes):
        part = replace(whole, examples=whole.examples.of_class(label), name=f"{whole.name}_class{label}")
        if isinstance(part, Sampled):  # the slack stays in step with the bound's
            part = replace(part, draws=math.ceil(part.draws * part.examples.n / whole.examples.n))
        if part.examples.n >= MIN_EXAMPLES:
            own = (replace(evidence, evaluation=part),)
            claims[name] = replace(claim, key=class_key(name), evidence=own, among=len(classes))
    return claims
