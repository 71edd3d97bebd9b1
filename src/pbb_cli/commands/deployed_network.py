"""The predictors that need torch, as functions of NumPy arrays."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pbb_cli.certify.claims import Function, in_chunks
from pbb_cli.errors import InputError
from pbb_cli.methods.base import Exportable, Fitted
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.standalone import Layer


def predictor_of(fitted: Fitted, name: str, seed: int | None) -> Layer:
    device = fitted.context.device
    stream = Stream(secrets.randbits(128) if seed is None else seed, "predict", device)
    return _on_arrays(lambda inputs: fitted.predictors[name](inputs, stream), device)


def filled_network(fitted: Fitted, predictor: str, path: Path) -> Layer:
    """Return the run's network, with the tensors of an export's file in place of its own."""
    if not isinstance(fitted, Exportable):
        raise InputError("This export holds a run that cannot be exported. Restore it, or export again.")
    fill(module := fitted.as_module(predictor), safetensors.torch.load_file(path))
    return _on_arrays(in_chunks(module), CPU)


def fill(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    with torch.no_grad():
        for name, own in (*module.named_parameters(), *module.named_buffers()):
            own.copy_(tensors[name])


def _on_arrays(network: Function, device: torch.device) -> Layer:
    def logits(inputs: Any) -> Any:
        with exact_float32(device):
            return network(torch.from_numpy(inputs).to(device)).cpu().numpy()

    return logits
