"""q for a batch loss, which draws items and not pairs: any sampler's rule as a law over items."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from pacpair._core.arrays import length, take, take_rows
from pacpair._core.status import Status, first_failure, unless
from pacpair._core.types import Scalar
from pacpair.losses import BatchLoss
from pacpair.losses._anchors import mean_over_anchors
from pacpair.losses._batch import OfOnePair
from pacpair.losses._objective import weighted_sum
from pacpair.models import embed
from pacpair.pairs import Example, Listed, labelled, set_law
from pacpair.sampling._distribution import divergence, normalise
from pacpair.sampling._drawing import Draws, Plan, Summary, Weighed, status_of
from pacpair.sampling._rules import Uniform
from pacpair.sampling._sampler import (
    ItemSampler,
    PerItem,
    Sampler,
    Snapshot,
    checked_classes,
    checked_factors,
    checked_tilt,
    remembering,
)

_STEPS_PER_PROBE, _MOST_PROBES = 10, 4  # a probe is a batch from which the history takes a risk
_PAIRS_FOR_THRESHOLD = 4096
_UNUSED = np.uint32(2**32 - 1)  # by the sets' draws, which split their key into far fewer parts


def draw_sets(
    sampler: Sampler,
    loss: BatchLoss,
    key: PRNGKeyArray,
    snapshot: Snapshot,
    plan: Plan,
    table: Listed | None,
) -> Draws:
    """Compute q over the items, and draw the whole epoch's sets from it."""
    source = labelled(snapshot.source)
    law, is_uniform = set_law(source), type(sampler) is Uniform
    factors = jnp.ones_like(law.prior)
    if not is_uniform:
        if source.has_classes and table is None:  # every anchor has positives, however rare
            snapshot = dataclasses.replace(snapshot, source=source.balanced())
        # A rule over items seldom reads the pool, which then is never compiled.
        pool_key = jax.random.fold_in(key, _UNUSED)
        candidates = snapshot.source.sample(pool_key, plan.size) if table is None else table
        snapshot = dataclasses.replace(snapshot, loss=_pair_loss(loss, snapshot))
        snapshot = remembering(sampler, snapshot, candidates)
        factors = _item_factors(sampler, snapshot, candidates)

    ratio = factors / weighted_sum(factors, law.prior)
    tilted_law = law._replace(prior=law.prior * ratio)
    if (classes := checked_classes(sampler, snapshot)) is not None:
        tilted_law = tilted_law._replace(groups=classes, labels=classes)

    # One draw from each law holds the epoch's sets, and then those that the history measures.
    batches = plan.steps + min(math.ceil(plan.steps / _STEPS_PER_PROBE), _MOST_PROBES)
    count = batches * plan.pairs_per_step
    laws = jax.tree.map(lambda *each: jnp.stack(each), *[law, tilted_law][: 2 - is_uniform])
    drawn = jax.vmap(lambda each: each.draw(key, count, plan.set_size, batches))(laws)
    probes = jax.tree.map(lambda leaf: leaf[:, plan.draws :], drawn)
    risks = jax.vmap(lambda sets: _risk(loss, snapshot, sets, batches - plan.steps))(probes)
    q = tilted_law.prior
    # ln 0 counts for nothing here, but its derivative would spoil the run's.
    log_q, log_ratio = (jnp.log(jnp.where(q > 0, each, 1)) for each in (q, ratio))
    entropy, kl = (
        -weighted_sum(log_q, q),
        divergence(jnp.where(q > 0, log_ratio, -jnp.inf), law.prior),
    )
    summary = Summary(risks[0], risks[-1], entropy, kl, 1 / jnp.sum(q**2))
    status = first_failure(unless(law.has_pair(), Status.BAD_INPUT), status_of(summary, q))
    tilted = Weighed(snapshot, summary, status)

    is_weighted = plan.method == "weighted"
    sets = jax.tree.map(lambda leaf: leaf[0 if is_weighted else -1, : plan.draws], drawn)
    ratios = take(ratio, sets.items[0])
    if sampler.corrected:
        return Draws(tilted, sets, (ratios > 0).astype(ratios.dtype) if is_weighted else 1 / ratios)
    return Draws(tilted, sets, ratios if is_weighted else None)


def _pair_loss(loss: BatchLoss, snapshot: Snapshot) -> OfOnePair:
    """With its threshold midway between the mean similarities within classes and across them."""
    if (source := labelled(snapshot.source)).relation != "same":
        return OfOnePair.of_batch(loss)

    def add(sums: Float[Array, " 2"], block: Listed) -> Float[Array, " 2"]:
        scores = jnp.where(block.prior > 0, snapshot.margins(block), 0)
        return sums + jnp.stack([scores * block.prior, block.prior]).sum(axis=1)

    assert snapshot.key is not None
    total, mass = source.balanced().fold_sample(
        snapshot.key, _PAIRS_FOR_THRESHOLD, add, jnp.zeros(2)
    )
    return OfOnePair.of_batch(loss, total / mass)


def _item_factors(sampler: Sampler, snapshot: Snapshot, candidates: Listed) -> PerItem:
    """An `ItemSampler`'s own. Else an item's mean q/prior over its positive pairs, times that over
    its others, since an anchor needs both. Without a pair of one kind it takes that kind's mean.
    """
    if isinstance(sampler, ItemSampler):
        return checked_factors(sampler, snapshot)
    q, _ = normalise(checked_tilt(sampler, snapshot, candidates), candidates.prior)
    kind = (candidates.indices.target > 0.5).astype(jnp.int32)
    sums = jnp.zeros((2, length(candidates.items), 2))
    for index in candidates.indices.items:
        sums = sums.at[:, index, kind].add(jnp.stack([q, candidates.prior]))
    totals = sums.sum(axis=1, keepdims=True)
    is_ignored = totals[0] == 0  # a rule that excludes a whole kind says nothing by it of any item
    mass, prior = jnp.where(is_ignored[None], 1, jnp.where(sums[1:] > 0, sums, totals))
    return jnp.prod(mass / prior, axis=1)


def _risk(loss: BatchLoss, snapshot: Snapshot, sets: Example, count: int) -> Scalar:
    """The mean loss, in inference mode, of `count` batches that share these sets equally."""
    model, source = snapshot.model, labelled(snapshot.source)
    chosen = sets.items[0].ravel()
    if snapshot.embeddings is None:
        embedded = embed(model, take_rows(source.items, chosen))
    else:
        embedded = take_rows(snapshot.embeddings, chosen)
    batches = jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), (sets, embedded))
    losses = jax.vmap(lambda s, e: mean_over_anchors(loss, model, source, s, e, e))(*batches)
    return losses.mean()
