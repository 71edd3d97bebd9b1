"""The files of one export. Nothing here imports torch."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pbb_cli.data.schema import DataSchema
from pbb_cli.errors import InputError
from pbb_cli.metrics import Scoring, parse_requirement
from pbb_cli.runtime.atomic import PARTIAL_FILES
from pbb_cli.standalone import ENCODER, TOKENIZER
from pbb_cli.statement import MODEL, PredictorId, Statement, limits_of
from pbb_cli.store import migrate
from pbb_cli.store.documents import read_document
from pbb_cli.store.folders import LOCK, locked
from pbb_cli.store.result import Result, StoredCertificate, as_counts, notices
from pbb_cli.store.run_folder import CONFIG, RESULT, RunFolder, sha256_of

MANIFEST, TENSORS, GRAPH = "export.json", "model.safetensors", "model.onnx"
PAGE, SCRIPT, EXAMPLES = "certificate.html", "predict.py", "examples.json"
COMPANIONS = (PAGE, SCRIPT, EXAMPLES)
NETWORK_FILES = (TENSORS, GRAPH, ENCODER, TOKENIZER)
_ENTRIES = ("run", *NETWORK_FILES, *COMPANIONS, MANIFEST)
DEFAULT_NAME = "export"  # inside its run's folder


@dataclass(frozen=True)
class Export:
    """The record of an export, with every field of `export.json`."""

    predictor: str
    claim: str
    certificate: StoredCertificate  # that of the first metric
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    files: dict[str, str]  # that hold the network, with their SHA-256
    source: dict[str, str]  # the hashes of the run's data, split and weights
    input: str
    output: str
    form: DataSchema
    layers: dict[str, str]  # in order; their tensors in model.safetensors start with these names
    scoring: Scoring
    metrics: dict[str, StoredCertificate]  # by the name of the loss
    uncapped: dict[str, float] = field(default_factory=dict)  # as in a result
    classes: dict[str, StoredCertificate] = field(default_factory=dict)  # they hold together
    assumption_ids: tuple[str, ...] = ()
    warning_ids: tuple[str, ...] = ()
    warning_remedies: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()  # that it was exported with, in place of its run's
    companions: dict[str, str] = field(default_factory=dict)  # the other files, with their SHA-256
    created: str | None = None
    folder: str = DEFAULT_NAME  # its name when it was written, which the page gives
    environment: dict[str, str | int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.predictor not in ("draw", "prior", "mean", "vote", MODEL):
            raise ValueError("it names an unknown predictor")
        are_known = self.files.keys() <= set(NETWORK_FILES) and self.companions.keys() <= set(COMPANIONS)
        if not (are_known and TENSORS in self.files and self.metrics):
            raise ValueError("it names an unknown file, or no network or certificate")
        if self.form.encoder and not {ENCODER, TOKENIZER} <= self.files.keys():
            raise ValueError("it lists no encoder")
        for certificate in (*self.classes.values(), *self.metrics.values()):
            certificate.check_range()
        self.scoring.check_fits(self.form.classes, has_raw_scores=False)
        if self.certificate != limits_of(self.metrics, self.scoring, self.uncapped)[0].certificate:
            raise ValueError("its certificate is not that of its first metric")

    def statement(self, run: Result | None, folder: Path = Path()) -> Statement:
        """Return what the export claims. Without the result of its `run`, less is known of the data."""
        return Statement(
            folder=folder,
            predictor=PredictorId(self.deployed, self.files[self.deployed]),
            population=run.population if run else migrate.population_of(self),
            scoring=self.scoring,
            limits=limits_of(self.metrics, self.scoring, self.uncapped),
            by_class=self.classes,
            requirements=list(map(parse_requirement, self.requirements)) or (run.requirements if run else ()),
            assumptions=notices(self.assumption_ids, self.assumptions),
            warnings=notices(self.warning_ids, self.warnings, self.warning_remedies),
        )

    def as_json(self) -> dict[str, Any]:
        if not (self.predictor == "prior" and self.scoring.is_plain):
            return asdict(self)
        return asdict(self) | {
            "certificate": as_counts(self.certificate),
            "metrics": {key: as_counts(each) for key, each in self.metrics.items()},
            "classes": {label: as_counts(each) for label, each in self.classes.items()},
        }

    @property
    def deployed(self) -> str:
        """The file that most programs will run."""
        return GRAPH if GRAPH in self.files else TENSORS

    @property
    def flaw(self) -> str | None:
        """Why its certificate does not hold, if that is known."""
        return migrate.flaw_of(self)


class ExportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.run = RunFolder(path / "run")  # what `pbb verify` needs of the run
        self.unfinished = path / ".unfinished-export"  # which is there only while a new export is written

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).exists()

    def read(self) -> Export:
        return read_document(self.path / MANIFEST, Export, migrate.export)

    def changed_files(self, hashes: dict[str, str]) -> Iterator[str]:
        for name, digest in hashes.items():
            if not (self.path / name).is_file():
                yield f"The export's {name} is missing."
            elif sha256_of(self.path / name) != digest:
                yield f"The export's {name} does not have its recorded hash."

    def read_intact(self) -> Export:
        record = self.read()
        for change in self.changed_files(record.files):
            raise InputError(f"{change} Restore {self.path} from a copy, or export again.")
        return record

    def runs_of(self, record: Export, *, searches: bool = False) -> list[RunFolder]:
        """Return the export's own copy of its run, and the run itself if that is around it or beside it.

        Its neighbours are read only if it has no copy, or if it `searches`.
        """
        parent = self.path.resolve().parent
        beside = sorted(parent.glob(f"*/{RESULT}")) if searches or not self.run.finished else []
        found = []
        for folder in (self.run, RunFolder(parent), *(RunFolder(file.parent) for file in beside)):
            try:
                if folder.finished and folder.read_result().weights_sha256 == record.source.get("weights"):
                    found.append(folder)
            except InputError:  # a damaged neighbour is no concern of this export
                if folder is self.run:
                    raise
        return found

    @contextmanager
    def replacing(self) -> Iterator["ExportFolder"]:
        """Yield an empty folder, whose files take the place of any earlier export's once they are all written."""
        self.require_free()
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path):
            new, old = ExportFolder(self.unfinished / "new"), self.unfinished / "old"
            self._clear_unfinished()
            try:
                new.run.path.mkdir(parents=True)
                old.mkdir()
                yield new
                with ExitStack() as undoing:
                    # `export.json` goes first and comes last, so that no claim stands beside another network.
                    for source, target in (
                        *((self.path / name, old / name) for name in reversed(_ENTRIES)),
                        *((new.path / name, self.path / name) for name in _ENTRIES),
                    ):
                        if source.exists():
                            undoing.callback(source.rename(target).rename, source)
                    undoing.pop_all()
            finally:
                if self.exists or not any(old.glob("*")):  # or else it holds the only whole export
                    self._clear_unfinished()

    def _clear_unfinished(self) -> None:
        if self.unfinished.is_dir() and not self.unfinished.is_symlink():
            shutil.rmtree(self.unfinished)
        self.unfinished.unlink(missing_ok=True)

    def require_free(self) -> None:
        """Refuse a folder that holds anything but an earlier export. A user's model may have the same file names."""
        if not self.path.exists():
            return
        own = self._own_entries()
        entries = (
            entry
            for entry in self.path.rglob("*")
            if not (
                entry.match(PARTIAL_FILES) or entry == self.path / LOCK or self.unfinished in entry.parents
            )
        )
        if not self.path.is_dir() or self.run.path.is_symlink() or any(entry not in own for entry in entries):
            raise InputError(f"{self.path} holds other files. Choose another --out.")

    def _own_entries(self) -> set[Path]:
        """Return the files that an earlier export lists or, if it was cut short, all that it may have written."""
        copy_of_run = {self.run.path, self.run.reference.path, *self.files_of_run()}
        if self.unfinished.exists():
            return {self.unfinished, *(self.path / name for name in _ENTRIES), *copy_of_run}
        try:
            record = self.read()
        except InputError:
            return set()
        listed = {self.path / name for name in (MANIFEST, *record.files, *record.companions)}
        return listed | copy_of_run if record.companions else listed

    def files_of_run(self) -> tuple[Path, ...]:
        runs = (self.run, self.run.reference)
        return tuple(
            file
            for run in runs
            for file in (run.path / RESULT, run.path / CONFIG, run.weights, run.fingerprints)
        )
