import pickle

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from pacpair import Status, losses, models, online
from pacpair.constraints import Ball

COUNT, WIDTH, SLOTS = 60, 3, 5
rng = np.random.default_rng(0)
X = rng.normal(size=(COUNT, WIDTH)).astype(np.float32)
Y = np.digitize(X @ [1, -1, 0.5] + rng.normal(size=COUNT), [-0.5, 0.5])

LEARNER = online.Learner(buffer=online.RSx(SLOTS), step_size=online.InverseSqrt(0.3))


def start(learner=LEARNER, seed=0):
    return learner.init(jax.random.key(seed), models.Linear(WIDTH), X[0])


def arrays(state):
    return state._replace(key=jax.random.key_data(state.key))


def assert_same(a, b):
    chex.assert_trees_all_equal(arrays(a), arrays(b))


def reference(x, y, window, step_size, *, radius=np.inf, penalty=0.0, nu=np.inf):
    """The iterates and losses of projected descent on the latest `window` items, in NumPy."""
    iterates, suffered = [np.zeros(x.shape[1])], []
    for t in range(1, len(x)):
        w, past = iterates[-1], slice(max(t - window, 0), t)
        signs = np.sign(y[t] - y[past])
        if not signs.any():
            continue
        d = signs[:, None] * (x[t] - x[past])
        loss = np.logaddexp(0, -d @ w)
        weights = abs(signs) * np.exp(-loss / nu) / len(signs)
        suffered.append(weights @ loss + penalty / 2 * w @ w)
        w = w - step_size(len(iterates)) * (penalty * w - (weights * expit(-d @ w)) @ d)
        iterates.append(w * min(1, radius / np.linalg.norm(w)))
    return np.array(iterates), suffered


def test_full_history_is_projected_gradient_descent_with_a_plain_average():
    learner = online.Learner(
        buffer=online.FullHistory(COUNT),
        step_size=online.InverseSqrt(2.0),
        projection=Ball(1.0),
        average="plain",
    )
    state = learner.feed(start(learner), X, Y)
    iterates, _ = reference(X, Y, COUNT, lambda k: 2 / np.sqrt(k), radius=1)
    np.testing.assert_allclose(state.model.weights, iterates[-1], atol=1e-5)
    np.testing.assert_allclose(state.average.weights, iterates[:-1].mean(axis=0), atol=1e-5)


def test_scanned_steps_weigh_pairs_by_their_loss_and_iterates_by_their_time():
    learner = online.Learner(
        buffer=online.FIFO(2), step_size=online.InverseTime(2.0), penalty=0.1, nu=0.7
    )
    state, met = jax.lax.scan(lambda s, row: learner.step(s, *row), start(learner), (X, Y))
    iterates, suffered = reference(X, Y, 2, lambda k: 2 / k, penalty=0.1, nu=0.7)
    average = np.average(iterates[:-1], axis=0, weights=np.arange(1, len(iterates)))
    assert state.updates == len(suffered) < COUNT - 1
    np.testing.assert_allclose(met[met > 0], suffered, atol=1e-5)
    np.testing.assert_allclose(state.model.weights, iterates[-1], atol=1e-5)
    np.testing.assert_allclose(state.average.weights, average, atol=1e-5)


@given(st.lists(st.integers(0, COUNT), max_size=6))
def test_any_chunking_gives_the_same_state(cuts):
    state = start()
    for rows in np.split(np.arange(COUNT), sorted(cuts)):
        state = LEARNER.feed(state, X[rows], Y[rows])
    assert_same(state, LEARNER.feed(start(), X, Y))


def test_a_long_stream_crosses_blocks_and_does_not_grow_the_state():
    x, y = np.tile(X, (300, 1)), np.tile(Y, 300)
    whole = LEARNER.feed(start(), x, y)
    assert whole.seen == len(x)
    assert_same(whole, LEARNER.feed(LEARNER.feed(start(), x[:777], y[:777]), x[777:], y[777:]))
    chex.assert_trees_all_equal_shapes_and_dtypes(arrays(whole), arrays(start()))


