"""One online pass over public data: shuffled, sorted by class, and corrupted."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import click
import jax
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from experiments import protocol
from experiments.cells import best_in_bold, score, titled
from experiments.pages import publish
from pacpair import models, online

SLOTS, SCALE = 100, 0.3
BUFFERS = (online.RSx(SLOTS), online.Reservoir(SLOTS), online.FIFO(SLOTS))
SORTED_SETS = ("spambase.csv", "magic04.tsv")
NUS = (np.inf, 4.0, 2.0, 1.0, 0.5)
SCALES = (0.1, SCALE, 1.0, 3.0)
CORRUPTED = {
    "flip": f"{protocol.CORRUPTION_RATES['flip']:.0%} of labels flipped",
    "outlier": f"{protocol.CORRUPTION_RATES['outlier']:.0%} flipped, and four times as far out",
}


class Stream(NamedTuple):
    """One fold's training rows in their order of arrival, and its clean test rows."""

    seed: int
    x: protocol.Features
    y: protocol.Labels
    test_x: protocol.Features
    test_y: protocol.Labels

    def auc(self, learner: online.Learner) -> float:
        state = learner.init(jax.random.key(self.seed), models.Linear(self.x.shape[1]), self.x[0])
        state = learner.feed(state, self.x, self.y)
        state.raise_if_failed()
        return float(roc_auc_score(self.test_y, self.test_x @ np.asarray(state.average.weights)))


def streams(
    data: Path, name: str, repeats: int, *, corruption: str = "clean", shuffle: bool = True
) -> Iterator[Stream]:
    x, y = protocol.read_binary(data, name)
    for seed, (_, (train, test)) in enumerate(product(range(repeats), protocol.folds(y))):
        train_x, train_y, _ = protocol.corrupt(x[train], y[train], corruption, seed)
        scaler = StandardScaler().fit(train_x)
        # A generator of its own: with the corruption's, the order would depend on the bad rows.
        order = np.random.default_rng([seed, 1]).permutation(len(train)) if shuffle else slice(None)
        yield Stream(
            seed,
            scaler.transform(train_x)[order],
            train_y[order],
            scaler.transform(x[test]),
            y[test],
        )


def one_pass(data: Path, repeats: int) -> pd.DataFrame:
    rows = []
    orders = [*product(protocol.BINARY_SETS, ["shuffled"]), *product(SORTED_SETS, ["file order"])]
    for name, order in orders:
        for stream in streams(data, name, repeats, shuffle=order == "shuffled"):
            # A full history is quadratic, so it runs in the first repeat alone.
            history = [online.FullHistory(len(stream.y) + len(stream.test_y))] * (stream.seed < 5)
            for buffer in (*BUFFERS, *history):
                learner = online.Learner(buffer=buffer, step_size=online.InverseSqrt(SCALE))
                rows.append((name, order, type(buffer).__name__, stream.seed, stream.auc(learner)))
    return pd.DataFrame(rows, columns=["set", "order", "buffer", "seed", "auc"])


def corrupted(data: Path, repeats: int) -> pd.DataFrame:
    learners = {
        (nu, scale): online.Learner(buffer=BUFFERS[0], step_size=online.InverseSqrt(scale), nu=nu)
        for nu, scale in product(NUS, SCALES)
    }
    rows = [
        (name, corruption, *setting, stream.seed, stream.auc(learner))
        for name, corruption in product(protocol.BINARY_SETS, protocol.CORRUPTION_RATES)
        for stream in streams(data, name, repeats, corruption=corruption)
        for setting, learner in learners.items()
    ]
    return pd.DataFrame(rows, columns=["set", "corruption", "nu", "scale", "seed", "auc"])


def publish_one_pass(aucs: pd.DataFrame) -> None:
    names = aucs["set"].str.replace(r"\.(csv|tsv|txt)$", "", regex=True)
    names += np.where(aucs["order"] == "shuffled", "", ", sorted by class")
    means = aucs.assign(set=names).pivot_table("auc", "set", "buffer", sort=False)
    publish("online", "one-pass", titled(means.map(score), "Set"))


def publish_corrupted(aucs: pd.DataFrame) -> None:
    by_scale = aucs.groupby(["corruption", "nu", "scale"], sort=False).auc.mean().reset_index()
    best = by_scale.pivot_table("auc", "corruption", "nu", aggfunc="max", sort=False)
    best.columns = [f"nu = {nu:g}" if nu < np.inf else "no weights" for nu in best.columns]
    publish("online", "corrupted", titled(best_in_bold(best.rename(CORRUPTED), "row"), "Stream"))


STUDIES = {"pass": (one_pass, publish_one_pass), "corrupted": (corrupted, publish_corrupted)}


@click.command(help=__doc__)
@click.argument("study", type=click.Choice(list(STUDIES)))
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--out", type=click.Path(path_type=Path), default="results", show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
def main(study: str, data: Path, out: Path, repeats: int) -> None:
    run, tabulate = STUDIES[study]
    table = run(data, repeats)
    out.mkdir(parents=True, exist_ok=True)
    table.to_csv(out / f"online_{study}.csv", index=False)
    tabulate(table)


if __name__ == "__main__":
    main()
