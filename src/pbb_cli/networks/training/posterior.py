"""Fits the posterior by PAC-Bayes with backprop."""

import math

import torch
from torch import Tensor

from pbb_cli.data.examples import Examples
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.scale_grid import ScaleGrid
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.noise import TrainingNoise
from pbb_cli.networks.training.objectives import Objective
from pbb_cli.networks.training.risk_gradient import RiskGradient
from pbb_cli.networks.training.smooth_error import SmoothErrorGradient
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import TrainConfig, TrainingLoss

_LONGEST_GRADIENT = 10.0


class PosteriorLearner:
    """Learns mean = prior mean + offset and scale = prior scale · exp(log_ratio), both starting at the prior.

    With a `grid`, it also learns factors exp(log_factor) on the prior scale.
    Autograd handles the network and the scalar objective. The chain rule through sampling and the KL is
    written out, because autograd would make three times as many passes over the weights.
    """

    def __init__(
        self,
        network: Network,
        prior: WeightDistribution,
        objective: Objective,
        config: TrainConfig,
        *,
        loss: TrainingLoss = "cross_entropy",
        grid: ScaleGrid | None = None,
    ) -> None:
        network.module.eval()  # normalisation layers stay as the prior left them (V3)
        on_gpu, arithmetic = network.device.type != "cpu", Arithmetic.of(config)
        self._prior = prior
        self._relative = config.relative
        self._grid, self._sizes = grid, grid.sizes(network) if grid else []
        self._objective = objective.to(network.device)
        self._smooth = SmoothErrorGradient(network, arithmetic) if loss == "zero_one" else None
        self._risk = self._smooth or RiskGradient(network, objective.loss, arithmetic)
        self._noise = TrainingNoise(prior.family, network.size, fresh=config.fresh_noise or on_gpu)
        self._offset = torch.zeros_like(prior.mean, requires_grad=True)
        self._log_ratio = torch.zeros_like(prior.mean, requires_grad=True)
        self._offset.grad = self._risk.gradient
        self._log_ratio.grad = self._scale_gradient = torch.zeros_like(prior.mean)
        self.matrices = network.hidden_matrices()
        self.tensors = {"offset": self._offset, "log_ratio": self._log_ratio}
        self._log_factor: Tensor | None = None
        if grid:
            self._log_factor = prior.mean.new_zeros(len(self._sizes), requires_grad=True)
            self._log_factor.grad = self._factor_gradient = torch.zeros_like(self._log_factor)
            self.tensors["log_factor"] = self._log_factor
        for name, parameter in objective.named_parameters():
            parameter.grad = torch.zeros_like(parameter)
            self.tensors[f"objective.{name}"] = parameter

    def prior(self) -> WeightDistribution:
        """The prior that was given or, with a grid, its point nearest to the one that was learnt."""
        if self._grid is None or self._log_factor is None:
            return self._prior
        scale = self._prior_scale_times(self._grid.nearest_factors(self._log_factor))
        return WeightDistribution(self._prior.family, self._prior.mean, scale)

    def offset(self) -> Tensor:
        return self._offset.detach() * self._prior.scale if self._relative else self._offset.detach()

    def posterior(self) -> WeightDistribution:
        prior, offset, log_ratio = self.prior(), self.offset(), self._log_ratio.detach()
        return WeightDistribution(prior.family, prior.mean + offset, prior.scale * log_ratio.exp())

    def begin_epoch(self, stream: Stream) -> None:
        self._noise.begin_epoch(stream)

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        return self.gradients_under(batch.inputs, batch.labels, self._noise.draw(stream), batch.weights)

    def gradients_under(
        self, inputs: Tensor, labels: Tensor, noise: Tensor, row_weights: Tensor | None = None
    ) -> Tensor:
        """`set_gradients` for the weights mean + scale · noise."""
        family, offset, log_ratio = self._prior.family, self.offset(), self._log_ratio.detach()
        prior_scale, ratio, smooth = self._prior_scale(), log_ratio.exp(), self._smooth
        deviation = torch.mul(ratio, noise, out=self._scale_gradient).mul_(prior_scale)
        if smooth:
            output = slice(-len(smooth.deviation), None)
            smooth.deviation.detach().copy_(ratio[output] * prior_scale[output] * math.sqrt(family.VARIANCE))
            deviation[output] = 0
        torch.add(self._prior.mean, offset, out=self._risk.weights).add_(deviation)
        risk, error = self._risk(Examples(inputs, labels, weights=row_weights))
        shift = torch.div(offset, prior_scale, out=self._risk.weights)  # the next step writes them afresh
        kl, kl_by_shift, kl_by_log_ratio = family.kl_and_gradient(shift, ratio, log_ratio)
        value, by_risk, by_kl = self._differentiate_objective(risk, kl.clamp_min(0))

        # ∂weights/∂offset = 1, ∂weights/∂log_ratio = deviation and ∂shift/∂offset = 1 / prior scale.
        by_weights = self._risk.gradient.mul_(by_risk)
        by_log_scale, kl_by_offset = deviation.mul_(by_weights), kl_by_shift.div_(prior_scale)
        if smooth:
            by_log_scale[output] = smooth.deviation_gradient * smooth.deviation.detach() * by_risk
        if self._log_factor is not None:  # it widens the posterior too, and ∂shift/∂log_factor = −shift
            each = (by_log_scale - by_kl * kl_by_offset * offset).split(self._sizes)
            self._factor_gradient.copy_(torch.stack([piece.sum() for piece in each]))
        by_log_scale.addcmul_(kl_by_log_ratio, by_kl)  # this is log_ratio.grad
        by_weights.addcmul_(kl_by_offset, by_kl)  # and this is offset.grad
        # The objective in nats and the offset in prior scales give the KL a curvature near 1.
        if self._relative:
            by_weights.mul_(self._prior.scale).mul_(self._objective.n)
            by_log_scale.mul_(self._objective.n)
            length = torch.hypot(by_weights.norm(), by_log_scale.norm())  # the risk's curvature grows with n
            for gradient in (by_weights, by_log_scale):
                gradient.mul_((_LONGEST_GRADIENT / length).clamp_max(1))
        return torch.stack([value, risk, error, kl])

    def _prior_scale(self) -> Tensor:
        if self._grid is None or self._log_factor is None:
            return self._prior.scale
        lowest, highest = self._grid.step * self._grid.lowest, self._grid.step * self._grid.highest
        return self._prior_scale_times(self._log_factor.detach().clamp_(lowest, highest).exp())

    def _prior_scale_times(self, factors: Tensor) -> Tensor:
        pieces = self._prior.scale.split(self._sizes)
        return torch.cat([piece * factor for piece, factor in zip(pieces, factors, strict=True)])

    def _differentiate_objective(self, risk: Tensor, kl: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The objective with its derivatives by the risk and the KL. Sets its own parameters' gradients."""
        arguments = [risk.detach().requires_grad_(), kl.detach().requires_grad_()]
        parameters = list(self._objective.parameters())
        value = self._objective(*arguments)
        by_risk, by_kl, *by_parameters = torch.autograd.grad(value, [*arguments, *parameters])
        for parameter, gradient in zip(parameters, by_parameters, strict=True):
            assert parameter.grad is not None
            parameter.grad.copy_(gradient)
        return value.detach(), by_risk, by_kl
