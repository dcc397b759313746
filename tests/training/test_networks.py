"""Dropout, BatchNorm, frozen arrays and optimisers that need the loss, in Equinox and Flax."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from pacpair import Status, losses, metrics, models, online, pairs, train
from pacpair.adversary import InputAscent, Simultaneous, WeightAscent
from pacpair.constraints import Ball
from pacpair.sampling import Gibbs
from pacpair.training import Trainer
from tests import oracles
from tests.optional import flax_nnx

rng = np.random.default_rng(0)
X = (rng.normal(size=(40, 3)) * [1, 2, 3] + [5, 0, -5]).astype(np.float32)
RANKED = pairs.ranked(X, X[:, 0] + rng.normal(size=40))
DIFFERENCES = np.subtract(*eqx.filter_jit(lambda: RANKED.table().examples())().items)
CLASSES = pairs.same_class(X, X[:, 1] > 0, balanced=True)
KEY = jax.random.key(0)
SHORT = {"epochs": 2, "steps": 5, "step_size": 0.01}


class Dropped(eqx.Module):
    weights: jax.Array
    dropout: eqx.nn.Dropout = eqx.nn.Dropout(0.5)

    def __call__(self, x, *, key):
        return self.weights @ self.dropout(x, key=key)


def flax_dropped(weights):
    nnx = flax_nnx()

    class Network(nnx.Module):
        def __init__(self):
            self.weights, self.dropout = nnx.Param(weights), nnx.Dropout(0.5, rngs=nnx.Rngs(0))

        def __call__(self, x):
            return self.dropout(x) @ self.weights[...]

    return Network()


def keyed_loss(w, v, example, key):
    return -models.margin(w, example, key=key)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Dropped, {"steps": 100}),
        pytest.param(Dropped, {"batch_size": 50}, marks=pytest.mark.slow),
        (Dropped, {"batch_items": 2, "steps": 100}),
        (Dropped, {"batch_size": 50, "loss": keyed_loss}),
        (flax_dropped, {"steps": 100}),
        pytest.param(
            flax_dropped,
            {"batch_size": 50, "loss": lambda w, v, e: -w(e.items[0])},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_dropout_is_drawn_afresh_for_every_example(kind, settings):
    """A unit is kept in half of 200 or more examples, so its weight gains about 1, not 0 or 2."""
    source = pairs.ranked(np.stack([np.ones(300), np.zeros(300)]), [1, 0])
    settings = {"loss": losses.MarginLoss(jnp.negative), "epochs": 2, "steps": 2} | settings
    run = train(KEY, kind(jnp.zeros(300)), source, step_size=0.5 / settings["steps"], **settings)
    gains = np.asarray(run.model.weights[...])
    assert gains.mean() == pytest.approx(1, abs=0.02)
    assert gains.std() == pytest.approx(200**-0.5, rel=0.15)


@pytest.mark.parametrize("kind", [Dropped, flax_dropped])
def test_losses_for_q_have_no_dropout(kind):
    model = kind(jnp.array([0.5, -0.2, 0.1]))
    attack = WeightAscent(0.0)
    run = train(KEY, model, RANKED, sampler=Gibbs(), adversary=attack, **SHORT)
    w = np.asarray(run.model.weights[...])
    expected = oracles.logistic(DIFFERENCES @ w)
    assert_allclose(run.q, oracles.gibbs(expected, 1), rtol=1e-4)
    assert_allclose(metrics.risk(run.model, RANKED), expected.mean(), rtol=1e-5)
    assert_allclose(models.embed(run.model, X), X @ w, atol=1e-5)


def normalised(flavour):
    """BatchNorm on the raw features, whose statistics are known, and then a linear map."""
    if flavour == "flax":
        nnx = flax_nnx()
        layers = (
            nnx.BatchNorm(3, momentum=0.9, rngs=nnx.Rngs(0)),
            nnx.Linear(3, 2, rngs=nnx.Rngs(0)),
        )
        return models.Metric(nnx.Sequential(*layers))

    def build():
        norm = eqx.nn.BatchNorm(3, "my axis", momentum=0.9, mode=flavour)
        return eqx.nn.Sequential([norm, eqx.nn.Linear(3, 2, key=KEY)])

    class Network(eqx.Module):
        layers: eqx.nn.Sequential = eqx.field(default_factory=build)

        def __call__(self, x, state):
            return self.layers(x, state)

    return models.Metric(models.Stateful(*eqx.nn.make_with_state(Network)()))


@pytest.mark.parametrize(
    ("flavour", "settings"),
    [
        ("batch", {"batch_items": 200, "average": 0.5}),
        pytest.param(
            "ema", {"batch_size": 100, "adversary": WeightAscent(0.1)}, marks=pytest.mark.slow
        ),
        pytest.param("flax", {"batch_items": 200}, marks=pytest.mark.slow),
        pytest.param(
            "flax", {"batch_size": 100, "adversary": InputAscent(0.01)}, marks=pytest.mark.slow
        ),
    ],
)
def test_batch_norm_tracks_the_data_and_is_never_trained(flavour, settings):
    pulls = {"penalty": 1.0, "projection": Ball(3.0), "optimizer": optax.adamw}
    run = train(
        KEY, normalised(flavour), CLASSES, epochs=2, steps=50, step_size=0.01, **pulls, **settings
    )
    mean, variance = [leaf for leaf in models.statistics(run.model) if leaf.shape == (3,)]
    assert run.status == Status.OK
    assert_allclose(mean, X.mean(axis=0), atol=0.25)
    assert_allclose(variance, X.var(axis=0), rtol=0.15)
    # In inference mode an item's embedding does not depend on the others.
    assert_allclose(models.embed(run.model, X)[:3], models.embed(run.model, X[:3]), atol=1e-5)


def test_a_step_with_batch_norm_matches_numpy():
    nnx = flax_nnx()

    class Network(nnx.Module):
        def __init__(self):
            self.norm = nnx.BatchNorm(3, use_scale=False, use_bias=False, rngs=nnx.Rngs(0))
            self.weights = nnx.Param(jnp.zeros(3))

        def __call__(self, x):
            return self.norm(x) @ self.weights[...]

    settings = {"epochs": 1, "steps": 1, "batch_size": 6, "step_size": 1, "keep_draws": True}
    run = train(KEY, Network(), RANKED, **settings)
    first, second = (X[index[0]] for index in run.history.draws.items)
    spread = np.vstack([first, second]).std(axis=0)
    assert_allclose(run.model.weights[...], (first - second).mean(axis=0) / spread / 2, rtol=1e-3)


def test_stored_statistics_stay_as_they_are():
    class Pretrained(eqx.Module):
        norm: eqx.nn.BatchNorm
        state: eqx.nn.State
        weights: jax.Array

        def __call__(self, x):
            return self.weights @ self.norm(x, self.state)[0]

    norm, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(3, "batch", inference=True, mode="batch")
    in_flax = normalised("flax")
    in_flax.embedding.eval()
    for model, source in ((Pretrained(norm, state, jnp.ones(3)), RANKED), (in_flax, CLASSES)):
        run = train(KEY, model, source, penalty=0.5, **SHORT)
        chex.assert_trees_all_equal(models.statistics(run.model), models.statistics(model))
        assert run.risk < run.history.risk[0]


def scaled(function):
    nnx = flax_nnx()

    class Network(nnx.Module):
        def __init__(self):
            self.scale, self.function = nnx.Param(jnp.ones(())), function

        def __call__(self, x):
            return self.scale[...] * self.function(x)

    return Network()


@pytest.mark.parametrize(
    ("function", "of_batch"),
    [
        (lambda x: x.mean(axis=(1, 2)), True),  # on one cube it gives the same shape
        (lambda x: x.reshape(len(x), -1)[:, :3], True),
        (lambda x: jax.nn.softmax(x, axis=0), False),
        (lambda x: x / jnp.linalg.norm(x), False),
        (lambda x: x.mean(axis=(0, 1)), False),
    ],
)
def test_a_flax_model_may_take_a_batch_or_one_item(function, of_batch):
    cubes = rng.normal(size=(5, 4, 4, 4))
    expected = function(cubes) if of_batch else jax.vmap(function)(cubes)
    assert_allclose(models.embed(scaled(function), cubes), expected, atol=1e-6)


@pytest.mark.parametrize("default", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_flag_in_the_call_follows_the_mode(default):
    nnx = flax_nnx()

    class Flagged(nnx.Module):
        def __init__(self):
            self.norm = nnx.BatchNorm(3, momentum=0.5, use_running_average=True, rngs=nnx.Rngs(0))

        def __call__(self, x, train=default):
            return self.norm(x, use_running_average=not train)

    run = train(KEY, models.Metric(Flagged()), CLASSES, batch_size=200, **SHORT)
    assert_allclose(run.model.embedding.norm.mean[...], X.mean(axis=0), atol=0.3)
    assert_allclose(models.embed(run.model, X), run.model.embedding(X, False), atol=1e-5)
    with pytest.raises(TypeError, match="updates its statistics"):
        train(KEY, models.Metric(Flagged()), CLASSES, loss=keyed_loss, **SHORT)


def test_other_statistics_are_carried_too():
    nnx = flax_nnx()

    class Counting(nnx.Module):
        def __init__(self):
            self.weights, self.calls = nnx.Param(jnp.zeros(3)), nnx.BatchStat(jnp.zeros(()))

        def __call__(self, x):
            self.calls[...] += 1
            return x @ self.weights[...]

    assert train(KEY, Counting(), RANKED, **SHORT).model.calls[...] == 1 + 2 * 5


def test_a_backbone_with_state_may_be_a_layer_but_needs_more_than_a_pair():
    layers = [normalised("batch").embedding, eqx.nn.Dropout(0.1), eqx.nn.Linear(2, 2, key=KEY)]
    with pytest.warns(UserWarning, match="give batch_size or batch_items"):
        run = train(KEY, models.Metric(eqx.nn.Sequential(layers)), CLASSES, **SHORT)
    assert models.statistics(run.model)[0] == 1 + 2 * 5


def test_a_model_from_plain_vmap_still_has_an_inference_mode():
    batch = jax.vmap(lambda weights: Dropped(weights))(X[:2])
    assert_allclose(models.embed(jax.tree.map(lambda a: a[1], batch), X), X @ X[1], rtol=1e-5)


def test_a_parameter_that_is_only_named_key_is_left_alone():
    class ByColumn(models.Linear):
        def __call__(self, x, key="features"):
            return super().__call__(x[key])

    run = train(KEY, ByColumn(3), pairs.ranked({"features": X}, X[:, 0]), **SHORT)
    assert run.risk < np.log(2)


class Frozen(eqx.Module):
    weights: jax.Array
    scale: jax.Array
    wrapper: object = eqx.field(static=True, default=lambda function: function)

    def __call__(self, x):
        return self.wrapper(lambda w, s: w @ jax.lax.stop_gradient(s * x))(self.weights, self.scale)


def scanned(function):
    return lambda w, s: jax.lax.scan(lambda _, __: (function(w, s), None), 0.0, length=1)[0]


@pytest.mark.parametrize(
    "wrapper",
    [
        Frozen.wrapper,
        scanned,
        *(pytest.param(each, marks=pytest.mark.slow) for each in (jax.jit, jax.checkpoint)),
    ],
)
def test_frozen_arrays_neither_move_nor_count(wrapper):
    settings = SHORT | {"penalty": 1.0, "projection": Ball(0.02), "optimizer": optax.adamw}
    run = train(KEY, Frozen(jnp.zeros(3), jnp.array(2.0), wrapper), RANKED, **settings)
    plain = train(KEY, models.Linear(3), eqx.tree_at(lambda p: p.items, RANKED, 2 * X), **settings)
    assert run.model.scale == 2
    assert_allclose(run.model.weights, plain.model.weights, atol=1e-6)


def test_a_projection_may_read_a_frozen_array():
    def projection(w):
        return eqx.tree_at(lambda w: w.weights, w, jnp.clip(w.weights, max=w.scale))

    run = train(
        KEY,
        Frozen(jnp.zeros(3), jnp.array(0.01)),
        RANKED,
        projection=projection,
        **SHORT | {"step_size": 99},
    )
    assert run.model.weights.max() == jnp.array(0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"buffer": online.RSx(5), "step_size": 0.01},
        {"buffer": online.FullHistory(40), "leader": online.Leader(1.0, tolerance=1e-3)},
    ],
)
def test_an_online_learner_leaves_frozen_arrays_too(settings):
    learner = online.Learner(penalty=1.0, projection=Ball(0.1), **settings)
    frozen, plain = (
        learner.feed(learner.init(KEY, model, x[0]), x, X[:, 0]).average
        for model, x in ((Frozen(jnp.zeros(3), jnp.array(2.0)), X), (models.Linear(3), 2 * X))
    )
    assert frozen.scale == 2
    assert_allclose(frozen.weights, plain.weights, atol=1e-3)


def test_lbfgs_on_the_whole_table_finds_scikit_learns_optimum():
    whole = {"sampler": Gibbs(np.inf, method="weighted"), "batch_size": RANKED.size}
    run = train(
        KEY,
        models.Linear(3),
        RANKED,
        optimizer=optax.lbfgs(),
        penalty=0.1,
        epochs=2,
        steps=15,
        **whole,
    )
    d = DIFFERENCES
    peer = LogisticRegression(C=1 / (0.2 * len(d)), fit_intercept=False, tol=1e-8)
    peer.fit(np.vstack([d, -d]), np.repeat([1, 0], len(d)))
    assert_allclose(run.model.weights, peer.coef_[0], atol=1e-3)


def test_polyaks_step_is_given_the_loss():
    source = pairs.listed(X, [(0, 1)])
    run = train(KEY, models.Linear(3), source, optimizer=optax.polyak_sgd(9.0), epochs=1, steps=1)
    gradient = -(X[0] - X[1]) / 2
    assert_allclose(run.model.weights, -np.log(2) * gradient / (gradient @ gradient), rtol=1e-5)

    learner = online.Learner(buffer=online.FIFO(1), optimizer=optax.polyak_sgd(9.0))
    state = learner.feed(learner.init(KEY, models.Linear(3), X[0]), X[:2], [1, 0])
    assert_allclose(state.model.weights, run.model.weights, rtol=1e-5)


def test_a_plateau_reduces_the_descent_but_not_a_rising_ascent():
    def loss(w, v, example):
        return 1 + v + w[0] - jax.lax.stop_gradient(w[0])  # only v changes its value

    optimizer = optax.chain(
        optax.sgd(1.0), optax.contrib.reduce_on_plateau(0.5, patience=1, atol=1e-3, rtol=0)
    )
    run = train(
        KEY,
        jnp.zeros(1),
        RANKED,
        loss=loss,
        adversary=Simultaneous(0.0),
        optimizer=optimizer,
        epochs=1,
        steps=4,
    )
    assert_array_equal(run.model, [-(1 + 0.5 + 0.25 + 0.125)])
    assert run.v == 4


class Keyless(Dropped):
    def __call__(self, x):
        return self.weights @ self.dropout(x)


def tied():
    nnx = flax_nnx()
    layer = nnx.Linear(3, 3, rngs=nnx.Rngs(0))
    return models.Metric(nnx.Sequential(layer, layer))


def plain_loss(w, v, example):
    return -models.margin(w, example)


class Unreduced(models.Metric):
    def compare(self, a, b):
        return a * b


@pytest.mark.parametrize(
    ("build", "settings", "message"),
    [
        (lambda: Keyless(jnp.ones(3)), {}, "Dropout that got no key"),
        (lambda: Dropped(jnp.ones(3)), {"loss": plain_loss}, "Dropout that got no key"),
        (lambda: normalised("batch").embedding.network, {}, "models.Stateful"),
        (lambda: normalised("batch"), {"loss": plain_loss}, "state .* needs a MarginLoss"),
        (lambda: models.Stateful(models.Linear(3), {}), {}, "make_with_state"),
        (tied, {}, "two places"),
        (lambda: Unreduced(models.mlp(KEY, 3, outputs=2)), {}, "one number per pair"),
        (lambda: models.Linear(3), {"loss": losses.MarginLoss(jnp.sum)}, "one loss per margin"),
        (lambda: models.Linear(3), {"penalty": lambda m: m.weights}, "penalty must give one"),
    ],
)
def test_what_a_model_cannot_get_is_named(build, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train(KEY, build(), CLASSES, batch_size=2, **SHORT, **settings)


def test_a_trainer_refuses_tied_parameters_too():
    with pytest.raises(ValueError, match="two places"):
        Trainer(**SHORT).init(KEY, tied(), CLASSES)


@pytest.mark.parametrize("build", [lambda: flax_dropped(jnp.ones(3)), lambda: Dropped(jnp.ones(3))])
def test_an_online_learner_refuses_dropout(build):
    with pytest.raises(TypeError, match="inference"):
        online.Learner(buffer=online.RSx(5), step_size=0.1).init(KEY, build(), X[0])


def precisions(jaxpr):
    for equation in getattr(getattr(jaxpr, "jaxpr", jaxpr), "eqns", ()):
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            yield equation.params["precision"]
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from precisions(inner)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (models.Linear(3), {"sampler": Gibbs()}),
        (models.mlp(KEY, 3), {"adversary": InputAscent(0.1)}),
        (models.Bilinear(3), {"batch_items": 4}),
        (models.Linear(3), {"loss": lambda w, v, e: e.items[0] @ w.weights}),
    ],
)
def test_no_product_is_left_to_an_accelerators_default_precision(model, settings):
    source = pairs.same_class(X, np.arange(len(X)) % 2) if "batch_items" in settings else RANKED

    def program():
        return jax.make_jaxpr(lambda m: train(KEY, m, source, **SHORT, **settings).model)(model)

    assert set(precisions(program())) == {(jax.lax.Precision.HIGHEST,) * 2}
    with jax.default_matmul_precision("tensorfloat32"):
        assert (jax.lax.Precision.HIGH,) * 2 in set(precisions(program()))


def test_cosine_keeps_the_batch_axis_of_a_flax_tower_that_pools():
    nnx = flax_nnx()

    class Pooled(nnx.Module):
        def __init__(self):
            self.words = nnx.Embed(9, 8, rngs=nnx.Rngs(0))

        def __call__(self, ids):  # one item would run too, and be pooled over its features
            return self.words(ids).mean(axis=1)

    ids, tower = np.arange(20).reshape(4, 5) % 9, Pooled()
    expected = tower(ids) / jnp.linalg.norm(tower(ids), axis=1, keepdims=True)
    assert_allclose(models.embed(models.Cosine(tower), ids), expected, atol=1e-6)
    source, settings = pairs.matched(ids, ids[::-1]), {"epochs": 1, "steps": 2, "batch_items": 8}
    run = train(KEY, models.Cosine(tower), source, loss=losses.InfoNCE(), step_size=0.1, **settings)
    assert run.status == Status.OK
