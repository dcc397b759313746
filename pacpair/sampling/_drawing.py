"""From any sampler's rule to an epoch's batches. `plan_for` alone chooses the way."""

import math
from typing import Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pacpair._core.arrays import length, take, take_rows
from pacpair._core.draws import categorical, resample
from pacpair._core.status import Status, first_failure, unless
from pacpair._core.types import Scalar
from pacpair.losses._objective import weighted_sum
from pacpair.pairs import (
    BatchLaw,
    Example,
    Listed,
    Pairs,
    Spanned,
    batch_law,
    items_per_draw,
    labelled,
    set_shape,
)
from pacpair.sampling._distribution import divergence, normalise
from pacpair.sampling._rules import Gibbs, KLBudget, Uniform
from pacpair.sampling._sampler import (
    ItemSampler,
    Method,
    Sampler,
    Snapshot,
    checked_classes,
    checked_tilt,
    pairs_to_judge,
    remembering,
)

Way = Literal["source", "candidates", "rejection", "weights", "within", "sets", "none"]

_SMALLEST_POOL = 4096
_CHEAP_TABLE = 2**14  # pairs, which cost about as much as drawing and weighing that pool
_MOST_WEIGHTS = 2**25  # of the pairs within an epoch's batches


class Plan(NamedTuple):
    """How a sampler serves a source, in every epoch of a run.

    Attributes:
        method: what the user asked of the sampler, with "auto" settled.
        way: what follows from that, the sampler and the batches: which function below draws.
            With "none" only q is computed, as after a run's last epoch.
        has_table: whether the candidates are all the pairs. Otherwise they are a pool.
        size: the number of candidates.
        steps, pairs_per_step: what an epoch draws.
        pairs_read: about how many pairs' losses one q takes.
        uses_all_pairs: whether a step uses all the pairs among its items, or those drawn.
        set_size: for a batch loss, which draws sets of items in place of pairs, their size.
        ends_with_table: whether the q after the last epoch is over all the pairs.
    """

    method: Method
    way: Way
    has_table: bool
    size: int
    steps: int
    pairs_per_step: int
    pairs_read: int
    uses_all_pairs: bool
    set_size: int = 1
    ends_with_table: bool = False

    @property
    def draws(self) -> int:
        return self.steps * self.pairs_per_step


def plan_for(
    sampler: Sampler, source: Pairs, steps: int, batch_size: int = 1, batch_items: int | None = None
) -> Plan:
    """The plan for epochs of `steps` batches, or an error if the sampler cannot serve them."""
    per_step = batch_size if batch_items is None else batch_items // items_per_draw(source)
    if per_step == 0:
        least = items_per_draw(source)
        raise ValueError(f"batch_items must be at least {least}; got {batch_items}")

    automatic = "table" if source.has_small_table else sampler.methods[-1]
    method = automatic if sampler.method == "auto" else sampler.method
    has_table = method == "table"
    if method == "weighted":
        wants_pool = sampler.pool_size is not None and sampler.methods != ("table",)
        has_table = automatic == "table" and not wants_pool
    if isinstance(sampler, KLBudget):
        _require_affordable(sampler, source, has_table)

    is_over_items = isinstance(sampler, ItemSampler)
    is_source = type(sampler) is Uniform or (is_over_items and isinstance(source, Spanned))
    # A correction needs each draw's q, which only candidates have.
    is_source &= not sampler.corrected
    ends_with_table = has_table
    if (
        is_source
        and sampler.method == "auto"
        and not _is_table_worthwhile(sampler, source, steps, per_step)
    ):
        method, has_table = "pool", False
    if is_source and method != "weighted" and (batch_items or not has_table):
        way = "source"
    elif batch_items:
        way = "within"
        _require_weighable(sampler, steps * (per_step * labelled(source).arity) ** 2)
    elif method == "weighted":
        way = "weights"
    else:
        way = "rejection" if method == "rejection" else "candidates"

    # Beside a source, the pool serves only the history.
    pool = _SMALLEST_POOL if way == "source" else max(steps * per_step, _SMALLEST_POOL)
    size = source.size if has_table else sampler.pool_size or pool
    pairs_read = max(
        size,
        length(source.items) if is_over_items else 0,
        steps * batch_items**2 if batch_items and way == "within" else 0,
    )
    plan = Plan(method, way, has_table, size, steps, per_step, pairs_read, batch_items is not None)
    return plan._replace(ends_with_table=ends_with_table)


