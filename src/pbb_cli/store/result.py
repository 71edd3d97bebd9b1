"""What `result.json` holds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from pbb_cli.bounds.certificate import Certificate, Measurement, Term
from pbb_cli.data.profile import Profile
from pbb_cli.data.schema import DataSchema, Period
from pbb_cli.errors import Notice, Sentence
from pbb_cli.losses import ZERO_ONE, Risks
from pbb_cli.metrics import ERROR, Requirement, Scoring, parse_requirement
from pbb_cli.settings.keys import settings_class
from pbb_cli.settings.schema import FixedModelConfig
from pbb_cli.statement import (
    HOLDOUT,
    MODEL,
    Limit,
    NamedModel,
    Population,
    PredictorId,
    Statement,
    class_key,
    limits_of,
)
from pbb_cli.user_code import title

WEIGHTS = "weights.safetensors"


def as_counts(certificate: Certificate) -> dict[str, Any]:
    """Return a hold-out certificate as the files spell it, with its errors in place of its terms."""
    names = ("value", "confidence", "predictor", "bound", "n", "errors", "delta")
    return {name: getattr(certificate, name) for name in names}


def _from_counts(stored: Any) -> Any:
    match stored:
        case {"n": int(n), "errors": int() | float() as errors, "delta": float(delta)} if 0 < n < 2**63:
            if 0 <= errors <= n:
                return stored | {"terms": [Measurement(n, 0.0, 0.0, errors / n, None).term(delta)]}
    return stored


StoredCertificate = Annotated[Certificate, BeforeValidator(_from_counts)]


def notices(ids: Sequence[str], texts: Sequence[str], remedies: Sequence[str] = ()) -> list[Notice]:
    """Return stored assumptions or warnings. One that was stored without an id has the empty one."""
    parts = zip_longest(ids[: len(texts)], texts, remedies[: len(texts)], fillvalue="")
    return [
        Notice(key, text.removesuffix(f" {remedy}"), Sentence(remedy)) if remedy else Notice(key, text)
        for key, text, remedy in parts
    ]


def as_stored(warnings: Sequence[Notice]) -> dict[str, Any]:
    """Return the fields in which a result or an export keeps its warnings."""
    return {
        "warnings": tuple(map(str, warnings)),
        "warning_ids": tuple(each.id for each in warnings),
        "warning_remedies": tuple(str(each.remedy or "") for each in warnings),
    }


def class_names(dataset: Mapping[str, Any], labels: Sequence[str], own: Sequence[str] = ()) -> dict[str, str]:
    """Return the classes' names by label: a built-in set's, or the user's `own`. A binary task joins labels with +."""
    published = own or settings_class("dataset", dataset["name"]).CLASS_NAMES
    by_number = {str(number): name for number, name in enumerate(published)}
    return {
        label: ", ".join(by_number[part] for part in parts)
        for label in labels
        if set(parts := label.split("+")) <= by_number.keys() and dataset.get("family") != "permuted_labels"
    }


@dataclass(frozen=True)
class DataSummary:
    name: str
    sha256: str  # of the training data and the test set
    split_sha256: str
    classes: tuple[str, ...]
    n_train: int
    n_prior: int
    n_bound: int
    n_test: int
    class_counts: tuple[int | float, ...] = ()  # in the bound set; a group counts once, shared among its rows
    rows: int | None = None  # of training data, if the n count groups
    form: DataSchema | None = None
    train_sha256: str | None = None
    left_out: dict[str, int] = field(default_factory=dict)  # rows of the training data, by reason (V11)
    repeated: float | None = None  # the share of the training rows whose inputs another unit has too
    period: Period | None = None
    class_names: tuple[str, ...] = ()  # of the labels 0, 1, 2 and so on, if the user's data set has them

    def __post_init__(self) -> None:
        if not (0 < self.n_bound < 2**63 and 0 <= self.n_test < 2**63):
            raise ValueError("a number of examples is out of range")
        are_counts = all(0 <= count <= self.n_bound for count in self.class_counts)
        if not (are_counts and len(self.class_counts) in (0, len(self.classes))):
            raise ValueError("a class's count is out of range")

    @property
    def noun(self) -> str:
        """What the n count."""
        return "examples" if self.rows is None else "groups"

    @property
    def error_of_guessing(self) -> float:
        """The error of always guessing the commonest class, on the bound set. It needs `class_counts`."""
        return 1 - max(self.class_counts) / self.n_bound


