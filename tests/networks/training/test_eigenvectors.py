import pytest
import torch

from pbb_cli.networks.training.axes import eigenvectors_of


def moments_of_mostly_dead_inputs(seed, width):
    generator = torch.Generator().manual_seed(seed)
    live = torch.randn(200, width // 10, generator=generator).relu()
    rows = torch.zeros(200, width)
    rows[:, torch.randperm(width, generator=generator)[: width // 10]] = live
    rows /= rows.max()
    return (rows.T @ rows).double()


def assert_diagonalises(axes, moments):
    assert torch.allclose(axes.T @ axes, torch.eye(len(axes), dtype=torch.float64), atol=1e-10)
    turned = axes.T @ moments @ axes
    assert torch.allclose(turned, turned.diagonal().sort().values.diag(), atol=1e-9)


@pytest.mark.parametrize("seed", [7, 8])
def test_inputs_that_are_mostly_zero_have_axes(seed):
    """These are matrices on which `torch.linalg.eigh` fails, on some processors."""
    moments = moments_of_mostly_dead_inputs(seed, 864)
    assert_diagonalises(eigenvectors_of(moments), moments)


def test_a_solver_that_fails_on_zero_rows_still_gives_the_axes(monkeypatch):
    solve = torch.linalg.eigh

    def fragile(matrix):
        if (matrix.diagonal() == 0).any():
            raise torch.linalg.LinAlgError("The algorithm failed to converge")
        return solve(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", fragile)
    moments = moments_of_mostly_dead_inputs(0, 50)
    assert_diagonalises(eigenvectors_of(moments), moments)
