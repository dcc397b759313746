"""Online to batch: a bound on the mean risk of models that were each tested on the next items.

X_k in [0, 1] is the mean loss over the pairs within block k, under a model from before the block,
and μ_k is that model's risk. For a bet c in (0, 1), Π(1 - c·X_k)/(1 - c·μ_k) is a martingale of
mean 1, and so is an average of these over fixed bets. By Ville's inequality it stays below 1/delta
for ever, with probability 1 - delta. Since Π(1 - c·μ_k) ≤ (1 - c·mean μ)^K, that bounds mean μ.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree, Real
from scipy.special import expit

from pacpair._core.types import Model
from pacpair.theory._betting import smallest_rejected
from pacpair.theory._certificate import confidence, require_delta, round_up

BLOCK = 8  # items. Longer blocks lose less to the pairs between them, but are fewer to bet on
# Odds from 2^-8 to 2^6. They must not depend on the stream's length, or it could not be watched.
BETS = expit(math.log(2) * np.arange(-8, 7))

_SHORTEST_STAGE = 4  # blocks
_STAGE_SHARE = 8  # a later stage adds an eighth to the stream, so there are few of them
_IS_PAIR = ~np.eye(BLOCK, dtype=bool)

Bets = Float[np.ndarray, " bets"]
Labels = Real[np.ndarray, "blocks block"]
Losses = Float[np.ndarray, "blocks block block"]


class StreamBound(NamedTuple):
    """With probability at least 1 - `delta`, a risk is at most `bound`, however often one looks.

    Attributes:
        estimate: the same risk, as the stream measured it; NaN if it has met no pair.
        loss_range: M. The loss lies in [0, M].
        blocks: how many blocks of items were tested on.
        model: the one model whose risk is bounded; None if only a mean over several is.
        assumption: which models and which loss it covers, and what must be true of the stream.
    """

    estimate: float
    bound: float
    delta: float
    loss_range: float
    blocks: int
    model: Model | None
    assumption: str

    @property
    def is_vacuous(self) -> bool:
        """Whether the bound is M, which any model meets."""
        return not self.bound < self.loss_range

    def __str__(self) -> str:
        prefix = "vacuous: " if self.is_vacuous else ""
        return (
            f"{prefix}risk ≤ {round_up(self.bound):g} with probability "
            f"{confidence(self.delta)} (estimate {self.estimate:.4g}, {self.blocks:,} blocks). "
            f"{self.assumption}"
        )


class Tally(NamedTuple):
    """All that the bound needs of a stream, in fixed memory.

    The stream is cut into stages of whole blocks. The caller tests all of a stage with the model
    that it had at the stage's start.
    """

    seen: np.int64
    log_wealth: Float[np.ndarray, "2 bets"]  # Σ ln(1 - c·X_k), for the losses and for the ties
    totals: Float[np.ndarray, " 2"]  # Σ X_k, likewise
    latest: PyTree = None  # the last `BLOCK` rows, among which are those of an unfinished block

    @classmethod
    def empty(cls) -> "Tally":
        return cls(np.int64(0), np.zeros((2, len(BETS))), np.zeros(2))

    @property
    def blocks(self) -> int:
        return int(self.seen) // BLOCK

    def stages(self, count: int) -> Iterator[tuple[slice, bool]]:
        """The next `count` rows, cut where stages end, and whether each part opens a stage."""
        start, seen = 0, int(self.seen)
        while start < seen + count:
            stop = start + BLOCK * max(start // (BLOCK * _STAGE_SHARE), _SHORTEST_STAGE)
            if stop > seen and count:
                yield slice(max(start - seen, 0), min(stop - seen, count)), start >= seen
            start = stop

    def added(
        self,
        values: PyTree,
        labels: Real[np.ndarray, " rows"],
        losses_of: Callable[[PyTree, Labels], Losses],
        *,
        skips_ties: bool,
    ) -> "Tally":
        """With more rows of one stage. `losses_of` gives every pair's loss within each block."""
        rows, waiting = (values, np.asarray(labels, float)), int(self.seen) % BLOCK
        old = self.latest or jax.tree.map(lambda a: np.zeros((BLOCK, *a.shape[1:]), a.dtype), rows)
        rows = jax.tree.map(lambda *both: np.concatenate(both), old, rows)
        tally = self._replace(
            seen=self.seen + len(labels), latest=jax.tree.map(lambda a: a[-BLOCK:].copy(), rows)
        )
        if (count := tally.blocks - self.blocks) == 0:
            return tally
        values, labels = jax.tree.map(
            lambda a: a[BLOCK - waiting :][: count * BLOCK].reshape(count, BLOCK, *a.shape[1:]),
            rows,
        )
        is_tied = equal_labels(labels) & skips_ties
        # A model that gives no number is charged the whole loss.
        losses = np.where(is_tied, 0, np.nan_to_num(losses_of(values, labels), nan=1).clip(0, 1))
        means = np.stack([losses, is_tied])[:, :, _IS_PAIR].mean(axis=-1)
        return tally._replace(
            log_wealth=self.log_wealth + log_wealth(means, BETS),
            totals=self.totals + means.sum(axis=1),
        )

    def bound(
        self,
        delta: float,
        covered: str,
        *,
        skips_ties: bool,
        loss_range: float = 1.0,
        model: Model | None = None,
    ) -> StreamBound:
        """The bound so far. With `skips_ties` it is for pairs whose labels differ.

        That is the bound for all pairs, divided by a lower bound on the share that do not tie.
        """
        require_delta(delta)
        level = delta / 2 if skips_ties else delta
        loss, ties = (anytime_bound(each, BETS, self.blocks, level) for each in self.log_wealth)
        comparable = 1 - ties if skips_ties else 1.0
        bound = loss / comparable if loss < comparable else 1.0
        met = self.blocks - self.totals[1]
        estimate = float(self.totals[0] / met) if met > 0 else math.nan
        assumption = (
            f"{covered} The items are independent draws from one distribution, each seen once and "
            "in no sorted order, and the run was not picked from several."
        )
        return StreamBound(
            loss_range * estimate,
            loss_range * bound,
            delta,
            loss_range,
            self.blocks,
            model,
            assumption,
        )


def equal_labels(labels: Labels) -> Bool[np.ndarray, "blocks block block"]:
    return labels[:, :, None] == labels[:, None]


def misrankings(scores: Float[np.ndarray, "blocks block"], labels: Labels) -> Losses:
    """1 for each pair that the scores put in the wrong order, and 1/2 for equal scores."""
    by_score, by_label = (np.sign(a[:, :, None] - a[:, None]) for a in (scores, labels))
    return (1 - by_score * by_label) / 2


def log_wealth(means: Float[np.ndarray, "*kinds blocks"], bets: Bets) -> np.ndarray:
    return np.log1p(-means[..., None] * bets).sum(axis=-2)


def anytime_bound(log_wealth: Bets, bets: Bets, blocks: int, delta: float) -> float:
    """The least θ at which the bets' mean of Π(1 - c·X_k)/(1 - c·θ)^K reaches 1/delta, or 1."""

    def log_mean(risk: float) -> float:
        gains = log_wealth - blocks * np.log1p(-bets * risk)
        return np.logaddexp.reduce(gains) - math.log(len(bets))

    return smallest_rejected(log_mean, delta)
