"""A leaderboard in words and rounded figures, for the terminal and the report."""

import math
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pacpair._apps.report._page import Summary
from pacpair._apps.selection import defaults
from pacpair._apps.tables import counted, printable, shortened

_PRINTED = 100


def decimals(lower: Any, upper: Any) -> int:
    """Enough to give the reach of a typical interval two digits.

    >>> decimals([0.1], [0.7]), decimals([900], [1100]), decimals([0.52], [0.53])
    (2, 0, 4)
    """
    reaches = (np.array(upper, float) - np.array(lower, float)) / 2
    reaches = reaches[np.isfinite(reaches) & (reaches > 0)]
    return max(1 - math.floor(math.log10(np.median(reaches))), 0) if len(reaches) else 2


def rounded(ratings: pd.DataFrame) -> pd.DataFrame:
    """The ratings as text. A column that would say nothing is left out."""
    places = decimals(ratings["lower"], ratings["upper"])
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


def rate_result(summary: Summary, ratings: pd.DataFrame, one_sided: Container[str]) -> str:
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


def _objection(summary: Summary, leaders: list[str], groups: int) -> str | None:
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


def _clear_lead(summary: Summary, has_provisional: bool, is_one_sided: bool) -> str:
    """With whatever the intervals could not allow for."""
    words, voters = ["the lead is clear"], summary["voters"]
    if has_provisional:
        words.append("among the items with enough votes")
    if voters is not None and voters < defaults.CROWD:
        words.append("for this voter" if voters == 1 else f"for these {voters} voters")
    if summary["clusters"] == 1:
        words.append(f"on this one {shortened(summary['read']['cluster'])}")
    if is_one_sided:
        words.append("unless it comes from its position, which hardly varies")
    return " ".join(words)


def judge_sentences(summary: Summary) -> list[str]:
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


def effect_sentences(summary: Summary) -> list[str]:
    sentences = []
    for number, row in enumerate(summary["effects"]):
        is_advantage = number == 0 and summary["advantage"] is not None
        what = "The first item's advantage" if is_advantage else f"One unit of {row['covariate']}"
        effect, lower, upper = (float(row[key]) for key in ("effect", "lower", "upper"))
        places = decimals([lower], [upper])
        sentences.append(
            f"{what} is worth {effect:+z.{places}f} on this scale, within {lower:+z.{places}f} to "
            f"{upper:+z.{places}f}."
            if math.isfinite(lower)
            else f"{what} cannot be told from the ratings or the other effects."
        )
    return sentences


def form_sentence(summary: Summary, over_time: pd.DataFrame) -> str:
    if (half_life := float(summary["half_life"])) == math.inf:
        return "Old votes count in full, so these are ratings of the whole period."
    age = f"{float(f'{half_life:.2g}'):,g}"
    if not pd.api.types.is_numeric_dtype(over_time["time"]):
        age = f"{half_life / 365.25:.2g} years" if half_life > 730 else f"{age} days"
    return f"These are ratings of current form: a vote counts half at an age of {age}."


def rate_lines(result: Any, out: Path) -> list[str]:
    """What `rate` prints, from its `RateResult`."""
    summary, voters = result.summary, result.suspect_voters
    lines = ["", *_aligned(rounded(result.ratings).head(_PRINTED))]
    if len(result.ratings) > _PRINTED:
        lines.append(f"and {len(result.ratings) - _PRINTED:,} more in ratings.csv")
    lines += ["", summary["result"], *judge_sentences(summary), *effect_sentences(summary)]
    if result.ratings_over_time is not None:
        lines.append(form_sentence(summary, result.ratings_over_time))
    if voters is not None and (light := len(voters.query("weight < 0.5"))):
        why = "are busy or suspect" if summary["repaired"] else "cast so many"
        lines.append(
            f"Each vote of {light:,} of {counted(len(voters), 'voter')} counts for less than half, "
            f"since they {why}; see {out / 'suspect_voters.csv'}."
        )
    if result.ratings_by_category is not None:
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
