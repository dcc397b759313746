"""Small logistic fits on the host, which turn margins into probabilities."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import entr, expit

from pacpair._apps.ratings import solve
from pacpair.estimators._dense import Dense
from pacpair.estimators._scaling import Columns, Rows

Margins = Float[np.ndarray, "*candidates rows"]


def cross_entropy(margins: Margins, targets: Rows) -> Margins:
    """The logistic loss, in double precision."""
    return np.logaddexp(0, margins) - targets * margins


def excess_loss(margins: Margins, targets: Rows) -> Margins:
    """The logistic loss above the least that the target allows: what q tilts by."""
    return np.maximum(cross_entropy(margins, targets) - entr(targets) - entr(1 - targets), 0)


def platt_factor(
    margins: Margins, targets: Rows, weights: Rows, *, ridge: Any = 0.0
) -> Float[np.ndarray, "*candidates"]:
    """The factor t > 0 that minimises Σ weights·loss(t·margins) + ridge·t²/2.

    The curvature falls as t grows, so Newton's steps from zero never overshoot.
    """
    factor = np.zeros(margins.shape[:-1])
    for _ in range(50):
        chances = expit(factor[..., None] * margins)
        slope = (margins * (chances - targets)) @ weights + ridge * factor
        curvature = (margins**2 * chances * (1 - chances)) @ weights + ridge
        step = slope / np.maximum(curvature, 1e-30)
        factor = factor - step
        if np.all(abs(step) <= 1e-4 * abs(factor)):
            break
    return np.maximum(factor, 1e-3)  # a useless model keeps its order, with chances near 1/2


def logistic_fit(
    x: Float[np.ndarray, "rows columns"], targets: Rows, weights: Rows, *, ridge: float = 1e-4
) -> tuple[Columns, float]:
    """The slopes and intercept that minimise Σ weights·loss + ridge·‖slopes‖²/2, to soft targets.

    The weights are scaled to a mean of 1.
    """
    design, ridges = Dense(np.c_[x, np.ones(len(x))]), np.r_[np.full(x.shape[1], ridge), 0]
    found = solve(design, targets, weights / weights.mean(), ridges, 0 * ridges, tolerance=1e-8).w
    return found[:-1], float(found[-1])


def softened(targets: Rows) -> Rows:
    """Platt's targets, which keep a fit to separable data finite."""
    return (len(targets) * targets + 1) / (len(targets) + 2)
