"""Empirical risk minimisation: one network, trained on all the training data in the ordinary way.

It is the baseline that a table of certificates is read against. It has no bound of its own, but `pbb certify` can
give it a limit by disagreement with a certified run.
"""

from dataclasses import dataclass, replace
from typing import final

from torch import nn

from pbb_cli.certify.checks import Frozen
from pbb_cli.data.examples import PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.methods.base import Exportable, Fitted, Learner
from pbb_cli.networks.build import build_network, with_backbone, with_stochastic_part
from pbb_cli.networks.posterior import posterior_plan
from pbb_cli.networks.prior import check_augmentation, prior_plan
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.prefix import FrozenPrefix
from pbb_cli.networks.training.initialise import HE_GAIN, initial_weights
from pbb_cli.networks.training.losses import check_class_weights
from pbb_cli.networks.training.point_estimate import train_ordinarily
from pbb_cli.settings.methods import ErmConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.weights_file import Artifact


@dataclass(frozen=True)
class Untrained:
    network: Network
    frozen = Frozen(nn.Identity(), nn.Identity())  # with no bound, even BatchNorm may go on learning


@final
class OneNetwork(Exportable):
    names = {"prior": "none", "objective": "erm"}

    def __init__(self, context: RunContext, network: Network) -> None:
        self.context, self.remarks, weights = context, network.remarks, network.own_weights()
        self.predictors = {"mean": lambda inputs, stream: network.outputs(weights, inputs)}
        self.deterministic = {"mean": lambda inputs: network.outputs(weights, inputs)}
        self.frozen, self._module = Frozen(network.module, self.deterministic["mean"]), network.module

    def as_module(self, predictor: str) -> nn.Module:
        return self._module.eval()


@final
class Erm(Learner[Untrained]):
    settings: ErmConfig

    def check(self, split: Split) -> None:
        check_class_weights(self.context.config.train.class_weights, split.schema.classes)
        if self.settings.like_prior:
            check_augmentation(self.context.config, split.schema)

    def build_prior(self, prior_set: PriorSet) -> Untrained:
        return Untrained(self._network(prior_set))

    def fit(self, prior: Untrained, split: Split) -> Artifact:
        config, network = self.context.config, prior.network
        prefix = FrozenPrefix(network, self.context)
        start = initial_weights(network, config.seed, gain=HE_GAIN)
        plan, smoothing = posterior_plan(config), 0.0
        if self.settings.like_prior:
            plan, smoothing = replace(prior_plan(config), stage=plan.stage), config.prior.label_smoothing
        trained, examples = network, split.train
        if not plan.augmentation.is_active:
            trained, examples = prefix.tail, prefix.training_features(split)
        trained.module.train()
        weights, history = train_ordinarily(self.context, trained, start, examples, plan, smoothing=smoothing)
        tensors = network.unflatten(weights) | network.fixed_tensors()
        return Artifact({f"posterior.{name}": tensor for name, tensor in tensors.items()}, history)

    def load(self, stored: Artifact) -> Fitted:
        network, tensors = self._network(None), with_backbone(self.context, stored)
        own = dict(network.module.named_parameters()) | dict(network.module.named_buffers())
        shapes = {f"posterior.{name}": tensor.shape for name, tensor in own.items()}
        if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
            raise InputError("The stored weights do not fit the run's architecture. Train the run again.")
        for name, tensor in own.items():
            tensor.detach().copy_(tensors[f"posterior.{name}"])
        return OneNetwork(self.context, network)

    def _network(self, prior_set: PriorSet | None) -> Network:
        config = self.context.config
        dropout = config.prior.dropout if self.settings.like_prior else self.settings.dropout
        network = build_network(self.context, prior_set, dropout=dropout)
        if config.prior.trains == "stochastic":  # a pretrained backbone stays as it was supplied
            network, _ = with_stochastic_part(config, network, initial_weights(network, config.seed))
        return network


build = Erm
