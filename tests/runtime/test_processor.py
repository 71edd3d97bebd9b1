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
from pbb_cli.networks import kernels
from pbb_cli.runtime import devices, environment, processor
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
    monkeypatch.setattr(processor, "processor_field", lambda field: vendor)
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
        accepted[option] = value if option == -8 else value >> 20
        return 1

    monkeypatch.setattr(environment.platform, "libc_ver", lambda: ("glibc", "2.31"))
    monkeypatch.setattr(environment.ctypes, "CDLL", lambda name: SimpleNamespace(mallopt=mallopt))
    environment.keep_freed_memory()
    assert accepted == expected | {-8: 1}  # and always one arena


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this OpenMP")
def test_idle_teams_are_kept_only_while_others_use_the_cores_that_we_need(monkeypatch):
    before, keepers = threading.active_count(), []

    def loads(cores, over):
        for load in (0.1, 2.1, 3.0, 2.9, 1.0, 4.0):
            yield load
            keepers.append(threading.active_count() - before)

    monkeypatch.setattr(processor.os, "sched_getaffinity", lambda process: {0, 1, 2, 3})
    monkeypatch.setattr(processor, "_loads_of_others", loads)
    processor._watch(2, threading.Event())
    assert keepers == [0, 0, 3, 3, 0, 3] and threading.active_count() == before


def test_v5_onednn_may_not_be_told_to_round_to_bfloat16(train, data, monkeypatch):
    monkeypatch.setenv("DNNL_DEFAULT_FPMATH_MODE", "BF16")
    with pytest.raises(InputError, match="DNNL_DEFAULT_FPMATH_MODE"), devices.exact_float32(CPU):
        pass
    train(*data)  # the command is in time to unset it
    assert "DNNL_DEFAULT_FPMATH_MODE" not in os.environ


@pytest.mark.parametrize("has_it", [True, False])
@pytest.mark.parametrize("missing", ["cpu", "mkldnn"])
def test_bfloat16_is_found_the_public_way_if_torch_lacks_a_private_name(monkeypatch, missing, has_it):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_it}, raising=False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True, raising=False)
    if missing == "cpu":
        monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    else:
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    assert processor.has_bfloat16() is has_it


@pytest.mark.parametrize("missing", ["product", "transforms"])
def test_onednn_is_left_alone_if_torch_lacks_a_private_name(monkeypatch, missing):
    monkeypatch.setattr(processor, "processor_field", lambda field: "AuthenticAMD")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    if missing == "product":
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    else:
        monkeypatch.delattr(torch._C, "_are_functorch_transforms_active")
    monkeypatch.setattr(processor, "prefers_onednn", processor.prefers_onednn.__wrapped__)
    inputs, weight = torch.rand(2, 200, 200)
    assert torch.equal(kernels.linear(inputs, weight), torch.nn.functional.linear(inputs, weight))


@pytest.mark.parametrize("hides_rnn", [False, True])
def test_v5_every_kernel_is_exact_during_certification_and_as_it_was_afterwards(monkeypatch, hides_rnn):
    cuda, cudnn, onednn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    recurrent = getattr(type(cudnn), "rnn", cudnn.rnn)
    if hides_rnn:  # as torch 2.9 does, once it has imported the submodule of that name
        stand_in = type("Cudnn", (), {"conv": cudnn.conv, "rnn": recurrent, "fp32_precision": "none"})()
        stand_in.rnn = SimpleNamespace()
        monkeypatch.setattr(torch.backends, "cudnn", stand_in)
    flags = [cuda.matmul, cudnn.conv, recurrent, onednn.matmul, onednn.conv, onednn.rnn]
    before = [flag.fp32_precision for flag in flags]
    with pytest.raises(KeyError), devices.exact_float32(CPU):
        assert [flag.fp32_precision for flag in flags] == ["ieee"] * 6 != before
        raise KeyError
    assert [flag.fp32_precision for flag in flags] == before


@pytest.mark.parametrize("callers", ["none", "tf32"])
def test_a_forward_may_use_cudnns_older_flags_during_certification(monkeypatch, callers):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(torch.backends, "fp32_precision", callers)
    with devices.exact_float32(CPU):
        with cudnn.flags(enabled=False):
            assert not cudnn.enabled
        assert not cudnn.allow_tf32 and cudnn.conv.fp32_precision != "tf32"
    assert cudnn.allow_tf32


@pytest.mark.parametrize(("chosen", "expected"), [("", [1]), ("8", [])])
def test_the_default_threads_obey_a_containers_quota(monkeypatch, chosen, expected):
    in_torch, in_blas = [], []
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # which joblib counts as it does a quota
    monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", in_torch.append)
    monkeypatch.setattr(processor, "threadpool_limits", in_blas.append)
    processor._obey_quota()
    assert in_torch == in_blas == expected
