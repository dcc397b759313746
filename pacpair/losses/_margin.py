"""Losses of a margin, with the constants that the theory needs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from pacpair import models
from pacpair._core.checks import require, require_non_negative
from pacpair._core.settings import Checked, as_float, as_pytree
from pacpair._core.types import Flag, Model, Scalar
from pacpair.pairs import Example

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
        if jnp.shape(if_first_wins) != jnp.broadcast_shapes(margin.shape, jnp.shape(target)):
            raise ValueError(
                "a MarginLoss's function must give one loss per margin; it gave shape "
                f"{jnp.shape(if_first_wins)} for {margin.shape}"
            )
        if_second_wins = self.function(jnp.where(jnp.less(target, 1), -margin, 0.0))
        return if_first_wins * target + if_second_wins * (1 - target)

    @staticmethod
    def of(function: Callable[[Values], Values]) -> "MarginLoss":
        """The loss of an Equinox module that is φ when called, and whose fields may be traced.

        Its methods `floor` and `constants`, if it has them, stand for those arguments.
        """
        floor = getattr(function, "floor", jax.tree_util.Partial(jnp.zeros_like))
        return _OfModule(function, floor=floor, constants=getattr(function, "constants", None))


class _OfModule(MarginLoss):
    """A module's methods hold its arrays, so here they are not static."""

    floor: Callable[[Values], Values] = eqx.field(kw_only=True)
    constants: Callable[[float], Constants] | None = eqx.field(kw_only=True)


class _Logistic(MarginLoss):
    def __call__(
        self, margin: Float[ArrayLike, "*pairs"], target: Float[ArrayLike, "*pairs"] = 1.0
    ) -> Values:
        return _cross_entropy(jnp.asarray(margin, float), jnp.asarray(target, float))


@jax.custom_jvp
def _cross_entropy(margin: Values, target: Float[Array, "..."]) -> Values:
    """Binary cross-entropy t·softplus(-m) + (1 - t)·softplus(m).

    This form and its derivative take one exponential each, and that is most of training's cost.
    """
    return jnp.where(margin > 0, 1 - target, -target) * margin + jnp.log1p(jnp.exp(-abs(margin)))


@_cross_entropy.defjvp
def _cross_entropy_jvp(
    primals: tuple[Values, Values], tangents: tuple[Values, Values]
) -> tuple[Values, Values]:
    margin, target = primals
    odds = jnp.exp(jnp.where(margin > 0, -margin, margin))
    upset = odds / (1 + odds)  # the chance of the less likely outcome, σ(-|m|)
    slope = jnp.where(margin > 0, 1 - target - upset, upset - target)
    return _cross_entropy(margin, target), slope * tangents[0] - margin * tangents[1]


# The parts of each loss are named functions, since a lambda cannot be pickled.
def _logistic(margin: Values) -> Values:
    return jax.nn.softplus(-margin)


def _entropy(target: Values) -> Values:
    return entr(target) + entr(1 - target)


def _logistic_constants(b: float) -> Constants:
    return Constants(True, 1.0, 0.25, b + math.log1p(math.exp(-b)))


logistic = _Logistic(_logistic, floor=_entropy, constants=_logistic_constants)
"""ln(1 + exp(-m)): the Bradley-Terry likelihood, and the paper's loss."""


def _hinge(margin: Values) -> Values:
    return jax.nn.relu(1 - margin)


def _hinge_floor(target: Values) -> Values:
    return 2 * jnp.minimum(target, 1 - target)


def _hinge_constants(b: float) -> Constants:
    return Constants(True, 1.0, math.inf, 1 + b)


hinge = MarginLoss(_hinge, floor=_hinge_floor, constants=_hinge_constants)
"""max(0, 1 - m): zero once a pair is in order by a margin of 1. It is not smooth."""


def _squared_hinge(margin: Values) -> Values:
    return jax.nn.relu(1 - margin) ** 2


def _squared(margin: Values) -> Values:
    return (1 - margin) ** 2


def _squared_floor(target: Values) -> Values:
    return 4 * target * (1 - target)


def _squared_constants(b: float) -> Constants:
    return Constants(True, 2 * (1 + b), 2.0, (1 + b) ** 2)


squared_hinge = MarginLoss(_squared_hinge, floor=_squared_floor, constants=_squared_constants)
"""max(0, 1 - m)²: the hinge made smooth."""

squared = MarginLoss(_squared, floor=_squared_floor, constants=_squared_constants)
"""(1 - m)²: least squares, which also punishes a margin above 1."""

_STEEPEST = 30.0


