"""The shape checks of `shapes.py` are on, and can fail."""

import jax.numpy as jnp
import pytest
from jaxtyping import TypeCheckError

from pacpair.losses._objective import weighted_sum


def test_a_silent_broadcast_in_the_core_fails_the_test():
    assert weighted_sum(jnp.ones(3), jnp.ones(3)) == 3
    with pytest.raises(TypeCheckError):
        weighted_sum(jnp.ones(3), jnp.ones(1))
