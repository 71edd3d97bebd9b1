"""A network of convolutions and dense layers with axes on both sides, against its full covariance matrix."""

from dataclasses import replace

import pytest
import torch
from scipy import stats
from support import conv_net, small_model
from torch import distributions

from pbb_cli.errors import InputError
from pbb_cli.networks.stochastic.basis import Reflections
from pbb_cli.networks.stochastic.model import Model
from pbb_cli.networks.stochastic.network import freeze_others
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.stochastic.weights import WeightDistribution, draw_with_log_ratio, kl_divergence
from pbb_cli.runtime.randomness import Stream

# The written-out axes are far from orthonormal, so that nothing can pass by assuming that they are.
WRITTEN_OUT = {
    **{"basis.0.weight": (9, 9), "output_basis.0.weight": (2, 2), "basis.2.weight": (12, 12)},
    **{"basis.6.weight": (12, 12), "output_basis.6.weight": (5, 5), "output_basis.8.weight": (3, 3)},
}
REFLECTED = {
    **{"basis.0.weight": (9, 9), "reflections.2.weight": (12, 3), "output_basis.2.weight": (3, 3)},
    **{"reflections.6.weight": (12, 4), "output_reflections.6.weight": (5, 2), "basis.8.weight": (5, 5)},
}
BOTH = pytest.mark.parametrize("shapes", [WRITTEN_OUT, REFLECTED], ids=["written_out", "reflected"])


def stored_model(shapes, frozen=()):
    """The tensors of a weights file, and the model that opens from them."""
    model, generator = small_model(conv_net(), sigma=0.2), torch.Generator().manual_seed(3)
    network, mean = freeze_others(model.network, model.prior.mean, model.network.shapes.keys() - set(frozen))
    shift, stretch = torch.randn(2, network.size, generator=generator)
    scale = network.flatten({name: torch.tensor(0.1 + 0.03 * i) for i, name in enumerate(network.shapes)})
    prior = WeightDistribution(model.prior.family, mean, scale)
    posterior = WeightDistribution(prior.family, mean + 0.1 * shift, scale * (0.7 * stretch - 0.5).exp())
    tensors = Model(network, prior, posterior).tensors()
    tensors |= {f"fixed.{name}": tensor for name, tensor in network.fixed_tensors().items()}
    for name, shape in shapes.items():
        tensors[f"posterior.{name}"] = torch.randn(shape, generator=generator) / shape[0] ** 0.5
    return tensors, Model.from_tensors(network, prior.family, tensors)


def matrix_of(tensors, side, name, width):
    if (axes := tensors.get(f"posterior.{side}basis.{name}")) is not None:
        return axes.double()
    product = identity = torch.eye(width, dtype=torch.float64)
    for vector in tensors.get(f"posterior.{side}reflections.{name}", torch.zeros(width, 0)).double().T:
        product = product @ (identity - 2 * vector.outer(vector) / vector.dot(vector))
    return product


def by_dense_algebra(tensors, names):
    """The posterior and the prior as the file format defines them, over the parameters in torch's own order."""

    def flat(part):
        return torch.cat([tensors[f"{part}.{name}"].flatten() for name in names]).double()

    maps = []
    for name in names:
        shape, weight = tensors[f"posterior.mean.{name}"].shape, name.replace("bias", "weight")
        outputs = matrix_of(tensors, "output_", weight, shape[0])
        maps.append(torch.kron(outputs, matrix_of(tensors, "", name, shape[1:].numel())))
    root = torch.block_diag(*maps) * flat("posterior.scale")
    return (
        distributions.MultivariateNormal(flat("posterior.mean"), root @ root.T),
        distributions.MultivariateNormal(flat("prior.mean"), flat("prior.scale").square().diag()),
    )


def in_torchs_order(network, weights):
    return torch.cat([view.flatten(1) for view in network.unflatten(weights).values()], dim=1)


@BOTH
def test_v6_the_kl_is_that_of_the_full_covariances(shapes):
    tensors, model = stored_model(shapes)
    expected = distributions.kl_divergence(*by_dense_algebra(tensors, model.network.shapes))
    assert kl_divergence(model.posterior, model.prior) == pytest.approx(float(expected), rel=1e-8)


@BOTH
def test_v6_against_uneven_prior_scales_the_kl_is_exact_or_too_high(shapes):
    tensors, model = stored_model(shapes)
    tensors["prior.scale.6.weight"] = torch.linspace(0.05, 0.5, 60).view(5, 12)
    model = Model.from_tensors(model.network, model.prior.family, tensors)
    expected = float(distributions.kl_divergence(*by_dense_algebra(tensors, model.network.shapes)))
    found = kl_divergence(model.posterior, model.prior)
    assert found == pytest.approx(expected, rel=1e-8) if shapes is WRITTEN_OUT else found > expected


