"""Inputs that are changed at random, for `certify.noise` and `certify.perturbation`.

Each example is changed once, independently of the others. The changed examples are then independent draws from the
changed source, so every bound holds on them as it is, with the same KL and the same δ. No model trains on them.

The randomness follows from the data's hash, so that a run, its export and `pbb verify` all see the same examples.
"""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from pbb_cli.arrays import Array, as_numpy
from pbb_cli.data.schema import DataSchema
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, say
from pbb_cli.runtime.seeds import seed_sequence
from pbb_cli.settings.schema import CertifyConfig
from pbb_cli.user_code import Code, title

_EXAMPLES_TO_REPEAT = 64
_MOST_NAMED = 12  # columns in a claim


def in_words(config: CertifyConfig, schema: DataSchema) -> str | None:
    """Return what perturbs an input, as a claim names it, or None if nothing does."""
    are_pixels = schema.unit > 1
    if config.perturbation:
        values = "pixels from 0 to 1" if are_pixels else "values in the data's own units"
        return f"the function {title({'target': config.perturbation})}, which is given {values}"
    if not config.noise:
        return None
    where = (
        "each pixel, where black is 0 and white is 1" if are_pixels else "each value, in the data's own units"
    )
    if schema.table:
        where = "each numeric column, in its own units"
        if others := schema.table.named("category", "date"):
            where += f", and none on {', '.join(others[:_MOST_NAMED])}"
            where += " or the other categories and dates" if others[_MOST_NAMED:] else ""
    return f"Gaussian noise of deviation {config.noise} on {where}"


def with_perturbed_copy(split: Split, config: CertifyConfig) -> Split:
    """Return the split with the inputs that `Split.as_certified` takes, if the settings change them."""
    if not config.perturbs:
        return split
    if split.schema.table and split.schema.table.texts:
        raise InputError(
            say("A column of text cannot be perturbed. Remove {certify.noise} or {certify.perturbation}.")
        )

    def changed(inputs: Array, purpose: str) -> Array:
        seeds = seed_sequence(int(split.train_sha256, 16), f"perturbing {purpose}")
        if code := config.code("perturbation"):
            return _by_function(code, inputs, split.schema.unit, int(seeds.generate_state(1)[0]))
        assert config.noise
        noise = np.random.Generator(np.random.PCG64(seeds)).standard_normal(inputs.shape, np.float32)
        noise *= config.noise * _size_of_noise(split.schema)
        return np.add(noise, inputs, out=noise)

    test = None if split.test is None else changed(as_numpy(split.test.inputs), "test")
    return replace(split, perturbed=(changed(as_numpy(split.train.inputs), "train"), test))


def _size_of_noise(schema: DataSchema) -> Array:
    """Return the factor on each raw value's noise. Categories and dates get none."""
    if not schema.table:
        return np.array(schema.unit, np.float32)
    are_numbers = np.array([column.kind == "number" for column in schema.table.features], np.float32)
    if not are_numbers.any():
        raise InputError(
            say("{certify.noise} changes numbers, and no column of this table is numeric. Remove it.")
        )
    return are_numbers


def _by_function(code: Code, inputs: Array, unit: float, seed: int) -> Array:
    """Return what the user's function makes of each example.

    It gets one example at a time. Many transforms make one random choice for a whole batch, whose examples would then
    not be independent.
    """
    import torch  # which a fixed model needs for nothing else

    code = replace(code, args={name: value for name, value in code.args.items() if code.takes(name)})
    function = code.function()

    def changed(examples: Array) -> Array:
        outputs = np.empty(examples.shape, np.float32)
        # All three generators are Mersenne Twisters, and equal seeds could give equal draws.
        with seeded(seed, seed ^ 1, seed ^ 2), torch.no_grad():
            for row, example in enumerate(examples):
                output = code.run(function, torch.tensor(example[None], dtype=torch.float32) / unit)
                if getattr(output, "shape", None) != (1, *example.shape):
                    raise InputError(
                        f"{code.target} must return a tensor or an array of its input's shape, {(1, *example.shape)}."
                    )
                outputs[row] = as_numpy(output)[0] * unit
        return outputs

    outputs, again = changed(inputs), changed(inputs[:_EXAMPLES_TO_REPEAT])
    if not np.array_equal(outputs[:_EXAMPLES_TO_REPEAT], again, equal_nan=True):
        raise InputError(
            f"{code.target} cannot be repeated, so its certificate could not be checked. Make it keep no state, and "
            "draw from the global generators of torch, NumPy or Python, as torch.randn_like does."
        )
    return outputs


@contextmanager
def seeded(of_python: int, of_numpy: int, of_torch: int) -> Iterator[None]:
    """Seed the global generators for a user's code, and restore them afterwards."""
    import torch

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.random.fork_rng([]))
        random.seed(of_python)
        np.random.seed(of_numpy)
        torch.default_generator.manual_seed(of_torch)
        yield
