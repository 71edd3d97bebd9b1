"""The settings that runs share, with their defaults. The files in `conf/` hold what an option or a preset changes.

A method, data set, architecture, prior or optimiser adds its own keys in a subclass, in a module beside this one.
"""

from dataclasses import fields, replace
from typing import Any, ClassVar, Literal

from pbb_cli.errors import InputError, Notice, Sentence, Setting
from pbb_cli.metrics import METRICS, Requirement, parse_requirement
from pbb_cli.settings.section import Section, only_for, own_arguments, own_title, setting

Label = int | float | str
Schedule = Literal["constant", "cosine", "linear"]
BatchSize = int | Literal["auto"]
Epochs = int | Literal["auto"]
TrainingLoss = Literal["cross_entropy", "zero_one", "scale_free"]

LARGEST_BATCH = 2048
DRAWS_TO_VERIFY, _MOST_DRAWS_TO_VERIFY = 150_000, 1_000_000

# These keys say where a run happens or is shown, not what it is, so they may change before it is resumed or certified.
LOCATION_KEYS = (
    *("device", "dataset.root", "dataset.path", "dataset.test_path"),
    *("prior.path", "certify.unlabelled", "logger"),
)
# These may hold paths too, so they may change as long as the data keeps its hash.
DATA_CODE_KEYS = ("dataset.source", "dataset.args", "dataset.test_args", "dataset.encoder")

# It changes no split and no weight, so a run that has stopped for a sign may go on with it (V13).
INDEPENDENT_KEY = "dataset.independent"
# The values of `certify.predictor`. `pbb certify` turns another run's folder into the last.
EXACT_VOTE = "exact_vote"
FIXED_PREDICTORS = ("mean", "vote", EXACT_VOTE, "model")
TEST_INPUTS = "test"  # the value of `certify.unlabelled` that is no path
POSTERIOR_SECTIONS = ("objective", "optimizer", "train")  # none of them shapes a prior that is not learnt

LANGEVIN_KEYS = ("beta", "ridge", "decay", "scope", "inner_steps")  # of `prior`, for some of its optimisers

_OWN_FILES = ("arrays", "images", "predictions", "table")
_OWN_DATA = (*_OWN_FILES, "custom")
_LEARNT = ("learnt",)
_BATCH_SIZE = "auto, or a whole number from 1 to 1e9"
_EPOCHS = "auto, or a whole number from 0 to 1e9"


class MethodConfig(Section):
    KEY = "method"
    # The keys that must keep their defaults, because the method cannot obey another value, each with the reason.
    REFUSES: ClassVar[dict[str, str]] = {}

    name: str = setting("The learner, and the bound that certifies it.")
    target: str | None = setting(
        "A method of your own: `module:name` or `FILE.py:name`.", default=None, only_for=("custom", "own_kl")
    )
    args: dict[str, Any] = own_arguments()
    title: str | None = own_title()

    def reads(self, config: "Config") -> tuple[str, ...]:
        """Return the keys and the whole sections that the method uses, besides `method` and `dataset`."""
        return ("architecture", "prior", "distribution", *POSTERIOR_SECTIONS, "certify", "test")

    def prior_fraction(self, config: "Config") -> float | None:
        """Return the share of the training data that the prior learns from, or None if it learns from none.

        By default that follows `prior=`, if the method reads it.
        """
        if config.prior.IS_LEARNT and config.is_read_by_method("prior.name"):
            return config.prior.fraction
        return None

    def check(self, config: "Config") -> None:
        """Refuse any setting that asks for what the method cannot give."""
        for key, reason in self.REFUSES.items():
            section, name = key.split(".")
            values = getattr(config, section)
            if (value := getattr(values, name)) is not False and value != values.defaults()[name]:
                raise InputError(
                    Sentence(f"method={self.name} does not take ", Setting(key), f": {reason}. Remove it.")
                )


class CertifiedConfig(MethodConfig):
    """A method that has a bound. It learns either a posterior or a fixed model."""


class PosteriorConfig(CertifiedConfig):
    """A method that learns a distribution over predictors, which a PAC-Bayes bound certifies."""


class FixedModelConfig(CertifiedConfig):
    """A method with one predictor that has not seen the bound set, which a hold-out bound certifies."""


