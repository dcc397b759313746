"""Runs that once ended with a wrong model and the status OK."""

import copy
import functools

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from pacpair import Status, losses, models, online, pairs, sampling, train
from pacpair.adversary import Simultaneous, WeightAscent
from pacpair.constraints import Ball
from pacpair.pairs import Example
from pacpair.training import Trainer
from tests.optional import flax_nnx

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(24, 2)).astype(np.float32)
RANKED, CLASSES = pairs.ranked(X, X[:, 0]), pairs.same_class(X, X[:, 0] > 0)
ONE_PAIR = pairs.listed(np.eye(2), [(0, 1)])
SHORT = {"epochs": 2, "steps": 5, "step_size": 0.1}
SLOPE = losses.MarginLoss(lambda margin: -margin)  # on ONE_PAIR, the gradient is (-1, 1)


def linear(weights):
    return eqx.tree_at(lambda model: model.weights, models.Linear(2), weights)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_steps_too_small_for_a_weights_type_add_up(dtype):
    start, settings = linear(jnp.ones(2, dtype)), {"loss": SLOPE, "step_size": 1e-4}
    run = train(KEY, start, ONE_PAIR, optimizer=optax.adam, epochs=5, steps=500, **settings)
    assert run.model.weights.dtype == dtype
    assert run.model.weights.tolist() == [1.25, 0.75]


def test_narrow_weights_add_up_online_and_may_be_edited():
    start = linear(jnp.ones(2, jnp.bfloat16))
    learner = online.Learner(buffer=online.FIFO(1), loss=SLOPE, step_size=1e-3)
    x, y = np.tile(np.eye(2), (125, 1)), np.tile([1, 0], 125)
    state = learner.feed(learner.init(KEY, start, x[0]), x, y)
    assert state.model.weights.tolist() == [1.25, 0.75]
    edited = learner.feed(state._replace(model=start), x, y)
    assert edited.model.weights.tolist() == [1.25, 0.75]


@pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [
        (np.int8, -100, 100),
        (np.uint8, 1, 3),
        (np.bool_, 0, 1),
        (np.uint32, 2**31, 2**31 + 1),
        (np.int32, -(2**31), 2**31 - 1),
        (np.float16, -40_000, 40_000),
    ],
)
def test_no_margin_overflows_the_type_of_its_embeddings(dtype, a, b):
    example = Example((jnp.array([a], dtype), jnp.array([b], dtype)), jnp.ones(()))
    for scorer in (
        eqx.nn.Identity(),
        eqx.tree_at(lambda m: m.weights, models.Linear(1), np.ones(1)),
    ):
        assert float(models.margin(scorer, example)) == pytest.approx(a - b)
    metric = models.Metric(eqx.nn.Identity(), threshold=0.0)
    assert float(models.margin(metric, example)) == pytest.approx(-((a - b) ** 2))


def test_a_schedule_that_turns_negative_fails_as_a_negative_number_does():
    def fit(horizon):
        settings = SHORT | {"step_size": lambda step: 0.1 * (1 - step / horizon)}
        return train(KEY, models.Linear(2), ONE_PAIR, loss=SLOPE, **settings)

    runs = jax.vmap(fit)(jnp.array([9.0, 7.0]))
    assert runs.history.status.tolist() == [[0, 0], [0, Status.BAD_INPUT]]
    assert_allclose(runs.model.weights[:, 0], [0.5, 0.5 - 1 / 7], rtol=1e-5)
    with pytest.raises(ValueError, match="must not turn negative"):
        fit(7.0)


@pytest.mark.slow
def test_an_ascents_schedule_is_checked_too_but_only_where_it_is_read():
    def saddle(model, v, example):
        return v * models.margin(model, example)

    ascent = Simultaneous(1.0, step_size=lambda step: 3.0 - step)
    with pytest.raises(ValueError, match="must not turn negative"):
        train(KEY, models.Linear(2), ONE_PAIR, loss=saddle, adversary=ascent, **SHORT)
    settings = SHORT | {"step_size": lambda step: 1 - step / 2}
    settings["optimizer"] = lambda rate: optax.MultiSteps(optax.sgd(rate), 5)
    run = train(KEY, models.Linear(2), ONE_PAIR, loss=SLOPE, **settings)
    assert_allclose(run.model.weights, [1.5, -1.5])


class Product(eqx.Module):
    """With sign 1 a similarity, and with -1 a preference."""

    matrix: jax.Array
    sign: int = eqx.field(static=True)

    def __call__(self, x):
        return x

    def compare(self, a, b):
        return a @ self.matrix @ b + self.sign * b @ self.matrix @ a


