"""Meta-learning by adjusting priors (Amit and Meir, 2018; Liu, Lu and Zhang, 2021).

The base learner is `method=backprop`, with this run's `objective`, `optimizer` and `train` settings.
"""

from typing import final

import torch
from torch import Tensor

from pbb_cli.bounds.meta import environment_term, task_term
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.losses import cross_entropy
from pbb_cli.methods.shared.tasks import TaskMethod
from pbb_cli.networks.posterior import Fit, fit_posterior, make_objective
from pbb_cli.networks.stochastic.network import Matrix, Network
from pbb_cli.networks.stochastic.weights import WeightDistribution, squared_distance
from pbb_cli.networks.training.loop import Trainer, TrainingPlan
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import MetaConfig
from pbb_cli.settings.schema import OptimizerConfig
from pbb_cli.store.context import RunContext

_EXAMPLES_PER_VISIT = 64
_TEMPERATURE = 3.0  # the cross-entropy over this is about the size of the 0-1 loss that it stands in for
# Adam moves every number alike, and shifts and log-scales are in other units than a weight.
_SHIFT_GAIN, _SCALE_GAIN = 30.0, 20.0
_LAST_SCALE = 0.3


class _JointPosteriors:
    """The centre of a hyper-posterior, and a posterior for each observed task, as `Trainer` fits them together.

    A batch's `inputs` are numbers of tasks. Each task's posterior is held relative to the prior, as a shift in units
    of its scales and a ratio of scales, so that the prior directly learns what the tasks share.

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
        mean, scale = self.tensors["mean"].detach(), self._log_scale().detach().exp()
        return WeightDistribution(self._first.family, mean, scale)

    def begin_epoch(self, stream: Stream, epoch: int) -> None:
        pass

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        config, family, chosen, size = self._config, self._first.family, batch.inputs, self._network.size
        mean, log_scale = self.tensors["mean"], self._log_scale()
        distance = squared_distance(mean, log_scale, self._first)
        hyper_kl = distance / (2 * config.kappa_prior**2) * config.hyper_penalty
        jitter = config.kappa * stream.normal(2 * size).view(2, -1)
        shift = _SHIFT_GAIN * self.tensors["shift"][chosen]
        ratio = self.tensors["log_ratio"][chosen].mul(_SCALE_GAIN).exp()
        noise = family.noise(stream, shift.numel()).view_as(shift)
        weights = mean + jitter[0] + (log_scale + jitter[1]).exp() * (shift + ratio * noise)

        examples = self._tasks.one_from_each(chosen.repeat_interleave(_EXAMPLES_PER_VISIT), stream)
        pairs = zip(weights, examples.inputs.split(_EXAMPLES_PER_VISIT), strict=True)
        logits = torch.cat(
            [self._network.call(self._network.unflatten(own), inputs) for own, inputs in pairs]
        )
        risks = cross_entropy(logits, examples.labels).view(len(chosen), -1).mean(1) / _TEMPERATURE + 1e-6
        kls = family.kl_divergence(shift, ratio).sum(1).clamp_min(0)
        tasks, nats = max(2, self._tasks.n), hyper_kl + config.task_penalty * kls
        terms = task_term(config.form, risks, nats, tasks=tasks, m=self._m, delta=self._delta)
        within = (terms if batch.weights is None else terms * batch.weights).mean()
        value = within + environment_term(hyper_kl, tasks=tasks, delta=self._delta)
        with self._network.differentiating():
            gradients = torch.autograd.grad(value, list(self.tensors.values()))
        for tensor, gradient in zip(self.tensors.values(), gradients, strict=True):
            tensor.grad = gradient
        error = (logits.argmax(1) != examples.labels).float().mean()
        return torch.stack([value, risks.mean(), error, kls.mean()]).detach()


@final
class Meta(TaskMethod):
    settings: MetaConfig

    def learn_first_centre(self, network: Network, guess: WeightDistribution, tasks: PriorSet) -> Fit:
        # Tasks differ most in what their outputs mean, so the last layer starts undecided and wide.
        first = WeightDistribution(guess.family, guess.mean.clone(), guess.scale.clone())
        for name in [name for name, shape in network.shapes.items() if len(shape) > 1][-1:]:
            network.unflatten(first.mean)[name].zero_()
            network.unflatten(first.scale)[name].fill_(_LAST_SCALE)
        if self.context.config.prior.IS_LEARNT:
            return self._train(network, first, tasks, None, "prior")
        return Fit([first], [])

    def learn_centre(
        self, network: Network, first: WeightDistribution, tasks: BoundSet, shares: Tensor
    ) -> Fit:
        return self._train(network, first, tasks, shares, "posterior")

    def learn_task(
        self, context: RunContext, network: Network, prior: WeightDistribution, task: Examples
    ) -> WeightDistribution:
        if context.config.train.epochs == 0:
            return prior
        objective = make_objective(context.config, n=task.n)
        return fit_posterior(context, network, prior, task, objective).posterior

    def _train(
        self, network: Network, first: WeightDistribution, tasks: Examples, shares: Tensor | None, stage: str
    ) -> Fit:
        config, settings = self.context.config, self.settings
        joint = _JointPosteriors(network, first, tasks, settings, config.certify.delta)
        # An epoch visits each task often enough to see about as many examples as it has.
        visits_to_each = -(-len(tasks) // (tasks.n * _EXAMPLES_PER_VISIT))
        visits = torch.arange(tasks.n, device=network.device).repeat(visits_to_each)
        weights = None if shares is None else (tasks.n * shares[visits]).float()
        plan = TrainingPlan(
            stage=stage,
            epochs=settings.epochs,
            batch_size=settings.tasks_per_step,
            schedule="cosine",
            optimizer=OptimizerConfig(name="adam", lr=settings.lr, momentum=0.9),
            remedy=f"Try a lower method.lr than {settings.lr:g}.",
        )
        stream = Stream(config.seed, f"meta {stage}", network.device)
        trainer = Trainer(joint, Examples(visits, visits, weights=weights), plan, stream)
        history = trainer.fit(self.context.monitor)
        return Fit([first, joint.centre()], history)


build = Meta
