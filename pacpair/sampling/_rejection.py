"""Exact draws without a table, for a tilt that is never positive and depends on each pair alone."""

import dataclasses
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pacpair._core.arrays import take_rows
from pacpair._core.status import Status, first_failure, unless
from pacpair._core.types import Scalar
from pacpair.pairs import Example, Listed, Pairs
from pacpair.sampling._candidates import Tilted
from pacpair.sampling._snapshot import Snapshot


class Rejectable(Protocol):
    @property
    def max_rounds(self) -> int: ...

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]: ...


class _Rounds(NamedTuple):
    number: Int[Array, ""]
    filled: Int[Array, ""]
    kept: tuple[Example, Float[Array, " draws"]]
    status: Int[Array, ""]


def by_rejection(
    sampler: Rejectable,
    key: PRNGKeyArray,
    snapshot: Snapshot,
    pairs: Pairs,
    first: Tilted,
    count: int,
) -> tuple[Example, Scalar, Int[Array, ""]]:
    """Accept each draw from the prior with probability exp(tilt), until there are `count`.

    `first` is q over one pool. Returns the pairs, a bound on their log-ratio, and a status.
    """
    snapshot, size = dataclasses.replace(snapshot, memory=first.memory), first.candidates.size

    def is_open(state: _Rounds) -> Array:
        # Give up early if `max_rounds` would not fill the epoch even at an upper confidence bound,
        # of six Poisson deviations, on the pairs accepted per round.
        upper = (state.filled + 6 * jnp.sqrt(state.filled) + 20.0) * sampler.max_rounds
        can_fill = (state.number < sampler.max_rounds) & (upper / count >= state.number)
        return (state.filled < count) & can_fill & (state.status == Status.OK)

    def propose(state: _Rounds) -> _Rounds:
        pair_key, accept_key = jax.random.split(jax.random.fold_in(key, state.number))
        proposals = pairs.sample(pair_key, size)
        tilt = sampler.tilt(snapshot, proposals)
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
    return indices, jnp.sum(tilts - first.tilt.mean()), status
