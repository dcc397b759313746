import numpy as np
import pandas as pd
import pytest

from experiments import certified_run, coverage, generalisation_gap, stability, temperature
from experiments.bounded_task import CASES
from tests.studies import curve, run_study

SLACKS = {
    "All pairs, 500 items": 0.028,
    "Three grades, 285 items": 0.085,
    "AUC 0.76, 285 items, boolean labels": 0.09,
    "50 queries": 0.075,
    "60 voters": 0.078,
}
# In these designs pairs share items or voters, so a bound for independent pairs must fail.
DEPENDENT = {
    *SLACKS,
    "Variance-adaptive, 5000 items",
    "AUC 0.998, boolean labels",
    "AUC 0.76, labels 0 and 1",
    "AUC 0.998, labels 0 and 1",
    "2400 listed pairs of 100 items",
    "20,000 sampled pairs of 200 items",
    "300 training items",
    "A rare grade, ranked last; 1000 items",
    "About 50 positives in 2000 items",
    "Nearly perfect scores, 300 items",
    "Scores of 0 or 1, three grades",
    "Three grades, sorted by label",
    "200 items, sorted by score",
    "100 clusters of unequal size",
    "60 clusters, each from easy to hard",
    "393 + 393 items, sorted by score",
    "515 + 515, sorted, labels 0 and 1",
    "A mean, 150 respondents in order",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*coverage.SIMULATIONS, *DEPENDENT}))
def test_certificates_cover_where_treating_pairs_as_independent_does_not(name):
    found = coverage.simulate(name, 100)
    assert found["certificate"] >= 0.9  # the binomial bound is exact, and the error here is 0.022
    assert found["bound"] < 0.9
    if name in SLACKS:
        assert found["slack"] <= SLACKS[name]
    assert ("independent pairs" in found) == (name in DEPENDENT)
    if name in DEPENDENT:
        assert found["independent pairs"] < 0.9


@pytest.mark.parametrize(
    "name",
    ["All pairs, 500 items", "Three grades, 285 items", "AUC 0.76, 285 items, boolean labels"],
)
@pytest.mark.slow
def test_the_asymptotic_interval_covers_about_as_promised_when_errors_are_many(name):
    assert coverage.simulate(name, 2000)["asymptotic"] == pytest.approx(0.95, abs=0.025)


def test_certificates_are_useful_on_breast_cancer():
    certificates = coverage.breast_cancer(0)
    assert certificates["Held-out half"].bound <= 0.08
    assert certificates["Training set, randomised"].bound <= 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "extra"),
    [*((case, {}) for case in CASES), (CASES[0], {"penalty": 0.1}), (CASES[1], {"average": 0.5})],
)
def test_coupled_runs_of_train_stay_within_the_bound_and_its_tail(case, extra):
    found = stability.measure(case, 200, **extra)
    assert found.measured.any()
    assert np.all(found.measured <= found.bound)
    assert np.mean(found.excess(found.bound) > np.log(stability.ITEMS)) <= 1 / stability.ITEMS


@pytest.mark.slow
def test_four_million_items_learn_within_a_budget_and_a_bound_below_the_loss_range():
    run = certified_run.certified_runs(4_000_000, 1.0, (1,)).iloc[0]
    assert run.test_risk < 0.7 * certified_run.START_RISK
    assert 0 < run.kl <= 1
    assert run.test_risk - run.training_risk < run.bound < certified_run.LOSS_RANGE


@pytest.mark.slow
def test_the_certified_run_draws_bounds_that_hold_and_fall_with_the_items(tmp_path, monkeypatch):
    monkeypatch.setattr(certified_run, "RISK_PAIRS", 2**14)
    (bounds, risks), tables = run_study(certified_run, "--items 4000", tmp_path)
    runs = pd.read_csv(tmp_path / "certified_run.csv")
    assert (runs.test_risk - runs.training_risk < runs.bound).all()
    for scale in (1, 0.1):
        rows, label = runs[runs.scale == scale], f"η = {scale}/√T"
        assert rows.n.tolist() == [4, 40, 400, 4000]
        assert rows.bound.is_monotonic_decreasing
        np.testing.assert_allclose(curve(bounds, label), [rows.n, rows.bound])
        np.testing.assert_allclose(curve(risks, label), [rows.n, rows.test_risk])
    shown = tables["certified-run"]["Bound on the gap"].astype(float)
    np.testing.assert_allclose(shown, runs.bound[runs.n == 4000], atol=5e-4)


