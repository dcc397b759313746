"""The rules over items that pacpair ships, and their parts for a loop of one's own."""

import dataclasses
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from pacpair import _migrations
from pacpair._core.arrays import length, running, take
from pacpair._core.checks import (
    is_traced,
    require,
    require_non_negative,
    require_positive,
    require_scalar,
    require_shape,
)
from pacpair._core.labels import Ids, numbered, read_codes
from pacpair._core.settings import as_float, as_number_or_schedule
from pacpair._core.types import Flag, Model, Scalar
from pacpair.adversary import Adversary
from pacpair.losses import MarginLoss, logistic
from pacpair.losses._objective import Loss, as_loss
from pacpair.pairs import Listed, Matched, Pairs, Spanned
from pacpair.sampling._distribution import read_vector, weights
from pacpair.sampling._matches import judge_matches
from pacpair.sampling._rules import Temperature, check_temperature, nu_at
from pacpair.sampling._sampler import ItemSampler, PerItem, Snapshot, take_snapshot

Classes = Int[Array, " items"]  # numbered from 0, and fewer than the items

_MOST_GRADES = 10
_FEWEST_FOR_QUANTILES = 20
_FEWEST_FOR_SHARE = 3
_LEVELS = np.array([0.1, 0.5])
_LN_2 = math.log(2)


class ItemMemory(NamedTuple):
    """What `ItemGibbs` remembers. `losses` is a moving average."""

    classes: Classes
    losses: PerItem
    suspicion: PerItem
    factors: PerItem


class ItemGibbs(ItemSampler):
    """Distrust wrong labels: a_i ∝ exp(-sharpness·max(0, loss_i - threshold) / (nu·spread)).

    loss_i is `item_losses`, averaged in each epoch with the last average. Within an item's class,

        spread = median - first decile + least_spread,
        threshold = max(median, b·noisy_tolerance, b·clean_tolerance·(1 - ρ/noisy_share)),

    where b is the loss at margin zero, and ρ the share of all items whose loss exceeds b. So where
    few labels look wrong, hard items stay trusted. Each class keeps its share of q.

    It serves class labels, ranked labels and triplets, and sets `run.suspicion`.

    On `pairs.matched` it judges each row by r_i, the share of re-pairings with strangers that the
    model scores higher, averaged over epochs. That is the row's suspicion, and

        a_i = exp(-max(0, r_i/t - 1) / nu),

    where t is at least `least_spread`, and so high that at most 6·P(r > 1/2) of the rows pass it.

    Args:
        nu: the temperature, in units of a class's spread of losses; or a function of the epoch.
        warmup: the number of first epochs that draw from the prior.
        sharpness: how fast trust falls above the threshold.
        least_spread: keeps the spread from vanishing as a class is learned.
        clean_tolerance, noisy_tolerance: the loss that is always trusted, in units of b, where no
            label looks wrong and where many do.
        noisy_share: the ρ at which nothing is left of `clean_tolerance`.
    """

    nu: Temperature = eqx.field(converter=as_number_or_schedule, default=1.0)
    _: dataclasses.KW_ONLY
    warmup: Scalar = eqx.field(converter=as_float, default=2)
    # These five were chosen on digits and MNIST, with a margin loss and uniformly wrong labels.
    sharpness: Scalar = eqx.field(converter=as_float, default=2.0)
    least_spread: Scalar = eqx.field(converter=as_float, default=0.02)
    clean_tolerance: Scalar = eqx.field(converter=as_float, default=2.5)
    noisy_tolerance: Scalar = eqx.field(converter=as_float, default=0.3)
    noisy_share: Scalar = eqx.field(converter=as_float, default=1 / 7)

    __setstate__ = _migrations.upgrading(_migrations.item_gibbs)

    def _check(self) -> Flag:
        return (
            check_temperature(self.nu, self.warmup)
            & require_non_negative("sharpness", self.sharpness)
            & require_positive("least_spread", self.least_spread)
            & require_non_negative("clean_tolerance", self.clean_tolerance)
            & require_non_negative("noisy_tolerance", self.noisy_tolerance)
            & require_positive("noisy_share", self.noisy_share)
        )

    def first_memory(self, pairs: Pairs) -> ItemMemory:
        count = length(pairs.items)
        unseen = jnp.full(count, jnp.nan, float)
        return ItemMemory(_peer_groups(pairs), unseen, jnp.zeros(count), jnp.ones(count))

    def remember(self, snapshot: Snapshot, candidates: Listed) -> ItemMemory:
        last: ItemMemory = snapshot.memory
        nu = jnp.where(snapshot.epoch < self.warmup, jnp.inf, nu_at(self.nu, snapshot.epoch))
        if isinstance(source := snapshot.source, Matched):
            ranks, factors = judge_matches(snapshot, source, last.losses, nu, self.least_spread)
            return ItemMemory(last.classes, ranks, jnp.nan_to_num(ranks), factors)
        fresh = snapshot.item_losses(last.factors)
        losses = jnp.nanmean(jnp.stack([last.losses, fresh]), axis=0)
        loss, zero = snapshot.loss, jnp.zeros(())
        baseline = loss.function(zero) if isinstance(loss, MarginLoss) else zero
        return ItemMemory(last.classes, losses, *_judge(self, losses, last.classes, nu, baseline))

    def factors(self, snapshot: Snapshot) -> PerItem:
        return snapshot.memory.factors

    def suspicion(self, snapshot: Snapshot) -> PerItem:
        """Each item's loss above its class's median, in spreads; or a matched row's r."""
        return snapshot.memory.suspicion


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
    return _item_losses(key, model, pairs, as_loss(loss), factors)


