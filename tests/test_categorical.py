import jax
import numpy as np
import pytest
from scipy import stats

from pacpair._core.draws import categorical, resample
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


@pytest.mark.parametrize("count", [1, 97, 3000])
def test_resampling_is_unbiased_close_and_spread_out(key, count):
    q = np.array([0.5, 0, 0.123, 0.377, 0], np.float32)
    draws = jax.jit(jax.vmap(lambda key: resample(key, q, count)))(jax.random.split(key, 1000))
    is_index = np.asarray(draws)[..., None] == np.arange(5)
    assert np.abs(is_index.sum(axis=1) - count * q).max() < 1
    assert is_index.sum(axis=1).mean(axis=0) == pytest.approx(count * q, abs=0.06)
    assert is_index[:, :30].mean(axis=(0, 1)) == pytest.approx(q, abs=0.07)


def test_past_2_to_the_24_every_bit_of_the_index_is_random(key):
    size = 2**24 + 2**20
    weights = np.tile(np.array([1, 3], np.float32), size // 2)
    indices = np.asarray(draw(key, weights, 200_000))
    assert fit_p_value((indices % 64).tolist(), dict(enumerate(weights[:64]))) > 1e-3
    assert stats.kstest(indices / size, "uniform").pvalue > 1e-3