class DatasetConfig(Section):
    KEY = "dataset"
    HOLDS_NUMBERS: ClassVar[bool] = False  # whether its target may be numeric
    HOLDS_PREDICTIONS: ClassVar[bool] = False  # of a model from elsewhere, in place of inputs
    CLASS_NAMES: ClassVar[tuple[str, ...]] = ()  # of the labels 0, 1, 2 and so on, as its authors give them

    name: str = setting("The data to train and certify on.")
    root: str | None = setting(
        "A folder to look for the data in, and to download or cache into.",
        default=None,
        only_for=("cifar10", "cifar100", "fmnist", "images", "mnist"),
    )
    path: str | None = setting(
        "The file or folder that holds your training data.", default=None, only_for=_OWN_FILES
    )
    test_path: str | None = setting(
        "A test set, laid out as `dataset.path` is.", default=None, only_for=("images", "table")
    )
    group: Label | None = setting(
        "A column whose value related rows share, such as a patient's id. A group then counts as one example.",
        default=None,
        only_for=("images", "predictions", "table"),
    )
    merge_copies: bool = setting(
        "Copies and near-copies of an example count as one example.", default=False, only_for=_OWN_DATA
    )
    block: int | None = setting(
        "This many consecutive rows count as one example, as a series needs.",
        default=None,
        only_for=_OWN_DATA,
        ge=2,
    )
    independent: bool = setting(
        "You vouch that the examples are independent, whatever signs the data shows. The claim says so.",
        default=False,
    )
    limit: int | None = setting("Use only this many training examples, picked at random.", default=None, ge=1)
    test_limit: int | None = setting(
        "Use only this many test examples. 0 skips the test.", default=None, ge=0
    )
    split_seed: int = setting(
        "Decides which examples go to the prior set, and which to the bound set.", default=0, ge=0
    )
    binary: bool | tuple[tuple[Label, ...], tuple[Label, ...]] = setting(
        "Makes two classes. `true` is the labels 0 to 4 against 5 to 9. Labels in neither group are dropped.",
        default=False,
        must_be="true, false or two groups of labels, such as '[[1],[7]]'",
    )
    classes: tuple[Label, ...] | None = setting(
        "The labels to predict. Any other label counts as an error.",
        default=None,
        must_be="a list of at least two labels; quote those that look like true or null: \"['true','false']\"",
        min_length=2,
    )
    regression: bool = setting("The target is a number, and not a class.", default=False)
    mean: float | None = setting(
        "Inputs become (x − mean) / std. If both are null, they are measured on the prior set.",
        default=None,
        ge=-1e30,
        le=1e30,
    )
    std: float | None = setting(
        "The divisor of the inputs. It goes with `dataset.mean`.", default=None, ge=1e-30, le=1e30
    )
    reserve: float = setting(
        "With a data-free prior, the share that is set aside if the classes, the scaling or the whitening must be "
        "measured. It is at least 20 examples, or half of a smaller set.",
        default=0.05,
        gt=0,
        lt=1,
    )
    set_aside: int = setting(
        "This many examples, from the start of the shuffled order, may never be in the bound set. `pbb tune` sets it "
        "to the number that its trials saw.",
        default=0,
        ge=0,
    )
    set_aside_hash: str | None = setting(
        "Names the examples of `dataset.set_aside`, so that other data or another split is refused.",
        default=None,
    )
    family: Literal["permuted_labels", "permuted_pixels"] | None = setting(
        "Turns the data set into many tasks, for meta-learning. No two tasks share an example.", default=None
    )
    tasks: int = setting(
        "The number of observed tasks, in a family or `linear_tasks`.", default=20, ge=2, le=10**6
    )
    task_size: int = setting("The number of examples in a task.", default=500, ge=1, le=10**8)
    task: int | None = setting(
        "Use the new task of this number alone, as an ordinary data set.", default=None, ge=0, le=10**6
    )
    moved_pixels: int = setting("How many pixels each task permutes.", default=100, ge=0, le=10**9)
    args: dict[str, Any] = own_arguments()
    title: str | None = own_title()

    @property
    def applying(self) -> set[str]:
        names = super().applying
        if self.family is None and self.name != "linear_tasks":
            names -= {"tasks", "task_size", "task"}
        return names if self.family == "permuted_pixels" else names - {"moved_pixels"}

    @property
    def holds_scores(self) -> bool:
        """Whether the data is another model's scores, which need a threshold to become predictions."""
        return False

    @property
    def holds_probabilities(self) -> bool:
        """Whether the data has the probability of each of another model's predictions, by which it may abstain."""
        return False

    @property
    def scores_are_reversed(self) -> bool:
        """Whether a lower score speaks for the positive class."""
        return False

    @property
    def baseline_column(self) -> str | None:
        """The column of an earlier model, with which the model's errors are compared."""
        return None

    @property
    def grading(self) -> Literal["column", "exact_match"]:
        """How answers are told to be right, if the data is a log of answers."""
        return "exact_match"


