"""What is claimed of an exported network, exactly as it is deployed."""

from collections import OrderedDict
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pbb_cli.bounds.binomial import HoldoutBound
from pbb_cli.certify.claims import Claim, Exact, Function, for_each_class
from pbb_cli.certify.decision import LAST_LAYER, as_decisions, last_layer
from pbb_cli.certify.metrics import Subject, metric_claims, scoring_of, uncapped_means, unchanged
from pbb_cli.certify.threshold import choose_threshold
from pbb_cli.commands.predict import VALUES_PER_BATCH, in_chunks
from pbb_cli.commands.stored import StoredRun
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.schema import DataSchema
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.base import FixedNetwork
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU, Stream


def _subject(fixed: FixedNetwork, schema: DataSchema) -> Subject:
    claim, (evidence,) = fixed.claim, fixed.claim.evidence
    return Subject(
        name=claim.predictor,
        schema=schema,
        evaluation=Exact(in_chunks(fixed.module), examples=evidence.evaluation.examples, losses=()),
        bound_for=None if isinstance(claim.bound, HoldoutBound) else lambda loss: claim.bound,
        log_union=evidence.log_union,
    )


def with_last_layer(
    fixed: FixedNetwork, run: StoredRun, schema: DataSchema, stored: float | None
) -> FixedNetwork:
    """The threshold becomes part of the network, so that no program that runs it can leave it out (V12).

    One that the run chose is kept, unless this network would miss the requirements with it.
    """
    with exact_float32(CPU):
        choice = choose_threshold(
            _subject(fixed, schema),
            scoring_of(run.config, schema),
            run.config.certify,
            Stream(0, "unused"),
            stored=stored,
            preferred=run.result.scoring.threshold if run.result.scoring else None,
        )
    module = fixed.module
    if layer := last_layer(choice.scoring, schema):
        layers: dict[str, Any] = {**module._modules, LAST_LAYER: layer}
        module = nn.Sequential(OrderedDict(layers)).eval()
    return replace(fixed, module=module, choice=choice)


def deployed_claims(
    fixed: FixedNetwork, graph: Function | None, schema: DataSchema, progress: Progress, *, per_class: bool
) -> tuple[list[Claim], dict[str, float]]:
    """Return the claims, the main one first, and any uncapped means. They hold for the ONNX `graph` too."""
    (evidence,) = fixed.claim.evidence
    examples = evidence.evaluation.examples
    examples = replace(examples, inputs=_outputs(fixed.module, graph, examples, schema, progress))
    if fixed.choice:
        subject = _subject(fixed, schema).with_outputs(examples)
        subject = replace(subject, own_decider=lambda scoring: lambda outputs: as_decisions(outputs, schema))
        uncapped = uncapped_means(subject, fixed.choice.scoring, Stream(0, "unused"))
        return metric_claims(subject, fixed.choice, per_class=per_class), uncapped
    evaluation = Exact(unchanged, examples=examples, losses=[ZERO_ONE])
    claim = replace(fixed.claim, evidence=(replace(evidence, evaluation=evaluation),))
    return [claim, *for_each_class(claim, schema.classes).values()] if per_class else [claim], {}


def _outputs(
    module: nn.Module, graph: Function | None, examples: BoundSet, schema: DataSchema, progress: Progress
) -> Tensor:
    """Near a tie the two files may name different classes, which counts as the worst loss. Of two numbers, the one
    that is further from the target counts.
    """
    size, outputs = max(1, VALUES_PER_BATCH // examples.inputs[0].numel()), []
    with exact_float32(CPU), progress.task("export") as show:
        for start in range(0, len(examples), size):
            show(start / len(examples))
            batch = examples.take(slice(start, start + size))
            own = module(batch.inputs.float())
            if graph and schema.target:
                other, targets = graph(batch.inputs.float()), batch.labels[:, None]
                own = own.where(own.isnan() | ((own - targets).abs() >= (other - targets).abs()), other)
            elif graph:
                disagrees = ZERO_ONE(graph(batch.inputs.float()), own.argmax(-1)).bool()
                own = own.masked_fill(disagrees[:, None], torch.nan)
            outputs.append(own)
    return torch.cat(outputs)
