"""Learns the centre of a hyper-posterior, together with a posterior for each observed task."""

import torch
from torch import Tensor

from pbb_cli.bounds.meta import environment_term, task_term
from pbb_cli.data.examples import Examples
from pbb_cli.losses.cross_entropy import cross_entropy
from pbb_cli.networks.stochastic.hyper import squared_distance
from pbb_cli.networks.stochastic.network import Matrix, Network
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import MetaConfig

EXAMPLES_PER_VISIT = 64
_TEMPERATURE = 3.0  # the cross-entropy over this is about the size of the 0-1 loss that it stands in for
# Adam moves every number alike, and these are in other units than a weight.
_SHIFT_GAIN, _SCALE_GAIN = 30.0, 20.0


class MetaLearner:
    """A batch's `inputs` are numbers of tasks. Each task's posterior is held relative to the prior, as a shift
    in its scales and a ratio, so that what the tasks share is learnt by the prior directly.

    H's constant is left out here, though never from a certificate. With it the bound of a large network is far
    above 1 and nearly flat in the KL, and the tasks would drift from the prior unchecked.
    """

    def __init__(
        self, network: Network, first: WeightDistribution, tasks: Examples, config: MetaConfig, delta: float
    ) -> None:
        self._network, self._first, self._tasks = network, first, tasks
        self._config, self._delta = config, delta
        self._m = max(2, int(tasks.unit_sizes().min()))
        self.matrices: list[Matrix] = []
        starts = {"mean": first.mean, "stretch": torch.zeros_like(first.mean)}
        starts |= {name: first.mean.new_zeros(tasks.n, network.size) for name in ("shift", "log_ratio")}
        self.tensors = {name: start.clone().requires_grad_() for name, start in starts.items()}

    def _log_scale(self) -> Tensor:
        return self._first.scale.log() + _SCALE_GAIN * self.tensors["stretch"]

    def centre(self) -> WeightDistribution:
        return WeightDistribution(
            self._first.family, self.tensors["mean"].detach(), self._log_scale().detach().exp()
        )

    def begin_epoch(self, stream: Stream, epoch: int) -> None:
        pass

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        config, family, chosen, size = self._config, self._first.family, batch.inputs, self._network.size
        mean, log_scale = self.tensors["mean"], self._log_scale()
        hyper_kl = (
            squared_distance(mean, log_scale, self._first)
            / (2 * config.kappa_prior**2)
            * config.hyper_penalty
        )
        jitter = config.kappa * stream.normal(2 * size).view(2, -1)
        shift = _SHIFT_GAIN * self.tensors["shift"][chosen]
        ratio = self.tensors["log_ratio"][chosen].mul(_SCALE_GAIN).exp()
        noise = family.noise(stream, shift.numel()).view_as(shift)
        weights = mean + jitter[0] + (log_scale + jitter[1]).exp() * (shift + ratio * noise)

        examples = self._tasks.one_from_each(chosen.repeat_interleave(EXAMPLES_PER_VISIT), stream)
        pairs = zip(weights, examples.inputs.split(EXAMPLES_PER_VISIT), strict=True)
        logits = torch.cat(
            [self._network.call(self._network.unflatten(own), inputs) for own, inputs in pairs]
        )
        risks = cross_entropy(logits, examples.labels).view(len(chosen), -1).mean(1) / _TEMPERATURE + 1e-6
        kls = family.kl_divergence(shift, ratio).sum(1).clamp_min(0)
        tasks = max(2, self._tasks.n)
        terms = task_term(
            config.form,
            risks,
            hyper_kl + config.task_penalty * kls,
            tasks=tasks,
            m=self._m,
            delta=self._delta,
        )
        value = (terms if batch.weights is None else terms * batch.weights).mean() + environment_term(
            hyper_kl, tasks=tasks, delta=self._delta
        )
        with self._network.differentiating():
            gradients = torch.autograd.grad(value, list(self.tensors.values()))
        for tensor, gradient in zip(self.tensors.values(), gradients, strict=True):
            tensor.grad = gradient
        error = (logits.argmax(1) != examples.labels).float().mean()
        return torch.stack([value, risks.mean(), error, kls.mean()]).detach()
