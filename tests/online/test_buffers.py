import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binomtest, chisquare

from pacpair import models, online


def buffers_after(buffer, lengths, *, runs=10_000):
    """For each length, the buffers of many runs. Item t of the stream is the number t."""
    learner = online.Learner(buffer=buffer, step_size=0.0)
    times = np.arange(1, max(lengths) + 1)

    def run(key):
        def step(state, t):
            state, _ = learner.step(state, t[None], -t)
            return state, state.buffer

        state = learner.init(key, models.Linear(1), np.zeros(1))
        return jax.lax.scan(step, state, times)[1]

    kept = jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), runs))
    return [jax.tree.map(lambda leaf, t=t: np.asarray(leaf[:, t - 1]), kept) for t in lengths]


def assert_uniform(outcomes, possible):
    found, counts = np.unique(outcomes, axis=0, return_counts=True)
    np.testing.assert_array_equal(found, list(possible))
    assert chisquare(counts).pvalue > 1e-3


def test_rsx_slots_are_independent_and_uniform_over_the_history():
    lengths = (3, 4, 5, 8)
    filled, *later = buffers_after(online.RSx(3), lengths)
    assert (filled.arrival == [1, 2, 3]).all()
    for t, slots in zip(lengths[1:], later, strict=True):
        assert_uniform(slots.arrival, itertools.product(range(1, t + 1), repeat=3))
        np.testing.assert_array_equal(slots.items[..., 0], slots.arrival)
        np.testing.assert_array_equal(slots.labels, -slots.arrival)


def test_a_plain_reservoir_holds_every_subset_equally_often():
    for t, slots in zip((4, 8), buffers_after(online.Reservoir(3), (4, 8), runs=4000), strict=True):
        assert_uniform(np.sort(slots.arrival), itertools.combinations(range(1, t + 1), 3))


def test_fifo_holds_the_latest_items():
    short, long = buffers_after(online.FIFO(3), (2, 8), runs=1)
    assert short.arrival.tolist() == [[1, 2, 0]]
    assert long.arrival.tolist() == [[7, 8, 6]]


@pytest.mark.parametrize("rule", [online.RSx, online.Reservoir])
def test_a_late_item_is_admitted_at_its_rate(rule):
    size, t, draws = 10**5, 2 * 10**9, 10**6
    keys = jax.random.split(jax.random.key(0), draws)
    admitted = jax.jit(jax.vmap(lambda key: rule(size)._admits(key, jnp.int32(t))))(keys).sum()
    assert binomtest(int(admitted), draws, size / t).pvalue > 1e-3


@pytest.mark.parametrize("size", [0, -1, 2.5])
def test_a_size_must_be_a_count(size):
    with pytest.raises(ValueError, match="positive Python int"):
        online.RSx(size)
