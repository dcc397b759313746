"""Which features a scorer's margins depend on, and how."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import sparse

from pacpair.estimators import Matrix

Rows = Float[np.ndarray, " rows"]
Features = Int[np.ndarray, " some"]
Scorer = Callable[[Matrix], Rows]

_PAIRS = 256
_MOST_PROBED = 64  # features; each takes a pass over the pairs
_MOST_SHOWN = 20
_POINTS = 15  # of a curve
_SECONDS_PER_DAY = 86_400


class Effect(NamedTuple):
    """One feature's part in a score.

    Attributes:
        importance: the root mean square change of a pair's margin, when one row takes the other's
            value of the feature. For a linear model that is |w| times the feature's difference.
        values, scores: its partial dependence: the mean score with the feature set to each of some
            values, less the mean score as it is. The values of a date are datetime64.
    """

    name: str
    importance: float
    values: Shaped[np.ndarray, " points"]
    scores: Float[np.ndarray, " points"]


def feature_effects(
    score: Scorer,
    x: Matrix,
    pairs: Int[np.ndarray, "2 pairs"],
    names: Sequence[str],
    dates: Container[str] = (),
) -> list[Effect]:
    """The most important features, judged on some `pairs` of rows of x.

    Args:
        dates: the names of the features that are days since 1970.
    """
    pairs = np.random.default_rng(0).permutation(pairs, axis=1)[:, :_PAIRS]
    first, second = x[pairs[0]], x[pairs[1]]
    base = score(first)

    def importance(features: Features) -> float:
        return float(np.sqrt(np.mean((score(_mixed(first, second, features)) - base) ** 2)))

    # Among many features, those that matter are found by halving the blocks that do.
    blocks = np.array_split(np.arange(x.shape[1]), min(_MOST_PROBED, x.shape[1]))
    while max(map(len, blocks)) > 1:
        kept = sorted(blocks, key=importance)[-_MOST_PROBED // 2 :]
        blocks = [half for block in kept for half in np.array_split(block, min(len(block), 2))]
    found = sorted(((importance(block), block.item()) for block in blocks), reverse=True)

    def effect(size: float, feature: int) -> Effect:
        column = x[pairs.ravel()] @ (np.arange(x.shape[1]) == feature)
        common, counts = np.unique(column, return_counts=True)
        shares = np.minimum(counts, len(column) / _POINTS)  # a frequent value is one point
        levels = np.linspace(0.02, 0.98, _POINTS)
        values = np.unique(np.quantile(common, levels, weights=shares, method="inverted_cdf"))
        scores = [np.mean(score(_set(first, feature, value)) - base) for value in values]
        if names[feature] in dates:
            values = (values * _SECONDS_PER_DAY).round().astype("datetime64[s]")
        return Effect(names[feature], size, values, np.array(scores))

    return [effect(*each) for each in found[:_MOST_SHOWN] if each[0] > 0]


def _mixed(x: Matrix, other: Matrix, features: Features) -> Matrix:
    """x with the other's values of these features. Sparse rows stay sparse, as they may be wide."""
    is_taken = np.zeros(x.shape[1], bool)
    is_taken[features] = True
    if not sparse.issparse(x):
        return np.where(is_taken, other, x)
    kept, taken = sparse.csr_array(x, copy=True), sparse.csr_array(other, copy=True)
    kept.data[is_taken[kept.indices]] = 0
    taken.data[~is_taken[taken.indices]] = 0
    return kept + taken


def _set(x: Matrix, feature: int, value: float) -> Matrix:
    """x with one value of the feature in every row."""
    if not sparse.issparse(x):
        return _mixed(x, np.array(value), np.array([feature]))
    rows = np.arange(x.shape[0])
    column = sparse.csr_array((np.full(len(rows), value), (rows, 0 * rows + feature)), x.shape)
    return _mixed(x, column, np.array([feature]))
