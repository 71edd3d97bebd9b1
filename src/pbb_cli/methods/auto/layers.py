"""The learnt predictors, as plain tensors and the arithmetic that applies them.

Nothing here knows scikit-learn, so a stored model does not depend on its version. A *member* of the blend maps scaled
vectors to scores: a column for each class that the prior set had, or one column for a regression.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

DEEPEST = 24  # splits from a tree's root to a leaf
_LARGEST = 1e3  # of a scaled input, so that no score overflows
_ROWS_AT_ONCE = 512
_ABSENT = -25.0  # the log-probability of a class that the prior set did not have
_VOTE_FLOOR = 0.02  # keeps the logarithm of a forest's vote finite

FLOAT, DOUBLE, INDEX = torch.float32, torch.float64, torch.int32


def tamed(vectors: Tensor) -> Tensor:
    """Return the vectors flattened, with NaN as 0 and every value within ±1000."""
    return torch.where(vectors.isnan(), 0.0, vectors).clamp(-_LARGEST, _LARGEST).flatten(1)


class Layer(nn.Module):
    """A module that raises ValueError unless its tensors fit together, since they may come from a damaged file."""

    # Each tensor's type, and a name for each of its dimensions. Dimensions of one name have one size.
    TENSORS: ClassVar[dict[str, tuple[torch.dtype, str]]]

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.sizes: dict[str, int] = {}
        self.require(tensors.keys() == self.TENSORS.keys())
        for name, (dtype, dimensions) in self.TENSORS.items():
            tensor = tensors[name]
            self.require(tensor.dtype == dtype and bool(tensor.isfinite().all()))
            for dimension, size in zip(dimensions.split(), tensor.shape, strict=True):
                self.require(self.sizes.setdefault(dimension, size) == size)
            self.register_buffer(name, tensor.contiguous())

    def require(self, condition: bool) -> None:
        if not condition:
            raise ValueError(f"the tensors of {type(self).__name__} do not fit together")

    def require_indices(self, indices: Tensor, count: int) -> None:
        self.require(indices.numel() > 0 and 0 <= int(indices.min()) <= int(indices.max()) < count)


class Member(Layer):
    def fits(self, *, inputs: int, scores: int) -> bool:
        return (self.sizes["inputs"], self.sizes["scores"]) == (inputs, scores)


class LinearModel(Member):
    TENSORS = {"weight": (FLOAT, "scores inputs"), "bias": (FLOAT, "scores")}
    weight: Tensor
    bias: Tensor

    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.linear(vectors, self.weight, self.bias)


class KernelMachine(Member):
    """Its scores are bias + Σ coefficient · exp(−gamma · ‖vector − point‖²)."""

    TENSORS = {
        "points": (FLOAT, "points inputs"),
        "coefficients": (DOUBLE, "points scores"),
        "bias": (DOUBLE, "scores"),
        "gamma": (DOUBLE, ""),
    }
    points: Tensor
    coefficients: Tensor
    bias: Tensor
    gamma: Tensor

    def forward(self, vectors: Tensor) -> Tensor:
        # The three terms nearly cancel. In float32, what is left would depend on the batch's order of sums.
        rows, points = vectors.double(), self.points.double()
        distances = (rows * rows).sum(1, keepdim=True) + (points * points).sum(1) - 2 * rows @ points.T
        return ((-self.gamma * distances).exp() @ self.coefficients + self.bias).float()


class Trees(Member):
    """Its scores are the sum of the leaves that a row reaches. The nodes of all trees are numbered together.

    A leaf is its own child, so every row takes `depth` steps. A leaf holds either every score, or just one. In that
    case the trees take the scores in turn.
    """

    TENSORS = {
        "roots": (INDEX, "trees"),
        "features": (INDEX, "nodes"),
        "thresholds": (FLOAT, "nodes"),
        "left": (INDEX, "nodes"),
        "right": (INDEX, "nodes"),  # for a feature above the threshold
        "values": (FLOAT, "nodes values"),
        "bias": (FLOAT, "scores"),
        "depth": (INDEX, ""),
    }
    roots: Tensor
    features: Tensor
    thresholds: Tensor
    left: Tensor
    right: Tensor
    values: Tensor
    bias: Tensor
    depth: Tensor

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__(tensors)
        self._steps = int(self.depth)
        self.require(0 <= self._steps <= DEEPEST and self.sizes["trees"] <= self.sizes["nodes"])
        for nodes in (self.roots, self.left, self.right):
            self.require_indices(nodes, self.sizes["nodes"])

    def fits(self, *, inputs: int, scores: int) -> bool:
        self.require_indices(self.features, inputs)
        takes_turns = self.sizes["values"] == 1 and self.sizes["trees"] % scores == 0
        return self.sizes["scores"] == scores and (takes_turns or self.sizes["values"] == scores)

    def forward(self, vectors: Tensor) -> Tensor:
        rows, trees = vectors.shape[0], self.sizes["trees"]
        nodes = self.roots.repeat(rows)
        for _ in range(self._steps):
            features = self.features.index_select(0, nodes).long().view(rows, trees)
            is_above = vectors.gather(1, features).view(-1) > self.thresholds.index_select(0, nodes)
            nodes = torch.where(is_above, self.right.index_select(0, nodes), self.left.index_select(0, nodes))
        terms = trees * self.sizes["values"] // self.sizes["scores"]
        return self.values.index_select(0, nodes).view(rows, terms, self.sizes["scores"]).sum(1) + self.bias


class Forest(Trees):
    """For classes, the sum is each one's share of the vote, and the score is its logarithm."""

    def forward(self, vectors: Tensor) -> Tensor:
        return self.scores_of(super().forward(vectors))

    def scores_of(self, votes: Tensor) -> Tensor:
        return (votes + _VOTE_FLOOR).log() if self.sizes["scores"] > 1 else votes


