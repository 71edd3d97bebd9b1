"""The notices that go with a certificate: what it assumes (V10), and the signs that it is of no use or false.

A prior that stalls is judged on the prior set alone, so acting on that advice leaks nothing. Advice that follows from
the bound set changes only the posterior's settings, or else names one other prior and asks for a union bound (V9).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.errors import Notice, Sentence, SignError
from pbb_cli.report.numbers import amount, percent
from pbb_cli.runtime.monitor import Epoch
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.methods import AssessConfig, TaskMethodConfig
from pbb_cli.settings.schema import Config, FixedModelConfig
from pbb_cli.settings.validate import validate
from pbb_cli.statement import MODEL
from pbb_cli.store.result import Comparison, Result

if TYPE_CHECKING:  # importing it loads torch, which `pbb table` does without
    from pbb_cli.data.split import Split

_FALSE_ALARM = 0.01  # the chance that a test set may contradict a true certificate
_NEAR = 0.9  # an error above this share of guessing's counts as no better
_LOWEST_GUESS = 0.2  # if guessing errs less, the other classes are rare, and healthy training may not beat it
_LITTLE_KL = 0.05  # for each example. A healthy data-free posterior spends more before it gives up.
_SECOND_PRIOR = "That would be a second prior, so compare the two runs with `pbb table --best`."
NOT_PICKED = Notice("not_picked", "This model was not picked from several by comparing their certificates.")


def assumptions_of(config: Config, split: Split, comparison: Comparison | None = None) -> tuple[Notice, ...]:
    of_comparison = comparison.notices if comparison else ()
    if config.certify.reference or not config.has_bound:  # how the run's own model was made does not matter
        return tuple(of_comparison)
    own = (*config.method.ASSUMPTIONS, *config.architecture.ASSUMPTIONS, *split.caveats.assumptions)
    return (_independence(config, split), *_about_the_settings(config, split), *own, *of_comparison)


def _independence(config: Config, split: Split) -> Notice:
    if split.bound_set.origins is not None:
        return Notice(
            "independent_tasks",
            "The tasks are independent, and the new task comes from the environment of those that are not source "
            "tasks. α was fixed beforehand, and any likelihood ratio that was used is right.",
        )
    units = split.train.noun if isinstance(config.method, AssessConfig) else f"training {split.train.noun}"
    return Notice(
        "independent", f"The {units} are independent draws from the source on which the model is used."
    )


def _about_the_settings(config: Config, split: Split) -> Iterator[Notice]:
    dataset, trains = config.dataset, not isinstance(config.method, AssessConfig)
    if config.prior.choices > 1:
        yield Notice(
            "priors_listed",
            f"The prior is one of {config.prior.choices:,}, and the certificate includes a union bound over them. "
            "They, and any preprocessing, were listed without looking at the bound set.",
        )
    elif trains:
        what = "settings" if isinstance(config.method, FixedModelConfig) else "prior's settings"
        yield Notice(
            "settings_unseen",
            f"The {what}, and any preprocessing, were chosen without looking at the bound set.",
        )
    if config.prior.target and config.is_read_by_method("prior.target"):
        yield Notice(
            "prior_code",
            "The prior's code owes nothing to this data but the examples that this run handed it. It keeps nothing "
            "from other runs, in memory or in a file.",
        )
    yield NOT_PICKED
    if trains and config.certify.has_given_constants:
        yield Notice(
            "constants_unseen",
            "Any threshold, cap or cost that was given was chosen without looking at the bound set.",
        )
    if config.certify.perturbs:
        yield Notice(
            "perturbation_unseen",
            "The perturbation was chosen without looking at the bound set, or at what the model does on it.",
        )
    if dataset.set_aside and not dataset.set_aside_hash:
        yield Notice(
            "set_aside",
            f"The {dataset.set_aside:,} {split.train.noun} that are set aside are those that tuning saw. Tuning had "
            f"the same data, read in the same way and shuffled with the seed {dataset.split_seed}.",
        )
    if period := split.period:
        yield Notice(
            "period",
            f"The dates in column {period.column} run from {period.first} to {period.last}. The claim "
            "is about that period, and covers no later one.",
        )
    if dataset.binary:
        yield Notice("binary", "The model is used only on examples of the two classes that it tells apart.")
    if config.prior.IS_INHERITED:
        yield Notice(
            "earlier_run",
            "The earlier run's own assumptions hold, and its examples are independent of these.",
        )
    if config.prior.coincidences:
        yield Notice(
            "coincidences",
            "Any example, or name of a group, that is also in the earlier run's data is there only by chance.",
        )


def warnings_about(result: Result) -> list[Notice]:
    if not result.certificate:
        return []
    found = []
    if evidence := _contradiction(result):  # the user has vouched for the data
        found.append(Notice("test_differs", f"{evidence} The claim does not cover data like the test's."))
    if result.main_certificate.predictor in ("stochastic", MODEL) or result.is_indirect:
        found += no_better_than_guessing(result.main_certificate, result)
    return found


def require_agreement_with_the_test(result: Result, config: Config) -> None:
    """Stop if the test set contradicts the certificate, which is a sign that an assumption fails (V13)."""
    if (evidence := _contradiction(result)) and not config.dataset.independent:
        raise SignError(
            f"{evidence} Either the training examples are not independent, or the test data comes from another "
            "source. If it does, set dataset.independent=true. `pbb resume` takes that too, and keeps the training."
        )


def _contradiction(result: Result) -> str | None:
    """Return how the test contradicts a limit, if it does. Its n is known only for means over all its examples."""
    if not result.certificate:
        return None
    risks, scoring = result.test_risks(), result.scoring
    for metric in scoring.stated:
        if metric.among or (key := metric.loss_name) not in risks:
            continue
        least = 1 - kl_inverse(1 - risks[key], -math.log(_FALSE_ALARM) / result.data.n_test)
        if least > result.certificate[key].value:
            value = metric.in_own_units(risks[key], scoring)
            return (
                f"The test {metric.name}, {percent(value, 1) if metric.is_share else amount(value)}, is significantly "
                f"{'below' if metric.higher_is_better else 'above'} the limit for the training data's source."
            )
    return None


def no_better_than_guessing(certificate: Certificate, result: Result) -> list[Notice]:
    data = result.data
    if not data.class_counts or result.scoring.metrics != ("error",) or result.scoring.grading:
        return []
    _, label = max(zip(data.class_counts, data.classes, strict=True))
    title = result.population.title(label)
    if certificate.value < (guess := data.error_of_guessing):
        return []
    advice = "Use more data or, for a rare class, certify its recall and precision."
    if certificate.step:
        advice = "Start from a tighter certificate."
    elif certificate.predictor != MODEL:
        advice = _ways_to_beat_guessing(validate(result.config))
    text = (
        f"The certificate is no better than always guessing the commonest class, {title}, which is wrong "
        f"{percent(guess, 1)} of the time."
    )
    return [Notice("no_better_than_guessing", text, Sentence(advice))]


def _ways_to_beat_guessing(config: Config) -> str:
    """Return advice, with only the settings that the method takes and that the run does not use already."""
    advice = "Try more data or another prior" if config.is_read_by_method("prior.name") else "Try more data"
    remedies = (
        ("certify.per_class", "true", config.certify.per_class),
        ("train.class_weights", "balanced", config.train.class_weights is not None),
    )
    unused = [
        f"{key}={value}"
        for key, value, is_used in remedies
        if not (is_used or key in config.method.REFUSES or ignored_by(config, key))
    ]
    return f"{advice}; for a rare class, use {' with '.join(unused)}." if unused else f"{advice}."


def stalled_stage(
    config: Config, result: Result, history: Sequence[Epoch], prior_guess: float
) -> list[Notice]:
    """Return a warning that names the stage that learnt nothing, if any did, and the settings to try.

    `prior_guess` is the error of always guessing the prior set's commonest class.
    """
    if not config.is_read_by_method("train.relative") or isinstance(config.method, TaskMethodConfig):
        return []  # the advice is about networks that are trained by gradients, on one task
    if config.certify.predictor or config.certify.perturbs:
        return []  # the limit is not the one that training aimed at
    if config.train.class_weights is not None or not config.certifies_error_alone:
        return []  # such a run does not aim at the fewest errors
    errors = [epoch.error for epoch in history if epoch.stage == "prior"]
    if errors and errors[-1] >= _NEAR * prior_guess and prior_guess >= _LOWEST_GUESS:
        return [Notice("stalled", _about_the_prior(config, errors[-1], prior_guess))]
    if not (result.certificate and result.data.class_counts and config.train.epochs):
        return []
    certificate, guess = result.main_certificate, result.data.error_of_guessing
    if guess < _LOWEST_GUESS or len(certificate.terms) > 1:
        return []
    term = certificate.main_term
    has_learnt_little = term.empirical > 0.5 and (term.empirical < _NEAR * guess or certificate.value < guess)
    if (
        has_learnt_little
        and term.kl < _LITTLE_KL * term.n
        and _is_data_free(config)
        and not _is_one_layer(config)
    ):
        return [Notice("stalled", _about_the_optimum(config, term.empirical, term.kl))]
    if certificate.value < guess:
        return []
    if term.empirical < _NEAR * guess:
        text = _about_the_kl(config, term.empirical, term.kl, term.n)
        return [Notice("stalled", text)] if term.kl > 0.01 * term.n else []
    start = f"The posterior stalled: its error on the bound set is {term.empirical:.1%}, and guessing gets {guess:.1%}."
    return [Notice("stalled", f"{start} {_remedy_for_the_posterior(config, result, prior_guess)}")]


def _about_the_prior(config: Config, error: float, guess: float) -> str:
    prior = config.prior
    smaller = f"prior.lr={prior.lr / 5:.2g}{' prior.dropout=0' if prior.dropout else ''}"
    return (
        f"The prior stalled: its training error ended at {error:.1%}, and guessing gets {guess:.1%}. Try {smaller}, "
        f"or prior.epochs={4 * prior.planned_epochs} if the error was still falling. Add train.epochs=0 "
        "certify.enabled=false while you search, so that the bound set stays unseen."
    )


def _about_the_kl(config: Config, error: float, kl: float, n: int) -> str:
    if config.objective.kl_penalty < 1 or config.objective.name == "bbb":
        remedy = "Train on the certificate itself, with objective=kl objective.kl_penalty=1."
    elif not _may_try_damped(config):
        remedy = f"Try objective.kl_penalty={2 * config.objective.kl_penalty:g}, or more data."
    else:
        remedy = _other_optimizer(config)
    return (
        f"The posterior learnt, to an error of {percent(error, 1)}, but its KL of {kl:,.0f} is too much for "
        f"{n:,} examples. {remedy}"
    )


def _about_the_optimum(config: Config, error: float, kl: float) -> str:
    remedy = _other_optimizer(config) if _may_try_damped(config) else _slower_start(config)
    return (
        f"The posterior may be in a poor optimum: it is wrong {percent(error, 1)} of the time on the bound set, and "
        f"has moved only {kl:,.0f} nats from its prior. {remedy}"
    )


def _slower_start(config: Config) -> str:
    halved = f"objective.kl_penalty={config.objective.kl_penalty / 2:g}"
    return (
        f"Try train.epochs={4 * config.train.planned_epochs} "
        f"{halved if config.train.kl_warm_up or config.objective.kl_penalty > 1 else 'train.kl_warm_up=0.5'}. "
        "If that stalls too, this network needs more data."
    )


def _remedy_for_the_posterior(config: Config, result: Result, prior_guess: float) -> str:
    prior = config.prior
    if prior.IS_LEARNT:
        if result.holdout and result.holdout.errors / result.holdout.n >= _NEAR * prior_guess:
            return (
                "The prior's mean does no better, though it fits the prior set. It has memorised those examples, so "
                "check that the inputs can predict the label, or use more data."
            )
        if prior.sigma != "auto" and not prior.scale_grid:
            return (
                "The prior had learnt, so its noise or the posterior's steps are too large. Try prior.sigma=auto. "
                + _SECOND_PRIOR
            )
        return f"The prior had learnt, so try a shorter step: optimizer.lr={config.optimizer.lr / 10:.2g}."
    if prior.name == "zero" and not _is_one_layer(config):
        return "Hidden units that all start at zero tend to stay alike. Try prior=random. " + _SECOND_PRIOR
    return _other_optimizer(config) if _may_try_damped(config) else _slower_start(config)


def _is_one_layer(config: Config) -> bool:
    return config.architecture.name in ("fcn", "linear", "gabor") and not config.architecture.widths


def _is_data_free(config: Config) -> bool:
    return not (config.prior.IS_LEARNT or config.prior.IS_INHERITED)


def _may_try_damped(config: Config) -> bool:
    takes_grid = "prior.scale_grid" not in config.method.REFUSES
    return _is_data_free(config) and config.optimizer.name != "damped" and takes_grid


def _other_optimizer(config: Config) -> str:
    return (
        f"Try optimizer=damped in place of optimizer={config.optimizer.name}, and remove any optimizer.lr and "
        f"prior.sigma. {_SECOND_PRIOR}"
    )
