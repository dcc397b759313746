"""What guarantees nothing: normal intervals, and forecasts of the data that a certificate needs."""

import bisect
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from pacpair._core.checks import require
from pacpair._core.labels import read_grades
from pacpair.metrics import Ids, Values, item_misrankings
from pacpair.theory._betting import mean_bound
from pacpair.theory._certificate import Certificate, require_delta
from pacpair.theory._designs import (
    HELD_OUT,
    LabelledItems,
    cluster_means,
    read_clusters,
    read_labels,
)
from pacpair.theory._inequalities import clopper_pearson
from pacpair.theory._rankings import against_others, certify_ranking, group_rates

# How `items_needed` resamples its pilot.
_MOST_DRAWN = 2**16  # items or groups; beyond that, the slack is taken to fall as 1/√n
_ROUNDS, _SAMPLES = 5, 6
_SEED = 0


class Estimate(NamedTuple):
    """A mean, and the independent samples whose means' variances add up to its own."""

    mean: float
    samples: list[Float[np.ndarray, " units"]]

    @property
    def standard_error(self) -> float:
        """NaN if there are too few units for one."""
        if min(map(len, self.samples)) < 2:
            return math.nan
        return math.sqrt(sum(sample.var(ddof=1) / len(sample) for sample in self.samples))

    def less(self, other: "Estimate") -> "Estimate":
        """The difference from another model's estimate on the same units."""
        samples = [a - b for a, b in zip(self.samples, other.samples, strict=True)]
        return Estimate(self.mean - other.mean, samples)

    def ends(self, delta: float, lowest: float = 0.0) -> list[float]:
        """Of the normal interval that misses by a chance of `delta` on each side."""
        margin = -ndtri(delta) * self.standard_error
        return np.clip([self.mean - margin, self.mean + margin], lowest, 1).tolist()


def asymptotic_interval(
    scores: Values,
    labels: Values,
    *,
    groups: Ids | None = None,
    clusters: Ids | None = None,
    delta: float = 0.05,
    two_sided: bool = False,
) -> Certificate:
    """The normal approximation rate + z·(standard error), DeLong's for AUC. Not a guarantee.

    It is tighter than `certify_ranking`, and covers too rarely when errors or clusters are few.
    """
    require_delta(delta)
    read = read_labels(labels, np.size(scores), groups, clusters)
    rate = _estimate(scores, read)
    if math.isnan(rate.standard_error):
        raise ValueError(
            "a standard error needs two groups, two items of each class, or four items or clusters"
        )
    lower, upper = rate.ends(delta / 2 if two_sided else delta)
    assumption = read.design.given(f"{HELD_OUT} The estimate is normally distributed.").assumption
    size, lower = read.disjoint_pairs, lower if two_sided else None
    return Certificate(rate.mean, upper, delta, size, assumption, is_asymptotic=True, lower=lower)


def normal_rate(
    scores: Values, labels: Values, groups: Ids | None, clusters: Ids | None
) -> Estimate:
    """The misranking rate that `certify_ranking` bounds."""
    return _estimate(scores, read_labels(labels, np.size(scores), groups, clusters))


def normal_mean(values: Float[np.ndarray, " examples"], clusters: Ids | None) -> Estimate:
    """The mean that `certify_mean` bounds."""
    means = cluster_means(values, read_clusters(clusters, len(values)))
    return Estimate(float(means.mean()), [means])


def _estimate(scores: Values, read: LabelledItems) -> Estimate:
    grades, clusters = read.grades, read.clusters
    ranks = read_grades(scores, len(grades), "scores")
    if read.groups is not None:
        rates = cluster_means(group_rates(ranks, grades, read.groups), clusters)
        return Estimate(float(rates.mean()), [rates])
    if clusters is None:
        errors, comparable = item_misrankings(ranks, grades)
    else:
        errors, comparable = against_others(ranks, grades, clusters)
    rate = errors.sum() / comparable.sum()
    if read.disjoint_pairs < 2:
        samples = [np.zeros(0)]
    elif grades.max() == 1 and clusters is None:
        samples = [(errors / comparable)[grades == label] for label in (0, 1)]
    else:  # each unit's influence on a ratio of two U-statistics
        samples = [2 * (errors - rate * comparable) / comparable.mean()]
    return Estimate(float(rate), samples)


def comparisons_needed(slack: float, *, error: float = 0.5, delta: float = 0.05) -> int:
    """How many independent comparisons put the bound within `slack` of a measured `error`.

    >>> comparisons_needed(0.02, error=0.1)
    742
    """
    _require_slack(slack, delta)
    require(0 <= error <= 1, "error must lie in [0, 1]", error)

    def is_enough(count: int) -> bool:
        return clopper_pearson(error * count, count, delta) - error <= slack

    hoeffding = math.ceil(-math.log(delta) / (2 * slack**2))
    return 1 + bisect.bisect(range(1, 2 * hoeffding), False, key=is_enough)


def items_needed(
    slack: float, scores: Values, labels: Values, *, groups: Ids | None = None, delta: float = 0.05
) -> int:
    """About how many held-out items put `certify_ranking`'s bound within `slack` of its estimate.

    That depends on how the errors are spread over the items, so it resamples a pilot: `scores` and
    `labels` from validation, or made up. With `groups`, it counts the items of whole groups. It is
    a forecast of the mean slack, not a guarantee. Do not certify on the pilot as well.

    >>> scores = np.arange(40.0)
    >>> 150 < items_needed(0.03, scores, scores >= 20) < 300
    True
    """
    _require_slack(slack, delta)
    read = read_labels(labels, np.size(scores), groups)
    ranks, rng = read_grades(scores, len(read.grades), "scores"), np.random.default_rng(_SEED)
    grades = read.grades.astype(bool) if read.has_two_classes else read.grades
    rates = None if read.groups is None else group_rates(ranks, read.grades, read.groups)
    rates = None if rates is None else rates[~np.isnan(rates)]
    units = len(ranks) if rates is None else len(rates)

    def slack_of(size: int) -> float:
        drawn = rng.integers(units, size=size)
        if rates is not None:
            return mean_bound(rates[drawn], delta) - rates[drawn].mean()
        if len(np.unique(grades[drawn])) < 2:
            return 1.0
        found = certify_ranking(ranks[drawn], grades[drawn], delta=delta)
        return found.bound - found.estimate

    # The slack falls as n^-p, with p from 1/2 to 1. These steps converge for any such p.
    size = float(units)
    for _ in range(_ROUNDS):
        drawn = min(max(round(size), 2), _MOST_DRAWN)
        ratio = float(np.mean([slack_of(drawn) for _ in range(_SAMPLES)])) / slack
        if drawn == _MOST_DRAWN and ratio > 1:
            size = drawn * ratio**2
            break
        size = drawn * ratio**1.5
    return max(math.ceil(size * len(ranks) / units), 2)


def _require_slack(slack: float, delta: float) -> None:
    require_delta(delta)
    require(1e-6 <= slack < 1, "slack is a share, such as 0.02, from 1e-06 to below 1", slack)
