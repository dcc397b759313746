"""The two contracts of a sampler, a rule over pairs and a rule over items, and what they may see.

A rule says only what q is. `_drawing.py` chooses how to draw from it.
"""

import abc
import dataclasses
import functools
import math
from typing import ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pacpair._core.arrays import length, squared_norm, take
from pacpair._core.checks import require_count, require_shape
from pacpair._core.labels import numbered
from pacpair._core.settings import Checked
from pacpair._core.types import Embedding, Model, Scalar
from pacpair.adversary import Adversary
from pacpair.losses import MarginLoss
from pacpair.losses._objective import Loss, evaluate, for_each
from pacpair.models import Linear, compare, embed, for_inference, margin
from pacpair.pairs import BLOCK, Example, Listed, Pairs, Spanned

Method = Literal["auto", "table", "rejection", "pool", "weighted"]
PerItem = Float[Array, " items"]

_PAIRS_PER_ITEM, _FEWEST_PAIRS = 12, 2**15
_LEAST_FACTOR = 1e-6  # of a partner, so that an item with only distrusted ones still has a loss


class Snapshot(eqx.Module):
    """The model at the start of an epoch, with the losses that it gives to pairs and items.

    Attributes:
        model, v: w in inference mode, and the adversary's variable.
        loss: the run's. Of a batch loss, it is the value for one positive and one negative.
        source: the pairs that the run trains on.
        epoch: the number of epochs finished so far, traced. It reaches `epochs` for `run.q`.
        epochs: the number that the run will have.
        total_draws: the number of pairs that the whole run draws.
        memory: what `Sampler.remember` last returned.
        key: a random key for the sampler, new in each epoch.
    """

    model: Model
    v: PyTree
    loss: Loss
    adversary: Adversary
    source: Pairs
    epoch: Int[Array, ""] | int = 0
    epochs: int = eqx.field(static=True, default=1)
    total_draws: int = eqx.field(static=True, default=1)
    memory: PyTree = None
    key: PRNGKeyArray | None = None
    embeddings: Embedding | None = None

    def margins(self, pairs: Listed) -> Float[Array, " pairs"]:
        """Each pair's margin, under attack if there is an adversary. A target of 0 wants it low."""
        model, _ = self.adversary.perturb(self.model, self.v)
        if self.embeddings is None:
            attack = functools.partial(self.adversary.attack, self.loss, model)
            return for_each(lambda e: margin(model, attack(e)), pairs.items, pairs.indices)
        are_scores = all(leaf.ndim == 1 for leaf in jax.tree.leaves(self.embeddings))
        return for_each(
            lambda e: compare(model, e.items, e.covariates),
            self.embeddings,
            pairs.indices,
            None if are_scores else BLOCK,
        )

    def losses(self, pairs: Listed) -> Float[Array, " pairs"]:
        """Each pair's loss, under attack if there is an adversary, without the penalty."""
        if self.embeddings is None or not isinstance(self.loss, MarginLoss):
            return for_each(lambda e: self._loss_of(self.model, e), pairs.items, pairs.indices)
        return self.loss(self.margins(pairs), pairs.indices.target)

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

    def item_losses(self, factors: PerItem | None = None) -> PerItem:
        """`sampling.item_losses` of the source, with each partner weighed by its factor."""
        count = length(self.source.items)
        trust = jnp.ones(count) if factors is None else jnp.maximum(factors, _LEAST_FACTOR)

        def add(sums: Float[Array, "slots 2"], block: Listed) -> Float[Array, "slots 2"]:
            """An item has a slot for each kind of pair, with a weighted loss and a weight."""
            losses = jnp.where(block.prior > 0, self.excess_losses(block), 0)
            own = [take(trust, index) for index in block.indices.items]
            for side, index in enumerate(block.indices.items):
                weight = math.prod(own[:side] + own[side + 1 :], start=block.prior)
                slots = 2 * index + (block.indices.target > 0.5)
                sums = sums.at[slots].add(jnp.stack([weight * losses, weight], axis=1))
            return sums

        sums, draws = jnp.zeros((2 * count, 2)), pairs_to_judge(count)
        if isinstance(self.source, Spanned) and self.source.size > draws:
            assert self.key is not None
            sums = self.source.fold_sample(self.key, draws, add, sums)
        else:
            sums = self.source.fold(add, sums)
        total, mass = sums.reshape(count, 2, 2).transpose(2, 0, 1)
        kinds = jnp.sum(mass > 0, axis=1)
        means = jnp.sum(total / jnp.where(mass > 0, mass, 1), axis=1) / jnp.maximum(kinds, 1)
        return jnp.where(kinds > 0, means, jnp.nan)

    def item_classes(self) -> Int[Array, " items"]:
        """A number from 0 for each distinct label; -1 for padding and for an item of no weight."""
        if not isinstance(self.source, Spanned):
            raise ValueError("listed pairs do not label their items; give the sampler the labels")
        return classes_of(self.source)

    def _loss_of(self, model: Model, example: Example) -> Scalar:
        model, v = self.adversary.perturb(for_inference(model), self.v)
        return evaluate(self.loss, model, v, self.adversary.attack(self.loss, model, example))


