"""Pairs that are never built: once items are sorted, each one's partners form a span."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Real

from pacpair._categorical import below, categorical, take
from pacpair.pairs._source import BLOCK, Carry, Example, Listed, Pairs, grown, pad, take_rows

TABLE_LIMIT = 2**28

Relation = Literal["wins", "higher", "same"]


class Span(NamedTuple):
    """Positions start ≤ p < stop in the sorted order, less a hole such as the item itself."""

    start: Any
    hole_start: Any
    hole_stop: Any
    stop: Any

    @property
    def width(self) -> Any:
        return self.stop - self.start - (self.hole_stop - self.hole_start)

    def at(self, offset: Any) -> Any:
        position = self.start + offset
        return position + (position >= self.hole_start) * (self.hole_stop - self.hole_start)


class Spanned(Pairs):
    """Rows of pairs: row r joins item `first[r]` to each item of its span.

    A row of triplets has two spans. `Layout.pairs` builds one of these.
    """

    labels: Real[Array, " items"]
    order: Int[Array, " items"]
    first: Int[Array, " rows"]
    spans: tuple[Span, ...]
    row_prior: Float[Array, " rows"]
    row_count: Int[Array, ""]
    # Whole-number item weights, summed along `order`; a float32 sum would drop the small ones.
    weight_below: Int[Array, " items+1"] | None
    relation: Relation = eqx.field(static=True)
    has_equal_rows: bool = eqx.field(static=True)

    def draw(self, key: PRNGKeyArray, count: int) -> Example:
        row_key, key = jax.random.split(key)
        bits = jax.random.bits(key, (len(self.spans) + self.has_equal_rows, 2, count), jnp.uint32)
        if self.has_equal_rows:
            rows = below(self.row_count, bits[-1])
        else:
            rows = categorical(row_key, self.row_prior, count)
        positions = []
        for number, span in enumerate(take_rows(self.spans, rows)):
            span = self._weighed(span)
            position = span.at(below(span.width, bits[number]))
            if self.weight_below is not None:
                position = jnp.searchsorted(self.weight_below, position, side="right") - 1
            positions.append(position)
        return self._indices(rows, positions)

    def table(self) -> Listed:
        if self.size > TABLE_LIMIT:
            raise ValueError(
                f"a table of {self.size:,} pairs is past the limit of {TABLE_LIMIT:,}; "
                "use method='pool' or 'rejection', or `pairs.sample`"
            )
        rows = jnp.arange(len(self.first), dtype=jnp.int32)
        return self._enumerate(rows, self._row_sizes(), jnp.int32(0), self.size)

    def fold(self, function: Callable[[Carry, Listed], Carry], initial: Carry) -> Carry:
        if self.size <= BLOCK:
            return function(initial, self.table())
        row_sizes = self._row_sizes()

        # The cursor is (row, offset within it), since one number for a pair would overflow.
        def visit(state: tuple[Array, Array, Carry]) -> tuple[Array, Array, Carry]:
            row, offset, carry = state
            rows = row + jnp.arange(BLOCK, dtype=jnp.int32)
            sizes = row_sizes.at[rows].get(mode="fill", fill_value=0).at[0].add(-offset)
            sizes = jnp.minimum(sizes, BLOCK + 1)
            block = self._enumerate(jnp.minimum(rows, len(row_sizes) - 1), sizes, offset, BLOCK)
            is_finished = jnp.cumsum(sizes) <= BLOCK
            finished = is_finished.sum(dtype=jnp.int32)
            spilled = BLOCK - jnp.sum(sizes, where=is_finished, dtype=jnp.int32)
            offset = jnp.where(finished == 0, offset + BLOCK, spilled)
            return row + finished, offset, function(carry, block)

        start = (jnp.int32(0), jnp.int32(0), initial)
        return jax.lax.while_loop(lambda state: state[0] < self.row_count, visit, start)[2]

    def padded(self, capacity: Callable[[int], int] | None = None) -> Self:
        names = ("items", "labels", "order", "first", "spans", "weight_below")
        return self._replace(
            **{name: pad(getattr(self, name), capacity) for name in names},
            row_prior=pad(self.row_prior, capacity, "constant"),
            size=grown(self.size, capacity),
        )

    def _starting_at(self, item: int) -> Pairs:
        return self._only_rows(np.flatnonzero(np.asarray(self.first)[: self.row_count] == item))

    def _only_rows(self, rows: Int[np.ndarray, " chosen"]) -> Self:
        """On the host: a part of the source to `fold` over, each pair keeping its prior."""
        kept = np.append(rows, 0)  # the spare row keeps the arrays from being empty
        first, spans, prior = jax.tree.map(
            lambda leaf: np.asarray(leaf)[kept], (self.first, self.spans, self.row_prior)
        )
        return self._replace(
            first=pad(first, None),
            spans=pad(spans, None),
            row_prior=pad(prior, None),
            row_count=jnp.int32(len(rows)),
        )

    def _row_sizes(self) -> Int[Array, " rows"]:
        if len(self.spans) > 1 and self.size >= 2**40:
            raise ValueError(f"{self.size:,} triplets are too many to visit; use `pairs.sample`")
        sizes = jnp.stack([span.width for span in self.spans]).prod(axis=0, dtype=jnp.int32)
        return jnp.where(jnp.arange(len(sizes)) < self.row_count, sizes, 0)

    def _enumerate(
        self, rows: Int[Array, " rows"], sizes: Int[Array, " rows"], skipped: Array, slots: int
    ) -> Listed:
        """The first `slots` pairs of these rows, after `skipped` pairs of the first row."""
        slot = jnp.arange(slots, dtype=jnp.int32)
        starts = (jnp.cumsum(sizes) - sizes).at[0].set(-skipped)
        rows, starts = (jnp.repeat(a, sizes, total_repeat_length=slots) for a in (rows, starts))
        is_used = slot < sizes.sum()
        offset = jnp.where(is_used, slot - starts, 0)
        prior = jnp.where(is_used, take(self.row_prior, rows), 0)
        positions = []
        for span in take_rows(self.spans, rows):
            offset, within = jnp.divmod(offset, span.width)
            position = span.at(within)
            partner = Span(position, position, position, position + 1)
            prior *= self._weighed(partner).width / self._weighed(span).width
            positions.append(position)
        return self._listing(self._indices(rows, positions), prior)

    def _weighed(self, span: Span) -> Span:
        """The span measured in units of weight, where each item is as wide as it is heavy."""
        totals = self.weight_below
        return span if totals is None else Span(*(take(totals, edge) for edge in span))

    def _indices(self, rows: Int[Array, " pairs"], positions: list[Array]) -> Example:
        items = (take(self.first, rows), *(take(self.order, position) for position in positions))
        first, second = (take(self.labels, index) for index in items[:2])
        match self.relation:
            case "wins":
                target = jnp.ones(len(rows))
            case "higher":
                target = jnp.where(first == second, 0.5, first > second)
            case "same":
                target = first == second
        return Example(items, target.astype(self.row_prior.dtype))
