"""Task families, meta-learning, lifelong learning and priors from earlier runs."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import (
    TINY,
    assert_refused,
    blobs,
    customers,
    flat,
    same_tensors,
    save_arrays,
    save_table,
    stored_tensors,
    succeed,
)

from pbb_cli.bounds.meta import FORMS, environment_term, meta_bound, task_term, transfer_term
from pbb_cli.config.compose import plan
from pbb_cli.data.sources.linear_tasks import planted_mean, planted_subspace
from pbb_cli.loading import load_split
from pbb_cli.methods.lifelong import learn_mean, ridge_towards
from pbb_cli.methods.shared.tasks import HyperPosterior
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.runtime.seeds import shuffled_rows

BRIEF = [setting for setting in TINY if "widths" not in setting]
LINEAR = ["dataset=linear_tasks", "dataset.test_limit=30"]
LIFELONG = ["method=lifelong", "architecture.widths=[]", "method.draws=50"]
META = ["method=meta", "architecture=linear", "architecture.widths=[]", "method.epochs=3", "method.draws=5"]


def split_of(*overrides):
    return load_split(plan(overrides).jobs[0].config, CPU, Progress())


def task_table(tasks=24, size=12, seed=0):
    x = np.random.default_rng(seed).normal(size=(tasks * size, 2))
    return pd.DataFrame(
        {"task": [f"t{row // size}" for row in range(len(x))], "a": x[:, 0], "b": x[:, 1], "y": x[:, 0] > 0}
    )


def test_the_meta_bounds_follow_the_published_formulas():
    q, kl, h, n, m, delta = 0.1, 4.0, 30.0, 500, 800, 0.025
    c = (h + kl + math.log(4 * n * m**0.5 / delta)) / m
    quad = ((q + c / 2) ** 0.5 + (c / 2) ** 0.5) ** 2
    expected = {
        "amit_meir": q + ((h + kl + math.log(2 * n * m / delta)) / (2 * (m - 1))) ** 0.5,
        "lambda": min(
            q / (1 - lam / 2) + c / (lam * (1 - lam / 2)) for lam in np.linspace(0.01, 1.99, 20_000)
        ),
        "quad": quad,
        "variational": min(quad, q + (c / 2) ** 0.5),
    }
    between = ((h + math.log(2 * n / delta)) / (2 * (n - 1))) ** 0.5
    for form in FORMS:
        found = meta_bound(form, risk=q, kl=kl, hyper_kl=h, tasks=n, m=m, delta=delta, transfer={})
        assert found == pytest.approx(expected[form] + between, abs=1e-7)


@pytest.mark.parametrize("form", FORMS)
def test_a_task_term_at_the_means_is_at_least_the_mean_of_the_terms(form):
    generator = np.random.default_rng(0)
    risks, nats = generator.random((200, 5)) ** 3, 10 ** generator.uniform(-1, 3, (200, 5))
    sizes = {"tasks": 5, "m": 100, "delta": 0.05}
    assert (
        task_term(form, risks.mean(1), nats.mean(1), **sizes)
        >= task_term(form, risks, nats, **sizes).mean(1) - 1e-12
    ).all()


def test_the_transfer_term_covers_a_known_shift_that_the_ordinary_term_misses():
    """A task's loss is 1 with chance 0.5 in the target environment, and 0.2 in the source."""
    generator, missed = np.random.default_rng(0), np.zeros(2)
    for _ in range(500):
        source, target = generator.random(300) < 0.2, generator.random(100) < 0.5
        gap = 0.5 - 0.75 * source.mean() - 0.25 * target.mean()
        log_ratio = np.log(np.where(source, 0.2 / 0.5, 0.8 / 0.5)).sum()
        shifted = transfer_term(0, tasks=400, sources=300, alpha=0.75, log_ratio=log_ratio, delta=0.1)
        missed += [gap > shifted, gap > environment_term(0, tasks=400, delta=0.1)]
    assert missed[0] <= 0.05 * 500 and missed[1] > 400 and shifted < 0.35


