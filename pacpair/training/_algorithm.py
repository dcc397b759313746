"""Algorithm 1 of Zhou, Lei and Kabán.

for each epoch:
    v ← the adversary's opening move
    q ← the sampler's rule, on the losses at (w, v)
    for each batch drawn from q:
        w ← Project(w - η·∇_w loss),    v ← Project(v + η·∇_v loss)
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from pacpair._core.arrays import select
from pacpair._core.descent import (
    Slope,
    cast_like,
    descend,
    for_evaluation,
    schedule_free_parts,
    split_model,
    update_mean,
)
from pacpair._core.draws import Words, key_of
from pacpair._core.settings import all_finite
from pacpair._core.status import Status, first_failure, unless
from pacpair._core.types import Model, Parameters, Scalar
from pacpair.adversary import Adversary
from pacpair.losses import BatchLoss
from pacpair.losses._batch import OfOnePair
from pacpair.models import Statistics, with_statistics
from pacpair.models._frozen import held
from pacpair.pairs import BatchLaw, Example, Listed, Pairs
from pacpair.sampling import Draws, Plan, draw_epoch, draw_sets, take_snapshot
from pacpair.training._batches import (
    Batch,
    batch_loss,
    batches_of,
    frozen_in,
    with_fresh_statistics,
)
from pacpair.training._evaluation import Best, Metrics, measure
from pacpair.training._settings import RunSettings, optimizer_of, penalty_of, require_steps_forward

_LAST_TWO = np.array([2**32 - 1, 2**32 - 2], np.uint32)
_SETTLING_BATCHES = 500  # a momentum of 0.99 then keeps under 1% of the old statistics


class State(NamedTuple):
    """All that one epoch hands to the next.

    Attributes:
        epoch: the number of epochs finished so far.
        model, v: the latest iterate.
        memory: the sampler's.
        item_counts, status: as in `Run`, so far.
    """

    key: Words
    epoch: Int[Array, ""]
    model: Model
    v: PyTree
    memory: PyTree
    optimizer_states: tuple[optax.OptState, optax.OptState]
    average: tuple[PyTree, PyTree] | None  # the mean (w, v), and what it has lost to rounding
    item_counts: Int[Array, " items"]
    status: Int[Array, ""]
    seal: UInt32[Array, ""] | None = None  # see `_seal.py`; None if no record is kept
    best: Best | None = None


class History(NamedTuple):
    """One row per epoch: the q that it drew from, and the model with which it started.

    The first five fields are exact from a table, and otherwise estimated from a pool. With a
    batch loss, the two risks come from one extra batch for every ten steps, and at most four; the
    next three fields describe q over the items; and `draws` holds sets of items, with their labels
    as the target.

    Attributes:
        risk: the mean loss under the prior.
        q_risk: the mean loss under q.
        entropy: H(q), in nats. Without a table it is ln(pairs) - kl, as for a uniform prior.
        kl: KL(q ‖ prior) of one draw, in nats.
        effective_size: 1 / Σq² over the table or pool: how many of its pairs q really uses.
        log_ratio: Σ ln(q/prior) over the epoch's draws; None unless they come from a table, the
            prior or rejection. By rejection it is Jensen's upper bound, with the prior's mean tilt
            estimated from one pool.
        status: the run's `Status` once the epoch had ended.
        draws: with `keep_draws`, the epoch's pairs in order, with indices in place of the items.
        metrics: what `evaluate` gave, by name. Unlike the rest, it is of the model that the run
            would have returned had it ended with this epoch. It is NaN from a failure on.
    """

    risk: Float[Array, "*epochs"]
    q_risk: Float[Array, "*epochs"]
    entropy: Float[Array, "*epochs"]
    kl: Float[Array, "*epochs"]
    effective_size: Float[Array, "*epochs"]
    log_ratio: Float[Array, "*epochs"] | None
    status: Int[Array, "*epochs"]
    draws: Example | None
    metrics: dict[str, Float[Array, "*epochs"]] = {}  # noqa: RUF012


class Opening(NamedTuple):
    """What an epoch settles before its first step: q with its draws, and the model's key."""

    draws: Draws
    key: PRNGKeyArray


def epoch(
    settings: RunSettings, state: State, source: Pairs, plan: Plan, table: Listed | None
) -> tuple[State, History]:
    """One epoch, and its row of the history."""
    opening = open_epoch(settings, state, source, plan, table, state.epoch)
    end, metrics = take_steps(settings, state, source, plan, opening)
    return end, row_of(settings, opening.draws, end.status, metrics)


