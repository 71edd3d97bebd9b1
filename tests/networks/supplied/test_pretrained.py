"""`architecture=pretrained`, frozen, stochastic or with adapters."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import TINY, assert_refused, labels, stored_tensors, succeed

timm = pytest.importorskip("timm")

DIGITS = ["dataset=digits", "dataset.limit=200", "dataset.test_limit=0"]
IMAGES = np.random.default_rng(0).integers(17, size=(3, 1, 8, 8)).astype(np.float32)
FIRST_KERNEL = "backbone.net.conv1.0.weight"


def save_backbone(name="test_resnet", path="backbone.safetensors", seed=7):
    """Return the settings of a run on it."""
    torch.manual_seed(seed)
    save_file(timm.create_model(name, num_classes=7).state_dict(), path)
    network = ["architecture=pretrained", f"architecture.backbone={name}", f"architecture.weights={path}"]
    return [*DIGITS, *network, "architecture.resolution=32"]


@pytest.mark.parametrize("weights", ["null", "hub:timm/test_resnet.r160_in1k"])
def test_a_backbones_weights_come_through_the_hubs_client(pbb, train, tmp_path, monkeypatch, weights):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    cached, commit = tmp_path / "hub" / "models--timm--test_resnet.r160_in1k", "0" * 40
    (cached / "snapshots" / commit).mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    backbone = timm.create_model("test_resnet")
    save_file(backbone.state_dict(), cached / "snapshots" / commit / "model.safetensors")
    network = ["architecture=pretrained", "architecture.backbone=timm/test_resnet.r160_in1k"]
    result = train(*DIGITS, *network, "architecture.resolution=16", f"architecture.weights={weights}")
    succeed(pbb, "export", result["folder"], "--out", "out")
    assert load_file("out/model.safetensors")[FIRST_KERNEL].equal(backbone.conv1[0].weight)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_backbone_is_frozen_or_stochastic_and_a_run_holds_no_frozen_one(train, frozen, monkeypatch):
    settings, seen, forward = save_backbone(), [], timm.models.ResNet.forward
    monkeypatch.setattr(timm.models.ResNet, "forward", lambda net, x: seen.append(len(x)) or forward(net, x))
    stochastic = ["architecture.stochastic=null", "prior=random", "certify.draws=10"]
    stochastic += ["train.epochs=1", "train.batch_size=100"]
    stored = stored_tensors(train(*settings, *([] if frozen else stochastic)))
    assert f"fixed.{FIRST_KERNEL}" not in stored
    assert frozen or stored[f"prior.mean.{FIRST_KERNEL}"].equal(
        load_file("backbone.safetensors")["conv1.0.weight"]
    )
    # Each image goes through a frozen backbone once, and the checks add about 100.
    assert (sum(seen) < 350) == frozen


@pytest.mark.parametrize("method", ["backprop", "erm"])
def test_a_run_notices_other_pretrained_weights(pbb, train, any_keys, method):
    folder = train(*save_backbone(), f"method={method}")["folder"]
    assert (folder / "weights.safetensors").stat().st_size < Path("backbone.safetensors").stat().st_size / 10
    np.save("new.npy", IMAGES)
    assert len(labels(pbb, folder, "new.npy")) == 3
    save_backbone(seed=8)
    assert_refused(pbb("predict", folder, "new.npy"), "are not those that the run was trained with")


def test_a_run_that_holds_its_backbone_is_a_prior_without_the_source(train, monkeypatch):
    with monkeypatch.context() as patch:  # as format 2 stored it
        patch.setattr("pbb_cli.networks.build.without_backbone", lambda context, learnt: learnt)
        earlier = train(*save_backbone())
    Path("backbone.safetensors").unlink()
    more = ["dataset.set_aside=200", "dataset.limit=400"]
    later = train(*DIGITS, *more, "prior=from_run", f"prior.path={earlier['folder']}")
    kernels = [stored_tensors(each)[f"fixed.{FIRST_KERNEL}"] for each in (earlier, later)]
    assert torch.equal(*kernels)


def test_a_transformer_gets_adapters_and_its_export_stands_alone(pbb, train):
    pytest.importorskip("peft")
    result = train(*save_backbone("test_vit"), "architecture.adapter=lora", "architecture.widths=[]")
    stochastic = {name: each for name, each in stored_tensors(result).items() if "posterior.mean." in name}
    assert all(".lora_" in name or ".output." in name for name in stochastic) and len(stochastic) > 2
    assert all(each.any() for each in stochastic.values())
    succeed(pbb, "verify", result["folder"], "--draws=1000")
    later = train(
        *DIGITS,
        "prior=from_run",
        f"prior.path={result['folder']}",
        "dataset.set_aside=200",
        "dataset.limit=400",
    )
    assert later["config"]["architecture"]["adapter"] == "lora"
    succeed(pbb, "export", result["folder"], "--out", "out")
    shutil.rmtree(result["folder"])
    Path("backbone.safetensors").unlink()
    np.save("new.npy", IMAGES)
    assert len(labels(pbb, "out", "new.npy")) == 3
    succeed(pbb, "verify", "out")


@pytest.mark.parametrize("name", ["hf-hub:a/b", "timm/resnet1000", "resnet18.absent"])
def test_a_backbones_name_is_checked_before_any_image_is_read(pbb, name):
    images = ["dataset=images", "dataset.path=absent", "architecture=pretrained"]
    assert_refused(pbb("train", *images, f"architecture.backbone={name}"), "no model called")


def test_a_backbone_needs_images_and_adapters_need_attention(pbb, data):
    assert_refused(pbb("train", *TINY, *data, "architecture=pretrained"), "needs images")
    pytest.importorskip("peft")
    assert_refused(pbb("train", *TINY, *save_backbone(), "architecture.adapter=lora"), "no attention layers")
