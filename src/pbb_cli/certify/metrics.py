"""The claims behind a list of metrics. They hold together, so each gets an equal share of δ (V9)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from pbb_cli.arrays import AnyArray, library_of
from pbb_cli.bounds.certificate import Bound, confidence_after
from pbb_cli.bounds.holdout import NoExamples, PairedBound, TestedBound, exact_bound
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES, RatioBound, SingleDrawBound
from pbb_cli.certify.claims import Claim, Evidence, Exact, Function, Sampled, for_each_class
from pbb_cli.certify.measure import mean_loss
from pbb_cli.data.examples import MAX_SUBGROUPS, BoundSet, Examples
from pbb_cli.data.labels import find_positive
from pbb_cli.data.perturbation import in_words
from pbb_cli.data.schema import GRADES, DataSchema
from pbb_cli.errors import InputError, say
from pbb_cli.losses import Formula, Loss, Risks, bounded
from pbb_cli.metrics import ERROR, METRICS, Cases, Metric, Scoring, fit_classes
from pbb_cli.settings.schema import Config
from pbb_cli.statement import certificate_key

USUAL_THRESHOLD = 0.5
_LARGEST_ERROR = 1e100


def scoring_of(config: Config, schema: DataSchema, subgroups: Iterable[str] = ()) -> Scoring:
    """Return the scoring that the settings and the prior set decide. A threshold that is still to be chosen is None."""
    certify, metrics, classes = config.certify, config.stated_metrics, schema.classes
    threshold, needs = certify.threshold, {METRICS[name].needs for name in metrics}
    if threshold is None and config.dataset.holds_scores:
        threshold = USUAL_THRESHOLD
    needs_positive = threshold is not None or "a positive class" in needs
    if certify.costs and not fit_classes(certify.costs, len(classes)):
        raise InputError(
            say(
                "{certify.costs} needs a row for each true class and a column for each predicted one, in the order {}.",
                ", ".join(classes[:12]),
            ),
            "One more column may give the cost of abstaining.",
        )
    constants = {METRICS[name].constant for name in metrics}
    cap = certify.cap or (schema.target.cap if schema.target else None)
    return Scoring(
        metrics=metrics,
        confidence=confidence_after(certify.delta, certify.delta_mc),
        positive=find_positive(classes, certify.positive) if needs_positive else None,
        threshold=None if threshold == "auto" else threshold,
        abstain=certify.abstain,
        costs=certify.costs,
        cap=cap if "cap" in constants else None,
        tolerance=(certify.tolerance or cap) if "tolerance" in constants else None,
        is_reversed=config.dataset.scores_are_reversed,
        subgroups=tuple(subgroups),
        perturbation=in_words(certify, schema),
        baseline=config.dataset.baseline_column,
        grading=config.dataset.grading if classes == GRADES else None,
    )


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A predictor whose metrics are to be claimed."""

    name: str
    schema: DataSchema
    evaluation: Exact | Sampled  # its examples, and how it is run. Each claim fills in its own losses.
    decider: Callable[[Scoring], Function]  # gives the function from its outputs to decisions
    # Gives the PAC-Bayes bound for the name of a loss. It is None for a fixed predictor, which gets a hold-out bound.
    bound_for: Callable[[str], Bound] | None = None
    kl: float = 0.0
    log_union: float = 0.0
    has_raw_scores: bool = False  # its first output is a score, which is compared with the threshold exactly
    lists_classes_seen: bool = False  # its classes are those that its examples happen to have

    @property
    def examples(self) -> BoundSet:
        return self.evaluation.examples

    def outputs(self, seed: int, purpose: str, passes: int = 1) -> AnyArray:
        """Return a row of outputs for each example. A stochastic predictor draws one in each of the `passes`."""
        if isinstance(self.evaluation, Exact):
            return self.evaluation.function(self.examples.inputs)
        from pbb_cli.certify.monte_carlo import sample_passes  # which imports torch

        return sample_passes(self.evaluation, seed, purpose, passes)

    def with_outputs(self, examples: BoundSet) -> "Subject":
        """Return the subject on `examples` that hold its outputs in place of inputs, so that it is not run again."""
        return replace(self, evaluation=Exact(unchanged, examples=examples))

    def run_once(self) -> "Subject":
        """Return the subject with its outputs computed beforehand, if it is a fixed predictor."""
        if isinstance(self.evaluation, Sampled):
            return self
        outputs = self.evaluation.function(self.examples.inputs)
        return self.with_outputs(replace(self.examples, inputs=outputs))


def unchanged(outputs: AnyArray) -> AnyArray:
    return outputs


