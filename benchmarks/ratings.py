"""Ratings with intervals for every international football team, against choix's bootstrap."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd

from benchmarks.timing import Row, race, show

ROUNDS = 100


def read(data: Path) -> tuple[np.ndarray, np.ndarray]:
    matches = pd.read_csv(data / "votes" / "international_results.csv").dropna(subset="home_score")
    outcome = (1 + np.sign(matches["home_score"] - matches["away_score"])) / 2
    return matches[["home_team", "away_team"]].to_numpy(), np.asarray(outcome)


def with_pacpair(data: Path, **settings: float) -> Callable[[], str]:
    import warnings

    from pacpair.estimators import Leaderboard

    warnings.simplefilter("ignore", UserWarning)  # a few teams never met the others
    teams, outcomes = read(data)
    board = Leaderboard(random_state=0, **settings)
    return lambda: board.fit(teams, outcomes).ratings_["rating"].idxmax()


def with_choix(data: Path) -> Callable[[], str]:
    """choix's fastest route: its dense solver on a matrix of wins, with a draw as half of one."""
    import choix
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)  # on matrices this small, a second BLAS thread slows it down

    teams, outcomes = read(data)
    names, codes = np.unique(teams, return_inverse=True)
    (home, away), count = codes.reshape(-1, 2).T, len(names)

    def fit(weights: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        wins = np.bincount(home * count + away, weights * outcomes, count**2)
        wins += np.bincount(away * count + home, weights * (1 - outcomes), count**2)
        return choix.ilsr_pairwise_dense(wins.reshape(count, count), 0.001, start, 1000, 1e-4)

    def run() -> str:
        rng, ratings = np.random.default_rng(0), fit(np.ones(len(outcomes)))
        rounds = [fit(rng.poisson(size=len(outcomes)), ratings) for _ in range(ROUNDS)]
        np.quantile(rounds, [0.025, 0.975], axis=0)
        return names[ratings.argmax()]

    return run


def measure(data: Path) -> list[Row]:
    print("Each result is the best team.")
    contenders = {
        "pacpair": partial(with_pacpair, data),
        "pacpair, fixed": partial(with_pacpair, data, nu=np.inf, penalty=1.0),
        "choix": partial(with_choix, data),
    }
    ours, fixed, peer = race(contenders, rounds=3).values()
    return [
        Row("Football ratings with intervals", ours, "choix, 100 bootstrap rounds", peer),
        Row("The same, with nu and the penalty given", fixed, "choix, 100 bootstrap rounds", peer),
    ]


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
def main(data: Path) -> None:
    show(measure(data))


if __name__ == "__main__":
    main()
