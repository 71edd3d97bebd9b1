"""What `verify` found."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pbb_cli import __version__
from pbb_cli.errors import Notice
from pbb_cli.runtime.environment import Environment, software
from pbb_cli.statement import Statement


@dataclass
class Verdict:
    """What `verify` found. `passed` says whether every check succeeded.

    `established`, `failures` and `open_questions` are lists of sentences that say what was shown, what was found to be
    wrong, and what could not be decided.
    """

    established: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)
    tolerance: float = 1.0  # an empirical 0-1 risk understated by more than this would have been caught
    uncapped: dict[str, float] = field(default_factory=dict)  # the mean errors without a cap, measured again
    # The conditions in pbb's own words, since those of the folder may have been altered.
    assumptions: Sequence[Notice] = ()
    warnings: Sequence[Notice] = ()
    covers_graph: bool = False  # an export's model.onnx was shown to be the certified network
    doubts_page: bool = False  # an export's page is not the one that its record gives
    retrained_in_vain: bool = False  # `--full` could neither confirm the prior nor show that it was altered

    @property
    def passed(self) -> bool:
        return not self.failures

    def check(self, fact: str, faults: Iterable[str]) -> bool:
        found = list(dict.fromkeys(faults))
        self.failures.extend(found)
        self.established.extend([] if found else [fact])
        return not found

    def found_different(self, part: str, made_with: Environment, *, only_in_words: bool = False) -> None:
        """Record a part that is not as this pbb writes it. That may be honest if another version wrote the folder.

        Words may change between any two checkouts, so those are held only to the very same source code.
        """
        version, here = made_with.get("pbb", __version__), software()
        if version == __version__ and (not only_in_words or made_with.get("source") == here["source"]):
            self.failures.append(f"{part} is not what pbb {version} writes for this run.")
        else:
            self.open_questions.append(
                f"{part} can be trusted. It is not what this pbb writes; check it with pbb {version}."
            )

    def check_conditions(
        self,
        stated: Statement,
        assumptions: Sequence[Notice],
        warnings: Sequence[Notice],
        made_with: Environment,
    ) -> None:
        """Check that a statement has these conditions, by their ids, and list them as not established."""
        due, has = (*assumptions, *warnings), (*stated.assumptions, *stated.warnings)
        # A page leaves remedies out, so none may hold a part of the warning itself.
        ids, facts = {each.id for each in has}, {each.text for each in due}
        texts = {str(each) for each in has if each.text in facts or not each.remedy}
        if reworded := [each for each in due if str(each) not in texts]:
            only_in_words = all(each.id in ids for each in reworded)
            self.found_different(
                "The list of assumptions and warnings", made_with, only_in_words=only_in_words
            )
        # A stalled stage is told from the history, so that warning is taken as it is stated.
        warned = {str(each): each for each in (*warnings, *stated.warnings)}
        self.assumptions, self.warnings = assumptions, list(warned.values())
        self.open_questions += [*map(str, assumptions), *(f"Warning: {text}" for text in warned)]

    def check_uncapped(
        self, stated: Mapping[str, float], fresh: dict[str, float], made_with: Environment, *, is_fixed: bool
    ) -> None:
        """Check the means without a cap. A stochastic predictor's comes from one pass, so it is given a wide margin."""
        self.uncapped = fresh
        for name, mean in fresh.items():
            if name not in stated:
                self.found_different(f"The uncapped mean of {name}", made_with)
            elif stated[name] < mean * (0.99 if is_fixed else 0.5):
                self.failures.append(
                    f"The uncapped mean of {name} is understated: measuring again gives {mean:.6g}."
                )
