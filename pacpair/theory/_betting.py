"""Upper bounds on a risk θ = E[e]/E[a], by betting against each value of it.

A block of data has a share a of comparable pairs, and a share e ≤ a of wrong ones. A bet c in
(0, 1) multiplies the wealth by 1 + c·(θ·a - e)/(1 - θ), which is positive, never falls with θ, and
has mean 1 at the true θ. So has the product over independent blocks, and any average of such
products. By Markov's inequality, that wealth reaches 1/delta with probability at most delta.

Pairs that share items are not independent. `matching_bound` bets on them by averaging the wealth
over all matchings of the items.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit, logit, ndtr

from pacpair.theory._inequalities import chernoff_bound

Levels = Float[np.ndarray, " levels"]
PerBet = Float[np.ndarray, " bets"]
Units = Int[np.ndarray, " units"]  # the indices of items, or of whole clusters
Squares = Float[np.ndarray, "blocks side side"]
# From the indices of two units, the shares (e, a) of their pairs that are wrong and comparable.
Shares = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

# A bet is tanh(stake): about the stake itself when that is small, and always below 1.
STAKES = 2.0 ** np.arange(-13, 3)

_TOLERANCE = 1e-9
_CELLS = np.arange(-40, 41) / 2  # centres, in ln(θ/(1 - θ)) + ln(E[a])
_CELL_EDGES = np.hstack([-np.inf, (_CELLS[1:] + _CELLS[:-1]) / 2, np.inf])
_SPENT_ON_SHARE = 0.02  # of delta

MANY_PAIRS = 2**22  # large samples get narrower blocks, to stay near this many
_FEW_PAIRS = 2**16  # small samples are shuffled again until they have this many
_SHUFFLES = 16
_NARROWEST, _WIDEST = 4, 256
_SCALINGS = 6
_NEGLIGIBLE_WEIGHT = 0.01


class BlockValues(NamedTuple):
    """The distinct values that a block's (a, e) takes."""

    comparable: Levels
    wrong: Levels

    @classmethod
    def of(cls, losses: Levels) -> "BlockValues":
        """From single pairs' losses, in which NaN marks a pair that is not comparable."""
        return cls(1.0 * ~np.isnan(losses), np.nan_to_num(losses))

    def factors(self, bet: float | Float[np.ndarray, "bets 1"], risk: float) -> np.ndarray:
        return 1 + bet * (risk * self.comparable - self.wrong) / (1 - risk)


class Wealth(NamedTuple):
    """For each bet, exp(-cost)·Π factor^count, over the levels of `outcomes`."""

    outcomes: BlockValues
    bets: PerBet
    counts: Float[np.ndarray, "#bets levels"]
    costs: PerBet | float = 0.0

    def log(self, weights: PerBet, risk: float) -> float:
        """The logarithm of the weighted average over the bets."""
        gains = self.counts * np.log(self.outcomes.factors(self.bets[:, None], risk))
        return float(np.logaddexp.reduce(gains.sum(axis=1) - self.costs + np.log(weights)))


class Strategy(NamedTuple):
    """How the starting wealth is spread over the bets. It is fixed before the data is seen.

    Against independent losses of 0 or 1, the best stake is √(2·ln(1/delta)·(1 - θ)/(K·θ·E[a])).
    Less variable losses want a multiple of that, on which the weights are a log-normal guess.

    Attributes:
        blocks: K.
        may_tie: whether a may be below 1.
        multiple, spread: the median multiple, and the standard deviation of its logarithm.
    """

    blocks: float
    may_tie: bool
    multiple: float
    spread: float

    def weights(self, cell: float, delta: float) -> PerBet:
        stake = self.multiple * math.sqrt(-2 * math.log(delta) / self.blocks) * math.exp(-cell / 2)
        below = ndtr(np.log(STAKES[:-1] * math.sqrt(2) / stake) / self.spread)
        return np.maximum(np.diff(below, prepend=0, append=1), np.finfo(float).tiny)

    def bound(self, wealth: Wealth, share: float, delta: float) -> float:
        """The largest θ that is not rejected, where `share` is the mean of a in the data.

        The weights may depend on the values under test, θ and E[a], since only the wealth at the
        true ones needs to have mean 1. They are constant on cells, within which it grows with θ.
        """
        least = most = 1.0
        if self.may_tie:
            spent = _SPENT_ON_SHARE * delta
            least = max(1 - chernoff_bound(1 - share, self.blocks, spent / 2), _TOLERANCE)
            most, delta = chernoff_bound(share, self.blocks, spent / 2), delta - spent
        lows = expit(_CELL_EDGES[:-1] - math.log(most))
        highs = expit(_CELL_EDGES[1:] - math.log(least))
        bound = 0.0
        for cell, low, high in zip(_CELLS[::-1], lows[::-1], highs[::-1], strict=True):
            if high <= bound:
                break
            log_wealth = partial(wealth.log, self.weights(cell, delta))
            if log_wealth(min(max(low, bound), 1 - _TOLERANCE)) < -math.log(delta):
                bound = min(smallest_rejected(log_wealth, delta), float(high))
        return bound


