"""What a command found, for a pipeline: whether the requirements are met, and the object that `--json` prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pbb_cli.losses.guarantees import Guarantee
from pbb_cli.losses.scoring import Scoring
from pbb_cli.report.claims import predictor_sha256
from pbb_cli.report.classes import ClassNames, class_names_of
from pbb_cli.report.metrics import limit_text, why_unproved
from pbb_cli.settings.metrics import CAPPED_METRICS, Metric, Requirement, parse_requirement
from pbb_cli.store.export_folder import Export
from pbb_cli.store.result import Result


@dataclass(frozen=True, kw_only=True)
class Outcome:
    folder: Path
    sha256: str  # of the predictor
    scoring: Scoring | None  # None if nothing was certified
    classes: Sequence[str]
    class_names: ClassNames
    guarantees: Sequence[Guarantee]
    requirements: Sequence[Requirement]
    warnings: Sequence[str]
    assumptions: Sequence[str]

    @classmethod
    def of_run(cls, folder: Path, result: Result, requirements: Sequence[Requirement] = ()) -> "Outcome":
        """With the requirements that the run was made with, unless others are given."""
        return cls(
            folder=folder,
            sha256=predictor_sha256(result),
            scoring=result.stated_scoring if result.certificate else None,
            classes=result.data.classes,
            class_names=class_names_of(result),
            guarantees=result.guarantees,
            requirements=requirements or _stored_requirements(result),
            warnings=result.warnings,
            assumptions=result.assumptions if result.certificate else (),
        )

    @classmethod
    def of_export(
        cls, folder: Path, record: Export, result: Result | None, requirements: Sequence[Requirement] = ()
    ) -> "Outcome":
        return cls(
            folder=folder,
            sha256=record.files[record.deployed],
            scoring=record.stated_scoring,
            classes=record.form.classes,
            class_names=class_names_of(result),
            guarantees=record.guarantees,
            requirements=requirements or (_stored_requirements(result) if result else ()),
            warnings=record.warnings,
            assumptions=record.assumptions,
        )

    @property
    def _of_the_whole(self) -> dict[str, Guarantee]:
        return {each.metric.name: each for each in self.guarantees if each.subgroup is None}

    @property
    def limits(self) -> dict[str, float | None]:
        return {name: each.limit for name, each in self._of_the_whole.items()}

    def is_met(self, requirement: Requirement) -> bool:
        is_limited = requirement.is_met_by(self.limits.get(requirement.metric.name))
        return is_limited and not (self._is_empty(requirement) or self._is_broken_uncapped(requirement))

    def _is_broken_uncapped(self, requirement: Requirement) -> bool:
        uncapped = self._of_the_whole[requirement.metric.name].uncapped
        return uncapped is not None and not requirement.is_met_by(uncapped)

    def _is_empty(self, requirement: Requirement) -> bool:
        """Whether the cap alone would meet it, whatever the model did."""
        metric = requirement.metric
        if not (self.scoring and self.scoring.cap and metric.name in CAPPED_METRICS):
            return False
        return requirement.value >= self.scoring.scale(metric.name)

    def _claim(self, guarantee: Guarantee) -> dict[str, Any]:
        claim: dict[str, Any] = {
            "at_least" if guarantee.metric.higher_is_better else "at_most": guarantee.limit
        }
        if self._is_among_answers(guarantee.metric):
            claim["among"] = "answers"
        return claim if guarantee.limit is not None else claim | {"reason": why_unproved(guarantee)}

    def _is_among_answers(self, metric: Metric) -> bool:
        return bool(self.scoring and self.scoring.may_abstain and metric.name == "error")

    @property
    def passed(self) -> bool:
        return all(map(self.is_met, self.requirements))

    def verdict_on(self, requirement: Requirement) -> str:
        metric = requirement.metric
        guarantee = self._of_the_whole.get(metric.name)
        if guarantee is None:
            reason = f"it was not certified. Run `pbb certify` with --require '{requirement}'"
        elif guarantee.limit is None:
            reason = why_unproved(guarantee)
        elif self._is_empty(requirement):
            reason = "with errors capped so low, any model would meet it. Use a larger cap"
        else:
            reason = f"the limit is {limit_text(metric, guarantee.limit)}"
            if self._is_among_answers(metric):
                reason += ", among the cases that the model answers"
            if guarantee.uncapped is not None and self._is_broken_uncapped(requirement):
                reason += f", and the mean without the cap is {limit_text(metric, guarantee.uncapped)}"
        return (
            f"The requirement {requirement} is {'met' if self.is_met(requirement) else 'not met'}: {reason}."
        )

    def unmet(self) -> list[str]:
        return [self.verdict_on(each) for each in self.requirements if not self.is_met(each)]

    def as_json(self) -> dict[str, Any]:
        subgroups: dict[str, dict[str, Any]] = {}
        for each in self.guarantees:
            if each.subgroup is not None:
                subgroups.setdefault(each.subgroup, {})[each.metric.name] = self._claim(each)
        rule = {
            key: getattr(self.scoring, key, None)
            for key in ("positive", "threshold", "abstain", "costs", "cap", "tolerance")
        }
        return {
            "folder": str(self.folder.absolute()),
            "sha256": self.sha256,
            "confidence": self.scoring.confidence if self.scoring else None,
            "passed": self.passed,
            "claims": {name: self._claim(each) for name, each in self._of_the_whole.items()},
            "measured": {name: each.measured for name, each in self._of_the_whole.items()},
            "uncapped": {
                name: each.uncapped for name, each in self._of_the_whole.items() if each.uncapped is not None
            },
            "subgroups": subgroups,
            "classes": list(self.classes),
            "class_names": dict(self.class_names),
            **rule,
            "is_reversed": bool(self.scoring and self.scoring.is_reversed),
            "requirements": {str(each): self.is_met(each) for each in self.requirements},
            "warnings": list(self.warnings),
            "assumptions": list(self.assumptions),
        }


def _stored_requirements(result: Result) -> list[Requirement]:
    stored = result.config["certify"].get("require")
    return [parse_requirement(str(text)) for text in stored] if isinstance(stored, list) else []
