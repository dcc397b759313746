"""The measured generalisation gap against n under Table 1's schedules, with its two bounds."""

from pathlib import Path
from typing import Any

import click
import equinox as eqx
import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

import pacpair
from experiments.bounded_task import (
    CASES,
    INPUT_NORM,
    Case,
    draw_items,
    fresh_pairs,
    out_option,
    unstack,
)
from experiments.pages import publish_figure, show
from pacpair import losses, metrics, models, pairs, sampling, theory
from pacpair._core.style import BLUE, GREEN, GREY, RED, figure

RADIUS = 4.0
# The non-smooth schedule takes n² steps, so it stops sooner.
SIZES = {True: (32, 128, 512, 2048), False: (32, 64, 128, 256)}


@eqx.filter_jit
def trials(keys: PRNGKeyArray, case: Case, n: int, test: pairs.Listed) -> Any:
    """For each key: a run with a budget of one nat, its pairs, and its gap."""

    def trial(key: PRNGKeyArray) -> Any:
        data_key, key = jax.random.split(key)
        source = pairs.all_pairs(*draw_items(data_key, n))
        run = pacpair.train(
            key,
            models.Linear(2),
            source,
            sampler=sampling.KLBudget(1.0, loss_bound=RADIUS + 1.4, method="rejection"),
            **case.settings(RADIUS),
            **theory.schedule(n, smooth=case.smooth, epochs=4),
        )
        true_risk, training_risk = (
            metrics.risk(run.model, each, loss=run.trainer.loss, v=run.v) for each in (test, source)
        )
        return run, source, true_risk - training_risk

    return jax.lax.map(trial, keys)


def measure(case: Case, n: int, count: int, test: pairs.Listed) -> tuple[float, ...]:
    """The gap's root mean square; both median bounds; M; and how many gaps passed either."""
    runs, sources, gaps = trials(jax.random.split(jax.random.key(n), count), case, n, test)
    # A saddle loss adds the same to both risks, so its gap is that of its margin loss.
    loss = losses.logistic if case.smooth else losses.hinge
    found = [
        (
            theory.stability_bound(run, source, input_norm=INPUT_NORM),
            theory.uniform_bound(
                run.model, source, radius=RADIUS, input_norm=INPUT_NORM, loss=loss
            ),
        )
        for run, source in unstack((runs, sources))
    ]
    gaps, bounds = np.asarray(gaps), np.array([[each.bound for each in two] for two in found])
    failures = np.sum(gaps > bounds.min(axis=1))
    return np.sqrt(np.mean(gaps**2)), *np.median(bounds, axis=0), found[0][0].loss_range, failures


@click.command(help=__doc__)
@out_option
@click.option("--trials", "count", type=click.IntRange(1), default=100, help="For each case and n.")
def main(out: Path, count: int) -> None:
    test, summary = fresh_pairs(jax.random.key(0), 2**18), []
    with figure(out / "generalisation_gap", size=(9, 2.9)) as canvas:
        panels = canvas.subplots(1, len(CASES), sharey=True)
        for case, panel in zip(CASES, panels, strict=True):
            sizes = SIZES[case.smooth]
            rows = np.array([measure(case, n, count, test) for n in sizes])
            gaps, bounds, uniform, loss_ranges, failures = rows.T
            slope, intercept = np.polyfit(np.log(sizes), np.log(gaps), 1)
            summary.append(
                {
                    "Case": str(case),
                    "Items": f"{sizes[0]} to {sizes[-1]}",
                    "Gap": f"{gaps[0]:.4f} to {gaps[-1]:.4f}",
                    "Its slope": f"{slope:.2f}",
                    "Stability bound": f"{bounds[0]:.1f} to {bounds[-1]:.1f}",
                    "Uniform bound": f"{uniform[0]:.2f} to {uniform[-1]:.2f}",
                    "M": f"{loss_ranges[0]:.2f}",
                    "Trials above either": f"{failures.sum():.0f}",
                }
            )
            panel.loglog(sizes, bounds, "o-", color=RED, label="stability bound")
            panel.plot(sizes, uniform, "s-", color=GREEN, label="uniform bound")
            panel.axhline(loss_ranges[0], color=GREY, linestyle="--", label="M")
            panel.plot(sizes, gaps, "o", color=BLUE, label="measured (root mean square)")
            panel.plot(sizes, np.exp(intercept) * np.array(sizes) ** slope, color=BLUE)
            panel.set(title=f"{case}: slope {slope:.2f}", xlabel="items")
            panel.set_xticks(sizes, map(str, sizes))
            panel.minorticks_off()
        panels[0].set(ylabel="true risk - training risk")
        canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
    publish_figure(out / "generalisation_gap")
    show("gap", pd.DataFrame(summary))


if __name__ == "__main__":
    main()
