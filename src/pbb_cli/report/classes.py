"""What a person calls the classes of a built-in data set.

A class's label is its number. That is what the settings, the hashes and the stored files use, and the name is only
shown beside it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pbb_cli import components
from pbb_cli.settings.keys import settings_class
from pbb_cli.store.result import Result

ClassNames = Mapping[str, str]  # by label. A class that has no name but its label is left out.


def class_names(dataset: Mapping[str, Any], labels: Sequence[str]) -> ClassNames:
    """`dataset` is that section of a run's settings. `dataset.binary` joins the labels of one side with +."""
    if dataset["name"] not in components.names("dataset") or dataset.get("family") == "permuted_labels":
        return {}
    published = settings_class("dataset", dataset["name"]).CLASS_NAMES
    by_number = {str(number): name for number, name in enumerate(published)}
    return {
        label: ", ".join(by_number[part] for part in parts)
        for label in labels
        if set(parts := label.split("+")) <= by_number.keys()
    }


def class_names_of(result: Result | None) -> ClassNames:
    """An export of format 1 may have no run, and then nothing says which data set it is of."""
    return class_names(result.config["dataset"], result.data.classes) if result else {}


def class_title(label: str, names: ClassNames) -> str:
    """Such as "7 (Sneaker)"."""
    return f"{label} ({names[label]})" if label in names else label


def class_titles(labels: Sequence[str], names: ClassNames) -> list[str]:
    return [class_title(label, names) for label in labels]
