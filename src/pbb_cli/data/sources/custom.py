"""The user's own torch `Dataset`. It is read once into arrays, which are then treated as those of `dataset=arrays`."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from pbb_cli.data.dataset import Dataset
from pbb_cli.data.labels import MAX_CLASSES, encode
from pbb_cli.data.pairs import Pairs, read_all, read_sample, require_readable
from pbb_cli.data.perturbation import seeded
from pbb_cli.data.schema import UNLISTED
from pbb_cli.data.sources.arrays import from_arrays
from pbb_cli.errors import InputError, Notice, Setting, blaming, say
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import CustomDataConfig
from pbb_cli.user_code import Code

log = logging.getLogger(__name__)

_SEED = 48_271  # unlike the small seeds that a user's model may set, so that the two draw different numbers
_ASSUMPTION = Notice(
    "data_code",
    "The data set's code treats each example alone. Its constants, such as a transform's, and its list of classes owe "
    "nothing to the bound set. New inputs are prepared by the same code, which is no part of the model.",
)


def load(config: CustomDataConfig, progress: Progress) -> Dataset:
    if (source := config.source) is None:
        raise InputError(say("dataset=custom needs {dataset.source=MODULE:NAME}."))
    log.info("Reading %s", source)
    (train, *tests), sample = _made_twice(source, config.args)
    if config.test_args and tests:
        raise InputError(say("{} gives a test set of its own. Remove {dataset.test_args}.", source))
    if config.test_limit == 0:
        tests = []
    elif config.test_args:
        tests = _make(source, config.args, config.test_args)[-1:]
    if sample.are_pixels:
        if config.channels != "auto":
            raise InputError(say("A PIL image knows its channels. Remove {dataset.channels}."))
        config = replace(config, channels="last")

    with _contained():
        with blaming(source):  # a fault that one example shows need not wait for the others
            from_arrays({"x": sample.x[:1], "y": sample.y[:1]}, config)
        arrays = {}
        for test in tests:
            with blaming(f"the test set of {source}"):
                if _steady_sample(test).form != sample.form:
                    raise InputError(
                        "its x differ in type or shape from the training set's. Give both one transform."
                    )
                pairs = read_all(test, sample.x[0].nbytes, "test data", progress)
            arrays = {"x_test": pairs.x, "y_test": pairs.y}
        with blaming(source):
            pairs = read_all(train, sample.x[0].nbytes, "training data", progress)
            dataset = from_arrays(arrays | {"x": pairs.x, "y": pairs.y}, config)
            if not config.regression:
                dataset = _with_classes(dataset, _classes_of(train), config)
    caveats = replace(dataset.caveats, assumptions=(_ASSUMPTION,))
    return replace(dataset, unit=255.0 if pairs.are_pixels else 1.0, caveats=caveats)


def _made_twice(source: str, args: Mapping[str, Any]) -> tuple[list[Any], Pairs]:
    """Return what `_make` does, and a sample of the training set, once that is seen to be the same each time."""
    parts = _make(source, args, {})
    with _contained(), blaming(source):
        sample = _steady_sample(parts[0])
    del parts  # before a second copy takes as much memory again
    parts = _make(source, args, {})
    with _contained(), blaming(source):
        if not read_sample(parts[0]).has_values_of(sample):
            raise InputError(
                "it has other examples each time that it is made, so the run could never be checked or resumed. "
                "Seed its generator inside the function or class, as in numpy.random.default_rng(0)."
            )
    return parts, sample


def _make(source: str, args: Mapping[str, Any], test_args: Mapping[str, Any]) -> list[Any]:
    """Return the one data set that the source gives, or its training set and its test set."""
    code = Code("dataset.source", source, {**args, **test_args})
    with _contained():  # once for both steps, so that a seed which the file sets as it is imported is obeyed
        made = code.loaded
        if callable(made) and not isinstance(made, torch.utils.data.Dataset):
            for name in (name for name in test_args if not code.takes(name)):
                key = Setting(f"dataset.test_args.{name}")
                raise InputError(say("{} has no argument {}. Check {}.", source, name, key))
            made = _call(code)
        elif code.args:
            key = Setting("dataset.args" if args else "dataset.test_args")
            raise InputError(
                say("{} is a data set already, so it takes no {}. Name its class instead.", source, key)
            )
    parts = list(made) if isinstance(made, tuple | list) and len(made) == 2 else [made]
    with blaming(source):
        for part in parts:
            require_readable(part)
    return list(map(_in_first_order, parts))


def _in_first_order(part: Any) -> Any:
    """Undo the shuffle of a `random_split`, which would hide a series or several views of one example (V13)."""
    return Subset(part.dataset, sorted(map(int, part.indices))) if type(part) is Subset else part


def _call(code: Code) -> Any:
    try:
        return code()
    except InputError as error:
        # torchvision reports a missing file as a RuntimeError.
        if not isinstance(error.__cause__, OSError | RuntimeError):
            raise
        where = say(
            "A relative path starts from {}. If the data is elsewhere, give its path in {dataset.args}.",
            Path.cwd(),
        )
        raise InputError(error.cause, where) from None


@contextmanager
def _contained() -> Iterator[None]:
    """Run the data set's code with the global generators fixed, so that a `random_split` repeats in every process.

    What it prints goes to the log, since it would spoil JSON on standard output.
    """
    with seeded(_SEED, _SEED, _SEED), redirect_stdout(sys.stderr):
        yield


def _steady_sample(source: Any) -> Pairs:
    """Return a sample that was read twice. A random transform would have us certify other inputs than the real ones."""
    sample = read_sample(source)
    if not read_sample(source).has_values_of(sample):
        raise InputError(
            "it gives other values each time that it is read, as a random transform or a shuffle does. Remove that.",
            say("To augment images while the prior trains, use {prior.flip} and {prior.shift}."),
        )
    return sample


def _classes_of(source: Any) -> list[Any]:
    """Return the data set's `classes`, unless a transform of the labels has left them behind."""
    while type(source) is Subset:
        source = source.dataset
    classes = getattr(source, "classes", None)
    if getattr(source, "target_transform", None) or not isinstance(
        classes, list | tuple | np.ndarray | torch.Tensor
    ):
        return []
    return list(classes) if isinstance(classes, list | tuple) else classes.ravel().tolist()


def _with_classes(dataset: Dataset, listed: list[Any], config: CustomDataConfig) -> Dataset:
    """Return the data set with its own classes. Text names the labels 0, 1, 2 and so on, if those are numbers."""
    labels, classes, names = dataset.train.labels, tuple(map(str, listed)), tuple[str, ...]()
    if labels.dtype.kind == "i" and all(isinstance(each, str) for each in listed):
        classes, names = tuple(map(str, range(len(listed)))), classes
    if not 2 <= len(set(classes)) == len(classes) <= MAX_CLASSES:
        return dataset
    if len(unlisted := labels[encode(labels, classes) == UNLISTED]):
        if config.classes:
            return dataset
        raise InputError(
            f"it has the label {unlisted[0]!s:.40}, and its `classes` stand for {classes[0]:.40} to {classes[-1]:.40}.",
            say("Correct them, or list the labels in {dataset.classes}."),
        )
    return replace(dataset, classes=classes, class_names=names)
