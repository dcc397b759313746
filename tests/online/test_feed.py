"""`feed` gives the state of one `step` for each item, under every transformation."""

import os
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pacpair import losses, models, online
from pacpair.constraints import Ball

COUNT = 1100
LOSSES = ("logistic", "hinge", "squared", "squared_hinge", "exponential", "sigmoid")
SHAPES = ((1, 1), (100, 32), (1, 1024), (1024, 16), (16, 1024), (7, 1), (128, 128))


def stream(width, count=COUNT):
    rng = np.random.default_rng(width)
    x = rng.normal(size=(count, width)).astype(np.float32) / np.float32(width**0.5)
    return x, np.digitize(x.sum(axis=1) + rng.normal(size=count), [-0.5, 0.5])


def case(number):
    """Settings and a width. Each choice cycles with its own period, so that they mix."""
    slots, width = SHAPES[number % 7]
    rule = (online.RSx, online.Reservoir, online.FIFO)[number // 2 % 3]
    learner = online.Learner(
        buffer=rule(slots),
        loss=getattr(losses, LOSSES[(number + number // 6) % 6]),
        step_size=(online.InverseSqrt(0.05), 0.01, online.InverseTime(0.1))[number // 4 % 3],
        projection=Ball(0.2) if number % 5 < 2 else None,
        penalty=0.1 if number % 4 == 1 else None,
        nu=2.0 if number % 3 == 2 else None,
        pairing="same_class" if number % 8 == 3 else "ranked",
        average="plain" if number % 9 == 4 else "weighted",
    )
    return learner, width


def assert_feed_agrees_with_steps(learner, width):
    x, y = stream(width)
    start = learner.init(jax.random.key(0), models.Linear(width), x[0])
    found = learner.feed(start, x, y)
    expected, _ = jax.lax.scan(lambda s, row: (learner.step(s, *row)[0], None), start, (x, y))
    assert (found.seen, found.status) == (COUNT, 0)
    assert found.model.weights.any()
    chex.assert_trees_all_equal(found.buffer, expected.buffer)
    chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "number", [1, 2, *(pytest.param(each, marks=pytest.mark.slow) for each in (0, 5))]
)
def test_feed_agrees_with_single_steps(number):
    assert_feed_agrees_with_steps(*case(number))


@pytest.mark.slow
@pytest.mark.parametrize("x64", ["0", "1"])
def test_they_agree_for_every_part_under_the_optimisations_that_users_have(x64):
    """In its own process, since the tests turn optimisations off."""
    program = (
        "from tests.online.test_feed import assert_feed_agrees_with_steps, case\n"
        "for number in range(9): assert_feed_agrees_with_steps(*case(number))"
    )
    variables = os.environ | {"XLA_FLAGS": "", "JAX_ENABLE_X64": x64}
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)


@pytest.fixture
def small():
    learner = online.Learner(buffer=online.RSx(4), step_size=0.1)
    x, y = stream(2, 20)
    return learner, learner.init(jax.random.key(0), models.Linear(2), x[0]), x, y


def test_the_buffer_may_lie_on_several_devices(small):
    learner, start, x, y = small
    by_slot = NamedSharding(Mesh(jax.devices(), "devices"), PartitionSpec("devices"))
    found = learner.feed(start._replace(buffer=jax.device_put(start.buffer, by_slot)), x, y)
    chex.assert_trees_all_close(jax.device_get(found), learner.feed(start, x, y), atol=1e-6)


def test_feed_works_inside_a_jit_that_closes_over_everything(small):
    learner, *arguments = small
    expected = learner.feed(*arguments)
    chex.assert_trees_all_close(jax.jit(lambda: learner.feed(*arguments))(), expected, atol=1e-6)


def test_the_gradient_through_feed_matches_finite_differences(small):
    _, start, x, y = small

    def weight(step_size):
        learner = online.Learner(buffer=online.RSx(4), step_size=step_size)
        return learner.feed(start, x, y).average.weights[0]

    slope = (weight(0.51) - weight(0.49)) / 0.02
    np.testing.assert_allclose(jax.grad(weight)(0.5), slope, rtol=1e-3)


def test_a_schedule_may_close_over_a_batched_value(small):
    learner, start, x, y = small

    def weights(rate):
        scheduled = online.Learner(buffer=online.RSx(4), step_size=lambda _: rate)
        state = scheduled.init(jax.random.key(0), models.Linear(2), x[0])
        return scheduled.feed(state, x, y).model.weights

    found = jax.vmap(weights)(jnp.array([0.0, 0.1]))
    np.testing.assert_allclose(found, [[0, 0], learner.feed(start, x, y).model.weights], atol=1e-6)
