"""`rate`: from votes, match results or rankings to a leaderboard.

The packages that take long to import load on first use, so bad input is refused at once.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri, stdtr

from pacpair import estimators
from pacpair._apps import report
from pacpair._apps._output import PathLike, sha256
from pacpair._apps.ratings import (
    LARGEST_COVARIANCE,
    UnsettledPositionError,
    find_outsized,
    is_crowd,
)
from pacpair._apps.report import Judge, RateReading, RateSummary
from pacpair._apps.tables import (
    Numbers,
    ParsedVotes,
    VoteColumns,
    argument,
    counted,
    listing,
    quoted,
    read_votes,
)
from pacpair.io import ratings_json
from pacpair.workflows._arguments import (
    Names,
    OnProgress,
    Values,
    is_auto,
    read_best,
    read_choice,
    read_dialect,
    read_integer,
    read_name,
    read_names,
    read_nu,
    read_pair,
    read_spellings,
    require,
)
from pacpair.workflows._job import Job, ModelResult, as_json, records
from pacpair.workflows._source import Data, Source

_ELO_BASE = 1000
_NEXT_PAIRS, _COMPARED = 20, 10
_WARNED_CATEGORIES = 3  # for each kind of trouble
_ONE_SIDED = 0.95  # of an item's votes
_RISING, _SCATTERED = 0.05, 0.001  # the levels of the two tests of ratings against mentions
_CLOSE = 0.55  # their correlation, at which the first test passes for ten items
_MOST_ROWS = 10**7  # of ballots, once their unranked items are added


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RateResult(ModelResult[RateSummary]):
    """What `rate` returns.

    Attributes:
        ratings: `name`, `rating`, `lower`, `upper`, `votes`, `rank`, `best_rank`, `worst_rank`,
            `group` and `provisional`, best first. Items of different groups never met.
        summary: the `result` in a sentence, the `warnings`, what was `read`, the numbers of
            `items`, `votes`, `voters` and `clusters`, the `scale`, whether it was `repaired`, and
            the `Leaderboard`'s `advantage`, `effects`, `half_life`, `cycles`, `blocs`, `nu`,
            `penalty` and `validation`. Each of the `judges` has its `share` of the votes, its own
            `leaders`, and its `agreement` with the `compared` votes of the others.
        suspect_voters: each `voter`'s `suspicion`, `weight`, `votes`, and the share in which they
            `chose_first`, most suspect first; None if there are no voters.
        ratings_by_category: given `by`, each `category` and its own ratings.
        ratings_over_time: given `time`, the `rating` of each `name` at each past `time`.
        next_pairs: the 20 votes that would best settle the open ranks; None past 2,000 items.
    """

    ratings: pd.DataFrame
    suspect_voters: pd.DataFrame | None
    ratings_by_category: pd.DataFrame | None = None
    ratings_over_time: pd.DataFrame | None = None
    next_pairs: pd.DataFrame | None = None

    _TABLES = (
        "ratings",
        "suspects",
        "suspect_voters",
        "ratings_by_category",
        "ratings_over_time",
        "next_pairs",
    )


class _Settings(NamedTuple):
    """The arguments of `Leaderboard`."""

    nu: float | str
    penalty: float | str
    half_life: float | str
    repair: bool


class _Display(NamedTuple):
    """How ratings are shown."""

    elo: bool
    min_votes: int
    hide_provisional: bool

    @property
    def unit(self) -> float:
        return estimators.ELO_POINTS if self.elo else 1.0

    def table(self, board: estimators.Leaderboard) -> pd.DataFrame:
        """Best first, and then the provisional items, which have no rank."""
        table = (board.elo_ratings(base=_ELO_BASE) if self.elo else board.ratings_).round(6)
        is_provisional = table["votes"] < self.min_votes
        ranks = board.ranks(table.loc[~is_provisional].index).drop(columns="group").astype("Int64")
        table = table.join(ranks).assign(group=board.ranks()["group"], provisional=is_provisional)
        table = table.sort_values("provisional", kind="stable").reset_index()
        return table.loc[~table["provisional"]] if self.hide_provisional else table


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
        scores: or two columns of scores, of which the higher wins unless `best` says otherwise.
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
            and of that item's place. Rankings take no voter, cluster, covariate or advantage.
        best: "lowest" or "highest", the end of `place` or of `scores` that wins. For places it is
            the lowest.
        unranked: "last" if an item that a ranking leaves out lost to those in it, as on a ballot
            of the top few; "absent" if it took no part. By default absent, or a message asks.
        cluster: the column that dependent votes share; by default a prompt or a question. With "",
            none.
        covariate: columns of numbers that favour the first item. Or, for a pair such as
            length_left and length_right, their common name: (left - right)/(left + right).
        time: the column of dates or numbers, for current form.
        dates: "day-first" or "month-first", if a message asks.
        by: the column of categories, each of which also gets a board of its own.
        min_votes: an item with fewer is provisional: it is listed last, without a rank.
        hide_provisional: leave those items out of the tables. Their votes still count.
        elo: give ratings on the Elo scale, not as log-odds.
        half_life, repair, penalty, nu: as in `Leaderboard`.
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
        best=read_best(best),
        unranked=read_choice("unranked", unranked, "last", "absent"),
    )
    dates = read_choice("dates", dates, "day-first", "month-first")
    is_valid = is_auto(penalty) or (isinstance(penalty, Real) and 0 <= float(penalty) < math.inf)
    require(is_valid, "penalty", "'auto' or a finite number from 0", penalty)
    is_valid = is_auto(half_life) or (isinstance(half_life, Real) and float(half_life) > 0)
    require(is_valid, "half_life", "'auto' or a positive number", half_life)
    min_votes = read_integer("min_votes", min_votes, 0, 10**12)
    for name, is_given, needed, is_there in (
        ("half_life", not is_auto(half_life), "time", time),
        ("dates", dates, "time", time),
        ("hide_provisional", hide_provisional, "min_votes", min_votes),
    ):
        if is_given and not is_there:
            raise ValueError(f"{argument(name)} needs {argument(needed)}")
    settings = _Settings(read_nu(nu), penalty, half_life, bool(repair))
    display = _Display(bool(elo), min_votes, bool(hide_provisional))
    spellings = read_spellings(first_wins, second_wins, tie, skip)
    source = Source(data, read_dialect(header, separator, decimal, encoding, sheet))
    job = Job(RateResult, source, out=out, bom=bom, on_progress=on_progress)

    votes = job.read(lambda table: read_votes(table, columns, spellings, dates))
    if repair and votes.voters is None:
        raise ValueError(f"{argument('repair')} needs a column of voters; see {argument('voter')}")
    votes = _with_voters_named(votes)
    total = counted(_total(votes), "ranking" if votes.layout.ranking else "vote")
    with job.training(f"rating {total}"):
        board = _fit_board(votes, settings)
        if votes.may_list_the_top:
            _require_one_reading(board, votes, settings)
    if (most := max(board.ratings_["votes"])) < min_votes:
        raise ValueError(f"{argument('min_votes')} leaves no item: none has over {most:,g} votes")
    return job.finish(_report(job, board, votes, settings, display))


def _report(
    job: Job,
    board: estimators.Leaderboard,
    votes: ParsedVotes,
    settings: _Settings,
    display: _Display,
) -> RateResult:
    layout, model_json = votes.layout, _model_json(board, votes)
    has_advantage = bool(layout.home or board.advantage_)
    if has_advantage and not layout.home:  # what follows must use the term that the fit found
        votes = votes._replace(layout=layout._replace(home=True), x=votes.x.assign(advantage=1.0))
    categories, settings = None, settings._replace(half_life=board.half_life_)
    if votes.categories is not None:
        with job.training("rating each category"):
            categories = _by_category(votes, settings, display)
    judges = _judges_alone(board, votes, settings)

    job.stage("writing the report")
    ratings, items = display.table(board), len(board.ratings_)
    roles = layout._asdict()
    roles["count"], roles["venue"] = roles.pop("counts"), roles.pop("advantage")
    summary = RateSummary(
        **job.header("rate", seed=None),
        read=cast(RateReading, {**job.reading, **roles}),
        items=items,
        votes=_total(votes),
        scale="Elo" if display.elo else "log-odds",
        advantage=board.advantage_ * display.unit if has_advantage else None,
        effects=records((board.effects_ * display.unit).reset_index()),
        half_life=board.half_life_,
        blocs=records(_blocs(board, display)) if board.repair else [],
        repaired=board.repair,
        voters=None if votes.voters is None else len(board.voter_weights_),
        clusters=None if votes.clusters is None else len(np.unique(votes.clusters)),
        judges=[judge for judge, _ in judges],
        cycles=cast(list[list[str]], board.cycles_),
        nu=board.nu_,
        penalty=board.penalty_,
        validation=records(pd.DataFrame(board.validation_)),
        model_sha256=sha256(model_json),
    )
    summary["result"] = report.rate_result(summary, ratings, _one_sided(votes))

    rows = votes.rows
    if not layout.ranking:
        chances = board.predict_proba(votes.x, covariates=votes.covariates)[:, 1]
        rows = rows.assign(chance_of_first=chances.round(6))
    tables = report.Board(
        ratings=ratings,
        suspects=job.source.by_suspicion(rows.assign(suspicion=board.suspicion_[: len(rows)])),
        suspect_voters=None if votes.voters is None else _voters(board, votes),
        ratings_by_category=categories,
        ratings_over_time=None if votes.times is None else _over_time(board, ratings, display),
        next_pairs=board.next_pairs(_NEXT_PAIRS).round(6) if items <= LARGEST_COVARIANCE else None,
        expected_scores=_expected_scores(board, ratings),
        judges={judge["voter"]: display.table(alone) for judge, alone in judges},
    )
    return RateResult(
        summary=as_json(summary),
        report=report.rate_report(summary, tables),
        **{name: getattr(tables, name) for name in RateResult._TABLES},
        _model_json=model_json,
        _inputs=job.source.inputs,
        _bom=job.bom,
    )


def _model_json(board: estimators.Leaderboard, votes: ParsedVotes) -> str:
    layout = votes.layout
    # An advantage that nobody asked for may be the file's order, so `predict` must be told of it.
    is_unasked = board.advantage_ and not layout.home
    home = None if layout.advantage or is_unasked else bool(layout.home)
    saved = VoteColumns("first", "second") if layout.ranking else layout
    saved = saved._replace(home=home, merge_alike=layout.merge_alike)
    return ratings_json(board, saved, votes.sources)


def _total(votes: ParsedVotes) -> float:
    """Of votes, or of rankings."""
    rows = ~votes.x["ranking"].duplicated().to_numpy() if votes.layout.ranking else slice(None)
    return len(votes.y[rows]) if votes.counts is None else float(votes.counts[rows].sum())


# Fitting a board, with what the file left unsaid filled in


def _fit_board(votes: ParsedVotes, settings: _Settings) -> estimators.Leaderboard:
    votes = _with_unranked(votes)
    board = estimators.Leaderboard(**settings._asdict())
    if votes.layout.ranking:
        return board.fit_rankings(votes.x, sample_weight=votes.counts, time=votes.times)
    x = votes.x.drop(columns="advantage") if _may_have_position(votes) else votes.x
    try:
        return board.fit(
            x,
            votes.y,
            votes.voters,
            sample_weight=votes.counts,
            time=votes.times,
            cluster=votes.clusters,
            covariates=votes.covariates,
        )
    except UnsettledPositionError:
        raise ValueError(
            "one side wins nearly every vote, and the board depends on why. If that side has an "
            f"advantage, give {argument('home', True)}; if the winner was mostly written there, "
            f"{argument('home', False)}"
        ) from None


def _may_have_position(votes: ParsedVotes) -> bool:
    """Whether nobody has said if being first matters. The order of a tally is only a listing."""
    layout = votes.layout
    is_tally = layout.wins and votes.counts is not None
    return not (layout.ranking or is_tally or layout.winner in layout.sides) and layout.home is None


def _one_sided(votes: ParsedVotes) -> set[str]:
    """The items whose rating may hold an advantage of position, since they hardly change sides."""
    if not _may_have_position(votes) or len({*np.sign(votes.y - 0.5)} - {0}) < 2:
        return set()
    codes, names = pd.factorize(votes.x[["first", "second"]].to_numpy().ravel())
    sides = [np.bincount(codes[k::2], votes.counts, len(names)) for k in (0, 1)]
    return set(names[np.max(sides, axis=0) >= _ONE_SIDED * np.sum(sides, axis=0)])


def _with_voters_named(votes: ParsedVotes) -> ParsedVotes:
    """Rows with no voter each get their own. As one voter, they could pass for a judge.

    Nor may they be the crowd that makes a judge of someone else. They are then pooled with the
    busiest voter's rows, which leaves every vote its weight.
    """
    if votes.voters is None or not (is_blank := votes.voters == "").any():
        return votes
    voters = votes.voters.copy()
    voters[is_blank] = [f"(unnamed {number})" for number in range(1, is_blank.sum() + 1)]
    codes, names = pd.factorize(voters, sort=True)
    totals = np.bincount(codes, votes.counts).astype(float)
    is_named = np.bincount(codes, is_blank) == 0
    is_outsized, items = find_outsized(totals), len({*votes.x["first"], *votes.x["second"]})
    if (is_outsized & is_named).any() and not is_crowd(totals[is_named & ~is_outsized], items):
        voters[is_blank] = names[np.argmax(totals * is_named)]
    return votes._replace(voters=voters)


def _with_unranked(votes: ParsedVotes) -> ParsedVotes:
    """Under `unranked="last"`, with a row at the end for each item that a ranking leaves out."""
    if votes.layout.unranked != "last":
        return votes
    rankings, (items, names) = pd.factorize(votes.x["ranking"])[0], pd.factorize(votes.x["name"])
    examples = np.unique(rankings, return_index=True)[1]
    if (size := len(examples) * len(names)) > _MOST_ROWS:
        raise ValueError(f"with the unranked, there are {size:,} rows, past {_MOST_ROWS:,}")
    is_listed = np.zeros((len(examples), len(names)), bool)
    is_listed[rankings, items] = True
    lacking, left_out = np.nonzero(~is_listed)
    full = votes.take(np.append(np.arange(len(items)), examples[lacking]))
    places = np.append(votes.y, np.full(len(lacking), np.inf))
    x = full.x.assign(name=names[np.append(items, left_out)], place=places)
    return full._replace(x=x, y=places)


def _require_one_reading(
    board: estimators.Leaderboard, votes: ParsedVotes, settings: _Settings
) -> None:
    """Stop if these may be ballots of the top few, whose ratings this board's intervals miss."""
    ratings = board.ratings_
    errors = (ratings["upper"] - ratings["rating"]) / ndtri(0.975)
    if not _may_rise_with_mentions(*np.array([ratings["rating"], errors, ratings["votes"]])):
        return
    if len(ratings) * len(set(votes.x["ranking"])) <= _MOST_ROWS:
        as_ballots = votes._replace(layout=votes.layout._replace(unranked="last"))
        with warnings.catch_warnings(action="ignore"):
            other = _fit_board(as_ballots, settings)
        gaps = abs(other.ratings_["rating"] - ratings["rating"]) / errors
        if gaps.to_numpy().max() <= ndtri(1 - 0.025 / len(ratings)):
            return
    raise ValueError(
        "the rankings leave items out, and the board depends on why. For ballots of the top few, "
        f"give {argument('unranked', 'last')}; if those items took no part, "
        f"{argument('unranked', 'absent')}"
    )


