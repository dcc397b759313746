import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from experiments import embedding_task
from experiments.known_truth.families import FAMILIES
from experiments.wrong_labels import tasks
from pacpair import theory
from pacpair.estimators import MetricLearner
from pacpair.io import load_model, save_model
from pacpair.metrics import map_at_r
from pacpair.workflows import predict


def blobs(count=400, seed=0):
    """Three classes along one feature of twenty."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(count, 20)), rng.integers(3, size=count)
    x[:, 0] += 6 * y
    return x, np.array(["cat", "dog", "emu"])[y]


def accuracy(learner, x, y):
    return make_pipeline(learner, KNeighborsClassifier(3)).fit(x, y).score(*blobs(seed=1))


@pytest.mark.parametrize(
    "settings",
    [{}, {"n_components": 5}, pytest.param({"hidden_layer_sizes": (32,)}, marks=pytest.mark.slow)],
)
def test_it_finds_the_feature_that_standardising_drowns(settings):
    x, y = blobs()
    learner = MetricLearner(random_state=0, **settings)
    assert accuracy(learner, x, y) > 0.93
    assert learner.transform(x).shape == (400, settings.get("n_components", 20))


def test_wrong_classes_are_suspected():
    x, y = blobs()
    is_bad = np.arange(400) % 10 == 0
    y[is_bad] = np.where(y[is_bad] == "cat", "dog", "cat")
    assert roc_auc_score(is_bad, MetricLearner(random_state=0).fit(x, y).suspicion_) > 0.95


def test_frames_and_sparse_matrices_equal_arrays():
    x, y = blobs()
    learner = MetricLearner(nu=np.inf, penalty=0.1, epochs=4, random_state=0)
    expected = learner.fit_transform(x, y)
    np.testing.assert_allclose(learner.fit_transform(sparse.csr_array(x), y), expected, atol=0.02)
    frame = learner.set_output(transform="pandas").fit_transform(pd.DataFrame(x), pd.Series(y))
    np.testing.assert_allclose(frame, expected, atol=0.02)
    assert frame.columns[0] == "metriclearner0"


@pytest.mark.slow
def test_more_rows_than_an_int32_can_pair():
    x, y = blobs(65_000)
    learner = MetricLearner(nu=np.inf, penalty=0.1, random_state=0)
    assert accuracy(learner, x, y) > 0.97
    assert learner.suspicion_.shape == (65_000,)


def test_rows_of_small_classes_are_not_suspected_for_being_few():
    x, y = FAMILIES["many_classes"].draw(np.random.default_rng(0), 1000)
    y[0] = y[-1]
    suspicion = MetricLearner(nu=np.inf, penalty=0.5, epochs=4, random_state=0).fit(x, y).suspicion_
    assert suspicion[0] == 1
    true_neighbours = NearestNeighbors().fit(x[:, :8]).kneighbors(n_neighbors=4)[1]
    assert suspicion.mean() < np.mean(y[true_neighbours] != y[:, None])


@pytest.mark.slow
def test_hidden_layers_learn_from_a_class_that_is_mistaken_for_its_neighbour():
    split = embedding_task.split(*embedding_task.load("digits"), wrong=0, seed=7)
    labels = tasks.nearest_class(np.random.default_rng(0), split.x, split.labels, 0.3)
    learner = MetricLearner(hidden_layer_sizes=(128, 128), n_components=16, random_state=0)
    points = learner.fit(split.x, labels).transform(split.x_test)
    assert learner.nu_ < np.inf
    assert map_at_r(points, split.test_labels) > 0.9
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1)


@pytest.mark.slow
def test_a_network_of_two_components_keeps_a_grid_of_classes_apart():
    rng = np.random.default_rng(0)
    y = rng.integers(25, size=1600)
    x = (np.c_[y // 5, y % 5] + 0.15 * rng.normal(size=(1600, 2))) * [1, 1000]
    learner = MetricLearner(hidden_layer_sizes=(32,), random_state=0).fit(x[:800], y[:800])
    assert map_at_r(learner.transform(x[800:]), y[800:]) > 0.94


@pytest.mark.slow
def test_a_network_keeps_the_inputs_where_training_would_harm_new_classes():
    rng, y = np.random.default_rng(0), np.arange(1200) // 3
    x = rng.normal(size=(400, 20))[y] + 0.7 * rng.normal(size=(1200, 20))
    learner = MetricLearner(hidden_layer_sizes=(32,), random_state=0).fit(x[:600], y[:600])
    assert map_at_r(learner.transform(x[600:]), y[600:]) > map_at_r(x[600:], y[600:]) - 0.02


@pytest.mark.slow
def test_a_network_follows_the_rows_that_weigh_most():
    rng = np.random.default_rng(0)
    x, is_heavy = rng.normal(size=(1400, 20)), np.arange(400) < 150
    y = np.where(is_heavy, x[:400, 0] > 0, x[:400, 1] > 0)
    learner = MetricLearner(nu=np.inf, hidden_layer_sizes=(32,), random_state=0)
    points = learner.fit(x[:400], y, sample_weight=np.where(is_heavy, 100, 1)).transform(x[400:])
    assert map_at_r(points, x[400:, 0] > 0) > map_at_r(points, x[400:, 1] > 0) + 0.2


@pytest.mark.slow
def test_a_network_learns_from_wide_sparse_rows():
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    words = np.c_[
        rng.integers(10, size=(900, 3)) + 10 * y[:, None], rng.integers(30, 1100, (900, 12))
    ]
    x = sparse.csr_array((np.ones(words.size), (np.arange(900).repeat(15), words.ravel())))
    learner = MetricLearner(n_components=16, hidden_layer_sizes=(32,), epochs=4, random_state=0)
    assert map_at_r(learner.fit(x[:600], y[:600]).transform(x[600:]), y[600:]) > 0.9


def test_a_saved_head_follows_the_formula_of_the_format(tmp_path):
    rng, (x, y) = np.random.default_rng(0), blobs()
    learner = MetricLearner(nu=np.inf, penalty=0.1, epochs=4, robust=False).fit(x, y)
    first, second, skip = (rng.normal(size=shape) for shape in [(20, 8), (8, 5), (20, 5)])
    learner.coefs_, learner.intercepts_ = [first, second], [-np.ones(8)]
    learner.skip_, learner.unit_length_ = skip, True
    save_model(learner, tmp_path)
    z = (x - learner.center_) / learner.scale_
    expected = normalize(z @ skip + np.maximum(z @ first - 1, 0) @ second)
    np.testing.assert_allclose(load_model(tmp_path).predict(x), expected)
    assert not load_model(tmp_path).predict(learner.center_[None]).any()  # no direction, no NaN


@pytest.mark.parametrize("hidden", [(), pytest.param((32,), marks=pytest.mark.slow)])
def test_it_saves_without_pickle(tmp_path, hidden):
    x, y = blobs()
    frame = pd.DataFrame(x).add_prefix("x")
    learner = MetricLearner(nu=np.inf, penalty=0.1, epochs=4, hidden_layer_sizes=hidden)
    save_model(learner.fit(frame, y), tmp_path)
    saved = load_model(tmp_path)
    assert saved.kind == "metric"
    for given in (x, frame.iloc[:, ::-1]):
        np.testing.assert_allclose(saved.predict(given), learner.transform(frame))
    assert predict(saved, frame).scores.columns[-1] == "component_20"


def test_bad_input_is_named():
    x, y = blobs()
    with pytest.raises(ValueError, match="same class"):
        MetricLearner().fit(x, np.zeros(400))
    with pytest.raises(ValueError, match="must not exceed"):
        MetricLearner(n_components=21).fit(x, y)


def test_certify_bounds_the_triplet_error_of_held_out_rows():
    (x, y), (new, classes) = blobs(), blobs(seed=1)
    learner = MetricLearner(random_state=0).fit(x, y)
    certificate = learner.certify(new, classes)
    assert certificate.bound < theory.certify_metric(new, classes).bound
    assert learner.certify(new, classes, 0.1, threshold=2) == theory.certify_metric(
        learner.transform(new), classes, threshold=2, delta=0.1
    )
    with pytest.raises(ValueError, match="held-out"):
        learner.certify(sparse.csr_array(x[:100]), y[:100])
