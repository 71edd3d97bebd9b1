"""What a certificate rests on and no program can check (V10)."""

from pbb_cli.data.split import Split
from pbb_cli.report.claims import NOT_PICKED
from pbb_cli.settings.methods import AssessConfig
from pbb_cli.settings.schema import Config, FixedModelConfig


def assumptions_of(config: Config, split: Split) -> tuple[str, ...]:
    units = split.train.noun
    independence = f"The training {units} are independent draws from the source on which the model is used."
    if split.bound_set.origins is not None:
        independence = (
            "The tasks are independent, and the new task comes from the environment of those that are not source "
            "tasks. α was fixed beforehand, and any likelihood ratio that was used is right."
        )
    unseen = "The prior's settings, and any preprocessing, were chosen without looking at the bound set."
    if isinstance(config.method, FixedModelConfig):
        unseen = "The settings, and any preprocessing, were chosen without looking at the bound set."
    if config.prior.choices > 1:
        unseen = (
            f"The prior is one of {config.prior.choices:,}, which the certificate pays for. They, and any "
            "preprocessing, were listed without looking at the bound set."
        )
    assumptions = [independence, unseen, NOT_PICKED]
    if isinstance(config.method, AssessConfig):
        assumptions = [independence.replace("training ", ""), NOT_PICKED]
    elif config.certify.has_given_constants:
        assumptions.append(
            "Any threshold, cap or cost that was given was chosen without looking at the bound set."
        )
    if config.dataset.set_aside and not config.dataset.set_aside_hash:
        assumptions.append(
            f"The {config.dataset.set_aside:,} {units} that are set aside are those that tuning saw: it had the "
            f"same data and the same dataset settings, with dataset.split_seed={config.dataset.split_seed}."
        )
    if period := split.period:
        assumptions.append(
            f"The rows are in the order of column {period.column}, from {period.first} to {period.last}. The claim "
            "is about that period, and covers no later one."
        )
    if config.dataset.binary:
        assumptions.append("The model is used only on examples of the classes in dataset.binary.")
    if config.prior.IS_INHERITED:
        assumptions.append(
            "The earlier run's own assumptions hold, and its examples are independent of these."
        )
    if config.prior.coincidences:
        assumptions.append(
            "Any example or group's name that the earlier run had too is equal only by chance."
        )
    return (
        *assumptions,
        *config.method.ASSUMPTIONS,
        *config.architecture.ASSUMPTIONS,
        *split.caveats.assumptions,
    )
