"""What scikit-learn, and every user, expects of all five."""

import pickle
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from pacpair.estimators import (
    Leaderboard,
    MetricLearner,
    OnlineRanker,
    PairwiseRanker,
    PreferenceModel,
)
from scripts.reference import attribute_names

BATCH = [PairwiseRanker, PreferenceModel, Leaderboard, MetricLearner]
WEIGHTS_AS_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "pairs are sampled"
    for kind in ("dense", "sparse")
}


def data_for(kind, count=300):
    rng = np.random.default_rng(0)
    if kind is Leaderboard:
        sides = np.array([rng.choice(6, 2, replace=False) for _ in range(count)])
        return sides, (sides @ [1, -1] + rng.logistic(size=count) > 0).astype(int)
    x = rng.normal(size=(count, 2, 4))
    if kind is PreferenceModel:
        return x, (x[:, 0, 0] > x[:, 1, 0]).astype(int)
    return x[:, 0], (x[:, 0, 0] > 0).astype(int)


def seeded(kind):
    """A metric's search is long, and only some tests are about it."""
    given = {"nu": np.inf, "penalty": 0.1, "epochs": 4} if kind is MetricLearner else {}
    return kind(random_state=0, **given)


def output(model, x):
    return model.transform(x) if isinstance(model, MetricLearner) else model.decision_function(x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [PairwiseRanker, OnlineRanker, MetricLearner])
def test_check_estimator(kind):
    check_estimator(kind(), expected_failed_checks=WEIGHTS_AS_REPEATS)


@pytest.mark.parametrize("kind", [*BATCH, OnlineRanker])
def test_clones_and_pickles_agree(kind):
    x, y = data_for(kind)
    model = kind(random_state=0)
    with pytest.raises(NotFittedError):
        output(model, x)
    expected = output(model.fit(x, y), x)
    np.testing.assert_array_equal(output(pickle.loads(pickle.dumps(model)), x), expected)
    np.testing.assert_array_equal(output(clone(model).fit(x, y), x), expected)


@pytest.mark.parametrize("kind", [*BATCH, OnlineRanker])
def test_pipelines_and_searches(kind):
    x, y = data_for(kind)
    last = [KNeighborsClassifier()] if kind is MetricLearner else []
    pipeline = make_pipeline(FunctionTransformer(), seeded(kind), *last)
    floor = -0.5 if kind in (PreferenceModel, Leaderboard) else 0.9
    assert cross_val_score(pipeline, x, y, cv=2, error_score="raise").min() > floor
    name = f"{kind.__name__.lower()}__random_state"
    search = GridSearchCV(pipeline, {name: [0, 1]}, cv=2, error_score="raise").fit(x, y)
    assert search.best_score_ > floor


@pytest.mark.parametrize("kind", [*BATCH, OnlineRanker])
def test_folds_of_other_sizes_do_not_compile_again(kind, caplog):
    x, y = data_for(kind)
    with jax.log_compiles():
        kind(random_state=0).fit(x[:290], y[:290])
        jax.jit(lambda: 0)()
        assert "Compiling" in caplog.text
        caplog.clear()
        kind(random_state=1).fit(x[13:], y[13:])
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("kind", BATCH)
def test_the_choice_and_its_scores_are_plain_data(kind):
    x, y = data_for(kind)
    listed = {"nu": [np.inf, 2.0], "penalty": [1.0, 0.1]} if kind is Leaderboard else {}
    model = kind(random_state=0, **listed).fit(x, y)
    table = pd.DataFrame(model.validation_).set_index(["nu", "penalty"]).score
    assert table.notna().all()
    assert table[model.nu_, model.penalty_] >= table[np.inf].max() - 0.01
    assert model.history_["risk"][-1] < model.history_["risk"][0]
    assert model.suspicion_.shape == y.shape
    assert set(attribute_names(kind)) <= set(vars(model))
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(model)))


@pytest.mark.parametrize("kind", BATCH)
@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"nu": 0}, None, "nu must be positive"),
        ({"nu": "best"}, None, "nu must be 'auto'"),
        ({"penalty": -1}, None, "penalty must be finite and not negative"),
        ({}, np.ones(7), "one value per row"),
        ({}, np.zeros(300), "every weight is zero"),
        ({}, -np.ones(300), "not negative"),
    ],
)
def test_bad_settings_are_named(kind, settings, weights, message):
    with pytest.raises(ValueError, match=message):
        kind(**settings).fit(*data_for(kind), sample_weight=weights)


@pytest.mark.parametrize("kind", BATCH)
def test_rows_without_weight_teach_nothing(kind):
    x, y = data_for(kind)
    weights = np.arange(len(y)) % 3 == 0
    fit = partial(kind(random_state=0).fit, x, sample_weight=weights)
    expected = output(fit(y), x)
    np.testing.assert_allclose(output(fit(np.where(weights, y, 1 - y)), x), expected, atol=1e-4)


@pytest.mark.parametrize("kind", BATCH)
@pytest.mark.filterwarnings("ignore:some items only ever won", "ignore:the items form")
def test_two_rows_are_enough(kind):
    x, _ = data_for(kind, 2)
    model = kind(random_state=0).fit(x, [0, 1])
    assert np.isfinite(output(model, x)).all()
    assert np.isfinite(model.suspicion_).all()
