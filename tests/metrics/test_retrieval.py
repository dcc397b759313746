import itertools
import tracemalloc

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pacpair.metrics import _retrieval, map_at_r, recall_at_k, reciprocal_rank


def brute_force(x, labels, k):
    """MAP@R and Recall@k, as means over every order of the neighbours that the distances allow."""
    by_query = []
    for query, label in enumerate(labels):
        distance = {i: np.sum((x[i] - x[query]) ** 2) for i in range(len(x)) if i != query}
        ties = itertools.groupby(sorted(distance, key=distance.get), distance.get)
        if r := sum(labels[i] == label for i in distance):
            values = []
            for order in itertools.product(*[itertools.permutations(tie) for _, tie in ties]):
                hits = [labels[i] == label for tie in order for i in tie]
                precisions = [sum(hits[: i + 1]) / (i + 1) for i in range(r) if hits[i]]
                values.append((sum(precisions) / r, any(hits[:k])))
            by_query.append(np.mean(values, axis=0))
    return pytest.approx(np.mean(by_query, axis=0).tolist(), abs=1e-12)


def both(x, labels, k, **options):
    return [map_at_r(x, labels, **options), recall_at_k(x, labels, k, **options)]


def by_sorting(x, labels, k, gallery, gallery_labels, clusters, gallery_clusters):
    """Each query's MAP@R and Recall@k, where no distances tie."""
    found = np.full((2, len(x)), np.nan)
    for i, distances in enumerate(cdist(x, gallery)):
        order = [j for j in np.argsort(distances) if gallery_clusters[j] != clusters[i]]
        hits = gallery_labels[order] == labels[i]
        if r := hits.sum():
            precision = hits.cumsum() / np.arange(1, len(hits) + 1)
            found[:, i] = np.mean((precision * hits)[:r]), hits[:k].any()
    return found


@pytest.mark.parametrize("k", [1, 2, 3, 5, 99])
def test_ties_give_the_mean_over_all_their_orders(k):
    rng = np.random.default_rng(k)
    for _ in range(8):
        x, labels = rng.integers(3, size=(7, rng.integers(1, 3))), rng.integers(3, size=7)
        assert both(x, labels, k) == brute_force(x, labels, k)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e9, 1), (0, 1e200), (0, 1e-200)])
def test_blocks_offsets_and_units_change_nothing(monkeypatch, shift, scale):
    monkeypatch.setattr(_retrieval, "_BLOCK", 500)
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(4, size=58), [4, 5])  # the last two are alone
    x = rng.normal(size=(60, 3)) + labels[:, None]
    assert both(shift + scale * x, labels, 2) == brute_force(x, labels, 2)


def test_the_row_order_does_not_matter_and_a_collapsed_embedding_scores_as_chance():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(10), 20)
    assert recall_at_k(np.ones((200, 4)), labels) == pytest.approx(19 / 199)
    assert map_at_r(np.ones((200, 4)), labels) < 19 / 199
    x, order = rng.normal(size=(12, 5))[rng.integers(12, size=200)], rng.permutation(200)
    assert both(x, labels, 4) == both(x[order], labels[order], 4)


def test_labels_may_be_of_any_hashable_type():
    x = np.random.default_rng(0).normal(size=(6, 2))
    labels = [("a", 1), 1, "1", 1, ("a", 1), "1"]
    assert both(jax.numpy.asarray(x), labels, 2) == brute_force(x, labels, 2)