@BOTH
def test_v6_drawn_weights_have_that_covariance(shapes):
    tensors, model = stored_model(shapes)
    posterior, _ = by_dense_algebra(tensors, model.network.shapes)
    drawn = in_torchs_order(model.network, model.posterior.sample(Stream(0, "test"), 40_000)).double()
    whitened = torch.linalg.solve_triangular(posterior.scale_tril, (drawn - posterior.mean).T, upper=False)
    assert whitened.mean(1).abs().max() < 0.025
    assert (whitened.cov() - torch.eye(len(whitened))).abs().max() < 0.035


@BOTH
@pytest.mark.parametrize("frozen", [(), ("6.bias",)])
def test_v6_the_fast_samplers_agree_with_real_draws_from_that_covariance(shapes, frozen):
    (tensors, model), count = stored_model(shapes, frozen), 6000
    network, x = model.network, torch.randn(1, 1, 6, 6, generator=torch.Generator().manual_seed(1))
    torch.manual_seed(0)
    pieces = by_dense_algebra(tensors, network.shapes)[0].sample((count,)).float().split(network.sizes, 1)
    drawn = {
        name: piece.view(count, *network.shapes[name])
        for name, piece in zip(network.shapes, pieces, strict=True)
    }
    real = torch.vmap(lambda weights: torch.func.functional_call(network.module, weights, x))(drawn)[:, 0]

    predictor, stream = StochasticPredictor(network, model.posterior), Stream(0, "test")
    own = predictor.under_own_draws(x, stream, count)[:, 0]
    in_blocks = predictor.in_blocks(x.expand(3000, -1, -1, -1), stream, 2)[::2]
    for fast in (own, in_blocks):
        for direction in torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, -1, 0], [0, 1, -1], [1, 1, 1]]):
            assert stats.ks_2samp(real @ direction, fast @ direction).pvalue > 1e-3


@BOTH
def test_an_exports_log_ratio_is_that_of_the_two_densities(shapes):
    tensors, model = stored_model(shapes)
    posterior, prior = by_dense_algebra(tensors, model.network.shapes)
    weights, log_ratio = draw_with_log_ratio(model.posterior, model.prior, Stream(0, "test"))
    point = in_torchs_order(model.network, weights[None])[0].double()
    assert log_ratio == pytest.approx(float(posterior.log_prob(point) - prior.log_prob(point)), abs=0.01)


@BOTH
def test_the_tensors_are_stored_as_they_were_opened(shapes):
    tensors, model = stored_model(shapes)
    torch.testing.assert_close(model.tensors(), tensors, rtol=0, atol=0)


def test_an_inherited_prior_keeps_each_weights_own_deviation():
    tensors, model = stored_model(WRITTEN_OUT)
    scale = in_torchs_order(model.network, model.posterior.independent().scale[None])[0]
    torch.testing.assert_close(scale, by_dense_algebra(tensors, model.network.shapes)[0].stddev.float())


@pytest.mark.parametrize(
    "extra",
    [
        {"basis.2.weight": (12, 11)},
        {"reflections.2.weight": (12, 13)},
        {"basis.2.weight": (12, 12), "reflections.2.weight": (12, 2)},
        {"output_basis.8.bias": (3, 3)},
    ],
)
def test_axes_that_fit_no_layer_are_refused(extra):
    with pytest.raises(InputError, match="do not fit"):
        stored_model(extra)


def test_v6_axes_that_lose_a_direction_give_no_finite_kl_or_no_finite_output():
    tensors, model = stored_model(REFLECTED)
    network, family = model.network, model.prior.family
    singular = Model.from_tensors(network, family, tensors | {"posterior.basis.8.weight": torch.ones(5, 5)})
    assert kl_divergence(singular.posterior, singular.prior) == float("inf")
    empty = Model.from_tensors(
        network, family, tensors | {"posterior.reflections.6.weight": torch.zeros(12, 4)}
    )
    assert (
        StochasticPredictor(network, empty.posterior)(torch.ones(2, 1, 6, 6), Stream(0, "test")).isnan().all()
    )


@pytest.mark.parametrize(
    "axes", [torch.linalg.qr(torch.arange(40.0).view(10, 4).sin() + torch.eye(10, 4)).Q, torch.eye(10, 4)]
)
def test_reflections_start_with_the_axes_that_they_are_given(axes):
    torch.testing.assert_close((Reflections.starting_with(axes).leading().T @ axes).abs(), torch.eye(4))


def test_laplace_weights_have_no_axes():
    tensors, model = stored_model(WRITTEN_OUT)
    family = small_model(conv_net(), "laplace").prior.family
    with pytest.raises(InputError, match="do not fit"):
        Model.from_tensors(model.network, family, tensors)
    with pytest.raises(ValueError, match="only a Gaussian"):
        kl_divergence(replace(model.posterior, family=family), replace(model.prior, family=family))
