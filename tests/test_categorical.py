import jax
import numpy as np
import pytest
from scipy import stats

from pacpair._categorical import below, categorical
from tests.oracles import fit_p_value

draw = jax.jit(categorical, static_argnums=2)


@pytest.mark.parametrize("size", [2, 37, 1024, 2500])
def test_draws_follow_the_weights_and_skip_zeros(key, size):
    weights = np.random.default_rng(size).uniform(0.2, 3, size).astype(np.float32)
    weights[2::3] = 0
    expected = {k: weight for k, weight in enumerate(weights) if weight}
    assert fit_p_value(draw(key, weights, 100_000).tolist(), expected) > 1e-3


def test_one_entry_is_always_drawn(key):
    assert not draw(key, np.ones(1, np.float32), 10).any()


def test_weights_of_any_scale_work(key):
    weights = np.array([1, 0, 3], np.float32)
    draws = [draw(key, scale * weights, 1000) for scale in (2.0**-100, 1, 2.0**100)]
    assert np.all(np.array(draws) == np.array(draws[1]))


@pytest.mark.parametrize("bound", [1, 7, 2**16 + 1, 3 * 2**28 + 5, 2**31 - 1])
def test_below_matches_integer_arithmetic(bound):
    bits = np.random.default_rng(0).integers(2**32, size=(2, 2000), dtype=np.uint32)
    bits[:, 0], bits[:, 1] = 0, 2**32 - 1
    expected = [((high << 32) + low) * bound >> 64 for high, low in bits.T.tolist()]
    assert jax.jit(below)(bound, bits).tolist() == expected


def test_past_2_to_the_24_every_bit_of_the_index_is_random(key):
    size = 2**24 + 2**20
    weights = np.tile(np.array([1, 3], np.float32), size // 2)
    indices = np.asarray(draw(key, weights, 200_000))
    assert fit_p_value((indices % 64).tolist(), dict(enumerate(weights[:64]))) > 1e-3
    assert stats.kstest(indices / size, "uniform").pvalue > 1e-3
