"""The batches of a batch loss: sets of items that share a class or a group.

A set picks its group in proportion to the group's weight, and then its items independently within
that group, in proportion to theirs. So every single item is a draw from the weights. The sets of
one batch avoid each other's groups, which gives an anchor more classes to be told from.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Real, UInt32

from pacpair._core.arrays import length, running, take
from pacpair._core.draws import below, random_blocks
from pacpair.pairs._batches import batch_law, labelled
from pacpair.pairs._matched import Matched
from pacpair.pairs._source import Example, Pairs
from pacpair.pairs._spans import unpack

_PER_CLASS, _PER_LIST = 4, 16
_BATCHES_PER_CIRCLE, _MOST_CIRCLES = 8, 8


class SetLaw(NamedTuple):
    """Each item's group, label and chance. Build it with `set_law`."""

    groups: Real[Array, " items"]
    labels: Real[Array, " items"]
    prior: Float[Array, " items"]

    def draw(self, key: PRNGKeyArray, count: int, size: int, batches: int = 1) -> Example:
        """`count` sets: one array of item indices, (count, size), with their labels as target.

        They are that many `batches` of equal size, one after another.
        """
        # Neighbours on one of `_spread`'s circles rarely meet, so a long epoch has several.
        circles = min(math.ceil(batches / _BATCHES_PER_CIRCLE), _MOST_CIRCLES)
        order_bits, turn_bits, item_bits = random_blocks(
            key, (circles, len(self.groups)), (circles, math.ceil(batches / circles)), (count, size)
        )
        groups, order = jax.lax.sort_key_val(self.groups, jnp.arange(len(self.groups)))
        # Whole numbers, since a running sum in float32 would drop the small weights.
        ends = running(jnp.add, jnp.ceil(take(self.prior, order) * 2**30).astype(jnp.int32))
        # A group's last item stands for it.
        is_last = jnp.append(groups[1:] != groups[:-1], True)
        starts = jnp.pad(running(jnp.maximum, jnp.where(is_last, ends, 0))[:-1], (1, 0))
        widths = jnp.where(is_last, ends - starts, 0)
        spread = partial(_spread, widths, ends[-1], count // batches)
        last = jax.vmap(spread, out_axes=1)(order_bits, turn_bits).reshape(-1, 1)[:count]
        places = starts[last] + below(widths[last], item_bits)
        chosen = order[jnp.searchsorted(ends, places, side="right")]
        return Example((chosen,), take(self.labels, chosen).astype(self.prior.dtype))

    def has_pair(self) -> Bool[Array, ""]:
        """Whether any two items share a group."""
        groups, is_absent = jax.lax.sort((self.groups, self.prior == 0), num_keys=2)
        return jnp.any((groups[1:] == groups[:-1]) & ~is_absent[1:])


def _spread(
    widths: Int[Array, " items"],
    total: Int[Array, ""],
    count: int,
    order_bits: UInt32[Array, "items 2"],
    turn_bits: UInt32[Array, "batches 2"],
) -> Int[Array, "batches count"]:
    """Draws in proportion to the widths, which seldom repeat within a batch.

    The widths lie round a circle in a random order, and a batch takes `count` evenly spaced points.
    """
    # Each index rides in the low bits of its random key, since `argsort` is several times slower.
    low, index = jnp.uint32(2 ** len(widths).bit_length() - 1), jnp.arange(len(widths), dtype="u4")
    order = (jnp.sort(order_bits[:, 0] & ~low | index, stable=False) & low).astype(jnp.int32)
    points = (total // count * jnp.arange(count)[None] - below(total, turn_bits)[:, None]) % total
    return order[jnp.searchsorted(running(jnp.add, widths[order]), points, side="right")]


def set_law(source: Pairs) -> SetLaw:
    """Items of classes weigh the same, up to a cap. In a ranking, each weighs as in the pairs."""
    source = labelled(source)
    count = length(source.items)
    if source.has_classes or isinstance(source, Matched):
        weights = jnp.zeros(count).at[source.order].set(1)  # padding is not in the order
        groups = source.labels if source.has_classes else jnp.zeros(count, jnp.int32)
        weights = _capped(weights, groups) if source.has_classes else weights
        return SetLaw(groups, source.labels, weights / weights.sum())
    # Every span starts where its group does.
    law, starts = batch_law(source), unpack(source.rows)[1][0].start
    groups = running(jnp.maximum, jnp.zeros(len(source.order), jnp.int32).at[starts].max(starts))
    grades = source.labels if source.grades is None else source.grades
    return SetLaw(groups[law.position], grades, law.chance / law.chance.sum())


def _capped(
    weights: Float[Array, " items"], classes: Int[Array, " items"]
) -> Float[Array, " items"]:
    """No class gets over half, and nor do the classes of one item together.

    Otherwise most batches would have no negative, or no positive.
    """
    sizes = take(jax.ops.segment_sum(weights, classes, len(classes)), classes)
    sizes = jnp.where(sizes <= 1, jnp.sum(weights, where=sizes == 1), sizes)
    return weights * jnp.minimum(jnp.maximum(weights.sum() - sizes, 1) / jnp.maximum(sizes, 1), 1)


def set_shape(source: Pairs, batch_items: int, per_group: int | None) -> tuple[int, int]:
    """The number of sets in a batch, and their size."""
    source = labelled(source)
    if isinstance(source, Matched):
        if per_group is not None:
            raise ValueError("matched pairs have no groups, so they take no per_group")
        size, cost, fewest = 1, source.items_per_row, 2
    elif source.has_classes:
        size = per_group or max(min(_PER_CLASS, batch_items // 2), 2)
        cost, fewest = size, 2
    else:
        size = per_group or max(min(_PER_LIST, batch_items), 2)
        cost, fewest = size, 1
    if batch_items < fewest * cost:
        raise ValueError(f"batch_items must be at least {fewest * cost}; got {batch_items}")
    return batch_items // cost, size