def test_a_similarity_refuses_pairs_of_one_target():
    listed = np.arange(24).reshape(-1, 2)
    trainer, matrix = Trainer(**SHORT), jnp.array([[1.0, 2.0], [0.0, 1.0]])
    for model, source in [
        (models.mahalanobis(2), pairs.listed(X, listed)),
        (models.Bilinear(2), pairs.listed(X, listed, np.zeros(12)).padded()),
        (models.Cosine(eqx.nn.Linear(2, 2, key=KEY)), RANKED),
        (Product(matrix, 1), pairs.listed(X, listed)),
    ]:
        with pytest.raises(ValueError, match=r"pairs\.matched"):
            train(KEY, model, source, **SHORT)
    for preference in (Product(matrix, -1), Product(0 * matrix, -1)):
        assert trainer.init(KEY, preference, pairs.listed(X, listed)).status == Status.OK

    def status(targets):
        return trainer.init(KEY, models.mahalanobis(2), pairs.listed(X, listed, targets)).status

    targets = jnp.array([np.ones(12), np.arange(12) % 2, np.full(12, 0.9)])
    assert jax.vmap(status)(targets).tolist() == [Status.BAD_INPUT, 0, 0]


class Two(eqx.Module):
    first: eqx.Module
    second: eqx.Module

    def __call__(self, x):
        return self.first(x) + self.second(x**2)


def test_tied_weights_are_refused_unless_frozen_or_blank():
    layer, zeros = eqx.nn.Linear(2, "scalar", key=KEY), models.Linear(2)
    other = eqx.nn.Linear(2, "scalar", key=jax.random.key(1))
    shares_one = eqx.tree_at(lambda a: a.weight, other, layer.weight)
    trainer, learner = Trainer(**SHORT), online.Learner(buffer=online.FIFO(2), step_size=0.1)
    for model in (Two(layer, layer), Two(zeros, zeros), Two(layer, shares_one)):
        with pytest.raises(ValueError, match=r"model\.first\.weights? and model\.second"):
            train(KEY, model, RANKED, **SHORT)
    with pytest.raises(ValueError, match="drift apart"):
        learner.init(KEY, Two(layer, layer), X[0])
    with pytest.raises(ValueError, match="drift apart"):
        jax.vmap(lambda key: trainer.init(key, Two(*[models.mlp(key, 2)] * 2), RANKED))(KEY[None])

    fixed = models.Functional(lambda w, x: jax.lax.stop_gradient(w) @ x, jnp.arange(2.0))
    for model in (
        Two(layer, copy.deepcopy(layer)),
        Two(linear(zeros.weights), zeros),
        Two(Two(fixed, fixed), layer),
    ):
        assert trainer.init(KEY, model, RANKED).status == Status.OK


def test_weights_hidden_in_a_function_are_refused():
    def apply(w, x):
        return w @ x

    w = jnp.eye(2)
    for hidden in (functools.partial(apply, w), lambda x: apply(w, x), jax.jit(lambda x: w @ x)):
        for kind in (models.Metric, models.Cosine):
            with pytest.raises(ValueError, match="Functional"):
                train(KEY, kind(hidden), CLASSES, **SHORT)
    only_threshold = models.Metric(lambda x: x / 2)
    assert Trainer(**SHORT).init(KEY, only_threshold, CLASSES).status == Status.OK


def test_a_bare_array_of_a_flax_module_is_left_alone():
    nnx = flax_nnx()

    class Scaled(nnx.Module):
        def __init__(self):
            self.scale, self.weights = jnp.array([2.0, 3.0]), nnx.Param(jnp.ones(2))

        def __call__(self, x):
            return (x * self.scale) @ self.weights[...]

    settings = {"optimizer": optax.adamw, "projection": Ball(9.0), "adversary": WeightAscent(0.1)}
    run = train(KEY, Scaled(), RANKED, batch_size=32, **settings, **SHORT)
    assert run.model.scale.tolist() == [2, 3]
    assert not run.v.scale.any()
    assert run.model.weights[1] < 0.5


@pytest.mark.parametrize("has_default", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_flax_module_gets_rngs(has_default):
    nnx = flax_nnx()

    class Dropping(nnx.Module):
        def __init__(self):
            self.dropout, self.weights = nnx.Dropout(0.5), nnx.Param(jnp.zeros(2))

        def __call__(self, x, rngs):
            return self.dropout(x, rngs=rngs) @ self.weights[...]

    Dropping.__call__.__defaults__ = (None,) if has_default else None
    run = train(KEY, Dropping(), ONE_PAIR, loss=SLOPE, step_size=0.5, epochs=1, steps=400)
    kept = run.model.weights[...] * np.array([1, -1])  # how often each item's feature was kept
    assert kept[0] != kept[1]
    assert (abs(kept - 200) < 40).all()
    assert_allclose(models.embed(run.model, np.eye(2)), run.model.weights[...])


def by_hand(optimizer, steps):
    def objective(w):
        return jax.nn.softplus(w[1] - w[0])

    def step(carry, _):
        w, state = carry
        value, gradient = jax.value_and_grad(objective)(w)
        updates, state = optimizer.update(gradient, state, w, value=value)
        return (w + updates, state), None

    return jax.lax.scan(step, (jnp.zeros(2), optimizer.init(jnp.zeros(2))), length=steps)[0]


def test_multi_steps_passes_the_loss_to_a_plateau_rule():
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=1, rtol=0.5)
    optimizer = optax.MultiSteps(optax.chain(optax.sgd(0.5), plateau), 2)
    run = train(KEY, models.Linear(2), ONE_PAIR, optimizer=optimizer, epochs=2, steps=6)
    w, state = by_hand(optimizer, 12)
    assert optax.tree.get(state, "scale") < 1
    assert_allclose(run.model.weights, w, rtol=1e-5)


