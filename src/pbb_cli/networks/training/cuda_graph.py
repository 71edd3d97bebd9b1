"""Replays a training step as a CUDA graph, which saves launching its many small kernels one by one."""

from collections.abc import Callable

import torch
from torch import Tensor

from pbb_cli.errors import RunError
from pbb_cli.runtime.randomness import Stream

_WARM_UP_CALLS = 3  # in which the libraries choose their kernels, and the optimiser makes its state


class Graphed:
    """`step` must never wait for the device, and all that changes between its calls must be in tensors.

    Each call takes exactly one step: the first few in the ordinary way, and the rest by replaying. The graph is
    for the first call's number of rows. Another number, as in an epoch's last batch, also runs in the ordinary way.
    """

    def __init__(self, step: Callable[[Tensor], Tensor], stream: Stream) -> None:
        self._step = step
        self._stream = stream
        self._side = torch.cuda.Stream(stream.device)
        self._rows: Tensor | None = None
        self._calls = 0

    def __call__(self, rows: Tensor) -> Tensor:
        if self._rows is None:
            self._rows = torch.empty_like(rows)
        if rows.shape != self._rows.shape:
            return self._step(rows)
        self._rows.copy_(rows)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._warm_up(self._rows)
        if self._calls == _WARM_UP_CALLS + 1:
            self._record(self._rows)
        self._graph.replay()
        return self._result

    def _warm_up(self, rows: Tensor) -> Tensor:
        """On the CUDA stream that will record, as torch requires."""
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            result = self._step(rows)
        torch.cuda.current_stream().wait_stream(self._side)
        return result

    def _record(self, rows: Tensor) -> None:
        """Nothing is computed here. A registered generator gives new noise in each replay, as torch's own does."""
        self._graph = torch.cuda.CUDAGraph()
        self._graph.register_generator_state(self._stream.device_generator)
        try:
            with torch.cuda.graph(self._graph, stream=self._side):
                self._result = self._step(rows)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0][:200]
            raise RunError(
                f"The training step cannot be recorded as a CUDA graph ({cause}). Use train.cuda_graph=false."
            ) from None