def _may_rise_with_mentions(ratings: Numbers, errors: Numbers, mentions: Numbers) -> bool:
    """On ballots of the top few, an item is listed as often as it is liked.

    Their order can say too little to show that, as with 3 of 100 items. So it is ruled out only if
    the ratings do not clearly rise with the mentions, and clearly stray from every line that does.
    """
    is_rated = (mentions > 0) & (errors > 0) & np.isfinite(errors)
    if (freedom := is_rated.sum() - 2) < 1:
        return True
    weights = errors[is_rated] ** -2
    x, y = (
        v - np.average(v, weights=weights) for v in (np.log(mentions[is_rated]), ratings[is_rated])
    )
    spread = weights @ x**2 + 1e-12
    slope = max(weights @ (x * y) / spread, 0)
    misfit = weights @ (y - slope * x) ** 2
    # Among a handful of items, even a close rise is not significant.
    if chdtrc(freedom, misfit) >= _SCATTERED or misfit < (1 - _CLOSE**2) * (weights @ y**2):
        return True
    return bool(stdtr(freedom, -slope * np.sqrt(spread * freedom / misfit)) < _RISING)


# The boards of categories and of judges


def _by_category(votes: ParsedVotes, settings: _Settings, display: _Display) -> pd.DataFrame:
    """Each category's board comes from its own rows alone."""
    tables: dict[str, pd.DataFrame] = {}
    doubts: dict[str, dict[str, list[str]]] = {}  # the warnings, by trouble and then by category
    members = cast(dict[str, np.ndarray], pd.Series(votes.y).groupby(votes.categories).indices)
    for category in sorted(filter(None, members), key=_words_then_numbers):
        part = votes.take(members[category])
        if part.clusters is not None and np.ptp(part.clusters) == 0:
            part = part._replace(clusters=None)  # the board is then about that one cluster
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                board = _fit_board(part, settings)
                tables[category], trouble = display.table(board), _worst_trouble(board)
            except ValueError as error:  # all its counts are 0, or no ranking has two items
                warnings.warn(f"there is no board, because {error}", stacklevel=1)
                trouble = "no board"
        if caught:
            doubts.setdefault(trouble, {})[category] = [str(each.message) for each in caught]
    for trouble, by_category in doubts.items():
        for category in [*by_category][:_WARNED_CATEGORIES]:
            for message in by_category[category]:
                warnings.warn(f"in {quoted(category)}, {message}", stacklevel=1)
        if others := [*by_category][_WARNED_CATEGORIES:]:
            more = counted(len(others), "more category has", "more categories have")
            warnings.warn(f"{more} {trouble}: {listing(others)}", stacklevel=1)
    if not tables:
        raise ValueError(f"no category of {argument('by')} compares two items")
    return pd.concat(tables, names=["category"]).reset_index("category").reset_index(drop=True)


