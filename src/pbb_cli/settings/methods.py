"""The settings of each `method=`. Their types say what a method can certify."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, Self

from pbb_cli.errors import InputError, Notice
from pbb_cli.settings.schema import LANGEVIN_KEYS, Config, FixedModelConfig, MethodConfig, PosteriorConfig
from pbb_cli.settings.section import setting

# The keys of `train` that apply whenever a network of plain weights is trained.
_ORDINARY_TRAINING = ("train.class_weights", "train.precision", "train.kernels", "train.cuda_graph")
_STEPS = ("epochs", "batch_size", "largest_batch", "schedule")  # names that `train` and `prior` both have
_OPTIMIZER = ("optimizer", "lr", "momentum", *LANGEVIN_KEYS)  # of `prior`
_PRIOR_TRAINING = {
    *(*_STEPS, *_OPTIMIZER),
    *("dropout", "weight_decay", "label_smoothing", "flip", "shift", "warp", "erase"),
}
_CONFIDENCE = ("certify.enabled", "certify.delta", "certify.delta_mc", "certify.require")
_PERTURBATION = ("certify.noise", "certify.perturbation", "certify.args")
_COMPARISON = ("certify.predictor", "certify.unlabelled", "certify.independent")
_METRICS = ("metrics", "positive", "threshold", "abstain", "costs", "cap", "tolerance", "per_class")
_NETWORK = ("architecture", "prior", "distribution", "certify", "test")  # all but the posterior's training
_FEWEST_TO_VERIFY = 200  # a folder cannot lower this, or it could blind the check


def _keys(section: str, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names)


def _because(reason: str, *keys: str) -> dict[str, str]:
    return dict.fromkeys(keys, reason)


class NetworkPosteriorConfig(PosteriorConfig):
    """A method with one prior and one posterior over a network's weights, so that its bound holds for any metric."""


class ResumableConfig(NetworkPosteriorConfig):
    """Gradient descent trains its one posterior, which no stage takes as a prior, so any epoch's may be certified."""


class VectorMethodConfig(PosteriorConfig):
    """A method on feature vectors, which extends `methods.shared.vectors`."""

    REFUSES = _because(
        "it has no such option", "certify.per_class", "certify.bound", "train.class_weights", "prior.path"
    )

    def reads(self, config: Config) -> tuple[str, ...]:
        keys = (*_CONFIDENCE, *_PERTURBATION, *_COMPARISON, "certify.target")
        return keys if config.architecture.inputs == "scaled" else (*keys, "architecture.inputs")


