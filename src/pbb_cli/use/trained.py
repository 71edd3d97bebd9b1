"""What a method hands over for prediction and export."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from pbb_cli.bounds.certificate import Certificate, Holdout
from pbb_cli.data.examples import Examples
from pbb_cli.data.form import Form
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.randomness import Stream

Predictor = Literal["stochastic", "mean", "ensemble"]
Exported = Literal["draw", "prior"]


@dataclass(frozen=True)
class FixedNetwork:
    """One network, with the examples that it is to be measured on, and the bound that follows from them."""

    module: nn.Module
    examples: Examples
    certify: Callable[[float], Certificate | Holdout]  # from the total of its errors


class Trained(ABC):
    form: Form

    @abstractmethod
    def logits(self, inputs: Tensor, predictor: Predictor, stream: Stream) -> Tensor:
        """For raw inputs. `stochastic` must give each example a draw of its own."""

    def fixed_network(self, which: Exported, split: Split) -> FixedNetwork:
        raise InputError(
            "This method's predictor is not a network of weights, so it cannot be exported. Use `pbb predict`."
        )
