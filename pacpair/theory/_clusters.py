"""Clusters of rows that are alike, such as one patient's, which stand in for independent items.

Clusters weigh the same, and a cluster's n rows weigh 1/n each.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pacpair._core.checks import require
from pacpair._core.labels import read_codes
from pacpair.metrics import weighted_misrankings

Codes = Int[np.ndarray, " items"]
PerItem = Float[np.ndarray, " items"]


def read_clusters(clusters: Any, count: int, groups: Codes | None = None) -> Codes | None:
    """The cluster of each item or, given `groups`, of each group. None if each is its own."""
    if clusters is None:
        return None
    codes = read_codes("clusters", clusters, count)
    if groups is not None:
        of_items, codes = codes, np.zeros(groups.max() + 1, codes.dtype)
        codes[groups] = of_items
        require(codes[groups] == of_items, "each group must lie within one cluster")
    return None if codes.max() + 1 == len(codes) else codes


def cluster_means(values: PerItem, clusters: Codes | None) -> Float[np.ndarray, " clusters"]:
    """Each cluster's mean, without its NaNs. A cluster with nothing else is left out."""
    is_known = ~np.isnan(values)
    if clusters is None:
        return values[is_known]
    sizes = np.bincount(clusters[is_known])
    return np.bincount(clusters[is_known], values[is_known])[sizes > 0] / sizes[sizes > 0]


def against_others(ranks: Codes, grades: Codes, clusters: Codes) -> Float[np.ndarray, "2 clusters"]:
    """Σ_j e_ij and Σ_j a_ij for each cluster i, over the other clusters j.

    Of the pairs between the rows of i and those of j, a_ij is the share that are comparable, and
    e_ij the share that are misranked.
    """
    weights = 1 / np.bincount(clusters)[clusters]
    everyone, own = (
        weighted_misrankings(ranks, grades, groups, weights) for groups in (0 * clusters, clusters)
    )
    return np.array([np.bincount(clusters, weights * each) for each in everyone - own]).clip(0)


def between(
    ranks: Codes, grades: Codes, clusters: Codes, first: np.ndarray, second: np.ndarray
) -> Float[np.ndarray, "2 ..."]:
    """e_ij and a_ij, for the clusters i in `first` and j in `second`, which are broadcast.

    Each pair of clusters becomes a group of rows, whose pairs are counted by sorting.
    """
    first, second = np.broadcast_arrays(first, second)
    sides, sizes = np.concatenate([first.ravel(), second.ravel()]), np.bincount(clusters)
    side = np.arange(len(sides)).repeat(sizes[sides])
    within = np.arange(len(side)) - np.searchsorted(side, side)
    rows = np.argsort(clusters)[(np.cumsum(sizes) - sizes)[sides[side]] + within]
    is_second, pair = np.divmod(side, first.size)
    counts = weighted_misrankings(ranks[rows], grades[rows], pair, 1.0 * is_second)
    totals = np.array([np.bincount(pair, each * (1 - is_second)) for each in counts])
    return totals.reshape(2, *first.shape) / (sizes[first] * sizes[second])
