"""The work of `rate` after reading: fit the leaderboards, and report."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from pacpair._apps.ratings import LARGEST_COVARIANCE, decay, implied_pairs
from pacpair._apps.report import Board, rate_report, rate_result
from pacpair._apps.tables import Numbers, ParsedVotes, VoteColumns, argument, counted, quoted
from pacpair.estimators import ELO_POINTS, Leaderboard
from pacpair.io import ratings_json
from pacpair.workflows._board import (
    fit_board,
    one_sided,
    require_one_reading,
    with_unranked,
    with_voters_named,
)
from pacpair.workflows._job import Job
from pacpair.workflows._judges import judges_alone
from pacpair.workflows._results import RateResult

_ELO_BASE = 1000
_NEXT_PAIRS, _COMPARED, _BINS = 20, 10, 10
_WARNED_CATEGORIES = 3  # for each kind of warning


class Listing(NamedTuple):
    """How ratings are shown."""

    elo: bool
    min_votes: int
    hide_provisional: bool

    @property
    def unit(self) -> float:
        return ELO_POINTS if self.elo else 1.0

    def table(self, board: Leaderboard) -> pd.DataFrame:
        """Best first, and then the provisional items, which have no rank."""
        table = (board.elo_ratings(base=_ELO_BASE) if self.elo else board.ratings_).round(6)
        is_provisional = table["votes"] < self.min_votes
        ranks = board.ranks(table.loc[~is_provisional].index).drop(columns="group").astype("Int64")
        table = table.join(ranks).assign(group=board.ranks()["group"], provisional=is_provisional)
        table = table.sort_values("provisional", kind="stable").reset_index()
        return table.loc[~table["provisional"]] if self.hide_provisional else table


def rate_votes(
    job: Job[RateResult], votes: ParsedVotes, settings: Mapping[str, Any], listing: Listing
) -> RateResult:
    layout, total, votes = votes.layout, _total(votes), with_voters_named(votes)
    with job.training(f"rating {counted(total, 'ranking' if layout.ranking else 'vote')}"):
        board = fit_board(votes, settings)
        if votes.may_list_the_top:
            require_one_reading(board, votes, settings)
    if (most := max(board.ratings_["votes"])) < listing.min_votes:
        raise ValueError(f"{argument('min_votes')} leaves no item: none has over {most:,g} votes")
    has_advantage = bool(layout.home or board.advantage_)
    if has_advantage and not layout.home:  # what follows must use the term that the fit found
        votes = votes._replace(layout=layout._replace(home=True), x=votes.x.assign(advantage=1.0))
    categories, settings = None, {**settings, "half_life": board.half_life_}
    if votes.categories is not None:
        with job.training("rating each category"):
            categories = _by_category(votes, settings, listing)
    judges = judges_alone(
        votes, board.voter_weights_, lambda part: fit_board(part, {**settings, "repair": False})
    )

    job.stage("writing the report")
    ratings, items = listing.table(board), len(board.ratings_)
    effects = board.effects_ * listing.unit
    read = layout._asdict()
    read["count"] = read.pop("counts")
    read["venue"] = read.pop("advantage")
    job.summary["read"] |= read
    job.summary |= {
        "items": items,
        "votes": total,
        "scale": "Elo" if listing.elo else "log-odds",
        "advantage": board.advantage_ * listing.unit if has_advantage else None,
        "effects": effects.reset_index().to_dict("records"),
        "half_life": board.half_life_,
        "blocs": _blocs(board, listing) if board.repair else [],
        "repaired": board.repair,
        "voters": None if votes.voters is None else len(board.voter_weights_),
        "clusters": None if votes.clusters is None else len(np.unique(votes.clusters)),
        "judges": [entry for entry, _ in judges],
        "cycles": board.cycles_,
    }
    job.summary["result"] = rate_result(job.summary, ratings, one_sided(votes))
    job.record_choice(board)
    rows = votes.rows
    if not layout.ranking:
        chances = board.predict_proba(votes.x, covariates=votes.covariates)[:, 1]
        rows = rows.assign(chance_of_first=chances.round(6))
    tables: dict[str, Any] = {
        "ratings": ratings,
        "suspects": job.by_suspicion(rows, board.suspicion_[: len(rows)]),
        "suspect_voters": None if votes.voters is None else _voters(board, votes),
        "ratings_by_category": categories,
        "ratings_over_time": None if votes.times is None else _over_time(board, ratings, listing),
        "next_pairs": None,
    }
    if items <= LARGEST_COVARIANCE:
        tables["next_pairs"] = board.next_pairs(_NEXT_PAIRS).round(6)
    shown = Board(
        **tables,
        **_head_to_head(board, ratings),
        calibration=_calibration(board, votes),
        judges={entry["voter"]: listing.table(alone) for entry, alone in judges},
    )
    saved = VoteColumns("first", "second") if layout.ranking else layout
    # An advantage that nobody asked for may be the file's order, so `predict` must be told of it.
    home = None if layout.advantage or has_advantage != bool(layout.home) else has_advantage
    saved = saved._replace(home=home, merge_alike=layout.merge_alike)
    model = ratings_json(board, saved, votes.sources)
    return job.finish(model, report=rate_report(job.summary, shown), **tables)


def _blocs(board: Leaderboard, listing: Listing) -> list[Any]:
    blocs = board.blocs_
    return blocs.assign(shift=blocs["shift"] * listing.unit).to_dict("records")


def _total(votes: ParsedVotes) -> float:
    """Of votes, or of rankings."""
    rows = ~votes.x["ranking"].duplicated().to_numpy() if votes.layout.ranking else slice(None)
    return len(votes.y[rows]) if votes.counts is None else float(votes.counts[rows].sum())


def _by_category(votes: ParsedVotes, settings: Mapping[str, Any], listing: Listing) -> pd.DataFrame:
    """Each category's board comes from its own rows alone."""
    tables, doubts = {}, {}
    members: dict[Any, Any] = pd.Series(votes.y).groupby(votes.categories).indices
    for category in sorted(filter(None, members), key=_words_then_numbers):
        part = votes.take(members[category])
        if part.clusters is not None and np.ptp(part.clusters) == 0:
            part = part._replace(clusters=None)  # the board is then about that one cluster
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                tables[category] = listing.table(fit_board(part, settings))
            except ValueError as error:  # all its counts are 0, or no ranking has two items
                warnings.warn(f"there is no board, because {error}", stacklevel=1)
        for message in (str(warning.message) for warning in caught):
            kind = tuple(message.split()[:3])  # warnings of one kind open with the same words
            doubts.setdefault(kind, []).append(f"in {quoted(category)}, {message}")
    for messages in doubts.values():
        if more := len(messages[_WARNED_CATEGORIES:]):
            messages[_WARNED_CATEGORIES - 1] += f" (and {counted(more, 'more warning')} like it)"
        for message in messages[:_WARNED_CATEGORIES]:
            warnings.warn(message, stacklevel=1)
    if not tables:
        raise ValueError(f"no category of {argument('by')} compares two items")
    return pd.concat(tables, names=["category"]).reset_index("category").reset_index(drop=True)