@pytest.mark.parametrize("family", ["permuted_labels", "permuted_pixels"])
def test_tasks_differ_by_their_permutation_and_share_no_example(tmp_path, family):
    x, y = np.arange(400 * 12).reshape(400, 3, 4), np.arange(400) % 5
    data = [
        *save_arrays(tmp_path / "a.npz", x, y),
        "dataset.classes=[0,1,2,3,4]",
        "dataset.mean=0",
        "dataset.std=1",
        "prior=random",
    ]
    data += [f"dataset.family={family}", "dataset.tasks=8", "dataset.task_size=40", "dataset.moved_pixels=5"]
    observed = split_of(*data).train
    tasks = [observed.units(index, index + 1) for index in range(8)] + [
        split_of(*data, f"dataset.task={index}").train for index in (0, 1)
    ]
    rows, changes = [], set()
    for task in tasks:
        pixels = task.inputs.flatten(1).long()
        rows += (own := pixels[:, 0] // 12).tolist()
        (order,), pairs = (
            (pixels % 12).unique(dim=0),
            set(zip((own % 5).tolist(), task.labels.tolist(), strict=True)),
        )
        assert len(pairs) == len({label for _, label in pairs}) == 5
        assert (order != torch.arange(12)).sum() == (5 if family == "permuted_pixels" else 0)
        changes.add((*order.tolist(), *sorted(pairs)))
    assert sorted(rows) == list(range(400)) and len(changes) >= 8


def test_v6_h_keeps_its_constant_and_a_vacuous_bound_says_so(pbb, train):
    result = train(*LINEAR, *META, "dataset.task_size=20", "method.kappa=0.01", "method.kappa_prior=2")
    tensors, law = (
        {name: value.double() for name, value in stored_tensors(result).items()},
        torch.distributions.Normal,
    )
    centres = [
        torch.cat([tensors[f"{who}.mean.output.weight"], tensors[f"{who}.scale.output.weight"].log()])
        for who in ("posterior", "prior")
    ]
    tasks, within = result["certificate"]["zero_one"]["terms"]
    assert tasks["kl"] == pytest.approx(
        float(torch.distributions.kl_divergence(law(centres[0], 0.01), law(centres[1], 2.0)).sum())
    )
    assert (tasks["n"], within["n"], tasks["monte_carlo"]["draws"]) == (20, 20, 5)
    assert result["certificate"]["zero_one"]["confidence"] == 0.965 and "vacuous" in result["out"]
    assert pbb("verify", result["folder"], "--full").status == pbb("report", result["folder"]).status == 0
    assert_refused(pbb("export", result["folder"]), "prior=from_run")


def test_verify_scales_the_number_of_fits_by_its_draws(pbb, train, tmp_path, monkeypatch):
    folder = train(*save_table(tmp_path / "t.csv", task_table()), "dataset.group=task", *META)["folder"]
    fits, trial = [], HyperPosterior.trial
    monkeypatch.setattr(HyperPosterior, "trial", lambda *arguments: fits.append(1) or trial(*arguments))
    for draws, expected in ((20, 1), (300_000, 10)):  # its bound is vacuous, so 150,000 stand for its own 5
        fits.clear()
        assert pbb("verify", folder, f"--draws={draws}").status == 0 and len(fits) == expected


def test_v2_a_learnt_hyper_prior_sees_only_tasks_that_are_left_out_of_n(train, tmp_path):
    frame, settings = task_table(), ["dataset.group=task", *META, "prior=learnt"]
    first = train(*save_table(tmp_path / "a.csv", frame), *settings)
    changed = frame.task.isin([f"t{index}" for index in shuffled_rows(24, 0, "split")[12:]])
    second = train(
        *save_table(tmp_path / "b.csv", frame.assign(a=np.where(changed, -2 * frame.a, frame.a))), *settings
    )
    assert first["certificate"]["zero_one"]["terms"][0]["n"] == 12
    assert same_tensors(*(stored_tensors(run, "prior.", "fixed.") for run in (first, second)))
    assert not same_tensors(*(stored_tensors(run, "posterior.") for run in (first, second)))


def test_the_lifelong_learners_recover_what_was_planted_and_their_bound_covers_fresh_tasks(pbb, train):
    result = train(
        *LINEAR,
        *LIFELONG,
        "dataset.tasks=300",
        "dataset.task_size=600",
        "method.kappa=0.1",
        "method.draws=300",
    )
    negative, positive = stored_tensors(result)["posterior.mean.output.weight"].numpy()
    assert (positive - negative) @ planted_mean(5) > 0.995 * np.linalg.norm(positive - negative)
    assert result["test"]["stochastic"]["zero_one"] < result["certificate"]["zero_one"]["value"] < 0.8
    assert pbb("verify", result["folder"]).status == 0
    result = train(
        *LINEAR,
        *LIFELONG,
        "dataset.features=12",
        "dataset.subspace=2",
        "dataset.tasks=60",
        "dataset.task_size=40",
        "architecture.widths=[2]",
    )
    basis = stored_tensors(result)["posterior.mean.dense1.weight"].numpy()
    assert np.linalg.svd(basis @ planted_subspace(12, 2).T, compute_uv=False).min() > 0.98


def test_the_closed_form_mean_minimises_pentina_and_lamperts_objective():
    generator = torch.Generator().manual_seed(0)
    tasks = [
        (torch.randn(9, 3, generator=generator), torch.randn(9, 2, generator=generator)) for _ in range(4)
    ]
    mean = learn_mean(tasks, torch.full((4,), 0.25), 2.0, kappa_prior=0.7).requires_grad_()
    value = (6 + 1) / (2 * 0.49 * 4 * 3) * mean.square().sum()
    for x, y in tasks:
        own = torch.linalg.solve(torch.eye(3) + 2 / 9 * x.T @ x, mean + 2 / 9 * x.T @ y)
        torch.testing.assert_close(own, ridge_towards(mean, (x, y), 2.0))
        value = value + ((y - x @ own).square().sum() / 9 + (own - mean).square().sum() / (2 * 3)) / 4
    assert torch.autograd.grad(value, mean)[0].abs().max() < 1e-5


@pytest.mark.parametrize(
    "method", [[*LIFELONG, "method.cost=1"], [*META, "method.lr=0.03", "method.epochs=10", "train.epochs=0"]]
)
def test_imrm_beats_unweighted_training_when_the_environments_differ(train, method):
    data = [
        *LINEAR,
        "dataset.tasks=100",
        "dataset.source_tasks=85",
        "dataset.task_size=10",
        "dataset.shift=2",
        *method,
    ]
    plain, weighted = train(*data), train(*data, "method.alpha=0.05")
    assert weighted["test"]["stochastic"]["zero_one"] < plain["test"]["stochastic"]["zero_one"] - 0.03
    assert weighted["certificate"]["zero_one"]["parameters"][
        "log_ratio"
    ] > 85 * 150 and "target environment" in " ".join(weighted["out"].split())


def test_v4_source_tasks_of_an_unknown_environment_never_count_in_n(pbb, train, tmp_path):
    data = [
        *save_table(tmp_path / "a.csv", task_table(60)),
        "dataset.group=task",
        f"dataset.sources=[{','.join(f't{i}' for i in range(45))}]",
    ]
    targets = int((shuffled_rows(60, 0, "split")[20:] >= 45).sum())
    assert train(*data, *LIFELONG, "method.alpha=0.5")["certificate"]["zero_one"]["terms"][0]["n"] == targets
    assert_refused(pbb("train", *data, "method=gibbs"), "source tasks in n")
    assert_refused(pbb("train", *data[:3], "dataset.sources=[task0]", *LIFELONG), "which is no task")


@pytest.mark.parametrize("sources", [0, 10])
def test_v12_with_source_tasks_every_table_and_page_names_the_target_environment(pbb, train, sources):
    tasks = ["dataset.tasks=30", "dataset.task_size=10", f"dataset.source_tasks={sources}"]
    folder = train(*LINEAR, *LIFELONG, *tasks)["folder"]
    texts = [succeed(pbb, "table", folder, f"--format={form}").out for form in ("text", "md", "tex")]
    texts.append(json.loads(succeed(pbb, "table", folder, "--best", "--format=json").out)["statement"])
    succeed(pbb, "report", folder, "--out=page.html")
    for text in (*texts, Path("page.html").read_text()):
        assert ("target environment" in flat(text)) == bool(sources)
        if sources:
            assert "from the same source" not in flat(text) and "from the training source" not in flat(text)


def test_a_meta_learnt_prior_tightens_a_new_tasks_certificate(pbb, train):
    parent = train(
        *LINEAR, *META, "dataset.tasks=40", "dataset.task_size=100", "method.lr=0.03", "method.epochs=10"
    )
    new = ["dataset=linear_tasks", "dataset.task=0", "dataset.task_size=40", "architecture.widths=[]"]
    inherited = train(*new, "prior=from_run", f"prior.path={parent['folder']}", "certify.draws=20000")
    alone = train(*new, "prior=random", "architecture=linear", "certify.draws=20000")
    assert (
        inherited["config"]["architecture"]["name"] == "linear"
        and inherited["config"]["objective"] == parent["config"]["objective"]
    )
    assert (
        inherited["test"]["stochastic"]["zero_one"]
        < inherited["certificate"]["zero_one"]["value"]
        < 0.6 * alone["certificate"]["zero_one"]["value"]
    )
    assert pbb("verify", inherited["folder"], "--full").status == 0
    parent["folder"].rename("gone")
    assert pbb("verify", inherited["folder"]).status == 0


def test_v2_an_overlap_with_any_ancestor_is_refused(pbb, train, tmp_path):
    def child(parent, x, y, *more):
        return [
            *save_arrays(tmp_path / f"{len(x)}.npz", x, y),
            "prior=from_run",
            f"prior.path={parent}",
            *more,
        ]

    (x, y), (x2, y2), (x3, y3) = (blobs(count, seed) for seed, count in enumerate((200, 100, 50)))
    first = train(*save_arrays(tmp_path / "a.npz", x, y))
    second = train(*child(first["folder"], x2, y2))
    assert second["data"]["n_bound"] == 100
    assert torch.equal(
        stored_tensors(first)["posterior.scale.dense1.weight"],
        stored_tensors(second)["prior.scale.dense1.weight"],
    )
    assert same_tensors(stored_tensors(first, "fixed."), stored_tensors(second, "fixed."))
    assert pbb("certify", second["folder"], "hydra.run.dir=copy").status == 0
    overlapping = child("copy", np.vstack([x3, x[7:8]]).astype(np.float64), [*y3, 2 - y[7]])
    assert_refused(pbb("train", *BRIEF, *overlapping), "1 examples of the bound set were used")
    assert "by chance" in " ".join(train(*overlapping, "prior.coincidences=true")["assumptions"])
    two_classes = train(*child("copy", x3, y3 % 2, "dataset.classes=[0,1]"))
    assert stored_tensors(two_classes)["prior.mean.output.weight"].shape == (2, 16)
    (tmp_path / "copy" / "fingerprints.npy").write_bytes((first["folder"] / "fingerprints.npy").read_bytes())
    assert_refused(pbb("train", *BRIEF, *child("copy", x2, y2)), "not the file that the run wrote")


def test_v2_no_permutation_and_no_new_visit_hides_an_overlap(pbb, train, tmp_path):
    parent = train("dataset=digits", "dataset.limit=1400", "train.epochs=0", "prior.epochs=0")["folder"]
    task = ["dataset=digits", "dataset.family=permuted_pixels", "dataset.task=0", "dataset.task_size=200"]
    assert_refused(pbb("train", *BRIEF, *task, "prior=from_run", f"prior.path={parent}"), "were used by")
    parent = train(*save_table(tmp_path / "a.csv", customers(100)), "dataset.group=customer_id")["folder"]
    visits = [
        *save_table(tmp_path / "b.csv", customers(100, seed=1).iloc[:, ::-1]),
        "dataset.target=bought",
        "dataset.group=customer_id",
        "prior=from_run",
        f"prior.path={parent}",
    ]
    assert_refused(pbb("train", *BRIEF, *visits), "groups of the same names")
    assert train(*visits, "prior.coincidences=names")["data"]["n_bound"] == 100