def mean_bound(losses: Float[np.ndarray, " blocks"], delta: float) -> float:
    """An upper bound on the mean of independent, identically distributed losses in [0, 1].

    It takes the best bet in hindsight, which costs nothing for one set of independent blocks
    (Theorem 1 of Ming, Shen and Wang, arXiv:2603.10329v1). It is never above Chernoff's bound.
    """
    from scipy.optimize import OptimizeResult, minimize_scalar  # slow to import

    levels, counts = np.unique(losses, return_counts=True)
    outcomes = BlockValues.of(levels)

    def log_wealth(risk: float) -> float:
        # It is concave in the bet, and stopping short of the peak only loosens the bound.
        found = minimize_scalar(
            lambda bet: -counts @ np.log(outcomes.factors(bet, risk)),
            bounds=(0, 1),
            options={"xatol": _TOLERANCE},
        )
        return -float(cast(OptimizeResult, found).fun)

    return smallest_rejected(log_wealth, delta)


def anytime_mean_bound(losses: Float[np.ndarray, " blocks"], delta: float) -> float:
    """`mean_bound`, but for every number of blocks at once.

    The wealth is spread evenly over bets that do not depend on that number, so it is a martingale.
    By Ville's inequality it ever reaches 1/delta with probability at most delta.
    """
    levels, counts = np.unique(losses, return_counts=True)
    wealth = Wealth(BlockValues.of(levels), np.tanh(STAKES), counts[None])
    return smallest_rejected(partial(wealth.log, np.full(len(STAKES), 1 / len(STAKES))), delta)


def listed_bound(losses: Float[np.ndarray, " pairs"], degree: int, delta: float) -> float:
    """The bound for pairs that may tie (NaN), when no item is in more than `degree` of them.

    By Finner's inequality, the product of their factors to the power 1/degree has mean at most 1.
    """
    levels, counts = np.unique(losses, return_counts=True)
    wealth = Wealth(BlockValues.of(levels), np.tanh(STAKES), counts[None] / degree)
    strategy = Strategy(len(losses) / degree, may_tie=True, multiple=1.0, spread=0.2)
    return strategy.bound(wealth, float(np.mean(~np.isnan(losses))), delta)


def smallest_rejected(log_wealth: Callable[[float], float], delta: float) -> float:
    """Just above the θ at which a growing wealth reaches 1/delta, or 1 if it never does."""
    from scipy.optimize import brentq  # slow to import

    def surplus(risk: float) -> float:
        return log_wealth(risk) + math.log(delta)

    if surplus(1 - _TOLERANCE) <= 0:
        return 1.0
    if surplus(0.0) >= 0:  # by rounding, for a delta next to 1
        return _TOLERANCE
    root = cast(float, brentq(surplus, 0, 1 - _TOLERANCE, xtol=_TOLERANCE / 2))
    return min(root + _TOLERANCE, 1.0)


class Blocks(NamedTuple):
    """The squares of several shuffles, each of which uses every item once.

    Attributes:
        squares: stacks of squares of one size. A cell holds the number of its level.
        comparable, losses: for each level, a and e/a.
    """

    squares: list[Int[np.ndarray, "blocks side side"]]
    comparable: Levels
    losses: Levels
    shuffles: int


