import pickle
from unittest import mock

import evalica
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_score

from pacpair._apps.ratings import _fit, _uncertainty
from pacpair.estimators import Leaderboard

TRUTH = np.linspace(-1.5, 1.5, 12)


def votes(count=2000, seed=0, truth=TRUTH, tie_width=0.0, shift=0.0):
    rng = np.random.default_rng(seed)
    first = rng.integers(len(truth), size=count)
    sides = np.stack([first, (first + rng.integers(1, len(truth), count)) % len(truth)], axis=1)
    gaps = truth[sides] @ [1, -1] + shift + rng.logistic(size=count)
    return sides, np.where(abs(gaps) < tie_width, 0.5, gaps > 0)


def fitted(*data, sample_weight=None, **settings):
    return Leaderboard(random_state=0, **settings).fit(*data, sample_weight=sample_weight)


def ratings(board):
    return board.ratings_.rating.sort_index().to_numpy()


def test_plain_ratings_with_ties_match_evalica():
    sides, y = votes(tie_width=0.6)
    codes = {1.0: evalica.Winner.X, 0.0: evalica.Winner.Y, 0.5: evalica.Winner.Draw}
    peer = evalica.bradley_terry(*sides.T.tolist(), [codes[outcome] for outcome in y])
    expected = np.log(peer.scores.sort_index().to_numpy())
    board = fitted(sides, y, nu=np.inf, penalty=1e-6, calibrate=False)
    np.testing.assert_allclose(ratings(board), expected - expected.mean(), atol=1e-5)


@pytest.mark.filterwarnings("ignore:some items only ever won")
@pytest.mark.parametrize(
    ("settings", "tie_share"),
    [({"nu": np.inf, "penalty": 1.0}, 0), ({"nu": np.inf, "penalty": 1.0, "confidence": 0.8}, 0.6)],
)
def test_intervals_cover(settings, tie_share):
    rng, covered = np.random.default_rng(0), []
    for seed in range(60):
        truth = rng.normal(size=20)
        sides, y = votes(800, seed, truth)
        # Ties that leave each vote's expected value as it was.
        chances = expit(truth[sides] @ [1, -1])
        ties, draw = tie_share * 2 * np.minimum(chances, 1 - chances), rng.random(800)
        y = np.where(draw < ties, 0.5, draw < chances + ties / 2)
        table = fitted(sides, y, **settings).ratings_.sort_index()
        covered.append((table.lower < truth - truth.mean()) & (truth - truth.mean() < table.upper))
    assert np.mean(covered) == pytest.approx(settings.get("confidence", 0.95), abs=0.03)


def test_many_items_get_nearly_the_same_errors_without_an_inverse(monkeypatch):
    data = votes(truth=np.linspace(-1, 1, 50))
    exact = fitted(*data)._standard_errors
    monkeypatch.setattr(_uncertainty, "LARGEST_COVARIANCE", 10)
    ratios = fitted(*data)._standard_errors / exact
    np.testing.assert_allclose(ratios, 1, rtol=0.1)
    assert ratios.mean() == pytest.approx(1, abs=0.01)


def test_calibration_undoes_the_stretch_of_q():
    raw, calibrated = (ratings(fitted(*votes(), nu=2.0, calibrate=on)) for on in (False, True))
    assert raw @ TRUTH / (TRUTH @ TRUTH) > 1.5
    assert calibrated @ TRUTH / (TRUTH @ TRUTH) == pytest.approx(1, abs=0.1)


def test_counts_equal_repeated_rows():
    sides, y = votes()
    table = pd.DataFrame(sides).assign(y=y).value_counts(sort=False)
    rows = table.index.to_frame().to_numpy()
    counted = fitted(rows[:, :2], rows[:, 2], sample_weight=table.to_numpy())
    repeated = rows.repeat(table.to_numpy(), axis=0)
    pd.testing.assert_frame_equal(
        counted.ratings_, fitted(repeated[:, :2], repeated[:, 2]).ratings_
    )
    np.testing.assert_allclose(ratings(counted), TRUTH, atol=0.4)


