from torch import nn


def make(classes):
    return nn.Sequential(nn.Flatten(), nn.utils.weight_norm(nn.Linear(64, classes)))
