"""`Trust`: the questions, and their answers on the host."""

import math
from functools import cached_property
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray, PyTree

from pacpair._core.arrays import length
from pacpair._core.checks import require_count, require_positive, require_scalar
from pacpair._core.settings import as_float
from pacpair._core.types import Model
from pacpair.adversary import Adversary
from pacpair.losses import logistic
from pacpair.losses._objective import Loss, as_loss
from pacpair.pairs import BLOCK, Listed, Pairs, starting_at
from pacpair.sampling import Gibbs, nu_at, take_snapshot
from pacpair.training import Run
from pacpair.trust._survey import Normalised, Sums, Survey, narrowed

_SAMPLES = 2**24


class RankedPairs(NamedTuple):
    """Pairs in order of trust, the most extreme first.

    Attributes:
        indices, target: each pair's items, and the chance that the first wins.
        loss: the loss that q tilts by.
    """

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

    exact: bool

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
        self._survey = Survey(snapshot, pairs, jax.random.key(0) if key is None else key, blocks)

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
        return cls(
            run.model,
            pairs,
            nu=np.inf if epochs < sampler.warmup else nu_at(sampler.nu, epochs),
            loss=trainer.loss,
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
        count = length(self._survey.pairs.items)
        if not items or not all(0 <= item < count for item in items):
            raise ValueError(f"an index is out of range for {count} items; got {items}")
        part = self._survey.of(starting_at(self._survey.pairs, items[0]))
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
    def _gibbs(self) -> Normalised:
        gibbs = self._survey.gibbs(self._sharpness)
        if not np.isfinite(gibbs.log_normaliser):
            raise ValueError("q is undefined, because the model's loss is not finite")
        return gibbs

    @cached_property
    def _sums(self) -> Sums:
        return self._survey.sums(self._gibbs)

    def _extremes(self, k: int, sign: float) -> RankedPairs:
        require_count("k", k)
        self._gibbs  # noqa: B018  raises if a loss is not finite
        survey = self._survey if self.exact else narrowed(self._survey, k, sign)
        is_sample = survey.blocks is not None
        count = 4 * k if is_sample else min(k, survey.pairs.size)  # a sample repeats some pairs
        values, (items, target) = jax.device_get(survey.highest(count, as_float(sign)))
        indices = np.stack(items, axis=1)
        rows = np.flatnonzero(values > -np.inf)
        if is_sample:
            rows = np.sort(np.unique(indices[rows], axis=0, return_index=True)[1])[:k]
        return RankedPairs(indices[rows], target[rows], sign * values[rows])
