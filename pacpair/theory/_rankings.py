"""Certificates for a ranker, or for one against a rival, from their scores on held-out items.

With a rival, a loss is (1 + the ranker's - the rival's)/2, which lies in [0, 1] too.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from pacpair._core.checks import require
from pacpair._core.labels import read_grades, read_groups
from pacpair.metrics import (
    NO_RELEVANT_ITEM,
    Codes,
    Ids,
    Values,
    count_pairs,
    item_misrankings,
    ndcg_by_group,
    weighted_misrankings,
)
from pacpair.theory._betting import (
    MANY_PAIRS,
    Blocks,
    Levels,
    matching_bound,
    mean_bound,
    pair_blocks,
)
from pacpair.theory._certificate import Certificate, Difference, difference_of
from pacpair.theory._designs import (
    BOTH_HELD_OUT,
    HELD_OUT,
    LabelledItems,
    cluster_means,
    group_design,
    read_clusters,
    read_labels,
    seeded_by,
)
from pacpair.theory._inequalities import bernstein_bound

Scores = dict[str, Values]  # of one model or two, by the name of the argument

# Guesses at the best stake, for `Strategy`. They change how tight a bound is, not whether it holds.
# An item's mean loss varies less if labels are continuous, and a difference less than its terms.
_ANY_LABELS, _CONTINUOUS, _DIFFERENCE = (2.0, 0.55), (3.5, 0.5), (5.0, 0.9)
_CLUSTERS = (3.5, 0.7)  # a cluster's rows may be copies, or all but independent
_SORTED_ROWS = 2**18  # about how many are sorted to count the pairs between clusters


def certify_ranking(
    scores: Values,
    labels: Values,
    *,
    groups: Ids | None = None,
    clusters: Ids | None = None,
    delta: float = 0.05,
    continuous: bool = False,
    variance_adaptive: bool = False,
    two_sided: bool = False,
) -> Certificate:
    """Bound the misranking rate from held-out items, by betting against each value of it.

    The estimate is `metrics.misranking_rate`, with groups or clusters weighing the same. The
    order of the rows does not matter. `effective_size` is the smaller class for booleans, the most
    comparable pairs that share no item for numbers, the number of groups, or half the clusters.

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
        return _certify_misranking(
            {"scores": scores}, labels, groups, clusters, delta, two_sided, continuous
        )
    if groups is not None or clusters is not None:
        raise ValueError(
            "the variance-adaptive bound is for all pairs, so it takes no groups or clusters"
        )
    require(not two_sided, "the variance-adaptive bound is one-sided; leave it out for two sides")
    errors, _ = item_misrankings(scores, labels)
    design = read_labels(labels, len(errors), None, continuous=continuous, all_pairs=True).design
    item_means = errors / (len(errors) - 1)
    bound = partial(bernstein_bound, item_means)
    return design.given(HELD_OUT).certify_untied(item_means.mean(), bound, delta)


