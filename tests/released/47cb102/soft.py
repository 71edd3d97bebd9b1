from torch import nn


def make():
    return nn.Sequential(nn.Linear(2, 2), nn.Softmax(1))
