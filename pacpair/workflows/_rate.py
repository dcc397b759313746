"""`rate`: from votes or match results to a leaderboard."""

import math
from collections.abc import Sequence
from numbers import Real

from pacpair._apps.tables import PathLike, VoteColumns, argument, read_votes
from pacpair.workflows._arguments import (
    Names,
    OnProgress,
    Values,
    read_integer,
    read_name,
    read_names,
    read_nu,
    read_pair,
    require,
)
from pacpair.workflows._job import Job
from pacpair.workflows._results import RateResult
from pacpair.workflows._source import Data, Source
from pacpair.workflows._table_arguments import read_dialect, read_spellings


def rate(
    data: Data,
    *,
    out: PathLike | None = None,
    bom: bool = False,
    first: str | None = None,
    second: str | None = None,
    winner: str | None = None,
    scores: Sequence[str] | None = None,
    wins: Sequence[str] | None = None,
    first_wins: Values = (),
    second_wins: Values = (),
    tie: Values = (),
    skip: Values = (),
    voter: str | None = None,
    count: str | None = None,
    id: str | None = None,
    merge_alike: bool = False,
    home: bool | None = None,
    neutral: str | None = None,
    venue: str | None = None,
    ranking: str | None = None,
    item: str | None = None,
    place: str | None = None,
    best: str | None = None,
    unranked: str | None = None,
    cluster: str | None = None,
    covariate: Names = (),
    time: str | None = None,
    dates: str | None = None,
    half_life: float | str = "auto",
    by: str | None = None,
    min_votes: int = 0,
    hide_provisional: bool = False,
    repair: bool = False,
    elo: bool = False,
    penalty: float | str = "auto",
    nu: float | str = "auto",
    seed: int = 0,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: Names = (),
    on_progress: OnProgress | None = None,
) -> RateResult:
    """Rate named items from votes, match results or rankings, as `pacpair rate` does.

    The usual layouts, such as `model_a`, `model_b` and `winner`, need no arguments.

    Args:
        data, out, bom: as in `fit`.
        first, second: the columns of the two items' names.
        winner: the column of the outcome: a side, a tie, the winner's name, a score such as 2-1,
            or the chance that the first wins.
        scores: or two columns of scores, of which the higher wins.
        wins: or two columns that count the votes for each item.
        first_wins, second_wins, tie, skip: the values of `winner` for each outcome, and for none.
        voter: the column of who voted; by default such as voter, worker or judge. The board is
            then that of the population of voters. With "", every vote counts alike.
        count: the column of how many times each vote was cast; by default count. With "", once.
        id: the column that names each vote; by default id or question_id.
        merge_alike: join names that differ only in case, spaces or punctuation.
        home: learn an advantage for the first item. By default, for home and away columns, and
            wherever the votes clearly show one.
        neutral: a column that is true where there is no such advantage.
        venue: or a column of H, A and N: the first item was at home, away or on neutral ground.
        ranking, item, place: for races or ballots, the columns of each row's ranking, of its item,
            and of that item's place.
        best: "lowest" or "highest", the end of `place` that wins. For places it is the lowest.
        unranked: "last" if an item that a ranking leaves out lost to those in it, as on a ballot
            of the top few; "absent" if it took no part. By default absent, or a message asks.
        cluster: the column that dependent votes share; by default a prompt or a question. With "",
            none.
        covariate: columns of numbers that favour the first item. Or, for a pair such as
            length_left and length_right, their common name.
        time: the column of dates or numbers, for current form.
        dates: "day-first" or "month-first", if a message asks.
        by: the column of categories, each of which also gets a board of its own.
        min_votes: an item with fewer is provisional: it is listed last, without a rank.
        hide_provisional: leave those items out of the tables. Their votes still count.
        elo: give ratings on the Elo scale, not as log-odds.
        half_life, repair, penalty, nu: as in `Leaderboard`.
        seed: it is recorded, but changes nothing.
        header, separator, decimal, encoding, sheet, on_progress: as in `fit`.
    """
    require(home in (None, True, False), "home", "True, False or None", home)
    columns = VoteColumns(
        first=read_name("first", first),
        second=read_name("second", second),
        winner=read_name("winner", winner),
        scores=read_pair("scores", read_names("scores", scores)),
        wins=read_pair("wins", read_names("wins", wins)),
        advantage=read_name("venue", venue),
        voter=read_name("voter", voter),
        counts=read_name("count", count),
        id=read_name("id", id),
        neutral=read_name("neutral", neutral),
        home=None if home is None else bool(home),
        merge_alike=bool(merge_alike),
        cluster=read_name("cluster", cluster),
        time=read_name("time", time),
        by=read_name("by", by),
        covariates=tuple(read_names("covariate", covariate)),
        ranking=read_name("ranking", ranking),
        item=read_name("item", item),
        place=read_name("place", place),
        best=best,
        unranked=unranked,
    )
    for name, value, choices in (
        ("dates", dates, ("day-first", "month-first")),
        ("best", best, ("lowest", "highest")),
        ("unranked", unranked, ("last", "absent")),
    ):
        require(value in (None, *choices), name, " or ".join(map(repr, choices)), value)
    is_valid = _is_auto(penalty) or (isinstance(penalty, Real) and 0 <= float(penalty) < math.inf)
    require(is_valid, "penalty", "'auto' or a finite number from 0", penalty)
    is_valid = _is_auto(half_life) or (isinstance(half_life, Real) and float(half_life) > 0)
    require(is_valid, "half_life", "'auto' or a positive number", half_life)
    min_votes = read_integer("min_votes", min_votes, 0, 10**12)
    for name, is_given, needed, is_there in (
        ("half_life", not _is_auto(half_life), "time", time),
        ("dates", dates, "time", time),
        ("hide_provisional", hide_provisional, "min_votes", min_votes),
    ):
        if is_given and not is_there:
            raise ValueError(f"{argument(name)} needs {argument(needed)}")
    spellings, nu = read_spellings(first_wins, second_wins, tie, skip), read_nu(nu)
    source = Source(data, read_dialect(header, separator, decimal, encoding, sheet))
    job = Job("rate", RateResult, source, seed=seed, out=out, bom=bom, on_progress=on_progress)
    votes = job.read(lambda table: read_votes(table, columns, spellings, dates))
    if repair and votes.voters is None:
        raise ValueError(f"{argument('repair')} needs a column of voters; see {argument('voter')}")
    # Only now, so that bad input is refused without the wait for scikit-learn and Matplotlib.
    from pacpair.workflows._rating import Listing, rate_votes

    settings = {"nu": nu, "penalty": penalty, "half_life": half_life, "repair": bool(repair)}
    return rate_votes(job, votes, settings, Listing(bool(elo), min_votes, bool(hide_provisional)))


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
