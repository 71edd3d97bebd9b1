"""A term is the mean loss of one draw of the weights on the whole bound set, as in Pérez-Ortiz et al."""

from torch import Tensor

from pbb_cli.certify.estimators import Estimate, Estimator
from pbb_cli.losses import certified_losses


class Full(Estimator):
    def prepare(self) -> str:
        return "full"

    def draw(self) -> Tensor:
        weights = self.predictor.distribution.sample(self.stream)[0]
        logits = self.predictor.network.outputs(weights, self.bound_set.inputs)
        return certified_losses(logits, self.bound_set.labels).sum(1)

    def share_done(self) -> float:
        return self.rounds / self.config.draws

    def estimates(self) -> list[Estimate]:
        return self._from_sums("full", draws=self.rounds, losses_summed=self.rounds * len(self.bound_set))


build = Full
