"""Measured stability against Lemmas 2 and 3: coupled runs on samples that differ in one item."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import click
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

import pacpair
from experiments.bounded_task import CASES, INPUT_NORM, Case, draw_items, out_option, unstack
from experiments.pages import publish_figure, show
from pacpair import metrics, models, pairs, sampling, theory
from pacpair._core.style import BLUE, GREY, RED, figure

ITEMS = 16
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_RIM = INPUT_NORM * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)


class Measurements(NamedTuple):
    measured: Float[np.ndarray, "runs items"]
    bound: Float[np.ndarray, "runs items"]
    c1: Float[np.ndarray, " runs"]
    c2: Float[np.ndarray, " runs"]

    def excess(self, betas: Float[np.ndarray, "runs items"]) -> Float[np.ndarray, " runs"]:
        """(β_φ - c1)/c2, which Definition 2 lets pass x ≥ ln n with probability e^-x."""
        return (betas.max(axis=1) - self.c1) / self.c2


@eqx.filter_jit
def coupled_runs(key: PRNGKeyArray, case: Case, scale: Array, radius: Array, extra: Any) -> Any:
    """A run, its pairs, and the most that any loss changes when each item in turn is replaced."""
    data_key, key = jax.random.split(key)
    x, y = draw_items(data_key, ITEMS)
    plan = theory.schedule(ITEMS, smooth=case.smooth, scale=scale)
    settings = case.settings(radius) | plan | extra

    def fit(replaced: Array) -> Any:
        # The replacement keeps its label and moves to the opposite rim. Uniform draws ignore the
        # data, so one key gives every sample the same draws.
        opposite = -INPUT_NORM * x / jnp.linalg.norm(x, axis=1, keepdims=True)
        source = pairs.all_pairs(jnp.where(jnp.arange(ITEMS)[:, None] == replaced, opposite, x), y)
        run = pacpair.train(key, models.Linear(2), source, sampler=sampling.Uniform(), **settings)

        def loss_across(point: Array) -> Array:
            probe = pairs.listed(jnp.stack([point, -point]), [(0, 1)])
            return metrics.risk(run.model, probe, loss=run.trainer.loss, v=run.v)

        return (run, source), jax.vmap(loss_across)(_RIM)

    runs, losses = jax.vmap(fit)(jnp.arange(-1, ITEMS))
    return jax.tree.map(lambda leaf: leaf[0], runs), abs(losses[1:] - losses[:1]).max(axis=1)


def measure(case: Case, runs: int, seed: int = 0, **extra: Any) -> Measurements:
    """Each run has its own items, draws, radius and multiple of Table 1's step size."""
    scales, radii = 2 ** np.random.default_rng(seed).uniform([-3, -1], [2, 3], (runs, 2)).T
    keys = jax.random.split(jax.random.key(seed), runs)
    batch = jax.vmap(lambda key, scale, radius: coupled_runs(key, case, scale, radius, extra))
    rows = []
    for (run, source), measured in unstack(batch(keys, scales, radii)):
        stability = theory.stability_bound(run, source, input_norm=INPUT_NORM).stability
        rows.append(
            (measured, stability.per_item(run.item_counts), *stability.tail_constants(ITEMS))
        )
    return Measurements(*map(np.array, zip(*rows, strict=True)))


def summary(found: Measurements) -> dict[str, str]:
    is_moved = found.bound > 0
    ratios = found.measured[is_moved] / found.bound[is_moved]
    return {
        "Above the bound": f"{np.sum(found.measured > found.bound)} of {found.bound.size:,}",
        "Measured / bound, median": f"{np.median(ratios):.2f}",
        "Largest": f"{ratios.max():.2f}",
        "Largest (β_φ - c1)/c2, by the formula": f"{found.excess(found.bound).max():.2f}",
    }


@click.command(help=__doc__)
@out_option
@click.option("--runs", type=click.IntRange(2), default=1000, help="For each case.")
def main(out: Path, runs: int) -> None:
    rows = []
    with figure(out / "stability", size=(9, 4.6)) as canvas:
        panels = canvas.subplots(2, len(CASES), sharey="row")
        for case, (above, below) in zip(CASES, panels.T, strict=True):
            found = measure(case, runs)
            rows.append({"Case": str(case), **summary(found)})
            measured, formula = found.excess(found.measured), found.excess(found.bound)
            above.loglog(found.bound[:200], found.measured[:200], ".", color=BLUE, ms=1, alpha=0.4)
            above.plot([1e-2, 1e2], [1e-2, 1e2], color=RED, label="measured = bound")
            above.set(title=str(case), xlabel="bound on $β_k$", xlim=(1e-2, 1e2), ylim=(1e-4, 1e2))
            shares = np.arange(runs, 0, -1) / runs
            below.semilogy(np.sort(measured), shares, color=BLUE, label="measured")
            below.semilogy(np.sort(formula), shares, color=GREY, label="formula")
            limits = np.log([ITEMS, max(runs, ITEMS * math.e)])
            below.plot(limits, np.exp(-limits), color=RED, label="Definition 2")
            below.set(xlabel="$(β_φ - c_1)/c_2$")
        panels[0, 0].set(ylabel="measured $β_k$")
        panels[1, 0].set(ylabel="share of runs above")
        panels[0, 0].legend(loc="upper left")
        panels[1, -1].legend(loc="upper right")
    publish_figure(out / "stability")
    show("stability", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
