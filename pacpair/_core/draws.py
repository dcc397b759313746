"""A run's keys, and exact random draws: of integers, and from a categorical of any size."""

import itertools
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from pacpair._core.arrays import on_device, take

# A key as two plain words, since a pickle of a typed key opens in only some JAX versions.
Words = UInt32[Array, " 2"]


def as_words(key: PRNGKeyArray) -> Words:
    if not eqx.is_array(key):
        raise TypeError(f"key must come from jax.random.key(seed); got {key!r}")
    return jax.random.key_data(key)[..., :2]


def as_key(words: Words) -> PRNGKeyArray:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def key_of(words: Words, number: Int[Array, ""] | int) -> PRNGKeyArray:
    """One of a run's independent keys. Negative numbers count down from 2^32."""
    return jax.random.fold_in(as_key(words), jnp.asarray(number).astype(jnp.uint32))


Bits = UInt32[Array, "*draws 2"]


def random_bits(key: PRNGKeyArray, shape: tuple[int, ...]) -> Bits:
    """Two words for each draw. Splitting yields both words of a hash; `bits` would discard one."""
    return jax.random.key_data(jax.random.split(key, shape))[..., :2]


def random_blocks(key: PRNGKeyArray, *shapes: tuple[int, ...]) -> list[Bits]:
    """`random_bits` of several shapes from one call, since on a CPU each compiles to a loop."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    blocks = jnp.split(random_bits(key, (ends[-1],)), ends[:-1])
    return [block.reshape(*shape, 2) for block, shape in zip(blocks, shapes, strict=True)]


def below(bound: Int[Array, "..."], bits: Bits) -> Int[Array, "*draws"]:
    """Uniform integers in [0, bound).

    `jax.random.randint` keeps only 32 bits once the bound passes 2^16, and near 2^30 it draws
    some values a quarter more often than others.
    """
    return _scale(bound, bits)[0]


class Alias(NamedTuple):
    """Walker's table: a uniform slot gives its own row with chance keep/2^32, else its other."""

    keep_and_other: UInt32[Array, "rows 2"]

    @classmethod
    def of(cls, weights: Float[np.ndarray, " rows"]) -> "Alias":
        """Build it on the host, from running sums.

        With weights scaled to mean 1, a light row's slot lacks 1 - weight, and a heavy row has
        weight - 1 to spare. Lay the deficits end to end, and the surpluses beside them. A light
        slot's other row is the heavy one whose surplus covers the start of its deficit. What a
        heavy row thus gives beyond its surplus, its own slot takes from the next heavy row.
        """
        keep = weights / weights.mean()
        is_heavy = keep >= min(1, keep.max())  # rounding may leave equal weights all below 1
        light, heavy = np.flatnonzero(~is_heavy), np.flatnonzero(is_heavy)
        deficit, surplus = np.append(0, np.cumsum(1 - keep[light])), np.cumsum(keep[heavy] - 1)
        other = np.empty(len(keep), np.uint32)
        other[light] = heavy[np.searchsorted(surplus[:-1], deficit[:-1], side="right")]
        other[heavy] = np.append(heavy[1:], heavy[-1])
        keep[heavy] = 1 - (deficit[np.searchsorted(deficit[:-1], surplus)] - surplus)
        thresholds = np.clip(keep * 2**32, 0, 2**32 - 1).astype(np.uint32)
        return cls(on_device(np.stack([thresholds, other], axis=1)))

    def draw(self, rows: Int[Array, ""], bits: Bits) -> Int[Array, "*draws"]:
        """`rows` is the length of the table before any padding."""
        slot, fraction = _scale(rows, bits)
        entry = take(self.keep_and_other, slot)
        return jnp.where(fraction < entry[..., 0], slot, entry[..., 1].astype(jnp.int32))


def _scale(bound: Int[Array, "..."], bits: Bits) -> tuple[Array, Array]:
    """bound · u for the 64-bit fraction u: its whole part, and the first 32 bits of the rest."""
    bound = jnp.asarray(bound).astype(jnp.uint32)
    carry = _high_word(bits[..., 1], bound)
    fraction = bits[..., 0] * bound + carry
    return (_high_word(bits[..., 0], bound) + (fraction < carry)).astype(jnp.int32), fraction


def _high_word(a: UInt32[Array, "..."], b: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The upper half of a 64-bit product, which JAX's default types cannot hold."""
    (a_high, a_low), (b_high, b_low) = ((word >> 16, word & 0xFFFF) for word in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)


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
