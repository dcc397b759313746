"""Figure 3's trials, and the table of their means."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, UInt32

from pacpair._core.draws import as_key
from pacpair._core.parallel import CHUNK, in_chunks, over_devices
from pacpair._core.status import describe_failures
from pacpair.paper import _task
from pacpair.paper._evaluation import Errors, errors

# SGD-Q is SGDA-Q with no ascent steps, and uniform SGD is SGD-Q at nu = inf: one program runs all.
ALGORITHMS = {
    "sgd-q": (_task.NU, 0),
    "sgda-q": (_task.NU, _task.ASCENT_STEPS),
    "uniform": (np.inf, 0),
}

# The trials that are trained, and tested, in one `vmap`. On a CPU training's short steps want many,
# and testing few enough to stay in the cache. An accelerator wants all that its memory holds.
_CPU_CHUNKS, _ACCELERATOR_CHUNKS = (140, 2), (4096, 256)


class Trials(NamedTuple):
    """The settings of each trial. Those with the same seed and number share data and draws."""

    seed: UInt32[np.ndarray, " trials"]
    number: Int[np.ndarray, " trials"]
    n: Int[np.ndarray, " trials"]
    noise: Int[np.ndarray, " trials"]
    nu: Float[np.ndarray, " trials"]
    ascent_steps: Int[np.ndarray, " trials"]


def plan(seed: int, algorithms: Sequence[str], trials: int) -> tuple[pd.DataFrame, Trials]:
    """A row that names each trial, and its settings. All algorithms meet the same data."""
    names = ["algorithm", "noise", "n", "trial"]
    rows = pd.MultiIndex.from_product(
        [algorithms, (0, 1), _task.SAMPLE_SIZES, range(trials)], names=names
    ).to_frame(index=False)
    setting = rows.groupby(["noise", "n"]).ngroup()
    number = rows["trial"] * (setting.max() + 1) + setting
    nu, steps = np.array([ALGORITHMS[name] for name in rows["algorithm"]]).T
    seeds = np.full(len(rows), seed, np.uint32)
    return rows, Trials(*map(np.asarray, (seeds, number, rows["n"], rows["noise"], nu, steps)))


def _train(trial: Trials) -> tuple[tuple, Int[Array, ""]]:
    # A key is any two words, and hashing them first would only add to the compilation.
    data_key, run_key = (
        as_key(jnp.array([trial.seed, 2 * trial.number + k], jnp.uint32)) for k in (0, 1)
    )
    data = _task.make_task(data_key, trial.n, trial.noise)
    attack = _task.weight_ascent(_task.RADIUS, trial.ascent_steps)
    run = _task.fit(
        run_key, data.pairs, nu=trial.nu, attack=attack, epochs=_task.EPOCHS, steps=_task.STEPS
    )
    return (run.model, data.test_items, attack), run.status


def _test(trained: tuple) -> Errors:
    model, items, attack = trained
    # Decided for a whole chunk: under vmap, a condition for each trial would skip no work.
    return errors(model, items, attack, under_attack=jax.lax.pmax(attack.steps, CHUNK) > 0)


@over_devices
def run_trials(trials: Trials) -> tuple[Errors, Int[Array, " trials"]]:
    """Train and test every trial in one compiled call. Returns the errors and the statuses."""
    training, testing = _CPU_CHUNKS if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNKS
    trained, status = in_chunks(_train, trials, training)
    return in_chunks(_test, trained, testing), status


def learning_curves(seed: int, algorithms: Sequence[str], trials: int) -> pd.DataFrame:
    """The mean and standard error of each algorithm's errors, by noise and sample size."""
    rows, settings = plan(seed, algorithms, trials)
    results, status = run_trials(settings)
    if failures := describe_failures(status):
        raise RuntimeError(failures)
    rows = rows.assign(**{name: np.asarray(e, float) for name, e in results._asdict().items()})
    rows = rows.melt(["algorithm", "noise", "n"], list(Errors._fields), "metric", "error")
    rows = rows[(rows["metric"] == "standard") | (rows["algorithm"] == "sgda-q")]
    by_setting = rows.groupby(["algorithm", "noise", "n", "metric"], sort=False)["error"]
    return by_setting.agg(mean="mean", stderr="sem", trials="size").reset_index()
