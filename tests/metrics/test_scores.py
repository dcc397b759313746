import jax
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import ndcg_score, roc_auc_score

from pacpair import metrics

rows = st.lists(
    st.tuples(st.integers(0, 4), st.integers(0, 5), st.sampled_from("abc")), min_size=2, max_size=25
)


def columns(items):
    return map(np.array, zip(*items, strict=True))


@given(rows)
def test_misranking_matches_brute_force(items):
    scores, labels, groups = columns(items)
    comparable = np.equal.outer(groups, groups) & np.not_equal.outer(labels, labels)
    agreement = np.sign(np.subtract.outer(scores, scores) * np.subtract.outer(labels, labels))
    wrong = comparable * (1 - agreement) / 2
    errors, counts = metrics.item_misrankings(scores, labels, groups=groups)
    assert errors.tolist() == wrong.sum(axis=1).tolist()
    assert counts.tolist() == comparable.sum(axis=1).tolist()

    assume(comparable.any())
    pooled = metrics.misranking_rate(scores, labels, groups=groups)
    assert pooled == pytest.approx(wrong.sum() / comparable.sum())
    masks = [groups == name for name in "abc" if comparable[groups == name].any()]
    by_group = np.mean([wrong[mask].sum() / comparable[mask].sum() for mask in masks])
    equal = metrics.misranking_rate(scores, labels, groups=groups, equal="groups")
    assert equal == pytest.approx(by_group)


@given(rows)
def test_a_whole_weight_is_a_repeated_row(items):
    scores, labels, groups = columns(items)
    weights = np.arange(len(items)) % 3
    repeated = [np.repeat(column, weights) for column in (scores, labels, groups)]
    assume(metrics.item_misrankings(*repeated[:2], groups=repeated[2])[1].any())
    expected = metrics.misranking_rate(*repeated[:2], groups=repeated[2])
    weighted = metrics.misranking_rate(scores, labels, groups=groups, weights=weights)
    assert weighted == pytest.approx(expected)


@given(rows)
def test_kendall_tau_matches_brute_force(items):
    scores, labels, _ = columns(items)
    assume(np.ptp(labels))
    a, b = (np.sign(np.subtract.outer(values, values)) for values in (scores, labels))
    expected = np.sum(a * b) / np.sqrt(max(np.sum(a * a), 1) * np.sum(b * b))
    assert metrics.kendall_tau(scores, labels) == pytest.approx(expected)


@pytest.mark.parametrize("grades", [2, 7, 256, 257, 100_000])
def test_kendall_tau_matches_scipy_for_few_and_many_grades(grades):
    rng = np.random.default_rng(grades)
    labels = rng.integers(grades, size=5000)
    scores = np.round(labels / grades + rng.normal(size=5000), 2)
    expected = stats.kendalltau(scores, labels).statistic
    assert metrics.kendall_tau(scores, labels) == pytest.approx(expected, abs=1e-12)


@given(rows, st.sampled_from([1, 3, None]))
def test_ndcg_matches_scikit_learn(items, k):
    scores, labels, groups = columns(items)
    values = []
    for mask in (groups == name for name in set(groups)):
        if labels[mask].any():  # scikit-learn wants two items, so one that cannot matter is added
            gains, ranks = np.append(2.0 ** labels[mask] - 1, 0), np.append(scores[mask], -1)
            values.append(ndcg_score([gains], [ranks], k=k))
    assume(values)
    assert metrics.ndcg(scores, labels, groups=groups, k=k) == pytest.approx(np.mean(values))


def test_ndcg_of_a_group_with_no_relevant_item():
    scores, labels, groups = [2, 1, 2, 1], [0, 1, 0, 0], list("aabb")
    alone = 1 / np.log2(3)
    assert metrics.ndcg(scores, labels, groups=groups) == pytest.approx(alone)
    counted = metrics.ndcg(scores, labels, groups=groups, if_irrelevant=1)
    assert counted == pytest.approx((alone + 1) / 2)


