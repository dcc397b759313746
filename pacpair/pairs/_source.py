"""The contract of a pair source, and the explicit list that every source can produce."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pacpair._core.arrays import is_on_host, on_device, take_rows
from pacpair._core.checks import namespace, require, require_count
from pacpair._core.draws import categorical
from pacpair._core.host import HostArray
from pacpair._core.types import Item, Items

Carry = TypeVar("Carry")
Capacity = Callable[[int], int]

BLOCK = 2**15  # pairs held at once; its square must fit an int32
_SMALL_TABLE = 2**20


class Example(NamedTuple):
    """One comparison, as a loss sees it.

    Attributes:
        items: the two items (three for a triplet), each a row of the source's `items`.
        target: the probability that the first item wins, or that the two belong together.
        covariates: whatever else was listed for this comparison.
    """

    items: tuple[Item, ...]
    target: Float[Array, "*pairs"]
    covariates: PyTree = None


def gather(items: Items, indices: Example) -> Example:
    """Replace each item's index by its row of `items`."""
    return indices._replace(items=tuple(take_rows(items, index) for index in indices.items))


class Pairs(eqx.Module):
    """A set of comparisons between items, with a prior distribution over them.

    The prior is uniform unless the source was given weights.

    Attributes:
        items: an array, or a pytree of arrays, with one row per item.
        size: the number of pairs, padding included.
        label_blind: whether the source is known to have chosen its pairs and its prior without
            looking at the data, as the stability bounds require.
        is_valid: False if traced input failed a check that would otherwise have raised.
    """

    items: Items
    is_valid: Bool[Array, ""]
    size: int = eqx.field(static=True)
    label_blind: bool = eqx.field(static=True)

    @abc.abstractmethod
    def _draw(self, key: PRNGKeyArray, count: int) -> Example:
        """Independent draws from the prior, with indices in place of the items."""

    @abc.abstractmethod
    def table(self) -> "Listed":
        """Every pair, listed. This alone takes memory in proportion to `size`."""

    @abc.abstractmethod
    def fold(self, function: Callable[[Carry, "Listed"], Carry], initial: Carry) -> Carry:
        """Visit every pair once, in blocks. Slots left over in a block have prior zero."""

    @abc.abstractmethod
    def padded(self, capacity: Capacity | None = None, *, size: int | None = None) -> Self:
        """The same pairs with each array's length n grown to `capacity(n)`.

        Sources of similar size then share a compilation. The default is the next power of two.
        `size`, if given, is what the number of pairs grows to.
        """

    @abc.abstractmethod
    def count(self) -> Float[Array, ""]:
        """The number of pairs without padding."""

    @property
    def has_small_table(self) -> bool:
        """Whether the pairs are listed already, or are at most 2^20."""
        return self.size <= _SMALL_TABLE

    def sample(self, key: PRNGKeyArray, count: int) -> "Listed":
        """`count` draws from the prior, as a source in which they weigh the same."""
        require_count("count", count)
        return self._listing(self._draw(key, count), jnp.full(count, 1 / count))

    def _listing(self, indices: Example, prior: Float[Array, " pairs"]) -> "Listed":
        return Listed(items=self.items, indices=indices, prior=prior, is_valid=self.is_valid)

    def _replace(self, **fields: object) -> Self:
        return dataclasses.replace(self, **fields)


class Listed(Pairs):
    """Comparisons written out one by one. `listed` builds one from users' arrays.

    Attributes:
        indices: an `Example` with one row per pair, and indices in place of the items.
        prior: the probability of each pair before any tilt; zero marks padding.
    """

    indices: Example
    prior: Float[Array, " pairs"]
    size: int = eqx.field(static=True, init=False)
    label_blind: bool = eqx.field(static=True, init=False, default=False)

    def __post_init__(self) -> None:
        self.size = len(self.prior)

    @property
    def has_small_table(self) -> bool:
        return True  # no larger than the list itself

    def _draw(self, key: PRNGKeyArray, count: int) -> Example:
        return take_rows(self.indices, categorical(key, self.prior, count))

    def table(self) -> "Listed":
        return self

    def examples(self) -> Example:
        """Every comparison with its items' features, stacked."""
        return gather(self.items, self.indices)

    def subset(self, rows: Int[Array, " chosen"] | Bool[Array, " pairs"]) -> "Listed":
        """The pairs at `rows`, or where it is True, with the prior normalised again."""
        indices, prior = jax.tree.map(
            lambda leaf: namespace(leaf, rows).asarray(leaf)[rows], (self.indices, self.prior)
        )
        is_valid = require(prior.sum() > 0, "there are no pairs: the subset has no weight")
        subset = self._listing(indices, prior / prior.sum())
        return subset._replace(is_valid=self.is_valid & is_valid)

    def fold(self, function: Callable[[Carry, "Listed"], Carry], initial: Carry) -> Carry:
        if self.size <= BLOCK:
            return function(initial, self)

        def visit(block: Int[Array, ""], carry: Carry) -> Carry:
            slots = block * BLOCK + jnp.arange(BLOCK)
            indices, prior = take_rows(
                (self.indices, self.prior), jnp.minimum(slots, self.size - 1)
            )
            return function(carry, self._listing(indices, jnp.where(slots < self.size, prior, 0)))

        return jax.lax.fori_loop(0, math.ceil(self.size / BLOCK), visit, initial)

    def padded(self, capacity: Capacity | None = None, *, size: int | None = None) -> Self:
        of_pairs = capacity if size is None else lambda _: size
        return self._replace(
            items=pad(self.items, capacity),
            indices=pad(self.indices, of_pairs),
            prior=pad(self.prior, of_pairs, "constant"),
        )

    def count(self) -> Float[Array, ""]:
        return jnp.sum(self.prior > 0).astype(self.prior.dtype)


def grown(size: int, capacity: Capacity | None) -> int:
    padded = capacity(size) if capacity else 1 << (size - 1).bit_length()
    if padded < size:
        raise ValueError(f"a capacity of {padded} cannot hold {size} rows")
    return padded


def pad(tree: PyTree, capacity: Capacity | None, mode: str = "edge") -> PyTree:
    """Lengthen each array. Repeating the last row keeps losses and gradients finite there."""

    def lengthen(leaf: Array | HostArray) -> Array | HostArray:
        if isinstance(leaf, HostArray):
            return HostArray(leaf.array, grown(len(leaf), capacity), leaf.is_pinned)
        widths = [(0, grown(len(leaf), capacity) - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        return on_device(namespace(leaf).pad(leaf, widths, mode))

    return jax.tree.map(lengthen, tree, is_leaf=is_on_host)
