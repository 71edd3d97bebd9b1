"""Counts how often a certificate is false, over seeded trials in which the true value of every metric is known.

Each trial draws its rows from one finite population, so the truth is a plain mean over that population. It is
computed here with NumPy, apart from pbb's own losses. δ is large, so that a failure is common enough to count.
"""

import csv
import functools
import logging
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli import api
from pbb_cli.bounds.stream import evidence_in_order
from pbb_cli.commands.check import bet_against
from pbb_cli.config.compose import plan
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.schema import DataSchema, NumericTarget
from pbb_cli.methods.assess import Assess, decisions_from_column
from pbb_cli.metrics import Scoring, parse_requirement
from pbb_cli.pipeline import Certified, certify_fitted
from pbb_cli.statement import Limit, class_key, is_met, limits_of
from pbb_cli.store.context import RunContext
from scripts import indirect_trials
from scripts.doc_tables import RESULTS

RECORD = RESULTS / "validity.csv"
DELTA = 0.2
_DELTAS = {"certify.delta": DELTA / 2, "certify.delta_mc": DELTA / 2}
_POPULATION, _ROWS, _SUBGROUPS = 100_000, 400, 3
_DAYS, _ROWS_A_DAY = 100, 20
_COSTS = "certify.costs=[[0,1],[5,0]]"

Array = NDArray[Any]


@dataclass(frozen=True)
class Population:
    features: Array
    labels: Array
    scores: Array  # of a model that is better in some subgroups than in others
    baseline_errs: Array  # of an older model, which goes by a noisier score
    subgroups: Array
    targets: Array
    estimates: Array  # of the targets, with long-tailed errors


@functools.cache
def population() -> Population:
    generator = np.random.default_rng(0)
    labels = (generator.random(_POPULATION) < 0.35).astype(np.int64)
    subgroups = generator.integers(_SUBGROUPS, size=_POPULATION)
    features = generator.normal(size=(_POPULATION, 3)).astype(np.float32)
    features[:, 0] += (1.2 + 0.4 * subgroups) * labels
    scores = 1 / (1 + np.exp(2 - 1.6 * features[:, 0].astype(np.float64)))
    targets = 3.0 * features[:, 1] + generator.standard_t(3, _POPULATION)
    baseline_errs = (features[:, 0] + 0.6 * generator.normal(size=_POPULATION) > 1.25) != labels
    estimates = 3.0 * features[:, 1].astype(np.float64)
    return Population(features, labels, scores, baseline_errs, subgroups, targets, estimates)


def true_value(metric: str, scoring: Scoring, answers: Array, truths: Array) -> float:
    """Return the metric over the population. `answers` are classes, with −1 for none, or numbers."""
    is_positive, is_called, is_answered = truths == 1, answers == 1, answers != -1
    if metric in ("absolute_error", "squared_error"):
        capped = np.minimum(np.abs(answers - truths), scoring.cap or 0)
        return float(np.mean(capped if metric == "absolute_error" else capped**2))
    values = {
        "error": lambda: (answers != truths)[is_answered],
        "recall": lambda: is_called[is_positive],
        "specificity": lambda: (answers == 0)[~is_positive],
        "precision": lambda: is_positive[is_called],
        "coverage": lambda: is_answered,
        "cost": lambda: np.array(scoring.costs)[truths, answers],
        "within": lambda: np.abs(answers - truths) <= scoring.tolerance,
    }[metric]()
    return float(values.mean()) if len(values) else math.nan


def is_false(limit: Limit, scoring: Scoring, answers: Array, truths: Array) -> bool:
    if limit.value is None:
        return False
    rows = slice(None) if limit.subgroup is None else population().subgroups == int(limit.subgroup)
    if limit.metric.is_paired:
        return (answers != truths)[rows].mean() - population().baseline_errs[rows].mean() > limit.value
    truth = true_value(limit.metric.name, scoring, answers[rows], truths[rows])
    return truth < limit.value if limit.metric.higher_is_better else truth > limit.value


def _answers(scoring: Scoring) -> Array:
    scores = population().scores
    answers = (scores >= (scoring.threshold or 0)).astype(np.int64)
    return np.where(np.maximum(scores, 1 - scores) < (scoring.abstain or 0), -1, answers)


