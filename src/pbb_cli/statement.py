"""All that a run, an assessment or an export claims. The terminal's text, the JSON and the page render it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.data.schema import UNLABELLED_SUBGROUP, Period
from pbb_cli.errors import Notice
from pbb_cli.metrics import ERROR, Metric, Requirement, Scoring

MODEL = "model"  # the name of a method's predictor, if it is one fixed model
HOLDOUT = "holdout"  # the key of the certificate of a learnt prior's mean


def certificate_key(loss: str, subgroup: str | None) -> str:
    """Return the name under which a stored record keeps a limit's certificate."""
    return loss if subgroup is None else f"{loss}@{subgroup}"


def class_key(label: str) -> str:
    return f"{ERROR.loss_name}/{label}"


@dataclass(frozen=True)
class Limit:
    """One certificate, read as a limit on a metric in its own units."""

    metric: Metric
    subgroup: str | None
    certificate: Certificate
    scoring: Scoring
    uncapped: float | None = None  # the mean of a capped metric's errors without the cap, on the bound set

    @property
    def has_cases(self) -> bool:
        return bool(self.certificate.step) or self.measured is not None

    @property
    def measured(self) -> float | None:
        """The metric on the bound set. It is None if that has no case for it, or another predictor was measured."""
        certificate, loss = self.certificate, self.certificate.main_term.empirical
        if certificate.bound == "no_examples" or certificate.step:
            return None
        if certificate.bound == "ratio":
            wrong, not_right = certificate.terms
            if (picked := wrong.empirical + (1 - not_right.empirical)) <= 0:
                return None
            loss = wrong.empirical / picked
        if self.metric.is_paired:  # without its margin for rounding, no difference is exactly 0
            loss = round(loss, 11)
        return self.metric.in_own_units(loss, self.scoring)

    @property
    def value(self) -> float | None:
        """The limit, which is from below if a higher value is better. It is None if nothing is proved."""
        certificate = self.certificate
        failed_its_test = certificate.bound == "tested" and certificate.value != certificate.parameters.get(
            "level"
        )
        if not self.has_cases or failed_its_test:
            return None
        return self.metric.in_own_units(certificate.value, self.scoring)

    @property
    def n(self) -> int:
        return self.certificate.main_term.n if self.has_cases else 0

    def is_vacuous_for(self, requirement: Requirement) -> bool:
        """Return whether the cap alone would meet the requirement, whatever the model did."""
        return self.metric.constant == "cap" and requirement.value >= self.metric.scale(self.scoring)

    def is_broken_uncapped(self, requirement: Requirement) -> bool:
        return self.uncapped is not None and not requirement.is_met_by(self.uncapped)

    def meets(self, requirement: Requirement) -> bool:
        is_misleading = self.is_vacuous_for(requirement) or self.is_broken_uncapped(requirement)
        return requirement.is_met_by(self.value) and not is_misleading


def limits_for(requirement: Requirement, limits: Sequence[Limit]) -> list[Limit]:
    """Return the limits that must meet a requirement: that of the whole, or that of each subgroup."""
    return [
        each
        for each in limits
        if each.metric.name == requirement.metric.name
        and (each.subgroup is not None) == requirement.is_for_each
    ]


def is_met(requirement: Requirement, limits: Sequence[Limit]) -> bool:
    concerned = limits_for(requirement, limits)
    return bool(concerned) and all(each.meets(requirement) for each in concerned)


def limits_of(
    certificates: Mapping[str, Certificate], scoring: Scoring, uncapped: Mapping[str, float]
) -> tuple[Limit, ...]:
    """Return the limits of the whole, in the order of the metrics, and then each subgroup's.

    Raises ValueError if a stored record lacks one.
    """
    limits = []
    for subgroup in (None, *scoring.subgroups) if certificates else ():
        for metric in scoring.stated:
            certificate = certificates.get(key := certificate_key(metric.loss_name, subgroup))
            if certificate is None or not certificate.is_whole:
                raise ValueError(f"the certificate {key!r} is missing or incomplete")
            mean = uncapped.get(certificate_key(metric.name, subgroup))
            limits.append(Limit(metric, subgroup, certificate, scoring, mean))
    return tuple(limits)


@dataclass(frozen=True)
class NamedModel:
    """What the user says of a model from elsewhere. pbb sees only its predictions."""

    name: str | None = None
    file: str | None = None
    sha256: str | None = None  # of that file


@dataclass(frozen=True)
class PredictorId:
    """The one predictor that a claim is about (V12)."""

    file: str | None  # that holds it, or None for a model from elsewhere, which only its predictions name
    sha256: str
    model: NamedModel = NamedModel()


@dataclass(frozen=True, kw_only=True)
class Population:
    """The data that a claim is about."""

    classes: tuple[str, ...]
    class_names: Mapping[str, str]  # by label, for the classes of a built-in data set
    is_grouped: bool = False
    is_binary_task: bool = False  # which may have dropped some of the source's classes
    has_source_tasks: bool = False  # of another environment, about which the claim says nothing
    period: Period | None = None

    def title(self, label: str) -> str:
        """Return what a person calls a class, such as "7 (Sneaker)"."""
        return f"{label} ({self.class_names[label]})" if label in self.class_names else label

    @property
    def titles(self) -> list[str]:
        return [self.title(label) for label in self.classes]


@dataclass(frozen=True, kw_only=True)
class Statement:
    folder: Path
    predictor: PredictorId
    population: Population
    scoring: Scoring
    limits: Sequence[Limit]  # which hold together. There are none if nothing was certified.
    by_class: Mapping[str, Certificate]  # of each class's error rate. They hold together with each other.
    requirements: Sequence[Requirement]
    assumptions: Sequence[Notice]
    warnings: Sequence[Notice]

    @property
    def overall(self) -> dict[str, Limit]:
        """The limits on the whole of the source, by the metric's name."""
        return {limit.metric.name: limit for limit in self.limits if limit.subgroup is None}

    @property
    def certificate(self) -> Certificate:
        """The certificate of the first metric."""
        return self.limits[0].certificate

    def weakest_classes(self, most: int) -> list[str]:
        """Return the classes in their own order or, if there are too many, those with the highest measured errors."""
        if len(self.population.classes) <= most:
            return list(self.population.classes)
        return sorted(self.by_class, key=lambda label: -self.by_class[label].main_term.empirical)[:most]

    def meets(self, requirement: Requirement) -> bool:
        return is_met(requirement, self.limits) and not (requirement.is_for_each and self.lacks_a_subgroup)

    @property
    def lacks_a_subgroup(self) -> bool:
        return any(each.id == UNLABELLED_SUBGROUP for each in self.warnings)

    @property
    def passed(self) -> bool:
        return all(map(self.meets, self.requirements))
