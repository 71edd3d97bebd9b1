"""Times every command at a usual size and at ten times that, beside the API and a script of plain library calls.

Each is a whole process on the CPU, with its imports and its reading of files.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks.timing import OUT, Figures, call, in_turns, made, measure, parser_for, pbb, run

_SEED, _NEW_SEED = 20, 21  # of the data that a model learns from, and of the data that it is then used on
_ENOUGH_SECONDS = 3
# The posterior's epoch is on all the examples, so it counts as two of the prior's, which are on half of them.
_EPOCHS, _NETWORK = 10, "dataset=arrays prior.epochs=8 train.epochs=1 device=cpu"
_AUTO = "method=auto dataset=table dataset.target=label device=cpu"
_JOBS = _TRIALS = 3


@dataclass(frozen=True)
class Row:
    """Python's arguments for the command and for the plain script, and a statement that uses `api`."""

    command: Sequence[str]
    api: str = ""
    plain: Sequence[str] = ()
    status: int = 0
    until: str = ""

    def measure(self) -> Figures:
        contenders = {"command": partial(run, self.command, status=self.status, until=self.until)}
        if self.api:
            contenders["api"] = partial(run, ["-c", f"from pbb_cli import api; {self.api}"])
        if self.plain:
            contenders["plain"] = partial(run, self.plain)
        return in_turns(contenders, enough_seconds=_ENOUGH_SECONDS)


def data(kind: str, size: int, seed: int = _SEED) -> str:
    """Return the name of the input that the function `kind` of `inputs.py` makes."""
    suffix = {"images": ".npz", "pixels": ".npy", "study": ""}.get(kind, ".csv")
    return made(f"{kind}-{size}-{seed}{suffix}", call(f"inputs.{kind}", size, seed))


def _training(settings: str, file: str, plain: Sequence[str]) -> Row:
    settings = f"{settings} dataset.path={file}"
    pairs = (setting.split("=") for setting in settings.split())
    as_dictionary = {key: int(value) if value.isdigit() else value for key, value in pairs}
    return Row(
        pbb(f"train {settings} hydra.run.dir={OUT}"), f"api.train({as_dictionary}, folder={OUT!r})", plain
    )


def train_network(size: int) -> Row:
    file = data("images", size)
    return _training(_NETWORK, file, call("plain.train_network", file, _EPOCHS))


def train_auto(size: int) -> Row:
    file = data("customers", size)
    return _training(_AUTO, file, call("plain.train_boosting", file))


def train_text(size: int) -> Row:
    file = data("tickets", size)
    return _training(_AUTO, file, call("plain.train_text", file))


def train_stumps(size: int) -> Row:
    file = data("customers", size)
    return _training(_AUTO.replace("auto", "boosting"), file, call("plain.train_boosting", file))


def _run_of(training: Callable[[int], Row], size: int = 5000) -> str:
    return made(f"{training.__name__}-{size}", training(size).command)


def _plain_model_of(training: Callable[[int], Row]) -> str:
    return made(f"{training.__name__}-plain", training(5000).plain)


def certify(size: int, settings: str = "") -> Row:
    return Row(pbb(f"certify {_run_of(train_network, size)} {settings} hydra.run.dir={OUT}"))


def certify_mean(size: int) -> Row:
    return certify(size, f"certify.predictor=mean certify.unlabelled={data('pixels', size, _NEW_SEED)}")


def resume(size: int) -> Row:
    """Return a row that finishes a run which has its weights, and no result yet."""
    copy = f"shutil.copytree({_run_of(train_network, size)!r}, {OUT!r}, ignore=lambda *_: ['result.json'])"
    return Row(
        ["-c", f"import shutil; from pbb_cli.cli.main import main; {copy}; exit(main(['resume', {OUT!r}]))"]
    )


def verify(size: int) -> Row:
    folder = _run_of(train_network, size)
    return Row(pbb(f"verify {folder}"), f"assert api.load({folder!r}).verify().passed")


def export(size: int) -> Row:
    folder = _run_of(train_network, size)
    return Row(pbb(f"export {folder} --out {OUT}"), f"api.load({folder!r}).export({OUT!r})")


