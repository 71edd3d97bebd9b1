"""What `verify` found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pbb_cli import __version__


@dataclass
class Verdict:
    established: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)
    tolerance: float = 1.0  # an empirical 0-1 risk understated by more than this would have been caught
    uncapped: dict[str, float] = field(default_factory=dict)  # the mean errors without a cap, measured again
    covers_graph: bool = False  # an export's model.onnx was shown to be the certified network
    retrained_in_vain: bool = False  # `--full` could neither confirm the prior nor show that it was altered

    @property
    def passed(self) -> bool:
        return not self.failures

    def check(self, fact: str, faults: Iterable[str]) -> bool:
        found = list(dict.fromkeys(faults))
        self.failures.extend(found)
        self.established.extend([] if found else [fact])
        return not found

    def found_different(self, part: str, environment: Mapping[str, str | int]) -> None:
        """For a part that is not as this version writes it. If the folder names another version, it may be honest."""
        version = environment.get("pbb", __version__)
        if version == __version__:
            self.failures.append(f"{part} is not what pbb {version} writes for this run.")
        else:
            self.open_questions.append(
                f"{part} can be trusted. It is not what this version writes; check it with pbb {version}."
            )
