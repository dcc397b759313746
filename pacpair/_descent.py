"""One projected gradient step, for the batch loop, the online step and every ascent."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import optax
from jaxtyping import Array, Int, PyTree

from pacpair._checks import (
    Flag,
    Scalar,
    as_float,
    as_pytree,
    check_all,
    require_non_negative,
    require_scalar,
)

Projection = Callable[[PyTree], PyTree]
StepSize = Scalar | optax.Schedule


def as_step_size(value: Any) -> Any:
    """A traced number, or a schedule."""
    return as_optional_function(value) if value is None or callable(value) else as_float(value)


def as_optional_function(function: Any) -> Any:
    return None if function is None else as_pytree(function)


def check_step_size(step_size: StepSize | None) -> Flag:
    if eqx.is_array(step_size):
        require_scalar("step_size", step_size)
        return require_non_negative("step_size", step_size)
    return check_all(step_size)


def starting_point(model: PyTree, projection: Projection | None) -> tuple[PyTree, PyTree]:
    """The model's parameters, projected, and the rest of it."""
    parameters, structure = eqx.partition(model, eqx.is_inexact_array)
    if not jax.tree.leaves(parameters):
        raise ValueError("the model has no float arrays to train")
    return project(parameters, projection), structure


def project(parameters: PyTree, projection: Projection | None) -> PyTree:
    return parameters if projection is None else projection(parameters)


def descend(
    parameters: PyTree,
    gradient: PyTree,
    state: optax.OptState,
    optimizer: optax.GradientTransformation,
    projection: Projection | None,
) -> tuple[PyTree, optax.OptState]:
    updates, state = optimizer.update(gradient, state, parameters)
    return project(optax.apply_updates(parameters, updates), projection), state


def update_mean(
    mean: PyTree, lost: PyTree, iterate: PyTree, share: Scalar
) -> tuple[PyTree, PyTree]:
    """mean + share·(iterate - mean), and what that lost to rounding, which the next call repays.

    Without Kahan's correction, a float32 mean stops moving after about a million iterates.
    """
    owed = jax.tree.map(
        lambda m, lost, w: (share * (w - m)).astype(m.dtype) + lost, mean, lost, iterate
    )
    moved = optax.tree.add(mean, owed)
    return moved, jax.tree.map(lambda owed, new, old: owed - (new - old), owed, moved, mean)


def ascend(
    gradient: Callable[[PyTree], PyTree],
    like: PyTree,
    *,
    steps: Int[Array, ""],
    step_size: Scalar,
    projection: Projection,
) -> PyTree:
    """v ← Project(v + step_size · gradient(v)), from v = 0 in the shape of `like`."""
    start = optax.tree.zeros_like(eqx.filter(like, eqx.is_inexact_array))
    optimizer = optax.scale(step_size)

    def step(_: Array, v: PyTree) -> PyTree:
        return descend(v, gradient(v), optax.EmptyState(), optimizer, projection)[0]

    return jax.lax.fori_loop(0, steps, step, start)
