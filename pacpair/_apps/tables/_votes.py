"""Votes, match results and rankings of named items, from a table whose layout `_layouts` finds."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pacpair._apps.tables._cells import of_text
from pacpair._apps.tables._dates import read_times
from pacpair._apps.tables._labels import (
    SCORE_NAME,
    Spellings,
    chances_of_scores,
    describe_outcomes,
    read_outcomes,
    which_end_error,
)
from pacpair._apps.tables._layouts import (
    VENUES,
    VoteColumns,
    find_counts,
    find_layout,
    find_venue,
    ties_column,
    unused_columns,
    usual_spellings,
)
from pacpair._apps.tables._patterns import are_places
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table, Texts
from pacpair._apps.tables._words import (
    NO_VALUE,
    argument,
    arguments,
    counted,
    likeness,
    listing,
    lookalikes,
    normalise,
    quoted,
)

_MOST_CATEGORIES = 1000
_BETWEEN_MEMBERS = re.compile(r"\s*[/&+,;|]\s*|\s+and\s+")
_NEUTRAL = Spellings(("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0"))

# Whole names only: the most `orders`, `uptime` or `survival_time` wins.
_LOWEST_WINS = re.compile(
    r"(?:(?:final|finish|finishing|overall)_?)?(?:place|placing|position|pos|rank|ranking|order)"
    r"|finish|(?:(?:finish|finishing|lap|race)_?)?time|seconds"
)
_ORDINAL = r"(?i)^(\d+)(?:st|nd|rd|th)$"
_UNEVEN = 0.01  # the level at which some items are listed more often than others


class Covariate(NamedTuple):
    """One column as it is, or two as (first - second)/(first + second)."""

    name: str
    columns: list[str]

    def read(self, table: Table) -> Numbers:
        columns = [table.column(name) for name in self.columns]
        values = [table.numbers(column) for column in columns]
        for column, numbers in zip(columns, values, strict=True):
            table.refuse(np.isnan(numbers), column, "a covariate cannot be missing")
            if len(columns) == 2:
                table.refuse(numbers < 0, column, "{} is negative, so give one column of gaps")
        if len(columns) == 1:
            return values[0]
        first, second = values
        return (first - second) / np.where(first + second > 0, first + second, 1)


class ParsedVotes(NamedTuple):
    """What `Leaderboard.fit` takes. For rankings, x is what `fit_rankings` takes, and y the places.

    Attributes:
        rows: each vote as the file has it.
        table_rows: each vote's row in the table, as that was before any row was skipped.
        sources: the columns of the `covariates`.
        may_list_the_top: the file does not settle what it means to be left out of a ranking.
    """

    layout: VoteColumns
    x: pd.DataFrame
    y: Numbers
    voters: Texts | None
    counts: Numbers | None
    rows: pd.DataFrame
    table_rows: Indices
    clusters: Indices | None = None
    covariates: pd.DataFrame | None = None
    sources: Sequence[Covariate] = ()
    times: pd.Series | None = None
    categories: Texts | None = None
    may_list_the_top: bool = False

    def take(self, rows: Indices) -> "ParsedVotes":
        arrays = {k: v for k, v in self._asdict().items() if hasattr(v, "take")}
        return self._replace(**{name: array.take(rows, axis=0) for name, array in arrays.items()})


class Outcomes(NamedTuple):
    """The chance that the first item wins, or NaN if there is no result, for some rows.

    A row of tallies comes once for each of its outcomes, with the `counts` of those.
    """

    y: Numbers
    rows: Indices
    counts: Numbers | None = None


def read_votes(
    table: Table, given: VoteColumns, spellings: Spellings, dates: str | None = None
) -> ParsedVotes:
    """`given` holds what the user said; the rest of the layout is recognised by its columns."""
    table, layout = find_layout(table, given)
    if venue := find_venue(table, layout, given):
        raise table.error(
            f"{quoted(venue)} may say whether the first item was at home. If so, give "
            f"{argument('venue', venue)}; if not, {argument('home', False)}"
        )
    is_of_single_votes = not (layout.ranking or layout.wins)
    if is_of_single_votes and not layout.counts and given.counts is None:
        layout = layout._replace(counts=find_counts(table, layout))
    if is_of_single_votes and layout.cluster is None and layout.id:
        is_repeated = table.count_distinct(layout.id) < len(table)
        layout = layout._replace(cluster=layout.id if is_repeated else None)

    table, votes = (_read_rankings if layout.ranking else read_pairs)(table, layout, spellings)
    if layout.time:
        votes = votes._replace(times=read_times(table, layout.time, dates))
    if layout.by:
        votes = votes._replace(categories=_read_categories(table, layout.by))

    if votes.clusters is not None:
        clusters = counted(len(np.unique(votes.clusters)), "cluster")
        table.log.note(
            f"The intervals allow for votes that share their {quoted(str(layout.cluster))}, in "
            f"{clusters}; with {argument('cluster', '')} they do not."
        )
    of_covariates = {column for covariate in votes.sources for column in covariate.columns}
    if unused := [name for name in unused_columns(table, layout) if name not in of_covariates]:
        roles = [] if layout.ranking else ["voter", "cluster", "covariate"]
        flags = arguments(*roles, "time", "by", "count", "id")
        table.log.note(f"Not used: {listing(unused)}; see {flags}.")
    return votes


# Votes on pairs


def read_pairs(
    table: Table, layout: VoteColumns, spellings: Spellings
) -> tuple[Table, ParsedVotes]:
    """The votes, after a table that has a row for each."""
    sides = layout.sides
    y, table_rows, tallies = _read_results(table, layout, spellings)
    if tallies is not None:
        table = table.take(table_rows)
    table = _settle_names(table, layout, sides)
    _warn_of_swapped_teams(table, sides)
    if layout.voter:
        table = _settle_names(table, layout, [layout.voter])
    is_kept = _find_results(table, y, sides)
    table, y = table.keep(is_kept), y[is_kept]

    x, counts = read_matchups(table, layout), _read_counts(table, layout.counts)
    if tallies is not None:
        counts = tallies[is_kept] * (1 if counts is None else counts)
    outcome = layout.scores or layout.wins or [str(layout.winner)]
    table.log.note(
        f"{counted(len({*x['first'], *x['second']}), 'item')} in {listing(sides)}, "
        f"with the outcome in {listing(outcome)}: {describe_outcomes(y, counts)}."
    )
    voters = _read_voters(table, layout.voter)
    details = {
        "id": _read_ids(table, layout.id, are_repeated=tallies is not None),
        "first": x["first"],
        "second": x["second"],
        "outcome": np.array(["second", "tie", "first"])[1 + np.sign(y - 0.5).astype(int)],
        "count": _whole_if_possible(counts),
        "voter": voters,
    }
    clusters = _read_clusters(table, layout.cluster)
    covariates, sources = _read_covariates(table, layout, sides)
    rows, table_rows = _located(table, details), table_rows[is_kept]
    return table, ParsedVotes(
        layout, x, y, voters, counts, rows, table_rows, clusters, covariates, sources
    )


def _read_results(table: Table, layout: VoteColumns, spellings: Spellings) -> Outcomes:
    """From a column of outcomes, two of scores or wins, or the order of winner and loser."""
    sides, rows = layout.sides, np.arange(len(table))
    if layout.winner and layout.winner not in sides:
        usual = usual_spellings(table, layout)
        return Outcomes(read_outcomes(table, layout.winner, spellings, usual, sides), rows)
    if spellings.has_outcomes or (spellings.skip and not layout.scores):
        raise table.error(
            f"{arguments(*Spellings._fields)} need a column of outcomes, but here the "
            f"result is in {listing(layout.scores or layout.wins or sides)}"
        )
    if layout.scores:
        y = _read_scores(table, layout.scores, spellings.skip)
        return Outcomes(1 - y if layout.best == "lowest" else y, rows)
    if layout.wins:
        return _read_wins(table, layout.wins)
    if layout.home and not layout.advantage:
        raise table.error(
            "one column holds all the winners, so neither side can be at home; "
            f"see {argument('venue')}"
        )
    is_blank = table.text(str(layout.winner)) == ""
    return Outcomes(np.where(is_blank, np.nan, layout.winner == layout.first), rows)


def _read_scores(table: Table, columns: Sequence[str], skip: Sequence[str]) -> Numbers:
    """The outcomes, where the higher score wins."""
    hint = f"; if the game was not played, give it to {argument('skip')}"
    scores = np.stack([table.numbers(column, hint, blanks=skip) for column in columns])
    is_negative = scores < 0
    codes, rows = np.unique(scores[is_negative]), is_negative.any(axis=0)
    # Real scores below zero, as in golf, are many and varied.
    if len(codes) == 1 and rows.mean() < 0.25 and "" not in skip:
        code, count = f"{codes[0]:g}", counted(rows.sum(), "row")
        if_real = f"if it is a real score, give {argument('skip', '')}"
        if (is_negative[0] != is_negative[1]).any():
            raise table.error(
                f"a score is {code} in {count}. If that marks a game that was not played, give "
                f"{argument('skip', code)}; {if_real}"
            )
        table.log.note(f"Both scores are {code} in {count}, which count as not played; {if_real}.")
        scores[is_negative] = np.nan
    return chances_of_scores(*scores)


def _read_wins(table: Table, sides: tuple[str, str]) -> Outcomes:
    """From how many votes each side won, and how many were ties."""
    columns = [*sides, *filter(None, [ties_column(table)])]
    wins = np.column_stack([table.numbers(column) for column in columns])
    for column, counts in zip(columns, wins.T, strict=True):
        table.refuse(counts < 0, column, "{} is not a count")
    wins, outcomes = np.nan_to_num(wins), np.array([1, 0, 0.5])[: len(columns)]
    totals = wins.sum(axis=1)
    if ((totals == 0) | (abs(totals - 1) < 0.02)).all():  # one vote, or its rounded chances
        return Outcomes(
            wins @ outcomes / np.where(totals > 0, totals, np.nan), np.arange(len(table))
        )
    table.log.note(
        f"The numbers in {listing(columns)} count votes; for the scores of one match each, give "
        f"{argument('scores')} with {argument('count', '')}."
    )
    is_listed = wins > 0
    is_listed[totals == 0, 0] = True  # once, as a row with no result
    rows, kinds = np.nonzero(is_listed)
    return Outcomes(np.where(totals[rows] > 0, outcomes[kinds], np.nan), rows, wins[rows, kinds])


def _find_results(table: Table, y: Numbers, sides: tuple[str, str]) -> Mask:
    """The rows that say something of two items."""
    is_unplayed = np.isnan(y)
    is_mirror = ~is_unplayed & (table.text(sides[0]) == table.text(sides[1]))
    table.log.note_skipped(is_unplayed, "with no result")
    table.log.note_skipped(is_mirror, "of an item against itself")
    if (is_unplayed | is_mirror).all():
        raise table.error("no row has a result between two different items")
    return ~(is_unplayed | is_mirror)


def read_matchups(table: Table, layout: VoteColumns) -> pd.DataFrame:
    """The `first` and `second` names of each row, and the first one's `advantage`."""
    first, second = (table.names(table.column(side)) for side in layout.sides)
    advantage = np.full(len(table), float(bool(layout.home)))
    if layout.home and layout.advantage:
        advantage = read_advantage(table, layout.advantage)
        table.log.note(
            f"{quoted(layout.advantage)} says whether the item in {quoted(str(layout.first))} was "
            f"at home; with {argument('home', False)} there is no advantage."
        )
    elif layout.home and (neutral := table.first_of([layout.neutral or "neutral"])):
        advantage = 1 - _NEUTRAL.chances(table, neutral)
        table.refuse(np.isnan(advantage), neutral, "{} is neither true nor false")
        table.log.note(f"The first item is at home, except where {quoted(neutral)} is true.")
    elif layout.home:
        table.log.note("The first item is at home in every row.")
    return pd.DataFrame({"first": first, "second": second, "advantage": advantage})


