import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacpair._core.draws import Alias, below


@pytest.mark.parametrize("bound", [1, 7, 2**16 + 1, 3 * 2**28 + 5, 2**31 - 1])
def test_below_matches_integer_arithmetic(bound):
    bits = np.random.default_rng(0).integers(2**32, size=(2000, 2), dtype=np.uint32)
    bits[0], bits[1] = 0, 2**32 - 1
    expected = [((high << 32) + low) * bound >> 64 for high, low in bits.tolist()]
    assert jax.jit(below)(bound, bits).tolist() == expected


@given(st.lists(st.sampled_from([0.1, 1, 2, 3]) | st.floats(1e-3, 1e3), min_size=1, max_size=30))
def test_alias_table_gives_each_row_its_weight(weights):
    keep, other = np.asarray(Alias.of(np.array(weights, float)).keep_and_other).T
    mass = keep / 2**32 + np.bincount(other, 1 - keep / 2**32, len(weights))
    assert mass == pytest.approx(weights / np.mean(weights), abs=1e-7)
