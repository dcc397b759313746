"""Why held-out rows may flatter a model: a column that gives the label away."""

from typing import Any

import numpy as np
from scipy import sparse

from pacpair._apps.tables._features import FeatureEncoder
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import quoted
from pacpair.estimators import Matrix

_NEARLY_ALL = 0.995  # of pairs in order, which honest data seldom allows
_ENOUGH_ROWS = 20  # for so good a result not to be luck

_DRAWS, _PAIRS = 200_000, 2_000


def warn_of_leaks(
    table: Table, encoder: FeatureEncoder, x: Matrix, y: Numbers, groups: Indices | None
) -> None:
    """x has a row for each label or, for preferences, two."""
    is_ranking = x.shape[0] == len(y)
    higher, lower = _pairs(y, groups) if is_ranking else _choices(y)
    if len(np.union1d(higher, lower)) < _ENOUGH_ROWS or min(len({*higher}), len({*lower})) < 5:
        return
    gaps: Any = sparse.csr_array(x[higher]) - sparse.csr_array(x[lower])
    signs = gaps.sign()
    # The commoner sign's count, from the total of the two counts and their difference.
    shares = (abs(signs).sum(axis=0) + abs(signs.sum(axis=0))) / (2 * len(higher))
    start, found = 0, {}
    for column in encoder.columns:
        block = slice(start, start + len(column.features))
        start = block.stop
        found[column.sources[0]] = max(found.get(column.sources[0], 0), shares[block].max())
        if is_ranking and 2 < len(column.features) <= len(y) / 10:  # score each value by its mean
            codes = (x[:, block] @ np.arange(1, len(column.features) + 1)).astype(int)
            means = np.bincount(codes, y) / np.maximum(np.bincount(codes), 1)
            found[column.sources[0]] = np.mean(means[codes[higher]] > means[codes[lower]])
    found = found or {encoder.features[shares.argmax()]: shares.max()}
    for name in [name for name, share in found.items() if share >= _NEARLY_ALL][:3]:
        advice = f"give {argument('ignore', name)}" if encoder.columns else "remove it"
        table.warnings.append(
            f"{quoted(name)} alone orders {found[name]:.1%} of the pairs. If it follows from the "
            f"label or from the order of the rows, the result is too good to be true: {advice}"
        )


def too_good(name: str, in_order: float, rows: int) -> list[str]:
    """A warning if scores put nearly all the pairs of many rows in order."""
    if in_order < _NEARLY_ALL or rows < _ENOUGH_ROWS:
        return []
    return [
        f"{name} orders {in_order:.1%} of the held-out pairs. So good a result often comes from "
        "something that gives the label away, which no certificate can detect"
    ]


def _pairs(y: Numbers, groups: Indices | None) -> tuple[Indices, Indices]:
    """Some random pairs of comparable rows: those with the higher label, and the others."""
    groups = np.zeros(len(y), int) if groups is None else groups
    rng, order, sizes = np.random.default_rng(0), np.argsort(groups), np.bincount(groups)
    first = rng.integers(len(y), size=min(_DRAWS, 200 * len(y)))
    starts = (np.cumsum(sizes) - sizes)[groups[first]]
    second = order[starts + rng.integers(sizes[groups[first]])]
    first, second = (rows[y[first] != y[second]][:_PAIRS] for rows in (first, second))
    is_higher = y[first] > y[second]
    return np.where(is_higher, first, second), np.where(is_higher, second, first)


def _choices(y: Numbers) -> tuple[Indices, Indices]:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y != 0.5))[:_PAIRS]
    return 2 * rows + (y[rows] < 0.5), 2 * rows + (y[rows] > 0.5)
