"""Which columns of a file of votes hold what.

`find_layout` completes what the user said, by the first of these that fits the file:

1. a matrix of all items against all;
2. one of the `LAYOUTS`;
3. rankings, with the columns of `_RANKINGS`;
4. two sides that are marked as in `_MARKS`, such as player_1 and player_2, beside a usual outcome.

To add a layout, add an entry to `LAYOUTS`, and a row of that name to the table of layouts in
docs/command-line.md. tests/io/test_votes.py then reads a made-up file in it.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from pacpair._apps.tables._cells import joined, of_text
from pacpair._apps.tables._labels import Spellings, which_end_error
from pacpair._apps.tables._patterns import is_counter, whole_numbers
from pacpair._apps.tables._table import Indices, Table
from pacpair._apps.tables._words import argument, arguments, listing, normalise, quoted


class Layout(NamedTuple):
    """The columns in which some tool writes its votes. They match in any case and spacing.

    Attributes:
        first, second: the names of the two items.
        winner, scores, wins: one of these holds the outcome. A `winner` may be the column `first`.
        home: whether the first item has an advantage. None leaves that to the votes.
        spellings: the tool's words for wins and ties in `winner`, beside the usual ones.
    """

    first: str
    second: str
    winner: str | None = None
    scores: tuple[str, str] | None = None
    wins: tuple[str, str] | None = None
    home: bool | None = None
    spellings: Spellings = Spellings()

    def as_columns(self) -> "VoteColumns":
        first, second, winner, scores, wins, home, _ = self
        return VoteColumns(first, second, winner, scores, wins=wins, home=home)


# The first that fits is taken.
LAYOUTS = {
    "arena battles": Layout("model_a", "model_b", winner="winner"),
    "evalica": Layout("left", "right", winner="winner"),
    "crowd-kit": Layout("left", "right", winner="label"),
    "match results": Layout(
        "home_team", "away_team", scores=("home_score", "away_score"), home=True
    ),
    "football-data": Layout("HomeTeam", "AwayTeam", scores=("FTHG", "FTAG"), home=True),
    "plain": Layout("first", "second", winner="winner"),
    "winners": Layout("winner", "loser", winner="winner"),
    "AlpacaEval": Layout(
        "generator_1",
        "generator_2",
        winner="preference",
        spellings=Spellings(first_wins=["1"], second_wins=["2"], tie=["0"]),
    ),
}
_WITHOUT_HEADER = Layout("1", "2", winner="3")

# The usual names of each role's column, in a file of rankings.
_RANKINGS = {
    "ranking": ["race", "race_id", "ballot", "ballot_id", "ranking_id", "heat", "game", "game_id"],
    "item": ["item", "name", "player", "driver", "runner", "candidate", "team", "model"],
    "place": ["place", "position", "rank", "finish"],
}
_ONLY_FOR_PAIRS = ("first", "second", "winner", "scores", "wins", "voter", "neutral", "home")
_ONLY_FOR_PAIRS += ("cluster", "covariate", "venue")

# The marks of two sides, and the words that they are joined to.
_MARKS = [("a", "b"), ("1", "2"), ("home", "away"), ("left", "right"), ("first", "second")]
_MARKS += [("white", "black"), ("winner", "loser"), ("winning", "losing"), ("w", "l")]
_ITEM_STEMS = ("name", "team", "player", "model", "item", "option", "teamid", "id")
_WINS_STEMS = ("winner_model", "wins", "votes", "winner")
_SCORE_STEMS = ("score", "goals", "points", "pts")
_OUTCOMES = ("winner", "result", "outcome", "ft", "score", "chance_first")

# The usual names of the optional roles' columns, in any layout.
_VOTERS = ["voter", "worker", "judge", "annotator", "rater", "user"]
_VOTERS += [f"{name}_id" for name in _VOTERS]
_USUAL = {"voter": _VOTERS, "counts": ["count"], "id": ["id", "question_id"]}
_CLUSTERS = ["prompt_id", "question_id", "prompt", "question", "instruction", "game_id", "match_id"]
_TIES = ("ties", "draws", "tie", "draw", "winner_tie", "n_ties", "n_draws", "tied", "drawn")

# What the name of a column of numbers says that they are.
_WINS_NAME = re.compile(
    r"(?:^|[_.])(?:wins|votes|counts?|n|tally|preferred|chosen)(?:[_.\d]|[ab]$|$)"
)
_COUNT_NAME = re.compile(r"n|counts|freq|frequency|times|tally|(?:n_|num_)?votes")
_SCORE_NAME = re.compile(r"score|goal|point|pts|runs|^ft|^[ha]g$")
_PLACE_NAME = re.compile(r"(?:^|[_.])(?:place|position|pos|rank|time|seconds)(?:[_.\d]|$)")

VENUES = {"h": 1, "home": 1, "a": -1, "away": -1, "n": 0, "neutral": 0}
_TOTALS = ("all", "total", "totals", "sum", "grand_total")


class VoteColumns(NamedTuple):
    """The columns of a file of votes. The outcome is a `winner`, two `scores` or two `wins`.

    Attributes:
        counts: how often each vote was cast.
        wins: how many votes each side won.
        advantage: the first item's signed advantage, or its venue.
        home: whether the first item has an advantage, except where `neutral` is true.
        merge_alike: whether names with the same `likeness` are one.
        by: the category, each of which gets a board of its own.
        ranking, item, place: in a file of rankings, these stand for the sides and the outcome.
        best: "lowest" or "highest", the end of `place` or of the `scores` that wins.
        unranked: "last" or "absent", what it means that a ranking leaves an item out.
    """

    first: str | None = None
    second: str | None = None
    winner: str | None = None
    scores: tuple[str, str] | None = None
    voter: str | None = None
    counts: str | None = None
    id: str | None = None
    neutral: str | None = None
    advantage: str | None = None
    home: bool | None = None
    merge_alike: bool = False
    cluster: str | None = None
    time: str | None = None
    by: str | None = None
    covariates: tuple[str, ...] = ()
    ranking: str | None = None
    item: str | None = None
    place: str | None = None
    wins: tuple[str, str] | None = None
    best: str | None = None
    unranked: str | None = None

    @property
    def sides(self) -> tuple[str, str]:
        """The columns of the two items, once they are known."""
        return str(self.first), str(self.second)

    @property
    def is_of_pairs(self) -> bool:
        """Whether a side, a winner or scores are named, which rules out rankings and matrices."""
        return bool(self.first or self.second or self.winner or self.scores)

    @property
    def columns(self) -> set[str]:
        """All that have a role."""
        return {*self.single_columns.values(), *(self.scores or ()), *(self.wins or ())}

    @property
    def single_columns(self) -> dict[str, str]:
        """The column of each role that has one."""
        roles = self._replace(best=None, unranked=None)._asdict()
        return {role: name for role, name in roles.items() if name and isinstance(name, str)}


def find_layout(table: Table, given: VoteColumns) -> tuple[Table, VoteColumns]:
    """The table, with a row for each cell if it was a matrix, and the roles of its columns."""
    if not (given.is_of_pairs or given.wins) and (unfolded := _unfold_matrix(table)):
        table, of_matrix = unfolded
        given = given._replace(**of_matrix.single_columns)
    layout = match_layout(table, given)
    layout = _settle_scores(table, layout, is_counted=given.counts is not None)
    if layout.winner == layout.first and (venue := find_venue(table, layout, given)):
        layout = layout._replace(advantage=venue, home=True)
    return table, layout


def match_layout(table: Table, given: VoteColumns) -> VoteColumns:
    """By the columns' names alone: the first layout that fits, under the table's own names."""
    outcome = f"{argument('winner')}, {argument('scores')} or {argument('wins')}"
    if sum(map(bool, outcomes := (given.winner, given.scores, given.wins))) > 1:
        raise ValueError(f"give only one of {outcome}")
    if given.advantage and (given.neutral or given.home is False):
        other = argument("neutral") if given.neutral else argument("home", False)
        raise ValueError(f"{argument('venue')} and {other} contradict each other")
    given = _named(table, given)
    is_of_rankings = given.ranking or given.item or given.place or given.unranked
    if is_of_rankings or (given.best and not given.scores):
        return _of_rankings(table, given)

    known = [*LAYOUTS.values()]
    if not table.has_header and len(table.columns) == 3:
        known.append(_WITHOUT_HEADER)
    if layout := _first_fit(table, known, given):
        return layout
    if not given.is_of_pairs and all(map(table.first_of, _RANKINGS.values())):
        return _of_rankings(table, given)
    if layout := _first_fit(table, _marked_layouts(table, given), given):
        return layout
    sides = arguments("first", "second")
    needs = [] if given.first and given.second else [f"the items with {sides}"]
    needs += [] if any(outcomes) else [f"the outcome with {outcome}"]
    rankings = "" if given.is_of_pairs else f". For rankings, give {arguments(*_RANKINGS)}"
    raise table.error(
        f"the columns {listing(table.columns)} fit no known layout; name {', and '.join(needs)}"
        + rankings
    )


def _first_fit(table: Table, layouts: Iterable[Layout], given: VoteColumns) -> VoteColumns | None:
    """The first whose columns the table has, once those that the user named replace its own."""
    stated = {role: value for role, value in given._asdict().items() if value is not None}
    if given.winner or given.scores or given.wins:
        stated = {"winner": None, "scores": None, "wins": None} | stated
    # Named sides play at home only if told to.
    if given.neutral or given.advantage or (given.first and given.second):
        stated.setdefault("home", bool(given.neutral or given.advantage))
    for known in layouts:
        layout = known.as_columns()._replace(**stated)
        needed = (layout.first, layout.second, *(layout.scores or layout.wins or [layout.winner]))
        if all(name and table.first_of([name]) for name in needed):
            return _with_usual_columns(table, _named(table, layout))
    return None


def _marked_layouts(table: Table, given: VoteColumns) -> Iterator[Layout]:
    """Such as player_1, player_2, wins_1 and wins_2, or winner_name and loser_name."""

    def pairs(stems: Iterable[str], marks: tuple[str, str]) -> Iterator[tuple[str, str]]:
        for stem, form in itertools.product(stems, ("{0}_{1}", "{1}_{0}", "{0}{1}", "{1}{0}")):
            first, second = (table.first_of([form.format(stem, mark)]) for mark in marks)
            if first and second:
                yield first, second

    named = given.sides if given.first and given.second else None
    for marks in _MARKS:
        # A word such as white is a side by itself. A letter is one only if the user says so.
        stems = (*_ITEM_STEMS, "") if named or len(marks[0]) > 1 else _ITEM_STEMS
        for first, second in pairs(stems, marks):
            if named and named != (first, second):
                continue
            sides = Layout(first, second, home=True if marks[0] == "home" else None)
            if marks[0] in ("winner", "winning", "w"):
                yield sides._replace(winner=first)
                continue
            yield sides  # in case the outcome was given
            yield from (sides._replace(scores=pair) for pair in pairs(_SCORE_STEMS, marks))
            if marks[0] == "home":
                yield sides._replace(scores=("HG", "AG"))
            yield from (sides._replace(wins=pair) for pair in pairs(_WINS_STEMS, marks))
            yield from (sides._replace(winner=name) for name in _OUTCOMES)


def _of_rankings(table: Table, given: VoteColumns) -> VoteColumns:
    by_argument = given._asdict() | {"covariate": given.covariates, "venue": given.advantage}
    for role in _ONLY_FOR_PAIRS:
        if by_argument[role]:
            raise table.error(f"{argument(role)} is for votes on pairs, but these are rankings")
    found = {k: getattr(given, k) or table.first_of(names) for k, names in _RANKINGS.items()}
    if missing := [role for role, column in found.items() if not column]:
        raise table.error(
            f"name the column for {argument(missing[0])}; the columns are {listing(table.columns)}"
        )
    layout = _named(table, given._replace(**found))
    if len({layout.ranking, layout.item, layout.place}) < 3:
        raise table.error(f"{arguments(*_RANKINGS)} must be three different columns")
    return _with_usual_columns(table, layout)._replace(voter=None, cluster=None)


def _with_usual_columns(table: Table, layout: VoteColumns) -> VoteColumns:
    """Give each optional role that was not given its usual column, unless that has another."""
    # A column that groups the votes may have a second role.
    taken = layout._replace(cluster=None, by=None).columns
    found = {role: table.first_of(names) for role, names in _USUAL.items()}
    found["counts"] = None if layout.wins else found["counts"]  # beside wins, it is their total
    free = {k: v for k, v in found.items() if getattr(layout, k) is None and v not in taken}
    if layout.cluster is None and (cluster := table.first_of(_CLUSTERS)) not in taken - {layout.id}:
        free["cluster"] = cluster
    return layout._replace(**free)


def _named(table: Table, layout: VoteColumns) -> VoteColumns:
    """With each column spelled as the table spells it."""
    named = {k: table.column(v) for k, v in layout.single_columns.items()}
    scores, wins = (
        pair and tuple(map(table.column, pair)) for pair in (layout.scores, layout.wins)
    )
    return layout._replace(**named, scores=scores, wins=wins)


def usual_sides(table: Table) -> tuple[str, str] | None:
    """The two columns that one of the `LAYOUTS` takes for the items' names."""
    for known in LAYOUTS.values():
        first, second = table.first_of([known.first]), table.first_of([known.second])
        if first and second:
            return first, second
    return None


