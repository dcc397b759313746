"""Explicit bounds on the generalisation gap of a training loss.

`stability_bound` is the paper's argument: stability, and a change of measure that is paid for
with the run's `trajectory`. `uniform_bound` is uniform convergence over a ball of models, from
Part II of Kar's slides.
"""

import math
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from pacpair._core.checks import require_non_negative
from pacpair._core.types import Model
from pacpair.losses import MarginLoss, logistic
from pacpair.models import Bilinear, Linear
from pacpair.pairs import Pairs, Spanned
from pacpair.sampling import Gibbs, KLBudget, Sampler, Uniform, nu_at, plan_for
from pacpair.theory._assumptions import (
    Checklist,
    check_inputs,
    checked_constants,
    is_mahalanobis,
    largest_margin,
    norm_of,
    require_one_finished,
    require_pairwise,
    width_of,
)
from pacpair.theory._certificate import confidence, require_delta, round_up
from pacpair.theory._stability import Stability, averaged_bound, single_run_bound
from pacpair.training import Run

_POOL_SHARE = 0.1  # of delta, for the pools that estimate a rejection sampler's mean tilt

_STABILITY_ASSUMPTION = (
    "The items are independent draws from one distribution, whose norms never exceed {norm:g}. "
    "That norm, any scaling and every setting of the run were fixed before seeing them, and the "
    "run was not picked from several. The gap is that of the training loss, over all pairs."
)
_ALL_PAIRS = "The items are independent draws from one distribution. The gap is over all pairs"
_TWO_LABELS = (
    "The items of each of the two labels are independent draws from that label's distribution. "
    "The gap is over pairs with these two labels"
)
_FIXED = (
    ", and is that of this loss, not of the misranking rate. No item's norm can exceed {norm:g}. "
    "That norm, any scaling, the loss and the radius of {radius:g} were fixed before seeing them."
)


class GapBound(NamedTuple):
    """With probability at least 1 - `delta`, true risk - training risk is at most `bound`.

    Attributes:
        loss_range: M. The loss lies in [0, M], so a gap of M is no news.
        divergence: the nats that the bound was charged for adaptive sampling.
        stability: the case and constants that were used; None from `uniform_bound`.
    """

    bound: float
    delta: float
    loss_range: float
    divergence: float
    stability: Stability | None
    assumption: str

    @property
    def is_vacuous(self) -> bool:
        """Whether the bound is M or more."""
        return not self.bound < self.loss_range

    def __str__(self) -> str:
        prefix = "vacuous: " if self.is_vacuous else ""
        return (
            f"{prefix}gap ≤ {round_up(self.bound):g} with probability "
            f"{confidence(self.delta)}, for a loss in [0, {self.loss_range:.4g}]. "
            f"{self.assumption}"
        )


class Trajectory(NamedTuple):
    """A run's whole sequence of draws, in nats, against the prior of its pair source.

    With a table, `kl` and `log_ratio` are unbiased for KL(Q ‖ P), but neither bounds it, because
    each q depends on earlier draws. Without one, `kl` and `entropy` are estimates from pools.

    Attributes:
        kl: Σ T_e·KL(q_e ‖ prior) over epochs e of T_e draws.
        entropy: Σ T_e·H(q_e). For all pairs, kl + entropy = T·ln(n(n - 1)).
        log_ratio: Σ ln(q/prior) over the draws. By rejection it estimates an upper bound, and
            from a pool it is None.
    """

    kl: float
    entropy: float
    log_ratio: float | None


def trajectory(run: Run) -> Trajectory:
    """The KL, entropy and log-ratio of one finished run."""
    require_one_finished(run)
    if run.trainer.batch_items is not None or run.trainer.sampler.method == "weighted":
        raise ValueError(
            "with batch_items or method='weighted', a run's steps are not draws from q, so it has "
            "no trajectory; history.kl still describes each q"
        )
    draws = run.trainer.steps * run.trainer.batch_size
    items_drawn = np.asarray(run.item_counts).sum(dtype=np.int64)
    if items_drawn not in (arity * draws * len(run.history.kl) for arity in (2, 3)):
        raise ValueError(
            f"the run's epochs did not all make the {draws} draws of its last settings, or its "
            "history lacks some of them, so their KL cannot be added up"
        )
    kl, entropy = (draws * _total(each) for each in (run.history.kl, run.history.entropy))
    log_ratio = run.history.log_ratio
    return Trajectory(kl, entropy, None if log_ratio is None else _total(log_ratio))


