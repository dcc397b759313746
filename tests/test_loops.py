"""The loops over steps and over items stack no output.

In JAX 0.11.1, which Colab ships, a small loop that did so would take quadratic time.
"""

import jax
import numpy as np
import pytest

from pacpair import models, online, pairs, sampling, train
from pacpair._core.arrays import equations

LONG = 1009  # a prime, so no other axis has this length
X = np.random.default_rng(0).normal(size=(LONG, 2))


def long_outputs(function, *arguments):
    """The shapes of the outputs that the scans of `LONG` steps stack."""
    scans = [
        each
        for each in equations(jax.make_jaxpr(function)(*arguments).jaxpr)
        if each.primitive.name == "scan" and each.params["length"] == LONG
    ]
    assert scans
    shapes = [output.aval.shape for scan in scans for output in scan.outvars]
    return [shape for shape in shapes if shape[:1] == (LONG,)]


def test_a_stacked_output_is_seen():
    stacking = jax.jit(lambda x: jax.lax.scan(lambda total, row: (total + row, total), x[0], x))
    assert long_outputs(stacking, X) == [(LONG, 2)]


@pytest.mark.parametrize(
    "sampler",
    [sampling.Uniform(), sampling.Gibbs(1.0, method="rejection"), sampling.ItemGibbs()],
    ids=lambda sampler: type(sampler).__name__,
)
def test_training_stacks_nothing_for_each_step(sampler, key):
    data = pairs.ranked(X[:20], X[:20, 0] > 0)
    settings = {"step_size": 0.1, "epochs": 2, "steps": LONG, "average": 0.5, "keep_draws": True}

    def history(key):
        return train(key, models.Linear(2), data, sampler=sampler, **settings).history

    assert not long_outputs(history, key)


def test_feeding_stacks_nothing_for_each_item(key):
    learner = online.Learner(buffer=online.RSx(4), step_size=0.1)
    start = learner.init(key, models.Linear(2), X[0])
    assert not long_outputs(learner.feed, start, X, X[:, 0])
