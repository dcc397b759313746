"""The fit and what follows from it, against dense NumPy and SciPy."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from experiments.leaderboard import designs
from pacpair._apps import ratings
from pacpair._apps.ratings import _uncertainty
from pacpair.estimators import Leaderboard

pytestmark = pytest.mark.filterwarnings("ignore:some items only ever won")

RNG = np.random.default_rng
NAMES = np.array(["Yew", "ash", "Elm", "7", "Oak", "Fir", "Box", "Gum", "NA", "Ivy"], object)


def dense(sides):
    items = np.eye(sides.max() + 1)
    return items[sides[:, 0]] - items[sides[:, 1]]


def covariance_of(x, w):
    chances = expit(x @ w)
    return np.linalg.pinv(x.T * chances * (1 - chances) @ x, hermitian=True)


@pytest.mark.filterwarnings("ignore:the votes of|a bloc")
@pytest.mark.parametrize("nu", ["auto", 2.0])
@pytest.mark.parametrize("count", [30, 600])
def test_no_seed_order_or_name_changes_the_board(nu, count):
    rng = RNG(0)
    sides, y = designs.uniform(rng, 10, count, ties=0.3).arguments.values()
    extras = {name: rng.integers(12, size=count) for name in ("voter", "cluster", "time")}
    extras["covariates"] = rng.normal(size=(count, 1))
    y = np.where(extras["voter"] < 2, 1 - y, y)
    first = Leaderboard(nu=nu, random_state=0).fit(sides, y, **extras)
    order, is_swapped = rng.permutation(count), rng.random(count) < 0.5
    sides, y = np.where(is_swapped[:, None], sides[:, ::-1], sides), abs(is_swapped - y)
    extras["covariates"][is_swapped] *= -1
    extras["voter"] *= -1
    extras = {name: values[order] for name, values in extras.items()}
    second = Leaderboard(nu=nu, random_state=1).fit(NAMES[sides[order]], y[order], **extras)
    np.testing.assert_allclose(second.ratings_.loc[NAMES], first.ratings_.sort_index(), atol=1e-6)


def test_ratings_effects_and_errors_are_those_of_logistic_regression():
    draw = designs.wordy(RNG(0), items=8, votes=1500)
    board = draw.board(penalty=0)
    sides, y, covariates = draw.arguments.values()
    x = np.column_stack([dense(sides), covariates])
    peer = LogisticRegression(C=1e10, fit_intercept=False, tol=1e-10, max_iter=999).fit(x, y)
    w, covariance = peer.coef_[0], covariance_of(x, peer.coef_[0])
    found = np.vstack([board.ratings_.sort_index().iloc[:, :3], board.effects_])
    reach = norm.ppf(0.975) * np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(found, np.column_stack([w, w - reach, w + reach]), atol=1e-5)
    chances = board.predict_proba(sides, covariates=covariates[["length", "position"]])
    np.testing.assert_allclose(chances, peer.predict_proba(x), atol=1e-5)
    gaps = x[:20] * (np.arange(10) < 8)
    ahead = norm.cdf(gaps @ w / np.sqrt(np.diag(gaps @ covariance @ gaps.T)))
    np.testing.assert_allclose(board.chance_ahead(sides[:20]), ahead, atol=1e-4)


def test_nothing_is_compiled(caplog):
    with jax.log_compiles():
        designs.tasteful(RNG(0), 7, 20, 333).board().ranks()
    assert "Compiling" not in caplog.text


def test_a_penalty_is_a_ridge():
    sides, y = designs.uniform(RNG(0), 8, 60).arguments.values()
    peer = LogisticRegression(C=1 / 3, fit_intercept=False, tol=1e-12).fit(dense(sides), y)
    found = Leaderboard(penalty=3).fit(sides, y).score_items(range(8))
    np.testing.assert_allclose(found, peer.coef_[0], atol=1e-6)


def test_a_finite_nu_reaches_the_fixed_point_of_algorithm_1():
    sides, y = designs.uniform(RNG(0), 6, 300).arguments.values()
    x = dense(sides) * (2 * y[:, None] - 1)
    w = Leaderboard(nu=3.0, penalty=1.0, calibrate=False).fit(sides, y).score_items(range(6))
    q = np.exp(log_expit(x @ w) / 3)
    np.testing.assert_allclose(q / q.mean() * expit(-x @ w) @ x, w, atol=1e-5)


def test_a_chain_of_1000_has_its_closed_form():
    draw = designs.ladder(RNG(0), 1000, 0.01, 50)
    wins = draw.arguments["y"].reshape(999, 50).sum(axis=1)
    draws = np.r_[1.5, np.ones(997), 1.5]  # 50·(1/n_a + 1/n_b)
    gaps = np.log((wins + draws / 2) / (50 - wins + draws / 2))
    np.testing.assert_allclose(np.diff(draw.board().score_items(range(1000))), gaps, atol=1e-8)


def test_weakly_linked_leagues_are_solved_exactly():
    draw = designs.leagues(RNG(0), count=2, size=10, inside=20_000, across=5)
    (sides, y), w = draw.arguments.values(), draw.board(penalty=0).score_items(range(20))
    x = dense(sides)
    assert abs(covariance_of(x, w) @ (x.T @ (y - expit(x @ w)))).max() < 1e-6


def test_a_bad_start_does_not_strand_an_item_with_few_votes():
    sides = np.array([[0, 1], [0, 1], [1, 2], [1, 2]])
    targets, counts = np.array([1.0, 0, 1, 0]), np.array([1e5, 5e4, 1, 1])
    votes = ratings.Votes(*sides.T, np.zeros((4, 0)), targets, counts, 3).merged()[0]
    found = ratings.fit(votes, start=np.array([0, 0, 6.0]))
    assert found.converged
    np.testing.assert_allclose(found.w, ratings.fit(votes).w, atol=1e-6)


@pytest.mark.parametrize("cluster", [False, True])
def test_sampled_errors_allow_for_uncertain_opponents(monkeypatch, cluster):
    draw = designs.leagues(RNG(0), count=30, size=4, inside=200, across=5)
    if cluster:
        sides = draw.arguments["X"]
        draw = designs.on_prompts(RNG(0), sides, RNG(1).integers(8, size=len(sides)), 0.6)
    exact = draw.board()._standard_errors
    monkeypatch.setattr(_uncertainty, "LARGEST_COVARIANCE", 10)
    board = draw.board()
    np.testing.assert_allclose(board._standard_errors, exact, rtol=0.2)
    assert board.ranks().best_rank.isna().all()
    with pytest.raises(ValueError, match="at most 2,000 items"):
        board.next_pairs()


def test_the_next_pair_lowers_the_variance_of_the_open_gaps_most():
    draw = designs.uniform(RNG(0), 6, 200)
    board, x = draw.board(penalty=0), dense(draw.arguments["X"])
    w, pairs = board.score_items(range(6)), np.column_stack(np.triu_indices(6, 1))
    gaps = dense(pairs)

    def variances(x):
        return np.diag(gaps @ covariance_of(x, w) @ gaps.T)

    is_open = abs(gaps @ w) < norm.ppf(1 - 0.025 / 5) * np.sqrt(variances(x))
    assert 0 < is_open.sum() < len(pairs)
    rivals = np.bincount(pairs[is_open].ravel(), minlength=6).clip(1)
    weights = is_open * (1 / rivals)[pairs].sum(axis=1)
    total, suggested = weights @ variances(x), board.next_pairs(4)
    assert len(suggested) == 4
    for row in suggested.itertuples():
        left = [weights @ variances(np.vstack([x, vote])) for vote in gaps]
        assert [row.first, row.second] == pairs[np.argmin(left)].tolist()
        assert row.gain == pytest.approx((weights @ variances(x) - min(left)) / total)
        x = np.vstack([x, gaps[np.argmin(left)]])


def test_chances_of_a_tie_are_rao_and_kuppers():
    rng = RNG(0)
    truth, sides = np.linspace(-1.5, 1.5, 8), designs.random_sides(rng, 8, 20_000)
    gaps = truth[sides] @ [1, -1]
    noisy = gaps + rng.logistic(size=20_000)
    board = Leaderboard().fit(sides, np.where(abs(noisy) < 0.7, 0.5, noisy > 0))
    win, loss = expit(gaps - 0.7), expit(-gaps - 0.7)
    found = board.predict_outcomes(sides)
    np.testing.assert_allclose(found, np.column_stack([win, 1 - win - loss, loss]), atol=0.025)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert Leaderboard().fit(sides, noisy > 0).predict_outcomes(sides).tie.max() == 0


def test_one_tie_settles_little():
    tied, won = (Leaderboard().fit([(0, 1)], [y]).ratings_ for y in (0.5, 1))
    assert np.all(tied.upper - tied.lower > 0.8 * (won.upper - won.lower))


def test_the_default_prior_is_virtual_draws():
    sides, y = designs.uniform(RNG(0), 6, 25).arguments.values()
    x, draws = dense(sides), (1 / np.bincount(sides.ravel()))[sides].sum(axis=1)

    def loss(w):
        return -(y + draws / 2) @ log_expit(x @ w) - (1 - y + draws / 2) @ log_expit(-x @ w)

    expected = minimize(loss, np.zeros(6), tol=1e-10).x
    found = Leaderboard().fit(sides, y).score_items(range(6))
    np.testing.assert_allclose(found, expected - expected.mean(), atol=1e-5)


def test_a_half_life_weighs_votes_and_the_timeline_refits_the_past():
    sides, y, days = designs.drifting(RNG(0), items=6, votes=900).arguments.values()
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    board = Leaderboard(half_life=20).fit(sides, y, time=dates.astype(str))
    assert board.timeline_.index[-1] == dates.max()
    for moment, found in board.timeline_.iloc[[3, -1]].iterrows():
        ages = (moment - dates).days.to_numpy()
        weights = (ages >= 0) * 0.5 ** (ages / 20)
        expected = Leaderboard().fit(sides, y, sample_weight=weights).score_items(found.index)
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_counted_ballot_is_so_many_ballots():
    rows = designs.races(RNG(0), items=5, count=12, size=4).arguments["X"]
    copies = pd.concat([rows.assign(race=rows.race + 100 * k) for k in range(3)])
    counted = Leaderboard().fit_rankings(rows, sample_weight=np.full(len(rows), 3))
    pd.testing.assert_frame_equal(counted.ratings_, Leaderboard().fit_rankings(copies).ratings_)


def test_a_covariate_that_follows_the_items_is_named():
    sides, y = designs.uniform(RNG(0), 6, 300).arguments.values()
    size = pd.DataFrame({"size": np.array([7, 13, 70, 3, 1, 30])[sides] @ [1, -1]})
    with pytest.warns(UserWarning, match="effect of size cannot be told from the ratings"):
        board = Leaderboard().fit(sides, y, covariates=size)
    assert board.effects_.loc["size"].tolist() == [0, -np.inf, np.inf]
    pd.testing.assert_frame_equal(board.ratings_, Leaderboard().fit(sides, y).ratings_)


def test_groups_that_never_met_are_not_compared():
    with pytest.warns(UserWarning, match="2 disconnected groups"):
        board = Leaderboard().fit([(0, 1), (2, 3)], [0.9, 0.6], sample_weight=[999, 999])
    assert np.isnan(board.chance_ahead([(0, 2), (0, "new")])).all()
    assert np.isnan(board.predict_proba([(0, 2)])).all()
    assert board.predict_outcomes([(0, 2)]).isna().all(axis=None)
    assert board.score([(0, 2)], [1]) == pytest.approx(np.log(0.5))
    assert board.predict_proba([(0, 1)])[0, 1] == pytest.approx(0.9, abs=0.01)
    assert board.ranks().loc[0, ["best_rank", "worst_rank"]].tolist() == [1, 3]
    [pair] = board.next_pairs(1).itertuples()
    assert pair.first < 2 <= pair.second


def test_a_board_pickled_by_the_first_release_has_the_new_names():
    content = pickle.loads((Path(__file__).parents[1] / "pickles" / "0.1.0.pickle").read_bytes())[0]
    board = pickle.loads(content)["board"]
    assert board.ranks().index.equals(board.ratings_.index)
    assert board.blocs_.empty
    assert board.timeline_.empty
    assert board.certify([(0, 3), (1, 4)], [1, 0]).effective_size == 2
    for method in (board.chance_ahead, board.predict_outcomes):
        with pytest.raises(ValueError, match=r"0\.1\.0"):
            method([(0, 3)])
    assert len(board.fit([(0, 1)], [0.6]).predict_outcomes([(0, 1)])) == 1


@pytest.mark.parametrize(
    ("settings", "extras", "message"),
    [
        ({"half_life": 3}, {}, "half_life needs time"),
        ({"half_life": 0}, {"time": [1, 2]}, "half_life must be"),
        ({"repair": True}, {}, "repair needs voter"),
        ({}, {"time": ["01/02/2024", "02/02/2024"]}, "time must be numbers, dates"),
        ({}, {"time": [1, None]}, "time must not be missing"),
        ({}, {"cluster": [1]}, "one value per vote"),
        ({}, {"cluster": "prompt"}, "one value per vote"),
        ({}, {"covariates": [[1], [np.nan]]}, "covariates must be finite"),
        ({}, {"covariates": [["long"], ["short"]]}, "covariates must be numbers"),
    ],
)
def test_bad_input_is_named(settings, extras, message):
    with pytest.raises(ValueError, match=message):
        Leaderboard(**settings).fit([("a", "b"), ("b", "a")], [1, 1], **extras)
