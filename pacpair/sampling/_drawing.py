"""The ways of turning any sampler's q into an epoch's batches."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pacpair._core.arrays import take, take_rows
from pacpair._core.draws import categorical, resample
from pacpair._core.types import Scalar
from pacpair.pairs import BatchLaw, Example, Pairs, batch_law
from pacpair.sampling._candidates import Plan, Tilted, compute_q, plan_for, tilt_candidates
from pacpair.sampling._rejection import Rejectable, by_rejection
from pacpair.sampling._sampler import Sampler
from pacpair.sampling._snapshot import Snapshot

_MOST_WEIGHTS = 2**25  # of the pairs within an epoch's batches


class Draws(NamedTuple):
    """An epoch's pairs, and the q behind them.

    Attributes:
        indices: the pairs in order, with indices in place of the items.
        weights: what each pair's gradient is multiplied by; None for 1.
        log_ratio: as in `training.History`.
        law: if a step is to use all the pairs among its items, their law. `weights` then has an
            entry for each of those.
    """

    tilted: Tilted
    indices: Example
    weights: Float[Array, " weights"] | None = None
    log_ratio: Scalar | None = None
    law: BatchLaw | None = None


def draw_pairs(
    sampler: Sampler, key: PRNGKeyArray, snapshot: Snapshot, pairs: Pairs, steps: int, size: int
) -> Draws:
    """`steps` batches of `size` pairs from q."""
    count = steps * size
    plan = plan_for(sampler, pairs, count)
    if plan.method == "weighted":
        return _by_weights(sampler, key, snapshot, pairs, plan, steps, size)
    if sampler._has_exact_source(pairs):
        tilted = compute_q(sampler, key, snapshot, pairs, plan)
        source = sampler._exact_source(tilted.memory, pairs)
        log_ratio = jnp.zeros(()) if source is pairs else None
        return Draws(tilted, source.sample(key, count).indices, log_ratio=log_ratio)

    pool_key, key = (key, key) if plan.has_table else jax.random.split(key)
    tilted = compute_q(sampler, pool_key, snapshot, pairs, plan)
    if plan.method == "rejection":
        rule = cast(Rejectable, sampler)  # only those list this method
        indices, log_ratio, status = by_rejection(rule, key, snapshot, pairs, tilted, count)
        return Draws(tilted._replace(status=status), indices, log_ratio=log_ratio)
    rows = (categorical if plan.has_table else resample)(key, tilted.q, count)
    log_ratios = take(tilted.log_ratio, rows)
    return Draws(
        tilted,
        indices=take_rows(tilted.candidates.indices, rows),
        weights=jnp.exp(-log_ratios) if sampler.corrected else None,
        log_ratio=log_ratios.sum() if plan.has_table else None,
    )


def _by_weights(
    sampler: Sampler,
    key: PRNGKeyArray,
    snapshot: Snapshot,
    pairs: Pairs,
    plan: Plan,
    steps: int,
    size: int,
) -> Draws:
    """Pairs that do not depend on q, with weights that make the expected step the same.

    Runs that differ only in their samplers then visit the same pairs.
    """
    tilted, count = compute_q(sampler, key, snapshot, pairs, plan), steps * size
    table = tilted.candidates
    if plan.has_table and size % table.size != 0:
        rows = categorical(key, table.prior, count)
        ratio = jnp.exp(take(tilted.log_ratio, rows))
        weights = (ratio > 0).astype(ratio.dtype) if sampler.corrected else ratio
        return Draws(tilted, take_rows(table.indices, rows), weights)

    # A pool is a sample already. A batch that holds the whole table has the exact gradient.
    def repeated(leaf: Array) -> Array:
        passes = math.ceil(count / table.size)
        return jnp.tile(leaf, (passes,) + (1,) * (leaf.ndim - 1))[:count]

    shares = jnp.where(tilted.q > 0, table.prior, 0) if sampler.corrected else tilted.q
    return Draws(tilted, *jax.tree.map(repeated, (table.indices, shares * table.size)))


def draw_items(
    sampler: Sampler, key: PRNGKeyArray, snapshot: Snapshot, pairs: Pairs, steps: int, size: int
) -> Draws:
    """`steps` batches of `size` pairs, each of which stands for all the pairs among its items.

    Where q is not a source of its own, batches come from the prior. All their pairs together are
    then the epoch's pool, and q weighs them.
    """
    law, count = batch_law(pairs), steps * size
    if sampler._has_exact_source(pairs) and sampler.method != "weighted":
        tilted = compute_q(sampler, key, snapshot, pairs, plan_for(sampler, pairs, count))
        source = sampler._exact_source(tilted.memory, pairs)
        return Draws(tilted, source.sample(key, count).indices, law=batch_law(source))

    if "pool" not in sampler._methods or sampler.method in ("table", "rejection"):
        raise ValueError(
            f"with batch_items, q weighs a pool of the batches' own pairs, which "
            f"{type(sampler).__name__}(method={sampler.method!r}) cannot; use batch_size"
        )
    indices = pairs.sample(key, count).indices
    if (weights := steps * (size * len(indices.items)) ** 2) > _MOST_WEIGHTS:
        raise ValueError(
            f"q would weigh {weights:,} pairs in each epoch, past the limit of {_MOST_WEIGHTS:,}; "
            "use more epochs of fewer steps, or ItemGibbs, which has no such limit"
        )
    pool = law.listing(tuple(index.reshape(steps, size) for index in indices.items))
    tilted = tilt_candidates(sampler, snapshot, pool, pairs.count())
    ratio = jnp.exp(tilted.log_ratio)
    weights = (ratio > 0).astype(ratio.dtype) if sampler.corrected else ratio
    return Draws(tilted, indices, weights, law=law)
