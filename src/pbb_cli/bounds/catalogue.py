"""Every bound that pbb can compute, each with its conditions. All hold with probability 1 − δ.

They share one condition: the loss lies in [0, 1], and the n examples are independent draws from one source.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from pbb_cli.bounds.binary_kl import kl_inverse, round_up
from pbb_cli.bounds.holdout import clopper_pearson, count_errors
from pbb_cli.bounds.pac_bayes import (
    MAX_EXACT_EXAMPLES,
    MIN_EXAMPLES,
    catoni_bound,
    confidence_cost,
    exact_kl_bound,
    kl_bound,
    single_draw_bound,
    stability_bound,
)

_POSITIVE, _FROM_ZERO = (0, math.inf), (-1e-300, math.inf)
# What a bound may need besides q, n and δ, with the open interval that it must lie in.
CONSTANTS = {
    "kl": ("KL(Q‖P), for a prior P that has not seen the examples", *_FROM_ZERO),
    "c": ("Catoni's constant, fixed before the examples were seen", *_POSITIVE),
    "eta": ("the linear bound's η, fixed before the examples were seen", *_POSITIVE),
    "lam": ("λ; the best by default", 0, 2),
    "alpha": ("van Erven's α, fixed beforehand; 2 by default", 1, 1e9),
    "v": ("van Erven's largest η, fixed beforehand; 4 by default", 1e-9, 1e9),
    "weight": ("the predictor's prior weight, fixed beforehand; 1/size in a finite class", 0, 1 + 1e-15),
    "dimension": ("the VC dimension of the class, for the 0-1 loss", 1 - 1e-15, math.inf),
    "chi_square": ("χ²(Q‖P)", *_FROM_ZERO),
    "variance": ("a limit on the empirical risk's variance; 1/(4n) by default", *_POSITIVE),
    "gamma": ("γ, fixed beforehand, where Q is exactly ∝ P·exp(−γ·empirical risk)", *_FROM_ZERO),
    "beta": ("the most that one example moves the learner's output w", *_FROM_ZERO),
    "sigma": ("σ, fixed beforehand, where Q = N(w, σ²I)", *_POSITIVE),
    "log_ratio": ("ln(Q(w)/P(w)) for one draw w, whose own empirical risk is given", -math.inf, math.inf),
    "epsilon": (
        "ε, where the prior of --private-kl is ε-differentially private in the examples",
        *_FROM_ZERO,
    ),
    "private_kl": ("KL(Q‖P), for a prior P that was learnt privately from these very examples", *_FROM_ZERO),
}


@dataclass(frozen=True)
class Facts:
    """The inputs of `compare`. A value that is out of range raises ValueError.

    - `q` is the empirical risk, `n` the number of examples, and `delta` the chance that a bound may fail.
    - `constants` holds whatever else a bound needs, such as `{"kl": 200}`. Its names are those of the options of
      `pbb bound`, with `_` for `-`.
    - `fixed` says that there is one predictor, which does not depend on the examples.
    - `zero_one` says that each loss is 0 or 1.
    """

    q: float
    n: int
    delta: float
    constants: dict[str, float] = field(default_factory=dict)
    fixed: bool = False
    zero_one: bool = True

    def __post_init__(self) -> None:
        if not (0 <= self.q <= 1 and 1 <= self.n <= 10**15 and 0 < self.delta < 1):
            raise ValueError("the empirical risk must lie in [0, 1], n in [1, 1e15] and δ in (0, 1)")
        for name, value in self.constants.items():
            if name not in CONSTANTS or not CONSTANTS[name][1] < value < CONSTANTS[name][2]:
                raise ValueError(f"{name}={value} is unknown or out of range")

    def __getitem__(self, name: str) -> float:
        return self.constants[name]

    @property
    def nats(self) -> float:
        return -math.log(self.delta)

    @property
    def complexity(self) -> float:
        """Return C = (KL + ln(2√n/δ))/n."""
        return (self["kl"] + confidence_cost(n=self.n, delta=self.delta)) / self.n

    def as_keywords(self) -> dict[str, Any]:
        return {"empirical_risk": self.q, "n": self.n, "delta": self.delta}


@dataclass(frozen=True)
class Entry:
    source: str
    formula: Callable[[Facts], float]
    needs: tuple[str, ...] = ("kl",)
    follows_from_kl: bool = False  # it holds whenever the kl bound does, so choosing between them is free
    objection: Callable[[Facts], str | None] = lambda facts: None  # why it does not apply, if it does not

    def is_meant_by(self, facts: Facts) -> bool:
        """Return whether the user gave an input meant for this bound, and so should be told if it is left out."""
        if not self.needs:
            return facts.fixed
        telling = set(self.needs) - {"kl"} or {"kl"}
        return not telling.isdisjoint(facts.constants)


def _lambda(f: Facts) -> float:
    lam = f.constants.get("lam", 2 / (math.sqrt(2 * f.q / f.complexity + 1) + 1))
    return math.inf if lam >= 2 else (f.q + f.complexity / lam) / (1 - lam / 2)


def _van_erven(f: Facts) -> float:
    alpha, largest = f.constants.get("alpha", 2.0), f.constants.get("v", 4.0)
    grid = math.log(f.n, alpha) / 2 + max(math.log(largest / math.sqrt(8 * alpha), alpha), 0) + math.e
    cost = alpha * (f["kl"] + f.nats + math.log(grid)) / f.n
    eta = min(largest, math.sqrt(8 * cost))  # it holds for every η up to v at once
    return f.q + eta / 8 + cost / eta


def _vc(f: Facts) -> float:
    log_growth = f["dimension"] * math.log(2 * math.e * f.n / f["dimension"])
    return f.q + math.sqrt(8 * (log_growth + math.log(4) + f.nats) / f.n)


def _gibbs(f: Facts) -> float:
    """Return the bound for a Gibbs posterior, against the Gibbs distribution of the true risk as its prior.

    The KL from that prior is at most γ times the gaps between the two risks under Q and under the prior. The kl bound
    limits both gaps, and solving for the KL gives this formula.
    """
    gamma, nats = f["gamma"], confidence_cost(n=f.n, delta=f.delta)
    return kl_inverse(f.q, (gamma * math.sqrt(2 * nats / f.n) + gamma * gamma / (2 * f.n) + nats) / f.n)


def _private(f: Facts) -> float:
    """Return the kl bound at δ/2, with the most that a private prior can know of the examples but for another δ/2."""
    epsilon, nats = f["epsilon"], f["private_kl"] + confidence_cost(n=f.n, delta=f.delta / 2)
    leak = epsilon * epsilon / 2 + epsilon * math.sqrt((math.log(4) + f.nats) / (2 * f.n))
    return kl_inverse(f.q, nats / f.n + leak)


def _too_few(f: Facts) -> str | None:
    return f"it needs n ≥ {MIN_EXAMPLES}" if f.n < MIN_EXAMPLES else None


def _too_many(f: Facts) -> str | None:
    return f"its sum is computed only for n ≤ {MAX_EXACT_EXAMPLES:,}" if f.n > MAX_EXACT_EXAMPLES else None


def _not_fixed(f: Facts) -> str | None:
    if f.fixed:
        return None
    return "it needs one predictor that was fixed before the examples were seen (--fixed)"


def _not_binary(f: Facts) -> str | None:
    return None if f.zero_one else "it needs a loss that is always 0 or 1"


def _relaxed(source: str, formula: Callable[[Facts], float]) -> Entry:
    return Entry(source, formula, follows_from_kl=True, objection=_too_few)


# Each name in the catalogue of `pbb bound` maps to the bound's source, formula and conditions.
BOUNDS = {
    "kl": _relaxed(
        "Langford and Seeger; Maurer", lambda f: kl_bound(kl_divergence=f["kl"], **f.as_keywords())
    ),
    "mcallester": _relaxed("McAllester", lambda f: f.q + math.sqrt(f.complexity / 2)),
    "quad": _relaxed(
        "Rivasplata et al.", lambda f: (math.sqrt(f.q + f.complexity / 2) + math.sqrt(f.complexity / 2)) ** 2
    ),
    "lambda": _relaxed("Thiemann et al.", _lambda),
    "tolstikhin_seldin": _relaxed(
        "Tolstikhin and Seldin", lambda f: f.q + math.sqrt(2 * f.q * f.complexity) + 2 * f.complexity
    ),
    "catoni": Entry(
        "Catoni", lambda f: catoni_bound(kl_divergence=f["kl"], c=f["c"], **f.as_keywords()), ("kl", "c")
    ),
    "linear": Entry(
        "Catoni; Alquier et al.",
        lambda f: f.q + f["eta"] / (8 * f.n) + (f["kl"] + f.nats) / f["eta"],
        ("kl", "eta"),
    ),
    "van_erven": Entry("van Erven", _van_erven),
    "general": Entry(
        "Bégin et al., with Δ = kl",
        lambda f: exact_kl_bound(kl_divergence=f["kl"], **f.as_keywords()),
        objection=_too_many,
    ),
    "hoeffding": Entry("Hoeffding", lambda f: f.q + math.sqrt(f.nats / (2 * f.n)), (), objection=_not_fixed),
    "binomial": Entry(
        "Clopper and Pearson",
        lambda f: clopper_pearson(errors=count_errors(f.q, f.n), n=f.n, delta=f.delta),
        (),
        objection=lambda f: _not_fixed(f) or _not_binary(f),
    ),
    "occam": Entry(
        "Blumer et al.", lambda f: f.q + math.sqrt((f.nats - math.log(f["weight"])) / (2 * f.n)), ("weight",)
    ),
    "vc": Entry(
        "Vapnik and Chervonenkis",
        _vc,
        ("dimension",),
        objection=lambda f: (
            _not_binary(f) or ("it needs n above the dimension" if f.n <= f["dimension"] else None)
        ),
    ),
    "chi_square": Entry(
        "Alquier and Guedj",
        lambda f: (
            f.q + math.sqrt((f["chi_square"] + 1) * f.constants.get("variance", 1 / (4 * f.n)) / f.delta)
        ),
        ("chi_square",),
    ),
    "gibbs": Entry("Lever et al.", _gibbs, ("gamma",), objection=_too_few),
    "stability": Entry(
        "Rivasplata et al.",
        lambda f: stability_bound(beta=f["beta"], sigma=f["sigma"], **f.as_keywords()),
        ("beta", "sigma"),
    ),
    "single_draw": Entry(
        "Blanchard and Fleuret; Rivasplata et al.",
        lambda f: single_draw_bound(log_ratio=f["log_ratio"], **f.as_keywords()),
        ("log_ratio",),
        objection=_too_few,
    ),
    "private": Entry("Dziugaite and Roy", _private, ("private_kl", "epsilon"), objection=_too_few),
}


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    - `values` maps the name of each bound that applies to its value. Each holds on its own, with probability 1 − δ.
    - `left_out` maps the name of each other bound to the reason why it does not apply.
    - `lowest` is the lowest value after a union bound over that choice, or None if no bound applies.
    """

    values: dict[str, float]
    left_out: dict[str, str]
    lowest: float | None


def compare(facts: Facts, names: Iterable[str] = BOUNDS) -> Comparison:
    """Return the `Comparison` of these bounds, as `pbb bound` prints it. By default it has all of `BOUNDS`.

    For the lowest value, δ is divided among the bounds that apply (V9). The kl bound and its relaxations count as one.
    """
    applying, left_out = {}, {}
    for name in names:
        bound = BOUNDS[name]
        lacking = [constant for constant in bound.needs if constant not in facts.constants]
        if lacking:
            left_out[name] = f"it needs {CONSTANTS[lacking[0]][0]} (--{lacking[0].replace('_', '-')})"
        elif reason := bound.objection(facts):
            left_out[name] = reason
        else:
            applying[name] = bound
    events = len({"kl" if bound.follows_from_kl else name for name, bound in applying.items()})
    shared = replace(facts, delta=facts.delta / max(1, events))
    lowest = min((round_up(bound.formula(shared)) for bound in applying.values()), default=None)
    values = {name: round_up(bound.formula(facts)) for name, bound in applying.items()}
    return Comparison(values, left_out, lowest)
