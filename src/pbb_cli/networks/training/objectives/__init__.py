"""One module for each `objective=`, with `build = ` a subclass of `Objective`."""

from collections.abc import Callable

from torch import Tensor, nn

from pbb_cli.bounds.pac_bayes import confidence_cost
from pbb_cli.losses.cross_entropy import bounded_cross_entropy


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
        """B = (η·KL + ln(2√N/δ)) / (2N)."""
        return (self.kl_penalty * kl_divergence + confidence_cost(n=self.n, delta=self.delta)) / (2 * self.n)
