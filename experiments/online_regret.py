"""Regret against the length of a stream, and excess risk against the size of the buffer."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import click
import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from scipy.special import expit

from experiments.pages import publish_figure, show
from experiments.protocol import Features, Labels
from pacpair import models, online
from pacpair._core.style import BLUE, GREEN, GREY, PURPLE, RED, figure
from pacpair.constraints import Ball

# Items lie on the unit sphere, so no pair's logistic loss has a gradient longer than 2.
WIDTH, RADIUS, GRADIENT, PENALTY = 10, 5.0, 2.0, 0.1
TRUTH = np.full(WIDTH, 4 / np.sqrt(WIDTH))
MODEL, BALL = models.Linear(WIDTH), Ball(RADIUS)
CONVEX = {"step_size": online.InverseSqrt(2 * RADIUS / GRADIENT)}
STRONGLY_CONVEX = {"step_size": online.InverseTime(1 / PENALTY), "penalty": PENALTY}
SLOTS, SIZES, LEADER_ITEMS = 10, (1, 4, 16, 64, 256), 256


def stream(seed: int, count: int) -> tuple[Features, Labels]:
    """P(label 1) = sigmoid(TRUTH·x), so TRUTH also minimises the pairwise logistic risk."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, WIDTH))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x, (rng.random(count) < expit(x @ TRUTH)).astype(int)


def learners(count: int) -> Iterator[tuple[str, str, online.Learner]]:
    for losses, settings in (("convex", CONVEX), ("strongly convex", STRONGLY_CONVEX)):
        buffers = {"full history": online.FullHistory(count), "RS-x": online.RSx(SLOTS)}
        for name, buffer in buffers.items():
            yield losses, name, online.Learner(buffer=buffer, projection=BALL, **settings)
    history = online.FullHistory(min(count, LEADER_ITEMS))
    leader = online.Leader(GRADIENT * np.sqrt(history.size / 2) / RADIUS)  # minimises its bound
    yield "convex", "leader", online.Learner(buffer=history, projection=BALL, leader=leader)


def regrets(count: int, seeds: int) -> pd.DataFrame:
    tables = []
    for (losses, name, learner), seed in product(learners(count), range(seeds)):
        x, y = (part[: LEADER_ITEMS if learner.leader else count] for part in stream(seed, count))
        horizons = np.geomspace(16, len(y), round(np.log2(len(y) / 8))).round().astype(int)
        found = online.regret(learner, jax.random.key(seed), MODEL, x, y, horizons=horizons)
        bound = online.regret_bound(
            learner, MODEL, updates=found.updates, gradient_norm=found.gradient_norm
        )
        columns = {"buffer": found.buffer, "all_pairs": found.all_pairs, "bound": bound}
        tables.append(
            pd.DataFrame({"losses": losses, "learner": name, "items": horizons, **columns})
        )
    return pd.concat(tables)


def excess_risks(count: int, seeds: int) -> pd.DataFrame:
    first, second = np.split(stream(seeds, 40_000)[0], 2)
    wins, loses = (
        expit(a @ TRUTH) * expit(-b @ TRUTH) for a, b in ((first, second), (second, first))
    )

    def risk(w: Float[np.ndarray, " features"]) -> float:
        margins = (first - second) @ w
        return np.mean(wins * np.logaddexp(0, -margins) + loses * np.logaddexp(0, margins))

    rules = product((online.RSx, online.Reservoir, online.FIFO), SIZES)
    rows = []
    for rule, size in (*rules, (online.FullHistory, count)):
        learner = online.Learner(buffer=rule(size), projection=BALL, **CONVEX)
        for seed in range(seeds):
            x, y = stream(seed, count)
            state = learner.feed(learner.init(jax.random.key(seed), MODEL, x[0]), x, y)
            excess = risk(np.asarray(state.average.weights)) - risk(TRUTH)
            rows.append((rule.__name__, size, excess))
    return pd.DataFrame(rows, columns=["rule", "slots", "excess_risk"])


def plot_regret(axes: Axes, table: pd.DataFrame, title: str) -> None:
    means = table.groupby(["learner", "items"]).mean(numeric_only=True)
    for name, colour in (("full history", BLUE), ("RS-x", RED), ("leader", GREEN)):
        if name in means.index:
            axes.plot(means.loc[name].buffer, "o-", color=colour, label=name)
            axes.plot(means.loc[name].bound, ":", color=colour)
    axes.plot(means.loc["RS-x"].all_pairs, "s--", color=RED, mfc="white", label="RS-x, all pairs")
    axes.plot([], ":", color=GREY, label="bounds")
    axes.set(title=title, xscale="log", xlabel="items", ylabel="regret")
    axes.set_yscale("symlog", linthresh=10)  # regret can be negative


def plot_excess_risk(axes: Axes, table: pd.DataFrame) -> None:
    summary = table.groupby(["rule", "slots"]).excess_risk.agg(["mean", "sem"])
    for rule, label, colour in (
        ("RSx", "RS-x", RED),
        ("Reservoir", "reservoir", GREY),
        ("FIFO", "FIFO", PURPLE),
    ):
        line = summary.loc[rule]
        axes.errorbar(line.index, line["mean"], line["sem"], fmt="o-", color=colour, label=label)
    axes.axhline(summary.loc["FullHistory", "mean"].item(), color=BLUE, label="full history")
    axes.set(title="Excess risk", xscale="log", yscale="log", xlabel="slots")
    axes.legend()


def plot(regret: pd.DataFrame, risk: pd.DataFrame, stem: Path) -> None:
    with figure(stem, size=(9, 3)) as canvas:
        convex, strong, excess = canvas.subplots(1, 3)
        strong.sharey(convex)
        plot_regret(convex, regret[regret.losses == "convex"], "Convex")
        plot_regret(strong, regret[regret.losses != "convex"], "Strongly convex")
        canvas.legend(*convex.get_legend_handles_labels(), loc="outside lower left", ncols=5)
        plot_excess_risk(excess, risk)


def final_regrets(regrets: pd.DataFrame) -> pd.DataFrame:
    """Each learner's mean regrets at its last item, and the nearest that it came to its bound."""
    rows = []
    for (losses, learner), runs in regrets.groupby(["losses", "learner"], sort=False):
        last = runs[runs["items"] == runs["items"].max()]
        rows.append(
            {
                "Losses": losses,
                "Learner": learner,
                "Items": runs["items"].max(),
                "Regret on the buffer": f"{last.buffer.mean():.1f}",
                "On all pairs": f"{last.all_pairs.mean():.1f}",
                "Largest share of the bound": f"{max(runs.buffer / runs.bound):.2f}",
            }
        )
    return pd.DataFrame(rows)


@click.command(help=__doc__)
@click.option("--out", type=click.Path(path_type=Path), default="results", show_default=True)
@click.option("--items", type=click.IntRange(32), default=2048, show_default=True)
@click.option("--seeds", type=click.IntRange(2), default=5, show_default=True)
def main(out: Path, items: int, seeds: int) -> None:
    regret, risk = regrets(items, seeds), excess_risks(items, 4 * seeds)
    plot(regret, risk, out / "online_regret")
    regret.to_csv(out / "online_regret.csv", index=False)
    risk.to_csv(out / "online_excess_risk.csv", index=False)
    publish_figure(out / "online_regret")
    show("regret", final_regrets(regret))


if __name__ == "__main__":
    main()