def read_advantage(table: Table, column: str) -> Numbers:
    """Signed numbers, or else 1 at home, -1 away and 0 on neutral ground."""
    if table.is_numeric(column):
        advantage = table.numbers(column)
        table.refuse(np.isnan(advantage), column, "the cell is empty")
        return advantage
    advantage = table.look_up(column, VENUES)
    table.refuse(np.isnan(advantage), column, "{} is not H, A or N, for home, away or neutral")
    return advantage


def _read_voters(table: Table, column: str | None) -> Texts | None:
    if not column:
        return None
    voters = table.text(column)
    table.log.note(f"{counted(len(set(voters) - {''}), 'voter')} in {quoted(column)}.")
    if blanks := np.sum(voters == ""):
        table.log.note(
            f"No voter is named in {counted(blanks, 'row')}; each counts as one, or with a voter "
            "who casts most of the votes and has no crowd beside them."
        )
    return voters


def _read_clusters(table: Table, column: str | None) -> Indices | None:
    if not column:
        return None
    texts = table.text(column)
    # A vote with an empty cell is a cluster of its own.
    return np.where(texts == "", len(texts) + np.arange(len(texts)), pd.factorize(texts)[0])


def _read_covariates(
    table: Table, layout: VoteColumns, sides: tuple[str, str]
) -> tuple[pd.DataFrame | None, list[Covariate]]:
    found = (_find_covariate(table, name, sides) for name in layout.covariates)
    sources = list({covariate.name: covariate for covariate in found}.values())
    for name, columns in sources:
        if {*columns} & {*sides, layout.winner, *(layout.scores or layout.wins or ())}:
            raise table.error(f"{quoted(name)} holds the items or the outcome, not a covariate")
        if len(columns) == 2:
            table.log.note(
                f"The covariate {quoted(name)} is (a - b)/(a + b) of {listing(columns)}."
            )
    values = pd.DataFrame({covariate.name: covariate.read(table) for covariate in sources})
    return (values if sources else None), sources


