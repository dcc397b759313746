import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pacpair import Status, metrics, pairs, paper
from pacpair.adversary import InputAscent, WeightAscent
from pacpair.paper import _curves, _trial
from tests import oracles


def test_task_follows_the_protocol(key):
    make = jax.jit(jax.vmap(_trial.draw_sample, (0, None, None)))
    data = make(jax.random.split(key, 20), 5, 1.0)
    x, scores = np.stack(data.items, axis=-1), np.asarray(data.scores)
    winners, losers = np.moveaxis(np.asarray(data.pairs), -1, 0)
    trial = np.arange(20)[:, None]

    assert np.all(scores[trial, winners] > scores[trial, losers])
    unordered = np.sort([winners.ravel(), losers.ravel()], axis=0).T.tolist()
    expected = {(i, j): 1 for j in range(5) for i in range(j)}
    assert oracles.fit_p_value(list(map(tuple, unordered)), expected) > 1e-3
    for values in (x, scores - x @ [1.5, -1], np.array(data.test_items)):
        assert stats.kstest(values.ravel(), "norm").pvalue > 1e-3


def test_tiled_errors_equal_the_public_metrics():
    x = tuple(np.random.default_rng(0).normal(size=(2, 100)).astype(np.float32))
    model = _curves.Plane((jnp.array(3.0), jnp.array(-1.0)))
    source, attack = pairs.ranked(x, _trial.true_scores(x)), WeightAscent(0.3, step_size=1)
    expected = [
        metrics.pair_error(model, source),
        metrics.weight_attack_error(model, source, attack),
        metrics.input_attack_error(model, source, InputAscent(0.3)),
    ]
    assert len(set(np.round(expected, 2))) == 3
    assert_allclose(jax.jit(_curves.errors)(model, x, attack, True), expected, atol=1e-6)


@pytest.mark.parametrize(
    "ascent_steps", [pytest.param(0, marks=pytest.mark.slow), 6], ids=["SGD-Q", "SGDA-Q"]
)
def test_a_public_trial_is_a_trial_of_figure_3(key, ascent_steps):
    settings = {"epochs": 3, "radius": 0.05 if ascent_steps else None}
    found = jax.jit(jax.vmap(lambda n: paper.trial(key, n, 1.0, **settings)))(jnp.array([30, 101]))
    assert found.run.status.tolist() == [Status.OK, Status.BAD_INPUT]

    task_key, run_key = jax.random.split(key)
    data = _trial.draw_sample(task_key, 30, 1.0)
    run = _curves.fit(run_key, data, 1.0, _trial.weight_ascent(0.05, ascent_steps), epochs=3)
    assert_allclose(found.run.model.weights[0], run.model.weights, rtol=1e-3)
    x = np.stack(data.test_items, axis=1)
    tau = stats.kendalltau(x @ np.array(run.model.weights), x @ [1.5, -1]).statistic
    assert found.error[0] == pytest.approx((1 - tau) / 2, abs=1e-4)
    with pytest.raises(ValueError, match="n must be from 2 to 100; got 200"):
        paper.task(key, 200, 0)


def test_every_trial_has_its_own_data_and_algorithms_share_it():
    rows, trials = _curves.list_trials(0, ["sgd-q", "sgda-q"], 50)
    assert len(rows) == 2200
    assert len(set(trials.number)) == 1100
    assert np.all(trials.number[:1100] == trials.number[1100:])


@pytest.mark.slow
def test_curves_agree_with_numpy_and_show_the_papers_trends():
    table = _curves.learning_curves(0, list(_curves.ALGORITHMS), 200)
    table = table.set_index(["algorithm", "noise", "metric", "n"]).sort_index()
    mean = table["mean"].unstack()
    assert np.all(mean[100] < mean[10])
    assert np.all(mean[10] < mean[5])
    assert mean.loc[("sgd-q", 1, "standard"), 100] < mean.loc[("uniform", 1, "standard"), 100]
    for algorithm, nu in (("sgd-q", 1), ("uniform", np.inf)):
        theirs = numpy_errors(nu, n=50, trials=400)
        ours = table.loc[algorithm, 1, "standard", 50]
        assert abs(ours["mean"] - theirs.mean()) < 4 * np.hypot(ours["stderr"], stats.sem(theirs))


def numpy_errors(nu, n, trials):
    """Noisy SGD-Q for many trials at once. On Gaussian items the error is the angle over pi."""
    rng, trial = np.random.default_rng(0), np.arange(trials)[:, None]
    x = rng.normal(size=(trials, n, 2))
    scores = x @ [1.5, -1] + rng.normal(size=(trials, n))
    i = rng.integers(n, size=(trials, 1000))
    j = (i + rng.integers(1, n, size=i.shape)) % n
    d = np.sign(scores[trial, i] - scores[trial, j])[..., None] * (x[trial, i] - x[trial, j])
    w = np.zeros((trials, 2))
    for _ in range(30):
        losses = oracles.logistic(np.einsum("tpd,td->tp", d, w))
        drawn = [rng.choice(1000, 300, p=oracles.gibbs(each, nu)) for each in losses]
        for step in d[trial, drawn].swapaxes(0, 1):
            w -= 0.1 * oracles.slope((step * w).sum(axis=1), 1)[:, None] * step
    return np.arccos(w @ [1.5, -1] / np.linalg.norm(w, axis=1) / np.hypot(1.5, 1)) / np.pi
