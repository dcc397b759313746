"""Whether intervals and ranges of ranks hold, and how soon newcomers get narrow ones."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from experiments.cells import score, titled
from experiments.leaderboard import designs
from experiments.leaderboard.designs import Rng
from experiments.leaderboard.voters import SIDES, llmfao
from experiments.pages import publish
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
    rows.append(_covered("the same without `cluster`", draws))
    publish("leaderboard", "coverage", pd.DataFrame(rows))


def temperatures(data: Path, rng: Rng) -> None:
    rows = []
    for nu in (2.0, 1.0):
        draws = (designs.uniform(rng, 30, 3000) for _ in range(20))
        rows.append(_covered(f"30 items, 3,000 votes, nu = {nu:g}", draws, nu=nu))
    publish("leaderboard", "temperatures", pd.DataFrame(rows))


def _covered(name: str, draws: Iterator[designs.Draw], **settings: float) -> dict[str, str]:
    rows = []
    for draw in draws:
        board = draw.board(**settings)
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


def votes_to_settle(rng: Rng, *, chosen: bool, items: int = 59, votes: int = 6000) -> int:
    """Votes until four newcomers' intervals are all as narrow as the board's median was."""
    truth, sides = 0.5 * rng.normal(size=items + 4), designs.random_sides(rng, items, votes)
    y, newcomers = designs.outcomes(rng, truth[sides] @ [1, -1]), range(items, items + 4)
    goal = None
    while True:
        board = Leaderboard().fit(sides, y)
        widths = board.ratings_.upper - board.ratings_.lower
        goal = goal or widths.median()
        if (widths.reindex(newcomers) <= goal).all():
            return len(y) - votes
        more = designs.random_sides(rng, items + 4, 100)
        if chosen:
            more = board.next_pairs(20, newcomers=newcomers)[["first", "second"]].to_numpy(int)
            more = rng.permuted(more, axis=1)  # in one order, a position might explain their wins
        sides = np.vstack([sides, more])
        y = np.append(y, designs.outcomes(rng, truth[more] @ [1, -1]))


def newcomers(data: Path, rng: Rng, draws: int = 10) -> None:
    seeds, rows = rng.integers(2**32, size=draws), []
    for name, chosen in (("`next_pairs`, in rounds of 20", True), ("uniform pairs", False)):
        counts = [votes_to_settle(np.random.default_rng(seed), chosen=chosen) for seed in seeds]
        rows.append({"New votes go to": name, "Votes needed": f"{np.mean(counts):,.0f}"})
    publish("leaderboard", "newcomers", pd.DataFrame(rows))
