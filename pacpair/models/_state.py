"""Statistics, such as BatchNorm's: arrays that training updates, but not by their gradient."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import equinox as eqx
import jax
from jaxtyping import Array, Key, PRNGKeyArray, PyTree

from pacpair._core.arrays import length, map_rows
from pacpair._core.parallel import shared_map
from pacpair._core.types import AnyModel, Embedding, Item, Items, Model
from pacpair.models import _nnx
from pacpair.models._calling import call, find, forward, forward_in_place, towers_of
from pacpair.pairs import Match

Statistics = list[Array]
Network = Callable[..., tuple[Embedding, eqx.nn.State]]


class Stateful(eqx.Module):
    """An Equinox network with its state, as one model. `train` carries the state along.

    Called directly, it runs in inference mode.

    Attributes:
        network, state: as `eqx.nn.make_with_state` gives them. `network(x, state)` returns an
            item's embedding and the new state.
    """

    network: Network
    state: eqx.nn.State

    def __check_init__(self) -> None:
        if not isinstance(self.state, eqx.nn.State):
            found = type(self.state).__name__
            raise TypeError(f"state must come from eqx.nn.make_with_state; got {found}")

    def __call__(self, x: Item, *, key: PRNGKeyArray | None = None) -> Embedding:
        return _Recording(eqx.nn.inference_mode(self.network), self.state)(x)


@jax.tree_util.register_dataclass
@dataclass
class _Recording:
    """Stands in for a `Stateful` during one call, and keeps the state that the call returns."""

    network: Network
    state: eqx.nn.State

    def __call__(self, x: Item, *, key: PRNGKeyArray | None = None) -> Embedding:
        # Equinox invalidates a state once it is updated, so the network gets a copy.
        result = call(self.network, x, jax.tree.map(lambda leaf: leaf, self.state), key=key)
        if not (isinstance(result, tuple) and isinstance(result[-1], eqx.nn.State)):
            raise TypeError("the network of a Stateful must return (embedding, state)")
        embedding, self.state = result
        return embedding


def embed(model: Model, items: Items) -> Embedding:
    """Every item's embedding or score, in inference mode, a block of items at a time.

    >>> import numpy as np
    >>> from pacpair import models
    >>> embed(models.mahalanobis(3, rank=2), np.ones((5, 3))).shape
    (5, 2)
    """
    return _embed(model, items)


@eqx.filter_jit
def _embed(model: Model, items: Items) -> Embedding:
    model = for_inference(model)
    return map_rows(lambda item: forward(model, item), items)


def embed_batch(
    model: Model, items: Items, keys: Key[Array, " items"]
) -> tuple[Embedding, Statistics]:
    """In training mode: the embeddings of a batch, each with its own key, and new statistics."""
    if isinstance(items, Match):
        return _embed_matches(model, items, keys)
    axis = _batch_axis(model)

    def embed_one(item: Item, key: PRNGKeyArray) -> tuple[Embedding, Statistics]:
        copy = _nnx.working_copy(model, key, axis)
        if find(Stateful, copy):
            copy = jax.tree.map(_recording, copy, is_leaf=lambda node: isinstance(node, Stateful))
        return forward_in_place(copy, item, key), statistics(copy)

    return shared_map(jax.vmap(embed_one, out_axes=(0, None), axis_name=axis), items, keys)


def _embed_matches(
    model: Model, rows: Match, keys: Key[Array, " rows"]
) -> tuple[Match, Statistics]:
    """The queries as one batch and the documents as another, so that neither sees the other."""
    (first, second), documents = towers_of(model), rows.documents()
    queries, after_queries = embed_batch(first, rows.query, keys)
    if first is second:
        second, after_queries = with_statistics(second, after_queries), []
    keys = jax.random.split(jax.random.fold_in(keys[0], 2**32 - 1), length(documents))
    documents, after_documents = embed_batch(second, documents, keys)
    return rows._replace(query=queries).with_documents(documents), after_queries + after_documents


def for_inference(model: AnyModel) -> AnyModel:
    """Without dropout, and with its statistics as constants."""
    if values := statistics(model):
        model = with_statistics(model, jax.lax.stop_gradient(values))
    if _nnx.is_used_by(model):
        model = _nnx.map_bare(_held, _nnx.evaluating(model))
    has_switch = any(map(_is_switch, jax.tree.leaves(model)))
    return eqx.nn.inference_mode(model) if has_switch else model


def needs_batches(model: Model) -> bool:
    """Whether the model cannot train on one example at a time."""
    return bool(find(Stateful, model)) or _nnx.normalises_by_batch(model)


def carries_statistics(model: Model) -> bool:
    """Whether a call in training may update some."""
    return bool(find(Stateful, model)) or _nnx.has_statistics(model)


def normalises_by_batch(model: Model) -> bool:
    layers = find(eqx.nn.BatchNorm, model)
    return any(layer.inference is False for layer in layers) or _nnx.normalises_by_batch(model)


def statistics(model: PyTree) -> Statistics:
    nodes = jax.tree.leaves(model, is_leaf=_is_statistic)
    return jax.tree.leaves(list(filter(_is_statistic, nodes)))


def with_statistics(model: PyTree, values: Sequence[object]) -> PyTree:
    """The model with `values` in the places of `statistics(model)`."""
    remaining = iter(values)

    def replace(node: PyTree) -> PyTree:
        return jax.tree.map(lambda _: next(remaining), node) if _is_statistic(node) else node

    return jax.tree.map(replace, model, is_leaf=_is_statistic)


def _is_statistic(node: object) -> bool:
    return isinstance(node, eqx.nn.State | eqx.nn.StateIndex) or _nnx.is_statistic(node)


def _held(leaf: PyTree) -> PyTree:
    return jax.lax.stop_gradient(leaf) if eqx.is_inexact_array(leaf) else leaf


def _is_switch(leaf: PyTree) -> bool:
    """Plain `jax.vmap` returns a layer's `inference` as an array."""
    return isinstance(leaf, bool) or (eqx.is_array(leaf) and leaf.dtype == bool and not leaf.ndim)


def _recording(node: PyTree) -> PyTree:
    return _Recording(node.network, node.state) if isinstance(node, Stateful) else node


def _batch_axis(model: Model) -> Hashable | None:
    """The name over which the model averages. None leaves any other BatchNorm to fail."""
    if not carries_statistics(model):
        return None
    layers = find(eqx.nn.BatchNorm, find(Stateful, model))
    names = {name for layer in layers for name in jax.tree.leaves(layer.axis_name)}
    if len(names) > 1:
        raise ValueError(f"every BatchNorm must have the same axis_name; got {sorted(names)}")
    return names.pop() if names else "batch"
