"""The posterior over true classes, on data whose truth is known; and its parts, against NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.linear_model import Ridge

from pacpair.sampling import _neighbours, label_posterior
from pacpair.sampling._clues import Geometry, left_out_fit, ridge_basis

ITEMS, FEATURES = 600, 32  # every case is padded to these, so that they share one compilation


def judge(x, labels, verified=None):
    spare = ITEMS - len(x)
    x = np.pad(np.float32(x), ((0, spare), (0, FEATURES - x.shape[1])))
    posterior = label_posterior(x, np.pad(labels, (0, spare), constant_values=-1), verified)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(labels)], posterior)


def blobs(sizes, distance=1.5, features=FEATURES):
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = distance * rng.normal(size=(len(sizes), features))
    return centres[truth] + rng.normal(size=(len(truth), features)), truth


def spoiled(truth, share, *, evenly):
    rng, classes = np.random.default_rng(1), truth.max() + 1
    shift = rng.integers(1, classes, len(truth)) if evenly else 1
    return np.where(rng.random(len(truth)) < share, (truth + shift) % classes, truth)


@pytest.mark.parametrize("evenly", [True, False])
@pytest.mark.parametrize("classes", [2, 6, 20])
def test_it_finds_the_true_classes_and_their_confusion(classes, evenly):
    x, truth = blobs([ITEMS // classes] * classes)
    labels = spoiled(truth, 0.25, evenly=evenly)
    posterior = judge(x, labels)
    assert_allclose(posterior.chances.sum(axis=1), 1, rtol=1e-5)
    assert np.mean((posterior.suspicion > 0) == (labels != truth)) > 0.97
    counted = np.histogram2d(truth, labels, classes)[0] * classes / ITEMS
    names, matrix = posterior.confusion(labels)
    assert_array_equal(names, np.arange(classes))
    assert abs(matrix - counted).sum(axis=1).mean() < 0.1


CLEAN = {
    "features in different units": datasets.load_wine(return_X_y=True),
    "two classes": datasets.load_breast_cancer(return_X_y=True),
    "rings": datasets.make_circles(500, noise=0.1, factor=0.5, random_state=0),
    "classes of three": blobs([3] * 200),
    "a long tail": blobs([300, 150, 50, 20, 10, 5, 3, 2, 2, 1, 1]),
    "copies": tuple(np.repeat(each, 3, axis=0) for each in blobs([20] * 10)),
    "features that say nothing": blobs([120] * 5, distance=0),
    "one point": (np.ones((60, 2)), np.arange(60) % 3),
    "three items": (np.eye(3), np.array([0, 0, 1])),
}


@pytest.mark.parametrize("name", CLEAN)
def test_clean_labels_are_trusted(name):
    posterior = judge(*CLEAN[name])
    assert np.mean(posterior.suspicion < 0) > 0.99
    assert posterior.chances[:, 0].mean() > 0.95


def test_the_units_of_the_features_do_not_hide_wrong_labels():
    x, truth = datasets.load_wine(return_X_y=True)
    labels = spoiled(truth, 0.2, evenly=True)
    assert np.mean((judge(1e20 * x, labels).suspicion > 0) == (labels != truth)) > 0.95


def test_padding_changes_nothing():
    x, truth = blobs([40] * 3, distance=0.5)
    labels = spoiled(truth, 0.2, evenly=False)
    alone = label_posterior(np.float32(x), labels)
    assert_allclose(judge(x, labels).suspicion, alone.suspicion, atol=0.05)


def test_verified_labels_reveal_errors_that_suit_their_items():
    x, cluster = blobs([200, 200, 100, 100])
    truth, labels = np.array([0, 1, 1, 0])[cluster], np.array([0, 1, 0, 0])[cluster]
    assert judge(x, labels).suspicion.max() < 0
    posterior = judge(x, labels, np.where(np.arange(ITEMS) < 60, truth, -1))
    assert np.mean((posterior.suspicion > 0) == (labels != truth)) > 0.98
    assert_array_equal(posterior.classes[range(60), posterior.chances[:60].argmax(1)], truth[:60])


def test_the_clues_leave_their_item_out():
    x, labels = blobs([8, 7, 5], features=4)
    slots = np.stack([labels, (labels + 1) % 3, np.full(20, -1)], axis=1)
    chances = np.tile(np.float32([0.7, 0.3, 0]), (20, 1))
    dense = 0.7 * np.eye(3)[labels] + 0.3 * np.eye(3)[slots[:, 1]]

    @jax.jit
    def compute(x, labels):
        found = Geometry.of(x, labels)
        fitted = left_out_fit(ridge_basis(found.features, labels >= 0), slots, chances)
        return found, (found.vote(slots, chances), fitted, found.towards_centroids(slots, chances))

    found, clues = jax.device_get(compute(np.float32(x), labels))
    for item in range(20):
        rest = np.arange(20) != item
        assert not found.votes[item][found.neighbours[item] == item].any()
        ridge = Ridge(1, fit_intercept=False).fit(found.features[rest], dense[rest])
        sums = dense[rest].T @ found.offsets[rest]
        expected = (
            found.votes[item] @ dense[found.neighbours[item]],
            ridge.predict(found.features[[item]])[0],
            sums @ found.offsets[item] / np.sqrt(np.sum(sums**2, axis=1) + 0.01),
        )
        for clue, each in zip(clues, expected, strict=True):
            assert_allclose(clue[item], [*each[slots[item, :2]], 0], atol=1e-4)


@pytest.mark.parametrize(("leaf", "recall"), [(1024, 1), (64, 0.9)])
def test_neighbours_are_exact_for_few_items_and_close_for_many(monkeypatch, leaf, recall):
    monkeypatch.setattr(_neighbours, "_LEAF", leaf)
    x = np.float32(blobs([30] * 20, features=8)[0])
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    is_present = np.arange(600) < 550
    found = np.asarray(jax.jit(lambda x: _neighbours.nearest(x, is_present, 5))(x))[:550]
    exact = np.argsort(2 * np.eye(550) - x[:550] @ x[:550].T, axis=1)[:, :5]
    assert (found[:, :, None] == exact[:, None, :]).any(axis=1).mean() >= recall
    assert (np.diff(np.sort(found, axis=1)) > 0).all()
    assert 0 <= found.min() <= found.max() < 550
