"""Pairs that are never built: once items are sorted, each one's partners form a span."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Real

from pacpair import _migrations
from pacpair._core.arrays import on_device, running, select, take
from pacpair._core.checks import as_array, is_traced, namespace, require, require_shape
from pacpair._core.draws import Alias, as_key, below, categorical, random_bits
from pacpair._core.labels import ONE_CLASS
from pacpair._core.settings import as_float
from pacpair._core.types import Flag
from pacpair.pairs._source import BLOCK, Capacity, Carry, Example, Listed, Pairs, grown, pad

TABLE_LIMIT = 2**28
_STRIDES = (0.618034, 0.414214)  # irrational, so that multiples spread evenly round a circle

Relation = Literal["wins", "higher", "same"]
Positions = Any  # whole numbers, in NumPy while a source is built and in JAX afterwards
Codes = Int[np.ndarray | Array, "_"]  # of labels, groups or strata, from 0


class Span(NamedTuple):
    """Positions start ≤ p < stop in the sorted order, less a hole such as the item itself."""

    start: Positions
    hole_start: Positions
    hole_stop: Positions
    stop: Positions

    @classmethod
    def only(cls, position: Positions) -> "Span":
        return cls(position, position, position, position + 1)

    def holds(self, position: Positions) -> Bool[Array, "..."]:
        is_in_hole = (position >= self.hole_start) & (position < self.hole_stop)
        return (position >= self.start) & (position < self.stop) & ~is_in_hole

    @property
    def width(self) -> Positions:
        return self.stop - self.start - (self.hole_stop - self.hole_start)

    def at(self, offset: Positions) -> Positions:
        position = self.start + offset
        return position + (position >= self.hole_start) * (self.hole_stop - self.hole_start)


def unpack(rows: Positions) -> tuple[Positions, list[Span]]:
    """The first item and the spans of each of `Spanned.rows`."""
    first, *edges = (rows[:, field] for field in range(rows.shape[1]))
    return first, [Span(*edges[start : start + 4]) for start in range(0, len(edges), 4)]


class Spanned(Pairs):
    """Rows of pairs: row r joins its first item to each item of its span.

    A row of triplets has two spans. `SortedItems.pairs` builds one of these.
    """

    labels: Real[Array, " items"]
    order: Int[Array, " positions"]  # the items of positive weight
    # The first item, then each span's four edges: side by side, one cache miss reads them all.
    rows: Int[Array, "rows fields"]
    row_prior: Float[Array, " rows"]
    row_alias: Alias | None  # None if `reweighted` or traced, as only the host can build one
    row_count: Int[Array, ""]
    pair_count: Float[Array, ""]
    # Whole-number item weights, summed along `order`; a float32 sum would drop the small ones.
    weight_below: Int[Array, " edges"] | None
    relation: Relation = eqx.field(static=True)
    # A ranking's labels as they were given, for a listwise loss. `labels` has only their order.
    grades: Float[Array, " items"] | None = eqx.field(default=None, kw_only=True)

    __setstate__ = _migrations.upgrading(_migrations.spanned)

    @property
    def arity(self) -> int:
        return 1 + self.rows.shape[1] // 4

    def _draw(self, key: PRNGKeyArray, count: int) -> Example:
        row_bits, *bits = random_bits(key, (self.arity, count))
        if self.row_alias is not None:
            rows = self.row_alias.draw(self.row_count, row_bits)
        elif self.weight_below is None:
            rows = categorical(as_key(row_bits[0]), self.row_prior, count)
        else:  # rounded as the partners' weights are, which takes far less code to compile
            ends = running(jnp.add, jnp.ceil(self.row_prior * 2**30).astype(jnp.int32))
            rows = jnp.searchsorted(ends[:-1], below(ends[-1], row_bits), side="right")
        first, spans = unpack(take(self.rows, rows))
        offsets = (
            below(self.weight_of(span), each) for span, each in zip(spans, bits, strict=True)
        )
        return self._indices(first, list(map(self._position_at, spans, offsets)))

    def _position_at(self, span: Span, offset: Int[Array, " pairs"]) -> Int[Array, " pairs"]:
        """The item that lies `offset` units of weight into the span."""
        place = self._weighed(span).at(offset)
        if self.weight_below is None:
            return place
        return jnp.searchsorted(self.weight_below, place, side="right") - 1

    def table(self) -> Listed:
        if self.size > TABLE_LIMIT:
            raise ValueError(
                f"a table of {self.size:,} pairs is past the limit of {TABLE_LIMIT:,}; "
                "use method='pool' or 'rejection', or `pairs.sample`"
            )
        rows = jnp.arange(len(self.rows), dtype=jnp.int32)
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

    def fold_sample(
        self,
        key: PRNGKeyArray,
        count: int,
        function: Callable[[Carry, Listed], Carry],
        initial: Carry,
    ) -> Carry:
        """`fold` over about `count` pairs, each with its row's whole prior.

        Every row gets as many partners, spread over its spans' weight from one random start.
        """
        size, partners = min(len(self.rows), BLOCK), math.ceil(count / len(self.rows))
        starts = jax.random.uniform(key, (self.arity - 1, size))
        strides = jnp.array(_STRIDES[: self.arity - 1])[:, None]

        def visit(number: Int[Array, ""], carry: Carry) -> Carry:
            rows = number // partners * size + jnp.arange(size)
            first, spans = unpack(take(self.rows, jnp.minimum(rows, len(self.rows) - 1)))
            positions = []
            for span, fraction in zip(spans, (starts + number * strides) % 1, strict=True):
                weight = self.weight_of(span)
                offset = jnp.minimum((fraction * weight).astype(jnp.int32), weight - 1)
                positions.append(self._position_at(span, offset))
            prior = self.row_prior.at[rows].get(mode="fill", fill_value=0)
            return function(carry, self._listing(self._indices(first, positions), prior))

        return jax.lax.fori_loop(0, partners * math.ceil(len(self.rows) / size), visit, initial)

    def padded(self, capacity: Capacity | None = None, *, size: int | None = None) -> Self:
        names = ("items", "labels", "grades", "order", "rows", "row_alias", "weight_below")
        return self._replace(
            **{name: pad(getattr(self, name), capacity) for name in names},
            row_prior=pad(self.row_prior, capacity, "constant"),
            size=grown(self.size, capacity if size is None else lambda _: size),
        )

    def count(self) -> Float[Array, ""]:
        return self.pair_count

    def reweighted(self, factors: Float[Array, " items"]) -> Self:
        """The source whose prior is this one's times the factors of a pair's items.

        As in `SortedItems`, an item's weight as a partner is rounded up to 2^-30 of their total.
        """
        old = self.weight_of(Span.only(jnp.arange(len(self.order))))
        weights = old * take(factors, self.order)
        units = jnp.ceil(weights / weights.sum() * 2**30).astype(jnp.int32)
        below = jnp.pad(running(jnp.add, jnp.maximum(units, old > 0)), (1, 0))
        source = self._replace(weight_below=below, row_alias=None, label_blind=False)
        first, spans = unpack(self.rows)
        prior = self.row_prior * take(factors, first)
        for span in spans:
            prior *= source.weight_of(span) / self.weight_of(span)
        return source._replace(row_prior=prior / prior.sum())

    def relabelled(self, classes: Int[Array, " items"]) -> Self:
        """What `same_class` or `triplets` would give for these items in other classes.

        The classes may be traced, and those of padding are ignored. The result's shapes and `size`
        follow from the number of items alone, so relabelling it again changes neither.
        """
        if not self.has_classes:
            raise ValueError(
                "only `pairs.same_class` and `pairs.triplets` put their items in classes, so this "
                "source cannot be relabelled"
            )
        if self.weight_below is not None:
            raise ValueError("relabelling would lose the weights; call `reweighted` afterwards")
        require_shape("classes", classes, len(self.labels), "item")
        if not jnp.issubdtype(classes.dtype, jnp.integer):
            raise ValueError(f"classes must be integers; got dtype {classes.dtype}")
        item, last = jnp.arange(len(classes)), self.order.max()  # padding comes after the last
        classes = take(classes, jnp.minimum(item, last)).astype(self.labels.dtype)
        is_valid = self.is_valid & require((classes != classes[0]).any(), ONE_CLASS)
        source = self._replace(labels=classes, is_valid=is_valid)
        return source if self.label_blind else source._sorted_again(self.arity)

    def balanced(self) -> Self:
        """Of a source of classes: what `same_class` would give with `balanced=True`."""
        return self if self.arity == 2 and not self.label_blind else self._sorted_again(2)

    def _sorted_again(self, arity: int) -> Self:
        count, last = len(self.labels), self.order.max()
        item = jnp.arange(count)
        most = self.size if arity == self.arity == 2 else count * (count - 1)
        most = most if arity == 2 else most_triplets(count)
        # Alone in a group, an item of padding has no partner.
        ordered = TracedItems(jnp.where(item > last, item, 0), self.labels, most=most)
        build = ordered.balanced_pairs if arity == 2 else ordered.triplets
        source = build(self.items, self.is_valid, self.labels)
        return cast(Self, source._replace(order=take(source.order, jnp.minimum(item, last))))

    @property
    def has_classes(self) -> bool:
        return self.relation == "same" or self.arity == 3

    def weight_of(self, span: Span) -> Int[Array, "..."]:
        """The total weight of a span's items, in the source's own units."""
        return self._weighed(span).width

    def targets(self, first: Int[Array, "*#pairs"], second: Int[Array, "*#pairs"]) -> Array:
        """The target that each pair has, if it is in the source."""
        a, b = take(self.labels, first), take(self.labels, second)
        match self.relation:
            case "wins":
                target = jnp.ones(jnp.broadcast_shapes(a.shape, b.shape))
            case "higher":
                target = jnp.where(a == b, 0.5, a > b)
            case "same":
                target = a == b
        return target.astype(self.row_prior.dtype)

    def only_rows(self, rows: Int[np.ndarray, " chosen"]) -> Self:
        """On the host: a part of the source to `fold` over, each pair keeping its prior."""
        kept = np.append(rows, 0)  # the spare row keeps the arrays from being empty
        return self._replace(
            rows=pad(np.asarray(self.rows)[kept], None),
            row_prior=pad(np.asarray(self.row_prior)[kept], None),
            row_count=jnp.int32(len(rows)),
        )

    def _row_sizes(self) -> Int[Array, " rows"]:
        if self.arity > 2 and self.size >= 2**36:
            raise ValueError(f"{self.size:,} triplets are too many to visit; use `pairs.sample`")
        sizes = math.prod(span.width for span in unpack(self.rows)[1])
        return jnp.where(jnp.arange(len(self.rows)) < self.row_count, sizes, 0)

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
        first, spans = unpack(take(self.rows, rows))
        for span in spans:
            offset, within = jnp.divmod(offset, span.width)
            position = span.at(within)
            prior *= self.weight_of(Span.only(position)) / self.weight_of(span)
            positions.append(position)
        return self._listing(self._indices(first, positions), prior)

    def _weighed(self, span: Span) -> Span:
        """The span measured in units of weight, where each item is as wide as it is heavy."""
        totals = self.weight_below
        return span if totals is None else Span(*(take(totals, edge) for edge in span))

    def _indices(self, first: Int[Array, " pairs"], positions: list[Array]) -> Example:
        items = (first, *(take(self.order, position) for position in positions))
        return Example(items, self.targets(*items[:2]))


def starting_at(source: Pairs, item: int) -> Pairs:
    """On the host: a part to `fold` over that holds every pair whose first item is `item`."""
    if not isinstance(source, Spanned):
        return source
    return source.only_rows(np.flatnonzero(np.asarray(source.rows)[: source.row_count, 0] == item))


class SortedItems:
    """On the host: the items of positive weight, sorted by group and then by label."""

    def __init__(
        self,
        groups: Int[np.ndarray, " items"],
        labels: Int[np.ndarray, " items"],
        weights: Float[np.ndarray, " items"] | None = None,
    ) -> None:
        keys = groups * (labels.max() + 1) + labels
        # NumPy sorts narrow integers in linear time.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        self.order = order if weights is None else order[weights[order] > 0]
        self.groups = groups[self.order]
        self.position = np.arange(len(self.order))
        self.group_start, self.group_stop = _run_edges(self.groups)
        self.label_start, self.label_stop = _run_edges(keys[self.order])
        self.is_weighted = weights is not None
        units = np.ones(len(self.order))
        if weights is not None:
            units = np.ceil(weights[self.order] * 2**30)
        self.weight_below = np.concatenate([[0], np.cumsum(units)])

    def others_in_group(self) -> Span:
        return Span(self.group_start, self.position, self.position + 1, self.group_stop)

    def lower_labels(self) -> Span:
        return Span(self.group_start, self.label_start, self.label_start, self.label_start)

    def same_label(self) -> Span:
        return Span(self.label_start, self.position, self.position + 1, self.label_stop)

    def other_labels(self) -> Span:
        return Span(self.group_start, self.label_start, self.label_stop, self.group_stop)

    def balanced_pairs(self, items: PyTree, is_valid: Flag, labels: Codes) -> Spanned:
        """All the pairs, with half of the prior on those that share a label."""
        halves = zip(self.same_label(), self.other_labels(), strict=True)
        span = Span(*(namespace(*edges).concatenate(edges) for edges in halves))
        strata = np.repeat([0, 1], len(self.order))
        return self.pairs(
            items, is_valid, labels, (span,), relation="same", if_empty=ONE_CLASS, strata=strata
        )

    def triplets(self, items: PyTree, is_valid: Flag, labels: Codes) -> Spanned:
        spans = (self.same_label(), self.other_labels())
        if_empty = "there is no comparable pair: no class holds two items"
        return self.pairs(items, is_valid, labels, spans, relation="wins", if_empty=if_empty)

    def pairs(
        self,
        items: PyTree,
        is_valid: Flag,
        labels: Real[ArrayLike, " items"],
        spans: tuple[Span, ...],
        *,
        relation: Relation,
        if_empty: str,
        strata: Codes | None = None,
        label_blind: bool = False,
    ) -> Spanned:
        """Join each item to its spans, which may run through the items more than once.

        A pair's prior is the product of its items' weights, scaled so that strata weigh the same.
        """
        sizes = np.prod([span.width for span in spans], axis=0)
        rows = np.flatnonzero(sizes)
        if not len(rows):
            raise ValueError(if_empty)
        position = rows % len(self.order)
        spans = jax.tree.map(lambda edge: edge[rows], spans)
        prior = np.diff(self.weight_below)[position]
        for span in spans:
            prior *= Span(*(self.weight_below[edge] for edge in span)).width
        if strata is not None:
            prior /= np.bincount(strata[rows], prior)[strata[rows]]
        weight_below = self.weight_below if self.is_weighted else None
        packed = np.stack(jax.tree.leaves((self.order[position], spans)), axis=1, dtype=np.int32)
        order, packed, row_count, weight_below = jax.tree.map(
            lambda whole: on_device(np.asarray(whole, np.int32)),
            (self.order, packed, len(rows), weight_below),
        )
        return Spanned(
            items=items,
            is_valid=on_device(as_array(is_valid)),
            labels=on_device(labels),
            order=order,
            rows=packed,
            row_prior=on_device(as_float(prior / prior.sum())),
            row_alias=Alias.of(prior),
            row_count=row_count,
            pair_count=on_device(as_float(sizes.sum(dtype=float))),
            weight_below=weight_below,
            relation=relation,
            size=int(sizes.sum(dtype=object if len(spans) > 1 else None)),  # n³ overflows
            label_blind=label_blind,
        )


class TracedItems(SortedItems):
    """`SortedItems` in JAX, with shapes that do not depend on the labels.

    Its sources have the host's pairs in the host's order, and then padding up to `most` pairs.
    """

    def __init__(
        self,
        groups: Codes,
        labels: Codes,
        weights: Float[np.ndarray, " items"] | None = None,
        *,
        most: int,
    ) -> None:
        kept = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
        keys = (jnp.asarray(groups[kept]), jnp.asarray(labels[kept]), jnp.asarray(kept, jnp.int32))
        self.groups, labels, self.order = jax.lax.sort(keys, num_keys=3)
        self.position = np.arange(len(kept))
        is_new_group = jnp.diff(self.groups) != 0
        self.group_start, self.group_stop = _traced_edges(is_new_group)
        self.label_start, self.label_stop = _traced_edges(is_new_group | (jnp.diff(labels) != 0))
        self.is_weighted, self.most = weights is not None, most
        self.weight_below = jnp.arange(len(kept) + 1, dtype=jnp.int32)
        if weights is not None:
            units = take(on_device(np.ceil(weights * 2**30).astype(np.int32)), self.order)
            self.weight_below = jnp.pad(running(jnp.add, units), (1, 0))

    def pairs(
        self,
        items: PyTree,
        is_valid: Flag,
        labels: Real[ArrayLike, " items"],
        spans: tuple[Span, ...],
        *,
        relation: Relation,
        if_empty: str,
        strata: Codes | None = None,
        label_blind: bool = False,
    ) -> Spanned:
        def sizes_of(spans: Iterable[Span]) -> Float[Array, " rows"]:
            return jnp.stack([span.width for span in spans], dtype=float).prod(axis=0)

        require(self.most > 0, if_empty)
        has_pairs = require(sizes_of(spans).any(), if_empty)
        # A source that failed gets stand-in partners, so that its indices are still in range.
        spans = tuple(select(jnp.asarray(has_pairs), span, Span.only(0)) for span in spans)
        sizes = sizes_of(spans)
        position = np.arange(len(sizes)) % len(self.order)
        weighed = (Span(*(take(self.weight_below, edge) for edge in span)) for span in spans)
        prior = jnp.diff(self.weight_below)[position] * sizes_of(weighed)
        if strata is not None:
            prior = _shares_within(prior, strata)

        # The rows that have pairs come first, and the last of them is repeated as padding.
        row_count, slots = jnp.count_nonzero(sizes).astype(jnp.int32), jnp.arange(len(sizes))
        rows = take(jnp.argsort(sizes == 0), jnp.minimum(slots, row_count - 1))
        prior = jnp.where(slots < row_count, take(prior, rows), 0)
        packed = jnp.stack(jax.tree.leaves((self.order[position], spans)), axis=1, dtype=jnp.int32)
        return Spanned(
            items=items,
            is_valid=jnp.asarray(is_valid & has_pairs),
            labels=jnp.asarray(labels),
            order=self.order,
            rows=take(packed, rows),
            row_prior=prior / prior.sum(),
            row_alias=None,
            row_count=row_count,
            pair_count=sizes.sum(),
            weight_below=self.weight_below if self.is_weighted else None,
            relation=relation,
            size=self.most,
            label_blind=label_blind,
        )


def sort_items(
    groups: Codes, labels: Codes, weights: Float[np.ndarray, " items"] | None = None, *, most: int
) -> SortedItems:
    """On the host unless the labels are traced. Any labels give at most `most` pairs."""
    if is_traced(labels):
        return TracedItems(groups, labels, weights, most=most)
    return SortedItems(np.asarray(groups), np.asarray(labels), weights)


def most_triplets(count: int) -> int:
    """An anchor in a class of m has (m - 1)·(n - m) triplets, which is at most (n - 1)²/4."""
    return count * ((count - 1) ** 2 // 4)


def _shares_within(values: Float[Array, " rows"], strata: Codes) -> Float[Array, " rows"]:
    """Each value over its stratum's total; 0 in a stratum that has none."""

    def totals(terms: Array) -> Array:
        return take(jax.ops.segment_sum(terms, strata, len(values)), jnp.asarray(strata))

    # Added one by one in float32, a million terms can be 1% off. Whole units add exactly.
    units = values / jnp.where(values > 0, totals(values), 1) * 2**29
    whole = jnp.round(units)
    return units / jnp.maximum(totals(whole.astype(jnp.int32)) + totals(units - whole), 1)


def _traced_edges(changes: Bool[Array, " gaps"]) -> tuple[Array, Array]:
    """`_run_edges`, given whether each entry differs from the next."""
    count = len(changes) + 1
    between = jnp.arange(1, count, dtype=jnp.int32)
    starts = jnp.pad(jnp.where(changes, between, 0), (1, 0))
    stops = jnp.pad(jnp.where(changes, between, count), (0, 1), constant_values=count)
    return running(jnp.maximum, starts), running(jnp.minimum, stops[::-1])[::-1]


def _run_edges(keys: Int[np.ndarray, " items"]) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of sorted codes, where its run of equal keys starts and stops."""
    edges = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
    return np.repeat(edges[:-1], np.diff(edges)), np.repeat(edges[1:], np.diff(edges))
