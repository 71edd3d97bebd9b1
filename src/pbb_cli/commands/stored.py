"""A finished run or an export, opened for use."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pbb_cli.config.amend import amend
from pbb_cli.config.compose import plan
from pbb_cli.errors import InputError
from pbb_cli.settings.keys import SECTIONS
from pbb_cli.settings.methods import AssessConfig
from pbb_cli.settings.schema import LOCATION_KEYS, TEST_INPUTS, Config
from pbb_cli.settings.validate import flatten, to_plain, validate, without_locations
from pbb_cli.statement import Statement
from pbb_cli.store.collection import finished_run, is_export
from pbb_cli.store.export_folder import TENSORS, Export, ExportFolder
from pbb_cli.store.lineage import read_reference
from pbb_cli.store.moved_data import PATHS, arguments_without_folders, file_name, follow, is_path
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.user_code import CODE_KEYS, require_consent


def require_bound(config: Config) -> None:
    if not config.has_bound:
        raise InputError(
            f"method={config.method.name} has no bound, so its runs have no certificate. Train with another, or use "
            "`pbb certify CERTIFIED_RUN certify.predictor=THIS_RUN certify.unlabelled=FILE`."
        )


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    config: Config  # with today's paths and device
    result: Result
    backbone: Path | None = None  # as in `RunContext`, if this is an export's copy of its run

    @property
    def statement(self) -> Statement:
        return self.result.statement(self.folder.path)

    def reference(self) -> "StoredRun":
        """Return the certified run that this one is compared with."""
        result, config = read_reference(self.folder, self.config, self.result.data.train_sha256)
        return StoredRun(self.folder.reference, config, result)

    def require_bound(self) -> None:
        require_bound(self.config)

    def require_model(self) -> None:
        if isinstance(self.config.method, AssessConfig):
            raise InputError(
                f"{self.folder.path} holds a certificate of predictions, and not the model that made them. Use that "
                "model itself, with any threshold that the certificate states."
            )

    def changed_settings(self) -> Iterator[str]:
        launched = flatten(asdict(self.folder.read_launched_config()))
        for key, value in without_locations(asdict(self.folder.read_config())).items():
            if value != launched.get(key):
                yield f"The result has {key}={value}, but the run was launched with {launched.get(key)}."


@dataclass(frozen=True)
class StoredExport:
    folder: ExportFolder
    record: Export
    run: StoredRun | None  # None if it holds no copy of its run, and the run is not beside it

    @property
    def statement(self) -> Statement:
        return self.record.statement(self.run.result if self.run else None, self.folder.path)

    @property
    def config(self) -> Config:
        """The settings of its run, or the defaults if the run is missing. New texts get its own tokenizer."""
        config = self.run.config if self.run else plan([]).jobs[0].config
        return config.with_encoder(str(self.folder.path.absolute())) if config.encoder else config


def open_run(
    path: Path, overrides: Sequence[str] = (), *, allow_code: bool, reads_data: bool = True
) -> StoredRun:
    """Open a finished run. `overrides` may say where the data is now, and which device to use.

    Unless the caller `reads_data` that the run trained on, the data set's code needs no consent.
    """
    folder = finished_run(path)
    config = usable_config(folder, allow_code=allow_code, reads_data=reads_data)
    return StoredRun(folder, _moved(config, overrides), folder.read_result())


def usable_config(folder: RunFolder, *, allow_code: bool, reads_data: bool = True) -> Config:
    """Return a run's config with today's paths and device, once any code that it names is allowed."""
    config, settings, path = folder.read_config(), folder.read_settings(), folder.path
    require_consent([settings if reads_data else settings | {"dataset": {}}], path, allowed=allow_code)
    if reads_data and folder.reference.launched:
        require_consent([folder.reference.read_settings()], path, allowed=allow_code)
    if is_path("unlabelled", unlabelled := config.certify.unlabelled):
        config = replace(config, certify=replace(config.certify, unlabelled=follow(unlabelled, path)))
    if config.encoder and Path(config.encoder).is_absolute():
        config = config.with_encoder(follow(config.encoder, path))
    dataset = config.dataset
    dataset = replace(dataset, path=follow(dataset.path, path), test_path=follow(dataset.test_path, path))
    # With a path, the root is only a cache of decoded images, and another person's cache is not trusted.
    if dataset.path:
        dataset = replace(dataset, root=None)
    return replace(config, device="cpu" if config.device == "cpu" else "auto", dataset=dataset)


def open_export(
    path: Path, overrides: Sequence[str] = (), *, allow_code: bool, reads_data: bool = True
) -> StoredExport:
    folder = ExportFolder(path)
    record = folder.read()
    if not (runs := folder.runs_of(record)):
        return StoredExport(folder, record, None)
    run = open_run(runs[0].path, allow_code=allow_code, reads_data=reads_data)
    # The copy keeps only the names of files. The run itself knows where they are, or else they may lie nearby.
    origin = run.config  # of which only paths are taken
    if len(runs) > 1:
        origin = open_run(runs[-1].path, allow_code=True).config
    values, known = to_plain(run.config), to_plain(origin)
    for section, key in PATHS:
        if is_path(key, stored := values[section].get(key)):
            is_same_file = file_name(known[section].get(key) or "") == file_name(stored)
            values[section][key] = _found(
                known[section][key] if is_same_file else stored, path, is_code=f"{section}.{key}" in CODE_KEYS
            )
    values["dataset"]["root"] = origin.dataset.root
    for section in SECTIONS:
        for key, cut in arguments_without_folders(known[section]).items():
            if cut == values[section].get(key):
                values[section][key] = known[section][key]
    config = validate(values)
    backbone = None if record.form.table else path / TENSORS
    return StoredExport(folder, record, replace(run, config=_moved(config, overrides), backbone=backbone))


def _moved(config: Config, overrides: Sequence[str]) -> Config:
    return validate(amend(to_plain(config), overrides, allowed=LOCATION_KEYS))


def open_either(
    path: Path, overrides: Sequence[str] = (), *, allow_code: bool, reads_data: bool = True
) -> StoredRun | StoredExport:
    opener = open_export if is_export(path) else open_run
    return opener(path, overrides, allow_code=allow_code, reads_data=reads_data)


def without_folders(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of stored settings, with each path cut to its last part (V14)."""
    config = config | {name: config[name] | arguments_without_folders(config[name]) for name in SECTIONS}
    config["dataset"]["root"] = None
    for section, key in PATHS:
        if is_path(key, value := config[section].get(key)):
            name = file_name(value)
            is_ambiguous = key == "unlabelled" and name == TEST_INPUTS
            config[section] = config[section] | {key: f"./{name}" if is_ambiguous else name}
    return config


def _found(stored: str, export: Path, *, is_code: bool) -> str:
    """Return the path of the file as it is stored, or else of one with its name in the export's folder or above it."""
    file, colon, function = stored.rpartition(":") if is_code else (stored, "", "")
    if is_code and not file.endswith(".py"):
        return stored
    # Code is looked for only next to the export, where the user who allows it can see it.
    homes = [export.resolve(), *export.resolve().parents][: 2 if is_code else None]
    places = (file, *(str(home / file_name(file)) for home in homes))
    return next((place for place in places if os.path.exists(place)), file) + colon + function  # noqa: PTH110
