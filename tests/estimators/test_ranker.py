import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.special import expit
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pacpair import metrics, theory
from pacpair.estimators import PairwiseRanker, ndcg_scorer

W = np.array([2.0, -1.0, 0.5, 0.0])


def rows(count=600, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 4))
    return x, x @ W


def fitted(*data, sample_weight=None, **settings):
    return PairwiseRanker(random_state=0, **settings).fit(*data, sample_weight=sample_weight)


def queries(count=600, seed=0):
    """Unsorted text ids. Across queries the first feature misleads."""
    x, score = rows(count, seed)
    number = np.random.default_rng(seed).integers(40, size=count)
    x[:, 0] += 5 * number
    return x, score - 20 * number, np.char.add("q", number.astype(str))


@pytest.mark.parametrize(
    "label", [lambda s: s > 0, np.sign, lambda s: np.round(20 * s) + 500, lambda s: np.exp(s)]
)
def test_any_ordered_label_recovers_the_weights_in_raw_units(label):
    x, score = rows()
    units = np.array([1e-6, 1, 1e6, 1])
    weights = fitted(x * units + 7 * units, label(score)).coef_ * units
    assert weights @ W / np.linalg.norm(weights) / np.linalg.norm(W) > 0.995


def test_score_is_the_weighted_auc():
    x, score = rows()
    ranker, y = fitted(x, score > 0), x[:, 0] > 0
    weights = np.random.default_rng(1).random(len(y))
    expected = roc_auc_score(y, ranker.predict(x), sample_weight=weights)
    assert ranker.score(x, y, weights) == pytest.approx(expected)


def test_flipped_labels_are_suspected_in_the_callers_order():
    x, score = rows()
    is_bad = np.random.default_rng(1).random(len(x)) < 0.15
    assert roc_auc_score(is_bad, fitted(x, (score > 0) ^ is_bad).suspicion_) > 0.97


def test_wrong_grades_are_suspected_within_queries():
    x, y, qid = queries()
    is_bad = np.arange(len(y)) % 20 == 0
    y[is_bad] += np.where(rows()[1][is_bad] > 0, -8, 8)
    assert roc_auc_score(is_bad, fitted(x, y, qid).suspicion_) > 0.9


def test_q_and_robust_scaling_each_resist_outliers():
    x, score = rows()
    y = score > 0
    x[:60], y[:60] = x[:60] * [6, 1, 1, 1], ~y[:60]
    test, truth = rows(seed=1)
    plain = fitted(x, y, nu=np.inf, robust=False).score(test, truth > 0)
    tilted = fitted(x, y, robust=False)
    assert np.isfinite(tilted.nu_)
    assert tilted.score(test, truth > 0) > plain + 0.03
    assert fitted(x, y, nu=np.inf).score(test, truth > 0) > plain + 0.03


def test_only_rows_of_one_query_are_compared():
    ranker = fitted(*queries())
    x, y, qid = queries(seed=1)
    assert ranker.score(x, y, qid=qid) > 0.97
    assert ranker.score(x, y, qid=np.zeros(len(y))) < 0.5
    with pytest.raises(ValueError, match="fitted with qid"):
        ranker.score(x, y)


def test_queries_without_a_pair_are_skipped():
    x, score = rows()
    qid = np.where(np.arange(600) < 100, np.arange(600), 100 + np.arange(600) % 10)
    y = np.where(qid == 100, 0, score)
    ranker = fitted(x, y, qid)
    assert ranker.score(x, y, qid=qid) > 0.97
    assert np.isfinite(ranker.suspicion_).all()


