"""The conditions that go with a printed figure (V10), worded once."""

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.store.result import Result

TUNING = (
    "Validation errors may guide the prior of a run with the same data, dataset.split_seed and dataset.binary, "
    "and a prior.fraction at least as large."
)


def new_data(result: Result) -> str:
    """What a certificate speaks of. A binary task may have dropped some of the source's classes."""
    data = "new data"
    if result.config["dataset"].get("binary"):
        data = f"new examples of the classes {' and '.join(result.data.classes)}"
    return data if result.data.rows is None else f"{data} (as a mean over new groups)"


def subject(certificate: Certificate) -> str:
    """Whose error it limits."""
    if certificate.predictor == "stochastic":
        return "the stochastic predictor, which draws fresh weights for each prediction,"
    return f"the {certificate.predictor}"


def units(result: Result) -> str:
    """What must be independent."""
    return "training examples" if result.data.rows is None else "training groups"


def has_source_tasks(result: Result) -> bool:
    return any(result.config["dataset"].get(key) for key in ("sources", "source_tasks"))


def proviso(result: Result) -> str:
    if has_source_tasks(result):
        return " from the target environment"
    return f", provided that the {units(result)} are independent draws from the same source"


def further_assumptions(result: Result) -> tuple[str, ...]:
    """Beyond the three that every run has."""
    return tuple(
        text
        for text in (*result.assumptions[: has_source_tasks(result)], *result.assumptions[3:])
        if "dataset.binary" not in text
    )


def caveats(result: Result) -> tuple[str, ...]:
    return *further_assumptions(result), *(f"Warning: {text}" for text in result.warnings)
