"""Which columns of a file of votes hold what."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pacpair._apps.tables._syntax import argument, arguments
from pacpair._apps.tables._table import Table
from pacpair._apps.tables._words import listing

_VOTERS = ["voter", "worker", "judge", "annotator", "rater", "user"]
_VOTERS += [f"{name}_id" for name in _VOTERS]
_USUAL = {"voter": _VOTERS, "counts": ["count"], "id": ["id", "question_id"]}
_CLUSTERS = ["prompt_id", "question_id", "prompt", "question", "instruction", "game_id", "match_id"]
_RANKINGS = {
    "ranking": ["race", "race_id", "ballot", "ballot_id", "ranking_id", "heat", "game", "game_id"],
    "item": ["item", "name", "player", "driver", "runner", "candidate", "team", "model"],
    "place": ["place", "position", "rank", "finish"],
}
_ONLY_FOR_PAIRS = ("first", "second", "winner", "scores", "wins", "voter", "neutral", "home")
_ONLY_FOR_PAIRS += ("cluster", "covariate", "venue")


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
        best: "lowest" or "highest", the end of `place` that wins.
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


_LAYOUTS = [
    VoteColumns("model_a", "model_b", "winner"),  # arena battles
    VoteColumns("left", "right", "winner"),  # evalica
    VoteColumns("left", "right", "label"),  # crowd-kit
    VoteColumns("home_team", "away_team", scores=("home_score", "away_score"), home=True),
    VoteColumns("HomeTeam", "AwayTeam", scores=("FTHG", "FTAG"), home=True),
    VoteColumns("first", "second", "winner"),
    VoteColumns("winner", "loser", "winner"),
]
# Further layouts are put together from the marks of two sides, and the usual words beside them.
_MARKS = [("a", "b"), ("1", "2"), ("home", "away"), ("left", "right"), ("first", "second")]
_MARKS += [("white", "black"), ("winner", "loser"), ("winning", "losing"), ("w", "l")]
_ITEMS = ("name", "team", "player", "model", "item", "option", "teamid", "id", "")
_OUTCOMES = ("winner", "result", "outcome", "ft", "score", "chance_first")
_WINS = ("winner_model", "wins", "votes", "winner")
_SCORES = ("score", "goals", "points", "pts")


def complete(table: Table, given: VoteColumns) -> VoteColumns:
    """The first known layout that `given` completes, with columns named as the table names them."""
    outcome = f"{argument('winner')}, {argument('scores')} or {argument('wins')}"
    if sum(map(bool, outcomes := (given.winner, given.scores, given.wins))) > 1:
        raise ValueError(f"give only one of {outcome}")
    if given.advantage and (given.neutral or given.home is False):
        other = argument("neutral") if given.neutral else argument("home", False)
        raise ValueError(f"{argument('venue')} and {other} contradict each other")
    stated = {
        role: value for role, value in _named(table, given)._asdict().items() if value is not None
    }
    if any(outcomes):
        stated = {"winner": None, "scores": None, "wins": None} | stated
    # Named sides play at home only if told to.
    if given.neutral or given.advantage or (given.first and given.second):
        stated.setdefault("home", bool(given.neutral or given.advantage))

    if given.ranking or given.item or given.place or given.best or given.unranked:
        return _of_rankings(table, given)

    is_bare = not table.has_header and len(table.columns) == 3
    known = [*_LAYOUTS, VoteColumns("1", "2", "3")] if is_bare else _LAYOUTS
    if layout := _first_fit(table, known, stated):
        return layout
    if not given.is_of_pairs and all(map(table.first_of, _RANKINGS.values())):
        return _of_rankings(table, given)
    if layout := _first_fit(table, _marked_layouts(table, given), stated):
        return layout
    sides = arguments("first", "second")
    needs = [] if given.first and given.second else [f"the items with {sides}"]
    needs += [] if any(outcomes) else [f"the outcome with {outcome}"]
    rankings = "" if given.is_of_pairs else f". For rankings, give {arguments(*_RANKINGS)}"
    raise table.error(
        f"the columns {listing(table.columns)} fit no known layout; name {', and '.join(needs)}"
        + rankings
    )


def _first_fit(
    table: Table, layouts: Iterable[VoteColumns], stated: dict[str, Any]
) -> VoteColumns | None:
    for known in layouts:
        layout = known._replace(**stated)
        needed = (layout.first, layout.second, *(layout.scores or layout.wins or [layout.winner]))
        if all(name and table.first_of([name]) for name in needed):
            return _with_usual_columns(table, _named(table, layout))
    return None


def _marked_layouts(table: Table, given: VoteColumns) -> Iterator[VoteColumns]:
    """Such as player_1, player_2, wins_1 and wins_2, or winner_name and loser_name."""

    def pairs(stems: Iterable[str], marks: tuple[str, str]) -> Iterator[tuple[str, str]]:
        for stem, form in itertools.product(stems, ("{0}_{1}", "{1}_{0}", "{0}{1}", "{1}{0}")):
            first, second = (table.first_of([form.format(stem, mark)]) for mark in marks)
            if first and second:
                yield first, second

    for marks in _MARKS:
        named = [(given.first, given.second)] if given.first and given.second else []
        for first, second in named or pairs(_ITEMS[:-1] if len(marks[0]) == 1 else _ITEMS, marks):
            sides = VoteColumns(first, second, home=True if marks[0] == "home" else None)
            if marks[0] in ("winner", "winning", "w"):
                if (first, second) in pairs(_ITEMS, marks):
                    yield sides._replace(winner=first)
                continue
            if named and (first, second) not in pairs(_ITEMS, marks):
                continue
            yield sides  # in case the outcome was given
            yield from (sides._replace(scores=pair) for pair in pairs(_SCORES, marks))
            if marks[0] == "home":
                yield sides._replace(scores=("HG", "AG"))
            yield from (sides._replace(wins=pair) for pair in pairs(_WINS, marks))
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
    named = {k: table.column(v) for k, v in layout.single_columns.items()}
    scores, wins = (
        pair and tuple(map(table.column, pair)) for pair in (layout.scores, layout.wins)
    )
    return layout._replace(**named, scores=scores, wins=wins)


def usual_sides(table: Table) -> tuple[str, str] | None:
    """The two columns that some known layout takes for the items' names."""
    found = ([table.first_of([side]) for side in layout.sides] for layout in _LAYOUTS)
    return next(((first, second) for first, second in found if first and second), None)
