"""Times this checkout beside an earlier commit, as whole commands on a CPU, and records what each certifies.

It needs git, Fashion-MNIST, MNIST, and `adult.data` in `$PBB_DATA/tables`.
"""

import compileall
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import ROOT
from benchmarks.commands import data
from benchmarks.timing import OUT, Figures, in_turns, made, measure, parser_for, pbb, run

_ENOUGH_SECONDS = 15
_TO_OUT = f"device=cpu hydra.run.dir={OUT}"
# The earlier commit trains each of these once, on Fashion-MNIST, and both certify those weights.
_CERTIFIED = {
    "fcn": "architecture=fcn",
    "cnn4": "architecture=cnn4 prior.epochs=5 train.epochs=1",
    # A whole certificate of cnn15 takes the release over ten minutes, so it has a tenth of the examples and the draws.
    "cnn15": "architecture=cnn15 dataset.limit=6000 prior.epochs=8 prior.batch_size=50 train.epochs=1",
    "Laplace fcn": "architecture=fcn distribution=laplace",
}
_FEWER_DRAWS = {"cnn15": "certify.draws=15000"}


def _checkout_of(commit: str) -> Path:
    if not (folder := Path(commit).absolute()).exists():
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        compileall.compile_dir(folder / "src", quiet=1)
    return folder


def _run_and_read(command: str, checkout: Path) -> Figures:
    figures = run(pbb(command), checkout=checkout)
    result = json.loads(Path(OUT, "result.json").read_text(encoding="utf-8"))
    certificate = result["certificate"]["zero_one"]
    figures |= {f"{stage}_seconds": seconds for stage, seconds in result["seconds"].items()}
    figures["certificate"] = certificate["value"]
    if (term := certificate.get("terms", [{}])[0]).get("monte_carlo"):
        figures |= {"empirical": term["empirical"], "slack": term["empirical_upper"] - term["empirical"]}
    return figures | {"command": f"pbb {command}"}


def _beside(commit: str, command: Callable[[], str]) -> Figures:
    checkouts = {"earlier": _checkout_of(commit), "now": ROOT}
    contenders = {name: partial(_run_and_read, command(), checkout) for name, checkout in checkouts.items()}
    return in_turns(contenders, enough_seconds=_ENOUGH_SECONDS)


def _certification(commit: str, network: str) -> str:
    training = (
        f"train dataset=fmnist {_CERTIFIED[network]} certify.enabled=false dataset.test_limit=0 {_TO_OUT}"
    )
    folder = made(f"{commit}-{network.replace(' ', '-')}", pbb(training), checkout=_checkout_of(commit))
    return f"certify {folder} {_FEWER_DRAWS.get(network, '')} {_TO_OUT}"


def _auto(file: str) -> str:
    return f"train method=auto dataset=table dataset.path={file} {_TO_OUT}"


def _adult(tables: Path) -> str:
    """Return the table's name here, so that the recorded command has no path of one machine."""
    return made("adult.data", ["-c", f"import shutil; shutil.copy({str(tables / 'adult.data')!r}, {OUT!r})"])


def main() -> int:
    parser = parser_for("versions", __doc__)
    parser.add_argument("--against", metavar="COMMIT", required=True)
    options = parser.parse_args()
    commit = options.against
    tables = Path(os.environ.get("PBB_DATA", ""), "tables").expanduser().absolute()
    commands: dict[str, Callable[[], str]] = {
        "train, the default run": lambda: f"train dataset=fmnist objective=quad {_TO_OUT}",
        "train, MNIST with a data-free prior": lambda: f"train dataset=mnist prior=random {_TO_OUT}",
        **{f"certify, {network}": partial(_certification, commit, network) for network in _CERTIFIED},
        "auto, adult": lambda: _auto(_adult(tables)),
        "auto, 20 columns of 200 categories": lambda: _auto(data("categories", 5000)),
        "assess, 1,000 rows": lambda: (
            f"assess {data('scored', 1000)} --label label --prediction prediction --out {OUT}"
        ),
    }
    rows = {name: partial(_beside, commit, command) for name, command in commands.items()}
    return measure(rows, options, earlier=commit)


if __name__ == "__main__":
    sys.exit(main())