@dataclass(frozen=True)
class RequirementTest:
    """A requirement that the threshold was chosen to pass."""

    level: float  # the mean loss that must not be exceeded
    log_union: float = 0.0  # the test's δ is the metric's share of δ, times exp(−log_union)


@dataclass(frozen=True)
class Choice:
    """A scoring with its threshold, and the union bound that is due if that was chosen on the bound set."""

    scoring: Scoring
    log_union: float = 0.0  # added to every claim that is not a test
    tests: Mapping[str, RequirementTest] = field(default_factory=dict)  # by the name of the metric
    class_union: float | None = None  # for the classes' claims, if the threshold is on no grid


@dataclass(frozen=True)
class MetricLoss:
    """A metric's loss on one task. It takes decisions, as `Cases` holds them."""

    metric: Metric
    scoring: Scoring
    classes: tuple[str, ...]

    def __call__(self, decisions: AnyArray, labels: AnyArray) -> AnyArray:
        return bounded(self.unscaled, self.metric.scale(self.scoring))(decisions, labels)

    def unscaled(self, decisions: AnyArray, labels: AnyArray) -> AnyArray:
        return self.metric.loss(Cases(decisions, labels, self.scoring, self.classes))

    def counted(self, decisions: AnyArray, labels: AnyArray) -> AnyArray:
        """Return which cases the metric is a mean over."""
        if self.metric.among is None:
            return library_of(labels).ones_like(labels, dtype=bool)
        return self.metric.among(Cases(decisions, labels, self.scoring, self.classes))

    def of_outputs(self, decide: Function) -> Loss:
        """Return the loss of the outputs from which `decide` makes the decisions."""
        return Loss(
            self.metric.loss_name, _after(decide, self), self.metric.is_share and not self.metric.is_paired
        )


def _after(decide: Function, of_decisions: Formula) -> Formula:
    return lambda outputs, labels: of_decisions(decide(outputs), labels)


def metric_claims(subject: Subject, choice: Choice, *, per_class: bool | None) -> list[Claim]:
    """Return the claims about every metric: for the whole, for each subgroup and, if asked, for each class.

    With subgroups, half of δ is for the whole, and they share the other half. Given which subgroup each row is in, a
    subgroup's rows are independent draws from its own source, so δ may be divided by their number. A group of rows may
    span subgroups, and then that argument fails: so with groups, δ is divided by the most subgroups that there can be.
    The same goes for classes that were not known beforehand.

    With `per_class` None, the classes get claims if those need no draws.
    """
    subject = subject.run_once()
    claims, examples = whole_claims(subject, choice), subject.examples
    count = len(examples.subgroups) if examples.groups is None else MAX_SUBGROUPS
    for name, rows in examples.subgroups.items():
        part, untested = subject.with_outputs(examples.where(rows)), replace(choice, tests={})
        claims += [
            replace(claim, key=certificate_key(claim.key, name), among=2 * count * claim.among)
            for claim in _claims(part, untested)
        ]
    classes = subject.schema.classes
    if per_class is None:
        per_class = isinstance(subject.evaluation, Exact) and classes not in ((), GRADES)
    if per_class:  # they hold together with each other, and an abstention counts as an error
        error = MetricLoss(ERROR, choice.scoring, classes).of_outputs(subject.decider(choice.scoring))
        whole = _claim(
            subject, error, examples, replace(choice, log_union=choice.class_union or choice.log_union)
        )
        if subject.bound_for:  # the constants that suit the whole would not suit one class
            whole = replace(whole, bound=subject.bound_for("one class"))
        is_uncertain = subject.lists_classes_seen and examples.groups is not None
        among = max(len(classes), MAX_SUBGROUPS if is_uncertain else 0)
        claims += [replace(each, among=among) for each in for_each_class(whole, classes)]
    return claims


def whole_claims(subject: Subject, choice: Choice) -> list[Claim]:
    """Return a claim about all the examples for each metric, in order. A fixed `subject` must have been run once."""
    halves = 2 if subject.examples.subgroups else 1
    return [replace(claim, among=halves * claim.among) for claim in _claims(subject, choice)]


def _claims(subject: Subject, choice: Choice) -> list[Claim]:
    scoring, examples, claims = choice.scoring, subject.examples, []
    decide = subject.decider(scoring)
    for metric in scoring.stated:
        own = MetricLoss(metric, scoring, subject.schema.classes)
        if metric.is_among_decisions and subject.bound_for:
            claim = _ratio_claim(subject, own, decide, choice)
        else:
            # Given which units a fixed predictor picks, they are independent draws from the source of such units.
            decisions = decide(examples.inputs) if metric.is_among_decisions else examples.inputs[:0]
            counted = examples.where(own.counted(decisions, examples.labels)) if metric.among else examples
            claim = _claim(subject, own.of_outputs(decide), counted, choice, choice.tests.get(metric.name))
        claims.append(replace(claim, among=len(scoring.metrics)))
    return claims


