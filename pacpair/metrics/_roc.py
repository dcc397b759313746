"""Areas under the ROC curve, by sorting. They take traced input, so a sweep can call them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Real

from pacpair._core.checks import (
    as_array,
    is_traced,
    namespace,
    require,
    require_scalar,
    require_shape,
)
from pacpair._core.labels import read_numbers
from pacpair._core.types import Scalar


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


def _classes(labels: Any, used: Any) -> tuple[Any, Any]:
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
