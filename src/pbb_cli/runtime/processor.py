"""What this machine's processor can do. Kernels are chosen by these facts and never by a timing, so that
a seed gives one result.
"""

import functools
import hashlib
import os
import platform
from pathlib import Path

import torch
from torch.nn import functional

_LINUX_DESCRIPTION = Path("/proc/cpuinfo")


@functools.cache
def _described(field: str) -> str:
    """Other systems have only one line for it all, such as "AMD64 Family 25 Model 97, AuthenticAMD"."""
    lines = _LINUX_DESCRIPTION.read_text().splitlines() if _LINUX_DESCRIPTION.exists() else []
    values = (line.partition(":")[2].strip() for line in lines if line.startswith(field))
    return next(values, None) or platform.processor() or platform.machine()


def name() -> str:
    return _described("model name")


def has_bfloat16() -> bool:
    """Whether it multiplies in bfloat16 itself. Emulation is slower than float32."""
    return (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@functools.cache
def prefers_onednn() -> bool:
    """For float32 matrix products. MKL, which is torch's default, uses AVX-512 on Intel's processors alone."""
    return (
        "AuthenticAMD" in _described("vendor_id")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
    )


def rounding() -> str:
    """A hash of some float32 results, which differs between machines that run other kernels.

    The name does not show that: a virtual machine may hide the model, and a library may be told what to use.
    """
    values = torch.arange(1 << 17).mul(40_503).remainder(65_521).div(65_521)
    matrix, images = values.view(256, 512), values.view(8, 16, 32, 32)
    filters = values[: 16 * 16 * 9].view(16, 16, 3, 3)
    results = [
        matrix @ matrix.T,
        functional.conv2d(images, filters),
        matrix.sum(1),
        values.exp(),
        values.cos(),
    ]
    digest = hashlib.sha256(f"{os.cpu_count()} {has_bfloat16()} {prefers_onednn()}".encode())
    for result in results:
        digest.update(result.numpy().tobytes())
    return digest.hexdigest()[:12]
