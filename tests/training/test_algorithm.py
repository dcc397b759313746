import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pacpair import Status, losses, metrics, models, pairs, train
from pacpair.adversary import InputAscent, Simultaneous, WeightAscent
from pacpair.constraints import Ball
from pacpair.sampling import Gibbs, Uniform
from pacpair.training import Trainer
from tests import oracles

rng = np.random.default_rng(0)
X = rng.normal(size=(12, 3))
INDICES = rng.permutation([(i, j) for i in range(12) for j in range(12) if i != j])[:40]
DIFFERENCES = X[INDICES[:, 0]] - X[INDICES[:, 1]]
TARGETS = (DIFFERENCES @ [1.5, -1, 0.5] + rng.normal(size=40) > 0).astype(float)
# Each pair carries its row number, which tells the NumPy version what was drawn.
PAIRS = pairs.listed(X, INDICES, TARGETS, covariates=np.arange(40))
SHORT = {"epochs": 4, "steps": 25}
NU, ETA, RADIUS = 0.7, 0.1, 0.3


def saddle_loss(model, v, example):
    return losses.logistic(models.margin(model, example), example.target) + v @ model.weights


def algorithm_1(form, draws, *, penalty=0.0, max_norm=np.inf):
    """Every iterate, the last v, and the (losses, q) before each epoch and after the last."""
    d, t = DIFFERENCES, TARGETS
    w, v, iterates, epochs = np.zeros(3), np.zeros(3), [], []

    def gradient(w, d, t):
        return oracles.slope(d @ w, t)[:, None] * d

    def attacked(w, d, t):
        if form != "inputs":
            return d
        return d + oracles.ascend(lambda s: np.outer(oracles.slope((d + s) @ w, t), w), d, RADIUS)

    for epoch in range(len(draws) + 1):
        if form == "weights":
            v = oracles.ascend(lambda v, w=w: gradient(w + v, d, t).mean(axis=0), w, RADIUS)
        shift, coupling = v * (form == "weights"), form == "simultaneous"
        loss = oracles.logistic(attacked(w, d, t) @ (w + shift), t) + coupling * v @ w
        epochs.append((loss, oracles.gibbs(loss, NU if epoch else np.inf)))
        for rows in draws[epoch] if epoch < len(draws) else ():
            step = gradient(w + shift, attacked(w, d[rows], t[rows]), t[rows]).mean(axis=0)
            step += coupling * v + penalty * w
            if coupling:
                v = oracles.clip_norm(v + ETA * w, RADIUS)
            w = oracles.clip_norm(w - ETA * step, max_norm)
            iterates.append(w)
    return np.array(iterates), v, epochs


FORMS = {
    "sgd": {},
    "simultaneous": {
        "loss": saddle_loss,
        "adversary": Simultaneous(np.zeros(3), projection=Ball(RADIUS)),
    },
    "weights": {"adversary": WeightAscent(RADIUS)},
    "inputs": {"adversary": InputAscent(RADIUS, step_size=0.1)},
}


def fit(key, source=PAIRS, **settings):
    settings = {"sampler": Gibbs(NU), "step_size": ETA, "keep_draws": True} | SHORT | settings
    return train(key, models.Linear(3), source, **settings)


def drawn_rows(run):
    return np.reshape(run.history.draws.covariates, (SHORT["epochs"], SHORT["steps"], -1))