class ArchitectureConfig(Section):
    KEY = "architecture"

    name: str = setting("The network.")
    widths: tuple[int, ...] = setting(
        "The widths of the hidden dense layers. For `compact`, the channels of each stage.",
        default=(600, 600, 600),
        max_length=100,
    )
    stochastic: tuple[int | str, ...] | Literal["ends"] | None = setting(
        "The layers or parameters that get a distribution, such as `[output]` or `['*.bias']`. `ends` means the first "
        "layer and the last, and null means all. The rest are frozen at the prior's mean.",
        default=None,
        must_be="ends, null, or a list of 1 to 1,000 names, such as '[output]'",
        min_length=1,
        max_length=1000,
    )
    inputs: Literal["scaled", "unit", "raw", "integers"] = setting(
        "What the network is fed: standardised values, pixels in [0, 1], the raw values, or integers for an "
        "embedding. A table is always scaled.",
        default="scaled",
    )
    whiten: bool = setting(
        "Start with a fixed 2×2 convolution that whitens the prior set's patches.",
        default=False,
        only_for=("compact",),
    )
    target: str | None = setting(
        "The function that makes your module: `module:name` or `FILE.py:name`.",
        default=None,
        only_for=("custom",),
    )
    outputs: Literal["auto", "logits", "probabilities"] = setting(
        "What your module returns. `architecture=custom` sets `auto`, which takes outputs that cannot leave [0, 1] "
        "for probabilities.",
        default="logits",
        only_for=("custom",),
    )
    weights: str | None = setting(
        "Starting weights: a safetensors file, a saved `state_dict`, or `hub:OWNER/NAME`.",
        default=None,
        only_for=("custom", "pretrained"),
    )
    adapter: Literal["lora"] | None = setting(
        "Train low-rank adapters in the attention layers of `dataset.encoder`, or of a pretrained transformer.",
        default=None,
        only_for=("fcn", "linear", "pretrained"),
    )
    rank: int = setting(
        "The rank of each adapter.", default=8, only_for=("fcn", "linear", "pretrained"), ge=1, le=1024
    )
    args: dict[str, Any] = own_arguments()
    title: str | None = own_title()

    @property
    def applying(self) -> set[str]:
        return super().applying - (set() if self.adapter else {"rank"})

    @property
    def is_foreign(self) -> bool:
        """Whether the network is the user's code, which may keep state that we cannot see."""
        return self.target is not None

    @property
    def is_supplied(self) -> bool:
        """Whether training starts from weights that were made elsewhere, on data that we cannot see."""
        return isinstance(self, SuppliedConfig)


class SuppliedConfig(ArchitectureConfig):
    """An architecture that brings its own starting weights. Its module has `supply`, which loads them."""

    ASSUMPTIONS: ClassVar[tuple[Notice, ...]] = (
        Notice(
            "supplied_unseen", "The supplied model and its weights were made without seeing the bound set."
        ),
    )

    @property
    def applying(self) -> set[str]:
        return super().applying - {"widths"}


