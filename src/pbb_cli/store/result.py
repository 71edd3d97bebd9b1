"""What `result.json` holds."""

from dataclasses import dataclass, field
from typing import Any

from pbb_cli.bounds.certificate import Certificate, Measurement
from pbb_cli.data.profile import Profile
from pbb_cli.data.schema import DataSchema, Period
from pbb_cli.losses import ZERO_ONE
from pbb_cli.losses.guarantees import Guarantee, check_guarantees, guarantees_of
from pbb_cli.losses.scoring import Scoring

Risks = dict[str, float]  # by the name of the loss

HOLDOUT = (
    "holdout"  # the key of the certificate of the prior's mean. The stochastic predictor's are named by loss.
)

MODEL = "model"  # the name of a method's predictor, if it is one fixed model


def class_key(name: str) -> str:
    """Where a result keeps the certificate of one class's error rate."""
    return f"{ZERO_ONE.name}/{name}"


@dataclass(frozen=True, kw_only=True)
class Holdout:
    """A hold-out certificate, as `result.json` and `export.json` spell it."""

    value: float
    confidence: float
    predictor: str = "prior"
    bound: str = "binomial"
    n: int
    errors: int | float  # with groups, the sum of their error rates
    delta: float

    def __post_init__(self) -> None:
        if not (0 <= self.errors <= self.n < 2**63 and self.n > 0):
            raise ValueError("its errors or its n are out of range")

    @classmethod
    def of(cls, entry: Certificate) -> "Holdout":
        term = entry.main_term
        errors = (
            round(term.empirical * term.n)
            if entry.bound == "binomial"
            else round(term.empirical * term.n, 10)
        )
        return cls(
            value=entry.value,
            confidence=entry.confidence,
            bound=entry.bound,
            n=term.n,
            errors=errors,
            delta=term.delta,
        )

    def as_certificate(self) -> Certificate:
        measurement = Measurement(
            n=self.n, kl=0.0, log_union=0.0, empirical=self.errors / self.n, monte_carlo=None
        )
        terms = (measurement.term(self.delta),)
        return Certificate(
            value=self.value,
            confidence=self.confidence,
            predictor=self.predictor,
            bound=self.bound,
            terms=terms,
        )


@dataclass(frozen=True)
class DataSummary:
    name: str
    sha256: str
    split_sha256: str
    classes: tuple[str, ...]
    n_train: int
    n_prior: int
    n_bound: int
    n_test: int
    class_counts: tuple[int | float, ...] = ()  # in the bound set; a group counts once, shared among its rows
    rows: int | None = None  # of training data, if the n count groups
    form: DataSchema | None = None
    train_sha256: str | None = None  # `sha256` covers the test set too. Format 1 has only that.
    left_out: dict[str, int] = field(default_factory=dict)  # rows of the training data, by reason (V11)
    # Format 2 has neither of these.
    repeated: float | None = None  # the share of the training rows whose inputs another unit has too
    period: Period | None = None

    @property
    def noun(self) -> str:
        """What the n count."""
        return "examples" if self.rows is None else "groups"

    @property
    def error_of_guessing(self) -> float:
        """Of always guessing the commonest class, on the bound set. It needs `class_counts`."""
        return 1 - max(self.class_counts) / self.n_bound


