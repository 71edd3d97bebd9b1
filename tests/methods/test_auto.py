"""`method=auto`: what it may see, what it stores, and what it makes of awkward data."""

import functools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from scipy.stats import beta, binom
from sklearn import ensemble
from sklearn.kernel_ridge import KernelRidge
from support import (
    assert_refused,
    blobs,
    customers,
    same_tensors,
    save_arrays,
    save_table,
    stored_tensors,
    succeed,
)
from threadpoolctl import threadpool_limits
from torch.nn import functional

from pbb_cli import api, standalone
from pbb_cli.commands.export import onnx_file
from pbb_cli.config.compose import plan
from pbb_cli.data.examples import PriorSet
from pbb_cli.data.schema import DataSchema, NumericTarget
from pbb_cli.errors import InputError, RunError
from pbb_cli.methods.auto import Auto, graph, learners, model, network, training, trees
from pbb_cli.methods.auto.learners import telling_inputs
from pbb_cli.methods.auto.sample import Goal, Sample
from pbb_cli.methods.auto.selection import LearningCurve, choose, weigh
from pbb_cli.methods.auto.trees import from_boosting, from_forest
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.store.context import RunContext
from pbb_cli.store.weights_file import Artifact

QUICK = ["method=auto", "method.learners=[linear,kernel]"]


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(trees, "_FOREST_TREES", 5)


def checkerboard(count, seed=0):
    """No line separates it, and it is learnt slowly."""
    x = np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)
    return x, (x[:, 0] * x[:, 1] > 0).astype(np.int64)


def sample_of(x, y, units=None):
    goal = Goal("error" if y.dtype == np.int64 else "absolute_error")
    return Sample(x, y, np.ones(len(y)), np.arange(len(y)) if units is None else units, goal)


def task(outputs, count=120):
    x, y = blobs(count)
    return sample_of(x, x[:, 0].astype(np.float64) ** 2 if outputs == 1 else y % outputs)


def method_for(*overrides, classes="abc", inputs=6):
    schema = DataSchema((inputs,), tuple(classes), target=None if classes else NumericTarget(5.0, 2.0, 10.0))
    config = plan(["method=auto", "dataset=arrays", "dataset.path=x.npz", *overrides]).jobs[0].config
    return Auto(RunContext(config, schema, None))


def learn(method, x, y):
    return method.build_prior(PriorSet(x, y)).frozen.outputs


@functools.cache
def blend_of_all(outputs):
    """With classes, the last output is one that the prior set lacked."""
    sample = task(outputs)
    tensors = {
        "weights": np.float32([0.1, 0.9, 0.3, 0.5, 0.7]),
        "bias": np.linspace(-1, 1, outputs, dtype=np.float32),
        "columns": np.arange(outputs + (outputs > 1), dtype=np.int32),
    }
    for name, learner in learners.LEARNERS.items():
        tensors |= model.under(f"members.{name}", learner.fit(sample, 0)[0])
    return tensors


def awkward_rows():
    x = blobs(600, seed=5)[0]
    x[0], x[1, 2], x[2, 0], x[3, 1] = 3e38, np.nan, -np.inf, 1e6
    return x


def test_the_bound_set_changes_neither_the_split_nor_the_model(train, monkeypatch):
    monkeypatch.setattr("pbb_cli.methods.auto.sample.FOLDS", 2)
    x, y = checkerboard(300)
    first = train("method=auto", *save_arrays("a.npz", x, y))
    n_prior = first["data"]["n_prior"]
    assert n_prior > 0.4 * len(y)  # it has grown
    order = shuffled_rows(len(y), 0, "split")
    x[order[n_prior:]], y[order[n_prior:]] = 50 + x[order[n_prior:]], 0
    second = train("method=auto", *save_arrays("b.npz", x, y))
    assert (second["data"]["n_prior"], second["remarks"]) == (n_prior, first["remarks"])
    assert same_tensors(stored_tensors(first), stored_tensors(second))
    assert first["certificate"] != second["certificate"]

    x[order[n_prior - 1]] += 1  # but the last row before them does count
    third = stored_tensors(train("method=auto", *save_arrays("c.npz", x, y)))
    assert not torch.equal(third["fixed.input.mean"], stored_tensors(first)["fixed.input.mean"])