@pytest.mark.parametrize("form", FORMS)
def test_run_matches_numpy(key, form):
    run = fit(key, **FORMS[form])
    draws = drawn_rows(run)
    iterates, v, epochs = algorithm_1(form, draws)
    loss, q = map(np.array, zip(*epochs, strict=True))

    assert_allclose(run.model.weights, iterates[-1], atol=1e-5)
    assert_allclose(run.q, q[-1], atol=1e-6)
    assert_allclose(run.risk, loss[-1].mean(), atol=1e-5)
    if form in ("simultaneous", "weights"):
        assert_allclose(jax.tree.leaves(run.v)[0], v, atol=1e-5)
    loss, q = loss[:-1], q[:-1]
    assert_allclose(run.history.risk, loss.mean(axis=1), atol=1e-5)
    assert_allclose(run.history.q_risk, (q * loss).sum(axis=1), atol=1e-5)
    assert_allclose(run.history.entropy, -(q * np.log(q)).sum(axis=1), atol=1e-5)
    assert_allclose(run.history.kl, (q * np.log(40 * q)).sum(axis=1), atol=1e-5)
    assert_allclose(run.history.effective_size, 1 / (q**2).sum(axis=1), rtol=1e-4)
    drawn_q = np.take_along_axis(q, draws[..., 0], axis=1)
    assert_allclose(run.history.log_ratio, np.log(40 * drawn_q).sum(axis=1), atol=1e-3)
    assert_array_equal(run.item_counts, np.bincount(INDICES[draws].ravel(), minlength=12))


@pytest.mark.parametrize("form", FORMS)
def test_host_loop_gives_the_same_run_and_numpy_iterates(key, form):
    run = fit(key, **FORMS[form])
    trainer, rows, weights = run.trainer, [], []
    state = trainer.init(key, models.Linear(3), PAIRS)
    for _ in range(trainer.epochs):
        state, row = trainer.step(state, PAIRS)
        rows.append(row)
        weights.append(state.model.weights)
    history = jax.tree.map(lambda *each: np.stack(each), *rows)

    chex.assert_trees_all_close(trainer.finish(state, PAIRS, history), run, atol=1e-4)
    assert_allclose(weights, algorithm_1(form, drawn_rows(run))[0][24::25], atol=1e-5)


@pytest.mark.parametrize(("average", "tail"), [(1.0, 100), (0.3, 30), (1e-6, 1)])
def test_minibatch_penalty_projection_and_average_match_numpy(key, average, tail):
    run = fit(key, batch_size=4, penalty=0.2, projection=Ball(0.6), average=average)
    iterates = algorithm_1("sgd", drawn_rows(run), penalty=0.2, max_norm=0.6)[0]
    assert np.isclose(np.linalg.norm(iterates, axis=1), 0.6).any()
    assert_allclose(run.model.weights, iterates[-tail:].mean(axis=0), atol=1e-5)


@pytest.mark.parametrize(("dtype", "steps"), [(jnp.float32, 500_000), (jnp.bfloat16, 1000)])
def test_a_long_average_neither_drifts_nor_stops(key, dtype, steps):
    def loss(model, v, example):
        return jnp.abs(model[0] - 2).astype(float)  # w[0] climbs to 2; w[1] stays

    start = jnp.array([1, -0.7], dtype)
    step = 2.0 ** -(20 if dtype == jnp.float32 else 7)
    run = train(key, start, PAIRS, loss=loss, step_size=step, average=1, epochs=4, steps=steps)
    assert run.model.dtype == dtype
    assert run.model[1] == start[1]
    climb = np.minimum(1 + step * np.arange(1, 4 * steps + 1), 2)
    assert float(run.model[0]) == pytest.approx(climb.mean(), abs=2 * float(jnp.finfo(dtype).eps))


def test_any_optax_optimiser_applies_the_gradients(key):
    schedule = optax.linear_schedule(0.1, 0.01, 100)
    run = fit(key, optimizer=optax.adam, step_size=schedule)
    w, first, second = np.zeros((3, 3))
    for step, row in enumerate(drawn_rows(run).ravel(), 1):
        gradient = oracles.slope(DIFFERENCES[row] @ w, TARGETS[row]) * DIFFERENCES[row]
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        direction = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        w -= (0.1 - 0.0009 * (step - 1)) * direction
    assert_allclose(run.model.weights, w, atol=1e-4)