def _worst_trouble(board: estimators.Leaderboard) -> str:
    """Of a board that warned. Many small categories must not crowd out one that has no order."""
    if max(board.ranks()["group"]) > 1:
        return "groups that never met"
    return "results that no ratings fit" if board.cycles_ else "other warnings"


def _words_then_numbers(name: str) -> tuple[int, str]:
    """A key that sorts 2 before 10."""
    return len(name) if name.isdigit() else 0, name


def _judges_alone(
    board: estimators.Leaderboard, votes: ParsedVotes, settings: _Settings
) -> list[tuple[Judge, estimators.Leaderboard]]:
    """Each judge, with a board of its own beside the one in which it counts as a single voter."""
    if votes.voters is None:
        return []
    counts = np.ones(len(votes.y)) if votes.counts is None else votes.counts
    codes, names = pd.factorize(votes.voters, sort=True)
    totals = np.bincount(codes, counts)
    is_judge = find_outsized(totals) & (board.voter_weights_.loc[names].to_numpy() < 1)
    found = []
    for code in np.flatnonzero(is_judge):
        own_votes = votes.take(np.flatnonzero(codes == code))._replace(voters=None)
        with warnings.catch_warnings(action="ignore"):  # the main board gives those that matter
            alone = _fit_board(own_votes, settings._replace(repair=False))
        agreement, compared = _agreement(votes, counts * (codes == code), counts * ~is_judge[codes])
        judge = Judge(
            voter=str(names[code]),
            share=totals[code] / totals.sum(),
            leaders=list(alone.ranks().query("rank == 1").index),
            agreement=agreement,
            compared=compared,
        )
        found.append((judge, alone))
    return found


