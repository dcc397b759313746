"""Weights in place of draws, and batches of items: each has the expected gradient of its q."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pacpair import Status, losses, metrics, models, pairs, theory, train
from pacpair.constraints import Ball
from pacpair.sampling import (
    Fixed,
    Gibbs,
    ItemGibbs,
    ItemSampler,
    KLBudget,
    LossProportional,
    Uniform,
    item_losses,
    item_q,
)
from pacpair.training import Trainer
from pacpair.trust import Trust
from tests import oracles

rng = np.random.default_rng(2)
X = rng.normal(size=(9, 2))
LABELS = np.array([0, 1, 2, 0, 1, 2, 0, 0, 1])
W = np.array([0.9, -0.4])
MODEL = eqx.tree_at(lambda model: model.weights, models.Linear(2), jnp.asarray(W))
SOURCE = pairs.ranked(X, LABELS, weights=rng.uniform(0.5, 2, 9))
TABLE = eqx.filter_jit(lambda: SOURCE.table())()
PRIOR = np.asarray(TABLE.prior, float)
DIFFERENCES = np.subtract(*TABLE.examples().items).astype(float)
LOSSES = oracles.logistic(DIFFERENCES @ W)
GRADIENTS = oracles.slope(DIFFERENCES @ W, 1)[:, None] * DIFFERENCES
GIVEN = rng.dirichlet(np.ones(SOURCE.size))
GIBBS = oracles.gibbs(LOSSES, 0.5, PRIOR)


class CorrectedItems(ItemSampler):
    corrected = True

    def factors(self, snapshot):
        return jnp.arange(1.0, 10.0)


def summing():
    """An optimiser that moves nothing, and keeps the sum of its gradients as its state."""

    def update(gradient, total, _=None):
        return optax.tree.zeros_like(gradient), optax.tree.add(total, gradient)

    return optax.GradientTransformation(optax.tree.zeros_like, update)


def mean_gradient(key, model, source, *, steps, **settings):
    trainer = Trainer(optimizer=summing(), epochs=1, steps=steps, **settings)
    state, _ = trainer.step(trainer.init(key, model, source), source)
    return jax.tree.map(lambda total: total / steps, state.optimizer_states[0])


@pytest.mark.parametrize(
    ("sampler", "batch", "q"),
    [
        (Gibbs(0.5, warmup=0, method="weighted"), {"batch_size": 4}, GIBBS),
        pytest.param(
            Gibbs(0.5, warmup=0, method="weighted", pool_size=50_001),
            {"batch_size": 4},
            GIBBS,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            Fixed(GIVEN, method="weighted"), {"batch_size": 4}, GIVEN, marks=pytest.mark.slow
        ),
        (LossProportional(method="weighted"), {"batch_size": 4}, PRIOR),
        (Uniform(), {"batch_items": 4}, PRIOR),
        (CorrectedItems(method="pool"), {"batch_size": 4}, PRIOR),
        (CorrectedItems(), {"batch_items": 4}, PRIOR),
        (Gibbs(0.5, warmup=0), {"batch_items": 4}, GIBBS),
        (ItemGibbs(warmup=0), {"batch_items": 4}, None),
        pytest.param(
            ItemGibbs(warmup=0, method="weighted"), {"batch_items": 4}, None, marks=pytest.mark.slow
        ),
        pytest.param(
            ItemGibbs(warmup=0, method="pool"), {"batch_size": 4}, None, marks=pytest.mark.slow
        ),
    ],
)
def test_the_expected_gradient_is_that_of_q(key, sampler, batch, q):
    model, gradients = MODEL, GRADIENTS
    if q is None:  # from the rule that test_items.py checks, which stirs only if items fail
        model = jax.tree.map(lambda w: -w, MODEL)
        gradients = oracles.slope(DIFFERENCES @ -W, 1)[:, None] * DIFFERENCES
        trust = np.asarray(item_q(item_losses(key, model, SOURCE), LABELS))
        q = PRIOR * trust[np.stack(TABLE.indices.items)].prod(axis=0)
        q /= q.sum()
    found = mean_gradient(key, model, SOURCE, sampler=sampler, steps=30_000, **batch).weights
    assert_allclose(found, q @ gradients, atol=0.01)
    assert q is PRIOR or not np.allclose(found, PRIOR @ gradients, atol=0.015)


@pytest.mark.parametrize(
    "source",
    [pytest.param(pairs.triplets(X, LABELS), marks=pytest.mark.slow), pairs.same_class(X, LABELS)],
)
def test_batches_of_items_serve_a_distance_without_a_gradient_at_zero(key, source):
    class Euclidean(models.Metric):
        def compare(self, a, b):
            return self.threshold - jnp.linalg.norm(a - b)

    model = Euclidean(MODEL)
    exact = eqx.filter_jit(eqx.filter_grad(metrics.risk))(model, source)
    found = mean_gradient(key, model, source, batch_items=12, steps=3000)
    assert_allclose(found.embedding.weights, exact.embedding.weights, atol=0.01)


def test_a_batch_embeds_each_of_its_items_once(key):
    seen = []

    class Counting(models.Linear):
        def __call__(self, x, *, key=None):
            if key is not None:
                jax.debug.callback(lambda x: seen.append(x), x)
            return super().__call__(x)

    run = train(key, Counting(2), SOURCE, batch_items=6, step_size=0.1, epochs=1, steps=1)
    jax.effects_barrier()
    assert len(seen) == run.item_counts.sum() == 6


def test_a_weighted_batch_of_the_whole_table_is_exact_with_two_covariates(key):
    covariates = rng.normal(size=(SOURCE.size, 2))
    indices = np.stack(TABLE.indices.items, axis=1)
    source = pairs.listed(X, indices, weights=PRIOR, covariates=covariates)
    settings = {"sampler": Gibbs(0.5, warmup=0, method="weighted"), "batch_size": source.size}
    found = mean_gradient(key, models.WithCovariates(MODEL, 2), source, steps=2, **settings)
    assert_allclose(found.model.weights, GIBBS @ GRADIENTS, atol=1e-5)
    assert_allclose(
        found.coefficients, GIBBS * oracles.slope(DIFFERENCES @ W, 1) @ covariates, atol=1e-5
    )


def test_weighted_runs_visit_the_same_pairs_whatever_q(key):
    def fit(nu):
        sampler = Gibbs(nu, warmup=0, method="weighted")
        return train(key, MODEL, SOURCE, sampler=sampler, step_size=0.1, epochs=2, steps=9)

    cold, warm = fit(0.1), fit(np.inf)
    assert_array_equal(cold.item_counts, warm.item_counts)
    assert not np.allclose(cold.model.weights, warm.model.weights)
    with pytest.raises(ValueError, match="not draws from q"):
        theory.trajectory(cold)


def test_nu_may_follow_a_schedule(key):
    sampler = Gibbs(optax.linear_schedule(4.0, 0.5, 2), warmup=0)
    run = train(key, MODEL, SOURCE, sampler=sampler, step_size=0, epochs=2, steps=1)
    assert_allclose(
        run.history.q_risk,
        [oracles.gibbs(LOSSES, nu, PRIOR) @ LOSSES for nu in (4, 2.25)],
        rtol=1e-5,
    )
    assert_allclose(run.q, GIBBS, rtol=1e-4)
    assert Trust.of(run, SOURCE).kl == pytest.approx(GIBBS @ np.log(GIBBS / PRIOR), rel=1e-4)


@pytest.mark.parametrize("kind", [Gibbs, ItemGibbs])
def test_a_schedule_that_reaches_zero_fails_the_run(key, kind):
    sampler = kind(lambda epoch: 1.5 - epoch, warmup=0)
    with pytest.warns(RuntimeWarning, match="schedule of nu"):
        run = train(key, MODEL, SOURCE, sampler=sampler, step_size=0, epochs=3, steps=1)
    assert run.history.status.tolist() == [Status.OK, Status.OK, Status.BAD_TILT]


def test_the_averaged_bound_charges_each_epoch_its_own_nu(key):
    source = pairs.all_pairs(X / 9, LABELS)
    settings = {"projection": Ball(1.0), "step_size": 0.1, "epochs": 3, "steps": 5}
    run = train(key, models.Linear(2), source, sampler=Gibbs(lambda e: 1.0 + e), **settings)
    gap = theory.stability_bound(run, source, input_norm=1, averaged=True)
    assert gap.divergence == pytest.approx(5 * gap.loss_range**2 * (1 / 4 + 1 / 9) / 8)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (TABLE, {}, "source that labels its items"),
        (SOURCE, {"batch_size": 2}, "not both"),
        (SOURCE, {"batch_items": 1}, "at least 2"),
        (SOURCE, {"sampler": Fixed(GIVEN)}, "Fixed.* cannot"),
        (SOURCE, {"sampler": Gibbs(method="rejection")}, "rejection.* cannot"),
        (pairs.all_pairs(X, LABELS), {"sampler": KLBudget(1)}, "KLBudget.* cannot"),
        (SOURCE, {"sampler": Gibbs(), "batch_items": 8192}, "past the limit"),
        (SOURCE, {"loss": lambda w, v, e: losses.hinge(w(e.items[0]))}, "needs a MarginLoss"),
    ],
)
def test_what_batches_of_items_cannot_serve_is_named(key, source, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train(key, MODEL, source, step_size=0.1, epochs=1, steps=1, **{"batch_items": 4} | settings)