@functools.cache
def _assessed(overrides: tuple[str, ...]) -> Assess:
    is_regression = "dataset.regression=true" in overrides
    column = "dataset.prediction=p" if is_regression else "dataset.score=p"
    deltas = [f"{key}={value}" for key, value in _DELTAS.items()]
    config = plan(["method=assess", "dataset.path=unread", column, *deltas, *overrides]).jobs[0].config
    schema = (
        DataSchema((1,), (), target=NumericTarget(0, 1, 1)) if is_regression else DataSchema((1,), ("0", "1"))
    )
    return Assess(RunContext(config, schema, None))


def _assess(seed: int, overrides: tuple[str, ...], *, by: bool = False, copies: int = 1) -> Certified:
    """Return the certificates of one sample. With `copies`, each case is a group of equal rows."""
    fitted, people = _assessed(overrides), population()
    is_regression = fitted.context.config.dataset.regression
    column, truths = (people.estimates, people.targets) if is_regression else (people.scores, people.labels)
    rows = np.random.default_rng([1, seed]).integers(_POPULATION, size=_ROWS).repeat(copies)
    examples = BoundSet(
        np.column_stack([column[rows], people.baseline_errs[rows]]),
        truths[rows],
        np.full(_ROWS, copies) if copies > 1 else None,
        subgroups={str(each): people.subgroups[rows] == each for each in range(_SUBGROUPS) if by},
    )
    return certify_fitted(fitted, examples, None, seed=0)


def assessment_fails(seed: int, *overrides: str, by: bool = False, copies: int = 1) -> bool:
    """Return whether any limit on a metric is false."""
    certified, people = _assess(seed, overrides, by=by, copies=copies), population()
    scoring, limits = certified.scoring, limits_of(certified.certificates, certified.scoring, {})
    if "dataset.regression=true" in overrides:
        return any(is_false(each, scoring, people.estimates, people.targets) for each in limits)
    return any(is_false(each, scoring, _answers(scoring), people.labels) for each in limits)


def class_limit_fails(seed: int, *overrides: str) -> bool:
    certified, labels = _assess(seed, overrides), population().labels
    is_wrong = _answers(certified.scoring) != labels
    return any(is_wrong[labels == k].mean() > certified.certificates[class_key(str(k))].value for k in (0, 1))


def subgroups_pass_wrongly(seed: int, *overrides: str, recall: float | None = None) -> bool:
    """Return whether a recall is found met in each subgroup, though one falls short. By default it only just does."""
    people = population()

    def weakest(scoring: Scoring) -> float:
        is_found = (_answers(scoring) == 1)[people.labels == 1]
        return min(
            is_found[people.subgroups[people.labels == 1] == each].mean() for each in range(_SUBGROUPS)
        )

    recall = recall or round(weakest(Scoring(metrics=("recall",), confidence=0.5, threshold=0.5)) + 0.001, 4)
    required = f"each recall>={recall}"
    certified = _assess(seed, ("dataset.by=s", f"certify.require=['{required}']", *overrides), by=True)
    limits = limits_of(certified.certificates, certified.scoring, {})
    return is_met(parse_requirement(required), limits) and weakest(certified.scoring) < recall


def bad_week_fails(seed: int, *, positives: int) -> bool:
    """Return whether a limit of 63% on recall is contradicted by ten weeks of 75% and then one of 29%, at 96.5%."""
    recalls = np.repeat([0.75] * 10 + [0.29], positives)
    is_missed = np.random.default_rng([4, seed]).random(len(recalls)) > recalls
    return evidence_in_order(is_missed / 0.37 - 1).log_wealth >= -math.log(0.035)


def unpaid_threshold_fails(seed: int) -> bool:
    """Return whether a control fails, which limits the precision at 99 thresholds with no union bound."""
    people = population()
    rows = np.random.default_rng([1, seed]).integers(_POPULATION, size=_ROWS)

    def limit(threshold: float) -> float:
        called = people.labels[rows][people.scores[rows] >= threshold]
        wrong = int((called == 0).sum())
        return 1 - api.clopper_pearson(errors=wrong, n=len(called), delta=DELTA) if len(called) else 0.0

    thresholds = (step / 100 for step in range(1, 100))
    return any(people.labels[people.scores >= each].mean() < limit(each) for each in thresholds)


