"""The assumptions of the bounds on a loss, checked against a model or a finished run.

All of them assume bounded items and parameters, and hence a bounded margin. The stability bounds
also assume plain steps on a convex loss, or on the convex-concave `SaddleLoss`.
"""

import dataclasses
import math
from typing import Any, TypeGuard, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from pacpair._core.arrays import length
from pacpair._core.checks import require_non_negative
from pacpair._core.settings import Checked, as_float
from pacpair._core.types import Flag, Items, Model, Scalar
from pacpair.adversary import Adversary, Simultaneous
from pacpair.constraints import L2, Ball
from pacpair.losses import BatchLoss, MarginLoss, logistic
from pacpair.losses._objective import Loss, weighted_sum
from pacpair.models import Bilinear, Linear, Metric, mahalanobis, margin
from pacpair.pairs import Example, Pairs, Spanned
from pacpair.sampling import Gibbs, KLBudget, Sampler, Snapshot, Uniform, plan_for
from pacpair.theory._stability import RunConstants, Stability
from pacpair.training import Run, Trainer

_NORM_ROUNDING = 1e-6  # relative, of a norm that was clipped in float32
_SUM_ROUNDING = 1e-4  # relative, of a float32 sum over a table
_PROBE = 2**14  # pairs on which a risk is measured, where there is no table


class AssumptionError(ValueError):
    """Assumptions of a bound are not met. Each has a line, which starts with its name."""


class Checklist:
    """The assumptions that have failed so far, so that one error can name them all."""

    def __init__(self) -> None:
        self.failures: list[str] = []

    def fail(self, name: str, reason: str) -> None:
        self.failures.append(f"{name}: {reason}")

    def assume(self, condition: object, name: str, reason: str) -> None:
        if not condition:
            self.fail(name, reason)

    def raise_if_failed(self) -> None:
        if self.failures:
            raise AssumptionError("\n".join(self.failures))


class SaddleLoss(Checked):
    """φ(margin) + strength·(v·w + radius), for a `Linear` w with ‖w‖ ≤ radius and ‖v‖ ≤ 1.

    It is convex in w, linear in v, and never negative, so Theorem 2 applies to it. The best v
    makes it φ plus the penalty strength·‖w‖, up to a constant.
    """

    strength: Scalar = eqx.field(converter=as_float)
    radius: Scalar = eqx.field(converter=as_float)
    margin_loss: MarginLoss = eqx.field(default=logistic, kw_only=True)

    def _check(self) -> Flag:
        is_valid = require_non_negative("strength", self.strength)
        return is_valid & require_non_negative("radius", self.radius)

    def __call__(self, model: Linear, v: Float[Array, " features"], example: Example) -> Scalar:
        fit = self.margin_loss(margin(model, example), example.target)
        return fit + self.strength * (jnp.sum(v * model.weights) + self.radius)

    def settings(self, features: int) -> dict[str, Any]:
        """The arguments of `train` that run SGDA on this loss."""
        adversary = Simultaneous(jnp.zeros(features), projection=Ball(1.0))
        return {"loss": self, "adversary": adversary, "projection": Ball(self.radius)}


def _is_saddle(loss: object) -> TypeGuard[SaddleLoss]:
    """A subclass may compute any loss, so it does not count."""
    return type(loss) is SaddleLoss


def require_pairwise(loss: object) -> None:
    """Refused alone, since no other change to the run would help."""
    if isinstance(loss, BatchLoss):
        raise AssumptionError(
            f"pairwise loss: {type(loss).__name__} is a loss of a whole batch, so its risk is no "
            "mean over pairs, and one item moves every anchor's loss. Bound the model's error by "
            "`certify_metric` or `certify_ranking` on held-out items, or by `certify_posterior`"
        )


def check_inputs(checks: Checklist, items: Items, input_norm: float) -> None:
    if not eqx.is_array(items) or items.ndim != 2:
        checks.fail("bounded inputs", "the items must be one array, with a row of features each")
        return
    largest = float(np.linalg.norm(np.asarray(items, np.float64), axis=-1).max(initial=0))
    checks.assume(
        largest <= input_norm * (1 + _NORM_ROUNDING),
        "bounded inputs",
        f"an item has norm {largest:.6g}, above input_norm={input_norm:g}; clip the items to a "
        "norm that you fix before seeing them",
    )


