"""The choices of `objective=`. A new one is a module here, whose `build` is a subclass of `Objective`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pbb_cli.bounds.pac_bayes import confidence_cost
from pbb_cli.losses import bounded_cross_entropy, cross_entropy


class Objective(nn.Module):
    """`forward(risk, kl_divergence)` is what training minimises (Pérez-Ortiz et al., 2021).

    `risk` is the batch's mean `loss`, and `n` is the number of examples that the posterior trains on.
    `overhead` is the nats that the run's own bound adds to the KL. `target` is `objective.target`. Any
    parameters of the objective are learnt along with the posterior.
    """

    loss: Callable[[Tensor, Tensor], Tensor] = staticmethod(bounded_cross_entropy)
    ON_BOUND_SET = False  # whether the posterior trains on the bound set alone

    def __init__(
        self,
        *,
        n: int,
        kl_penalty: float,
        delta: float,
        overhead: float | None = None,
        target: str | None = None,
    ) -> None:
        super().__init__()
        self.n = n
        self.kl_penalty = kl_penalty
        self.delta = delta
        self.target = target
        self.overhead = confidence_cost(n=n, delta=delta) if overhead is None else overhead

    def learnt(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def complexity(self, kl_divergence: Tensor) -> Tensor:
        """Return B = (η·KL + ln(2√N/δ)) / (2N)."""
        return (self.kl_penalty * kl_divergence + confidence_cost(n=self.n, delta=self.delta)) / (2 * self.n)


class Quadratic(Objective):
    """The PAC-Bayes-quadratic bound (Rivasplata et al.)."""

    def forward(self, risk: Tensor, kl_divergence: Tensor) -> Tensor:
        complexity = self.complexity(kl_divergence)
        return ((risk + complexity).sqrt() + complexity.sqrt()).square()


class Classic(Objective):
    """McAllester's bound."""

    def forward(self, risk: Tensor, kl_divergence: Tensor) -> Tensor:
        return risk + self.complexity(kl_divergence).sqrt()


class Lambda(Objective):
    """The PAC-Bayes-λ bound (Thiemann et al.), with λ learnt in [1/√N, 1]."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.logit = nn.Parameter(torch.tensor(4.0))  # λ starts at 0.98

    def trade_off(self) -> Tensor:
        lowest = self.n**-0.5
        return lowest + (1 - lowest) * self.logit.sigmoid()

    def forward(self, risk: Tensor, kl_divergence: Tensor) -> Tensor:
        trade_off = self.trade_off()
        return (risk + 2 * self.complexity(kl_divergence) / trade_off) / (1 - trade_off / 2)


class BayesByBackprop(Objective):
    """Bayes by Backprop (Blundell et al.): the variational objective, which is not itself a bound."""

    loss = staticmethod(cross_entropy)

    def forward(self, risk: Tensor, kl_divergence: Tensor) -> Tensor:
        return risk + self.kl_penalty * kl_divergence / self.n


BUILDERS = {"quad": Quadratic, "classic": Classic, "lambda": Lambda, "bbb": BayesByBackprop}