def test_ready_made_optimiser_may_hold_a_traced_step_size(key):
    def fit_at(nu, step_size):
        return fit(key, sampler=Gibbs(nu), optimizer=optax.sgd(step_size), step_size=None)

    runs = jax.vmap(fit_at)(jnp.array([NU, 2.0]), jnp.array([ETA, 0.5]))
    assert_allclose(runs.model.weights[0], fit(key).model.weights, atol=1e-5)
    assert not np.allclose(*runs.model.weights, atol=0.1)


def test_v_may_have_its_own_step_size(key):
    def loss(model, v, example):
        return v + jnp.sum(model.weights)

    run = fit(key, loss=loss, adversary=Simultaneous(0.0, step_size=0.02))
    assert_allclose(run.v, 100 * 0.02, rtol=1e-5)
    assert_allclose(run.model.weights, -100 * ETA, rtol=1e-5)


def test_a_module_with_function_leaves_trains(key):
    network = eqx.nn.MLP(3, 1, 8, 1, jnp.tanh, key=key)
    run = train(key, network, PAIRS, adversary=WeightAscent(0.01), step_size=ETA, **SHORT)
    assert run.model.activation is jnp.tanh
    assert run.risk < 0.7 * run.history.risk[0]


def test_infinite_nu_is_uniform_sampling(key):
    gibbs, uniform = fit(key, sampler=Gibbs(np.inf)), fit(key, sampler=Uniform())
    assert_array_equal(drawn_rows(gibbs), drawn_rows(uniform))
    assert not np.any(gibbs.history.kl)
    assert not np.any(gibbs.history.log_ratio)


@pytest.mark.parametrize("form", ["sgd", "weights"])
def test_padding_changes_nothing(key, form):
    plain = fit(key, **FORMS[form])
    padded = fit(key, PAIRS.padded(lambda size: size + 1500), **FORMS[form])
    chex.assert_trees_all_close(padded.model, plain.model, atol=1e-6)
    chex.assert_trees_all_close(padded.history, plain.history, atol=1e-4)
    assert_allclose(padded.q, np.pad(plain.q, (0, 1500)), atol=1e-7)
    assert_array_equal(padded.item_counts, np.pad(plain.item_counts, (0, 1500)))


def test_padding_changes_no_pool_summary(key):
    source, sampler = pairs.ranked(X, X[:, 0]), Gibbs(method="pool")
    plain, padded = (fit(key, each, sampler=sampler) for each in (source, source.padded()))
    chex.assert_trees_all_close(padded.history, plain.history, atol=1e-5)


def test_new_numbers_and_padded_sizes_cause_no_new_trace(key):
    traces = []

    def loss(model, v, example):
        traces.append(1)
        return losses.logistic(models.margin(model, example), example.target)

    def fit_at(number, count):
        source = pairs.listed(X, INDICES[:count], TARGETS[:count]).padded()
        numbers = {"step_size": number / 10, "penalty": number / 100, "average": 1 / number}
        parts = {"sampler": Gibbs(number), "adversary": WeightAscent(number / 10)}
        run = fit(key, source, loss=loss, projection=Ball(number), **numbers, **parts)
        return run.model.weights

    first, traced = fit_at(1, 40), len(traces)
    assert not np.allclose(fit_at(2.5, 37), first)
    assert len(traces) == traced > 0


def test_failures_are_reported_and_leave_other_runs_intact(key):
    def fit_at(nu, step_size, feature, index):
        x = jnp.asarray(X).at[0, 0].add(feature)
        source = pairs.listed(x, jnp.asarray(INDICES).at[0, 0].add(index), TARGETS)
        return fit(key, source, loss=losses.squared, sampler=Gibbs(nu), step_size=step_size)

    good = [1.0, 0.01, 0.0, 0]
    cases = [good, [1, 50, 0, 0], [-1, 0.01, 0, 0], [1, 0.01, np.nan, 0], [1, 0.01, 0, 12]]
    sweep = jax.jit(jax.vmap(fit_at))
    runs, clean = (sweep(*map(np.array, zip(*c, strict=True))) for c in (cases, [good] * 5))

    assert runs.status.tolist() == [Status.OK, Status.DIVERGED] + [Status.BAD_INPUT] * 3
    assert_array_equal(runs.model.weights[0], clean.model.weights[0])
    assert np.isfinite(runs.model.weights).all()
    clean.raise_if_failed()
    with pytest.raises(
        RuntimeError, match=r"1 of 5 runs ended with DIVERGED.*\n3 of 5 .*BAD_INPUT"
    ):
        runs.raise_if_failed()


