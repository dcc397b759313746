"""From each item's loss to its suspicion and its q."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from pacpair._core.arrays import take
from pacpair._core.checks import (
    is_traced,
    require,
    require_non_negative,
    require_positive,
    require_scalar,
    require_shape,
)
from pacpair._core.labels import read_codes
from pacpair._core.settings import as_float
from pacpair._core.types import Scalar
from pacpair.sampling._distribution import read_vector

PerItem = Float[Array, " items"]
Classes = Int[Array, " items"]  # numbered from 0, and fewer than the items

# These five were chosen on the images of docs/noisy-labels.md, with other seeds than it reports.
_SHARPNESS = 2.0
_LEAST_SPREAD = 0.02  # the spread would vanish as a class is learned
_CLEAN_TOLERANCE, _NOISY_TOLERANCE = 2.5, 0.3  # in units of the loss at margin zero
_NOISY_SHARE = 1 / 7

_FEWEST_FOR_QUANTILES = 20
_FEWEST_FOR_SHARE = 3
_LN_2 = math.log(2)


def item_q(
    losses: Float[ArrayLike, " items"],
    labels: Any = None,
    nu: Float[ArrayLike, ""] = 1.0,
    *,
    baseline: Float[ArrayLike, ""] = _LN_2,
) -> PerItem:
    """q_i ∝ exp(-2·max(0, loss_i - threshold) / (nu·spread)), with each class keeping its share.

    Within an item's class, spread = median - first decile + 0.02, and the threshold is the median
    or, if higher, baseline·max(0.3, 2.5·(1 - 7ρ)). ρ is the share of all items whose loss exceeds
    `baseline`, the loss at margin zero. So where few labels look wrong, hard items stay trusted.

    A class of under 20 items takes the quantiles of all items, and one of under 3 keeps no share.
    For real-valued labels give none. An item whose loss is NaN keeps 1/n.

    >>> q = item_q([0.1, 0.1, 0.1, 2.0], labels=["a", "a", "a", "a"])
    >>> [round(float(p), 2) for p in q]
    [0.33, 0.33, 0.33, 0.0]
    """
    losses, nu, baseline = read_vector("losses", losses), as_float(nu), as_float(baseline)
    require_scalar("nu", nu)
    require_scalar("baseline", baseline)
    labels = np.zeros(len(losses)) if labels is None else labels
    if is_traced(labels):
        require_shape("labels", labels, len(losses), "item")
        classes = numbered(labels)
    else:
        classes = read_codes("labels", labels, len(losses))
    is_valid = require_positive("nu", nu) & require_non_negative("baseline", baseline)
    is_valid &= require(abs(losses) != np.inf, "losses must not be infinite", losses)
    is_valid &= require((losses == losses).any(), "every loss is NaN")
    _, factors = judge(losses, classes, nu, baseline)
    return jnp.where(is_valid, factors / len(losses), jnp.nan)


@jax.jit
def judge(
    losses: PerItem, classes: Classes, nu: Scalar, baseline: Scalar
) -> tuple[PerItem, PerItem]:
    """Each item's suspicion, (loss - median)/spread, and the factor n·q on its prior."""
    is_seen = ~jnp.isnan(losses)

    def class_sum(values: Array, classes: Classes) -> PerItem:
        values = jnp.where(is_seen, values, 0).astype(losses.dtype)
        return take(jax.ops.segment_sum(values, classes, len(classes)), classes)

    size = class_sum(is_seen, classes)
    own, is_small = _decile_and_median(losses, classes, is_seen), size < _FEWEST_FOR_QUANTILES
    decile, median = jax.lax.cond(
        is_small.any(),
        lambda: jnp.where(is_small[None], _decile_and_median(losses, 0 * classes, is_seen), own),
        lambda: own,
    )
    spread = median - decile + _LEAST_SPREAD

    failing = jnp.mean(losses > baseline, where=is_seen)
    tolerance = jnp.maximum(_CLEAN_TOLERANCE * (1 - failing / _NOISY_SHARE), _NOISY_TOLERANCE)
    excess = jnp.maximum(losses - jnp.maximum(median, tolerance * baseline), 0)
    tilt = -_SHARPNESS * excess / (nu * spread)

    # Each class keeps its share of q, but the smallest are pooled under the number n - 1. That is
    # free whenever any class holds three items. A class's largest tilt is subtracted from the
    # others, or all could underflow.
    pooled = jnp.where(size >= _FEWEST_FOR_SHARE, classes, len(classes) - 1)
    best = jax.ops.segment_max(jnp.where(is_seen, tilt, -jnp.inf), pooled, len(classes))
    trust = jnp.exp(tilt - take(best, pooled))
    factors = trust * class_sum(is_seen, pooled) / class_sum(trust, pooled)
    return jnp.where(is_seen, (losses - median) / spread, 0), jnp.where(is_seen, factors, 1)


def _decile_and_median(
    losses: PerItem, classes: Classes, is_seen: Bool[Array, " items"]
) -> Float[Array, "2 items"]:
    """Of the losses seen in each item's class, interpolated as NumPy's quantiles are."""
    count = len(losses)
    ascending = jax.lax.sort(
        (jnp.where(is_seen, classes, count), losses), num_keys=2, is_stable=False
    )[1]
    sizes = jax.ops.segment_sum(is_seen.astype(jnp.int32), classes, count)
    start, last = take(jnp.cumsum(sizes) - sizes, classes), take(sizes, classes) - 1

    def quantile(level: float) -> PerItem:
        below, fraction = jnp.divmod(level * last, 1)
        low, high = (start + jnp.minimum(below.astype(int) + k, last) for k in (0, 1))
        return (1 - fraction) * ascending[low] + fraction * ascending[high]

    return jnp.stack([quantile(0.1), quantile(0.5)])


def numbered(labels: Array) -> Classes:
    return jnp.unique(labels, size=len(labels), return_inverse=True)[1]
