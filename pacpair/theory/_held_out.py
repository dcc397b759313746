"""Certificates from data that the model has never seen."""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from pacpair._core.checks import require, require_shape
from pacpair._core.labels import ArrayLike, read_groups
from pacpair.theory._betting import listed_bound, mean_bound
from pacpair.theory._binomial import binomial_bound
from pacpair.theory._certificate import Certificate, chernoff_bound, sampled_bound
from pacpair.theory._clusters import cluster_means
from pacpair.theory._designs import HELD_OUT, Design, Values, comparison_design, read_ranking
from pacpair.theory._rankings import certify_misranking, certify_ndcg_loss

Errors = Float[ArrayLike, " pairs"]


def certify_ranking(
    scores: Values,
    labels: Values,
    *,
    groups: Any = None,
    clusters: Any = None,
    delta: float = 0.05,
    continuous: bool = False,
    variance_adaptive: bool = False,
    two_sided: bool = False,
) -> Certificate:
    """Bound the misranking rate from held-out items, by betting against each value of it.

    The estimate is `metrics.misranking_rate`, with groups or clusters weighing the same. The
    order of the rows does not matter.

    Args:
        labels: numbers, higher first. Give booleans if there can only be two: the bound for
            numbers allows for a rare grade that the sample lacks, and can be twice as loose.
        groups: an id per item, such as its query. Only items of one group are compared.
        clusters: an id per item, shared by those that are alike, such as one patient's. Clusters
            are then the independent units. Without groups, the error is that between the items of
            two new clusters. With groups, each must lie within one cluster.
        continuous: promise that labels never tie, which gains a little.
        variance_adaptive: use Bernstein's form over all pairs. It is the looser one, unless
            there are hundreds of thousands of items. Choose before seeing the data.
        two_sided: give a `lower` bound too. Each side then takes half of `delta`.

    >>> scores = np.arange(200.0)
    >>> round(certify_ranking(scores, scores >= 100).bound, 2)
    0.03
    """
    if not variance_adaptive:
        return certify_misranking(
            scores, None, labels, groups, clusters, delta, two_sided, continuous
        )
    if groups is not None or clusters is not None:
        raise ValueError(
            "the variance-adaptive bound is for all pairs, so it takes no groups or clusters"
        )
    require(not two_sided, "the variance-adaptive bound is one-sided; leave it out for two sides")
    ranking = read_ranking(scores, labels, groups, continuous=continuous, all_pairs=True)
    design, item_means = ranking.design.given(HELD_OUT), ranking.errors / (len(ranking.errors) - 1)
    return design.certificate(ranking.mean, lambda delta: bernstein_bound(item_means, delta), delta)


def certify_ndcg(
    scores: Values,
    labels: Values,
    *,
    groups: Any,
    clusters: Any = None,
    k: int | None = None,
    delta: float = 0.05,
    two_sided: bool = False,
) -> Certificate:
    """Bound 1 - NDCG@k on a new query from held-out ones, so NDCG is at least 1 - `bound`.

    The estimate is 1 - `metrics.ndcg`: queries with no relevant item are left out. `clusters`
    joins queries that are alike, such as one user's, as in `certify_ranking`.

    >>> labels, queries = np.tile([2, 1, 0], 100), np.arange(300) // 3
    >>> round(certify_ndcg(labels, labels, groups=queries, k=2).bound, 4)
    0.0295
    """
    return certify_ndcg_loss(scores, None, labels, groups, clusters, k, delta, two_sided)


def bernstein_bound(item_means: Float[np.ndarray, " items"], delta: float) -> float:
    """An upper bound on the expectation of a U-statistic in [0, 1], from its mean for each item."""
    n = len(item_means)
    x, x2 = math.log(4 / delta), math.log(4 * math.sqrt(10) / delta)
    spread = item_means.std(ddof=1) + math.sqrt(2 * x / (n - 1)) + math.sqrt(n * x2 / 1.8) / (n - 1)
    linear = 2 * spread * math.sqrt(2 * x / n) + 2 * x / (3 * n)
    degenerate = x2 * math.sqrt(1.25 / (n // 2 * (n - n // 2)))
    return float(item_means.mean() + linear + degenerate)


def certify_comparisons(
    errors: Errors,
    *,
    groups: Any = None,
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
    errors = _read_errors(errors)
    design = comparison_design(len(errors), groups, fixed_items=fixed_items)[0].given(HELD_OUT)
    if groups is None:
        return design.bounded(errors.mean(), errors, binomial_bound, delta, two_sided)
    rates = cluster_means(errors, read_groups(groups, len(errors)))
    return design.bounded(rates.mean(), rates, mean_bound, delta, two_sided)


def certify_pair_list(
    errors: Errors,
    indices: Int[ArrayLike, "pairs 2"],
    *,
    tied: Bool[ArrayLike, " pairs"] | None = None,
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
    design = Design(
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

    return design.given(HELD_OUT).bounded(np.nanmean(losses), losses, bound, delta, two_sided)


def certify_sampled_pairs(
    errors: Errors,
    effective_size: float,
    *,
    tied: Bool[ArrayLike, " pairs"] | None = None,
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

    design = Design(
        effective_size,
        "The items or groups are independent draws from one distribution, and the pairs were "
        "drawn from them at random with replacement. The error is that on a new, comparable pair.",
    )
    return design.given(HELD_OUT).bounded(np.nanmean(losses), losses, bound, delta, two_sided)


def _read_errors(errors: Errors) -> Float[np.ndarray, " pairs"]:
    errors = np.asarray(errors, np.float64)
    if errors.size == 0:
        raise ValueError("there is nothing to certify: errors is empty")
    require_shape("errors", errors, errors.size, "pair")
    require((errors >= 0) & (errors <= 1), "errors must lie in [0, 1]", errors)
    return errors


def _read_tied(errors: Errors, tied: Any) -> Float[np.ndarray, " pairs"]:
    """The errors, with NaN for tied pairs."""
    errors = _read_errors(errors)
    if tied is None:
        return errors
    tied = np.asarray(tied)
    require_shape("tied", tied, len(errors), "pair")
    require((tied == 0) | (tied == 1), "tied must be True or False", tied)
    require(not tied.all(), "there is no comparable pair: every pair is tied")
    return np.where(tied, np.nan, errors)
