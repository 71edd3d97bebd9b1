"""Signs in a result that its certificate is of no use, or that its assumptions fail."""

import math

from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.store.result import DataSummary, Result

_FALSE_ALARM = 0.01


def warnings_about(result: Result) -> list[str]:
    if not result.certificate:
        return []
    value, data, found = result.error_certificate.value, result.data, []
    error = result.test_error()
    if error is not None and 1 - kl_inverse(1 - error, -math.log(_FALSE_ALARM) / data.n_test) > value:
        found.append(
            f"The test error, {error:.1%}, is significantly above the certificate. The test data comes from "
            "another source, or the training examples are not independent. Train on a random sample of the data "
            "that the model will meet, and set dataset.group if rows are related."
        )
    if result.error_certificate.predictor == "stochastic":
        found += no_better_than_guessing(value, data)
    return found


def no_better_than_guessing(certificate: float, data: DataSummary) -> list[str]:
    if not data.class_counts:
        return []
    _, name = max(zip(data.class_counts, data.classes, strict=True))
    if certificate < (guess := data.error_of_guessing):
        return []
    return [
        f"The certificate is no better than always guessing the commonest class, {name}, which is wrong "
        f"{guess:.1%} of the time. Try more data or another prior; for a rare class, use "
        "certify.per_class=true with train.class_weights=balanced."
    ]
