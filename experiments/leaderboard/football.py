"""Forecasts of the decided matches of 2022-2025, each from the matches before its month."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from experiments.cells import best_in_bold, titled
from experiments.leaderboard.designs import PerVote, Rng
from experiments.pages import publish
from pacpair.estimators import Leaderboard

COLUMNS = ["home_team", "away_team", "home"]
START, END = pd.Timestamp("2022"), pd.Timestamp("2026")


def read(data: Path) -> pd.DataFrame:
    table = pd.read_csv(data / "votes" / "international_results.csv", parse_dates=["date"])
    table = table[table.date < END].sort_values("date", kind="stable", ignore_index=True)
    y = (1 + np.sign(table.home_score - table.away_score)) / 2
    return table.assign(home=1.0 - table.neutral, y=y)


def elo_margins(table: pd.DataFrame, step: float, home: float, *, monthly: bool) -> PerVote:
    """Each match's margin in log-odds, from the ratings just before it, or before its month."""
    ratings = dict.fromkeys([*table.home_team, *table.away_team], 0.0)
    known, month, margins = ratings, None, []
    rows = table[[*COLUMNS, "y"]].assign(month=12 * table.date.dt.year + table.date.dt.month)
    for a, b, at_home, y, now in rows.to_numpy().tolist():
        if monthly and now != month:
            known, month = dict(ratings), now
        margins.append(known[a] - known[b] + home * at_home)
        change = step * (y - expit(ratings[a] - ratings[b] + home * at_home))
        ratings[a] += change
        ratings[b] -= change
    return np.array(margins)


def tuned_elo(table: pd.DataFrame, *, monthly: bool) -> PerVote:
    """Chances of a decided match. The step, advantage and scale are the best of 2014-2021."""
    is_tuning = (table.date.dt.year.between(2014, 2021) & (table.y != 0.5)).to_numpy()
    y, forecasts = table.y[is_tuning], []
    for step, home in itertools.product((0.1, 0.15, 0.2, 0.25, 0.3), (0.35, 0.5, 0.65)):
        margins = elo_margins(table, step, home, monthly=monthly)[:, None]
        scale = LogisticRegression(C=1e6, fit_intercept=False).fit(margins[is_tuning], y)
        forecasts.append(scale.predict_proba(margins)[:, 1])
    return min(forecasts, key=lambda chances: log_loss(y, chances[is_tuning]))


def monthly_outcomes(table: pd.DataFrame, half_life: float | None) -> pd.DataFrame:
    months = []
    for start, end in itertools.pairwise(pd.date_range(START, END, freq="MS")):
        past, now = table[table.date < start], table[table.date.between(start, end, "left")]
        if len(now):
            board = Leaderboard(half_life=half_life or "auto")
            board.fit(past[COLUMNS], past.y, time=past.date if half_life else None)
            months.append(board.predict_outcomes(now[COLUMNS]))
    return pd.concat(months)


def football(data: Path, rng: Rng) -> None:
    table = read(data)
    past, test = table[table.date < START], table[table.date >= START]
    half_life = Leaderboard().fit(past[COLUMNS], past.y, time=past.date).half_life_
    debuts = table.melt("date", COLUMNS[:2]).groupby("value").date.min().dt.to_period("M")
    is_known = test[COLUMNS[:2]].apply(lambda side: side.map(debuts) < test.date.dt.to_period("M"))
    is_decided = test.y != 0.5
    subsets = {
        "Teams that had played before": is_decided & is_known.all(axis=1),
        "All teams": is_decided,
    }
    forecasts, fading = {}, f"With `time`: a half-life of {half_life / 365.25:.1f} years"
    for name, setting in ((fading, half_life), ("Without", None)):
        chances = monthly_outcomes(table, setting)
        forecasts[name] = (chances.win / (chances.win + chances.loss)).fillna(0.5)  # for newcomers
    for name, monthly in (("monthly", True), ("after every match", False)):
        forecasts[f"Elo, updated {name}"] = tuned_elo(table, monthly=monthly)[test.index]
    losses = {
        teams: {name: log_loss(test.y[rows], wins[rows]) for name, wins in forecasts.items()}
        for teams, rows in subsets.items()
    }
    text = best_in_bold(pd.DataFrame(losses), "column", lowest=True)
    publish("leaderboard", "forecasts", titled(text, "Log loss"))
