"""q over items. A wrong label spoils every pair of its item, so items are the better evidence."""

import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from pacpair._core.arrays import length, take
from pacpair._core.checks import require_shape
from pacpair._core.settings import as_float, as_number_or_schedule
from pacpair._core.types import Flag, Model, Scalar
from pacpair.adversary import Adversary
from pacpair.losses import MarginLoss, logistic
from pacpair.losses._objective import Loss, as_loss
from pacpair.pairs import BLOCK, Listed, Pairs, Spanned
from pacpair.sampling._distribution import weights
from pacpair.sampling._item_rule import Classes, PerItem, judge, numbered
from pacpair.sampling._sampler import Sampler, Temperature, check_temperature, nu_at
from pacpair.sampling._snapshot import Snapshot, take_snapshot

_PAIRS_PER_ITEM, _FEWEST_PAIRS = 12, 2**15
_STRIDES = (0.618034, 0.414214)  # irrational, so that multiples spread evenly round a circle
_MOST_GRADES = 10
_LEAST_FACTOR = 1e-6  # of a partner, so that an item with only distrusted ones still has a loss


class Verdict(NamedTuple):
    """`ItemGibbs`'s memory. `losses` is a moving average, and `factors` multiply the prior."""

    classes: Classes
    losses: PerItem
    suspicion: PerItem
    factors: PerItem


class ItemGibbs(Sampler):
    """q(i, j) ∝ prior(i, j)·a_i·a_j, where a is `item_q` of `item_losses`: distrust wrong labels.

    It serves class labels, ranked labels and triplets, and sets `run.suspicion`. Each epoch's
    losses are averaged with the last average. Unless the pairs are listed, its draws are exact at
    any size, and a pool serves only the history.

    Args:
        nu: the temperature, in units of a class's spread of losses; or a function of the epoch.
        warmup: the number of first epochs that draw from the prior.
    """

    nu: Temperature = eqx.field(converter=as_number_or_schedule, default=1.0)
    warmup: Scalar = eqx.field(converter=as_float, default=2, kw_only=True)

    _reads_every_item: ClassVar[bool] = True

    def _check(self) -> Flag:
        return check_temperature(self.nu, self.warmup)

    def first_memory(self, pairs: Pairs) -> Verdict:
        count = length(pairs.items)
        classes = _classes_of(pairs)
        return Verdict(classes, jnp.full(count, jnp.nan, float), jnp.zeros(count), jnp.ones(count))

    def remember(self, snapshot: Snapshot, candidates: Listed) -> Verdict:
        assert snapshot.source is not None
        assert snapshot.key is not None
        last: Verdict = snapshot.memory
        fresh = _item_losses(snapshot.key, snapshot, snapshot.source, last.factors)
        losses = jnp.nanmean(jnp.stack([last.losses, fresh]), axis=0)
        nu = jnp.where(snapshot.epoch < self.warmup, jnp.inf, nu_at(self.nu, snapshot.epoch))
        baseline = snapshot.loss(0.0) if isinstance(snapshot.loss, MarginLoss) else jnp.zeros(())
        return Verdict(last.classes, losses, *judge(losses, last.classes, nu, baseline))

    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        logs = jnp.log(snapshot.memory.factors)
        return jnp.stack([take(logs, index) for index in candidates.indices.items]).sum(axis=0)

    def _suspicion(self, memory: Verdict) -> PerItem:
        return memory.suspicion

    def _has_exact_source(self, pairs: Pairs) -> bool:
        return isinstance(pairs, Spanned) and type(self).tilt is ItemGibbs.tilt

    def _exact_source(self, memory: Verdict, pairs: Pairs) -> Pairs:
        assert isinstance(pairs, Spanned)
        return pairs.reweighted(memory.factors)


def _classes_of(pairs: Pairs) -> Classes:
    """Each item's class, within which its loss is judged. A list of pairs has one class.

    So has a ranking with many grades. Each class keeps its share of q, so a wrong value that many
    items have, such as a code for "missing", would otherwise stay trusted.
    """
    if not isinstance(pairs, Spanned):
        return jnp.zeros(length(pairs.items), int)
    classes = numbered(pairs.labels)
    is_ranking = pairs.relation != "same" and pairs.arity == 2
    return jnp.where(is_ranking & (classes.max() >= _MOST_GRADES), 0, classes)


def item_losses(
    key: PRNGKeyArray,
    model: Model,
    pairs: Pairs,
    *,
    loss: Loss = logistic,
    q: Float[ArrayLike, " items"] | None = None,
) -> PerItem:
    """Each item's mean loss over its pairs, in inference mode; NaN for an item in none.

    Its pairs of target above 1/2 weigh half, and the others half. Partners weigh by `q`, the last
    `item_q`, so that one wrong label does not count against its class-mates. A list or a small
    source is visited in full. Otherwise `key` draws about 12 pairs per item, and at least 2^15.
    """
    count = length(pairs.items)
    if q is not None:
        require_shape("q", q, count, "item")
    factors = jnp.ones(count) if q is None else weights(q)
    return _item_losses_of(key, model, pairs, as_loss(loss), factors)


@eqx.filter_jit
def _item_losses_of(
    key: PRNGKeyArray, model: Model, pairs: Pairs, loss: Loss, factors: PerItem
) -> PerItem:
    snapshot = take_snapshot(model, None, loss, Adversary(), pairs, len(factors))
    return _item_losses(key, snapshot, pairs, factors)


def _item_losses(key: PRNGKeyArray, snapshot: Snapshot, pairs: Pairs, factors: PerItem) -> PerItem:
    count, factors = len(factors), jnp.maximum(factors, _LEAST_FACTOR)

    def add(sums: Float[Array, "slots 2"], block: Listed) -> Float[Array, "slots 2"]:
        """Item i has two slots, for its two kinds of pair, with a weighted loss and a weight."""
        losses = jnp.where(block.prior > 0, snapshot.excess_losses(block), 0)
        own = [take(factors, index) for index in block.indices.items]
        for side, index in enumerate(block.indices.items):
            weight = math.prod(own[:side] + own[side + 1 :], start=block.prior)
            slots = 2 * index + (block.indices.target > 0.5)
            sums = sums.at[slots].add(jnp.stack([weight * losses, weight], axis=1))
        return sums

    sums, draws = jnp.zeros((2 * count, 2)), max(_PAIRS_PER_ITEM * count, _FEWEST_PAIRS)
    if not isinstance(pairs, Spanned) or pairs.size <= draws:
        sums = pairs.fold(add, sums)
    else:
        # Every row gets as many partners, spread over its span from one random start.
        size, partners = min(len(pairs.rows), BLOCK), math.ceil(draws / len(pairs.rows))
        blocks = math.ceil(len(pairs.rows) / size)
        starts = jax.random.uniform(key, (pairs.arity - 1, size))
        strides = jnp.array(_STRIDES[: pairs.arity - 1])[:, None]

        def add_partners(number: Array, sums: Array) -> Array:
            rows = number // partners * size + jnp.arange(size)
            return add(sums, pairs.one_per_row(rows, (starts + number * strides) % 1))

        sums = jax.lax.fori_loop(0, partners * blocks, add_partners, sums)
    total, mass = sums.reshape(count, 2, 2).transpose(2, 0, 1)
    return jnp.mean(total / mass, axis=1, where=mass > 0)
