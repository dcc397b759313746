"""Which prior suits the way that opponents were paired.

Where skill that was known beforehand sets the pairings, as on a ladder, opponents are alike, and
virtual draws between them are right. Where results among the votes do, as in Swiss rounds, the
pairings say nothing more, and the prior must be that of all the items: a ridge.
"""

import numpy as np
from scipy.special import expit

from pacpair._apps.ratings._fit import Fit, dispersion, fit
from pacpair._apps.ratings._votes import Votes, log_likelihoods
from pacpair._apps.selection import defaults

_RIDGES = 2 ** np.arange(3, -4.5, -0.5)  # for ratings whose sd is from 0.35 to 4


def choose_penalty(votes: Votes) -> float | None:
    """For merged votes, a ridge if results set the pairings, or else None for virtual draws."""
    by_chance = defaults.PAIRING_ERRORS / np.sqrt(votes.counts.sum())
    correlation, unexplained = _compare_records(votes)
    is_alike = correlation >= max(defaults.PAIRED_BY_RESULTS, by_chance)
    if not is_alike or unexplained > defaults.UNEXPLAINED_LUCK:
        return None
    found = fit(votes, penalty=1.0)
    phi = dispersion(votes, votes.margins(found.w))
    evidence = -(np.log(_RIDGES) ** 2) / 2  # the log of a prior: about 1, within a factor of e
    for k, ridge in enumerate(_RIDGES):
        found = fit(votes.recounted(votes.counts / phi), penalty=ridge, start=found.w)
        evidence[k] += _log_evidence(found, ridge)
    # Too weak a ridge costs a little accuracy, but too strong a one makes the intervals miss.
    return float(phi * _RIDGES[evidence >= evidence.max() - defaults.RIDGE_DOUBT].min())


def _compare_records(votes: Votes) -> tuple[float, float]:
    """How alike opponents' win rates are, and how much of an item's its opponents' leave open.

    The first is their correlation over votes, each without that vote. Loose pairing by known skill
    raises it too, but cannot foresee luck. So the second is the variance of the items' win rates
    about a line in their opponents' mean, over that of luck alone: below 1 only if results paired.
    """
    one, gains = np.minimum(votes.counts, 1), votes.targets - 0.5
    first, second = (np.bincount(side, votes.counts * gains, votes.size) for side in votes.sides)
    records, played = first - second, votes.per_item(votes.counts)
    a = (records[votes.first] - one * gains) / np.maximum(played[votes.first] - one, 1)
    b = (records[votes.second] + one * gains) / np.maximum(played[votes.second] - one, 1)
    mean = np.average(a + b, weights=votes.counts) / 2
    a -= mean
    b -= mean
    correlation = 2 * votes.counts @ (a * b) / (votes.counts @ (a * a + b * b) + 1e-12)

    faced = np.bincount(votes.first, votes.counts * b, votes.size)
    faced += np.bincount(votes.second, votes.counts * a, votes.size)
    played = np.maximum(played, 1e-9)
    rates, faced = records / played, faced / played  # both have a weighted mean of 0
    slope = played @ (rates * faced) / (played @ faced**2 + 1e-12)
    luck = np.sum(votes.per_item(votes.counts * gains**2) / played - rates**2)
    return float(correlation), float(played @ (rates - slope * faced) ** 2 / max(luck, 1e-12))


def _log_evidence(found: Fit, ridge: float) -> float:
    """ln P(votes | ridge) by Laplace's method, without a factorisation.

    With D the Hessian's diagonal, ln det H ≈ Σ ln D_a + Σ ln(1 - H_ab²/(D_a·D_b)) over pairs. The
    last term is the likelihood's fourth derivative, without which a few rounds look like luck.
    """
    votes = found.graph.votes
    margins = votes.margins(found.w)
    variances = expit(margins) * expit(-margins)
    curvatures = votes.counts * variances
    diagonal, edges = votes.per_item(curvatures) + ridge, found.graph.edges(curvatures).tocoo()
    peak = votes.counts @ log_likelihoods(margins, votes.targets) - ridge * found.w @ found.w / 2
    log_det = np.log(diagonal / ridge).sum()
    log_det += np.log1p(-(edges.data**2) / (diagonal[edges.row] * diagonal[edges.col])).sum()
    spreads = 1 / diagonal[votes.first] + 1 / diagonal[votes.second]
    return float(peak - log_det / 2 - (curvatures * (1 - 6 * variances)) @ spreads**2 / 8)
