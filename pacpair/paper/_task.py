"""The paper's synthetic ranking task, and one run of its algorithms on it."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from pacpair._core.types import Scalar
from pacpair.adversary import WeightAscent
from pacpair.losses import logistic
from pacpair.pairs import Example, Listed, listed
from pacpair.sampling import Gibbs
from pacpair.training import Run, train

TRUE_WEIGHTS = (1.5, -1.0)
SAMPLE_SIZES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100)
MAX_ITEMS = max(SAMPLE_SIZES)
PAIRS = 1000
TEST_ITEMS = 500
EPOCHS, STEPS = 30, 300  # of Figure 3
STEP_SIZE = 0.1
NU = 1.0
RADIUS = 0.05
ASCENT_STEPS = 6

# One array per coordinate: a trailing axis of two would keep XLA from vectorising over pairs.
Points = tuple[Float[Array, "*items"], Float[Array, "*items"]]


class Plane(eqx.Module):
    """The linear scorer w·x on `Points`."""

    weights: tuple[Scalar, Scalar]

    def __call__(self, x: Points) -> Float[Array, "*items"]:
        return self.weights[0] * x[0] + self.weights[1] * x[1]


class Task(NamedTuple):
    pairs: Listed
    scores: Float[Array, " items"]
    test_items: Points


def true_scores(x: Points) -> Float[Array, "*items"]:
    return TRUE_WEIGHTS[0] * x[0] + TRUE_WEIGHTS[1] * x[1]


def make_task(
    key: PRNGKeyArray,
    n: Int[ArrayLike, ""],
    noise: Float[ArrayLike, ""],
    *,
    pairs: int = PAIRS,
    test_items: int = TEST_ITEMS,
    max_items: int = MAX_ITEMS,
) -> Task:
    """Labelled pairs among n Gaussian items, padded to `max_items`, and clean test items."""
    # One draw serves everything, because each random call takes long to compile.
    uniform = jax.random.uniform(key, (2 * pairs + 3 * max_items + 2 * test_items,), minval=2**-24)
    first, offset = uniform[: 2 * pairs].reshape(2, pairs)
    normal = 2**0.5 * jax.scipy.special.erfinv(2 * uniform[2 * pairs :] - 1)
    *x, errors = normal[: 3 * max_items].reshape(3, max_items)
    test_x = normal[3 * max_items :].reshape(2, test_items)

    i = (first * n).astype(jnp.int32)
    j = (i + 1 + (offset * (n - 1)).astype(jnp.int32)) % n
    scores = true_scores((x[0], x[1])) + noise * errors
    label = jnp.where(scores[i] > scores[j], 1, -1)
    winner_first = jnp.where(label[:, None] > 0, jnp.stack([i, j], 1), jnp.stack([j, i], 1))
    differences = tuple(label * (each[i] - each[j]) for each in x)
    training = listed(tuple(x), winner_first, covariates=differences)
    return Task(training, scores, (test_x[0], test_x[1]))


def weight_ascent(
    radius: Float[ArrayLike, ""], steps: Int[ArrayLike, ""] = ASCENT_STEPS
) -> WeightAscent:
    """SGDA-Q's adversary."""
    return WeightAscent(radius, steps=steps, step_size=STEP_SIZE)


def difference_loss(model: Plane, v: None, pair: Example) -> Scalar:
    """The logistic loss of w·(winner - loser). As in the paper, the differences are the inputs."""
    return logistic(model(pair.covariates))


def fit(
    key: PRNGKeyArray,
    pairs: Listed,
    *,
    nu: Float[ArrayLike, ""],
    attack: WeightAscent | None,
    epochs: int,
    steps: int,
) -> Run:
    """SGD-Q or, with an attack, SGDA-Q, from w = 0.

    SGDA-Q takes its first q at w + v. SGD-Q's is uniform without a warm-up, since w = 0.
    """
    return train(
        key,
        Plane((jnp.zeros(()), jnp.zeros(()))),
        pairs,
        loss=difference_loss,
        sampler=Gibbs(nu, warmup=0),
        adversary=attack,
        step_size=STEP_SIZE,
        epochs=epochs,
        steps=steps,
    )
