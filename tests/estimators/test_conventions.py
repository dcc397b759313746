"""scikit-learn's searches and scorers give the right number, or an error that names the fix."""

import pickle

import numpy as np
import pytest
import sklearn
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pacpair import metrics
from pacpair.estimators import (
    Leaderboard,
    OnlineRanker,
    PairwiseRanker,
    PreferenceModel,
    ndcg_scorer,
)
from tests.estimators.test_contract import data_for

X, Y = data_for(PairwiseRanker)
QID = np.arange(len(Y)) % 30


def test_ndcg_scorer_never_pools_the_queries_of_a_fit():
    pipeline = make_pipeline(StandardScaler(), PairwiseRanker(random_state=0))
    scorer, noisy = pickle.loads(pickle.dumps(ndcg_scorer(3))), np.roll(Y, 1) | Y
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_val_score(
            pipeline, X, Y, params={"pairwiseranker__qid": QID}, scoring=scorer, error_score="raise"
        )

    params, cv = {"qid": QID, "groups": QID}, GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(
            pipeline,
            X,
            noisy,
            cv=cv,
            params=params,
            scoring={"ndcg": scorer},
            return_estimator=True,
        )
    held = next(cv.split(X, Y, QID))[1]
    scores = found["estimator"][0].predict(X[held])
    assert found["test_ndcg"][0] == metrics.ndcg(scores, noisy[held], groups=QID[held], k=3)
    assert scorer(pipeline.fit(X, Y), X, Y) == metrics.ndcg(pipeline.predict(X), Y, k=3)


@pytest.mark.parametrize("kind", [PreferenceModel, Leaderboard])
def test_predictions_keep_the_coding_of_the_labels(kind):
    x, y = data_for(kind)
    plain, signed = (kind(random_state=0).fit(x, labels) for labels in (y, 2 * y - 1))
    assert signed.classes_.tolist() == [-1, 1]
    assert accuracy_score(2 * y - 1, signed.predict(x)) == accuracy_score(y, plain.predict(x)) > 0.8
    assert sklearn.metrics.get_scorer("neg_log_loss")(signed, x, 2 * y - 1) == pytest.approx(
        -log_loss(y, plain.predict_proba(x))
    )
    assert signed.fit(x, y).classes_.tolist() == [0, 1]


@pytest.mark.parametrize("kind", [PairwiseRanker, OnlineRanker])
def test_roc_auc_scores_a_ranker_and_sorted_folds_are_explained(kind):
    kept, held = next(KFold(2).split(X))
    expected = roc_auc_score(Y[held], kind(random_state=0).fit(X[kept], Y[kept]).predict(X[held]))
    assert cross_val_score(kind(random_state=0), X, Y, cv=2, scoring="roc_auc")[0] == expected
    with pytest.raises(ValueError, match="StratifiedKFold"):
        cross_val_score(kind(), X[np.argsort(Y)], np.sort(Y), error_score="raise")


@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
def test_cross_val_predict_gives_a_rankers_held_out_outputs(method):
    ranker, y = PairwiseRanker(nu=1.0, penalty=0.01, random_state=0), np.where(Y, 5, -2)
    found = cross_val_predict(ranker, X, y, cv=2, method=method)
    kept, held = next(KFold(2).split(X))
    np.testing.assert_allclose(found[held], getattr(ranker.fit(X[kept], y[kept]), method)(X[held]))
    assert ranker.classes_.tolist() == [-2, 5]
    assert not hasattr(ranker.fit(X, X[:, 0]), "classes_")


@pytest.mark.parametrize("ranker", [PairwiseRanker(nu=np.inf, penalty=0.01), OnlineRanker()])
@pytest.mark.parametrize("cuts", [[0], [-0.5, 0, 0.5]], ids=["two labels", "grades"])
def test_cross_val_predict_gives_the_same_scores_by_either_method(ranker, cuts):
    ranker, y = ranker.set_params(random_state=0), 10 * np.digitize(X[:, 0], cuts)
    found = cross_val_predict(ranker, X, y, cv=2, method="decision_function")
    np.testing.assert_allclose(found, cross_val_predict(ranker, X, y, cv=2))
    assert np.corrcoef(found, X[:, 0])[0, 1] > 0.9


def test_groups_reach_both_the_folds_and_a_preference_model():
    x, y = data_for(PreferenceModel)
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(
            PreferenceModel(random_state=0),
            x,
            y,
            cv=GroupKFold(2),
            params={"groups": QID},
            return_estimator=True,
        )
    kept = next(GroupKFold(2).split(x, y, QID))[0]
    alone = PreferenceModel(random_state=0).fit(x[kept], y[kept], QID[kept])
    np.testing.assert_array_equal(found["estimator"][0].coef_, alone.coef_)
