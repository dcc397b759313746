"""Metrics of scores against graded labels, on the host. `ndcg` may be traced too."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from jaxtyping import Bool, Float, Int, Real

from pacpair._core.checks import (
    Flag,
    as_array,
    is_traced,
    namespace,
    require,
    require_count,
    require_non_negative,
    require_shape,
)
from pacpair._core.labels import (
    ALL_TIED,
    ArrayLike,
    Equal,
    read_grades,
    read_groups,
    read_traced_codes,
    read_weights,
    require_equal,
    require_known,
)

Values = Real[ArrayLike, " items"]
Ids = npt.ArrayLike | Sequence[Hashable]  # each item's class, group or cluster
Codes = Int[np.ndarray, " items"]  # values or ids, numbered from 0

NO_RELEVANT_ITEM = "no group has a relevant item: every label is zero"


def misranking_rate(
    scores: Values,
    labels: Values,
    *,
    groups: Ids | None = None,
    equal: Equal = "pairs",
    weights: Values | None = None,
) -> float:
    """The share of comparable pairs that the scores put in the wrong order.

    Pairs with tied labels are not comparable, and tied scores count 1/2. `groups`, `equal` and
    `weights` are those of `pairs.ranked`; groups with no comparable pair are skipped.

    >>> misranking_rate([3, 1, 2], [2, 1, 0])
    0.3333333333333333
    """
    require_equal(equal)
    codes = _read(scores, labels, groups)
    shares = np.asarray(read_weights(weights, np.size(scores), "item")[0])
    shares /= shares.max()  # equal weights then count exactly
    errors, comparable = shares * weighted_misrankings(*codes, shares)
    if not comparable.any():
        raise ValueError(ALL_TIED)
    strata = read_groups(groups if equal == "groups" else None, len(errors))
    errors, comparable = np.bincount(strata, errors), np.bincount(strata, comparable)
    return float(np.mean(errors[comparable > 0] / comparable[comparable > 0]))


def item_misrankings(
    scores: Values, labels: Values, *, groups: Ids | None = None
) -> tuple[Float[np.ndarray, " items"], Int[np.ndarray, " items"]]:
    """For each item, how many of its pairs are misranked, and how many are comparable.

    It takes O(n·log n) time for each bit of the number of distinct labels.
    """
    weights = np.ones(np.size(scores))
    errors, comparable = weighted_misrankings(*_read(scores, labels, groups), weights)
    return errors, comparable.astype(np.int64)


def weighted_misrankings(
    scores: Codes, labels: Codes, groups: Codes, weights: Float[np.ndarray, " items"]
) -> Float[np.ndarray, "2 items"]:
    """For each item, the weight of its misranked partners, and of all its comparable ones."""
    errors, comparable = tally = np.zeros((2, len(scores)))
    count = int(max(scores.max(), labels.max())) + 1  # of the codes, which need not be dense
    # Two labels are compared at their highest differing bit, among items that share the rest.
    for bit in range(int(labels.max()).bit_length()):
        block = np.unique(groups * count + (labels >> (bit + 1)), return_inverse=True)[1]
        order = np.argsort(block * count + scores)
        keys, starts = (block * count + scores)[order], block[order] * count
        is_high = ((labels[order] >> bit) & 1).astype(bool)
        for side, is_winner in ((is_high, True), (~is_high, False)):
            rivals = keys[~side]
            below = np.append(0, np.cumsum(weights[order[~side]]))
            edges = (starts[side], keys[side], keys[side] + 1, starts[side] + count)
            start, lower, not_higher, stop = below[np.searchsorted(rivals, edges)]
            rank = (lower + not_higher) / 2
            errors[order[side]] += stop - rank if is_winner else rank - start
            comparable[order[side]] += stop - start
    return tally


def kendall_tau(scores: Values, labels: Values) -> float:
    """Kendall's tau-b, which corrects for ties on both sides. Constant scores give 0."""
    scores, labels, _ = _read(scores, labels, None)
    if not labels.any():
        raise ValueError(ALL_TIED)
    if not scores.any():
        return 0.0
    right_less_wrong, by_score, by_label = count_pairs(scores, labels)
    return min(max(right_less_wrong / math.sqrt(by_score) / math.sqrt(by_label), -1.0), 1.0)


def count_pairs(scores: Codes, labels: Codes) -> tuple[int, int, int]:
    """Concordant less discordant pairs; pairs whose scores differ; pairs whose labels differ."""
    grades = int(labels.max()) + 1
    keys = np.sort(scores * grades + labels)
    by_score, by_label = (_untied_pairs(np.bincount(codes)) for codes in (scores, labels))
    by_either = _untied_pairs(np.unique(keys, return_counts=True)[1])
    by_both = by_score + by_label - by_either
    return by_both - 2 * _inversions(keys % grades), by_score, by_label


def _untied_pairs(tie_sizes: Int[np.ndarray, " ties"]) -> int:
    return (int(tie_sizes.sum()) ** 2 - int(tie_sizes @ tie_sizes)) // 2


