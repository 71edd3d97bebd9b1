"""Methods that learn a prior from many tasks, and what is claimed of their base learner on the next task."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import final

import numpy as np
import torch
from torch import Tensor

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.bounds.meta import MetaBound
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.certify.checks import staying_frozen
from pbb_cli.certify.claims import KL_SHARE, Claim, Evidence, TaskFit, Trials
from pbb_cli.certify.monte_carlo import loss_on_task
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, ModelError, RunError
from pbb_cli.losses import ZERO_ONE, Risks
from pbb_cli.methods.base import Description, Fitted, Learner, Posterior
from pbb_cli.networks.build import build_network, family_of, open_model, signature, with_stochastic_part
from pbb_cli.networks.posterior import Fit
from pbb_cli.networks.prior import NetworkPrior
from pbb_cli.networks.stochastic.model import Model
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import StochasticPredictor, one_draw_of
from pbb_cli.networks.stochastic.prefix import FrozenPrefix
from pbb_cli.networks.stochastic.weights import (
    WeightDistribution,
    draw_prior,
    hyper_kl,
    kl_divergence,
    within_kl,
)
from pbb_cli.networks.supplied.layer import copy_of
from pbb_cli.networks.training.initialise import HE_GAIN, initial_weights
from pbb_cli.runtime.monitor import Monitor, quietly
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import TaskMethodConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact, WeightsHeader

_BLOCK_SIZE = 32


@dataclass(frozen=True)
class TaskShares:
    training: Tensor  # each task's weight in learning the centre
    bound: Tensor  # each task's weight in the empirical risk
    transfer: dict[str, float]  # what `transfer_term` needs, if it applies


def task_shares(tasks: BoundSet, alpha: float | None) -> TaskShares:
    """Return the shares of importance-weighted meta-learning (IMRM), in which the source tasks have α in all."""
    origins = np.zeros((tasks.n, 2)) if tasks.origins is None else tasks.origins
    is_source, log_ratios = torch.from_numpy(origins).T
    sources = int(is_source.sum())
    if tasks.n - sources < 2:
        raise InputError("The bound set needs two target tasks. Add tasks.")
    if alpha is not None and not sources:
        raise InputError(
            "method.alpha needs a source task in the bound set. Add one, or remove method.alpha."
        )
    target = (1 - is_source) / (tasks.n - sources)
    if not sources:
        return TaskShares(target, target, {})
    alpha = sources / tasks.n if alpha is None else alpha
    shares = alpha * is_source / sources + (1 - alpha) * target
    # Without the density ratios, only the target's own tasks say anything about a new one.
    if alpha == 0 or not log_ratios.isfinite().all():
        return TaskShares(shares, target, {})
    transfer = {"sources": sources, "alpha": alpha, "log_ratio": float(log_ratios.sum())}
    return TaskShares(shares, shares, transfer)


class TaskMethod(Learner[NetworkPrior]):
    """It stores the centre of the hyper-prior as its prior, and that of the hyper-posterior as its posterior."""

    settings: TaskMethodConfig

    @abstractmethod
    def learn_first_centre(self, network: Network, guess: WeightDistribution, tasks: PriorSet) -> Fit:
        """Return the centre of the hyper-prior, starting from `guess`."""

    @abstractmethod
    def learn_centre(
        self, network: Network, first: WeightDistribution, tasks: BoundSet, shares: Tensor
    ) -> Fit:
        """Return the centre of the hyper-posterior, with each task weighted by its share."""

    @abstractmethod
    def learn_task(
        self, context: RunContext, network: Network, prior: WeightDistribution, task: Examples
    ) -> WeightDistribution:
        """Return the base learner's posterior for one task. It runs many times, each with a seed of its own."""

    def check(self, split: Split) -> None:
        config, sizes, name = self.context.config, split.bound_set.groups, self.settings.name
        if sizes is None:
            raise InputError(
                f"method={name} needs tasks. Set dataset.family, or dataset.group for a table's task column."
            )
        if sizes.min() < MIN_EXAMPLES:
            raise InputError(
                f"A task has {int(sizes.min())} examples, and each needs {MIN_EXAMPLES}. Remove the small tasks."
            )
        if isinstance(config.prior.sigma, str) or config.train.max_kl is None:
            raise InputError(f"method={name} needs numbers for prior.sigma and train.max_kl. Give them.")
        task_shares(split.bound_set, self.settings.alpha)  # which refuses too few tasks of either kind

    def build_prior(self, prior_set: PriorSet) -> NetworkPrior:
        config, network = self.context.config, build_network(self.context, prior_set)
        start = initial_weights(network, config.seed, gain=HE_GAIN)
        network, mean = with_stochastic_part(config, network, start)
        guess = WeightDistribution.around(mean, family_of(config), float(config.prior.sigma))
        prefix = FrozenPrefix(network, self.context)
        first = self.learn_first_centre(prefix.tail, guess, prefix.features(prior_set))
        return NetworkPrior(network, first.posterior, first.history)

    def fit(self, prior: NetworkPrior, split: Split) -> Artifact:
        network, first, prefix = prior.network, prior.distribution, FrozenPrefix(prior.network, self.context)
        outputs = signature(self.context, network, first.mean)
        shares = task_shares(split.bound_set, self.settings.alpha).training.to(network.device)
        centre = self.learn_centre(prefix.tail, first, prefix.features(split.bound_set), shares)
        header = WeightsHeader(kappa=self.settings.kappa, signature=outputs)
        model = Model(network, first, centre.posterior)
        return Artifact(model.tensors(), [*prior.history, *centre.history], header)

    def load(self, stored: Artifact) -> Fitted:
        return HyperPosterior(self, open_model(self.context, stored), stored.header.kappa)


