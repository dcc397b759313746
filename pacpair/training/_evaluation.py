"""A user's numbers for each epoch, and the best model by one of them."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array, ArrayLike, Int, PyTree

from pacpair._core.arrays import equations, select
from pacpair._core.types import Model, Scalar
from pacpair.models import for_inference

Evaluate = Callable[[Any], Mapping[str, ArrayLike]]  # of the user's own kind of model
Metrics = dict[str, Scalar]


def measure(evaluate: Evaluate, model: Model) -> Metrics:
    """`evaluate` of the model in inference mode, checked."""
    try:
        given = evaluate(for_inference(model))
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            "evaluate is compiled with the run, so it cannot give its values to float(), NumPy or "
            "scikit-learn; use jax.numpy and pacpair.metrics, or wrap the call in jax.pure_callback"
        ) from error
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise TypeError(f"evaluate must return a dict from names to numbers; got {given!r}")
    for name, value in given.items():
        if not eqx.is_array_like(value) or jnp.shape(value) != ():
            raise ValueError(f"evaluate must give one number for {name!r}; got {value!r}")
    return {name: jnp.asarray(value, float) for name, value in given.items()}


class Best(NamedTuple):
    """What a run needs to end as if it had stopped at its best epoch so far."""

    value: Scalar  # NaN until some epoch gives a number
    epoch: Int[Array, ""]
    arrays: PyTree  # of the model, v and the sampler's memory

    def against(self, other: "Best") -> "Best":
        """The one of higher value. A tie keeps this one, and NaN never wins."""
        return select(~jnp.isnan(other.value) & ~(other.value <= self.value), other, self)


def as_data(evaluate: Evaluate, model: Model) -> Evaluate:
    """`evaluate` as a program and the arrays that it reads, traced afresh.

    `jit` knows a function only by its identity. It would compile the whole run for each new lambda,
    and keep an old function's old data.
    """
    leaves, structure = eqx.partition(model, eqx.is_array)
    leaves, tree = jax.tree.flatten(leaves)

    def of_leaves(*leaves: Array) -> Metrics:
        return measure(evaluate, eqx.combine(tree.unflatten(leaves), structure))

    traced, shapes = jax.make_jaxpr(of_leaves, return_shape=True)(*leaves)
    constants = [jnp.asarray(each) for each in traced.consts]

    def of_both(constants: list[Array], leaves: list[Array]) -> list[Array]:
        return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(*leaves)

    # In newer JAX the first program holds its constants, and `jit`'s cache would keep any tracers.
    again = jax.jit(of_both).trace(constants, leaves)
    code, lowered = again.jaxpr, again.lower()
    # No text shows what a callback does.
    callbacks = [each.params["callback"] for each in equations(code) if "callback" in each.params]
    identity = (hashlib.sha256(lowered.as_text().encode()).digest(), *callbacks)
    return jax.tree_util.Partial(_Program(code, tuple(sorted(shapes)), identity), constants)


@dataclass(frozen=True)
class _Program:
    code: ClosedJaxpr = field(compare=False, repr=False)
    names: tuple[str, ...]
    identity: Hashable

    def __call__(self, constants: list[Array], model: Model) -> Metrics:
        leaves = jax.tree.leaves(eqx.filter(model, eqx.is_array))
        return dict(zip(self.names, jaxpr_as_fun(self.code)(*constants, *leaves), strict=True))