@dataclass(frozen=True)
class Validation:
    """The prior's risks on a slice of the prior set that it did not train on."""

    n: int
    mean: Risks
    stochastic: Risks
    sigma: float | None = None  # the scale of the stochastic prior


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What a method found out."""

    weights_sha256: str
    certificate: dict[str, Certificate]
    holdout: Holdout | None
    test: dict[str, Risks] | None
    validation: Validation | None
    seconds: dict[str, float]
    # For the parts that its config groups do not describe.
    names: dict[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    has_bound: bool = True  # false if the method has no bound
    trained_with: dict[str, str | int] = field(default_factory=dict)  # as the weights file says
    scoring: Scoring | None = None  # if the certificates are those of a list of metrics
    uncapped: dict[str, float] = field(default_factory=dict)  # by metric: the mean error without the cap

    @property
    def certificates(self) -> dict[str, Certificate]:
        """All of them. `certificate` has those of the run's own predictor, and `holdout` that of its prior's mean."""
        return self.certificate | ({HOLDOUT: self.holdout.as_certificate()} if self.holdout else {})

    @property
    def error_certificate(self) -> Certificate:
        """Of the error rate, which a run has unless it lists other metrics."""
        return self.certificate[ZERO_ONE.name]

    @property
    def main_certificate(self) -> Certificate:
        """Of the first metric, if the run has any."""
        return self.guarantees[0].certificate

    @property
    def stated_scoring(self) -> Scoring:
        """Of a certified run. One that lists no metrics has the error rate alone."""
        return self.scoring or Scoring(metrics=("error",), confidence=self.error_certificate.confidence)

    @property
    def guarantees(self) -> list[Guarantee]:
        return guarantees_of(self.certificate, self.stated_scoring, self.uncapped) if self.certificate else []

    def test_error(self, predictor: str | None = None) -> float | None:
        """By default, of the predictor that is certified."""
        tests = self.test or {}
        return tests.get(predictor or (MODEL if MODEL in tests else "stochastic"), {}).get(ZERO_ONE.name)


@dataclass(frozen=True)
class _Provenance:
    method: str
    config: dict[str, Any]
    data: DataSummary
    assumptions: tuple[str, ...]
    environment: dict[str, str | int]


@dataclass(frozen=True)
class Result(Findings, _Provenance):
    warnings: tuple[str, ...] = ()
    fingerprints_sha256: str | None = None
    unverified: Risks = field(default_factory=dict)  # the values of the user's own bound
    created: str | None = None  # the date. Format 1 has none, and no profile.
    profile: Profile | None = None

    @property
    def is_assessment(self) -> bool:
        return self.method == "assess"

    def name_of(self, group: str) -> str:
        return self.names.get(group) or str(self.config[group]["name"])

    def __post_init__(self) -> None:
        """Checks all that a table relies on, so that a damaged file is named rather than crashed on."""
        for group in ("dataset", "architecture", "prior", "distribution", "objective"):
            section = self.config.get(group)
            if not (isinstance(section, dict) and isinstance(section.get("name"), str)):
                raise ValueError(f"the config names no {group}")
        if not isinstance(self.config.get("certify"), dict):
            raise ValueError("the config has no certify section")
        sizes = (
            self.data.n_bound,
            self.data.n_test if self.test else 1,
            *(t.n for e in self.certificate.values() for t in e.terms),
        )
        if not all(0 < size < 2**63 for size in sizes) or len(self.data.class_counts) not in (
            0,
            len(self.data.classes),
        ):
            raise ValueError("a number of examples is out of range")
        if not all(0 <= count <= self.data.n_bound for count in self.data.class_counts):
            raise ValueError("a class's count is out of range")
        if self.profile and not (self.data.form and self.profile.fits(self.data.form)):
            raise ValueError("the profile is not that of the model's inputs")
        is_regression = bool(self.data.form and self.data.form.target)
        if (
            "seed" not in self.config
            or "total" not in self.seconds
            or not (self.data.classes or is_regression)
        ):
            raise ValueError("the seed, the total time or the classes are missing")
        if self.has_bound and not self.scoring and self.test is not None and "stochastic" not in self.test:
            raise ValueError("the stochastic predictor's test error is missing")
        risks = [
            *(self.test or {}).values(),
            *([self.validation.mean, self.validation.stochastic] if self.validation else []),
        ]
        probabilities = [value for by_loss in risks for value in by_loss.values()]
        if not self.scoring:
            probabilities += [by_loss.get(ZERO_ONE.name, -1) for by_loss in risks]
        probabilities += self.unverified.values()
        if HOLDOUT in self.certificate:
            raise ValueError("the hold-out bound is not in its place")
        if self.certificate and not self.has_bound:
            raise ValueError("it has a certificate, and says that its method has no bound")
        if self.scoring:
            self.scoring.check_fits(self.data.classes, has_raw_scores=self.is_assessment)
        if self.certificate and self.scoring:
            check_guarantees(self.certificate, self.scoring)
        elif self.certificate and ZERO_ONE.name not in self.certificate:
            raise ValueError("the certificate of the 0-1 loss is missing")
        for entry in self.certificate.values():
            if not (0 < entry.confidence < 1 and entry.is_whole):
                raise ValueError("a certificate lacks some of its terms, or claims certainty")
            probabilities += [entry.value, entry.confidence]
        probabilities += [self.holdout.value] if self.holdout else []
        if not all(0 <= probability <= 1 for probability in probabilities):
            raise ValueError("a risk or a confidence is missing, or outside [0, 1]")
