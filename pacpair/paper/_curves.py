"""Figure 3's thousands of trials, in one compiled call of `train`, and the table of their means.

A trial is that of `paper.trial`, and its errors are those of `pacpair.metrics`; the tests check
both. They are specialised here to two features, for speed. `Plane` trains twice as fast as
`Linear`, and `errors` is a hundred times as fast as the metrics, which must gather each pair.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree, UInt32

from pacpair._core.arrays import length, take_rows
from pacpair._core.descent import ascend
from pacpair._core.draws import as_key
from pacpair._core.parallel import equal_parts, sharded, slots
from pacpair._core.status import describe_failures
from pacpair._core.types import Flag, Scalar
from pacpair.adversary import WeightAscent
from pacpair.constraints import Ball
from pacpair.losses import logistic
from pacpair.pairs import Example, listed
from pacpair.paper._trial import (
    ASCENT_STEPS,
    EPOCHS,
    NU,
    RADIUS,
    SAMPLE_SIZES,
    STEP_SIZE,
    STEPS,
    Points,
    Sample,
    draw_sample,
    true_scores,
    weight_ascent,
)
from pacpair.sampling import Gibbs
from pacpair.training import Run, train

# SGD-Q is SGDA-Q with no ascent steps, and uniform SGD is SGD-Q at nu = inf: one program runs all.
ALGORITHMS = {
    "sgd-q": (NU, 0),
    "sgda-q": (NU, ASCENT_STEPS),
    "uniform": (np.inf, 0),
}

# The trials that are trained, and tested, in one `vmap`. On a CPU training's short steps want many,
# and testing few enough to stay in the cache. An accelerator wants all that its memory holds.
_CPU_CHUNKS, _ACCELERATOR_CHUNKS = (140, 2), (4096, 256)
_CHUNK = "chunk"  # the name of the axis that `_in_chunks` maps over

_HUGE = 80  # a score whose exponential float32 still holds, far beyond any that training reaches
# The test items are cut into bands, and a tile holds the pairs of one band with another. The grid
# of all pairs is symmetric, so only the tiles on and above its diagonal are computed.
_BANDS = 5
_ROWS, _COLUMNS = np.triu_indices(_BANDS)
_COPIES = np.where(_ROWS == _COLUMNS, 1, 2).astype(np.float32)[:, None]  # with the mirror image


class Trials(NamedTuple):
    """The settings of each trial. Those with the same seed and number share data and draws."""

    seed: UInt32[np.ndarray, " trials"]
    number: Int[np.ndarray, " trials"]
    n: Int[np.ndarray, " trials"]
    noise: Int[np.ndarray, " trials"]
    nu: Float[np.ndarray, " trials"]
    ascent_steps: Int[np.ndarray, " trials"]


class Errors(NamedTuple):
    standard: Float[Array, "*trials"]
    weight_attack: Float[Array, "*trials"]
    input_attack: Float[Array, "*trials"]


class Plane(eqx.Module):
    """The linear scorer w·x on `Points`, whose layout lets a CPU work on many pairs at once."""

    weights: tuple[Scalar, Scalar]

    def __call__(self, x: Points) -> Float[Array, "*items"]:
        return self.weights[0] * x[0] + self.weights[1] * x[1]


def learning_curves(seed: int, algorithms: Sequence[str], trials: int) -> pd.DataFrame:
    """The mean and standard error of each algorithm's errors, by noise and sample size."""
    rows, settings = list_trials(seed, algorithms, trials)
    results, status = run_trials(settings)
    if failures := describe_failures(status):
        raise RuntimeError(failures)
    rows = rows.assign(**{name: np.asarray(e, float) for name, e in results._asdict().items()})
    rows = rows.melt(["algorithm", "noise", "n"], list(Errors._fields), "metric", "error")
    rows = rows[(rows["metric"] == "standard") | (rows["algorithm"] == "sgda-q")]
    by_setting = rows.groupby(["algorithm", "noise", "n", "metric"], sort=False)["error"]
    return by_setting.agg(mean="mean", stderr="sem", trials="size").reset_index()


def list_trials(seed: int, algorithms: Sequence[str], trials: int) -> tuple[pd.DataFrame, Trials]:
    """A row that names each trial, and its settings. All algorithms meet the same data."""
    names = ["algorithm", "noise", "n", "trial"]
    rows = pd.MultiIndex.from_product(
        [algorithms, (0, 1), SAMPLE_SIZES, range(trials)], names=names
    ).to_frame(index=False)
    setting = rows.groupby(["noise", "n"]).ngroup()
    number = rows["trial"] * (setting.max() + 1) + setting
    nu, steps = np.array([ALGORITHMS[name] for name in rows["algorithm"]]).T
    seeds = np.full(len(rows), seed, np.uint32)
    return rows, Trials(*map(np.asarray, (seeds, number, rows["n"], rows["noise"], nu, steps)))


def run_trials(trials: Trials) -> tuple[Errors, Int[np.ndarray, " trials"]]:
    """Train and test every trial. Returns the errors and the statuses, on the host.

    Trials are dealt to the devices in turn, so that a stretch of slow ones is shared evenly. They
    are dealt and collected on the host, because XLA aborts a collective that waits long.
    """
    count, devices = length(trials), jax.device_count()
    order = slots(count, math.ceil(count / devices), devices).T.ravel()
    results = jax.device_get(_run_on_each_device(jax.tree.map(lambda leaf: leaf[order], trials)))
    places = np.unique(order, return_index=True)[1]
    return jax.tree.map(lambda leaf: leaf[places], results)