def test_a_diverging_run_warns_outside_jit(key):
    with pytest.warns(RuntimeWarning, match="DIVERGED.*lower the step size"):
        run = fit(key, loss=losses.squared, step_size=50.0)
    assert run.history.status[-1] == Status.DIVERGED


def test_training_works_in_float64(key):
    with jax.enable_x64() if hasattr(jax, "enable_x64") else jax.experimental.enable_x64():
        run = fit(key, pairs.listed(X, INDICES, TARGETS, covariates=np.arange(40)))
        iterates = algorithm_1("sgd", drawn_rows(run))[0]
        assert_allclose(run.model.weights, iterates[-1], atol=1e-12)
        source = pairs.ranked(X, X[:, 0], weights=np.arange(12))
        for method in ("pool", "rejection"):
            assert fit(key, source, sampler=Gibbs(method=method)).risk.dtype == np.float64


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Gibbs(0), "nu must be positive; got 0"),
        (lambda: Gibbs(np.nan), "nu must be positive; got nan"),
        (lambda: Gibbs(method="alias"), "method must be one of"),
        (lambda: Ball(-1), "radius must not be negative"),
        (lambda: WeightAscent(-1), "radius must be finite and not negative"),
        (lambda: InputAscent(1, steps=2.5), "steps must be a whole number"),
        (lambda: Trainer(epochs=0, steps=1, step_size=1), "epochs .* positive Python int"),
        (lambda: Trainer(**SHORT, step_size=[0, 1]), "step_size must be one number"),
        (lambda: Trainer(**SHORT, step_size=1, sampler=Gibbs([1, 2])), "nu must be one number"),
        (lambda: Trainer(**SHORT), "give either step_size"),
        (lambda: Trainer(**SHORT, step_size=1, optimizer=optax.sgd(1)), "give either step_size"),
        (lambda: Trainer(**SHORT, step_size=-1), "step_size must be finite and not negative"),
        (lambda: Trainer(**SHORT, step_size=1, penalty=-1), "penalty's strength"),
        (lambda: Trainer(**SHORT, step_size=1, average=2), r"average must lie in \(0, 1\]"),
        (lambda: Trainer(**SHORT, step_size=1, adversary=Simultaneous(0.0)), "ignores v"),
    ],
)
def test_bad_settings_name_their_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (models.Linear(2), {}, r"takes 2 features, but got an item of shape \(3,\)"),
        (eqx.nn.Linear(3, 2, key=jax.random.key(0)), {}, "one number per item"),
        (models.WithCovariates(models.Linear(3), 2), {}, "takes 2 covariates"),
        (models.Linear(3), {"loss": lambda w, v, e: w.weights}, "one number per example"),
        (models.Linear(3), {"loss": lambda m: m}, "MarginLoss"),
        (models.Linear(3), {"sampler": Gibbs}, "instance of Sampler"),
        (jnp.sum, {}, "no float arrays"),
    ],
)
def test_mismatched_parts_name_their_cause(key, model, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(key, model, PAIRS, step_size=ETA, **SHORT, **settings)


def test_a_newcomers_slips_are_explained(key):
    x = np.eye(2)
    source, settings = pairs.ranked(x, [0, 1]), {"step_size": 0.1, "epochs": 1, "steps": 1}
    with pytest.raises(TypeError, match=r"jax\.random\.key"):
        train(0, models.Linear(2), source, **settings)
    run = train(key, models.Linear(2), source, **settings)
    with pytest.raises(TypeError, match=r"pass run\.model"):
        metrics.pair_error(run, source)
    with pytest.raises(ValueError, match=r"use jax\.vmap"):
        run.model(x)
