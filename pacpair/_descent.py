"""One projected gradient step, for the batch loop, the online step and every ascent."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PyTree

from pacpair._checks import Scalar, as_float, as_pytree

Projection = Callable[[PyTree], PyTree]
StepSize = Scalar | optax.Schedule
Optimizer = optax.GradientTransformation | Callable[[Any], optax.GradientTransformation]


def as_step_size(value: Any) -> Any:
    """A traced number, or a schedule."""
    return as_optional_function(value) if value is None or callable(value) else as_float(value)


def as_optional_function(function: Any) -> Any:
    return None if function is None else as_pytree(function)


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


def ascend(
    gradient: Callable[[PyTree], PyTree],
    like: PyTree,
    *,
    steps: Int[Array, ""],
    step_size: Scalar,
    projection: Projection,
) -> PyTree:
    """v ← Project(v + step_size · gradient(v)), from v = 0 in the shape of `like`."""
    start = jax.tree.map(jnp.zeros_like, eqx.filter(like, eqx.is_inexact_array))
    optimizer = optax.scale(step_size)

    def step(_: Array, v: PyTree) -> PyTree:
        return descend(v, gradient(v), optax.EmptyState(), optimizer, projection)[0]

    return jax.lax.fori_loop(0, steps, step, start)
