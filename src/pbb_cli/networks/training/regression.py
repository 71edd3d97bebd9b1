"""What a network with a numeric target is trained on. Its one output is the standardised target."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from pbb_cli.data.schema import DataSchema
from pbb_cli.settings.schema import Config

_ROUNDED_WITHIN = (
    0.1  # spreads of the target. The kink of the absolute error would keep the steps from settling.
)


@dataclass(frozen=True)
class RegressionLoss:
    centre: float
    spread: float
    is_squared: bool
    cap: float | None = None  # with it, the loss is the certificate's, in [0, 1]

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        predicted, standardised = outputs[..., 0], ((targets - self.centre) / self.spread).to(outputs.dtype)
        if self.cap:
            share = ((predicted - standardised).abs() * (self.spread / self.cap)).clamp_max(1)
            return share.square() if self.is_squared else share
        if self.is_squared:
            return functional.mse_loss(predicted, standardised, reduction="none")
        return functional.smooth_l1_loss(predicted, standardised, reduction="none", beta=_ROUNDED_WITHIN)


def regression_loss(config: Config, schema: DataSchema, *, is_capped: bool) -> RegressionLoss | None:
    """It follows the first of the metrics. None if the task has classes."""
    if (target := schema.target) is None:
        return None
    cap = (config.certify.cap or target.cap) if is_capped else None
    return RegressionLoss(target.centre, target.spread, config.stated_metrics[0] == "squared_error", cap)