def _agreement(votes: ParsedVotes, own: Numbers, others: Numbers) -> tuple[float | None, float]:
    """How often a decided vote of the others meets the judge's on the same pair, and of how many.

    `own` and `others` are each row's count of such votes. Only votes of the same cluster are
    matched, if the judge and the others share any.
    """
    sides = pd.factorize(votes.x[["first", "second"]].to_numpy().ravel())[0].reshape(-1, 2)
    scores = np.where(sides[:, 0] < sides[:, 1], votes.y, 1 - votes.y)
    is_won, is_decided = scores > 0.5, scores != 0.5
    pairs = [sides.min(axis=1), sides.max(axis=1)]
    for keys in ([] if votes.clusters is None else [[*pairs, votes.clusters]]) + [pairs]:
        verdicts = pd.DataFrame({"won": own * is_won, "decided": own * is_decided})
        won, decided = verdicts.groupby(keys).transform("sum").to_numpy().T
        if (matched := others * is_decided * (decided > 0)).any():
            agreeing = np.where(is_won, won, decided - won) / np.where(decided > 0, decided, 1)
            return float(np.average(agreeing, weights=matched)), float(matched.sum())
    return None, 0.0


# The other tables


def _blocs(board: estimators.Leaderboard, display: _Display) -> pd.DataFrame:
    blocs = board.blocs_
    return blocs.assign(shift=blocs["shift"] * display.unit)


