"""Many tasks from one set of images. No two tasks share an example, so they are independent draws."""

from dataclasses import replace

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Dataset, RawExamples, fingerprints_of_inputs
from pbb_cli.data.labels import encode
from pbb_cli.errors import InputError
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.schema import DatasetConfig


def as_tasks(dataset: Dataset, config: DatasetConfig) -> Dataset:
    """Return `dataset.tasks` observed tasks as groups, or the new task `dataset.task` as an ordinary data set.

    Observed tasks take their examples from the start of one shuffle, and new tasks from its end.
    """
    if config.family is None:
        return dataset
    if dataset.classes is None or dataset.originals or dataset.train.groups is not None:
        raise InputError(
            "dataset.family needs examples in memory, with declared classes and no groups. Use a built-in data "
            "set, or dataset=arrays with dataset.classes, or dataset=images with that and dataset.image_size."
        )
    classes = dataset.classes
    size, rows = config.task_size, shuffled_rows(len(dataset.train), config.split_seed, "tasks")
    count = config.tasks if config.task is None else config.task + 1
    if count * size > len(rows):
        raise InputError(
            f"{count:,} tasks of {size:,} need more than the {len(rows):,} examples, and tasks may not share any. "
            "Lower dataset.task_size, dataset.tasks or dataset.task."
        )
    used = size * (config.tasks if config.task is None else 1)
    test, caveats = dataset.test, dataset.caveats.leaving_out(no_task=len(rows) - used)
    if config.task is not None:
        name = f"new {config.task}"
        train = _changed(
            dataset.train.take(rows[::-1][config.task * size : count * size]), name, classes, config
        )
        test = test and _changed(test, name, classes, config)
        return replace(dataset, train=train, test=test, caveats=caveats)

    def joined(examples: RawExamples, order: Array, kind: str, size: int) -> RawExamples:
        parts = [
            _changed(examples.take(own), f"{kind} {index}", classes, config)
            for index, own in enumerate(order.reshape(-1, size))
        ]
        inputs, labels, prints = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("inputs", "labels", "prints")
        )
        return RawExamples(inputs, labels, np.arange(len(order)) // size, prints)

    # A test task has as many examples again, on which what it learnt is measured.
    fresh = None
    if test and (usable := len(test) // (2 * size) * 2 * size):
        order = shuffled_rows(len(test), config.split_seed, "test tasks")
        fresh = joined(test, order[:usable], "test", 2 * size)
    observed = joined(dataset.train, rows[:used], "observed", size)
    return replace(dataset, train=observed, test=fresh, caveats=caveats)


def _changed(
    examples: RawExamples, task: str, classes: tuple[str, ...], config: DatasetConfig
) -> RawExamples:
    """Return the examples as this task has them. They keep their fingerprints, so no permutation hides an overlap."""
    examples = replace(examples, prints=fingerprints_of_inputs(examples.inputs))
    if config.family == "permuted_labels":
        permuted = np.array(classes)[shuffled_rows(len(classes), config.split_seed, task)]
        names = np.append(permuted, "unlisted label")
        return replace(examples, labels=names[encode(examples.labels, classes)])
    shape = examples.inputs.shape
    pixels = examples.inputs.reshape(len(examples), shape[1] if len(shape) > 2 else 1, -1)
    order = np.arange(pixels.shape[-1])
    moved = shuffled_rows(len(order), config.split_seed, task)[: config.moved_pixels]
    order[moved] = np.roll(moved, 1)
    return replace(examples, inputs=pixels[:, :, order].reshape(shape))
