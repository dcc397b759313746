"""Uniform convergence over a ball of models, from Part II of Kar's slides."""

import math

import equinox as eqx
import numpy as np

from pacpair._core.checks import require_non_negative
from pacpair._core.types import Model
from pacpair.losses import MarginLoss, logistic
from pacpair.models import Bilinear, Linear
from pacpair.pairs import Pairs, Spanned
from pacpair.theory._certificate import require_delta
from pacpair.theory._gap import GapBound
from pacpair.theory._premises import (
    Checklist,
    check_inputs,
    is_mahalanobis,
    largest_margin,
    norm_of,
    width_of,
)
from pacpair.training import Run

_ALL_PAIRS = "The items are independent draws from one distribution. The gap is over all pairs"
_TWO_LABELS = (
    "The items of each of the two labels are independent draws from that label's distribution. "
    "The gap is over pairs with these two labels"
)
_FIXED = (
    ", and is that of this loss, not of the misranking rate. No item's norm can exceed {norm:g}. "
    "That norm, any scaling, the loss and the radius of {radius:g} were fixed before seeing them."
)


def uniform_bound(
    model: Model,
    pairs: Pairs,
    *,
    radius: float,
    input_norm: float,
    loss: MarginLoss = logistic,
    delta: float = 0.05,
) -> GapBound:
    """Bound true risk - `metrics.risk(model, pairs, loss=loss)`, however the model was trained.

    The bound is 2·ℓ·B/√m + M·√(ln(1/delta)/2m), for all the models within `radius` at once. B is
    their largest margin, on which the loss is ℓ-Lipschitz and at most M. It need not be convex.

    Args:
        model: `Linear`, `Bilinear` or `mahalanobis`.
        pairs: `all_pairs` or `same_class`, for which m is half the items; or `positive_negative`,
            for which it is the smaller class. Training may have used any pairs of these items.
        radius: the largest norm that the parameters could have, together, as under `Ball(radius)`.
        input_norm: the largest norm that any item could have, seen or not.

    >>> from pacpair import pairs
    >>> x = np.linspace(-0.5, 0.5, 2000)[:, None]
    >>> gap = uniform_bound(Linear(1), pairs.all_pairs(x, x[:, 0]), radius=4, input_norm=0.5)
    >>> round(gap.bound, 3), round(gap.loss_range, 3)
    (0.408, 4.018)
    """
    if isinstance(model, Run):
        raise TypeError("pass run.model, not the run")
    require_delta(delta)
    require_non_negative("radius", radius)
    require_non_negative("input_norm", input_norm)
    checks = Checklist()
    _check_model(checks, model, pairs, radius)
    check_inputs(checks, pairs.items, input_norm)
    constants = loss.constants if isinstance(loss, MarginLoss) else None
    checks.assume(constants, "Lipschitz loss", "use a `MarginLoss` with constants")
    size, design = _design(checks, pairs)
    checks.raise_if_failed()

    assert constants is not None
    margin_bound = largest_margin(model, float(radius), float(input_norm))
    _, slope, _, loss_range = constants(margin_bound)
    # For each kind of model, the margins' Rademacher average is at most B/√m.
    deviation = loss_range * math.sqrt(-math.log(delta) / 2)
    bound = (2 * slope * margin_bound + deviation) / math.sqrt(size)
    assumption = design + _FIXED.format(norm=input_norm, radius=radius)
    return GapBound(bound, delta, loss_range, 0.0, None, assumption)


def _check_model(checks: Checklist, model: Model, pairs: Pairs, radius: float) -> None:
    if type(model) not in (Linear, Bilinear) and not is_mahalanobis(model):
        kind = type(model).__name__
        checks.fail("bounded model", f"it must be Linear, Bilinear or mahalanobis, not {kind}")
        return
    norm = norm_of(model)
    checks.assume(
        norm <= radius,
        "bounded model",
        f"its parameters have norm {norm:.6g}, above radius={radius:g}; train with "
        "projection=Ball(radius), for a radius that you fix before seeing the items",
    )
    if eqx.is_array(pairs.items) and pairs.items.ndim == 2:
        width, found = width_of(model), pairs.items.shape[1]
        checks.assume(width == found, "bounded model", f"it takes {width} features, not {found}")


def _design(checks: Checklist, pairs: Pairs) -> tuple[int, str]:
    """m, the most pairs that share no item, and the assumption on the items."""
    if isinstance(pairs, Spanned) and pairs.label_blind:
        return int(pairs.row_count) // 2, _ALL_PAIRS
    if isinstance(pairs, Spanned) and pairs.arity == 2 and pairs.weight_below is None:
        rows = np.asarray(pairs.rows)[: pairs.row_count]
        # Rows that all have the same partners are positives, against all the negatives.
        if pairs.relation == "wins" and np.all(rows[:, 1:] == rows[0, 1:]):
            return min(len(rows), round(float(pairs.pair_count) / len(rows))), _TWO_LABELS
    checks.fail(
        "all pairs",
        "the risk must be over `all_pairs`, `same_class` or `positive_negative`, without groups, "
        "weights or balancing; training itself may use any pairs of the items",
    )
    return 0, ""