class DenseNetwork(Member):
    TENSORS = {
        "weight1": (FLOAT, "first inputs"),
        "bias1": (FLOAT, "first"),
        "weight2": (FLOAT, "second first"),
        "bias2": (FLOAT, "second"),
        "weight3": (FLOAT, "scores second"),
        "bias3": (FLOAT, "scores"),
    }
    weight1: Tensor
    bias1: Tensor
    weight2: Tensor
    bias2: Tensor
    weight3: Tensor
    bias3: Tensor

    def forward(self, vectors: Tensor) -> Tensor:
        hidden = nn.functional.linear(vectors, self.weight1, self.bias1).relu()
        hidden = nn.functional.linear(hidden, self.weight2, self.bias2).relu()
        return nn.functional.linear(hidden, self.weight3, self.bias3)


MEMBERS: dict[str, type[Member]] = {
    "linear": LinearModel,
    "kernel": KernelMachine,
    "boosting": Trees,
    "forest": Forest,
    "network": DenseNetwork,
}


def scores_of(member: Member, vectors: Tensor) -> Tensor:
    """Return the member's scores, a few rows at a time, since each row meets thousands of points or trees."""
    if torch.compiler.is_exporting():  # a graph cannot loop over a batch of unknown size
        return member(vectors)
    return torch.cat([member(rows) for rows in vectors.split(_ROWS_AT_ONCE)])


class Blend(Layer):
    """Its scores are bias + Σ weight · a member's scores. For classes, these are then turned into log-probabilities.

    `columns` says which score each output takes. One past the last stands for a class that the prior set lacked.
    """

    TENSORS = {"weights": (FLOAT, "members"), "bias": (FLOAT, "scores"), "columns": (INDEX, "outputs")}
    weights: Tensor
    bias: Tensor
    columns: Tensor

    def __init__(self, tensors: Mapping[str, Tensor], members: Mapping[str, Member], *, inputs: int) -> None:
        """`weights` follow the order of `MEMBERS`."""
        super().__init__(tensors)
        scores = self.sizes["scores"]
        self.require(scores > 0 and self.sizes["members"] == len(members))
        self.require(all(member.fits(inputs=inputs, scores=scores) for member in members.values()))
        self.require_indices(self.columns, scores + 1)
        self.members = nn.ModuleDict({name: members[name] for name in MEMBERS if name in members})

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], *, inputs: int) -> "Blend":
        """Return the blend that has this `state_dict`."""
        own, members = dict(tensors), {}
        for name, kind in MEMBERS.items():
            prefix = f"members.{name}."
            if part := {key.removeprefix(prefix): own.pop(key) for key in tensors if key.startswith(prefix)}:
                members[name] = kind(part)
        return cls(own, members, inputs=inputs)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = tamed(vectors)
        zeros = torch.zeros_like(vectors[:, :1])
        total = zeros + self.bias
        for position, member in enumerate(self.members.values()):
            assert isinstance(member, Member)
            total = total + self.weights[position] * scores_of(member, vectors)
        if self.sizes["outputs"] == 1:
            return total
        return torch.cat([total.log_softmax(1), zeros + _ABSENT], dim=1).index_select(1, self.columns)