def predict(training: Callable[[int], Row], kind: str, plain: str, size: int) -> Row:
    folder, file = _run_of(training), data(kind, size, _NEW_SEED)
    return Row(
        pbb(f"predict {folder} {file} --out {OUT}.csv"),
        f"api.load({folder!r}).predict({file!r})",
        call(plain, _plain_model_of(training), file),
    )


def exported_script(training: Callable[[int], Row], kind: str, plain: str, size: int) -> Row:
    folder, file = _run_of(training), data(kind, size, _NEW_SEED)
    exported = made(f"{folder}-export", pbb(f"export {folder} --out {OUT}"))
    return Row(
        [f"{exported}/predict.py", file],
        f"api.load_export({exported!r}).predict({file!r})",
        call(plain, _plain_model_of(training), file),
    )


def check(size: int) -> Row:
    folder, file = _run_of(train_auto), data("customers", size, _NEW_SEED)
    plain = call("plain.check_boosting", _plain_model_of(train_auto), file)
    return Row(pbb(f"check {folder} {file}"), plain=plain)


def assess(kind: str, flags: str, arguments: str, plain: str, size: int) -> Row:
    file = data(kind, size)
    return Row(
        pbb(f"assess {file} --label label {flags} --out {OUT}"),
        f"import pandas; rows = pandas.read_csv({file!r}); api.assess(rows.label, {arguments}, folder={OUT!r})",
        call(plain, file),
    )


def table(size: int) -> Row:
    return Row(pbb(f"table {data('study', size)}"), plain=call("plain.table", data("study", size)))


def report(size: int) -> Row:
    return Row(
        pbb(f"report {data('study', size)} --out {OUT}.html"), plain=call("plain.report", data("study", size))
    )


def tune(size: int) -> Row:
    file, search = data("images", size), f"prior.lr=tag(log,interval(1e-4,1e-2)) tune.trials={_TRIALS}"
    command = pbb(f"tune {_NETWORK} dataset.path={file} {search} hydra.run.dir={OUT}")
    return Row(command, plain=call("plain.tune", file, _EPOCHS, _TRIALS))


def sweep(size: int) -> Row:
    file = data("images", size)
    command = pbb(f"train -m {_NETWORK} dataset.path={file} seed=range(0,{_JOBS}) hydra.sweep.dir={OUT}")
    return Row(command, plain=call("plain.sweep", file, _EPOCHS, _JOBS))


def _starting(swept: str) -> Row:
    return Row(pbb(f"train -m {swept} hydra.sweep.dir={OUT}"), until="Starting job")


def start_of_seeds(size: int) -> Row:
    return _starting(f"dataset=digits seed=range(0,{size})")


def start_of_groups(size: int) -> Row:
    ten_networks = "architecture=fcn,cnn4,cnn9,cnn13,cnn15 distribution=gaussian,laplace"
    ten_trainings = "objective=quad,lambda,classic,bbb,kl prior=random,learnt"
    rest = {100: "dataset=digits", 1000: "optimizer=sgd,adam,muon,sgld,suzuki dataset=digits,synthetic"}[size]
    return _starting(f"{ten_networks} {ten_trainings} {rest}")