def test_the_limit_is_clopper_and_pearsons_for_the_stored_model_on_the_unseen_rows(train, pbb):
    x, y = checkerboard(300)
    result = train(*QUICK, *save_arrays("a.npz", x, y))
    unseen = shuffled_rows(len(y), 0, "split")[result["data"]["n_prior"] :]
    errors = (np.array(api.load(result["folder"]).predict(x[unseen]).labels, int) != y[unseen]).sum()
    limit = result["certificate"]["zero_one"]["value"]
    assert limit == pytest.approx(beta.ppf(0.965, errors + 1, len(unseen) - errors), abs=1e-7)
    assert limit < 0.3 and "a kernel machine" in result["remarks"][0]
    succeed(pbb, "verify", result["folder"], "--full")


def test_certificates_fail_no_more_often_than_delta_allows():
    """Labels are coin tosses, so every model's risk is a half. A forest would get the rows that it saw right."""
    trials, delta, false = 20, 0.1, 0
    for number in range(trials):
        generator = np.random.default_rng(number)
        x, y = generator.normal(size=(60, 5)), generator.integers(2, size=60)
        settings = {"method": "auto", "method.learners": ["forest"], "dataset.classes": [0, 1]}
        settings |= {"certify.delta": delta / 2, "certify.delta_mc": delta / 2}
        false += api.train_on(x, y, settings, folder=f"run{number}").certificate < 0.5
    assert false <= binom.ppf(0.99, trials, delta)


def test_regression_is_in_the_targets_units_and_survives_an_outlier(train):
    x = checkerboard(400)[0]
    y = 1000 + 50 * x[:, 0].astype(np.float64)
    y[shuffled_rows(len(y), 0, "split")[0]] = 1e9
    data = save_arrays("a.npz", x, y)
    result = train(
        *QUICK,
        *data,
        "dataset.regression=true",
        "certify.cap=100",
        "method.fraction=0.6",
        "dataset.numeric=[1]",
    )
    assert result["data"]["n_prior"] == 240 and "learning curve" not in result["remarks"][0]
    predicted = api.load(result["folder"]).predict(np.array([[1.0, 0, 0, 0]])).values
    assert predicted.item() == pytest.approx(1050, abs=5)


def test_the_bundled_digits_are_taken_as_rows(train):
    assert train(*QUICK, "dataset=digits", "dataset.limit=600")["certificate"]["zero_one"]["value"] < 0.1


def test_an_export_of_a_table_runs_without_pbb_or_onnx(train, pbb):
    frame = customers(150)
    result = train("method=auto", *save_table("t.csv", frame), "method.fraction=0.5")
    succeed(pbb, "export", result["folder"])
    script = [sys.executable, result["folder"] / "export" / "predict.py", "t.csv"]
    labels = subprocess.run(script, capture_output=True, text=True, check=True).stdout.split()
    assert labels == api.load(result["folder"]).predict(pd.read_csv("t.csv")).labels


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_torch_agrees_with_the_blend_and_no_row_depends_on_its_batch(outputs):
    blend, rows = standalone.blend(blend_of_all(outputs)), awkward_rows()
    together = blend(rows)
    assert np.isfinite(together).all() and together.dtype == np.float32
    alone = np.concatenate([blend(row[None]) for row in rows[[0, 1, 2, 3, 4, 599]]])
    np.testing.assert_allclose(alone, together[[0, 1, 2, 3, 4, 599]], rtol=1e-4, atol=1e-4)
    module = graph.Blend(blend_of_all(outputs))
    np.testing.assert_allclose(module(torch.from_numpy(rows)), together, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not onnx_file.has_extra(), reason="needs the onnx extra")
