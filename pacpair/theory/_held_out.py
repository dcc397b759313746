"""Certificates from data that the model has never seen."""

import math
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int
from scipy.special import ndtri

from pacpair._checks import require, require_shape
from pacpair.theory._certificate import Certificate, chernoff_bound, require_delta
from pacpair.theory._designs import Design, Values, comparison_design, read_ranking

Errors = Float[ArrayLike, " pairs"]

_HELD_OUT = "Neither the model nor its preprocessing was fitted or chosen on this data."


def certify_ranking(
    scores: Values,
    labels: Values,
    *,
    groups: Any = None,
    delta: float = 0.05,
    continuous: bool = False,
    variance_adaptive: bool = False,
) -> Certificate:
    """Bound the misranking rate from held-out items: klinv(rate, ln(1/delta)/m).

    m is the number of groups, or the smaller class of binary labels, or else half the items.
    The estimate is `metrics.misranking_rate`, with groups weighing the same.

    Args:
        groups: an id per item, such as its query. Only items of one group are compared.
        continuous: promise that labels never tie. Without groups or binary labels, half of
            `delta` otherwise goes to bounding the share of ties.
        variance_adaptive: use Bernstein's form over all pairs, which is tighter from a few
            thousand items. Choose before seeing the data.

    >>> scores = np.arange(200.0)
    >>> round(certify_ranking(scores, scores >= 100).bound, 4)
    0.0295
    """
    if variance_adaptive and groups is not None:
        raise ValueError("the variance-adaptive bound is for all pairs, so it takes no groups")
    ranking = read_ranking(
        scores, labels, groups, continuous=continuous, all_pairs=variance_adaptive
    )
    design = ranking.design.given(_HELD_OUT)
    if not variance_adaptive:
        return design.chernoff(ranking.mean, delta)
    item_means = ranking.errors / (len(ranking.errors) - 1)
    return design.certificate(ranking.mean, lambda delta: bernstein_bound(item_means, delta), delta)


