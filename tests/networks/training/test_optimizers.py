"""Our optimisers call torch's update functions without torch's classes, and must act as those do."""

import subprocess
import sys
from copy import deepcopy

import pytest
import torch
from support import TINY

from pbb_cli import components
from pbb_cli.settings.schema import OptimizerConfig

TORCHS = {
    "sgd": lambda weights, momentum: torch.optim.SGD(weights, lr=0.1, momentum=momentum, fused=True),
    "adam": lambda weights, momentum: torch.optim.Adam(weights, lr=0.1, betas=(momentum, 0.999), fused=True),
}


def descend(optimizer, weights):
    for _ in range(3):
        for tensor in weights:
            tensor.grad = tensor.detach().cos()
        optimizer.step()


@pytest.mark.parametrize("momentum", [0.0, 0.9])
@pytest.mark.parametrize("name", TORCHS)
@pytest.mark.parametrize("resumes", [False, True])
def test_steps_are_torchs_to_the_bit_and_go_on_from_its_checkpoint(name, momentum, resumes):
    expected = [torch.linspace(-2, 2, count, requires_grad=True) for count in (50, 3)]
    theirs = TORCHS[name](expected, momentum)
    if resumes:
        descend(theirs, expected)
    found, config = deepcopy(expected), OptimizerConfig(name=name, lr=0.1, momentum=momentum)
    ours = components.load("optimizer", name).build(found, config, [])
    for index, slots in deepcopy(theirs.state_dict())["state"].items():
        ours.slots[index] = slots
    descend(theirs, expected)
    descend(ours, found)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_run_does_not_import_torchs_compiler(data):
    code = "import sys; from pbb_cli.cli.main import main; main(); print('torch._dynamo' in sys.modules)"
    command = [sys.executable, "-c", code, "train", *TINY, *data, "hydra.run.dir=run"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("False\n")
