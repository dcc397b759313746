"""Exact draws without a table, for a tilt that is never positive and depends on each pair alone."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pacpair._arrays import take_rows
from pacpair._checks import require_count
from pacpair._status import Status, first_failure, unless
from pacpair.pairs import Example, Pairs
from pacpair.sampling._sampler import Draws, Sampler
from pacpair.sampling._snapshot import Snapshot


class _Rounds(NamedTuple):
    number: Int[Array, ""]
    filled: Int[Array, ""]
    kept: tuple[Example, Float[Array, " draws"]]
    status: Int[Array, ""]


class Rejectable(Sampler):
    max_rounds: int = eqx.field(static=True, default=200, kw_only=True)

    def __check_init__(self) -> None:
        require_count("max_rounds", self.max_rounds)

    def _draw(self, key: PRNGKeyArray, snapshot: Snapshot, pairs: Pairs, count: int) -> Draws:
        """Accept each draw from the prior with probability exp(tilt), until there are `count`."""
        if self._method_for(pairs) != "rejection":
            return super()._draw(key, snapshot, pairs, count)
        pool_key, key = jax.random.split(key)
        first = self._tilted(pool_key, snapshot, pairs, count)
        snapshot, size = snapshot._replace(memory=first.memory), first.candidates.size

        def is_open(state: _Rounds) -> Array:
            # Give up as soon as even a lucky reading of the acceptance rate cannot fill the epoch.
            hopeful = (state.filled + 6 * jnp.sqrt(state.filled) + 20.0) * self.max_rounds
            can_fill = (state.number < self.max_rounds) & (hopeful / count >= state.number)
            return (state.filled < count) & can_fill & (state.status == Status.OK)

        def propose(state: _Rounds) -> _Rounds:
            pair_key, accept_key = jax.random.split(jax.random.fold_in(key, state.number))
            proposals = pairs.sample(pair_key, size)
            tilt = self.tilt(snapshot, proposals)
            # Comparing on the log scale keeps small probabilities from rounding to zero.
            accepted = jax.random.exponential(accept_key, (size,)) >= -tilt
            slots = jnp.where(accepted, state.filled + jnp.cumsum(accepted) - 1, count)
            kept = jax.tree.map(
                lambda old, new: old.at[slots].set(new, mode="drop"),
                state.kept,
                (proposals.indices, tilt),
            )
            status = first_failure(
                unless(~jnp.isnan(tilt).any(), Status.DIVERGED),
                unless((tilt <= 0).all(), Status.NEGATIVE_LOSS),
            )
            filled = state.filled + accepted.sum(dtype=jnp.int32)
            return _Rounds(state.number + 1, filled, kept, status)

        blank = take_rows((first.candidates.indices, first.tilt), jnp.zeros(count, jnp.int32))
        start = _Rounds(jnp.int32(0), jnp.int32(0), blank, first.status)
        end = jax.lax.while_loop(is_open, propose, start)
        indices, tilts = end.kept
        status = first_failure(end.status, unless(end.filled >= count, Status.STALLED))
        log_ratio = jnp.sum(tilts - first.tilt.mean())
        return first.draws(indices, log_ratio=log_ratio)._replace(status=status)
