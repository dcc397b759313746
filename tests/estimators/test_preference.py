from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_score

from pacpair import theory
from pacpair.estimators import PreferenceModel, tie_aware_accuracy, tie_aware_log_likelihood
from pacpair.estimators._fingerprints import share_a_catalogue
from pacpair.estimators._preference import _units
from pacpair.io import load_model, save_model

W = np.array([1.0, -0.5, 0.25, 0.0])


def choices(count=900, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 2, 4))
    chances = expit((x[:, 0] - x[:, 1]) @ W)
    return x, (rng.random(count) < chances).astype(int), chances


def fitted(*data, **settings):
    return PreferenceModel(random_state=0, **settings).fit(*data)


@pytest.mark.slow
def test_q_resists_flipped_choices():
    errors = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(12_000, 2, 20))
        y = (x[:, 0] - x[:, 1]) @ rng.normal(size=20) > 0
        is_bad = rng.permutation(2000) < 400
        models = [fitted(x[:2000], y[:2000] ^ is_bad, nu=nu) for nu in ("auto", np.inf)]
        errors.append([np.mean(model.predict(x[2000:]) != y[2000:]) for model in models])
        assert roc_auc_score(is_bad, models[0].suspicion_) > 0.98
    tilted, uniform = np.mean(errors, axis=0)
    assert tilted <= 0.7 * uniform


def test_calibration_undoes_the_stretch_of_q():
    x, y, chances = choices()
    raw, calibrated = (fitted(x, y, nu=1.0, penalty=0.01, calibrate=on) for on in (False, True))
    raw, calibrated = (model.predict_proba(x)[:, 1] for model in (raw, calibrated))
    assert raw.std() > 1.2 * chances.std()
    assert calibrated.std() == pytest.approx(chances.std(), rel=0.08)


def test_outputs_agree_with_each_other():
    x, y, _ = choices()
    model = fitted(x, y)
    margins = model.score_items(x[:, 0]) - model.score_items(x[:, 1])
    np.testing.assert_allclose(model.decision_function(x), margins)
    np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(x[:, ::-1])[:, ::-1])
    assert model.score(x, y) == pytest.approx(-log_loss(y, model.predict_proba(x)))
    assert tie_aware_accuracy(model, x, y) == pytest.approx(np.mean(model.predict(x) == y))
    assert model.least_trusted(x, y, 3).row.tolist() == np.argsort(-model.suspicion_)[:3].tolist()
    assert model.most_trusted(x, y, 1).row[0] == model.suspicion_.argmin()


def test_soft_and_signed_outcomes():
    x, y, chances = choices()
    np.testing.assert_allclose(fitted(x, chances).coef_, W, atol=0.05)
    np.testing.assert_array_equal(fitted(x, 2 * y - 1).coef_, fitted(x, y).coef_)


def test_ties_are_scored_and_not_suspected():
    x, _, chances = choices()
    y = np.round(2 * chances) / 2
    assert fitted(x, y).suspicion_[y == 0.5].mean() < 0.1
    for scorer, floor in ((tie_aware_accuracy, 0.7), (tie_aware_log_likelihood, -0.5)):
        model = PreferenceModel(random_state=0)
        assert cross_val_score(model, x, y, cv=2, scoring=scorer).min() > floor


def test_frames_and_sparse_arrays_equal_arrays():
    x, y, _ = choices()
    x[abs(x) < 0.7] = 0
    expected = fitted(x, y).decision_function(x)
    first, second = (pd.DataFrame(x[:, side], columns=list("abcd")) for side in (0, 1))
    frame = pd.concat({"left": first, "right": second[list("dcba")]}, axis=1)
    np.testing.assert_allclose(fitted(frame, y).decision_function(frame), expected, atol=1e-3)
    pytest.importorskip("scipy", "1.15", reason="sparse arrays have three axes from SciPy 1.15")
    stored = sparse.coo_array(x)
    np.testing.assert_allclose(fitted(stored, y).decision_function(stored), expected, atol=1e-3)


def test_comparisons_that_share_an_item_share_a_fold():
    chains = np.array([(100 * k + i, 100 * k + i + 1) for k in range(6) for i in range(3)])
    assert _units(chains.astype(np.uint64)).tolist() == np.repeat(range(6), 3).tolist()


