"""Questions about the Gibbs q of a model, answered without a table."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from pacpair._arrays import length, take_rows
from pacpair._checks import Scalar, as_float, require_count, require_positive
from pacpair._objective import Loss, as_loss, weighted_sum
from pacpair.adversary import Adversary
from pacpair.losses import logistic
from pacpair.models import Model
from pacpair.pairs import Example, Listed, Pairs
from pacpair.pairs._source import BLOCK, Carry
from pacpair.pairs._spans import Spanned, unpack
from pacpair.sampling import Gibbs, Snapshot
from pacpair.training import Run

__all__ = ["RankedPairs", "Trust"]


class RankedPairs(NamedTuple):
    """Pairs in order of trust, the most extreme first. `loss` is the loss that q tilts by."""

    indices: Int[np.ndarray, "k items"]
    target: Float[np.ndarray, " k"]
    loss: Float[np.ndarray, " k"]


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
        samples: int = 2**24,
    ) -> None:
        require_positive("nu", as_float(nu))
        require_count("samples", samples)
        self.exact = isinstance(pairs, Listed) or pairs.size <= samples
        self._sharpness = as_float(1 / as_float(nu))
        snapshot = Snapshot(model, v, as_loss(loss), adversary or Adversary())
        snapshot = eqx.filter_jit(Snapshot._with_embeddings)(snapshot, pairs.items, pairs.size)
        blocks = None if self.exact else -(-samples // BLOCK)
        self._survey = _Survey(snapshot, pairs, jax.random.key(0) if key is None else key, blocks)

    @classmethod
    def of(cls, run: Run, pairs: Pairs, **options: Any) -> Self:
        """The final q of a run. `options` are the constructor's; `nu` is needed without Gibbs."""
        run.raise_if_failed()
        trainer = run.trainer
        if isinstance(trainer.sampler, Gibbs):
            options.setdefault("nu", trainer.sampler.nu)
        elif "nu" not in options:
            raise ValueError("the run did not use a Gibbs sampler, so give nu")
        return cls(
            run.model, pairs, loss=trainer.loss, v=run.v, adversary=trainer.adversary, **options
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
        count = length(self._survey.pairs.items)
        if not items or not all(0 <= item < count for item in items):
            raise ValueError(f"an index is out of range for {count} items; got {items}")
        part = self._survey.of(self._survey.pairs._starting_at(items[0]))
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
    def _gibbs(self) -> "_Gibbs":
        gibbs = self._survey.gibbs(self._sharpness)
        if not np.isfinite(gibbs.log_normaliser):
            raise ValueError("q is undefined, because the model's loss is not finite")
        return gibbs

    @cached_property
    def _sums(self) -> "_Sums":
        return self._survey.sums(self._gibbs)

    def _extremes(self, k: int, sign: float) -> RankedPairs:
        require_count("k", k)
        self._gibbs  # noqa: B018  raises if a loss is not finite
        survey = self._survey if self.exact else _narrowed(self._survey, k, sign)
        is_sample = survey.blocks is not None
        room = 4 * k if is_sample else min(k, survey.pairs.size)  # a sample repeats some pairs
        values, (items, target) = jax.device_get(survey.highest(room, as_float(sign)))
        indices = np.stack(items, axis=1)
        rows = np.flatnonzero(values > -np.inf)
        if is_sample:
            rows = np.sort(np.unique(indices[rows], axis=0, return_index=True)[1])[:k]
        return RankedPairs(indices[rows], target[rows], sign * values[rows])


class _Gibbs(NamedTuple):
    """Losses count from the least, or a small nu would leave nothing but rounding."""

    sharpness: Scalar
    least_loss: Scalar
    log_normaliser: Scalar

    def log_ratio(self, losses: Float[Array, " pairs"]) -> Float[Array, " pairs"]:
        return self.sharpness * (self.least_loss - losses) - self.log_normaliser


class _Sums(NamedTuple):
    kl: Scalar
    q: Float[Array, " items"]
    prior: Float[Array, " items"]
    loss: Float[Array, " items"]


class _Survey(eqx.Module):
    """Compiled passes over every pair or, given `blocks`, over one fixed sample of them."""

    snapshot: Snapshot
    pairs: Pairs
    key: PRNGKeyArray
    blocks: int | None = eqx.field(static=True)

    def of(self, part: Pairs) -> "_Survey":
        return _Survey(self.snapshot, part, self.key, None)

    def _fold(self, visit: Callable[[Carry, Listed, Array], Carry], initial: Carry) -> Carry:
        def with_losses(carry: Carry, block: Listed) -> Carry:
            losses = self.snapshot.excess_losses(block)
            return visit(carry, block, jnp.where(block.prior > 0, losses, 0))

        if (blocks := self.blocks) is None:
            return self.pairs.fold(with_losses, initial)

        def visit_sample(number: Array, carry: Carry) -> Carry:
            block = self.pairs.sample(jax.random.fold_in(self.key, number), BLOCK)
            return with_losses(carry, block._replace(prior=block.prior / blocks))

        return jax.lax.fori_loop(0, blocks, visit_sample, initial)

    @eqx.filter_jit
    def gibbs(self, sharpness: Scalar) -> _Gibbs:
        def add(
            sofar: tuple[Scalar, Scalar], block: Listed, losses: Array
        ) -> tuple[Scalar, Scalar]:
            least, total = sofar
            new_least = jnp.min(losses, where=block.prior > 0, initial=least)
            tilted = weighted_sum(jnp.exp(sharpness * (new_least - losses)), block.prior)
            kept = jnp.where(total > 0, total * jnp.exp(sharpness * (new_least - least)), 0)
            return new_least, kept + tilted

        least, total = self._fold(add, (jnp.full((), jnp.inf, float), jnp.zeros(())))
        return _Gibbs(sharpness, least, jnp.log(total))

    @eqx.filter_jit
    def sums(self, gibbs: _Gibbs) -> _Sums:
        zeros = jnp.zeros((length(self.pairs.items), 3))
        # A float32 total would swallow single pairs, so they are gathered in a second array,
        # which is emptied as often as that costs no more than filling it.
        period = -(-len(zeros) // BLOCK)

        def add(sofar: tuple[Array, ...], block: Listed, losses: Array) -> tuple[Array, ...]:
            blocks, kl, totals, recent = sofar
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
    def probability(self, items: Array, gibbs: _Gibbs) -> Scalar:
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
            found = (jnp.where(block.prior > 0, sign * losses, -jnp.inf), block.indices[:2])
            both = jax.tree.map(lambda *parts: jnp.concatenate(parts), best, found)
            return take_rows(both, jax.lax.top_k(both[0], k)[1])

        shapes = eqx.filter_eval_shape(self.pairs.draw, self.key, k)[:2]
        blank = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
        return self._fold(keep, (jnp.log(jnp.zeros(k)), blank))


def _narrowed(survey: _Survey, k: int, sign: float) -> _Survey:
    """For a scorer on `ranked` pairs: only the k rows that can hold the k extreme pairs.

    A row's partners are the start of its group, so its extreme partner is a running maximum.
    """
    pairs, embeddings = survey.pairs, survey.snapshot._embeddings
    is_ranking = isinstance(pairs, Spanned) and pairs.relation == "wins" and pairs.arity == 2
    if not is_ranking or embeddings is None or hasattr(survey.snapshot.model, "compare"):
        return survey
    assert isinstance(pairs, Spanned)
    order, (first, (span,)) = np.asarray(pairs.order), unpack(np.asarray(pairs.rows))
    by_score = np.argsort(sign * np.ravel(embeddings)[order])
    # Lifting each group above the earlier ones restarts the maximum there.
    lift = len(order) * np.searchsorted(np.unique(span.start), np.arange(len(order)), "right")
    rank = np.maximum.accumulate(np.argsort(by_score) + lift) - lift
    partners = order[by_score[rank[span.stop - 1]]]
    indices = Example((jnp.asarray(first), jnp.asarray(partners)), jnp.ones(len(partners)))
    losses = eqx.filter_jit(Snapshot.losses)(
        survey.snapshot, pairs._listing(indices, pairs.row_prior)
    )
    rows = np.argsort(-sign * np.asarray(losses)[: pairs.row_count])[:k]
    return survey.of(pairs._only_rows(rows))