class PriorConfig(Section):
    KEY = "prior"
    IS_LEARNT: ClassVar[bool] = False  # from the prior set
    IS_INHERITED: ClassVar[bool] = False  # from an earlier run

    name: str = setting("Where the prior's mean comes from.")
    sigma: float | Literal["auto", "fan_in"] = setting(
        "The prior's scale: σ for Gaussian weights, and b for Laplace. `fan_in` gives each layer 0.3/√fan_in. `auto` "
        "takes the largest power of √2 whose noise changes at most a tenth as many validation predictions as the "
        "prior gets wrong.",
        default=0.005,
        must_be="fan_in, auto, or a number from 1e-8 to 100",
    )
    scale_grid: bool | Literal["layers"] = setting(
        "Learn factors on `prior.sigma`, from a grid that a union bound covers. With `true` each tensor has one. With "
        "`layers` each matrix shares one with its bias, the other vectors all share one, and the grid is coarser.",
        default=False,
        must_be="true, false or layers",
    )
    calibrate: bool = setting(
        "Measure untrained BatchNorm statistics on noise, and give an untrained position embedding a deviation of 1.",
        default=True,
        only_for=("random",),
    )
    choices: int = setting(
        "The number of data-free priors, listed beforehand, from which this one was picked with the bound set in "
        "view. A union bound covers them. `pbb tune` sets it.",
        default=1,
        ge=1,
        le=10**15,
    )
    trains: Literal["all", "stochastic"] = setting(
        "`stochastic` leaves the other parameters at their starting values.", default="all"
    )
    path: str | None = setting("The earlier run's folder.", default=None, only_for=("from_run",))
    coincidences: bool | Literal["names"] = setting(
        "Allow examples that the earlier run had too, since they are equal only by chance. `names` allows only "
        "groups of the same names.",
        default=False,
        only_for=("from_run",),
        must_be="true, false or names",
    )
    fraction: float = setting(
        "The prior set's share of the training data.", default=0.5, only_for=_LEARNT, ge=0, lt=1
    )
    validation: float | None = setting(
        "The share of the prior set that is held back, to measure the prior's error. Left unset, it is 0.1 in a "
        "tuning run, 0.05 with `prior.sigma=auto` or Catoni's bound, and otherwise 0.",
        default=None,
        only_for=_LEARNT,
        ge=0,
        lt=1,
    )
    epochs: Epochs = setting(
        "Passes over the prior set. `auto` ends the stage once it has stopped gaining.",
        default=30,
        only_for=_LEARNT,
        must_be=_EPOCHS,
    )
    most_epochs: int = setting(
        "The most passes that `prior.epochs=auto` makes.", default=30, only_for=_LEARNT, ge=1, le=10**9
    )
    batch_size: BatchSize = setting(
        "As `train.batch_size`, for the prior.", default="auto", only_for=_LEARNT, must_be=_BATCH_SIZE
    )
    largest_batch: int = setting(
        "As `train.largest_batch`, for the prior.", default=250, only_for=_LEARNT, ge=1, le=10**9
    )
    optimizer: str = setting("As `optimizer`, for the prior.", default="adam", only_for=_LEARNT)
    lr: float = setting("The prior's learning rate.", default=0.001, only_for=_LEARNT, gt=0, le=1e30)
    momentum: float = setting(
        "As `optimizer.momentum`, for the prior.", default=0.9, only_for=_LEARNT, ge=0, lt=1
    )
    schedule: Schedule = setting("As `train.schedule`, for the prior.", default="cosine", only_for=_LEARNT)
    dropout: float = setting(
        "The rate after each pooling and each hidden dense layer, while the prior trains.",
        default=0.2,
        only_for=_LEARNT,
        ge=0,
        lt=1,
    )
    weight_decay: float = setting(
        "In each step, hidden layers shrink by this times the learning rate.",
        default=0.0,
        only_for=_LEARNT,
        ge=0,
        le=100,
    )
    label_smoothing: float = setting(
        "The share of each label that is spread over all the classes.",
        default=0.0,
        only_for=_LEARNT,
        ge=0,
        lt=1,
    )
    noise: bool | float = setting(
        "Train with noise of this scale on the stochastic weights. `true` means `prior.sigma`.",
        default=False,
        only_for=_LEARNT,
        must_be="true, false, or a number from 0 to 100",
    )
    flip: bool = setting("Mirror each image in every other epoch.", default=False, only_for=_LEARNT)
    shift: int = setting(
        "Move each image by up to this many pixels.", default=0, only_for=_LEARNT, ge=0, le=1000
    )
    warp: float = setting(
        "Turn each image by up to this many degrees, and stretch it by up to this many per cent.",
        default=0.0,
        only_for=_LEARNT,
        ge=0,
        le=90,
    )
    erase: int = setting(
        "Blank a square of this side in each image.", default=0, only_for=_LEARNT, ge=0, le=10_000
    )
    beta: float = setting("As `optimizer.beta`, for the prior.", default=1e7, only_for=_LEARNT, gt=0, le=1e30)
    ridge: float = setting(
        "As `optimizer.ridge`, for the prior.", default=1e-4, only_for=_LEARNT, ge=0, le=1e30
    )
    decay: float = setting("As `optimizer.decay`, for the prior.", default=0.0, only_for=_LEARNT, ge=0, le=4)
    scope: float = setting(
        "As `optimizer.scope`, for the prior.", default=0.03, only_for=_LEARNT, ge=0, le=1e30
    )
    inner_steps: int = setting(
        "As `optimizer.inner_steps`, for the prior.", default=20, only_for=_LEARNT, ge=1, le=10**6
    )
    target: str | None = setting(
        "A function of your own, `module:name` or `FILE.py:name`, that makes the prior from the prior set.",
        default=None,
        only_for=("learnt", "random"),
    )
    args: dict[str, Any] = own_arguments()
    title: str | None = own_title()

    @property
    def planned_epochs(self) -> int:
        """The number of epochs that the stage takes, unless it stops early."""
        return self.most_epochs if self.epochs == "auto" else self.epochs

    @property
    def optimizer_config(self) -> "OptimizerConfig":
        langevin = {name: getattr(self, name) for name in LANGEVIN_KEYS}
        return OptimizerConfig(name=self.optimizer, lr=self.lr, momentum=self.momentum, **langevin)

    @property
    def applying(self) -> set[str]:
        unused = {*LANGEVIN_KEYS} - self.optimizer_config.applying
        if self.target:  # which trains in its own way
            unused |= {key.name for key in fields(self) if only_for(key) == _LEARNT}
            unused = (unused | {"calibrate"}) - {"fraction", "validation", "dropout"}
        return super().applying - unused - ({"trains"} if self.IS_INHERITED else set())


