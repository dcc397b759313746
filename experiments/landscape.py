"""Test error over nu × step size × noise, from one sweep of 10,240 runs."""

from pathlib import Path

import click
import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray
from matplotlib.colors import LogNorm

from experiments.cells import titled
from experiments.pages import publish, publish_figure
from pacpair import models, pairs, sampling, sweep, train
from pacpair._core.style import figure
from pacpair.sweeps import Sweep

ITEMS, PAIRS, FEATURES = 200, 1000, 5
GRID = {
    "noise": [0.0, 0.1, 0.2, 0.3],
    "nu": [0.125, 0.25, 0.5, 1, 2, 4, 8, np.inf],
    "step_size": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3],
}


def trial(key: PRNGKeyArray, noise: Array, nu: Array, step_size: Array) -> dict[str, Array]:
    """Gaussian items ranked by their first feature, with a share `noise` of the pairs reversed."""
    item_key, pair_key, flip_key, run_key = jax.random.split(key, 4)
    x = jax.random.normal(item_key, (ITEMS, FEATURES))
    clean = pairs.all_pairs(x, x[:, 0]).sample(pair_key, PAIRS).indices
    targets = jnp.abs(clean.target - (jax.random.uniform(flip_key, (PAIRS,)) < noise))
    source = pairs.listed(x, jnp.stack(clean.items, axis=1), targets)
    settings = {"sampler": sampling.Gibbs(nu), "step_size": step_size, "epochs": 15, "steps": 300}
    run = train(run_key, models.Linear(FEATURES), source, **settings)
    # On fresh Gaussian items, the misranking rate is the angle to the truth over pi.
    w = run.model.weights
    return {"error": jnp.arctan2(jnp.linalg.norm(w[1:]), w[0]) / jnp.pi, "status": run.status}


def draw(results: Sweep, stem: Path) -> None:
    errors = 100 * results["error"].mean(axis=-1)
    scale = LogNorm(errors.min(), errors.max())
    with figure(stem, size=(8.4, 7.2)) as canvas:
        panels = canvas.subplots(2, 2, sharex=True, sharey=True)
        for axes, noise, table in zip(panels.flat, GRID["noise"], errors, strict=True):
            axes.imshow(table, norm=scale, cmap="viridis_r", origin="lower", aspect="auto")
            for (row, column), error in np.ndenumerate(table):
                axes.text(
                    column, row, f"{error:.1f}", ha="center", va="center", size=8,
                    color="white" if scale(error) > 0.45 else "black",
                    weight="bold" if error == table.min() else "normal",
                )  # fmt: skip
            axes.set_title(f"{noise:.0%} of pairs reversed")
            axes.set_xticks(range(8), [f"{size:g}" for size in GRID["step_size"]])
            axes.set_yticks(range(8), [f"{nu:g}".replace("inf", "uniform") for nu in GRID["nu"]])
        canvas.supxlabel("Step size", size=9)
        canvas.supylabel(r"$\nu$", size=9)
        seeds = len(results.axes["seed"])
        canvas.suptitle(f"Misranked test pairs in %, mean of {seeds} seeds; the best in bold")


def best_errors(results: Sweep) -> pd.DataFrame:
    """For each nu and level of noise, the mean error at the best step size."""
    errors = pd.DataFrame(
        results["error"].mean(axis=-1).min(axis=-1),
        index=[f"{noise:.0%}" for noise in GRID["noise"]],
        columns=[f"nu = {nu:g}" if nu < np.inf else "uniform" for nu in GRID["nu"]],
    )
    return titled(errors.map("{:.1%}".format), "Pairs reversed")


@click.command(help=__doc__)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results")
@click.option("--seeds", type=click.IntRange(1), default=40)
def main(out: Path, seeds: int) -> None:
    jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    results = sweep(trial, GRID, seeds=seeds)
    draw(results, out / "landscape")
    results.to_frame().to_csv(out / "landscape.csv", index=False)
    publish_figure(out / "landscape")
    publish("sweeps", "landscape", best_errors(results))


if __name__ == "__main__":
    main()
