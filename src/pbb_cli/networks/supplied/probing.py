"""Finds out how to read a user's module, by running a copy of it on artificial inputs.

No example is involved, since a stored run is opened without its data and may hold none of it (V14). The only noise
comes from a fixed seed, so every build of the same code is read alike.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Literal, cast

import torch
from torch import Tensor, nn

from pbb_cli.errors import InputError, ModelError
from pbb_cli.networks.supplied.layer import OutputReading, ScoreKind, Supplied, copy_of, has_shape, tensors_in
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.user_code import blaming_model

Declared = Literal["auto", "logits", "probabilities"]

_BATCH_SIZES = (2, 3)  # with only one, an axis of classes could pass for the axis of examples
_GAINS = (1, 4, 16) * 3  # of the random weights under which probabilities must still be probabilities


def probe_inputs(
    module: nn.Module, count: int, input_shape: tuple[int, ...], purpose: str = "probing"
) -> Tensor:
    """Return inputs of zeros and ones on the module's device, which can stand for tokens, categories or pixels.

    A module that takes 0 for padding gets sequences that are at least half ones, with their zeros at the end.
    """
    bits = Stream(0, purpose).integers(2, count * math.prod(input_shape)).view(count, *input_shape).float()
    if any(isinstance(part, Supplied) and part.needs_tokens for part in module.modules()):
        bits[..., ::2] = 1
        bits = bits.sort(descending=True).values
    return bits.to(_device_of(module))


def _device_of(module: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(module.parameters(), module.buffers())), CPU)


def scramble(module: nn.Module, gain: float, stream: Stream) -> None:
    """Give the module random weights, since its own may hide what it does, as a last layer of zeros would."""
    for parameter in module.parameters():
        noise = stream.normal(parameter.numel()).view(parameter.shape)
        parameter.detach().copy_(noise * gain / math.sqrt(math.prod(parameter.shape[1:])))


def adapt(supplied: Supplied, input_shape: tuple[int, ...], classes: int, declared: Declared) -> None:
    """Find out how to read the outputs in each mode: a module may add an auxiliary head in one, or a softmax."""
    with torch.no_grad(), Stream(0, "probing", _device_of(supplied)).driving_torch():
        try:
            reading, others = _reading(supplied, input_shape, classes, declared, training=False)
        except ModelError as error:
            raise InputError(str(error)) from error.__cause__
        supplied.readings = {False: reading, True: reading}
        with suppress(ModelError, InputError):  # if the run needs training mode, its first step reports this
            supplied.readings[True], _ = _reading(supplied, input_shape, classes, declared, training=True)
        try:
            copy_of(supplied)(probe_inputs(supplied, 1, input_shape))
        except ModelError:
            supplied.needs_two_examples = True
    supplied.remarks = tuple(_remarks(reading, has_rivals=bool(others)))


def _reading(
    supplied: Supplied, input_shape: tuple[int, ...], classes: int, declared: Declared, *, training: bool
) -> tuple[OutputReading, list[OutputReading]]:
    """Return how to read the outputs in one mode, and the other readings that would have fitted."""
    copied = cast(Supplied, copy_of(supplied))
    batches = {}
    for size in _BATCH_SIZES:
        with blaming_model(f"on a batch of {size}", "Make it take a batch of any size."):
            batches[size] = copied.train(training).returned(probe_inputs(copied, size, input_shape))
    reading, *others = _fitting(batches, classes)
    if classes == 1 or declared == "logits":  # one output is a numeric target
        return reading, others
    if declared == "probabilities":
        return replace(reading, kind="sigmoid" if reading.is_binary else "softmax"), others
    return replace(reading, kind=_kind_of(_many_scores(copied, reading, input_shape))), others


def _fitting(batches: dict[int, object], classes: int) -> list[OutputReading]:
    """Return the outputs whose shape fits: first one called logits, then a score for each class, then single scores."""
    tensors = {size: dict(tensors_in(returned)) for size, returned in batches.items()}
    size = max(batches)
    readings = [
        OutputReading(place, width, is_binary=width < classes)
        for width in ((2, 1) if classes == 2 else (classes,))
        for place in tensors[size]
        if all(place in each and has_shape(each[place], count, width) for count, each in tensors.items())
    ]
    if readings:
        return sorted(readings, key=lambda reading: not reading.place.endswith((".logits", "['logits']")))
    found = [
        f"{tuple(each.shape)}" if each.is_floating_point() else f"{each.dtype} of shape {tuple(each.shape)}"
        for each in tensors[size].values()
    ]
    due = "one number for each example" if classes == 1 else f"a logit for each of the {classes} classes"
    raise InputError(
        f"The model returns {', '.join(found[:4]) or type(batches[size]).__name__} for {size} examples. "
        f"Make it return {due}."
    )


def _many_scores(copied: Supplied, reading: OutputReading, input_shape: tuple[int, ...]) -> Iterator[Tensor]:
    """Yield the finite scores under the copy's own weights, and then under random ones, which it keeps."""
    inputs, stream = probe_inputs(copied, max(_BATCH_SIZES), input_shape), Stream(0, "scrambling")
    for gain in (None, *_GAINS):
        if gain:
            scramble(copied, gain, stream)
        try:
            scores = reading.scores(copied.returned(inputs), len(inputs))
        except Exception:  # it may refuse such weights
            continue
        yield scores[scores.isfinite().all(1)]


def _kind_of(batches: Iterator[Tensor]) -> ScoreKind:
    """Return what the scores are. The first batch is nearly always enough to recognise logits."""
    seen = []
    for batch in batches:
        seen.append(batch)
        if not (_are_chances(batch) or _sum_to_one(batch.exp())):
            return "logits"
    scores = torch.cat(seen) if seen else torch.empty(0, 0)
    if not scores.any():  # as from a dead ReLU
        return "logits"
    if _are_chances(scores):
        return "softmax" if _sum_to_one(scores) else "sigmoid"
    return "log-softmax" if _sum_to_one(scores.exp()) else "logits"


def _are_chances(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1 + 1e-5)).all())


def _sum_to_one(scores: Tensor) -> bool:
    return scores.shape[1] > 1 and bool(((scores.sum(1) - 1).abs() < 1e-3).all())


def _remarks(reading: OutputReading, *, has_rivals: bool) -> Iterator[str]:
    if has_rivals:
        yield f"Several of the model's outputs fit the data, and output{reading.place} is the one that is used."
    if reading.is_binary:
        meaning = "probability" if reading.kind == "sigmoid" else "logit"
        yield f"The model's one output is read as the {meaning} of the second class."
    elif reading.kind in ("softmax", "sigmoid"):
        yield "The model's outputs are probabilities, so their logarithms are used as the logits."
    elif reading.kind == "log-softmax":
        yield "The model's outputs are log-probabilities, which are used as the logits."
