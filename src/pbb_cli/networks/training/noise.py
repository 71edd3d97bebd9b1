"""Weight noise for training. No prediction that is certified uses it."""

from torch import Tensor

from pbb_cli.networks.stochastic.weights import Family
from pbb_cli.runtime.randomness import Stream

_SPARE = 1 << 20


class TrainingNoise:
    """Drawing noise is a quarter of a dense network's step on a CPU. So each epoch draws one long pool,
    and each step reads a window at a random offset.

    The noise in a window is independent with the right distribution, so a step's gradient is as noisy as
    ever. Steps are not quite independent, which no bound needs: it holds for any posterior.
    """

    def __init__(self, family: Family, size: int, *, fresh: bool) -> None:
        self._family = family
        self._size = size
        self._fresh = fresh
        self._pool: Tensor | None = None

    def begin_epoch(self, stream: Stream) -> None:
        if not self._fresh:
            self._pool = self._family.noise(stream, self._size + _SPARE)

    def draw(self, stream: Stream) -> Tensor:
        if self._pool is None:
            return self._family.noise(stream, self._size)
        return self._pool.narrow(0, stream.host_integer(_SPARE), self._size)
