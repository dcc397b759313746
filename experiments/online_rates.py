"""The slopes of regret and excess risk, beside the slides' slow and fast rates."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import expit

from experiments.bounded_task import out_option
from experiments.cells import titled
from experiments.online_regret import (
    BALL,
    CONVEX,
    GRADIENT,
    MODEL,
    PENALTY,
    RADIUS,
    STRONGLY_CONVEX,
    TRUTH,
    stream,
)
from experiments.pages import publish_figure, show
from experiments.protocol import Features, Labels
from pacpair import losses, online, theory
from pacpair._core.style import BLUE, GREEN, RED, figure

SLOTS = (2, 8, 32, 128)
REGRET_ITEMS, TEST_PAIRS = 1024, 2**16
Weights = Float[np.ndarray, " features"]


def separable_stream(seed: int, count: int) -> tuple[Features, Labels]:
    """The classes lie 0.25 apart along TRUTH, whose norm of 4 then gives every pair margin 1."""
    x = stream(seed, 3 * count)[0]
    x = x[abs(x @ TRUTH) >= 0.5][:count]
    return x, (x @ TRUTH > 0).astype(int)


class Case(NamedTuple):
    stream: Callable[[int, int], tuple[Features, Labels]]
    settings: dict[str, Any]
    gradient_norm: float
    colour: str

    def learner(self, buffer: Any) -> online.Learner:
        return online.Learner(buffer=buffer, projection=BALL, **self.settings)


CASES: dict[Any, Case] = {
    "convex": Case(stream, CONVEX, GRADIENT, BLUE),
    "strongly convex": Case(stream, STRONGLY_CONVEX, GRADIENT + PENALTY * RADIUS, RED),
    "realisable": Case(separable_stream, CONVEX | {"loss": losses.hinge}, GRADIENT, GREEN),
}


def excess_risk_of(name: str) -> Callable[[Weights], float]:
    """On fixed fresh pairs. Noisy labels are averaged out, and tied ones cost nothing."""
    x = CASES[name].stream(2**31, 2 * TEST_PAIRS)[0]
    (first, second), differences = np.split(x @ TRUTH, 2), np.subtract(*np.split(x, 2))
    if name == "realisable":
        signs = np.sign(np.sign(first) - np.sign(second))
        return lambda w: np.mean(abs(signs) * np.maximum(1 - signs * (differences @ w), 0))
    wins, loses = expit(first) * expit(-second), expit(second) * expit(-first)
    penalty = CASES[name].settings.get("penalty", 0)

    def risk(w: Weights) -> float:
        margins = differences @ w
        loss = (wins + loses) * np.logaddexp(0, margins) - wins * margins
        return loss.mean() + penalty / 2 * w @ w

    least = minimize(risk, TRUTH).fun
    return lambda w: risk(w) - least


def against_items(name: str, count: int, seeds: int) -> pd.DataFrame:
    """The mean excess risk of the iterates so far, with the full history, by trapezoids."""
    case, excess_risk = CASES[name], excess_risk_of(name)
    learner = case.learner(online.FullHistory(count))
    times = np.unique(np.geomspace(1, count, round(3 * np.log2(count)) + 1).round().astype(int))
    risks = np.zeros((seeds, len(times)))
    for seed in range(seeds):
        x, y = case.stream(seed, count)
        state = learner.init(jax.random.key(seed), MODEL, x[0])
        for column, rows in enumerate(np.split(np.arange(count), times[:-1])):
            state = learner.feed(state, x[rows], y[rows])
            risks[seed, column] = excess_risk(np.asarray(state.model.weights, float))
    risks = risks.mean(axis=0)
    means = (risks[0] + np.cumsum(np.diff(times) * (risks[1:] + risks[:-1]) / 2)) / times[1:]
    regrets = online.regret_bound(
        learner, MODEL, updates=times[1:], gradient_norm=case.gradient_norm
    )
    rates = [
        theory.excess_risk_rate(regret, items, strongly_convex=name == "strongly convex")
        for regret, items in zip(regrets, times[1:], strict=True)
    ]
    table = pd.DataFrame({"size": times[1:], "measured": means, "rate": rates})
    return table[table["size"] >= count // 16]


def against_slots(name: Any, count: int, seeds: int) -> pd.DataFrame:
    """What a buffer adds to the regret per item: that on all pairs, less that on its own losses."""
    case, rows = CASES[name], []
    for slots in SLOTS:
        learner, added = case.learner(online.RSx(slots)), []
        for seed in range(seeds):
            found = online.regret(learner, jax.random.key(seed), MODEL, *case.stream(seed, count))
            added.append((found.all_pairs - found.buffer) / count)
        # A regret of 1 over an endless stream leaves just the term in s.
        rows.append((slots, np.mean(added), theory.regret_rate(1, 2**62, slots, case=name)))
    return pd.DataFrame(rows, columns=["size", "measured", "rate"])


def slope(table: pd.DataFrame, column: str) -> float:
    is_positive = table[column] > 0
    return np.polyfit(*(np.log(table[is_positive][each]) for each in ("size", column)), 1)[0]


@click.command(help=__doc__)
@out_option
@click.option("--items", type=click.IntRange(64), default=4096, show_default=True)
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True)
def main(out: Path, items: int, seeds: int) -> None:
    studies = (
        ("Mean excess risk of the iterates", "items", against_items, items),
        ("Regret per item that a buffer adds", "slots", against_slots, min(items, REGRET_ITEMS)),
    )
    slopes = pd.DataFrame(index=list(CASES))
    with figure(out / "online_rates", size=(7.5, 3.1)) as canvas:
        for panel, (title, unit, study, count) in zip(canvas.subplots(1, 2), studies, strict=True):
            for name, case in CASES.items():
                table = study(name, count, seeds)
                measured, rate = slope(table, "measured"), slope(table, "rate")
                column = f"Against {unit}, {table['size'].min()} to {table['size'].max()}"
                slopes.loc[name, column] = f"{measured:.2f} ({rate:.2f})"
                panel.loglog(table["size"], table.measured, "o-", color=case.colour, label=name)
                anchored = table.rate * table.measured.iloc[0] / table.rate.iloc[0]
                panel.plot(table["size"], anchored, ":", color=case.colour)
            ticks = SLOTS if unit == "slots" else (count // 16, count // 4, count)
            panel.set(title=title, xlabel=unit)
            panel.set_xticks(ticks, map(str, ticks))
            panel.minorticks_off()
        panel.plot([], ":", color="black", label="the rate, through the first point")
        canvas.legend(*panel.get_legend_handles_labels(), loc="outside lower left", ncols=4)
    publish_figure(out / "online_rates")
    show("rates", titled(slopes, "Slope, measured (and the rate's)"))


if __name__ == "__main__":
    main()
