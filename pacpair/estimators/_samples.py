"""Samples that stand for a ranker's training rows. The same labels always give the same ones."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pacpair._core.labels import read_grades, read_groups
from pacpair.estimators._scaling import Rows
from pacpair.estimators._tasks import Ranking


def sample_of_rows(
    labels: Rows, groups: Any, most: int
) -> tuple[Int[np.ndarray, " sampled"], Float[np.ndarray, " sampled"]]:
    """About `most` rows, with groups or else rare labels kept whole, and weights that undo that."""
    is_kept, thinned = _ranking(labels, groups).thinned(np.random.default_rng(0), most)
    return np.flatnonzero(is_kept), thinned.weights


def sample_of_pairs(labels: Rows, groups: Any, count: int) -> Int[np.ndarray, "2 count"]:
    """Comparable rows, the higher first, drawn as a ranker weighs them."""
    rng, is_used = np.random.default_rng(0), np.ones(len(labels), bool)
    first, second, targets, weights = _ranking(labels, groups).listed(rng, is_used, 4 * count)
    drawn = rng.choice(len(weights), count, p=weights / weights.sum())
    return np.where(targets, [first, second], [second, first])[:, drawn]


def _ranking(labels: Rows, groups: Any) -> Ranking:
    count = len(labels)
    codes = None if groups is None else read_groups(groups, count)
    return Ranking(read_grades(labels, count), codes, np.ones(count))