def check_convex_model(checks: Checklist, model: Model, kinds: tuple[type, ...]) -> None:
    checks.assume(
        type(model) in kinds,
        "convex loss",
        f"it is known to be convex only for {' and '.join(kind.__name__ for kind in kinds)}, "
        f"not {type(model).__name__}",
    )


def radius_of(projection: object) -> float:
    return float(projection.radius) if type(projection) is Ball else math.inf


def norm_of(*models: Model) -> float:
    """The largest norm of these models' parameters, less what a projection leaves by rounding."""

    def squared(model: Model) -> float:
        arrays = jax.tree.leaves(eqx.filter(model, eqx.is_inexact_array))
        return sum(float(np.sum(np.asarray(array, np.float64) ** 2)) for array in arrays)

    return math.sqrt(max(map(squared, models))) / (1 + _NORM_ROUNDING)


def is_mahalanobis(model: Model) -> bool:
    return type(model) is Metric and type(model.embedding) is type(mahalanobis(1).embedding)


def width_of(model: Model) -> int:
    """The number of features of a `Linear`, `Bilinear` or `mahalanobis` model."""
    if type(model) is Linear:
        return len(model.weights)
    return cast(Bilinear, model.embedding if type(model) is Metric else model).matrix.shape[1]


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


def require_one_finished(run: Run) -> None:
    if np.ndim(run.status):
        raise ValueError(
            f"this is a batch of runs, of shape {np.shape(run.status)}; "
            "pick one with jax.tree.map(lambda leaf: leaf[k], runs)"
        )
    run.raise_if_failed()


def checked_constants(run: Run, pairs: Pairs, input_norm: float, *, averaged: bool) -> RunConstants:
    """The constants of a run, or an `AssumptionError` with every assumption that it fails."""
    require_non_negative("input_norm", input_norm)
    require_one_finished(run)
    require_pairwise(run.trainer.loss)
    checks = Checklist()
    _check_updates(checks, run)
    n = _check_pairs(checks, pairs)
    _check_sampler(checks, run.trainer.sampler, pairs, averaged)
    loss = _check_loss(checks, run)
    _check_objective(checks, run.trainer)
    check_inputs(checks, pairs.items, input_norm)
    if loss is not None:
        _check_start(checks, run, loss)
    checks.raise_if_failed()

    # Comparing risks takes the loss's range, which exists only if all the rest holds.
    assert n is not None
    assert loss is not None
    constants = _constants(run, loss, n, float(input_norm))
    _check_same_pairs(checks, run, pairs, constants)
    checks.raise_if_failed()
    return constants


def _check_updates(checks: Checklist, run: Run) -> None:
    trainer = run.trainer
    name = "one pair per step"
    checks.assume(trainer.batch_size == 1, name, f"batch_size is {trainer.batch_size}")
    checks.assume(trainer.batch_items is None, name, f"batch_items is {trainer.batch_items}")
    checks.assume(
        trainer.optimizer is optax.sgd,
        "plain SGD",
        "only the default optimizer is known to take plain steps, and a ready-made one cannot be "
        "inspected; pass step_size= and no optimizer",
    )
    checks.assume(not callable(trainer.step_size), "constant step", "step_size is a schedule")
    checks.assume(
        len(run.history.status) == trainer.epochs,
        "fixed number of steps",
        f"the run has {len(run.history.status)} epochs, but {trainer.epochs} were planned",
    )
    checks.assume(
        trainer.keep_best is None,
        "fixed number of steps",
        f"the model is that of the epoch with the best {trainer.keep_best!r}, and stability "
        "covers no such choice; leave keep_best out",
    )
    checks.assume(
        not run.has_changed,
        "fixed settings",
        "the settings, the pairs or the state were changed between epochs, or the history is not "
        "that of all the epochs, or the state was saved by release 0.1.0, which kept no record of "
        "them; use one Trainer throughout",
    )
    checks.assume(
        math.isfinite(radius_of(trainer.projection)),
        "projection",
        "a convex loss is bounded only on a bounded set; pass projection=Ball(radius)",
    )


