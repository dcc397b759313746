"""Each item's nearest others by inner product: exact for a few thousand, and approximate beyond."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from pacpair._core.arrays import take

Vectors = Float[Array, "items features"]
Present = Bool[Array, " items"]
Found = tuple[Float[Array, "rows found"], Int[Array, "rows found"]]  # products, and items

_LEAF, _TREES = 1024, 4
_POWER_STEPS = 2


def nearest(x: Vectors, is_present: Present, count: int) -> Int[Array, "items found"]:
    """Up to `count` rows for each item, the nearest first; -1 where there are no more.

    Beyond 4,096 items, an item meets only those that share its leaf in one of four random trees.
    The cost is then nearly linear in the items.
    """
    if len(x) <= _TREES * _LEAF:
        products, rows = _within(x, is_present, jnp.arange(len(x)), count)
    else:
        keys = jax.random.split(jax.random.key(0), _TREES)
        found = jax.lax.map(lambda key: _by_tree(key, x, is_present, count), keys)
        products, rows = (jnp.concatenate(each, axis=1) for each in found)
        products, places = jax.lax.top_k(jnp.where(is_repeat(rows), -jnp.inf, products), count)
        rows = jnp.take_along_axis(rows, places, axis=1)
    return jnp.where(products > -jnp.inf, rows, -1)


def hashes(count: int) -> UInt32[Array, " items"]:
    """A fixed number for each row, in no order: 2^32 times its multiple of the golden ratio."""
    return jnp.arange(count, dtype=jnp.uint32) * jnp.uint32(2654435769)


def scattered(is_present: Present, count: int) -> Int[Array, " chosen"]:
    """Up to `count` rows from all over, the present ones first. Padding does not change them."""
    rank = jnp.where(is_present, hashes(len(is_present)).astype(jnp.float32), jnp.inf)
    return jax.lax.top_k(-rank, min(count, len(rank)))[1]


def is_repeat(values: Int[Array, "items found"]) -> Bool[Array, "items found"]:
    """Whether each entry also stands earlier in its row."""
    return (values[:, :, None] == values[:, None, :]).argmax(axis=2) < jnp.indices(values.shape)[1]


def _within(x: Vectors, is_present: Present, rows: Int[Array, " rows"], count: int) -> Found:
    block = take(x, rows)
    is_other = take(is_present, rows)[None, :] & (rows[:, None] != rows[None, :])
    products = jnp.where(is_other, block @ block.T, -jnp.inf)
    products, places = jax.lax.top_k(products, min(count, len(rows)))
    return products, take(rows, places)


def _by_tree(key: Array, x: Vectors, is_present: Present, count: int) -> Found:
    """Halve each node along a direction in which it is wide, and search within the leaves."""
    size, leaves = len(x), math.ceil(len(x) / _LEAF)
    levels, every = math.ceil(math.log2(leaves)), jnp.arange(size)

    def split(level: Int[Array, ""], place: Int[Array, " items"]) -> Int[Array, " items"]:
        node = place // (_LEAF << (levels - level))

        def total(values: Array) -> Array:
            return take(jax.ops.segment_sum(values, node, leaves), node)

        def widen(_: Int[Array, ""], along: Float[Array, " items"]) -> Float[Array, " items"]:
            mean = total(along * is_present) / jnp.maximum(total(1.0 * is_present), 1)
            side = jnp.sign(along - mean) * is_present
            side -= is_present * total(side) / jnp.maximum(total(1.0 * is_present), 1)
            return jnp.sum(x * total(side[:, None] * x), axis=1)

        start = jax.random.normal(jax.random.fold_in(key, level), (size,), x.dtype)
        along = jnp.where(is_present, jax.lax.fori_loop(0, _POWER_STEPS, widen, start), jnp.inf)
        return place.at[jnp.lexsort((along, node))].set(every)

    place = jax.lax.fori_loop(0, levels, split, every)
    # The last leaf overlaps the one before it, so that it is full.
    starts = jnp.minimum(jnp.arange(leaves) * _LEAF, size - _LEAF)
    members = take(every.at[place].set(every), starts[:, None] + jnp.arange(_LEAF)[None, :])
    products, rows = jax.lax.map(lambda rows: _within(x, is_present, rows, count), members)
    at = place // _LEAF, place - take(starts, place // _LEAF)
    return products[at], rows[at]
