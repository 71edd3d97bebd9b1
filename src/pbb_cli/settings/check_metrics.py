"""Refuses metrics, thresholds and regression settings that do not go together."""

from pbb_cli.errors import InputError, Setting, say
from pbb_cli.metrics import AIMS, METRICS, find_metric
from pbb_cli.settings.methods import AssessConfig, BackpropConfig, NetworkPosteriorConfig
from pbb_cli.settings.schema import CertifyConfig, Config, FixedModelConfig

_FOR_NUMBERS = ", ".join(name for name, metric in METRICS.items() if metric.needs == "numbers")
_MAKE_REGRESSION = say("Set {dataset.regression=true}.")


def check_metrics(config: Config) -> None:
    certify, method = config.certify, config.method
    if config.dataset.regression and config.dataset.baseline_column is not None:
        raise InputError(say("{dataset.baseline} compares error rates, and this is a regression. Remove it."))
    for name in config.stated_metrics:
        is_for_numbers = find_metric(name).needs == "numbers"
        if is_for_numbers and not config.dataset.regression:
            raise InputError(f"The metric {name} is for a numeric target.", _MAKE_REGRESSION)
        if config.dataset.regression and not is_for_numbers:
            raise InputError(f"The metric {name} is for classes. In regression, choose from {_FOR_NUMBERS}.")
    if config.dataset.regression:
        _check_regression(config)
    else:
        _check_classification(certify, config.stated_metrics)
    if isinstance(method, AssessConfig) != config.dataset.HOLDS_PREDICTIONS:
        raise InputError("method=assess and dataset=predictions go together. `pbb assess` sets both.")
    if "error_increase" in config.stated_metrics and config.dataset.baseline_column is None:
        raise InputError(
            "The metric error_increase compares two models' predictions, in `pbb assess`.",
            say("Name the other model's column with {dataset.baseline}."),
        )
    if any(each.is_for_each for each in certify.requirements) and vars(config.dataset).get("by") is None:
        raise InputError(
            "A requirement on each subgroup needs subgroups, which `pbb assess` has.",
            say("Name their column with {dataset.by}."),
        )
    if config.dataset.HOLDS_PREDICTIONS:
        _check_assessment(config)
    else:
        _check_own_decisions(certify, config.stated_metrics)
    if not config.certifies_error_alone and not isinstance(method, NetworkPosteriorConfig | FixedModelConfig):
        raise InputError(
            f"method={method.name} does not certify other metrics than the error rate, or take a threshold. "
            "Use method=auto or method=backprop."
        )
    if certify.require and not (config.has_bound and certify.enabled):
        raise InputError("A requirement needs a certificate, and this run would have none. Remove it.")


def _check_regression(config: Config) -> None:
    certify, dataset = config.certify, config.dataset
    if not isinstance(config.method, BackpropConfig | FixedModelConfig):
        raise InputError(
            f"method={config.method.name} predicts classes only. For regression, use method=auto or method=backprop."
        )
    if not dataset.HOLDS_NUMBERS:
        raise InputError(
            f"dataset={dataset.name} has classes. For regression, use dataset=table or dataset=arrays."
        )
    for_classes = {
        "dataset.classes": dataset.classes is not None,
        "dataset.binary": dataset.binary is not False,
        "dataset.family": dataset.family is not None,
        "prior.sigma": config.prior.sigma == "auto",
        "train.class_weights": config.train.class_weights is not None,
        "certify.per_class": certify.per_class,
        "certify.positive": certify.positive is not None,
        "certify.threshold": certify.threshold is not None,
        "certify.abstain": certify.abstain is not None,
        "certify.costs": certify.costs is not None,
    }
    for key, is_set in for_classes.items():
        if is_set:
            setting = Setting(key, "auto") if key == "prior.sigma" else Setting(key)
            raise InputError(say("{} is for classes, and this is a regression. Remove it.", setting))
    if "within" in config.stated_metrics and not (certify.tolerance or certify.cap):
        raise InputError(
            "The metric within needs a tolerance, in the target's units.", say("Set {certify.tolerance}.")
        )


def _check_classification(certify: CertifyConfig, metrics: tuple[str, ...]) -> None:
    if certify.cap or certify.tolerance:
        raise InputError(
            say("{certify.cap} and {certify.tolerance} are for a numeric target."), _MAKE_REGRESSION
        )
    if "cost" in metrics and certify.costs is None:
        raise InputError(
            "The metric cost needs a matrix.",
            say("Give it a row for each true class, as in {certify.costs=[[0,1],[5,0]]}."),
        )
    if certify.costs is not None:
        costs = [cost for row in certify.costs for cost in row]
        if not (costs and min(costs) >= 0 and max(costs) > 0):
            raise InputError(
                say("{certify.costs} must have no negative cost, and at least one that is above 0.")
            )
    if certify.threshold == "auto" and not (certify.require or {*AIMS} & {*metrics}):
        raise InputError(
            "An automatic threshold needs an aim.",
            say("Give {certify.require} one such as 'recall>=0.9', or list error or cost among the metrics."),
        )


def _check_assessment(config: Config) -> None:
    certify, dataset = config.certify, config.dataset
    if dataset.holds_probabilities and (dataset.holds_scores or certify.abstain is None):
        raise InputError(
            say(
                "{dataset.probability} goes with {dataset.prediction} and {certify.abstain}. Set both, or remove it."
            )
        )
    if not dataset.holds_scores and certify.threshold is not None:
        raise InputError(say("{certify.threshold} needs scores. Give them with {dataset.score}."))
    if certify.abstain is not None and not (dataset.holds_scores or dataset.holds_probabilities):
        raise InputError(
            say("{certify.abstain} needs scores. Give them with {dataset.score}."),
            say("Or give the probability of each prediction with {dataset.probability}."),
        )
    if config.dataset.regression and not certify.cap and config.stated_metrics != ("within",):
        raise InputError(
            "A limit on a mean error needs a cap: the most that one error can count for, in the target's units.",
            say("Set {certify.cap}, without looking at these rows."),
        )


def _check_own_decisions(certify: CertifyConfig, metrics: tuple[str, ...]) -> None:
    """Check a model that pbb trains. Another model's scores may have any scale, and it may abstain by itself."""
    if isinstance(certify.threshold, float) and not 0 < certify.threshold < 1:
        threshold = Setting("certify.threshold", certify.threshold)
        raise InputError(say("{} is no probability. Give one between 0 and 1.", threshold))
    if "coverage" in metrics and certify.abstain is None:
        raise InputError(
            "The metric coverage needs a model that may abstain.", say("Set {certify.abstain}, such as 0.8.")
        )
