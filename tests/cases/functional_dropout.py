from torch import nn


class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.out = nn.Linear(64, classes)

    def forward(self, x):
        x = x.flatten(1)
        return self.out(nn.functional.dropout(x, 0.3))


make = Net