def usual_spellings(table: Table, layout: VoteColumns) -> Spellings:
    """The words that these columns suggest: the sides' names, and those of a layout with them."""
    columns = [normalise(name) for name in (*layout.sides, str(layout.winner))]
    own = Spellings()
    for known in LAYOUTS.values():
        if columns == [normalise(name) for name in (known.first, known.second, str(known.winner))]:
            own = known.spellings
    # Numbers that never pass 1 may be chances, or 1 and 0 for yes and no, whatever the layout.
    if "2" in own.second_wins and not (table.parse(str(layout.winner))[0] > 1).any():
        own = Spellings()
    first, second = layout.sides
    return own._replace(first_wins=[first, *own.first_wins], second_wins=[second, *own.second_wins])


def ties_column(table: Table) -> str | None:
    return table.first_of(_TIES)


def unused_columns(table: Table, layout: VoteColumns) -> list[str]:
    implied = [layout.home and table.first_of(["neutral"]), layout.wins and ties_column(table)]
    return [name for name in table.columns if name not in (*layout.columns, *implied)]


def _settle_scores(table: Table, layout: VoteColumns, is_counted: bool) -> VoteColumns:
    """Scores that tally votes become `wins`. `is_counted` says that the user gave the counts."""
    if not layout.scores or layout.best:
        return layout
    names = [*map(normalise, layout.scores)]
    if any(map(_SCORE_NAME.search, names)):
        return layout
    if all(map(_PLACE_NAME.search, names)):
        raise which_end_error(table, layout.scores[0])
    if is_counted or layout.counts or not all(map(_WINS_NAME.search, names)):
        return layout
    if not _are_distinct(_pair_codes(table, layout)):
        raise table.error(
            f"{listing(layout.scores)} may count votes. If so, give "
            f"{argument('wins', layout.scores)}; if each row is one match, {argument('count', '')}"
        )
    return layout._replace(scores=None, wins=layout.scores)


