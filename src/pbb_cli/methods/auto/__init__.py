"""Chooses the split, blends a few standard learners, and certifies that one model by the hold-out bound.

Everything is learnt in `prior_set_size` and `build_prior`, which are handed the prior set alone (V2).
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, final

from pbb_cli.data.examples import PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.methods.auto.model import BlendLearner, TrainedBlend

if TYPE_CHECKING:
    from pbb_cli.methods.auto.training import Training

_MOST_PIXELS = 64  # an image as small as those of dataset=digits is taken as a row of numbers


@final
class Auto(BlendLearner):
    names = {"architecture": "blend", "prior": "none", "objective": "auto"}

    @cached_property
    def _training(self) -> Training:
        from pbb_cli.methods.auto.training import Training  # and so scikit-learn, which `load` does without

        return Training(self.context, self.settings)

    def check(self, split: Split) -> None:
        shape = split.schema.input_shape
        if len(shape) > 1 and math.prod(shape) > _MOST_PIXELS:
            raise InputError("method=auto is for tables and flat arrays. For images, use method=backprop.")

    def prior_set_size(self, prior_set: PriorSet, units: int) -> int:
        return self._training.best_size(prior_set, units)

    def build_prior(self, prior_set: PriorSet) -> TrainedBlend:
        return self._training.blend_for(prior_set)


build = Auto
