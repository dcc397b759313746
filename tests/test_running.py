"""Running sums and extremes, against NumPy's."""

import jax.numpy as jnp
import numpy as np
import pytest

from pacpair._core.arrays import running


@pytest.mark.parametrize("size", [1, 2, 64, 65])
@pytest.mark.parametrize("name", ["add", "maximum", "minimum"])
def test_running_is_numpys_accumulate(name, size):
    values = np.random.default_rng(size).integers(-(2**24), 2**24, size, np.int32)
    found = running(getattr(jnp, name), jnp.asarray(values))
    np.testing.assert_array_equal(found, getattr(np, name).accumulate(values))
