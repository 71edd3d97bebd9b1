"""Short names for the runs of a table: a job's number, or as much of a folder's path as tells it from the others."""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, takewhile
from pathlib import Path

from pbb_cli.store.collection import Run


class RunNames:
    def __init__(self, runs: Sequence[Run]) -> None:
        parents = [_path(run).parent.parts for run in runs]
        levels = zip(*parents, strict=False)
        self._shared_parts = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        self.are_jobs = all(run.job is not None for run in runs)

    def of(self, runs: Sequence[Run]) -> str:
        """Such as `0-2,5` for the jobs of one sweep, or `a/0-2 b/0-2 baseline`."""
        jobs: dict[Path, list[int]] = defaultdict(list)
        others = []
        for run in runs:
            path = Path(*_path(run).parts[self._shared_parts :])
            if run.job is None:
                others.append(path.as_posix())
            else:
                jobs[path.parent].append(run.job)
        return " ".join(
            [*((sweep / _ranges(numbers)).as_posix() for sweep, numbers in jobs.items()), *others]
        )

    def in_words(self, runs: Sequence[Run]) -> str:
        return f"{'job' if self.are_jobs else 'run'}{'s' if len(runs) > 1 else ''} {self.of(runs)}"


def _path(run: Run) -> Path:
    return Path(os.path.normpath(run.folder.path.absolute()))


def _ranges(numbers: Sequence[int]) -> str:
    """Consecutive numbers are at the same distance from their places in the sorted list."""
    stretches = (
        [number for _, number in stretch]
        for _, stretch in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in stretches)
