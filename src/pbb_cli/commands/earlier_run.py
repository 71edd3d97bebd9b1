"""A finished or a stopped run, as the start of a new run folder that certifies its weights or trains them on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pbb_cli.commands.stored import usable_config
from pbb_cli.config.amend import amend, with_options
from pbb_cli.config.compose import asked_for, require_read
from pbb_cli.config.overrides import absolute, key_of
from pbb_cli.config.tree import is_within
from pbb_cli.errors import InputError
from pbb_cli.settings.keys import COMPARISON_KEYS
from pbb_cli.settings.methods import ResumableConfig
from pbb_cli.settings.schema import (
    DATA_CODE_KEYS,
    EXACT_VOTE,
    FIXED_PREDICTORS,
    INDEPENDENT_KEY,
    LOCATION_KEYS,
    POSTERIOR_SECTIONS,
    CertifyConfig,
    Config,
)
from pbb_cli.settings.validate import to_plain, validate
from pbb_cli.statement import MODEL
from pbb_cli.store.collection import finished_run, launched_run
from pbb_cli.store.folders import command_for
from pbb_cli.store.lineage import checkpointed_epochs, copy_reference, source_of
from pbb_cli.store.run_folder import RunFolder

# The sections that may change when a run is trained on.
FOR_A_NEW_FOLDER = (*POSTERIOR_SECTIONS, "certify", "test", "hydra")
_IN_ANY_FOLDER = (INDEPENDENT_KEY, *LOCATION_KEYS)
_ARITHMETIC = ("precision", "kernels", "cuda_graph")  # keys of `train`, with which a prior is learnt too
# The keys of `certify` that say what a run claimed, and no longer apply once its model is compared with another run.
# A threshold or abstention is a part of the model, and stays.
_CLAIMED = ("metrics", "require", "per_class", "costs", "noise", "perturbation", "unlabelled", "independent")


@dataclass(frozen=True)
class EarlierRun:
    folder: RunFolder
    config: Config  # with today's paths and device

    @classmethod
    def open(cls, path: Path, *, allow_code: bool) -> "EarlierRun":
        folder = launched_run(path)
        config = usable_config(folder, allow_code=allow_code)
        if not (folder.finished or folder.weights.exists() or checkpointed_epochs(folder)):
            cause = (
                "before its posterior had finished an epoch"
                if isinstance(config.method, ResumableConfig)
                else f"part-way, and method={config.method.name} needs the whole of its training"
            )
            resume = command_for("resume", path, [folder.read_settings()])
            raise InputError(f"{path} was stopped {cause}. Go on with `{resume}`.")
        return cls(folder, config)

    @property
    def is_cut_short(self) -> bool:
        return not (self.folder.finished or self.folder.weights.exists())

    def copy_to_certify(self, arguments: Sequence[str], reference: "EarlierRun | None" = None) -> RunFolder:
        """Return the new folder. With a `reference`, it certifies this run's model by disagreement with that run."""
        values = to_plain(self.config)
        if reference:
            values["certify"] |= reference._for_a_comparison(self)
        if "certify.unlabelled" in asked_for(arguments):  # nobody has vouched for these inputs yet
            values["certify"]["independent"] = False
        if self.is_cut_short:
            values["train"]["epochs"] = checkpointed_epochs(self.folder)
        config, wanted = _amended(
            values, ["certify.enabled=true", *arguments], ("certify", "hydra", *_IN_ANY_FOLDER)
        )
        if not config.certify.enabled:
            raise InputError("certify.enabled=false leaves `pbb certify` nothing to do. Remove it.")
        require_read([config], [key for key in asked_for(arguments) if key.startswith("certify.")])
        if config.certify.reference != values["certify"]["reference"]:
            raise InputError("pbb sets certify.reference itself. Remove it.")
        folder = RunFolder.create(config, wanted, source_of(self.folder))
        if config.certify.reference:
            copy_reference(reference.folder if reference else self.folder.reference, folder)
        return folder

    def _for_a_comparison(self, other: "EarlierRun") -> dict[str, Any]:
        """Return the `certify` settings with which another run's model is compared with this run."""
        result, certify = finished_run(self.folder.path).read_result(), self.config.certify
        if not result.certificate:
            raise InputError(
                f"{self.folder.path} has no certificate to compare with. Run `pbb certify` on it first."
            )
        if not result.scoring.is_plain or result.is_indirect or certify.perturbs:
            raise InputError(
                f"{self.folder.path} does not certify the plain error rate of its own predictor, which a comparison "
                "needs. Name a run that does."
            )
        if result.is_assessment or finished_run(other.folder.path).read_result().is_assessment:
            raise InputError(
                "An assessment holds no model to run on the unlabelled inputs. Name two trained runs."
            )
        if other.config.certify.predictor in ("vote", EXACT_VOTE):
            raise InputError(
                f"{other.folder.path} certifies a vote, and a comparison would take its posterior's mean. For that, "
                "name the run that it was made from."
            )
        self.folder.require_weights()
        return {
            **{name: CertifyConfig.defaults()[name] for name in _CLAIMED},
            **{name: getattr(certify, name) for name in COMPARISON_KEYS},
            **{"predictor": MODEL, "reference": result.weights_sha256},
        }

    def copy_to_train_on(self, arguments: Sequence[str]) -> RunFolder:
        if self.config.certify.reference:
            raise InputError(
                f"{self.folder.path} is a comparison of two runs. Name the run that it was made from."
            )
        if not isinstance(self.config.method, ResumableConfig):
            raise InputError(
                f"A run of method={self.config.method.name} cannot be trained for longer or with other settings. "
                "Start a new one with `pbb train`."
            )
        fixed, allowed = self._fixed_keys(), (*FOR_A_NEW_FOLDER, *_IN_ANY_FOLDER)
        for key in map(key_of, arguments):
            is_setting = key.partition(".")[0] in vars(self.config)
            if key in fixed or (is_setting and not is_within(key, *allowed, *DATA_CODE_KEYS)):
                reason = fixed.get(key, "a run that is trained on keeps its data, seed, network and prior")
                raise InputError(f"{key} cannot be set here, since {reason}. Remove it, or use `pbb train`.")
        values, others = with_options(to_plain(self.config), arguments, unchanged=[*fixed, "train.epochs"])
        config, wanted = _amended(values, others, allowed)
        require_read([config], [key for key in asked_for(others) if not key.startswith(("dataset", "hydra"))])
        if config.train.epochs == "auto" or config.train.epochs <= self._epochs_done():
            raise InputError(
                f"The posterior of {self.folder.path} has had {self._epochs_done()} epoch(s), and train.epochs counts "
                "those too. Give it a larger number."
            )
        return RunFolder.create(config, wanted, source_of(self.folder, trains_on=True))

    def _fixed_keys(self) -> dict[str, str]:
        """Return the keys of `train` that must keep their values, each with the reason."""
        fixed = {
            "train.basis": "the posterior's scales lie along its axes",
            "train.last_scale": "it only says where a new posterior starts",
        }
        if self.config.prior.IS_LEARNT:
            reason = "the prior was trained with it, and `pbb verify --full` must be able to repeat that"
            fixed |= {f"train.{name}": reason for name in (*_ARITHMETIC, "class_weights")}
        return fixed

    def _epochs_done(self) -> int:
        if self.is_cut_short:
            return checkpointed_epochs(self.folder)
        done = sum(epoch.stage == "posterior" for epoch in self.folder.read_history())
        if self.config.train.epochs and not done:
            raise InputError(
                f"{self.folder.history} is missing. Use the whole folder that `pbb train` wrote."
            )
        return done


def other_run_in(arguments: Sequence[str]) -> tuple[Path | None, list[str]]:
    """Return the folder that `certify.predictor` names, if it names one, and the arguments that are left."""
    named = [each for each in arguments if key_of(each) == "certify.predictor"]
    value = amend({"certify": {"predictor": None}}, named, allowed=["certify"])["certify"]["predictor"]
    if value is None or value in FIXED_PREDICTORS:
        return None, list(arguments)
    if not (path := Path(absolute(str(value)))).is_dir():
        raise InputError(
            f"certify.predictor={value} is not mean, vote, exact_vote or a run folder. Check it."
        )
    return path, [each for each in arguments if each not in named]


def _amended(
    values: dict[str, Any], arguments: Sequence[str], allowed: Sequence[str]
) -> tuple[Config, Path | None]:
    """Return the new run's config, and the folder that is wanted for it."""
    values = amend(values | {"hydra": {"run": {"dir": None}}}, arguments, allowed=allowed)
    wanted = values.pop("hydra")["run"]["dir"]
    return validate(values), None if wanted is None else Path(str(wanted))
