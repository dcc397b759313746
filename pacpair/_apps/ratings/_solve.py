"""Penalised logistic regression on comparisons, by damped Newton steps in double precision."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.special import entr, expit, xlogy

Coefficients = Float[np.ndarray, " coefficients"]
PerPair = Float[np.ndarray, " pairs"]

_MOST_STEPS = 100
_MOST_HALVINGS = 40


class Design(Protocol):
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


class Solution(NamedTuple):
    """The coefficients, their margins, and the weights that they were fitted to."""

    w: Coefficients
    margins: PerPair
    weights: PerPair
    converged: bool


def solve(
    design: Design,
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
        return float(weights @ _cross_entropy(margins, targets) + ridge @ w**2 / 2)

    margins = design.margins(w)
    value = objective(w, margins)
    for _ in range(_MOST_STEPS):
        chances = expit(margins)
        gradient = design.gradient(weights * (chances - targets)) + ridge * w
        step = design.newton_step(weights * chances * (1 - chances), ridge, gradient)
        promised, change = gradient @ step, design.margins(step)
        if promised <= tolerance * weights.sum():
            return Solution(w - step, margins - change, weights, True)
        for size in 0.5 ** np.arange(_MOST_HALVINGS):
            trial = w - size * step, margins - size * change
            if (found := objective(*trial)) <= value - 1e-4 * size * promised:
                (w, margins), value = trial, found
                break
        else:
            break
    return Solution(w, margins, weights, False)


def alternate(
    design: Design,
    targets: PerPair,
    prior: PerPair,
    ridge: float | Coefficients,
    start: Coefficients,
    *,
    nu: float,
    epochs: int,
    tolerance: float = 1e-12,
    settled: float | None = None,
) -> tuple[Solution, dict[str, Float[np.ndarray, " epochs"]]]:
    """Algorithm 1 with its inner loop solved: fit w to q, then set q ∝ prior·exp(-loss/nu).

    The first epoch fits the prior, and q keeps its total. The loss is the excess over a target's
    entropy, or q would distrust every tie. It has converged when KL(new q ‖ q) ≤ `settled`, which
    is `tolerance` by default. The history (`risk`, `q_risk`, `kl`) then repeats that fixed point.
    """
    total, entropy = prior.sum(), 0 if nu == np.inf else entr(targets) + entr(1 - targets)
    q, w, rows = prior, start, []
    while True:
        solution = solve(design, targets, q, ridge, w, tolerance=tolerance)
        w, losses = solution.w, _cross_entropy(solution.margins, targets)
        rows.append((prior @ losses / total, q @ losses / total, _kl(q, prior) if rows else 0.0))
        if nu < np.inf:
            excess = losses - entropy
            q = prior * np.exp(np.minimum(excess[prior > 0].min() - excess, 0) / nu)
            q *= total / q.sum()
        is_settled = nu == np.inf or _kl(q, solution.weights) <= (settled or tolerance)
        if is_settled or len(rows) >= epochs:
            break
    risk, q_risk, kl = np.transpose(rows + rows[-1:] * (epochs - len(rows)))
    history = {"risk": risk, "q_risk": q_risk, "kl": kl}
    return solution._replace(converged=solution.converged and is_settled), history


def _cross_entropy(margins: PerPair, targets: PerPair) -> PerPair:
    # This is np.logaddexp(0, m), from functions that NumPy vectorises.
    return np.maximum(margins, 0) + np.log1p(np.exp(-abs(margins))) - targets * margins


def _kl(q: PerPair, prior: PerPair) -> float:
    ratios = q / np.maximum(prior, np.finfo(float).tiny)
    return max(float(xlogy(q, ratios).sum() / q.sum()), 0.0)
