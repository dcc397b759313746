"""What users pickled with a release still opens, and carries on as it would have.

`python -m tests.releases` adds the current version's file.
"""

import pickle
from importlib.metadata import version
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest

from pacpair import _migrations, estimators, models, online, pairs, sampling, theory
from pacpair.training import Trainer

FOLDER = Path(__file__).parent / "pickles"

X = np.sin(np.arange(120.0) ** 2).reshape(60, 2)
Y = (X[:, 0] > X[:, 1] - 0.3).astype(int)
SIDES = np.stack([np.arange(60) % 3, 3 + np.arange(60) % 2], axis=1)
LEARNER = online.Learner(buffer=online.RSx(5), step_size=online.InverseSqrt(0.3))
TRAINER = Trainer(sampler=sampling.Gibbs(), step_size=0.1, epochs=2, steps=5)
ITEM_TRAINER = Trainer(sampler=sampling.ItemGibbs(warmup=0), step_size=0.1, epochs=2, steps=5)
OPTIONS = pd.concat({"bus": pd.DataFrame(X[::2]), "car": pd.DataFrame(X[1::2])}, axis=1)


class Scaled(eqx.Module):
    weights: np.ndarray
    scale: float

    __setstate__ = _migrations.upgrading(
        lambda old: {name.replace("factor", "scale"): value for name, value in old.items()}
    )


def make():
    key, quick = jax.random.key(0), {"nu": 2.0, "penalty": 0.1, "random_state": 0}
    return {
        "ranker": estimators.PairwiseRanker(**quick).fit(X, Y),
        "preference": estimators.PreferenceModel(**quick).fit(X.reshape(30, 2, 2), Y[::2]),
        "board": estimators.Leaderboard(**quick).fit(SIDES, Y, np.arange(60) % 4),
        "metric": estimators.MetricLearner(**quick).fit(X, Y),
        "online": estimators.OnlineRanker(buffer_size=5, random_state=0).fit(X, Y),
        "stream": LEARNER.feed(LEARNER.init(key, models.Linear(2), X[0]), X, Y),
        "epoch": TRAINER.init(key, models.Linear(2), pairs.ranked(X, Y)),
    }


def make_since_0_2():
    key, quick = jax.random.key(0), {"nu": 2.0, "penalty": 0.1, "random_state": 0}
    source, time = pairs.ranked(X, Y), np.arange(60)
    return {
        "network": estimators.PairwiseRanker(hidden_layer_sizes=(3,), **quick).fit(X, Y),
        "options": estimators.PreferenceModel(constant=True, **quick).fit(OPTIONS, Y[::2]),
        "season": estimators.Leaderboard(half_life=30).fit(
            SIDES, np.where(time % 7, Y, 0.5), cluster=time // 2, time=time, covariates=X[:, 1:]
        ),
        "certified": theory.CertifiedStream(
            LEARNER, LEARNER.init(key, models.Linear(2), X[0])
        ).feed(X, Y),
        "trainer": ITEM_TRAINER,
        "items": ITEM_TRAINER.step(ITEM_TRAINER.init(key, models.Linear(2), source), source)[0],
        "models": [
            jax.tree.map(lambda leaf: leaf + 0.5, model)
            for model in (models.Bilinear(2), models.mahalanobis(2), models.Ratings(3))
        ],
        "covariates": models.WithCovariates(models.Metric(eqx.nn.Linear(2, 2, key=key))),
    }


def uses_since_0_2(saved):
    season, (bilinear, metric, ratings) = saved["season"], saved["models"]
    return [
        saved["ranker"].predict_proba(X),
        saved["network"].predict_proba(X),
        saved["options"].predict_proba(OPTIONS),
        saved["options"].constant_,
        season.predict_outcomes(SIDES, covariates=X[:, 1:]),
        season.chance_ahead(SIDES),
        season.ranks().astype(float),
        season.next_pairs(2)["gain"],
        season.timeline_,
        saved["online"].partial_fit(np.tile(X, (5, 1)), np.tile(Y, 5)).stream_bound().estimate,
        saved["certified"].feed(X, Y).bound().estimate,
        saved["trainer"].step(saved["items"], pairs.ranked(X, Y))[0].model.weights,
        [model.compare(model(X[1]), model(X[2])) for model in (bilinear, metric)],
        ratings(1),
        saved["covariates"](X[1]),
    ]


def uses(saved):
    return [
        saved["ranker"].predict(X),
        saved["ranker"].certify(X + 1, Y == 1).bound,
        saved["preference"].predict_proba(X.reshape(30, 2, 2)),
        saved["board"].ratings_.to_numpy(),
        saved["board"].voter_suspicion_.to_numpy(),
        saved["board"].predict_proba(SIDES),
        saved["metric"].transform(X),
        saved["online"].partial_fit(X, Y).predict(X),
        LEARNER.feed(saved["stream"], X, Y).average.weights,
        TRAINER.step(saved["epoch"], pairs.ranked(X, Y))[0].model.weights,
        *(uses_since_0_2(saved) if "network" in saved else ()),
    ]


of_each_release = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.pickle")), ids=lambda path: path.stem
)


@of_each_release
def test_pickles_of_a_release_still_work(path):
    content, expected = pickle.loads(path.read_bytes())
    saved = pickle.loads(content)
    results = uses(saved)
    # A bound may have become tighter since. Y's labels are two classes, as that release assumed.
    assert 0 < results.pop(1) <= expected.pop(1) + 0.01
    assert saved["metric"].certify(X + 1, Y).effective_size > 1
    for found, then in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, then, atol=1e-5)


@of_each_release
def test_pickled_estimators_still_recognise_their_training_rows(path):
    saved = pickle.loads(pickle.loads(path.read_bytes())[0])
    saved = saved["ranker"], saved["preference"], saved["board"]
    data = (X, Y), (X.reshape(30, 2, 2), Y[::2]), (SIDES, Y)
    for estimator, (x, y) in zip(saved, data, strict=True):
        for each in (estimator, pickle.loads(pickle.dumps(estimator))):
            with pytest.raises(ValueError, match="training set"):
                each.certify(x[::-1], y[::-1])
    # The same pairings with as many wins, but in other games, are new votes.
    assert saved[2].certify(SIDES, np.roll(Y, 1)).effective_size == 60


def test_an_equinox_module_is_upgraded_as_it_is_opened():
    old = Scaled(np.ones(2), 2.0)
    vars(old)["factor"] = vars(old).pop("scale")
    assert eqx.tree_equal(pickle.loads(pickle.dumps(old)), Scaled(np.ones(2), 2.0))


def record():
    content = pickle.dumps(make() | make_since_0_2())
    results = [np.array(result) for result in uses(pickle.loads(content))]
    with (FOLDER / f"{version('pacpair')}.pickle").open("xb") as file:
        pickle.dump((content, results), file)
