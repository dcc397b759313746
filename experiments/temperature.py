"""Test error, KL and bound against nu, and Gibbs against the other samplers under label noise."""

from pathlib import Path
from typing import Any

import click
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray
from matplotlib.axes import Axes

import pacpair
from experiments.bounded_task import INPUT_NORM, TRUE_WEIGHTS, draw_items, out_option, unstack
from experiments.cells import titled
from experiments.pages import publish_figure, show
from pacpair import models, pairs, sampling, theory
from pacpair._core.style import GREY, figure
from pacpair.constraints import Ball

ITEMS = 50
RADIUS = 16.0
TEMPERATURES = (0.03, 0.1, 0.3, 1, 3, 10, 100)
# The standard deviation of the noise in every score, and the share of scores that are negated.
NOISES = {"clean": (0.0, 0.0), "Gaussian noise": (1.0, 0.0), "20% negated": (0.0, 0.2)}
SAMPLERS = {
    "Uniform": sampling.Uniform(),
    "Gibbs(1)": sampling.Gibbs(1.0),
    "KLBudget(10)": sampling.KLBudget(10.0),
    "LossProportional": sampling.LossProportional(),
    "LossProportional, uncorrected": sampling.LossProportional(corrected=False),
    "GradientProportional": sampling.GradientProportional(),
}


@eqx.filter_jit
def trials(keys: PRNGKeyArray, sampler: sampling.Sampler, noise: Array) -> Any:
    """For each key: a run, its pairs, and its error on clean items."""

    def trial(key: PRNGKeyArray) -> Any:
        data_key, key = jax.random.split(key)
        x, y = draw_items(data_key, ITEMS, noise[0])
        source = pairs.all_pairs(x, jnp.where(jnp.arange(ITEMS) < noise[1] * ITEMS - 0.5, -y, y))
        # Items are a quarter of the paper's, so its step of 0.1 becomes 1.6.
        settings = {"epochs": 15, "steps": 300, "step_size": 1.6, "average": 0.5}
        run = pacpair.train(
            key, models.Linear(2), source, sampler=sampler, projection=Ball(RADIUS), **settings
        )
        # Items have no preferred direction, so the error is the angle to the truth over π.
        w, (a, b) = run.model.weights, TRUE_WEIGHTS
        return run, source, abs(jnp.arctan2(w[0] * b - w[1] * a, w @ TRUE_WEIGHTS)) / jnp.pi

    return jax.vmap(trial)(keys)


def sweep_temperature(keys: PRNGKeyArray) -> pd.DataFrame:
    rows = []
    for name, noise in NOISES.items():
        for nu in TEMPERATURES:
            for run, source, error in unstack(trials(keys, sampling.Gibbs(nu), jnp.array(noise))):
                gap = theory.stability_bound(run, source, input_norm=INPUT_NORM)
                rows.append(
                    (name, nu, error, theory.trajectory(run).kl, gap.bound / gap.loss_range)
                )
    return pd.DataFrame(rows, columns=["noise", "nu", "error", "KL", "bound"])


def compare_samplers(keys: PRNGKeyArray) -> pd.DataFrame:
    rows = [
        (name, label, error)
        for label, sampler in SAMPLERS.items()
        for name, noise in NOISES.items()
        for error in np.asarray(trials(keys, sampler, jnp.array(noise))[2])
    ]
    return pd.DataFrame(rows, columns=["noise", "sampler", "error"])


def _summary(table: pd.DataFrame, by: str) -> pd.DataFrame:
    return table.groupby(["noise", by], sort=False).agg(["mean", "sem"])


def _errors(summary: pd.DataFrame) -> pd.DataFrame:
    text = summary["error"].map("{:.4f}".format)
    cells = (text["mean"] + " ± " + text["sem"]).unstack("noise")
    return titled(cells.loc[list(SAMPLERS), list(NOISES)], "Test error")


def _plot_temperatures(panels: list[Axes], summary: pd.DataFrame) -> None:
    titles = {
        "error": "Test error",
        "KL": "KL of the run, nats",
        "bound": "Bound on the gap, over M",
    }
    for panel, (column, title) in zip(panels, titles.items(), strict=True):
        for name in NOISES:
            mean, sem = summary.loc[name, column].to_numpy().T
            panel.errorbar(TEMPERATURES, mean, sem, fmt="o-", label=name)
        panel.set(title=title, xlabel="nu", xscale="log", yscale="log")
    panels[0].set(yscale="linear", ylim=(0, None))
    panels[-1].axhline(1, color=GREY, linestyle="--", label="vacuous above")
    panels[-1].legend()


@click.command(help=__doc__)
@out_option
@click.option("--trials", "count", type=click.IntRange(2), default=100)
def main(out: Path, count: int) -> None:
    keys = jax.random.split(jax.random.key(0), count)
    with figure(out / "temperature", size=(9, 5)) as canvas:
        above, below = canvas.subfigures(2, height_ratios=(3, 2))
        _plot_temperatures(above.subplots(1, 3), _summary(sweep_temperature(keys), "nu"))
        summary = _summary(compare_samplers(keys), "sampler")
        panels = below.subplots(1, len(NOISES), sharey=True)
        for number, (name, panel) in enumerate(zip(NOISES, panels, strict=True)):
            mean, sem = summary.loc[name, "error"].to_numpy().T
            panel.barh(list(SAMPLERS), mean, xerr=sem, color=f"C{number}")
            panel.set(title=name, xlabel="test error")
        panels[0].invert_yaxis()
    publish_figure(out / "temperature")
    show("samplers", _errors(summary))


if __name__ == "__main__":
    main()