def test_onnx_agrees_with_the_blend(monkeypatch):
    monkeypatch.setattr(trees, "DEEPEST", 3)  # each level takes the exporter a while
    tensors, rows = blend_of_all.__wrapped__(3), awkward_rows()
    run = onnx_file.runner(onnx_file.convert(graph.Blend(tensors).eval(), (6,)))
    np.testing.assert_allclose(
        run(torch.from_numpy(rows)), standalone.blend(tensors)(rows), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_the_layers_predict_as_scikit_learn_does_on_new_rows(outputs, monkeypatch):
    monkeypatch.setattr(trees, "_rounded", lambda layer: layer)
    sample, new = task(outputs), blobs(200, seed=3)[0]
    x, y = sample.vectors, sample.targets
    if outputs == 1:
        boosting = ensemble.HistGradientBoostingRegressor(max_iter=5).fit(x, y)
        forest = ensemble.ExtraTreesRegressor(5, random_state=0).fit(x, y)
        for layer, estimator in [(from_boosting(boosting, x), boosting), (from_forest(forest, x), forest)]:
            np.testing.assert_allclose(standalone.trees(layer)(new)[:, 0], estimator.predict(new), atol=1e-5)
    else:
        boosting = ensemble.HistGradientBoostingClassifier(max_iter=5).fit(x, y)
        forest = ensemble.ExtraTreesClassifier(5, random_state=0).fit(x, y)
        chances = softmax(standalone.trees(from_boosting(boosting, x))(new), axis=1)
        votes = np.exp(standalone.forest(from_forest(forest, x))(new)) - 0.02
        np.testing.assert_allclose(chances, boosting.predict_proba(new), atol=1e-5)
        np.testing.assert_allclose(votes, forest.predict_proba(new), atol=1e-5)
    kernel, mean = learners.fit_kernel(sample, 0)[0], sample.target_columns.mean(0)
    ridge = KernelRidge(kernel="rbf", gamma=float(kernel["gamma"]))
    expected = ridge.fit(x.astype(float), sample.target_columns - mean).predict(new.astype(float)) + mean
    misses = np.abs(standalone.kernel_machine(kernel)(new) - expected)
    assert misses.max() < 0.25 and misses.mean() < 0.03


@pytest.mark.parametrize("metric", ["error", "squared_error", "absolute_error"])
def test_the_networks_gradient_and_steps_are_those_of_torch(metric):
    generator, sizes = np.random.default_rng(0), (6, 5, 4, 3 if metric == "error" else 1)
    parameters = generator.normal(size=35 + 24 + 5 * sizes[-1]) / 2
    gradient, leaf = np.empty_like(parameters), torch.tensor(parameters, requires_grad=True)
    x, masks = generator.normal(size=(9, 6)), [2.0 * generator.integers(2, size=(9, each)) for each in (5, 4)]
    targets = np.eye(3)[np.arange(9) % 3] if metric == "error" else generator.normal(size=(9, 1)) / 4
    loss = {
        "error": functional.cross_entropy,
        "squared_error": functional.mse_loss,
        "absolute_error": functools.partial(functional.smooth_l1_loss, beta=0.1),
    }[metric]
    layers, ours, theirs = (
        network._as_layers(parameters, sizes),
        network._Adam(parameters),
        torch.optim.Adam([leaf]),
    )
    for _ in range(3):
        values = network.forward(layers, x, masks)
        slopes = network.loss_slopes(values[-1], targets, Goal(metric))
        network.backward(layers, values, masks, slopes, out=network._as_layers(gradient, sizes))
        outputs = torch.tensor(x)
        for part, width, mask in zip(
            leaf.split([35, 24, 5 * sizes[-1]]), sizes[1:], [*masks, None], strict=True
        ):
            outputs = outputs @ part[:-width].view(-1, width) + part[-width:]
            outputs = outputs if mask is None else outputs.relu() * torch.tensor(mask)
        theirs.zero_grad()
        loss(outputs, torch.tensor(targets), reduction="sum").backward()
        np.testing.assert_allclose(gradient, leaf.grad, atol=1e-12)
        ours.step(gradient, 1e-3)
        theirs.step()
        np.testing.assert_allclose(parameters, leaf.detach(), atol=1e-12)


def test_learners_keep_the_numbers_and_the_telling_flags_under_their_own_positions():
    generator = np.random.default_rng(0)
    x = (generator.random((400, 300)) < 0.3).astype(np.float32)
    x[:, 7] = generator.normal(size=400)
    sample = sample_of(x, x[:, 290].astype(np.int64))
    kept = telling_inputs(sample)
    assert len(kept) == 101 and {7, 290} <= set(kept)
    for name in ("boosting", "network"):
        (member,) = learners.LEARNERS[name].fit(sample, 0)
        assert (standalone.MEMBERS[name](member)(x).argmax(1) == sample.targets).all()


def test_the_number_of_cores_changes_no_tensor(train, monkeypatch):
    monkeypatch.setattr("pbb_cli.methods.auto.sample.FOLDS", 2)
    monkeypatch.setattr("pbb_cli.methods.auto.selection._SMALLEST_SHARE", 0)
    data, hashes = save_arrays("a.npz", *checkerboard(400)), []
    for count in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(count))
        with threadpool_limits(count):
            hashes.append(train("method=auto", *data)["weights_sha256"])
    assert hashes[0] == hashes[1]


