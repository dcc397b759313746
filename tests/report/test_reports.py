"""What the reports say and draw. tests/cli checks whole pages."""

from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.metrics import roc_curve

from pacpair._apps.report import Effect, _plots, feature_effects
from pacpair._apps.report._fit import _certificate_sentence


@pytest.mark.parametrize(
    ("bound", "said"), [(0.12301, "at most 12.4% of new pairs"), (0.5, "shows nothing")]
)
def test_a_bound_is_rounded_up_and_a_useless_one_is_called_so(bound, said):
    summary = {"task": "ranking", "certificate": {"bound": bound, "delta": 0.025}}
    summary["read"] = dict.fromkeys(["group", "cluster", "time", "unit"])
    assert _certificate_sentence(summary).startswith("With 97.5% confidence")
    assert said in _certificate_sentence(summary)


def test_the_trust_plot_shows_gibbs_weights():
    axes = Figure().subplots()
    _plots.trust.__wrapped__(axes, np.repeat([-1.0, 2.0], [100, 300]), 0.5)
    prior, q = (patch.get_data().values[[0, -1]] for patch in axes.patches)
    weights = np.array([1, 3]) / (1 + np.exp([1, -2])) ** 2
    np.testing.assert_allclose(prior, [0.25, 0.75])
    np.testing.assert_allclose(q, weights / weights.sum())


def test_the_roc_curve_is_scikit_learns():
    rng, axes = np.random.default_rng(0), Figure().subplots()
    chances = rng.integers(21, size=200) / 20
    outcomes = rng.random(200) < chances
    _plots._roc.__wrapped__(axes, chances, outcomes)
    expected = np.column_stack(roc_curve(outcomes, chances, drop_intermediate=False)[:2])
    np.testing.assert_allclose(np.unique(axes.lines[0].get_xydata(), axis=0), expected)


@pytest.mark.filterwarnings("error")
def test_any_name_is_drawn_as_text():
    names = ["$x_$", r"$\frac$", "</svg>&", "東京", "bell\a", "long" * 99]
    effects = [Effect(name, 1.0, np.arange(2.0), np.arange(2.0)) for name in names]
    for plot, length in ((_plots.importances, 39), (_plots.curves, 29)):
        texts = set(ElementTree.XML(plot(effects)).itertext())
        assert {*names[:4], r"bell\x07", ("long" * 10)[:length] + "…"} <= texts


@pytest.mark.parametrize("features", [5, 300])
def test_effects_find_the_features_that_matter_and_their_shapes(features):
    x = np.random.default_rng(0).normal(size=(400, features))
    x[:, 2] = np.arange(400) // 2  # it never differs within a pair
    names, pairs = [f"x{k}" for k in range(features)], np.arange(400).reshape(-1, 2).T
    line, bowl = feature_effects(lambda x: x[:, 1] ** 2 + x[:, 2] - 3 * x[:, -1], x, pairs, names)
    assert (line.name, bowl.name) == (names[-1], "x1")
    assert line.importance == pytest.approx(3 * np.sqrt(np.mean(np.subtract(*x[pairs, -1]) ** 2)))
    np.testing.assert_allclose(bowl.scores, bowl.values**2 - np.mean(x[::2, 1] ** 2))


def test_sparse_rows_have_the_effects_of_dense_ones_and_stay_sparse():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 200)) * (rng.random((100, 200)) < 0.2)
    w, names, pairs = rng.normal(size=200), [*map(str, range(200))], np.arange(100).reshape(2, -1)
    dense = feature_effects(lambda x: np.tanh(x @ w / 9), x, pairs, names)
    found = feature_effects(
        lambda x: np.tanh(x.toarray() @ w / 9), sparse.csr_array(x), pairs, names
    )
    assert [effect.name for effect in found] == [effect.name for effect in dense] != []
    for ours, theirs in zip(found, dense, strict=True):
        np.testing.assert_allclose(np.hstack(ours[1:]), np.hstack(theirs[1:]), atol=1e-12)