def _stream_name(loss: str, choice: Choice) -> str:
    """Return the name of a claim's noise and checkpoint. It holds the threshold, since a tally depends on that."""
    threshold = choice.scoring.threshold
    return f"certify_{loss}" if threshold is None else f"certify_{loss}_at_{threshold}"


def _claim(
    subject: Subject, loss: Loss, examples: BoundSet, choice: Choice, test: RequirementTest | None = None
) -> Claim:
    is_binary, log_union = loss.is_binary and examples.groups is None, subject.log_union + choice.log_union
    stream_name = _stream_name(loss.name, choice)
    evaluation = replace(subject.evaluation, examples=examples, losses=[loss], name=stream_name)
    bound: Bound
    if examples.n < (MIN_EXAMPLES if subject.bound_for else 1):
        worst = Loss(loss.name, lambda _, labels: library_of(labels).ones_like(labels), is_binary=True)
        bound, evaluation = NoExamples(), Exact(unchanged, examples=subject.examples, losses=[worst])
    elif subject.bound_for:
        bound = subject.bound_for(loss.name)
    elif test:
        bound, log_union = TestedBound(test.level, is_binary), test.log_union
    elif loss.name == METRICS["error_increase"].loss_name and examples.groups is None:
        bound = PairedBound()
    else:
        bound = exact_bound(is_binary=is_binary)
    evidence = Evidence(evaluation, subject.kl, log_union, loss.name)
    return Claim(key=loss.name, predictor=subject.name, evidence=(evidence,), bound=bound)


def _ratio_claim(subject: Subject, own: MetricLoss, decide: Function, choice: Choice) -> Claim:
    """Return a claim on a ratio of two means, since a stochastic predictor picks other cases under each draw."""
    assert subject.bound_for
    name = own.metric.loss_name

    def picked_and_wrong(decisions: AnyArray, labels: AnyArray) -> AnyArray:
        return own.counted(decisions, labels) * own(decisions, labels)

    def not_picked_and_right(decisions: AnyArray, labels: AnyArray) -> AnyArray:
        return 1 - own.counted(decisions, labels) * (1 - own(decisions, labels))

    parts = [
        Loss(part.__name__, _after(decide, part), is_binary=True)
        for part in (picked_and_wrong, not_picked_and_right)
    ]
    evaluation = replace(subject.evaluation, losses=parts, name=_stream_name(name, choice))
    log_union, plain = subject.log_union + choice.log_union, subject.bound_for(name)
    return Claim(
        key=name,
        predictor=subject.name,
        evidence=tuple(Evidence(evaluation, subject.kl, log_union, part.name) for part in parts),
        bound=RatioBound(plain.log_ratio if isinstance(plain, SingleDrawBound) else None),
    )


def uncapped_means(subject: Subject, scoring: Scoring, seed: int) -> dict[str, float]:
    """Return the plain mean of each capped metric's errors, on the subject's examples and in each subgroup.

    No bound holds for it.
    """
    if not (capped := [metric for metric in scoring.stated if metric.constant == "cap"]):
        return {}
    examples, means = subject.examples, {}
    decisions = subject.decider(scoring)(subject.outputs(seed, "uncapped"))
    for metric in capped:
        errors = MetricLoss(metric, scoring, ()).unscaled(decisions, examples.labels)
        # A row with no prediction has no error to measure, and counts as the cap.
        errors = library_of(errors).nan_to_num(errors, nan=metric.scale(scoring)).clip(max=_LARGEST_ERROR)
        means[metric.name] = float(examples.unit_means(errors).mean())
        for name, rows in examples.subgroups.items():
            part = examples.where(rows)
            means[certificate_key(metric.name, name)] = float(part.unit_means(errors[rows]).mean())
    return means


def measured_metrics(decisions: AnyArray, examples: Examples, scoring: Scoring, schema: DataSchema) -> Risks:
    """Return the mean of each metric's loss, on test or validation examples. A metric with no cases is left out."""
    decided, risks = Examples(decisions, examples.labels, examples.groups), {}
    for metric in scoring.stated:
        own = MetricLoss(metric, scoring, schema.classes)
        if (counted := decided.where(own.counted(decisions, examples.labels))).n:
            risks[metric.loss_name] = mean_loss(own.of_outputs(unchanged), counted.inputs, counted)
    return risks