class DistributionConfig(Section):
    name: str = setting("The family of the prior and of the posterior.")


class ObjectiveConfig(Section):
    KEY = "objective"

    name: str = setting(
        "What the posterior's training minimises. It has no bearing on a certificate's validity."
    )
    kl_penalty: float = setting(
        "η, a factor on the KL in training. A certificate counts the whole KL.", default=1.0, ge=0, le=1e6
    )
    loss: TrainingLoss | str = setting(
        "`scale_free` is a smooth 0-1 loss that ignores the size of the logits. `zero_one` is the chance of an error, "
        "integrated over the last layer's noise. Its gradient vanishes when that noise is tiny, so keep an Adam step "
        "well below `prior.sigma`. A loss of your own is a function of (logits, labels).",
        default="cross_entropy",
        must_be="cross_entropy, zero_one, scale_free, module:name or FILE.py:name",
    )
    target: str | None = setting(
        "An objective of your own: `module:name` or `FILE.py:name`, of (risk, kl, n, delta).",
        default=None,
        only_for=("custom",),
    )
    args: dict[str, Any] = own_arguments()
    title: str | None = own_title()


class OptimizerConfig(Section):
    name: str = setting("The optimiser of the posterior.")
    lr: float = setting(
        "The learning rate. A smaller `prior.sigma` needs a smaller one.", default=0.001, gt=0, le=1e30
    )
    momentum: float = setting("The momentum, which is β₁ for Adam.", default=0.95, ge=0, lt=1)
    damping: float = setting(
        "A gradient of fewer nats than this takes a shorter step than Adam's.",
        default=30.0,
        only_for=("damped",),
        gt=0,
        le=1e30,
    )
    beta: float = setting(
        "The inverse temperature of the Langevin noise.",
        default=1e11,
        only_for=("entropy_sgd", "sgld", "suzuki"),
        gt=0,
        le=1e30,
    )
    ridge: float = setting(
        "λ, the weight of the quadratic penalty.", default=1e-3, only_for=("suzuki",), ge=0, le=1e30
    )
    decay: float = setting(
        "The penalty on a layer's k-th unit grows as k to this power.",
        default=0.0,
        only_for=("suzuki",),
        ge=0,
        le=4,
    )
    scope: float = setting(
        "γ, the pull towards the centre. A smaller one seeks a wider minimum.",
        default=0.03,
        only_for=("entropy_sgd",),
        ge=0,
        le=1e30,
    )
    inner_steps: int = setting(
        "The Langevin steps between two moves of the centre.",
        default=20,
        only_for=("entropy_sgd",),
        ge=1,
        le=10**6,
    )


