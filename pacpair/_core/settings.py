"""Settings as pytrees of arrays, and their checks. Those of single values are in `checks`."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, PyTree

from pacpair._core.checks import Numbers, namespace, require_scalar
from pacpair._core.types import Flag, Scalar

Function = TypeVar("Function", bound=Callable[..., object])


def as_float(value: Numbers) -> Array:
    """An array of JAX's float type. Unlike a Python float, a new value does not compile again."""
    return namespace(value).asarray(value, dtype=jnp.result_type(float))


def as_pytree(function: Function) -> Function:
    """Wrap a plain function, so that `jit` and `vmap` can return whatever holds it."""
    is_leaf = jax.tree.structure(function) == jax.tree.structure(0)
    return cast(Function, jax.tree_util.Partial(function)) if is_leaf else function


def as_number_or_schedule(value: ArrayLike | optax.Schedule) -> Array | optax.Schedule:
    return as_pytree(value) if callable(value) else as_float(value)


def all_finite(tree: PyTree) -> Bool[Array, ""]:
    leaves = filter(eqx.is_inexact_array, jax.tree.leaves(tree))
    # One reduction compiles to a few kernels, and one for each array to a few for each.
    return jnp.isfinite(jnp.concatenate([np.ones(1, "float32"), *map(jnp.ravel, leaves)])).all()


class Checked(eqx.Module):
    """Settings that are refused when built or, if traced, fail their run with `BAD_INPUT`.

    A subclass defines `_check` with the functions of `checks`. A run also requires one number in
    each field that is annotated `Scalar`.
    """

    def __check_init__(self) -> None:
        self._check()

    def _check(self) -> Flag:
        return True


def check_all(tree: PyTree) -> Flag:
    """Check every `Checked` part of one run's settings."""
    is_valid: Flag = True
    for part in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Checked)):
        if isinstance(part, Checked):
            for field in dataclasses.fields(part):
                if field.type is Scalar:
                    require_scalar(field.name, getattr(part, field.name))
            is_valid &= part._check()
    return is_valid