@sharded
def _run_on_each_device(trials: Trials) -> tuple[Errors, Int[Array, " trials"]]:
    training, testing = _CPU_CHUNKS if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNKS
    trained, status = _in_chunks(_train, trials, training)
    return _in_chunks(_test, trained, testing), status


def _in_chunks(function: Callable[[PyTree], PyTree], runs: PyTree, chunk: int) -> PyTree:
    """`jax.vmap(function)(runs)`, with at most `chunk` neighbouring runs at a time."""
    count = length(runs)
    order = equal_parts(count, chunk)
    results = jax.lax.map(jax.vmap(function, axis_name=_CHUNK), take_rows(runs, jnp.asarray(order)))
    return jax.tree.map(lambda leaf: leaf.reshape(order.size, *leaf.shape[2:])[:count], results)


def _train(trial: Trials) -> tuple[tuple[Plane, Points, WeightAscent], Int[Array, ""]]:
    # A key is any two words, and hashing them first would only add to the compilation.
    data_key, run_key = (
        as_key(jnp.array([trial.seed, 2 * trial.number + k], jnp.uint32)) for k in (0, 1)
    )
    data = draw_sample(data_key, trial.n, trial.noise)
    attack = weight_ascent(RADIUS, trial.ascent_steps)
    run = fit(run_key, data, trial.nu, attack, EPOCHS)
    return (run.model, data.test_items, attack), run.status


def _test(trained: tuple[Plane, Points, WeightAscent]) -> Errors:
    model, items, attack = trained
    # Decided for a whole chunk: under vmap, a condition for each trial would skip no work.
    return errors(model, items, attack, under_attack=jax.lax.pmax(attack.steps, _CHUNK) > 0)


def fit(
    key: PRNGKeyArray, data: Sample, nu: Float[ArrayLike, ""], attack: WeightAscent, epochs: int
) -> Run:
    """SGDA-Q from w = 0. Its first q is taken at w + v, so it has no warm-up."""
    differences = tuple(x[data.pairs[:, 0]] - x[data.pairs[:, 1]] for x in data.items)
    return train(
        key,
        Plane((jnp.zeros(()), jnp.zeros(()))),
        listed(data.items, data.pairs, covariates=differences),
        loss=_difference_loss,
        sampler=Gibbs(nu, warmup=0),
        adversary=attack,
        step_size=STEP_SIZE,
        epochs=epochs,
        steps=STEPS,
    )


def _difference_loss(model: Plane, v: None, pair: Example) -> Scalar:
    """The logistic loss of w·(winner - loser). As in the paper, the differences are the inputs."""
    return logistic(model(pair.covariates))


def errors(model: Plane, items: Points, attack: WeightAscent, under_attack: Flag) -> Errors:
    """The three errors over all pairs of `items`; the last two are NaN unless `under_attack`.

    The input attack is the exact worst case, which lowers each margin by radius·‖w‖.
    """
    ordered_pairs = len(items[0]) * (len(items[0]) - 1)
    rows, columns = (
        (items[0].reshape(_BANDS, -1)[bands], items[1].reshape(_BANDS, -1)[bands])
        for bands in (_ROWS, _COLUMNS)
    )

    def gaps(scorer: Callable[[Points], Array]) -> Float[Array, "tiles rows columns"]:
        return scorer(rows)[:, :, None] - scorer(columns)[:, None, :]

    def mean_times_difference(values: Float[Array, "tiles rows columns"]) -> Plane:
        by_row, by_column = (_COPIES * values.sum(axis) / ordered_pairs for axis in (2, 1))
        return Plane(jax.tree.map(lambda r, c: jnp.sum(by_row * r - by_column * c), rows, columns))

    def error(scorer: Plane, drop: Scalar | float = 0.0) -> Scalar:
        # Where an item meets itself both sides are zero, so it does not count.
        is_wrong = gaps(scorer) * gaps(true_scores) < drop * abs(gaps(true_scores))
        return jnp.sum(_COPIES * is_wrong.sum(axis=1)) / ordered_pairs

    def all_errors() -> Errors:
        # The loss's slope in the margin m is sigmoid(m) - target, and v changes only the first.
        of_targets = mean_times_difference((1 + jnp.sign(gaps(true_scores))) / 2)

        def gradient(v: Plane) -> Plane:
            # sigmoid(a - b) = e^a / (e^a + e^b): an exponential for each item, not for each pair.
            moved = eqx.apply_updates(model, v)
            first, second = (jnp.exp(moved(x).clip(-_HUGE, _HUGE)) for x in (rows, columns))
            chances = first[:, :, None] / (first[:, :, None] + second[:, None, :])
            return optax.tree.sub(mean_times_difference(chances), of_targets)

        steps, step_size, ball = attack.steps, attack.step_size, Ball(attack.radius)
        assert step_size is not None  # `weight_ascent` gives the paper's
        shift = ascend(gradient, model, steps=steps, step_size=step_size, projection=ball)
        attacked = eqx.apply_updates(model, shift)
        worst_drop = attack.radius * jnp.hypot(*model.weights)
        return Errors(error(model), error(attacked), error(model, worst_drop))

    nan = jnp.asarray(jnp.nan, model.weights[0].dtype)
    return jax.lax.cond(under_attack, all_errors, lambda: Errors(error(model), nan, nan))
