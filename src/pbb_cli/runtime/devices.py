"""Choosing a device and setting it up."""

import ctypes
import logging
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pbb_cli.errors import InputError
from pbb_cli.runtime import ONEDNN_MATH_VARIABLES, processor

log = logging.getLogger(__name__)

_FLOAT32_KERNELS = [
    (library, operation) for library in ("cuda", "mkldnn") for operation in ("matmul", "conv", "rnn")
]


def resolve_device(name: str) -> torch.device:
    """The device for `auto`, `cpu`, `cuda` or `cuda:N`. Parallel jobs take GPUs in turn, by `PBB_SLOT`."""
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
        raise InputError(f"device={name}, but {cause}. Install a build of torch that has, or use device=cpu.")
    log.warning("Warning: %s, so this runs on the CPU. Another build of torch may have them.", cause)
    return torch.device("cpu")


def usable_gpus() -> list[int]:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [index for index in range(gpus) if _has_kernels_for(torch.cuda.get_device_capability(index))]


def _has_kernels_for(card: tuple[int, int]) -> bool:
    """Machine code (`sm_86`) suits later cards of its own generation, and PTX (`compute_86`) any later card."""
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


def prepare(device: torch.device, *, deterministic: bool) -> None:
    """Process-wide settings. The CPU kernels that we use are deterministic as they are."""
    _keep_freed_memory()
    if device.type == "cuda":
        if deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(device)
        torch.set_deterministic_debug_mode("error" if deterministic else "default")
        torch.backends.cudnn.benchmark = not deterministic


def _keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, only to fault it in again next step."""
    if platform.libc_ver()[0] != "glibc":
        return
    trim_threshold, mmap_threshold = -1, -3
    libc = ctypes.CDLL(None)
    # glibc 2.34 and older refuse more than 32 MiB. Setting the trim threshold alone would do harm, because it
    # stops glibc from raising the other by itself.
    if any(libc.mallopt(mmap_threshold, megabytes << 20) for megabytes in (64, 32)):
        libc.mallopt(trim_threshold, 512 << 20)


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
    """No gradients, no autocast, and no TF32 or bfloat16 inside float32 kernels (V5)."""
    for variable in ONEDNN_MATH_VARIABLES:  # oneDNN reads it once, and no flag of torch's overrules it
        if os.environ.get(variable, "strict").lower() not in ("strict", ""):
            raise InputError(
                f"{variable} would take certification out of float32. Unset it, and start again."
            )
    # These are `torch.backends.….fp32_precision`. In torch 2.9, a recurrent layer's import hides one of those.
    before = {kernel: torch._C._get_fp32_precision_getter(*kernel) for kernel in _FLOAT32_KERNELS}
    try:
        for kernel in before:
            torch._C._set_fp32_precision_setter(*kernel, "ieee")
        with torch.no_grad(), torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False):
            yield
    finally:
        for kernel, precision in before.items():
            torch._C._set_fp32_precision_setter(*kernel, precision)
