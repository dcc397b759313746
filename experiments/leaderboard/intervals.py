"""Whether intervals and ranges of ranks hold."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.stats import rankdata

from experiments.cells import score, titled
from experiments.leaderboard import designs
from experiments.leaderboard.designs import Rng
from experiments.leaderboard.voters import SIDES, llmfao
from experiments.pages import markdown, publish
from pacpair.estimators import Leaderboard


def coverage(data: Path, rng: Rng) -> None:
    table = llmfao(data)
    sides = pd.factorize(table[SIDES].to_numpy().ravel())[0].reshape(-1, 2)
    real = partial(designs.on_prompts, sides=sides, prompts=pd.factorize(table.prompt)[0])
    rows = [
        _covered(name, (design(rng) for _ in range(draws)))
        for name, (design, draws) in designs.DESIGNS.items()
    ]
    for name, deviation in (("independent", 0.0), ("deviations of 0.6", 0.6)):
        draws = (real(rng, deviation=deviation) for _ in range(60))
        rows.append(_covered(f"LLMFAO's design, {name}", draws))
    draws = (real(rng, deviation=0.6).without("cluster") for _ in range(60))
    rows.append(_covered("LLMFAO's design, without the `cluster` that it needs", draws))
    click.echo(markdown(table := pd.DataFrame(rows)))
    publish("leaderboard", "coverage", extremes(table))


def extremes(table: pd.DataFrame) -> pd.DataFrame:
    """The four designs of lowest coverage, the median one and the highest."""
    places = {"lowest": 0, "2nd": 1, "3rd": 2, "4th": 3, "median": len(table) // 2, "highest": -1}
    chosen = table.sort_values("Intervals", kind="stable").iloc[[*places.values()]]
    return titled(chosen.set_axis([*places]), "Place")


def _covered(name: str, draws: Iterator[designs.Draw]) -> dict[str, str]:
    rows = []
    for draw in draws:
        board = draw.board()
        table = draw._replace(judged=slice(None)).table(board).join(board.ranks())
        ranks, table = rankdata(-table.truth)[draw.judged], table.iloc[draw.judged]
        is_inside = (table.best_rank <= ranks) & (ranks <= table.worst_rank)
        inside = np.nan if np.ptp(draw.truth) == 0 else is_inside.astype(float).mean()  # no ranks
        rows.append([table.covered.mean(), inside])
    means, spreads = np.mean(rows, axis=0), np.std(rows, axis=0)
    error = spreads[0] / np.sqrt(len(rows) - 1)
    return {
        "Design": name,
        "Intervals": f"{score(means[0])} ± {score(error)}",
        "Ranges of ranks": score(means[1]),
    }


def halves(data: Path, rng: Rng, draws: int = 40) -> None:
    """How often boards from two halves of LLMFAO's prompts agree, to within their intervals."""
    table, rows = llmfao(data), []
    for _ in range(draws):
        is_first = table.prompt.isin(rng.choice(table.prompt.unique(), 6, replace=False))
        for is_clustered in (False, True):
            a, b = (
                Leaderboard()
                .fit(half[SIDES], half.y, cluster=half.prompt if is_clustered else None)
                .ratings_
                for half in (table[is_first], table[~is_first])
            )
            reach = np.hypot(a.upper - a.rating, b.upper - b.rating)
            rows.append((is_clustered, (abs(a.rating - b.rating) / reach).dropna().lt(1).mean()))
    shares = pd.DataFrame(rows, columns=["is_clustered", "Items that agree"])
    shares = shares.groupby("is_clustered").mean().map("{:.0%}".format)
    shares = shares.rename({True: "with `cluster`", False: "without `cluster`"})
    publish("leaderboard", "halves", titled(shares, "Two halves of LLMFAO"))


def looks(data: Path, rng: Rng, draws: int = 400) -> None:
    """How often one of equal items is clearly ahead of another, as votes come in batches."""
    rows = []
    for items in (2, 5):
        separated = np.zeros((draws, 20), bool)
        for found in separated:
            sides, y = designs.uniform(rng, items, 2000, spread=0).arguments.values()
            for look in range(20):
                board = Leaderboard().fit(sides[: 100 * (look + 1)], y[: 100 * (look + 1)])
                found[look] = board.ranks().best_rank.max() > 1
        shares = separated[:, -1].mean(), separated.any(axis=1).mean()
        rows.append([items, *map("{:.0%}".format, shares)])
    columns = ["Equal items", "Ranks separate after 2,000 votes", "At any of 20 looks"]
    publish("leaderboard", "looks", pd.DataFrame(rows, columns=columns))