def _words_then_numbers(name: str) -> tuple[int, str]:
    """A key that sorts 2 before 10."""
    return len(name) if name.isdigit() else 0, name


def _voters(board: Leaderboard, votes: ParsedVotes) -> pd.DataFrame:
    table = board.voter_suspicion_.to_frame().assign(weight=board.voter_weights_)
    counts = np.ones(len(votes.y), int) if votes.counts is None else votes.counts
    table["votes"] = pd.Series(counts).groupby(votes.voters).sum()
    table["chose_first"] = pd.Series(counts * votes.y).groupby(votes.voters).sum() / table["votes"]
    return table.round(6).reset_index()


def _over_time(board: Leaderboard, ratings: pd.DataFrame, listing: Listing) -> pd.DataFrame:
    wide = board.timeline_[ratings["name"]] * listing.unit + (_ELO_BASE if listing.elo else 0)
    return pd.DataFrame({"rating": wide.round(6).stack().dropna()}).reset_index()


def _head_to_head(board: Leaderboard, ratings: pd.DataFrame) -> dict[str, Any]:
    """For the leaders of the largest group, each row's chances against each column."""
    ranked = ratings.loc[~ratings["provisional"]]
    names = ranked["name"][ranked["group"] == ranked["group"].min()].tolist()[:_COMPARED]
    pairs = [(a, b) for a in names for b in names]

    def matrix(chances: Numbers) -> pd.DataFrame:
        return pd.DataFrame(chances.reshape(len(names), -1), pd.Index(names), pd.Index(names))

    has_covariance = ranked["best_rank"].notna().all()
    is_unfit = [a != b and any(a in c and b in c for c in board.cycles_) for a, b in pairs]
    return {
        "expected_scores": matrix(np.where(is_unfit, np.nan, board.predict_proba(pairs)[:, 1])),
        "chances_ahead": matrix(board.chance_ahead(pairs)) if has_covariance else None,
    }


def _calibration(board: Leaderboard, votes: ParsedVotes) -> pd.DataFrame:
    """By tenths of the weight, the favourite's `expected` and `observed` scores."""
    votes = with_unranked(votes)
    weights = np.ones(len(votes.y)) if votes.counts is None else votes.counts
    if votes.voters is not None:
        weights = weights * board.voter_weights_.loc[votes.voters].to_numpy()
    if votes.times is not None:
        ages = votes.times[weights > 0].max() - votes.times
        days = ages if pd.api.types.is_numeric_dtype(ages) else ages / pd.Timedelta(days=1)
        weights = weights * decay(days.to_numpy(), board.half_life_)
    x, y = votes.x, votes.y
    if votes.layout.ranking:
        a, b, y = implied_pairs(pd.factorize(x["ranking"])[0], pd.factorize(x["name"])[0], y)
        x, weights = x["name"].to_numpy()[np.column_stack([a, b])], weights[a]
    chances = expit(board.decision_function(x, covariates=votes.covariates))
    expected = np.maximum(chances, 1 - chances).round(6)
    observed = 0.5 + np.sign(chances.round(6) - 0.5) * (y - 0.5)
    shares = np.arange(1, _BINS) / _BINS
    edges = np.quantile(expected, shares, weights=weights, method="inverted_cdf")
    table = pd.DataFrame({"expected": expected, "observed": observed, "weight": 1.0})
    sums: Any = table.mul(weights, axis=0).groupby(np.searchsorted(edges, expected)).sum()
    return sums.div(sums["weight"], axis=0).drop(columns="weight").dropna()
