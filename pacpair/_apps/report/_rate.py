"""What `rate` prints, and what its report says."""

import math
from collections.abc import Container, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pacpair._apps import defaults
from pacpair._apps.report import _plots
from pacpair._apps.report._page import Section, render
from pacpair._apps.report._summaries import RateSummary
from pacpair._apps.tables import counted, printable, shortened

_PRINTED = 100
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
    judges: Mapping[str, pd.DataFrame]  # each one's own ratings


# The result, in one sentence


def rate_result(summary: RateSummary, ratings: pd.DataFrame, one_sided: Container[str]) -> str:
    """Groups that never met cannot be compared, so the leader is that of the largest.

    Args:
        one_sided: the items whose rating may hold an advantage of position.
    """
    ranked = ratings.loc[~ratings["provisional"]]
    largest = ranked.loc[ranked["group"] == ranked["group"].min()]
    leaders = largest.loc[largest["rank"] == largest["rank"].min()]
    names, field = [shortened(name) for name in leaders["name"]], counted(len(largest), "item")
    if (groups := max(ratings["group"])) > 1:
        field += f", in one of {groups:,} groups that never met,"
    lead = f"{names[0]} leads"
    if len(names) > 1:
        others = names[1] if len(names) == 2 else counted(len(names) - 1, "other")
        lead = f"{names[0]} and {others} share the lead of"
    total = counted(summary["votes"], "ranking" if summary["read"]["ranking"] else "vote")
    if len(leaders) == len(largest) and not summary["cycles"]:
        return f"{lead} {field} after {total}."
    doubt = _objection(summary, list(leaders["name"]), groups)
    doubt = doubt or _rivals(leaders, largest.iloc[len(leaders) :])
    if not doubt:
        is_one_sided = leaders["name"].iloc[0] in one_sided
        doubt = _clear_lead(summary, len(ranked) < summary["items"], is_one_sided)
    return f"{lead} {field} after {total}; {doubt}."


def _objection(summary: RateSummary, leaders: list[str], groups: int) -> str | None:
    """Why no lead holds, however narrow the intervals are."""
    for cycle in summary["cycles"]:
        if {*cycle} & {*leaders}:
            names = [shortened(name) for name in cycle]
            if len(names) == 2:
                return f"but head to head, {names[0]} does not beat {names[1]} as it should"
            return f"but {' beats '.join([*names, names[0]])}, so no order holds"
    for judge in summary["judges"]:
        if not {*judge["leaders"]} & {*leaders}:
            who, favourite = shortened(judge["voter"]), shortened(judge["leaders"][0])
            return f"but {who}, with {judge['share']:.0%} of the votes, puts {favourite} first"
    return "the groups cannot be compared" if groups > 1 else None


def _rivals(leaders: pd.DataFrame, rest: pd.DataFrame) -> str | None:
    """None only if a single leader is ahead of all the rest."""
    if rest["best_rank"].hasnans:
        rivals = sum(rest["upper"] >= leaders["lower"].min())
        return f"its interval overlaps {counted(rivals, 'other') if rivals else 'no other'}"
    if rivals := sum(rest["best_rank"] == 1):
        return f"{counted(rivals, 'other')} could be first"
    return "no other could be first" if len(leaders) > 1 else None


def _clear_lead(summary: RateSummary, has_provisional: bool, is_one_sided: bool) -> str:
    """With whatever the intervals could not allow for."""
    words, voters = ["the lead is clear"], summary["voters"]
    if has_provisional:
        words.append("among the items with enough votes")
    if voters is not None and voters < defaults.CROWD:
        words.append("for this voter" if voters == 1 else f"for these {voters} voters")
    if summary["clusters"] == 1 and (cluster := summary["read"]["cluster"]):
        words.append(f"on this one {shortened(cluster)}")
    if is_one_sided:
        words.append("unless it comes from its position, which hardly varies")
    return " ".join(words)


# The terminal's lines


