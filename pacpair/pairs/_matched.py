"""Queries matched to documents: the only pairs given are positive, and the rest are negatives."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree, UInt32

from pacpair._core.arrays import is_on_host, length, map_rows, take, take_rows
from pacpair._core.checks import require
from pacpair._core.hashes import Word, checksum, mixed
from pacpair.pairs._inputs import read_rows
from pacpair.pairs._source import Capacity, Pairs, pad
from pacpair.pairs._spans import SortedItems, Spanned


class Match(NamedTuple):
    """An item of a `matched` source, or its embedding. Its negatives, if any, are stacked."""

    query: PyTree
    document: PyTree
    negatives: PyTree = None

    def documents(self) -> PyTree:
        """Of a batch: every row's document, and then all the negatives."""
        if self.negatives is None:
            return self.document

        def join(own: Array, others: Array) -> Array:
            return jnp.concatenate([own, others.reshape(-1, *own.shape[1:])])

        return jax.tree.map(join, self.document, self.negatives)

    def with_documents(self, documents: PyTree) -> "Match":
        """The inverse of `documents`, for what was made of them."""
        if self.negatives is None:
            return Match(self.query, documents)
        count = length(self.query)
        own = jax.tree.map(lambda leaf: leaf[:count], documents)
        rest = jax.tree.map(lambda a: a[count:].reshape(count, -1, *a.shape[1:]), documents)
        return Match(self.query, own, rest)


class Matched(Spanned):
    """Each item is a row, and the pair (i, j) says that query i prefers its document to j's.

    Attributes:
        ids: a hash of each query, document and negative, which copies share.
        links: a hash of each row's query with its document, sorted.
    """

    ids: Match
    links: UInt32[Array, " links"]

    @property
    def items_per_row(self) -> int:
        return 2 + (0 if self.ids.negatives is None else self.ids.negatives.shape[1])

    def is_right(self, rows: Int[Array, " batch"]) -> Bool[Array, "batch documents"]:
        """Whether any row of the source matches each of these queries to each of `documents()`."""
        ids = take_rows(self.ids, rows)
        return self.is_linked(ids.query[:, None], ids.documents()[None, :])

    def is_copy(self, rows: Int[Array, " batch"]) -> Bool[Array, "batch documents"]:
        """Whether each of these queries is the same item as each of `documents()`."""
        ids = take_rows(self.ids, rows)
        return ids.query[:, None] == ids.documents()[None, :]

    def is_linked(
        self, query: UInt32[Array, "*#pairs"], document: UInt32[Array, "*#pairs"]
    ) -> Array:
        link = _link(query, document)
        place = jnp.minimum(jnp.searchsorted(self.links, link), len(self.links) - 1)
        return take(self.links, place) == link

    def targets(self, first: Int[Array, "*#pairs"], second: Int[Array, "*#pairs"]) -> Array:
        is_tie = self.is_linked(take(self.ids.query, first), take(self.ids.document, second))
        return jnp.where(is_tie, 0.5, 1).astype(self.row_prior.dtype)

    def padded(self, capacity: Capacity | None = None, *, size: int | None = None) -> Self:
        ids, links = pad((self.ids, self.links), capacity)
        return super().padded(capacity, size=size)._replace(ids=ids, links=links)


def matched(queries: PyTree, documents: PyTree, *, negatives: PyTree = None) -> Pairs:
    """Row i of `queries` matches row i of `documents`. Every argument may be traced.

    Train it with a `losses.BatchLoss` and `batch_items`, which counts queries, documents and
    negatives. A query's negatives are the other documents of its batch, but never a copy of one
    that any row matches it to. So a query with several right documents takes a row for each.
    With one tower, a copy of the query itself is no negative either. Copies are found by a 32-bit
    hash of their exact values.

    Args:
        queries, documents: arrays or pytrees with a row for each pair. The two may differ in shape,
            and then need the two towers of `models.Cosine`.
        negatives: hard negatives, of shape (pairs, k, ...). Unless they are `on_host`, one for each
            pair may be shaped as `documents`. Fill a row's spare places with its own document.

    >>> matched(np.eye(3), np.eye(3, 5)).size  # each query, with each other row's document
    6
    """
    queries, has_queries = read_rows("queries", queries)
    documents, has_documents = read_rows("documents", documents)
    count, is_valid = length(queries), has_queries & has_documents
    if length(documents) != count:
        raise ValueError(f"there are {count} queries for {length(documents)} documents")
    if negatives is not None:
        negatives, has_negatives = read_rows("negatives", negatives)
        negatives, is_valid = _stacked(negatives, documents), is_valid & has_negatives
    items = Match(queries, documents, negatives)
    ids, links, has_choice = _identify(items)
    is_valid &= require(has_choice, "there is no negative: every query matches every document")
    ordered = SortedItems(*np.zeros((2, count), np.int64))
    source = ordered.pairs(
        items,
        is_valid,
        np.arange(count, dtype=np.int32),
        (ordered.others_in_group(),),
        relation="wins",
        if_empty="matched needs at least two pairs",
    )
    return Matched(**vars(source), ids=ids, links=links)


def _stacked(negatives: PyTree, documents: PyTree) -> PyTree:
    """With shape (pairs, k, ...)."""
    given, wanted = (
        jax.eval_shape(lambda tree: take_rows(tree, jnp.int32(0)), each)
        for each in (negatives, documents)
    )
    shapes, like = ([leaf.shape for leaf in jax.tree.leaves(row)] for row in (given, wanted))
    if length(negatives) == length(documents) and (
        jax.tree.structure(given) == jax.tree.structure(wanted)
    ):
        if shapes == like:
            if any(map(is_on_host, jax.tree.leaves(negatives, is_leaf=is_on_host))):
                raise ValueError(
                    "negatives on the host need a second axis even if each pair has just one; "
                    "give on_host(negatives[:, None])"
                )
            return jax.tree.map(lambda leaf: leaf[:, None], negatives)
        if shapes[0] and shapes[0][0] and shapes == [shapes[0][:1] + shape for shape in like]:
            return negatives
    raise ValueError(
        f"negatives must hold k documents of shape {like} for each of {length(documents)} pairs, "
        f"along a second axis; got {length(negatives)} rows of shape {shapes}"
    )


@eqx.filter_jit
def _identify(items: Match) -> tuple[Match, UInt32[Array, " links"], Bool[Array, ""]]:
    """`Matched.ids` and `links`, and whether some query does not match some document."""

    def of_row(row: Match) -> Match:
        negatives = None if row.negatives is None else jax.vmap(_id)(row.negatives)
        return Match(_id(row.query), _id(row.document), negatives)

    def distinct(words: UInt32[Array, " words"]) -> Array:
        return 1.0 + jnp.count_nonzero(jnp.diff(jnp.sort(words)))

    ids = map_rows(of_row, items)
    links = jnp.sort(_link(ids.query, ids.document))
    return ids, links, distinct(links) < distinct(ids.query) * distinct(ids.documents())


def _id(item: PyTree) -> Word:
    # Equal numbers may differ in their bits: by the sign of a zero, or by their type.
    def canonical(leaf: Array) -> Array:
        return jnp.where(leaf == 0, 0, leaf) if eqx.is_inexact_array(leaf) else leaf.astype(int)

    return checksum(jax.tree.map(canonical, item))


def _link(query: UInt32[Array, "*#pairs"], document: UInt32[Array, "*#pairs"]) -> Array:
    return mixed(query) ^ document
