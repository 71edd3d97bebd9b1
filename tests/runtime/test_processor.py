"""What is chosen for a CPU, and how that is recorded."""

import json
import os
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from support import same_tensors, stored_tensors

from pbb_cli.config.compose import plan
from pbb_cli.errors import InputError
from pbb_cli.runtime import crowding, devices, processor
from pbb_cli.runtime.randomness import CPU


@pytest.fixture
def with_bfloat16(monkeypatch):
    monkeypatch.setattr(processor, "has_bfloat16", lambda: True)


def test_auto_is_float32_without_bfloat16(train, data):
    auto, exact = train(*data), train(*data, "train.precision=float32")
    assert (auto["config"]["train"]["precision"], auto["trained_with"]["precision"]) == ("auto", "float32")
    assert same_tensors(stored_tensors(auto), stored_tensors(exact))


def test_auto_is_bfloat16_where_the_processor_has_it(train, data, with_bfloat16):
    auto, mixed, exact = (train(*data, f"train.precision={name}") for name in ("auto", "bfloat16", "float32"))
    assert auto["trained_with"]["precision"] == "bfloat16"
    assert same_tensors(stored_tensors(auto), stored_tensors(mixed))
    assert not same_tensors(stored_tensors(auto), stored_tensors(exact))
    assert {tensor.dtype for tensor in stored_tensors(auto).values()} == {torch.float32}
    certificates = [run["certificate"]["zero_one"]["value"] for run in (auto, exact)]
    assert certificates[0] == pytest.approx(certificates[1], abs=0.05)


def test_auto_leaves_the_users_own_code_in_float32(train, data, tmp_path, with_bfloat16):
    (tmp_path / "own.py").write_text("import torch\ndef make(): return torch.nn.Linear(6, 3)")
    result = train(*data, "architecture=custom", "architecture.target=own.py:make")
    assert result["trained_with"]["precision"] == "float32"


def test_certifying_again_keeps_the_record_of_training(pbb, train, data, tmp_path):
    first = train(*data, "train.precision=bfloat16")
    assert pbb("certify", first["folder"], "hydra.run.dir=again").status == 0
    assert (
        json.loads((tmp_path / "again" / "result.json").read_text())["trained_with"] == first["trained_with"]
    )


@pytest.mark.parametrize("preset", ["study", "paper_mnist", "paper_cifar10"])
def test_a_studys_preset_keeps_its_arithmetic(preset):
    train = plan([f"experiment={preset}"]).jobs[0].config.train
    assert (train.precision, train.kernels) == ("float32", "plain")


@pytest.mark.parametrize(
    ("vendor", "instructions", "expected"),
    [("AuthenticAMD", "AVX512", True), ("AuthenticAMD", "AVX2", False), ("GenuineIntel", "AVX512", False)],
)
def test_onednn_is_for_the_processors_that_mkl_slights(monkeypatch, vendor, instructions, expected):
    monkeypatch.setattr(processor, "_described", lambda field: vendor)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert processor.prefers_onednn.__wrapped__() == expected


@pytest.mark.parametrize(
    ("largest", "expected"), [(64, {-3: 64, -1: 512}), (32, {-3: 32, -1: 512}), (16, {})]
)
def test_the_trim_threshold_is_set_only_with_an_mmap_threshold(monkeypatch, largest, expected):
    accepted = {}

    def mallopt(option, value):
        if option == -3 and value > largest << 20:
            return 0
        accepted[option] = value >> 20
        return 1

    monkeypatch.setattr(devices.platform, "libc_ver", lambda: ("glibc", "2.31"))
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: SimpleNamespace(mallopt=mallopt))
    devices._keep_freed_memory()
    assert accepted == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this OpenMP")
def test_idle_teams_are_kept_only_while_others_use_the_cores_that_we_need(monkeypatch):
    before, keepers = threading.active_count(), []

    def loads(cores, over):
        for load in (0.1, 2.1, 3.0, 2.9, 1.0, 4.0):
            yield load
            keepers.append(threading.active_count() - before)

    monkeypatch.setattr(crowding.os, "sched_getaffinity", lambda process: {0, 1, 2, 3})
    monkeypatch.setattr(crowding, "_loads_of_others", loads)
    crowding._watch(2, threading.Event())
    assert keepers == [0, 0, 3, 3, 0, 3] and threading.active_count() == before


def test_v5_onednn_may_not_be_told_to_round_to_bfloat16(train, data, monkeypatch):
    monkeypatch.setenv("DNNL_DEFAULT_FPMATH_MODE", "BF16")
    with pytest.raises(InputError, match="DNNL_DEFAULT_FPMATH_MODE"), devices.exact_float32(CPU):
        pass
    train(*data)  # the command is in time to unset it
    assert "DNNL_DEFAULT_FPMATH_MODE" not in os.environ
