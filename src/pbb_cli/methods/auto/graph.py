"""The model as torch modules, from which an export makes model.onnx. They follow the functions of `standalone.py`.

No certificate rests on their arithmetic: an export counts the errors of predict.py, and of the graph if it has one.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from pbb_cli.data.scaling import input_layer
from pbb_cli.data.schema import DataSchema
from pbb_cli.methods.auto.model import Tensors
from pbb_cli.standalone import ABSENT, LARGEST_INPUT, VOTE_FLOOR, within


class _Layer(nn.Module):
    """A module whose buffers are the tensors that `model.py` lists for it."""

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        for name, array in tensors.items():
            if "." not in name:  # the others are those of a module inside it
                self.register_buffer(name, torch.tensor(array))

    def __getattr__(self, name: str) -> Any:  # tells the type checker that any name may be such a buffer
        return super().__getattr__(name)


class LinearModel(_Layer):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.linear(vectors, self.weight, self.bias)


class KernelMachine(_Layer):
    def forward(self, vectors: Tensor) -> Tensor:
        rows, points = vectors[:, : self.points.shape[1]].double(), self.points.double()
        distances = (rows * rows).sum(1, keepdim=True) + (points * points).sum(1) - 2 * rows @ points.T
        return ((-self.gamma * distances).exp() @ self.coefficients + self.bias).float()


class Trees(_Layer):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__(tensors)
        self._steps = int(tensors["depth"])

    def forward(self, vectors: Tensor) -> Tensor:
        rows, trees, scores = vectors.shape[0], len(self.roots), len(self.bias)
        nodes = self.roots.repeat(rows)
        for _ in range(self._steps):
            features = self.features.index_select(0, nodes).long().view(rows, trees)
            is_above = vectors.gather(1, features).view(-1) > self.thresholds.index_select(0, nodes)
            nodes = torch.where(is_above, self.right.index_select(0, nodes), self.left.index_select(0, nodes))
        terms = trees * self.values.shape[1] // scores
        return self.values.index_select(0, nodes).view(rows, terms, scores).sum(1) + self.bias


class Forest(Trees):
    def forward(self, vectors: Tensor) -> Tensor:
        votes = super().forward(vectors)
        return (votes + VOTE_FLOOR).log() if len(self.bias) > 1 else votes


class DenseNetwork(_Layer):
    def forward(self, vectors: Tensor) -> Tensor:
        hidden = nn.functional.linear(vectors, self.weight1, self.bias1).relu()
        hidden = nn.functional.linear(hidden, self.weight2, self.bias2).relu()
        return nn.functional.linear(hidden, self.weight3, self.bias3)


MEMBERS: dict[str, type[_Layer]] = {
    "linear": LinearModel,
    "kernel": KernelMachine,
    "boosting": Trees,
    "forest": Forest,
    "network": DenseNetwork,
}


class Blend(_Layer):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__(tensors)
        parts = {name: within(tensors, f"members.{name}") for name in MEMBERS}
        self.members = nn.ModuleDict({name: MEMBERS[name](part) for name, part in parts.items() if part})

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = torch.where(vectors.isnan(), 0.0, vectors).clamp(-LARGEST_INPUT, LARGEST_INPUT).flatten(1)
        zeros = torch.zeros_like(vectors[:, :1])
        total = zeros + self.bias
        for position, member in enumerate(self.members.values()):
            total = total + self.weights[position] * member(vectors)
        if len(self.columns) == 1:
            return total
        return torch.cat([total.log_softmax(1), zeros + ABSENT], dim=1).index_select(1, self.columns)


def as_module(tensors: Tensors, schema: DataSchema) -> nn.Sequential:
    scaling = input_layer(schema)
    scaling.use(within(tensors, "input"))
    return nn.Sequential(OrderedDict(input=scaling, blend=Blend(within(tensors, "blend")))).eval()