def _inversions(codes: Codes) -> int:
    """The number of i < j with codes[i] > codes[j], in O(n) time for each bit of the codes.

    Two codes are compared at their highest differing bit. A stable partition by each bit in turn
    keeps the codes that share all higher bits together, and in their first order.
    """
    count, codes = 0, codes.astype(np.min_scalar_type(codes.max()))
    for bit in reversed(range(int(codes.max()).bit_length())):
        leading = codes >> bit
        is_high = (leading & 1).astype(bool)
        highs, lows = np.flatnonzero(is_high), np.flatnonzero(~is_high)
        starts = np.append(0, np.flatnonzero(np.diff(leading >> 1)) + 1)
        lows_before = np.searchsorted(lows, starts)
        # Each low code is inverted with the high ones before it, less those before its run.
        count += int(lows.sum()) - len(lows) * (len(lows) - 1) // 2
        count -= int((starts - lows_before) @ np.diff(lows_before, append=len(lows)))
        codes = np.concatenate([codes[lows], codes[highs]])
    return count


def ndcg(
    scores: Values,
    labels: Values,
    *,
    groups: Ids | None = None,
    k: int | None = None,
    if_irrelevant: float | None = None,
) -> Any:
    """The mean over groups of DCG@k / ideal DCG@k, with DCG = Σ (2^label - 1) / log₂(1 + rank).

    Items with tied scores share their mean gain, so the row order does not matter. A group with
    no relevant item is skipped, or counts as `if_irrelevant`: XGBoost and LightGBM count it as 1.
    Under `jit`, input that would otherwise raise gives NaN.
    """
    values, is_group, is_valid = _ndcg_terms(scores, labels, groups, k)
    xp = namespace(values, if_irrelevant)
    if if_irrelevant is not None:
        values = xp.where(xp.isnan(values) & is_group, if_irrelevant, values)
    is_valid &= require(~xp.isnan(values).all(), NO_RELEVANT_ITEM)
    mean = xp.where(is_valid, xp.nanmean(values), np.nan)
    return float(mean) if xp is np else mean


def ndcg_by_group(
    scores: Values, labels: Values, groups: Ids | None, k: int | None
) -> Float[np.ndarray, " groups"]:
    """The terms of `ndcg` for known values, with NaN for a group that has no relevant item."""
    require_known("scores, labels and groups", (scores, labels, groups))
    return _ndcg_terms(scores, labels, groups, k)[0]


def _ndcg_terms(
    scores: Values, labels: Values, groups: Ids | None, k: int | None
) -> tuple[Float[Any, " groups"], Bool[Any, " groups"], Flag]:
    """Each group's NDCG, and which groups exist: traced ids get a place for each item."""
    xp, count = namespace(scores, labels, groups), _count(scores)
    if k is not None:
        require_count("k", k)
    is_valid: Flag = True
    for name, values in (("scores", scores), ("labels", labels)):
        if is_traced(values):
            require_shape(name, array := as_array(values), count, "item")
            is_valid &= require(array == array, f"{name} must not be missing")
    # Known scores become codes on the host, where scores that differ cannot round to a tie.
    scores = as_array(scores) if is_traced(scores) else read_grades(scores, count, "scores")
    if not is_traced(labels):
        read_grades(labels, count)
    grades = namespace(labels).asarray(labels, float)
    is_valid &= require_non_negative("labels", grades)
    ids = np.zeros(count, int) if groups is None else groups
    codes, has_groups = read_traced_codes("groups", ids, count)
    size = count if is_traced(codes) else int(codes.max()) + 1
    scores, grades, codes = map(xp.asarray, (scores, grades, codes))

    def total(ids: Int[Any, " items"], values: Real[Any, " items"], length: int) -> Any:
        return np.bincount(ids, values) if xp is np else xp.bincount(ids, values, length=length)

    # By group, and within it from the highest down.
    by_score, by_grade = (xp.lexsort((by, -codes))[::-1] for by in (scores, grades))
    codes, ordered = codes[by_score], xp.take(scores, by_score)
    sizes = total(codes, xp.ones(count, int), size).astype(int)
    first = (xp.cumsum(sizes) - sizes)[codes]
    rank, top = 1 + xp.arange(count) - first, grades[by_grade][first]
    discount = (rank <= min(k or count, count)) / xp.log2(1 + rank)
    # A group's gains are scaled by its largest, which cancels, so that no grade overflows.
    gains, best = (xp.exp2(grades[by] - top) - xp.exp2(-top) for by in (by_score, by_grade))
    ties = xp.cumsum((rank == 1) | (ordered != xp.roll(ordered, 1))) - 1
    shared = total(ties, gains, count)[ties] / total(ties, xp.ones(count), count)[ties]
    dcg, ideal = (total(codes, each * discount, size) for each in (shared, best))
    return dcg / xp.where(ideal > 0, ideal, np.nan), sizes > 0, is_valid & has_groups


def _count(scores: Values) -> int:
    if (count := as_array(scores).size) == 0:
        raise ValueError("there is no comparable pair: scores is empty")
    return count


def _read(scores: Values, labels: Values, groups: Ids | None) -> tuple[Codes, Codes, Codes]:
    count = _count(scores)
    return (
        read_grades(scores, count, "scores"),
        read_grades(labels, count),
        read_groups(groups, count),
    )
