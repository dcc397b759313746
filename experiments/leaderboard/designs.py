"""Simulated votes with known ratings. Items are numbered from 0."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import expit, roots_hermitenorm

from pacpair.estimators import Leaderboard

Sides = Int[np.ndarray, "votes 2"]
PerVote = Float[np.ndarray, " votes"]
PerItem = Float[np.ndarray, " items"]
Rng = np.random.Generator


class Draw(NamedTuple):
    """The truth, and the arguments of `fit` or, if there is no y, of `fit_rankings`.

    Attributes:
        judged: the items whose intervals the design is about.
    """

    truth: PerItem
    arguments: dict[str, Any]
    judged: slice = slice(None)

    def board(self, **settings: Any) -> Leaderboard:
        board = Leaderboard(**settings)
        return (board.fit if "y" in self.arguments else board.fit_rankings)(**self.arguments)

    def without(self, name: str) -> "Draw":
        return self._replace(arguments={k: v for k, v in self.arguments.items() if k != name})

    def table(self, board: Leaderboard) -> pd.DataFrame:
        """`ratings_` in the items' order, with the centred `truth` and whether it is `covered`."""
        table = board.ratings_.sort_index()
        truth = self.truth[table.index.to_numpy(int)]
        truth = truth - truth.mean()
        is_covered = (table.lower < truth) & (truth < table.upper)
        return table.assign(truth=truth, covered=is_covered).iloc[self.judged]


def random_sides(rng: Rng, items: int, votes: int) -> Sides:
    first = rng.integers(items, size=votes)
    return np.column_stack([first, (first + rng.integers(1, items, votes)) % items])


def outcomes(rng: Rng, margins: PerVote, ties: float = 0.0) -> PerVote:
    """A share `ties` of even votes are tied, in a way that keeps each vote's expected score."""
    chances, draws = expit(margins), rng.random(len(margins))
    tied = 2 * ties * np.minimum(chances, 1 - chances)
    return np.where(draws < tied, 0.5, draws < chances + tied / 2)


def played(rng: Rng, truth: PerItem, sides: Sides, ties: float = 0.0, **more: Any) -> Draw:
    return Draw(truth, {"X": sides, "y": outcomes(rng, truth[sides] @ [1, -1], ties), **more})


def uniform(rng: Rng, items: int, votes: int, ties: float = 0.0, spread: float = 1.0) -> Draw:
    return played(rng, spread * rng.normal(size=items), random_sides(rng, items, votes), ties)