def test_memory_is_far_below_that_of_all_distances():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    recall_at_k(x[:2], [0, 0])  # imports are not counted
    tracemalloc.start()
    map_at_r(x, np.arange(3000) % 30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2  # a byte for each, where a distance takes eight


@pytest.mark.parametrize("metric", [map_at_r, recall_at_k])
@pytest.mark.parametrize(
    ("x", "labels", "message"),
    [
        ([[0], [np.nan]], [0, 0], r"embeddings must be finite; got nan at \[1, 0\]"),
        ([0, 1], [0, 0], r"shape \(items, dimensions\); got \(2,\)"),
        (np.zeros((0, 2)), [], r"shape \(items, dimensions\)"),
        ([["a"], ["b"]], [0, 0], "array of numbers"),
        ([[0], [1]], [0, 0, 0], "labels must hold one value per item"),
        ([[0], [1]], [0, np.nan], "labels must not be missing"),
        ([[0], [1]], [0, 1], "no class has two items"),
    ],
)
def test_bad_input_names_its_cause(metric, x, labels, message):
    with pytest.raises(ValueError, match=message):
        metric(x, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, r"k .* positive"),
        ({"gallery": [[0]]}, "gallery and gallery_labels together"),
        ({"gallery": [[0]], "gallery_labels": [1], "clusters": [0, 1]}, "gallery_clusters"),
        ({"gallery_clusters": [0]}, "gallery_clusters together"),
        ({"gallery": [[0, 0]], "gallery_labels": [1]}, "same number of dimensions"),
        ({"gallery": [[0]], "gallery_labels": [1, 1]}, "gallery_labels must hold one value"),
        ({"gallery": [[0]], "gallery_labels": np.array(["1"])}, "no label is among"),
        ({"clusters": [0, 0]}, "each class lies within one cluster"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        recall_at_k([[0], [1]], np.array([1, 1]), **options)


def test_frames_of_the_same_clip_are_no_neighbours():
    rng, clip = np.random.default_rng(0), np.arange(480) // 8
    animal = clip // 3
    z = 0.6 * rng.normal(size=(20, 12))[animal] + rng.normal(size=(60, 12))[clip]
    z += 0.1 * rng.normal(size=(480, 12))
    assert recall_at_k(z, animal) == 1
    assert recall_at_k(z, animal, clusters=clip) == pytest.approx(0.094, abs=5e-4)
    expected = by_sorting(z, animal, 3, z, animal, clip, clip).mean(axis=1)
    assert both(z, animal, 3, clusters=clip) == pytest.approx(expected)


@pytest.mark.parametrize("traced", ["nothing", "x", "labels", "gallery_clusters", "everything"])
def test_a_gallery_gives_each_query_its_value(monkeypatch, traced):
    monkeypatch.setattr(_retrieval, "_BLOCK", 400)
    monkeypatch.setattr(_retrieval, "_TRACED_BLOCK", 400)
    rng = np.random.default_rng(0)
    labels, gallery_labels = rng.integers(5, size=23), rng.integers(1, 6, size=50)
    given = {
        "x": rng.normal(size=(23, 3)) + labels[:, None],
        "labels": labels,
        "gallery": rng.normal(size=(50, 3)) + gallery_labels[:, None],
        "gallery_labels": gallery_labels,
        "clusters": rng.integers(4, size=23),
        "gallery_clusters": rng.integers(1, 5, size=50),
    }
    arguments = {name: given[name] for name in given if traced in (name, "everything")}
    measure = lambda arguments: both(**given | arguments, k=2, mean=False)  # noqa: E731
    found = jax.jit(measure)(arguments) if arguments else measure({})
    expected = by_sorting(**given, k=2)
    assert np.isnan(expected[0]).tolist() == (labels == 0).tolist()
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert both(**given, k=2) == pytest.approx(np.nanmean(expected, axis=1))


def test_a_gallery_numbers_its_labels_as_the_queries_do():
    gallery = {"gallery": [[5], [0], [9]], "gallery_labels": ["dog", "cat", "ant"]}
    assert both([[1], [4]], ["cat", "dog"], 1, **gallery) == [1, 1]


def test_ties_and_bad_input_under_jit_and_vmap():
    rng = np.random.default_rng(0)
    x, labels = rng.integers(3, size=(12, 7, 2)) * 1.0, rng.integers(3, size=(12, 7)) * 1.0
    x[0], x[1], x[2], x[3] = 0.3, x[1] * 2.0**100, x[2] * 2.0**-100, x[3] + 1e6
    x[-1, 0], labels[-2, 0], labels[-3] = np.inf, np.nan, np.arange(7)
    found = np.transpose(jax.jit(jax.vmap(lambda x, labels: both(x, labels, 2)))(x, labels))
    for each in range(9):
        expected = brute_force(x[each], labels[each], 2).expected
        assert found[each] == pytest.approx(expected, abs=1e-6)
    assert np.isnan(found[9:]).all()


def test_traced_memory_is_far_below_that_of_all_distances():
    x, labels = (
        jax.ShapeDtypeStruct((40_000, 4), "float32"),
        jax.ShapeDtypeStruct((40_000,), "int32"),
    )
    compiled = jax.jit(map_at_r).lower(x, labels).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 40_000**2 / 10


@pytest.mark.parametrize(
    "metric", [reciprocal_rank, jax.jit(reciprocal_rank, static_argnames="mean")]
)
def test_reciprocal_rank(metric):
    rng = np.random.default_rng(0)
    documents = rng.normal(size=(40, 5))
    queries = documents + rng.normal(size=(40, 5))
    cosine = 1 - cdist(queries, documents, "cosine")
    expected = 1 / (cosine >= cosine.diagonal()[:, None]).sum(axis=1)
    lengths = 10 ** rng.uniform(-30, 30, size=(40, 1))
    np.testing.assert_allclose(metric(queries, lengths * documents, mean=False), expected, 1e-6)
    assert metric(queries, documents) == pytest.approx(expected.mean())

    chance = np.mean(1 / np.arange(1, 41))
    for collapsed in (np.ones((40, 5)), np.zeros((40, 5))):
        assert metric(queries, collapsed) == pytest.approx(chance)
        assert metric(collapsed, documents) == pytest.approx(chance)

    # The zero document has cosine 0, so it stays behind one of cosine 0.1.
    assert metric(np.eye(2)[:1], np.array([[0.1, 1], [0, 0]]), answers=np.array([0])) == 1


def test_a_copy_of_the_right_document_is_a_tie_until_it_is_listed_once():
    queries = np.eye(3)[[0, 0, 1]]
    assert reciprocal_rank(queries, queries, mean=False).tolist() == [0.75, 0.75, 1]
    assert reciprocal_rank(queries, np.eye(3), answers=[0, 0, 1]) == 1


def test_bad_answers():
    with pytest.raises(ValueError, match="2 queries and 3 documents"):
        reciprocal_rank(np.eye(3)[:2], np.eye(3))
    for answers in ([0, 2], [-1, 0], [0.0, 1.0], [True, False]):
        with pytest.raises(ValueError, match="index the documents"):
            reciprocal_rank(np.eye(2), np.eye(2), answers=answers)
    assert np.isnan(jax.jit(reciprocal_rank)(np.eye(2), np.eye(2), answers=np.array([0, 2])))
