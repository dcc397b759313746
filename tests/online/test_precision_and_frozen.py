"""Labels that float32 would tie, and regret for a model with frozen arrays."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pacpair import models, online
from pacpair.constraints import Ball

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 2)).astype(np.float32)
Y = X @ [1.5, -1] + RNG.normal(size=40)
LEARNER = online.Learner(buffer=online.FIFO(4), step_size=0.5, projection=Ball(1.0))


def fed(labels, chunk):
    state = LEARNER.init(jax.random.key(0), models.Linear(2), X[0])
    for start in range(0, len(X), chunk):
        state = LEARNER.feed(state, X[start : start + chunk], labels[start : start + chunk])
    return state.model.weights


@pytest.mark.parametrize("chunk", [1, 40])
def test_labels_that_rounding_would_tie_are_refused(chunk):
    with pytest.raises(ValueError, match="subtract a constant"):
        fed(1.7e9 + 60 * Y, chunk)


@pytest.mark.parametrize("chunk", [1, 40])
def test_labels_that_survive_rounding_learn_as_their_ranks_do(chunk):
    for labels in (1.7e9 + 1e8 * Y, np.where(Y > 0, 0.7, 0.1)):
        ranks = np.unique(labels, return_inverse=True)[1]
        np.testing.assert_array_equal(fed(labels, chunk), fed(ranks, chunk))


class Scaled(eqx.Module):
    weights: jax.Array
    scale: jax.Array

    def __call__(self, x):
        return self.weights @ (jax.lax.stop_gradient(self.scale) * x)


def test_the_best_model_in_hindsight_keeps_the_frozen_arrays(key):
    scale = np.float32([3, 2])
    found = online.regret(LEARNER, key, Scaled(jnp.zeros(2), jnp.asarray(scale)), X, Y)
    expected = online.regret(LEARNER, key, models.Linear(2), scale * X, Y)
    np.testing.assert_allclose(found[:4], expected[:4], rtol=1e-3)
    np.testing.assert_array_equal(found.best.scale, scale)