def test_advantage_is_learned_in_its_own_units():
    ground = np.random.default_rng(1).choice([-100, 0, 100], 2000)
    sides, y = votes(shift=ground * 0.007)
    board = fitted(pd.DataFrame(sides.astype(str)).assign(ground=ground), y)
    assert board.advantage_ == pytest.approx(0.007, rel=0.2)
    at_home, neutral = board.decision_function([("3", "4", 100), ("3", "4", 0)])
    assert at_home - neutral == pytest.approx(100 * board.advantage_)


def test_names_are_any_hashable_and_unseen_ones_have_no_chances():
    names = np.fromiter([("gpt", 4), 7, "007", "NA", frozenset("a"), 2**70], object)
    sides, y = votes(truth=np.arange(6.0) / 2)
    board = fitted([tuple(pair) for pair in names[sides]], y)
    assert board.ratings_.index.tolist() == names[::-1].tolist()
    assert board.ratings_.votes.sum() == 4000
    assert np.isnan(board.score_items(["07"])).all()
    strangers = [(2**70, "07"), ("07", 7), ("new", "newer")]
    assert np.isnan(board.predict_proba(strangers)).all()
    assert board.predict_outcomes(strangers).isna().all(axis=None)
    assert board.decision_function(strangers).tolist() == [0, 0, 0]


def test_cross_validation_counts_a_newcomers_votes_as_guesses():
    sides, y = votes(400)
    sides[:20, 0] = 99  # only in the first fold
    board = fitted(sides[200:], y[200:])
    expected = 0.9 * board.score(sides[20:200], y[20:200]) + 0.1 * np.log(0.5)
    assert cross_val_score(Leaderboard(), sides, y, cv=KFold(2))[0] == pytest.approx(expected)


def test_elo_gaps_give_the_same_chances():
    board = fitted(*votes())
    elo = board.elo_ratings(base=1500).rating
    assert elo.mean() == pytest.approx(1500)
    chance = 1 / (1 + 10 ** ((elo[2] - elo[9]) / 400))
    assert board.predict_proba([(9, 2)])[0, 1] == pytest.approx(chance)


@pytest.mark.parametrize("settings", [{}, {"nu": np.inf, "penalty": 0.01}])
def test_a_chain_stays_finite_and_in_order(settings):
    chain = [(k, k + 1) for k in range(14)] * 20
    with pytest.warns(UserWarning, match="how far off they are. Unbeaten: 0. Winless: 14"):
        table = fitted(chain, np.ones(len(chain)), **settings).ratings_
    assert table.index.tolist() == list(range(15))
    assert np.isfinite(table.to_numpy()).all()


@pytest.mark.filterwarnings("ignore:some items only ever won")
def test_ratings_that_have_not_settled_say_so(monkeypatch):
    monkeypatch.setattr(_fit, "_MOST_EPOCHS", 2)
    with pytest.warns(ConvergenceWarning, match="still moving"):
        board = fitted([(k, k + 1) for k in range(30)], np.ones(30), nu=2.0, penalty=0)
    assert np.isfinite(board.ratings_.to_numpy()).all()


def test_disconnected_groups_are_named():
    with pytest.warns(UserWarning, match="2 disconnected groups.*Ryūkyū, Åland; a, b, c"):
        fitted([("a", "b"), ("b", "c"), ("Åland", "Ryūkyū")], [0.5, 0.5, 0.5])


def test_reversing_voters_are_named_and_discounted_only_on_request():
    sides, y = votes()
    voter = np.arange(len(y)) % 40
    y = np.where(voter < 10, 1 - y, y)
    with pytest.warns(UserWarning, match="10 of 40 voters are suspect, but count in full"):
        np.testing.assert_allclose(ratings(fitted(sides, y, voter)), ratings(fitted(sides, y)))
    with pytest.warns(UserWarning, match="10 of 40 voters lose weight. These vote against"):
        board = fitted(sides, y, voter, repair=True)
    assert (board.voter_weights_ < 0.1).tolist() == [True] * 10 + [False] * 30
    assert roc_auc_score(np.arange(40) < 10, board.voter_suspicion_.sort_index()) == 1
    assert abs(ratings(board) - TRUTH).mean() < abs(ratings(fitted(sides, y)) - TRUTH).mean() / 3


