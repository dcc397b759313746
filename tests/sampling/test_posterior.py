"""`LabelPosterior` in training: what it draws, what it reports, and how it reads its settings."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pacpair import Status, losses, models, pairs, sampling, sweep, train
from pacpair.adversary import Adversary
from pacpair.sampling import LabelPosterior

rng = np.random.default_rng(0)
TRUTH = rng.permutation(np.arange(120) % 3)
X = (6 * np.eye(3)[TRUTH] + rng.normal(size=(120, 3))).astype(np.float32)
IS_WRONG = np.isin(np.arange(120), np.flatnonzero(TRUTH == 0)[:10])
LABELS = np.where(IS_WRONG, 1, TRUTH)
NAMES = np.array(["owl", "cat", "dog"])
MODEL = models.Cosine(eqx.nn.Linear(3, 3, key=jax.random.key(0)))
SHORT = {"step_size": 0.01, "epochs": 2, "steps": 50}
BATCHES = {"loss": losses.InfoNCE(), "batch_items": 32, "keep_draws": True, **SHORT}


def checked(rows, truth=TRUTH):
    return [truth[row] if row in rows else None for row in range(len(truth))]


def test_wrong_labels_are_named_and_not_drawn(key):
    labels = NAMES[LABELS].tolist()
    run = train(key, MODEL, pairs.same_class(X, labels), sampler=LabelPosterior(), **BATCHES)
    assert_array_equal(run.suspicion > 0, IS_WRONG)
    assert run.item_counts[IS_WRONG].mean() < 0.02 * run.item_counts[~IS_WRONG].mean()

    classes, matrix = run.memory.confusion(labels)
    counted = pd.crosstab(NAMES[TRUTH], np.array(labels), normalize="index")
    assert_allclose(matrix, counted.loc[classes, classes], atol=0.01)
    with pytest.raises(ValueError, match="those that the run's source was given"):
        run.memory.confusion(NAMES[TRUTH])


def test_factors_follow_the_chances_but_no_class_is_lost():
    classes, suspicion = jnp.array([0, 0, 1, 1, -1]), jnp.array([-30.0, 0, 30, 30, 0])
    slots = jnp.stack([classes, 0 * classes - 1], axis=1)
    memory = sampling.Posterior(slots, 0.0 * slots, 0.0 * slots, suspicion)
    source = pairs.same_class(X[:5], LABELS[:5])
    snapshot = sampling.Snapshot(MODEL, None, losses.logistic, Adversary(), source, memory=memory)
    assert_allclose(LabelPosterior(nu=0.1).factors(snapshot)[:4], [1, 2**-10, 1 / 3, 1 / 3], 1e-5)


def test_padded_triplets_of_token_ids_are_judged_by_their_embeddings(key):
    model = models.Metric(eqx.nn.Embedding(weight=jnp.asarray(X)))
    source = pairs.triplets(np.arange(120), LABELS).padded()
    run = train(key, model, source, sampler=LabelPosterior(), batch_size=16, **SHORT)
    assert_array_equal(run.suspicion[:120] > 0, IS_WRONG)
    assert not run.suspicion[120:].any()
    assert not run.item_counts[120:].any()
    assert run.item_counts[:120][IS_WRONG].mean() < 0.05 * run.item_counts[:120].mean()
    assert run.memory.confusion(LABELS)[1][0, 1] == pytest.approx(0.25, abs=0.02)


def test_verified_labels_relabel_however_the_source_numbers_its_classes(key):
    """A list is numbered in order of appearance, and an array in sorted order."""
    sampler = LabelPosterior(checked(range(30), NAMES[TRUTH]), labels=NAMES[LABELS].tolist())
    for labels in (NAMES[LABELS], NAMES[LABELS].tolist()):
        source = pairs.same_class(X, labels)
        draws = train(key, MODEL, source, sampler=sampler, **BATCHES).history.draws
        code_of = np.array([source.labels[np.argmax(each == LABELS)] for each in range(3)])
        assert_array_equal(draws.target, code_of[TRUTH[draws.items[0]]])
        assert np.isin(np.flatnonzero(IS_WRONG), draws.items[0]).all()

    with pytest.warns(RuntimeWarning, match="the source's own labels"):
        run = train(key, MODEL, pairs.same_class(X, NAMES[TRUTH]), sampler=sampler, **BATCHES)
    assert run.status == Status.BAD_TILT


@pytest.mark.slow
def test_a_sweep_draws_wrong_labels_and_verifies_some():
    def trial(key, share):
        labels = 7 * jnp.where(jax.random.uniform(key, (120,)) < share, (TRUTH + 1) % 3, TRUTH)
        sampler = LabelPosterior(np.where(np.arange(120) < 30, 7 * TRUTH, -1), labels=labels)
        run = train(key, MODEL, pairs.same_class(X, labels), sampler=sampler, **BATCHES)
        agreement = jnp.mean((run.suspicion > 0) == (labels != 7 * TRUTH))
        return {"agreement": agreement, "status": run.status}

    results = sweep(trial, {"share": [0.0, 0.2]}, seeds=2, progress=False)
    assert not results["status"].any()
    assert results["agreement"].min() > 0.98


@pytest.mark.parametrize(
    "verified",
    [
        [None, 30, None, 10],
        np.array([-1, 30, -1, 10]),
        np.array([np.nan, 30, np.nan, 10]),
        pd.Series([pd.NA, 30, pd.NA, 10], index=[3, 2, 1, 0], dtype="Int64"),
    ],
)
def test_each_way_to_say_unchecked_reads_the_same(verified):
    labels = np.array([10, 10, 30, 20])
    assert LabelPosterior(verified, labels=labels).verified.tolist() == [-1, 2, -1, 0]
    if isinstance(verified, np.ndarray):
        traced = jax.jit(lambda v, y: LabelPosterior(v, labels=y).verified)(verified, labels)
        assert traced.tolist() == [-1, 2, -1, 0]


def test_minus_one_is_a_class_where_it_is_a_label():
    sampler = LabelPosterior([None, -1, None], labels=np.array([-1, 1, 1]))
    assert sampler.verified.tolist() == [-1, 0, -1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"verified": [0, None, 1]}, "give them too"),
        ({"verified": ["a", None, "c"], "labels": ["a", "b", "b"]}, r"one of labels.*c at \[2\]"),
        ({"verified": [0, None, 1], "labels": ["a", "b", "b"]}, "one of labels"),
        ({"verified": [0, 2], "labels": [0, 1, 1]}, "one value per item"),
        ({"verified": np.array([True, False, True]), "labels": [0, 1, 1]}, "not a mask"),
        ({"verified": {0: 1}, "labels": [0, 1, 1]}, "one entry for each item"),
        ({"evidence": "model"}, "evidence must be one of"),
    ],
)
def test_what_could_be_misread_is_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LabelPosterior(**arguments)


@pytest.mark.parametrize(
    "source", [pairs.all_pairs(X, LABELS), pairs.listed(X, [[0, 1]], [0.5]), pairs.matched(X, X)]
)
def test_other_sources_are_refused(key, source):
    with pytest.raises(ValueError, match=r"needs `pairs\.same_class` or `pairs\.triplets`"):
        train(key, MODEL, source, sampler=sampling.LabelPosterior(), **SHORT)