def _total(rows: Float[Array, " epochs"]) -> float:
    return float(np.asarray(rows, np.float64).sum())


def stability_bound(
    run: Run, pairs: Pairs, *, input_norm: float, delta: float = 0.05, averaged: bool = False
) -> GapBound:
    """Bound a finished run's generalisation gap, or raise an `AssumptionError` that says why not.

    It covers a `Linear` scorer or a `Bilinear` similarity, trained from zero on `all_pairs` or
    `same_class` by projected SGD on a convex margin loss; and a `Linear` one trained by SGDA on a
    `SaddleLoss`. At Table 1's step size, expect a vacuous bound below about 10^5 items.

    Args:
        pairs: the pairs that the run was trained on.
        input_norm: the largest norm that any item could have, seen or not.
        averaged: bound the mean gap over the sampler's randomness, as Lemma 1 does, with the most
            KL that the sampler could spend. By default it is this run's own gap, with its own
            log-ratio and item counts. Choose before seeing either bound.
    """
    require_delta(delta)
    constants = checked_constants(run, pairs, input_norm, averaged=averaged)
    assumption = _STABILITY_ASSUMPTION.format(norm=input_norm)
    if averaged:
        divergence = _largest_kl(run, constants.loss_range)
        bound = averaged_bound(constants, divergence, delta)
        assumption += " It is averaged over runs on these items."
    else:
        divergence, spent = _log_ratio(run, pairs, constants.loss_range, _POOL_SHARE * delta)
        betas = constants.stability.per_item(np.asarray(run.item_counts)[: constants.n])
        bound = single_run_bound(constants, betas, divergence, delta - spent)
    return GapBound(bound, delta, constants.loss_range, divergence, constants.stability, assumption)


def _log_ratio(run: Run, pairs: Pairs, loss_range: float, delta: float) -> tuple[float, float]:
    """An upper bound on the run's ln(Q/P), and the probability that it is not one."""
    trainer, sampler = run.trainer, run.trainer.sampler
    log_ratio = trajectory(run).log_ratio
    assert log_ratio is not None  # pools were refused
    spans = _tilt_spans(sampler, trainer.epochs, trainer.steps, loss_range)
    plan = plan_for(sampler, pairs, trainer.steps)
    if plan.has_table or spans is None or not spans.any():
        return log_ratio, 0.0
    # Each epoch's pool is fresh, so the errors of its mean tilt add as a martingale (Azuma).
    slack = trainer.steps * math.sqrt(np.sum(spans**2) * -math.log(delta) / (2 * plan.size))
    return log_ratio + slack, delta


def _largest_kl(run: Run, loss_range: float) -> float:
    trainer, sampler = run.trainer, run.trainer.sampler
    spans = _tilt_spans(sampler, trainer.epochs, trainer.steps, loss_range)
    if spans is not None:
        return trainer.steps * float(np.sum(spans**2)) / 8  # Hoeffding's lemma
    assert type(sampler) is KLBudget  # other samplers were refused
    return float(sampler.nats)


def _tilt_spans(sampler: Sampler, epochs: int, steps: int, loss_range: float) -> np.ndarray | None:
    """For each epoch, a bound on max - min of the tilt that holds on any data; None if unknown."""
    if type(sampler) is Uniform:
        return np.zeros(epochs)
    if type(sampler) is Gibbs:
        nus = np.array([float(nu_at(sampler.nu, epoch)) for epoch in range(epochs)])
        return np.where(np.arange(epochs) >= float(sampler.warmup), loss_range / nus, 0)
    if type(sampler) is KLBudget and sampler.loss_bound is not None:
        span = math.sqrt(8 * float(sampler.nats) / (epochs * steps))
        return np.full(epochs, span * min(loss_range / float(sampler.loss_bound), 1))
    return None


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
    require_pairwise(loss)
    require_non_negative("radius", radius)
    require_non_negative("input_norm", input_norm)
    checks = Checklist()
    _check_model(checks, model, pairs, radius)
    check_inputs(checks, pairs.items, input_norm)
    constants_at = loss.constants if isinstance(loss, MarginLoss) else None
    checks.assume(constants_at, "Lipschitz loss", "use a `MarginLoss` with constants")
    size, design = _disjoint_pairs(checks, pairs)
    checks.raise_if_failed()

    assert constants_at is not None
    margin_bound = largest_margin(model, float(radius), float(input_norm))
    _, slope, _, loss_range = constants_at(margin_bound)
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


def _disjoint_pairs(checks: Checklist, pairs: Pairs) -> tuple[int, str]:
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
