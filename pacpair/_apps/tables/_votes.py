"""Votes and match results on named items, from a table."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps.tables._cells import of_text
from pacpair._apps.tables._covariates import Covariate, find_covariate
from pacpair._apps.tables._dates import read_times
from pacpair._apps.tables._layouts import VoteColumns, complete
from pacpair._apps.tables._outcomes import Spellings, tally
from pacpair._apps.tables._places import may_list_the_top, read_places
from pacpair._apps.tables._results import read_matchups, read_results, settle_venue
from pacpair._apps.tables._syntax import argument, arguments
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table, Texts
from pacpair._apps.tables._tallies import find_counts, settle_scores, ties_column, unfold_matrix
from pacpair._apps.tables._words import (
    NO_VALUE,
    counted,
    likeness,
    listing,
    lookalikes,
    normalise,
    quoted,
)

_MOST_CATEGORIES = 1000
_BETWEEN_MEMBERS = re.compile(r"\s*[/&+,;|]\s*|\s+and\s+")


class ParsedVotes(NamedTuple):
    """What `Leaderboard.fit` takes, and `rows`: each vote as the file has it.

    For rankings, `x` is what `fit_rankings` takes, and `y` holds the places. `may_list_the_top`
    says that the file does not settle what it means to be left out of one.
    """

    layout: VoteColumns
    x: pd.DataFrame
    y: Numbers
    voters: Texts | None
    counts: Numbers | None
    rows: pd.DataFrame
    clusters: Indices | None = None
    covariates: pd.DataFrame | None = None
    sources: Sequence[Covariate] = ()  # of the covariates
    times: pd.Series | None = None
    categories: Texts | None = None
    may_list_the_top: bool = False

    def take(self, rows: Indices) -> "ParsedVotes":
        arrays = {k: v for k, v in self._asdict().items() if hasattr(v, "take")}
        return self._replace(**{name: array.take(rows, axis=0) for name, array in arrays.items()})


def read_votes(
    table: Table, given: VoteColumns, spellings: Spellings, dates: str | None = None
) -> ParsedVotes:
    """`parse_votes`, with notes on what else a leaderboard makes of the columns, or could."""
    layout = _settle_layout(table, given)
    if not (layout.ranking or layout.wins or layout.counts or given.counts is not None):
        layout = layout._replace(counts=find_counts(table, layout, _unused(table, layout)))
    if layout.cluster is None and layout.id and not (layout.ranking or layout.wins):
        is_repeated = table.codes(layout.id).max() + 1 < len(table)
        layout = layout._replace(cluster=layout.id if is_repeated else None)
    votes = _read(table, layout, spellings, dates)
    if votes.clusters is not None:
        clusters = counted(len(np.unique(votes.clusters)), "cluster")
        table.notes.append(
            f"The intervals allow for votes that share their {quoted(str(layout.cluster))}, in "
            f"{clusters}; with {argument('cluster', '')} they do not."
        )
    if unused := _unused(table, layout, votes.sources):
        roles = [] if layout.ranking else ["voter", "cluster", "covariate"]
        flags = arguments(*roles, "time", "by", "count", "id")
        table.notes.append(f"Not used: {listing(unused)}; see {flags}.")
    return votes


def parse_votes(
    table: Table, given: VoteColumns, spellings: Spellings, dates: str | None = None
) -> ParsedVotes:
    """`given` holds what the user said; the rest of the layout is recognised by its columns."""
    return _read(table, _settle_layout(table, given), spellings, dates)


def _settle_layout(table: Table, given: VoteColumns) -> VoteColumns:
    if not (given.is_of_pairs or given.wins) and (matrix := unfold_matrix(table)):
        given = given._replace(**{k: v for k, v in matrix._asdict().items() if v})
    layout = complete(table, given)
    if not layout.ranking:
        layout = settle_scores(table, layout, is_counted=given.counts is not None)
    if not (layout.ranking or layout.home or given.home is False):
        layout = settle_venue(table, layout, _unused(table, layout))
    return layout


def _read(
    table: Table, layout: VoteColumns, spellings: Spellings, dates: str | None
) -> ParsedVotes:
    votes = (_read_rankings if layout.ranking else _read_pairs)(table, layout, spellings)
    if layout.time:
        votes = votes._replace(times=read_times(table, layout.time, dates))
    if layout.by:
        votes = votes._replace(categories=_read_categories(table, layout.by))
    return votes


def _unused(table: Table, layout: VoteColumns, covariates: Sequence[Covariate] = ()) -> list[str]:
    used = {*layout.columns, *(column for each in covariates for column in each.columns)}
    implied = [layout.home and table.first_of(["neutral"]), layout.wins and ties_column(table)]
    return [name for name in table.columns if name not in (*used, *implied)]


def _read_pairs(table: Table, layout: VoteColumns, spellings: Spellings) -> ParsedVotes:
    sides = layout.sides
    y, tallies = read_results(table, layout, spellings)
    _settle_spellings(table, layout, sides)
    _note_teams(table, sides)
    if layout.voter:
        _settle_spellings(table, layout, [layout.voter])
    is_kept = _keep_results(table, y, sides)
    y = y[is_kept]

    x, counts = read_matchups(table, layout), _read_counts(table, layout.counts)
    if tallies is not None:
        counts = tallies[is_kept] * (1 if counts is None else counts)
    outcome = layout.scores or layout.wins or [str(layout.winner)]
    table.notes.append(
        f"{counted(len({*x['first'], *x['second']}), 'item')} in {listing(sides)}, "
        f"with the outcome in {listing(outcome)}: {tally(y, counts)}."
    )
    voters = _read_voters(table, layout.voter)
    details = {
        "id": _read_ids(table, layout.id, are_repeated=tallies is not None),
        "first": x["first"],
        "second": x["second"],
        "outcome": np.array(["second", "tie", "first"])[1 + np.sign(y - 0.5).astype(int)],
        "count": None if counts is None else pd.to_numeric(counts, downcast="integer"),
        "voter": voters,
    }
    clusters = _read_clusters(table, layout.cluster)
    covariates, sources = _read_covariates(table, layout, sides)
    rows = _located(table, details)
    return ParsedVotes(layout, x, y, voters, counts, rows, clusters, covariates, sources)


def _read_rankings(table: Table, layout: VoteColumns, spellings: Spellings) -> ParsedVotes:
    ranking, item, place = str(layout.ranking), str(layout.item), str(layout.place)
    if spellings.has_outcomes:
        flags = arguments("first_wins", "second_wins", "tie")
        raise table.error(f"{flags} are for votes on pairs, but these are rankings")
    is_unplaced = np.isin(table.normalised(place), [*NO_VALUE, *map(normalise, spellings.skip)])
    if is_unplaced.all():
        raise table.error("no row has a place")
    if is_unplaced.any():
        table.notes.append(f"Skipped {counted(is_unplaced.sum(), 'row')} with no place.")
    table.keep(~is_unplaced)
    places = table.numbers(place, f"; give it the last place, or see {argument('skip')}")
    table.refuse(np.isnan(places), place, f"{{}} is not a place; see {argument('skip')}")
    written, places = places, read_places(table, layout, places)
    table.keep(is_placed := ~np.isnan(places))
    written, places = written[is_placed], places[is_placed]
    _settle_spellings(table, layout, [item])
    x = pd.DataFrame({"ranking": table.names(ranking), "name": table.names(item), "place": places})
    problem = f"{{}} appears twice in one {quoted(ranking)}"
    table.refuse(x.duplicated(["ranking", "name"]).to_numpy(), item, problem)
    counts = _read_counts(table, layout.counts)
    if counts is not None:
        firsts = pd.Series(counts).groupby(x["ranking"]).transform("first").to_numpy()
        problem = f"{{}} differs from an earlier count of the same {quoted(ranking)}"
        table.refuse(counts != firsts, str(layout.counts), problem)
    rest = "loses to those in it" if layout.unranked == "last" else "is not compared in it"
    table.notes.append(
        f"{counted(len(set(x['name'])), 'item')} in {quoted(item)}, ranked within each of "
        f"{counted(len(set(x['ranking'])), 'value')} of {quoted(ranking)}. The "
        f"{layout.best or 'lowest'} {quoted(place)} is best, and an item that a ranking leaves out "
        f"{rest}; see {argument('unranked')}."
    )
    details = {"id": _read_ids(table, layout.id), **x.to_dict("series")}
    details["place"] = pd.to_numeric(written, downcast="integer")
    details["count"] = None if counts is None else pd.to_numeric(counts, downcast="integer")
    votes = ParsedVotes(layout, x, places, None, counts, _located(table, details))
    return votes._replace(may_list_the_top=may_list_the_top(layout, x, counts))


def _located(table: Table, details: Mapping[str, Any]) -> pd.DataFrame:
    return table.locations().assign(**{k: v for k, v in details.items() if v is not None})


def _keep_results(table: Table, y: Numbers, sides: tuple[str, str]) -> Mask:
    """Drop the rows that say nothing of two items, and say which are left."""
    is_unplayed = np.isnan(y)
    is_mirror = ~is_unplayed & (table.text(sides[0]) == table.text(sides[1]))
    for where, reason in (
        (is_unplayed, "with no result"),
        (is_mirror, "of an item against itself"),
    ):
        if where.any():
            table.notes.append(f"Skipped {counted(where.sum(), 'row')} {reason}.")
    if (is_unplayed | is_mirror).all():
        raise table.error("no row has a result between two different items")
    table.keep(is_kept := ~(is_unplayed | is_mirror))
    return is_kept


def _names_by_frequency(table: Table, columns: Sequence[str]) -> list[str]:
    """The distinct names in these columns, the commonest first."""
    counts = Counter(name for column in columns for name in table.text(column) if name)
    return [name for name, _ in counts.most_common()]


def _settle_spellings(table: Table, layout: VoteColumns, columns: Sequence[str]) -> None:
    (_merge_alike if layout.merge_alike else _warn_of_lookalikes)(table, columns)


def _warn_of_lookalikes(table: Table, columns: Sequence[str]) -> None:
    if alike := lookalikes(_names_by_frequency(table, columns)):
        table.warnings.append(
            f"these look alike, but are kept apart: {listing(alike)}. "
            f"{argument('merge_alike', True)} joins them"
        )


def _note_teams(table: Table, sides: Sequence[str]) -> None:
    """Names such as Ash / Birch are teams, but each is rated as one item."""
    names = pd.unique(np.hstack([table.written(side).unique().to_numpy(object) for side in sides]))
    spellings: dict[frozenset[str], list[str]] = {}
    for name in filter(_BETWEEN_MEMBERS.search, names):
        spellings.setdefault(frozenset(_BETWEEN_MEMBERS.split(name)), []).append(name)
    members = Counter(member for team in spellings for member in team)
    if swapped := [name for team in spellings.values() if team[1:] for name in team]:
        table.warnings.append(
            f"these name the same members, but are kept apart: {listing(swapped)}. Write each team "
            "in one way; its members are not rated"
        )
    elif 2 * len(spellings) > len(names) and len(members) < len(spellings):
        table.notes.append("The names look like teams. Each is one item, and no member is rated.")


def _merge_alike(table: Table, columns: Sequence[str]) -> None:
    commonest: dict[str, str] = {}
    usual = {s: commonest.setdefault(likeness(s), s) for s in _names_by_frequency(table, columns)}
    for column in columns:
        table.cells[column] = of_text(usual.get(name) for name in table.text(column))
    if rarer := [spelling for spelling, name in usual.items() if spelling != name]:
        table.notes.append(f"Joined to a commoner spelling: {listing(rarer)}.")


def _read_counts(table: Table, column: str | None) -> Numbers | None:
    if not column:
        return None
    counts = table.numbers(column, f"; with {argument('count', '')}, each row is one vote")
    table.refuse(~(counts >= 0), column, "{} is not a count")
    table.notes.append(f"Each row stands for as many votes as {quoted(column)} says.")
    return counts


def _read_voters(table: Table, column: str | None) -> Texts | None:
    if not column:
        return None
    voters = table.text(column)
    table.notes.append(f"{counted(len(set(voters) - {''}), 'voter')} in {quoted(column)}.")
    if blanks := np.sum(voters == ""):
        table.notes.append(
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
    found = (find_covariate(table, name, sides) for name in layout.covariates)
    sources = list({covariate.name: covariate for covariate in found}.values())
    for name, columns in sources:
        if {*columns} & {*sides, layout.winner, *(layout.scores or layout.wins or ())}:
            raise table.error(f"{quoted(name)} holds the items or the outcome, not a covariate")
        if len(columns) == 2:
            table.notes.append(
                f"The covariate {quoted(name)} is (a - b)/(a + b) of {listing(columns)}."
            )
    values = pd.DataFrame({covariate.name: covariate.read(table) for covariate in sources})
    return (values if sources else None), sources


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
        table.notes.append(f"Only the overall board has the {rows} with no {quoted(column)}.")
    return categories


def _read_ids(table: Table, column: str | None, *, are_repeated: bool = False) -> Texts | None:
    if not column:
        return None
    ids = table.text(column)
    # Without an id, equal rows are just equal votes.
    if are_repeated or table.codes(column).max() + 1 == len(table):
        return ids
    rows = pd.DataFrame({name: table.codes(name) for name in table.columns})
    if copies := np.sum(rows.duplicated().to_numpy() & (ids != "")):
        table.warnings.append(
            f"found {counted(copies, 'exact copy', 'exact copies')} of an earlier row, with the "
            f"same {quoted(column)}. Each counts as a vote, so remove any that were exported twice"
        )
    return ids
