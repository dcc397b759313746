"""Calling any model: with a key if it takes one, in inference mode, at float32's accuracy."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray, PyTree

from pacpair._core.types import Embedding, Item, Model
from pacpair.models import _nnx
from pacpair.pairs import Match

Node = TypeVar("Node")
Result = TypeVar("Result")

# The usual names of the switch between modes, each with its value in training.
_FLAGS = {"train": True, "training": True, "inference": False, "deterministic": False}

_NEEDS_KEY = (
    "the model has a Dropout that got no key. Give the model's __call__ a parameter `key` and pass "
    "it on; a loss(w, v, example) needs one too, for margin(w, example, key=key). Only `train` "
    "has keys to give: elsewhere, use eqx.nn.inference_mode(model)"
)
_NEEDS_STATE = (
    "the model has a layer with state, such as BatchNorm, which it could not get or update. Build "
    "it by network, state = eqx.nn.make_with_state(...)(...), and wrap the two in `models.Stateful`"
)


def full_precision() -> AbstractContextManager[object]:
    """Products in float32, unless the user has chosen a `jax.default_matmul_precision`.

    GPUs and TPUs keep 10 or 7 bits by default. A margin is a difference of two such products, and
    with an uncentred feature their rounding would exceed it.
    """
    chosen = jax.config.jax_default_matmul_precision  # pyright: ignore[reportAttributeAccessIssue]
    return jax.default_matmul_precision(chosen or "highest")


def find(kind: type[Node], tree: PyTree) -> list[Node]:
    """The outermost nodes of that class."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def call(function: Callable[..., Result], *arguments: object, key: PRNGKeyArray | None) -> Result:
    """`function(*arguments)`, in training mode if there is a `key`, and else in inference mode.

    It gets the key, Flax's `rngs`, and flags such as `train`, if it has parameters of those names.
    """
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # some built-in functions have none
        parameters = {}
    defaults = {name: each.default for name, each in parameters.items()}
    required, options = inspect.Parameter.empty, {}
    rngs = defaults.get("rngs", ...)
    if (rngs is required or (rngs is None and key is not None)) and (
        streams := _nnx.streams_for(function, key)
    ) is not None:
        options["rngs"] = streams
    # With no key, a live Dropout is left to raise: switching it off here would hide a lost key.
    if key is not None or not _drops_out((function, arguments)):
        for name, in_training in _FLAGS.items():
            default = defaults.get(name, ...)
            # A default of None defers to the layers' own mode, which training must not override.
            is_switch = default is required or isinstance(default, bool)
            if is_switch or (default is None and key is None):
                options[name] = in_training == (key is not None)
        if key is None and defaults.get("key") is required:
            key = jax.random.key(0)
    if key is not None and any(defaults.get("key", ...) is each for each in (None, required)):
        options["key"] = key
    with full_precision():
        return function(*arguments, **options)


def forward(model: Model, item: Item, key: PRNGKeyArray | None = None) -> Embedding:
    """One item's embedding, by a model that needs no other items beside it."""
    if isinstance(item, Match):
        return _forward_match(model, item, key)
    if _nnx.normalises_by_batch(model):
        raise TypeError(
            "a BatchNorm in training mode needs a batch, which only `train` with a MarginLoss "
            "gives it; call model.eval() first, or use `models.embed`"
        )
    copy = _nnx.working_copy(model, key)
    embedding = forward_in_place(copy, item, key)
    if key is not None:
        _nnx.require_unchanged(model, copy)
    return embedding


def towers_of(model: Model) -> tuple[Model, Model]:
    """The parts of a model that embed queries and documents. Most models do both themselves."""
    return getattr(model, "_towers", None) or (model, model)


def _forward_match(model: Model, row: Match, key: PRNGKeyArray | None) -> Match:
    (first, second), keys = towers_of(model), [None] * 2 if key is None else jax.random.split(key)
    # Only a batch loss trains on the negatives, and it embeds them by `embed_batch`.
    negatives = row.negatives
    if negatives is not None:
        negatives = jax.vmap(lambda x: forward(second, x))(negatives) if key is None else None
    query, document = forward(first, row.query, keys[0]), forward(second, row.document, keys[1])
    return Match(query, document, negatives)


def forward_in_place(model: Model, item: Item, key: PRNGKeyArray | None) -> Embedding:
    """As `forward`, for a copy of the model that records its own new statistics."""
    try:
        if _nnx.wants_batch(lambda model, x: call(model, x, key=None), model, item):
            batch = jax.tree.map(lambda leaf: leaf[None], item)
            return jax.tree.map(lambda leaf: leaf[0], call(model, batch, key=key))
        return call(model, item, key=key)
    except Exception as error:
        if cause := what_is_lacking(model, error):
            raise TypeError(cause) from error
        raise


def what_is_lacking(model: Model, error: Exception) -> str | None:
    """The advice for an error that a missing key or state explains."""
    text = str(error)
    if _drops_out(model) and ("requires a key" in text or "'key'" in text):
        return _NEEDS_KEY
    is_stateless = not find(eqx.nn.State, model)
    if find(eqx.nn.StateIndex, model) and (is_stateless or "unbound axis" in text.lower()):
        return _NEEDS_STATE
    return None


def _drops_out(tree: PyTree) -> bool:
    return any(layer.inference is False for layer in find(eqx.nn.Dropout, tree))
