"""How well an embedding's nearest neighbours share a class, on the host."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from pacpair._core.checks import require, require_count
from pacpair._core.labels import ArrayLike, read_codes, require_known
from pacpair.metrics._ranks import Codes, Ids

Embeddings = Real[ArrayLike, "items dimensions"]
Points = Float[np.ndarray, "items dimensions"]
ByRank = Int[np.ndarray, "queries ranks"]

_BLOCK = 2**17  # distances held at once, or one query's if those are more


def map_at_r(embeddings: Embeddings, labels: Ids) -> float:
    """Musgrave et al.'s MAP@R: each item is a query against all others, by Euclidean distance.

    With R the number of others in the query's class, it is the mean over queries of

        (1/R)·Σ_{i ≤ R} precision@i·[neighbour i is of the class].

    Queries alone in their class are skipped. Tied distances give the expectation over their
    random orders, so the row order does not matter. `labels` may be of any hashable type.

    >>> map_at_r([[0], [1], [3], [7]], ["a", "a", "b", "b"])
    0.75
    """
    points, classes, class_mates = _read(embeddings, labels)
    ranks = np.arange(1, class_mates.max() + 1)[None]
    values = []
    for queries, ties in _neighbours(points, classes, np.flatnonzero(class_mates), ranks.size):
        # Given a hit at this rank, the tie's other hits are spread evenly over its other places.
        hits_in_tie = 1 + ties.place * (ties.hits - 1) / np.maximum(ties.size - 1, 1)
        terms = ties.hits / ties.size * (ties.earlier_hits + hits_in_tie) / ranks
        r = class_mates[queries]
        values.extend(np.sum(terms * (ranks <= r[:, None]), axis=1) / r)
    return math.fsum(values) / len(values)


def recall_at_k(embeddings: Embeddings, labels: Ids, k: int = 1) -> float:
    """The share of queries with an item of their class among their k nearest neighbours.

    Queries, distances, ties and labels are as in `map_at_r`.

    >>> [recall_at_k([[0], [1], [3], [7]], ["a", "a", "b", "b"], k) for k in (1, 3)]
    [0.75, 1.0]
    """
    require_count("k", k)
    points, classes, class_mates = _read(embeddings, labels)
    depth = min(k, len(points) - 1)
    values = []
    for _, ties in _neighbours(points, classes, np.flatnonzero(class_mates), depth):
        # After misses alone, all of a tie's hits lie in the places that it has left.
        miss = np.maximum(1 - ties.hits / (ties.size - ties.place), 0)
        values.extend(1 - miss.prod(axis=1))
    return math.fsum(values) / len(values)


class _Ties(NamedTuple):
    """For each rank, the tie that covers it: all the neighbours at that same distance.

    A hit is a neighbour of the query's class.
    """

    size: ByRank
    hits: ByRank
    earlier_hits: ByRank  # strictly nearer than the tie
    place: ByRank  # of the rank within its tie, from 0


def _neighbours(
    points: Points,
    classes: Codes,
    queries: Int[np.ndarray, " queries"],
    depth: int,
) -> Iterator[tuple[Int[np.ndarray, " block"], _Ties]]:
    """Blocks of queries, each with the ties at its first `depth` ranks."""
    from scipy.spatial.distance import cdist  # slow to import, and no other metric needs it

    rows = max(_BLOCK // len(points), 1)
    for block in np.split(queries, range(rows, len(queries), rows)):
        # From differences: |a|² - 2a·b + |b|² cancels far from the origin, and breaks exact ties.
        distances = cdist(points[block], points, "sqeuclidean")
        distances[np.arange(len(block)), block] = np.inf
        yield block, _ties(distances, classes[block, None] == classes[None], depth)


def _ties(
    distances: Float[np.ndarray, "queries items"],
    is_hit: Bool[np.ndarray, "queries items"],
    depth: int,
) -> _Ties:
    rows, ranks = np.ogrid[: len(distances), :depth]
    nearest = np.argpartition(distances, depth - 1)[:, :depth]
    nearest = nearest[rows, np.argsort(distances[rows, nearest])]
    ascending = distances[rows, nearest]
    is_edge = np.diff(ascending, prepend=-np.inf, append=np.inf) > 0
    start = np.maximum.accumulate(np.where(is_edge[:, :-1], ranks, 0), axis=1)
    stop = np.minimum.accumulate(np.where(is_edge[:, 1:], ranks + 1, depth)[:, ::-1], axis=1)
    stop = stop[:, ::-1]
    hits_before = np.pad(is_hit[rows, nearest].cumsum(axis=1), ((0, 0), (1, 0)))
    earlier_hits = hits_before[rows, start]
    # The last tie may reach past `depth`, so it is counted among all the items.
    in_last = distances == ascending[:, -1:]
    last_size, last_hits = (m.sum(axis=1, keepdims=True) for m in (in_last, in_last & is_hit))
    return _Ties(
        size=np.where(stop == depth, last_size, stop - start),
        hits=np.where(stop == depth, last_hits, hits_before[rows, stop] - earlier_hits),
        earlier_hits=earlier_hits,
        place=ranks - start,
    )


def _read(embeddings: Embeddings, labels: Ids) -> tuple[Points, Codes, Codes]:
    """The points, each one's class, and the number of others in that class."""
    points = read_points(embeddings)[0]
    classes = read_codes("labels", labels, len(points))
    class_mates = np.bincount(classes)[classes] - 1
    if not class_mates.any():
        raise ValueError("no class has two items, so no query has anything to retrieve")
    return points, classes, class_mates


def read_points(embeddings: Embeddings) -> tuple[Points, float]:
    """The points in a unit near their largest coordinate, and that unit."""
    require_known("embeddings", embeddings)
    try:
        points = np.asarray(embeddings, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"embeddings must be a dense array of numbers: {error}") from error
    if points.ndim != 2 or points.size == 0:
        raise ValueError(f"embeddings must have shape (items, dimensions); got {points.shape}")
    require(np.isfinite(points), "embeddings must be finite", points)
    # Scaling by a power of two is exact, and keeps the squares from overflowing or vanishing.
    exponent = int(np.frexp(abs(points).max())[1]) - 1
    return np.ldexp(points, -exponent, order="C"), math.ldexp(1, exponent)