def _check_pairs(checks: Checklist, pairs: Pairs) -> int | None:
    """The number of items, which padding makes less than the arrays' length."""
    if not (isinstance(pairs, Spanned) and pairs.label_blind):
        checks.fail(
            "label-blind pairs",
            "the candidates must be all pairs, chosen without looking at the data; use "
            "`pairs.all_pairs` without groups, or `pairs.same_class` without balancing",
        )
        return None
    checks.assume(pairs.row_count >= 4, "at least four items", f"there are {pairs.row_count}")
    return int(pairs.row_count)


def _check_sampler(checks: Checklist, sampler: Sampler, pairs: Pairs, averaged: bool) -> None:
    kind = type(sampler)
    # A plan cannot be made for pairs that the sampler refuses, and those have failed already.
    method = plan_for(sampler, pairs, 1).method if pairs.label_blind else sampler.method
    checks.assume(
        not sampler.corrected,
        "unweighted gradients",
        "importance weights make every step depend on every item; pass corrected=False",
    )
    if method == "weighted":
        checks.fail(
            "unweighted gradients",
            "weights from q make every step depend on every item; use method='table' or "
            "'rejection'",
        )
    elif method == "pool" and kind is not Uniform:
        checks.fail(
            "exact sampler",
            "without a table its draws have no recorded probability; use method='table', or "
            "'rejection' for Gibbs",
        )
    elif kind not in (Uniform, Gibbs, KLBudget):
        # A table makes any tilt exact. Rejection needs the tilt's range, known only for our own.
        checks.assume(
            method != "rejection" and not isinstance(sampler, Uniform),
            "exact sampler",
            f"the probabilities of {kind.__name__}'s draws cannot be checked; a sampler of your "
            "own must subclass Sampler, and use method='table'",
        )
    checks.assume(
        not averaged or kind in (Uniform, Gibbs, KLBudget),
        "bounded KL",
        "one run only estimates the KL, so the averaged bound needs a sampler that limits it: "
        "Uniform, Gibbs or KLBudget",
    )


def _check_loss(checks: Checklist, run: Run) -> MarginLoss | None:
    """The loss of the margin, if it has one."""
    loss, kinds = run.trainer.loss, (Linear, Bilinear)
    if _is_saddle(loss):
        loss, kinds = loss.margin_loss, (Linear,)
    check_convex_model(checks, run.model, kinds)
    if not isinstance(loss, MarginLoss) or loss.constants is None:
        checks.fail("convex loss", "use a `MarginLoss` with constants, or a `SaddleLoss`")
        return None
    checks.assume(loss.constants(1.0).convex, "convex loss", "this margin loss is not convex")
    return loss


def _check_objective(checks: Checklist, trainer: Trainer) -> None:
    """What is added to the loss, and what is ascended."""
    adversary, penalty, loss = trainer.adversary, trainer.penalty, trainer.loss
    if not _is_saddle(loss):
        checks.assume(
            type(adversary) is Adversary,
            "plain SGDA",
            f"{type(adversary).__name__} is not covered; use `SaddleLoss.settings`",
        )
        step_size = cast(Scalar, trainer.step_size if eqx.is_array(trainer.step_size) else 0)
        checks.assume(
            penalty is None
            or (type(penalty) is L2 and cast(L2, penalty).strength * step_size <= 1),
            "plain SGD",
            "the only penalty covered is L2, with penalty·step_size ≤ 1",
        )
        return
    checks.assume(
        type(adversary) is Simultaneous and adversary.step_size is None and penalty is None,
        "plain SGDA",
        "v must step with w, at the same step size and with no penalty; use `SaddleLoss.settings`",
    )
    if type(adversary) is Simultaneous:
        checks.assume(
            radius_of(adversary.projection) <= 1 and radius_of(trainer.projection) <= loss.radius,
            "projection",
            "a `SaddleLoss` needs ‖v‖ ≤ 1 and ‖w‖ ≤ its radius; use `SaddleLoss.settings`",
        )
        checks.assume(not np.any(adversary.start), "fixed start", "v must start at zero")


