"""Fits the posterior by PAC-Bayes with backprop."""

import functools
import math
from typing import cast

import torch
from torch import Tensor

from pbb_cli.data.examples import Examples
from pbb_cli.networks.stochastic.basis import NO_BASIS, Basis
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import head_start
from pbb_cli.networks.stochastic.scale_grid import ScaleGrid
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.head_gradient import HeadGradient
from pbb_cli.networks.training.layer_axes import MovingAxes, carry_scales_, measuring_epochs
from pbb_cli.networks.training.noise import TrainingNoise
from pbb_cli.networks.training.objectives import Objective
from pbb_cli.networks.training.regression import RegressionLoss
from pbb_cli.networks.training.risk_gradient import RiskGradient
from pbb_cli.networks.training.scale_free import ScaleFreeError
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import TrainConfig, TrainingLoss

# With relative steps. A factor moves a whole layer, so it moves more slowly than a weight.
_FACTOR_PACE = 0.3


class PosteriorLearner:
    """Learns mean = prior mean + offset and scale = prior scale · exp(log_ratio), both starting at the prior.

    With a `grid`, it also learns factors exp(log_factor) on the prior scale. With `train.basis=all`, the offset and
    the scale lie along axes that are measured on `examples`.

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
        loss: TrainingLoss | RegressionLoss = "cross_entropy",
        grid: ScaleGrid | None = None,
        examples: Examples | None = None,
    ) -> None:
        network.module.eval()  # normalisation layers stay as the prior left them (V3)
        self._prior, self._config, self._examples = prior, config, examples
        self._grid, self._sizes = grid, grid.sizes(network) if grid else []
        self._objective = objective.to(network.device)
        self._loss = ScaleFreeError().to(network.device) if loss == "scale_free" else objective.loss
        if isinstance(loss, RegressionLoss):
            self._loss = loss
        self._head = self._head_of(network, integrates_logits=loss == "zero_one")
        self._risk = self._head or RiskGradient(network, self._loss, Arithmetic.of(config))
        # The number of weights before the head.
        self._drawn = network.size - (len(self._head.deviation) if self._head else 0)
        is_fresh = config.fresh_noise or network.device.type != "cpu"
        self._noise = TrainingNoise(prior.family, network.size, fresh=is_fresh)

        self._offset = torch.zeros_like(prior.mean, requires_grad=True)
        self._log_ratio = torch.zeros_like(prior.mean, requires_grad=True)
        self._offset.grad = self._risk.gradient
        self._log_ratio.grad = self._scale_gradient = torch.zeros_like(prior.mean)
        self.matrices = network.hidden_matrices()
        self.tensors = {"offset": self._offset, "log_ratio": self._log_ratio}
        self._log_factor: Tensor | None = None  # in units of its pace
        self._pace = _FACTOR_PACE if config.relative else 1.0
        if grid:
            self._log_factor = prior.mean.new_zeros(len(self._sizes), requires_grad=True)
            self._log_factor.grad = self._factor_gradient = torch.zeros_like(self._log_factor)
            self.tensors["log_factor"] = self._log_factor
            if grid.per_tensor and (last := network.last_matrix()):
                index = list(network.shapes).index(last)
                self._log_factor.detach()[index] = math.log(config.last_scale) / self._pace
        for name, parameter in objective.learnt().items():
            parameter.grad = torch.zeros_like(parameter)
            self.tensors[f"objective.{name}"] = parameter

        self._axes: MovingAxes | None = None
        self.turning_epochs = frozenset[int]()
        self._basis, self._prior_mean = NO_BASIS, prior.mean  # that mean lies along the axes
        if config.basis == "all":
            # The chance of an error is worked out for independent logits.
            self._axes = MovingAxes(network, turns_logits=loss != "zero_one")
            self.turning_epochs = measuring_epochs(config.epochs)
            self.tensors |= {f"axes.{name}": numbers for name, numbers in self._axes.tensors.items()}

    def _head_of(self, network: Network, *, integrates_logits: bool) -> HeadGradient | None:
        start = head_start(network.module) if self._config.sampling == "activations" else None
        if start is None and not integrates_logits:
            return None
        loss = None if integrates_logits else self._loss
        return HeadGradient(network, loss, Arithmetic.of(self._config), start=-1 if start is None else start)

    def start_at(self, offset: Tensor, log_factor: float) -> None:
        assert self._log_factor is not None
        self._log_factor.detach().fill_(log_factor / self._pace)
        self._offset.detach().copy_(offset / self._prior_scale() if self._config.relative else offset)

    def prior(self) -> WeightDistribution:
        """The prior that was given or, with a grid, its point nearest to the one that was learnt."""
        if self._grid is None or self._log_factor is None:
            return self._prior
        scale = self._prior_scale_times(self._grid.nearest_factors(self._pace * self._log_factor))
        return WeightDistribution(self._prior.family, self._prior.mean, scale)

    def offset(self) -> Tensor:
        return self._offset.detach() * self.prior().scale if self._config.relative else self._offset.detach()

    def posterior(self) -> WeightDistribution:
        prior, basis = self.prior(), self._axes.basis() if self._axes else NO_BASIS
        mean = prior.mean + basis.back_(self.offset().clone())
        return WeightDistribution(prior.family, mean, prior.scale * self._log_ratio.detach().exp(), basis)

    def begin_epoch(self, stream: Stream, epoch: int) -> None:
        if isinstance(self._loss, ScaleFreeError):
            self._loss.anneal((epoch + 0.5) / self._config.epochs)
        if self._axes and epoch in self.turning_epochs:
            self._turn(self._axes, stream)
        elif self._axes and not self._basis:  # they came from a checkpoint
            self._use(self._axes.basis())
        self._noise.begin_epoch(stream)

    def _turn(self, axes: MovingAxes, stream: Stream) -> None:
        """Measures the axes afresh. The mean stays where it is, and the noise nearly so."""
        assert self._examples is not None
        before = self.posterior()
        axes.measure(self._examples, lambda: before.sample(stream)[0], self._loss, stream)
        self._use(axes.basis())
        self._basis.along_(before.basis.back_(self._offset.detach()))
        carry_scales_(self._log_ratio.detach(), before.basis, self._basis)

    def _use(self, basis: Basis) -> None:
        self._basis, self._prior_mean = basis, basis.along_(self._prior.mean.clone())
        if self._head:
            self._head.basis = basis

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        return self.gradients_under(batch.inputs, batch.labels, self._noise.draw(stream), batch.weights)

    def gradients_under(
        self, inputs: Tensor, labels: Tensor, noise: Tensor, row_weights: Tensor | None = None
    ) -> Tensor:
        """`set_gradients` for the weights mean + scale · noise."""
        family, log_ratio, is_relative = self._prior.family, self._log_ratio.detach(), self._config.relative
        prior_scale, ratio, head = self._prior_scale(), log_ratio.exp(), self._head
        offset = self._offset.detach() * prior_scale if is_relative else self._offset.detach()
        deviation = torch.mul(ratio, noise, out=self._scale_gradient).mul_(prior_scale)
        in_head = slice(self._drawn, None)
        if head:
            head.deviation.detach().copy_(ratio[in_head] * prior_scale[in_head] * math.sqrt(family.VARIANCE))
            deviation[in_head] = 0
        # Drawn weights are turned into the layers' own. The head turns its inputs and outputs instead.
        drawn_basis = self._basis.first(self._drawn)
        drawn_basis.back_(torch.add(self._prior_mean, offset, out=self._risk.weights).add_(deviation))
        risk, error = self._risk(Examples(inputs, labels, weights=row_weights))
        shift = torch.div(offset, prior_scale, out=self._risk.weights)  # the next step writes them afresh
        kl, kl_by_shift, kl_by_log_ratio = family.kl_and_gradient(shift, ratio, log_ratio)
        value, by_risk, by_kl = self._differentiate_objective(risk, kl.clamp_min(0))

        # ∂weights/∂offset = 1, ∂weights/∂log_ratio = deviation and ∂shift/∂offset = 1 / prior scale.
        by_weights = drawn_basis.along_(self._risk.gradient).mul_(by_risk)
        by_log_scale, kl_by_offset = deviation.mul_(by_weights), kl_by_shift.div_(prior_scale)
        if head:
            by_log_scale[in_head] = head.deviation_gradient * head.deviation.detach() * by_risk
        if self._log_factor is not None:
            # A factor widens the posterior too. It stretches a relative offset, and shrinks any other's shift.
            by_stretching = by_weights * offset if is_relative else -by_kl * kl_by_offset * offset
            each = by_stretching.add_(by_log_scale).split(self._sizes)
            self._factor_gradient.copy_(torch.stack([piece.sum() for piece in each]) * self._pace)
        by_log_scale.addcmul_(kl_by_log_ratio, by_kl)  # this is log_ratio.grad
        by_weights.addcmul_(kl_by_offset, by_kl)  # and this is offset.grad
        if is_relative:
            by_weights.mul_(prior_scale)
            self._put_gradients_in_nats()
        return torch.stack([value, risk, error, kl])

    def _put_gradients_in_nats(self) -> None:
        """The objective in nats and the offset in prior scales give the KL a curvature near 1."""
        tensors, longest = [self._offset, self._log_ratio, self._log_factor], self._config.longest_gradient
        if longest is None:  # otherwise the objective's own parameters would take a share of the length
            tensors += self._objective.learnt().values()
        gradients = [cast(Tensor, it.grad).mul_(self._objective.n) for it in tensors if it is not None]
        if longest is not None:  # the risk's curvature grows with n
            length = functools.reduce(torch.hypot, (gradient.norm() for gradient in gradients))
            for gradient in gradients:
                gradient.mul_((longest / length).clamp_max(1))

    def _prior_scale(self) -> Tensor:
        if self._grid is None or self._log_factor is None:
            return self._prior.scale
        step = self._grid.step / self._pace
        within = self._log_factor.detach().clamp_(step * self._grid.lowest, step * self._grid.highest)
        return self._prior_scale_times((self._pace * within).exp())

    def _prior_scale_times(self, factors: Tensor) -> Tensor:
        pieces = self._prior.scale.split(self._sizes)
        return torch.cat([piece * factor for piece, factor in zip(pieces, factors, strict=True)])

    def _differentiate_objective(self, risk: Tensor, kl: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The objective with its derivatives by the risk and the KL. Sets its own parameters' gradients."""
        arguments = [risk.detach().requires_grad_(), kl.detach().requires_grad_()]
        parameters = list(self._objective.learnt().values())
        value = self._objective(*arguments)
        by_risk, by_kl, *by_parameters = torch.autograd.grad(value, [*arguments, *parameters])
        for parameter, gradient in zip(parameters, by_parameters, strict=True):
            assert parameter.grad is not None
            parameter.grad.copy_(gradient)
        return value.detach(), by_risk, by_kl