def _is_table_worthwhile(sampler: Sampler, source: Pairs, steps: int, per_step: int) -> bool:
    """In every epoch, for a sampler whose draws are exact without it."""
    # The stability bounds need the probabilities of a q's draws, which only a table records.
    may_be_bounded = source.label_blind and per_step == 1 and type(sampler) is not Uniform
    is_cheap = source.size <= max(_CHEAP_TABLE, 2 * steps * per_step)
    return isinstance(source, Listed) or may_be_bounded or is_cheap


def plan_for_sets(
    sampler: Sampler, source: Pairs, steps: int, batch_items: int, per_group: int | None
) -> Plan:
    """The plan for a batch loss. A rule over pairs is asked about some pairs of every item."""
    sets, set_size = set_shape(source, batch_items, per_group)
    if isinstance(sampler, KLBudget):
        raise ValueError(
            "KLBudget needs batches chosen without looking at the labels, since that choice would "
            "spend KL too, and a batch loss draws by label; use Gibbs or ItemGibbs"
        )
    if sampler.method == "rejection":
        raise ValueError("a batch loss draws items, so it cannot reject pairs; use method='auto'")
    has_table = sampler.method == "table" or sampler.methods == ("table",)
    enough = pairs_to_judge(length(source.items))
    is_over_pairs = not (type(sampler) is Uniform or isinstance(sampler, ItemSampler))
    pool = sampler.pool_size or (enough if is_over_pairs else _SMALLEST_POOL)
    method = "weighted" if sampler.method == "weighted" else "table" if has_table else "pool"
    size, pairs_read = source.size if has_table else pool, 0 if type(sampler) is Uniform else enough
    return Plan(method, "sets", has_table, size, steps, sets, pairs_read, True, set_size)


def _require_affordable(budget: KLBudget, source: Pairs, has_table: bool) -> None:
    # How a list was chosen is unknown, so that is left to the user.
    if not (source.label_blind or isinstance(source, Listed)):
        raise ValueError(
            "KLBudget needs pairs chosen without looking at the data, since that choice "
            "would spend KL too; use `pairs.all_pairs` without groups"
        )
    if not has_table and budget.loss_bound is None:
        raise ValueError("without a table KLBudget needs loss_bound, the largest possible loss")


def _require_weighable(sampler: Sampler, pairs: int) -> None:
    if "pool" not in sampler.methods or sampler.method in ("table", "rejection"):
        raise ValueError(
            f"with batch_items, q weighs a pool of the batches' own pairs, which "
            f"{type(sampler).__name__}(method={sampler.method!r}) cannot; use batch_size"
        )
    if pairs > _MOST_WEIGHTS:
        raise ValueError(
            f"q would weigh {pairs:,} pairs in each epoch, past the limit of {_MOST_WEIGHTS:,}; "
            "use more epochs of fewer steps, or ItemGibbs, which has no such limit"
        )


class Summary(NamedTuple):
    """One q in numbers: the first five fields of `training.History`."""

    risk: Scalar
    q_risk: Scalar
    entropy: Scalar
    kl: Scalar
    effective_size: Scalar


class Tilted(NamedTuple):
    """q over some candidates. The snapshot holds the sampler's new memory."""

    snapshot: Snapshot
    candidates: Listed
    tilt: Float[Array, " pairs"]
    q: Float[Array, " pairs"]
    log_ratio: Float[Array, " pairs"]
    summary: Summary
    status: Int[Array, ""]


class Weighed(NamedTuple):
    """What a run keeps of a q over items, in place of a `Tilted`."""

    snapshot: Snapshot
    summary: Summary
    status: Int[Array, ""]


def _compute_q(
    sampler: Sampler, key: PRNGKeyArray, snapshot: Snapshot, plan: Plan, table: Listed | None
) -> Tilted:
    """q over the plan's table or, if it has none, over a fresh pool."""
    if table is not None:
        return _tilt(sampler, snapshot, table, pool_of=None)
    source = snapshot.source
    return _tilt(sampler, snapshot, source.sample(key, plan.size), pool_of=source.count())


