"""Choosing a device, describing it, and setting torch's process-wide state for training and for certification."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from pbb_cli.errors import InputError
from pbb_cli.runtime import ONEDNN_MATH_VARIABLES, processor
from pbb_cli.runtime.environment import Environment, keep_freed_memory, libraries_that_train, software

log = logging.getLogger(__name__)

_CUBLAS_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"


def resolve_device(name: str) -> torch.device:
    """Return the device for `auto`, `cpu`, `cuda` or `cuda:N`. Parallel jobs take GPUs in turn, by `PBB_SLOT`."""
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    if not gpus:
        raise InputError(f"device={name}, but torch finds no CUDA GPU. Use device=cpu or device=auto.")
    number = name.partition(":")[2]
    if number and int(number) >= gpus:
        raise InputError(f"device={name} does not exist. The GPUs here are cuda:0 to cuda:{gpus - 1}.")
    candidates = [index for index in usable_gpus() if not number or index == int(number)]
    if candidates:
        return torch.device("cuda", candidates[int(os.environ.get("PBB_SLOT", "0")) % len(candidates)])
    cause = f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(int(number or 0))}"
    if name != "auto":
        raise InputError(f"device={name}, but {cause}. Install a build that supports it, or use device=cpu.")
    log.warning("Warning: %s, so this runs on the CPU. Another build may support the card.", cause)
    return torch.device("cpu")


def usable_gpus() -> list[int]:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [index for index in range(gpus) if _has_kernels_for(torch.cuda.get_device_capability(index))]


def _has_kernels_for(card: tuple[int, int]) -> bool:
    """Return whether torch runs on a card. Code for `sm_86` suits later 8.x cards, and `compute_86` any later one."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # a build for AMD's cards names them otherwise
        return True
    return any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in builds
    )


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return processor.has_bfloat16()


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return device.type


def environment_of(device: torch.device) -> Environment:
    return software() | {
        "torch": str(torch.__version__),
        "device": describe(device),
        "threads": torch.get_num_threads(),
    }


def training_environment(device: torch.device, *, precision: str, kernels: str) -> Environment:
    """Return all that decides how training rounds. On a CPU, the same settings and data then give the same bits."""
    return environment_of(device) | {
        **libraries_that_train(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processor": processor.name(),
        "rounding": processor.rounding(),
        "precision": precision,
        "kernels": kernels,
        "float32_products": "oneDNN" if device.type == "cpu" and processor.prefers_onednn() else "default",
    }


def prepare(device: torch.device, *, deterministic: bool) -> None:
    """Set the process up for a run on this device. The CPU kernels that we use are always deterministic."""
    keep_freed_memory()
    if device.type == "cuda":
        if deterministic:
            os.environ.setdefault(_CUBLAS_WORKSPACE, ":4096:8")
        torch.cuda.set_device(device)
        torch.set_deterministic_debug_mode("error" if deterministic else "default")
        torch.backends.cudnn.benchmark = False  # which would choose kernels by timing them


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """Compute with no gradients, no autocast, and no TF32 or bfloat16 inside float32 kernels (V5)."""
    for variable in ONEDNN_MATH_VARIABLES:  # oneDNN reads it once, and no flag of torch's overrules it
        if os.environ.get(variable, "strict").lower() not in ("strict", ""):
            raise InputError(
                f"{variable} lets oneDNN round below float32, which certification needs. Unset it, and start again."
            )
    autocast = torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False)
    with unrounded_float32(), torch.no_grad(), autocast:
        yield


@contextmanager
def unrounded_float32() -> Iterator[None]:
    """Keep float32 kernels from rounding their inputs to TF32 or bfloat16, as cuDNN's convolutions do by default."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as afterwards:
        for flags in _precision_flags():
            afterwards.callback(setattr, flags, "fp32_precision", flags.fp32_precision)
        # cuDNN has an older flag too. If the two disagree, `cudnn.flags` fails in a user's forward.
        afterwards.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
        cudnn.allow_tf32 = False
        for flags in _precision_flags():
            flags.fp32_precision = "ieee"
        yield


def _precision_flags() -> list[Any]:
    """Return the objects whose `fp32_precision` governs matrix products, convolutions and recurrent layers."""
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    # In torch 2.9.0, importing the submodule `cudnn.rnn` hides the class attribute that has the flag.
    recurrent = getattr(type(cudnn), "rnn", cudnn.rnn)
    return [backends.cuda.matmul, cudnn, cudnn.conv, recurrent, onednn.matmul, onednn.conv, onednn.rnn]


@contextmanager
def restoring_torch() -> Iterator[None]:
    """Leave torch's random generators and flags as they were."""
    # A GPU that is not in use yet has no state to keep, and asking for its state would allocate memory on it.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(gpus), ExitStack() as afterwards:
        afterwards.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        afterwards.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        afterwards.callback(_use_gpu, torch.cuda.current_device() if gpus else 0)
        if _CUBLAS_WORKSPACE not in os.environ:
            afterwards.callback(os.environ.pop, _CUBLAS_WORKSPACE, None)
        yield


def _use_gpu(index: int) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.set_device(index)
