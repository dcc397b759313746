"""Who won each row of votes, and where it was played."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pacpair._apps.tables._layouts import VoteColumns
from pacpair._apps.tables._outcomes import Spellings, read_outcomes
from pacpair._apps.tables._syntax import argument, arguments
from pacpair._apps.tables._table import Numbers, Table
from pacpair._apps.tables._tallies import read_wins
from pacpair._apps.tables._words import counted, listing, quoted

_NEUTRAL = Spellings(("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0"))
_VENUES = {"h": 1, "home": 1, "a": -1, "away": -1, "n": 0, "neutral": 0}


def read_results(
    table: Table, layout: VoteColumns, spellings: Spellings
) -> tuple[Numbers, Numbers | None]:
    """The chance that the first item wins, NaN where there is no result, and any tallies."""
    sides = layout.sides
    if layout.winner and layout.winner not in sides:
        usual = Spellings(sides[:1], sides[1:])
        return read_outcomes(table, layout.winner, spellings, usual, sides), None
    if spellings.has_outcomes or (spellings.skip and not layout.scores):
        raise table.error(
            f"{arguments(*Spellings._fields)} need a column of outcomes, but here the "
            f"result is in {listing(layout.scores or layout.wins or sides)}"
        )
    if layout.scores:
        return _of_scores(table, layout.scores, spellings.skip), None
    if layout.wins:
        return read_wins(table, layout)
    if layout.home and not layout.advantage:
        raise table.error(
            "one column holds all the winners, so neither side can be at home; "
            f"see {argument('venue')}"
        )
    is_blank = table.text(str(layout.winner)) == ""
    return np.where(is_blank, np.nan, layout.winner == layout.first), None


def _of_scores(table: Table, columns: Sequence[str], skip: Sequence[str]) -> Numbers:
    hint = f"; if the game was not played, give it to {argument('skip')}"
    scores = np.stack([table.numbers(column, hint, blanks=skip) for column in columns])
    is_negative = scores < 0
    codes, rows = np.unique(scores[is_negative]), is_negative.any(axis=0)
    # Real scores below zero, as in golf, are many and varied.
    if len(codes) == 1 and rows.mean() < 0.25:
        code, count = f"{codes[0]:g}", counted(rows.sum(), "row")
        if (is_negative[0] == is_negative[1]).all():
            table.warnings.append(
                f"both scores are {code} in {count}, which count as games not played; "
                f"{argument('skip', code)} confirms it"
            )
            scores[is_negative] = np.nan
        else:
            table.warnings.append(
                f"a score is {code} in {count}. If that marks a game that was not played, give "
                f"{argument('skip', code)}"
            )
    return (1 + np.sign(scores[0] - scores[1])) / 2


def read_matchups(table: Table, layout: VoteColumns) -> pd.DataFrame:
    """The `first` and `second` names of each row, and the first one's `advantage`."""
    first, second = (table.names(table.column(side)) for side in layout.sides)
    advantage = np.full(len(table), float(bool(layout.home)))
    if layout.home and layout.advantage:
        advantage = read_advantage(table, layout.advantage)
        table.notes.append(
            f"{quoted(layout.advantage)} says whether the item in {quoted(str(layout.first))} was "
            f"at home; with {argument('home', False)} there is no advantage."
        )
    elif layout.home and (neutral := table.first_of([layout.neutral or "neutral"])):
        advantage = 1 - _NEUTRAL.chances(table.normalised(neutral))
        table.refuse(np.isnan(advantage), neutral, "{} is neither true nor false")
        table.notes.append(f"The first item is at home, except where {quoted(neutral)} is true.")
    elif layout.home:
        table.notes.append("The first item is at home in every row.")
    return pd.DataFrame({"first": first, "second": second, "advantage": advantage})


def read_advantage(table: Table, column: str) -> Numbers:
    """Signed numbers, or else 1 at home, -1 away and 0 on neutral ground."""
    if table.is_numeric(column):
        advantage = table.numbers(column)
        table.refuse(np.isnan(advantage), column, "the cell is empty")
        return advantage
    advantage = pd.Series(table.normalised(column), dtype=object).map(_VENUES).to_numpy(float)
    table.refuse(np.isnan(advantage), column, "{} is not H, A or N, for home, away or neutral")
    return advantage


def settle_venue(table: Table, layout: VoteColumns, unused: Sequence[str]) -> VoteColumns:
    """A column of H, A and N is the winner's venue. In other layouts it may mean something else."""
    for name in unused:
        cells = table.cells[name]
        if not cells.is_text or cells.values[0].as_py().lower() not in _VENUES:
            continue
        venues = {_VENUES.get(word) for word in pd.unique(table.normalised(name))}
        if venues in ({1, -1}, {1, -1, 0}):
            if layout.winner == layout.first:
                return layout._replace(advantage=name, home=True)
            table.warnings.append(
                f"{quoted(name)} may say whether the first item was at home. If so, give "
                f"{argument('venue', name)}; if not, {argument('home', False)}"
            )
    return layout
