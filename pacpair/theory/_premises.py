"""What the bounds on a loss all assume: bounded items and parameters, hence a bounded margin."""

import math
from typing import Any

import equinox as eqx
import jax
import numpy as np

from pacpair._core.types import Items, Model
from pacpair.constraints import Ball
from pacpair.models import Bilinear, Linear, Metric, mahalanobis

_ROUNDING = 1e-6  # relative, of a norm that was clipped in float32


class AssumptionError(ValueError):
    """Assumptions of a bound are not met. Each has a line, which starts with its name."""


class Checklist:
    """The assumptions that have failed so far, so that one error can name them all."""

    def __init__(self) -> None:
        self.failures: list[str] = []

    def fail(self, name: str, reason: str) -> None:
        self.failures.append(f"{name}: {reason}")

    def assume(self, condition: Any, name: str, reason: str) -> None:
        if not condition:
            self.fail(name, reason)

    def raise_if_failed(self) -> None:
        if self.failures:
            raise AssumptionError("\n".join(self.failures))


def check_inputs(checks: Checklist, items: Items, input_norm: float) -> None:
    if not eqx.is_array(items) or items.ndim != 2:
        checks.fail("bounded inputs", "the items must be one array, with a row of features each")
        return
    largest = float(np.linalg.norm(np.asarray(items, np.float64), axis=-1).max(initial=0))
    checks.assume(
        largest <= input_norm * (1 + _ROUNDING),
        "bounded inputs",
        f"an item has norm {largest:.6g}, above input_norm={input_norm:g}; clip the items to a "
        "norm that you fix before seeing them",
    )


def radius_of(projection: Any) -> float:
    return float(projection.radius) if type(projection) is Ball else math.inf


def norm_of(*models: Model) -> float:
    """The largest norm of these models' parameters, less what a projection leaves by rounding."""

    def squared(model: Model) -> float:
        arrays = jax.tree.leaves(eqx.filter(model, eqx.is_inexact_array))
        return sum(float(np.sum(np.asarray(array, np.float64) ** 2)) for array in arrays)

    return math.sqrt(max(map(squared, models))) / (1 + _ROUNDING)


def is_mahalanobis(model: Model) -> bool:
    return type(model) is Metric and type(model.embedding) is type(mahalanobis(1).embedding)


def width_of(model: Any) -> int:
    """The number of features of a `Linear`, `Bilinear` or `mahalanobis` model."""
    if type(model) is Linear:
        return len(model.weights)
    return (model if type(model) is Bilinear else model.embedding).matrix.shape[1]


def largest_margin(model: Model, radius: float, input_norm: float) -> float:
    """A bound on |margin| for parameters of norm up to W and items of norm up to r.

    - `Linear`: w·(x - x') is at most 2rW.
    - `Bilinear`: (W, b)·(xx'ᵀ, -1) is at most W·√(r⁴ + 1).
    - `mahalanobis`: |b - ‖L(x - x')‖²| is at most W + (2rW)².
    """
    if type(model) is Linear:
        return 2 * input_norm * radius
    if type(model) is Bilinear:
        return radius * math.hypot(input_norm**2, 1)
    assert is_mahalanobis(model)
    return radius + (2 * input_norm * radius) ** 2
