"""The one contract of a loss, `loss(w, v, example)`, and its mean over listed pairs."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pacpair._core.arrays import map_rows
from pacpair._core.settings import as_pytree
from pacpair._core.types import Items, Model, Parameters, Scalar
from pacpair.losses._batch import BatchLoss
from pacpair.losses._margin import MarginLoss
from pacpair.models import (
    call,
    for_inference,
    margin,
    require_unchanged,
    what_is_lacking,
    working_copy,
)
from pacpair.pairs import BLOCK, Example, Listed, gather

Objective = Callable[[Any, PyTree, Example], Scalar]  # of the user's own kind of model
Loss = MarginLoss | Objective


def as_loss(loss: Loss | BatchLoss) -> Loss:
    if isinstance(loss, type):
        raise TypeError(f"loss must be an instance, not a class; give {loss.__name__}(...)")
    if isinstance(loss, BatchLoss):
        raise TypeError(
            f"{type(loss).__name__} is a loss of a whole batch, which only `train` takes, with "
            "batch_items; here a loss of one pair is needed. Its run has `risk` and `suspicion`"
        )
    if not isinstance(loss, MarginLoss):
        try:
            inspect.signature(loss).bind_partial("w", "v", "example")
        except TypeError as error:
            raise TypeError(
                "loss must be a function of (w, v, example); wrap one of the margin in MarginLoss"
            ) from error
    return as_pytree(loss)


def evaluate(
    loss: Loss, model: Model, v: PyTree, example: Example, key: PRNGKeyArray | None = None
) -> Scalar:
    """The loss of one example. Training gives a `key`, for dropout."""
    if isinstance(loss, MarginLoss):
        return loss(margin(model, example, key=key), example.target)
    copy = working_copy(model, key)
    try:
        value = call(loss, copy, v, example, key=key)
    except RuntimeError as error:
        if cause := what_is_lacking(model, error):
            raise TypeError(cause) from error
        raise
    if key is not None:
        require_unchanged(model, copy)
    if jnp.shape(value) != ():
        raise ValueError(f"loss must give one number per example; got shape {jnp.shape(value)}")
    return value


def for_each(
    function: Callable[[Example], PyTree], items: Items, indices: Example, most: int | None = BLOCK
) -> PyTree:
    """Apply `function` to every example, holding the features of one block at a time."""
    return map_rows(lambda index: function(gather(items, index)), indices, most)


def weighted_sum(values: Float[Array, "*pairs"], weights: Float[Array, "*pairs"]) -> Scalar:
    """Σ weights·values, in which a pair without weight counts for nothing, even if infinite."""
    return jnp.sum(weights * jnp.where(weights > 0, values, 0))


def risk_gradient(loss: Loss, model: Model, pairs: Listed) -> Parameters:
    """The gradient in the model of the loss in inference mode, summed over `pairs` by prior."""

    def risk(model: Model) -> Scalar:
        model = for_inference(model)
        losses = for_each(lambda e: evaluate(loss, model, None, e), pairs.items, pairs.indices)
        return weighted_sum(losses, pairs.prior)

    return eqx.filter_grad(risk)(model)
