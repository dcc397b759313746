"""`pacpair rate`."""

import math
from pathlib import Path
from typing import Any

import click

from pacpair.cli._options import (
    FILE,
    TableCommand,
    file_options,
    outcome_options,
    refusing,
    training_options,
)

_LAYOUTS = """\b
These layouts need no flags:
  model_a, model_b, winner [, judge]          arena battles
  left, right, winner [, worker]              evalica
  left, right, label [, worker]               crowd-kit
  winner, loser [, wloc]
  player_1, player_2, wins_1, wins_2          tallies, or a matrix of wins
  home_team, away_team, home_score, away_score [, neutral]
  race, player, position                      rankings
  PrefLib's .soc, .soi, .toc and .toi files

\b
Any other:
  pacpair rate games.csv --out results --first white --second black \\
    --winner result --first-wins 1-0 --second-wins 0-1 --tie 1/2-1/2
"""


def _read_setting(_: Any, option: click.Parameter, value: str) -> float | str:
    try:
        number = value if value == "auto" else float(value)
    except ValueError:
        number = math.nan
    is_penalty = option.name == "penalty"
    if isinstance(number, str) or (0 <= number < math.inf if is_penalty else number > 0):
        return number
    expected = "a finite number from 0" if is_penalty else "a positive number"
    raise click.BadParameter(f"{value!r} is not 'auto' or {expected}")


@click.command(cls=TableCommand, epilog=_LAYOUTS)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@training_options
@click.option("--first", metavar="COL", help="The first item's name.")
@click.option("--second", metavar="COL", help="The second item's name.")
@click.option(
    "--winner", metavar="COL", help="The outcome: a side, a tie, a name, 2-1 or a chance."
)
@click.option("--scores", metavar="COL COL", nargs=2, help="Or two scores; the higher wins.")
@click.option("--wins", metavar="COL COL", nargs=2, help="Or how many votes each item won.")
@outcome_options
@click.option(
    "--voter",
    metavar="COL",
    help="Who voted; by default such as voter, worker or judge. Nobody then speaks for the crowd "
    "by casting more votes. With '', every vote counts alike.",
)
@click.option(
    "--count",
    metavar="COL",
    help="How many times each vote was cast; by default count. With '', once.",
)
@click.option("--id", metavar="COL", help="Names each vote; by default id or question_id.")
@click.option(
    "--merge-alike",
    is_flag=True,
    help="Join names that differ only in case, spaces or punctuation.",
)
@click.option(
    "--home/--no-home",
    default=None,
    help="Learn an advantage for the first item, such as home ground or being shown first. "
    "By default, for home and away columns, and wherever the votes clearly show one.",
)
@click.option("--neutral", metavar="COL", help="True where there is no such advantage.")
@click.option("--venue", metavar="COL", help="Or H, A or N: where the first item played.")
@click.option("--ranking", metavar="COL", help="For races or ballots: which one a row belongs to.")
@click.option("--item", metavar="COL", help="For races or ballots: the item's name.")
@click.option("--place", metavar="COL", help="For races or ballots: its place, or its points.")
@click.option(
    "--best",
    type=click.Choice(["lowest", "highest"]),
    help="The end of --place that wins. For places it is the lowest; for points, a message asks.",
)
@click.option(
    "--unranked",
    type=click.Choice(["last", "absent"]),
    help="An item that a ranking leaves out lost, as on a ballot of the top few, or took no part. "
    "By default absent, or a message asks.",
)
@click.option(
    "--cluster",
    metavar="COL",
    help="What dependent votes share, which widens the intervals; by default a prompt or a "
    "question. With '', nothing.",
)
@click.option(
    "--covariate",
    metavar="COL",
    multiple=True,
    help="A number that favours the first item, or the common name of a pair such as length_left "
    "and length_right; repeatable.",
)
@click.option("--time", metavar="COL", help="Dates or numbers, for current form.")
@click.option(
    "--dates", type=click.Choice(["day-first", "month-first"]), help="Needed if a message asks."
)
@click.option(
    "--half-life",
    default="auto",
    metavar="auto|NUMBER",
    callback=_read_setting,
    help="The age at which a vote counts half, in days for dates; auto validates forwards in time.",
)
@click.option("--by", metavar="COL", help="Also give a board for each of these categories.")
@click.option(
    "--min-votes",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="An item with fewer votes is provisional: listed last, without a rank.",
)
@click.option("--hide-provisional", is_flag=True, help="Leave those items out of the tables.")
@click.option(
    "--repair",
    is_flag=True,
    help="Discount voters who guess or reverse their votes, and blocs. An honest minority looks "
    "the same.",
)
@click.option(
    "--penalty",
    default="auto",
    metavar="auto|NUMBER",
    callback=_read_setting,
    help="A ridge on the ratings; auto chooses the prior that suits the pairings.",
)
@click.option("--elo", is_flag=True, help="Show ratings on the Elo scale, not as log-odds.")
@file_options
@refusing
def rate(files: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Rate named items from votes, match results or rankings.

    It prints the leaderboard. DIR gets ratings.csv, next_pairs.csv, suspects.csv, model.json,
    summary.json and report.html, and a table each for any voters, categories and times. The fit is
    exact: --nu auto trusts all votes alike, and --seed changes nothing.
    """
    from pacpair import workflows
    from pacpair._apps import report
    from pacpair.cli._progress import Progress

    with Progress() as progress:
        result = workflows.rate(files, out=out, on_progress=progress, **flags)
        progress.say(*report.rate_lines(result, out))
