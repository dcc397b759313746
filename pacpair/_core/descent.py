"""One projected gradient step, for the batch loop, the online step and every ascent."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Int, PyTree

from pacpair._core.checks import require_non_negative, require_scalar
from pacpair._core.settings import Function, as_number_or_schedule, as_pytree, check_all
from pacpair._core.types import Flag, Model, Parameters, Scalar

Projection = Callable[[Any], Any]  # from parameters of the user's own kind to the same
StepSize = Scalar | optax.Schedule


class Slope(NamedTuple):
    """An objective at one point. Line searches and plateau rules need more than the gradient."""

    value: Scalar
    gradient: Parameters
    function: Callable[[Parameters], Scalar]

    def negated(self) -> "Slope":
        return Slope(-self.value, optax.tree.scale(-1, self.gradient), lambda w: -self.function(w))


def as_step_size(value: ArrayLike | optax.Schedule | None) -> Array | optax.Schedule | None:
    """A traced number, or a schedule. `check_step_size` checks its shape."""
    return None if value is None else as_number_or_schedule(value)


def as_optional_function(function: Function | None) -> Function | None:
    return None if function is None else as_pytree(function)


def check_step_size(step_size: StepSize | None) -> Flag:
    if step_size is not None and not callable(step_size):
        require_scalar("step_size", step_size)
        return require_non_negative("step_size", step_size)
    return check_all(step_size)


def split_model(model: Model) -> tuple[Parameters, PyTree]:
    """The model's float arrays, and the rest of it."""
    parameters, rest = eqx.partition(model, eqx.is_inexact_array)
    if not jax.tree.leaves(parameters):
        raise ValueError("the model has no float arrays to train")
    return parameters, rest


def project(
    w: Parameters, projection: Projection | None, is_frozen: PyTree[bool] = False
) -> Parameters:
    """`projection(w)`, in which frozen arrays neither move nor count towards a norm.

    The projection first gets all of w, since it may read a frozen array as a mask or a bound. If it
    changes one, as `Ball` does, it is applied again to the trained arrays alone.
    """
    if projection is None:
        return w
    (frozen, trained), projected = eqx.partition(w, is_frozen), projection(w)
    returned = {id(leaf) for leaf in jax.tree.leaves(projected)}
    if any(id(leaf) not in returned for leaf in jax.tree.leaves(frozen)):
        with contextlib.suppress(ValueError):  # as when it maps over a whole tree of bounds
            projected = projection(trained)
    return eqx.combine(frozen, projected)


def descend(
    w: Parameters,
    slope: Slope,
    state: optax.OptState,
    optimizer: optax.GradientTransformation,
    projection: Projection | None,
    is_frozen: PyTree[bool] = False,
) -> tuple[Parameters, optax.OptState]:
    """w ← Project(w + the optimiser's update). Weight decay, too, leaves frozen arrays alone."""
    updates, state = optax.with_extra_args_support(optimizer).update(
        slope.gradient, state, w, value=slope.value, grad=slope.gradient, value_fn=slope.function
    )
    moved = eqx.combine(eqx.filter(w, is_frozen), optax.apply_updates(w, updates))
    return project(moved, projection, is_frozen), state


def update_mean(
    mean: PyTree, residual: PyTree, iterate: PyTree, share: Scalar
) -> tuple[PyTree, PyTree]:
    """mean + share·(iterate - mean), and its rounding error, which is the next call's `residual`.

    Without Kahan's correction, a float32 mean stops moving after about a million iterates.
    """
    change = jax.tree.map(
        lambda m, r, w: (share * (w - m)).astype(m.dtype) + r, mean, residual, iterate
    )
    moved = optax.tree.add(mean, change)
    return moved, jax.tree.map(lambda change, new, old: change - (new - old), change, moved, mean)


def normalised(gradient: PyTree) -> PyTree:
    """At unit length, unless it is zero. It is scaled first, since its square could underflow."""
    largest = optax.tree.max(jax.tree.map(abs, gradient))
    gradient = jax.tree.map(lambda leaf: leaf / jnp.where(largest == 0, 1, largest), gradient)
    norm = jnp.maximum(optax.tree.norm(gradient), 1)
    return jax.tree.map(lambda leaf, old: (leaf / norm).astype(old.dtype), gradient, gradient)


def ascend(
    gradient: Callable[[PyTree], PyTree],
    like: PyTree,
    *,
    steps: Int[Array, ""],
    step_size: Scalar | float,
    projection: Projection,
) -> PyTree:
    """v ← Project(v + step_size · gradient(v)), from v = 0 in the shape of `like`."""
    start = optax.tree.zeros_like(eqx.filter(like, eqx.is_inexact_array))

    def step(_: Array, v: PyTree) -> PyTree:
        return projection(optax.apply_updates(v, optax.tree.scale(step_size, gradient(v))))

    return jax.lax.fori_loop(0, steps, step, start)
