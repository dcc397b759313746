"""Leaderboards from votes whose true ratings are known."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata, spearmanr

from experiments.leaderboard import designs
from pacpair.estimators import Leaderboard

CASES = Path(__file__).parents[1] / "cases"

pytestmark = pytest.mark.filterwarnings("ignore:some items only ever won")


def tables(design, count):
    rng = np.random.default_rng(7)
    return pd.concat(draw.table(draw.board()) for draw in (design(rng) for _ in range(count)))


@pytest.mark.parametrize("each", [1, 3, 10])
def test_honest_voters_change_no_rating(each):
    draw = designs.honest_voters(np.random.default_rng(0), each)
    board = draw.board()
    table, plain = draw.table(board), draw.table(draw.without("voter").board())
    assert (board.voter_weights_ == 1).all()
    assert board.blocs_.empty
    assert table.rating @ table.truth / (table.truth @ table.truth) == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(table.rating, plain.rating, atol=1e-9)
    np.testing.assert_allclose(table.upper - table.lower, plain.upper - plain.lower, rtol=0.05)


def test_a_ladder_keeps_its_slope():
    votes = pd.read_csv(CASES / "ladder.csv")
    board = Leaderboard().fit(votes.iloc[:, :2], np.ones(len(votes)), sample_weight=votes["count"])
    assert board.ratings_.index[0] == "v26"
    assert board.predict_proba([("v29", "v00")])[0, 1] == pytest.approx(0.96, abs=0.01)


def test_matchmade_players_keep_their_order():
    draw = designs.matchmade(np.random.default_rng(7), reach=25, spread=2)
    default, likeliest, ridge = (
        spearmanr(draw.table(draw.board(penalty=penalty)).rating, draw.truth)[0]
        for penalty in ("auto", 0, 1)
    )
    assert default > 0.98
    assert default == pytest.approx(likeliest, abs=1e-3)
    assert ridge < 0.2


def test_intervals_allow_for_what_a_finite_nu_costs():
    rng = np.random.default_rng(0)
    draws = [designs.uniform(rng, 20, 1000) for _ in range(8)]
    assert np.mean([draw.table(draw.board(nu=1.0)).covered for draw in draws]) > 0.93


def test_a_round_robin_is_ranked_by_its_wins():
    games = pd.read_csv(CASES / "clean-league.csv")
    board = Leaderboard().fit(games.iloc[:, :2], games.winner == games["first"])
    expected = games.winner.value_counts().rank(method="min", ascending=False)
    assert board.nu_ == np.inf
    assert board.ranks()["rank"].to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ("design", "count"),
    [
        (partial(designs.uniform, items=30, votes=300), 40),
        (partial(designs.prompted, items=59, prompts=13, pairs=2139, each=4, deviation=0.6), 10),
        (partial(designs.races, items=20, count=20, size=20), 25),
        pytest.param(
            partial(designs.leagues, count=1001, size=4, inside=200, across=5),
            1,
            marks=pytest.mark.slow,
        ),
        *(
            pytest.param(*designs.DESIGNS[name], marks=pytest.mark.slow)
            for name in (
                "honest voters, 1 vote each",
                "honest voters, 10 votes each",
                "3,000 items on 10 prompts",
                "prompts, and voters with tastes",
                "questions in both orders",
                "position and length",
                "drifting ratings",
            )
        ),
    ],
)
def test_intervals_cover(design, count):
    assert 0.93 <= tables(design, count).covered.mean() <= 0.97


def test_ranges_of_ranks_hold_among_near_equals():
    rng, inside = np.random.default_rng(0), []
    for _ in range(10):
        draw = designs.uniform(rng, 40, 2000, spread=0.02)
        table, ranks = draw.board().ranks().sort_index(), rankdata(-draw.truth)
        inside.append((table.best_rank <= ranks) & (ranks <= table.worst_rank))
    assert np.mean(inside) >= 0.95


def votes_to_settle(rng, *, chosen, items=59, votes=2000):
    """Votes until four newcomers' intervals are all as narrow as the board's median was."""
    truth, sides = 0.5 * rng.normal(size=items + 4), designs.random_sides(rng, items, votes)
    y, newcomers = designs.outcomes(rng, truth[sides] @ [1, -1]), range(items, items + 4)
    goal = None
    while True:
        board = Leaderboard().fit(sides, y)
        widths = board.ratings_.upper - board.ratings_.lower
        goal = goal or widths.median()
        if (widths.reindex(newcomers) <= goal).all():
            return len(y) - votes
        more = designs.random_sides(rng, items + 4, 100)
        if chosen:
            more = board.next_pairs(20, newcomers=newcomers)[["first", "second"]].to_numpy(int)
            more = rng.permuted(more, axis=1)  # in one order, a position might explain their wins
        sides = np.vstack([sides, more])
        y = np.append(y, designs.outcomes(rng, truth[more] @ [1, -1]))


def test_chosen_pairs_settle_newcomers_sooner():
    chosen, uniform = (
        votes_to_settle(np.random.default_rng(0), chosen=chosen) for chosen in (True, False)
    )
    assert chosen <= uniform / 4


def test_time_follows_form_and_leaves_steady_ratings_alone():
    draw = designs.drifting(np.random.default_rng(0), step=0.15)
    board = draw.board()
    current, static = draw.table(board), draw.table(draw.without("time").board())
    assert 2 < board.half_life_ < 12
    assert np.std(current.rating - current.truth) < 0.6 * np.std(static.rating - static.truth)
    assert designs.drifting(np.random.default_rng(0), step=0).board().half_life_ == np.inf


def test_a_retired_item_grows_uncertain():
    draw = designs.drifting(np.random.default_rng(0))
    sides, y, days = draw.arguments.values()
    is_kept = (days < 40) | (sides != 0).all(axis=1)
    table = (
        Leaderboard(half_life=np.inf).fit(sides[is_kept], y[is_kept], time=days[is_kept]).ratings_
    )
    # The walk has taken 60 steps of 0.08 since then.
    assert table.upper[0] - table.rating[0] > 1.96 * 0.08 * np.sqrt(60)
