from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_refused, blobs, customers
from torch import nn

from pbb_cli import api

BRIEF = {"prior.epochs": 3, "train.epochs": 1, "certify.draws": 1000}


def test_a_data_frame_is_predicted_like_its_file(tmp_path):
    customers(200).to_csv(path := tmp_path / "it's (1).csv", index=False)
    run = api.train(
        BRIEF | {"dataset": "table", "dataset.path": path, "dataset.drop": ["age"], "dataset.limit": None}
    )
    from_frame, from_file = (run.predict(data, predictor="mean") for data in (customers(200), path))
    np.testing.assert_allclose(from_frame.probabilities, from_file.probabilities, atol=1e-6)
    assert not from_frame.certified and "Risk certificate" in str(api.load(run.folder))
    with pytest.raises(api.InputError, match=r"Did you mean prior\.epochs"):
        api.train({"prior.epoch": 3})


def test_a_given_module_is_left_alone_and_is_needed_again(pbb):
    module = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3))
    before = {name: value.clone() for name, value in module.state_dict().items()}
    run = api.train_on(*blobs(200), BRIEF, module=module, folder="run")
    assert all((module.state_dict()[name] == value).all() for name, value in before.items())
    run.folder.rename("moved")
    assert api.load("moved", module=module).verify(full=True).passed
    np.save("x.npy", blobs(3)[0])
    assert_refused(pbb("predict", "moved", "x.npy"), "api.load")


def test_a_refused_run_leaves_its_folder_free():
    with pytest.raises(api.InputError, match="absent"):
        api.train(BRIEF | {"dataset": "table", "dataset.path": "absent.csv"}, folder="run")
    with pytest.raises(api.InputError, match="need images"):
        api.train_on(*blobs(200), BRIEF | {"prior.flip": True}, folder="run")
    with pytest.raises(api.InputError, match="differ in length"):
        api.train_on([[1, 2], [3]], [0, 1], BRIEF, folder="run")
    assert not Path("run").exists()
    x, y = blobs(200)
    assert api.train_on(torch.from_numpy(x).bfloat16(), y, BRIEF, folder="run").certificate < 1


def test_a_refusal_spares_an_empty_folder_that_the_user_made(pbb):
    Path("mine").mkdir()
    with pytest.raises(api.InputError, match="absent"):
        api.train(BRIEF | {"dataset": "table", "dataset.path": "absent.csv"}, folder="mine")
    for command in (["train"], ["tune", "prior.lr=0.1,0.01"]):
        outcome = pbb(*command, "dataset=table", "dataset.path=absent.csv", "hydra.run.dir=mine")
        assert outcome.status == 2 and "absent.csv" in outcome.err
        assert not list(Path("mine").iterdir())