def _voters(board: estimators.Leaderboard, votes: ParsedVotes) -> pd.DataFrame:
    table = board.voter_suspicion_.to_frame().assign(weight=board.voter_weights_)
    counts = np.ones(len(votes.y), int) if votes.counts is None else votes.counts
    table["votes"] = pd.Series(counts).groupby(votes.voters).sum()
    table["chose_first"] = pd.Series(counts * votes.y).groupby(votes.voters).sum() / table["votes"]
    return table.round(6).reset_index()


def _over_time(
    board: estimators.Leaderboard, ratings: pd.DataFrame, display: _Display
) -> pd.DataFrame:
    wide = board.timeline_[ratings["name"]] * display.unit + (_ELO_BASE if display.elo else 0)
    return pd.DataFrame({"rating": wide.round(6).stack().dropna()}).reset_index()


def _expected_scores(board: estimators.Leaderboard, ratings: pd.DataFrame) -> pd.DataFrame:
    """Of the largest group's leaders against each other; NaN where no ratings fit the votes."""
    ranked = ratings.loc[~ratings["provisional"]]
    names = ranked["name"][ranked["group"] == ranked["group"].min()].tolist()[:_COMPARED]
    pairs = [(a, b) for a in names for b in names]
    is_unfit = [a != b and any(a in c and b in c for c in board.cycles_) for a, b in pairs]
    scores = np.where(is_unfit, np.nan, board.predict_proba(pairs)[:, 1])
    return pd.DataFrame(scores.reshape(len(names), -1), pd.Index(names), pd.Index(names))
