"""A run's settings, epochs and result, under the names that every tracker shows."""

import json
from dataclasses import asdict

from pbb_cli.losses import CROSS_ENTROPY
from pbb_cli.report.summary import headline, summarise
from pbb_cli.runtime.history import Epoch
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import in_effect
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.trackers.base import Conclusion, Point, Settings


def name_of(folder: RunFolder) -> str:
    """With its parent's, since a folder's own name may be just a job's number or a time of day."""
    path = folder.path.resolve()
    return f"{path.parent.name}/{path.name}"


def settings_of(config: Config) -> Settings:
    """Those that have an effect on the run. A list or a null becomes its JSON."""
    return {
        key: value if isinstance(value, bool | int | float | str) else json.dumps(value, ensure_ascii=False)
        for key, value in in_effect(config).items()
    }


def points_of(epoch: Epoch) -> list[Point]:
    """One for each figure in its row of `history.csv`."""
    figures = {name: value for name, value in asdict(epoch).items() if name not in ("stage", "epoch")}
    return [Point(f"{epoch.stage}/{name}", epoch.epoch, value) for name, value in figures.items()]


def conclusion_of(result: Result) -> Conclusion:
    """The limits for classes and subgroups are only in the summary, since a tracker restricts a figure's name."""
    upper, lower = dict[str, float](), dict[str, float]()
    for name, limit in result.statement().overall.items():
        if limit.value is not None and limit.metric.higher_is_better:
            lower[f"certificate/{name}_at_least"] = limit.value
        elif limit.value is not None:
            upper[f"certificate/{name}_at_most"] = limit.value
    if result.certificate:
        lower["certificate/confidence"] = result.scoring.confidence
    if result.holdout:
        upper["holdout/error_at_most"] = result.holdout.value
        lower["holdout/confidence"] = result.holdout.confidence
    if entry := result.certificate.get(CROSS_ENTROPY.name):
        upper[f"certificate/{CROSS_ENTROPY.name}_at_most"] = entry.value
    return Conclusion(
        claim=headline(result),
        assumptions=result.assumptions if result.certificate else (),
        warnings=result.warnings,
        summary=summarise(result),
        upper_limits=upper,
        lower_limits=lower,
        measurements=_measurements(result),
    )


def _measurements(result: Result) -> dict[str, float]:
    found = {
        f"bound_set/{each.metric.name}": each.measured
        for each in result.statement().overall.values()
        if each.measured is not None
    }
    if result.certificate:
        term = result.main_certificate.main_term
        found |= {"bound_set/n": result.data.n_bound, "certificate/kl": term.kl}
    risks = {f"test/{predictor}": each for predictor, each in (result.test or {}).items()}
    if result.validation:
        risks |= {
            "validation/mean": result.validation.mean,
            "validation/stochastic": result.validation.stochastic,
        }
    return found | {f"{where}/{loss}": value for where, each in risks.items() for loss, value in each.items()}
