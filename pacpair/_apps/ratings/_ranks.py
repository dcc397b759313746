"""What follows from the ratings' covariance: ranks, who is ahead, and what to compare next."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse.csgraph import laplacian
from scipy.special import expit

from pacpair._apps.ratings._covariance import Covariance
from pacpair._apps.ratings._votes import PerItem
from pacpair._apps.selection import defaults

Ranks = Int[np.ndarray, " items"]
Groups = Int[np.ndarray, " items"]
ByPair = Bool[np.ndarray, "items items"]

_EQUAL = 1e-7  # in log-odds: well above the solver's error


def ranks(ratings: PerItem) -> Ranks:
    """1 + the number of better items, so equal ratings share a rank.

    >>> ranks(np.array([0.5, 2.0, 0.5 + 1e-12, -1.0])).tolist()
    [2, 1, 2, 4]
    """
    return 1 + len(ratings) - np.searchsorted(np.sort(ratings), ratings + _EQUAL)


def gap_variances(covariance: Covariance) -> Covariance:
    """The variance of each r_a - r_b."""
    variances = covariance.diagonal()
    return np.maximum(variances[:, None] + variances - 2 * covariance, 0)


def rank_ranges(
    ratings: PerItem, covariance: Covariance, is_ordered: ByPair, critical: float
) -> tuple[Ranks, Ranks]:
    """Each item's best and worst rank, given the gaps that exceed `critical` standard errors."""
    gaps = ratings[:, None] - ratings
    is_ahead = is_ordered & (gaps > critical * np.sqrt(gap_variances(covariance)) + _EQUAL)
    return 1 + is_ahead.sum(axis=0), len(ratings) - is_ahead.sum(axis=1)


def next_pairs(
    ratings: PerItem,
    covariance: Covariance,
    groups: Groups,
    dispersion: float,
    critical: float,
    count: int,
) -> tuple[Int[np.ndarray, "count 2"], Float[np.ndarray, " count"]]:
    """Greedy L-optimal design: the pairs, and the share of the open variance that each removes.

    A gap is open if it is within `critical` standard errors; if none is, all count as open. The
    open variance is the sum over items of their open gaps' mean variance, tr(W·S) for the
    covariance S. With x = e_a - e_b and h = p·(1 - p)/φ, one vote lowers it by
    h·xᵀSWSx/(1 + h·xᵀSx). Each choice then updates S, as if that vote had been cast.
    """
    covariance = covariance + defaults.LEVEL_VARIANCE * (groups[:, None] == groups)
    covariance -= covariance.mean(axis=0)
    covariance -= covariance.mean(axis=1, keepdims=True)
    gaps, is_rival = ratings[:, None] - ratings, ~np.eye(len(ratings), dtype=bool)
    is_open = is_rival & (gaps**2 <= critical**2 * gap_variances(covariance))
    is_open = is_open if is_open.any() else is_rival
    shares = is_open / np.maximum(is_open.sum(axis=1), 1)
    weights = laplacian(shares + shares.T)
    square, total = covariance @ weights @ covariance, np.sum(weights * covariance)
    information = np.triu(expit(gaps) * expit(-gaps) / dispersion, 1)
    pairs, gains = np.zeros((count, 2), int), np.zeros(count)
    for k in range(count):
        rates = information / (1 + information * gap_variances(covariance))
        scores = rates * gap_variances(square)
        # The first of equals, so that rounding does not choose.
        a, b = pairs[k] = divmod(np.argmax(scores >= (1 - 1e-9) * scores.max()), len(ratings))
        gains[k] = scores[a, b] / total
        change = np.sqrt(rates[a, b]) * (covariance[a] - covariance[b])
        pull = weights @ change
        cross = np.outer(covariance @ pull - change * (change @ pull) / 2, change)
        square -= cross + cross.T
        covariance -= np.outer(change, change)
    return pairs, gains
