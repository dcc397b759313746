"""Which of a model's float arrays training must leave alone, and which it cannot keep tied."""

from collections import Counter
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, PyTree

from pacpair._core.checks import is_traced
from pacpair._core.types import Model, Parameters, Scalar
from pacpair.models import _nnx
from pacpair.models._state import statistics, with_statistics


def frozen_mask(loss: Callable[[Parameters], Scalar], w: Parameters) -> PyTree[bool]:
    """True for statistics, Flax's bare arrays, and those that `loss` reads with no gradient.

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
    mask = _nnx.map_bare(lambda _: True, jax.tree.unflatten(tree, is_frozen))
    return with_statistics(mask, [True] * len(statistics(w)))


def require_untied(model: Model, is_frozen: Callable[[], PyTree[bool]]) -> None:
    """Refuse a trained layer or array that is in two places, since a pytree makes two of it."""
    _nnx.require_untied(model)
    if _tied(model, eqx.is_inexact_array):
        marks = iter(jax.tree.leaves(is_frozen()))
        is_trained = jax.tree.map(lambda a: eqx.is_inexact_array(a) and not next(marks), model)
        if places := _tied(model, is_trained):
            raise ValueError(
                f"the model holds the same weights at {' and '.join(places[:2])}, and would train "
                "two copies that drift apart. To tie them, keep one and call it twice, or use "
                "eqx.nn.Shared. To start two alike, make the second by copy.deepcopy"
            )


def _tied(model: Model, is_trained: PyTree) -> list[str]:
    """The paths of some trained array that is in several places, if there is one."""
    layers: list[object] = []
    jax.tree.leaves(
        model, is_leaf=lambda node: bool(isinstance(node, eqx.Module) and layers.append(node))
    )
    visits = Counter(map(id, layers))
    in_shared_layer = {
        id(a) for each in layers if visits[id(each)] > 1 for a in jax.tree.leaves(each)
    }
    paths: dict[int, list[str]] = {}
    for path, array in jax.tree.leaves_with_path(eqx.filter(model, is_trained)):
        (places := paths.setdefault(id(array), [])).append("model" + jax.tree_util.keystr(path))
        if len(places) > 1 and (id(array) in in_shared_layer or not _is_blank(array)):
            return places
    return []


def _is_blank(array: Array) -> bool:
    """One array of zeros often starts many biases, which nobody means to tie."""
    return array.ndim < 2 if is_traced(array) else len(np.unique(np.asarray(array))) <= 1


def held(w: Parameters, is_frozen: PyTree[bool]) -> Parameters:
    """w, with no gradient passing to its frozen arrays."""
    return eqx.combine(jax.lax.stop_gradient(eqx.filter(w, is_frozen)), w)