def _find_covariate(table: Table, name: str, sides: tuple[str, str]) -> Covariate:
    """The column of this name, or else a pair that is marked as the `sides` are."""
    if not table.first_of([name]):
        for marks in (sides, _marks(*sides)):
            spellings = ([f"{name}_{m}", f"{m}_{name}", name + m, m + name] for m in marks)
            first, second = map(table.first_of, spellings)
            if first and second:
                return Covariate(name, [first, second])
    column = table.column(name)
    return Covariate(column, [column])


def _marks(first: str, second: str) -> list[str]:
    """What tells two columns' names apart.

    >>> _marks("model_a", "model_b"), _marks("HomeTeam", "AwayTeam")
    (['a', 'b'], ['home', 'away'])
    """
    names = [normalise(first), normalise(second)]
    start, end = (len(commonprefix([name[::way] for name in names])) for way in (1, -1))  # noqa: RUF071
    return [name[start : len(name) - end] for name in names]


# Rankings


def _read_rankings(
    table: Table, layout: VoteColumns, spellings: Spellings
) -> tuple[Table, ParsedVotes]:
    """The placed items, after a table that has a row for each."""
    ranking, item, place = str(layout.ranking), str(layout.item), str(layout.place)
    if spellings.has_outcomes:
        flags = arguments("first_wins", "second_wins", "tie")
        raise table.error(f"{flags} are for votes on pairs, but these are rankings")
    is_unplaced = table.has(place, [*NO_VALUE, *spellings.skip])
    if is_unplaced.all():
        raise table.error("no row has a place")
    table.log.note_skipped(is_unplaced, "with no place")
    table = table.keep(~is_unplaced)
    written, are_ordinals = _read_places(table, place)
    best = layout.best or ("lowest" if are_ordinals else None)
    if best:
        places = written if best == "lowest" else -written
    else:
        places = _settle_places(table, layout, written)
    table = table.keep(is_placed := ~np.isnan(places))
    written, places = written[is_placed], places[is_placed]

    table = _settle_names(table, layout, [item])
    x = pd.DataFrame({"ranking": table.names(ranking), "name": table.names(item), "place": places})
    problem = f"{{}} appears twice in one {quoted(ranking)}"
    table.refuse(x.duplicated(["ranking", "name"]).to_numpy(), item, problem)
    counts = _read_counts(table, layout.counts)
    if counts is not None:
        firsts = pd.Series(counts).groupby(x["ranking"]).transform("first").to_numpy()
        problem = f"{{}} differs from an earlier count of the same {quoted(ranking)}"
        table.refuse(counts != firsts, str(layout.counts), problem)
    rest = "loses to those in it" if layout.unranked == "last" else "is not compared in it"
    table.log.note(
        f"{counted(len(set(x['name'])), 'item')} in {quoted(item)}, ranked within each of "
        f"{counted(len(set(x['ranking'])), 'value')} of {quoted(ranking)}. The "
        f"{layout.best or 'lowest'} {quoted(place)} is best, and an item that a ranking leaves out "
        f"{rest}; see {argument('unranked')}."
    )
    details = {
        "id": _read_ids(table, layout.id),
        "ranking": x["ranking"],
        "name": x["name"],
        "place": _whole_if_possible(written),
        "count": _whole_if_possible(counts),
    }
    rows, table_rows = _located(table, details), np.flatnonzero(~is_unplaced)[is_placed]
    is_open = not layout.unranked and _are_listed_unevenly(x, counts)
    votes = ParsedVotes(layout, x, places, None, counts, rows, table_rows, may_list_the_top=is_open)
    return table, votes