def test_rare_categories_in_the_first_rows_alone_double_the_first_prior_set(train):
    def run(codes, *settings):
        frame = pd.DataFrame({"kind": [f"k{code}" for code in codes], "size": sizes, "y": codes % 2})
        return train("method=auto", "method.learners=[linear]", *save_table("t.csv", frame), *settings)

    generator = np.random.default_rng(0)
    many, sizes = generator.integers(30, size=800), generator.normal(size=800)
    doubled, fixed = run(many), run(many, "method.fraction=0.3")
    assert doubled["data"]["n_prior"] >= 480 and fixed["data"]["n_prior"] == 240
    assert doubled["certificate"]["zero_one"]["value"] < 0.1 < fixed["certificate"]["zero_one"]["value"]
    assert api.load(fixed["folder"]).verify().passed
    first = shuffled_rows(800, 0, "split")[:240]
    many[first] %= 4
    assert len(run(many)["data"]["form"]["table"]["columns"][0]["categories"]) == 4


def test_a_grown_prior_set_is_cross_validated_again_if_it_has_many_more_rows_or_another_class(monkeypatch):
    sizes, (x, y) = [], blobs(200)
    monkeypatch.setattr(
        training, "choose", lambda sample, *rest: sizes.append(len(sample)) or choose(sample, *rest)
    )
    method = method_for("method.learners=[linear]")
    for rows, classes in ((100, 2), (150, 2), (151, 2), (160, 3)):
        learn(method, x[:rows], y[:rows] % classes)
    assert sizes == [100, 151, 160]


