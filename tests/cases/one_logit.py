from torch import nn


def make(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 1))