class TrainConfig(Section):
    epochs: Epochs = setting(
        "Passes over the training data. `auto` ends the stage once it has stopped gaining, and 0 leaves the "
        "posterior at the prior.",
        default="auto",
        must_be=_EPOCHS,
    )
    most_epochs: int = setting("The most passes that `train.epochs=auto` makes.", default=5, ge=1, le=10**9)
    keep: Literal["best", "last"] = setting(
        "Which epoch's posterior is kept. `best` is the one with the lowest estimated bound.", default="best"
    )
    batch_size: BatchSize = setting(
        "Examples in a step. `auto` makes 40 steps an epoch, of at least 8 examples each.",
        default=250,
        must_be=_BATCH_SIZE,
    )
    largest_batch: int = setting(
        "The most examples that `train.batch_size=auto` puts in a step.",
        default=LARGEST_BATCH,
        ge=1,
        le=10**9,
    )
    schedule: Schedule = setting(
        "How the learning rate falls. `cosine` and `linear` first warm up, over 5% of the steps.",
        default="cosine",
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "`bfloat16` trains the prior and the posterior in mixed precision. `auto` does so where the hardware has "
        "it, unless the network is your own code. Certification is always in float32.",
        default="auto",
    )
    kernels: Literal["fast", "plain"] = setting(
        "`fast` trains with quicker dropout, convolutions and matrix products, which round differently. `plain` "
        "uses torch's own.",
        default="fast",
    )
    fresh_noise: bool = setting(
        "On a CPU, draw new weight noise for each step, instead of reading it from a pool.", default=False
    )
    cuda_graph: bool = setting("On a GPU, replay each whole training step as a CUDA graph.", default=False)
    relative: bool = setting(
        "Measure steps in prior scales, with the objective in nats. It suits a prior whose scales differ.",
        default=False,
    )
    longest_gradient: float | None = setting(
        "With `train.relative`, cut the gradient to this length. SGD needs that.", default=10.0, gt=0, le=1e30
    )
    last_scale: float | Literal["auto"] = setting(
        "With `prior.scale_grid`, the search for the last layer's scale starts at this multiple of `prior.sigma`. "
        "`auto` is 30 if your module leaves that layer untrained, and otherwise 1.",
        default=1.0,
        must_be="auto, or a number from 0.01 to 100",
    )
    kl_warm_up: float = setting(
        "The share of the epochs over which the KL's weight in a step rises from 0.05 to 1.",
        default=0.0,
        ge=0,
        le=1,
    )
    sampling: Literal["weights", "activations"] = setting(
        "`activations` draws the outputs of the last dense layers in place of their weights, so that each example in "
        "a step has noise of its own.",
        default="weights",
    )
    max_kl: float | None = setting(
        "After training, pull the posterior towards the prior until its KL is at most this.",
        default=None,
        gt=0,
        le=1e12,
    )
    basis: Literal["weights", "principal", "all"] = setting(
        "`principal` lays the first layer's noise along the principal axes of its inputs. `all` does so for every "
        "dense and convolutional layer, for its outputs too, and measures the axes again as the network learns.",
        default="weights",
    )
    class_weights: Literal["balanced"] | tuple[float, ...] | None = setting(
        "How much each class counts in training. A certificate is never weighted.",
        default=None,
        must_be="balanced, or a number for each class, such as '[1,3]'",
    )

    @property
    def planned_epochs(self) -> int:
        """The number of epochs that the stage takes, unless it stops early."""
        return self.most_epochs if self.epochs == "auto" else self.epochs

    @property
    def warm_up_epochs(self) -> int:
        return int(self.kl_warm_up * self.planned_epochs)


