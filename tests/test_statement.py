"""A metric is one object, and a subgroup is a field."""

import json
import re

import numpy as np
import pytest
from support import ROOT, flat, succeed

from pbb_cli import api
from pbb_cli.metrics import METRICS, Metric


def test_one_entry_makes_a_metric_that_is_certified_required_shown_and_verified(pbb, monkeypatch):
    negative_predictive_value = Metric(
        name="npv",
        title="Clearances that are right",
        phrase="is right about at least {} of the cases that it clears",
        loss_name="false_omission",
        loss=lambda cases: cases.truth == cases.positive,
        among=lambda cases: cases.decided != cases.positive,
        is_among_decisions=True,
        needs="a positive class",
        higher_is_better=True,
    )
    monkeypatch.setitem(METRICS, "npv", negative_predictive_value)
    truths, guesses = np.random.default_rng(0).permutation([[0, 0]] * 190 + [[1, 0]] * 10 + [[1, 1]] * 100).T
    run = api.assess(truths, guesses, require="npv>=0.9", folder="run")
    assert run.passed and run.limits["npv"] == pytest.approx(
        1 - api.clopper_pearson(errors=10, n=200, delta=0.035)
    )
    assert "of the cases that it clears" in flat(succeed(pbb, "verify", "run").out)
    assert "Certificate (npv)" in succeed(pbb, "table", "run").out


def test_a_subgroups_name_may_hold_what_a_key_is_made_of(pbb):
    generator, names = np.random.default_rng(0), ["a@b", "c/d", "zero_one@e/f"]
    truths, guesses = generator.integers(2, size=(2, 300))
    api.assess(truths, guesses, by=generator.choice(names, 300), folder="run")
    assert list(json.loads(succeed(pbb, "verify", "run", "--json").out)["subgroups"]) == names


def test_only_the_migration_speaks_of_older_formats():
    files = (ROOT / "src").rglob("*.py")
    speaking = [
        file.name for file in files if re.search(r"(?i)formats? ?[12]\b", file.read_text(encoding="utf-8"))
    ]
    assert speaking == ["migrate.py"]
