"""Gibbs sampling whose temperature is set by the KL divergence that a run may spend."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pacpair._core.checks import require_count, require_non_negative, require_positive
from pacpair._core.settings import as_float
from pacpair._core.types import Flag, Scalar
from pacpair.pairs import Listed, Pairs
from pacpair.sampling._distribution import divergence, normalise
from pacpair.sampling._sampler import Sampler
from pacpair.sampling._snapshot import Snapshot

_OCTAVES = 24.0  # how far below Hoeffding's temperature the search goes
_HALVINGS = 20
_ROUNDING = 1e-3  # the share of the budget left unspent, so that float32 cannot overdraw it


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

    _methods: ClassVar[tuple[str, ...]] = ("table", "rejection")

    def _check(self) -> Flag:
        require_count("max_rounds", self.max_rounds)
        is_valid = require_non_negative("nats", self.nats)
        if self.loss_bound is not None:
            is_valid &= require_positive("loss_bound", self.loss_bound)
        return is_valid

    def _require_usable(self, pairs: Pairs, has_table: bool) -> None:
        # How a list was chosen is unknown, and every table is a list.
        if not (pairs.label_blind or isinstance(pairs, Listed)):
            raise ValueError(
                "KLBudget needs pairs chosen without looking at the data, since that choice "
                "would spend KL too; use `pairs.all_pairs` without groups"
            )
        if not has_table and self.loss_bound is None:
            raise ValueError("without a table KLBudget needs loss_bound, the largest possible loss")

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