def rate_lines(
    summary: RateSummary,
    ratings: pd.DataFrame,
    voters: pd.DataFrame | None,
    over_time: pd.DataFrame | None,
    out: Path,
) -> list[str]:
    lines = ["", *_aligned(_rounded(ratings).head(_PRINTED))]
    if len(ratings) > _PRINTED:
        lines.append(f"and {len(ratings) - _PRINTED:,} more in ratings.csv")
    lines += ["", summary["result"], *_judge_sentences(summary), *_effect_sentences(summary)]
    if over_time is not None:
        lines.append(_form_sentence(summary, over_time))
    if voters is not None and (light := len(voters.query("weight < 0.5"))):
        why = "are busy or suspect" if summary["repaired"] else "cast so many"
        lines.append(
            f"Each vote of {light:,} of {counted(len(voters), 'voter')} counts for less than half, "
            f"since they {why}; see {out / 'suspect_voters.csv'}."
        )
    if summary["read"]["by"]:
        lines.append(f"Each category's board is in {out / 'ratings_by_category.csv'}.")
    return [
        *lines,
        f"See {out / 'report.html'}, and {out / 'suspects.csv'} for the votes to check.",
    ]


def _aligned(table: pd.DataFrame) -> list[str]:
    """Names come last, so that no script's width can break the columns."""
    rows = [list(table.columns), *table.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]


# The page


def rate_report(summary: RateSummary, board: Board) -> str:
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
        sections.append(_head_to_head(board.expected_scores))
    if len(warnings := summary["warnings"]) > _LEADING_WARNINGS:  # the ranking must stay in sight
        sections.append(Section("Warnings", bullets=[w[0].upper() + w[1:] for w in warnings]))
        summary = {**summary, "warnings": [f"read the {len(warnings)} warnings below the plots"]}
    if summary["repaired"]:
        sections.append(_blocs(summary, board.ratings))
    if summary["effects"]:
        text = "The ratings are those with all of these at 0. Effects are not causes."
        sections.append(Section("Effects", [text], bullets=_effect_sentences(summary)))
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


def _ranking(summary: RateSummary, ratings: pd.DataFrame) -> Section:
    best = f"The best {_PLOTTED} of {len(ratings):,}" if len(ratings) > _PLOTTED else "Ratings"
    caption = f"{best}, with approximate 95% intervals for the distance from the mean rating."
    gap = (
        "400 points means odds of 10 to 1" if summary["scale"] == "Elo" else "1 means a 73% chance"
    )
    text = f"A lead of {gap}, with a tie as half a win."
    table = _rounded(ratings).head(_LISTED)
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
    plots = {caption: _plots.intervals(ratings.head(_PLOTTED), summary["scale"])}
    return Section("Leaderboard", [f"{text} ratings.csv has the whole table."], plots, table)


def _judges(summary: RateSummary, board: Board) -> Section:
    table = pd.DataFrame({"name": [shortened(printable(name)) for name in board.ratings["name"]]})
    boards = {f"{shortened(name, 30)} alone": own for name, own in board.judges.items()}
    for title, ratings in {"all voters": board.ratings, **boards}.items():
        shown = _rounded(ratings).set_axis(ratings["name"]).reindex(board.ratings["name"])
        for column in ("rank", "rating"):
            table[f"{column}, {title}"] = shown[column].fillna("-").to_numpy()
    return Section("Judges", _judge_sentences(summary), table=table.head(_LISTED))


def _head_to_head(expected_scores: pd.DataFrame) -> Section:
    caption = "The row's expected score in one vote against the column, in percent."
    return Section("Head to head", plots={caption: _plots.matrix(expected_scores)}, in_halves=True)


def _blocs(summary: RateSummary, ratings: pd.DataFrame) -> Section:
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
    places, table = _decimals(ratings["lower"], ratings["upper"]), pd.DataFrame(summary["blocs"])
    table["shift"] = [f"{shift:+.{places}f}" for shift in table["shift"]]
    table["voters"] = [shortened(", ".join(voters), 200) for voters in table["voters"]]
    return Section("Alarm: possible blocs", [text], table=table.drop(columns="evidence"))


