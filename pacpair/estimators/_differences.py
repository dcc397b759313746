"""The exact solve's designs for a linear scorer: the differences of rows, formed or not."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils import gen_batches

from pacpair.estimators._dense import Dense, inverse
from pacpair.estimators._scaling import Columns, Matrix, Rows
from pacpair.estimators._tasks import PairList, PerPair

Square = Float[np.ndarray, "features features"]

_MOST_FACTORED = 256  # features; past that, conjugate gradients are cheaper than the Hessian
_BLOCK_ROWS = 2**12
_CLOSE = 0.03  # the relative residual at which conjugate gradients stop
_FEWEST_REUSED = 24  # features; with fewer, a new Hessian is as cheap as correcting for an old one
_REFINEMENTS = 6  # steps of conjugate gradients, after which the Hessian is computed anew


def design_of(z: Matrix, pairs: PairList, *, is_rough: bool = False) -> "Dense | Differences":
    """The pairs' differences: as a plain matrix, which is quicker, if that is no larger than z."""
    if sparse.issparse(z) or len(pairs.first) > len(z) or z.shape[1] > _MOST_FACTORED:
        return Differences(z, pairs, is_rough=is_rough)
    formed = z.take(pairs.first, axis=0)
    for rows in gen_batches(len(formed), _BLOCK_ROWS):
        formed[rows] -= z.take(pairs.second[rows], axis=0)
    return Dense(formed)


class Differences:
    """D, whose row k is z[first[k]] - z[second[k]]. The pairs of one first row are adjacent.

    With `is_rough`, a Newton step may be a few percent off, which saves most of the Hessians.
    """

    def __init__(self, z: Matrix, pairs: PairList, *, is_rough: bool = False) -> None:
        self._is_rough = is_rough
        self._last: _Inverted | None = None
        # Rows are numbered in the order of the pairs, so that the pairs form a CSR matrix.
        is_start = np.diff(pairs.first, prepend=-1) != 0
        leaders = pairs.first[is_start]
        is_only_second = np.zeros(z.shape[0], bool)
        is_only_second[pairs.second], is_only_second[leaders] = True, False
        rows = np.append(leaders, np.flatnonzero(is_only_second))
        places = np.zeros(z.shape[0], np.intp)
        places[rows] = np.arange(len(rows))
        self._z, self._first, self._second = z[rows], places[pairs.first], places[pairs.second]
        starts = np.searchsorted(self._first, np.arange(len(rows) + 1))
        entries = (np.zeros(len(self._first)), self._second, starts)
        self._links = sparse.csr_array(entries, (len(rows), len(rows)))
        self._reversed_links = self._links.T

    def margins(self, w: Columns) -> PerPair:
        scores = self._z @ w
        return scores.take(self._first) - scores.take(self._second)

    def gradient(self, slopes: PerPair) -> Columns:
        count = self._z.shape[0]
        by_row = np.bincount(self._first, slopes, count) - np.bincount(self._second, slopes, count)
        return by_row @ self._z

    def newton_step(self, curvatures: PerPair, ridge: Columns, gradient: Columns) -> Columns:
        z, features = self._z, len(gradient)
        links, reversed_links, degrees = self._graph(curvatures)

        def product(v: Columns) -> Columns:
            scores = z @ v
            return (degrees * scores - links @ scores - reversed_links @ scores) @ z + ridge * v

        if features > _MOST_FACTORED:
            # The Hessian's diagonal, but for the products of a pair's two rows.
            diagonal = degrees @ z**2 + ridge
            scales = sparse.diags_array(1 / np.where(diagonal > 0, diagonal, 1))
            hessian: Any = LinearOperator((features, features), product, dtype=float)  # pyright: ignore[reportCallIssue]
            return cg(hessian, gradient, rtol=_CLOSE, maxiter=200, M=scales)[0]
        if self._is_rough and self._last is not None and features >= _FEWEST_REUSED:
            if not np.array_equal(ridge, self._last.ridge):
                self._last = _Inverted.of(self._last.hessian, ridge)
            if (step := _refined(product, self._last.inverse, gradient)) is not None:
                return step
        self._last = _Inverted.of(self.hessian(curvatures), ridge)
        return self._last.inverse @ gradient

    def hessian(self, curvatures: PerPair) -> Square:
        """Dᵀ·diag(curvatures)·D = zᵀ·L·z."""
        z, (links, _, degrees) = self._z, self._graph(curvatures)
        half: Any = 0
        for start in range(0, len(degrees), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            half += z[rows].T @ (z[rows] * (degrees[rows, None] / 2) - links[rows] @ z)
        half = half.toarray() if sparse.issparse(half) else half
        return half + half.T

    def _graph(self, weights: PerPair) -> tuple[Any, Any, Rows]:
        """A, Aᵀ and d of the pairs' Laplacian L = diag(d) - A - Aᵀ; A[first, second] = weight."""
        links, reversed_links, ones = self._links, self._reversed_links, np.ones(self._z.shape[0])
        links.data = reversed_links.data = weights  # building them anew takes as long as a product
        return links, reversed_links, links @ ones + reversed_links @ ones


class _Inverted(NamedTuple):
    """A Hessian, and its inverse once the ridge is added."""

    hessian: Square
    ridge: Columns
    inverse: Square

    @classmethod
    def of(cls, hessian: Square, ridge: Columns) -> "_Inverted":
        return cls(hessian, ridge, inverse(hessian + np.diag(ridge)))


def _refined(
    product: Callable[[Columns], Columns], near_inverse: Square, gradient: Columns
) -> Columns | None:
    """H⁻¹·gradient by a few steps of preconditioned conjugate gradients; None if they fall short.

    SciPy's would measure the residual r by ‖r‖, which overlooks the directions of low curvature.
    """
    step, residual = np.zeros_like(gradient), gradient
    direction = near_inverse @ residual
    first = size = residual @ direction
    for _ in range(_REFINEMENTS):
        image = product(direction)
        if (curvature := direction @ image) <= 0:
            break
        step, residual = step + size / curvature * direction, residual - size / curvature * image
        corrected = near_inverse @ residual
        size, last = residual @ corrected, size
        if size <= _CLOSE**2 * first:
            return step
        direction = corrected + size / last * direction
    return None