def test_qid_is_routed_to_fit_and_to_scorers():
    x, y, qid = queries()
    grades = pd.Series(y).groupby(qid).rank().to_numpy() // 4
    pipeline = make_pipeline(StandardScaler(), PairwiseRanker(random_state=0))
    options = {"cv": GroupKFold(2), "params": {"qid": qid, "groups": qid}, "error_score": "raise"}
    with config_context(enable_metadata_routing=True):
        assert cross_val_score(pipeline[-1], x, grades, **options).min() > 0.95
        if sklearn.__version__.startswith("1.6."):  # its default scorer ignores a Pipeline's routes
            with pytest.raises(ValueError, match="score got none"):
                cross_val_score(pipeline, x, grades, **options)
        else:
            assert cross_val_score(pipeline, x, grades, **options).min() > 0.95
        assert cross_val_score(pipeline, x, grades, scoring=ndcg_scorer(5), **options).min() > 0.95
    ranker = fitted(x, grades, qid)
    with config_context(enable_metadata_routing=True):
        found = ndcg_scorer(3)(ranker, -x, grades, qid=qid)
    assert found == metrics.ndcg(ranker.predict(-x), grades, groups=qid, k=3)


def test_frames_and_sparse_matrices_equal_arrays():
    x, score = rows()
    x[abs(x) < 0.7] = 0
    expected = fitted(x, score).predict(x)
    frame = pd.DataFrame(x, index=np.arange(600)[::-1], columns=list("abcd"))
    for given in (frame, sparse.csc_matrix(x), sparse.coo_array(x)):
        found = fitted(given, pd.Series(score, frame.index)).predict(given)
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_wide_sparse_features_are_never_made_dense():
    rng = np.random.default_rng(0)
    noise = sparse.random_array((4000, 30_000), density=2e-4, random_state=rng)
    x, score = rows(4000)
    x = sparse.hstack([x, noise], format="csr")
    tracemalloc.start()
    ranker = fitted(x[:3000], score[:3000] > 0, nu=1.0, penalty=0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 30_000 * 4 / 4
    assert ranker.score(x[3000:], score[3000:] > 0) > 0.97
    with pytest.raises(ValueError, match="must be dense"):
        fitted(x, score, attack_radius=0.1)


@pytest.mark.slow
def test_an_mlp_learns_what_a_line_cannot():
    (x, _), (test, _) = rows(), rows(seed=1)
    ranker = fitted(x, x[:, 0] * x[:, 1] > 0, hidden_layer_sizes=(32,))
    assert ranker.score(test, test[:, 0] * test[:, 1] > 0) > 0.95
    assert not hasattr(ranker, "coef_")


def test_adversarial_training_lowers_the_worst_case_loss():
    x, score = rows()
    y, radius = score > 0, 1.0

    def worst_case(attack_radius):
        ranker = fitted(x, y, nu=np.inf, penalty=1e-3, attack_radius=attack_radius)
        scores = ranker.predict(x)
        margins = scores[y, None] - scores[~y] - radius * np.linalg.norm(ranker.coefs_[0])
        return np.logaddexp(0, -margins).mean()

    assert worst_case(radius) < 0.8 * worst_case(0)


@pytest.mark.parametrize("hidden", [(), pytest.param("network", marks=pytest.mark.slow)])
def test_two_labels_get_their_true_chances(hidden):
    x, score = rows(6000)
    chances = expit(score - 2)
    y = np.where(np.random.default_rng(1).random(6000) < chances, 5, 2)
    ranker = fitted(x[:3000], y[:3000], hidden_layer_sizes=hidden)
    found = ranker.predict_proba(x[3000:])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    # No link can mend an error in the scores, so compare with the one that knows the true chances.
    scores, truth = ranker.predict(x[3000:])[:, None], chances[3000:]
    best = LogisticRegression(C=1e6).fit(
        np.vstack([scores, scores]), np.repeat([1, 0], 3000), np.hstack([truth, 1 - truth])
    )
    assert abs(found - best.predict_proba(scores)).mean() < 0.015
    trees = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    peer = trees.fit(x[:3000], y[:3000]).predict_proba(x[3000:])
    assert abs(found[:, 1] - truth).mean() < (abs(peer[:, 1] - truth).mean() if hidden else 0.015)
    assert not hasattr(fitted(x[:100], score[:100]), "predict_proba")


def test_chances_stay_modest_where_the_model_memorises():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 200)), rng.integers(2, size=300)
    ranker = fitted(x[:100], y[:100], penalty=1e-3, nu=np.inf)
    assert ranker.score(x[:100], y[:100]) == 1
    assert log_loss(y[100:], ranker.predict_proba(x[100:])) < 0.75


