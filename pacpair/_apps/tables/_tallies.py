"""Votes that come summed up: each side's wins in a row, or a matrix of all items against all."""

import re

import numpy as np

from pacpair._apps.tables._cells import joined, of_text
from pacpair._apps.tables._layouts import VoteColumns
from pacpair._apps.tables._patterns import is_counter, whole_numbers
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import listing, normalise, quoted

_TIES = ("ties", "draws", "tie", "draw", "winner_tie", "n_ties", "n_draws", "tied", "drawn")
_WINS = re.compile(r"(?:^|[_.])(?:wins|votes|counts?|n|tally|preferred|chosen)(?:[_.\d]|[ab]$|$)")
_COUNTS = re.compile(r"n|counts|freq|frequency|times|tally|(?:n_|num_)?votes")
_SCORES = re.compile(r"score|goal|point|pts|runs|^ft|^[ha]g$")
_PLACES = re.compile(r"(?:^|[_.])(?:place|position|pos|rank|time|seconds)(?:[_.\d]|$)")
_MANY_VOTES = 20  # on one pair


def unfold_matrix(table: Table) -> VoteColumns | None:
    """If the rows and columns have the same names, give the table a row for each filled cell."""
    names, *columns = table.columns
    if not (table.has_header and len(table) == len(columns) > 1):
        return None
    places = {normalise(name): place for place, name in enumerate(table.normalised(names))}
    if places.keys() != {*map(normalise, columns)} or len(places) < len(table):
        return None
    size, items = len(table), table.cells[names]
    rows = np.tile(np.arange(size), size)
    rivals = np.repeat([places[normalise(name)] for name in columns], size)
    cells = joined([table.cells[name] for name in columns])
    table.origins, table.lines = table.origins[rows], table.lines[rows]
    table.set_columns({"first": items.take(rows), "second": items.take(rivals), "cell": cells})
    is_filled = np.zeros((size, size), bool)
    is_filled[rows, rivals] = ~table.is_missing("cell")
    table.keep((rows != rivals) & ~table.is_missing("cell"))
    if not len(table):
        raise table.error("the matrix has no result")
    if not table.is_numeric("cell"):
        table.notes.append("Each cell is the result of its row's item against its column's.")
        return VoteColumns("first", "second", "cell")
    table.notes.append("Each cell counts the wins of its row's item over its column's.")
    if np.triu(is_filled, 1).any() != np.tril(is_filled, -1).any():
        table.warnings.append(
            "half of the matrix is empty, so those wins count as none. If the cells are chances or "
            "margins, fill both halves"
        )
    winners = of_text(["first"]).take(np.zeros(len(table), int))
    table.set_columns(table.cells | {"winner": winners})
    return VoteColumns("first", "second", "winner", counts="cell")


def settle_scores(table: Table, layout: VoteColumns, is_counted: bool) -> VoteColumns:
    """Scores that tally votes become `wins`. `is_counted` says that the user gave the counts."""
    if not layout.scores:
        return layout
    names = [*map(normalise, layout.scores)]
    if all(map(_PLACES.search, names)):
        table.warnings.append(
            f"the higher of {listing(layout.scores)} wins; if the lower should, swap the two in "
            f"{argument('scores')}"
        )
    if is_counted or layout.counts or any(map(_SCORES.search, names)):
        return layout
    first, second = (whole_numbers(table, name) for name in layout.scores)
    if first is None or second is None or np.nanmin([first, second]) < 0:
        return layout
    is_named, is_once = all(map(_WINS.search, names)), _are_distinct(_pair_codes(table, layout))
    if is_named and is_once:
        return layout._replace(scores=None, wins=layout.scores)
    if is_named or (is_once and np.nanmedian(first + second) >= _MANY_VOTES):
        table.warnings.append(
            f"each row is one vote, for the higher of {listing(layout.scores)}. If they count "
            f"votes, give {argument('wins', layout.scores)}; if not, {argument('count', '')}"
        )
    return layout


def ties_column(table: Table) -> str | None:
    return table.first_of(_TIES)


def read_wins(table: Table, layout: VoteColumns) -> tuple[Numbers, Numbers | None]:
    """The outcomes and their counts. A row that holds several outcomes is repeated for each."""
    columns = [*(layout.wins or ()), *filter(None, [ties_column(table)])]
    wins = np.column_stack([table.numbers(column) for column in columns])
    for column, counts in zip(columns, wins.T, strict=True):
        table.refuse(counts < 0, column, "{} is not a count")
    wins, outcomes = np.nan_to_num(wins), np.array([1, 0, 0.5])[: len(columns)]
    totals = wins.sum(axis=1)
    if ((totals == 0) | (abs(totals - 1) < 0.02)).all():  # one vote, or its rounded chances
        return wins @ outcomes / np.where(totals > 0, totals, np.nan), None
    table.notes.append(
        f"The numbers in {listing(columns)} count votes; for the scores of one match each, give "
        f"{argument('scores')} with {argument('count', '')}."
    )
    rows, kinds = np.nonzero((wins > 0) | np.outer(totals == 0, outcomes == 1))
    table.take(rows)
    return np.where(totals[rows] > 0, outcomes[kinds], np.nan), wins[rows, kinds]


def find_counts(table: Table, layout: VoteColumns, unused: list[str]) -> str | None:
    """A whole number that is named as a count, where each outcome of each pair has one row.

    With only one of those two signs, the file might be read either way, so it is refused.
    """
    pairs = _pair_codes(table, layout)
    outcomes = table.codes(layout.winner) if layout.winner else np.zeros(len(table), int)
    is_summed = _are_distinct(pairs * (outcomes.max() + 1) + outcomes)
    is_evident = is_summed and len(unused) == 1 and len(np.unique(pairs)) <= 0.6 * len(table)
    for name in unused:
        key = normalise(name)
        is_named = _COUNTS.fullmatch(key)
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