def bound(size: int) -> Row:
    return Row(
        pbb(f"bound --empirical 0.05 --n {size} --fixed"),
        f"api.compare(api.Facts(q=0.05, n={size}, delta=0.035, constants={{}}, fixed=True, zero_one=True))",
        call("plain.limit", size // 20, size),
    )


def plan(size: int) -> Row:
    """Return a row whose answer is about `size` examples."""
    wanted = round(0.05 + 0.6 / size**0.5, 4)
    return Row(pbb(f"plan --error 0.05 --limit {wanted}"), plain=call("plain.plan", 0.05, wanted))


def read_table(size: int) -> Row:
    file = data("customers", size, _NEW_SEED)
    return Row(pbb(f"data table dataset.path={file} dataset.target=label"), plain=call("plain.read", file))


_OF_NETWORK = (train_network, "pixels", "plain.predict_network")
_OF_AUTO = (train_auto, "customers", "plain.predict_boosting")
_PREDICTIONS = ("--prediction prediction", "rows.prediction")
_GROUPS = ("--prediction prediction --group patient", "rows.prediction, groups=rows.patient")
_THRESHOLD = (
    "--score score --threshold auto --metrics recall,precision --require recall>=0.9",
    "scores=rows.score, threshold='auto', metrics=['recall', 'precision'], require=['recall>=0.9']",
)
_BASELINE = ("--prediction prediction --baseline old", "rows.prediction, baseline=rows.old")
_SUBGROUPS = (
    "--score score --threshold auto --by region --require-each recall>=0.9",
    "scores=rows.score, threshold='auto', by=rows.region, require_each='recall>=0.9'",
)
_LOG = ("--prediction prediction --group prompt", "rows.prediction, groups=rows.prompt")
# Each has a name, in which {} stands for the size, then the usual size, and the function that gives its row.
_CASES: tuple[tuple[str, int, Callable[[int], Row]], ...] = (
    ("train, a network, {} images", 5000, train_network),
    ("train, auto, {} rows", 5000, train_auto),
    ("train, auto, {} texts", 5000, train_text),
    ("train, boosting, {} rows", 5000, train_stumps),
    ("certify, {} images", 5000, certify),
    ("certify, the mean, {} images", 5000, certify_mean),
    ("certify, under noise, {} images", 5000, partial(certify, settings="certify.noise=10")),
    ("resume, {} images", 5000, resume),
    ("verify, {} images", 5000, verify),
    ("export, {} images", 5000, export),
    ("predict, a network, {} images", 5000, partial(predict, *_OF_NETWORK)),
    ("predict, auto, {} rows", 50_000, partial(predict, *_OF_AUTO)),
    ("predict, auto, {} texts", 50_000, partial(predict, train_text, "tickets", "plain.predict_text")),
    ("predict.py, a network, {} images", 5000, partial(exported_script, *_OF_NETWORK)),
    ("predict.py, auto, {} rows", 50_000, partial(exported_script, *_OF_AUTO)),
    ("check, auto, {} rows", 50_000, check),
    (
        "assess, 10 mixed columns, {} rows",
        100_000,
        partial(assess, "scored_mixed", *_PREDICTIONS, "plain.assess"),
    ),
    (
        "assess, 25 numeric columns, {} rows",
        100_000,
        partial(assess, "scored_numeric", *_PREDICTIONS, "plain.assess"),
    ),
    (
        "assess, groups of 4, {} rows",
        100_000,
        partial(assess, "scored_groups", *_GROUPS, "plain.assess_groups"),
    ),
    (
        "assess, a threshold, {} rows",
        100_000,
        partial(assess, "scored", *_THRESHOLD, "plain.assess_threshold"),
    ),
    (
        "assess, a baseline, {} rows",
        100_000,
        partial(assess, "two_models", *_BASELINE, "plain.assess_baseline"),
    ),
    (
        "assess, each subgroup, {} rows",
        100_000,
        partial(assess, "scored", *_SUBGROUPS, "plain.assess_subgroups"),
    ),
    ("assess, free answers, {} rows", 100_000, partial(assess, "answers", *_LOG, "plain.assess_groups")),
    ("table, {} runs", 48, table),
    ("report, {} runs", 48, report),
    (f"tune, {_TRIALS} trials, {{}} images", 2000, tune),
    (f"sweep, {_JOBS} jobs, {{}} images", 2000, sweep),
    ("sweep, until the first of {} seeds", 100, start_of_seeds),
    ("sweep, until the first of {} choices of groups", 100, start_of_groups),
    ("bound, {} examples", 10_000, bound),
    ("plan, about {} examples", 10_000, plan),
    ("data, a table, {} rows", 50_000, read_table),
)


def _measure_case(row_for: Callable[[int], Row], size: int) -> Figures:
    return row_for(size).measure()


def main() -> int:
    rows: dict[str, Callable[[], Figures]] = {
        name.format(f"{size:,}"): partial(_measure_case, row_for, size)
        for name, usual, row_for in _CASES
        for size in (usual, 10 * usual)
    }
    rows["help"] = Row(pbb("--help")).measure
    rows["a misspelt key"] = Row(pbb("train objectve=quad"), status=2).measure
    return measure(rows, parser_for("commands", __doc__).parse_args())


if __name__ == "__main__":
    sys.exit(main())