def test_single_steps_and_a_pickled_state_continue_the_same_run():
    state = pickle.loads(pickle.dumps(LEARNER.feed(start(), X[:40], Y[:40])))
    for item, label in zip(X[40:], Y[40:], strict=True):
        state, _ = LEARNER.step(state, item, label)
    chex.assert_trees_all_close(arrays(state), arrays(LEARNER.feed(start(), X, Y)), atol=1e-6)


def test_a_custom_loss_on_pytree_items_compiles_once_and_sees_only_real_items():
    traces, counts = [], []

    def cosine_loss(w, v, example):
        traces.append(1)
        a, b = (item["x"] / jnp.linalg.norm(item["x"]) for item in example.items)
        return losses.logistic(w(a) - w(b), example.target)

    for chunk, scale in ((slice(7), 0.1), (slice(None), 0.3)):
        learner = online.Learner(
            buffer=online.RSx(SLOTS), loss=cosine_loss, step_size=online.InverseSqrt(scale)
        )
        state = learner.init(jax.random.key(0), models.Linear(WIDTH), {"x": X[0]})
        state = learner.feed(state, {"x": X[chunk]}, Y[chunk])
        counts.append(len(traces))
    assert counts[0] == counts[1]
    expected = LEARNER.feed(start(), X / np.linalg.norm(X, axis=1, keepdims=True), Y)
    np.testing.assert_allclose(state.model.weights, expected.model.weights, atol=1e-5)


def test_a_metric_learns_from_same_class_pairs_with_any_optimiser():
    x = np.random.default_rng(1).normal(size=(400, WIDTH))
    learner = online.Learner(
        buffer=online.Reservoir(20), pairing="same_class", step_size=0.02, optimizer=optax.adam
    )
    state = learner.init(jax.random.key(0), models.mahalanobis(WIDTH), X[0])
    state = learner.feed(state, x, x[:, 0] > 0)
    informative, *others = np.linalg.norm(state.model.embedding.matrix, axis=0)
    assert informative > 3 * max(others)
    assert state.updates == len(x) - 1


def test_vmap_over_seeds_and_step_sizes_matches_single_runs_and_isolates_failures():
    def fit(seed, scale, x):
        learner = online.Learner(buffer=online.RSx(SLOTS), step_size=online.InverseSqrt(scale))
        return learner.feed(start(learner, seed), x, Y)

    scales = jnp.array([0.1, 0.5, -1.0, 3e38, 0.1])
    streams = np.stack([X, X, X, X, np.where(X > 2, np.nan, X)])
    states = jax.jit(jax.vmap(fit))(jnp.arange(5), scales, streams)
    for seed in (0, 1):
        single = fit(seed, scales[seed], X)
        np.testing.assert_allclose(states.average.weights[seed], single.average.weights, atol=1e-5)
    assert states.status[2:].tolist() == [Status.BAD_INPUT, Status.DIVERGED, Status.BAD_INPUT]
    assert not states.seen[2:].any()
    assert not states.model.weights[2:].any()
    with pytest.raises(RuntimeError, match="2 of 5 runs ended with BAD_INPUT"):
        states.raise_if_failed()


def test_a_stream_of_one_class_waits_for_the_other():
    state = LEARNER.feed(LEARNER.feed(start(), [], []), X[:20], np.ones(20))
    assert (state.seen, state.updates, state.status) == (20, 0, Status.OK)
    expected = 0.3 / 2 * (X[state.buffer.arrival - 1] - X[20]).mean(axis=0)
    state = LEARNER.feed(state, X[20:21], [0])
    np.testing.assert_allclose(state.model.weights, expected, atol=1e-6)


def test_a_stream_shorter_than_the_buffer_uses_its_whole_history():
    state = LEARNER.feed(start(), X[:4], [0, 1, 0, 1])
    iterates, _ = reference(X[:4], np.array([0, 1, 0, 1]), 4, lambda k: 0.3 / np.sqrt(k))
    assert state.buffer.arrival.tolist() == [1, 2, 3, 4, 0]
    np.testing.assert_allclose(state.model.weights, iterates[-1], atol=1e-6)


