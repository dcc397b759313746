"""The paper's synthetic ranking task, and one trial on it from parts that may be swapped."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from pacpair._core.checks import as_array, require, require_count, require_non_negative
from pacpair._core.types import Scalar
from pacpair.adversary import WeightAscent
from pacpair.metrics import pair_error
from pacpair.models import Linear
from pacpair.pairs import Listed, Pairs, all_pairs, listed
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

# Points in the plane, as one array for each coordinate.
Points = tuple[Float[Array, "*items"], Float[Array, "*items"]]


class Trial(NamedTuple):
    """A `run`, and the share of the clean test pairs that its model misranks."""

    error: Scalar
    run: Run


class Sample(NamedTuple):
    """The data of one trial. Each pair has its winner first, by the noisy `scores`."""

    items: Points
    scores: Float[Array, " items"]
    pairs: Int[Array, "pairs 2"]
    test_items: Points


def task(
    key: PRNGKeyArray,
    n: Int[ArrayLike, ""],
    noise: Float[ArrayLike, ""],
    *,
    features: int = 2,
    pairs: int = PAIRS,
    test_items: int = TEST_ITEMS,
    max_items: int = MAX_ITEMS,
) -> tuple[Listed, Pairs]:
    """Training pairs among n items, each with its winner first, and all pairs of fresh test items.

    Items are standard Gaussian, and score (1.5, -1, 0, ...)·x. `n` and `noise` may be traced; the
    other numbers fix shapes.

    Args:
        n: from 2 to `max_items`.
        noise: the standard deviation of the noise in a training item's score; the paper's is 1.
        features: the dimension, at least 2. With one key, more features only add columns.
        pairs: how many training pairs are drawn, uniformly and with replacement.
        test_items: how many items, with clean scores, are tested on.
        max_items: the items that the source holds, of which only the first n are paired.
    """
    sizes = {"pairs": pairs, "test_items": test_items, "max_items": max_items}
    for name, size in (sizes | {"features": features}).items():
        require_count(name, size)
        require(size >= 2 or name == "pairs", f"{name} must be at least 2", size)
    count = as_array(n)
    is_valid = require_non_negative("noise", as_array(noise))
    is_count = (count >= 2) & (count <= max_items) & (count % 1 == 0)
    rule = f"max_items is {max_items}, so n must be from 2 to {max_items}"
    is_valid &= require(is_count, rule, count)
    data = draw_sample(key, count.astype(jnp.int32), noise, **sizes)
    training = listed(_widened(key, 1, data.items, features), data.pairs)
    test_x = _widened(key, 2, data.test_items, features)
    test = all_pairs(test_x, true_scores(data.test_items))
    return training._replace(is_valid=training.is_valid & is_valid), test


def trial(
    key: PRNGKeyArray,
    n: Int[ArrayLike, ""],
    noise: Float[ArrayLike, ""],
    *,
    features: int = 2,
    pairs: int = PAIRS,
    test_items: int = TEST_ITEMS,
    max_items: int = MAX_ITEMS,
    radius: Float[ArrayLike, ""] | None = None,
    **settings: Any,
) -> Trial:
    """Train a `Linear` scorer on `task(jax.random.split(key)[0], ...)`, and test it.

    By default this is SGD-Q: `Gibbs(1, warmup=0)` for 30 epochs of 300 steps of 0.1.

    Args:
        n, noise, features, pairs, test_items, max_items: as in `task`.
        radius: makes it SGDA-Q, with `WeightAscent(radius)`. The paper's is 0.05.
        settings: arguments of `Trainer`, such as `sampler` or `epochs`, which replace the paper's.
    """
    if radius is not None:
        if settings.get("adversary") is not None:
            raise ValueError("give radius or adversary, not both: radius sets the adversary")
        settings["adversary"] = weight_ascent(radius)
    task_key, run_key = jax.random.split(key)
    training, test = task(
        task_key,
        n,
        noise,
        features=features,
        pairs=pairs,
        test_items=test_items,
        max_items=max_items,
    )
    papers = {
        "sampler": Gibbs(NU, warmup=0),
        "step_size": STEP_SIZE if callable(settings.get("optimizer", optax.sgd)) else None,
        "epochs": EPOCHS,
        "steps": STEPS,
    }
    run = train(run_key, Linear(features), training, **papers | settings)
    return Trial(pair_error(run.model, test), run)


def draw_sample(
    key: PRNGKeyArray,
    n: Int[ArrayLike, ""],
    noise: Float[ArrayLike, ""],
    *,
    pairs: int = PAIRS,
    test_items: int = TEST_ITEMS,
    max_items: int = MAX_ITEMS,
) -> Sample:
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
    is_first_higher = (scores[i] > scores[j])[:, None]
    winner_first = jnp.where(is_first_higher, jnp.stack([i, j], 1), jnp.stack([j, i], 1))
    return Sample((x[0], x[1]), scores, winner_first, (test_x[0], test_x[1]))


def true_scores(x: Points) -> Float[Array, "*items"]:
    return TRUE_WEIGHTS[0] * x[0] + TRUE_WEIGHTS[1] * x[1]


def weight_ascent(
    radius: Float[ArrayLike, ""], steps: Int[ArrayLike, ""] = ASCENT_STEPS
) -> WeightAscent:
    """SGDA-Q's adversary."""
    return WeightAscent(radius, steps=steps, step_size=STEP_SIZE)


def _widened(
    key: PRNGKeyArray, stream: int, plane: Points, features: int
) -> Float[Array, "items features"]:
    """Add features of weight zero. Items are isotropic, so other weights give the same task."""
    x = jnp.stack(plane, 1)
    if features == 2:
        return x
    return jnp.hstack(
        [x, jax.random.normal(jax.random.fold_in(key, stream), (len(x), features - 2))]
    )
