"""Rows whose labels cannot all be right. Each function numbers such sets, and gives others -1."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pacpair._apps.audit._link import Codes, Rows


def conflicting(keys: Any, labels: Rows) -> Codes:
    """Rows with equal keys and more than one label."""
    codes = pd.factorize(keys)[0]
    return _numbered(codes, np.asarray(pd.Series(labels).groupby(codes).nunique())[codes] > 1)


def contradictions(first: Codes, second: Codes, targets: Rows) -> Codes:
    """Comparisons of one pair, in either order, of which each side wins some."""
    winners, losers, is_decided = _wins(first, second, targets)
    low, high = np.sort([first, second], axis=0).astype(np.int64)
    pairs = low * (high.max() + 1) + high
    sets = np.full(len(first), -1)
    sets[is_decided] = conflicting(pairs[is_decided], 1.0 * (winners < losers)[is_decided])
    return sets


def cycles(first: Codes, second: Codes, targets: Rows) -> Codes:
    """Comparisons on a ring such as a > b > c > a, by each pair's majority.

    Rings that share an item are one set.
    """
    winners, losers, is_decided = _wins(first, second, targets)
    size = 1 + np.max([first, second])
    wins = sparse.csr_array((1.0 * is_decided, (winners, losers)), (size, size))
    beats = (wins - wins.T) > 0
    rings = connected_components(beats, connection="strong")[1]
    is_on_ring = is_decided & (rings[winners] == rings[losers]) & beats[winners, losers]
    return _numbered(rings[winners], is_on_ring)


def _wins(first: Codes, second: Codes, targets: Rows) -> tuple[Codes, Codes, Any]:
    winners, losers = np.where(targets > 0.5, [first, second], [second, first])
    return winners, losers, (targets != 0.5) & (first != second)


def _numbered(keys: Codes, is_member: Any) -> Codes:
    sets = np.full(len(keys), -1)
    sets[is_member] = pd.factorize(keys[is_member])[0]
    return sets