def _read_places(table: Table, column: str) -> tuple[Numbers, bool]:
    """The numbers, and whether any is written as an ordinal, such as 2nd."""
    are_ordinals = bool(
        table.cells[column].is_text and table.written(column).str.match(_ORDINAL).any()
    )
    if are_ordinals:
        digits = table.written(column).str.replace(_ORDINAL, r"\1", regex=True)
        places = digits.where(digits.str.isdecimal()).to_numpy(float, na_value=np.nan)
    else:
        places = table.numbers(column, f"; give it the last place, or see {argument('skip')}")
    table.refuse(np.isnan(places), column, f"{{}} is not a place; see {argument('skip')}")
    return places, are_ordinals


def _settle_places(table: Table, layout: VoteColumns, values: Numbers) -> Numbers:
    """The values, if they are places, with NaN where 0 stands for none. Otherwise it asks."""
    column, rankings = str(layout.place), table.codes(str(layout.ranking))
    # Where places count from 0, a ranking that has a 1 has a single 0 before it.
    zeros, ones = (np.bincount(rankings, values == place) for place in (0, 1))
    is_odd = zeros[ones > 0] != 1
    counts_from_zero = len(is_odd) > 0 and not is_odd.any()
    is_unranked = (values == 0) & (values.min() == 0 and not counts_from_zero)
    name, kept = normalise(column), values[~is_unranked]
    if SCORE_NAME.search(name) or not (
        _LOWEST_WINS.fullmatch(name) or are_places(kept - kept.min() + 1, rankings[~is_unranked])
    ):
        raise which_end_error(table, column)
    if not is_unranked.any():
        return values
    if 2 * is_odd.sum() <= len(is_odd):  # a few shared wins, or times
        raise table.error(
            f"in {quoted(column)}, 0 may be the best place or none. Give "
            f"{argument('best', 'lowest')} for the first, or {argument('skip', '0')} for the second"
        )
    table.log.note_skipped(is_unranked, f"whose {quoted(column)} is 0, which stands for none")
    return np.where(is_unranked, np.nan, values)


