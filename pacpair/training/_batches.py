"""An epoch's batches, and the loss of one: over its drawn pairs, or all pairs among its items."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key, PRNGKeyArray, PyTree

from pacpair._core.arrays import take_rows
from pacpair._core.descent import split_model
from pacpair._core.types import Items, Model, Parameters, Scalar
from pacpair.losses import MarginLoss
from pacpair.losses._objective import evaluate, weighted_sum
from pacpair.models import (
    Statistics,
    carries_statistics,
    compare,
    embed_batch,
    margin_grid,
    needs_batches,
    statistics,
    with_statistics,
)
from pacpair.models._frozen import frozen_mask
from pacpair.pairs import BatchLaw, Example, Pairs, gather, heads_of
from pacpair.sampling import Draws, Plan
from pacpair.training._settings import RunSettings


class Batch(NamedTuple):
    """One step's share of `Draws`, with a key per item. A single pair has no leading axis."""

    indices: Example
    weights: Float[Array, "..."] | None
    keys: Key[Array, "*pairs items"]


def batches_of(draws: Draws, plan: Plan, key: PRNGKeyArray) -> Batch:
    """The epoch's batches, stacked."""
    epoch = Batch(draws.indices, draws.weights, _keys_for(draws.indices, key))
    if plan.pairs_per_step == 1 and not plan.uses_all_pairs:
        return epoch
    return jax.tree.map(
        lambda leaf: leaf.reshape(plan.steps, len(leaf) // plan.steps, *leaf.shape[1:]), epoch
    )


def batch_loss(
    settings: RunSettings, model: Model, v: PyTree, items: Items, batch: Batch, law: BatchLaw | None
) -> tuple[Scalar, Statistics]:
    """An unbiased estimate of the loss under q, in training mode, and the new statistics."""
    loss, adversary = settings.loss, settings.adversary
    model, v = adversary.perturb(model, v)
    if law is not None:
        return _loss_within(settings, model, items, batch, law)
    if _embeds_together(settings, model):
        return _loss_together(settings, model, items, batch)

    def weighted_loss(example: Example, weight: Scalar | None, key: PRNGKeyArray) -> Scalar:
        value = evaluate(loss, model, v, adversary.attack(loss, model, example), key)
        return value if weight is None else weight * value

    examples, keys = gather(items, batch.indices), batch.keys[..., 0]
    if examples.target.ndim == 0:
        return weighted_loss(examples, batch.weights, keys), statistics(model)
    return jax.vmap(weighted_loss)(examples, batch.weights, keys).mean(), statistics(model)


def with_fresh_statistics(
    settings: RunSettings,
    model: Model,
    v: PyTree,
    source: Pairs,
    plan: Plan,
    keys: Key[Array, " batches"],
) -> Model:
    """The model after its statistics have seen a batch from the prior for each key, and no step."""
    if not _embeds_together(settings, model):
        return model

    def update(values: Statistics, key: PRNGKeyArray) -> tuple[Statistics, None]:
        batch = _from_prior(source, key, plan.pairs_per_step)
        current = with_statistics(model, values)
        return batch_loss(settings, current, v, source.items, batch, None)[1], None

    values, _ = jax.lax.scan(update, statistics(model), keys)
    return with_statistics(model, values)


def frozen_in(settings: RunSettings, model: Model, v: PyTree, source: Pairs) -> PyTree[bool]:
    """True for each of the model's float arrays that is not to be trained."""
    w, structure = split_model(model)
    form = jax.eval_shape(lambda: _from_prior(source, jax.random.key(0), 1))

    def loss(w: Parameters) -> Scalar:
        batch = jax.tree.map(jnp.zeros_like, form)
        return batch_loss(settings, eqx.combine(w, structure), v, source.items, batch, None)[0]

    return frozen_mask(loss, w)


def _embeds_together(settings: RunSettings, model: Model) -> bool:
    is_separable = isinstance(settings.loss, MarginLoss)
    return needs_batches(model) or (is_separable and carries_statistics(model))


def _from_prior(source: Pairs, key: PRNGKeyArray, size: int) -> Batch:
    draw_key, model_key = jax.random.split(key)
    indices = source.sample(draw_key, size).indices
    return Batch(indices, None, _keys_for(indices, model_key))


def _keys_for(indices: Example, key: PRNGKeyArray) -> Key[Array, "pairs items"]:
    """Split for a whole epoch at once, which on a CPU is far cheaper than in each step."""
    return jax.random.split(key, (len(indices.target), len(indices.items)))


def _loss_together(
    settings: RunSettings, model: Model, items: Items, batch: Batch
) -> tuple[Scalar, Statistics]:
    """The drawn pairs' mean loss, with all their items normalised as one batch."""
    loss = _margin_loss(settings, "a model with state")
    indices = batch.indices
    if indices.target.ndim == 0:
        indices = jax.tree.map(lambda leaf: leaf[None], indices)
    examples = jax.vmap(lambda e: settings.adversary.attack(loss, model, e))(gather(items, indices))
    together = jax.tree.map(lambda *parts: jnp.concatenate(parts), *examples.items)
    embedded, new_statistics = embed_batch(model, together, batch.keys.ravel())
    places = jnp.arange(len(indices.items) * len(indices.target)).reshape(len(indices.items), -1)
    sides = tuple(take_rows(embedded, place) for place in places)
    margins = jax.vmap(lambda *each: compare(model, *each))(sides, indices.covariates)
    losses = loss(margins, indices.target)
    return jnp.mean(losses if batch.weights is None else batch.weights * losses), new_statistics


def _loss_within(
    settings: RunSettings, model: Model, items: Items, batch: Batch, law: BatchLaw
) -> tuple[Scalar, Statistics]:
    """The weighted loss of all the pairs among the batch's items, each embedded once."""
    loss = _margin_loss(settings, "batch_items")
    if settings.adversary.moves_inputs:
        raise ValueError("InputAscent moves an item anew for each pair, so it needs batch_size")
    chosen = jnp.concatenate(batch.indices.items)
    embedded, new_statistics = embed_batch(model, take_rows(items, chosen), batch.keys.ravel())
    # A row for each anchor, and a column for each item of the batch.
    target, weights = law.grid(batch.indices.items)
    anchors = heads_of(embedded, len(batch.indices.items))
    margins = margin_grid(model, anchors, embedded, is_used=weights > 0)
    if batch.weights is not None:
        weights *= batch.weights.reshape(weights.shape)
    return weighted_sum(loss(margins, target), weights), new_statistics


def _margin_loss(settings: RunSettings, subject: str) -> MarginLoss:
    if not isinstance(settings.loss, MarginLoss):
        raise TypeError(
            f"{subject} embeds a batch's items together, so it needs a MarginLoss and not a "
            "loss(w, v, example); put the rest in the model's `compare` method"
        )
    return settings.loss