def open_epoch(
    settings: RunSettings,
    state: State,
    source: Pairs,
    plan: Plan,
    table: Listed | None,
    age: Int[Array, ""],
) -> Opening:
    """The adversary's move, then q and its draws, for a model that has had `age` epochs."""
    # On a CPU each call for keys compiles to a loop of its own, so they are made in twos.
    draw_key, key = jax.vmap(partial(key_of, state.key))(2 * state.epoch + jnp.arange(2))
    # The adversary uses `key` itself, which splits into far fewer parts than these numbers.
    model_key, sampler_key = jax.vmap(partial(jax.random.fold_in, key))(_LAST_TWO)
    loss, adversary, sampler = settings.loss, settings.adversary, settings.sampler
    if isinstance(loss, BatchLoss):
        loss = OfOnePair.of_batch(loss)
    if adversary.moves_inputs and plan.uses_all_pairs:
        adversary = Adversary()  # its moves depend on the batch, and q judges single pairs
    v = adversary.begin_epoch(key, loss, state.model, state.v, source if table is None else table)
    snapshot = dataclasses.replace(
        take_snapshot(state.model, v, loss, adversary, source, plan.pairs_read),
        epoch=age,
        epochs=settings.epochs,
        total_draws=settings.epochs * plan.draws,
        memory=state.memory,
        key=sampler_key,
    )
    if isinstance(settings.loss, BatchLoss):
        return Opening(
            draw_sets(sampler, settings.loss, draw_key, snapshot, plan, table), model_key
        )
    return Opening(draw_epoch(sampler, draw_key, snapshot, plan, table), model_key)


def take_steps(
    settings: RunSettings, state: State, source: Pairs, plan: Plan, opening: Opening
) -> tuple[State, Metrics]:
    """The rest of an epoch. If it fails, only the status and the count of epochs change."""
    draws, tilted = opening.draws, opening.draws.tilted
    start = state._replace(
        v=tilted.snapshot.v,
        memory=tilted.snapshot.memory,
        item_counts=state.item_counts.at[jnp.concatenate(draws.indices.items)].add(1),
    )
    is_frozen = frozen_in(settings, start.model, start.v, source, plan)

    def advance(moving: PyTree, row: tuple[Batch, Scalar | None]) -> tuple[PyTree, None]:
        batch, share = row
        state = update(settings, _with_moving(start, moving), source, batch, draws.law, is_frozen)
        return _moving(_averaged(settings, state, share, is_frozen)), None

    rows = (batches_of(draws, plan, opening.key), _shares_of_mean(settings, state.epoch))
    moved = jax.lax.scan(advance, _moving(start), rows)[0]
    end = _with_moving(start, moved)

    is_finite = all_finite((end.model, end.v))
    status = first_failure(
        state.status,
        # A loss that is not finite before any step is the input's fault.
        unless((state.epoch > 0) | (tilted.status != Status.DIVERGED), Status.BAD_INPUT),
        tilted.status,
        unless(is_finite | require_steps_forward(settings, state.epoch), Status.BAD_INPUT),
        unless(is_finite, Status.DIVERGED),
    )
    # A branch compiles to nothing, where `select` would compile a kernel for each array.
    kept = jax.lax.cond(status == Status.OK, lambda: moved, lambda: _moving(state))
    end = _with_moving(state, kept)._replace(epoch=state.epoch + 1, status=status)
    return _evaluated(settings, end, source, plan)


def row_of(settings: RunSettings, draws: Draws, status: Array, metrics: Metrics) -> History:
    kept = draws.indices if settings.keep_draws else None
    return History(*draws.tilted.summary, draws.log_ratio, status, kept, metrics)


def _moving(state: State) -> dict[str, PyTree]:
    """The arrays that an epoch's draws and steps change."""
    names = ("model", "v", "memory", "optimizer_states", "average", "item_counts")
    return eqx.filter({name: getattr(state, name) for name in names}, eqx.is_array)


def _with_moving(state: State, arrays: dict[str, PyTree]) -> State:
    return state._replace(**{k: eqx.combine(new, getattr(state, k)) for k, new in arrays.items()})


def _evaluated(
    settings: RunSettings, state: State, source: Pairs, plan: Plan
) -> tuple[State, Metrics]:
    """The state with its best epoch brought up to date, and the user's numbers."""
    name, metrics = settings.keep_best, {}
    if settings.evaluate is None:
        return state, metrics
    result = _delivered(settings, state, source, plan)
    for each, value in measure(settings.evaluate, result.model).items():
        metrics[each] = jnp.where(state.status == Status.OK, value, jnp.nan)
    if name is None:
        return state, metrics
    if name not in metrics:
        raise ValueError(f"keep_best is {name!r}, but evaluate gives only {sorted(metrics)}")
    if state.best is None:
        raise ValueError("keep_best needs a state from the `init` of a Trainer that has it too")
    return state._replace(best=state.best.against(candidate(result, metrics[name]))), metrics


