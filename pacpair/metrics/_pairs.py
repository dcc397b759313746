"""Means over pairs, in JAX, so that a sweep can call them.

A model's are over every pair of a source: pass `pairs.sample` or `Listed.subset` for fewer. The
areas under the ROC curve are over the positive-negative pairs of scores, and are found by sorting.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree, Real

from pacpair._core.checks import (
    as_array,
    is_traced,
    namespace,
    require,
    require_scalar,
    require_shape,
)
from pacpair._core.labels import read_numbers
from pacpair._core.types import Model, Scalar
from pacpair.adversary import Adversary, InputAscent, WeightAscent
from pacpair.losses import MarginLoss, logistic
from pacpair.losses._objective import Loss, as_loss, weighted_sum
from pacpair.models import margin
from pacpair.pairs import Example, Listed, Pairs
from pacpair.sampling import take_snapshot
from pacpair.training import Run

Mask = Bool[Array, " items"]

_zero_one = MarginLoss(lambda m: (1 - jnp.sign(m)) / 2)
_linear = MarginLoss(jnp.negative)


@eqx.filter_jit
def risk(model: Model, pairs: Pairs, *, loss: Loss = logistic, v: PyTree = None) -> Scalar:
    """The empirical risk R_S: the mean loss under the source's prior, a U-statistic."""
    if isinstance(model, Run):
        raise TypeError("pass run.model, not the run")
    snapshot = take_snapshot(model, v, as_loss(loss), Adversary(), pairs, pairs.size)
    return _mean(snapshot.losses, pairs)


def pair_error(model: Model, pairs: Pairs) -> Scalar:
    """The chance that the margin has the wrong sign. A zero margin, or a tie, counts 1/2."""
    return risk(model, pairs, loss=_zero_one)


@eqx.filter_jit
def weight_attack_error(
    model: Model, pairs: Pairs, attack: WeightAscent, *, loss: Loss = logistic
) -> Scalar:
    """`pair_error` at w + v, where v is the attack's ascent on the risk over all of `pairs`.

    Unless the attack has a `step_size`, this is the worse of the paper's steps and normalised
    ones, which reach the radius however small the gradient. It bounds the worst case from below.
    """
    shifts = [attack.begin_epoch(None, as_loss(loss), model, None, pairs)]
    if attack.step_size is None:
        shifts.append(attack._shift(loss, model, pairs, None))
    return jnp.stack([pair_error(attack.perturb(model, v)[0], pairs) for v in shifts]).max()


@eqx.filter_jit
def input_attack_error(
    model: Model, pairs: Pairs, attack: InputAscent, *, loss: Loss | None = None
) -> Scalar:
    """`pair_error` after the attack's ascent on each pair's own loss.

    By default normalised steps lower the margin itself, since a loss is flat where the margin is
    large; steps of a `step_size` raise the logistic loss. An ascent may stop short of the worst
    case, so this bounds the robust error from below.
    """
    ascended = as_loss(loss or (_linear if attack.step_size is None else logistic))

    def error(model: Model, _: None, example: Example) -> Scalar:
        return _zero_one(margin(model, attack.attack(ascended, model, example)), example.target)

    return risk(model, pairs, loss=error)


@eqx.filter_jit
def alignment(model: Model, pairs: Pairs) -> Scalar:
    """Kernel-target alignment E[K·Y] / √(E[K²]·E[Y²]), for margin K and Y = 2·target - 1.

    It is 0 if either is zero on every pair.
    """
    product = risk(model, pairs, loss=MarginLoss(lambda m: m))
    kernel_norm = risk(model, pairs, loss=MarginLoss(jnp.square))
    target_norm = _mean(lambda block: (2 * block.indices.target - 1) ** 2, pairs)
    norms = jnp.sqrt(kernel_norm * target_norm)
    return product / jnp.where(norms == 0, 1, norms)


