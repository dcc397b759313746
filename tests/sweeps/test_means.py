"""`Sweep.compare` against SciPy's paired test, and what `Sweep.plot` draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pacpair import Status, sampling
from pacpair.sweeps import Sweep

AXES = {
    "sampler": np.array(["Uniform()", "other"]),
    "nu": np.array([10, 0.1, 1], np.float32),
    "noise": np.array([0, 0.4]),
    "seed": np.arange(5),
}
RNG = np.random.default_rng(0)
ERROR = RNG.normal(size=5) + 0.01 * RNG.normal(size=(2, 3, 2, 5))  # the seeds differ the most
CURVES = RNG.normal(size=(2, 3, 2, 5, 12))


def results(**statuses):
    status = np.zeros((2, 3, 2, 5))
    for name, place in statuses.items():
        status[place] = np.nan if name == "missing" else Status[name]
    return Sweep(AXES, {"error": ERROR, "curve": CURVES, "status": status})


def assert_paired(row, other, baseline):
    test = stats.ttest_rel(other, baseline)
    means = [other.mean(), baseline.mean(), other.mean() - baseline.mean()]
    expected = [*means, stats.sem(other - baseline), *test.confidence_interval(), len(other)]
    assert_allclose(row.drop("failed").to_numpy(float), expected)


def test_differences_are_paired_by_seed():
    table = results().compare("error", "sampler", sampling.Uniform())
    assert table.index.names == ["nu", "noise", "sampler"]
    assert len(table) == 6
    assert_paired(table.loc[1, 0.4, "other"], ERROR[1, 2, 1], ERROR[0, 2, 1])
    assert table["standard_error"].max() < stats.sem(ERROR[0, 0, 0]) / 10
    by_nu = results().compare("curve", "nu", 0.1)
    assert_paired(by_nu.loc["other", 0, 12, 10], CURVES[1, 0, 0, :, -1], CURVES[1, 1, 0, :, -1])


def test_a_failed_run_blanks_its_rows_unless_its_seed_is_skipped_on_both_sides():
    failed = results(DIVERGED=(0, 2, 1, 4))
    table = failed.compare("error", "sampler", "Uniform()")
    assert table["failed"].tolist() == [0, 0, 0, 0, 0, 1]
    assert table.iloc[-1].drop(["seeds", "failed"]).isna().all()
    assert table.iloc[:-1].notna().all(axis=None)
    skipped = failed.compare("error", "sampler", "Uniform()", skip_failed=True)
    assert_paired(skipped.iloc[-1], ERROR[1, 2, 1, :4], ERROR[0, 2, 1, :4])
    assert skipped["failed"].iloc[-1] == 1


@pytest.mark.filterwarnings("error")
def test_runs_that_are_only_missing_are_skipped():
    table = results(missing=(1, 2, 1, 4)).compare("error", "sampler", "Uniform()")
    assert_paired(table.iloc[-1], ERROR[1, 2, 1, :4], ERROR[0, 2, 1, :4])
    assert not table["failed"].any()
    one = results(missing=np.s_[..., 1:]).compare("error", "sampler", "Uniform()")
    assert one["difference"].notna().all()
    assert one[["standard_error", "low", "high"]].isna().all(axis=None)


def band(panel, number):
    [path] = panel.collections[2 * number + 1].get_paths()
    x, y = path.vertices.T
    return np.array([[y[x == place].min(), y[x == place].max()] for place in np.unique(x)]).T


def test_a_plot_has_a_mean_and_a_standard_error_for_every_point():
    figure = results().plot("error", "nu")
    assert [panel.get_title("left") for panel in figure.axes] == ["noise = 0", "noise = 0.4"]
    assert figure.legends[0].get_texts()[1].get_text() == "other"
    panel, runs = figure.axes[1], ERROR[1, [1, 2, 0], 1]
    assert panel.get_xscale() == "log"
    assert_allclose(panel.lines[1].get_xydata().T, [[0.1, 1, 10], runs.mean(axis=1)])
    assert_allclose(band(panel, 1), runs.mean(axis=1) + np.outer([-1, 1], stats.sem(runs, axis=1)))


def test_a_result_for_each_epoch_is_drawn_over_the_epochs_or_at_one():
    [panel] = results().plot("curve", by="nu", at={"sampler": "other", "noise": 0.4}).axes
    assert panel.get_xscale() == "linear"
    assert_allclose(panel.lines[2].get_xydata().T, [range(1, 13), CURVES[1, 2, 1].mean(axis=0)])
    [panel] = results().plot("curve", "sampler", at={"epoch": 12, "nu": 1, "noise": 0}).axes
    assert_allclose(panel.lines[0].get_ydata().astype(float), CURVES[:, 2, 0, :, -1].mean(axis=1))


@pytest.mark.parametrize("skip_failed", [False, True])
def test_a_plot_marks_a_failed_run(skip_failed):
    failed = results(DIVERGED=(0, 2, 1, 4))
    figure = failed.plot("error", "nu", at={"noise": 0.4}, skip_failed=skip_failed)
    line, cross, _ = figure.axes[0].lines
    assert_allclose(line.get_ydata()[1], ERROR[0, 2, 1, :4].mean() if skip_failed else np.nan)
    assert (cross.get_marker(), list(cross.get_xdata())) == ("x", [1])
    assert ("4 to 5 seeds" if skip_failed else "of 5 seeds") in figure.get_suptitle()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.compare("error", "seed", 0), "has the axes .* and not 'seed'"),
        (lambda r: r.compare("error", "nu", 2), "nu has the values"),
        (lambda r: r.compare("error", "nu", "other"), "nu has the values"),
        (lambda r: r.compare("error", "sampler", 0), "sampler has the values"),
        (lambda r: r.plot("error", "epoch"), "and not 'epoch'"),
        (lambda r: r.plot("error", "nu", by="nu"), "different axes"),
        (lambda r: r.plot("curve", "nu", by="noise", at={"size": 1}), "and not 'size'"),
        (lambda r: r.plot("curve", "noise"), "36 panels"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(results())
