"""A default `PairwiseRanker` fit on spambase, against `LogisticRegressionCV` with its defaults."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

from benchmarks.timing import race
from experiments.protocol import read_binary


def pacpair_fit(data: Path) -> Callable[[], str]:
    from pacpair.estimators import PairwiseRanker

    x, y = read_binary(data, "spambase.csv")
    return lambda: f"AUC {roc_auc_score(y, PairwiseRanker().fit(x, y).decision_function(x)):.3f}"


def logistic_fit(data: Path) -> Callable[[], str]:
    warnings.simplefilter("ignore")  # its defaults stop short of convergence at the weakest penalty
    x, y = read_binary(data, "spambase.csv")
    x = scale(x)
    return lambda: (
        f"AUC {roc_auc_score(y, LogisticRegressionCV().fit(x, y).decision_function(x)):.3f}"
    )


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--rounds", type=click.IntRange(1), default=9, show_default=True)
def main(data: Path, rounds: int) -> None:
    contenders = {"PairwiseRanker": pacpair_fit, "LogisticRegressionCV": logistic_fit}
    ours, peer = race({k: partial(v, data) for k, v in contenders.items()}, rounds=rounds).values()
    click.echo(f"warm: {ours.warm / peer.warm:.2f} times the peer's time")
    click.echo(f"cold: {ours.first:.2f} s against {peer.first:.2f} s")


if __name__ == "__main__":
    main()