def bernstein_bound(item_means: Float[np.ndarray, " items"], delta: float) -> float:
    """An upper bound on the expectation of a U-statistic in [0, 1], from its mean for each item."""
    n = len(item_means)
    x, x2 = math.log(4 / delta), math.log(4 * math.sqrt(10) / delta)
    spread = item_means.std(ddof=1) + math.sqrt(2 * x / (n - 1)) + math.sqrt(n * x2 / 1.8) / (n - 1)
    linear = 2 * spread * math.sqrt(2 * x / n) + 2 * x / (3 * n)
    degenerate = x2 * math.sqrt(1.25 / (n // 2 * (n - n // 2)))
    return float(item_means.mean() + linear + degenerate)


def certify_comparisons(
    errors: Errors, *, groups: Any = None, fixed_items: bool = False, delta: float = 0.05
) -> Certificate:
    """Bound the mean error from held-out comparisons: klinv(mean, ln(1/delta)/m).

    Args:
        errors: each comparison's loss in [0, 1]: 1 if wrong, 1/2 for equal scores. Leave out
            comparisons whose outcome was a tie; the bound is then for decided ones.
        groups: an id per comparison, such as its voter. m is then the number of groups, which
            weigh the same, and otherwise the number of comparisons.
        fixed_items: the comparisons are votes among recurring items, such as teams. This
            changes what the bound means, not its value.

    >>> round(certify_comparisons(np.arange(2000) < 600, fixed_items=True).bound, 6)
    0.325464
    """
    errors = _read_errors(errors)
    design, weights = comparison_design(len(errors), groups, fixed_items=fixed_items)
    return design.given(_HELD_OUT).chernoff(float(errors @ weights), delta)


def certify_pair_list(
    errors: Errors,
    indices: Int[ArrayLike, "pairs 2"],
    *,
    tied: Bool[ArrayLike, " pairs"] | None = None,
    delta: float = 0.05,
) -> Certificate:
    """Bound the mean error from listed pairs that share held-out items.

    m is the number of pairs over the most that any one item is in.

    Args:
        errors: each pair's loss in [0, 1].
        indices: the ids of each pair's two items.
        tied: which pairs have equal labels. Keep them in the list: dropping them would choose
            pairs by label. The bound is then for pairs whose labels differ.
    """
    errors, ties = _read_tied(errors, tied)
    indices = np.asarray(indices)
    if indices.shape != (len(errors), 2):
        raise ValueError(f"indices must have shape ({len(errors)}, 2); got {indices.shape}")
    require(indices[:, 0] != indices[:, 1], "a pair compares an item with itself")
    design = Design(
        len(errors) / int(np.unique(indices, return_counts=True)[1].max()),
        "The items are independent draws from one distribution, and the pairs were listed without "
        "seeing features or labels. The error is that on two new, comparable items.",
        ties,
    )
    return design.given(_HELD_OUT).chernoff(float(errors.mean()), delta)


def certify_sampled_pairs(
    errors: Errors,
    effective_size: float,
    *,
    tied: Bool[ArrayLike, " pairs"] | None = None,
    delta: float = 0.05,
) -> Certificate:
    """Bound the mean error from a random sample of a held-out design's pairs.

    Half of `delta` covers the sample, and half the design. Use it where the loss is too slow to
    evaluate on every pair, as a metric's is.

    Args:
        errors: the loss in [0, 1] of pairs drawn with replacement, as by `pairs.sample`.
        effective_size: the design's m: n // 2 for all pairs of n items, the smaller class for
            positive-negative pairs, or the number of groups if they were drawn equally often.
        tied: as in `certify_pair_list`.
    """
    errors, ties = _read_tied(errors, tied)
    require(1 <= effective_size < math.inf, "effective_size must be at least 1", effective_size)

    def bound(mean: float, delta: float) -> float:
        on_all_pairs = chernoff_bound(mean, len(errors), delta / 2)
        return chernoff_bound(on_all_pairs, effective_size, delta / 2)

    design = Design(
        effective_size,
        "The items or groups are independent draws from one distribution, and the pairs were "
        "drawn from them at random with replacement. The error is that on a new, comparable pair.",
        ties,
    )
    mean = float(errors.mean())
    return design.given(_HELD_OUT).certificate(
        mean, lambda delta: bound(mean, delta), delta, lambda delta: bound(ties or 0.0, delta)
    )


def asymptotic_interval(
    scores: Values, labels: Values, *, groups: Any = None, delta: float = 0.05
) -> Certificate:
    """The normal approximation rate + z·(standard error), DeLong's for AUC. Not a guarantee.

    It is much tighter than `certify_ranking`, and covers too rarely when errors are few.
    """
    require_delta(delta)
    ranking = read_ranking(scores, labels, groups, continuous=False)
    errors, comparable, design = ranking.errors, ranking.comparable, ranking.design
    if design.size < 2:
        raise ValueError("a standard error needs two groups, two items of each class or four items")
    rate = errors.sum() / comparable.sum()
    if groups is not None:
        errors, comparable = (np.bincount(ranking.groups, each) for each in (errors, comparable))
        rates = errors[comparable > 0] / comparable[comparable > 0]
        rate, samples = rates.mean(), [rates]
    elif ranking.labels.max() == 1:
        samples = [(errors / comparable)[ranking.labels == label] for label in (0, 1)]
    else:  # each item's influence on a ratio of two U-statistics
        samples = [2 * (errors - rate * comparable) / comparable.mean()]
    standard_error = math.sqrt(sum(sample.var(ddof=1) / len(sample) for sample in samples))
    bound = float(np.clip(rate - ndtri(delta) * standard_error, 0, 1))
    assumption = design.given(f"{_HELD_OUT} The estimate is normally distributed.").assumption
    return Certificate(float(rate), bound, delta, design.size, assumption, is_asymptotic=True)


def _read_errors(errors: Errors) -> Float[np.ndarray, " pairs"]:
    errors = np.asarray(errors, np.float64)
    if errors.size == 0:
        raise ValueError("there is nothing to certify: errors is empty")
    require_shape("errors", errors, errors.size, "pair")
    require((errors >= 0) & (errors <= 1), "errors must lie in [0, 1]", errors)
    return errors


def _read_tied(errors: Errors, tied: Any) -> tuple[Float[np.ndarray, " pairs"], float | None]:
    """The errors with 0 for tied pairs, and the share of those."""
    errors = _read_errors(errors)
    if tied is None:
        return errors, None
    tied = np.asarray(tied)
    require_shape("tied", tied, len(errors), "pair")
    require((tied == 0) | (tied == 1), "tied must be True or False", tied)
    require(not tied.all(), "there is no comparable pair: every pair is tied")
    return np.where(tied, 0, errors), float(tied.mean())
