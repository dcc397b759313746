"""Figure 3's three errors, over all pairs of the clean test items.

`pacpair.metrics` gives the same numbers for any model and source. Here the pairs are dense tiles
of the n × n grid, which need no gathering and run many times faster.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from pacpair._core.descent import ascend
from pacpair._core.types import Flag, Scalar
from pacpair.adversary import WeightAscent
from pacpair.constraints import Ball
from pacpair.paper._task import Plane, Points, true_scores

_HUGE = 80  # a score whose exponential float32 still holds, far beyond any that training reaches
# The items are cut into bands, and a tile is one band against another. The grid is symmetric, so
# only the tiles on and above its diagonal are computed.
_BANDS = 5
_ROWS, _COLUMNS = np.triu_indices(_BANDS)
_COPIES = np.where(_ROWS == _COLUMNS, 1, 2).astype(np.float32)[:, None]  # with the mirror image


class Errors(NamedTuple):
    standard: Float[Array, "*trials"]
    weight_attack: Float[Array, "*trials"]
    input_attack: Float[Array, "*trials"]


def errors(model: Plane, items: Points, attack: WeightAscent, under_attack: Flag) -> Errors:
    """The three errors; the last two are NaN unless `under_attack`.

    The input attack is the exact worst case, which lowers each margin by radius·‖w‖.
    """
    ordered_pairs = len(items[0]) * (len(items[0]) - 1)
    rows, columns = (
        (items[0].reshape(_BANDS, -1)[bands], items[1].reshape(_BANDS, -1)[bands])
        for bands in (_ROWS, _COLUMNS)
    )

    def gaps(scorer: Callable[[Points], Array]) -> Float[Array, "tiles rows columns"]:
        return scorer(rows)[:, :, None] - scorer(columns)[:, None, :]

    def mean_times_difference(values: Float[Array, "tiles rows columns"]) -> Plane:
        by_row, by_column = (_COPIES * values.sum(axis) / ordered_pairs for axis in (2, 1))
        return Plane(jax.tree.map(lambda r, c: jnp.sum(by_row * r - by_column * c), rows, columns))

    def error(scorer: Plane, drop: Scalar | float = 0.0) -> Scalar:
        # Where an item meets itself both sides are zero, so it does not count.
        is_wrong = gaps(scorer) * gaps(true_scores) < drop * abs(gaps(true_scores))
        return jnp.sum(_COPIES * is_wrong.sum(axis=1)) / ordered_pairs

    def all_errors() -> Errors:
        # The loss's slope in the margin m is sigmoid(m) - target, and v changes only the first.
        of_targets = mean_times_difference((1 + jnp.sign(gaps(true_scores))) / 2)

        def gradient(v: Plane) -> Plane:
            # sigmoid(a - b) = e^a / (e^a + e^b): an exponential for each item, not for each pair.
            moved = eqx.apply_updates(model, v)
            first, second = (jnp.exp(moved(x).clip(-_HUGE, _HUGE)) for x in (rows, columns))
            chances = first[:, :, None] / (first[:, :, None] + second[:, None, :])
            return optax.tree.sub(mean_times_difference(chances), of_targets)

        steps, step_size, ball = attack.steps, attack.step_size, Ball(attack.radius)
        shift = ascend(gradient, model, steps=steps, step_size=step_size, projection=ball)
        attacked = eqx.apply_updates(model, shift)
        worst_drop = attack.radius * jnp.hypot(*model.weights)
        return Errors(error(model), error(attacked), error(model, worst_drop))

    nan = jnp.asarray(jnp.nan, model.weights[0].dtype)
    return jax.lax.cond(under_attack, all_errors, lambda: Errors(error(model), nan, nan))
