"""Certificates for a mean of results in [0, 1], on held-out examples, comparisons or pairs."""

import math

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from pacpair._core.checks import require, require_shape
from pacpair._core.labels import ArrayLike, read_groups, read_numbers
from pacpair.metrics import Ids
from pacpair.theory._betting import anytime_mean_bound, listed_bound, mean_bound
from pacpair.theory._certificate import (
    Certificate,
    Difference,
    MeanCertificate,
    MeanDifference,
    difference_of,
)
from pacpair.theory._designs import (
    BOTH_HELD_OUT,
    HELD_OUT,
    StudyDesign,
    cluster_means,
    comparison_design,
    read_clusters,
)
from pacpair.theory._inequalities import binomial_bound, chernoff_bound, sampled_bound

Results = Real[ArrayLike, " examples"]
Errors = Float[ArrayLike, " pairs"]
Tied = Bool[ArrayLike, " pairs"]

_RESCALE = "; rescale them by the range that they could take"


def certify_mean(
    values: Results, *, clusters: Ids | None = None, delta: float = 0.05, anytime: bool = False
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
    values = _read_results("values", values, "example", _RESCALE)
    return MeanCertificate(*_enclose_mean(values, clusters, delta, anytime, HELD_OUT))


def compare_means(
    a: Results,
    b: Results,
    *,
    clusters: Ids | None = None,
    delta: float = 0.05,
    anytime: bool = False,
) -> Difference:
    """Bound mean(b) - mean(a), from two models' results on the same examples. Higher is better.

    It is `certify_mean` of (1 + b - a)/2, so what the two have in common adds no noise.

    >>> compare_means(np.arange(1000) < 850, np.arange(1000) < 900).better
    'B'
    """
    a = _read_results("a", a, "example", _RESCALE)
    b = _read_results("b", b, "example", _RESCALE)
    require_shape("b", b, len(a), "example")
    halved = _enclose_mean((1 + b - a) / 2, clusters, delta, anytime, BOTH_HELD_OUT)
    return MeanDifference(*difference_of(halved))


def _enclose_mean(
    values: Float[np.ndarray, " examples"],
    clusters: Ids | None,
    delta: float,
    anytime: bool,
    held: str,
) -> Certificate:
    codes = read_clusters(clusters, len(values))
    means = cluster_means(values, codes)
    units, target = ("examples", "a new example")
    if codes is not None:
        units, target = "clusters", "the examples of a new cluster; clusters weigh the same"
    size = "You may stop at any size." if anytime else "Their number was fixed beforehand."
    design = StudyDesign(
        len(means),
        f"The {units} are independent draws from one distribution. {size} The mean is that on "
        f"{target}. {held}",
    )
    bound = anytime_mean_bound if anytime else mean_bound
    return design.certify(means.mean(), means, bound, delta, two_sided=True)


def certify_comparisons(
    errors: Errors,
    *,
    groups: Ids | None = None,
    fixed_items: bool = False,
    delta: float = 0.05,
    two_sided: bool = False,
) -> Certificate:
    """Bound the mean error from held-out comparisons: Clopper-Pearson, or a bet on their groups.

    Args:
        errors: each comparison's loss in [0, 1]: 1 if wrong, 1/2 for equal scores. Leave out
            comparisons whose outcome was a tie; the bound is then for decided ones.
        groups: an id per comparison, such as its voter. Groups weigh the same. For a loss that is
            seldom 0 or 1, it is tighter to give each comparison a group of its own.
        fixed_items: the comparisons are votes among recurring items, such as teams. This
            changes what the bound means, not its value.
        two_sided: as in `certify_ranking`.

    >>> round(certify_comparisons(np.arange(2000) < 600, fixed_items=True).bound, 4)
    0.3173
    """
    errors = _read_results("errors", errors, "pair")
    design = comparison_design(len(errors), groups, fixed_items=fixed_items)[0].given(HELD_OUT)
    if groups is None:
        return design.certify(errors.mean(), errors, binomial_bound, delta, two_sided)
    rates = cluster_means(errors, read_groups(groups, len(errors)))
    return design.certify(rates.mean(), rates, mean_bound, delta, two_sided)


def certify_pair_list(
    errors: Errors,
    indices: Int[ArrayLike, "pairs 2"],
    *,
    tied: Tied | None = None,
    delta: float = 0.05,
    two_sided: bool = False,
) -> Certificate:
    """Bound the mean error from listed pairs that share held-out items.

    They are worth their number over the most that any one item is in.

    Args:
        errors: each pair's loss in [0, 1].
        indices: the ids of each pair's two items.
        tied: which pairs have equal labels. Keep them in the list: dropping them would choose
            pairs by label. The bound is then for pairs whose labels differ. Give it whenever
            labels can tie, even if none did.
        two_sided: as in `certify_ranking`.
    """
    losses = _read_tied(errors, tied)
    indices = np.asarray(indices)
    if indices.shape != (len(losses), 2):
        raise ValueError(f"indices must have shape ({len(losses)}, 2); got {indices.shape}")
    require(indices[:, 0] != indices[:, 1], "a pair compares an item with itself")
    degree = int(np.unique(indices, return_counts=True)[1].max())
    design = StudyDesign(
        len(losses) / degree,
        "The items are independent draws from one distribution, and the pairs were listed without "
        "seeing features or labels. The error is that on two new, comparable items.",
    )

    def bound(losses: Float[np.ndarray, " pairs"], delta: float) -> float:
        if degree == 1:  # given which pairs are comparable, those are still independent
            return binomial_bound(losses[~np.isnan(losses)], delta)
        if tied is None:
            return chernoff_bound(float(losses.mean()), design.size, delta)
        return listed_bound(losses, degree, delta)

    return design.given(HELD_OUT).certify(np.nanmean(losses), losses, bound, delta, two_sided)


def certify_sampled_pairs(
    errors: Errors,
    effective_size: float,
    *,
    tied: Tied | None = None,
    delta: float = 0.05,
    two_sided: bool = False,
) -> Certificate:
    """Bound the mean error from a random sample of a held-out design's pairs.

    Use it where the loss is too slow to evaluate on every pair.

    Args:
        errors: the loss in [0, 1] of pairs drawn with replacement, as by `pairs.sample`.
        effective_size: the design's m: n // 2 for all pairs of n items, the smaller class for
            positive-negative pairs, or the number of groups if they were drawn equally often.
        tied, two_sided: as in `certify_pair_list`.
    """
    losses = _read_tied(errors, tied)
    require(1 <= effective_size < math.inf, "effective_size must be at least 1", effective_size)

    def bound(losses: Float[np.ndarray, " pairs"], delta: float) -> float:
        if tied is None:
            return sampled_bound(float(losses.mean()), len(losses), effective_size, delta)
        wrong, ties = (
            sampled_bound(float(share.mean()), len(losses), effective_size, delta / 2)
            for share in (np.nan_to_num(losses), np.isnan(losses))
        )
        return wrong / (1 - ties) if wrong < 1 - ties else 1.0

    design = StudyDesign(
        effective_size,
        "The items or groups are independent draws from one distribution, and the pairs were "
        "drawn from them at random with replacement. The error is that on a new, comparable pair.",
    )
    return design.given(HELD_OUT).certify(np.nanmean(losses), losses, bound, delta, two_sided)


def _read_results(
    name: str, values: Results, unit: str, advice: str = ""
) -> Float[np.ndarray, " examples"]:
    results = np.asarray(read_numbers(name, values), np.float64)
    require(results.size > 0, f"there is nothing to certify: {name} is empty")
    require_shape(name, results, results.size, unit)
    require(results == results, f"{name} must lie in [0, 1]; leave out skipped {unit}s", results)
    require((results >= 0) & (results <= 1), f"{name} must lie in [0, 1]{advice}", results)
    return results


def _read_tied(errors: Errors, tied: Tied | None) -> Float[np.ndarray, " pairs"]:
    """The errors, with NaN for tied pairs."""
    errors = _read_results("errors", errors, "pair")
    if tied is None:
        return errors
    tied = np.asarray(tied)
    require_shape("tied", tied, len(errors), "pair")
    require((tied == 0) | (tied == 1), "tied must be True or False", tied)
    require(not tied.all(), "there is no comparable pair: every pair is tied")
    return np.where(tied, np.nan, errors)
