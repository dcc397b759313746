"""The models, sweeps and checkpoints that a release saved still open, with the same numbers.

Those of 0.1.0 are in tests/io/version_1 and tests/sweeps/version-1.
"""

import io
import json
import shutil
import warnings
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pacpair import Status, losses, models, pairs, sampling, sweep, train, workflows
from pacpair.estimators import MetricLearner
from pacpair.io import save_model
from pacpair.sweeps import Sweep
from pacpair.training import _checkpoint

HERE = Path(__file__).parent


def of_each_release(pattern):
    paths = sorted(HERE.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(HERE)))


def saved_models(folder):
    """Save models that between them use every key of the format. Yields each one's rows."""
    rng = np.random.default_rng(0)
    a, b, c, d = rng.normal(size=(4, 240))
    wins = a + b + rng.logistic(size=240) / 2 > 0
    loans = pd.DataFrame(
        {
            "id": [f"L{k}" for k in range(240)],
            "amount": [f"${value:,.0f}" for value in 5000 + 1000 * a],
            "opened": (pd.Timestamp("2020-06-01") + pd.to_timedelta((200 * b).round(), "D")).date,
            "grade": pd.cut(c, [-9, -0.5, 0.5, 9], labels=["low", "middle", "high"]),
            "income": np.where(~wins & (d > 0), np.nan, d.round(2)),
            "debt": ["refused" if k % 40 == 3 else f"{value:.2f}" for k, value in enumerate(c * d)],
            "home": rng.choice(["own", "rent"], 240),
            "label": wins,
        }
    )
    trips = pd.DataFrame({"cost_bus": -a, "cost_car": b, "time_bus": c, "time_car": d}).round(2)
    trips["choice"] = np.where(wins | (c > 1), "bus", "car")
    first = rng.integers(6, size=240)
    second = first // 3 * 3 + (first + rng.integers(1, 3, 240)) % 3  # two leagues of three
    names = np.array(["Ash", "Elm", "Zoë", "007", "NA", "Yew"])
    games = pd.DataFrame({"left": names[first], "right": names[second], "rest": a.round(2)})
    games = games.assign(words_left=rng.integers(1, 99, 240), words_right=rng.integers(1, 99, 240))
    games["winner"] = np.where(a + first - second + 2 * d > -0.5, "left", "right")

    quick = {"nu": np.inf, "penalty": 0.01, "holdout": 0}
    for name, rows, workflow, settings in [
        ("ranker", loans, workflows.fit, quick | {"model": "linear"}),
        ("network", loans, workflows.fit, quick | {"hidden": (3, 2)}),
        (
            "preference",
            trips,
            workflows.fit,
            quick | {"model": "linear", "options": ("bus", "car")},
        ),
        ("ratings", games, workflows.rate, {"home": True, "covariate": ("rest", "words")}),
    ]:
        workflow(rows, out=folder / "results", **settings)
        shutil.move(folder / "results" / "model.json", folder / f"{name}.json")
        shutil.rmtree(folder / "results")
        if name == "ratings":  # an item of the other league, and a stranger
            rows.loc[:1, "right"] = [names[(first[0] + 3) % 6], "Oak"]
        yield name, rows[:8]

    points = pd.DataFrame({"a": a, "b": b, "c": c}).round(2)
    learner = MetricLearner(n_components=2, nu=np.inf, penalty=0.01, random_state=0)
    save_model(learner.fit(points, wins), folder / "metric.json")
    yield "metric", points[:8]

    learner = MetricLearner(n_components=16, hidden_layer_sizes=(3,), random_state=0)
    save_model(learner.fit(points, wins), folder / "head.json")
    yield "head", points[:8]


def predictions(model):
    return workflows.predict(model, model.with_suffix(".csv")).scores.to_csv(index=False)


@of_each_release("models/*.json")
def test_a_saved_model_gives_the_columns_and_scores_that_it_gave(path):
    then = pd.read_csv(path.with_suffix(".scores.csv"))
    found = pd.read_csv(io.StringIO(predictions(path)))
    assert then.filter(regex="score|component").std().min() > 0.01
    if "comparable" in then:  # strangers and groups that never met used to get a chance
        is_apart = ~then["comparable"]
        assert found["chance_of_first"].isna().equals(is_apart)
        then, found = then[~is_apart], found[~is_apart]
    pd.testing.assert_frame_equal(found[then.columns], then, rtol=1e-9, atol=1e-9)


def test_the_saved_models_use_all_that_version_2_added():
    files = [json.loads(path.read_text()) for path in HERE.glob("0.2.0/models/*.json")]
    columns = [column for file in files for column in file["inputs"].get("columns", [])]
    assert {file["kind"] for file in files} == {"ranker", "preference", "metric", "ratings"}
    assert {key for file in files for key in file if file[key]} >= {
        *("biases", "calibration", "components", "constant", "covariates", "groups")
    }
    assert {column.get("kind") for column in columns} >= {"amount", "blank", "date", "ordered"}
    assert any("blanks" in column for column in columns)