def _are_listed_unevenly(x: pd.DataFrame, counts: Numbers | None) -> bool:
    """By a χ² test. Ballots that leave out the items that they like least are so."""
    mentions = np.bincount(pd.factorize(x["name"])[0], counts)
    spread = len(mentions) * mentions.var() / max(mentions.mean(), 1)
    return bool(chdtrc(max(len(mentions) - 1, 1), spread) < _UNEVEN)


# What pairs and rankings share


def _settle_names(table: Table, layout: VoteColumns, columns: Sequence[str]) -> Table:
    """Join the names that look alike under their commonest spelling, or else warn of them."""
    counts = Counter(name for column in columns for name in table.text(column) if name)
    names = [name for name, _ in counts.most_common()]
    if not layout.merge_alike:
        if alike := lookalikes(names):
            table.log.warn(
                f"these look alike, but are kept apart: {listing(alike)}. "
                f"{argument('merge_alike', True)} joins them"
            )
        return table
    commonest: dict[str, str] = {}
    usual = {name: commonest.setdefault(likeness(name), name) for name in names}
    if rarer := [spelling for spelling, name in usual.items() if spelling != name]:
        table.log.note(f"Joined to a commoner spelling: {listing(rarer)}.")
    return table.with_columns({c: of_text(map(usual.get, table.text(c))) for c in columns})


