"""What `verify` found."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Verdict:
    established: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)
    tolerance: float = 1.0  # an empirical 0-1 risk understated by more than this would have been caught

    @property
    def passed(self) -> bool:
        return not self.failures

    def check(self, fact: str, faults: Iterable[str]) -> bool:
        found = list(dict.fromkeys(faults))
        self.failures.extend(found)
        self.established.extend([] if found else [fact])
        return not found
