"""Named, independent streams of random numbers, drawn on the device that uses them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbb_cli.arrays import AnyArray, library_of
from pbb_cli.runtime.seeds import seed_sequence

CPU = torch.device("cpu")
_STEP = 2.0**-31
_WORDS_AT_ONCE = 1 << 17


class Stream:
    """All the randomness of one purpose, such as "posterior" or "certify".

    Noise is made from 32-bit words rather than by `torch.randn`, whose CPU generator keeps only
    32 bits of its seed and whose 24-bit uniforms cut the tails short (V6).
    """

    def __init__(self, seed: int, purpose: str, device: torch.device = CPU) -> None:
        self.device = device
        seeds = seed_sequence(seed, purpose)
        self._host = np.random.Generator(np.random.SFC64(seeds))
        self._generator: torch.Generator | None = None
        if device.type == "cuda":
            device_seed = int(seeds.spawn(1)[0].generate_state(1, np.uint64)[0])
            self._generator = torch.Generator(device).manual_seed(device_seed)

    def branch(self) -> "Stream":
        """Return a new stream that is independent of the rest of this one, for one thread of a CPU."""
        return _Branch(self.host_integer(2**63), f"branch {self.host_integer(2**63)}")

    def host_integer(self, high: int) -> int:
        """Return a uniform draw from 0 … high − 1, without touching the device."""
        return int(self._host.integers(high))

    def integers(self, high: int, count: int) -> Tensor:
        """Return uniform draws from 0 … high − 1."""
        if self.device.type == "cpu":
            return torch.from_numpy(self._host.integers(high, size=count))
        # torch reduces 32 bits modulo a small range, which favours low values; 62 bits do not.
        return torch.randint(2**62, (count,), device=self.device, generator=self._generator) % high

    def uniform(self, count: int) -> Tensor:
        """Return uniform draws from [0, 1), in float64."""
        return self.integers(2**53, count).double() / 2**53

    def permutation(self, count: int) -> Tensor:
        return self.integers(2**62, count).argsort()

    def normal(self, count: int) -> Tensor:
        half = (count + 1) // 2
        return normal_from_words(self._words(2 * half), out=torch.empty(2 * half, device=self.device))[:count]

    def laplace(self, count: int) -> Tensor:
        noise = torch.empty(count, device=self.device)
        if self.device.type != "cpu":
            return laplace_from_words(self._words(count), out=noise)
        # NumPy transforms each piece on the core that made its words, while they are still in its cache.
        for piece in noise.split(_WORDS_AT_ONCE):
            laplace_from_words(self._words(len(piece)).numpy(), out=piece.numpy())
        return noise

    def _words(self, count: int) -> Tensor:
        if self.device.type == "cpu":
            raw = self._host.bit_generator.random_raw((count + 1) // 2)
            return torch.from_numpy(raw.view(np.int32))[:count]
        words = torch.empty(count, dtype=torch.int32, device=self.device)
        return words.random_(-(2**31), 2**31, generator=self._generator)

    @contextmanager
    def driving_torch(self) -> Iterator[None]:
        """Seed torch's global generators, which dropout reads, and restore them afterwards.

        Meanwhile a stream on a GPU draws from torch's generator too, since that is the one that a CUDA graph advances.
        """
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            seed = self.host_integer(2**63)
            torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed every other GPU too
            if self.device.type == "cuda":
                with torch.cuda.device(self.device):
                    torch.cuda.manual_seed(seed)
            own, self._generator = self._generator, None
            try:
                yield
            finally:
                self._generator = own

    def state(self) -> dict[str, Any]:
        """Return the position in the stream, in a form that JSON can hold."""
        host: dict[str, Any] = dict(self._host.bit_generator.state)
        host["state"] = {"state": host["state"]["state"].tolist()}
        device = None if self._generator is None else self._generator.get_state().tolist()
        return {"host": host, "device": device}

    def restore(self, state: dict[str, Any]) -> None:
        self._host.bit_generator.state = state["host"]
        if self._generator is not None and state["device"] is not None:
            self._generator.set_state(torch.tensor(state["device"], dtype=torch.uint8))


class _Branch(Stream):
    """A stream that keeps to one core, on which NumPy is the faster library, in pieces that stay in the cache."""

    def normal(self, count: int) -> Tensor:
        noise = torch.empty(count + count % 2)
        for piece in noise.split(_WORDS_AT_ONCE):
            normal_from_words(self._words(len(piece)).numpy(), out=piece.numpy())
        return noise[:count]


def _centred_(words: AnyArray) -> AnyArray:
    """Map each word, held as a float, to (word + ½) / 2³¹ in place. That is uniform on [−1, 1], and never 0.

    Floats are dense near 0, so the logarithm of its size keeps all 31 bits in the tail.
    """
    words += 0.5
    words *= _STEP
    return words


def normal_from_words(words: AnyArray, *, out: AnyArray) -> AnyArray:
    """Return a standard normal for each of an even number of int32 words, by the Box–Muller transform."""
    library = library_of(words)
    out[:] = words
    first, angle = _centred_(out).reshape(2, -1)
    radius = library.abs(first)
    library.log(radius, out=radius)
    radius *= -2
    library.sqrt(radius, out=radius)
    angle *= math.pi
    library.multiply(library.cos(angle, out=first), radius, out=first)
    library.multiply(library.sin(angle, out=angle), radius, out=angle)
    return out


def laplace_from_words(words: AnyArray, *, out: AnyArray) -> AnyArray:
    """Return a standard Laplace variable for each int32 word: an exponential with the word's sign."""
    library = library_of(words)
    out[:] = words
    library.log(library.abs(_centred_(out), out=out), out=out)
    # The logarithms are negative, so flip the sign bit where a word's is not set. NumPy's copysign is far slower.
    bits = out.view(library.int32)
    bits ^= ~words & -(2**31)
    return out