def _history(summary: RateSummary, over_time: pd.DataFrame, leaders: pd.DataFrame) -> Section:
    caption = "Today's leaders, as the votes up to each time rated them."
    plot = _plots.history(over_time, list(leaders.index[:_FOLLOWED]), summary["scale"])
    text = f"{_form_sentence(summary, over_time)} ratings_over_time.csv has every item."
    return Section("History", [text], {caption: plot})


def _categories(ratings: pd.DataFrame) -> Section:
    ranked = ratings.loc[~ratings["provisional"]]
    top = ranked.loc[ranked["rank"] <= 3].groupby("category", sort=False).head(5)
    table = _rounded(top)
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


# What the terminal and the page share


def _decimals(lower: ArrayLike, upper: ArrayLike) -> int:
    """Enough to give the reach of a typical interval two digits.

    >>> _decimals([0.1], [0.7]), _decimals([900], [1100]), _decimals([0.52], [0.53])
    (2, 0, 4)
    """
    reaches = (np.array(upper, float) - np.array(lower, float)) / 2
    reaches = reaches[np.isfinite(reaches) & (reaches > 0)]
    return max(1 - math.floor(math.log10(np.median(reaches))), 0) if len(reaches) else 2


def _rounded(ratings: pd.DataFrame) -> pd.DataFrame:
    """The ratings as text. A column that would say nothing is left out."""
    places = _decimals(ratings["lower"], ratings["upper"])
    table = pd.DataFrame({"rank": ratings["rank"].astype("string").fillna("-")})
    if not ratings["best_rank"].isna().to_numpy().all():
        best, worst = (ratings[end].astype("string") for end in ("best_rank", "worst_rank"))
        table["could be"] = best.where(best == worst, best + "-" + worst).fillna("-")
    for column in ("rating", "lower", "upper"):
        table[column] = [f"{value:z.{places}f}" for value in ratings[column]]
    table["votes"] = [f"{count:,.0f}" for count in ratings["votes"]]
    if max(ratings["group"], default=1) > 1:
        table["group"] = ratings["group"].astype(str)
    marks = np.where(ratings["provisional"], " (provisional)", "")
    table["name"] = [
        shortened(printable(n)) + m for n, m in zip(ratings["name"], marks, strict=True)
    ]
    return table


def _judge_sentences(summary: RateSummary) -> list[str]:
    sentences = []
    for judge in summary["judges"]:
        who, leader = (shortened(printable(n)) for n in (judge["voter"], judge["leaders"][0]))
        agreement = "It decided no pair that the others did."
        if judge["compared"]:
            votes = counted(judge["compared"], "decided vote")
            agreement = (
                f"It agrees with {judge['agreement']:.0%} of the others' {votes} that it shares."
            )
        sentences.append(
            f"{who} cast {judge['share']:.0%} of the votes, and counts as one voter. Its own board "
            f"puts {leader} first. {agreement}"
        )
    return sentences


def _effect_sentences(summary: RateSummary) -> list[str]:
    sentences = []
    for number, row in enumerate(summary["effects"]):
        is_advantage = number == 0 and summary["advantage"] is not None
        what = "The first item's advantage" if is_advantage else f"One unit of {row['covariate']}"
        effect, lower, upper = (float(row[key]) for key in ("effect", "lower", "upper"))
        places = _decimals([lower], [upper])
        sentences.append(
            f"{what} is worth {effect:+z.{places}f} on this scale, within {lower:+z.{places}f} to "
            f"{upper:+z.{places}f}."
            if math.isfinite(lower)
            else f"{what} cannot be told from the ratings or the other effects."
        )
    return sentences


def _form_sentence(summary: RateSummary, over_time: pd.DataFrame) -> str:
    if (half_life := float(summary["half_life"])) == math.inf:
        return "Old votes count in full, so these are ratings of the whole period."
    age = f"{float(f'{half_life:.2g}'):,g}"
    if not pd.api.types.is_numeric_dtype(over_time["time"]):
        age = f"{half_life / 365.25:.2g} years" if half_life > 730 else f"{age} days"
    return f"These are ratings of current form: a vote counts half at an age of {age}."
