"""Signs in a result that its certificate is of no use, or that its assumptions fail."""

import math

from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.errors import Notice, SignError
from pbb_cli.report.numbers import amount, percent
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import validate
from pbb_cli.statement import MODEL
from pbb_cli.store.result import Result

_FALSE_ALARM = 0.01


def warnings_about(result: Result) -> list[Notice]:
    if not result.certificate:
        return []
    found = []
    if evidence := _contradiction(result):  # which the user has answered
        found.append(Notice("test_differs", f"{evidence} The claim does not cover data like the test's."))
    if result.main_certificate.predictor in ("stochastic", MODEL):
        found += no_better_than_guessing(result.main_certificate, result)
    return found


def require_agreement_with_the_test(result: Result, config: Config) -> None:
    """A test that contradicts the certificate is a sign that an assumption fails (V13)."""
    if (evidence := _contradiction(result)) and not config.dataset.independent:
        raise SignError(
            f"{evidence} Either the training examples are not independent, or the test data comes from another "
            "source. If it does, set dataset.independent=true. `pbb resume` takes that too, and keeps the training."
        )


def _contradiction(result: Result) -> str | None:
    """Of the metrics that are means over all the examples, since only for those is the test's n known."""
    if not result.certificate:
        return None
    tests, scoring = result.test or {}, result.scoring
    risks = tests.get(MODEL) or tests.get("stochastic", {})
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
    if not data.class_counts or result.scoring.metrics != ("error",):
        return []
    _, label = max(zip(data.class_counts, data.classes, strict=True))
    title = result.population.title(label)
    if certificate.value < (guess := data.error_of_guessing):
        return []
    advice = "Use more data or, for a rare class, certify its recall and precision."
    if certificate.predictor != MODEL:
        advice = _ways_to_beat_guessing(validate(result.config))
    text = (
        f"The certificate is no better than always guessing the commonest class, {title}, which is wrong "
        f"{percent(guess, 1)} of the time. {advice}"
    )
    return [Notice("no_better_than_guessing", text)]


def _ways_to_beat_guessing(config: Config) -> str:
    """Only those that the method has, and that the run does not use already."""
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
