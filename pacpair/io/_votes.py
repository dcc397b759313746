"""Votes and match results on named items, in the usual layouts or any other."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pacpair.io._outcomes import Spellings, read_outcomes, tally
from pacpair.io._table import Numbers, Table, Texts
from pacpair.io._words import counted, listing, lookalikes, quoted

_VOTERS = ("voter", "worker", "judge")
_NEUTRAL = Spellings(("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0"))


class Layout(NamedTuple):
    """The columns of a file of votes. The outcome is a `winner` or two `scores`.

    Attributes:
        times: how often each vote was cast.
        home: whether the first item has an advantage, except where `neutral` is true.
    """

    first: str | None = None
    second: str | None = None
    winner: str | None = None
    scores: tuple[str, str] | None = None
    voter: str | None = None
    times: str | None = None
    neutral: str | None = None
    home: bool | None = None


_LAYOUTS = [
    Layout("model_a", "model_b", "winner"),  # arena battles
    Layout("left", "right", "winner"),  # evalica
    Layout("left", "right", "label"),  # crowd-kit
    Layout("home_team", "away_team", scores=("home_score", "away_score"), home=True),
    Layout("HomeTeam", "AwayTeam", scores=("FTHG", "FTAG"), home=True),
    Layout("first", "second", "winner"),
]


class Votes(NamedTuple):
    """What `Leaderboard.fit` takes, and `rows`: each vote as the file has it."""

    layout: Layout
    x: pd.DataFrame
    y: Numbers
    voters: Texts | None
    counts: Numbers | None
    rows: pd.DataFrame


def read_votes(table: Table, given: Layout, spellings: Spellings) -> Votes:
    """`given` holds the user's flags; the rest of the layout is recognised by its columns."""
    layout = _complete(table, given)
    assert layout.first
    assert layout.second
    if layout.scores:
        first, second = map(table.numbers, layout.scores)
        y = (1 + np.sign(first - second)) / 2
    else:
        assert layout.winner
        sides = (layout.first, layout.second)
        y = read_outcomes(table, layout.winner, spellings, Spellings(sides[:1], sides[1:]), sides)
    is_unplayed = np.isnan(y)
    is_mirror = ~is_unplayed & (table.text(layout.first) == table.text(layout.second))
    for where, reason in (
        (is_unplayed, "with no result"),
        (is_mirror, "of an item against itself"),
    ):
        if where.any():
            table.notes.append(f"Skipped {counted(where.sum(), 'row')} {reason}.")
    if (is_unplayed | is_mirror).all():
        raise table.error("no row has a result between two different items")
    table.keep(is_kept := ~(is_unplayed | is_mirror))

    x, y = read_matchups(table, layout), y[is_kept]
    counts = table.numbers(layout.times) if layout.times else None
    if layout.times and counts is not None:
        table.refuse(~(counts >= 0), layout.times, "{} is not a count")
    outcome = list(layout.scores or [str(layout.winner)])
    items = pd.unique(x[["first", "second"]].to_numpy().ravel())
    table.notes.append(
        f"{counted(len(items), 'item')} in {listing([layout.first, layout.second])}, "
        f"with the outcome in {listing(outcome)}: {tally(y)}."
    )
    table.notes += lookalikes(items)
    voters = table.names(layout.voter) if layout.voter else None
    rows = table.places().assign(first=x["first"], second=x["second"])
    rows["outcome"] = np.array(["second", "tie", "first"])[(2 * y).astype(int)]
    if voters is not None:
        rows["voter"] = voters
        table.notes.append(f"{counted(len(set(voters)), 'voter')} in {quoted(str(layout.voter))}.")
    if id_column := table.first_of(["id", "question_id"]):
        rows.insert(len(table.places().columns), "id", table.text(id_column))
    return Votes(layout, x, y, voters, counts, rows)


def read_matchups(table: Table, layout: Layout) -> pd.DataFrame:
    """The `first` and `second` names of each row, and the first one's `advantage`."""
    first, second = (table.names(table.column(str(side))) for side in layout[:2])
    advantage = np.full(len(table), float(bool(layout.home)))
    if layout.home and (neutral := table.first_of([layout.neutral or "neutral"])):
        advantage = 1 - _NEUTRAL.chances(table.folded(neutral))
        table.refuse(np.isnan(advantage), neutral, "{} is neither true nor false")
        table.notes.append(f"The first item is at home, except where {quoted(neutral)} is true.")
    elif layout.home:
        table.notes.append("The first item is at home in every row.")
    return pd.DataFrame({"first": first, "second": second, "advantage": advantage})


def _complete(table: Table, given: Layout) -> Layout:
    """The first layout that the flags complete, with its columns named as the table names them."""
    if given.winner and given.scores:
        raise ValueError("give --winner or --scores, not both")
    flags = {
        role: value for role, value in _named(table, given)._asdict().items() if value is not None
    }
    if given.winner or given.scores:
        flags = {"winner": None, "scores": None} | flags
    if given.neutral or (given.first and given.second):  # named sides play at home only if told to
        flags.setdefault("home", bool(given.neutral))
    flags.setdefault("voter", table.first_of(_VOTERS))

    is_bare = not table.has_header and len(table.columns) == 3
    for known in [*_LAYOUTS, *[Layout("1", "2", "3")] * is_bare]:
        layout = known._replace(**flags)
        needed = (layout.first, layout.second, *(layout.scores or [layout.winner]))
        if all(table.first_of([str(name)]) for name in needed):
            return _named(table, layout)
    raise table.error(
        f"the columns {listing(table.columns)} fit no known layout; name the items with "
        "--first and --second, and the outcome with --winner or --scores"
    )


def _named(table: Table, layout: Layout) -> Layout:
    named = {k: table.column(v) for k, v in layout._asdict().items() if v and isinstance(v, str)}
    scores = layout.scores and tuple(map(table.column, layout.scores))
    return layout._replace(**named, scores=scores)
