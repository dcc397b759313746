"""Scales for the features that a stream's opening rows never saw vary."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from pacpair._apps import defaults
from pacpair.estimators._scaling import Matrix, Scaling, as_dense

_DEVIATIONS = 32  # that fix a late feature's scale, to about an eighth


class LateFeatures(NamedTuple):
    """Each such feature's first deviations from its constant.

    A row is scaled by the deviations up to and including its own. So no units matter, a rare
    feature counts from its first appearance, and the cuts between chunks change nothing.

    Attributes:
        sizes: of the deviations; NaN for those to come.
        ages: the rows since each feature's first deviation, that one included.
    """

    columns: Int[np.ndarray, " late"]
    sizes: Float[np.ndarray, "late deviations"]
    ages: Int[np.ndarray, " late"]

    @classmethod
    def of(cls, opening: Matrix) -> "LateFeatures":
        rows = sparse.csr_array(opening)
        return cls.at(np.flatnonzero((rows.min(axis=0) - rows.max(axis=0)).toarray() == 0))

    @classmethod
    def at(cls, places: Sequence[int] | Int[np.ndarray, " late"]) -> "LateFeatures":
        columns = np.array(places, int)
        return cls(columns, np.full((len(columns), _DEVIATIONS), np.nan), np.zeros_like(columns))

    def scaled(
        self, scaling: Scaling, x: Matrix
    ) -> tuple[Float[np.ndarray, "rows features"], Scaling, "LateFeatures"]:
        """The next rows, dense and scaled; and the scaling and the record after them."""
        deviations = as_dense(x[:, self.columns]) - scaling.center[self.columns]
        counts = np.isfinite(self.sizes).sum(axis=1) + np.cumsum(deviations != 0, axis=0)
        ages = self.ages + np.cumsum(counts > 0, axis=0)
        rows, late = np.nonzero((deviations != 0) & (counts <= _DEVIATIONS))
        if len(rows) == 0:
            return as_dense(scaling(x)), scaling, self._replace(ages=ages[-1].copy())

        columns, counts, deviations = self.columns[late], counts[rows, late], deviations[rows, late]
        sizes, scale = self.sizes.copy(), scaling.scale.copy()
        sizes[late, counts - 1] = abs(deviations)
        so_far = np.where(np.arange(_DEVIATIONS) < counts[:, None], sizes[late], np.nan)
        spreads = _spread(so_far, ages[rows, late])
        scale[columns] = spreads  # of a feature's several, the last stays
        scaling = scaling._replace(scale=scale)

        z = as_dense(scaling(x))
        early = Scaling(np.zeros(len(rows)), spreads, scaling.limit[columns])
        z[rows, columns] = early(deviations[None])[0]
        return z, scaling, self._replace(sizes=sizes, ages=ages[-1].copy())


def _spread(
    sizes: Float[np.ndarray, "cases deviations"], rows: Int[np.ndarray, " cases"]
) -> Float[np.ndarray, " cases"]:
    """The root mean square over the rows, clipped by the median deviation as in `fit_scaling`."""
    typical = np.nanmedian(sizes, axis=1)
    squares = np.nansum(np.minimum(sizes / typical[:, None], defaults.CLIP) ** 2, axis=1)
    return typical * np.maximum(np.sqrt(squares / rows), defaults.LEAST_SPREAD)
