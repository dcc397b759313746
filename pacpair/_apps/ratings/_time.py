"""Current form: old votes fade at a validated rate, and the errors allow for what drift remains."""

import itertools
import math

import numpy as np
from jaxtyping import Float
from scipy.special import expit, ndtr, ndtri, softmax

from pacpair._apps import defaults
from pacpair._apps.ratings._fit import RatingsFit, Refitter
from pacpair._apps.ratings._solve import cross_entropy
from pacpair._apps.ratings._uncertainty import Uncertainty
from pacpair._apps.ratings._votes import Parameters, PerItem, PerVote, Votes, Weights, distinct

Timeline = tuple[Float[np.ndarray, " moments"], Float[np.ndarray, "moments items"]]
ByPeriod = Float[np.ndarray, "periods items"]

REMEMBERED_HALVINGS = 8  # older votes count for under 0.4%
_MOST_HALVINGS = 20  # so that old votes still link their items, and nothing underflows
_MOST_CANDIDATES = 12
_MOMENTS = 16  # of a timeline
_PERIODS = 32  # into which `allow_for_drift` cuts the votes
_MISSED = 0.05  # the chance that its allowance falls short of a jump
_WALKS = np.geomspace(1e-4, 10, 26)  # candidate variances over the whole window


def decay(ages: PerVote, half_life: float) -> PerVote:
    """2^(-age/half_life)."""
    return np.exp2(-np.clip(ages / half_life, 0, _MOST_HALVINGS))


def timeline(
    refit: Refitter, weights: Weights, times: PerVote, half_life: float, now: RatingsFit
) -> Timeline:
    """Evenly spaced moments up to the last vote, and the ratings that each would have given.

    Items come and go, so each row is shifted until its items have the mean that they have `now`.
    Only the largest group at that moment has ratings; the others are NaN.
    """
    votes = refit.votes
    cast = times[votes.counts > 0]
    start = max(cast.min(), cast.max() - REMEMBERED_HALVINGS * half_life)
    evenly = np.linspace(start, cast.max(), _MOMENTS + 1)[1:]
    moments = np.unique([cast[cast <= moment].max() for moment in evenly])
    table = np.full((len(moments), votes.size), np.nan)
    for moment, row in zip(moments, table, strict=True):
        is_past = times <= moment
        then = now if is_past.all() else refit(weights * is_past * decay(moment - times, half_life))
        sizes = then.graph.group_sizes[then.graph.groups]
        if np.sum(sizes == sizes.max()) == sizes.max():  # names must not choose among equals
            known = np.flatnonzero(sizes == sizes.max())
            row[known] = then.w[known] + now.w[known].mean()
    return moments, table


def choose_half_life(refit: Refitter, weights: Weights, times: PerVote) -> float:
    """The half-life that best forecasts the latest votes; infinite unless it clearly helps.

    Those votes are cut into periods, and each is forecast from all that came before it. Half-lives
    halve from the whole span until two in a row do no better.
    """
    votes = refit.votes
    counts = votes.counts * weights
    shares = 1 - np.linspace(defaults.FORECAST_SHARE, 0, defaults.FORECAST_PERIODS, endpoint=False)
    starts = np.unique(np.quantile(times, shares, weights=counts, method="inverted_cdf"))
    first, last = times[counts > 0].min(), times[counts > 0].max()
    periods = list(itertools.pairwise([*starts[starts > first], np.inf]))

    def forecasts(half_life: float) -> PerVote:
        """Each vote's log-likelihood; 0 if it is early, or nothing linked its items."""
        scores = np.zeros(len(times))
        for start, end in periods:
            is_past, rows = times < start, np.flatnonzero((times >= start) & (times < end))
            now = times[is_past & (counts > 0)].max()
            found = refit(weights * is_past * decay(now - times, half_life))
            later = votes.take(rows)
            is_linked = found.graph.groups[later.first] == found.graph.groups[later.second]
            scores[rows] = is_linked * -cross_entropy(later.margins(found.w), later.targets)
        return scores

    static = forecasts(np.inf)
    totals, is_clear = [0.0], [False]  # for each number of halvings, from -1
    for halvings in range(_MOST_CANDIDATES if periods else 0):
        gains = forecasts((last - first) / 2**halvings) - static
        totals.append(float(counts @ gains))
        is_clear.append(totals[-1] > defaults.DRIFT_ERRORS * math.sqrt(counts @ gains**2))
        if np.argmax(totals) < len(totals) - 2:
            break
    best = int(np.argmax(totals))
    if not is_clear[best]:
        return np.inf
    offset = 0.0
    if 1 < best < len(totals) - 1:  # the peak of the parabola through it and its neighbours
        before, peak, after = totals[best - 1 : best + 2]
        offset = (after - before) / (2 * (2 * peak - before - after))
    return float((last - first) / 2 ** (best - 1 + offset))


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
    totals = np.zeros(len(_WALKS))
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
