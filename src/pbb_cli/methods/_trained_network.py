"""A stored stochastic network, for prediction and export."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from pbb_cli.bounds.assembly import single_draw_certificate
from pbb_cli.bounds.certificate import Measurement, holdout_bound, total_delta
from pbb_cli.certify.checks import check_predictions_are_separate
from pbb_cli.config.schema import Config
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.split import Split
from pbb_cli.devices import exact_float32
from pbb_cli.errors import InputError
from pbb_cli.methods._network import open_model, require_split
from pbb_cli.methods._prior import is_learnt
from pbb_cli.monitor import Progress
from pbb_cli.randomness import Stream
from pbb_cli.stochastic.front import FeatureStore, Front
from pbb_cli.stochastic.predictor import StochasticPredictor, ensemble_logits
from pbb_cli.stochastic.weights import draw_with_log_ratio
from pbb_cli.store.weights_file import noise_seed
from pbb_cli.use.trained import Exported, FixedNetwork, Predictor, Trained


class TrainedNetwork(Trained):
    def __init__(
        self,
        config: Config,
        weights: Path,
        device: torch.device,
        unseen: Callable[[BoundSet], BoundSet] = lambda whole: whole,
    ) -> None:
        """`unseen` picks the part of the bound set that the posterior's own prior has not seen."""
        self._config, self._weights, self._unseen = config, weights, unseen
        self._model, self._notes = open_model(weights, config, device)
        self.form = self._notes.form

    def logits(self, inputs: Tensor, predictor: Predictor, stream: Stream) -> Tensor:
        front = Front(self._model.network, FeatureStore(Progress()))
        network, posterior, inputs = front.tail, self._model.posterior, front.outputs(inputs)
        if predictor == "mean":
            return network.outputs(posterior.mean, inputs)
        if predictor == "ensemble":
            return ensemble_logits(network, posterior, inputs, stream, self._config.test.ensemble)
        sampler = StochasticPredictor(network, posterior)
        return torch.cat(
            [sampler.under_own_draws(unit, stream)[0] for unit in inputs.split(sampler.examples_per_unit)]
        )

    def fixed_network(self, which: Exported, split: Split) -> FixedNetwork:
        model, config, notes = self._model, self._config, self._notes
        require_split(notes, split)
        # Nothing is estimated, so δ′ is free.
        delta = total_delta(config.certify.delta, config.certify.delta_mc)
        if which == "prior":
            if not is_learnt(config):
                raise InputError("This run's prior saw no data, so its mean predicts nothing. Export a draw.")
            bound = partial(
                holdout_bound, n=split.bound_set.n, delta=delta, grouped=split.bound_set.groups is not None
            )
            return FixedNetwork(
                self._with(model.prior.mean, split), split.bound_set, lambda errors: bound(errors=errors)
            )
        # The seed follows from the stored weights, and this stream serves nothing else, so there is only one draw.
        weights, log_ratio = draw_with_log_ratio(
            model.posterior, model.chain[-2], Stream(noise_seed(self._weights), "export")
        )
        if not torch.tensor(log_ratio).isfinite():
            raise InputError("The stored scales are not all positive and finite. Train again.")
        examples, price = self._unseen(split.bound_set), 0.0 if model.between else model.log_union
        return FixedNetwork(
            self._with(weights, split),
            examples,
            lambda errors: single_draw_certificate(
                Measurement(examples.n, 0.0, price, errors / examples.n, None),
                log_ratio=log_ratio,
                delta=delta,
            ),
        )

    def _with(self, weights: Tensor, split: Split) -> nn.Module:
        network = self._model.network
        with exact_float32(network.device):
            check_predictions_are_separate(network, weights, split.bound_set.take(slice(16)).inputs)
            for name, value in network.unflatten(weights).items():
                network.module.get_parameter(name).copy_(value)
        return network.module
