"""From a batch's embeddings to the scores, targets and mask that a `BatchLoss` is given."""

import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pacpair._core.types import Embedding, Model, Scalar
from pacpair.losses._batch import BatchLoss, Mask, Scores, Targets, has_contrast
from pacpair.models import compare, margin_grid, similarity_of
from pacpair.models._calling import towers_of
from pacpair.pairs import Example, Match, Matched, Spanned


class Grid(NamedTuple):
    scores: Scores
    targets: Targets
    where: Mask


def mean_over_anchors(
    loss: BatchLoss,
    model: Model,
    source: Spanned,
    sets: Example,
    anchors: Embedding,
    candidates: Embedding,
    weights: Float[Array, "sets size"] | None = None,
) -> Scalar:
    """The loss of one batch.

    Args:
        sets: the batch, as `pairs.SetLaw.draw` gives it.
        anchors, candidates: its items' embeddings in those two roles, which differ under attack.
        weights: what each item's loss as an anchor is multiplied by. A list takes its mean.
    """
    (chosen,), labels = sets.items, sets.target
    if isinstance(source, Matched):
        grids = _of_matches(model, source, chosen.ravel(), anchors, candidates)
    elif source.has_classes:
        grids = [_of_classes(model, chosen.ravel(), labels.ravel(), anchors, candidates)]
    else:
        grids = [_of_lists(model, chosen, labels, anchors)]
        weights = None if weights is None else weights.mean(axis=1)
    return jnp.stack([_mean_loss(loss, grid, weights) for grid in grids]).mean()


def _mean_loss(loss: BatchLoss, grid: Grid, weights: Float[Array, "..."] | None) -> Scalar:
    counts = has_contrast(grid.targets, grid.where)
    # An anchor that does not count may have a gradient of NaN, which a weight of 0 would keep.
    scores = jnp.where(counts[:, None], grid.scores, jax.lax.stop_gradient(grid.scores))
    losses = loss(scores.astype(grid.targets.dtype), grid.targets, grid.where)
    if jnp.shape(losses) != counts.shape:
        raise ValueError(
            f"a BatchLoss must give one loss for each of {len(counts)} anchors; "
            f"got shape {jnp.shape(losses)}"
        )
    losses = jnp.where(counts, losses, 0)
    total = jnp.sum(losses if weights is None else weights.ravel() * losses)
    return total / jnp.maximum(counts.sum(), 1)


def _of_classes(
    model: Model,
    chosen: Int[Array, " batch"],
    labels: Float[Array, " batch"],
    anchors: Embedding,
    candidates: Embedding,
) -> Grid:
    targets = (labels[:, None] == labels[None, :]).astype(labels.dtype)
    where = chosen[:, None] != chosen[None, :]  # an item may have been drawn twice
    return Grid(_similarities(model, anchors, candidates, where), targets, where)


def _of_matches(
    model: Model, source: Matched, rows: Int[Array, " batch"], anchors: Match, candidates: Match
) -> list[Grid]:
    """Queries against the documents and hard negatives; and documents against the queries."""
    count, is_right = len(rows), source.is_right(rows)
    if operator.is_(*towers_of(model)):  # one tower cannot part a query from a copy of itself
        is_right |= source.is_copy(rows)
    own = jnp.eye(count, is_right.shape[1])
    where = (own == 1) | ~is_right
    forward = _similarities(model, anchors.query, candidates.documents(), where)
    is_other = where[:, :count].T
    if anchors is candidates:
        back = forward[:, :count].T
    else:
        back = _similarities(model, candidates.query, anchors.document, is_other.T).T
    return [Grid(forward, own, where), Grid(back, own[:, :count], is_other)]


def _of_lists(
    model: Model,
    chosen: Int[Array, "sets size"],
    labels: Float[Array, "sets size"],
    embedded: Embedding,
) -> Grid:
    if similarity_of(model) is not None:
        raise ValueError("a batch loss on a ranking needs a scorer, with one number for each item")
    zero = jax.tree.map(lambda leaf: jnp.zeros_like(leaf[0]), embedded)
    scores = jax.vmap(lambda score: compare(model, (score, zero)))(embedded)
    is_repeat = jnp.tril(chosen[:, :, None] == chosen[:, None, :], -1).any(axis=2)
    return Grid(scores.reshape(chosen.shape), labels, ~is_repeat)


def _similarities(model: Model, rows: Embedding, columns: Embedding, where: Mask) -> Scores:
    if similarity_of(model) is None:
        raise ValueError(
            "a batch loss on classes or matched pairs needs a model that compares embeddings; "
            "wrap the network in `models.Cosine`"
        )
    return margin_grid(model, (rows,), columns, where)