def test_the_average_still_moves_late_in_a_stream():
    ones = jnp.ones(WIDTH)
    late = start()._replace(updates=jnp.int32(10**8))
    late = eqx.tree_at(lambda s: (s.model.weights, s.average.weights), late, (2 * ones, ones))
    state = LEARNER.feed(late, np.zeros((5000, WIDTH)), np.arange(5000) + 3)
    np.testing.assert_allclose(state.average.weights - 1, 1e-4, rtol=0.05)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.where(X > 2, np.nan, X), Y, r"items must be finite; got nan at \["),
        (X.astype(float) * 1e300, Y, "items must be finite"),
        (X, np.where(Y == 2, np.nan, Y), "labels must be finite"),
        (X[:, :2], Y, r"rows of shape \(3,\)"),
        (X[0], Y[:3], r"rows of shape \(3,\)"),
        (X, Y[1:], "one value per item"),
        (X, Y.astype(str), "labels must be numbers"),
        (X, Y + 2**40, "integer labels must be exact"),
        (X.astype(str), Y, "arrays of numbers"),
        ({"x": X}, Y, "items must form"),
    ],
)
def test_a_bad_chunk_is_refused_and_the_stream_goes_on(x, y, message):
    state = LEARNER.feed(start(), X[:30], Y[:30])
    with pytest.raises(ValueError, match=message):
        LEARNER.feed(state, x, y)
    assert_same(LEARNER.feed(state, X[30:], Y[30:]), LEARNER.feed(start(), X, Y))


def test_large_class_ids_are_not_merged_when_they_come_as_floats():
    learner = online.Learner(buffer=online.FIFO(4), step_size=0.1, pairing="same_class")
    state = learner.init(jax.random.key(0), models.Bilinear(3), X[0])
    with pytest.raises(ValueError, match="integer labels must be exact"):
        learner.feed(state, X, Y + 2.0**40)
    tenths, whole = (learner.feed(state, X, labels) for labels in (Y / 10, Y))
    chex.assert_trees_all_equal(tenths.model, whole.model)


def test_a_chunk_that_diverges_in_a_later_block_changes_only_the_status():
    state = LEARNER.feed(start(), X, Y)
    x, y = np.tile(X, (200, 1)), np.tile(Y, 200)
    x[-COUNT:] = 3e38 * np.sign(X)
    with pytest.warns(RuntimeWarning, match="DIVERGED"):
        failed = LEARNER.feed(state, x, y)
    assert_same(failed, state._replace(status=jnp.int32(Status.DIVERGED)))


def test_a_stream_past_its_capacity_is_refused():
    learner = online.Learner(buffer=online.FullHistory(COUNT - 1), step_size=0.1)
    with pytest.raises(ValueError, match="capacity of 59 items"):
        learner.feed(start(learner), X, Y)
    with pytest.raises(ValueError, match="capacity of 2147483647 items"):
        LEARNER.feed(start()._replace(seen=jnp.int32(2**31 - COUNT)), X, Y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "give either step_size"),
        ({"step_size": -1.0}, "step_size must be finite and not negative"),
        ({"step_size": 0.1, "nu": 0.0}, "nu must be positive"),
        ({"step_size": 0.1, "average": 0.5}, "average must be one of"),
        ({"step_size": 0.1, "pairing": "all"}, "pairing must be one of"),
        ({"step_size": 0.1, "buffer": 100}, "buffer must be a rule"),
        ({"leader": 1.0}, "leader must be a Leader"),
        ({"leader": online.Leader(1.0), "buffer": online.RSx(5)}, "needs buffer=FullHistory"),
        ({"leader": online.Leader(1.0), "step_size": 0.1}, "takes no step_size"),
        ({"leader": online.Leader(1.0), "loss": losses.hinge}, "smooth loss"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        online.Learner(**{"buffer": online.FullHistory(5)} | settings)
