"""Bounds on the mean of any result in [0, 1] that each held-out example has."""

from typing import Any

import numpy as np
from jaxtyping import Float, Real

from pacpair._core.checks import require, require_shape
from pacpair._core.labels import ArrayLike, read_numbers
from pacpair.theory._betting import anytime_mean_bound, mean_bound
from pacpair.theory._certificate import Certificate, confidence, round_down, round_up
from pacpair.theory._clusters import cluster_means, read_clusters
from pacpair.theory._designs import BOTH_HELD_OUT, HELD_OUT, Design
from pacpair.theory._differences import Difference, difference_of

Results = Real[ArrayLike, " examples"]


class MeanCertificate(Certificate):
    """A `Certificate` whose `lower` and `bound` enclose a mean, which need not be an error."""

    __slots__ = ()

    @property
    def is_vacuous(self) -> bool:
        """Whether it allows every mean from 0 to 1."""
        return not self.lower and self.bound >= 1

    def __str__(self) -> str:
        return (
            f"{'vacuous: ' * self.is_vacuous}{round_down(self.lower or 0):g} ≤ mean ≤ "
            f"{round_up(self.bound):g} with probability {confidence(self.delta)} (estimate "
            f"{self.estimate:.4g}, effective size {self.effective_size:,.0f}). {self.assumption}"
        )


class MeanDifference(Difference):
    """A `Difference` on B's mean less A's, where the higher mean is the better."""

    __slots__ = ()
    _QUANTITY = "B's mean less A's"


def certify_mean(
    values: Results, *, clusters: Any = None, delta: float = 0.05, anytime: bool = False
) -> Certificate:
    """Bound the mean of a result on new examples, from `lower` to `bound`.

    A mean θ is rejected as too high once the wealth Π(1 + c·(θ - value)/(1 - θ)) of a bet c in
    (0, 1) reaches 2/delta, and as too low by the same bet on 1 - value.

    Args:
        values: each held-out example's result in [0, 1], such as whether it was answered rightly,
            a judge's score, or a query's reciprocal rank.
        clusters: an id per example, shared by those that are alike, such as one patient's. Each
            cluster then counts once, with the mean of its values.
        anytime: make the bound hold at every sample size at once, so that you may look after each
            new example or whole cluster, and stop when it is clear. It is about 30% wider.

    >>> found = certify_mean(np.arange(1000) < 900)
    >>> round(found.lower, 3), round(found.bound, 3)
    (0.872, 0.924)
    """
    values = _read_results("values", values, np.size(values))
    return MeanCertificate(*_certify(values, clusters, delta, anytime, HELD_OUT))


def compare_means(
    a: Results, b: Results, *, clusters: Any = None, delta: float = 0.05, anytime: bool = False
) -> Difference:
    """Bound mean(b) - mean(a), from two models' results on the same examples. Higher is better.

    It is `certify_mean` of (1 + b - a)/2, so what the two have in common adds no noise.

    >>> compare_means(np.arange(1000) < 850, np.arange(1000) < 900).better
    'B'
    """
    a, b = _read_results("a", a, np.size(a)), _read_results("b", b, np.size(a))
    halved = _certify((1 + b - a) / 2, clusters, delta, anytime, BOTH_HELD_OUT)
    return MeanDifference(*difference_of(halved))


def _certify(
    values: Float[np.ndarray, " examples"], clusters: Any, delta: float, anytime: bool, held: str
) -> Certificate:
    codes = read_clusters(clusters, len(values))
    means = cluster_means(values, codes)
    units, target = ("examples", "a new example")
    if codes is not None:
        units, target = "clusters", "the examples of a new cluster; clusters weigh the same"
    size = "You may stop at any size." if anytime else "Their number was fixed beforehand."
    design = Design(
        len(means),
        f"The {units} are independent draws from one distribution. {size} The mean is that on "
        f"{target}. {held}",
    )
    bound = anytime_mean_bound if anytime else mean_bound
    return design.bounded(means.mean(), means, bound, delta, two_sided=True)


def _read_results(name: str, values: Results, count: int) -> Float[np.ndarray, " examples"]:
    require(count > 0, f"there is nothing to certify: {name} is empty")
    results = np.asarray(read_numbers(name, values), np.float64)
    require_shape(name, results, count, "example")
    require(
        (results >= 0) & (results <= 1),
        f"{name} must lie in [0, 1]; rescale them by the range that they could take",
        results,
    )
    return results
