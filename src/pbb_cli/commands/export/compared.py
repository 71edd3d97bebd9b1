"""The export of a run whose limit is by disagreement. The deployed files are compared with the reference afresh."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.claims import Exact
from pbb_cli.certify.decision import NetworkDecider
from pbb_cli.certify.metrics import Subject
from pbb_cli.commands.stored import StoredRun
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.split import Split
from pbb_cli.errors import RunError
from pbb_cli.indirect.comparing import Comparing
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.base import Exportable, FixedNetwork
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.store.result import Comparison


@dataclass(frozen=True, kw_only=True)
class ComparedNetwork(FixedNetwork):
    """Its subject's examples are the unlabelled inputs, and `limit` takes its outputs on them."""

    limit: Callable[[Tensor], tuple[dict[str, Certificate], Comparison]]


def compared_network(
    run: StoredRun, fitted: Exportable, split: Split, progress: Progress, *, seed: int | None
) -> ComparedNetwork:
    """Return the run's certified network. With no `seed`, the reference gets draws that nobody has seen."""
    config, stated = replace(run.config, device="cpu"), run.result.comparison
    if seed is None:
        config, seed = replace(config, certify=config.certify.for_verifying()), secrets.randbits(128)
    fitted.context = replace(fitted.context, config=config, monitor=Monitor(progress))
    comparing, own = Comparing(fitted.context, split, run.folder), run.result.main_certificate
    if not stated or comparing.sha256 != stated.unlabelled_sha256:
        raise RunError(
            "The unlabelled inputs lack their recorded hash. Set certify.unlabelled to the run's own."
        )
    reference = replace(own.of_reference, predictor=stated.reference)

    def limit(outputs: Tensor) -> tuple[dict[str, Certificate], Comparison]:
        certificate, comparison = comparing.limit(outputs, fitted, reference, seed=seed)
        return {ZERO_ONE.name: certificate}, comparison

    module, inputs = fitted.as_module(own.predictor), torch.tensor(comparing.raw_inputs)
    examples = BoundSet(inputs, torch.zeros(len(inputs), dtype=torch.int64))
    subject = Subject(
        name=own.predictor,
        schema=split.schema,
        evaluation=Exact(module, examples=examples),
        decider=NetworkDecider(split.schema, CPU),
    )
    return ComparedNetwork(module, subject, limit=limit)
