"""q over an epoch's candidates, which are the table of all pairs or a pool from the prior."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pacpair._core.arrays import length
from pacpair._core.status import Status, first_failure, unless
from pacpair._core.types import Scalar
from pacpair.losses._objective import weighted_sum
from pacpair.pairs import Listed, Pairs
from pacpair.sampling._distribution import divergence, normalise
from pacpair.sampling._sampler import Sampler
from pacpair.sampling._snapshot import Snapshot

_SMALLEST_POOL = 4096


class Plan(NamedTuple):
    """How a sampler serves a source.

    Attributes:
        method: the sampler's, with "auto" settled.
        has_table: whether the candidates are all the pairs. Otherwise they are a pool.
        size: the number of candidates.
    """

    method: str
    has_table: bool
    size: int


def plan_for(sampler: Sampler, pairs: Pairs, draws: int) -> Plan:
    """The plan for an epoch of `draws` pairs."""
    automatic = "table" if pairs.has_small_table else sampler._methods[-1]
    method = automatic if sampler.method == "auto" else sampler.method
    has_table = method == "table"
    if method == "weighted":
        wants_pool = sampler.pool_size is not None and sampler._methods != ("table",)
        has_table = automatic == "table" and not wants_pool
    sampler._require_usable(pairs, has_table)
    if has_table:
        return Plan(method, True, pairs.size)
    # Beside an exact source, the pool serves only the history.
    needed = 1 if sampler._has_exact_source(pairs) and method != "weighted" else draws
    return Plan(method, False, sampler.pool_size or max(needed, _SMALLEST_POOL))


def losses_needed(sampler: Sampler, pairs: Pairs, candidates: int, within_batches: int = 0) -> int:
    """About how many pairs' losses one q takes, if its batches hold `within_batches` pairs."""
    is_direct = sampler._has_exact_source(pairs) and sampler.method != "weighted"
    every_item = length(pairs.items) if sampler._reads_every_item else 0
    return max(candidates, every_item, 0 if is_direct else within_batches)


class Summary(NamedTuple):
    """One q in numbers: the first five fields of `training.History`."""

    risk: Scalar
    q_risk: Scalar
    entropy: Scalar
    kl: Scalar
    effective_size: Scalar


class Tilted(NamedTuple):
    """q over some candidates, with the sampler's new memory."""

    candidates: Listed
    tilt: Float[Array, " pairs"]
    q: Float[Array, " pairs"]
    log_ratio: Float[Array, " pairs"]
    summary: Summary
    memory: PyTree
    suspicion: Float[Array, " items"] | None
    status: Int[Array, ""]


def compute_q(
    sampler: Sampler, key: PRNGKeyArray, snapshot: Snapshot, pairs: Pairs, plan: Plan
) -> Tilted:
    """q over the table, or over a fresh pool."""
    candidates = pairs.table() if plan.has_table else pairs.sample(key, plan.size)
    return tilt_candidates(sampler, snapshot, candidates, None if plan.has_table else pairs.count())


def tilt_candidates(
    sampler: Sampler, snapshot: Snapshot, candidates: Listed, pool_of: Scalar | None
) -> Tilted:
    """`pool_of` is the number of pairs that a pool stands for, and None for a table."""
    memory = jax.tree.map(jnp.asarray, sampler.remember(snapshot, candidates))
    _require_same_form(memory, snapshot.memory)
    snapshot = dataclasses.replace(snapshot, memory=memory)
    tilt = sampler.tilt(snapshot, candidates)
    _require_tilt(tilt, candidates.size)
    q, log_ratio = normalise(tilt, candidates.prior)

    losses = snapshot.losses(candidates)
    kl = divergence(log_ratio, candidates.prior)
    # H(q) = H(q, prior) - KL, and a pool takes the prior to be uniform.
    cross_entropy = (
        -weighted_sum(jnp.log(candidates.prior), q) if pool_of is None else jnp.log(pool_of)
    )
    summary = Summary(
        risk=weighted_sum(losses, candidates.prior),
        q_risk=weighted_sum(losses, q),
        entropy=cross_entropy - kl,
        kl=kl,
        effective_size=1 / jnp.sum(q**2),
    )
    status = first_failure(
        unless(jnp.isfinite(summary.risk), Status.DIVERGED),
        unless(jnp.isfinite(q.sum()), Status.BAD_TILT),
    )
    return Tilted(
        candidates, tilt, q, log_ratio, summary, memory, sampler._suspicion(memory), status
    )


def _require_same_form(memory: PyTree, last: PyTree) -> None:
    new, old = (jax.tree.map(lambda a: f"{a.dtype}{list(a.shape)}", m) for m in (memory, last))
    if new != old:
        raise TypeError(f"remember gave {new}, but must keep the form of first_memory, {old}")


def _require_tilt(tilt: object, size: int) -> None:
    if (shape := getattr(tilt, "shape", ())) != (size,):
        raise ValueError(f"tilt must give one value for each of {size} pairs; got shape {shape}")
    if jnp.issubdtype(jnp.result_type(tilt), bool):
        raise TypeError("tilt must give ln(q/prior), not a mask; use jnp.where(mask, 0, -jnp.inf)")
