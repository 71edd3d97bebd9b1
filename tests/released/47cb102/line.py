from torch import nn


def make():
    return nn.Linear(100, 2, bias=False)
