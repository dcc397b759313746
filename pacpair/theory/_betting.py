"""Upper bounds on a risk θ = E[e]/E[a], by betting against each value of it.

A block of data has a share a of comparable pairs, and a share e ≤ a of wrong ones. A bet c in
(0, 1) multiplies the wealth by 1 + c·(θ·a - e)/(1 - θ), which is positive, never falls with θ, and
has mean 1 at the true θ. So has the product over independent blocks, and any average of such
products. By Markov's inequality, that wealth reaches 1/delta with probability at most delta.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit, ndtr

from pacpair.theory._certificate import chernoff_bound

Levels = Float[np.ndarray, " levels"]
PerBet = Float[np.ndarray, " bets"]

# A bet is tanh(stake): about the stake itself when that is small, and always below 1.
STAKES = 2.0 ** np.arange(-13, 3)

_TOLERANCE = 1e-9
_CELLS = np.arange(-40, 41) / 2  # centres, in ln(θ/(1 - θ)) + ln(E[a])
_CELL_EDGES = np.hstack([-np.inf, (_CELLS[1:] + _CELLS[:-1]) / 2, np.inf])
_SPENT_ON_SHARE = 0.02  # of delta


class Outcomes(NamedTuple):
    """The distinct values that a block's (a, e) takes."""

    comparable: Levels
    wrong: Levels

    @classmethod
    def of(cls, losses: Levels) -> "Outcomes":
        """From single pairs' losses, in which NaN marks a pair that is not comparable."""
        return cls(1.0 * ~np.isnan(losses), np.nan_to_num(losses))

    def factors(self, bet: float | Float[np.ndarray, "bets 1"], risk: float) -> np.ndarray:
        return 1 + bet * (risk * self.comparable - self.wrong) / (1 - risk)


class Wealth(NamedTuple):
    """For each bet, exp(-cost)·Π factor^count, over the levels of `outcomes`."""

    outcomes: Outcomes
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
    from scipy.optimize import minimize_scalar  # slow to import

    levels, counts = np.unique(losses, return_counts=True)
    outcomes = Outcomes.of(levels)

    def log_wealth(risk: float) -> float:
        # It is concave in the bet, and stopping short of the peak only loosens the bound.
        found: Any = minimize_scalar(
            lambda bet: -counts @ np.log(outcomes.factors(bet, risk)),
            bounds=(0, 1),
            options={"xatol": _TOLERANCE},
        )
        return -float(found.fun)

    return smallest_rejected(log_wealth, delta)


def anytime_mean_bound(losses: Float[np.ndarray, " blocks"], delta: float) -> float:
    """`mean_bound`, but for every number of blocks at once.

    The wealth is spread evenly over bets that do not depend on that number, so it is a martingale.
    By Ville's inequality it ever reaches 1/delta with probability at most delta.
    """
    levels, counts = np.unique(losses, return_counts=True)
    wealth = Wealth(Outcomes.of(levels), np.tanh(STAKES), counts[None])
    return smallest_rejected(partial(wealth.log, np.full(len(STAKES), 1 / len(STAKES))), delta)


def listed_bound(losses: Float[np.ndarray, " pairs"], degree: int, delta: float) -> float:
    """The bound for pairs that may tie (NaN), when no item is in more than `degree` of them.

    By Finner's inequality, the product of their factors to the power 1/degree has mean at most 1.
    """
    levels, counts = np.unique(losses, return_counts=True)
    wealth = Wealth(Outcomes.of(levels), np.tanh(STAKES), counts[None] / degree)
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
    root: Any = brentq(surplus, 0, 1 - _TOLERANCE, xtol=_TOLERANCE / 2)
    return min(float(root) + _TOLERANCE, 1.0)