def daily_check_fails(seed: int, *, excess: float = 0.0) -> bool:
    """Return whether any day's check fails, when the true error rate is 1 + `excess` times the limit."""
    fitted, people = _assessed(()), population()
    rows = np.random.default_rng([2, seed]).integers(_POPULATION, size=_DAYS * _ROWS_A_DAY)
    examples = BoundSet(people.scores[rows, None], people.labels[rows])
    certified = certify_fitted(fitted, examples, None, seed=0)
    scoring, limits = certified.scoring, limits_of(certified.certificates, certified.scoring, {})
    (limit,), schema = limits, fitted.context.schema
    value = true_value("error", scoring, _answers(scoring), people.labels) / (1 + excess)
    limit = replace(limit, certificate=replace(limit.certificate, value=value))
    decided = replace(examples, inputs=decisions_from_column(examples.inputs, scoring, schema))
    return any(
        bet_against(limit, decided.units(0, day * _ROWS_A_DAY), schema, -math.log(DELTA)).is_contradicted
        for day in range(1, _DAYS + 1)
    )


def training_fails(seed: int, settings: dict[str, Any]) -> bool:
    """The truth is what `predict` does on the whole population. A stochastic predictor draws afresh for each row."""
    people = population()
    truths = people.targets if settings.get("dataset.regression") else people.labels
    rows = np.random.default_rng([3, seed]).integers(_POPULATION, size=_ROWS)
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"device": "cpu", **_DELTAS, **settings}
        run = api.train_on(people.features[rows], truths[rows], settings, folder=Path(scratch, "run"))
        predictions = run.predict(people.features, seed=seed)
    answers = (
        np.array(predictions.labels, dtype=np.int64) if predictions.values is None else predictions.values
    )
    return any(is_false(each, run.result.scoring, answers, truths) for each in run.result.limits)


@dataclass(frozen=True)
class Scenario:
    name: str
    trials: int
    fails: Callable[[int], bool]


def _assessing(name: str, trials: int, *overrides: str, by: bool = False, copies: int = 1) -> Scenario:
    return Scenario(name, trials, lambda seed: assessment_fails(seed, *overrides, by=by, copies=copies))


def assessments() -> Iterator[Scenario]:
    for metric in ("error", "recall", "specificity", "precision"):
        yield _assessing(metric, 2000, f"certify.metrics=[{metric}]")
    yield _assessing("cost", 2000, _COSTS)
    yield _assessing("coverage, with the error among the answers", 2000, "certify.abstain=0.75")
    for metric in ("absolute_error", "squared_error", "within"):
        yield _assessing(
            metric, 2000, "dataset.regression=true", "certify.cap=3", f"certify.metrics=[{metric}]"
        )
    together = "certify.metrics=[error,recall,specificity,precision]"
    yield _assessing("five metrics together", 2000, together, _COSTS)
    yield _assessing("error and recall, by subgroup", 1000, "certify.metrics=[error,recall]", by=True)
    yield _assessing("precision, in groups of 5 copies", 1000, "certify.metrics=[precision]", copies=5)
    auto = "certify.threshold=auto"
    yield _assessing("a threshold for recall", 1000, auto, "certify.require=['recall>=0.8']")
    yield _assessing("a threshold for specificity", 1000, auto, "certify.require=['specificity>=0.8']")
    yield _assessing("a threshold for precision", 300, auto, "certify.require=['precision>=0.65']")
    both = "certify.require=['recall>=0.6','precision>=0.5']"
    yield _assessing("a threshold for both, with the error", 300, auto, both, "certify.metrics=[error]")
    yield _assessing("a threshold for the least cost", 300, auto, _COSTS)
    paired = ("dataset.baseline=old", "certify.metrics=[error_increase]")
    yield _assessing("error_increase", 2000, *paired)
    yield _assessing("error_increase, in groups of 5 copies", 1000, *paired, copies=5)
    yield Scenario("each class", 2000, class_limit_fails)
    for_recall = (auto, "certify.require=['recall>=0.8']")
    yield Scenario(
        "each class, at a threshold for recall", 500, lambda seed: class_limit_fails(seed, *for_recall)
    )
    yield Scenario("a required recall in each subgroup", 2000, subgroups_pass_wrongly)
    yield Scenario(
        "a threshold for each subgroup's recall",
        100,
        lambda seed: subgroups_pass_wrongly(seed, auto, recall=0.6),
    )
    yield Scenario(f"a check on each of {_DAYS} days", 1000, daily_check_fails)


