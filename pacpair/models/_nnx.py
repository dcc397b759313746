"""What is particular to Flax NNX, whose modules keep their keys and statistics inside.

pacpair never imports Flax. A model can hold its modules only if the user already has.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Literal, Var
from jaxtyping import PRNGKeyArray, PyTree

from pacpair._core.types import Embedding, Item, Model

_PROBE_ROWS = 7919  # a prime that no layer has as its size; the probe computes nothing


def _is(kind: str, node: object) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, getattr(nnx, kind))


def _find(kind: str, tree: PyTree) -> list[Any]:
    """The outermost nodes of a class of `flax.nnx`."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: _is(kind, node))
    return [node for node in nodes if _is(kind, node)]


def is_used_by(model: Model) -> bool:
    return bool(_find("Module", model))


def is_statistic(node: object) -> bool:
    """As in Flax, only a `Param` is trained."""
    kinds = ("Param", "RngState", "Intermediate")
    return _is("Variable", node) and not any(_is(kind, node) for kind in kinds)


def map_bare(function: Callable[[Any], Any], tree: PyTree) -> PyTree:
    """Apply `function` to the leaves of Flax modules that are in no `Variable`."""

    def of_module(node: PyTree) -> PyTree:
        if not _is("Module", node):
            return node
        is_variable = partial(_is, "Variable")
        return jax.tree.map(
            lambda a: a if is_variable(a) else function(a), node, is_leaf=is_variable
        )

    return jax.tree.map(of_module, tree, is_leaf=partial(_is, "Module"))


def streams_for(function: object, key: PRNGKeyArray | None) -> object | None:
    """What a Flax module takes as `rngs`. Its own streams are numbered up from 0."""
    if not _is("Module", function):
        return None
    key = jax.random.key(0) if key is None else jax.random.fold_in(key, 2**32 - 1)
    return sys.modules["flax.nnx"].Rngs(key)


def has_statistics(model: Model) -> bool:
    return bool(_statistics(model))


def normalises_by_batch(model: Model) -> bool:
    return any(not layer.use_running_average for layer in _find("BatchNorm", model))


def has_random_layers(model: Model) -> bool:
    return any(layer.rate and not layer.deterministic for layer in _find("Dropout", model))


def require_untied(model: Model) -> None:
    parameters = _find("Param", model)
    if len(set(map(id, parameters))) < len(parameters):
        raise ValueError(
            "the model holds one nnx.Param in two places, and as a pytree it would train two "
            "copies; keep the shared layer in one attribute, and call it twice"
        )


def evaluating(model: Model) -> Model:
    """A copy whose modules are in inference mode."""
    model = jax.tree.map(lambda leaf: leaf, model)
    for module in _find("Module", model):
        module.eval()
    return model


def working_copy(model: Model, key: PRNGKeyArray | None, axis: Hashable | None = None) -> Model:
    """A copy that one call may change. It draws from `key`, and normalises across `axis`."""
    if not is_used_by(model):
        return model
    model = jax.tree.map(lambda leaf: leaf, model)
    for number, stream in enumerate(_find("RngKey", model) if key is not None else ()):
        assert key is not None
        stream[...] = jax.random.split(jax.random.fold_in(key, number), stream[...].shape)
    for layer in _find("BatchNorm", model) if axis is not None else ():
        layer.axis_name = axis
    return model


def require_unchanged(model: Model, copy: Model) -> None:
    """After a call in training that cannot carry statistics."""
    if not is_used_by(model):
        return
    before, after = (jax.tree.leaves(_statistics(each)) for each in (model, copy))
    if any(old is not new for old, new in zip(before, after, strict=False)):
        raise TypeError(
            "the model updates its statistics, which a loss(w, v, example) cannot carry from step "
            "to step; use a MarginLoss, or put the model in inference mode"
        )


def wants_batch(call: Callable[[Model, Item], Embedding], model: Model, item: Item) -> bool:
    """Whether the model follows Flax's habit of a leading batch axis.

    It does if it maps a batch to a batch and never sums over or indexes that axis, or if it runs
    on a batch alone. Running on one item proves nothing, as the sizes of two axes may coincide.
    """
    if not is_used_by(model):
        return False

    def program(rows: tuple[int, ...]) -> ClosedJaxpr | None:
        x = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(rows + leaf.shape, leaf.dtype), item)
        try:
            return jax.make_jaxpr(lambda x: call(evaluating(model), x))(x)
        except Exception:  # a layer may refuse a wrong rank with any error
            return None

    batched = program((_PROBE_ROWS,))
    if batched is None or any(out.shape[:1] != (_PROBE_ROWS,) for out in batched.out_avals):
        return False
    keeps_rows = all(
        _has_rows(equation.outvars) or not _has_rows(equation.invars) for equation in batched.eqns
    )
    return keeps_rows or program(()) is None


def _has_rows(variables: Sequence[Var | Literal]) -> bool:
    return any(
        size % _PROBE_ROWS == 0 for each in variables for size in getattr(each.aval, "shape", ())
    )


def _statistics(model: Model) -> list[Any]:
    return list(filter(is_statistic, _find("Variable", model)))
