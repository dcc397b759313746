"""The tilts that pacpair ships."""

import abc
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pacpair._core.checks import require, require_count, require_non_negative, require_shape
from pacpair._core.settings import as_float, as_number_or_schedule
from pacpair._core.types import Flag, Scalar
from pacpair.losses._objective import weighted_sum
from pacpair.models import embed, similarity_of
from pacpair.pairs import Listed, Pairs
from pacpair.sampling._sampler import Sampler, Temperature, check_temperature, nu_at
from pacpair.sampling._snapshot import Snapshot


class Uniform(Sampler):
    """q stays the prior: plain pairwise SGD.

    The draws are exact at any size. `method` only says whether the history comes from a table
    or from a pool.
    """

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        return jnp.zeros_like(candidates.prior)

    def _has_exact_source(self, pairs: Pairs) -> bool:
        return True

    def _exact_source(self, memory: PyTree, pairs: Pairs) -> Pairs:
        return pairs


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

    _methods: ClassVar[tuple[str, ...]] = ("table", "rejection", "pool")

    def _check(self) -> Flag:
        require_count("max_rounds", self.max_rounds)
        return check_temperature(self.nu, self.warmup)

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        sharpness = jnp.where(snapshot.epoch < self.warmup, 0, 1 / nu_at(self.nu, snapshot.epoch))
        return -sharpness * snapshot.excess_losses(candidates)


class _Correctable(Sampler):
    corrected: bool = eqx.field(static=True, default=True, kw_only=True)  # pyright: ignore[reportIncompatibleVariableOverride]


class Fixed(_Correctable):
    """A q that the user gives, up to a factor: one value for each row of `pairs.table()`.

    With `corrected=True`, gradients are multiplied by prior/q.
    """

    q: Float[Array, " pairs"] = eqx.field(converter=as_float)
    corrected: bool = eqx.field(static=True, default=False, kw_only=True)

    _methods: ClassVar[tuple[str, ...]] = ("table",)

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
