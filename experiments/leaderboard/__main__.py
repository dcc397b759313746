"""Run the studies of the leaderboard, and write their tables."""

import warnings
from pathlib import Path

import click
import numpy as np

from experiments.leaderboard import football, intervals, voters

JOBS = {
    job.__name__: job
    for job in (
        intervals.coverage,
        intervals.halves,
        intervals.looks,
        voters.judge,
        voters.bad_voters,
        voters.blocs,
        football.football,
    )
}


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--job", "jobs", type=click.Choice(list(JOBS)), multiple=True, default=list(JOBS))
@click.option("--seed", type=click.IntRange(0), default=100, show_default=True)
def main(data: Path, jobs: list[str], seed: int) -> None:
    warnings.simplefilter("ignore", UserWarning)  # the tables count the alarms
    for job in jobs:
        JOBS[job](data, np.random.default_rng(seed))


if __name__ == "__main__":
    main()
