"""The rules over pairs that pacpair ships."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from pacpair._core.checks import (
    require,
    require_count,
    require_non_negative,
    require_positive,
    require_scalar,
    require_shape,
)
from pacpair._core.settings import as_float, as_number_or_schedule
from pacpair._core.types import Flag, Scalar
from pacpair.losses._objective import weighted_sum
from pacpair.models import embed, similarity_of
from pacpair.pairs import Listed
from pacpair.sampling._distribution import divergence, normalise
from pacpair.sampling._sampler import Method, Sampler, Snapshot

Temperature = Scalar | optax.Schedule  # a schedule is a function of the epoch

_OCTAVES = 24.0  # how far below Hoeffding's temperature the search goes
_HALVINGS = 20
_ROUNDING = 1e-3  # the share of the budget left unspent, so that float32 cannot overdraw it


def nu_at(nu: Temperature, epoch: Int[Array, ""] | int) -> Scalar:
    """The temperature of an epoch. A schedule's value that is not positive becomes NaN."""
    if not callable(nu):
        return nu
    value = jnp.asarray(nu(epoch), float)
    require_scalar("a schedule's nu", value)
    return jnp.where(value > 0, value, jnp.nan)


def check_temperature(nu: Temperature, warmup: Scalar) -> Flag:
    is_valid = require_non_negative("warmup", warmup)
    if callable(nu):
        return is_valid
    require_scalar("nu", nu)
    return is_valid & require_positive("nu", nu)


class Uniform(Sampler):
    """q stays the prior: plain pairwise SGD.

    The draws are exact at any size. `method` only says whether the history comes from a table
    or from a pool.
    """

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        return jnp.zeros_like(candidates.prior)


class Gibbs(Sampler):
    """The paper's q ∝ prior·exp(-loss/nu), recomputed every epoch.

    The loss of a tie or soft target counts only above the least that the target allows.

    Args:
        nu: the temperature. Small values distrust high losses sharply; `inf` is uniform. It may
            be a function of the epoch, such as an optax schedule.
        warmup: the number of first epochs that draw from the prior. Algorithm 1 has one.
        method: also "rejection", which is exact in memory linear in the items.
        max_rounds: rejection ends with `Status.STALLED` when it would need more rounds than this,
            of `pool_size` proposals each.
    """

    nu: Temperature = eqx.field(converter=as_number_or_schedule, default=1.0)
    max_rounds: int = eqx.field(static=True, default=200, kw_only=True)
    warmup: Scalar = eqx.field(converter=as_float, default=1, kw_only=True)

    methods: ClassVar[tuple[Method, ...]] = ("table", "rejection", "pool")

    def _check(self) -> Flag:
        require_count("max_rounds", self.max_rounds)
        return check_temperature(self.nu, self.warmup)

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        sharpness = jnp.where(snapshot.epoch < self.warmup, 0, 1 / nu_at(self.nu, snapshot.epoch))
        return -sharpness * snapshot.excess_losses(candidates)


class KLBudget(Sampler):
    """`Gibbs` with nu set each epoch so that the run's Σ T_e·KL(q_e ‖ prior) is at most `nats`.

    Each of the run's T draws may spend nats/T. A small budget keeps q close to the prior: their
    total variation is at most √(nats/2T). The pairs must be chosen without looking at labels,
    as those of `pairs.all_pairs` are.

    Args:
        nats: the budget of the whole run.
        loss_bound: M, the largest loss; larger ones count as M. With it nu = M·√(T/(8·nats)), which
            needs no table but spends only a part of the budget. Without it each epoch searches
            the table for the least nu that it can afford.
        method, max_rounds: as in `Gibbs`, but there is no pool, and beyond a table "auto" rejects.
    """

    nats: Scalar = eqx.field(converter=as_float)
    max_rounds: int = eqx.field(static=True, default=200, kw_only=True)
    loss_bound: Scalar | None = eqx.field(
        converter=lambda bound: None if bound is None else as_float(bound),
        default=None,
        kw_only=True,
    )

    methods: ClassVar[tuple[Method, ...]] = ("table", "rejection")

    def _check(self) -> Flag:
        require_count("max_rounds", self.max_rounds)
        is_valid = require_non_negative("nats", self.nats)
        if self.loss_bound is not None:
            is_valid &= require_positive("loss_bound", self.loss_bound)
        return is_valid

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        losses = snapshot.excess_losses(candidates)
        allowance = (1 - _ROUNDING) * self.nats / snapshot.total_draws
        # Hoeffding's lemma: a tilt that spans r has a KL of at most r²/8.
        span = jnp.sqrt(8 * allowance)
        if self.loss_bound is not None:
            return -span * jnp.clip(losses / self.loss_bound, 0, 1)

        is_used = candidates.prior > 0
        losses -= jnp.min(losses, where=is_used, initial=jnp.inf)
        spread = jnp.max(losses, where=is_used, initial=0)
        safe_tilt = -span * losses / jnp.where(spread > 0, spread, 1)

        # Bisect on log₂ of the factor by which the budget allows that tilt to grow.
        def halve(level: Array, octaves: Scalar) -> Scalar:
            trial = octaves + _OCTAVES / 2.0 ** (level + 1)
            _, log_ratio = normalise(2**trial * safe_tilt, candidates.prior)
            return jnp.where(divergence(log_ratio, candidates.prior) <= allowance, trial, octaves)

        return 2 ** jax.lax.fori_loop(0, _HALVINGS, halve, jnp.zeros_like(spread)) * safe_tilt