class CertifyConfig(Section):
    KEY = "certify"

    enabled: bool = setting("Whether to certify. If not, `pbb certify RUN` can do it later.", default=True)
    method: Literal["auto", "per_example", "blocks", "full"] = setting(
        "The Monte Carlo estimator: `per_example`, `blocks`, `full`, or `auto` for the cheapest.",
        default="auto",
    )
    draws: int = setting(
        "The Monte Carlo slack is at most that of this many independent draws.",
        default=150_000,
        ge=1,
        le=10**9,
    )
    delta: float = setting(
        "δ, the chance allowed for an unlucky sample of data.", default=0.025, ge=1e-12, lt=1
    )
    delta_mc: float = setting(
        "δ′, the chance allowed for unlucky Monte Carlo draws. The confidence is 1 − δ − δ′.",
        default=0.01,
        ge=1e-12,
        lt=1,
    )
    block_size: int | None = setting(
        "Examples in a Monte Carlo block. By default a pilot run decides.", default=None, ge=1, le=4096
    )
    bound: Literal["kl", "catoni"] = setting(
        "The PAC-Bayes inequality that gives the certificate.", default="kl"
    )
    per_class: bool | None = setting(
        "Also certify each class's error rate. By default a fixed model and an export do, since they need no draws.",
        default=None,
        must_be="true, false or null",
    )
    predictor: str | None = setting(
        "Certify a predictor with no randomness: the posterior's `mean`, a stored `vote` of its draws, or its "
        "`exact_vote`. `pbb certify` also takes the folder of another run, whose model is then certified.",
        default=None,
    )
    unlabelled: str | None = setting(
        "Inputs that no model has seen, on which that predictor is compared with the certified one: a file or a "
        "folder as `pbb predict` takes it, or `test` for the test set's.",
        default=None,
    )
    independent: bool = setting(
        "You vouch that those inputs are new, independent draws from the source, whatever signs they show.",
        default=False,
    )
    voters: int = setting("The number of draws in a stored vote.", default=15, ge=1, le=1000)
    reference: str | None = setting(
        "The hash of the weights that another run's model is compared with. `pbb certify` sets it.",
        default=None,
    )
    noise: float | None = setting(
        "Certify the risk on inputs with Gaussian noise of this deviation. White is 1 in image files and built-in "
        "images. Arrays and a table's numbers keep their own units.",
        default=None,
        ge=0,
        le=1e30,
    )
    perturbation: str | None = setting(
        "Certify the risk on inputs that your own function changes at random: `module:name` or `FILE.py:name`.",
        default=None,
    )
    target: str | None = setting(
        "A bound of your own, which is shown as unverified: `module:name` or `FILE.py:name`.",
        default=None,
    )
    args: dict[str, Any] = own_arguments()
    metrics: tuple[str, ...] | None = setting(
        "What to certify. The limits hold together. By default it is the metrics that are required, or else `error`, "
        "or `absolute_error` in regression.",
        default=None,
        must_be=f"a list such as '[recall,precision]', from {', '.join(METRICS)}",
        min_length=1,
    )
    require: tuple[str, ...] = setting(
        "Requirements that the limits must meet, or the exit status is 1. `--require` and `--require-each` set this.",
        default=(),
        must_be="a list such as \"['recall>=0.8']\"",
    )
    positive: Label | bool | None = setting(
        "The class that recall, specificity, precision and a threshold are about. By default it is 1, true or yes.",
        default=None,
    )
    threshold: float | Literal["auto"] | None = setting(
        "Predict the positive class when its probability exceeds this. `auto` chooses it to meet the requirements, "
        "with a union bound.",
        default=None,
        must_be="auto, or a number",
    )
    abstain: float | None = setting(
        "Give no answer unless the likeliest class has at least this probability.", default=None, gt=0, lt=1
    )
    costs: tuple[tuple[float, ...], ...] | None = setting(
        "The cost of each prediction, with a row for each true class and a column for each predicted one.",
        default=None,
        must_be="a matrix such as '[[0,1],[5,0]]'",
    )
    cap: float | None = setting(
        "In regression, a larger error counts as this much. By default it is the range of the prior set's targets, "
        "without the outer 1% at each end.",
        default=None,
        ge=1e-30,
        le=1e30,
    )
    tolerance: float | None = setting(
        "The error that the metric `within` allows. By default it is `certify.cap`.",
        default=None,
        ge=1e-30,
        le=1e30,
    )

    @property
    def requirements(self) -> list[Requirement]:
        return [parse_requirement(text) for text in self.require]

    @property
    def perturbs(self) -> bool:
        return bool(self.noise or self.perturbation)

    @property
    def by_disagreement(self) -> bool:
        """Whether the limit follows from a comparison on unlabelled inputs."""
        return self.predictor not in (None, EXACT_VOTE)

    def for_verifying(self, draws: int | None = None) -> "CertifyConfig":
        """Return these settings with enough draws, and pbb's own estimator. A folder's own could blind the check."""
        enough = min(max(self.draws, DRAWS_TO_VERIFY), _MOST_DRAWS_TO_VERIFY)
        return replace(self, enabled=True, method="auto", block_size=None, draws=draws or enough)

    @property
    def named_metrics(self) -> tuple[str, ...]:
        """The metrics that are listed, required, or implied by another key."""
        implied = {"cost": self.costs, "coverage": self.abstain, "within": self.tolerance}
        names = [*(self.metrics or ()), *(each.metric.name for each in self.requirements)]
        names += [name for name, value in implied.items() if value is not None]
        if "coverage" in names:  # either says little without the other
            names.append("error")
        return tuple(dict.fromkeys(names))

    @property
    def has_given_constants(self) -> bool:
        """Whether the user chose any number in the loss or the decision. No union bound covers such a choice."""
        return any((self.cap, self.tolerance, self.costs, self.abstain, isinstance(self.threshold, float)))


