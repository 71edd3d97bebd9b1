"""The conditions that go with a printed figure (V10), worded once."""

from pbb_cli.store.result import Result

TUNING = (
    "Validation errors may guide the prior of a run with the same data, dataset.split_seed and dataset.binary, "
    "and a prior.fraction at least as large."
)


def new_data(result: Result) -> str:
    """What a certificate speaks of. A binary task may have dropped some of the source's classes."""
    if result.config["dataset"].get("binary"):
        return f"new examples of the classes {' and '.join(result.data.classes)}"
    return "new data"