class _Correctable(Sampler):
    corrected: bool = eqx.field(static=True, default=True, kw_only=True)  # pyright: ignore[reportIncompatibleVariableOverride]


class Fixed(_Correctable):
    """A q that the user gives, up to a factor: one value for each row of `pairs.table()`.

    With `corrected=True`, gradients are multiplied by prior/q.
    """

    q: Float[Array, " pairs"] = eqx.field(converter=as_float)
    corrected: bool = eqx.field(static=True, default=False, kw_only=True)

    methods: ClassVar[tuple[Method, ...]] = ("table",)

    def _check(self) -> Flag:
        return require_non_negative("q", self.q) & require(self.q.sum() > 0, "q is all zero")

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        require_shape("q", self.q, candidates.size, "pair")
        return jnp.log(self.q) - jnp.log(candidates.prior)


class _Proportional(_Correctable):
    smoothing: Scalar = eqx.field(converter=as_float, default=0.1, kw_only=True)

    def _check(self) -> Flag:
        is_share = (self.smoothing >= 0) & (self.smoothing <= 1)
        return require(is_share, "smoothing must lie in [0, 1]", self.smoothing)

    @abc.abstractmethod
    def _sizes(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]: ...

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        sizes = self._sizes(snapshot, candidates)
        mean = weighted_sum(sizes, candidates.prior)
        relative = jnp.where(mean == 0, 1, sizes / mean)
        return jnp.log((1 - self.smoothing) * relative + self.smoothing)


class LossProportional(_Proportional):
    """q/prior = (1 - smoothing)·|loss|/mean|loss| + smoothing: hard pairs first.

    Gradients are multiplied by prior/q, which is at most 1/smoothing, unless `corrected=False`.
    """

    def _sizes(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        return abs(snapshot.losses(candidates))


class GradientProportional(_Proportional):
    """As `LossProportional` with the gradient's norm, which minimises the gradient's variance."""

    def _sizes(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        return snapshot.gradient_norms(candidates)


class TopNegatives(Sampler):
    """Partial AUC: only pairs whose negative is among the top `max_fpr` of negatives by score.

    Use it with a scorer on `positive_negative`. Negatives tied at the cut all stay. A
    target other than 1 fails the run.
    """

    max_fpr: Scalar = eqx.field(converter=as_float)

    def _check(self) -> Flag:
        is_rate = (self.max_fpr > 0) & (self.max_fpr <= 1)
        return require(is_rate, "max_fpr must lie in (0, 1]", self.max_fpr)

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        if similarity_of(snapshot.model) is not None:
            raise ValueError("TopNegatives needs a scorer, and this model compares embeddings")
        negatives = candidates.indices.items[1]
        scores = embed(snapshot.model, candidates.items).ravel()
        mass = jnp.zeros_like(scores).at[negatives].add(candidates.prior)
        order = jnp.argsort(-scores)
        # Each negative is placed by its midpoint, so that rounding cannot move the cut.
        midpoint = jnp.cumsum(mass[order]) - mass[order] / 2
        is_top = (midpoint <= self.max_fpr) & (mass[order] > 0)
        highest = jnp.max(scores, where=mass > 0, initial=-jnp.inf)
        cut = jnp.min(scores[order], where=is_top, initial=highest)
        tilt = jnp.where(scores[negatives] >= cut, 0, -jnp.inf)
        return jnp.where(candidates.indices.target == 1, tilt, jnp.nan)
