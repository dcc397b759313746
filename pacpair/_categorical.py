"""Draws from a categorical distribution of any size, in O(size + draws · log size)."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pacpair._arrays import take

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


def resample(key: PRNGKeyArray, q: Float[Array, " size"], count: int) -> Int[Array, " count"]:
    """Systematic resampling: index k comes count·q[k] times on average, and within one of that.

    The draws are not independent, but they vary less and cost less than `categorical`'s.
    """
    cdf = jnp.cumsum(jnp.round(q * 2**30).astype(jnp.int32))
    ends = (cdf / cdf[-1] * count + jax.random.uniform(key)).astype(jnp.int32)
    ends = jnp.where(cdf == cdf[-1], count, ends)
    ascending = jnp.cumsum(jnp.zeros(count, jnp.int32).at[ends].add(1, mode="drop"))
    return take(ascending, _golden_order(count))


def _golden_order(count: int) -> Int[Array, " count"]:
    """The permutation k ↦ k·stride mod count, which spreads neighbours far apart."""
    stride = next(s for s in itertools.count(round(0.618 * count)) if math.gcd(s, count) == 1)
    # The product would overflow, so it is added up from two short tables.
    coarse, fine = (
        jnp.asarray(k * stride % count, jnp.uint32)
        for k in (np.arange(0, count, _BLOCK), np.arange(_BLOCK))
    )
    return ((coarse[:, None] + fine[None, :]) % count).ravel()[:count].astype(jnp.int32)
