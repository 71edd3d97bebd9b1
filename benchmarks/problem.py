"""The synthetic problem that every contender is timed on, and the clocks."""

import math
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmarks import resident_gib
from pbb_cli import components
from pbb_cli.data.scaling import Standardise
from pbb_cli.data.schema import DataSchema
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.training.initialise import initial_weights
from pbb_cli.settings.schema import ArchitectureConfig

BATCH_SIZE, CLASSES, ERROR, SIGMA = 250, 10, 0.12, 1e-4


@dataclass(frozen=True)
class Case:
    architecture: str
    distribution: str
    device_name: str
    quick: bool  # tiny sizes, to check that the benchmark runs

    @property
    def device(self) -> torch.device:
        return torch.device(self.device_name)

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, 32, 32) if self.architecture == "cnn15" else (1, 28, 28)

    @property
    def n_train(self) -> int:
        return 500 if self.quick else 50_000 if self.architecture == "cnn15" else 60_000

    @property
    def n_bound(self) -> int:
        return self.n_train // 2

    @property
    def draws(self) -> int:
        return 500 if self.quick else 150_000

    def repeats(self, *, fcn: int, cnn4: int, cnn15: int) -> int:
        return 1 if self.quick else {"fcn": fcn, "cnn4": cnn4, "cnn15": cnn15}[self.architecture]

    def layers(self) -> nn.Sequential:
        widths = {"fcn": (600, 600, 600), "cnn4": (128,), "cnn15": (1024, 512)}[self.architecture]
        config = ArchitectureConfig(name=self.architecture, widths=widths)
        return components.load("architecture", self.architecture).build(config, self.shape, CLASSES, 0.0)

    def network(self) -> Network:
        scaling = Standardise(DataSchema(self.shape, ()))
        scaling.mean.fill_(127.5)
        scaling.std.fill_(73.6)
        return Network(scaling.before(self.layers()), self.shape, self.device)

    def random_examples(self, count: int) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(0)
        inputs = torch.randint(256, (count, *self.shape), dtype=torch.uint8, generator=generator)
        return inputs, torch.randint(CLASSES, (count,), generator=generator)

    def seconds(self, work: Callable[[], object]) -> float:
        self._wait()
        started = time.perf_counter()
        work()
        self._wait()
        return time.perf_counter() - started

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def peak_gib(self) -> float:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device) / 2**30
        return resident_gib(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def teacher(network: Network, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return weights, and labels on which they are calibrated and wrong 12% of the time.

    The number of blocks that a certificate needs depends on the risk, so the risk must be a realistic one.
    """
    weights = initial_weights(network, 0, gain=math.sqrt(2))
    logits = network.outputs(weights, inputs)
    centre = logits.mean(0)
    low, high = 0.0, 1e6
    for _ in range(50):
        sharpness = (low + high) / 2
        probabilities = ((logits - centre) * sharpness).softmax(1)
        low, high = (sharpness, high) if 1 - probabilities.amax(1).mean() > ERROR else (low, sharpness)
    parameters = network.unflatten(weights)
    parameters["output.bias"].copy_(-centre * sharpness)
    parameters["output.weight"].mul_(sharpness)
    labels = torch.multinomial(probabilities.cpu(), 1, generator=torch.Generator().manual_seed(0))
    return weights, labels[:, 0].to(network.device)
