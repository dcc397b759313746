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
