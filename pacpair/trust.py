"""Questions about the Gibbs q of a model, answered a block of pairs at a time, without a table."""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from pacpair import _migrations
from pacpair._core.arrays import length, take_rows
from pacpair._core.checks import require_count, require_positive, require_scalar
from pacpair._core.settings import as_float
from pacpair._core.types import Model, Scalar
from pacpair.adversary import Adversary
from pacpair.losses import logistic
from pacpair.losses._objective import Loss, as_loss, weighted_sum
from pacpair.models import similarity_of
from pacpair.pairs import BLOCK, Carry, Example, Listed, Pairs, Spanned, starting_at, unpack
from pacpair.sampling import Gibbs, Snapshot, nu_at, take_snapshot
from pacpair.training import Run

__all__ = ["RankedPairs", "Trust"]

_SAMPLES = 2**24

_Extremes = tuple[Float[Array, " k"], tuple[tuple[Int[Array, " k"], ...], Float[Array, " k"]]]


class RankedPairs(NamedTuple):
    """Pairs in order of trust, the most extreme first.

    Attributes:
        indices, target: each pair's items, and the chance that the first wins.
        loss: the loss that q tilts by.
    """

    indices: Int[np.ndarray, "k items"]
    target: Float[np.ndarray, " k"]
    loss: Float[np.ndarray, " k"]


class _Normaliser(NamedTuple):
    """q = prior·exp(sharpness·(least_loss - loss) - log_normaliser), where sharpness is 1/nu.

    The least loss is subtracted first, or a small nu would leave nothing but rounding.
    """

    sharpness: Scalar
    least_loss: Scalar
    log_normaliser: Scalar

    def log_ratio(self, losses: Float[Array, " pairs"]) -> Float[Array, " pairs"]:
        return self.sharpness * (self.least_loss - losses) - self.log_normaliser


class _Sums(NamedTuple):
    """KL(q ‖ prior); and over each item's pairs, the totals of q, the prior and prior·loss."""

    kl: Scalar
    q: Float[Array, " items"]
    prior: Float[Array, " items"]
    loss: Float[Array, " items"]


class _Passes(eqx.Module):
    """Compiled passes over every pair or, given `blocks`, over one fixed sample of them."""

    snapshot: Snapshot
    pairs: Pairs
    key: PRNGKeyArray
    blocks: int | None = eqx.field(static=True)

    def of(self, part: Pairs) -> "_Passes":
        return _Passes(self.snapshot, part, self.key, None)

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
    def gibbs(self, sharpness: Scalar) -> _Normaliser:
        def add(
            carry: tuple[Scalar, Scalar], block: Listed, losses: Array
        ) -> tuple[Scalar, Scalar]:
            least, total = carry
            new_least = jnp.min(losses, where=block.prior > 0, initial=least)
            tilted = weighted_sum(jnp.exp(sharpness * (new_least - losses)), block.prior)
            kept = jnp.where(total > 0, total * jnp.exp(sharpness * (new_least - least)), 0)
            return new_least, kept + tilted

        least, total = self._fold(add, (jnp.full((), jnp.inf, float), jnp.zeros(())))
        return _Normaliser(sharpness, least, jnp.log(total))

    @eqx.filter_jit
    def sums(self, gibbs: _Normaliser) -> _Sums:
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
        return _Sums(kl, *(totals + recent).T)

    @eqx.filter_jit
    def probability(self, items: Array, gibbs: _Normaliser) -> Scalar:
        def add(total: Scalar, block: Listed, losses: Array) -> Scalar:
            if len(items) != len(block.indices.items):
                raise ValueError(f"give {len(block.indices.items)} items; got {len(items)}")
            is_match = (jnp.stack(block.indices.items) == items[:, None]).all(axis=0)
            return total + weighted_sum(jnp.exp(gibbs.log_ratio(losses)), is_match * block.prior)

        return self._fold(add, jnp.zeros(()))

    @eqx.filter_jit
    def highest(self, k: int, sign: Scalar) -> _Extremes:
        """The k highest values of sign·loss, with their pairs' items and targets."""

        def keep(best: _Extremes, block: Listed, losses: Array) -> _Extremes:
            values = jnp.where(block.prior > 0, sign * losses, -jnp.inf)
            found = (values, (block.indices.items, block.indices.target))
            both = jax.tree.map(lambda *parts: jnp.concatenate(parts), best, found)
            return take_rows(both, jax.lax.top_k(both[0], k)[1])

        shapes = eqx.filter_eval_shape(self.pairs.sample, self.key, k).indices
        blank = jax.tree.map(jnp.zeros_like, (shapes.items, shapes.target))
        return self._fold(keep, (jnp.full(k, -jnp.inf, float), blank))


