"""Draws from a categorical distribution of any size, in O(size + draws · log size)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

# A float32 uniform has 23 bits, so one may only choose among about 2^10 entries.
_SIDE = 32
_BLOCK = _SIDE**2
_UNITS = 2**23


def categorical(
    key: PRNGKeyArray, weights: Float[Array, " size"], count: int
) -> Int[Array, " count"]:
    """Draw index k with probability weights[k] / sum(weights): a block, then an entry in it.

    Each choice is an inverse CDF, resolved to 2^-23 of its block. A zero weight is never drawn,
    and zeros appended to `weights` change no draw.
    """
    size = len(weights)
    blocks = jnp.pad(weights, (0, -size % _BLOCK)).reshape(-1, _BLOCK)
    totals = blocks.sum(axis=1, keepdims=True)
    cdf = _running_sums(jnp.round(blocks / jnp.where(totals > 0, totals, 1) * _UNITS)).ravel()
    if len(blocks) == 1:
        start, total = jnp.zeros(count, jnp.int32), cdf[-1]
    else:
        start = _BLOCK * categorical(jax.random.fold_in(key, 1), totals[:, 0], count)
        total = take(cdf, start + _BLOCK - 1)
    position = jax.random.uniform(key, (count,), jnp.float32) * total
    depth = (min(size, _BLOCK) - 1).bit_length()

    def halve(level: Array, index: Array) -> Array:
        half = (2**depth >> (level + 1)).astype(jnp.int32)
        return jnp.where(take(cdf, index + half - 1) <= position, index + half, index)

    # Only weights that are NaN or all zero can pass the end; callers report those.
    return jnp.minimum(jax.lax.fori_loop(jnp.int32(0), depth, halve, start), size - 1)


def _running_sums(units: Float[Array, "blocks 1024"]) -> Float[Array, "blocks 32 32"]:
    """`cumsum` by two products, several times faster. Whole numbers below 2^24 add exactly."""
    ones = np.ones((_SIDE, _SIDE), units.dtype)
    within = jnp.matmul(units.reshape(-1, _SIDE, _SIDE), np.triu(ones), precision="highest")
    before = jnp.matmul(within[..., -1], np.triu(ones, 1), precision="highest")
    return within + before[..., None]


def below(bound: Int[Array, "..."], bits: UInt32[Array, "2 count"]) -> Int[Array, " count"]:
    """Uniform integers in [0, bound), as ⌊bound · u⌋ for the 64-bit fraction u in `bits`.

    `jax.random.randint` keeps only 32 bits once the bound passes 2^16, and near 2^30 it draws
    some values a quarter more often than others.
    """
    bound = jnp.asarray(bound).astype(jnp.uint32)
    spill = _high_word(bits[1], bound)
    carry = bits[0] * bound + spill < spill
    return (_high_word(bits[0], bound) + carry).astype(jnp.int32)


def _high_word(a: UInt32[Array, "..."], b: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The upper half of a 64-bit product, which JAX's default types cannot hold."""
    (a_high, a_low), (b_high, b_low) = ((word >> 16, word & 0xFFFF) for word in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)


def take(values: Array, index: Int[Array, "*draws"]) -> Array:
    """`values[index]` for indices known to be in range, without the cost of wrapping them."""
    return jnp.asarray(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