def test_guessing_voters_are_discounted():
    sides, y = votes(6000)
    voter = np.arange(len(y)) % 40
    y = np.where(voter < 10, np.random.default_rng(1).integers(2, size=len(y)), y)
    with pytest.warns(UserWarning, match="no better than a coin"):
        board = fitted(sides, y, voter, repair=True)
    assert (board.voter_weights_ < 0.5).tolist() == [True] * 10 + [False] * 30


@pytest.mark.parametrize(("action", "score"), [("promote", 1), ("bury", 0)])
def test_a_bloc_is_sought_and_repaired_only_on_request(action, score):
    sides, y = votes()
    voter = np.arange(len(y)) % 40
    forced = np.where((voter < 10) & (sides == 6).any(axis=1), (sides[:, 0] == 6) == score, y)
    with mock.patch("pacpair._apps.ratings._board.find_blocs", side_effect=AssertionError):
        board = pickle.loads(pickle.dumps(fitted(sides, forced, voter)))
    with pytest.warns(UserWarning, match=f"a bloc may {action} 6, .* were discounted"):
        repaired = fitted(sides, forced, voter, repair=True)
    [bloc] = board.blocs_.itertuples()
    assert (bloc.name, bloc.action, sorted(bloc.voters)) == (6, action, list(range(10)))
    np.testing.assert_allclose(ratings(board), ratings(fitted(sides, forced)), atol=1e-9)
    clean = ratings(fitted(sides, y))[6]
    assert abs(ratings(board)[6] - clean) > 0.4 > 2 * abs(ratings(repaired)[6] - clean)
    assert bloc.shift == pytest.approx(ratings(board)[6] - ratings(repaired)[6])
    assert fitted(sides, y, voter).blocs_.empty


def test_certify_counts_decided_votes_or_new_voters():
    sides, y = votes()
    board, (new, outcomes) = fitted(sides, y, np.arange(2000) % 40), votes(500, 1, tie_width=0.3)
    certificate, is_decided = board.certify(new, outcomes), outcomes != 0.5
    assert "fixed items" in certificate.assumption
    assert certificate.effective_size == is_decided.sum()
    assert certificate.estimate == pytest.approx(
        (board.predict(new) != outcomes)[is_decided].mean()
    )
    assert board.certify(new, outcomes, voter=100 + np.arange(500) % 25).effective_size == 25
    with pytest.raises(ValueError, match="held-out voters"):
        board.certify(new, outcomes, voter=np.arange(500) % 50)
    with pytest.raises(ValueError, match="training set"):
        board.certify(sides[::-1], y[::-1])


@pytest.mark.parametrize(
    ("x", "voter", "message"),
    [
        ([("a", "a")], None, "with itself; got a"),
        ([("a", None)], None, "must not be missing"),
        ([("a", "b", "home")], None, "must be numbers"),
        ([("a", "b", np.nan)], None, "must be finite"),
        (["a"], None, "two names"),
        ([("a", "b")], ["x", "y"], "one value per vote"),
        ([("a", "b")], [None], "voters must not be missing"),
    ],
)
def test_bad_input_is_named(x, voter, message):
    with pytest.raises(ValueError, match=message):
        fitted(x, [1], voter)


def test_columns_in_the_reverse_order_are_refused():
    sides, y = votes()
    frame = pd.DataFrame(sides, columns=["home", "away"])
    board = fitted(frame, y)
    with pytest.raises(ValueError, match="read by position"):
        board.score(frame[["away", "home"]], y)
    backwards = board.decision_function(frame[["away", "home"]].to_numpy())
    np.testing.assert_allclose(backwards, -board.decision_function(frame))
