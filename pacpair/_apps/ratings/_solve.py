"""Penalised logistic regression on comparisons, by damped Newton steps in double precision.

Every linear fit of the applications ends here: ratings, linear scorers, calibration and the audit's
model of replies. Each brings its own `DesignMatrix`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.special import entr, expit, xlogy

Coefficients = Float[np.ndarray, " coefficients"]
PerPair = Float[np.ndarray, " pairs"]
Margins = Float[np.ndarray, "*pairs"]
Square = Float[np.ndarray, "coefficients coefficients"]
Curves = dict[str, Float[np.ndarray, " epochs"]]  # `risk`, `q_risk` and `kl`

_MOST_STEPS = 100
_MOST_HALVINGS = 40
_BLOCK_ROWS = 2**12  # so that a block stays in the processor's cache

AT_ZERO = (np.log(2), np.log(2), 0.0)  # an epoch's `measures` at w = 0


def cross_entropy(margins: Margins, targets: Margins | float) -> Margins:
    """The logistic loss ln(1 + e^m) - t·m, or minus the log-likelihood of a score t at odds e^m."""
    # This is np.logaddexp(0, m), from functions that NumPy vectorises.
    return np.maximum(margins, 0) + np.log1p(np.exp(-abs(margins))) - targets * margins


def excess_loss(margins: PerPair, targets: PerPair) -> PerPair:
    """The logistic loss above the least that the target allows, which is its entropy."""
    return np.maximum(cross_entropy(margins, targets) - entr(targets) - entr(1 - targets), 0)


class DesignMatrix(Protocol):
    """A matrix D with a row for each comparison, so that the margins are D·w."""

    def margins(self, w: Coefficients) -> PerPair:
        """D·w."""
        ...

    def gradient(self, slopes: PerPair) -> Coefficients:
        """Dᵀ·slopes."""
        ...

    def newton_step(
        self, curvatures: PerPair, ridge: Coefficients, gradient: Coefficients
    ) -> Coefficients:
        """(Dᵀ·diag(curvatures)·D + diag(ridge))⁻¹·gradient, or a descent direction near it."""
        ...


class DenseMatrix:
    """A `DesignMatrix` of few columns that is held in memory."""

    def __init__(self, matrix: Float[np.ndarray, "pairs coefficients"]) -> None:
        self._matrix = matrix

    def margins(self, w: Coefficients) -> PerPair:
        return self._matrix @ w

    def gradient(self, slopes: PerPair) -> Coefficients:
        return slopes @ self._matrix

    def newton_step(
        self, curvatures: PerPair, ridge: Coefficients, gradient: Coefficients
    ) -> Coefficients:
        hessian, roots = np.diag(ridge), np.sqrt(curvatures)[:, None]
        for start in range(0, len(roots), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = self._matrix[rows] * roots[rows]
            hessian = hessian + block.T @ block
        return stable_inverse(hessian) @ gradient


def stable_inverse(hessian: Square) -> Square:
    """Scaled to a unit diagonal, and shifted just enough to bear features that repeat."""
    scales = 1 / np.sqrt(np.maximum(np.diag(hessian), 1e-200))
    scaling = np.outer(scales, scales)
    return scaling * np.linalg.inv(scaling * hessian + 1e-11 * np.eye(len(scales)))


class Solution(NamedTuple):
    """The coefficients, and their margins."""

    w: Coefficients
    margins: PerPair
    converged: bool


def solve(
    design: DesignMatrix,
    targets: PerPair,
    weights: PerPair,
    ridge: float | Coefficients,
    start: Coefficients,
    *,
    tolerance: float = 1e-12,
) -> Solution:
    """argmin of Σ weights·(ln(1 + e^m) - targets·m) + Σ ridge·w²/2, where m = D·w.

    It has converged when a Newton step promises less than `tolerance` per unit of weight.
    """
    w, ridge = start, np.broadcast_to(ridge, start.shape)

    def objective(w: Coefficients, margins: PerPair) -> float:
        return float(weights @ cross_entropy(margins, targets) + ridge @ w**2 / 2)

    margins = design.margins(w)
    value = objective(w, margins)
    for _ in range(_MOST_STEPS):
        chances = expit(margins)
        gradient = design.gradient(weights * (chances - targets)) + ridge * w
        step = design.newton_step(weights * chances * (1 - chances), ridge, gradient)
        promised, change = gradient @ step, design.margins(step)
        if promised <= tolerance * weights.sum():
            return Solution(w - step, margins - change, True)
        for size in 0.5 ** np.arange(_MOST_HALVINGS):
            trial = w - size * step, margins - size * change
            if (found := objective(*trial)) <= value - 1e-4 * size * promised:
                (w, margins), value = trial, found
                break
        else:
            break
    return Solution(w, margins, False)


class ExactEpoch(NamedTuple):
    """One exact solve of Algorithm 1.

    Attributes:
        measures: the mean loss under the prior and under this epoch's q, and KL(q ‖ prior).
        change: KL(the next q ‖ this epoch's q).
    """

    solution: Solution
    measures: tuple[float, float, float]
    change: float


def alternate(
    fit_to: Callable[[PerPair, Coefficients], Solution],
    targets: PerPair,
    prior: PerPair,
    start: Coefficients,
    nu: float,
) -> Iterator[ExactEpoch]:
    """Algorithm 1 with its inner loop solved: fit w to q, then set q ∝ prior·exp(-loss/nu).

    The first epoch fits the prior, and with an infinite nu it is the only one. Otherwise the caller
    says when to stop. The loss is the excess over a target's entropy, or q would distrust every
    tie.

    Args:
        fit_to: solves for weights q, which keep the prior's total, from a given w.
    """
    total, entropy = prior.sum(), 0 if nu == np.inf else entr(targets) + entr(1 - targets)
    q, w, kl = prior, start, 0.0
    while True:
        solution = fit_to(q, w)
        losses = cross_entropy(solution.margins, targets)
        measures = float(prior @ losses / total), float(q @ losses / total), kl
        if nu == np.inf:
            yield ExactEpoch(solution, measures, 0.0)
            return
        excess = losses - entropy
        next_q = prior * np.exp(np.minimum(excess[prior > 0].min() - excess, 0) / nu)
        next_q *= total / next_q.sum()
        yield ExactEpoch(solution, measures, _kl(next_q, q))
        q, w, kl = next_q, solution.w, _kl(next_q, prior)


def as_curves(measures: Sequence[Sequence[float]]) -> Curves:
    """From each epoch's risk, q-risk and KL."""
    return dict(zip(("risk", "q_risk", "kl"), np.array(measures, float).T, strict=True))


def logistic_fit(
    x: Float[np.ndarray, "pairs columns"], targets: PerPair, weights: PerPair, ridge: float = 1e-4
) -> tuple[Coefficients, float]:
    """The slopes and intercept that minimise Σ weights·loss + ridge·‖slopes‖²/2, to soft targets.

    The weights are scaled to a mean of 1.
    """
    design = DenseMatrix(np.c_[x, np.ones(len(x))])
    ridges, start = np.r_[np.full(x.shape[1], ridge), 0], np.zeros(x.shape[1] + 1)
    w = solve(design, targets, weights / weights.mean(), ridges, start, tolerance=1e-8).w
    return w[:-1], float(w[-1])


def best_factor(margins: PerPair, targets: PerPair, weights: PerPair, ridge: float = 0.0) -> float:
    """The factor t > 0 that minimises Σ weights·loss(t·margins) + ridge·t²/2 (Platt scaling)."""
    found = solve(DenseMatrix(margins[:, None]), targets, weights, ridge, np.zeros(1))
    return max(found.w.item(), 1e-3)  # a useless model keeps its order, with chances near 1/2


def _kl(q: PerPair, prior: PerPair) -> float:
    ratios = q / np.maximum(prior, np.finfo(float).tiny)
    return max(float(xlogy(q, ratios).sum() / q.sum()), 0.0)
