"""Items on the host: any data with rows, read only as needed, and freed with its sources."""

import gc
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pacpair import metrics, models, pairs, sweep, train
from pacpair._core.arrays import take

X = np.random.default_rng(0).normal(size=(40, 3))
LABELS = np.arange(40) % 2
INDEX = np.array([[7, 3, 7], [39, 0, 4]])
SETTINGS = {"step_size": 0.1, "epochs": 2, "steps": 3, "batch_size": 4}


class Logged:
    """A dataset that can do no more than it must."""

    def __init__(self, rows):
        self.rows, self.read = rows, []

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, number):
        assert type(number) is int
        self.read.append(number)
        return self.rows[number]


def test_only_the_rows_asked_for_are_read_once_each_and_in_order():
    data = Logged(X)
    source = pairs.same_class(pairs.on_host(data), LABELS)
    assert data.read == [0]
    assert_allclose(take(source.items, INDEX), X[INDEX], rtol=1e-6)
    assert data.read == [0, 0, 3, 4, 7, 39]


def test_an_hdf5_dataset_gives_its_rows(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "x.h5", "w") as file:
        items = pairs.on_host(file.create_dataset("x", data=X))
        for index in (INDEX, np.array([5, 4, 6]), np.array(2)):
            assert_allclose(take(items, index), X[index], rtol=1e-6)


@pytest.mark.parametrize("form", [None, "numpy"])
def test_a_hugging_face_dataset_gives_dicts(form):
    columns = {"x": X, "label": LABELS, "text": 40 * ["a"]}
    data = pytest.importorskip("datasets").Dataset.from_dict(columns).with_format(form)
    with pytest.raises(ValueError, match=r"items\['text'\] must be numbers.*select_columns"):
        pairs.on_host(data)
    source = pairs.same_class(pairs.on_host(data.select_columns(["x", "label"])), data["label"][:])
    rows = take(source.items, INDEX)
    assert_allclose(rows["x"], X[INDEX], rtol=1e-6)
    assert_array_equal(rows["label"], LABELS[INDEX])


def test_a_frame_is_read_by_position():
    frame = pd.DataFrame(X, index=np.arange(40)[::-1])
    assert_allclose(take(pairs.on_host(frame), INDEX), X[INDEX], rtol=1e-6)
    assert_allclose(take(pairs.on_host(frame[0]), INDEX), X[INDEX, 0], rtol=1e-6)


def scorer(item):
    return item["x"][0] * item["scale"]


def test_rows_of_dicts_give_the_risk_of_a_dict_of_arrays():
    rows = [{"x": x.tolist(), "scale": number} for number, x in enumerate(X)]
    there = pairs.ranked(pairs.on_host(rows), LABELS).padded()
    here = pairs.ranked({"x": X, "scale": np.arange(40)}, LABELS)
    assert_allclose(metrics.risk(scorer, there), metrics.risk(scorer, here), rtol=1e-5)


def test_a_checkpoint_knows_a_dataset_by_its_contents(key, tmp_path):
    def fit(items):
        source = pairs.ranked(pairs.on_host(items), LABELS)
        return train(key, models.Linear(3), source, checkpoint=tmp_path / "run.npz", **SETTINGS)

    assert_array_equal(fit(Logged(X)).model.weights, fit(X).model.weights)
    with pytest.raises(ValueError, match="belongs to another run"):
        fit(Logged(np.concatenate([X[:-1], X[:1]])))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": X}, "indexed by name"),
        (iter(X), "has a length and can be indexed"),
        ([], "no rows"),
        (["a", "b"], "must be numbers"),
        ([{"x": None}], r"items\['x'\] must be numbers"),
        ([jnp.zeros(2)], "must not be JAX arrays"),
        ([[0.0], [1.0], [np.nan]], "must be finite and fit float32; got nan in row 2"),
        ([0, 1, 2**40], "fit int32; got 1099511627776 in row 2"),
        ([0, 1, 0.5], "row 2 of the items is unlike row 0: it has dtype float64"),
        ([[0], [1], [2, 2]], r"row 2 .* shape \(2,\), not \(1,\)"),
        ([{"x": 0}, {"x": 1}, {"y": 2}], "row 2 of the items is unlike row 0"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pairs.on_host(data).array[1:]


def wait_for_threads(before):
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        if "wait" in thread.name:
            thread.join()
    gc.collect()


@pytest.mark.parametrize("make", [np.copy, Logged])
def test_the_data_is_freed_with_its_source(key, make):
    threads, data = set(threading.enumerate()), make(X)
    source, found = pairs.ranked(pairs.on_host(data), LABELS), weakref.ref(data)
    del data
    run = train(key, models.Linear(3), source, **SETTINGS)
    assert found() is not None
    del source
    wait_for_threads(threads)
    assert found() is None
    assert run.status == 0


def test_the_same_array_compiles_once():
    traces = []
    first = jax.jit(lambda items: traces.append(None) or take(items, jnp.int32(0)))
    for array in (X, X, -X):
        assert_allclose(first(pairs.on_host(array)), array[0], rtol=1e-6)
    assert len(traces) == 2


def test_the_data_outlasts_a_program_that_is_still_waiting_to_read_it():
    threads, fetch, data = set(threading.enumerate()), jax.jit(take), X.copy()
    found = weakref.ref(data)

    @jax.jit
    def slow_index(matrix):
        return jax.lax.fori_loop(0, 100, lambda _, a: a @ a / 300, matrix)[0, :2].astype(int)

    items = pairs.on_host(data)
    fetch(items, slow_index(np.ones((300, 300)))).block_until_ready()
    rows = fetch(items, slow_index(np.ones((300, 300))))
    del data, items
    assert_allclose(rows, X[[1, 1]], rtol=1e-6)
    wait_for_threads(threads)
    assert found() is None


def test_data_that_only_a_swept_function_held_is_still_there(tmp_path):
    def risk(key, first):
        source = pairs.ranked(pairs.on_host(X[first:, 0]), LABELS[first:])
        return metrics.risk(jnp.sin, source)

    results = sweep(risk, {"first": [0, 9]}, static=["first"], directory=tmp_path, progress=False)
    expected = [metrics.risk(jnp.sin, pairs.ranked(X[k:, 0], LABELS[k:])) for k in (0, 9)]
    assert_allclose(results["result"].ravel(), expected, rtol=1e-5)