class Trust:
    """On the host: q ∝ prior·exp(-loss/nu) for one model, in memory linear in the items.

    Listed pairs, and any source of at most `samples` pairs, are visited in full. Beyond that,
    sums are estimated from `samples` draws from the prior, made with `key`. Give the source
    without padding, or the padding items appear, with zeros.

    Attributes:
        exact: whether every pair is visited.

    >>> from pacpair import pairs
    >>> x = np.array([3.0, 2.0, 1.0, 4.0])  # the last item is mislabelled
    >>> trust = Trust(lambda x: x, pairs.ranked(x, [3, 2, 1, 0]), nu=1.0)
    >>> int(trust.item_share.argmin()), trust.least_trusted(1).indices.tolist()
    (3, [[2, 3]])
    """

    exact: bool

    __setstate__ = _migrations.upgrading(_migrations.trust)

    def __init__(
        self,
        model: Model,
        pairs: Pairs,
        *,
        nu: Float[ArrayLike, ""],
        loss: Loss = logistic,
        v: PyTree = None,
        adversary: Adversary | None = None,
        key: PRNGKeyArray | None = None,
        samples: int = _SAMPLES,
    ) -> None:
        require_scalar("nu", nu)
        require_positive("nu", as_float(nu))
        require_count("samples", samples)
        self.exact = isinstance(pairs, Listed) or pairs.size <= samples
        self._sharpness = as_float(1 / as_float(nu))
        parts = (model, v, as_loss(loss), adversary or Adversary())
        snapshot = eqx.filter_jit(take_snapshot)(*parts, pairs, pairs.size)
        blocks = None if self.exact else math.ceil(samples / BLOCK)
        self._passes = _Passes(snapshot, pairs, jax.random.key(0) if key is None else key, blocks)

    @classmethod
    def of(
        cls, run: Run, pairs: Pairs, *, key: PRNGKeyArray | None = None, samples: int = _SAMPLES
    ) -> Self:
        """The final q of a run whose sampler was `Gibbs`."""
        run.raise_if_failed()
        trainer, sampler = run.trainer, run.trainer.sampler
        if type(sampler) is not Gibbs:
            raise ValueError(
                f"Trust knows only the q of Gibbs, and this run used {type(sampler).__name__}. Its "
                "own q is run.q; for a Gibbs q of its model, call Trust(run.model, pairs, nu=...)"
            )
        epochs = len(run.history.status)
        if trainer.keep_best is not None:
            epochs = 1 + int(np.nanargmax(run.history.metrics[trainer.keep_best]))
        return cls(
            run.model,
            pairs,
            nu=np.inf if epochs < sampler.warmup else nu_at(sampler.nu, epochs),
            loss=as_loss(trainer.loss),
            v=run.v,
            adversary=trainer.adversary,
            key=key,
            samples=samples,
        )

    @property
    def kl(self) -> float:
        """KL(q ‖ prior) of one draw, in nats. An estimate tends to be too low."""
        return max(float(self._sums.kl), 0.0)

    @property
    def item_share(self) -> Float[np.ndarray, " items"]:
        """Each item's share of q, with a pair's q split evenly among its items. It sums to 1."""
        mass = np.asarray(self._sums.q, float)
        return mass / mass.sum()

    @property
    def item_loss(self) -> Float[np.ndarray, " items"]:
        """The mean, under the prior, of the loss that q tilts by over each item's pairs; else 0.

        Unlike the share, it does not depend on how many pairs an item has, nor on nu.
        """
        loss, prior = np.asarray(self._sums.loss, float), np.asarray(self._sums.prior, float)
        return loss / np.where(prior > 0, prior, 1)

    def probability(self, *items: int) -> float:
        """q of the pair (i, j), in the source's order, or of a triplet; 0 if it is not there."""
        count = length(self._passes.pairs.items)
        if not items or not all(0 <= item < count for item in items):
            raise ValueError(f"an index is out of range for {count} items; got {items}")
        part = self._passes.of(starting_at(self._passes.pairs, items[0]))
        return float(part.probability(jnp.array(items), self._gibbs))

    def least_trusted(self, k: int) -> RankedPairs:
        """The k pairs of highest loss, whose q is lowest against their prior.

        Past `samples` pairs they are the worst of the sample, except for a scorer on `ranked`
        pairs, where they are still exact for a `MarginLoss` that never rises.
        """
        return self._extremes(k, 1.0)

    def most_trusted(self, k: int) -> RankedPairs:
        """The k pairs of lowest loss, found as in `least_trusted`."""
        return self._extremes(k, -1.0)

    @cached_property
    def _gibbs(self) -> _Normaliser:
        gibbs = self._passes.gibbs(self._sharpness)
        if not np.isfinite(gibbs.log_normaliser):
            raise ValueError("q is undefined, because the model's loss is not finite")
        return gibbs

    @cached_property
    def _sums(self) -> _Sums:
        return self._passes.sums(self._gibbs)

    def _extremes(self, k: int, sign: float) -> RankedPairs:
        require_count("k", k)
        _ = self._gibbs  # which raises if a loss is not finite
        passes = self._passes if self.exact else _narrowed(self._passes, k, sign)
        is_sample = passes.blocks is not None
        count = 4 * k if is_sample else min(k, passes.pairs.size)  # a sample repeats some pairs
        values, (items, target) = jax.device_get(passes.highest(count, as_float(sign)))
        indices = np.stack(items, axis=1)
        rows = np.flatnonzero(values > -np.inf)
        if is_sample:
            rows = np.sort(np.unique(indices[rows], axis=0, return_index=True)[1])[:k]
        return RankedPairs(indices[rows], target[rows], sign * values[rows])


