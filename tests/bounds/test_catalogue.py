import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from support import assert_refused

from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.bounds.catalogue import BOUNDS, Facts, compare
from pbb_cli.bounds.pac_bayes import catoni_bound, exact_kl_bound, general_bound, log_kl_constant

CONSTANTS = {
    "kl": 20.0,
    "c": 0.5,
    "eta": 400.0,
    "weight": 0.01,
    "dimension": 5.0,
    "chi_square": 3.0,
    "gamma": 50.0,
}
CONSTANTS |= {"beta": 0.001, "sigma": 0.1, "log_ratio": 7.0, "private_kl": 15.0, "epsilon": 0.02}
EVERYTHING = Facts(0.1, 2000, 0.05, CONSTANTS, fixed=True)


def random_facts(count):
    generator = np.random.default_rng(0)
    for _ in range(count):
        n, kl = int(10 ** generator.uniform(1, 3.7)), 10 ** generator.uniform(-2, 3)
        # β falls with n for any learner that the stability bound is of use for.
        constants = CONSTANTS | {"kl": kl, "beta": 1 / n}
        yield Facts(generator.integers(n // 2) / n, n, 10 ** generator.uniform(-4, -1), constants, fixed=True)


def test_each_formula_has_its_worked_value():
    q, n, nats, c = 0.1, 2000, math.log(20), (20 + math.log(2 * 2000**0.5 / 0.05)) / 2000
    lam, erven = 2 / ((2 * q / c + 1) ** 0.5 + 1), 2 * (20 + nats + math.log(math.log2(n) / 2 + math.e)) / n
    expected = {
        "kl": kl_inverse(q, c),
        "mcallester": q + (c / 2) ** 0.5,
        "quad": ((q + c / 2) ** 0.5 + (c / 2) ** 0.5) ** 2,
        "lambda": q / (1 - lam / 2) + c / (lam * (1 - lam / 2)),
        "tolstikhin_seldin": q + (2 * q * c) ** 0.5 + 2 * c,
        "catoni": (1 - math.exp(-0.5 * q - (20 + nats) / n)) / (1 - math.exp(-0.5)),
        "linear": q + 400 / (8 * n) + (20 + nats) / 400,
        "van_erven": min(q + eta / 8 + erven / eta for eta in np.linspace(0.01, 4, 40_000)),
        "general": kl_inverse(q, (20 + math.log((math.pi * n / 2) ** 0.5 + 2 / 3) + nats) / n),
        "hoeffding": q + (nats / (2 * n)) ** 0.5,
        "binomial": stats.beta.ppf(0.95, 201, 1800),
        "occam": q + (math.log(1 / (0.01 * 0.05)) / (2 * n)) ** 0.5,
        "vc": q + ((40 * math.log(2 * math.e * n / 5) + 8 * math.log(80)) / n) ** 0.5,
        "chi_square": q + (4 / (4 * n) / 0.05) ** 0.5,
        "gibbs": kl_inverse(q, (50 * (2 * (c - 20 / n)) ** 0.5 + 2500 / (2 * n) + n * c - 20) / n),
        "stability": kl_inverse(
            q, (n * 1e-6 * (1 + (math.log(40) / 2) ** 0.5) ** 2 / 0.02 + math.log((n + 1) / 0.025)) / n
        ),
        "single_draw": kl_inverse(q, (7 + math.log(2 * n**0.5 / 0.05)) / n),
        "private": kl_inverse(
            q, (15 + math.log(4 * n**0.5 / 0.05)) / n + 0.02**2 / 2 + 0.02 * (math.log(80) / (2 * n)) ** 0.5
        ),
    }
    assert compare(EVERYTHING).values == pytest.approx(expected, abs=1e-7)


def test_every_bound_grows_with_the_risk_and_the_kl_and_shrinks_with_n():
    for facts in random_facts(60):
        base = compare(facts).values
        riskier = compare(replace(facts, q=facts.q + 0.1)).values
        further = compare(replace(facts, constants=facts.constants | {"kl": 2 * facts["kl"]})).values
        larger = compare(
            replace(facts, n=2 * facts.n, constants=facts.constants | {"beta": facts["beta"] / 2})
        ).values
        assert base.keys() == BOUNDS.keys()
        for name, value in base.items():
            assert facts.q <= larger[name] <= value <= min(riskier[name], further[name]), (name, facts)
            if value < 0.99:
                assert larger[name] < value < riskier[name] and (further[name] > value) == (
                    "kl" in BOUNDS[name].needs
                )


def test_the_relaxations_are_never_below_the_kl_bound():
    for facts in random_facts(300):
        values = compare(
            replace(facts, constants=facts.constants | {"lam": 0.3} if facts.n % 2 else facts.constants),
            list(BOUNDS)[:5],
        ).values
        assert min(values.values()) >= values["kl"] - 1e-11


@pytest.mark.parametrize("n", [1, 8, 300])
def test_the_general_theorem_gives_back_the_kl_bound_and_catonis(n):
    parts = {"empirical_risk": 0.25, "kl_divergence": 0.7, "n": n, "delta": 0.3}
    by_kl = general_bound(lambda q, r: special.rel_entr(q, r) + special.rel_entr(1 - q, 1 - r), **parts)
    assert by_kl == pytest.approx(exact_kl_bound(**parts), abs=1e-8)
    assert math.sqrt(n) <= math.exp(log_kl_constant(n)) <= 2 * math.sqrt(n) + 1e-9
    by_catoni = general_bound(lambda q, r: -math.log1p(r * math.expm1(-0.8)) - 0.8 * q, **parts)
    assert by_catoni == pytest.approx(catoni_bound(c=0.8, **parts), abs=1e-8)


def test_v9_picking_the_lowest_is_free_only_among_the_kl_bounds_relatives():
    family = compare(EVERYTHING, ["kl", "quad", "lambda"])
    assert family.lowest == family.values["kl"]
    mixed = compare(EVERYTHING, ["kl", "quad", "catoni", "linear"])
    assert (
        mixed.lowest
        == min(compare(replace(EVERYTHING, delta=0.05 / 3), mixed.values).values.values())
        > min(mixed.values.values())
    )


def test_the_calculator_leaves_out_what_does_not_apply_and_says_why(pbb):
    given = ["bound", "--empirical=0.1", "--kl=20", "--n=2000", "--delta=0.05"]
    outcome = pbb(*given, "--json")
    assert json.loads(outcome.out) == {
        name: compare(EVERYTHING).values[name] for name in [*list(BOUNDS)[:5], "van_erven", "general"]
    }
    assert "left out" not in outcome.err and "11 more. Add --all" in outcome.err
    for request in ("--all", "--bounds=kl,catoni,hoeffding"):
        reasons = pbb(*given, request).err
        assert "catoni is left out: it needs Catoni's constant" in reasons and "--fixed" in reasons
    half_given = pbb(*given, "--beta=1", "--log-ratio=2")
    assert half_given.err.count("left out") == 1 and "(--sigma)" in half_given.err
    assert max(map(len, (half_given.out + half_given.err).splitlines())) <= 80
    assert "binomial is left out: it needs a loss" in pbb(*given, "--fixed", "--fractional").err
    assert "n ≥ 8" in pbb(*given[:3], "--n=7").err
    for against in ("n", "kl"):
        assert pbb(*given, "--bounds=kl,quad", f"--plot={against}.svg", f"--against={against}").status == 0
        assert "quad" in Path(f"{against}.svg").read_text()
    for bad, words in (
        ("--kl=-1", "kl=-1"),
        ("--empirical=nan", "[0, 1]"),
        ("--bounds=catony", "catoni?"),
        ("--plot=a.txt", ".png"),
    ):
        assert_refused(
            pbb(*(each for each in given if each.partition("=")[0] != bad.partition("=")[0]), bad), words
        )