def sandwich(design, y, clusters):
    """The likelihood's maximum and its clustered errors, by plain Newton steps."""
    w = np.zeros(design.shape[1])
    for _ in range(25):
        p = expit(design @ w)
        bread = np.linalg.inv((design.T * p * (1 - p)) @ design)
        w += bread @ design.T @ (y - p)
    sums = pd.DataFrame(design * (y - p)[:, None]).groupby(clusters).sum().to_numpy()
    return w, np.sqrt(np.diag(bread @ sums.T @ sums @ bread) * len(sums) / (len(sums) - 1))


def test_standard_errors_allow_for_respondents_tastes():
    rng, people = np.random.default_rng(0), np.arange(3000) % 100
    x = rng.normal(size=(3000, 2, 4)) * [1, 10, 1, 1]
    tastes = (W + [1, 0, 0, 0] * rng.normal(size=(100, 1)))[people] / [1, 10, 1, 1]
    y = (rng.random(3000) < expit(((x[:, 0] - x[:, 1]) * tastes).sum(axis=1))).astype(int)
    model = fitted(x, y, people, nu=np.inf)
    w, errors = sandwich(x[:, 0] - x[:, 1], y, people)
    np.testing.assert_allclose((model.coef_ - w) / errors, 0, atol=0.2)
    np.testing.assert_allclose(model.standard_errors_, [*errors, np.nan], rtol=0.02)
    assert errors[0] > 1.7 * fitted(x, y, nu=np.inf).standard_errors_[0]


def test_no_standard_error_is_given_where_the_data_bounds_nothing():
    x, y, _ = choices()
    x[:, :, 3] = 7
    assert np.isnan(fitted(x, y).standard_errors_).tolist() == [False] * 3 + [True] * 2
    assert np.isnan(fitted(x[:12], x[:12, 0, 0] > x[:12, 1, 0]).standard_errors_).all()


def trips(first="bus", second="car"):
    table = pd.read_csv(Path(__file__).parents[1] / "cases" / "bus-or-car.csv")
    options = {first: table[["time_bus"]], second: table[["time_car"]]}
    x = pd.concat({k: v.set_axis(["time"], axis=1) for k, v in options.items()}, axis=1)
    return x, (table.choice == "bus").to_numpy(int)


def test_labelled_options_get_a_constant(tmp_path):
    x, y = trips()
    model = fitted(x, y)
    assert [*model.coef_, model.constant_] == pytest.approx([-0.120, -2.09], rel=0.01)
    assert model.score(x, y) > -0.4
    design = np.c_[x["bus"] - x["car"], np.ones(len(y))]
    errors = sandwich(design, y, np.arange(len(y)))[1]
    np.testing.assert_allclose(model.standard_errors_, errors, rtol=0.02)
    margins = model.decision_function(x)
    np.testing.assert_allclose(model.decision_function(x[["car", "bus"]]), -margins)
    with pytest.raises(ValueError, match="constant is for the options"):
        model.predict(trips("tram", "car")[0])
    save_model(model, tmp_path)
    np.testing.assert_allclose(load_model(tmp_path).predict(x.to_numpy()[..., None]), margins)


@pytest.mark.parametrize("names", [("a", "b"), (0, 1), ("option 1", "option 2"), ("Left", "Right")])
def test_options_that_only_have_a_place_get_a_constant_if_the_choices_show_one(names):
    model = fitted(*trips(*names))
    assert model.constant_ == pytest.approx(-2.09, rel=0.01)
    assert fitted(*trips(*names), constant=False).constant_ == 0
    np.testing.assert_array_equal(
        model.predict(trips("x", "y")[0]), model.predict(trips(*names)[0])
    )


