"""One projected gradient step, for the batch loop, the online step and every ascent."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree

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


def is_backward(schedule: optax.Schedule, size: ArrayLike) -> Bool[Array, "..."]:
    """Whether a size is further below zero than rounding leaves a schedule that ends there."""
    return jnp.less(size, -1e-6 * jnp.maximum(abs(jnp.asarray(schedule(jnp.int32(0)))), 1))


def guarded(step_size: Array | optax.Schedule) -> Array | optax.Schedule:
    """A schedule's negative step, which would climb the loss, becomes NaN and so fails the run."""
    if not callable(step_size):
        return step_size

    def schedule(count: ArrayLike) -> Array:
        size = step_size(count)
        return jnp.where(is_backward(step_size, size), jnp.nan, jnp.maximum(size, 0))

    return schedule


def with_extras(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Optax goes by the class, and so withholds `value` from a `MultiSteps` that would take it."""
    kinds = [each.kind for each in inspect.signature(optimizer.update).parameters.values()]
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    return optax.with_extra_args_support(optimizer)


class Mastered(NamedTuple):
    """An optimiser's state, beside a float32 copy of each narrower weight.

    The steps add up in the copies. In bfloat16 a step under 1/256 of its weight rounds to nothing.
    """

    state: optax.OptState
    copies: Parameters

    def weights(self, w: Parameters) -> Parameters:
        """w in at least float32. A copy gives way if its weight has been changed from outside."""

        def wide(weight: Array, copy: Array | None) -> Array:
            if copy is None:
                return weight
            return jnp.where(copy.astype(weight.dtype) == weight, copy, weight.astype(copy.dtype))

        return jax.tree.map(wide, w, self.copies)


def _copies(wide: Parameters, w: Parameters) -> Parameters:
    return jax.tree.map(lambda a, b: a.astype("float32") if b.dtype.itemsize < 4 else None, wide, w)


def cast_like(tree: PyTree, like: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, other: leaf.astype(other.dtype), tree, like)


def first_state(optimizer: optax.GradientTransformation, w: Parameters) -> optax.OptState:
    """The state that `descend` starts from."""
    copies = _copies(w, w)
    state = optimizer.init(eqx.combine(copies, w))
    return Mastered(state, copies) if jax.tree.leaves(copies) else state


def schedule_free_parts(state: optax.OptState) -> list[optax.contrib.ScheduleFreeState]:
    kind = optax.contrib.ScheduleFreeState
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def for_evaluation(
    w: Parameters, state: optax.OptState, projection: Projection | None, is_frozen: PyTree[bool]
) -> Parameters:
    """w, unless the optimiser is schedule-free, and so takes its gradients at another point."""
    if not (parts := schedule_free_parts(state)):
        return w
    result = state.weights(w) if isinstance(state, Mastered) else w
    for part in parts:

        def of_leaf(y: Array, z: object, part: Any = part) -> Array:
            if isinstance(z, optax.MaskedNode):
                return y
            return optax.contrib.schedule_free_eval_params(part._replace(z=z), y)

        result = jax.tree.map(of_leaf, result, part.z)
    result = eqx.combine(eqx.filter(w, is_frozen), result)
    return cast_like(project(result, projection, is_frozen), w)


def split_model(model: Model) -> tuple[Parameters, PyTree]:
    """The model's float arrays, and the rest of it."""
    parameters, rest = eqx.partition(model, eqx.is_inexact_array)
    if not jax.tree.leaves(parameters):
        raise ValueError(
            "the model has no float arrays to train. Those inside a function are hidden, so for a "
            "function and its parameters use models.Functional(apply, params)"
        )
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
    if isinstance(state, Mastered):
        wide, narrow = state.weights(w), slope.function
        slope = Slope(
            slope.value, cast_like(slope.gradient, wide), lambda a: narrow(cast_like(a, w))
        )
        wide, state = descend(wide, slope, state.state, optimizer, projection, is_frozen)
        return cast_like(wide, w), Mastered(state, _copies(wide, w))
    updates, state = with_extras(optimizer).update(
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
    return jax.tree.map(lambda leaf: leaf / norm, gradient)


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
