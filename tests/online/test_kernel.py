"""`feed` outside `jit` has a faster loop for small linear learners. It must change no result."""

import os
import pickle
import subprocess
import sys

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding

from pacpair import losses, models, online
from pacpair._core.parallel import BY_DEVICE, all_devices
from pacpair.constraints import Ball
from pacpair.online import _kernel, _learner

COMPILED = _learner._feed_in_one_kernel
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


def assert_both_loops_agree(learner, width):
    x, y = stream(width)
    start = learner.init(jax.random.key(0), models.Linear(width), x[0])
    found, expected = learner.feed(start, x, y), eqx.filter_jit(learner.feed)(start, x, y)
    assert (found.seen, found.status) == (COUNT, 0)
    assert found.model.weights.any()
    chex.assert_trees_all_equal(found.buffer, expected.buffer)
    chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-6)


@pytest.fixture
def kernel_calls(monkeypatch):
    calls = []

    def counted(*arguments):
        calls.append(arguments)
        return COMPILED(*arguments)

    monkeypatch.setattr(_learner, "_feed_in_one_kernel", counted)
    return calls


@pytest.mark.parametrize("number", [0, 1, 5])
def test_the_kernel_agrees_with_the_general_loop(number, kernel_calls):
    assert_both_loops_agree(*case(number))
    assert kernel_calls


@pytest.mark.slow
@pytest.mark.parametrize("x64", ["0", "1"])
def test_the_kernel_agrees_for_every_part_under_the_optimisations_that_users_have(x64):
    """In its own process, since the tests turn optimisations off, and XLA fails by aborting."""
    program = (
        "from tests.online.test_kernel import assert_both_loops_agree, case\n"
        "for number in range(14): assert_both_loops_agree(*case(number))"
    )
    variables = os.environ | {"XLA_FLAGS": "", "JAX_ENABLE_X64": x64}
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)


@pytest.mark.skipif(not _kernel.SETS_ATTRIBUTE, reason="this release of XLA is left to choose")
def test_the_attribute_reaches_the_compiled_loop(kernel_calls):
    learner, width = case(1)
    x, y = stream(width)
    learner.feed(learner.init(jax.random.key(0), models.Linear(width), x[0]), x, y)
    text = COMPILED.lower(*kernel_calls[0]).compile().as_text()
    kernels = [line for line in text.splitlines() if 'xla_cpu_small_call="true"' in line]
    assert any(f"f32[{width}]" in line for line in kernels)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": optax.adam},
        {"loss": losses.MarginLoss(lambda m: jnp.sort(jnp.stack([m, -m]), axis=0)[1] - m + 1)},
        {"step_size": optax.constant_schedule(0.1)},
        {"projection": lambda w: optax.projections.projection_l1_ball(w, 1.0)},
        {"penalty": lambda model: jnp.sort(model.weights)[0] ** 2},
        {"buffer": online.RSx(2000)},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_unknown_parts_and_large_buffers_take_the_general_loop(settings, kernel_calls):
    learner = online.Learner(**{"buffer": online.RSx(4), "step_size": 0.1} | settings)
    x, y = stream(3, 20)
    state = learner.feed(learner.init(jax.random.key(0), models.Linear(3), x[0]), x, y)
    assert (state.seen, kernel_calls) == (20, [])


@pytest.fixture
def small():
    learner = online.Learner(buffer=online.RSx(4), step_size=0.1)
    x, y = stream(2, 20)
    return learner, learner.init(jax.random.key(0), models.Linear(2), x[0]), x, y


def test_an_unpickled_learner_takes_the_kernel_too(small, kernel_calls):
    learner, *arguments = pickle.loads(pickle.dumps(jax.device_get(small)))
    assert learner.feed(*arguments).seen == 20
    assert kernel_calls


def test_a_state_on_several_devices_takes_the_general_loop(small, kernel_calls):
    learner, start, x, y = small
    spread = jax.device_put(start.buffer, NamedSharding(all_devices(), BY_DEVICE))
    found = learner.feed(start._replace(buffer=spread), x, y)
    assert not kernel_calls
    chex.assert_trees_all_close(jax.device_get(found), learner.feed(start, x, y), atol=1e-6)


def test_feed_works_inside_a_jit_that_closes_over_everything(small):
    learner, *arguments = small
    expected = learner.feed(*arguments)
    chex.assert_trees_all_close(jax.jit(lambda: learner.feed(*arguments))(), expected, atol=1e-6)


def test_the_gradient_through_feed_matches_the_kernels_finite_differences(small):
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