def _mean(values: Callable[[Listed], Float[Array, " pairs"]], pairs: Pairs) -> Scalar:
    def add(carry: tuple[Scalar, Scalar], block: Listed) -> tuple[Scalar, Scalar]:
        # Kahan's sum: over millions of blocks, a plain float32 total would stop growing.
        total, residual = carry
        part = weighted_sum(values(block), block.prior) + residual
        new_total = total + part
        return new_total, jnp.where(jnp.isfinite(new_total), part - (new_total - total), 0)

    total, _ = pairs.fold(add, (jnp.zeros(()), jnp.zeros(())))
    return jnp.where(pairs.is_valid, total, jnp.nan)


def auc(
    scores: Real[ArrayLike, " items"],
    labels: Real[ArrayLike, " items"],
    *,
    where: Bool[ArrayLike, " items"] | None = None,
) -> Scalar:
    """P(a positive outscores a negative), with tied scores counting 1/2.

    The higher of the two labels is positive. Only items with `where` True count. Under `jit`,
    input that would otherwise raise gives NaN.

    >>> float(auc([0.9, 0.4, 0.4, 0.1], [1, 1, 0, 0]))
    0.875
    """
    return partial_auc(scores, labels, 1.0, where=where)


def partial_auc(
    scores: Real[ArrayLike, " items"],
    labels: Real[ArrayLike, " items"],
    max_fpr: Real[ArrayLike, ""],
    *,
    where: Bool[ArrayLike, " items"] | None = None,
) -> Scalar:
    """The area under the ROC curve for false-positive rates up to `max_fpr`, over `max_fpr`.

    That is `auc` against the highest-scoring negatives alone, without McClish's rescaling.
    """
    scores, labels, rate = read_numbers("scores", scores), as_array(labels), as_array(max_fpr)
    require_scalar("max_fpr", rate)
    used = as_array(np.ones(np.shape(scores), bool) if where is None else where).astype(bool)
    for name, values in (("scores", scores), ("labels", labels), ("where", used)):
        require_shape(name, values, np.size(scores), "item")
    positive, negative = _classes(labels, used)
    is_valid = (
        require((rate > 0) & (rate <= 1), "max_fpr must lie in (0, 1]", rate)
        & require((scores == scores) | ~used, "scores must not be NaN")
        & require(positive.any() & negative.any(), "there is no comparable pair: one class only")
        & require(positive | negative | ~used, "labels must take two values", labels)
    )
    if not is_traced(scores):  # float32 would tie scores that differ
        scores = np.unique(scores, return_inverse=True)[1]
    return jnp.where(is_valid, _area(scores, positive, negative, rate), jnp.nan)


def _classes(labels: Real[ArrayLike, " items"], used: Mask) -> tuple[Mask, Mask]:
    """Which of the used items have the highest label, and which the lowest."""
    xp = namespace(labels, used)
    labels = xp.asarray(labels, float)
    highest = xp.nanmax(xp.where(used, labels, -np.inf), initial=-np.inf)
    lowest = xp.nanmin(xp.where(used, labels, np.inf), initial=np.inf)
    return used & (labels == highest), used & (labels == lowest) & (lowest < highest)


@jax.jit
def _area(scores: Array, positive: Array, negative: Array, max_fpr: Real[Array, ""]) -> Scalar:
    scores, positive, negative = map(jnp.flip, jax.lax.sort((scores, positive, negative)))
    # The curve has a corner after each run of tied scores, and is straight between corners.
    is_corner = jnp.append(scores[1:] != scores[:-1], True)
    tpr, fpr = (
        jnp.pad(jax.lax.cummax(jnp.where(is_corner, jnp.cumsum(mask), 0)), (1, 0)) / mask.sum()
        for mask in (positive, negative)
    )
    width, step = jnp.diff(jnp.minimum(fpr, max_fpr)), jnp.diff(fpr)
    rise = jnp.diff(tpr) * width / jnp.where(step > 0, step, 1)
    return jnp.sum(width * (tpr[:-1] + rise / 2)) / max_fpr
