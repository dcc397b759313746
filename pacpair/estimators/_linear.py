"""The linear scorer: its scaling, penalty and nu by validation, and then the exact solve."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from pacpair._apps.ratings import Design, Solution, alternate
from pacpair._apps.selection import defaults
from pacpair.estimators._differences import design_of
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._scaling import Columns, Matrix, Scaling, scalings_of
from pacpair.estimators._tasks import MOST_PAIRS, PairList, Task
from pacpair.estimators._validation import Candidate, Fit, History, Problem, Settings, Validation

_ROUGH, _FINE = 1e-3, 1e-9  # the tolerances of the folds' solves, and of the last
_SETTLED = 1e-4  # the KL between consecutive q's at which q counts as fixed
_SEPARATED = 0.01  # a training loss below which a weaker penalty only lengthens w
_NARROW = 128  # features, up to which BLAS gets one thread


def fit_linear(problem: Problem) -> Fit:
    """Choose the scaling and penalty with the first nu, and then try the other nus."""
    # On narrow matrices BLAS's threads gain little, and on a busy machine their waits for one
    # another made a fit several times slower.
    with threadpool_limits(1 if problem.x.shape[1] <= _NARROW else None, "blas"):
        return _fit(problem)


def _fit(problem: Problem) -> Fit:
    (x, task), validation, settings = problem.whole, problem.validation, problem.settings
    scalings = scalings_of(x, task.groups, robust=settings.robust)
    if validation is None:
        chosen = settings.unvalidated(defaults.UNVALIDATED_PENALTY)
        scaling, candidates = scalings[0], [chosen]
        start = np.zeros(x.shape[1] + (task.indicator is not None))
    else:
        solver, candidates = _search(problem.x, scalings, validation, settings)
        chosen = validation.choose(candidates)
        scaling, start = solver.scaling, solver.mean_solution(chosen.penalty)

    rows, features = x.shape
    enough = max(rows, defaults.FINAL_PAIRS_PER_FEATURE * features, defaults.FEWEST_FINAL_PAIRS)
    pairs = task.listed(problem.rng, np.ones(rows, bool), min(enough, MOST_PAIRS))
    design = design_of(_scaled(x, scaling, task), pairs)
    solution, history = _solve(design, pairs, chosen, start, settings.epochs, _FINE)
    if not solution.converged:
        warnings.warn(
            "the linear fit has not converged; raise penalty or, with a finite nu, epochs",
            ConvergenceWarning,
            stacklevel=5,
        )
    # As in the scan, an entry describes the start of its epoch, and the first has w = 0.
    at_zero = {"risk": np.log(2), "q_risk": np.log(2), "kl": 0.0}
    history = {name: np.r_[at_zero[name], values[:-1]] for name, values in history.items()}
    w, constant = np.split(solution.w, [x.shape[1]])
    layers = FeatureMap(scaling, [w[:, None]], [])
    return Fit(layers, history, chosen, candidates, constant=float(constant.sum()))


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
                solution, history = _solve(design, pairs, candidate, w, epochs, _ROUGH)
                w[:] = solution.w
                risks.append(history["risk"][-1])
            self._starts[penalty] = ws
            self._means.setdefault(penalty, ws.mean(axis=0))
            yield validation.scored(candidate, ((z @ ws.T).T * validation.folds).sum(axis=0))
            if self._settings.penalties is None and max(risks) < _SEPARATED:
                return


def _solve(
    design: Design,
    pairs: PairList,
    setting: Candidate,
    start: Columns,
    epochs: int,
    tolerance: float,
) -> tuple[Solution, History]:
    prior = pairs.weights / pairs.weights.sum()
    limits: Any = {"epochs": epochs, "tolerance": tolerance, "settled": max(tolerance, _SETTLED)}
    return alternate(design, pairs.targets, prior, setting.penalty, start, nu=setting.nu, **limits)


def _scaled(x: Matrix, scaling: Scaling, task: Task) -> Matrix:
    """z. Groups' means cancel in every pair, and are taken out lest they drown the rest."""
    z = scaling(x, float)
    if task.indicator is not None:
        parts = [z, task.indicator[:, None]]
        z = sparse.hstack(parts, format="csr") if sparse.issparse(z) else np.hstack(parts)
    if task.groups is None or sparse.issparse(z):
        return z
    return z - pd.DataFrame(z).groupby(task.groups).transform("mean").to_numpy()
