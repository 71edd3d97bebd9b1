"""Newly labelled examples, read as a run's training data was, with the columns and classes that it stored."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pbb_cli import components
from pbb_cli.commands.inputs import input_settings
from pbb_cli.config.amend import amend
from pbb_cli.data.dataset import Dataset
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.fingerprints import fingerprints_of_inputs
from pbb_cli.data.image_folders import find_test_set
from pbb_cli.data.labels import define_task, encode
from pbb_cli.data.schema import UNLISTED, DataSchema
from pbb_cli.data.sources.predictions import read_predictions
from pbb_cli.data.sources.table import table_dataset
from pbb_cli.data.table.labelled import read_training_table
from pbb_cli.data.table.targets import spelt_as
from pbb_cli.data.units import with_units
from pbb_cli.errors import InputError, blaming
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import CHECK_KEYS, PredictConfig
from pbb_cli.settings.keys import settings_class
from pbb_cli.settings.schema import DatasetConfig
from pbb_cli.settings.validate import parse


@dataclass(frozen=True)
class Labelled:
    inputs: Tensor  # in the file's order
    order: Tensor  # of those rows, that brings each group's together
    judged: BoundSet  # the labels, groups and subgroups in that order. Its inputs are left for the decisions.
    schema: DataSchema  # a table of predictions may bring new classes
    warnings: tuple[str, ...]
    sha256: str  # as a run's `train_sha256` is taken
    prints: NDArray[Any]


def read_labelled(
    path: Path, trained_on: DatasetConfig, schema: DataSchema, overrides: Sequence[str], progress: Progress
) -> Labelled:
    if path.is_dir():  # it may hold the training set too
        path = find_test_set(path, schema.classes)
    settings = _settings_for(path, trained_on, schema, overrides)
    if settings.HOLDS_PREDICTIONS:
        dataset = read_predictions(settings, known=schema.classes)
        schema = replace(schema, classes=dataset.classes or ())
    elif schema.table:
        dataset = table_dataset(read_training_table(path, settings), None, settings, columns=schema.table)
    else:
        dataset = components.load("dataset", settings.name).load(settings, progress)
    if settings.binary:
        dataset = define_task(dataset, settings, is_new=True)
    dataset = with_units(dataset, settings)
    raw = dataset.train
    with blaming(path):
        if dataset.caveats.doubts:
            raise InputError(" ".join(dataset.caveats.doubts))
        if not len(raw):
            raise InputError("it has no examples of the model's classes. Check the file.")
        if settings.group is not None and raw.groups is None:
            raise InputError(
                "the certificate counts groups, and it names none. Give a table with their column."
            )
        labels = (
            raw.labels
            if schema.target
            else encode(spelt_as(raw.labels.astype(str), np.array(schema.classes)), schema.classes)
        )
    inputs, warnings = _inputs(dataset, schema, path), tuple(map(str, dataset.caveats.warnings))
    if not schema.target and (unlisted := int((labels == UNLISTED).sum())):
        warnings += (f"{unlisted:,} examples have a label outside the classes. They are always wrong.",)

    order, sizes = np.arange(len(raw)), None
    if raw.groups is not None:
        order = np.argsort(raw.groups, kind="stable")
        sizes = torch.from_numpy(np.unique(raw.groups, return_counts=True)[1])
    subgroups = {}
    if raw.subgroups is not None:
        subgroups = {
            str(name): torch.from_numpy(raw.subgroups[order] == name) for name in np.unique(raw.subgroups)
        }
    prints = fingerprints_of_inputs(inputs.numpy()) if raw.prints is None else raw.prints
    judged = BoundSet(torch.empty(0), torch.from_numpy(labels[order]), sizes, subgroups=subgroups)
    return Labelled(inputs, torch.from_numpy(order), judged, schema, warnings, dataset.train_sha256(), prints)


def _inputs(dataset: Dataset, schema: DataSchema, path: Path) -> Tensor:
    inputs = dataset.train.inputs
    if dataset.source:
        inputs = dataset.source.encode(inputs, None, prior=None, like=schema).train
        if dataset.unit != schema.unit:  # images, for a model of a built-in data set
            inputs = (inputs * (schema.unit / dataset.unit)).astype(np.float32)
    if inputs.shape[1:] != schema.input_shape:
        raise InputError(
            f"The examples in {path} have the shape {inputs.shape[1:]}, and the model takes {schema.input_shape}. "
            "Reshape them."
        )
    return torch.from_numpy(np.array(inputs))


def _settings_for(path: Path, trained_on: DatasetConfig, schema: DataSchema, overrides: Sequence[str]) -> Any:
    """How the file was saved is guessed afresh, unless `overrides` say."""
    if trained_on.family is not None:
        raise InputError(
            "This run's task was made by dataset.family, so no file can hold new examples of it."
        )
    name = trained_on.name
    if not (schema.table or trained_on.HOLDS_PREDICTIONS):
        name = "arrays" if path.suffix.lower() == ".npz" or len(schema.input_shape) != 3 else "images"
    usual = asdict(PredictConfig(device="cpu", dataset=input_settings(trained_on)))
    keys = [key.removeprefix("dataset.") for key in CHECK_KEYS]
    layout = vars(parse(PredictConfig, amend(usual, overrides, allowed=CHECK_KEYS)).dataset)
    values = vars(trained_on) | {key: layout[key] for key in keys}
    values |= {"name": name, "path": str(path), "test_path": None}
    if not (trained_on.binary or schema.target or trained_on.HOLDS_PREDICTIONS):
        values["classes"] = schema.classes
    if schema.table and schema.table.has_header:  # a column may have moved
        roles = {column.kind: column.name for column in schema.table.columns}
        # A name that the header has twice is still given by its position.
        numbered = [(column.name, f" ({at})") for at, column in enumerate(schema.table.columns, 1)]
        twins = {name.removesuffix(end) for name, end in numbered if name.endswith(end)}
        values |= {role: roles.get(role) for role in ("target", "group") if roles.get(role) not in twins}
    kind = settings_class("dataset", name)
    return kind(**{key: value for key, value in values.items() if key in kind.__dataclass_fields__})
