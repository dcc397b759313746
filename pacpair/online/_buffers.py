"""What a learner remembers of the stream, and the rules that choose it."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pacpair._core.arrays import take_rows
from pacpair._core.checks import require_count
from pacpair.pairs import below, random_bits

Count = Int[Array, ""]
LONGEST_STREAM = 2**31 - 1


class Slots(NamedTuple):
    """Remembered items. `arrival` is each one's place in the stream, from 1; 0 marks no item."""

    items: PyTree
    labels: Float[Array, "*slots"]
    arrival: Int[Array, "*slots"]


class Buffer(eqx.Module):
    """A rule for keeping `size` items. Every rule keeps the first `size` items of a stream."""

    size: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        require_count("the buffer's size", self.size)

    @property
    def _capacity(self) -> int:
        """The longest stream that it takes."""
        return LONGEST_STREAM

    def _admits(self, key: PRNGKeyArray, t: Count) -> Bool[Array, ""]:
        """Whether item t changes any slot. `_admit` is called only if so, with the same key."""
        return jnp.array(True)

    @abc.abstractmethod
    def _sources(self, key: PRNGKeyArray, t: Count) -> Int[Array, " slots"]:
        """For t > size: the slot that each slot now copies, with `size` standing for item t."""

    def _admit(self, key: PRNGKeyArray, slots: Slots, new: Slots) -> Slots:
        """The slots after item `new`, as rows gathered from the old slots with `new` appended."""
        t, slot = new.arrival, jnp.arange(self.size)
        # Until the buffer is full, the new item also pads the empty slots. They have no weight, but
        # a loss is still computed on them, and may not be finite on a row of zeros.
        filling = jnp.where(slot < t - 1, slot, self.size)
        sources = jnp.where(t <= self.size, filling, self._sources(key, t))
        both = jax.tree.map(lambda old, row: jnp.concatenate([old, row[None]]), slots, new)
        slots = take_rows(both, sources)
        return slots._replace(arrival=jnp.where(slot < t, slots.arrival, 0))

    def _replacing(self, chosen: Count) -> Int[Array, " slots"]:
        """The sources that put the new item in slot `chosen`, and keep the rest."""
        slot = jnp.arange(self.size)
        return jnp.where(slot == chosen, self.size, slot)


class RSx(Buffer):
    """Reservoir sampling with replacement: slots are independent, and uniform over the past.

    Item size + 1 redraws every slot from all the items so far. Each later item t takes each slot
    with probability 1/t.
    """

    def _admits(self, key: PRNGKeyArray, t: Count) -> Bool[Array, ""]:
        return (t <= self.size + 1) | (self._first_taken(key, t) < self.size)

    def _sources(self, key: PRNGKeyArray, t: Count) -> Int[Array, " slots"]:
        slot, first = jnp.arange(self.size), self._first_taken(key, t)
        # Uniform on 0, ..., t - 1. For item size + 1 these are the redrawn slots' sources. Later, a
        # draw of 0 is the chance of 1/t with which each slot after the first taken is taken too.
        draws = below(t, random_bits(jax.random.fold_in(key, 1), (self.size,)))
        is_taken = (slot == first) | ((slot > first) & (draws == 0))
        return jnp.where(t == self.size + 1, draws, jnp.where(is_taken, self.size, slot))

    def _first_taken(self, key: PRNGKeyArray, t: Count) -> Float[Array, ""]:
        """The first slot that item t takes, if below `size`: one geometric draw, with p = 1/t."""
        return jnp.floor(jnp.log1p(-_fine_uniform(key)) / jnp.log1p(-1 / t))


class Reservoir(Buffer):
    """Reservoir sampling without replacement: item t takes one slot with probability size/t."""

    def _admits(self, key: PRNGKeyArray, t: Count) -> Bool[Array, ""]:
        return _fine_uniform(key) <= self.size / t

    def _sources(self, key: PRNGKeyArray, t: Count) -> Int[Array, " slots"]:
        return self._replacing(
            below(jnp.int32(self.size), random_bits(jax.random.fold_in(key, 1), ()))
        )


class FIFO(Buffer):
    """The latest `size` items."""

    def _sources(self, key: PRNGKeyArray, t: Count) -> Int[Array, " slots"]:
        return self._replacing((t - 1) % self.size)


class FullHistory(FIFO):
    """Every item, in order. A stream of more than `size` items is refused."""

    @property
    def _capacity(self) -> int:
        return self.size


def _fine_uniform(key: PRNGKeyArray) -> Float[Array, ""]:
    """A uniform draw in steps of 2^-32 near 0. `jax.random.uniform` has steps of 2^-23."""
    return (jax.random.bits(key, dtype=jnp.uint32).astype(float) + 0.5) / 2.0**32