class EvaluationConfig(Section):
    ensemble: int = setting("The number of draws in the ensemble.", default=10, ge=1, le=10_000)
    vote: Literal["probabilities", "majority"] = setting(
        "Whether a network's ensemble averages its draws' probabilities, or counts their votes.",
        default="probabilities",
    )


class Config(Section):
    seed: int = setting(
        "Seeds all but the split. On one machine and thread count, a seed gives one result.", default=0, ge=0
    )
    device: str = setting(
        "`cpu`, `cuda`, `cuda:N`, or `auto` for a CUDA GPU if there is one.", default="auto"
    )
    deterministic: bool = setting(
        "Use only repeatable GPU kernels. A run on a CPU is always repeatable.", default=False
    )
    logger: Literal["none", "tensorboard", "mlflow"] = setting(
        "An experiment tracker that gets the curves, the settings and the certificate. It changes no result.",
        default="none",
    )
    method: MethodConfig
    dataset: DatasetConfig
    architecture: ArchitectureConfig
    prior: PriorConfig
    distribution: DistributionConfig
    objective: ObjectiveConfig
    optimizer: OptimizerConfig
    train: TrainConfig
    certify: CertifyConfig
    test: EvaluationConfig

    @property
    def needs_torch(self) -> bool:
        """Whether the run works on tensors. A fixed model works on NumPy arrays, unless its data is to go to a GPU."""
        return not isinstance(self.method, FixedModelConfig) or self.device.startswith("cuda")

    @property
    def has_bound(self) -> bool:
        """Whether the run can be certified, by its own method or by disagreement with another run."""
        return isinstance(self.method, CertifiedConfig) or self.certify.reference is not None

    @property
    def has_trained_prior(self) -> bool:
        """Whether the prior's mean is a trained network, whose hold-out bound is expected to be the lowest limit."""
        is_learnt = self.prior.IS_LEARNT and self.is_read_by_method("prior.sigma")
        return is_learnt and (self.prior.epochs != 0 or self.prior.target is not None)

    def is_read_by_method(self, key: str) -> bool:
        return not {key, key.partition(".")[0]}.isdisjoint(self.method.reads(self))

    @property
    def has_adapters(self) -> bool:
        is_obeyed = "adapter" in self.architecture.applying and self.is_read_by_method("architecture.adapter")
        return is_obeyed and self.architecture.adapter is not None

    @property
    def encoder(self) -> str | None:
        """Where the encoder of a table's texts is, if it has one."""
        return vars(self.dataset).get("encoder")

    def with_encoder(self, source: str | None) -> "Config":
        changes: dict[str, Any] = {"encoder": source}
        return replace(self, dataset=replace(self.dataset, **changes))

    @property
    def stated_metrics(self) -> tuple[str, ...]:
        named = self.certify.named_metrics or ("absolute_error" if self.dataset.regression else "error",)
        return (
            named
            if self.dataset.baseline_column is None
            else tuple(dict.fromkeys((*named, "error_increase")))
        )

    @property
    def certifies_error_alone(self) -> bool:
        """Whether the one metric is the error rate of naming the likeliest class, which every method can certify."""
        return self.stated_metrics == ("error",) and self.certify.threshold is None

    @property
    def aim(self) -> str:
        """The `certify` settings that training reads."""
        keys = ["bound", "delta", *(["delta_mc"] if isinstance(self.method, FixedModelConfig) else [])]
        if self.dataset.regression:
            keys += ["cap", "tolerance"]
        aim = " ".join(f"certify.{key}={getattr(self.certify, key)}" for key in keys)
        return f"{aim} certify.metrics=[{self.stated_metrics[0]}]" if self.dataset.regression else aim

    @property
    def tunes_prior(self) -> bool:
        """Whether the run stays inside the prior set, so that its output may guide the choice of prior."""
        return self.train.epochs == 0 and not self.certify.enabled and self.is_read_by_method("prior.name")