def find_venue(table: Table, layout: VoteColumns, given: VoteColumns) -> str | None:
    """A column of H, A and N, if nothing has settled who is at home."""
    if layout.ranking or layout.home or given.home is False:
        return None
    for name in unused_columns(table, layout):
        cells = table.cells[name]
        if cells.is_text and cells.values[0].as_py().lower() in VENUES:
            venues = {VENUES.get(word) for word in pd.unique(table.normalised(name))}
            if venues in ({1, -1}, {1, -1, 0}):
                return name
    return None


def find_counts(table: Table, layout: VoteColumns) -> str | None:
    """A whole number that is named as a count, where each outcome of each pair has one row.

    With only one of those two signs, the file might be read either way, so it is refused.
    """
    pairs, unused = _pair_codes(table, layout), unused_columns(table, layout)
    outcomes = table.codes(layout.winner) if layout.winner else np.zeros(len(table), int)
    is_summed = _are_distinct(pairs * (outcomes.max() + 1) + outcomes)
    is_evident = is_summed and len(unused) == 1 and len(np.unique(pairs)) <= 0.6 * len(table)
    for name in unused:
        key = normalise(name)
        is_named = _COUNT_NAME.fullmatch(key)
        counts = whole_numbers(table, name) if is_named or is_evident or key == "weight" else None
        if counts is None or not counts.min() >= 0 or key in map(normalise, layout.covariates):
            continue
        if is_named and is_summed:
            return name
        if counts.min() < counts.max() and not is_counter(table, name):
            raise table.error(
                f"{quoted(name)} may count the votes of each row. If so, give "
                f"{argument('count', name)}; if not, {argument('count', '')}"
            )
    return None


