"""The running mean of the last iterates."""

from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree

from pacpair._core.descent import update_mean
from pacpair._core.types import Scalar
from pacpair.training._records import State

if TYPE_CHECKING:
    from pacpair.training._loop import Trainer


def first_mean(iterate: PyTree) -> tuple[PyTree, PyTree]:
    mean = jax.tree.map(lambda leaf: leaf.astype(jnp.promote_types(leaf.dtype, "float32")), iterate)
    return mean, optax.tree.zeros_like(mean)


def shares_of_mean(trainer: "Trainer", epoch: Int[Array, ""]) -> Float[Array, " steps"] | None:
    """Each iterate's share of the running mean: 1 until the tail begins, then 1/2, 1/3, ..."""
    if trainer.average is None:
        return None
    skipped = jnp.round((1 - trainer.average) * trainer.epochs * trainer.steps)
    before = epoch * float(trainer.steps) - skipped
    return 1 / jnp.maximum(before + jnp.arange(1, trainer.steps + 1), 1)


def averaged(state: State, share: Scalar | None) -> State:
    """The state, with its iterate folded into its mean."""
    if state.average is None or share is None:
        return state
    return state._replace(average=update_mean(*state.average, _iterate(state), share))


def at_mean(state: State) -> State:
    """The state, with the mean in place of the last iterate."""
    if state.average is None:
        return state
    w, v = jax.tree.map(
        lambda mean, like: mean.astype(like.dtype), state.average[0], _iterate(state)
    )
    return state._replace(model=eqx.combine(w, state.model), v=v)


def _iterate(state: State) -> PyTree:
    return eqx.filter(state.model, eqx.is_inexact_array), state.v
