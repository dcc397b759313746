"""The listed pairs and the exact solve's design, against every pair written out."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from pacpair._apps import defaults
from pacpair._apps.ratings import DenseMatrix, logistic_fit
from pacpair._apps.selection import HeldOutCases, select
from pacpair.estimators import PairwiseRanker, PreferenceModel, sample_of_pairs, sample_of_rows
from pacpair.estimators._linear import Differences, design_of
from pacpair.estimators._tasks import RankingTask

rng = np.random.default_rng(0)
GRADES, GROUPS, WEIGHTS = rng.integers(3, size=40), np.arange(40) // 25, rng.uniform(0.5, 2, 40)
TASK, ALL = RankingTask(GRADES, GROUPS, WEIGHTS), np.ones(40, bool)


def brute_force():
    """A pair weighs the product of its rows, and a query the mean of its rows."""
    table = np.outer(WEIGHTS, WEIGHTS) * (GRADES[:, None] > GRADES) * (GROUPS[:, None] == GROUPS)
    for rows in (GROUPS == 0, GROUPS == 1):
        table[rows] *= WEIGHTS[rows].mean() / table[rows].sum()
    return table


def as_table(pairs):
    table = np.zeros((40, 40))
    higher, lower = np.where(pairs.targets == 1, pairs[:2], pairs[1::-1])
    np.add.at(table, (higher, lower), pairs.weights)
    return table


def test_a_small_list_and_the_source_hold_every_pair():
    expected = brute_force()
    assert_allclose(as_table(TASK.listed(rng, ALL)), expected)
    table = TASK.source(ALL).table()
    assert_allclose(table.prior, expected[table.indices.items] / expected.sum(), rtol=1e-4)


@pytest.mark.parametrize("most", [120, 20])
def test_a_sampled_list_is_unbiased(most):
    mean = np.mean([as_table(TASK.listed(rng, ALL, most)) for _ in range(2000)], axis=0)
    assert_allclose(mean.sum(axis=1), brute_force().sum(axis=1), rtol=0.12)


def test_folds_keep_queries_whole_and_spread_rare_labels():
    index = np.arange(90)
    folds, _ = RankingTask(index % 2, index // 10, np.ones(90)).folds(rng)
    assert pd.Series(folds.argmax(0)).groupby(index // 10).nunique().eq(1).all()
    folds, _ = RankingTask((index < 4).astype(int), None, np.ones(90)).folds(rng)
    assert sorted(folds.argmax(0)[:4]) == [0, 1, 2, 3]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("features", [5, 300])
def test_the_design_is_that_of_the_differences(form, features, monkeypatch):
    monkeypatch.setattr("pacpair.estimators._linear._BLOCK_ROWS", 7)
    z, pairs = rng.normal(size=(40, features)), TASK.listed(rng, ALL, 100)
    design, plain = Differences(form(z), pairs), z[pairs.first] - z[pairs.second]
    w, values = rng.normal(size=features), rng.random(len(plain))
    assert_allclose(design.margins(w), plain @ w)
    assert_allclose(design.gradient(values), values @ plain)
    hessian = (plain.T * values) @ plain + 10 * np.eye(features)
    residual = hessian @ design.newton_step(values, np.full(features, 10.0), w) - w
    assert np.linalg.norm(residual) < (0.031 if features > 256 else 1e-8) * np.linalg.norm(w)


def test_the_standard_error_of_an_auc_is_its_spread_over_samples():
    first, second = (side.ravel() for side in np.meshgrid(np.arange(30), 30 + np.arange(50)))
    cases = HeldOutCases(np.full(1500, 1 / 1500), np.stack([first, second]))
    scores = rng.normal(size=(400, 80)) + (np.arange(80) < 30)
    merits = (scores[:, first] > scores[:, second]).astype(float)
    errors = [cases.standard_error(each) for each in merits]
    assert np.mean(errors) == pytest.approx(merits.mean(axis=1).std(), rel=0.1)


def test_copies_of_a_case_count_as_so_many_cases():
    merits, copies = np.array([1.0, -2.0, 0.5]), np.array([3, 1, 6])
    merged = HeldOutCases(copies / 10, np.stack([np.arange(3)] * 2), copies)
    assert merged.standard_error(merits) == pytest.approx(merits.repeat(copies).std() / 10**0.5)


def test_only_a_clear_lead_displaces_the_plain_candidates():
    cases = HeldOutCases(np.full(100, 0.01), np.stack([np.arange(100)] * 2))
    plain, noise = np.zeros(100), np.tile([1.0, -1.0], 50)  # a standard error of 0.1
    assert select(cases, [plain, noise + 0.09]) == 0
    assert select(cases, [plain, noise + 0.11]) == 1
    assert select(cases, [plain, noise + 0.09], plain=2) == 1


@pytest.mark.parametrize("size", [None, 5, 3000])
def test_a_large_fit_validates_on_a_sample_that_keeps_rare_labels(size, monkeypatch):
    monkeypatch.setattr(defaults, "MOST_VALIDATED", 1000)
    x = np.random.default_rng(1).normal(size=(6000, 3))
    y, qid = x @ [2, -1, 0] > (1 if size == 5 else 5.5), size and np.arange(6000) // size
    is_kept, _ = RankingTask(y.astype(int), qid, np.ones(6000)).thinned(rng, 1000)
    assert 400 < is_kept.sum() <= 1000
    assert is_kept.reshape(-1, 5).std(axis=1).max() == 0 if size == 5 else is_kept[y].all()
    ranker = PairwiseRanker(random_state=0).fit(x, y, qid)
    assert ranker.score(x, y, qid=qid) > 0.999
    assert ranker.suspicion_.shape == (6000,)
    choices = PreferenceModel(random_state=0).fit(x.reshape(-1, 2, 3), x[::2, 0] > x[1::2, 0])
    assert choices.suspicion_.mean() < 0.05


def test_a_formed_design_is_the_unformed_one(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr("pacpair.estimators._linear._BLOCK_ROWS", 7)
    monkeypatch.setattr("pacpair._apps.ratings._solve._BLOCK_ROWS", 7)
    z = rng.normal(size=(40, 5))
    pairs = RankingTask(np.arange(40) % 3, None, np.ones(40)).listed(rng, np.ones(40, bool), 40)
    formed, unformed = design_of(z, pairs), Differences(z, pairs)
    assert isinstance(formed, DenseMatrix)
    w, ridge, values = rng.normal(size=5), rng.random(5), rng.random(len(pairs.first))
    np.testing.assert_allclose(formed.margins(w), unformed.margins(w))
    np.testing.assert_allclose(formed.gradient(values), unformed.gradient(values))
    step = unformed.newton_step(values, ridge, w)
    np.testing.assert_allclose(formed.newton_step(values, ridge, w), step)


def test_a_logistic_fit_to_soft_targets_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(200, 2)), rng.random(200)
    targets = 1 / (1 + np.exp(1 - x @ [2, -1] + rng.normal(size=200)))
    shares = np.r_[targets * weights, (1 - targets) * weights] / weights.mean()
    peer = LogisticRegression(C=1 / 3, tol=1e-10).fit(np.r_[x, x], np.repeat([1, 0], 200), shares)
    slopes, intercept = logistic_fit(x, targets, weights, ridge=3)
    np.testing.assert_allclose([*slopes, intercept], np.r_[peer.coef_[0], peer.intercept_], 1e-5)


def test_sampled_pairs_put_the_higher_first_and_weigh_queries_alike():
    labels, groups = np.r_[0, 1, np.arange(20) % 4], np.r_[7, 7, np.zeros(20, int)]
    first, second = sample_of_pairs(labels, groups, 4000)
    assert (labels[first] > labels[second]).all()
    assert (groups[first] == groups[second]).all()
    assert np.mean(groups[first] == 7) == pytest.approx(0.5, abs=0.03)


def test_sampled_rows_keep_a_rare_label_and_stand_for_the_rest():
    labels = (np.arange(20_000) < 30).astype(float)
    rows, weights = sample_of_rows(labels, None, 2000)
    assert labels[rows].sum() == 30
    assert len(rows) < 2000
    assert weights.sum() == pytest.approx(20_000, rel=0.1)


@pytest.mark.parametrize(("change", "hessians"), [(0.3, 1), (6.0, 2)])
def test_a_rough_step_is_near_newtons_whether_or_not_the_old_hessian_serves(change, hessians):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(60, 30)) * np.geomspace(1e-3, 1e3, 30)
    pairs = RankingTask(np.arange(60) % 2, None, np.ones(60)).listed(rng, np.ones(60, bool))
    design, plain = Differences(z, pairs, is_rough=True), z[pairs.first] - z[pairs.second]
    ridge, gradient = np.full(30, 1e-6), rng.normal(size=len(plain)) @ plain
    curvatures = np.exp(change * rng.normal(size=len(plain)))
    with mock.patch.object(design, "hessian", wraps=design.hessian) as spy:
        design.newton_step(np.ones(len(plain)), ridge, gradient)
        step = design.newton_step(curvatures, ridge, gradient)
    hessian = (plain.T * curvatures) @ plain + np.diag(ridge)
    exact = np.linalg.solve(hessian, gradient)
    assert (step - exact) @ hessian @ (step - exact) < 0.05**2 * exact @ hessian @ exact
    assert spy.call_count == hessians
