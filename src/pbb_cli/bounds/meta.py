"""Bounds on the risk of a learner on a new task (Amit and Meir, 2018; Liu, Lu and Zhang, 2021).

The learner draws a prior P from the hyper-posterior, and fits a posterior to the task's examples. H is the
hyper-posterior's KL from a hyper-prior that has seen none of the tasks. Half of δ covers the step from the
observed tasks to a new one, and the other half is shared among the tasks.

The forms work on floats and on tensors. Each is concave in the risk and the KL together, so its value at their
means over the tasks is at least the mean of its values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pbb_cli.bounds.binary_kl import round_up
from pbb_cli.bounds.certificate import Certificate, Measurement
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES

FORMS = ("amit_meir", "lambda", "quad", "variational")


def task_term(form: str, risk: Any, nats: Any, *, tasks: int, m: int, delta: float) -> Any:
    """Return a limit on an observed task's risk, from its m examples. `nats` is H + E KL(Qᵢ‖P)."""
    if form == "amit_meir":
        return risk + ((nats + math.log(2 * tasks * m / delta)) / (2 * (m - 1))) ** 0.5
    half = (nats + math.log(4 * tasks * math.sqrt(m) / delta)) / (2 * m)
    if form == "lambda":
        best = 2 / ((risk / half + 1) ** 0.5 + 1)
        return (risk + 2 * half / best) / (1 - best / 2)
    quadratic, mcallester = ((risk + half) ** 0.5 + half**0.5) ** 2, risk + half**0.5
    return quadratic if form == "quad" else (quadratic + mcallester - abs(quadratic - mcallester)) / 2


def environment_term(hyper_kl: Any, *, tasks: int, delta: float) -> Any:
    """Return a limit on the gap between the mean risk of the observed tasks and the risk on a new task.

    Conditions: the tasks are independent draws from the environment that the new task comes from.
    """
    return ((hyper_kl + math.log(2 * tasks / delta)) / (2 * (tasks - 1))) ** 0.5


def transfer_term(
    hyper_kl: float, *, tasks: int, sources: int, alpha: float, log_ratio: float, delta: float
) -> float:
    """Return what replaces `environment_term` if the source tasks are from another environment and weigh α in all.

    It follows Jose, Simeone and Durisi (2020). `log_ratio` sums ln(source density / target density) over the source
    tasks. Were all the tasks from the target, the gap Δ would be sub-Gaussian with variance v/4, where v is the
    sum of the squared weights, so E exp(2sΔ²/v) ≤ 1/√(1 − s). The ratio changes the measure, and s is 1 − 1/tasks.
    Conditions: α is fixed beforehand, and the source's density is positive wherever the target's is.
    """
    if not (0 < sources < tasks and 0 <= alpha <= 1):
        raise ValueError(
            f"the bound needs source and target tasks, and α in [0, 1], not {sources}, {tasks} and {alpha}"
        )
    squares = alpha**2 / sources + (1 - alpha) ** 2 / (tasks - sources)
    nats = hyper_kl + log_ratio + math.log(2 * math.sqrt(tasks) / delta)
    return math.sqrt(squares * max(0.0, nats) / (2 * (1 - 1 / tasks)))


def meta_bound(
    form: str,
    *,
    risk: float,
    kl: float,
    hyper_kl: float,
    tasks: int,
    m: int,
    delta: float,
    transfer: dict[str, Any],
) -> float:
    """Return the bound. `risk` and `kl` limit their means over the tasks, and m is the size of the smallest task."""
    if form not in FORMS or tasks < 2 or m < MIN_EXAMPLES or not 0 < delta < 1 or kl < 0:
        raise ValueError(
            f"the bound needs one of {FORMS}, 2 tasks, {MIN_EXAMPLES} examples in each and δ in (0, 1)"
        )
    gap_term = transfer_term if transfer else environment_term
    between = gap_term(hyper_kl, tasks=tasks, delta=delta, **transfer)
    # At a risk of 0 the best λ would divide by zero.
    within = task_term(form, max(risk, 1e-9), hyper_kl + kl, tasks=tasks, m=m, delta=delta)
    return round_up(within + between)


@dataclass(frozen=True)
class MetaBound:
    """The meta-bound takes two measurements, both with H as their KL.

    One is the mean risk, and its n counts the tasks. The other is the mean KL of a task as a share of `max_kl`, and its
    n counts the examples of the smallest task.
    """

    form: str
    max_kl: float
    transfer: dict[str, float]  # what `transfer_term` needs, if it applies

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        over_tasks, within = terms = [each.term(delta / 2) for each in measurements]
        if self.transfer.keys() not in (set(), {"sources", "alpha", "log_ratio"}):
            raise ValueError(f"a meta-bound has no parameters {list(self.transfer)}")
        value = meta_bound(
            self.form,
            risk=over_tasks.empirical_upper,
            kl=within.empirical_upper * self.max_kl,
            hyper_kl=over_tasks.kl,
            tasks=over_tasks.n,
            m=within.n,
            delta=delta,
            transfer=self.transfer,
        )
        return Certificate.of(f"meta_{self.form}", value, terms, max_kl=self.max_kl, **self.transfer)