def _tilt(
    sampler: Sampler, snapshot: Snapshot, candidates: Listed, pool_of: Scalar | None
) -> Tilted:
    """`pool_of` is the number of pairs that a pool stands for, and None for a table."""
    snapshot = remembering(sampler, snapshot, candidates)
    tilt = checked_tilt(sampler, snapshot, candidates)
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
    return Tilted(snapshot, candidates, tilt, q, log_ratio, summary, status_of(summary, q))


def status_of(summary: Summary, q: Float[Array, " size"]) -> Int[Array, ""]:
    return first_failure(
        unless(jnp.isfinite(summary.risk), Status.DIVERGED),
        unless(jnp.isfinite(q.sum()), Status.BAD_TILT),
    )


class Draws(NamedTuple):
    """An epoch's pairs, and the q behind them.

    Attributes:
        indices: the pairs in order, with indices in place of the items.
        weights: what each pair's gradient is multiplied by; None for 1.
        log_ratio: as in `training.History`.
        law: if a step is to use all the pairs among its items, their law. `weights` then has an
            entry for each of those.
    """

    tilted: Tilted | Weighed
    indices: Example
    weights: Float[Array, "..."] | None = None
    log_ratio: Scalar | None = None
    law: BatchLaw | None = None


def draw_epoch(
    sampler: Sampler, key: PRNGKeyArray, snapshot: Snapshot, plan: Plan, table: Listed | None
) -> Draws:
    """Compute q, and draw the whole epoch's pairs from it. `table` is the plan's, if it has one."""
    if plan.way == "within":
        return _by_weights_within(sampler, key, snapshot, plan)
    if plan.way == "source" and type(sampler) is Uniform:
        return _from_prior(sampler, key, snapshot, plan, table)
    # A pool gets its own key where the draws depend on it.
    has_own_key = plan.way in ("candidates", "rejection") and table is None
    pool_key, key = jax.random.split(key) if has_own_key else (key, key)
    tilted = _compute_q(sampler, pool_key, snapshot, plan, table)
    if plan.way == "none":
        return Draws(tilted, tilted.candidates.indices)
    if checked_classes(sampler, tilted.snapshot) is not None:
        return _from_source(sampler, key, tilted, plan)  # a table holds the given labels
    way = {
        "source": _from_source,
        "candidates": _from_candidates,
        "rejection": _by_rejection,
        "weights": _by_weights,
    }[plan.way]
    return way(sampler, key, tilted, plan)


def _from_prior(
    sampler: Sampler, key: PRNGKeyArray, snapshot: Snapshot, plan: Plan, table: Listed | None
) -> Draws:
    """q is the prior, so one sample serves both the epoch and the history's pool."""
    source, size = snapshot.source, plan.size if table is None else 0
    sample = source.sample(key, max(plan.draws, size)).indices
    indices, pool = (jax.tree.map(lambda a, n=n: a[:n], sample) for n in (plan.draws, size))
    if table is None:
        pool = source._listing(pool, jnp.full(size, 1 / size))
        tilted = _tilt(sampler, snapshot, pool, pool_of=source.count())
    else:
        tilted = _tilt(sampler, snapshot, table, pool_of=None)
    if plan.uses_all_pairs:
        return Draws(tilted, indices, law=batch_law(source))
    return Draws(tilted, indices, log_ratio=jnp.zeros(()))


def _from_source(sampler: Sampler, key: PRNGKeyArray, tilted: Tilted, plan: Plan) -> Draws:
    """Exact draws for a rule over items, from a source whose prior is q itself."""
    assert isinstance(sampler, ItemSampler)
    source = labelled(tilted.snapshot.source)
    if (classes := checked_classes(sampler, tilted.snapshot)) is not None:
        source = source.relabelled(classes)
    source = source.reweighted(sampler.factors(tilted.snapshot))
    indices = source.sample(key, plan.draws).indices
    return Draws(tilted, indices, law=batch_law(source) if plan.uses_all_pairs else None)