@pytest.mark.parametrize("if_irrelevant", [None, 1])
def test_ndcg_under_jit_and_vmap(if_irrelevant):
    rng = np.random.default_rng(0)
    scores, labels = rng.integers(4, size=(2, 8, 30)) * 1.0
    groups, labels[0, 0] = 7 * rng.integers(6, size=(8, 30)), 5000
    labels[groups == 0] = 0
    scores[-1, 0], labels[-2, 0] = np.nan, -1

    def ndcg(scores, labels, groups):
        return metrics.ndcg(scores, labels, groups=groups, k=3, if_irrelevant=if_irrelevant)

    found = jax.jit(jax.vmap(ndcg))(scores, labels, groups)
    expected = list(map(ndcg, scores[:-2], labels, groups))
    np.testing.assert_allclose(found, [*expected, np.nan, np.nan], 1e-5)
    names = [str(group) for group in groups[1]]
    found = jax.jit(lambda scores: ndcg(scores, labels[1], names))(scores[1].astype(np.uint8))
    assert found == pytest.approx(expected[1])


def test_ndcg_takes_grades_whose_gain_overflows():
    assert metrics.ndcg([1, 2], [5000, 0]) == pytest.approx(1 / np.log2(3))


@pytest.mark.parametrize("levels", [1, 5, 10**6])
@pytest.mark.parametrize("max_fpr", [0.07, 0.5, 1])
def test_areas_match_scikit_learn(levels, max_fpr):
    rng = np.random.default_rng(levels)
    labels, used = rng.choice([-1, 1], 200), rng.random(200) < 0.8
    scores = np.floor(levels * (rng.random(200) + (labels > 0) / 2) / 1.5)
    rescaled = roc_auc_score(labels[used], scores[used], max_fpr=max_fpr)
    chance = max_fpr / 2
    expected = chance + (2 * rescaled - 1) * (1 - chance)  # undoes McClish's rescaling
    for area in (metrics.partial_auc, jax.jit(metrics.partial_auc)):
        assert area(scores, labels, max_fpr, where=used) == pytest.approx(expected, abs=1e-6)


def test_traced_unsigned_scores_keep_their_order():
    assert jax.jit(metrics.auc)(np.uint8([0, 0, 1, 2]), np.array([0, 0, 1, 1])) == 1


def test_large_data_does_not_overflow_or_round():
    rng = np.random.default_rng(0)
    labels = rng.random(200_000) < 0.5
    scores = 1 + 1e-9 * (labels + rng.normal(size=len(labels)))  # all tied in float32
    expected = roc_auc_score(labels, scores)
    found = metrics.auc(scores, labels)
    assert isinstance(found, jax.Array)  # as programs written for 0.1.0 expect
    assert found == pytest.approx(expected, abs=1e-6)
    assert metrics.misranking_rate(scores, labels) == pytest.approx(1 - expected, abs=1e-12)


@pytest.mark.parametrize(
    "metric", [metrics.auc, metrics.misranking_rate, metrics.kendall_tau, metrics.ndcg]
)
@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([1, 2], [0, 0], "no comparable pair|no group has a relevant"),
        ([], [], "no comparable pair"),
        ([1, np.nan], [0, 1], "scores must not be"),
        (["9", "10"], [0, 1], "scores must be numbers"),
        (np.array(["9", "10"], object), [0, 1], "scores must be numbers"),
        ([1, 2, 3], [0, 1], "labels must hold one value per item"),
    ],
)
def test_bad_input_names_its_cause(metric, scores, labels, message):
    with pytest.raises(ValueError, match=message):
        metric(scores, labels)


def test_auc_of_three_labels_is_an_error_or_nan():
    with pytest.raises(ValueError, match="two values"):
        metrics.auc([1, 2, 3], [0, 1, 2])
    assert np.isnan(jax.jit(metrics.auc)(np.arange(3), np.arange(3)))
