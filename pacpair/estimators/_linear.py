"""The linear scorer: its scaling, penalty and nu by validation, and then the exact solve.

The pairs' differences reach `ratings.solve` through `design_of`, mostly without being formed.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches
from threadpoolctl import threadpool_limits

from pacpair._apps import defaults
from pacpair._apps.ratings import (
    AT_ZERO,
    DenseMatrix,
    DesignMatrix,
    Solution,
    alternate,
    as_curves,
    solve,
    stable_inverse,
)
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._scaling import Columns, Matrix, Rows, Scaling, as_dense, scalings_of
from pacpair.estimators._tasks import (
    MOST_PAIRS,
    Candidate,
    FeatureFit,
    PairList,
    PerPair,
    ScorerInputs,
    Settings,
    Task,
    Validation,
)

Square = Float[np.ndarray, "features features"]

_ROUGH, _FINE = 1e-3, 1e-9  # the tolerances of the folds' solves, and of the last
_SETTLED = 1e-4  # the KL between consecutive q's at which q counts as fixed
_SEPARATED = 0.01  # a training loss below which a weaker penalty only lengthens w
_NARROW = 128  # features, up to which BLAS gets one thread
_MOST_FACTORED = 256  # features; past that, conjugate gradients are cheaper than the Hessian
_BLOCK_ROWS = 2**12  # which bounds the temporary arrays
_CLOSE = 0.03  # the relative residual at which conjugate gradients stop
_FEWEST_REUSED = 24  # features; with fewer, a new Hessian is as cheap as correcting for an old one
_REFINEMENTS = 6  # steps of conjugate gradients, after which the Hessian is computed anew


def fit_linear(inputs: ScorerInputs) -> FeatureFit:
    """Choose the scaling and penalty with the first nu, and then try the other nus."""
    # On narrow matrices BLAS's threads gain little, and on a busy machine their waits for one
    # another made a fit several times slower.
    with threadpool_limits(1 if inputs.x.shape[1] <= _NARROW else None, "blas"):
        return _fit_linear(inputs)


def _fit_linear(inputs: ScorerInputs) -> FeatureFit:
    (x, task), validation, settings = inputs.whole, inputs.validation, inputs.settings
    scalings = scalings_of(x, task.groups, robust=settings.robust)
    if validation is None:
        chosen = settings.unvalidated(defaults.UNVALIDATED_PENALTY)
        scaling, candidates = scalings[0], [chosen]
        start = np.zeros(x.shape[1] + (task.indicator is not None))
    else:
        solver, candidates = _search(inputs.x, scalings, validation, settings)
        chosen = validation.choose(candidates)
        scaling, start = solver.scaling, solver.mean_solution(chosen.penalty)

    rows, features = x.shape
    enough = max(rows, defaults.FINAL_PAIRS_PER_FEATURE * features, defaults.FEWEST_FINAL_PAIRS)
    pairs = task.listed(inputs.rng, np.ones(rows, bool), min(enough, MOST_PAIRS))
    design = design_of(_scaled(x, scaling, task), pairs)
    solution, measures = _solve(design, pairs, chosen, start, settings.epochs, _FINE)
    if not solution.converged:
        warnings.warn(
            "the linear fit has not converged; raise penalty or, with a finite nu, epochs",
            ConvergenceWarning,
            stacklevel=5,
        )
    # As in `train`, an entry describes the start of its epoch.
    history = as_curves([AT_ZERO, *measures][: settings.epochs])
    w, constant = np.split(solution.w, [x.shape[1]])
    layers = FeatureMap(scaling, [w[:, None]], [])
    return FeatureFit(layers, history, chosen, candidates, constant=float(constant.sum()))


def _search(
    x: Matrix, scalings: Sequence[Scaling], validation: Validation, settings: Settings
) -> tuple["_FoldSolver", list[Candidate]]:
    """The solver of the best scaling, and every candidate that was tried with it."""
    first, *others = sorted(settings.nus or defaults.NUS, reverse=True)
    penalties = sorted(settings.penalties or defaults.PENALTIES, reverse=True)
    solvers = [_FoldSolver(x, scaling, validation, settings) for scaling in scalings]
    paths = [list(solver.path(first, penalties)) for solver in solvers]
    bests = [validation.choose(path) for path in paths]
    index = validation.select([best.held_out for best in bests])
    if settings.penalties is None:
        # Under a strong penalty all margins are small, and q has nothing to go by.
        start = min(bests[index].penalty, defaults.STRONGEST_WITH_Q)
        penalties = [penalty for penalty in penalties if penalty <= start][:2]
    tilted = [each for nu in others for each in solvers[index].path(nu, penalties)]
    return solvers[index], paths[index] + tilted


class _FoldSolver:
    """Solves every fold, each from its solution at the nearest penalty so far."""

    def __init__(
        self, x: Matrix, scaling: Scaling, validation: Validation, settings: Settings
    ) -> None:
        self.scaling, self._validation, self._settings = scaling, validation, settings
        self._z = _scaled(x, scaling, validation.task)
        self._designs = [design_of(self._z, pairs, is_rough=True) for pairs in validation.kept]
        self._starts: dict[float, Float[np.ndarray, "folds features"]] = {}
        self._means: dict[float, Columns] = {}

    def mean_solution(self, penalty: float) -> Columns:
        """The folds' mean solution at this penalty and the highest nu: the final solve's start."""
        return self._means[penalty]

    def path(self, nu: float, penalties: Sequence[float]) -> Iterator[Candidate]:
        """The candidates at this nu, from the strongest penalty to the weakest."""
        z, validation, epochs = self._z, self._validation, self._settings.epochs
        ws = np.zeros((len(self._designs), z.shape[1]))
        for penalty in penalties:
            candidate, risks = Candidate(nu, penalty), []
            ws = self._starts.get(penalty, ws).copy()
            for w, design, pairs in zip(ws, self._designs, validation.kept, strict=True):
                solution, measures = _solve(design, pairs, candidate, w, epochs, _ROUGH)
                w[:] = solution.w
                risks.append(measures[-1][0])
            self._starts[penalty] = ws
            self._means.setdefault(penalty, ws.mean(axis=0))
            yield validation.scored(candidate, ((z @ ws.T).T * validation.folds).sum(axis=0))
            if self._settings.penalties is None and max(risks) < _SEPARATED:
                return


def _solve(
    design: DesignMatrix,
    pairs: PairList,
    setting: Candidate,
    start: Columns,
    epochs: int,
    tolerance: float,
) -> tuple[Solution, list[tuple[float, float, float]]]:
    """Algorithm 1, until KL(next q ‖ q) is small; and the `measures` of each epoch."""

    def fit_to(q: PerPair, w: Columns) -> Solution:
        return solve(design, pairs.targets, q, setting.penalty, w, tolerance=tolerance)

    prior, measures = pairs.weights / pairs.weights.sum(), []
    run = alternate(fit_to, pairs.targets, prior, start, setting.nu)
    while True:
        solution, latest, change = next(run)
        measures.append(latest)
        is_settled = change <= max(tolerance, _SETTLED)
        if is_settled or len(measures) == epochs:
            return solution._replace(converged=solution.converged and is_settled), measures


def _scaled(x: Matrix, scaling: Scaling, task: Task) -> Matrix:
    """z. Groups' means cancel in every pair, and are taken out lest they drown the rest."""
    z = scaling(x, float)
    if task.indicator is not None:
        parts = [z, task.indicator[:, None]]
        z = sparse.hstack(parts, format="csr") if sparse.issparse(z) else np.hstack(parts)
    if task.groups is None or sparse.issparse(z):
        return z
    return z - pd.DataFrame(z).groupby(task.groups).transform("mean").to_numpy()


