"""Which of a model's float arrays training must leave alone."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, PyTree

from pacpair._core.types import Parameters, Scalar
from pacpair.models._state import statistics, with_statistics


def frozen_mask(loss: Callable[[Parameters], Scalar], w: Parameters) -> PyTree[bool]:
    """True for statistics, and for the arrays that `loss` reads but passes no gradient to.

    That is how `jax.lax.stop_gradient` freezes an array. It is found from the program, not from
    any values: differentiation marks a gradient that is zero by construction.
    """
    leaves, tree = jax.tree.flatten(w)
    lacks_gradient = [True] * len(leaves)

    @jax.custom_vjp
    def watched(*arrays: Array) -> tuple[Array, ...]:
        return arrays

    def record(_: None, gradients: tuple[Array, ...]) -> tuple[Array, ...]:
        lacks_gradient[:] = [isinstance(each, SymbolicZero) for each in gradients]
        return tuple(jnp.zeros(each.shape, each.dtype) for each in gradients)

    def of_leaves(arrays: list[Array]) -> Scalar:
        return loss(jax.tree.unflatten(tree, arrays))

    watched.defvjp(lambda *xs: (tuple(x.value for x in xs), None), record, symbolic_zeros=True)
    jax.eval_shape(jax.grad(lambda arrays: of_leaves(list(watched(*arrays)))), leaves)
    is_frozen = lacks_gradient
    if any(lacks_gradient):
        program = jax.make_jaxpr(of_leaves)(leaves).jaxpr
        read = {id(each) for equation in program.eqns for each in equation.invars}
        is_frozen = [a and id(b) in read for a, b in zip(is_frozen, program.invars, strict=True)]
    return with_statistics(jax.tree.unflatten(tree, is_frozen), [True] * len(statistics(w)))


def held(w: Parameters, is_frozen: PyTree[bool]) -> Parameters:
    """w, with no gradient passing to its frozen arrays."""
    return eqx.combine(jax.lax.stop_gradient(eqx.filter(w, is_frozen)), w)
