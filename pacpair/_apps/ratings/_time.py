"""Current form: old votes fade, at a rate that is validated forwards in time."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Float

from pacpair._apps.ratings._fit import Fit, Refitter
from pacpair._apps.ratings._votes import PerVote, log_likelihoods
from pacpair._apps.selection import defaults

REMEMBERED_HALVINGS = 8  # older votes count for under 0.4%
_MOST_HALVINGS = 20  # so that old votes still link their items, and nothing underflows
_MOST_CANDIDATES = 12
_MOMENTS = 16  # of a timeline


def decay(ages: PerVote, half_life: float) -> PerVote:
    """2^(-age/half_life)."""
    return np.exp2(-np.clip(ages / half_life, 0, _MOST_HALVINGS))


def timeline(
    refit: Refitter, weights: Any, times: PerVote, half_life: float, now: Fit
) -> tuple[Float[np.ndarray, " moments"], Float[np.ndarray, "moments items"]]:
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


def choose_half_life(refit: Refitter, weights: Any, times: PerVote) -> float:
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
            scores[rows] = is_linked * log_likelihoods(later.margins(found.w), later.targets)
        return scores

    static = forecasts(np.inf)
    totals, is_clear = [0.0], [False]  # for each number of halvings, from -1
    for halvings in range(_MOST_CANDIDATES if periods else 0):
        gains = forecasts((last - first) / 2**halvings) - static
        totals.append(counts @ gains)
        is_clear.append(totals[-1] > defaults.DRIFT_ERRORS * np.sqrt(counts @ gains**2))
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
