"""Says which stage of a run learnt nothing, and which setting to change.

A prior is judged on the prior set alone, so acting on that advice leaks nothing. Advice that follows from the bound set
changes the posterior's settings, which is free, or names one other prior and says how to pay for it (V9).
"""

from collections.abc import Sequence

from pbb_cli.errors import Notice
from pbb_cli.report.numbers import percent
from pbb_cli.runtime.history import Epoch
from pbb_cli.settings.methods import TaskMethodConfig
from pbb_cli.settings.schema import Config
from pbb_cli.store.result import Result

_NEAR = 0.9  # an error above this share of guessing's counts as no better
_LOWEST_GUESS = 0.2  # if guessing errs less, the other classes are rare, and healthy training may not beat it
_SECOND_PRIOR = "That is a second prior, so name both runs to `pbb table --best`."


def stalled_stage(
    config: Config, result: Result, history: Sequence[Epoch], prior_guess: float
) -> list[Notice]:
    return [Notice("stalled", text) for text in _stall(config, result, history, prior_guess)]


def _stall(config: Config, result: Result, history: Sequence[Epoch], prior_guess: float) -> list[str]:
    """At most one warning. `prior_guess` is the error of always guessing the prior set's commonest class."""
    if not config.is_read_by_method("train.relative") or isinstance(config.method, TaskMethodConfig):
        return []  # the advice is about networks that are trained by gradients, on one task
    if config.train.class_weights is not None or not config.certifies_error_alone:
        return []  # such a run does not aim at the fewest errors
    errors = [epoch.error for epoch in history if epoch.stage == "prior"]
    if errors and errors[-1] >= _NEAR * prior_guess and prior_guess >= _LOWEST_GUESS:
        return [_about_the_prior(config, errors[-1], prior_guess)]
    if not (result.certificate and result.data.class_counts and config.train.epochs):
        return []
    certificate, guess = result.main_certificate, result.data.error_of_guessing
    if certificate.value < guess or guess < _LOWEST_GUESS or len(certificate.terms) > 1:
        return []
    term = certificate.main_term
    if term.empirical < _NEAR * guess:
        return [_about_the_slack(config, term.empirical, term.kl, term.n)] if term.kl > 0.01 * term.n else []
    start = f"The posterior stalled: its error on the bound set is {term.empirical:.1%}, and guessing gets {guess:.1%}."
    return [f"{start} {_remedy_for_the_posterior(config, result, prior_guess)}"]


def _about_the_prior(config: Config, error: float, guess: float) -> str:
    prior = config.prior
    smaller = f"prior.lr={prior.lr / 5:.2g}{' prior.dropout=0' if prior.dropout else ''}"
    return (
        f"The prior stalled: its training error ended at {error:.1%}, and guessing gets {guess:.1%}. Try {smaller}, "
        f"or prior.epochs={4 * prior.epochs} if the error was still falling. Add train.epochs=0 certify.enabled=false "
        "while you search, so that the bound set stays unseen."
    )


def _about_the_slack(config: Config, error: float, kl: float, n: int) -> str:
    if config.objective.kl_penalty < 1 or config.objective.name == "bbb":
        remedy = "Train on the certificate itself, with objective=kl objective.kl_penalty=1."
    elif not _may_try_damped(config):
        remedy = f"Try objective.kl_penalty={2 * config.objective.kl_penalty:g}, or more data."
    else:
        remedy = _other_optimizer(config)
    return (
        f"The posterior learnt, to an error of {percent(error, 1)}, but its KL of {kl:,.0f} is too much for "
        f"{n:,} examples. "
        f"{remedy}"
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
                "The prior had learnt, so its noise or the steps are too large. Try prior.sigma=auto. "
                + _SECOND_PRIOR
            )
        return f"The prior had learnt, so try a shorter step: optimizer.lr={config.optimizer.lr / 10:.2g}."
    is_one_layer = config.architecture.name in ("fcn", "linear", "gabor") and not config.architecture.widths
    if prior.name == "zero" and not is_one_layer:
        return (
            "Hidden units that all start at zero cannot tell themselves apart. Try prior=random. "
            + _SECOND_PRIOR
        )
    if _may_try_damped(config):
        return _other_optimizer(config)
    return (
        f"Try train.epochs={4 * config.train.epochs} objective.kl_penalty={config.objective.kl_penalty / 2:g}. "
        "If that stalls too, this network needs more data."
    )


def _may_try_damped(config: Config) -> bool:
    is_data_free = not (config.prior.IS_LEARNT or config.prior.IS_INHERITED)
    return (
        is_data_free and config.optimizer.name != "damped" and "prior.scale_grid" not in config.method.REFUSES
    )


def _other_optimizer(config: Config) -> str:
    return (
        f"Try optimizer=damped in place of optimizer={config.optimizer.name}, and remove any optimizer.lr and "
        f"prior.sigma. {_SECOND_PRIOR}"
    )
