"""One module for each `architecture=`, with `build(config, input_shape, classes, dropout) -> nn.Sequential`.

They are ordinary networks that return logits, and know nothing of PAC-Bayes. A module whose settings are a
`SuppliedConfig` also has `supply(layers, config)`, which loads the starting weights.
"""

from torch import Tensor, nn


class MeasuredLayer(nn.Module):
    """A first layer whose constants are measured once, on scaled inputs from the prior set (V2)."""

    def measure(self, inputs: Tensor, /) -> None:
        raise NotImplementedError