def pairs_to_judge(items: int) -> int:
    """How many pairs are enough to say something of every item."""
    return max(_PAIRS_PER_ITEM * items, _FEWEST_PAIRS)


def classes_of(source: Spanned) -> Int[Array, " items"]:
    """`Snapshot.item_classes`, for a sampler that has no snapshot yet."""
    classes = numbered(source.labels)
    return jnp.full_like(classes, -1).at[source.order].set(classes[source.order])


def take_snapshot(
    model: Model, v: PyTree, loss: Loss, adversary: Adversary, source: Pairs, pairs_read: int
) -> Snapshot:
    """It embeds each item once, if that is cheaper than once for each of `pairs_read` pairs."""
    model, embeddings = for_inference(model), None
    is_separable = isinstance(loss, MarginLoss) and not adversary.moves_inputs
    # Reading the items in order is several times cheaper than gathering them, which is all that a
    # linear model costs.
    items_per_pair = 8 if type(model) is Linear else 3
    if is_separable and length(source.items) <= items_per_pair * pairs_read:
        embeddings = embed(adversary.perturb(model, v)[0], source.items)
    return Snapshot(model, v, loss, adversary, source, embeddings=embeddings)


class Sampler(Checked):
    """A rule over pairs, and the base of all samplers. To write one, define `tilt`.

    It is an Equinox module: declare its settings as annotated fields, which never change.

    Args:
        method: "table" computes q for every pair. "pool" resamples a fresh sample of the prior, at
            a fixed cost, and is approximate. "auto" is a table for listed pairs or up to 2^20
            others, else a pool. "weighted" draws from the prior and multiplies each gradient by
            q/prior, with q from where "auto" takes it, or from a pool if `pool_size` is given.
            `Uniform` and rules over items need no table, so "auto" gives them only a cheap one.
        pool_size: the pairs in a pool. By default as many as an epoch draws, and at least 4096.

    Attributes:
        corrected: whether gradients are multiplied by prior/q, which makes them unbiased for
            the prior's risk. A subclass may set it in its body.
        methods: the ways of drawing that suit the rule, besides weights. Beyond a table, "auto"
            takes the last.
    """

    method: Method = eqx.field(static=True, default="auto", kw_only=True)
    pool_size: int | None = eqx.field(static=True, default=None, kw_only=True)

    corrected: ClassVar[bool] = False
    methods: ClassVar[tuple[Method, ...]] = ("table", "pool")

    def __check_init__(self) -> None:
        if self.method not in (choices := ("auto", *self.methods, "weighted")):
            name = type(self).__name__
            raise ValueError(f"{name}'s method must be one of {choices}; got {self.method!r}")
        if self.pool_size is not None:
            require_count("pool_size", self.pool_size)

    @abc.abstractmethod
    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        """ln(q/prior) of each candidate, up to a constant. Candidates are a table or a pool."""

    def first_memory(self, pairs: Pairs) -> PyTree:
        """The arrays that a sampler with a memory starts from. Their shapes and types stay."""
        return None

    def remember(self, snapshot: Snapshot, candidates: Listed) -> PyTree:
        """The next `snapshot.memory`. It runs before each epoch's `tilt`, and before `run.q`'s."""
        return snapshot.memory


