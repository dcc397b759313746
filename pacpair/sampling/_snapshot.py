"""What a sampler may ask about the model, which stands still while q is computed."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pacpair._core.arrays import length, squared_norm
from pacpair._core.types import Embedding, Model, Scalar
from pacpair.adversary import Adversary
from pacpair.losses import MarginLoss
from pacpair.losses._objective import Loss, evaluate, for_each
from pacpair.models import compare, embed, for_inference
from pacpair.pairs import BLOCK, Example, Listed, Pairs


class Snapshot(eqx.Module):
    """The model at the start of an epoch, with the losses that it gives to pairs.

    Attributes:
        model, v: w in inference mode, and the adversary's variable.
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
    source: Pairs | None = None
    key: PRNGKeyArray | None = None
    embeddings: Embedding | None = None

    def losses(self, pairs: Listed) -> Float[Array, " pairs"]:
        """Each pair's loss, under attack if there is an adversary, without the penalty."""
        if self.embeddings is None or not isinstance(self.loss, MarginLoss):
            return for_each(lambda e: self._loss_of(self.model, e), pairs.items, pairs.indices)
        model, _ = self.adversary.perturb(self.model, self.v)
        are_scores = all(leaf.ndim == 1 for leaf in jax.tree.leaves(self.embeddings))
        margins = for_each(
            lambda e: compare(model, e.items, e.covariates),
            self.embeddings,
            pairs.indices,
            None if are_scores else BLOCK,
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
        squares = for_each(
            lambda e: squared_norm(gradient(self.model, e)), pairs.items, pairs.indices
        )
        return jnp.sqrt(squares)

    def _loss_of(self, model: Model, example: Example) -> Scalar:
        model, v = self.adversary.perturb(for_inference(model), self.v)
        return evaluate(self.loss, model, v, self.adversary.attack(self.loss, model, example))


def take_snapshot(
    model: Model,
    v: PyTree,
    loss: Loss,
    adversary: Adversary,
    pairs: Pairs,
    pair_count: int,
    **fields: Any,
) -> Snapshot:
    """It embeds each item once, if that is cheaper than once for each of `pair_count` pairs."""
    model, embeddings = for_inference(model), None
    is_separable = isinstance(loss, MarginLoss) and not adversary.moves_inputs
    # Reading the items in order is several times cheaper than gathering them.
    if is_separable and length(pairs.items) <= 8 * pair_count:
        embeddings = embed(adversary.perturb(model, v)[0], pairs.items)
    return Snapshot(model, v, loss, adversary, embeddings=embeddings, **fields)