def _pair_codes(table: Table, layout: VoteColumns) -> Indices:
    first, second = map(table.codes, layout.sides)
    return first * (second.max() + 1) + second


def _are_distinct(codes: Indices) -> bool:
    return len(np.unique(codes)) == len(codes)


def _unfold_matrix(table: Table) -> tuple[Table, VoteColumns] | None:
    """If the rows and columns have the same names: a table with a row for each filled cell."""
    if not (size := _size_of_matrix(table)):
        return None
    corner, *columns = table.columns[: size + 1]
    places = {name: place for place, name in enumerate(table.normalised(corner)[:size])}
    rows = np.tile(np.arange(size), size)
    rivals = np.repeat([places[normalise(name)] for name in columns], size)
    names = table.cells[corner]
    cells = {
        "first": names.take(rows),
        "second": names.take(rivals),
        "cell": joined([table.cells[name].take(np.arange(size)) for name in columns]),
    }
    pairs = dataclasses.replace(table.select([]).take(rows), cells=cells)
    is_filled = (rows != rivals) & ~pairs.is_missing("cell")
    if not is_filled.any():
        raise table.error("the matrix has no result")
    pairs = pairs.keep(is_filled)
    if size < max(len(table), len(table.columns) - 1):
        table.log.note("Skipped the matrix's totals.")
    if not pairs.is_numeric("cell"):
        table.log.note("Each cell is the result of its row's item against its column's.")
        return pairs, VoteColumns("first", "second", "cell")

    if len(np.unique((rows < rivals)[is_filled])) == 1:
        raise table.error(
            "half of the matrix is empty. Fill both halves with the wins of each row's item over "
            "each column's, or its chances, and write 0 where it never won"
        )
    are_losers = normalise(corner) == "loser"  # as pandas.crosstab(loser, winner) writes it
    meaning = "losses of its row's item to" if are_losers else "wins of its row's item over"
    table.log.note(f"Each cell counts the {meaning} its column's.")
    winners = of_text(["second" if are_losers else "first"] * len(pairs))
    pairs = pairs.with_columns({"winner": winners})
    return pairs, VoteColumns("first", "second", "winner", counts="cell")