def test_a_saved_model_uses_all_that_version_3_added():
    file = json.loads((HERE / "0.3.0" / "models" / "head.json").read_text())
    assert file["version"] == 3
    assert all(file[key] for key in ("checksum", "skip", "unit_length"))


def swept(key, loss, size, margin):
    return {"value": loss(margin), "powers": (margin**size) ** jnp.arange(2)}


@of_each_release("sweep")
def test_a_sweeps_directory_opens_with_its_labels_and_results(path):
    saved = Sweep.load(path)
    assert {name: values.tolist() for name, values in saved.axes.items()} == {
        "loss": ["hinge", "logistic"],
        "size": [1, 2],
        "margin": [0.5, 3],
        "seed": [0],
    }
    runs = saved.to_frame()
    hinge, logistic = np.maximum(1 - runs.margin, 0), np.logaddexp(0, -runs.margin)
    assert runs.status.tolist() == ["OK"] * 8
    assert_allclose(saved["value"].ravel(), np.r_[hinge[:4], logistic[4:]], rtol=1e-5)
    assert_allclose(saved["powers"][..., 1].ravel(), runs.margin ** runs["size"], rtol=1e-6)


def checkpointed(path, **constants):
    """A run with all that a state can carry: Adam's moments, an average and a sampler's memory."""
    x = np.arange(48).reshape(16, 3) ** 2 % 11 / 4 - 1
    return train(
        jax.random.key(0),
        models.Linear(3),
        pairs.ranked(x, x[:, 0] > x[:, 1]),
        sampler=sampling.ItemGibbs(warmup=1, **constants),
        optimizer=optax.adam,
        step_size=0.1,
        average=0.5,
        epochs=4,
        steps=5,
        checkpoint=path,
    )


def checkpointed_best(path):
    """A run that also carries a posterior of the labels, its metrics and its best model."""
    x = np.arange(72).reshape(24, 3) ** 2 % 11 / 4 - 1
    return train(
        jax.random.key(0),
        models.Cosine(models.Functional(jnp.matmul, jnp.eye(3))),
        pairs.same_class(x, x.argmax(axis=1)),
        loss=losses.InfoNCE(),
        sampler=sampling.LabelPosterior(),
        # The best is an early model, which a resumed run can have only from the file.
        evaluate=lambda model: {"nearness": -jnp.abs(model.encoder.params - jnp.eye(3)).sum()},
        keep_best="nearness",
        step_size=0.01,
        epochs=4,
        steps=5,
        batch_items=8,
        checkpoint=path,
    )


CHECKPOINTED = {"checkpoint": checkpointed, "checkpoint-best": checkpointed_best}


def numbers(run):
    [weights] = jax.tree.leaves(run.model)
    found = {"weights": weights, "risk": run.history.risk, "suspicion": run.suspicion}
    found |= run.history.metrics
    return {name: np.asarray(values).tolist() for name, values in found.items()}


@of_each_release("checkpoint*.npz")
def test_a_checkpoint_resumes_to_the_result_of_the_whole_run(path, tmp_path, monkeypatch):
    copy = shutil.copy(path, tmp_path)
    # As in any later release, whose code may differ.
    monkeypatch.setattr(_checkpoint, "version", lambda name: "later")
    save = _checkpoint.Checkpoint.save
    with (
        mock.patch.object(_checkpoint.Checkpoint, "save", autospec=True, side_effect=save) as saves,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*other versions of the libraries")
        run = CHECKPOINTED[path.stem](copy)
    assert saves.call_count == 2
    assert run.status == Status.OK
    for name, then in json.loads(path.with_suffix(".json").read_text()).items():
        assert_allclose(numbers(run)[name], then, atol=1e-5, err_msg=name)


@of_each_release("checkpoint.npz")
def test_a_checkpoint_is_not_that_of_a_run_with_another_value_of_a_new_field(path, tmp_path):
    with pytest.raises(ValueError, match="another run"):
        checkpointed(shutil.copy(path, tmp_path), sharpness=3)


def record(folder):
    (saved := folder / "models").mkdir()
    for name, rows in saved_models(saved):
        rows.to_csv(saved / f"{name}.csv", index=False)
        (saved / f"{name}.scores.csv").write_text(predictions(saved / f"{name}.json"), "utf-8")

    grid = {"loss": [losses.hinge, losses.logistic], "size": [1, 2], "margin": [0.5, 3]}
    sweep(swept, grid, static=["size"], directory=folder / "sweep", progress=False)

    save = _checkpoint.Checkpoint.save

    def save_the_first_half(self, state, rows):
        if len(rows) <= 2:
            save(self, state, rows)

    for name, run in CHECKPOINTED.items():
        with mock.patch.object(_checkpoint.Checkpoint, "save", save_the_first_half):
            whole = run(folder / f"{name}.npz")
        (folder / f"{name}.json").write_text(json.dumps(numbers(whole)) + "\n")