def _narrowed(passes: _Passes, k: int, sign: float) -> _Passes:
    """For a scorer on `ranked` pairs: only the k rows that can hold the k extreme pairs.

    A row's partners are the start of its group, so its extreme partner is a running maximum.
    """
    pairs, embeddings = passes.pairs, passes.snapshot.embeddings
    is_ranking = isinstance(pairs, Spanned) and pairs.relation == "wins" and pairs.arity == 2
    if not is_ranking or embeddings is None or similarity_of(passes.snapshot.model) is not None:
        return passes
    assert isinstance(pairs, Spanned)
    order, (first, (span,)) = np.asarray(pairs.order), unpack(np.asarray(pairs.rows))
    by_score = np.argsort(sign * np.ravel(embeddings)[order])
    # Lifting each group above the earlier ones restarts the maximum there.
    lift = len(order) * np.searchsorted(np.unique(span.start), np.arange(len(order)), "right")
    rank = np.maximum.accumulate(np.argsort(by_score) + lift) - lift
    partners = order[by_score[rank[span.stop - 1]]]
    indices = Example((jnp.asarray(first), jnp.asarray(partners)), jnp.ones(len(partners)))
    extremes = Listed(pairs.items, pairs.is_valid, indices, pairs.row_prior)
    losses = eqx.filter_jit(Snapshot.losses)(passes.snapshot, extremes)
    rows = np.argsort(-sign * np.asarray(losses)[: pairs.row_count])[:k]
    return passes.of(pairs.only_rows(rows))


__getattr__ = _migrations.moved_from(__name__)