def design_of(z: Matrix, pairs: PairList, *, is_rough: bool = False) -> DesignMatrix:
    """The pairs' differences: as a plain matrix, which is quicker, if that is no larger than z."""
    if sparse.issparse(z) or len(pairs.first) > len(z) or z.shape[1] > _MOST_FACTORED:
        return Differences(z, pairs, is_rough=is_rough)
    formed = z.take(pairs.first, axis=0)
    for rows in gen_batches(len(formed), _BLOCK_ROWS):
        formed[rows] -= z.take(pairs.second[rows], axis=0)
    return DenseMatrix(formed)


class Differences:
    """D, whose row k is z[first[k]] - z[second[k]]. The pairs of one first row are adjacent.

    With `is_rough`, a Newton step may be a few percent off, which saves most of the Hessians and
    halves the time of a fit with 60 to 250 features.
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
            hessian = LinearOperator((features, features), product, dtype=float)  # pyright: ignore[reportCallIssue]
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
        half = 0
        for start in range(0, len(degrees), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            half += z[rows].T @ (z[rows] * (degrees[rows, None] / 2) - links[rows] @ z)
        half = as_dense(half)
        return half + half.T

    def _graph(self, weights: PerPair) -> tuple[sparse.csr_array, sparse.csc_array, Rows]:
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
        return cls(hessian, ridge, stable_inverse(hessian + np.diag(ridge)))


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