@final
class HyperPosterior(Posterior):
    """A distribution over priors for new tasks. It has no predictor of its own."""

    def __init__(self, method: TaskMethod, model: Model, kappa: float) -> None:
        self.context, self._method, self._model, self._kappa = method.context, method, model, kappa
        self._prefix = FrozenPrefix(model.network, method.context)
        self._max_kl = method.context.config.train.max_kl or 0.0
        self.frozen = one_draw_of(model.network, model.posterior)
        self.names, self.remarks = {"objective": method.settings.form}, model.network.remarks

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        settings, shares = self._method.settings, task_shares(bound_set, self._method.settings.alpha)
        trials = Trials(
            learn=self.trial,
            examples=self._prefix.features(bound_set),
            losses=[ZERO_ONE],
            shares=shares.bound,
            counts_every_task=bool(shares.transfer),
            draws=settings.draws,
        )
        centre, first = self._model.posterior, self._model.prior
        kl = hyper_kl(centre, first, kappa=self._kappa, kappa_prior=settings.kappa_prior)
        evidence = (Evidence(trials, kl), Evidence(trials, kl, quantity=KL_SHARE))
        bound = MetaBound(settings.form, self._max_kl, shares.transfer)
        return [Claim(key=ZERO_ONE.name, predictor="base learner", evidence=evidence, bound=bound)]

    def trial(self, task: Examples, stream: Stream) -> TaskFit | None:
        """Return what the base learner makes of the task from a newly drawn prior, or None if it diverges."""
        prior = draw_prior(self._model.posterior, self._kappa, stream)
        config = replace(self.context.config, seed=stream.host_integer(2**62))
        context = replace(self.context, config=config, monitor=Monitor())
        network, is_foreign = self._prefix.tail, config.architecture.is_foreign
        if is_foreign:  # a user's module is trained as a copy, so only the posterior leaves here (V3)
            network = network.with_module(copy_of(network.module), network.input_shape)
        frozen = one_draw_of(network, prior)
        with staying_frozen(frozen, task, is_foreign=is_foreign), quietly(), torch.enable_grad():
            try:
                posterior = self._method.learn_task(context, network, prior, task)
            except ModelError:
                raise
            except RunError:  # it diverged
                return None
        posterior = within_kl(posterior, prior, self._max_kl)
        sampler = StochasticPredictor(self._prefix.tail, posterior)
        kl_share = kl_divergence(posterior, prior) / self._max_kl
        return TaskFit(lambda inputs, stream: sampler.in_blocks(inputs, stream, _BLOCK_SIZE), kl_share)

    def test(self, examples: Examples, bound_set: BoundSet, stream: Stream) -> dict[str, Risks] | None:
        """Return the base learner's mean error on fresh tasks.

        Each is learnt from as many examples as an observed task has, or from half of its own, and tested on the rest.
        """
        if examples.unit_sizes().min() < 2:
            return None
        tasks, usual, errors = self._prefix.features(examples), int(bound_set.unit_sizes().median()), []
        with self.context.monitor.progress.task("test") as show:
            for index in range(tasks.n):
                show(index / tasks.n)
                task = tasks.rows_of(index)
                order, cut = stream.permutation(len(task)), min(usual, len(task) // 2)
                fit = self.trial(task.take(order[:cut]), stream)
                errors.append(loss_on_task(ZERO_ONE, fit, task.take(order[cut:]), stream))
        return {"stochastic": {ZERO_ONE.name: sum(errors) / len(errors)}}

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        remarks = (
            f"The meta-bound is vacuous: H is {entry.main_term.kl:,.0f} nats for {entry.main_term.n:,} tasks. "
            "A new task still gets a certificate of its own, with prior=from_run."
            for entry in certificates.values()
            if entry.value >= 1
        )
        return Description(dict(self.names), (*self.remarks, *remarks))
