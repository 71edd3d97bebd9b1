from pathlib import Path

import numpy as np
import pytest
from support import assert_refused, labels, run_script, save_arrays, succeed

from pbb_cli.methods.boosting import Stumps, fit_votes


def ringnorm(count, seed=0):
    """Breiman's: one class has four times the variance of the other."""
    generator = np.random.default_rng(seed)
    y, x = generator.integers(2, size=count), generator.normal(size=(count, 20))
    return np.where(y[:, None], 2 * x, x + 20**-0.5).astype(np.float32), y


@pytest.mark.parametrize("loss", ["exponential", "quadratic"])
def test_no_one_stump_can_lower_the_papers_objective(loss):
    generator = np.random.default_rng(0)
    targets, thresholds = generator.integers(2, size=200), np.array([[-1, 0, 1], [-0.5, 0.5, 2]])
    vectors = (generator.normal(size=(200, 2)) + np.outer(targets, [-1, 1])).round(1)
    agrees = np.where((vectors[:, :, None] > thresholds).reshape(200, 6) == targets[:, None], 1.0, -1.0)
    stumps, some = Stumps(vectors, targets, thresholds), generator.normal(size=200)
    assert stumps.margins(some[:6]) == pytest.approx(agrees @ some[:6])
    assert stumps.agreement(some) == pytest.approx(some @ agrees)

    def objective(u):
        posterior = np.append(1 + u, 1 - u) / 12
        margins = np.hstack([agrees, -agrees]) @ posterior / 0.2
        losses = np.exp(-margins) if loss == "exponential" else (margins - 1) ** 2
        return 0.01 * losses.sum() + (posterior * np.log(12 * posterior)).sum()

    u = fit_votes(stumps, np.ones(200), loss=loss, cost=0.01, gamma=0.2)
    assert u[1] < 0 < u[4]
    assert all(objective(u + step) > objective(u) for step in (*np.eye(6) / 100, *np.eye(6) / -100))


def test_the_vote_learns_ringnorm_and_is_certified_on_the_other_half(pbb, train):
    data = save_arrays(Path("ring.npz").absolute(), *ringnorm(3000), test=ringnorm(2000, seed=1))
    result = train(*data, "method=boosting")

    limit = result["certificate"]["zero_one"]
    assert (limit["bound"], limit["terms"][0]["n"]) == ("binomial", 1500)
    assert result["test"]["model"]["zero_one"] < 0.05 and limit["value"] < 0.06
    np.save("new.npy", ringnorm(50, seed=2)[0])
    succeed(pbb, "export", result["folder"], "--onnx")
    succeed(pbb, "verify", result["folder"], "--full")
    shipped = run_script(result["folder"] / "export", "new.npy").stdout.split()
    assert shipped == labels(pbb, result["folder"], "new.npy")


def test_three_classes_are_refused(pbb, data):
    assert_refused(pbb("train", *data, "method=boosting"), "needs two classes")
