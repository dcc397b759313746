import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import special, stats

import pacpair
from pacpair import losses, models, pairs, sampling
from pacpair.adversary import Adversary
from pacpair.constraints import Ball

X = np.random.default_rng(0).uniform(-0.35, 0.35, (10, 2))
Y = X[:, 0] + X[::-1, 1]
PAIRS = pairs.all_pairs(X, Y)
WEIGHTS = np.array([6.0, -2.0], np.float32)


@eqx.filter_jit
def tilt_and_losses(sampler, source, weights, draws):
    model = eqx.tree_at(lambda m: m.weights, models.Linear(2), weights)
    snapshot = sampling.Snapshot(
        model, None, losses.logistic, Adversary(), source, total_draws=draws
    )
    table = source.table()
    return sampler.tilt(snapshot, table), snapshot.losses(table), table.prior > 0


def inspect(sampler, weights=WEIGHTS):
    """The tilt and loss of each real pair of a padded source, and the KL of 1000 draws."""
    tilt, loss, is_real = map(np.asarray, tilt_and_losses(sampler, PAIRS.padded(), weights, 1000))
    tilt, loss = tilt[is_real].astype(float), loss[is_real]
    return tilt, loss, 1000 * stats.entropy(special.softmax(tilt), np.ones(90))


@pytest.mark.parametrize("nats", [1e-4, 0.1, 30, 2000])
def test_a_table_spends_the_whole_budget_on_a_gibbs_tilt(nats):
    tilt, loss, kl = inspect(sampling.KLBudget(nats))
    assert 0.998 * nats < kl <= nats
    assert np.corrcoef(tilt, loss)[0, 1] == pytest.approx(-1)
    assert abs(special.softmax(tilt) - 1 / 90).sum() / 2 <= np.sqrt(nats / 2000)


def test_nothing_is_spent_without_a_budget_or_a_difference_in_loss():
    assert not inspect(sampling.KLBudget(0))[0].any()
    assert not inspect(sampling.KLBudget(5), 0 * WEIGHTS)[0].any()


def test_a_budget_too_large_to_spend_leaves_a_finite_tilt():
    tilt, _, kl = inspect(sampling.KLBudget(1e9))
    assert np.isfinite(tilt).all()
    assert kl <= 1000 * np.log(90)


def test_a_loss_bound_sets_hoeffdings_temperature():
    tilt, loss, _ = inspect(sampling.KLBudget(5, loss_bound=7))
    assert tilt == pytest.approx(-loss / (7 * np.sqrt(1000 / 40)), rel=1e-3)


@pytest.mark.parametrize("loss_bound", [0.01, 0.3, 7])
def test_the_budget_holds_even_if_the_loss_bound_is_wrong(loss_bound):
    assert 0 <= inspect(sampling.KLBudget(5, loss_bound=loss_bound))[2] <= 5


def fit(key, sampler, source=PAIRS):
    settings = {"step_size": 0.5, "projection": Ball(4.0), "epochs": 5, "steps": 100}
    return pacpair.train(key, models.Linear(2), source, sampler=sampler, **settings)


def test_a_sweep_over_budgets_stays_within_each(key):
    nats = np.array([0.5, 20.0, -1.0])
    runs = jax.vmap(lambda nats: fit(key, sampling.KLBudget(nats)))(nats)
    assert runs.status.tolist() == [0, 0, pacpair.Status.BAD_INPUT]
    # Every loss is equal at w = 0, so the first epoch's share goes unspent.
    assert 100 * np.sum(runs.history.kl[:2], axis=1) == pytest.approx(0.8 * nats[:2], rel=2e-3)


def test_beyond_the_table_it_draws_by_rejection_and_needs_a_loss_bound(key):
    x = np.random.default_rng(0).uniform(-0.35, 0.35, (2000, 2))
    many = pairs.all_pairs(x, x[:, 0])
    sampler = sampling.KLBudget(20, loss_bound=4.1)
    assert sampling.plan_for(sampler, many, 100).method == "rejection"
    run = fit(key, sampler, many)
    assert 0 < 100 * run.history.kl.sum() < 20
    assert run.risk < 0.5
    with pytest.raises(ValueError, match="needs loss_bound"):
        fit(key, sampling.KLBudget(20), many)


def test_bad_input_is_named(key):
    with pytest.raises(ValueError, match="without looking at the data"):
        fit(key, sampling.KLBudget(1), pairs.ranked(X, Y))
    with pytest.raises(ValueError, match="nats"):
        sampling.KLBudget(np.inf)
    with pytest.raises(ValueError, match="loss_bound"):
        sampling.KLBudget(1, loss_bound=0)
    with pytest.raises(ValueError, match="method"):
        sampling.KLBudget(1, method="pool")
