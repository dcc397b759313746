"""How well an embedding's nearest neighbours answer a query.

One code serves known arrays, in NumPy and 64 bits, and traced ones. It imports JAX only for those.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Real, Shaped

from pacpair._core.checks import (
    Flag,
    as_array,
    is_traced,
    namespace,
    require,
    require_count,
    require_shape,
)
from pacpair._core.labels import ArrayLike, as_ids, read_codes, require_known
from pacpair.metrics._ranks import Ids

if TYPE_CHECKING:
    from jaxtyping import Array
else:
    Array = Any  # jaxtyping's would import JAX

Embeddings = Real[ArrayLike, "items dimensions"]
Gallery = Real[ArrayLike, "gallery dimensions"]
# Known or traced. A hit is a neighbour that answers the query; one left out is infinitely far.
Distances = Float[Array, "block gallery"]
Hits = Bool[Array, "block gallery"]
ByQuery = Float[Array, " block"]
Measured = Any  # a float, or an array if traced or with `mean=False`

_BLOCK = 2**17  # distances held at once, or one query's if those are more
_TRACED_BLOCK = 2**20


def map_at_r(
    embeddings: Embeddings,
    labels: Ids,
    *,
    gallery: Gallery | None = None,
    gallery_labels: Ids | None = None,
    clusters: Ids | None = None,
    gallery_clusters: Ids | None = None,
    mean: bool = True,
) -> Measured:
    """Musgrave et al.'s MAP@R: each item is a query against all others, by Euclidean distance.

    With R the number of neighbours in the query's class, it is the mean over queries of

        (1/R)·Σ_{i ≤ R} precision@i·[neighbour i is of the class].

    Queries with R = 0 are skipped. Tied distances give the expectation over their random orders,
    so the row order does not matter. Under `jit`, input that would otherwise raise gives NaN.

    Args:
        labels: each item's class, of any hashable type unless traced.
        gallery, gallery_labels: search these items, not the other queries.
        clusters: an id per item, such as its video or camera. Neighbours from the query's own
            cluster are left out. With a gallery, give `gallery_clusters` too.
        mean: if False, return each query's value, with NaN for those that are skipped.

    >>> map_at_r([[0], [1], [3], [7]], ["a", "a", "b", "b"])
    0.75
    """
    search = _read(embeddings, labels, gallery, gallery_labels, clusters, gallery_clusters)
    return search.measure(partial(_average_precision, depth=search.most_hits), mean)


def recall_at_k(
    embeddings: Embeddings,
    labels: Ids,
    k: int = 1,
    *,
    gallery: Gallery | None = None,
    gallery_labels: Ids | None = None,
    clusters: Ids | None = None,
    gallery_clusters: Ids | None = None,
    mean: bool = True,
) -> Measured:
    """The share of queries with an item of their class among their k nearest neighbours.

    Queries, distances, ties and the other arguments are as in `map_at_r`.

    >>> [recall_at_k([[0], [1], [3], [7]], ["a", "a", "b", "b"], k) for k in (1, 3)]
    [0.75, 1.0]
    """
    require_count("k", k)
    search = _read(embeddings, labels, gallery, gallery_labels, clusters, gallery_clusters)
    return search.measure(partial(_recall, k=k), mean)


def reciprocal_rank(
    queries: Embeddings,
    documents: Gallery,
    *,
    answers: Int[ArrayLike, " items"] | None = None,
    mean: bool = True,
) -> Measured:
    """The mean of 1/(the rank of a query's document among all the documents), by cosine.

    Row i of `documents` answers row i of `queries`. Documents that tie are in random order, so a
    collapsed embedding scores as chance. A copy of the right document is such a tie, since
    embeddings cannot tell a copy from a collapse: list each document once, and give `answers`.

    Args:
        answers: for each query, the row of its document. Queries may then share a document, and
            documents may have no query.
        mean: if False, return each query's value.

    >>> reciprocal_rank([[1, 0], [1, 0.5]], [[1, 0], [0, 1]])
    0.75
    """
    queries, documents, is_valid = _read_sides("queries", queries, "documents", documents)
    if answers is None and len(queries) != len(documents):
        raise ValueError(
            f"there are {len(queries)} queries and {len(documents)} documents; give one document "
            "for each query, or the row of each query's document as `answers`"
        )
    rows = as_array(np.arange(len(queries)) if answers is None else answers)
    require_shape("answers", rows, len(queries), "query")
    is_row = rows.dtype.kind in "iu" and (rows >= 0) & (rows < len(documents))
    is_valid &= require(is_row, "answers must be whole numbers that index the documents")
    search = _Search(
        queries=_Side(_unit(queries), rows),
        gallery=_Side(_unit(documents), np.arange(len(documents))),
        distances=_cosine_distances,
        most_hits=1,
        is_valid=is_valid,
    )
    return search.measure(_reciprocal_rank, mean)


def _average_precision(distances: Distances, is_hit: Hits, depth: int) -> ByQuery:
    """Summed over the first `depth` ranks, each with the tie that covers it."""
    xp = namespace(distances)
    # Distances sort as their bits do, and the sign's bit is free to carry the hit. Sorting one
    # array of integers is four times as fast as sorting two arrays together.
    bits = distances.view(f"uint{8 * distances.dtype.itemsize}")
    keys = (bits << 1) | is_hit
    keys = np.sort(keys) if xp is np else xp.sort(keys, stable=False)
    ascending, ranks = keys[:, :depth] >> 1, xp.arange(depth)[None]
    is_edge = xp.pad(xp.diff(ascending) > 0, ((0, 0), (1, 1)), constant_values=True)
    start = _running_max(xp.where(is_edge[:, :-1], ranks, 0))
    stop = depth - _running_max(xp.where(is_edge[:, :0:-1], ranks, 0))[:, ::-1]
    hits_before = xp.pad((keys[:, :depth] & 1).astype(int).cumsum(axis=1), ((0, 0), (1, 0)))
    earlier, through = (xp.take_along_axis(hits_before, edge, axis=1) for edge in (start, stop))
    # The last tie may reach past `depth`, so it is counted in the whole gallery.
    in_last = bits == ascending[:, -1:]
    size = xp.where(stop == depth, in_last.sum(axis=1)[:, None], stop - start)
    hits = xp.where(stop == depth, (in_last & is_hit).sum(axis=1)[:, None], through - earlier)
    # Given a hit at this rank, the tie's other hits are spread evenly over its other places.
    hits_in_tie = 1 + (ranks - start) * ((hits - 1) / xp.maximum(size - 1, 1))
    terms = hits / size * (earlier + hits_in_tie) / (ranks + 1)
    r = is_hit.sum(axis=1)
    return xp.sum(terms * (ranks < r[:, None]), axis=1) / xp.maximum(r, 1)


def _running_max(values: Int[Array, "block ranks"]) -> Int[Array, "block ranks"]:
    if not is_traced(values):
        return np.maximum.accumulate(values, axis=1)  # pyright: ignore[reportReturnType]
    import jax

    return jax.lax.cummax(values, axis=1)


def _recall(distances: Distances, is_hit: Hits, k: int) -> ByQuery:
    xp = namespace(distances)
    nearer, size, hits = _tie_of_first_hit(distances, is_hit)
    places = xp.arange(min(k, distances.shape[1]))[None]
    # After misses alone, all of the tie's hits lie in the places that it has left.
    miss = xp.maximum(1 - hits / xp.maximum(size - places, 1), 0)
    return 1 - xp.where(nearer + places <= places[:, -1:], miss, 1).prod(axis=1)


def _reciprocal_rank(distances: Distances, is_hit: Hits) -> ByQuery:
    """The one hit is as likely at each rank of its tie."""
    xp = namespace(distances)
    nearer, size, _ = _tie_of_first_hit(distances, is_hit)
    ranks = xp.arange(1, distances.shape[1] + 1)[None]
    return xp.where((nearer < ranks) & (ranks <= nearer + size), 1 / ranks, 0).sum(1) / size[:, 0]


def _tie_of_first_hit(distances: Distances, is_hit: Hits) -> list[Int[Array, "block 1"]]:
    """How many neighbours are nearer than the nearest hit, as near, and hits that are as near."""
    first = namespace(distances).where(is_hit, distances, np.inf).min(axis=1, keepdims=True)
    masks = (distances < first, distances == first, (distances == first) & is_hit)
    return [mask.sum(axis=1, keepdims=True) for mask in masks]


def _squared_distances(
    queries: Float[Array, "block dimensions"], gallery: Float[Array, "gallery dimensions"]
) -> Distances:
    # From differences: |a|² - 2a·b + |b|² cancels far from the origin, and breaks exact ties.
    if is_traced(queries):
        return ((queries[:, None] - gallery[None]) ** 2).sum(axis=2)
    from scipy.spatial.distance import cdist  # slow to import, and no other metric needs it

    return cdist(queries, gallery, "sqeuclidean")  # pyright: ignore[reportReturnType]


def _cosine_distances(
    queries: Float[Array, "block dimensions"], gallery: Float[Array, "gallery dimensions"]
) -> Distances:
    """2 - 2·cosine, for rows of length one. A row of zeros has cosine 0 with any other."""
    has_angle = queries.any(axis=1)[:, None] & gallery.any(axis=1)[None]
    return namespace(queries).where(has_angle, _squared_distances(queries, gallery), 2)


class _Side(NamedTuple):
    points: Float[Array, "rows dimensions"]
    classes: Shaped[Any, " rows"]
    clusters: Shaped[Any, " rows"] | None = None


class _Search(NamedTuple):
    queries: _Side
    gallery: _Side
    distances: Callable[[Array, Array], Distances]
    most_hits: int  # that any query can have
    is_valid: Flag

    def measure(self, metric: Callable[[Distances, Hits], ByQuery], mean: bool) -> Measured:
        """The metric of each query, or its mean, from a block of queries at a time."""
        xp = namespace(self.queries, self.gallery)
        queries, gallery = self.queries, self.gallery
        if xp is not np:
            import jax

            queries, gallery = jax.tree.map(xp.asarray, (queries, gallery))

        def measure_block(rows: Int[Any, " block"]) -> ByQuery:
            distances = self.distances(queries.points[rows], gallery.points)
            is_hit = queries.classes[rows, None] == gallery.classes[None]
            if queries.clusters is not None and gallery.clusters is not None:
                is_apart = queries.clusters[rows, None] != gallery.clusters[None]
                distances, is_hit = xp.where(is_apart, distances, np.inf), is_hit & is_apart
            return xp.where(is_hit.any(axis=1), metric(distances, is_hit), np.nan)

        count = len(queries.points)
        most = max((_BLOCK if xp is np else _TRACED_BLOCK) // len(gallery.points), 1)
        blocks = math.ceil(count / most)
        # Blocks of one size compile once. Spare places repeat the last query.
        rows = xp.minimum(xp.arange(blocks * math.ceil(count / blocks)), count - 1)
        if xp is np:
            values = np.concatenate([measure_block(each) for each in rows.reshape(blocks, -1)])
        else:
            import jax

            values = jax.lax.map(measure_block, rows.reshape(blocks, -1)).ravel()
        values = xp.where(self.is_valid, values[:count], np.nan)
        require(
            ~xp.isnan(values).all(),
            "no query has anything to retrieve: each class lies within one cluster",
        )
        if not mean:
            return values
        # Sorted, so that not even the rounding depends on the order of the rows.
        return float(np.nanmean(np.sort(values))) if xp is np else xp.nanmean(values)


def _read(
    embeddings: Embeddings,
    labels: Ids,
    gallery: Gallery | None,
    gallery_labels: Ids | None,
    clusters: Ids | None,
    gallery_clusters: Ids | None,
) -> _Search:
    is_separate = gallery is not None
    if is_separate != (gallery_labels is not None):
        raise ValueError("give gallery and gallery_labels together")
    if (is_separate and clusters is not None) != (gallery_clusters is not None):
        raise ValueError(
            "to leave a query's own cluster out of a gallery, give gallery, clusters and "
            "gallery_clusters together"
        )
    points, others, is_valid = _read_sides(
        "embeddings", embeddings, "gallery", gallery if is_separate else embeddings
    )
    counts = len(points), len(others)
    if clusters is None and not is_separate:
        clusters = np.arange(len(points))  # a query is not its own neighbour
    *classes, has_classes = _read_ids("labels", labels, gallery_labels, *counts)
    *units, has_units = (
        (None, None, True)
        if clusters is None
        else _read_ids("clusters", clusters, gallery_clusters, *counts)
    )
    most_hits = len(others)
    if not is_traced(classes):
        sizes = np.bincount(classes[1], minlength=classes[0].max() + 1)
        most_hits = int(sizes[classes[0]].max()) - (not is_separate)
        cause = "no label is among gallery_labels" if is_separate else "no class has two items"
        require(most_hits > 0, f"{cause}, so no query has anything to retrieve")
    scale = _scale(namespace(points, others).maximum(abs(points).max(), abs(others).max()))
    return _Search(
        queries=_Side(points / scale, classes[0], units[0]),
        gallery=_Side(others / scale, classes[1], units[1]),
        distances=_squared_distances,
        most_hits=most_hits,
        is_valid=is_valid & has_classes & has_units,
    )


def _read_ids(
    name: str, ids: Ids, gallery_ids: Ids | None, count: int, gallery_count: int
) -> tuple[Shaped[Any, " items"], Shaped[Any, " gallery"], Flag]:
    """The queries' ids and the gallery's, as numbers that are equal where the ids are."""
    given = {name: (ids, count)}
    if gallery_ids is not None:
        given[f"gallery_{name}"] = (gallery_ids, gallery_count)
    if is_traced((ids, gallery_ids)):
        arrays, is_valid = [], True
        for each, (values, size) in given.items():
            arrays.append(array := as_array(values))  # pyright: ignore[reportArgumentType]
            require_shape(each, array, size, "item")
            require(array.dtype.kind in "biufV", f"{each} must be numbers, beside traced ones")
            is_valid &= require(array == array, f"{each} must not be missing")
        return arrays[0], arrays[-1], is_valid
    codes = [read_codes(each, values, size) for each, (values, size) in given.items()]
    if gallery_ids is None:
        return codes[0], codes[0], True
    # As objects, or NumPy would turn the number 1 into the text "1" beside text.
    both = np.concatenate([as_ids(each).astype(object) for each in (ids, gallery_ids)])
    joint = read_codes(name, both, len(both))
    return joint[:count], joint[count:], True


def _read_sides(
    name: str, queries: Embeddings, gallery_name: str, gallery: Gallery
) -> tuple[Float[Array, "items dimensions"], Float[Array, "gallery dimensions"], Flag]:
    points, is_valid = _read_rows(name, queries)
    others, is_gallery_valid = _read_rows(gallery_name, gallery)
    if points.shape[1] != others.shape[1]:
        raise ValueError(
            f"{name} and {gallery_name} must have the same number of dimensions; "
            f"got {points.shape[1]} and {others.shape[1]}"
        )
    return points, others, is_valid & is_gallery_valid


def _read_rows(name: str, embeddings: Embeddings) -> tuple[Any, Flag]:
    xp = namespace(embeddings)
    try:
        points = np.asarray(embeddings, float, "C") if xp is np else xp.asarray(embeddings, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense array of numbers: {error}") from error
    if points.ndim != 2 or points.size == 0:
        raise ValueError(f"{name} must have shape (items, dimensions); got {points.shape}")
    return points, require(xp.isfinite(points), f"{name} must be finite", points)


def _scale(largest: Float[Any, "*shape"]) -> Float[Any, "*shape"]:
    """The power of two at or below. Dividing by it is exact, and keeps squares in range."""
    # The bits of infinity mask the exponent. JAX's `frexp` and `ldexp` are slow to compile.
    dtype, unsigned = largest.dtype, f"uint{8 * largest.dtype.itemsize}"
    normal = namespace(largest).maximum(largest, np.finfo(dtype).tiny)
    return (normal.view(unsigned) & np.array(np.inf, dtype).view(unsigned)).view(dtype)


def _unit(points: Float[Array, "rows dimensions"]) -> Float[Array, "rows dimensions"]:
    xp = namespace(points)
    points = points / _scale(abs(points).max(axis=1, keepdims=True))
    lengths = xp.linalg.norm(points, axis=1, keepdims=True)
    return points / xp.where(lengths > 0, lengths, 1)


def read_points(embeddings: Embeddings) -> tuple[Float[np.ndarray, "items dimensions"], float]:
    """Known points in a unit near their largest coordinate, and that unit."""
    require_known("embeddings", embeddings)
    points = _read_rows("embeddings", embeddings)[0]
    scale = float(_scale(abs(points).max()))
    return points / scale, scale