def test_the_linear_fit_is_logistic_regression_on_all_pairs():
    x, score = rows(60)
    y = np.digitize(score + np.random.default_rng(1).logistic(size=60), [-1, 1])
    ranker = fitted(x, y, nu=np.inf, penalty=0.01, robust=False)
    higher, lower = np.nonzero(y[:, None] > y)
    gaps = (x[higher] - x[lower]) / ranker.scale_
    peer = LogisticRegression(C=50 / len(gaps), fit_intercept=False, tol=1e-10)
    peer.fit(np.vstack([gaps, -gaps]), np.repeat([1, 0], len(gaps)))
    np.testing.assert_allclose(ranker.coefs_[0].T, peer.coef_, atol=1e-5)


def test_a_q_that_has_not_settled_is_reported():
    x, score = rows()
    with pytest.warns(ConvergenceWarning, match="not converged"):
        fitted(x, (score > 0) ^ (np.arange(600) < 100), nu=1.0, penalty=0.01, epochs=2)


def test_an_absurd_value_spoils_nothing():
    x, score = rows()
    x[0, 3] = 1e200
    test, truth = rows(seed=1)
    assert fitted(x, score > 0).score(test, truth > 0) > 0.99


def test_trusted_pairs_are_the_extremes_of_all_pairs():
    ranker = fitted(*rows())
    x, y = rows(30, seed=1)[0], np.arange(30)
    scores = ranker.predict(x)
    order = sorted(
        ((j, i) for i, j in combinations(y, 2)), key=lambda p: scores[p[0]] - scores[p[1]]
    )
    worst, best = ranker.least_trusted(x, y, 3), ranker.most_trusted(x, y, 1)
    assert list(zip(worst["first"], worst["second"], strict=True)) == order[:3]
    assert (best["first"][0], best["second"][0]) == order[-1]


def test_certify_picks_the_design():
    ranker, (x, score) = fitted(*rows()), rows(400, seed=1)
    assert ranker.certify(x, score).effective_size == 200
    assert ranker.certify(x, score > 2).effective_size == np.sum(score > 2)
    assert ranker.certify(x, score, 0.01) == theory.certify_ranking(
        ranker.predict(x), score, delta=0.01
    )
    ranker, (x, y, qid) = fitted(*queries()), queries(seed=1)
    assert ranker.certify(x, y, qid=qid).effective_size == 40
    with pytest.raises(ValueError, match="needs qid"):
        ranker.certify(x, y)


def test_certify_refuses_training_rows_in_any_guise():
    x, y = rows()
    ranker, mixed = fitted(x, y), np.vstack([x[:30], rows(570, seed=1)[0]])
    for given in (x, x[::-1].astype(np.float32), sparse.csr_array(x), x[:50], mixed):
        with pytest.raises(ValueError, match="held-out"):
            ranker.certify(given, y[: given.shape[0]])


def test_certify_accepts_discrete_rows_that_repeat_by_chance():
    x, new = (rows(seed=seed)[0].round() for seed in (0, 1))
    assert fitted(x, x @ W).certify(new, new @ W).bound < 0.1


@pytest.mark.parametrize(
    ("y", "qid", "message"),
    [
        ([1, 1, 1, 1], None, "no comparable pair"),
        ([1, 1, 0, 0], [0, 0, 1, 1], "no comparable pair"),
        (["a", "b", "a", "b"], None, "labels must be numbers"),
        ([1, 0, 1, 0], [0, 0, 1], "one value per item"),
    ],
)
def test_unusable_labels_are_named(y, qid, message):
    with pytest.raises(ValueError, match=message):
        fitted(rows(4)[0], y, qid)
