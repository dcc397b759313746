"""What the report of `rate` says."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from pacpair._apps.report import _board_plots
from pacpair._apps.report._board_text import (
    decimals,
    effect_sentences,
    form_sentence,
    judge_sentences,
    rounded,
)
from pacpair._apps.report._page import Section, Summary, render
from pacpair._apps.tables import printable, shortened

_SUSPECTS, _VOTERS, _PLOTTED, _LISTED, _FOLLOWED, _PAIRS = 15, 10, 40, 1000, 6, 10
_LEADING_WARNINGS = 2


class Board(NamedTuple):
    """The tables of a `RateResult`, and those that only the report shows."""

    ratings: pd.DataFrame
    suspects: pd.DataFrame
    suspect_voters: pd.DataFrame | None
    ratings_by_category: pd.DataFrame | None
    ratings_over_time: pd.DataFrame | None
    next_pairs: pd.DataFrame | None
    expected_scores: pd.DataFrame
    chances_ahead: pd.DataFrame | None
    calibration: pd.DataFrame
    judges: Mapping[str, pd.DataFrame]  # each one's own ratings


def rate_report(summary: Summary, board: Board) -> str:
    unit = "rankings" if summary["read"]["ranking"] else "votes"
    figures = {"items": f"{summary['items']:,}", unit: f"{summary['votes']:,.0f}"}
    if board.suspect_voters is not None:
        figures["voters"] = f"{len(board.suspect_voters):,}"
    if (nu := float(summary["nu"])) < math.inf:
        figures["sampling"] = f"nu = {nu:g}"
    sections = [_ranking(summary, board.ratings)]
    if board.judges:
        sections.append(_judges(summary, board))
    if board.expected_scores.count().sum() > len(board.expected_scores):  # beyond the diagonal
        sections.append(_head_to_head(board))
    sections.append(_calibration(board.calibration))
    if len(warnings := summary["warnings"]) > _LEADING_WARNINGS:  # the ranking must stay in sight
        sections.append(Section("Warnings", bullets=[w[0].upper() + w[1:] for w in warnings]))
        summary = {**summary, "warnings": [f"read the {len(warnings)} warnings below the plots"]}
    if summary["repaired"]:
        sections.append(_blocs(summary, board.ratings))
    if summary["effects"]:
        text = "The ratings are those with all of these at 0. Effects are not causes."
        sections.append(Section("Effects", [text], bullets=effect_sentences(summary)))
    if board.ratings_over_time is not None:
        sections.append(_history(summary, board.ratings_over_time, board.expected_scores))
    if board.ratings_by_category is not None:
        sections.append(_categories(board.ratings_by_category))
    if board.next_pairs is not None:
        sections.append(_next_pairs(board.next_pairs))
    text = (
        "The rows that the ratings explain worst. Upsets happen, so a high suspicion is not proof "
        "of a mistake. suspects.csv lists them all."
    )
    sections.append(Section("Votes to check", [text], table=board.suspects.head(_SUSPECTS)))
    if board.suspect_voters is not None:
        sections.append(_voters(board.suspect_voters))
    return render(summary, figures, sections)


def _ranking(summary: Summary, ratings: pd.DataFrame) -> Section:
    best = f"The best {_PLOTTED} of {len(ratings):,}" if len(ratings) > _PLOTTED else "Ratings"
    caption = f"{best}, with approximate 95% intervals for the distance from the mean rating."
    gap = (
        "400 points means odds of 10 to 1" if summary["scale"] == "Elo" else "1 means a 73% chance"
    )
    text = f"A lead of {gap}, with a tie as half a win."
    table = rounded(ratings).head(_LISTED)
    table.insert(1, "name", table.pop("name"))
    if "could be" in table:
        shared = [summary["read"][role] for role in ("ranking", "cluster", "voter")]
        shared = " or ".join(f"their {shortened(column)}" for column in shared if column)
        text += (
            " With about 95% confidence, a ranked item's true rank is in its range under “could "
            f"be”, if the votes are independent{shared and f' apart from {shared}'}, and voting "
            "did not stop because the ranks had separated."
        )
    if summary["cycles"]:
        text += " Items whose results no ratings fit have no true rank."
    if "group" in table:
        text += " Groups never met, so only ratings of the same group can be compared."
    plots = {caption: _board_plots.intervals(ratings.head(_PLOTTED), summary["scale"])}
    return Section("Leaderboard", [f"{text} ratings.csv has the whole table."], plots, table)


def _judges(summary: Summary, board: Board) -> Section:
    table = pd.DataFrame({"name": [shortened(printable(name)) for name in board.ratings["name"]]})
    boards = {f"{shortened(name, 30)} alone": own for name, own in board.judges.items()}
    for title, ratings in {"all voters": board.ratings, **boards}.items():
        shown = rounded(ratings).set_axis(ratings["name"]).reindex(board.ratings["name"])
        for column in ("rank", "rating"):
            table[f"{column}, {title}"] = shown[column].fillna("-").to_numpy()
    return Section("Judges", judge_sentences(summary), table=table.head(_LISTED))


def _head_to_head(board: Board) -> Section:
    caption = "The row's expected score in one vote against the column, in percent."
    plots = {caption: _board_plots.matrix(board.expected_scores)}
    if board.chances_ahead is not None and board.chances_ahead.notna().any(axis=None):
        caption = "The chance that the row's true rating is above the column's, in percent."
        plots[caption] = _board_plots.matrix(board.chances_ahead)
    return Section("Head to head", plots=plots, in_halves=True)


def _calibration(bins: pd.DataFrame) -> Section:
    text = (
        "Points near the line mean that the ratings' chances fit the votes. These are the votes "
        "that made the ratings, so new ones will fit less well, above all where items have few."
    )
    plots = {"Each point holds about a tenth of the votes.": _board_plots.calibration(bins)}
    return Section("Calibration", [text], plots, in_halves=True)


def _blocs(summary: Summary, ratings: pd.DataFrame) -> Section:
    missed = (
        "The search misses people who vote once under each of many names, and those who push an "
        "item only some of the time."
    )
    if not summary["blocs"]:
        return Section("Blocs", [f"No bloc was found to promote or bury one item. {missed}"])
    text = (
        "These voters give one item the same outcome nearly every time, and the shift is how far "
        "that moved its rating. Strong honest tastes look the same. Those votes were discounted. "
        + missed
    )
    places, table = decimals(ratings["lower"], ratings["upper"]), pd.DataFrame(summary["blocs"])
    table["shift"] = [f"{shift:+.{places}f}" for shift in table["shift"]]
    table["voters"] = [shortened(", ".join(voters), 200) for voters in table["voters"]]
    return Section("Alarm: possible blocs", [text], table=table.drop(columns="evidence"))


def _history(summary: Summary, over_time: pd.DataFrame, leaders: pd.DataFrame) -> Section:
    caption = "Today's leaders, as the votes up to each time rated them."
    plot = _board_plots.history(over_time, list(leaders.index[:_FOLLOWED]), summary["scale"])
    text = f"{form_sentence(summary, over_time)} ratings_over_time.csv has every item."
    return Section("History", [text], {caption: plot})


def _categories(ratings: pd.DataFrame) -> Section:
    ranked = ratings.loc[~ratings["provisional"]]
    top = ranked.loc[ranked["rank"] <= 3].groupby("category", sort=False).head(5)
    table = rounded(top)
    table.insert(0, "category", top["category"].map(shortened))
    table.insert(2, "name", table.pop("name"))
    text = (
        "The first three of each category, from its own votes alone. Each board is centred on its "
        "own items. ratings_by_category.csv has them whole."
    )
    return Section("Categories", [text], table=table.head(_LISTED))


def _next_pairs(pairs: pd.DataFrame) -> Section:
    text = (
        "The votes that would best settle the ranks that are still open, in order. The gain is the "
        "share of the open gaps' variance that each should remove. next_pairs.csv has more. Decide "
        "beforehand how many votes to add: stopping once ranks separate picks false winners."
    )
    gains = [f"{100 * gain:.2g}%" for gain in pairs["gain"]]
    return Section("What to compare next", [text], table=pairs.assign(gain=gains).head(_PAIRS))


def _voters(voters: pd.DataFrame) -> Section:
    text = (
        "Suspicion is a z-score of voting against the ratings: negative for a careful voter, "
        "within about ±2 for one who guesses, and higher for one who reverses votes or has the "
        "opposite taste. Weight is what each of their votes counted for. It is lower for busy "
        "voters where tastes differ, and for suspects only after a repair. A chose_first near "
        "0 or 1 shows someone who always picks one side. suspect_voters.csv lists them all."
    )
    return Section("Voters to check", [text], table=voters.head(_VOTERS))
