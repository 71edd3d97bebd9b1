"""Limits on the error rate of a predictor with no randomness, from a certificate of another one, the *reference*.

Each is the reference's own inequality and one more step. Its name joins the two, as in `catoni+disagreement`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pbb_cli.bounds.binary_kl import round_up
from pbb_cli.bounds.certificate import Bound, Certificate, Measurement
from pbb_cli.bounds.holdout import BettingBound, HoldoutBound
from pbb_cli.bounds.pac_bayes import KlBound


def _after(reference: Certificate, step: str, value: float, *further: Certificate) -> Certificate:
    terms = [term for each in (reference, *further) for term in each.terms]
    return Certificate.of(f"{reference.bound}+{step}", round_up(value), terms, **reference.parameters)


@dataclass(frozen=True)
class DisagreementBound:
    """A predictor f can be wrong only where the reference is wrong or the two disagree (Bazinet et al., 2026).

    The last measurement is how often they disagree, which needs no labels. It gets half of δ.

    Conditions: its inputs are independent draws from the reference's source, and shaped neither predictor. Apart from
    that, f may have been trained in any way, on the bound set too.
    """

    reference: Bound

    def parts(self, measurements: Sequence[Measurement], *, delta: float) -> tuple[Certificate, Certificate]:
        """Return the limits on the reference's error rate and on the disagreement."""
        *own, last = measurements
        bound = BettingBound() if last.histogram else HoldoutBound(is_binary=last.monte_carlo is None)
        return self.reference.certify(own, delta=delta / 2), bound.certify([last], delta=delta / 2)

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        reference, disagreement = self.parts(measurements, delta=delta)
        return _after(reference, "disagreement", reference.value + disagreement.value, disagreement)


@dataclass(frozen=True)
class TwiceBound:
    """Where a posterior's exact vote is wrong, at least half of its draws are. So it errs at most twice as often."""

    reference: Bound

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        reference = self.reference.certify(measurements, delta=delta)
        return _after(reference, "twice", 2 * reference.value)


@dataclass(frozen=True)
class TandemBound:
    """The lower of `TwiceBound` and the tandem bound on the exact vote (Masegosa et al., 2020), each at δ/2.

    Where the vote is wrong, two independent draws are both wrong with a chance of at least a quarter. The second
    measurement is how often they are. A pair of draws has twice the KL from a pair of draws of the prior.
    """

    reference: Bound

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        single, pair = measurements
        reference = self.reference.certify([single], delta=delta / 2)
        tandem = KlBound().certify(
            [replace(pair, kl=2 * single.kl, log_union=single.log_union)], delta=delta / 2
        )
        return _after(reference, "tandem", min(2 * reference.value, 4 * tandem.value), tandem)


STEPS: dict[str, Callable[[Bound], Bound]] = {
    "disagreement": DisagreementBound,
    "twice": TwiceBound,
    "tandem": TandemBound,
}
