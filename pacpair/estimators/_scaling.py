"""Robust scaling that gives dense and sparse features the same values.

Saved models use it too, so it must import neither JAX nor scikit-learn.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import DTypeLike
from scipy import linalg, sparse

from pacpair._apps import defaults

Matrix = Any  # floats of shape (rows, features): a NumPy array or a CSR matrix
Columns = Float[np.ndarray, " features"]
Rows = Float[np.ndarray, " rows"]
Codes = Int[np.ndarray, " rows"]

_SAMPLED_VALUES, _SAMPLED_PER_FEATURE = 2**22, 2**15  # at most, of the values that are not zero
_SPARSE_BLOCK, _DENSE_BLOCK = 2**15, 2**11  # rows; a dense block should stay in the cache


class Scaling(NamedTuple):
    """z = (x - center) / scale up to ±limit, beyond which |z| grows as limit + ln(1 + excess)."""

    center: Columns
    scale: Columns
    limit: Columns

    def blocks(self, x: Matrix) -> Iterator[Matrix]:
        """z, a block of rows at a time, which bounds the temporary arrays."""
        return map(self._compressed, _blocks(x, self.center, self.scale))

    def __call__(self, x: Matrix, dtype: DTypeLike = np.float32) -> Matrix:
        """z, for training."""
        if sparse.issparse(x):
            return sparse.vstack([z.astype(dtype, copy=False) for z in self.blocks(x)], "csr")
        z = np.empty(x.shape, dtype)
        for index, block in enumerate(self.blocks(x)):
            z[index * _DENSE_BLOCK :][: len(block)] = block
        return z

    def _compressed(self, z: Matrix) -> Matrix:
        values, limit = (z.data, self.limit[z.indices]) if sparse.issparse(z) else (z, self.limit)
        is_far = abs(values) > limit
        if is_far.any():
            far, limits = values[is_far], np.broadcast_to(limit, values.shape)[is_far]
            values[is_far] = np.sign(far) * (limits + np.log1p(abs(far) - limits))
        return z


def as_dense(x: Matrix) -> Float[np.ndarray, "rows features"]:
    return x.toarray() if sparse.issparse(x) else x


def fit_scaling(x: Matrix, groups: Codes | None = None, *, robust: bool) -> Scaling:
    """Centre on medians, scale by the spread within groups and, if `robust`, compress the tails."""
    return scalings_of(x, groups, robust=robust)[int(robust)]


def scalings_of(x: Matrix, groups: Codes | None, *, robust: bool) -> list[Scaling]:
    """The scalings that validation chooses among, the textbook's first.

    It gives every feature the same spread. With `robust`, a second one compresses the tails. For
    many features a third keeps their units, as embeddings and counts of words share one.
    """
    center, spread, within = _statistics(x, groups)
    farthest = (defaults.FARTHEST if robust else np.inf) * spread
    found = [Scaling(center, within, farthest / within)]
    if robust:
        found.append(Scaling(center, within, defaults.TAIL * spread / within))
    if len(center) > defaults.WIDE:
        found.append(in_one_unit(found[0]))
    return found


def in_one_unit(scaling: Scaling) -> Scaling:
    """With one scale for every feature, which keeps their relative sizes."""
    center, scale, limit = scaling
    unit = np.full_like(center, linalg.norm(scale) / np.sqrt(len(scale)))
    return Scaling(center, unit, (limit * scale).max() / unit)


def _statistics(x: Matrix, groups: Codes | None) -> tuple[Columns, Columns, Columns]:
    """Each column's median, spread, and spread within groups, from a sample if x is large."""
    rng, rows = np.random.default_rng(0), np.arange(x.shape[0])
    filled = x.count_nonzero() if sparse.issparse(x) else np.count_nonzero(x)
    stride = 1 + filled // min(_SAMPLED_VALUES, _SAMPLED_PER_FEATURE * x.shape[1])
    places = rng.permutation(len(rows))[::stride]
    sample = sparse.csr_array(x[rows[places]], dtype=float)

    center = np.zeros(x.shape[1])
    is_filled = 2 * np.bincount(sample.indices, minlength=x.shape[1]) >= len(places)
    center[is_filled] = np.median(sample[:, is_filled].toarray(), axis=0)
    spread = _spread(_centered(sample, center), np.ones(x.shape[1]))
    if groups is None:
        return center, spread, spread
    rows = rows[np.lexsort((rng.random(len(rows)), groups[rows]))]
    first, second = rows[places], rows[places - 1]
    is_pair = groups[first] == groups[second]
    differences = sparse.csr_array(x[first[is_pair]] - x[second[is_pair]], dtype=float)
    return center, spread, _spread(differences / np.sqrt(2), spread)


def _spread(deviations: Matrix, if_constant: Columns) -> Columns:
    """Each column's root mean square, clipped by its typical (median non-zero) deviation."""
    deviations.eliminate_zeros()
    columns, sizes = deviations.indices, abs(deviations.data)
    count, width = deviations.shape
    typical = pd.Series(sizes).groupby(columns).median().reindex(range(width)).to_numpy(float)
    squares = np.bincount(columns, np.minimum(sizes / typical[columns], defaults.CLIP) ** 2, width)
    spread = typical * np.maximum(np.sqrt(squares / max(count, 1)), defaults.LEAST_SPREAD)
    return np.where(np.isnan(spread), if_constant, spread)


def _centered(x: Matrix, center: Columns) -> Matrix:
    # A column whose median is not zero is at least half full, so the result stays sparse.
    return x - sparse.csr_array(np.ones((x.shape[0], 1))) @ sparse.csr_array(center[None])


def _blocks(x: Matrix, center: Columns, scale: Columns) -> Iterator[Matrix]:
    size = _SPARSE_BLOCK if sparse.issparse(x) else _DENSE_BLOCK
    for start in range(0, x.shape[0], size):
        rows = slice(start, start + size)
        if sparse.issparse(x):
            z = _centered(sparse.csr_array(x[rows]), center)
            z.data /= scale[z.indices]
            yield z
        else:
            yield (x[rows] - center) / scale
