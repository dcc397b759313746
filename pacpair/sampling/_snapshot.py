"""What a sampler may ask about the model, which stands still while q is computed."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pacpair._arrays import Model, length, squared_norm
from pacpair._checks import Scalar
from pacpair._objective import Loss, for_each
from pacpair.adversary import Adversary
from pacpair.losses import MarginLoss
from pacpair.models._margin import compare
from pacpair.pairs import Example, Listed
from pacpair.pairs._source import BLOCK

_GRADIENT_ENTRIES = 2**24  # held at once


class Snapshot(eqx.Module):
    """The model at the start of an epoch, with the losses that it gives to pairs.

    Attributes:
        model, v: w, and the adversary's variable.
        epoch: the number of epochs finished so far, traced. It reaches `epochs` for `run.q`.
        epochs: the number that the run will have.
        total_draws: the number of pairs that the whole run draws.
        memory: what `Sampler.remember` last returned.
    """

    model: Model
    v: PyTree
    loss: Loss
    adversary: Adversary
    epoch: Int[Array, ""] | int = 0
    epochs: int = eqx.field(static=True, default=1)
    total_draws: int = eqx.field(static=True, default=1)
    memory: PyTree = None
    _embeddings: PyTree = None

    def _with_embeddings(self, items: PyTree, pair_count: int) -> "Snapshot":
        """Embed each item once, where that is cheaper than once for each of `pair_count` pairs."""
        is_separable = isinstance(self.loss, MarginLoss) and not self.adversary._moves_inputs
        # Reading the items in order is several times cheaper than gathering them.
        if not is_separable or length(items) > 8 * pair_count:
            return self
        embeddings = jax.vmap(self.adversary._perturb(self.model, self.v))(items)
        return self._replace(_embeddings=embeddings)

    def _replace(self, **fields: Any) -> "Snapshot":
        return dataclasses.replace(self, **fields)

    def losses(self, pairs: Listed) -> Float[Array, " pairs"]:
        """Each pair's loss, under attack if there is an adversary, without the penalty."""
        if self._embeddings is None or not isinstance(self.loss, MarginLoss):
            return for_each(lambda e: self._loss_of(self.model, e), pairs.items, pairs.indices)
        model = self.adversary._perturb(self.model, self.v)
        are_scores = all(leaf.ndim == 1 for leaf in jax.tree.leaves(self._embeddings))
        block = pairs.size if are_scores else BLOCK
        margins = for_each(
            lambda e: compare(model, e.items, e.covariates), self._embeddings, pairs.indices, block
        )
        return self.loss(margins, pairs.indices.target)

    def excess_losses(self, pairs: Listed) -> Float[Array, " pairs"]:
        """Each loss less the least that its target allows, which is 0 for targets 0 and 1."""
        losses = self.losses(pairs)
        if not isinstance(self.loss, MarginLoss):
            return losses
        excess = losses - self.loss.floor(pairs.indices.target)
        return jnp.maximum(excess, jnp.minimum(losses, 0))  # rounding may not make it negative

    def gradient_norms(self, pairs: Listed) -> Float[Array, " pairs"]:
        """The norm of each pair's gradient in the model."""
        gradient = eqx.filter_grad(self._loss_of)
        parameters = sum(map(jnp.size, filter(eqx.is_array, jax.tree.leaves(self.model))))
        block = max(min(_GRADIENT_ENTRIES // parameters, BLOCK), 1)
        squares = for_each(
            lambda e: squared_norm(gradient(self.model, e)), pairs.items, pairs.indices, block
        )
        return jnp.sqrt(squares)

    def _loss_of(self, model: Model, example: Example) -> Scalar:
        return self.adversary._evaluate(self.loss, model, self.v, example)