def pair_blocks(
    rng: np.random.Generator, shares: Shares, items: Units, others: Units | None, most_pairs: int
) -> Blocks:
    """`items` against `others`, or a random half of them against the other half."""
    half = len(items) // 2
    pairs = half**2 if others is None else len(items) * len(others)
    shuffles, stacks = min(max(min(_FEW_PAIRS, most_pairs) // pairs, 1), _SHUFFLES), []
    for _ in range(shuffles):
        order = rng.permutation(items)
        sides = np.split(order, [half]) if others is None else [order, rng.permutation(others)]
        rows, columns = sorted(sides, key=len)
        stacks += _squares(shares, rows, columns, most_pairs)
    wrong, comparable = (np.unique(np.hstack([np.unique(s[k]) for s in stacks])) for k in (0, 1))
    keys = [
        np.searchsorted(wrong, e) * len(comparable) + np.searchsorted(comparable, a)
        for e, a in stacks
    ]
    levels = np.unique(np.hstack([*map(np.unique, keys)]))
    e, a = wrong[levels // len(comparable)], comparable[levels % len(comparable)]
    losses = np.clip(e / np.where(a > 0, a, 1), 0, 1)
    return Blocks([np.searchsorted(levels, each) for each in keys], a, losses, shuffles)


def _squares(
    shares: Shares, rows: Units, columns: Units, most_pairs: int
) -> Iterator[tuple[Squares, Squares]]:
    """e and a in squares that share no item, and whose sides differ by at most 1.

    Where there are more columns than rows, a place holds several, and has their mean.
    """
    widest = min(max(most_pairs // len(columns), _NARROWEST), _WIDEST)
    side, wider = divmod(len(rows), math.ceil(len(rows) / widest))
    stacks = np.split(np.arange(len(rows)), [wider * (side + 1)])
    for places, width in zip(stacks, (side + 1, side), strict=True):
        if not len(places):
            continue
        held = np.add.outer(np.arange(0, len(columns) - places[0], len(rows)), places)
        held = held.reshape(len(held), -1, 1, width)
        is_filled = held < len(columns)
        found = shares(rows[places].reshape(1, -1, width, 1), columns[held % len(columns)])
        e, a = ((each * is_filled).sum(axis=0) / is_filled.sum(axis=0) for each in found)
        yield e, a


def matching_bound(
    blocks: Blocks, delta: float, *, may_tie: bool, guess: tuple[float, float]
) -> float:
    """An upper bound on the expected loss of a comparable pair.

    Put s items on the rows of a square and s others on its columns, and let F hold each pair's
    factor. The s pairs of one matching are independent, so their product is a valid wealth. So is
    its average over the s! matchings, perm(F)/s!, which is free of the noise of any one pairing.
    Van der Waerden's bound, perm(P) ≥ s!/s^s for a doubly stochastic P, gives

        ln(perm(F)/s!) ≥ Σ P·ln F - Σ P·ln(s·P)

    for every such plan P, even one fitted to the data. Sinkhorn's scaling of F finds the best.

    An item may be a whole cluster of rows. A pair of them then has the shares of their rows' pairs
    that are comparable and wrong, and the pairs of a matching are still independent.

    `guess` is the `multiple` and the `spread` of the `Strategy`.
    """
    squares, shuffles, bets = blocks.squares, blocks.shuffles, np.tanh(STAKES)
    outcomes = BlockValues(blocks.comparable, blocks.comparable * blocks.losses)

    def counted(codes: np.ndarray, plan: Squares | None = None) -> Levels:
        # Averaging the counts gives the shuffles' geometric mean, which is below their plain mean.
        weights = None if plan is None else plan.ravel()
        return np.bincount(codes.ravel(), weights, len(blocks.losses)) / shuffles

    uniform = np.sum([counted(codes) / codes.shape[1] for codes in squares], axis=0)
    if not (comparable := uniform @ outcomes.comparable):
        return 1.0
    pairs = round(uniform.sum())
    strategy, share = Strategy(pairs, may_tie, *guess), min(comparable / pairs, 1)

    # Any plans are valid, so they are fitted near the answer, and only for the bets that matter.
    loose = strategy.bound(Wealth(outcomes, bets, uniform[None]), share, delta)
    risk = float(np.clip((uniform @ outcomes.wrong / comparable + 2 * loose) / 3, 1e-9, 1 - 1e-9))
    matters = strategy.weights(logit(risk) + math.log(share), delta) > _NEGLIGIBLE_WEIGHT
    counts, costs = np.outer(~matters, uniform), np.zeros(len(bets))
    for place in np.flatnonzero(matters):
        factors = outcomes.factors(bets[place], risk)
        for codes in squares:
            plan = doubly_stochastic(factors[codes])
            counts[place] += counted(codes, plan)
            costs[place] += np.vdot(plan, np.log(codes.shape[1] * plan)) / shuffles
    return min(strategy.bound(Wealth(outcomes, bets, counts, costs), share, delta), loose)


def doubly_stochastic(factors: Squares) -> Squares:
    """Near Sinkhorn's scaling of each positive square, with rows and columns that sum to 1."""
    rows = 1 / factors.sum(axis=2)
    columns = np.ones_like(rows)
    for _ in range(_SCALINGS):
        columns = 1 / np.einsum("bij,bi->bj", factors, rows)
        previous, rows = rows, 1 / np.einsum("bij,bj->bi", factors, columns)
        if np.allclose(rows, previous, rtol=1e-4, atol=0):
            break
    # The sums must be exact however far that got: shrink until none is above 1, then fill the gaps.
    columns = np.minimum(columns, 1 / np.einsum("bij,bi->bj", factors, rows))
    plan = factors * rows[:, :, None]
    plan *= columns[:, None, :]
    row_gaps, column_gaps = (
        np.maximum(1 - np.einsum(by, plan), 0) for by in ("bij->bi", "bij->bj")
    )
    row_gaps /= np.maximum(row_gaps.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    plan += row_gaps[:, :, None] * column_gaps[:, None, :]
    return plan
