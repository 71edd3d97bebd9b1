"""From the prior set to the sample that the learners take."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from pbb_cli.data.examples import PriorSet
from pbb_cli.data.scaling import InputLayer
from pbb_cli.data.schema import UNLISTED, DataSchema
from pbb_cli.methods.auto.layers import tamed
from pbb_cli.methods.auto.sample import Array, Goal, Sample
from pbb_cli.networks.build import input_layer, measure_inputs
from pbb_cli.settings.schema import Config
from pbb_cli.store.context import RunContext

_MOST_VALUES = 1 << 25  # rows × (scaled inputs + outputs); further rows of the prior set are not used
_ROWS_TO_SCALE = 4096


@dataclass(frozen=True)
class Prepared:
    layer: InputLayer  # which scaled the sample
    sample: Sample
    columns: Array  # as in `Blend`
    most_rows: int  # that a sample may have


def prepare(context: RunContext, prior_set: PriorSet) -> Prepared:
    config, schema = context.config, context.schema
    layer = input_layer(config, schema).to(prior_set.inputs.device)
    measure_inputs(layer, config, schema, prior_set)
    layer = layer.cpu()
    sample = Sample(
        vectors=prior_set.inputs.cpu().numpy(),
        targets=prior_set.labels.cpu().numpy(),
        weights=prior_set.row_weights().cpu().numpy(),
        units=prior_set.unit_of_each_row().cpu().numpy(),
        goal=Goal("error"),
    )
    # No model can get an unlisted label right, so those rows teach nothing.
    sample = (
        _for_regression(sample, config, schema) if schema.target else sample.take(sample.targets != UNLISTED)
    )
    most_rows = max(1000, _MOST_VALUES // (math.prod(layer.output_shape) + schema.outputs))
    sample, present = sample.at_most(most_rows).renumbered()
    columns = np.full(schema.outputs, sample.outputs)
    columns[present] = np.arange(len(present))
    batches = torch.tensor(sample.vectors, dtype=torch.float32).split(_ROWS_TO_SCALE)
    vectors = torch.cat([tamed(layer(batch)) for batch in batches]).numpy()
    return Prepared(layer, replace(sample, vectors=vectors), columns, most_rows)


def _for_regression(sample: Sample, config: Config, schema: DataSchema) -> Sample:
    """A target that lies more than the cap beyond nearly all others is pulled in, since its error is capped anyway."""
    assert schema.target
    metric, certify = config.stated_metrics[0], config.certify
    cap = certify.cap or schema.target.cap
    values = sample.targets - schema.target.centre
    low, high = np.quantile(values, [0.01, 0.99])
    values = values.clip(low - cap, high + cap)
    size = float(np.abs(values).mean()) or 1.0
    if metric == "within":
        cap = certify.tolerance or cap
    goal = Goal(metric, cap=cap / size, scale=size / schema.target.spread)
    return replace(sample, targets=values / size, goal=goal)
