import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from experiments.known_truth import fine_shapes
from pacpair.estimators import PairwiseRanker, PreferenceModel
from pacpair.estimators._feature_map import forward
from pacpair.estimators._network import Network, random_network
from pacpair.estimators._nonlinear import Ramps, folded
from pacpair.io import load_model, save_model


def rows(seed, count=900):
    """A score that no line follows."""
    x = np.random.default_rng(seed).normal(size=(count, 4))
    return x, 2 * x[:, 0] * x[:, 1] + x[:, 2] ** 2 - 1


def fitted(*data, hidden="auto", **settings):
    return PairwiseRanker(hidden_layer_sizes=hidden, random_state=0, **settings).fit(*data)


@pytest.mark.parametrize("has_ramps", [True, False])
def test_ramps_skips_and_means_fold_into_plain_layers(has_ramps):
    rng = np.random.default_rng(0)
    z, line = rng.standard_t(2, size=(200, 3)), rng.normal(size=3)
    z[:, 1] = z[:, 1] > 1
    ramps = Ramps.of(z[:100], np.array([6, 6, 24])) if has_ramps else None
    inputs = z if ramps is None else ramps(z)
    parts = [random_network(rng, [inputs.shape[1], 5, 4, 1], 1.0) for _ in range(3)]
    networks = [Network(p.weights, p.biases, rng.normal(size=(inputs.shape[1], 1))) for p in parts]
    expected = sum(network.outputs(inputs)[:, 0] for network in networks) + z @ line
    found = forward(z, *folded(networks, ramps, line))[:, 0]
    assert_allclose(found - found[0], expected - expected[0], atol=1e-4)


def test_auto_learns_what_a_line_cannot_and_saves_as_plain_layers(tmp_path):
    (x, score), (test, truth) = rows(0), rows(1)
    ranker = fitted(x, score > 0)
    assert ranker.network_share_ == 1
    assert ranker.score(test, truth > 0) > 0.97
    assert not hasattr(ranker, "coef_")
    save_model(ranker, tmp_path)
    assert_allclose(load_model(tmp_path).predict(test), ranker.predict(test))
    assert_allclose(ranker.predict(sparse.csr_array(test)), ranker.predict(test))


@pytest.mark.slow
def test_auto_keeps_the_line_where_it_is_the_truth():
    x = rows(0)[0]
    ranker = fitted(x, x @ [2, -1, 1, 0.5])
    assert ranker.network_share_ == 0
    assert_allclose(ranker.coef_ / ranker.coef_[0], [1, -0.5, 0.5, 0.25], atol=0.01)


def test_only_the_feature_that_needs_them_gets_finer_ramps():
    x = np.random.default_rng(0).random((1800, 2))  # so that all the ramps have `rows`' shape
    y = np.sin(18 * np.pi * x[:, 0]) > 0  # the coarse ramps can follow five cycles, but not nine
    ranker = fitted(x[:900], y[:900], hidden="network", nu=np.inf)
    assert ranker.score(x[900:], y[900:]) > 0.97
    fine, coarse = np.count_nonzero(ranker.coefs_[0][:, :-2], axis=1)
    assert fine > 20
    assert coarse == 7


@pytest.mark.slow
@pytest.mark.parametrize("draw", [fine_shapes.cycles, fine_shapes.codes])
def test_one_feature_gets_finer_ramps_and_keeps_up_with_boosting(draw):
    x, y = draw(np.random.default_rng(100), 8000)
    ranker = fitted(x[:4000], y[:4000])
    trees = HistGradientBoostingClassifier(max_depth=3, random_state=0).fit(x[:4000], y[:4000])
    boosted = roc_auc_score(y[4000:], trees.decision_function(x[4000:]))
    assert ranker.score(x[4000:], y[4000:]) > boosted - 0.01
    knots = np.count_nonzero(ranker.coefs_[0][:, :-2], axis=1)
    assert knots[0] > 20
    assert (knots[1:] == 7).all()


def test_a_network_that_is_cut_short_says_so():
    x, score = rows(0)
    with pytest.warns(ConvergenceWarning, match="raise epochs"):
        fitted(x, score > 0, hidden="network", nu=np.inf, epochs=3)


@pytest.mark.slow
def test_a_network_compares_within_groups():
    (x, score), (test, truth), qid = rows(0), rows(1), np.arange(900) % 60
    x[:, 3], test[:, 3] = qid, qid
    assert fitted(x, score + 5 * qid, qid).score(test, truth, qid=qid) > 0.87


@pytest.mark.slow
def test_preferences_get_a_calibrated_network_and_a_constant():
    x, score = rows(0, 12_000)
    x, chances = x.reshape(-1, 2, 4), expit(score[::2] - score[1::2] + 1)
    y = np.random.default_rng(1).random(6000) < chances
    model = PreferenceModel(hidden_layer_sizes="auto", constant=True, random_state=0)
    model.fit(x[:4000], y[:4000])
    assert model.network_share_ > 0.9
    assert model.constant_ == pytest.approx(1, abs=0.2)
    assert abs(model.predict_proba(x[4000:])[:, 1] - chances[4000:]).mean() < 0.08


@pytest.mark.slow
def test_given_widths_are_exactly_the_network():
    x, score = rows(0)
    ranker = fitted(x, score > 0, hidden=(16, 8))
    assert [layer.shape for layer in ranker.coefs_] == [(4, 16), (16, 8), (8, 1)]


@pytest.mark.parametrize(
    ("count", "settings", "message"),
    [
        (50, {"hidden": "deep"}, "'auto', 'network' or a list"),
        (50, {"attack_radius": 0.1}, "attack_radius needs widths"),
        (3, {"hidden": "network"}, "too few rows"),
    ],
)
def test_bad_settings_are_named(count, settings, message):
    with pytest.raises(ValueError, match=message):
        fitted(*rows(0, count), **settings)
