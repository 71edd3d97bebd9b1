import json

import pytest
import torch
from scipy import stats

from pbb_cli.runtime.randomness import Stream, laplace_from_words, normal_from_words


@pytest.mark.parametrize(
    ("name", "law", "far"), [("normal", stats.norm, 4.0), ("laplace", stats.laplace, 10.0)]
)
@pytest.mark.parametrize("is_branch", [False, True])
def test_v6_noise_has_its_distribution_out_into_the_tails(name, law, far, is_branch):
    noise = getattr(Stream(0, "test").branch() if is_branch else Stream(0, "test"), name)(8_000_001)
    assert stats.kstest(noise[::20].numpy(), law.cdf).pvalue > 0.001
    expected = len(noise) * law.sf(far)
    for side in (noise, -noise):
        assert abs((side > far).sum() - expected) < 4 * expected**0.5


def test_the_two_normals_of_a_pair_are_independent():
    first, second = Stream(0, "test").normal(400_000).view(2, -1)
    for a, b in ((first, second), (first.square(), second.square())):
        assert torch.corrcoef(torch.stack([a, b]))[0, 1].abs() < 0.01


def test_v6_extreme_words_give_finite_noise_far_in_the_tail():
    words = torch.tensor([0, -1, 2**31 - 1, -(2**31)], dtype=torch.int32)
    assert laplace_from_words(words, out=torch.empty(4)).tolist() == pytest.approx(
        [22.18, -22.18, 0, 0], abs=0.01
    )
    assert normal_from_words(words.repeat(2), out=torch.empty(8)).abs().max() == pytest.approx(6.66, abs=0.01)


def test_laplace_noise_is_the_same_from_numpy_as_from_torch():
    noise, words = Stream(0, "test").laplace(300_001), Stream(0, "test")._words(300_001)
    torch.testing.assert_close(noise, laplace_from_words(words, out=torch.empty(len(words))))


def test_v7_streams_differ_by_purpose_and_by_the_high_bits_of_the_seed():
    draws = [Stream(*key).normal(4).tolist() for key in [(0, "a"), (0, "b"), (2**32, "a"), (2**64, "a")]]
    assert len({tuple(draw) for draw in draws}) == 4
    assert Stream(0, "a").normal(4).tolist() == draws[0]


def test_a_stream_continues_from_its_saved_state():
    stream, other = Stream(0, "a"), Stream(1, "b")
    stream.integers(10, 3)
    other.restore(json.loads(json.dumps(stream.state())))
    assert torch.equal(stream.integers(10, 9), other.integers(10, 9))
    assert torch.equal(stream.laplace(5), other.laplace(5))