def _from_candidates(sampler: Sampler, key: PRNGKeyArray, tilted: Tilted, plan: Plan) -> Draws:
    """Exact draws from a table, or a pool resampled."""
    rows = (categorical if plan.has_table else resample)(key, tilted.q, plan.draws)
    log_ratios = take(tilted.log_ratio, rows)
    return Draws(
        tilted,
        indices=take_rows(tilted.candidates.indices, rows),
        weights=jnp.exp(-log_ratios) if sampler.corrected else None,
        log_ratio=log_ratios.sum() if plan.has_table else None,
    )


def _by_weights(sampler: Sampler, key: PRNGKeyArray, tilted: Tilted, plan: Plan) -> Draws:
    """Pairs that do not depend on q, with weights that make the expected step the same.

    Runs that differ only in their samplers then visit the same pairs.
    """
    table = tilted.candidates
    if plan.has_table and plan.pairs_per_step % table.size != 0:
        rows = categorical(key, table.prior, plan.draws)
        weights = _weights(sampler, take(tilted.log_ratio, rows))
        return Draws(tilted, take_rows(table.indices, rows), weights)

    # A pool is a sample already. A batch that holds the whole table has the exact gradient.
    def repeated(leaf: Array) -> Array:
        passes = math.ceil(plan.draws / table.size)
        return jnp.tile(leaf, (passes,) + (1,) * (leaf.ndim - 1))[: plan.draws]

    shares = jnp.where(tilted.q > 0, table.prior, 0) if sampler.corrected else tilted.q
    return Draws(tilted, *jax.tree.map(repeated, (table.indices, shares * table.size)))


def _by_weights_within(
    sampler: Sampler, key: PRNGKeyArray, snapshot: Snapshot, plan: Plan
) -> Draws:
    """Batches of items from the prior. All their pairs are the epoch's pool, and q weighs them."""
    source = snapshot.source
    law, indices = batch_law(source), source.sample(key, plan.draws).indices
    pool = law.listing(tuple(index.reshape(plan.steps, -1) for index in indices.items))
    tilted = _tilt(sampler, snapshot, pool, pool_of=source.count())
    checked_classes(sampler, tilted.snapshot)
    return Draws(tilted, indices, _weights(sampler, tilted.log_ratio), law=law)


def _weights(sampler: Sampler, log_ratio: Float[Array, " pairs"]) -> Float[Array, " pairs"]:
    """q/prior, which a correction cancels wherever q is not zero."""
    ratio = jnp.exp(log_ratio)
    return (ratio > 0).astype(ratio.dtype) if sampler.corrected else ratio


class _Rounds(NamedTuple):
    number: Int[Array, ""]
    filled: Int[Array, ""]
    kept: tuple[Example, Float[Array, " draws"]]
    status: Int[Array, ""]


def _by_rejection(sampler: Sampler, key: PRNGKeyArray, first: Tilted, plan: Plan) -> Draws:
    """Accept each draw from the prior with probability exp(tilt), until the epoch is full.

    The tilt must never be positive, and must depend on each pair alone. `first`, which is q over
    one pool, gives the mean tilt for Jensen's bound on the draws' log-ratio.
    """
    snapshot, count, size = first.snapshot, plan.draws, plan.size
    max_rounds = cast(Gibbs | KLBudget, sampler).max_rounds

    def is_open(state: _Rounds) -> Array:
        # Give up early if `max_rounds` would not fill the epoch even at an upper confidence bound,
        # of six Poisson deviations, on the pairs accepted per round.
        upper = (state.filled + 6 * jnp.sqrt(state.filled) + 20.0) * max_rounds
        can_fill = (state.number < max_rounds) & (upper / count >= state.number)
        return (state.filled < count) & can_fill & (state.status == Status.OK)

    def propose(state: _Rounds) -> _Rounds:
        pair_key, accept_key = jax.random.split(jax.random.fold_in(key, state.number))
        proposals = snapshot.source.sample(pair_key, size)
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
    log_ratio = jnp.sum(tilts - first.tilt.mean())
    return Draws(first._replace(status=status), indices, log_ratio=log_ratio)
