"""Normal approximations, which are tighter than the certificates and guarantee nothing."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from pacpair._core.labels import read_grades
from pacpair.metrics import item_misrankings
from pacpair.theory._certificate import Certificate, require_delta
from pacpair.theory._clusters import against_others, cluster_means, read_clusters
from pacpair.theory._designs import HELD_OUT, Labels, Values, read_labels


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
    groups: Any = None,
    clusters: Any = None,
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


def normal_rate(scores: Values, labels: Values, groups: Any, clusters: Any) -> Estimate:
    """The misranking rate that `certify_ranking` bounds."""
    return _estimate(scores, read_labels(labels, np.size(scores), groups, clusters))


def normal_mean(values: Float[np.ndarray, " examples"], clusters: Any) -> Estimate:
    """The mean that `certify_mean` bounds."""
    means = cluster_means(values, read_clusters(clusters, len(values)))
    return Estimate(float(means.mean()), [means])


def _estimate(scores: Values, read: Labels) -> Estimate:
    grades, groups, clusters = read.grades, read.groups, read.clusters
    if groups is None and clusters is not None:
        ranks = read_grades(scores, len(grades), "scores")
        errors, comparable = against_others(ranks, grades, clusters)
    else:
        errors, comparable = item_misrankings(scores, grades, groups=groups)
    rate = errors.sum() / comparable.sum()
    if groups is not None:
        errors, comparable = np.bincount(groups, errors), np.bincount(groups, comparable)
        rates = cluster_means(errors / np.where(comparable > 0, comparable, np.nan), clusters)
        rate, samples = rates.mean(), [rates]
    elif read.disjoint_pairs < 2:
        samples = [np.zeros(0)]
    elif grades.max() == 1 and clusters is None:
        samples = [(errors / comparable)[grades == label] for label in (0, 1)]
    else:  # each unit's influence on a ratio of two U-statistics
        samples = [2 * (errors - rate * comparable) / comparable.mean()]
    return Estimate(float(rate), samples)
