"""Blocs and bad voters: how often they are found, and how often honest voters raise an alarm."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from experiments.cells import score
from experiments.leaderboard import designs
from experiments.leaderboard.designs import Rng
from experiments.pages import publish
from pacpair.estimators import Leaderboard

SIDES = ["left", "right"]


def read_crowd(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path)
    return table.assign(y=table.winner.map({"left": 1.0, "right": 0.0, "tie": 0.5}))


def llmfao(data: Path) -> pd.DataFrame:
    return read_crowd(data / "votes" / "llmfao_crowd_comparisons.csv")


def fitted(table: pd.DataFrame, **settings: bool) -> Leaderboard:
    return Leaderboard(**settings).fit(table[SIDES], table.y, table.worker)


def with_bloc(rng: Rng, table: pd.DataFrame, item: str, outcome: float) -> pd.DataFrame:
    """Random voters who hold a fifth of the votes always give `item` this outcome."""
    sizes = table.worker.value_counts().sort_index().sample(frac=1, random_state=rng)
    is_member = table.worker.map(sizes.cumsum() - sizes / 2 < 0.2 * len(table))
    y = table.y.mask(is_member & (table.left == item), outcome)
    return table.assign(y=y.mask(is_member & (table.right == item), 1 - outcome))


def with_honest_voters(rng: Rng, table: pd.DataFrame, taste: float) -> pd.DataFrame:
    """New votes in the same design, from voters who tie as often as the real ones.

    Each has a slope N(1, 0.5²), a bias N(0, 0.5²) to one side, and a taste N(0, taste²) per item.
    """
    decided = table[table.y != 0.5]
    margins = Leaderboard().fit(decided[SIDES], decided.y).decision_function(table[SIDES])
    voters = pd.factorize(table.worker)[0]
    sides = pd.factorize(table[SIDES].to_numpy().ravel())[0].reshape(-1, 2)
    slopes, biases = rng.normal([[1], [0]], 0.5, (2, voters.max() + 1))
    tastes = taste * rng.normal(size=(voters.max() + 1, sides.max() + 1))
    leads = slopes[voters] * margins + biases[voters] + tastes[voters[:, None], sides] @ [1, -1]
    is_tie = rng.random(len(table)) < (table.y == 0.5).groupby(voters).transform("mean")
    return table.assign(y=np.where(is_tie, 0.5, rng.random(len(table)) < expit(leads)))


def blocs(data: Path, rng: Rng, draws: int = 60) -> None:
    table = llmfao(data)
    publish("leaderboard", "blocs", _planted_blocs(rng, table, draws))
    boards = {
        f"simulated, tastes of sd {taste:g}": [
            fitted(with_honest_voters(rng, table, taste)) for _ in range(2 * draws)
        ]
        for taste in (0.6, 1.0)
    }
    topics = read_crowd(data / "votes" / "ukpconvarg1_votes.csv").groupby("topic")
    boards |= {"LLMFAO": [fitted(table)], "UKPConvArg1": [fitted(votes) for _, votes in topics]}
    rows = [
        {
            "Voters, with no bloc planted": name,
            "Boards": len(each),
            "With an alarm in `blocs_`": sum(len(board.blocs_) > 0 for board in each),
        }
        for name, each in boards.items()
    ]
    publish("leaderboard", "false-alarms", pd.DataFrame(rows))


def _planted_blocs(rng: Rng, table: pd.DataFrame, draws: int) -> pd.DataFrame:
    clean, rows = Leaderboard().fit(table[SIDES], table.y).ranks()["rank"], []
    for title, action, outcome, names in (
        ("promotes a middling item", "promote", 1.0, clean.index[20:40]),
        ("buries the leader", "bury", 0.0, clean.index[:1]),
    ):
        trials = []
        for item in rng.choice(names, draws):
            attacked = with_bloc(rng, table, item, outcome)
            plain, repaired = fitted(attacked), fitted(attacked, repair=True)
            is_found = ((plain.blocs_.name == item) & (plain.blocs_.action == action)).any()
            shifts = [abs(b.ranks()["rank"][item] - clean[item]) for b in (plain, repaired)]
            trials.append([is_found, *shifts])
        detected, moved, left = np.mean(trials, axis=0)
        rows.append([title, f"{detected:.0%}", f"{moved:.1f}", f"{left:.1f}"])
    columns = ["The bloc", "Detected", "Places that the item moves", "After `repair`"]
    return pd.DataFrame(rows, columns=columns)


def judge(data: Path, rng: Rng, draws: int = 100) -> None:
    """Whether 300 of MT-Bench's human votes still stand for them all beside GPT-4's 2,400."""

    def rated(table: pd.DataFrame, *, by_voter: bool = True) -> pd.DataFrame:
        y = table.winner.map({"model_a": 1.0, "model_b": 0.0}).fillna(0.5)
        x, voter = table[["model_a", "model_b"]], table.judge if by_voter else None
        return Leaderboard().fit(x, y, voter, cluster=table.question_id).ratings_.sort_index()

    people, gpt4 = (
        pd.read_json(data / "votes" / f"mtbench_{name}.jsonl", lines=True)
        for name in ("human", "gpt4")
    )
    truth, shares = rated(people).rating, []
    for _ in range(draws):
        few = people.sample(300, random_state=rng)
        pooled = pd.concat([few, gpt4])
        boards = rated(few), rated(pooled), rated(pooled, by_voter=False)
        shares.append([truth.between(board.lower, board.upper).mean() for board in boards])
    rows = {
        "MT-Bench": ["300 human votes", "and GPT-4's 2,400", "the same without `voter`"],
        "Intervals that hold": [score(share, ".2f") for share in np.mean(shares, axis=0)],
    }
    publish("leaderboard", "judge", pd.DataFrame(rows))


def bad_voters(data: Path, rng: Rng, draws: int = 40) -> None:
    rows = [
        {"Coverage with `repair` / without": f"They {kind}"}
        | {f"{each} votes each": _covered(rng, kind, each, draws) for each in (5, 100)}
        for kind in ("guess", "reverse")
    ]
    publish("leaderboard", "bad-voters", pd.DataFrame(rows))


def _covered(rng: Rng, kind: str, each: int, draws: int) -> str:
    """A fifth of the voters guess or reverse. The truth is that of the others."""
    shares = []
    for _ in range(draws):
        draw = designs.honest_voters(rng, each, votes=6000)
        y, is_bad = draw.arguments["y"], draw.arguments["voter"] % 5 == 0
        y[is_bad] = 1 - y[is_bad] if kind == "reverse" else rng.integers(2, size=is_bad.sum())
        shares.append([draw.table(draw.board(repair=on)).covered.mean() for on in (True, False)])
    return " / ".join(score(share, ".2f") for share in np.mean(shares, axis=0))