def candidate(state: State, value: Scalar) -> Best:
    return Best(value, state.epoch, eqx.filter((state.model, state.v, state.memory), eqx.is_array))


def last_state(
    settings: RunSettings, state: State, source: Pairs, plan: Plan
) -> tuple[State, Int[Array, ""]]:
    """The state with the model that the run returns, and how many epochs that model has had."""
    if settings.keep_best is None or state.best is None:
        return _delivered(settings, state, source, plan), state.epoch
    is_missing = jnp.isnan(state.best.value)
    best = select(is_missing, candidate(state, state.best.value), state.best)
    model, v, memory = eqx.combine(best.arrays, (state.model, state.v, state.memory))
    status = first_failure(state.status, unless(~is_missing, Status.NO_BEST))
    return state._replace(model=model, v=v, memory=memory, status=status), best.epoch


def update(
    settings: RunSettings,
    state: State,
    source: Pairs,
    batch: Batch,
    law: BatchLaw | None,
    is_frozen: PyTree[bool],
) -> State:
    """Descend in w and ascend in v, with both gradients taken at the same point."""
    (w, structure), v = split_model(state.model), state.v

    def objective(w: Parameters, v: PyTree) -> tuple[Scalar, Statistics]:
        model = eqx.combine(held(w, is_frozen), structure)
        loss, statistics = batch_loss(settings, model, v, source, batch, law)
        return loss + penalty_of(settings, model, is_frozen), statistics

    differentiated = jax.value_and_grad(objective, argnums=(0, 1), has_aux=True)
    (value, statistics), (w_gradient, v_gradient) = differentiated(w, v)
    in_w = Slope(value, w_gradient, lambda other: objective(other, v)[0])
    in_v = Slope(value, v_gradient, lambda other: objective(w, other)[0])

    optimizer, (w_state, v_state) = optimizer_of(settings), state.optimizer_states
    new_w, w_state = descend(w, in_w, w_state, optimizer, settings.projection, is_frozen)
    new_v, v_state = settings.adversary.step(v, in_v, v_state, optimizer)
    model = with_statistics(eqx.combine(new_w, structure), statistics)
    return state._replace(model=model, v=new_v, optimizer_states=(w_state, v_state))


def first_mean(iterate: PyTree) -> tuple[PyTree, PyTree]:
    """The running mean's start, in at least float32, and its rounding error."""
    mean = jax.tree.map(lambda leaf: leaf.astype(jnp.promote_types(leaf.dtype, "float32")), iterate)
    return mean, optax.tree.zeros_like(mean)


def _shares_of_mean(settings: RunSettings, epoch: Int[Array, ""]) -> Float[Array, " steps"] | None:
    """Each iterate's share of the running mean: 1 until the tail begins, then 1/2, 1/3, ..."""
    if settings.average is None:
        return None
    skipped = jnp.round((1 - settings.average) * settings.epochs * settings.steps)
    before = epoch * float(settings.steps) - skipped
    return 1 / jnp.maximum(before + jnp.arange(1, settings.steps + 1), 1)


def _averaged(
    settings: RunSettings, state: State, share: Scalar | None, is_frozen: PyTree[bool]
) -> State:
    """The state, with its iterate folded into its mean."""
    if state.average is None or share is None:
        return state
    iterate = _iterate(settings, state, is_frozen)
    return state._replace(average=update_mean(*state.average, iterate, share))


def _delivered(settings: RunSettings, state: State, source: Pairs, plan: Plan) -> State:
    """The state, with the weights that a run returns in place of those that it steps from."""
    if state.average is not None:
        w, v = cast_like(state.average[0], (split_model(state.model)[0], state.v))
    elif schedule_free_parts(state.optimizer_states):
        w, v = _iterate(settings, state, frozen_in(settings, state.model, state.v, source, plan))
    else:
        return state
    # No batch has met these weights yet.
    batches = min(settings.epochs * settings.steps, _SETTLING_BATCHES)
    keys = jax.random.split(key_of(state.key, -2), batches)
    model = with_fresh_statistics(settings, eqx.combine(w, state.model), v, source, plan, keys)
    return state._replace(model=model, v=v)


def _iterate(settings: RunSettings, state: State, is_frozen: PyTree[bool]) -> PyTree:
    (w, _), (w_state, v_state) = split_model(state.model), state.optimizer_states
    return (
        for_evaluation(w, w_state, settings.projection, is_frozen),
        for_evaluation(state.v, v_state, getattr(settings.adversary, "projection", None), False),
    )