def certify_ndcg(
    scores: Values,
    labels: Values,
    *,
    groups: Ids,
    clusters: Ids | None = None,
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
    return _certify_ndcg({"scores": scores}, labels, groups, clusters, k, delta, two_sided)


def compare_rankings(
    scores_a: Values,
    scores_b: Values,
    labels: Values,
    *,
    groups: Ids | None = None,
    clusters: Ids | None = None,
    delta: float = 0.05,
) -> Difference:
    """Bound A's misranking rate less B's, from both sides.

    It bets on (1 + A's loss - B's)/2 for each pair or group, so what the two models get wrong
    together adds no noise. The designs are those of `certify_ranking`.

    >>> import numpy as np
    >>> labels, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> compare_rankings(labels + noise, labels + noise / 2, labels).better
    'B'
    """
    scores = {"scores_a": scores_a, "scores_b": scores_b}
    return difference_of(
        _certify_misranking(scores, labels, groups, clusters, delta, two_sided=True)
    )


def compare_ndcg(
    scores_a: Values,
    scores_b: Values,
    labels: Values,
    *,
    groups: Ids,
    clusters: Ids | None = None,
    k: int | None = None,
    delta: float = 0.05,
) -> Difference:
    """`compare_rankings` for the error of `certify_ndcg`, so it bounds B's NDCG@k less A's."""
    scores = {"scores_a": scores_a, "scores_b": scores_b}
    return difference_of(_certify_ndcg(scores, labels, groups, clusters, k, delta, two_sided=True))


def _certify_misranking(
    scores: Scores,
    labels: Values,
    groups: Ids | None,
    clusters: Ids | None,
    delta: float,
    two_sided: bool,
    continuous: bool = False,
) -> Certificate:
    count, has_rival = _count(scores), len(scores) == 2
    read = read_labels(labels, count, groups, clusters, continuous=continuous)
    ranks = [read_grades(each, count, name) for name, each in scores.items()]
    design = read.design.given(BOTH_HELD_OUT if has_rival else HELD_OUT)
    if read.groups is not None:
        rates = _combined([group_rates(each, read.grades, read.groups) for each in ranks])
        rates = cluster_means(rates, read.clusters)
        return design.certify(rates.mean(), rates, mean_bound, delta, two_sided)

    blocks, are_clustered = _blocks(ranks, read), read.clusters is not None
    may_tie = are_clustered or design.ties is not None
    guess = _CLUSTERS if are_clustered else _CONTINUOUS if continuous else _ANY_LABELS
    guess = _DIFFERENCE if has_rival else guess

    def bound(losses: Levels, delta: float) -> float:
        return matching_bound(blocks._replace(losses=losses), delta, may_tie=may_tie, guess=guess)

    estimate = _combined([np.asarray(_pooled_rate(each, read)) for each in ranks]).item()
    design = design._replace(size=read.disjoint_pairs)
    return design.certify(estimate, blocks.losses, bound, delta, two_sided)


def _certify_ndcg(
    scores: Scores,
    labels: Values,
    groups: Ids | None,
    clusters: Ids | None,
    k: int | None,
    delta: float,
    two_sided: bool,
) -> Certificate:
    require(groups is not None, "NDCG is certified per query, so groups must name each item's")
    count = _count(scores)
    for name, each in scores.items():
        read_grades(each, count, name)
    gains = [ndcg_by_group(each, labels, groups, k) for each in scores.values()]
    losses = np.clip(1 - _combined(gains), 0, 1)
    require(not np.isnan(losses).all(), NO_RELEVANT_ITEM)
    clusters = read_clusters(clusters, count, read_groups(groups, count))
    error = f"1 - NDCG{'' if k is None else f'@{k}'} on a new group that has a relevant item"
    design = group_design(~np.isnan(losses), clusters, error)
    design = design.given(BOTH_HELD_OUT if len(scores) == 2 else HELD_OUT)
    losses = cluster_means(losses, clusters)
    return design.certify(losses.mean(), losses, mean_bound, delta, two_sided)


def _count(scores: Scores) -> int:
    """The number of items, by the first model's scores."""
    return np.size(next(iter(scores.values())))


def _combined(losses: Sequence[np.ndarray], comparable: np.ndarray | int = 1) -> np.ndarray:
    """One model's losses, or (comparable + the first's - the second's)/2."""
    return losses[0] if len(losses) == 1 else (comparable + losses[0] - losses[1]) / 2


def _blocks(ranks: list[Codes], read: LabelledItems) -> Blocks:
    """The pairs of items or of clusters that `matching_bound` bets on."""
    grades, clusters = read.grades, read.clusters
    units, rng = _canonical_order(grades, ranks, clusters)

    def of_items(first: Codes, second: Codes) -> tuple[np.ndarray, np.ndarray]:
        order = np.sign(grades[first] - grades[second])
        wrong = [(1 - order * np.sign(each[first] - each[second])) / 2 for each in ranks]
        return _combined(wrong) * (order != 0), order != 0

    def of_clusters(first: Codes, second: Codes) -> tuple[np.ndarray, np.ndarray]:
        assert clusters is not None
        wrong, (comparable, *_) = zip(
            *(between(each, grades, clusters, first, second) for each in ranks), strict=True
        )
        return _combined(wrong, comparable), comparable

    if clusters is not None:
        most_pairs = _SORTED_ROWS * len(units) // (2 * len(grades))
        return pair_blocks(rng, of_clusters, units, None, most_pairs)
    if read.has_two_classes:
        is_high = grades[units] == 1
        return pair_blocks(rng, of_items, units[~is_high], units[is_high], MANY_PAIRS)
    return pair_blocks(rng, of_items, units, None, MANY_PAIRS)


def _canonical_order(
    grades: Codes, ranks: Sequence[Codes], clusters: Codes | None
) -> tuple[Int[np.ndarray, " units"], np.random.Generator]:
    """The items, or else the clusters, in an order set by their content, and a generator.

    Neither depends on the order of the rows, on the clusters' names or on which model comes first,
    and reversing a model's scores mirrors its bound.
    """
    count, contents = len(grades), grades.astype(np.int64)
    ranks = [each if each @ (grades - grades.mean()) >= 0 else each.max() - each for each in ranks]
    if len(ranks) > 1:
        ranks = sorted(ranks, key=lambda each: np.sort(contents * count + each).tobytes())
    seen = []
    for each in ranks:
        distinct, contents, sizes = np.unique(
            contents * count + each, return_inverse=True, return_counts=True
        )
        seen += [distinct, sizes]
    rng = seeded_by(*seen)
    if clusters is not None:  # a sum of random tags does not depend on the order of its terms
        contents = np.bincount(clusters, rng.integers(2**24, size=count)[contents])
    return np.argsort(contents), rng


def _pooled_rate(ranks: Codes, read: LabelledItems) -> float:
    if read.clusters is not None:
        wrong, comparable = against_others(ranks, read.grades, read.clusters).sum(axis=1)
        return wrong / comparable
    # `metrics.misranking_rate`, which is faster to count in total than for each item.
    right_less_wrong, _, comparable = count_pairs(ranks, read.grades)
    return (comparable - right_less_wrong) / (2 * comparable)


def group_rates(ranks: Codes, grades: Codes, groups: Codes) -> Float[np.ndarray, " groups"]:
    """The misranking rate of each group; NaN if it has no comparable pair."""
    # Counting takes a pass per bit of the grades, so they are numbered within their group.
    keys, cells = np.unique(groups * len(grades) + grades, return_inverse=True)
    grades = cells - np.searchsorted(keys, np.arange(groups.max() + 1) * len(grades))[groups]
    errors, pairs = (np.bincount(groups, n) for n in item_misrankings(ranks, grades, groups=groups))
    return errors / np.where(pairs > 0, pairs, np.nan)


def against_others(ranks: Codes, grades: Codes, clusters: Codes) -> Float[np.ndarray, "2 clusters"]:
    """Σ_j e_ij and Σ_j a_ij for each cluster i, over the other clusters j.

    Of the pairs between the rows of i and those of j, a_ij is the share that are comparable, and
    e_ij the share that are misranked.
    """
    weights = 1 / np.bincount(clusters)[clusters]
    everyone, own = (
        weighted_misrankings(ranks, grades, groups, weights) for groups in (0 * clusters, clusters)
    )
    return np.array([np.bincount(clusters, weights * each) for each in everyone - own]).clip(0)


def between(
    ranks: Codes, grades: Codes, clusters: Codes, first: np.ndarray, second: np.ndarray
) -> Float[np.ndarray, "2 ..."]:
    """e_ij and a_ij, for the clusters i in `first` and j in `second`, which are broadcast.

    Each pair of clusters becomes a group of rows, whose pairs are counted by sorting.
    """
    first, second = np.broadcast_arrays(first, second)
    sides, sizes = np.concatenate([first.ravel(), second.ravel()]), np.bincount(clusters)
    side = np.arange(len(sides)).repeat(sizes[sides])
    within = np.arange(len(side)) - np.searchsorted(side, side)
    rows = np.argsort(clusters)[(np.cumsum(sizes) - sizes)[sides[side]] + within]
    is_second, pair = np.divmod(side, first.size)
    counts = weighted_misrankings(ranks[rows], grades[rows], pair, 1.0 * is_second)
    totals = np.array([np.bincount(pair, each * (1 - is_second)) for each in counts])
    return totals.reshape(2, *first.shape) / (sizes[first] * sizes[second])
