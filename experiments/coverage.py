"""How often each certificate covers a known risk, and what they certify on breast-cancer data."""

from functools import partial
from pathlib import Path

import click
import jax
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

import pacpair
from experiments.bounded_task import out_option
from experiments.cells import titled
from experiments.certificate_designs import SIMULATIONS
from experiments.pages import publish, publish_figure, show
from pacpair import models, pairs, sampling, theory
from pacpair._core.style import BLUE, GREY, ORANGE, RED, figure
from pacpair.theory._inequalities import chernoff_bound

DELTA = 0.05


def holds(found: theory.Certificate, risk: float) -> bool:
    return (found.lower is None or found.lower <= risk) and risk <= found.bound


def simulate(name: str, repetitions: int) -> pd.Series:
    """The mean risk and bound, and how often each kind of bound held."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(repetitions):
        risk, certificate, count, interval = SIMULATIONS[name](rng)
        row = {
            "risk": risk,
            "bound": certificate.bound,
            "slack": certificate.bound - risk,
            "certificate": holds(certificate, risk),
        }
        if interval:
            row["asymptotic"] = holds(interval, risk)
        if count:
            row["independent pairs"] = risk <= chernoff_bound(certificate.estimate, count, DELTA)
        rows.append(row)
    return pd.DataFrame(rows).mean().rename(name)


def breast_cancer(seed: int) -> dict[str, theory.Certificate]:
    x, y = load_breast_cancer(return_X_y=True)
    y = y == 1  # there is no third diagnosis

    def fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        settings = {"epochs": 20, "steps": 500, "step_size": 0.01, "penalty": 0.01, "average": 0.5}
        source, key = pairs.positive_negative(x, y), jax.random.key(seed)
        run = pacpair.train(key, models.Linear(30), source, sampler=sampling.Gibbs(), **settings)
        return np.asarray(run.model.weights)

    def split(share: float) -> tuple[np.ndarray, ...]:
        """Two parts, both scaled by the first."""
        first, second, *labels = train_test_split(
            x, y, train_size=share, stratify=y, random_state=seed
        )
        return (*map(StandardScaler().fit(first).transform, (first, second)), *labels)

    x_train, x_test, y_train, y_test = split(0.5)
    held_out = theory.certify_ranking(x_test @ fit(x_train, y_train), y_test)
    _, x_train, _, y_train = split(0.1)
    on_training = partial(theory.certify_linear_ranking, fit(x_train, y_train), x_train, y_train)
    return {
        "Held-out half": held_out,
        "Training set, randomised": on_training(randomised=True),
        "Training set": on_training(),
    }


def coverage_table(means: pd.DataFrame) -> pd.DataFrame:
    text = means.map("{:.3f}".format, na_action="ignore")
    columns = {
        "True risk": text["risk"],
        "Mean bound less the truth, in points": (100 * means["slack"]).map("{:.1f}".format),
        "Covers": text["certificate"],
        "Asymptotic covers": text["asymptotic"],
        "Independent pairs cover": text["independent pairs"],
    }
    return titled(pd.DataFrame(columns), "Design")


def breast_cancer_table() -> pd.DataFrame:
    """Over ten splits, each of which is certified alone."""
    rows = [
        {"name": name, "estimate": each.estimate, "bound": each.bound}
        for seed in range(10)
        for name, each in breast_cancer(seed).items()
    ]
    found = pd.DataFrame(rows).groupby("name", sort=False).agg(["min", "median", "max"])
    text = found.map("{:.3f}".format)
    columns = {
        "Estimate, median": text["estimate", "median"],
        "Bound, median": text["bound", "median"],
        "Bound, range": text["bound", "min"] + " to " + text["bound", "max"],
    }
    return titled(pd.DataFrame(columns), "1 - AUC")


@click.command(help=__doc__)
@out_option
@click.option("--repetitions", type=click.IntRange(1), default=1000)
def main(out: Path, repetitions: int) -> None:
    table = pd.DataFrame([simulate(name, repetitions) for name in tqdm(SIMULATIONS, disable=None)])
    show("coverage", coverage_table(table))
    with figure(out / "coverage", size=(7.5, 9)) as canvas:
        panel = canvas.subplots()
        panel.axvline(1 - DELTA, color=GREY, linestyle="--", label="promised")
        for column, marker, colour in (
            ("certificate", "o", BLUE),
            ("asymptotic", "s", ORANGE),
            ("independent pairs", "X", RED),
        ):
            panel.plot(table[column], table.index, marker, color=colour, label=column, markersize=6)
        panel.set(xlabel="share of samples in which the bound holds")
        panel.invert_yaxis()
        panel.grid(axis="y", alpha=0.3)
        canvas.legend(loc="outside upper right", ncols=4)
    publish_figure(out / "coverage")
    publish("guarantees", "breast-cancer", breast_cancer_table())


if __name__ == "__main__":
    main()