@eqx.filter_jit
def _item_losses(
    key: PRNGKeyArray, model: Model, pairs: Pairs, loss: Loss, factors: PerItem
) -> PerItem:
    snapshot = take_snapshot(model, None, loss, Adversary(), pairs, len(factors))
    return dataclasses.replace(snapshot, key=key).item_losses(factors)


def item_q(
    losses: Float[ArrayLike, " items"],
    labels: Ids | None = None,
    nu: Float[ArrayLike, ""] = 1.0,
    *,
    baseline: Float[ArrayLike, ""] = _LN_2,
) -> PerItem:
    """The q over items of `ItemGibbs(nu)`, whose b is `baseline`, from each item's loss.

    A class of under 20 items takes the quantiles of all items, and one of under 3 keeps no share.
    For real-valued labels give none. An item whose loss is NaN keeps 1/n.

    >>> q = item_q([0.1, 0.1, 0.1, 2.0], labels=["a", "a", "a", "a"])
    >>> [round(float(p), 2) for p in q]
    [0.33, 0.33, 0.33, 0.0]
    """
    losses, nu, baseline = read_vector("losses", losses), as_float(nu), as_float(baseline)
    require_scalar("nu", nu)
    require_scalar("baseline", baseline)
    labels = np.zeros(len(losses)) if labels is None else labels
    if is_traced(labels):
        require_shape("labels", labels, len(losses), "item")
        classes = numbered(jnp.asarray(labels))
    else:
        classes = jnp.asarray(read_codes("labels", labels, len(losses)))
    is_valid = require_positive("nu", nu) & require_non_negative("baseline", baseline)
    is_valid &= require(abs(losses) != np.inf, "losses must not be infinite", losses)
    is_valid &= require((losses == losses).any(), "every loss is NaN")
    _, factors = _judge(ItemGibbs(), losses, classes, nu, baseline)
    return jnp.where(is_valid, factors / len(losses), jnp.nan)


@eqx.filter_jit
def _judge(
    rule: ItemGibbs, losses: PerItem, classes: Classes, nu: Scalar, baseline: Scalar
) -> tuple[PerItem, PerItem]:
    """Each item's suspicion, (loss - median)/spread, and the factor n·q on its prior."""
    given, is_seen = losses, ~jnp.isnan(losses)
    losses = jnp.where(is_seen, losses, 0)  # a NaN would spoil the derivative in nu

    def class_sum(values: Array, classes: Classes) -> PerItem:
        values = jnp.where(is_seen, values, 0).astype(losses.dtype)
        return take(jax.ops.segment_sum(values, classes, len(classes)), classes)

    size = class_sum(is_seen, classes)
    own, is_small = _decile_and_median(losses, classes, is_seen), size < _FEWEST_FOR_QUANTILES
    decile, median = jax.lax.cond(
        is_small.any(),
        lambda: jnp.where(is_small[None], jnp.nanquantile(given, _LEVELS)[:, None], own),
        lambda: own,
    )
    spread = median - decile + rule.least_spread

    failing = jnp.mean(losses > baseline, where=is_seen)
    tolerance = jnp.maximum(
        rule.clean_tolerance * (1 - failing / rule.noisy_share), rule.noisy_tolerance
    )
    excess = jnp.maximum(losses - jnp.maximum(median, tolerance * baseline), 0)
    tilt = -rule.sharpness / nu * excess / spread

    # Each class keeps its share of q, but the smallest are pooled under the number n - 1. That is
    # free whenever any class holds three items. A class's largest tilt is subtracted from the
    # others, or all could underflow.
    pooled = jnp.where(size >= _FEWEST_FOR_SHARE, classes, len(classes) - 1)
    best = jax.ops.segment_max(jnp.where(is_seen, tilt, -jnp.inf), pooled, len(classes))
    trust = jnp.exp(jnp.where(is_seen, tilt - take(best, pooled), 0))
    factors = trust * class_sum(is_seen, pooled) / jnp.where(is_seen, class_sum(trust, pooled), 1)
    return jnp.where(is_seen, (losses - median) / spread, 0), jnp.where(is_seen, factors, 1)


def _decile_and_median(
    losses: PerItem, classes: Classes, is_seen: Bool[Array, " items"]
) -> Float[Array, "2 items"]:
    """Of the losses seen in each item's class, interpolated as NumPy's quantiles are."""
    count = len(losses)
    ascending = jax.lax.sort(
        (jnp.where(is_seen, classes, count), losses), num_keys=2, is_stable=False
    )[1]
    sizes = jax.ops.segment_sum(is_seen.astype(jnp.int32), classes, count)
    start, last = take(running(jnp.add, sizes) - sizes, classes), take(sizes, classes) - 1
    below, fraction = jnp.divmod(jnp.outer(_LEVELS, last), 1)
    low, high = (start[None] + jnp.minimum(below.astype(int) + k, last[None]) for k in (0, 1))
    return (1 - fraction) * ascending[low] + fraction * ascending[high]


def _peer_groups(pairs: Pairs) -> Classes:
    """Each item's class, within which its loss is judged. A list of pairs has one class.

    So has a ranking with many grades. Each class keeps its share of q, so a wrong value that many
    items have, such as a code for "missing", would otherwise stay trusted.
    """
    if not isinstance(pairs, Spanned):
        return jnp.zeros(length(pairs.items), int)
    if pairs.has_classes:
        return pairs.labels.astype(int)
    grades = numbered(pairs.labels)
    return jnp.where(grades.max() >= _MOST_GRADES, 0, grades)