def _size_of_matrix(table: Table) -> int | None:
    """How many items name both a row and a column, if all else is a row or column of totals."""
    corner, *columns = table.columns
    size = min(len(table), len(columns))
    if not table.has_header or size < 2 or abs(len(table) - len(columns)) > 1:
        return None
    down, across = [*table.normalised(corner)], [*map(normalise, columns)]
    if len({*down} & {*across}) < size - 1:
        return None
    cells = np.nan_to_num(np.column_stack([table.parse(name)[0] for name in columns]))
    if len(down) == len(across) and down[-1] == across[-1]:
        # The last name is an item's unless two signs agree. No item beats itself.
        signs = [down[-1] in _TOTALS, cells[-1, -1] > 0, _are_totals(cells, size - 1)]
        size -= sum(signs) >= 2
    elif {*down} != {*across}:  # totals on one side only, or under two names
        size -= len(down) == len(across)
        if not _are_totals(cells, size):
            return None
    is_square = len({*down[:size]}) == size > 1 and {*down[:size]} == {*across[:size]}
    return int(size) if is_square else None


def _are_totals(cells: Float[np.ndarray, "rows columns"], size: int) -> bool:
    """Whether the row and the column after the first `size`, if there are any, hold their sums."""
    inner, right, below = cells[:size, :size], cells[:size, size:].T, cells[size:, :size]
    add_up = np.allclose(right, inner.sum(axis=1)) and np.allclose(below, inner.sum(axis=0))
    return add_up and bool(inner.any())  # scores such as 2-1 have no sums
