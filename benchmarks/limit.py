"""The limit: a network's convolutions and matrix products and nothing else, each by its fastest kernel."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.problem import BATCH_SIZE, Case
from pbb_cli.networks import kernels, winograd
from pbb_cli.runtime import devices

_FLOPS_TO_PREDICT_AT_ONCE = 4e9  # about where a CPU's chunks are fastest
_LONGEST_BATCH = 8192


@dataclass(frozen=True)
class Product:
    """One layer on one batch, by one kernel."""

    kernel: Callable[..., Tensor]
    tensors: tuple[Tensor, ...]  # the inputs, the weight and the bias. Those that require a gradient get one.

    def prepared(self) -> Callable[[], object]:
        wanted = [tensor for tensor in self.tensors if tensor.requires_grad]
        if not wanted:
            return partial(self.kernel, *self.tensors)
        by_outputs = torch.randn_like(self.kernel(*self.tensors))
        return lambda: torch.autograd.grad(self.kernel(*self.tensors), wanted, by_outputs)

    def flops(self) -> float:
        """Return the direct method's operations, whichever kernel runs. A gradient costs as much as the product."""
        inputs, weight, _ = self.tensors
        passes = 1 + inputs.requires_grad + weight.requires_grad
        return 2.0 * passes * self.kernel(*self.tensors).numel() * weight[0].numel()


def _products(case: Case, layers: nn.Sequential, inputs: Tensor, *, training: bool) -> list[Product]:
    products: list[Product] = []
    for layer in layers.to(case.device):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            assert layer.bias is not None
            kernel: Callable[..., Tensor] = functional.linear
            weight = layer.weight.detach()
            if isinstance(layer, nn.Conv2d):
                kernel = partial(_convolve, functional.conv2d, layer.padding)
                inputs, weight = (it.to(memory_format=torch.channels_last) for it in (inputs, weight))
            tensors = (
                inputs.detach().requires_grad_(training and bool(products)),  # the data needs no gradient
                weight.requires_grad_(training),
                layer.bias.detach().requires_grad_(training),
            )
            products.append(Product(kernel, tensors))
        with torch.no_grad():
            inputs = layer(inputs)
    return products


def _convolve(function: Callable[..., Tensor], padding: object, *tensors: Tensor) -> Tensor:
    return function(*tensors, (1, 1), padding, (1, 1), 1)


def _by_each_kernel(case: Case, product: Product, *, training: bool) -> dict[str, Product]:
    """Return the product by each kernel that can compute it. A certificate may use only exact float32 ones (V5)."""
    choices, is_dense = {"torch's default": product}, product.kernel is functional.linear
    if case.device.type == "cpu" and is_dense and torch.backends.mkldnn.is_available():
        choices["oneDNN"] = replace(product, kernel=kernels.OneDnnLinear.apply)
    if training and winograd.suits(*product.tensors):
        choices["Winograd"] = replace(product, kernel=partial(_convolve, winograd.conv2d, (1, 1)))
    if training and devices.has_bfloat16(case.device):
        rounded = (it.detach().bfloat16().requires_grad_(it.requires_grad) for it in product.tensors)
        choices["bfloat16"] = replace(product, tensors=tuple(rounded))
    return choices


def _timings(case: Case, choices: dict[str, Product], repeats: int) -> dict[str, float]:
    """Return each kernel's median time. They take turns, and the first turn of each only warms it up."""
    calls = [product.prepared() for product in choices.values()]
    turns = [[case.seconds(call) for call in calls] for _ in range(repeats + 1)][1:]
    return dict(zip(choices, map(statistics.median, zip(*turns, strict=True)), strict=True))


class Limit:
    def __init__(self, case: Case, *, training: bool) -> None:
        self._case = case
        one = _products(case, case.layers(), self._inputs(1), training=training)
        self.flops_per_example = sum(product.flops() for product in one)
        self._count = BATCH_SIZE
        if not training:
            fitting = _FLOPS_TO_PREDICT_AT_ONCE / self.flops_per_example if case.device.type == "cpu" else 1e9
            self._count = int(min(max(fitting, 100), _LONGEST_BATCH, case.n_bound))
        self._calls = []
        for product in _products(case, case.layers(), self._inputs(self._count), training=training):
            choices = _by_each_kernel(case, product, training=training)
            timings = _timings(case, choices, case.repeats(fcn=15, cnn4=3, cnn15=1))
            self._calls.append(choices[min(timings, key=timings.__getitem__)].prepared())

    def _inputs(self, count: int) -> Tensor:
        return torch.randn(count, *self._case.shape, device=self._case.device)

    def seconds_per_example(self) -> float:
        def run_each() -> None:
            for call in self._calls:
                call()

        return self._case.seconds(run_each) / self._count


def kernel_speeds(case: Case) -> dict[str, dict[str, float]]:
    """Return each kernel's GFLOP/s on some typical layers, with both gradients."""
    devices.prepare(case.device, deterministic=False)
    layers: dict[str, tuple[nn.Module, tuple[int, ...]]] = {
        "dense, 250×784×600": (nn.Linear(784, 600), (250, 784)),
        "3×3 convolution, 32 to 64 channels of 26×26": (nn.Conv2d(32, 64, 3), (80, 32, 26, 26)),
        "3×3 convolution, 512 channels of 4×4": (nn.Conv2d(512, 512, 3, padding=1), (80, 512, 4, 4)),
    }
    speeds = {}
    for name, (layer, shape) in list(layers.items())[: 1 if case.quick else None]:
        inputs = torch.randn(shape, device=case.device)
        (product,) = _products(case, nn.Sequential(layer), inputs, training=True)
        product.tensors[0].requires_grad_()
        timings = _timings(case, _by_each_kernel(case, product, training=True), 1 if case.quick else 15)
        speeds[name] = {kernel: product.flops() / seconds / 1e9 for kernel, seconds in timings.items()}
    return speeds