def _indirect(network: dict[str, Any]) -> Iterator[Scenario]:
    fails, boosting = indirect_trials.run_fails, {"method": "boosting", "method.cost": 0.02, **_DELTAS}
    memorising = {"method": "erm", "device": "cpu", "architecture.widths": [64, 64], "method.dropout": 0}
    memorising |= {"optimizer.lr": 0.02, "train.epochs": 100}
    trials: dict[str, Callable[[int], bool]] = {
        "the posterior's mean, by disagreement": lambda seed: fails(
            seed, network | {"certify.predictor": "mean"}
        ),
        "a stored vote, by disagreement": lambda seed: fails(seed, network | {"certify.predictor": "vote"}),
        "an overfitted network, by disagreement": lambda seed: fails(seed, network, other=memorising),
        "the exact vote": lambda seed: indirect_trials.exact_vote_fails(seed, network),
        "a stochastic network, under noise": lambda seed: fails(seed, network | {"certify.noise": 1.0}),
    }
    yield from (Scenario(name, 60, trial) for name, trial in trials.items())
    yield Scenario("boosting", 200, lambda seed: fails(seed, boosting))
    yield Scenario("boosting, under noise", 200, lambda seed: fails(seed, boosting | {"certify.noise": 1.0}))
    tight = functools.partial(indirect_trials.tight_disagreement_fails, delta=DELTA)
    private = functools.partial(indirect_trials.private_prior_fails, delta=DELTA)
    yield Scenario("disagreement, where the risk is exactly the sum", 2000, tight)
    yield Scenario("a private prior", 2000, private)
    yield Scenario(
        "Control: that disagreement as it was measured", 300, functools.partial(tight, limits_both=False)
    )
    yield Scenario(
        "Control: that prior, as if it were fixed", 300, functools.partial(private, bound="binomial")
    )


def others() -> Iterator[Scenario]:
    network = {"architecture.widths": [16], "prior.epochs": 10, "prior.lr": 0.01, "optimizer": "adam"}
    network |= {"train.epochs": 1, "certify.draws": 20_000, "certify.bound": "catoni"}
    chosen = {"certify.threshold": "auto", "certify.require": ["recall>=0.6"]}
    trained: dict[str, dict[str, Any]] = {
        "method=auto, with a threshold for recall": {"method": "auto", **chosen},
        "a stochastic network, with a threshold, recall and precision": {
            **network,
            **chosen,
            "certify.metrics": ["precision"],
        },
        "a stochastic network, in regression": {**network, "dataset.regression": True},
    }
    for name, settings in trained.items():
        yield Scenario(name, 60, functools.partial(training_fails, settings=settings))
    yield from _indirect({**network, "prior.sigma": 0.1, **_DELTAS})
    yield Scenario("Control: the precision at 99 thresholds, unpaid", 300, unpaid_threshold_fails)
    yield Scenario(
        "Control: a daily check, when the error is a quarter above the limit",
        300,
        functools.partial(daily_check_fails, excess=0.25),
    )
    for positives in (50, 100):
        trial = functools.partial(bad_week_fails, positives=positives)
        yield Scenario(f"Control: a bad week of {positives} positives", 1000, trial)


def main() -> None:
    """The command line may list parts of the names to run. The record keeps the other rows."""
    rows = (
        {row["scenario"]: row for row in csv.DictReader(RECORD.open(encoding="utf-8"))}
        if RECORD.exists()
        else {}
    )
    logging.disable(logging.WARNING)
    scenarios = [*assessments(), *others()]
    for scenario in scenarios:
        if not any(part in scenario.name for part in sys.argv[1:] or [""]):
            continue
        failures = sum(map(scenario.fails, range(scenario.trials)))
        rows[scenario.name] = {
            "scenario": scenario.name,
            "delta": DELTA,
            "trials": scenario.trials,
            "failures": failures,
        }
        print(f"{scenario.name}: {failures} of {scenario.trials}", flush=True)
        with RECORD.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, ["scenario", "delta", "trials", "failures"], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows[each.name] for each in scenarios if each.name in rows)


if __name__ == "__main__":
    main()
