"""What a certificate rests on and no program can check (V10)."""

from collections.abc import Iterator

from pbb_cli.data.split import Split
from pbb_cli.errors import Notice
from pbb_cli.settings.methods import AssessConfig
from pbb_cli.settings.schema import Config, FixedModelConfig

NOT_PICKED = Notice("not_picked", "This model was not picked from several by comparing their certificates.")


def assumptions_of(config: Config, split: Split) -> tuple[Notice, ...]:
    own = (*config.method.ASSUMPTIONS, *config.architecture.ASSUMPTIONS, *split.caveats.assumptions)
    return (_independence(config, split), *_about_the_settings(config, split), *own)


def _independence(config: Config, split: Split) -> Notice:
    if split.bound_set.origins is not None:
        return Notice(
            "independent_tasks",
            "The tasks are independent, and the new task comes from the environment of those that are not source "
            "tasks. α was fixed beforehand, and any likelihood ratio that was used is right.",
        )
    units = split.train.noun if isinstance(config.method, AssessConfig) else f"training {split.train.noun}"
    return Notice(
        "independent", f"The {units} are independent draws from the source on which the model is used."
    )


def _about_the_settings(config: Config, split: Split) -> Iterator[Notice]:
    dataset, trains = config.dataset, not isinstance(config.method, AssessConfig)
    if config.prior.choices > 1:
        yield Notice(
            "priors_listed",
            f"The prior is one of {config.prior.choices:,}, which the certificate pays for. They, and any "
            "preprocessing, were listed without looking at the bound set.",
        )
    elif trains:
        what = "settings" if isinstance(config.method, FixedModelConfig) else "prior's settings"
        yield Notice(
            "settings_unseen",
            f"The {what}, and any preprocessing, were chosen without looking at the bound set.",
        )
    yield NOT_PICKED
    if trains and config.certify.has_given_constants:
        yield Notice(
            "constants_unseen",
            "Any threshold, cap or cost that was given was chosen without looking at the bound set.",
        )
    if dataset.set_aside and not dataset.set_aside_hash:
        yield Notice(
            "set_aside",
            f"The {dataset.set_aside:,} {split.train.noun} that are set aside are those that tuning saw: it had the "
            f"same data and the same dataset settings, with dataset.split_seed={dataset.split_seed}.",
        )
    if period := split.period:
        yield Notice(
            "period",
            f"The rows are in the order of column {period.column}, from {period.first} to {period.last}. The claim "
            "is about that period, and covers no later one.",
        )
    if dataset.binary:
        yield Notice("binary", "The model is used only on examples of the classes in dataset.binary.")
    if config.prior.IS_INHERITED:
        yield Notice(
            "earlier_run",
            "The earlier run's own assumptions hold, and its examples are independent of these.",
        )
    if config.prior.coincidences:
        yield Notice(
            "coincidences",
            "Any example or group's name that the earlier run had too is equal only by chance.",
        )
