"""Clusters in place of items, against brute force; and bounds that count every row."""

import itertools

import numpy as np
import pytest
from scipy import stats

from pacpair import theory
from pacpair.theory._rankings import between


def clustered(count=12, seed=0):
    rng = np.random.default_rng(seed)
    clusters = rng.permutation(np.arange(count).repeat(rng.integers(1, 9, count)))
    labels = rng.integers(3, size=len(clusters))
    a, b = np.round(
        labels + rng.normal(size=(2, count))[:, clusters] + rng.normal(size=len(labels))
    )
    return a, b, labels, clusters


def shares(scores, labels, first, second):
    """Of the pairs between two sets of rows, those that are wrong and those that compare."""
    order = np.sign(labels[first, None] - labels[second])
    wrong = (abs(order) - order * np.sign(scores[first, None] - scores[second])) / 2
    return wrong.mean(), abs(order).mean()


def test_the_shares_between_clusters_are_those_of_their_rows():
    scores, _, labels, clusters = clustered()
    ranks = np.unique(scores, return_inverse=True)[1]
    first, second = np.arange(5)[:, None], np.arange(5, 12)
    expected = [
        [shares(scores, labels, clusters == i, clusters == j) for j in second] for i in first
    ]
    found = between(ranks, labels, clusters, first, second)
    np.testing.assert_allclose(found, np.moveaxis(expected, -1, 0), atol=1e-12)


def test_the_estimate_is_between_clusters_that_weigh_the_same():
    a, b, labels, clusters = clustered()

    def rate(scores):
        pairs = itertools.combinations(range(12), 2)
        sums = np.sum([shares(scores, labels, clusters == i, clusters == j) for i, j in pairs], 0)
        return sums[0] / sums[1]

    found = theory.certify_ranking(a, labels, clusters=clusters)
    assert (found.estimate, found.effective_size) == (pytest.approx(rate(a)), 6)
    assert theory.asymptotic_interval(a, labels, clusters=clusters)[0] == pytest.approx(rate(a))
    difference = theory.compare_rankings(a, b, labels, clusters=clusters)
    assert difference.estimate == pytest.approx(rate(a) - rate(b))


@pytest.mark.parametrize("kind", [bool, int])
def test_copies_of_each_row_add_nothing_and_clusters_of_one_cost_nothing(kind):
    rng, rows = np.random.default_rng(0), np.arange(300)
    labels = (rng.random(300) < 0.4).astype(kind)
    scores = labels + rng.normal(size=300)
    alone = theory.certify_ranking(scores, labels)
    assert theory.certify_ranking(scores, labels, clusters=rows) == alone
    copies = rows.repeat(rng.integers(1, 9, 300))
    found = theory.certify_ranking(scores[copies], labels[copies], clusters=copies)
    assert found.estimate == pytest.approx(alone.estimate)
    assert found.bound == pytest.approx(alone.bound, abs=0.01)


def test_all_of_a_clusters_rows_tighten_the_bound():
    rng, clusters = np.random.default_rng(0), np.arange(4000) // 10
    labels = rng.integers(2, size=4000)
    scores = labels + rng.normal(size=4000)
    whole = theory.certify_ranking(scores, labels, clusters=clusters)
    single = theory.certify_ranking(scores[::10], labels[::10])
    assert whole.bound - whole.estimate < 0.7 * (single.bound - single.estimate)


def test_the_queries_of_a_cluster_count_as_one():
    rng, groups = np.random.default_rng(0), np.arange(600) // 3
    labels, users = np.tile([0, 0, 1], 200), rng.integers(30, size=200)
    scores = (labels + rng.normal(size=600)).reshape(-1, 3)
    losses = (scores[:, :2] > scores[:, 2:]).mean(axis=1)
    design = {"groups": groups, "clusters": users[groups], "two_sided": True}
    expected = theory.certify_mean(losses, clusters=users)
    assert theory.certify_ranking(scores.ravel(), labels, **design)[:4] == pytest.approx(
        expected[:4]
    )
    expected = theory.certify_mean(losses > 0, clusters=users)
    assert theory.certify_ndcg(scores.ravel(), labels, k=1, **design)[:4] == pytest.approx(
        expected[:4]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clusters": [0, 0, 0, 0]}, "every item is in the same one"),
        ({"clusters": [0, 1, 0, 1], "groups": [0, 0, 1, 1]}, "within one cluster"),
        ({"clusters": [0, 1, None, 1]}, "clusters must not be missing"),
        ({"clusters": [0, 1]}, "one value per item"),
        ({"clusters": [0, 0, 1, 1], "variance_adaptive": True}, "no groups or clusters"),
    ],
)
def test_bad_clusters_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        theory.certify_ranking([1, 2, 3, 4], [0, 1, 0, 1], **settings)


@pytest.mark.parametrize("has_clusters", [False, True])
def test_the_order_of_the_rows_and_the_names_of_the_clusters_do_not_matter(has_clusters):
    a, b, labels, clusters = clustered(31)

    def bounds(rows, names):
        design = {"clusters": names[rows] if has_clusters else None}
        difference = theory.compare_rankings(a[rows], b[rows], labels[rows], **design)
        return *theory.certify_ranking(a[rows], labels[rows], **design)[:2], *difference[:3]

    expected = bounds(np.arange(len(a)), clusters)
    for rows in (np.argsort(a), np.argsort(labels), np.argsort(clusters)[::-1]):
        assert bounds(rows, -clusters) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("kind", [bool, int])
@pytest.mark.parametrize("count", [257, 393, 515])
def test_one_bad_row_of_a_sorted_file_raises_the_bound(count, kind):
    labels, scores = (np.arange(2 * count) >= count).astype(kind), np.arange(2.0 * count)
    perfect = theory.certify_ranking(scores, labels).bound
    for row, score in ((count, -1), (count - 1, 2 * count)):
        spoiled = np.where(np.arange(2 * count) == row, score, scores)
        assert theory.certify_ranking(spoiled, labels).bound > perfect + 1 / count


@pytest.mark.parametrize("count", [5, 24])
def test_comparisons_that_are_sorted_by_loss_are_covered_over_all_samples(count):
    """The coins that settle equal scores are fixed, so they may do nothing for a sorted file."""
    samples = [(count - h - w, h, w) for h in range(count + 1) for w in range(count + 1 - h)]
    losses = [np.repeat([0, 0.5, 1], sample) for sample in samples]
    bounds = np.array(
        [min(theory.certify_comparisons(s).bound for s in (e, e[::-1])) for e in losses]
    )
    for tied, wrong in itertools.product([0.01, 0.1, 0.3, 0.6], np.linspace(0, 0.39, 40)):
        chances = stats.multinomial.pmf(samples, count, [1 - tied - wrong, tied, wrong])
        assert chances[bounds < tied / 2 + wrong].sum() <= 0.05
