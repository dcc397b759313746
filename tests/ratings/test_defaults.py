"""The default board is right for crowds, positions, pairings, cycles and rankings."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import kendalltau, ttest_1samp
from sklearn.linear_model import LogisticRegression

from experiments.leaderboard import designs
from pacpair.estimators import Leaderboard

RNG = np.random.default_rng

pytestmark = pytest.mark.filterwarnings(
    "ignore:some items only ever won|the votes of|.* cast most of the votes"
)


def draws(design, count):
    rng = RNG(3)
    return [design(rng) for _ in range(count)]


def tables(design, count, **settings):
    return pd.concat(draw.table(draw.board(**settings)) for draw in draws(design, count))


def error(table):
    return np.sqrt(np.mean((table.rating - table.truth) ** 2))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("35% of voters have the opposite taste", 60),
                ("5 voters with tastes; one casts 60%", 20),
                ("30 people, and a judge with 91% of the votes", 40),
                ("2 items, 200 votes, one first in 85%", 150),
                ("1,000 ballots of the top 3 among 10", 30),
            ]
        ),
        ("60 voters with tastes; one casts 35%", 30),
        ("300 people, and two such judges", 30),
        ("the older is first in 85%, which is worth 0.6", 40),
        ("the older is always first", 40),
        ("the winner is first", 40),
        ("Swiss rounds, 100 players × 15", 15),
        ("Elo matchmaking, 200 × 20", 10),
    ],
)
def test_intervals_cover(name, count):
    assert 0.92 <= tables(designs.DESIGNS[name][0], count).covered.mean() <= 0.99


def test_an_honest_minority_counts_in_full():
    draw = designs.with_minority(RNG(0))
    board = draw.board()
    assert (board.voter_weights_ == 1).all()
    np.testing.assert_allclose(board.ratings_.rating, draw.without("voter").board().ratings_.rating)


def test_a_busy_voter_with_tastes_does_not_set_the_board():
    pooled = tables(lambda rng: designs.with_busy_voter(rng).without("voter"), 10)
    assert error(tables(designs.with_busy_voter, 10)) < 0.65 * error(pooled)


def test_busy_voters_without_tastes_keep_their_weight():
    rng = RNG(0)
    sides = designs.random_sides(rng, 12, 6000)
    voter = rng.choice(60, 6000, p=rng.dirichlet(np.ones(60)))
    board = designs.played(rng, rng.normal(size=12), sides, voter=voter).board()
    assert (board.voter_weights_ == 1).all()


def test_a_judge_pooled_with_people_leaves_their_board_as_it_was():
    draw = designs.with_judge(RNG(0))
    with pytest.warns(UserWarning, match="30 cast most of the votes, and counts as one voter"):
        pooled = draw.board().ratings_
    alone = Leaderboard().fit(**{k: v[:300] for k, v in draw.arguments.items()}).ratings_
    pd.testing.assert_frame_equal(pooled.iloc[:, :3], alone.iloc[:, :3], atol=0.07, check_like=True)


def test_an_item_that_only_a_judge_saw_is_not_shrunk_to_the_mean():
    x = [("a", "b")] * 30 + [("a", "b"), ("new", "a")]
    y, voter = [1, 0] * 15 + [0.5, expit(2)], [*range(30), "judge", "judge"]
    board = Leaderboard().fit(x, y, voter, sample_weight=[1] * 30 + [1000, 1000])
    assert board.decision_function([("new", "a")]) == pytest.approx(2, abs=0.3)
    assert board.ranks().worst_rank["new"] == 3  # it is one voter's word


def test_the_advantage_of_a_position_is_logistic_regressions_constant():
    draw = designs.older_first(RNG(0))
    sides, y = draw.arguments.values()
    x = np.eye(10)[sides[:, 0]] - np.eye(10)[sides[:, 1]]
    peer, board = LogisticRegression(C=1e8, tol=1e-10).fit(x, y), draw.board(penalty=0)
    np.testing.assert_allclose(board.score_items(range(10)), peer.coef_[0], atol=1e-4)
    assert board.advantage_ == pytest.approx(peer.intercept_[0], abs=1e-4)
    assert board.ratings_.index[0] >= 8
    assert board.predict_proba([(0, 1), (1, 0)])[:, 1].sum() == pytest.approx(1)
    assert Leaderboard().fit(np.pad(sides, [(0, 0), (0, 1)]), y).advantage_ == 0


@pytest.mark.parametrize("last", [False, True])
def test_the_winner_first_is_no_advantage(last):
    draw = designs.winner_first(RNG(0))
    sides, y = draw.arguments.values()
    board = Leaderboard().fit(sides[:, ::-1], 1 - y) if last else draw.board()
    shuffled = designs.winner_first(RNG(0), share=0).board()
    pd.testing.assert_frame_equal(board.ratings_, shuffled.ratings_)


def test_an_export_with_the_winner_first_gives_another_no_advantage():
    for draw in draws(designs.joined_exports, 5):
        sides, y = draw.arguments.values()
        unsided = Leaderboard().fit(np.pad(sides, [(0, 0), (0, 1)]), y)
        pd.testing.assert_frame_equal(draw.board().ratings_, unsided.ratings_)


def test_the_winner_nearly_always_first_is_no_advantage():
    draw = designs.winner_first(RNG(0), share=0.9)
    board, shuffled = draw.board(), designs.winner_first(RNG(0), share=0).board()
    pd.testing.assert_series_equal(board.ratings_.rating, shuffled.ratings_.rating)


def test_tallies_with_each_pairs_leader_first_show_no_advantage():
    rng, sides = RNG(0), np.column_stack(np.triu_indices(20, 1))
    wins = rng.binomial(50, 0.5, len(sides))
    sides, wins = np.where((wins < 25)[:, None], sides[:, ::-1], sides), np.maximum(wins, 50 - wins)
    y, counts = np.repeat([1, 0], len(wins)), np.append(wins, 50 - wins)
    assert Leaderboard().fit(np.vstack([sides, sides]), y, sample_weight=counts).advantage_ == 0


@pytest.mark.parametrize("design", [designs.swiss, designs.elo_matched])
def test_pairings_by_results_are_not_stretched(design):
    found, unshrunk = tables(design, 3), tables(design, 3, penalty=0.1)
    assert error(found) < 0.55
    assert error(found) < 0.6 * error(unshrunk)


@pytest.mark.parametrize("design", [designs.arena, partial(designs.arena, votes=6000)])
def test_pairings_by_known_skill_get_no_ridge(design):
    assert not any(draw.board().penalty_ for draw in draws(design, 10))
    assert tables(design, 20).covered.mean() >= 0.92


def test_the_ridge_follows_the_spread_of_the_ratings():
    close, wide = (designs.elo_matched(RNG(0), spread=sd).board().penalty_ for sd in (0.5, 2))
    assert 1 < close <= 1 / 0.5**2  # where the evidence is flat, it errs towards the weaker
    assert wide == pytest.approx(1 / 2**2, rel=0.5)


def test_the_items_that_vary_by_prompt_get_the_widest_intervals():
    draw = designs.specialists(RNG(0), items=6, prompts=60)
    told, untold = (each.board().ratings_ for each in (draw, draw.without("cluster")))
    widening = ((told.upper - told.lower) / (untold.upper - untold.lower)).sort_index().to_numpy()
    assert widening[:2].min() > widening[2:].max() > 1


@pytest.mark.slow
def test_items_that_vary_by_prompt_are_called_different_as_seldom_as_by_a_paired_test():
    ours, paired = [], []
    for draw in draws(partial(designs.specialists, items=6, prompts=60), 150):
        sides, y, prompt = draw.arguments.values()
        a, b = (np.bincount(prompt, np.sum((sides == k).T * [y, 1 - y], axis=0)) for k in (0, 1))
        ours.append(abs(draw.board().chance_ahead([(0, 1)])[0] - 0.5) > 0.475)
        paired.append(ttest_1samp(a - b, 0).pvalue < 0.05)
    assert np.mean(ours) == pytest.approx(np.mean(paired), abs=0.025)
    assert np.mean(ours) < 0.08


def test_the_interval_of_an_item_that_has_lately_gained_mostly_holds():
    assert tables(designs.updated, 40, half_life=np.inf).covered.mean() >= 0.7


@pytest.mark.parametrize("counts", [(1000, 100, 20), (200, 200, 200), (20, 300, 300)])
def test_a_cycle_is_named_and_its_items_are_in_no_order(counts):
    sides = np.repeat([[0, 1], [1, 2], [2, 0]], counts, axis=0)
    with pytest.warns(UserWarning, match="a cycle, .*(0 beats 1 beats 2|2 beats 0 beats 1)"):
        board = Leaderboard().fit(sides, RNG(0).random(len(sides)) < 0.85)
    assert [sorted(cycle) for cycle in board.cycles_] == [[0, 1, 2]]
    assert board.advantage_ == 0
    assert board.ranks()[["best_rank", "worst_rank"]].to_numpy().tolist() == [[1, 3]] * 3
    assert np.isnan(board.chance_ahead([(0, 1)])).all()


@pytest.mark.parametrize("chance", [0.7, 0.85])
@pytest.mark.parametrize(("role", "count"), [("voter", 12), ("cluster", 4)])
def test_like_voters_or_prompts_hide_no_cycle(role, count, chance):
    rng, sides = RNG(0), np.repeat([[0, 1], [1, 2], [2, 0]], [1000, 200, 100], axis=0)
    y, ids = rng.random(1300) < chance, rng.integers(count, size=1300)
    with pytest.warns(UserWarning, match="a cycle"):
        board = Leaderboard().fit(sides, y, **{role: ids})
    assert board.ranks().best_rank.tolist() == [1, 1, 1]


def test_items_that_vary_by_prompt_make_no_cycle():
    design = partial(designs.prompted, items=12, prompts=30, pairs=80, each=40, deviation=1.5)
    assert not any(draw.board().cycles_ for draw in draws(design, 5))


def test_the_unranked_may_share_the_last_place():
    draw = designs.top_few(RNG(0))
    rows, board = draw.arguments["X"], draw.board()
    shared = Leaderboard().fit_rankings(rows.replace({"place": {np.inf: 4}}))
    pd.testing.assert_frame_equal(shared.ratings_, board.ratings_)
    assert kendalltau(board.score_items(range(10)), draw.truth)[0] > 0.9


def test_a_sample_of_a_long_rankings_pairs_rates_as_all_do():
    rows = designs.races(RNG(0), items=350, count=2, size=350).arguments["X"]
    pairs = rows.merge(rows, on="race").query("place_x < place_y")[["name_x", "name_y"]]
    whole = Leaderboard().fit(pairs, np.ones(len(pairs))).ratings_.rating
    assert (Leaderboard().fit_rankings(rows).ratings_.rating - whole).std() < 0.1 * whole.std()


def test_one_race_of_7000_keeps_its_order_in_bounded_memory():
    race = pd.DataFrame({"race": 1, "name": np.arange(7000), "place": np.arange(7000)})
    tracemalloc.start()
    try:
        with pytest.warns(UserWarning, match="no item is in two rankings"):
            ratings = Leaderboard().fit_rankings(race).ratings_
        assert tracemalloc.get_traced_memory()[1] < 400e6
    finally:
        tracemalloc.stop()
    assert ratings.index.tolist() == list(range(7000))
    assert np.isinf(ratings.upper).all()