def _warn_of_swapped_teams(table: Table, sides: Sequence[str]) -> None:
    """Names such as Ash / Birch are teams, but each is rated as one item."""
    names = pd.unique(
        np.hstack([np.asarray(table.written(side).unique(), object) for side in sides])
    )
    spellings: dict[frozenset[str], list[str]] = {}
    for name in filter(_BETWEEN_MEMBERS.search, names):
        spellings.setdefault(frozenset(_BETWEEN_MEMBERS.split(name)), []).append(name)
    if swapped := [name for team in spellings.values() if team[1:] for name in team]:
        table.log.warn(
            f"these name the same members, but are kept apart: {listing(swapped)}. Write each team "
            "in one way; its members are not rated"
        )


def _read_counts(table: Table, column: str | None) -> Numbers | None:
    if not column:
        return None
    counts = table.numbers(column, f"; with {argument('count', '')}, each row is one vote")
    table.refuse(~(counts >= 0), column, "{} is not a count")
    table.log.note(f"Each row stands for as many votes as {quoted(column)} says.")
    return counts


def _read_categories(table: Table, column: str) -> Texts:
    categories = table.text(column)
    if (count := len(set(categories) - {""})) > _MOST_CATEGORIES:
        raise table.error(
            f"{quoted(column)} has {count:,} values, past the limit of {_MOST_CATEGORIES:,} "
            f"for {argument('by')}"
        )
    table.refuse(np.full(len(table), count == 0), column, "every cell is empty")
    if blanks := np.sum(categories == ""):
        rows = counted(blanks, "row")
        table.log.note(f"Only the overall board has the {rows} with no {quoted(column)}.")
    return categories


def _read_ids(table: Table, column: str | None, *, are_repeated: bool = False) -> Texts | None:
    if not column:
        return None
    ids = table.text(column)
    # Without an id, equal rows are just equal votes.
    if are_repeated or table.count_distinct(column) == len(table):
        return ids
    rows = pd.DataFrame({name: table.codes(name) for name in table.columns})
    if copies := np.sum(rows.duplicated().to_numpy() & (ids != "")):
        table.log.warn(
            f"found {counted(copies, 'exact copy', 'exact copies')} of an earlier row, with the "
            f"same {quoted(column)}. Each counts as a vote, so remove any that were exported twice"
        )
    return ids


def _located(table: Table, details: Mapping[str, object]) -> pd.DataFrame:
    """Each row's file and line, and then those of the `details` that are not None."""
    return table.locations().assign(**{k: v for k, v in details.items() if v is not None})


def _whole_if_possible(numbers: Numbers | None) -> np.ndarray | None:
    return None if numbers is None else np.asarray(pd.to_numeric(numbers, downcast="integer"))
