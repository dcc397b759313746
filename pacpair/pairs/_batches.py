"""All the pairs within a batch of items, weighted so that their sum estimates the mean loss.

A batch is the items of K independent draws from a source's prior p. Each drawn pair is then
comparable, however rare its class or small its group, and the other pairs come at no further cost
in embeddings. Let m(i) be the chance that a draw holds item i. The expected number of times that
(i, j) occurs among the batch's ordered pairs is

    N(i, j) = K·(p(i, j) + p(j, i)) + K·(K - 1)·m(i)·m(j),

so weights p(i, j) / N(i, j) make the sum unbiased for Σ p·loss. None exceeds 1/K.

For triplets, each drawn (anchor, similar) meets every item of the batch as its third. With c(k) the
chance of third item k given the anchor, the weight is c(k) / (K·c(k) + K·(K - 1)·m(k)).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pacpair._core.arrays import length, take
from pacpair.pairs._matched import Matched
from pacpair.pairs._source import Example, Listed, Pairs
from pacpair.pairs._spans import Span, Spanned, unpack

_UNITS = 2**29


class BatchGrid(NamedTuple):
    """A batch's comparisons: each of its `heads_of`, completed by each of its items."""

    target: Float[Array, "heads batch"]
    weights: Float[Array, "heads batch"]


class BatchLaw(NamedTuple):
    """What the weights need to know of each item. Build it with `batch_law`.

    Attributes:
        rows: the item's rows in the source; there are at most two, and -1 marks none.
        position: its place in the source's order; -1 if it has no weight.
        chance: m.
    """

    source: Spanned
    rows: Int[Array, "items 2"]
    position: Int[Array, " items"]
    chance: Float[Array, " items"]

    def grid(self, drawn: tuple[Int[Array, " draws"], ...]) -> BatchGrid:
        """For the batch `concatenate(drawn)`, where `drawn` holds the K pairs' items."""
        count, batch = len(drawn[0]), jnp.concatenate(drawn)
        chance = take(self.chance, batch)
        if len(drawn) == 3:
            third = self._prior(drawn[0], batch, given_first=True)
            expected = count * third + count * (count - 1) * chance[None, :]
            return BatchGrid(jnp.ones_like(third), _ratio(third, expected))
        prior = self._prior(batch, batch, given_first=False)
        expected = count * (prior + prior.T) + count * (count - 1) * jnp.outer(chance, chance)
        target = self.source.targets(batch[:, None], batch[None, :])
        return BatchGrid(target, _ratio(prior, expected))

    def listing(self, drawn: tuple[Int[Array, "steps draws"], ...]) -> Listed:
        """Every batch's grid in one list, whose prior is their weights."""

        def flatten(drawn: tuple[Array, ...]) -> tuple[Example, Array]:
            batch, grid = jnp.concatenate(drawn), self.grid(drawn)
            items = (*(head[:, None] for head in heads_of(batch, len(drawn))), batch[None, :])
            return Example(tuple(jnp.broadcast_arrays(*items)), grid.target), grid.weights

        indices, weights = jax.tree.map(jnp.ravel, jax.vmap(flatten)(drawn))
        return self.source._listing(indices, weights / weights.sum())

    def _prior(
        self, firsts: Int[Array, " heads"], lasts: Int[Array, " batch"], *, given_first: bool
    ) -> Float[Array, "heads batch"]:
        """The chance of each last item, jointly with each first item or given it."""
        source, position = self.source, take(self.position, lasts)[None, :]
        weight = source.weight_of(Span.only(jnp.maximum(position, 0)))
        total = jnp.zeros((len(firsts), len(lasts)))
        for row in take(self.rows, firsts).T:
            span = unpack(take(source.rows, jnp.maximum(row, 0)))[1][-1]
            mass = jnp.where(row >= 0, 1 if given_first else source.row_prior[row], 0)
            share = mass / source.weight_of(span)
            is_partner = jax.tree.map(lambda edge: edge[:, None], span).holds(position)
            total += jnp.where(is_partner, share[:, None], 0)
        return total * weight


def batch_law(source: Pairs) -> BatchLaw:
    """In time and memory linear in the items."""
    source = labelled(source)
    items, places = length(source.items), len(source.order)
    first, spans = unpack(source.rows)
    row = jnp.arange(len(first), dtype=jnp.int32)
    row = jnp.where(row < source.row_count, row, -1)
    last_row = jnp.full(items, -1, jnp.int32).at[first].max(row)
    earlier = jnp.where(row < last_row[first], row, -1)
    rows = jnp.stack([last_row, jnp.full(items, -1, jnp.int32).at[first].max(earlier)], axis=1)

    # Padding repeats the last item of the order, so an item's first place is its own.
    place = jnp.arange(places, dtype=jnp.int32)
    position = jnp.full(items, places, jnp.int32).at[source.order].min(place)
    as_partner = source.weight_of(Span.only(place)) * sum(
        _covering_sum(span, source.row_prior / source.weight_of(span), places) for span in spans
    )
    chance = jnp.zeros(items).at[first].add(source.row_prior)
    chance += jnp.append(as_partner, 0)[position]
    return BatchLaw(source, rows, jnp.where(position < places, position, -1), chance)


def heads_of(batch: PyTree, arity: int) -> tuple[PyTree, ...]:
    """The rows of a batch that begin a comparison: all, or the triplets' first and second items."""
    if arity == 2:
        return (batch,)
    return tuple(jax.tree.map(lambda leaf, k=k: jnp.split(leaf, 3)[k], batch) for k in (0, 1))


def items_per_draw(source: Pairs) -> int:
    """The items that one draw adds to a batch. A matched row holds a query and a document."""
    return labelled(source).arity * (2 if isinstance(source, Matched) else 1)


def labelled(source: Pairs) -> Spanned:
    if not isinstance(source, Spanned):
        raise ValueError(
            "batch_items needs a source that labels its items, such as `same_class`, `matched` or "
            "`ranked`; a list says nothing of the other pairs in a batch, so use batch_size"
        )
    return source


def _covering_sum(
    span: Span, values: Float[Array, " rows"], places: int
) -> Float[Array, " places"]:
    """For each position, the sum of the values of the spans that hold it.

    A value is added where its span opens and taken away where it closes. In float32 those would not
    cancel, so each value is carried as whole numbers: of small units, and of far smaller ones.
    """
    unit, parts = values.sum() / _UNITS, _UNITS // len(values)
    whole = jnp.round(values / unit)
    amounts = jnp.stack([whole, jnp.round((values / unit - whole) * parts)], 1).astype(jnp.int32)
    signed = jnp.concatenate([amounts, -amounts] * 2)
    changes = jnp.zeros((places + 1, 2), jnp.int32).at[jnp.concatenate(span)].add(signed)
    sums = jnp.cumsum(changes, axis=0)[:places]
    return jnp.maximum(unit * (sums[:, 0] + sums[:, 1] / parts), 0)


def _ratio(chance: Float[Array, "*grid"], expected: Float[Array, "*grid"]) -> Float[Array, "*grid"]:
    return chance / jnp.where(chance > 0, expected, 1)
