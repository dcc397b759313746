"""How far ratings may lag behind the present, if each item takes a random walk, or a jump."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit, ndtr, ndtri, softmax

from pacpair._apps.ratings._covariance import Uncertainty
from pacpair._apps.ratings._time import REMEMBERED_HALVINGS, decay
from pacpair._apps.ratings._votes import Parameters, PerItem, PerVote, Votes, distinct
from pacpair._apps.selection import defaults

ByPeriod = Float[np.ndarray, "periods items"]

_PERIODS, _MISSED = 32, 0.05
_WALKS = np.geomspace(1e-4, 10, 26)  # candidate variances over the whole window


def allow_for_drift(
    spread: Uncertainty, votes: Votes, w: Parameters, ages: PerVote, half_life: float
) -> Uncertainty:
    """Widen the errors where drift outruns the half-life, as it does for an item that has retired.

    An item's rating is about a weighted mean of its path, so its lag has variance σ²·∫F(t)²dt,
    where F(t) is the share of its information from before t. Laplace's variance for faded votes
    already exceeds their sampling variance, and only what the lag adds beyond that is added here.
    An item that may have jumped, as an updated model does, gets enough to reach its new level.
    """
    window = min(ages[votes.counts > 0].max(), REMEMBERED_HALVINGS * half_life)
    if window == 0:
        return spread
    rows = (ages <= window) & (votes.counts > 0)
    votes, ages = votes.take(rows), ages[rows]
    periods = distinct([np.rint((_PERIODS - 1) * (1 - ages / window)).astype(int)])[0]
    steps = -np.diff(np.bincount(periods, ages) / np.bincount(periods), append=0) / window

    def by_period(values: PerVote, sign: int = 1) -> ByPeriod:
        cells, shape = periods.astype(np.int64) * votes.size, (len(steps), votes.size)
        first, second = (np.bincount(cells + side, values, np.prod(shape)) for side in votes.sides)
        return (first + sign * second).reshape(shape)

    chances, counts = expit(votes.margins(w)), votes.counts / spread.dispersion
    information, fading = counts * chances * (1 - chances), decay(ages, half_life)
    surprises = counts * (votes.targets - chances)
    walk = _walk(by_period(surprises, -1), by_period(information), steps)
    before = by_period(information * fading).cumsum(axis=0) + 1e-12
    lag = walk * steps @ (before / before[-1]) ** 2
    allowed = votes.per_item(information * fading * (1 - fading)) / before[-1] ** 2
    reach = _jump_reach(by_period(surprises * fading, -1), by_period(information * fading))
    extra = np.maximum(lag - allowed, (reach / ndtri(1 - _MISSED / 2)) ** 2)
    errors = np.sqrt(spread.errors**2 + np.pad(extra, (0, len(w) - votes.size)))
    covariance = None if spread.covariance is None else spread.covariance + np.diag(extra)
    return spread._replace(errors=errors, covariance=covariance)


def _walk(scores: ByPeriod, information: ByPeriod, steps: Float[np.ndarray, " periods"]) -> float:
    """The posterior mean of σ², by a Kalman filter on each item's surprises in each period.

    Slow drift is hard to tell from none, so the prior is flat in σ, which errs towards width.
    """
    means = np.zeros((len(_WALKS), scores.shape[1]))
    variances = means + defaults.LEVEL_VARIANCE
    totals: Any = 0.0
    for score, weight, step in zip(scores, information, steps, strict=True):
        surprise, inflation = score - weight * means, 1 + weight * variances
        gained = means * (score + surprise) + variances * surprise**2 / inflation
        totals += (gained - np.log(inflation)).sum(axis=1)
        means = means + variances * surprise / inflation
        variances = variances / inflation + step * _WALKS[:, None]
    return float(_WALKS @ softmax((totals + np.log(_WALKS)) / 2))


def _jump_reach(scores: ByPeriod, information: ByPeriod) -> PerItem:
    """The lag that each item exceeds with a posterior chance of 2.5%, if it may have jumped once.

    A jump is N(0, 1). It is measured by the mean surprise after a period, less the mean before.
    """
    before, pull = information.cumsum(axis=0)[:-1], scores.cumsum(axis=0)[:-1]
    share = before / (information.sum(axis=0) + 1e-12)  # of the jump, that the rating lags by
    score, variances = share * scores.sum(axis=0) - pull, 1 / (1 + before * (1 - share))
    prior = np.log(defaults.JUMPING_ITEMS / max(len(before), 1))
    odds = prior + (score**2 * variances + np.log(variances)) / 2
    chances = softmax(np.pad(odds, [(0, 1), (0, 0)]), axis=0)[:-1]
    lags, errors = share * abs(score) * variances, share * np.sqrt(variances)
    # The surprises measure a lag only to first order, and fall short of a favourite's large one.
    errors = np.hypot(errors, lags**2 / 4) + 1e-12
    reach = np.zeros(scores.shape[1])
    for step in 2.0 ** np.arange(3, -10, -1):  # bisection
        reach += step * (
            np.sum(chances * ndtr((lags - reach - step) / errors), axis=0) > _MISSED / 2
        )
    return reach
