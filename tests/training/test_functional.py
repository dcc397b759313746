"""`models.Functional`, with Flax linen and Keras."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from pacpair import metrics, models, pairs, train
from tests.optional import flax_nnx, keras_on_jax

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
PAIRS = pairs.ranked(X, X[:, 0] > X[:, 1])
SETTINGS = {"optimizer": optax.adamw, "step_size": 0.05, "epochs": 2, "steps": 30, "batch_size": 8}


def test_a_linen_module_trains_with_dropout_and_keeps_its_statistics():
    flax_nnx()
    from flax import linen

    class Scorer(linen.Module):
        @linen.compact
        def __call__(self, x, train=False):
            x = linen.BatchNorm(use_running_average=True)(linen.Dense(8)(x))
            return linen.Dense(1)(linen.Dropout(0.2, deterministic=not train)(x))

    def apply(variables, x, key, train):
        return Scorer().apply(variables, x[None], train, rngs={"dropout": key})[0]

    variables = jax.jit(Scorer().init)(KEY, X)
    run = train(KEY, models.Functional(apply, variables), PAIRS, **SETTINGS)
    scores = jax.jit(Scorer().apply)(run.model.params, X)
    assert metrics.auc(scores[:, 0], X[:, 0] > X[:, 1]) > 0.99
    chex.assert_trees_all_equal(run.model.params["batch_stats"], variables["batch_stats"])
    assert_allclose(models.embed(run.model, X), scores, atol=1e-5)
    assert not np.allclose(run.model(X[0], key=KEY), scores[0], atol=1e-3)
    plain = models.Functional(Scorer().apply, run.model.params)
    assert_allclose(models.embed(plain, X), scores, atol=1e-5)


@pytest.mark.slow
def test_a_keras_network_trains_and_takes_its_weights_back():
    keras = keras_on_jax()
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "tanh"), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
    network = keras.Sequential([keras.Input((3,)), *layers])

    def apply(weights, x, key, training):
        state = [
            jax.random.bits(jax.random.fold_in(key, k), (2,)) if "seed" in v.name else v.value
            for k, v in enumerate(network.non_trainable_variables)
        ]
        return network.stateless_call(weights, state, x[None], training=training)[0][0]

    with pytest.raises(TypeError, match=r"variable\.value"):
        models.Functional(apply, network.trainable_variables)
    with jax.numpy_rank_promotion("allow"):
        model = models.Functional(apply, [v.value for v in network.trainable_variables])
        run = train(KEY, model, PAIRS, **SETTINGS)
        for variable, value in zip(network.trainable_variables, run.model.params, strict=True):
            variable.assign(value)
        scores = network(X)
        assert_allclose(models.embed(run.model, X), scores, atol=1e-5)
        dropped = jax.vmap(lambda key: run.model(X[0], key=key))(jax.random.split(KEY, 9))
    assert metrics.auc(scores[:, 0], X[:, 0] > X[:, 1]) > 0.99
    assert jnp.ptp(dropped) > 0.1
