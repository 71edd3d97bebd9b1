"""The options that `gabor` and `lean` share."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_refused, labels, save_arrays, succeed

from pbb_cli import components
from pbb_cli.config.compose import plan

EVERY_OPTION = ["architecture.mirror=true", "architecture.opponent=true", "architecture.patterns=5"]
EVERY_OPTION += ["architecture.cells=2", "architecture.pattern_cells=2"]


def built(name, *overrides):
    settings = plan([f"architecture={name}", *overrides]).jobs[0].config.architecture
    return components.load("architecture", name).build(settings, (3, 9, 11), 4, 0.0)


@pytest.mark.parametrize("name", ["gabor", "lean"])
@pytest.mark.parametrize("is_training", [False, True])
def test_with_mirror_an_image_and_its_mirror_image_get_the_same_outputs(name, is_training):
    images = torch.rand(5, 3, 9, 11, generator=torch.Generator().manual_seed(0))
    symmetric, plain = (
        built(name, *options).train(is_training) for options in (EVERY_OPTION, EVERY_OPTION[1:])
    )

    torch.testing.assert_close(symmetric(images), symmetric(images.flip(-1)))
    torch.testing.assert_close(symmetric(images)[:2], symmetric(images[:2]), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(plain(images), plain(images.flip(-1)), atol=1e-3)


@pytest.mark.parametrize("name", ["gabor", "lean"])
def test_every_option_learns_colours_and_is_exported(pbb, train, name):
    generator = np.random.default_rng(0)
    y, x = generator.integers(3, size=600), generator.integers(120, size=(600, 3, 9, 9))
    x[np.arange(600), y] += 100
    data = save_arrays(Path("colours.npz").absolute(), x.astype(np.uint8), y)
    own = ["architecture.detail=1", "architecture.filters=2"] if name == "lean" else []
    result = train(
        *data,
        f"architecture={name}",
        "prior=random",
        *EVERY_OPTION,
        *own,
        "architecture.widths=[]",
        "train.epochs=6",
    )

    assert result["certificate"]["zero_one"]["value"] < 0.45
    np.save("new.npy", x[:20].astype(np.uint8))
    succeed(pbb, "export", result["folder"], "--onnx")
    succeed(pbb, "verify", result["folder"], "--draws=500")
    assert (np.array(labels(pbb, result["folder"] / "export", "new.npy"), int) == y[:20]).mean() > 0.7


def test_a_smaller_mirror_share_keeps_that_much_of_the_difference(pbb):
    images = torch.rand(5, 3, 9, 11, generator=torch.Generator().manual_seed(0))
    plain, partly = (
        built("gabor")[:-1],
        built("gabor", "architecture.mirror=true", "architecture.mirror_share=0.25")[:-1],
    )

    torch.testing.assert_close(
        partly(images), 0.75 * plain(images) + 0.25 * plain(images.flip(-1)), rtol=0, atol=1e-4
    )
    assert_refused(
        pbb("train", "architecture=gabor", "architecture.mirror_share=0.25"), "without architecture.mirror"
    )


def test_opponent_colours_of_a_grey_image_are_refused(pbb):
    assert_refused(
        pbb("train", "dataset=digits", "architecture=gabor", "architecture.opponent=true"), "red, green"
    )