@dataclass(frozen=True)
class Validation:
    """The prior's risks on a slice of the prior set that it did not train on."""

    n: int
    mean: Risks
    stochastic: Risks
    sigma: float | None = None  # the scale of the stochastic prior


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What a limit by disagreement rests on, besides its terms."""

    unlabelled_sha256: str
    reference: str  # the certified predictor that the model was compared with
    assumptions: tuple[str, ...]
    assumption_ids: tuple[str, ...]
    # If the reference is another run, the claim is about that run's data.
    population: Population | None = None
    source: str | None = None
    data_sha256: str | None = None

    @property
    def notices(self) -> list[Notice]:
        return notices(self.assumption_ids, self.assumptions)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What certifying and testing a predictor found."""

    weights_sha256: str  # for an assessment, which has no weights, that of its labels and predictions
    scoring: Scoring
    certificate: dict[str, Certificate]  # those of the run's own predictor
    holdout: StoredCertificate | None  # that of its prior's mean
    test: dict[str, Risks] | None
    validation: Validation | None
    seconds: dict[str, float]
    names: dict[str, str] = field(default_factory=dict)  # of the parts that no config group describes
    remarks: tuple[str, ...] = ()
    has_bound: bool = True
    trained_with: dict[str, str | int] = field(default_factory=dict)  # as the weights file says
    uncapped: dict[str, float] = field(default_factory=dict)  # by metric: the mean error without the cap
    unverified: Risks = field(default_factory=dict)  # the limits that rest on the user's own bound or KL
    unverified_term: Term | None = None  # the n, the empirical risk and the KL, if that is the user's own
    comparison: Comparison | None = None

    @property
    def awaits_certificate(self) -> bool:
        """Whether `pbb certify` could give the run a certificate that it lacks."""
        return self.has_bound and not (self.certificate or self.unverified_term)

    @property
    def certificates(self) -> dict[str, Certificate]:
        """Every certificate, with the hold-out bound under the key `holdout`."""
        return self.certificate | ({HOLDOUT: self.holdout} if self.holdout else {})

    @property
    def limits(self) -> tuple[Limit, ...]:
        return limits_of(self.certificate, self.scoring, self.uncapped)

    @property
    def main_certificate(self) -> Certificate:
        """The certificate of the first metric, if the run has any."""
        return self.certificate[self.scoring.stated[0].loss_name]

    def test_error(self, predictor: str | None = None) -> float | None:
        """Return a predictor's error rate on the test set. By default it is the one that is certified."""
        return self.test_risks(predictor).get(ERROR.loss_name)

    def test_risks(self, predictor: str | None = None) -> Risks:
        tests = self.test or {}
        usual = MODEL if MODEL in tests else "stochastic"
        return tests.get(predictor or (self.main_certificate.predictor if self.is_indirect else usual), {})

    @property
    def is_indirect(self) -> bool:
        """Whether its limit follows from the certificate of another predictor."""
        return bool(self.certificate and self.main_certificate.step)


@dataclass(frozen=True)
class _Provenance:
    method: str
    config: dict[str, Any]
    data: DataSummary
    assumptions: tuple[str, ...]
    environment: dict[str, str | int]