def placed(advantage, seed=0):
    """The first option is usually the lower in its first feature, whose weight is 0.15."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 2, 2))
    x[:, 0, 0] -= 1.5
    return x, (x[:, 0] - x[:, 1]) @ [0.15, 1] + advantage + rng.logistic(size=3000) > 0


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
def test_the_advantage_of_a_place_is_not_laid_to_a_feature(form):
    if form is sparse.coo_array:
        pytest.importorskip("scipy", "1.15", reason="sparse arrays have three axes from SciPy 1.15")
    x, y = placed(0.7)
    peer = LogisticRegression(C=1e6).fit(x[:, 0] - x[:, 1], y)
    model = fitted(form(x), y)
    assert [*model.coef_, model.constant_] == pytest.approx(
        [*peer.coef_[0], *peer.intercept_], abs=0.01
    )
    assert model.coef_[0] == pytest.approx(0.15, abs=0.06)
    assert fitted(*placed(0.0)).constant_ == 0


@pytest.mark.parametrize(("corrected", "tied"), [(0, 0), (0.05, 0), (0, 0.3)])
def test_the_winner_first_is_no_advantage(corrected, tied):
    x, y = placed(0.0)
    x, chance = np.where(y[:, None, None], x, x[:, ::-1]), np.random.default_rng(1).random(3000)
    model = fitted(x, np.select([chance < corrected, chance < tied], [0, 0.5], 1))
    assert model.constant_ == 0
    assert model.coef_[0] / model.coef_[1] == pytest.approx(0.15, abs=0.07)


def test_a_strong_advantage_is_told_from_a_part_with_the_winner_first():
    x, y = placed(2.6)
    model, peer = fitted(x, y, nu=np.inf), LogisticRegression(C=1e6).fit(x[:, 0] - x[:, 1], y)
    expected = [*peer.coef_[0], *peer.intercept_]
    assert [*model.coef_, model.constant_] == pytest.approx(expected, abs=0.03)
    x, y, _ = choices(3000)
    is_swapped = (y < 0.5) & (np.arange(3000) < 1800)
    model = fitted(np.where(is_swapped[:, None, None], x[:, ::-1], x), np.where(is_swapped, 1, y))
    assert model.constant_ == 0
    np.testing.assert_allclose(model.coef_, W, atol=0.15)


def test_a_feature_that_marks_the_first_place_keeps_its_weight():
    x, y = placed(0.7)
    model = fitted(np.dstack([x, np.resize([1, 0], (3000, 2))]), y)
    assert (model.constant_, model.coef_[2]) == (0, pytest.approx(0.7, abs=0.15))


def test_an_option_that_always_wins_gets_no_constant():
    x, y = trips("mine", "theirs")
    assert fitted(x, np.ones(len(y))).constant_ == 0


@pytest.mark.parametrize("size", [10, 1000, 30_000])
def test_draws_from_one_catalogue_are_told_from_a_list_of_new_items(size):
    rng = np.random.default_rng(0)
    seen, *others = rng.integers(size, size=(21, 600, 2)).astype(np.uint64)
    assert all(share_a_catalogue(seen, given) for given in others)
    listed = size + np.argwhere(np.ones((20, 30))).astype(np.uint64)
    listed[0, 0] = seen[0, 0]
    assert not share_a_catalogue(seen, listed)


def test_certify_picks_the_design():
    x, y, _ = choices()
    model, (new, outcomes, _) = fitted(x, y), choices(200, seed=1)
    separate = model.certify(new, outcomes)
    assert separate.effective_size == 200
    assert separate.estimate == pytest.approx(np.mean(model.predict(new) != outcomes))
    assert model.certify(new, outcomes, groups=np.arange(200) // 10).effective_size == 20
    assert model.certify(new, np.where(np.arange(200) < 50, 0.5, outcomes)).effective_size == 150
    new[:4, 0] = new[0, 0]
    assert model.certify(new, outcomes).effective_size == 50
    new[-1, 1] = x[0, 0]  # one familiar item does not make the others fixed
    listed = model.certify(new, outcomes)
    assert listed.effective_size == 50
    assert listed.bound > theory.certify_comparisons(np.arange(50) < 50 * listed.estimate).bound
    new[:, 0] = x[:200, 0]
    assert "fixed items" in model.certify(new, outcomes).assumption
    with pytest.raises(ValueError, match="held-out"):
        model.certify(x[:100, ::-1], 1 - y[:100])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones((3, 4)), [0, 1, 1], r"shape \(comparisons, 2, features\)"),
        (np.full((3, 2, 4), np.nan), [0, 1, 1], "NaN"),
        (np.ones((3, 2, 4)), [0, 1, 2], r"lie in \[0, 1\]"),
        (np.ones((3, 2, 4)), [-1, 0, 1], r"lie in \[0, 1\]"),
        (np.ones((3, 2, 4)), ["left", "right", "tie"], "1 if the first wins"),
    ],
)
def test_bad_input_is_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        fitted(x, y)


def test_a_fit_with_groups_is_certified_only_with_groups():
    x = np.random.default_rng(0).normal(size=(400, 2, 2))
    y, groups = x[:, 0, 0] > x[:, 1, 0], np.arange(400) // 10
    model = PreferenceModel(nu=np.inf, penalty=0.01).fit(x[:200], y[:200], groups[:200])
    with pytest.raises(ValueError, match="fitted with groups"):
        model.certify(x[200:], y[200:])
    assert model.certify(x[200:], y[200:], groups=groups[200:]).effective_size == 20
