"""Margin losses φ(m). On a pair with target t the loss is t·φ(m) + (1 - t)·φ(-m)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, ArrayLike, Float

from pacpair._checks import as_pytree

__all__ = [
    "Constants",
    "MarginLoss",
    "exponential",
    "hinge",
    "logistic",
    "sigmoid",
    "squared",
    "squared_hinge",
]

Values = Float[Array, "*pairs"]


class Constants(NamedTuple):
    """What the theory needs to know of φ, for margins with |m| ≤ B.

    Attributes:
        convex: whether φ is convex everywhere.
        lipschitz: the largest |φ'| on that range.
        smoothness: the largest |φ''| anywhere; infinite if φ has a kink.
        bound: the largest φ on that range. No loss here is negative.
    """

    convex: bool
    lipschitz: float
    smoothness: float
    bound: float


class MarginLoss(eqx.Module):
    """A loss of the margin alone, which lets q be recomputed from one embedding per item.

    Args:
        function: φ, applied elementwise.
        floor: the least loss that any margin reaches for target t. Gibbs sampling subtracts it,
            or it would distrust every tie. Zero by default.
        constants: maps the largest margin B to the loss's `Constants`.

    >>> savage = MarginLoss(lambda m: jax.nn.sigmoid(-m) ** 2)
    >>> float(savage(0.0))
    0.25
    """

    function: Callable[[Values], Values] = eqx.field(converter=as_pytree)
    floor: Callable[[Values], Values] = eqx.field(static=True, default=jnp.zeros_like, kw_only=True)
    constants: Callable[[float], Constants] | None = eqx.field(
        static=True, default=None, kw_only=True
    )

    def __call__(
        self, margin: Float[ArrayLike, "*pairs"], target: Float[ArrayLike, "*pairs"] = 1.0
    ) -> Values:
        margin = jnp.asarray(margin)
        # The side without weight sees a harmless margin, because 0·inf is NaN.
        if_first_wins = self.function(jnp.where(jnp.greater(target, 0), margin, 0.0))
        if_second_wins = self.function(jnp.where(jnp.less(target, 1), -margin, 0.0))
        return if_first_wins * target + if_second_wins * (1 - target)


class _Logistic(MarginLoss):
    def __call__(
        self, margin: Float[ArrayLike, "*pairs"], target: Float[ArrayLike, "*pairs"] = 1.0
    ) -> Values:
        return _cross_entropy(jnp.asarray(margin, float), jnp.asarray(target, float))


@jax.custom_jvp
def _cross_entropy(margin: Values, target: Values) -> Values:
    """Both sides of the logistic loss from one exponential, which is most of training's cost."""
    return jnp.where(margin > 0, 1 - target, -target) * margin + jnp.log1p(jnp.exp(-abs(margin)))


@_cross_entropy.defjvp
def _cross_entropy_jvp(
    primals: tuple[Values, Values], tangents: tuple[Values, Values]
) -> tuple[Values, Values]:
    margin, target = primals
    odds = jnp.exp(jnp.where(margin > 0, -margin, margin))
    upset = odds / (1 + odds)
    slope = jnp.where(margin > 0, 1 - target - upset, upset - target)
    return _cross_entropy(margin, target), slope * tangents[0] - margin * tangents[1]


_STEEPEST = 30.0


def _exponential(margin: Values) -> Values:
    # Past e^30 it continues along its tangent: still convex, and its gradient stays finite.
    is_steep = margin < -_STEEPEST
    curve = jnp.exp(jnp.where(is_steep, _STEEPEST, -margin))
    return curve * jnp.where(is_steep, 1 - margin - _STEEPEST, 1)


def _exponential_constants(b: float) -> Constants:
    slope = math.exp(min(b, _STEEPEST))
    return Constants(True, slope, math.exp(_STEEPEST), slope * (1 + max(b - _STEEPEST, 0)))


logistic = _Logistic(
    lambda m: jax.nn.softplus(-m),
    floor=lambda t: entr(t) + entr(1 - t),
    constants=lambda b: Constants(True, 1.0, 0.25, b + math.log1p(math.exp(-b))),
)
"""ln(1 + exp(-m)): the Bradley-Terry likelihood, and the paper's loss."""

hinge = MarginLoss(
    lambda m: jax.nn.relu(1 - m),
    floor=lambda t: 2 * jnp.minimum(t, 1 - t),
    constants=lambda b: Constants(True, 1.0, math.inf, 1 + b),
)
"""max(0, 1 - m)."""

squared_hinge = MarginLoss(
    lambda m: jax.nn.relu(1 - m) ** 2,
    floor=lambda t: 4 * t * (1 - t),
    constants=lambda b: Constants(True, 2 * (1 + b), 2.0, (1 + b) ** 2),
)
"""max(0, 1 - m)²."""

squared = MarginLoss(
    lambda m: (1 - m) ** 2, floor=squared_hinge.floor, constants=squared_hinge.constants
)
"""(1 - m)²."""

exponential = MarginLoss(
    _exponential, floor=lambda t: 2 * jnp.sqrt(t * (1 - t)), constants=_exponential_constants
)
"""exp(-m), continued linearly below m = -30."""

sigmoid = MarginLoss(
    lambda m: jax.nn.sigmoid(-m),
    floor=lambda t: jnp.minimum(t, 1 - t),
    constants=lambda b: Constants(False, 0.25, 1 / math.sqrt(108), 1 / (1 + math.exp(-b))),
)
"""1 / (1 + exp(m)): bounded by 1, and not convex."""
