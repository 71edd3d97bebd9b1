"""Turns what `pbb assess` and `api.assess` are asked into the settings of an ordinary run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pbb_cli.bounds.certificate import total_delta
from pbb_cli.config.compose import Plan, keys_in, plan
from pbb_cli.config.overrides import spell
from pbb_cli.errors import InputError, Setting, say
from pbb_cli.metrics import find_metric, parse_requirement
from pbb_cli.store.run_folder import sha256_of

_OF_THE_DATA = ("prediction", "score", "probability", "direction", "correct", "baseline", "group", "by")
_OF_THE_CLAIM = ("positive", "threshold", "metrics", "require", "abstain", "costs", "cap", "tolerance")
# The setting that each flag of `pbb assess` stands for.
KEYS = {
    "label": "dataset.target",
    **{name: f"dataset.{name}" for name in _OF_THE_DATA},
    **{name: f"certify.{name}" for name in _OF_THE_CLAIM},
    **{name: f"method.{name}" for name in ("model_name", "model_file")},
}


def delta_of(confidence: float) -> float:
    if not 0 < confidence <= 1 - 1e-9:
        raise InputError(
            f"A confidence of {confidence:g} is out of range. Give one between 0 and 1, such as 0.95."
        )
    return total_delta(1.0, -float(confidence))


def _named_file(path: Path) -> dict[str, str]:
    """Return the settings that name a model's file. It is hashed, and never loaded."""
    if not path.is_file():
        raise InputError(
            say(
                "{} is no file. Name the one that holds the model's weights.",
                Setting("method.model_file", path),
            )
        )
    return {"method.model_file": path.name, "method.model_sha256": sha256_of(path)}


def plan_assessment(path: Path, asked: Mapping[str, Any], overrides: Sequence[str] = ()) -> Plan:
    """Return the plan of the run. `asked` may have a `confidence` and any of `KEYS`, and None leaves the default."""
    values = {key: asked.get(name) for name, key in KEYS.items()}
    metrics, require = asked["metrics"], list(map(str, asked["require"]))
    if isinstance(metrics, str):
        metrics = [name.strip() for name in metrics.split(",")]
    named = [*map(find_metric, metrics or ()), *(parse_requirement(text).metric for text in require)]
    has_units = asked["cap"] is not None or asked["tolerance"] is not None
    values |= {"dataset.path": path, "certify.metrics": metrics, "certify.require": require or None}
    if asked["model_file"] is not None:
        values |= _named_file(Path(asked["model_file"]))
    if has_units or any(metric.needs == "numbers" for metric in named):
        values["dataset.regression"] = True
    if asked["confidence"] is not None:  # nothing is drawn, so the bound gets both parts
        if any(key.startswith("certify.delta") for key in keys_in(overrides)):
            raise InputError(
                say("--confidence sets {certify.delta} and {certify.delta_mc}. Give one or the other.")
            )
        values |= dict.fromkeys(("certify.delta", "certify.delta_mc"), delta_of(asked["confidence"]) / 2)
    given = [spell(key, value) for key, value in values.items() if value is not None]
    for key in {*keys_in(overrides)} & {"method", *keys_in(given)}:
        raise InputError(
            say("{} is given twice, once as a KEY=VALUE setting. Remove that setting.", Setting(key))
        )
    planned = plan(["method=assess", *given, *overrides])
    planned.require_obeyed()
    return planned