def test_training_predicting_and_checking_import_no_torch():
    frame = customers(400)
    frame[:200].to_csv("old.csv", index=False)
    frame[200:].to_csv("new.csv", index=False)
    train = ["train", *QUICK, "dataset=table", "dataset.path=old.csv", "hydra.run.dir=run"]
    code = (
        "import sys; from pbb_cli import api; from pbb_cli.cli.main import main\n"
        "if sys.argv[1] == 'train': assert not main(sys.argv[1:]) and api.assess([0, 1] * 9, [0] * 18).limits\n"
        "else:\n"
        "    for folder in sys.argv[1:]:\n"
        "        assert not main(['predict', folder, 'new.csv']) and not main(['check', folder, 'new.csv'])\n"
        "    assert api.load('run').predict('new.csv').labels and 'sklearn' not in sys.modules\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, *train], check=True)
    api.load("run").export("blend")
    dense = {"dataset": "table", "dataset.path": "old.csv", "prior.epochs": 1, "train.epochs": 1}
    api.train(dense | {"architecture.widths": [4], "certify.enabled": False}, folder="other").export("dense")
    subprocess.run([sys.executable, "-c", code, "run", "blend", "dense"], check=True)


def test_trees_that_scikit_learn_keeps_in_another_way_are_refused(monkeypatch):
    sample = task(2)
    boosting = ensemble.HistGradientBoostingClassifier(max_iter=3).fit(sample.vectors, sample.targets)
    expected = boosting.decision_function(sample.vectors)
    monkeypatch.setattr(boosting, "decision_function", lambda rows: expected[: len(rows)])
    boosting._predictors.pop()
    with pytest.raises(RunError, match="leave boosting out"):
        from_boosting(boosting, sample.vectors)
    del boosting._predictors
    with pytest.raises(RunError, match="leave boosting out"):
        from_boosting(boosting, sample.vectors)


def test_rounding_an_input_that_a_tree_split_on_changes_nothing():
    x = np.random.default_rng(0).integers(1, 400, size=(3000, 1)).astype(np.float32)
    boosting = ensemble.HistGradientBoostingRegressor(max_iter=3, max_depth=8).fit(x, np.sin(x[:, 0]))
    predict = standalone.trees(from_boosting(boosting, x))
    assert np.isin(boosting._predictors[0][0].nodes["num_threshold"], x).any()
    assert np.array_equal(predict(x), predict(np.nextafter(x, np.float32(1e9))))


def test_every_damaged_tensor_is_refused():
    method = method_for(classes="abcd")
    sound = {f"fixed.blend.{name}": torch.tensor(array) for name, array in blend_of_all(3).items()}
    sound |= {"fixed.input.mean": torch.zeros(6), "fixed.input.std": torch.ones(6)}
    method.load(Artifact(sound))
    damaged = [sound | {"fixed.blend.members.other.weight": torch.zeros(1)}]
    for name, tensor in sound.items():
        damaged.append({key: value for key, value in sound.items() if key != name})
        others = [torch.stack([tensor, tensor])]
        if name.startswith("fixed.blend."):
            values = [torch.nan] if tensor.is_floating_point() else [-1, 2**30]
            others += [tensor.half(), *(torch.full_like(tensor, value) for value in values)]
            others += [tensor[:0]] if tensor.dim() else []
        damaged += [sound | {name: other} for other in others]
    for tensors in damaged:
        with pytest.raises(InputError, match="damaged"):
            method.load(Artifact(tensors))


@pytest.mark.parametrize(
    ("labels", "answers"),
    [
        ([2] * 8, {2}),
        ([-1] * 8, {0}),
        ([0, -1, -1, -1, -1, -1, -1, 2], {0, 2}),
        ([0, 2, 2, 2, 2, 2, 2, 2], {2}),
        ([1, 0, 2, 0, 2, 0, 2, -1], {0, 1, 2}),
    ],
)
def test_eight_rows_with_absent_or_unlisted_classes_give_probabilities(labels, answers):
    outputs = learn(method_for(), blobs(8)[0], np.array(labels))(torch.from_numpy(blobs(50, seed=1)[0]))
    assert outputs.isfinite().all() and outputs.argmax(1).mode().values.item() in answers
    torch.testing.assert_close(outputs.exp().sum(1), torch.ones(50))


def test_inputs_that_say_nothing_give_no_exact_tie():
    x = np.zeros((20, 6), np.float32)
    predict = learn(method_for("method.learners=[linear]", classes="ab"), x, np.arange(20) // 5 % 2)
    first, second = predict(x[:1])[0].tolist()
    assert 1e-5 < abs(first - second) < 1e-3


def test_a_constant_target_is_predicted():
    predict = learn(method_for("dataset.regression=true", classes=""), blobs(8)[0], np.full(8, 9.0))
    assert predict(np.zeros((1, 6))).item() == pytest.approx((9 - 5) / 2)


def test_folds_keep_groups_whole_so_that_memorising_earns_nothing():
    generator, units = np.random.default_rng(0), np.arange(60).repeat(5)
    x, y = generator.normal(size=(60, 4)).astype(np.float32), generator.integers(2, size=60)
    sample = sample_of(x[units], y[units], units)
    assert choose(sample, ["boosting"], 0).risk > 0.3
    assert choose(replace(sample, units=np.arange(len(units))), ["boosting"], 0).risk < 0.1


def test_weighing_recovers_the_true_logits_and_ignores_noise():
    generator = np.random.default_rng(0)
    logits, noise = generator.normal(size=(2, 20_000, 3))
    labels = (logits + np.array([1, 0, -1]) + generator.gumbel(size=logits.shape)).argmax(1)
    weighing = weigh([logits / 2, noise], sample_of(logits, labels), pull=0.01)
    np.testing.assert_allclose([*weighing.weights, *weighing.bias], [2, 0, 1, 0, -1], atol=0.07)


def test_a_steeper_learning_curve_asks_for_a_larger_prior_set():
    curves = [
        LearningCurve(units=240, floor=0.2 - excess, excess=excess, variance=0.8) for excess in (0, 0.1, 0.2)
    ]
    flat, gentle, steep = (curve.best_size(least=300, most=850, units=1000, delta=0.035) for curve in curves)
    assert flat == 300 < gentle < steep < 850


def test_the_learners_have_the_same_names_everywhere():
    for named in (standalone.MEMBERS, model.MEMBERS, graph.MEMBERS, learners.LEARNERS):
        assert tuple(named) == method_for().settings.learners


@pytest.mark.parametrize(
    ("shape", "override", "words"),
    [
        ((1, 9, 9), "seed=0", "tables and flat arrays"),
        ((6,), "train.class_weights=balanced", "train.class_weights"),
        ((6,), "method.learners=[knn]", "linear, kernel"),
    ],
)
def test_what_it_cannot_do_is_refused(pbb, shape, override, words):
    assert_refused(
        pbb("train", "method=auto", *save_arrays("a.npz", *blobs(60, shape=shape)), override), words
    )
