"""Algorithm 1 of Zhou, Lei and Kabán.

for each epoch:
    v ← the adversary's opening move
    q ← the sampler's rule, on the losses at (w, v)
    for each batch drawn from q:
        w ← Project(w - η·∇_w loss),    v ← Project(v + η·∇_v loss)
"""

from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from pacpair._core.descent import Slope, descend, split_model
from pacpair._core.draws import key_of
from pacpair._core.types import Parameters, Scalar
from pacpair.models import Statistics, with_statistics
from pacpair.models._frozen import held
from pacpair.pairs import Pairs
from pacpair.sampling import Draws, Snapshot, draw_items, draw_pairs, take_snapshot
from pacpair.training._averaging import averaged, shares_of_mean
from pacpair.training._batches import Batch, batch_loss, batches_of, frozen_in, sizes_of
from pacpair.training._records import State
from pacpair.training._settings import optimizer_of, penalty_of

if TYPE_CHECKING:
    from pacpair.training._loop import Trainer


def epoch(trainer: "Trainer", state: State, source: Pairs, pairs: Pairs) -> tuple[State, Draws]:
    """One epoch. `pairs` is `source`, or its table if the sampler uses one."""
    sizes = sizes_of(trainer, source)
    draw_key, model_key, snapshot = begin_epoch(trainer, state, source, pairs, sizes.pairs_read)
    draw = draw_pairs if trainer.batch_items is None else draw_items
    draws = draw(trainer.sampler, draw_key, snapshot, pairs, trainer.steps, sizes.pairs_per_step)

    state = state._replace(
        v=snapshot.v,
        memory=draws.tilted.memory,
        item_counts=state.item_counts.at[jnp.concatenate(draws.indices.items)].add(1),
    )
    is_frozen = frozen_in(trainer, state.model, state.v, source)
    arrays, structure = eqx.partition(state, eqx.is_array)

    def advance(arrays: State, row: tuple[Batch, Scalar | None]) -> tuple[State, None]:
        batch, share = row
        state = step(trainer, eqx.combine(arrays, structure), source, draws, batch, is_frozen)
        return eqx.filter(averaged(state, share), eqx.is_array), None

    rows = (batches_of(trainer, draws, model_key), shares_of_mean(trainer, state.epoch))
    return eqx.combine(jax.lax.scan(advance, arrays, rows)[0], structure), draws


def begin_epoch(
    trainer: "Trainer", state: State, source: Pairs, pairs: Pairs, pairs_read: int
) -> tuple[PRNGKeyArray, PRNGKeyArray, Snapshot]:
    """The adversary's move; and the keys for the draws and the model, with the sampler's view."""
    draw_key, key = (key_of(state.key, 2 * state.epoch + k) for k in (0, 1))
    # The adversary uses `key` itself, which splits into far fewer parts than these numbers.
    model_key, sampler_key = (jax.random.fold_in(key, 2**32 - k) for k in (1, 2))
    v = trainer.adversary.begin_epoch(key, trainer.loss, state.model, state.v, pairs)
    snapshot = take_snapshot(
        state.model,
        v,
        trainer.loss,
        trainer.adversary,
        source,
        pairs_read,
        epoch=state.epoch,
        epochs=trainer.epochs,
        total_draws=trainer.epochs * trainer.steps * sizes_of(trainer, source).pairs_per_step,
        memory=state.memory,
        source=source,
        key=sampler_key,
    )
    return draw_key, model_key, snapshot


def step(
    trainer: "Trainer",
    state: State,
    source: Pairs,
    draws: Draws,
    batch: Batch,
    is_frozen: PyTree[bool],
) -> State:
    """Descend in w and ascend in v, with both gradients taken at the same point."""
    (w, structure), v = split_model(state.model), state.v

    def objective(w: Parameters, v: PyTree) -> tuple[Scalar, Statistics]:
        model = eqx.combine(held(w, is_frozen), structure)
        loss, statistics = batch_loss(trainer, model, v, source.items, batch, draws.law)
        return loss + penalty_of(trainer, model, is_frozen), statistics

    differentiated = jax.value_and_grad(objective, argnums=(0, 1), has_aux=True)
    (value, statistics), (w_gradient, v_gradient) = differentiated(w, v)
    in_w = Slope(value, w_gradient, lambda other: objective(other, v)[0])
    in_v = Slope(value, v_gradient, lambda other: objective(w, other)[0])

    optimizer, (w_state, v_state) = optimizer_of(trainer), state.optimizer_states
    new_w, w_state = descend(w, in_w, w_state, optimizer, trainer.projection, is_frozen)
    new_v, v_state = trainer.adversary.step(v, in_v, v_state, optimizer)
    model = with_statistics(eqx.combine(new_w, structure), statistics)
    return state._replace(model=model, v=new_v, optimizer_states=(w_state, v_state))
