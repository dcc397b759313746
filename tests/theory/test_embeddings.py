import itertools

import numpy as np
import pytest

from pacpair import theory
from pacpair.theory import _embeddings
from pacpair.theory._inequalities import chernoff_bound


def brute_force(points, classes, threshold):
    """The weighted mean error, and the most weight that any one item carries."""
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    same = classes[:, None] == classes
    anchors = np.flatnonzero(same.sum(axis=1) > 1)
    error, loads = 0, np.zeros(len(points))
    for a, b, c in itertools.product(anchors, range(len(points)), range(len(points))):
        if a != b and same[a, b] and not same[a, c]:
            weight = 1 / (len(anchors) * (same[a].sum() - 1) * (~same[a]).sum())
            near, far = distances[a, b], distances[a, c]
            if threshold is None:
                error += weight * (1 + np.sign(near - far)) / 2
                loads[[a, b, c]] += weight
            else:
                error += weight * (int(near > threshold) + int(far <= threshold)) / 2
                loads[[a, b, c]] += weight * np.array([1, 0.5, 0.5])
    return error, loads.max()


@pytest.mark.parametrize("threshold", [None, 2.0])
@pytest.mark.parametrize("sizes", [(6, 6, 6), (14, 3, 1)])
def test_the_error_and_its_worth_match_brute_force(sizes, threshold, monkeypatch):
    rng = np.random.default_rng(0)
    classes = rng.permutation(np.repeat([0, 1, 2], sizes))
    points = np.round(classes[:, None] + rng.normal(size=(18, 2)))
    error, load = brute_force(points, classes, threshold)
    found = theory.certify_metric(points, classes, threshold=threshold, two_sided=True)
    assert (found.estimate, found.effective_size) == pytest.approx((error, 1 / load))
    assert found.bound == pytest.approx(chernoff_bound(error, 1 / load, 0.025))
    assert found.lower == pytest.approx(1 - chernoff_bound(1 - error, 1 / load, 0.025))
    scaled = theory.certify_metric(
        points * 2.0**600, classes, threshold=threshold and threshold * 2.0**600
    )
    assert scaled.estimate == found.estimate

    monkeypatch.setattr(_embeddings, "_MOST_EXACT", 0)
    monkeypatch.setattr(_embeddings, "_DRAWS_PER_ITEM", 5000)
    monkeypatch.setattr(_embeddings, "_BLOCK", 70_000)
    sampled = theory.certify_metric(points, classes, threshold=threshold)
    assert sampled.estimate == pytest.approx(error, abs=0.005)
    assert sampled.bound > chernoff_bound(sampled.estimate, 1 / load, 0.05)


@pytest.mark.parametrize(
    ("points", "labels", "threshold", "message"),
    [
        ([[0], [1]], "aa", None, "same class"),
        ([[0], [1]], "ab", None, "no class has two items"),
        ([0, 1, 2], "aab", None, "shape"),
        ([[0], [1], [np.nan]], "aab", None, "finite"),
        ([[0], [1], [2]], "aab", -1, "threshold"),
    ],
)
def test_bad_input_is_named(points, labels, threshold, message):
    with pytest.raises(ValueError, match=message):
        theory.certify_metric(points, list(labels), threshold=threshold)
