"""An epoch's batches, and the loss of one: over its drawn pairs, all its pairs, or its anchors."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key, PRNGKeyArray, PyTree

from pacpair._core.arrays import take_rows
from pacpair._core.descent import split_model
from pacpair._core.parallel import shared_map
from pacpair._core.types import Embedding, Items, Model, Parameters, Scalar
from pacpair.adversary import Adversary, InputAscent
from pacpair.losses import BatchLoss, MarginLoss
from pacpair.losses._anchors import mean_over_anchors
from pacpair.losses._objective import evaluate, weighted_sum
from pacpair.models import (
    Statistics,
    carries_statistics,
    compare,
    embed,
    embed_batch,
    margin_grid,
    needs_batches,
    similarity_of,
    statistics,
    with_statistics,
)
from pacpair.models._frozen import frozen_mask
from pacpair.pairs import BatchLaw, Example, Pairs, Spanned, gather, heads_of, labelled, set_law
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
    settings: RunSettings,
    model: Model,
    v: PyTree,
    source: Pairs,
    batch: Batch,
    law: BatchLaw | None,
) -> tuple[Scalar, Statistics]:
    """An unbiased estimate of the loss under q, in training mode, and the new statistics."""
    loss, adversary, items = settings.loss, settings.adversary, source.items
    model, v = adversary.perturb(model, v)
    if isinstance(loss, BatchLoss):
        return _loss_of_sets(loss, adversary, model, labelled(source), batch)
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
    losses = shared_map(jax.vmap(weighted_loss), examples, batch.weights, keys)
    return losses.mean(), statistics(model)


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
        batch = _from_prior(source, key, plan, plan.pairs_per_step)
        current = with_statistics(model, values)
        return batch_loss(settings, current, v, source, batch, None)[1], None

    values, _ = jax.lax.scan(update, statistics(model), keys)
    return with_statistics(model, values)


def frozen_in(
    settings: RunSettings, model: Model, v: PyTree, source: Pairs, plan: Plan
) -> PyTree[bool]:
    """True for each of the model's float arrays that is not to be trained."""
    w, structure = split_model(model)
    form = jax.eval_shape(lambda: _from_prior(source, jax.random.key(0), plan, 1))

    def loss(w: Parameters) -> Scalar:
        batch = jax.tree.map(jnp.zeros_like, form)
        return batch_loss(settings, eqx.combine(w, structure), v, source, batch, None)[0]

    return frozen_mask(loss, w)


def _embeds_together(settings: RunSettings, model: Model) -> bool:
    is_separable = isinstance(settings.loss, MarginLoss | BatchLoss)
    return needs_batches(model) or (is_separable and carries_statistics(model))


def _from_prior(source: Pairs, key: PRNGKeyArray, plan: Plan, size: int) -> Batch:
    draw_key, model_key = jax.random.split(key)
    if plan.way == "sets":
        indices = set_law(source).draw(draw_key, size, plan.set_size)
    else:
        indices = source.sample(draw_key, size).indices
    return Batch(indices, None, _keys_for(indices, model_key))


def _keys_for(indices: Example, key: PRNGKeyArray) -> Key[Array, "pairs items"]:
    """Split for a whole epoch at once, which on a CPU is far cheaper than in each step."""
    return jax.random.split(key, (len(indices.target), sum(a[0].size for a in indices.items)))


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
    # A row for each anchor, and a column for each item of the batch.
    (target, weights), arity = law.grid(batch.indices.items), len(batch.indices.items)
    if batch.weights is not None:
        weights *= batch.weights.reshape(weights.shape)

    def of_embeddings(model: Model, anchors: Embedding, others: Embedding) -> Scalar:
        heads = (heads_of(anchors, arity)[0], *heads_of(others, arity)[1:])
        margins = margin_grid(model, heads, others, is_used=weights > 0)
        return weighted_sum(loss(margins, target), weights)

    items = take_rows(items, jnp.concatenate(batch.indices.items))
    return _embedded_once(of_embeddings, settings.adversary, model, items, batch.keys.ravel())


def _loss_of_sets(
    loss: BatchLoss, adversary: Adversary, model: Model, source: Spanned, batch: Batch
) -> tuple[Scalar, Statistics]:
    def of_embeddings(model: Model, anchors: Embedding, others: Embedding) -> Scalar:
        return mean_over_anchors(loss, model, source, batch.indices, anchors, others, batch.weights)

    items = take_rows(source.items, batch.indices.items[0].ravel())
    share = 0.5 if similarity_of(model) is None else 1.0  # in a list, both items of a pair move
    return _embedded_once(of_embeddings, adversary, model, items, batch.keys.ravel(), share)


def _embedded_once(
    loss: Callable[[Model, Embedding, Embedding], Scalar],
    adversary: Adversary,
    model: Model,
    items: Items,
    keys: Key[Array, " items"],
    share: float = 1.0,
) -> tuple[Scalar, Statistics]:
    """`loss(model, anchors, others)` of a batch, whose items an attack moves as anchors only."""
    embedded, new_statistics = embed_batch(model, items, keys)
    if not adversary.moves_inputs:
        return loss(model, embedded, embedded), new_statistics
    if not isinstance(adversary, InputAscent):
        raise ValueError(f"{type(adversary).__name__} moves each pair anew, so it needs batch_size")
    unmoved = jax.lax.stop_gradient(embedded)
    moved = adversary._attack_batch(lambda w, x: loss(w, embed(w, x), unmoved), model, items, share)
    return loss(model, embed_batch(model, moved, keys)[0], embedded), new_statistics


def _margin_loss(settings: RunSettings, subject: str) -> MarginLoss:
    if not isinstance(settings.loss, MarginLoss):
        raise TypeError(
            f"{subject} embeds a batch's items together, so it needs a MarginLoss and not a "
            "loss(w, v, example); put the rest in the model's `compare` method"
        )
    return settings.loss