def _exponential(margin: Values) -> Values:
    # Past e^30 it continues along its tangent: still convex, and its gradient stays finite.
    is_steep = margin < -_STEEPEST
    curve = jnp.exp(jnp.where(is_steep, _STEEPEST, -margin))
    return curve * jnp.where(is_steep, 1 - margin - _STEEPEST, 1)


def _exponential_floor(target: Values) -> Values:
    return 2 * jnp.sqrt(target * (1 - target))


def _exponential_constants(b: float) -> Constants:
    slope = math.exp(min(b, _STEEPEST))
    return Constants(True, slope, math.exp(_STEEPEST), slope * (1 + max(b - _STEEPEST, 0)))


exponential = MarginLoss(_exponential, floor=_exponential_floor, constants=_exponential_constants)
"""exp(-m), as in RankBoost, continued linearly below m = -30."""


def _sigmoid(margin: Values) -> Values:
    return jax.nn.sigmoid(-margin)


def _sigmoid_floor(target: Values) -> Values:
    return jnp.minimum(target, 1 - target)


def _sigmoid_constants(b: float) -> Constants:
    return Constants(False, 0.25, 1 / math.sqrt(108), 1 / (1 + math.exp(-b)))


sigmoid = MarginLoss(_sigmoid, floor=_sigmoid_floor, constants=_sigmoid_constants)
"""1 / (1 + exp(m)): bounded by 1, and not convex."""


class LabelGap(eqx.Module):
    """φ((f(x_i) - f(x_j))·(y_i - y_j)): a pair's margin, times the gap between its labels.

    A source gives only the sign of that gap, so each item must be `(features, label)`, as in
    `pairs.ranked((x, y), y)`. The model sees the features alone. A tie costs φ(0).

    >>> from pacpair import metrics, pairs
    >>> scores, grades = jnp.array([0.0, 0.5]), jnp.array([4, 1])
    >>> source = pairs.ranked((scores, grades), grades)
    >>> float(metrics.risk(jnp.asarray, source, loss=LabelGap(hinge)))  # 1 + 0.5·3
    2.5
    """

    margin_loss: MarginLoss = logistic

    def __call__(
        self, model: Model, v: PyTree, example: Example, *, key: PRNGKeyArray | None = None
    ) -> Scalar:
        is_labelled = (
            isinstance(item, tuple) and len(item) == 2 and jnp.shape(item[1]) == ()
            for item in example.items
        )
        if len(example.items) != 2 or not all(is_labelled):
            raise ValueError(
                "LabelGap needs pairs of items that are each (features, label); give the source "
                "the tuple (x, y) as its items"
            )
        features, (first, second) = zip(*example.items, strict=True)
        gap = jnp.asarray(first, float) - jnp.asarray(second, float)
        margin = models.margin(model, example._replace(items=features), key=key)
        return self.margin_loss(margin * gap)


class TwoThresholds(Checked):
    """t·φ(near - d²) + (1 - t)·φ(d² - far), for the squared distance d² of a `Metric`.

    Items of one class should be within `near`, and others beyond `far`. With φ(m) = 1(m < 0) it
    counts the pairs that are not. The model's own threshold plays no part.

    >>> from pacpair import metrics, pairs
    >>> source = pairs.same_class(jnp.array([[0.0], [2.0]]), ["a", "b"])
    >>> float(metrics.risk(models.mahalanobis(1), source, loss=TwoThresholds(1, 9)))  # 1 + 9 - 4
    6.0
    """

    near: Scalar = eqx.field(converter=as_float)
    far: Scalar = eqx.field(converter=as_float)
    margin_loss: MarginLoss = eqx.field(default=hinge, kw_only=True)

    def _check(self) -> Flag:
        is_valid = require_non_negative("near", self.near) & require_non_negative("far", self.far)
        return is_valid & require(self.near <= self.far, "near must not exceed far")

    def __call__(
        self, model: Model, v: PyTree, example: Example, *, key: PRNGKeyArray | None = None
    ) -> Scalar:
        if not isinstance(model, models.Metric) or len(example.items) != 2:
            raise ValueError("TwoThresholds needs pairs, and a `Metric` such as `mahalanobis`")
        unshifted = eqx.tree_at(lambda metric: metric.threshold, model, jnp.zeros(()))
        closeness, target = models.margin(unshifted, example, key=key), example.target
        # The side without weight sees a harmless margin, because 0·inf is NaN.
        if_same = self.margin_loss(jnp.where(target > 0, self.near + closeness, 0.0))
        if_other = self.margin_loss(jnp.where(target < 1, -closeness - self.far, 0.0))
        return target * if_same + (1 - target) * if_other
