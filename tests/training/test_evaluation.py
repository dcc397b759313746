"""`evaluate` records numbers for each epoch, and `keep_best` returns the best model."""

import pickle

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pacpair import Status, metrics, models, pairs, sampling, theory, train
from pacpair.constraints import Ball
from pacpair.training import Trainer, _checkpoint
from pacpair.trust import Trust
from tests.optional import flax_nnx

KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(-0.35, 0.35, (12, 2))
PAIRS = pairs.all_pairs(X, X[:, 0])
SETTINGS = {"epochs": 4, "steps": 10, "step_size": 0.5}
START = models.Linear(2)


def near(level):
    """The first weight grows in every epoch, so the best one can be placed anywhere."""
    return lambda model: {"near": -abs(model.weights[0] - level), "w": model.weights[0]}


@pytest.mark.parametrize(
    "settings",
    [
        {"sampler": sampling.ItemGibbs(warmup=0)},
        {"sampler": sampling.Gibbs(lambda epoch: 2.0 / (1 + epoch)), "average": 1.0},
    ],
)
def test_the_best_run_is_the_run_that_stopped_at_the_best_epoch(settings):
    settings = SETTINGS | settings
    short = train(KEY, START, PAIRS, **settings | {"epochs": 2})
    level = short.model.weights[0]
    run = train(KEY, START, PAIRS, evaluate=near(level), keep_best="near", **settings)
    assert np.argmax(run.history.metrics["near"]) == 1
    assert run.history.metrics["w"][-1] > 1.3 * level
    chex.assert_trees_all_close(
        *((each.model, each.q, each.risk, each.suspicion) for each in (run, short)), atol=1e-5
    )
    assert pickle.loads(pickle.dumps(run.history)).metrics.keys() == {"near", "w"}
    if run.suspicion is None:
        assert Trust.of(run, PAIRS).kl == pytest.approx(float(sampling.kl(run.q)), rel=1e-2)


def test_traced_closures_choose_any_epoch_but_never_a_nan():
    def fit(level, ceiling):
        def evaluate(model):
            w = model.weights[0]
            return {"near": jnp.where(w < ceiling, -abs(w - level), jnp.nan), "w": w}

        return train(KEY, START, PAIRS, evaluate=evaluate, keep_best="near", **SETTINGS)

    fit_all = jax.jit(jax.vmap(fit))
    with jax.checking_leaks():
        w = fit_all(jnp.zeros(4), jnp.ones(4)).history.metrics["w"][0]
    runs = fit_all(jnp.array([-9.0, 9, 9, 9]), jnp.array([9, 9, (w[2] + w[3]) / 2, -9]))
    assert_allclose(runs.model.weights[:, 0], w[np.array([0, 3, 2, 3])], rtol=1e-6)
    assert runs.status.tolist() == [0, 0, 0, Status.NO_BEST]
    assert pickle.loads(pickle.dumps(runs.trainer)).keep_best == "near"


def test_new_data_and_new_lambdas_are_read_but_not_compiled():
    traces, held = [], {"x": X}

    def penalty(model):
        traces.append(1)
        return 0.0 * model.weights.sum()

    def auc(model):
        return {"auc": metrics.auc(models.embed(model, held["x"]), X[:, 0] > 0)}

    def last(evaluate):
        run = train(KEY, START, PAIRS, penalty=penalty, evaluate=evaluate, **SETTINGS)
        return run.history.metrics["auc"][-1]

    first, count = last(auc), len(traces)
    held["x"] = -X
    assert first > 0.9
    assert last(auc) == last(lambda model: auc(model)) == pytest.approx(1 - first)
    assert len(traces) == count
    assert last(lambda model: {"auc": 2 * auc(model)["auc"]}) == pytest.approx(2 - 2 * first)


def test_a_run_that_diverges_keeps_its_best_and_records_nan():
    settings = SETTINGS | {"step_size": lambda step: jnp.where(step < 20, 0.5, jnp.inf)}
    with pytest.warns(RuntimeWarning, match="DIVERGED"):
        run = train(KEY, START, PAIRS, evaluate=near(0.0), keep_best="near", **settings)
    assert np.isnan(run.history.metrics["w"]).tolist() == [False, False, True, True]
    assert run.model.weights[0] == run.history.metrics["w"][0]


def test_a_checkpoint_and_a_loop_by_hand_keep_the_best_and_no_bound_covers_it(
    tmp_path, monkeypatch, capsys
):
    settings = SETTINGS | {"evaluate": near(0.0), "keep_best": "near", "projection": Ball(2.0)}
    trainer, rows = Trainer(**settings), []
    state = trainer.init(KEY, START, PAIRS)
    for _ in range(4):
        state, row = trainer.step(state, PAIRS)
        rows.append(row)
    by_hand = trainer.finish(state, PAIRS, jax.tree.map(lambda *each: np.stack(each), *rows))
    assert by_hand.model.weights[0] == rows[0].metrics["w"]
    with pytest.raises(theory.AssumptionError, match=r"^fixed number of steps[^\n]*keep_best out$"):
        theory.stability_bound(by_hand, PAIRS, input_norm=0.5)

    save, path = _checkpoint.Checkpoint.save, tmp_path / "run.npz"

    def save_and_stop(self, state, rows):
        save(self, state, rows)
        if len(rows) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(_checkpoint.Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(KEY, START, PAIRS, checkpoint=path, **settings)
    resumed = train(KEY, START, PAIRS, checkpoint=path, progress=True, **settings)
    chex.assert_trees_all_close(
        (resumed.model, resumed.history), (by_hand.model, by_hand.history), atol=1e-6
    )
    assert f"w={resumed.history.metrics['w'][-1]:.4g}" in capsys.readouterr().err
    with pytest.raises(ValueError, match="another run"):
        train(KEY, START, PAIRS, checkpoint=path, **settings | {"evaluate": near(1.0)})


@pytest.mark.slow
def test_a_mean_with_dropout_and_statistics_is_evaluated_as_it_is_returned():
    nnx = flax_nnx()
    rngs = nnx.Rngs(0)
    layers = (nnx.Linear(2, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.2, rngs=rngs))
    source = pairs.same_class(X, X[:, 0] > 0)

    def evaluate(model):
        return {"spread": jnp.std(eqx.filter_vmap(model)(X))}

    model, settings = models.Metric(nnx.Sequential(*layers)), {"batch_items": 8, "average": 0.5}
    run = train(KEY, model, source, evaluate=evaluate, **settings, **SETTINGS)
    assert_allclose(run.history.metrics["spread"][-1], models.embed(run.model, X).std(), rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep_best": "auc"}, "keep_best needs evaluate"),
        ({"evaluate": near(0), "keep_best": True}, "must be the name"),
        ({"evaluate": near(0), "keep_best": "auc"}, r"gives only \['near', 'w'\]"),
        ({"evaluate": lambda model: model.weights[0]}, "dict from names to numbers"),
        ({"evaluate": lambda model: {"w": model.weights}}, "one number for 'w'"),
        ({"evaluate": lambda model: {"w": float(model.weights[0])}}, "pure_callback"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train(KEY, START, PAIRS, **SETTINGS, **settings)
