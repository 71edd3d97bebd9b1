"""Seeded synthetic tasks. Each has a vector w, standard normal inputs, and the label w·x > 0.

w is Gaussian around the unit diagonal, or inside a planted subspace. Source tasks come from an environment whose
mean is shifted, and the log-likelihood ratio of each is known.
"""

from dataclasses import replace

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Dataset, RawExamples
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.datasets import LinearTasksConfig

MAX_VALUES = 1_000_000_000
_TEST_TASKS, _TEST_EXAMPLES = 100, 500


def planted_mean(features: int) -> Array:
    return np.ones(features) / np.sqrt(features)


def planted_subspace(features: int, dimension: int) -> Array:
    """Return orthonormal rows, which are cosines of rising frequency."""
    angles = np.pi * np.outer(np.arange(1, dimension + 1), np.arange(features) + 0.5) / features
    return np.cos(angles) * np.sqrt(2 / features)


def load(config: LinearTasksConfig, progress: Progress) -> Dataset:
    if config.features < 2 or (config.subspace or 0) >= config.features:
        raise InputError("dataset.features must be at least 2, and above dataset.subspace.")
    if config.source_tasks >= config.tasks or (config.source_tasks and config.subspace):
        raise InputError(
            "dataset.source_tasks must be below dataset.tasks, and cannot go with dataset.subspace."
        )
    if config.tasks * config.task_size * config.features > MAX_VALUES:
        raise InputError(
            f"The tasks would hold over {MAX_VALUES:,} values. Lower dataset.tasks or dataset.task_size."
        )
    if config.task is None:
        train = _draw(config, "observed", config.tasks, config.task_size, config.source_tasks)
        test = _draw(config, "test", _TEST_TASKS, config.task_size + max(config.task_size, _TEST_EXAMPLES), 0)
        return Dataset(train, test, ("0", "1"))
    new = _draw(config, f"new {config.task}", 1, config.task_size + 10 * _TEST_EXAMPLES, 0)
    train, test = map(replace(new, groups=None).take, np.split(np.arange(len(new)), [config.task_size]))
    return Dataset(train, test, ("0", "1"))


def _draw(config: LinearTasksConfig, purpose: str, tasks: int, size: int, sources: int) -> RawExamples:
    # Other settings give independent tasks, and not the same noise put to another use.
    settings = (tasks, size, sources, config.features, config.spread, config.subspace, config.shift)
    stream, features = Stream(config.split_seed, f"linear tasks {purpose} {settings}"), config.features

    def normal(*shape: int) -> Array:
        # Rounded, so that the last bits of a machine's logarithms seldom reach the data's hash.
        return np.round(stream.normal(int(np.prod(shape))).numpy().reshape(shape), 3) + np.float32(0)

    is_source, shift = np.arange(tasks) < sources, config.shift * planted_subspace(features, 1)[0]
    away = config.spread * normal(tasks, features) + is_source[:, None] * shift  # from the target's mean
    vectors = planted_mean(features) + away
    if config.subspace:
        vectors = normal(tasks, config.subspace) @ planted_subspace(features, config.subspace)
    inputs = normal(tasks, size, features)
    labels = (np.einsum("tij,tj->ti", inputs, vectors) > 0).astype(np.int64)
    log_ratios = is_source * ((away**2).sum(1) - ((away - shift) ** 2).sum(1)) / (2 * config.spread**2)
    origins = np.repeat(np.stack([is_source, log_ratios], axis=1), size, axis=0) if sources else None
    return RawExamples(
        inputs.reshape(-1, features), labels.ravel(), np.repeat(np.arange(tasks), size), origins=origins
    )
