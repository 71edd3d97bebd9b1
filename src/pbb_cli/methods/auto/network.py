"""The learner `network`: two hidden layers with dropout, trained by Adam with decoupled weight decay.

It is written in NumPy. scikit-learn's network has neither dropout nor a schedule. torch takes longer to import than
this takes to train, and its dropout reads one generator, so that folds could not be trained side by side.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from pbb_cli.methods.auto.model import FLOAT, Tensors
from pbb_cli.methods.auto.sample import Array, Goal, Sample

_WIDTHS, _DROPOUT, _EPOCHS = (100, 100), 0.1, 20
_RATE, _WARM_UP_SHARE = 0.01, 0.05
_MOMENTUM, _MEMORY, _DAMPING = 0.9, 0.999, 1e-8
_SPARSE = 0.08  # with fewer of the inputs filled, a sparse product is the faster
_ROUNDED_WITHIN = 0.1  # the kink of the absolute error would keep the steps from settling

Layers = list[tuple[Array, Array]]  # the weights of each, as inputs × outputs, and its biases


def fit_network(sample: Sample, seed: int) -> Tensors:
    """Return the trained network. More rows get larger batches and less weight decay."""
    generator = np.random.default_rng([seed, 1])
    sizes = (sample.width + sample.buckets, *_WIDTHS, sample.outputs)
    # Flat arrays let one operation update every layer.
    parameters, gradient = np.zeros((2, sum((fan_in + 1) * out for fan_in, out in pairwise(sizes))), FLOAT)
    layers, slopes, adam = _as_layers(parameters, sizes), _as_layers(gradient, sizes), _Adam(parameters)
    for weight, _ in layers:
        weight[:] = generator.normal(size=weight.shape).clip(-2, 2) / math.sqrt(len(weight))
    targets, weights = sample.target_columns.astype(FLOAT), sample.relative_weights.astype(FLOAT)
    batches = math.ceil(len(sample) / min(math.ceil(2 * math.sqrt(len(sample))), 1024))
    steps, decay = _EPOCHS * batches, min(2.0, 2000 / len(sample))
    inputs_of = _inputs_by_rows(sample)
    orders = (generator.permutation(len(sample)) for _ in range(_EPOCHS))
    for step, rows in enumerate(rows for order in orders for rows in np.array_split(order, batches)):
        masks = [
            (generator.random((len(rows), width), FLOAT) >= _DROPOUT) * FLOAT(1 / (1 - _DROPOUT))
            for width in _WIDTHS
        ]
        values = forward(layers, inputs_of(rows), masks)
        by_outputs = loss_slopes(values[-1], targets[rows], sample.goal) * weights[rows, None] / len(rows)
        backward(layers, values, masks, by_outputs, out=slopes)
        warm_up = min(1.0, (step + 1) / (_WARM_UP_SHARE * steps))
        rate = _RATE * warm_up * (1 + math.cos(math.pi * step / steps)) / 2
        for weight, _ in layers[:-1]:
            weight *= 1 - rate * decay
        adam.step(gradient, rate)
    tensors = {f"weight{number}": weight.T.copy() for number, (weight, _) in enumerate(layers, 1)}
    return tensors | {f"bias{number}": bias.copy() for number, (_, bias) in enumerate(layers, 1)}


def _inputs_by_rows(sample: Sample) -> Callable[[Array], Any]:
    """Return the function that gives a batch's inputs. Those of short texts stay sparse, which is far faster."""
    if sample.ngrams is not None:
        inputs = sparse.hstack([sparse.csr_array(sample.vectors), sample.ngrams], "csr", FLOAT)
        if inputs.nnz < _SPARSE * math.prod(inputs.shape):
            return lambda rows: inputs[rows]
    return sample.all_inputs


def _as_layers(flat: Array, sizes: tuple[int, ...]) -> Layers:
    """Return views of the flat array, in which each layer is a matrix whose last row holds its biases."""
    shapes = [(fan_in + 1, out) for fan_in, out in pairwise(sizes)]
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes[:-1]]))
    matrices = (part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))
    return [(matrix[:-1], matrix[-1]) for matrix in matrices]


def forward(layers: Layers, vectors: Array, masks: list[Array]) -> list[Array]:
    """Return the inputs of each layer, and then the outputs of the last."""
    values = [vectors]
    for (weight, bias), mask in zip(layers[:-1], masks, strict=True):
        values.append(np.maximum(values[-1] @ weight + bias, 0) * mask)
    weight, bias = layers[-1]
    return [*values, values[-1] @ weight + bias]


def loss_slopes(outputs: Array, targets: Array, goal: Goal) -> Array:
    """Return the gradient of each row's cross-entropy, squared error or rounded absolute error."""
    if goal.has_classes:
        return softmax(outputs, axis=1) - targets
    if goal.metric == "squared_error":
        return 2 * (outputs - targets)
    return ((outputs - targets) / _ROUNDED_WITHIN).clip(-1, 1)


def backward(layers: Layers, values: list[Array], masks: list[Array], slopes: Array, *, out: Layers) -> None:
    """Write the gradient of each layer, given the `slopes` of the loss with respect to the outputs."""
    for at in reversed(range(len(layers))):
        out[at][0][:] = values[at].T @ slopes
        slopes.sum(0, out=out[at][1])
        if at:
            slopes = (slopes @ layers[at][0].T) * masks[at - 1] * (values[at] > 0)


class _Adam:
    def __init__(self, parameters: Array) -> None:
        self._parameters, self._steps = parameters, 0
        # The decaying sums of the gradient and of its square.
        self._first, self._second = np.zeros_like(parameters), np.zeros_like(parameters)

    def step(self, gradient: Array, rate: float) -> None:
        """Update the parameters. With thousands of inputs most of the time goes here, so `gradient` is overwritten."""
        self._steps += 1
        # These turn the sums into weighted means.
        first_share, second_share = ((1 - kept) / (1 - kept**self._steps) for kept in (_MOMENTUM, _MEMORY))
        if self._steps % 100 == 0:  # a dead unit's sums would become subnormal, which slows some processors
            self._first[np.abs(self._first) < 1e-30] = 0
        self._first *= _MOMENTUM
        self._first += gradient
        self._second *= _MEMORY
        self._second += np.square(gradient, out=gradient)
        change = np.sqrt(self._second, out=gradient)
        change += _DAMPING / math.sqrt(second_share)
        np.divide(self._first, change, out=change)
        change *= rate * first_share / math.sqrt(second_share)
        self._parameters -= change
