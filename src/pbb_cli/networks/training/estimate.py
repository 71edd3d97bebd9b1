"""Estimates, after each epoch, the certificate that a posterior would get, and picks the epoch to keep.

An estimate is no certificate: it uses a sample of the bound set and a few draws, and pays for neither. Every epoch
gets the same sample and the same noise, so the differences between epochs are far steadier than the estimates.
Any epoch may be picked with the bound set in view, since the bound holds for all posteriors at once, and the union
bound covers every point of the prior's grid.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.bounds.pac_bayes import CATONI_GRID, confidence_cost
from pbb_cli.data.examples import Examples
from pbb_cli.losses import ZERO_ONE
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.networks.training.loop import Observer, Trainable
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.schema import Config

_BLOCKS = 10  # each has its own draw of any weights that its examples must share
_MOST_EXAMPLES = 20_000
_STANDARD_ERRORS = 2.0  # by which an earlier epoch must lead the last one


@dataclass(frozen=True)
class Aim:
    """The certificate that a posterior is trained for. The examples are as the network takes them."""

    bound_set: Examples
    union_bound_nats: Callable[[WeightDistribution], float]  # of a prior
    validation_set: Examples | None  # examples of the prior set that no stage trains on


def _sample_size(rows: int) -> int:
    """Return a size that adds a few per cent to an epoch over this many rows. A small set needs a larger share."""
    return min(_MOST_EXAMPLES, math.ceil(max(rows / 16, 8 * math.sqrt(rows))))


def _rough_kl(posterior: WeightDistribution, prior: WeightDistribution) -> float:
    """Return the KL as training computes it: in float32, and as if the prior were alike along any axes."""
    shift, ratio = (posterior.mean - prior.mean).div_(prior.scale), posterior.scale / prior.scale
    return float(prior.family.kl_and_gradient(shift, ratio, ratio.log())[0].clamp_min(0))


class _Sample:
    """Some examples, on which posteriors are compared under common noise."""

    def __init__(self, network: Network, examples: Examples, size: int, seed: int, purpose: str) -> None:
        """`size` is rounded up to whole blocks. A unit is used again only once all have been used."""
        self._network = network
        self._stream = stream = Stream(seed, purpose, network.device)
        places = torch.arange(_BLOCKS * math.ceil(size / _BLOCKS), device=network.device)
        self._examples = examples.one_from_each(stream.permutation(examples.n)[places % examples.n], stream)
        self._start = stream.state()

    def __len__(self) -> int:
        return len(self._examples)

    def errors(self, posterior: WeightDistribution) -> Tensor:
        """Return the stochastic predictor's error rate in each block."""
        predictor, stream = StochasticPredictor(self._network, posterior), self._stream
        stream.restore(self._start)
        block_size = len(self) // _BLOCKS
        parts = self._examples.inputs.split(block_size * max(1, predictor.examples_per_unit // block_size))
        with exact_float32(self._network.device), stream.driving_torch():
            logits = [predictor.in_blocks(part, stream, block_size) for part in parts]
        return ZERO_ONE(torch.cat(logits), self._examples.labels).view(_BLOCKS, -1).mean(1).cpu()


class BoundEstimator(Observer):
    """With `train.keep=best`, it also remembers the learner's tensors from the epoch with the lowest estimate."""

    def __init__(
        self,
        config: Config,
        network: Network,
        aim: Aim,
        learner: Trainable,
        distributions: Callable[[], tuple[WeightDistribution, WeightDistribution]],
        trained_on: int,
    ) -> None:
        """`distributions` returns the prior and the posterior, if training on that many rows were to end now."""
        self._config, self._network, self._aim, self._distributions = config, network, aim, distributions
        self._learnt = {name: tensor.detach() for name, tensor in learner.tensors.items()}
        size = _sample_size(trained_on)
        self._sample = _Sample(network, aim.bound_set, min(size, aim.bound_set.n), config.seed, "estimate")
        self._validation_sample = aim.validation_set and _Sample(
            network, aim.validation_set, min(size, aim.validation_set.n), config.seed, "validation error"
        )
        if config.train.keep == "best" and not ignored_by(config, "train.keep"):
            none_yet = torch.tensor([0, math.inf], dtype=torch.float64)
            self.tensors = self._snapshot() | {"epoch_and_estimate": none_yet}

    def measure(self, epoch: int) -> dict[str, float]:
        prior, posterior = self._distributions()
        estimate = self._bound(float(self._sample.errors(posterior).mean()), prior, posterior)
        if self.tensors and estimate <= (best := self.tensors["epoch_and_estimate"])[1]:
            best[0], best[1] = epoch, estimate
            self._copy(self._learnt, self.tensors)
        figures = {"estimated_bound": estimate}
        if self._validation_sample:
            figures["validation_error"] = float(self._validation_sample.errors(posterior).mean())
        return figures

    def go_back_to_best(self, epochs: int) -> int | None:
        """Put the learner back to the epoch with the lowest estimate and return it, if it really beats the last one.

        The lowest of many estimates is partly luck, so the two are compared afresh, on a sample that costs about as
        much as all the estimates did.
        """
        best_epoch = int(self.tensors["epoch_and_estimate"][0]) if self.tensors else 0
        if best_epoch in (0, epochs):
            return None
        size = min(_MOST_EXAMPLES, len(self._sample) * epochs // 2)
        sample = _Sample(self._network, self._aim.bound_set, size, self._config.seed, "best against last")
        last_tensors = self._snapshot()
        prior, posterior = self._distributions()
        last_errors = sample.errors(posterior)
        last_bound = self._bound(float(last_errors.mean()), prior, posterior)
        self._copy(self.tensors, self._learnt)
        prior, posterior = self._distributions()
        errors = sample.errors(posterior)
        # One example is added, since equal errors on the sample do not show equal risks.
        noise = _STANDARD_ERRORS * (errors - last_errors).std() / math.sqrt(_BLOCKS) + 1 / len(sample)
        if self._bound(float(errors.mean() + noise), prior, posterior) < last_bound:
            return best_epoch
        self._copy(last_tensors, self._learnt)
        return None

    def _snapshot(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self._learnt.items()}

    def _copy(self, sources: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> None:
        for name in self._learnt:
            targets[name].copy_(sources[name])

    def _bound(self, error: float, prior: WeightDistribution, posterior: WeightDistribution) -> float:
        """Return the bound at this empirical risk, with the slack that Monte Carlo would add."""
        settings, n = self._config.certify, self._aim.bound_set.n
        nats = _rough_kl(posterior, prior) + self._aim.union_bound_nats(prior)
        if settings.bound == "kl":
            nats += confidence_cost(n=n, delta=settings.delta)
        else:  # at its best c, Catoni's bound is a kl bound with fewer nats
            is_guided = self._config.prior.IS_LEARNT and self._config.prior.validation
            nats += math.log((1 if is_guided else len(CATONI_GRID)) / settings.delta)
        upper = kl_inverse(min(error, 1.0), -math.log(settings.delta_mc) / settings.draws)
        return kl_inverse(upper, nats / n) if math.isfinite(nats) else 1.0
