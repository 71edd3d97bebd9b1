"""The settings of each `dataset=`."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any, Literal

from pbb_cli.errors import InputError, Sentence, Setting, say
from pbb_cli.settings.schema import DatasetConfig, Label
from pbb_cli.settings.section import Section, own_arguments, setting

# How one file was saved, as opposed to what its columns mean.
LAYOUT_KEYS = ("header", "skip_rows", "skip_footer", "separator", "encoding", "decimal", "dates", "sheet")
# The settings of the data that `pbb predict` and `pbb check` take.
PREDICT_KEYS = tuple(f"dataset.{key}" for key in LAYOUT_KEYS)
CHECK_KEYS = (*PREDICT_KEYS, "dataset.missing")
MOST_SKIPPED = 10_000


class TableSettings(DatasetConfig):
    target: Label | None = setting(
        "The column to predict, by name or by its position from 1. By default it is the last.", default=None
    )
    header: bool | Literal["auto"] = setting(
        "Whether the first row holds the columns' names.", default="auto", must_be="auto, true or false"
    )
    skip_rows: int | None = setting(
        "The rows above the table. By default they are guessed.", default=None, ge=0, le=MOST_SKIPPED
    )
    skip_footer: int | None = setting(
        "The rows below the table, such as totals, not counting empty ones.",
        default=None,
        ge=0,
        le=MOST_SKIPPED,
    )
    separator: str | None = setting(
        "One character, `tab` or `space`. By default it is guessed.", default=None
    )
    encoding: str | None = setting(
        "The text's encoding, such as `cp1252`. By default it is guessed.", default=None
    )
    decimal: Literal["auto", "point", "comma"] = setting("The decimal mark.", default="auto")
    dates: Literal["auto", "day_first", "month_first", "year_first"] = setting(
        "The order of the parts in a date such as 01/02/2024.", default="auto"
    )
    sheet: str | None = setting(
        "The sheet of a workbook. By default it is the first that has the target.", default=None
    )
    missing: tuple[Label, ...] | None = setting(
        "The texts that mean a missing value, in place of `NA`, `?`, `null` and the like. An empty cell always does.",
        default=None,
    )
    sources: tuple[Label, ...] = setting(
        "For meta-learning, the groups that are source tasks, and come from another environment.", default=()
    )

    def unread(self, keys: Collection[str], what: str) -> tuple[Sentence, ...]:
        """Return a refusal for each of these keys that has been set, since `what` is read without them (V15)."""
        return tuple(
            say("{} does not apply to {}. Remove it.", Setting(f"dataset.{each.name}"), what)
            for each in fields(self)
            if each.name in keys and getattr(self, each.name) != each.default
        )

    def refuse_unread(self, keys: Collection[str], what: str) -> None:
        for refusal in self.unread(keys, what):
            raise InputError(refusal)


class InputSettings(TableSettings):
    """How to read the new examples of `pbb predict`, which may come in any kind of file."""

    channels: str = "auto"
    pixel_range: tuple[float, float] | None = None
    encoder: str | None = None


class PredictConfig(Section):
    """What `pbb predict` lets the user change."""

    device: str
    dataset: InputSettings


class ArraysConfig(DatasetConfig, option="arrays"):
    HOLDS_NUMBERS = True

    channels: Literal["auto", "first", "last"] = setting(
        "Which axis of colour images holds the channels.", default="auto"
    )
    numeric: tuple[Label, ...] = setting(
        "The positions, from 1, of columns that are real features, though each alone gives the target.",
        default=(),
    )


class Cifar10Config(DatasetConfig, option="cifar10"):
    CLASS_NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


class Cifar100Config(DatasetConfig, option="cifar100"):
    CLASS_NAMES = tuple(
        """
        apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
        butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch
        crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo
        keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain
        mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain
        plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
        skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
        television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
        """.split()  # noqa: SIM905 (a list would take a hundred lines)
    )


class CustomDataConfig(ArraysConfig, option="custom"):
    source: str | None = setting(
        "A torch `Dataset`, its class, or a function that returns one or a (train, test) pair: `module:name` or "
        "`FILE.py:name`.",
        default=None,
    )
    test_args: dict[str, Any] = own_arguments(
        "Laid over `dataset.args` to make the test set, as in `dataset.test_args.split=test`."
    )


class FmnistConfig(DatasetConfig, option="fmnist"):
    CLASS_NAMES = (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    )


class ImagesConfig(TableSettings, option="images"):
    image_size: int | None = setting(
        "The side of the square that images are stretched to. By default they get the prior set's median size, "
        "up to 64.",
        default=None,
        ge=1,
        le=1024,
    )
    pixel_range: tuple[float, float] | None = setting(
        "Black and white in images deeper than 8 bits, such as `[0,4095]`. By default they are 0 and 65535, or 0 "
        "and 1 for floats.",
        default=None,
    )


class LinearTasksConfig(DatasetConfig, option="linear_tasks"):
    features: int = setting("The number of inputs.", default=5, ge=1, le=1000)
    spread: float = setting(
        "The deviation of a task's vector around the mean one.", default=0.1, ge=1e-3, le=100
    )
    subspace: int | None = setting(
        "Draw the vectors from a subspace of this dimension instead.", default=None, ge=1
    )
    source_tasks: int = setting("How many of the tasks come from another environment.", default=0, ge=0)
    shift: float = setting("How far that environment's mean vector is moved.", default=1.0, ge=0, le=100)


class PredictionsConfig(TableSettings, option="predictions"):
    HOLDS_NUMBERS = True
    HOLDS_PREDICTIONS = True

    prediction: Label | None = setting("The column of predicted classes or numbers.", default=None)
    score: Label | None = setting("Or the column of scores for the positive class.", default=None)
    direction: Literal["auto", "higher", "lower"] = setting(
        "Which scores speak for the positive class. `auto` is `higher`, but stops if the labels say otherwise.",
        default="auto",
    )
    probability: Label | None = setting(
        "The column of each prediction's probability, for `certify.abstain`.", default=None
    )
    correct: Label | None = setting(
        "In place of labels and predictions, the column that says whether each answer was right.",
        default=None,
    )
    exact_match: bool | Literal["auto"] = setting(
        "The labels are free answers, which a prediction must equal. `auto` takes text with too many values for "
        "classes.",
        default="auto",
        must_be="auto, true or false",
    )
    baseline: Label | None = setting(
        "The column of another model's predictions, or of its right and wrong, for `error_increase`.",
        default=None,
    )
    weak_baseline: bool = setting(
        "You vouch that the baseline's column is the right one, though it does hardly better than chance.",
        default=False,
    )
    by: Label | None = setting("A column whose values each get limits of their own.", default=None)
    positive: Label | bool | None = setting(
        "The class of the scores. It follows `certify.positive`.", default=None
    )

    @property
    def holds_scores(self) -> bool:
        return self.score is not None

    @property
    def holds_probabilities(self) -> bool:
        return self.probability is not None

    @property
    def scores_are_reversed(self) -> bool:
        return self.direction == "lower"

    @property
    def baseline_column(self) -> str | None:
        return None if self.baseline is None else str(self.baseline)

    @property
    def grading(self) -> Literal["column", "exact_match"]:
        return "exact_match" if self.correct is None else "column"


class SyntheticConfig(DatasetConfig, option="synthetic"):
    size: int = setting("The number of training examples.", default=100, ge=1, le=10**6)
    features: int = setting("The number of inputs.", default=5, ge=1, le=1000)
    separation: float = setting("How far each class's mean is from the boundary.", default=1.5, ge=0, le=100)


class TableConfig(TableSettings, option="table"):
    HOLDS_NUMBERS = True

    numeric: tuple[Label, ...] = setting("Columns to read as numbers, by name or position.", default=())
    categorical: tuple[Label, ...] = setting("Columns to read as categories.", default=())
    drop: tuple[Label, ...] = setting("Columns to leave out.", default=())
    text: tuple[Label, ...] | Literal["auto"] = setting(
        "The columns to read as text. `auto` takes those that hold sentences.",
        default="auto",
        must_be="auto, or a list of columns such as '[subject,body]'",
    )
    encoder: str | None = setting(
        "A Hugging Face model that encodes the texts: `OWNER/NAME`, `OWNER/NAME@REVISION` or a folder. Without one, "
        "they are read as hashed n-grams.",
        default=None,
        min_length=1,
    )
    tokens: int = setting(
        "With an encoder, a text is cut short at this many tokens, or at the most that the encoder takes.",
        default=256,
        ge=4,
        le=8192,
    )

    @property
    def applying(self) -> set[str]:
        return super().applying - (set() if self.encoder else {"tokens"})
