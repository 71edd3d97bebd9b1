"""The settings that the methods share which learn a prior from many tasks."""

import math
from dataclasses import replace
from typing import Literal, Self

from pbb_cli.settings.schema import CONFIDENCE_KEYS, MethodConfig
from pbb_cli.settings.section import setting

_FEWEST_TO_VERIFY = 200  # a folder cannot lower this, or it could blind the check


class TaskMethodConfig(MethodConfig):
    LEARNS_FROM_TASKS = True
    READS = (*CONFIDENCE_KEYS, "architecture", "distribution", "prior.name", "prior.sigma", "train.max_kl")
    REFUSES = {
        "certify.per_class": False,
        "certify.bound": "kl",
        "prior.scale_grid": False,
        "prior.path": None,
        "train.basis": "weights",
        "dataset.merge_copies": False,
        "dataset.block": None,
    }
    ASSUMPTIONS = (
        "A group is a task. The claim is of the mean error on a new task, whose size is drawn like the others', for a "
        "learner that draws its prior from the hyper-posterior and then fits as this run's base learner does.",
        "The rows within each task are independent draws from that task's own source, since the bound counts them too.",
        "The base learner's settings and both κ were chosen without looking at the tasks of the bound set.",
    )

    form: Literal["amit_meir", "lambda", "quad", "variational"] = setting(
        "The inequality that is used within each task.", default="variational"
    )
    kappa: float = setting(
        "κ, the deviation of the hyper-posterior around its centre.", default=0.001, ge=1e-5, le=10
    )
    kappa_prior: float = setting("The deviation of the hyper-prior.", default=1.0, ge=1e-5, le=1e6)
    draws: int = setting(
        "The runs of the base learner that the certificate is estimated from.", default=20, ge=1, le=10**7
    )
    alpha: float | None = setting(
        "α, the weight of all the source tasks together. By default it is their share.",
        default=None,
        ge=0,
        le=1,
    )

    def for_verifying(self, *, effort: float, is_vacuous: bool) -> Self:
        """A draw here is a whole run of the base learner, so `--draws` cannot be taken as their number."""
        usual = max(self.draws, 1 if is_vacuous else _FEWEST_TO_VERIFY)
        return replace(self, draws=math.ceil(effort * usual))