def honest_voters(rng: Rng, each: int, votes: int = 30_000) -> Draw:
    sides = random_sides(rng, 30, votes)
    return played(rng, rng.normal(size=30), sides, voter=np.arange(votes) // each)


def ladder(rng: Rng, items: int = 30, step: float = 0.1, each: int = 100) -> Draw:
    """Each item plays only its neighbours."""
    lower = np.arange(items - 1).repeat(each)
    return played(rng, step * np.arange(items), np.column_stack([lower + 1, lower]))


def matchmade(
    rng: Rng, items: int = 1000, votes: int = 48_000, reach: int = 10, spread: float = 1.0
) -> Draw:
    """Each player meets those within `reach` places."""
    first = rng.integers(items - 1, size=votes)
    second = np.minimum(first + rng.integers(1, reach + 1, votes), items - 1)
    return played(rng, spread * np.sort(rng.normal(size=items)), np.column_stack([first, second]))


def arena(
    rng: Rng, items: int = 100, votes: int = 2000, spread: float = 2.0, width: float = 1.0
) -> Draw:
    """Two items meet with a chance ∝ exp(-|gap|/width), by their true ratings."""
    truth, pairs = spread * rng.normal(size=items), np.column_stack(np.triu_indices(items, 1))
    chances = np.exp(-abs(truth[pairs] @ [1, -1]) / width)
    sides = rng.choice(pairs, votes, p=chances / chances.sum())
    return played(rng, truth, rng.permuted(sides, axis=1))


def swiss(rng: Rng, items: int = 100, rounds: int = 15, spread: float = 1.0) -> Draw:
    """In each round, players meet the nearest in points whom they have not yet met."""
    truth, points = spread * rng.normal(size=items), np.zeros(items)
    has_met, games, results = np.zeros((items, items), bool), [], []
    for _ in range(rounds):
        waiting, pairs = np.lexsort((rng.random(items), -points)).tolist(), []
        while waiting:
            player = waiting.pop(0)
            pairs.append([player, waiting.pop(np.argmin(has_met[player, waiting]))])
        sides = rng.permuted(pairs, axis=1)
        y = outcomes(rng, truth[sides] @ [1, -1])
        has_met[sides, sides[:, ::-1]] = True
        points[sides] += np.column_stack([y, 1 - y])
        games.append(sides)
        results.append(y)
    return Draw(truth, {"X": np.vstack(games), "y": np.concatenate(results)})


def elo_matched(rng: Rng, items: int = 200, rounds: int = 20, spread: float = 1.0) -> Draw:
    """In each round, players meet one of nearly the same Elo rating, which starts level."""
    truth, elo = spread * rng.normal(size=items), np.zeros(items)
    games, results = [], []
    for _ in range(rounds):
        sides = np.argsort(elo + 0.05 * rng.normal(size=items)).reshape(-1, 2)
        sides = rng.permuted(sides, axis=1)
        y = outcomes(rng, truth[sides] @ [1, -1])
        elo[sides] += np.outer(0.18 * (y - expit(elo[sides] @ [1, -1])), [1, -1])  # K = 32
        games.append(sides)
        results.append(y)
    return Draw(truth, {"X": np.vstack(games), "y": np.concatenate(results)})


def leagues(rng: Rng, count: int, size: int, inside: int, across: int) -> Draw:
    """Leagues of `size` play `inside` votes each, and `across` link each to a random other."""
    starts = size * np.arange(count)
    home = random_sides(rng, size, count * inside) + starts.repeat(inside)[:, None]
    hosts = np.arange(count).repeat(across)
    guests = (hosts + rng.integers(1, count, len(hosts))) % count
    away = starts[np.column_stack([hosts, guests])] + rng.integers(size, size=(len(hosts), 2))
    return played(rng, 0.5 * rng.normal(size=count * size), np.vstack([home, away]))


def limit(sides: Sides, chances: PerVote) -> PerItem:
    """The ratings that endless votes with these chances would give."""
    board = Leaderboard(penalty=1e-9).fit(np.pad(sides, [(0, 0), (0, 1)]), chances)
    return board.score_items(range(sides.max() + 1))


def averaged(truth: PerItem, sides: Sides, deviation: float) -> PerItem:
    """The ratings that endless votes would give, when each margin deviates by N(0, deviation²)."""
    nodes, weights = roots_hermitenorm(20)
    chances = expit((truth[sides] @ [1, -1])[:, None] + deviation * nodes) @ weights / weights.sum()
    return limit(sides, chances)


def on_prompts(rng: Rng, sides: Sides, prompts: Any, deviation: float, ties: float = 0.4) -> Draw:
    """Each item deviates from its rating by N(0, deviation²) on each prompt."""
    truth = 0.5 * rng.normal(size=sides.max() + 1)
    suited = truth + deviation * rng.normal(size=(prompts.max() + 1, len(truth)))
    y = outcomes(rng, suited[prompts[:, None], sides] @ [1, -1], ties)
    return Draw(
        averaged(truth, sides, deviation * 2**0.5), {"X": sides, "y": y, "cluster": prompts}
    )


def prompted(rng: Rng, items: int, prompts: int, pairs: int, each: int, deviation: float) -> Draw:
    """Random pairs on random prompts, with `each` votes on every one."""
    sides, ids = random_sides(rng, items, pairs), rng.integers(prompts, size=pairs)
    return on_prompts(rng, sides.repeat(each, axis=0), ids.repeat(each), deviation)


def tasteful(rng: Rng, items: int = 30, voters: int = 60, votes: int = 6000) -> Draw:
    """Items deviate by 0.5 on each of 15 prompts, and by 0.8 for each voter. Some vote far more."""
    truth, sides = 0.5 * rng.normal(size=items), random_sides(rng, items, votes)
    voter = rng.choice(voters, votes, p=rng.dirichlet(np.ones(voters)))
    prompt, margins = rng.integers(15, size=votes), truth[sides] @ [1, -1]
    for ids, deviation in ((prompt, 0.5), (voter, 0.8)):
        margins += rng.normal(0, deviation, (voters, items))[ids[:, None], sides] @ [1, -1]
    arguments = {"X": sides, "y": outcomes(rng, margins, 0.4), "cluster": prompt, "voter": voter}
    return Draw(averaged(truth, sides, np.hypot(0.5, 0.8) * 2**0.5), arguments)


def with_minority(rng: Rng, items: int = 12, votes: int = 6000) -> Draw:
    """Each of 100 honest voters has the opposite taste with a chance of 35%."""
    truth, sides = rng.normal(size=items), random_sides(rng, items, votes)
    voter, margins = np.arange(votes) % 100, truth[sides] @ [1, -1]
    y = outcomes(rng, np.where(rng.random(100) < 0.35, -1, 1)[voter] * margins)
    chances = 0.65 * expit(margins) + 0.35 * expit(-margins)
    return Draw(limit(sides, chances), {"X": sides, "y": y, "voter": voter})


def with_busy_voter(
    rng: Rng, share: float = 0.35, voters: int = 60, items: int = 12, votes: int = 6000
) -> Draw:
    """Every voter has tastes of sd 0.6, and one casts a `share` of the votes."""
    truth, sides = 0.7 * rng.normal(size=items), random_sides(rng, items, votes)
    voter = np.where(rng.random(votes) < share, 0, rng.integers(1, voters, votes))
    liked = truth + 0.6 * rng.normal(size=(voters, items))
    y = outcomes(rng, liked[voter[:, None], sides] @ [1, -1])
    return Draw(averaged(truth, sides, 0.6 * 2**0.5), {"X": sides, "y": y, "voter": voter})


def with_judge(rng: Rng, judges: int = 1, people: int = 30, items: int = 6) -> Draw:
    """People cast 300 votes and are the truth. Each judge casts 3,000, with errors of sd 0.6."""
    voter = np.append(np.arange(300) % people, people + np.arange(judges).repeat(3000))
    truth, sides = 0.7 * rng.normal(size=items), random_sides(rng, items, len(voter))
    errors = (voter >= people)[:, None] * 0.6 * rng.normal(size=items)[sides]
    y = outcomes(rng, (truth[sides] + errors) @ [1, -1])
    return Draw(truth, {"X": sides, "y": y, "voter": voter})


def older_first(
    rng: Rng, items: int = 10, votes: int = 6000, share: float = 0.85, advantage: float = 0.6
) -> Draw:
    """Newer items are a little better, and the older of two is first in a `share` of the votes."""
    truth, sides = np.linspace(0, 0.9, items), np.sort(random_sides(rng, items, votes))
    sides = np.where(rng.random((votes, 1)) < share, sides, sides[:, ::-1])
    return Draw(truth, {"X": sides, "y": outcomes(rng, truth[sides] @ [1, -1] + advantage)})


def winner_first(rng: Rng, share: float = 1.0, ties: float = 0.3) -> Draw:
    """A `share` of the votes were written with their winner first."""
    draw = uniform(rng, 10, 2000, ties)
    sides, y = draw.arguments.values()
    is_turned = (y == 0) & (rng.random(len(y)) < share)
    x = np.where(is_turned[:, None], sides[:, ::-1], sides)
    return Draw(draw.truth, {"X": x, "y": y + is_turned})


def joined_exports(rng: Rng, items: int = 10, listed: int = 4, votes: int = 2000) -> Draw:
    """One export is in a random order. The other, on the best few items, has the winner first."""
    truth = np.linspace(1, -1, items)
    sides = np.vstack([random_sides(rng, count, votes) for count in (items, listed)])
    y = outcomes(rng, truth[sides] @ [1, -1])
    is_turned = (y == 0) & (np.arange(len(y)) >= votes)
    x = np.where(is_turned[:, None], sides[:, ::-1], sides)
    return Draw(truth, {"X": x, "y": y + is_turned})


def specialists(rng: Rng, items: int = 12, prompts: int = 100, varying: int = 2) -> Draw:
    """Equal items meet on every prompt. The first few deviate by 1.5 on each, and are judged."""
    sides = np.tile(np.column_stack(np.triu_indices(items, 1)), (prompts, 1))
    prompt = np.arange(prompts).repeat(len(sides) // prompts)
    suited = 1.5 * rng.normal(size=(prompts, items)) * (np.arange(items) < varying)
    y = outcomes(rng, suited[prompt[:, None], sides] @ [1, -1])
    return Draw(np.zeros(items), {"X": sides, "y": y, "cluster": prompt}, slice(varying))


def both_orders(rng: Rng, items: int = 6, questions: int = 400) -> Draw:
    """A judge sees each question in both orders, and nine times in ten repeats its verdict."""
    truth, sides = 0.7 * rng.normal(size=items), random_sides(rng, items, questions)
    y, again = (outcomes(rng, truth[sides] @ [1, -1]) for _ in range(2))
    again = np.where(rng.random(questions) < 0.9, y, again)
    ids = np.tile(np.arange(questions), 2)
    x = np.vstack([sides, sides[:, ::-1]])
    return Draw(truth, {"X": x, "y": np.append(y, 1 - again), "cluster": ids})


def races(rng: Rng, items: int, count: int, size: int) -> Draw:
    """Plackett-Luce orders, whose pairs follow Bradley-Terry exactly."""
    truth = rng.normal(size=items)
    runners = np.argsort(rng.random((count, items)), axis=1)[:, :size]
    places = -truth[runners] - rng.gumbel(size=runners.shape)
    columns = {"race": np.arange(count).repeat(size), "name": runners, "place": places}
    return Draw(truth, {"X": pd.DataFrame({k: v.ravel() for k, v in columns.items()})})


def top_few(rng: Rng, items: int = 10, count: int = 1000, listed: int = 3) -> Draw:
    """Ballots that order only their best few."""
    draw = races(rng, items, count, items)
    rows = draw.arguments["X"]
    places = rows.groupby("race").place.rank()
    return Draw(draw.truth, {"X": rows.assign(place=places.where(places <= listed, np.inf))})


def wordy(rng: Rng, items: int = 20, votes: int = 4000) -> Draw:
    """Being first is worth 0.3, and a unit of length 0.8. Some items write more than others."""
    truth, habits = rng.normal(size=(2, items))
    sides = random_sides(rng, items, votes)
    length = 0.5 * (habits[sides] @ [1, -1] + rng.normal(size=votes))
    y = outcomes(rng, truth[sides] @ [1, -1] + 0.3 + 0.8 * length)
    covariates = pd.DataFrame({"position": 1.0, "length": length})
    return Draw(truth, {"X": sides, "y": y, "covariates": covariates})


def drifting(rng: Rng, items: int = 20, votes: int = 6000, step: float = 0.08) -> Draw:
    """Ratings take a random walk over 100 days, and the truth is the last day's."""
    paths = rng.normal(size=items) + step * rng.normal(size=(100, items)).cumsum(axis=0)
    sides, days = random_sides(rng, items, votes), rng.integers(100, size=votes)
    y = outcomes(rng, paths[days[:, None], sides] @ [1, -1])
    return Draw(paths[-1], {"X": sides, "y": y, "time": days})


def updated(rng: Rng, items: int = 20, votes: int = 6000, gain: float = 1.2) -> Draw:
    """Item 0, which alone is judged, gains for the last 30 of 200 days."""
    before, sides = rng.normal(size=items), random_sides(rng, items, votes)
    days, gains = rng.integers(200, size=votes), gain * (np.arange(items) == 0)
    y = outcomes(rng, (before[sides] + (days >= 170)[:, None] * gains[sides]) @ [1, -1])
    return Draw(before + gains, {"X": sides, "y": y, "time": days}, slice(1))


# Each design, and how many draws bring the standard error of its coverage under about 0.01.
DESIGNS: dict[str, tuple[Callable[[Rng], Draw], int]] = {
    "10 items, 200 votes": (partial(uniform, items=10, votes=200), 400),
    "30 items, 300 votes": (partial(uniform, items=30, votes=300), 200),
    "50 items, 1,000 votes, many ties": (partial(uniform, items=50, votes=1000, ties=0.6), 100),
    "300 items, 8 votes each": (partial(uniform, items=300, votes=1200), 20),
    "20,000 items, 40 votes each": (partial(uniform, items=20_000, votes=400_000), 2),
    "honest voters, 1 vote each": (partial(honest_voters, each=1), 60),
    "honest voters, 3 votes each": (partial(honest_voters, each=3), 60),
    "honest voters, 10 votes each": (partial(honest_voters, each=10), 60),
    "a ladder of 30": (ladder, 800),
    "a chain of 1,000": (partial(ladder, items=1000, step=0.01, each=50), 200),
    "1,000 matchmade players": (matchmade, 150),
    "an arena paired by known skill, 100 items of sd 2": (arena, 100),
    "an arena paired by known skill, 60 items of sd 1": (
        partial(arena, items=60, votes=3000, spread=1.0, width=0.7),
        100,
    ),
    "Swiss rounds, 100 players × 15": (swiss, 60),
    "Swiss rounds, 40 × 7, ratings of sd 0.6": (
        partial(swiss, items=40, rounds=7, spread=0.6),
        100,
    ),
    "Elo matchmaking, 200 × 20": (elo_matched, 40),
    "Elo matchmaking, 100 × 40, sd 1.6": (
        partial(elo_matched, items=100, rounds=40, spread=1.6),
        40,
    ),
    "two leagues, weakly linked": (partial(leagues, count=2, size=10, inside=5000, across=15), 800),
    "4,004 items in fours": (partial(leagues, count=1001, size=4, inside=200, across=5), 3),
    "13 prompts, independent": (
        partial(prompted, items=59, prompts=13, pairs=2139, each=4, deviation=0.0),
        50,
    ),
    "13 prompts, deviations of 0.6": (
        partial(prompted, items=59, prompts=13, pairs=2139, each=4, deviation=0.6),
        50,
    ),
    "4 prompts, 6 items": (
        partial(prompted, items=6, prompts=4, pairs=1000, each=1, deviation=0.6),
        400,
    ),
    "2,000 prompts, deviations of 1": (
        partial(prompted, items=20, prompts=2000, pairs=2000, each=3, deviation=1.0),
        120,
    ),
    "3,000 items on 10 prompts": (
        partial(prompted, items=3000, prompts=10, pairs=90_000, each=2, deviation=0.6),
        2,
    ),
    "prompts, and voters with tastes": (tasteful, 80),
    "2 of 12 items vary by prompt: those two": (specialists, 300),
    "35% of voters have the opposite taste": (with_minority, 300),
    "60 voters with tastes; one casts 35%": (with_busy_voter, 150),
    "5 voters with tastes; one casts 60%": (partial(with_busy_voter, share=0.6, voters=5), 150),
    "30 people, and a judge with 91% of the votes": (with_judge, 200),
    "300 people, and two such judges": (partial(with_judge, judges=2, people=300), 200),
    "the older is first in 85%, which is worth 0.6": (older_first, 150),
    "the older is always first": (partial(older_first, share=1.0), 150),
    "2 items, 200 votes, one first in 85%": (partial(older_first, items=2, votes=200), 600),
    "the winner is first": (winner_first, 150),
    "the winner is first in half of the file": (partial(winner_first, share=0.5), 150),
    "two exports, one with the winner first": (joined_exports, 150),
    "questions in both orders": (both_orders, 400),
    "60 races of 4 among 8": (partial(races, items=8, count=60, size=4), 400),
    "20 races of 20": (partial(races, items=20, count=20, size=20), 150),
    "3 races of 1,000": (partial(races, items=1000, count=3, size=1000), 3),
    "1,000 ballots of the top 3 among 10": (top_few, 100),
    "position and length": (wordy, 150),
    "drifting ratings": (drifting, 100),
    "slowly drifting ratings": (partial(drifting, step=0.03), 100),
    "steady ratings, with time": (partial(drifting, step=0.0), 60),
    "1 of 20 items has lately gained 1.2: that one": (partial(updated, votes=20_000), 100),
    "an item that has lately gained 1.2, from 6,000 votes": (updated, 200),
}