class ItemSampler(Sampler):
    """A rule over items: q(i, j) ∝ prior(i, j)·a_i·a_j. To write one, define `factors`.

    A wrong label spoils every pair of its item, so items are the better evidence. Unless the pairs
    are listed, such a q is drawn from exactly at any size, and a pool serves only the history.
    """

    def __check_init__(self) -> None:
        if type(self).tilt is not ItemSampler.tilt:
            raise TypeError(
                f"{type(self).__name__} is a rule over items, so its tilt follows from `factors`; "
                "define that, or subclass Sampler for a rule over pairs"
            )

    @abc.abstractmethod
    def factors(self, snapshot: Snapshot) -> PerItem:
        """Each item's a, which is never negative. Only their ratios matter."""

    def classes(self, snapshot: Snapshot) -> Int[Array, " items"] | None:
        """The class that each item is drawn as, numbered as in `snapshot.item_classes()`.

        By default there are none, and each item keeps its label. The history's `risk` always does.
        """
        return None

    def suspicion(self, snapshot: Snapshot) -> PerItem | None:
        """`run.suspicion`, from the snapshot after the last epoch. By default there is none."""
        return None

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        """Σ ln a, over each candidate's items."""
        factors = checked_factors(self, snapshot)
        logs = jnp.where(factors == 0, -jnp.inf, jnp.log(jnp.where(factors == 0, 1, factors)))
        return jnp.stack([take(logs, index) for index in candidates.indices.items]).sum(axis=0)


def remembering(sampler: Sampler, snapshot: Snapshot, candidates: Listed) -> Snapshot:
    """The snapshot with the sampler's new memory."""
    memory = jax.tree.map(jnp.asarray, sampler.remember(snapshot, candidates))
    new, old = (
        jax.tree.map(lambda a: f"{a.dtype}{list(a.shape)}", m) for m in (memory, snapshot.memory)
    )
    if new != old:
        raise TypeError(f"remember gave {new}, but must keep the form of first_memory, {old}")
    return dataclasses.replace(snapshot, memory=memory)


def checked_tilt(
    sampler: Sampler, snapshot: Snapshot, candidates: Listed
) -> Float[Array, " pairs"]:
    tilt, size = sampler.tilt(snapshot, candidates), candidates.size
    if (shape := getattr(tilt, "shape", ())) != (size,):
        raise ValueError(f"tilt must give one value for each of {size} pairs; got shape {shape}")
    if jnp.issubdtype(jnp.result_type(tilt), bool):
        raise TypeError("tilt must give ln(q/prior), not a mask; use jnp.where(mask, 0, -jnp.inf)")
    return tilt


def checked_classes(sampler: Sampler, snapshot: Snapshot) -> Int[Array, " items"] | None:
    """The classes that the items are drawn as, if the sampler changes them."""
    if not isinstance(sampler, ItemSampler) or (classes := sampler.classes(snapshot)) is None:
        return None
    name = type(sampler).__name__
    if not (isinstance(snapshot.source, Spanned) and snapshot.source.has_classes):
        raise ValueError(f"{name} relabels items, so it needs `same_class` or `triplets`")
    if sampler.method == "weighted" or sampler.corrected:
        raise ValueError(f"{name} relabels items, which no weight on a gradient can stand for")
    require_shape("classes", classes, length(snapshot.source.items), "item")
    return classes


def checked_factors(rule: ItemSampler, snapshot: Snapshot) -> PerItem:
    """One bad factor makes them all NaN, and so fails the run even if its item is never drawn."""
    factors = rule.factors(snapshot)
    require_shape("factors", factors, length(snapshot.source.items), "item")
    return jnp.where(((factors >= 0) & (factors < jnp.inf)).all(), factors, jnp.nan)
