"""The one contract of a loss, `loss(w, v, example)`, and its mean over listed pairs."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pacpair._arrays import Model
from pacpair._checks import Scalar, as_pytree
from pacpair.losses import MarginLoss
from pacpair.models import margin
from pacpair.pairs import Example, Listed
from pacpair.pairs._source import BLOCK, gather

Objective = Callable[[Model, PyTree, Example], Scalar]
Loss = MarginLoss | Objective


def as_loss(loss: Any) -> Any:
    if not isinstance(loss, MarginLoss):
        try:
            inspect.signature(loss).bind("w", "v", "example")
        except TypeError as error:
            raise TypeError(
                "loss must be a function of (w, v, example); wrap one of the margin in MarginLoss"
            ) from error
    return as_pytree(loss)


def evaluate(loss: Loss, model: Model, v: PyTree, example: Example) -> Scalar:
    if isinstance(loss, MarginLoss):
        return loss(margin(model, example), example.target)
    value = loss(model, v, example)
    if jnp.shape(value) != ():
        raise ValueError(f"loss must give one number per example; got shape {jnp.shape(value)}")
    return value


def for_each(
    function: Callable[[Example], PyTree], items: PyTree, indices: Example, block: int = BLOCK
) -> PyTree:
    """Apply `function` to every example, holding the features of one block at a time."""

    def apply(index: Example) -> PyTree:
        return function(gather(items, index))

    if len(indices.target) <= block:
        return jax.vmap(apply)(indices)
    return jax.lax.map(apply, indices, batch_size=block)


def weighted_sum(values: Float[Array, " pairs"], weights: Float[Array, " pairs"]) -> Scalar:
    """Σ weights·values, in which a pair without weight counts for nothing, even if infinite."""
    return jnp.sum(weights * jnp.where(weights > 0, values, 0))


def risk_gradient(loss: Loss, model: Model, pairs: Listed) -> PyTree:
    """The gradient in the model of the loss, summed over `pairs` by their prior."""

    def risk(model: Model) -> Scalar:
        losses = for_each(lambda e: evaluate(loss, model, None, e), pairs.items, pairs.indices)
        return weighted_sum(losses, pairs.prior)

    return eqx.filter_grad(risk)(model)
