"""From a file's votes to a fitted `Leaderboard`, with what the file left unsaid filled in."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri, stdtr

from pacpair._apps.ratings import UnsettledPositionError, find_outsized, is_crowd
from pacpair._apps.tables import Numbers, ParsedVotes, argument
from pacpair.estimators import Leaderboard

_ONE_SIDED = 0.95  # of an item's votes
_RISING, _SCATTERED = 0.05, 0.001  # the levels of the two tests of ratings against mentions
_CLOSE = 0.55  # their correlation, at which the first test passes for ten items
_MOST_ROWS = 10**7  # of ballots, once their unranked items are added


def fit_board(votes: ParsedVotes, settings: Mapping[str, Any]) -> Leaderboard:
    votes = with_unranked(votes)
    board, shared = Leaderboard(**settings), {"sample_weight": votes.counts, "time": votes.times}
    if votes.layout.ranking:
        return board.fit_rankings(votes.x, **shared)
    x = votes.x.drop(columns="advantage") if _may_have_position(votes) else votes.x
    more = {"cluster": votes.clusters, "covariates": votes.covariates}
    try:
        return board.fit(x, votes.y, votes.voters, **shared, **more)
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


def one_sided(votes: ParsedVotes) -> set[str]:
    """The items whose rating may hold an advantage of position, since they hardly change sides."""
    if not _may_have_position(votes) or len({*np.sign(votes.y - 0.5)} - {0}) < 2:
        return set()
    codes, names = pd.factorize(votes.x[["first", "second"]].to_numpy().ravel())
    sides = [np.bincount(codes[k::2], votes.counts, len(names)) for k in (0, 1)]
    return set(names[np.max(sides, axis=0) >= _ONE_SIDED * np.sum(sides, axis=0)])


def with_voters_named(votes: ParsedVotes) -> ParsedVotes:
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


def with_unranked(votes: ParsedVotes) -> ParsedVotes:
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


def require_one_reading(
    board: Leaderboard, votes: ParsedVotes, settings: Mapping[str, Any]
) -> None:
    """Stop if these may be ballots of the top few, whose ratings this board's intervals miss."""
    ratings = board.ratings_
    errors = (ratings["upper"] - ratings["rating"]) / ndtri(0.975)
    if not _may_rise_with_mentions(*np.array([ratings["rating"], errors, ratings["votes"]])):
        return
    if len(ratings) * len(set(votes.x["ranking"])) <= _MOST_ROWS:
        as_ballots = votes._replace(layout=votes.layout._replace(unranked="last"))
        with warnings.catch_warnings(action="ignore"):
            other = fit_board(as_ballots, settings)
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
