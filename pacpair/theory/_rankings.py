"""The losses of one ranker, or of one against a rival, under the design of the labels.

With a rival, a loss is (1 + the ranker's - the rival's)/2, which lies in [0, 1] too.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from pacpair._core.checks import require
from pacpair._core.labels import read_grades, read_groups
from pacpair.metrics import count_pairs, item_misrankings, ndcg_by_group
from pacpair.theory._betting import Levels, mean_bound
from pacpair.theory._certificate import Certificate
from pacpair.theory._clusters import against_others, between, cluster_means, read_clusters
from pacpair.theory._designs import (
    BOTH_HELD_OUT,
    HELD_OUT,
    Codes,
    Labels,
    Values,
    group_design,
    read_labels,
)
from pacpair.theory._matchings import MANY_PAIRS, Blocks, matching_bound, pair_blocks
from pacpair.theory._shuffles import canonical_order

# Guesses at the best stake, for `Strategy`. They change how tight a bound is, not whether it holds.
# An item's mean loss varies less if labels are continuous, and a difference less than its terms.
_ANY_LABELS, _CONTINUOUS, _DIFFERENCE = (2.0, 0.55), (3.5, 0.5), (5.0, 0.9)
_CLUSTERS = (3.5, 0.7)  # a cluster's rows may be copies, or all but independent
_SORTED_ROWS = 2**18  # about how many are sorted to count the pairs between clusters


def certify_misranking(
    scores: Values,
    rival: Values | None,
    labels: Values,
    groups: Any,
    clusters: Any,
    delta: float,
    two_sided: bool,
    continuous: bool = False,
) -> Certificate:
    count = np.size(scores)
    read = read_labels(labels, count, groups, clusters, continuous=continuous)
    ranks = [read_grades(each, count, name) for name, each in _named(scores, rival).items()]
    design = read.design.given(HELD_OUT if rival is None else BOTH_HELD_OUT)
    if read.groups is not None:
        rates = _combined([group_rates(each, read.grades, read.groups) for each in ranks])
        rates = cluster_means(rates, read.clusters)
        return design.bounded(rates.mean(), rates, mean_bound, delta, two_sided)

    blocks, are_clustered = _blocks(ranks, read), read.clusters is not None
    may_tie = are_clustered or design.ties is not None
    guess = _CLUSTERS if are_clustered else _CONTINUOUS if continuous else _ANY_LABELS
    guess = guess if rival is None else _DIFFERENCE

    def bound(losses: Levels, delta: float) -> float:
        return matching_bound(blocks._replace(losses=losses), delta, may_tie=may_tie, guess=guess)

    estimate = _combined([_pooled_rate(each, read) for each in ranks])
    design = design._replace(size=read.disjoint_pairs)
    return design.bounded(estimate, blocks.losses, bound, delta, two_sided)


def _blocks(ranks: list[Codes], read: Labels) -> Blocks:
    grades, clusters = read.grades, read.clusters
    units, rng = canonical_order(grades, ranks, clusters)

    def of_items(first: Codes, second: Codes) -> tuple[np.ndarray, np.ndarray]:
        order = np.sign(grades[first] - grades[second])
        wrong = [(1 - order * np.sign(each[first] - each[second])) / 2 for each in ranks]
        return _combined(wrong) * (order != 0), order != 0

    def of_clusters(first: Codes, second: Codes) -> tuple[np.ndarray, np.ndarray]:
        assert clusters is not None
        wrong, (comparable, *_) = zip(
            *(between(each, grades, clusters, first, second) for each in ranks), strict=True
        )
        return _combined([*wrong], comparable), comparable

    if clusters is not None:
        most_pairs = _SORTED_ROWS * len(units) // (2 * len(grades))
        return pair_blocks(rng, of_clusters, units, None, most_pairs)
    if read.has_two_classes:
        is_high = grades[units] == 1
        return pair_blocks(rng, of_items, units[~is_high], units[is_high], MANY_PAIRS)
    return pair_blocks(rng, of_items, units, None, MANY_PAIRS)


def certify_ndcg_loss(
    scores: Values,
    rival: Values | None,
    labels: Values,
    groups: Any,
    clusters: Any,
    k: int | None,
    delta: float,
    two_sided: bool,
) -> Certificate:
    require(groups is not None, "NDCG is certified per query, so groups must name each item's")
    count = np.size(scores)
    for name, each in _named(scores, rival).items():
        read_grades(each, count, name)
    gains = [ndcg_by_group(each, labels, groups, k) for each in _named(scores, rival).values()]
    losses = np.clip(1 - _combined(gains), 0, 1)
    require(not np.isnan(losses).all(), "no group has a relevant item: every label is zero")
    clusters = read_clusters(clusters, count, read_groups(groups, count))
    error = f"1 - NDCG{'' if k is None else f'@{k}'} on a new group that has a relevant item"
    design = group_design(~np.isnan(losses), clusters, error)
    design = design.given(HELD_OUT if rival is None else BOTH_HELD_OUT)
    losses = cluster_means(losses, clusters)
    return design.bounded(losses.mean(), losses, mean_bound, delta, two_sided)


def group_rates(ranks: Codes, grades: Codes, groups: Codes) -> Float[np.ndarray, " groups"]:
    """The misranking rate of each group; NaN if it has no comparable pair."""
    # Counting takes a pass per bit of the grades, so they are numbered within their group.
    keys, cells = np.unique(groups * len(grades) + grades, return_inverse=True)
    grades = cells - np.searchsorted(keys, np.arange(groups.max() + 1) * len(grades))[groups]
    errors, pairs = (np.bincount(groups, n) for n in item_misrankings(ranks, grades, groups=groups))
    return errors / np.where(pairs > 0, pairs, np.nan)


def _pooled_rate(ranks: Codes, read: Labels) -> float:
    if read.clusters is not None:
        wrong, comparable = against_others(ranks, read.grades, read.clusters).sum(axis=1)
        return wrong / comparable
    # `metrics.misranking_rate`, which is faster to count in total than for each item.
    right_less_wrong, _, comparable = count_pairs(ranks, read.grades)
    return (comparable - right_less_wrong) / (2 * comparable)


def _named(scores: Values, rival: Values | None) -> dict[str, Values]:
    return {"scores": scores} if rival is None else {"scores_a": scores, "scores_b": rival}


def _combined(losses: list[Any], comparable: Any = 1) -> Any:
    return losses[0] if len(losses) == 1 else (comparable + losses[0] - losses[1]) / 2
