"""Rows of arrays, and of pytrees of arrays."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

_MANY = 2**16


def take(values: Array, index: Int[Array, "*draws"]) -> Array:
    """`values[index]` for indices known to be in range, without the cost of wrapping them."""

    def read() -> Array:
        rows = jnp.asarray(values).at[index]
        return rows.get(mode="promise_in_bounds", wrap_negative_indices=False)

    if min(len(values), jnp.size(index)) < _MANY:
        return read()
    # XLA would fuse the reads into one long loop body, where their cache misses cannot overlap.
    # A branch that it cannot see through keeps them in a loop of their own, twice as fast.
    unread = jax.eval_shape(read)
    is_read = jax.lax.optimization_barrier(True)
    return jax.lax.cond(is_read, read, lambda: jnp.zeros(unread.shape, unread.dtype))