@dataclass(frozen=True)
class Result(Findings, _Provenance):
    """The record of a finished run, with every field of `result.json`, such as `result.holdout.value`.

    Its `certificates` has every certificate, with the hold-out bound under the key `holdout`.
    """

    warnings: tuple[str, ...] = ()
    assumption_ids: tuple[str, ...] = ()
    warning_ids: tuple[str, ...] = ()
    warning_remedies: tuple[str, ...] = ()  # the advice with which each warning ends, which a page leaves out
    fingerprints_sha256: str | None = None
    created: str | None = None  # the date
    profile: Profile | None = None

    @property
    def is_assessment(self) -> bool:
        return self.method == "assess"

    @property
    def lists_metrics(self) -> bool:
        """Whether its figures are by metric. Those of a posterior's plain error rate are by loss, with their parts."""
        return not self.scoring.is_plain or (self.is_fixed_model and not self.is_indirect)

    @property
    def is_fixed_model(self) -> bool:
        return issubclass(settings_class("method", self.method), FixedModelConfig)

    @property
    def population(self) -> Population:
        if self.comparison and self.comparison.population:
            return self.comparison.population
        dataset = self.config["dataset"]
        return Population(
            classes=self.data.classes,
            class_names=class_names(dataset, self.data.classes, self.data.class_names),
            is_grouped=self.data.rows is not None,
            is_binary_task=bool(dataset.get("binary")),
            has_source_tasks=any(dataset.get(key) for key in ("sources", "source_tasks")),
            period=self.data.period,
        )

    @property
    def requirements(self) -> list[Requirement]:
        stored = self.config["certify"].get("require")
        return [parse_requirement(str(text)) for text in stored] if isinstance(stored, list) else []

    def statement(self, folder: Path = Path()) -> Statement:
        keys = {label: class_key(label) for label in self.data.classes}
        named = NamedModel(
            *(self.config["method"].get(f"model_{part}") for part in ("name", "file", "sha256"))
        )
        has_limit = self.certificate or self.unverified_term
        return Statement(
            folder=folder,
            predictor=PredictorId(None if self.is_assessment else WEIGHTS, self.weights_sha256, named),
            population=self.population,
            scoring=self.scoring,
            limits=self.limits,
            by_class={label: self.certificate[key] for label, key in keys.items() if key in self.certificate},
            requirements=self.requirements,
            assumptions=notices(self.assumption_ids, self.assumptions) if has_limit else (),
            warnings=notices(self.warning_ids, self.warnings, self.warning_remedies),
        )

    def name_of(self, group: str) -> str:
        return self.names.get(group) or title(self.config[group])

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"holdout": self.holdout and as_counts(self.holdout)}

    def __post_init__(self) -> None:
        """Check all that a table relies on, so that a damaged file gets a message and not a crash."""
        for group in ("method", "dataset", "architecture", "prior", "distribution", "objective"):
            section = self.config.get(group)
            if not (isinstance(section, dict) and isinstance(section.get("name"), str)):
                raise ValueError(f"the config names no {group}")
        if not (
            isinstance(self.config.get("certify"), dict) and "seed" in self.config and "total" in self.seconds
        ):
            raise ValueError("the certify section, the seed or the total time is missing")
        if self.profile and not (self.data.form and self.profile.fits(self.data.form)):
            raise ValueError("the profile is not that of the model's inputs")
        if HOLDOUT in self.certificate:
            raise ValueError("the hold-out bound is not in its place")
        if self.unverified_term and (self.certificate or ZERO_ONE.name not in self.unverified):
            raise ValueError("a KL of the user's own goes with an unverified limit, and with no certificate")
        if self.certificate and not self.has_bound:
            raise ValueError("it has a certificate, and says that its method has no bound")
        self.scoring.check_fits(self.data.classes, has_raw_scores=self.is_assessment)
        limits_of(self.certificate, self.scoring, self.uncapped)
        for certificate in self.certificates.values():
            certificate.check_range()
        validated = [self.validation.mean, self.validation.stochastic] if self.validation else []
        risks = [*(self.test or {}).values(), *validated]
        if not all(0 <= risk <= 1 for by_loss in (*risks, self.unverified) for risk in by_loss.values()):
            raise ValueError("a risk is outside [0, 1]")
        if self.test and not self.data.n_test:
            raise ValueError("it has test errors, and no test examples")