@pytest.mark.slow
def test_the_coverage_study_draws_and_tabulates_what_it_simulates(tmp_path, monkeypatch):
    designs = {name: coverage.SIMULATIONS[name] for name in ("50 queries", "NDCG@5, 50 queries")}
    monkeypatch.setattr(coverage, "SIMULATIONS", designs)
    [panel], tables = run_study(coverage, "--repetitions 20", tmp_path)
    expected = pd.DataFrame([coverage.simulate(name, 20) for name in designs])
    for column, title in {
        "certificate": "Covers",
        "asymptotic": "Asymptotic covers",
        "independent pairs": "Independent pairs cover",
    }.items():
        shares, names = curve(panel, column)
        assert names.tolist() == list(designs)
        np.testing.assert_allclose(shares, expected[column])
        np.testing.assert_allclose(tables["coverage"][title].astype(float), expected[column])
    medians = tables["breast-cancer"][["Estimate, median", "Bound, median"]].to_numpy(float)
    assert medians.shape == (3, 2)
    assert (medians[:, 0] < medians[:, 1]).all()


@pytest.mark.slow
def test_the_gap_study_draws_gaps_under_both_bounds(tmp_path, monkeypatch):
    monkeypatch.setattr(generalisation_gap, "CASES", CASES[1:3])
    monkeypatch.setattr(generalisation_gap, "SIZES", dict.fromkeys((False, True), (8, 16)))
    panels, tables = run_study(generalisation_gap, "--trials 2", tmp_path)
    assert tables["gap"]["Trials above either"].tolist() == ["0", "0"]
    for panel, slope in zip(panels, tables["gap"]["Its slope"], strict=True):
        sizes, gaps = curve(panel, "measured (root mean square)")
        assert sizes.tolist() == [8, 16]
        assert float(slope) == pytest.approx(np.log2(gaps[1] / gaps[0]), abs=0.0051)
        assert (gaps < curve(panel, "uniform bound")[1]).all()
        assert (gaps < curve(panel, "stability bound")[1]).all()


@pytest.mark.slow
def test_the_stability_study_draws_every_item_under_the_diagonal(tmp_path):
    panels, tables = run_study(stability, "--runs 2", tmp_path)
    table = tables["stability"]
    assert table["Above the bound"].tolist() == ["0 of 32"] * len(CASES)
    for panel, largest in zip(panels[: len(CASES)], table["Largest"], strict=True):
        dots = [line.get_xydata() for line in panel.lines if line.get_marker() == "."]
        bounds, measured = np.concatenate(dots).T
        assert len(bounds) == 32
        ratio = np.max(measured[bounds > 0] / bounds[bounds > 0])
        assert 0 < ratio <= 1
        assert float(largest) == pytest.approx(ratio, abs=0.0051)


@pytest.mark.slow
def test_the_temperature_study_draws_a_kl_that_falls_and_the_errors_of_its_table(tmp_path):
    (errors, kls, _, *bars), tables = run_study(temperature, "--trials 2", tmp_path)
    for noise, panel in zip(temperature.NOISES, bars, strict=True):
        nus, kl = curve(kls, noise)
        assert (np.diff(kl[nus >= 1]) < 0).all()
        assert 0 < kl[-1] < kl[0] / 100
        shown = tables["samplers"].set_index("Test error")[noise].str.split().str[0].astype(float)
        np.testing.assert_allclose([bar.get_width() for bar in panel.patches], shown, atol=5.1e-5)
        assert shown.between(0, 0.5, inclusive="neither").all()
        # Both halves of the study train Gibbs(1), from the same keys.
        assert curve(errors, noise)[1][nus == 1] == pytest.approx(shown["Gibbs(1)"], abs=1e-4)
