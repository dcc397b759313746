"""A judge's own board, beside the one in which it counts as a single voter."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pacpair._apps.ratings import find_outsized
from pacpair._apps.tables import ParsedVotes
from pacpair.estimators import Leaderboard


def judges_alone(
    votes: ParsedVotes, weights: pd.Series, fit: Callable[[ParsedVotes], Leaderboard]
) -> list[tuple[dict[str, Any], Leaderboard]]:
    """For each judge, an entry of the summary and its own board. `weights` are by voter."""
    if votes.voters is None:
        return []
    counts = np.ones(len(votes.y)) if votes.counts is None else votes.counts
    codes, names = pd.factorize(votes.voters, sort=True)
    totals = np.bincount(codes, counts)
    is_judge, found = find_outsized(totals) & (weights.loc[names].to_numpy() < 1), []
    for judge in np.flatnonzero(is_judge):
        with warnings.catch_warnings(action="ignore"):  # the main board gives those that matter
            board = fit(votes.take(np.flatnonzero(codes == judge))._replace(voters=None))
        entry = {
            "voter": names[judge],
            "share": totals[judge] / totals.sum(),
            "leaders": list(board.ranks().query("rank == 1").index),
            **_agreement(votes, counts * (codes == judge), counts * ~is_judge[codes]),
        }
        found.append((entry, board))
    return found


def _agreement(votes: ParsedVotes, own: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    """How often a decided vote of the others meets the judge's verdict on the same pair.

    Only votes of the same cluster are matched, if the judge and the others share any.
    """
    sides = pd.factorize(votes.x[["first", "second"]].to_numpy().ravel())[0].reshape(-1, 2)
    scores = np.where(sides[:, 0] < sides[:, 1], votes.y, 1 - votes.y)
    is_won, is_decided = scores > 0.5, scores != 0.5
    pairs = [sides.min(axis=1), sides.max(axis=1)]
    for keys in ([] if votes.clusters is None else [[*pairs, votes.clusters]]) + [pairs]:
        verdicts = pd.DataFrame({"won": own * is_won, "decided": own * is_decided})
        won, decided = verdicts.groupby(keys).transform("sum").to_numpy().T
        if (matched := others * is_decided * (decided > 0)).any():
            agreeing = np.where(is_won, won, decided - won) / np.where(decided > 0, decided, 1)
            agreement = np.average(agreeing, weights=matched)
            return {"agreement": float(agreement), "compared": float(matched.sum())}
    return {"agreement": None, "compared": 0.0}