class TaskMethodConfig(PosteriorConfig):
    """A method that learns a prior from many tasks. Its units are tasks, and its bound counts their rows too."""

    REFUSES = _because(
        "it has no such option",
        *("certify.per_class", "certify.bound", "prior.scale_grid", "prior.path", "train.basis"),
        *("dataset.merge_copies", "dataset.block"),
    )
    ASSUMPTIONS = (
        Notice(
            "group_is_task",
            "A group is a task. The claim is of the mean error on a new task, whose size is drawn like the others', "
            "for a learner that draws its prior from the hyper-posterior and fits as this run's base learner does.",
        ),
        Notice(
            "independent_in_tasks",
            "The rows within each task are independent draws from that task's own source. The bound counts them too.",
        ),
        Notice(
            "base_learner_unseen",
            "The base learner's settings and both κ were chosen without looking at the tasks of the bound set.",
        ),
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

    def reads(self, config: Config) -> tuple[str, ...]:
        return (*_CONFIDENCE, "architecture", "distribution", "prior.name", "prior.sigma", "train.max_kl")

    def for_verifying(self, *, effort: float, is_vacuous: bool) -> Self:
        """Return these settings with `effort` times the draws. Each is a whole run of the base learner."""
        usual = max(self.draws, 1 if is_vacuous else _FEWEST_TO_VERIFY)
        return replace(self, draws=math.ceil(effort * usual))


class BlendConfig(FixedModelConfig):
    """A method that learns one blend from the prior set, and extends `methods.auto.model`."""

    REFUSES = _because(
        "it trains its own learners afresh, on scaled and unweighted examples",
        *("train.class_weights", "prior.path", "architecture.inputs"),
    )

    def reads(self, config: Config) -> tuple[str, ...]:
        return (*_CONFIDENCE, *_PERTURBATION, *_keys("certify", _METRICS))


class AssessConfig(FixedModelConfig, option="assess"):
    REFUSES = _because(
        "it trains nothing, and takes the table as it is",
        "prior.path",
        "dataset.binary",
        "dataset.family",
    )
    ASSUMPTIONS = (
        Notice(
            "rows_unseen",
            "The model never saw these rows. They had no part in training it, tuning it, or choosing it or any "
            "threshold, cap or cost that was given.",
        ),
        Notice(
            "own_predictions",
            "The table holds that model's own predictions, each made from its own row alone.",
        ),
    )

    model_name: str | None = setting(
        "The model's name, for the claim and the page.", default=None, max_length=200
    )
    model_file: str | None = setting("The name of the model's file. `--model-file` sets it.", default=None)
    model_sha256: str | None = setting("That file's hash.", default=None, pattern="^[0-9a-f]{64}$")

    def reads(self, config: Config) -> tuple[str, ...]:
        return (*_CONFIDENCE, *_keys("certify", _METRICS))


class AutoConfig(BlendConfig, option="auto"):
    FIRST_FRACTION = 0.3  # of the prior set, before it grows

    learners: tuple[Literal["linear", "kernel", "boosting", "forest", "network"], ...] = setting(
        "The learners that may be blended.",
        default=("linear", "kernel", "boosting", "forest", "network"),
        must_be="a list of some of linear, kernel, boosting, forest and network",
        min_length=1,
    )
    fraction: float | None = setting(
        "The share of the training data that the model learns from. By default a learning curve chooses it, from "
        "0.3 to 0.85.",
        default=None,
        gt=0,
        lt=1,
    )

    def prior_fraction(self, config: Config) -> float | None:
        return self.fraction or self.FIRST_FRACTION


class BackpropConfig(ResumableConfig, option="backprop"):
    """Its bound holds whatever the keys of `POSTERIOR_SECTIONS` are, and has a union bound for `prior.choices`."""


class BoostingConfig(BlendConfig, option="boosting"):
    REFUSES = BlendConfig.REFUSES | _because("it predicts one of two classes", "dataset.regression")

    loss: Literal["exponential", "quadratic"] = setting(
        "ζ, the loss of a margin M: exp(−M/γ), or (M/γ − 1)².", default="exponential"
    )
    cost: float | None = setting(
        "C, the weight of that loss against the KL. By default a part of the prior set chooses it.",
        default=None,
        ge=1e-9,
        le=1e9,
    )
    gamma: float | None = setting(
        "γ, the margin that the vote aims at. By default a part of the prior set chooses it.",
        default=None,
        ge=1e-6,
        le=1,
    )
    thresholds: int = setting("The number of thresholds for each feature.", default=10, ge=1, le=10_000)
    fraction: float = setting(
        "The share of the training data that the vote learns from.", default=0.5, gt=0, lt=1
    )

    def prior_fraction(self, config: Config) -> float:
        return self.fraction


class CustomMethodConfig(NetworkPosteriorConfig, option="custom"):
    REFUSES = _because("your code is given one prior", "prior.scale_grid")

    def reads(self, config: Config) -> tuple[str, ...]:
        return (*_NETWORK, *_ORDINARY_TRAINING) if "epochs" in config.prior.applying else _NETWORK


class DziugaiteRoyConfig(ResumableConfig, option="dziugaite_roy"):
    REFUSES = _because(
        "it has a grid and a start of its own", "prior.scale_grid", "train.basis", "prior.path"
    )

    sgd_epochs: int = setting(
        "Passes of ordinary training, before the bound is minimised.", default=5, ge=0, le=10**9
    )
    sgd_lr: float = setting("The learning rate of that training.", default=0.01, gt=0, le=1e30)


class ErmConfig(MethodConfig, option="erm"):
    REFUSES = _because("it has no prior", "prior.path")

    dropout: float = setting(
        "The rate after each pooling and each hidden dense layer.", default=0.2, ge=0, lt=1
    )
    like_prior: bool = setting(
        "Train as a learnt prior is trained, with the optimiser, the augmentation and the other settings of `prior`, "
        "but on all the data.",
        default=False,
    )

    @property
    def applying(self) -> set[str]:
        return super().applying - ({"dropout"} if self.like_prior else set())

    def reads(self, config: Config) -> tuple[str, ...]:
        network = config.architecture.applying - (
            set() if config.prior.trains == "stochastic" else {"stochastic"}
        )
        training = ("optimizer", *_keys("train", _STEPS))
        if self.like_prior:
            training = _keys("prior", config.prior.applying & _PRIOR_TRAINING)
        return (*_keys("architecture", network), *training, "prior.trains", *_ORDINARY_TRAINING)

    def check(self, config: Config) -> None:
        super().check(config)
        if self.like_prior and not config.prior.IS_LEARNT:
            raise InputError("method.like_prior takes the settings of a learnt prior. Use prior=learnt.")

    def prior_fraction(self, config: Config) -> float | None:
        """Any scaling, classes and columns are read off half of the data, as they are for a learnt prior."""
        return 0.5 if config.dataset.mean is None else None


class GibbsConfig(VectorMethodConfig, option="gibbs"):
    thresholds: int = setting("The number of thresholds for each feature.", default=15, ge=1, le=10_000)
    inverse_temperature: float | None = setting(
        "γ, in the weights exp(−γ × empirical risk). By default it is the one with the lowest bound.",
        default=None,
        gt=0,
        le=1e15,
    )


class LifelongConfig(TaskMethodConfig, option="lifelong"):
    cost: float = setting(
        "C, the weight of the squared error in the ridge regression.", default=3.0, gt=0, le=1e9
    )

    def prior_fraction(self, config: Config) -> None:
        return None


class MetaConfig(TaskMethodConfig, option="meta"):
    epochs: int = setting("Passes over the observed tasks.", default=12, ge=0, le=10**9)
    lr: float = setting("The learning rate of Adam on the hyper-posterior.", default=0.003, gt=0, le=1e30)
    tasks_per_step: int = setting("The number of tasks in a batch.", default=5, ge=1, le=10**6)
    hyper_penalty: float = setting(
        "A factor on H, the hyper-posterior's KL, in training.", default=0.001, ge=0, le=1e6
    )
    task_penalty: float = setting("A factor on the tasks' own KL, in training.", default=0.7, ge=0, le=1e6)

    def reads(self, config: Config) -> tuple[str, ...]:
        keys = (*super().reads(config), "objective", "optimizer", "train")
        return (*keys, "prior.fraction") if config.prior.IS_LEARNT else keys


class OwnKlConfig(VectorMethodConfig, option="own_kl"):
    REFUSES = VectorMethodConfig.REFUSES | _because(
        "that needs a certificate", "certify.require", "certify.predictor"
    )

    def reads(self, config: Config) -> tuple[str, ...]:
        return (*super().reads(config), "prior.name", *(["prior.fraction"] if config.prior.IS_LEARNT else []))


class PbgnetConfig(VectorMethodConfig, option="pbgnet"):
    sampled: bool = setting(
        "Estimate the output from draws even where the layers are narrow enough to sum.", default=False
    )
    samples: int = setting(
        "The draws for each example in training, if they are needed.", default=8, ge=1, le=10_000
    )

    def reads(self, config: Config) -> tuple[str, ...]:
        of_prior = _keys("prior", {"name", "fraction", *_STEPS, *_OPTIMIZER} & config.prior.applying)
        of_posterior = ("objective.kl_penalty", "optimizer", *_keys("train", _STEPS))
        own = ("architecture.widths", *of_prior, *of_posterior, "certify.draws", "test")
        return (*super().reads(config), *own)


class RecursiveConfig(PosteriorConfig, option="recursive"):
    REFUSES = _because(
        "it has a bound of its own, and later chunks must not shape its earlier stages",
        "certify.bound",
        "certify.per_class",
        "train.basis",
    )
    ASSUMPTIONS = (
        Notice(
            "stages_unseen",
            "Each stage is the next one's prior, so the method, objective, optimizer and train settings were chosen "
            "without looking at the bound set too.",
        ),
    )

    stages: int = setting("T, the number of chunks. Each is twice the one before it.", default=8, ge=2, le=30)
    gamma: float = setting(
        "γ, the weight of the stage before in each stage's limit.", default=0.5, gt=0, lt=1
    )


class SensitivityConfig(NetworkPosteriorConfig, option="sensitivity"):
    REFUSES = _because("it has a grid of its own", "prior.scale_grid")

    sgd_epochs: int = setting(
        "Passes of ordinary training, before noise is added.", default=30, ge=0, le=10**9
    )
    sgd_lr: float = setting("The learning rate of that training.", default=0.03, gt=0, le=1e30)
    tolerance: float = setting(
        "How much one weight's noise alone may raise the error.", default=0.05, gt=0, lt=1
    )

    def reads(self, config: Config) -> tuple[str, ...]:
        return (*_NETWORK, *_ORDINARY_TRAINING)


class SubsampleConfig(VectorMethodConfig, option="subsample"):
    hypotheses: int = setting("m, the number of hypotheses.", default=500, ge=1, le=100_000)
    size: int | None = setting(
        "r, the number of examples that each is trained on. By default it is one more than the number of features, "
        "and at most half of the bound set.",
        default=None,
        ge=1,
        le=2000,
    )


class SvmConfig(VectorMethodConfig, option="svm"):
    kernel: Literal["rbf", "linear"] = setting("The SVM's kernel.", default="rbf")
    bound: Literal["pac", "prpac", "eta_prpac", "tau_prpac", "stability"] = setting(
        "Which prior is used: `pac` has none to learn, the three `prpac` learn one, and `stability` centres it on the "
        "SVM's expected weights.",
        default="pac",
    )
    tau: float = setting(
        "For `tau_prpac`, the prior's deviation along its own direction.", default=50.0, ge=1, le=1e6
    )
    folds: int = setting(
        "Also test an SVM that cross-validation picks, with this many folds.", default=0, ge=0, le=100
    )

    @property
    def learns_prior(self) -> bool:
        return self.bound in ("prpac", "eta_prpac", "tau_prpac")

    def reads(self, config: Config) -> tuple[str, ...]:
        keys = super().reads(config)
        return (*keys, "prior.fraction") if self.learns_prior else keys

    def prior_fraction(self, config: Config) -> float | None:
        return config.prior.fraction if self.learns_prior else None
