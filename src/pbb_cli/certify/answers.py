"""From a model's outputs to its answers, without torch. `decision.py` has the same last step as a network's layer."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli import standalone
from pbb_cli.arrays import AnyArray, library_of, through_numpy
from pbb_cli.certify.claims import Function
from pbb_cli.data.schema import DataSchema
from pbb_cli.metrics import ABSTAINS, Scoring

LAST_LAYER = "decision"  # its name in an export


def last_layer_tensors(scoring: Scoring, schema: DataSchema) -> dict[str, NDArray[Any]]:
    """Return the numbers of the layer that applies the scoring. With none, the largest logit is the answer as it is."""
    numbers, flags = {}, {}
    if schema.target:
        numbers = {"centre": schema.target.centre, "spread": schema.target.spread}
    if scoring.threshold is not None:
        flags["is_positive"] = np.array([name == scoring.positive for name in schema.classes])
        numbers["log_odds"] = math.log(scoring.threshold / (1 - scoring.threshold))
    if scoring.abstain is not None:
        numbers["least"] = scoring.abstain
    return flags | {name: np.array([number], np.float32) for name, number in numbers.items()}


def decider(scoring: Scoring, schema: DataSchema) -> Function:
    """Return the function from a model's outputs to decisions. It computes as an export's predict.py does."""
    tensors = {f"{LAST_LAYER}.{name}": array for name, array in last_layer_tensors(scoring, schema).items()}
    layers = {LAST_LAYER: "Rescale" if schema.target else "Decision"} if tensors else {}
    layer = standalone.chained(layers, tensors)
    return through_numpy(lambda outputs: as_decisions(layer(outputs), schema))


def as_decisions(outputs: AnyArray, schema: DataSchema) -> AnyArray:
    """Return one column of decisions from the last layer's outputs. It is NaN where an output is not finite (V5)."""
    if schema.target:
        return outputs
    library, winners = library_of(outputs), outputs.argmax(-1)
    winners = library.where(winners == len(schema.classes), ABSTAINS, winners)
    return library.where(library.isfinite(outputs).all(-1), winners, math.nan)[..., None]