def _check_start(checks: Checklist, run: Run, loss: MarginLoss) -> None:
    at_zero, saddle = loss(0.0), run.trainer.loss
    if isinstance(saddle, SaddleLoss):
        at_zero += saddle.strength * saddle.radius
    checks.assume(
        math.isclose(run.history.risk[0], at_zero, rel_tol=_SUM_ROUNDING),
        "fixed start",
        "the run must start from w = 0, since any other start may have been fitted to the data",
    )


def _constants(run: Run, loss: MarginLoss, n: int, input_norm: float) -> RunConstants:
    """With the stability of the case that suits the run best."""
    trainer, saddle = run.trainer, run.trainer.loss
    radius, step_size = radius_of(trainer.projection), float(cast(Scalar, trainer.step_size))
    # The margin is linear in the parameters, so its gradient is as long as it is on the unit ball.
    slope_of_margin = largest_margin(run.model, 1.0, input_norm)
    assert loss.constants is not None
    _, slope, curvature, loss_range = loss.constants(slope_of_margin * radius)
    lipschitz = slope * slope_of_margin
    smoothness = curvature * slope_of_margin**2 if math.isfinite(curvature) else math.inf

    if is_minimax := _is_saddle(saddle):
        strength = float(saddle.strength)
        lipschitz = max(lipschitz + strength, strength * radius)
        smoothness += strength
        loss_range += strength * (radius + float(saddle.radius))
    elif isinstance(trainer.penalty, L2):
        # An L2 penalty shrinks both coupled runs alike, so it adds to α but not to L.
        smoothness += float(trainer.penalty.strength)

    case = Stability(
        steps=trainer.epochs * trainer.steps,
        step_size=step_size,
        lipschitz=lipschitz,
        minimax=is_minimax,
    )
    if is_minimax or step_size * smoothness <= 2:
        smooth = dataclasses.replace(case, smoothness=smoothness)
        case = min(smooth, case, key=lambda each: each.tail_constants(n)[0])
    return RunConstants(n, loss_range, case)


def _check_same_pairs(checks: Checklist, run: Run, pairs: Pairs, constants: RunConstants) -> None:
    """A run does not hold its pairs, so compare what it recorded of them."""
    history, (n, loss_range, _) = run.history, constants
    plan = plan_for(run.trainer.sampler, pairs, run.trainer.steps)
    log_size = math.log(n * (n - 1))
    name = "the run's own pairs"
    if not (
        len(run.item_counts) == length(pairs.items)
        and pairs.items.shape[1:] == (width_of(run.model),)
        and not np.asarray(run.item_counts)[n:].any()
        and math.isclose(history.entropy[0] + history.kl[0], log_size, rel_tol=_SUM_ROUNDING)
    ):
        checks.fail(name, "the run was trained on another number of items, features or pairs")
        return
    risk, spread = map(float, _risk_and_spread(run, pairs, plan.ends_with_table))
    pool = min(plan.size, _PROBE)
    # A pool only estimates the risk. By Bernstein's inequality, it all but never errs by this much.
    noise = 0 if plan.ends_with_table else 10 * spread / math.sqrt(pool) + 15 * loss_range / pool
    checks.assume(
        abs(risk - run.risk) <= noise + _SUM_ROUNDING * max(risk, 0.01),
        name,
        f"the model's risk is {risk:.4g} on these pairs, but was {run.risk:.4g} on the run's",
    )


@eqx.filter_jit
def _risk_and_spread(run: Run, pairs: Pairs, is_table: bool) -> tuple[Scalar, Scalar]:
    probe = pairs.table() if is_table else pairs.sample(jax.random.key(0), _PROBE)
    loss = cast(Loss, run.trainer.loss)  # a batch loss was refused before
    losses = Snapshot(run.model, run.v, loss, Adversary(), pairs).losses(probe)
    return weighted_sum(losses, probe.prior), losses.std()
