import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from pacpair.estimators import OnlineRanker

UNITS = np.array([1e-3, 1, 1e4, 1])


def stream(count=1000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4))
    return (x + 3) * UNITS, (x @ [2, -1, 1, 0] + rng.logistic(size=count) > 0).astype(int)


def test_one_pass_over_raw_features_is_close_to_a_batch_fit():
    (x, y), (test, truth) = stream(), stream(seed=1)
    batch = LogisticRegression().fit(x / UNITS, y).decision_function(test / UNITS)
    ranker = OnlineRanker(random_state=0).fit(x, y)
    assert ranker.score(test, truth) > roc_auc_score(truth, batch) - 0.01
    assert np.sign(ranker.coef_[:3]).tolist() == [1, -1, 1]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_chunks_and_a_pickle_between_them_change_nothing(form):
    x, y = stream()
    ranker = OnlineRanker(random_state=0)
    for rows in np.split(np.arange(1000), [1, 2, 100, 300, 301]):
        ranker = pickle.loads(pickle.dumps(ranker.partial_fit(form(x[rows]), y[rows])))
    expected = OnlineRanker(random_state=0).fit(x, y).predict(x)
    np.testing.assert_allclose(ranker.predict(x), expected, atol=1e-4)


def test_memory_does_not_grow():
    sizes = [len(pickle.dumps(OnlineRanker().fit(*stream(count)))) for count in (500, 5000)]
    assert sizes[0] == sizes[1]


def test_a_bad_chunk_loses_nothing():
    x, y = stream()
    ranker = OnlineRanker(random_state=0).fit(x, y)
    expected = ranker.predict(x)
    with pytest.raises(ValueError, match="NaN"):
        ranker.partial_fit(x * np.nan, y)
    with pytest.raises(ValueError, match="labels must be finite"):
        ranker.partial_fit(x, y * 1e300)
    np.testing.assert_array_equal(ranker.predict(x), expected)


def late_stream(count, unit, *, share=1.0, constant=0.0, seed=0):
    """The feature that matters most is `constant` in the first 256 rows, and in all but a share."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3))
    x[(np.arange(count) < 256) | (rng.random(count) > share), 0] = 0
    y = (x @ [3, -1, 0] + rng.logistic(size=count) > 0).astype(int)
    x[:, 0] = (x[:, 0] + constant) * unit
    return x, y


@pytest.mark.parametrize("changes", [{}, {"constant": 7.0}, {"share": 0.1}])
def test_the_units_of_a_feature_that_is_constant_at_first_do_not_matter(changes):
    scores = []
    for unit in 1, 1e-3, 1e5:
        test, truth = (part[256:] for part in late_stream(4000, unit, seed=1, **changes))
        ranker = OnlineRanker(random_state=0).fit(*late_stream(3000, unit, **changes))
        scores.append(ranker.predict(test))
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-4)
    best = roc_auc_score(truth, test @ [3 / unit, -1, 0])
    assert roc_auc_score(truth, scores[1]) > best - 0.01


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_chunks_change_neither_a_late_features_scale_nor_the_bound(form):
    x, y = late_stream(1000, 1e-3, share=0.5, constant=2.0)
    ranker, whole = OnlineRanker(random_state=0), OnlineRanker(random_state=0).fit(x, y)
    for rows in np.split(np.arange(1000), [100, 256, 259, 270, 301, 700]):
        ranker = pickle.loads(pickle.dumps(ranker.partial_fit(form(x[rows]), y[rows])))
    np.testing.assert_allclose(ranker.predict(x), whole.predict(x), atol=1e-4)
    assert ranker.stream_bound()[:5] == pytest.approx(whole.stream_bound()[:5])


def test_the_stream_bound_is_for_models_that_had_not_met_their_rows():
    x, y = stream(256 + 64)
    wrong = comparable = 0
    for start in range(256, 320, 8):
        seen = 256 if start < 288 else 288
        block = slice(start, start + 8)
        scores = OnlineRanker(random_state=0).fit(x[:seen], y[:seen]).predict(x[block])
        is_ordered = y[block][:, None] > y[block]
        wrong += np.sum(is_ordered & (scores[:, None] < scores))
        comparable += is_ordered.sum()
    found = OnlineRanker(random_state=0).fit(x, y).stream_bound()
    assert (found.estimate, found.blocks) == (pytest.approx(wrong / comparable), 8)
    assert OnlineRanker().fit(x[:256], y[:256]).stream_bound().is_vacuous

    ranker = OnlineRanker(random_state=0).fit(*stream(20_000))
    error = 1 - ranker.score(*stream(20_000, seed=1))
    assert error < ranker.stream_bound().bound < error + 0.03
    assert "not that of the last model" in str(ranker.stream_bound())


def test_a_ranker_from_before_the_bound_starts_one_as_it_goes_on():
    x, y = stream()
    old = OnlineRanker(random_state=0).fit(x[:500], y[:500])
    del old._late, old._tally, old._tested
    old = pickle.loads(pickle.dumps(old))
    assert old.stream_bound().is_vacuous
    assert old.partial_fit(x[500:], y[500:]).stream_bound().blocks == 500 // 8
    np.testing.assert_allclose(old.predict(x), OnlineRanker(random_state=0).fit(x, y).predict(x))
