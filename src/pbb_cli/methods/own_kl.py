"""`method=own_kl`: the user's own kind of predictor, with a KL that pbb cannot check, so its limit is unverified.

`method.target` is a class with `fit`, `chances` and `kl`, and perhaps `prior`. Each step gets an object of its own, so
only the tensors that it returns pass from one to the next.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, final

import torch
from torch import Tensor

from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.errors import InputError
from pbb_cli.methods.shared.vectors import VectorMethod, VectorModel, VectorPrior
from pbb_cli.networks.handover import call_with_examples, for_a_trial
from pbb_cli.standalone import within
from pbb_cli.store.context import RunContext
from pbb_cli.store.weights_file import Artifact
from pbb_cli.user_code import Code

Tensors = dict[str, Tensor]


def _step(code: Code, name: str) -> Callable[..., Any]:
    """Return one of the steps of a new object."""
    if not all(callable(getattr(code.loaded, each, None)) for each in ("fit", "chances", "kl")):
        raise InputError(
            f"method=own_kl needs a class with fit, chances and kl, and {code.target} is none. For a posterior over a "
            "network's weights, use method=custom."
        )
    return getattr(code.function(), name, lambda: {})


def _part(tensors: Tensors, stage: str) -> Tensors:
    """Return copies of the tensors of the prior or of the posterior, by the user's names."""
    return {name: each.clone() for name, each in within(tensors, stage).items()}


@final
class OwnModel(VectorModel):
    def __init__(self, context: RunContext, tensors: Tensors) -> None:
        super().__init__(context, tensors)
        self._code: Code = self.settings.code()
        self._stages = {stage: _part(tensors, stage) for stage in ("prior", "posterior")}
        self._chances = _step(self._code, "chances")
        self.names = {
            "architecture": "own predictor",
            "objective": "none",
            "prior": context.config.prior.name,
        }

    def chances(self, vectors: Tensor) -> Tensor:
        chances = self._code.run(self._chances, **self._stages, inputs=vectors.clone())
        shape = (len(vectors), len(self.context.schema.classes))
        is_shaped = isinstance(chances, Tensor) and chances.shape == shape
        if not is_shaped or (chances < 0).any() or ((chances.sum(1) - 1).abs() > 1e-3).any():
            raise InputError(
                f"The chances of {self._code.target} must be a tensor of examples × classes, whose rows sum to 1. "
                "Return the chance that a draw from the posterior names each class."
            )
        chances = chances.detach().double()
        return chances / chances.sum(1, keepdim=True)

    def kl(self) -> float:
        value = self._code.run(_step(self._code, "kl"), **self._stages)
        value = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
        # Rounding may take a KL just below zero.
        if not (isinstance(value, int | float) and -1e-3 < value < math.inf):
            raise InputError(
                f"The kl of {self._code.target} is {value!r:.40}. Return a finite number from 0 up."
            )
        return max(0.0, value)


@final
class OwnKl(VectorMethod):
    model = OwnModel

    def learn_prior(self, prior_set: PriorSet) -> Artifact:
        if few := for_a_trial(prior_set):
            prior = self._stage("prior", few, is_trial=True)
            self._stage("posterior", few, prior, is_trial=True)
        return Artifact(self._stage("prior", prior_set, is_trial=False))

    def learn(self, prior: VectorPrior, bound_set: BoundSet) -> Artifact:
        learnt = prior.learnt.tensors
        if few := for_a_trial(bound_set):
            scaling = {f"fixed.{name}": tensor for name, tensor in prior.scaling.state_dict().items()}
            model = OwnModel(
                self.context, scaling | learnt | self._stage("posterior", few, learnt, is_trial=True)
            )
            model.chances(few.inputs)
            model.kl()
        return Artifact(self._stage("posterior", bound_set, learnt, is_trial=False))

    def _stage(
        self, stage: str, examples: Examples, prior: Tensors | None = None, *, is_trial: bool
    ) -> Tensors:
        code, step = self.settings.code(), "prior" if prior is None else "fit"
        offered: dict[str, Any] = {"is_trial": is_trial}
        if prior is not None:
            offered |= {
                "prior": _part(prior, "prior"),
                "n": examples.n,
                "delta": self.context.config.certify.delta,
            }
        tensors = call_with_examples(code, self.context, examples, _step(code, step), **offered)
        if not (isinstance(tensors, Mapping) and all(isinstance(each, Tensor) for each in tensors.values())):
            raise InputError(
                f"The {step} of {code.target} must return a dict of tensors, which the run stores."
            )
        dense = torch.contiguous_format
        return {
            f"{stage}.{name}": each.detach().cpu().clone(memory_format=dense)
            for name, each in tensors.items()
        }


build = OwnKl