def test_a_schedule_free_run_returns_and_evaluates_the_weights_for_evaluation():
    optimizer = optax.chain(optax.clip(9.0), optax.contrib.schedule_free_sgd(1.0))
    settings = {"epochs": 2, "steps": 6, "evaluate": lambda model: {"w": model.weights[0]}}
    run = train(KEY, models.Linear(2), ONE_PAIR, optimizer=optimizer, **settings)
    w, state = by_hand(optimizer, 12)
    expected = optax.contrib.schedule_free_eval_params(state[1], w)
    assert abs(expected[0] - w[0]) > 0.01
    chex.assert_trees_all_close(
        (run.model.weights, run.history.metrics["w"][-1], run.risk),
        (expected, expected[0], jax.nn.softplus(expected[1] - expected[0])),
        rtol=1e-5,
    )


NOISY = (X[:, 0] > 0) ^ (np.arange(24) % 5 == 0)
ENCODER = models.Cosine(models.Functional(lambda w, x: w @ x, jnp.eye(2)))
WAYS = {
    "pairs": (models.Linear(2), pairs.ranked(X, NOISY).padded(), {"batch_size": 4}),
    "within": (models.mahalanobis(2), pairs.same_class(X, NOISY), {"batch_items": 8}),
    "sets": (
        ENCODER,
        pairs.same_class(X, NOISY).padded(),
        {"batch_items": 8, "loss": losses.SupCon(0.5)},
    ),
}


def outcome(sampler, way="pairs", **changes):
    model, source, settings = WAYS[way]
    settings = {"epochs": 4, "steps": 8, "step_size": 0.1} | settings | changes
    run = train(KEY, model, source, sampler=sampler, **settings)
    return jax.tree.leaves(run.model)[0].ravel()[0] + run.risk


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        (sampling.Gibbs, "pairs"),
        *(
            pytest.param(kind, way, marks=pytest.mark.slow)
            for kind in (sampling.Gibbs, sampling.ItemGibbs)
            for way in WAYS
            if (kind, way) != (sampling.Gibbs, "pairs")
        ),
    ],
)
def test_a_weighted_runs_derivative_in_nu_is_that_of_finite_differences(kind, way):
    def function(nu):
        strict = {"clean_tolerance": 0, "warmup": 1} if kind is sampling.ItemGibbs else {}
        return outcome(kind(nu, method="weighted", **strict), way)

    both = jax.jit(jax.value_and_grad(function))
    slope = (both(2.02)[0] - both(1.98)[0]) / 0.04
    assert abs(slope) > 1e-3
    assert_allclose(both(2.0)[1], slope, rtol=0.02)
    assert np.isfinite(both(0.02)[1])  # where much of q underflows


def closing_over(level):
    class Own(sampling.Sampler):
        def tilt(self, snapshot, candidates):
            return -level * snapshot.losses(candidates)

    return Own()


@pytest.mark.parametrize(
    "function",
    [
        lambda nu: outcome(sampling.Gibbs(nu)),
        jax.jit(lambda nu: outcome(sampling.Gibbs(optax.linear_schedule(nu, 1.0, 4)))),
        lambda nu: outcome(sampling.ItemGibbs(sharpness=nu), "sets"),
        lambda nu: outcome(sampling.LossProportional(smoothing=nu)),
        lambda nu: outcome(closing_over(nu)),
        lambda weight: train(
            KEY,
            models.Linear(2),
            pairs.listed(np.eye(2), [(0, 1), (1, 0)], weights=jnp.stack([weight, 1])),
            **SHORT,
        ).model.weights[0],
    ],
)
def test_a_derivative_through_draws_is_refused(function):
    with pytest.raises(ValueError, match=r"no derivative; .*method='weighted'"):
        jax.eval_shape(jax.grad(function), 0.5)


def test_other_derivatives_are_taken_beside_a_traced_nu():
    def function(rate, nu):
        return outcome(sampling.Gibbs(nu), step_size=rate)

    assert jax.eval_shape(jax.vmap(jax.grad(jax.jit(function))), *np.ones((2, 3))).shape == (3,)
