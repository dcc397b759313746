"""One trial of Figure 3 from ordinary parts, any of which may be swapped."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from pacpair._core.checks import as_array, require, require_count, require_non_negative
from pacpair._core.types import Scalar
from pacpair.metrics import pair_error
from pacpair.models import Linear
from pacpair.pairs import Listed, Pairs, all_pairs, listed
from pacpair.paper import _task
from pacpair.sampling import Gibbs
from pacpair.training import Run, train


class Trial(NamedTuple):
    """A `run`, and the share of the clean test pairs that its model misranks."""

    error: Scalar
    run: Run


def task(
    key: PRNGKeyArray,
    n: Int[ArrayLike, ""],
    noise: Float[ArrayLike, ""],
    *,
    features: int = 2,
    pairs: int = _task.PAIRS,
    test_items: int = _task.TEST_ITEMS,
    max_items: int = _task.MAX_ITEMS,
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
    data = _task.make_task(key, count.astype(jnp.int32), noise, **sizes)
    x = _widened(key, 1, data.pairs.items, features)
    training = listed(x, jnp.stack(data.pairs.indices.items, 1))
    test_x = _widened(key, 2, data.test_items, features)
    test = all_pairs(test_x, _task.true_scores(data.test_items))
    return training._replace(is_valid=training.is_valid & is_valid), test


def _widened(
    key: PRNGKeyArray, stream: int, plane: _task.Points, features: int
) -> Float[Array, "items features"]:
    """Add features of weight zero. Items are isotropic, so other weights give the same task."""
    x = jnp.stack(plane, 1)
    if features == 2:
        return x
    return jnp.hstack(
        [x, jax.random.normal(jax.random.fold_in(key, stream), (len(x), features - 2))]
    )


def trial(
    key: PRNGKeyArray,
    n: Int[ArrayLike, ""],
    noise: Float[ArrayLike, ""],
    *,
    features: int = 2,
    pairs: int = _task.PAIRS,
    test_items: int = _task.TEST_ITEMS,
    max_items: int = _task.MAX_ITEMS,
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
        settings["adversary"] = _task.weight_ascent(radius)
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
        "sampler": Gibbs(_task.NU, warmup=0),
        "step_size": _task.STEP_SIZE if callable(settings.get("optimizer", optax.sgd)) else None,
        "epochs": _task.EPOCHS,
        "steps": _task.STEPS,
    }
    run = train(run_key, Linear(features), training, **papers | settings)
    return Trial(pair_error(run.model, test), run)
