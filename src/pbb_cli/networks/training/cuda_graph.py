"""Replaying a training step on a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from pbb_cli.errors import PbbError

_WARM_UP_CALLS = 2  # in which the libraries choose their kernels, and the optimiser makes its state


class GraphedStep:
    """Replays a training step as a CUDA graph, which saves launching its many small kernels one by one.

    The step must never wait for the device, and all that changes between its calls must be in tensors. Each call
    takes exactly one step: the first few in the ordinary way, and the rest by replaying. The graph is for the first
    call's number of rows. Another number, as in an epoch's last batch, also runs in the ordinary way.
    """

    def __init__(self, device: torch.device) -> None:
        self._side = torch.cuda.Stream(device)
        self._rows: Tensor | None = None
        self._calls = 0

    def forget(self) -> None:
        """Record the step afresh, since the graph would go on reading the memory of a tensor that was replaced."""
        self._calls = 0

    def run(self, step: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Return the result of one step.

        `step` is the same in every call. Keeping it here would make a reference cycle, and hold the graph's memory.
        """
        if self._rows is None:
            self._rows = torch.empty_like(rows)
        if rows.shape != self._rows.shape:
            return step(rows)
        self._rows.copy_(rows)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._warm_up(step, self._rows)
        if self._calls == _WARM_UP_CALLS + 1:
            self._record(step, self._rows)
        self._graph.replay()
        return self._result

    def _warm_up(self, step: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Take an ordinary step on the CUDA stream that will record, as torch requires."""
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            result = step(rows)
        torch.cuda.current_stream().wait_stream(self._side)
        return result

    def _record(self, step: Callable[[Tensor], Tensor], rows: Tensor) -> None:
        """Record the step without computing it. torch's own generator gives new noise in each replay."""
        self._graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(self._graph, stream=self._side):
                self._result = step(rows)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # It must not become a RunError, which meta-learning takes for a learner that diverged.
            cause = str(error).partition("\n")[0][:200]
            raise PbbError(
                f"The training step cannot be recorded as a CUDA graph ({cause}). Use train.cuda_graph=false."
            ) from None
