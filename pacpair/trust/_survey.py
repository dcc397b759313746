"""Compiled passes over a source's pairs, a block at a time, that add up what q is made of."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from pacpair._core.arrays import length, take_rows
from pacpair._core.types import Scalar
from pacpair.losses._objective import weighted_sum
from pacpair.models import similarity_of
from pacpair.pairs import BLOCK, Carry, Example, Listed, Pairs, Spanned, unpack
from pacpair.sampling import Snapshot


class Normalised(NamedTuple):
    """q = prior·exp(sharpness·(least_loss - loss) - log_normaliser), where sharpness is 1/nu.

    The least loss is subtracted first, or a small nu would leave nothing but rounding.
    """

    sharpness: Scalar
    least_loss: Scalar
    log_normaliser: Scalar

    def log_ratio(self, losses: Float[Array, " pairs"]) -> Float[Array, " pairs"]:
        return self.sharpness * (self.least_loss - losses) - self.log_normaliser


class Sums(NamedTuple):
    """KL(q ‖ prior); and over each item's pairs, the totals of q, the prior and prior·loss."""

    kl: Scalar
    q: Float[Array, " items"]
    prior: Float[Array, " items"]
    loss: Float[Array, " items"]


class Survey(eqx.Module):
    """Compiled passes over every pair or, given `blocks`, over one fixed sample of them."""

    snapshot: Snapshot
    pairs: Pairs
    key: PRNGKeyArray
    blocks: int | None = eqx.field(static=True)

    def of(self, part: Pairs) -> "Survey":
        return Survey(self.snapshot, part, self.key, None)

    def _fold(self, visit: Callable[[Carry, Listed, Array], Carry], initial: Carry) -> Carry:
        def with_losses(carry: Carry, block: Listed) -> Carry:
            losses = self.snapshot.excess_losses(block)
            return visit(carry, block, jnp.where(block.prior > 0, losses, 0))

        if (blocks := self.blocks) is None:
            return self.pairs.fold(with_losses, initial)

        def visit_sample(number: Array, carry: Carry) -> Carry:
            block = self.pairs.sample(jax.random.fold_in(self.key, number), BLOCK)
            return with_losses(carry, dataclasses.replace(block, prior=block.prior / blocks))

        return jax.lax.fori_loop(0, blocks, visit_sample, initial)

    @eqx.filter_jit
    def gibbs(self, sharpness: Scalar) -> Normalised:
        def add(
            carry: tuple[Scalar, Scalar], block: Listed, losses: Array
        ) -> tuple[Scalar, Scalar]:
            least, total = carry
            new_least = jnp.min(losses, where=block.prior > 0, initial=least)
            tilted = weighted_sum(jnp.exp(sharpness * (new_least - losses)), block.prior)
            kept = jnp.where(total > 0, total * jnp.exp(sharpness * (new_least - least)), 0)
            return new_least, kept + tilted

        least, total = self._fold(add, (jnp.full((), jnp.inf, float), jnp.zeros(())))
        return Normalised(sharpness, least, jnp.log(total))

    @eqx.filter_jit
    def sums(self, gibbs: Normalised) -> Sums:
        zeros = jnp.zeros((length(self.pairs.items), 3))
        # One pair's share would round away in a large float32 total. So shares add up in `recent`,
        # which moves to `totals` after about one pair per item, at a constant cost per pair.
        period = math.ceil(len(zeros) / BLOCK)

        def add(carry: tuple[Array, ...], block: Listed, losses: Array) -> tuple[Array, ...]:
            blocks, kl, totals, recent = carry
            log_ratio = gibbs.log_ratio(losses)
            q = jnp.where(block.prior > 0, block.prior * jnp.exp(log_ratio), 0)
            values = jnp.stack([q, block.prior, block.prior * losses], axis=1)
            for index in block.indices.items:
                recent = recent.at[index].add(values)
            totals, recent = jax.lax.cond(
                blocks % period == 0, lambda: (totals + recent, zeros), lambda: (totals, recent)
            )
            return blocks + 1, kl + weighted_sum(log_ratio, q), totals, recent

        _, kl, totals, recent = self._fold(add, (jnp.int32(1), jnp.zeros(()), zeros, zeros))
        return Sums(kl, *(totals + recent).T)

    @eqx.filter_jit
    def probability(self, items: Array, gibbs: Normalised) -> Scalar:
        def add(total: Scalar, block: Listed, losses: Array) -> Scalar:
            if len(items) != len(block.indices.items):
                raise ValueError(f"give {len(block.indices.items)} items; got {len(items)}")
            is_match = (jnp.stack(block.indices.items) == items[:, None]).all(axis=0)
            return total + weighted_sum(jnp.exp(gibbs.log_ratio(losses)), is_match * block.prior)

        return self._fold(add, jnp.zeros(()))

    @eqx.filter_jit
    def highest(self, k: int, sign: Scalar) -> tuple[Array, tuple[tuple[Array, ...], Array]]:
        """The k highest values of sign·loss, with their pairs' items and targets."""

        def keep(best: Any, block: Listed, losses: Array) -> Any:
            values = jnp.where(block.prior > 0, sign * losses, -jnp.inf)
            found = (values, (block.indices.items, block.indices.target))
            both = jax.tree.map(lambda *parts: jnp.concatenate(parts), best, found)
            return take_rows(both, jax.lax.top_k(both[0], k)[1])

        shapes = eqx.filter_eval_shape(self.pairs.sample, self.key, k).indices
        blank = jax.tree.map(jnp.zeros_like, (shapes.items, shapes.target))
        return self._fold(keep, (jnp.full(k, -jnp.inf, float), blank))


def narrowed(survey: Survey, k: int, sign: float) -> Survey:
    """For a scorer on `ranked` pairs: only the k rows that can hold the k extreme pairs.

    A row's partners are the start of its group, so its extreme partner is a running maximum.
    """
    pairs, embeddings = survey.pairs, survey.snapshot.embeddings
    is_ranking = isinstance(pairs, Spanned) and pairs.relation == "wins" and pairs.arity == 2
    if not is_ranking or embeddings is None or similarity_of(survey.snapshot.model) is not None:
        return survey
    assert isinstance(pairs, Spanned)
    order, (first, (span,)) = np.asarray(pairs.order), unpack(np.asarray(pairs.rows))
    by_score = np.argsort(sign * np.ravel(embeddings)[order])
    # Lifting each group above the earlier ones restarts the maximum there.
    lift = len(order) * np.searchsorted(np.unique(span.start), np.arange(len(order)), "right")
    rank = np.maximum.accumulate(np.argsort(by_score) + lift) - lift
    partners = order[by_score[rank[span.stop - 1]]]
    indices = Example((jnp.asarray(first), jnp.asarray(partners)), jnp.ones(len(partners)))
    extremes = Listed(pairs.items, pairs.is_valid, indices, pairs.row_prior)
    losses = eqx.filter_jit(Snapshot.losses)(survey.snapshot, extremes)
    rows = np.argsort(-sign * np.asarray(losses)[: pairs.row_count])[:k]
    return survey.of(pairs.only_rows(rows))
