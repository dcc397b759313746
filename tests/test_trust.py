import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from pacpair import models, pairs, train
from pacpair.adversary import WeightAscent
from pacpair.sampling import Gibbs
from pacpair.trust import Trust
from tests import oracles

rng = np.random.default_rng(0)
SCORES = rng.normal(size=700).astype(np.float32)
LABELS = np.round(SCORES + rng.normal(size=700))
GROUPS = rng.integers(3, size=700)
SOURCE = pairs.ranked(SCORES, LABELS, groups=GROUPS)
INDICES = np.argwhere(np.greater.outer(LABELS, LABELS) & np.equal.outer(GROUPS, GROUPS))
LOSSES = oracles.logistic(np.subtract(*SCORES[INDICES.T]).astype(float))
Q = oracles.gibbs(LOSSES, 0.5)


def per_item(values):
    return np.bincount(INDICES.ravel(), np.repeat(values, 2), 700)


@pytest.mark.parametrize(("samples", "tolerance"), [(2**24, 1e-4), (60_000, 0.3)])
def test_answers_match_the_table(samples, tolerance):
    trust = Trust(jnp.asarray, SOURCE, nu=0.5, samples=samples)
    assert trust.exact == (tolerance < 0.1)
    assert trust.kl == pytest.approx(special.rel_entr(Q, 1 / len(Q)).sum(), rel=tolerance / 10)
    assert np.abs(trust.item_share - per_item(Q) / 2).sum() < tolerance / 3
    mean_losses = per_item(LOSSES) / per_item(np.ones(len(Q)))
    assert np.abs(trust.item_loss - mean_losses).mean() < tolerance / 5
    for row in (0, 5000):
        assert trust.probability(*INDICES[row]) == pytest.approx(Q[row], rel=tolerance / 10)
    assert trust.probability(*INDICES[0][::-1]) == 0
    assert trust.probability(LABELS.argmin(), 0) == 0
    order = np.argsort(LOSSES)
    assert trust.least_trusted(8).indices.tolist() == INDICES[order[::-1][:8]].tolist()
    assert trust.most_trusted(8).indices.tolist() == INDICES[order[:8]].tolist()
    assert_allclose(trust.most_trusted(8).loss, LOSSES[order[:8]], rtol=1e-4)


def test_extremes_of_a_sample_are_distinct_and_nearly_the_worst():
    source = pairs.all_pairs(SCORES[:300], SCORES[:300] + rng.normal(size=300))
    worst = Trust(jnp.asarray, source, nu=1).least_trusted(100)
    found = Trust(jnp.asarray, source, nu=1, samples=65_000).least_trusted(10)
    assert len({tuple(pair) for pair in found.indices}) == 10
    assert np.all(np.diff(found.loss) <= 0)
    assert found.loss[-1] >= worst.loss[-1]


def test_trust_of_a_run_is_its_q(key):
    source = pairs.listed(SCORES[:, None], INDICES[:5], [1, 0, 0.5, 1, 1], weights=[1, 2, 3, 4, 0])
    settings = {"step_size": 0.1, "epochs": 2, "steps": 20, "adversary": WeightAscent(0.2)}
    run = train(key, models.Linear(1), source, sampler=Gibbs(0.3), **settings)
    trust = Trust.of(run, source)
    assert_allclose([trust.probability(*pair) for pair in INDICES[:5]], run.q, rtol=1e-4)
    assert len(trust.least_trusted(10).loss) == 4

    class Other(Gibbs):
        pass

    run = run._replace(trainer=dataclasses.replace(run.trainer, sampler=Other(0.3)))
    with pytest.raises(ValueError, match="this run used Other"):
        Trust.of(run, source)


def test_a_run_that_ends_within_its_warmup_trusts_every_pair(key):
    source = pairs.listed(SCORES[:, None], INDICES[:4])
    sampler = Gibbs(0.1, warmup=3)
    run = train(key, models.Linear(1), source, sampler=sampler, step_size=1, epochs=2, steps=20)
    assert_allclose(run.q, 0.25)
    assert Trust.of(run, source).kl == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_sums_over_many_pairs_of_few_items_keep_their_mass():
    source = pairs.listed(np.array([3.0, 0, -3]), np.tile([(0, 1), (1, 2)], (2**21, 1)))
    trust = Trust(jnp.asarray, source, nu=1)
    assert_allclose(trust.item_share, [0.25, 0.5, 0.25], rtol=1e-3)
    assert_allclose(trust.item_loss, oracles.logistic(3), rtol=1e-3)


def test_equal_losses_are_uniform_at_any_nu():
    trust = Trust(jnp.zeros_like, SOURCE, nu=1e-8)
    assert trust.kl < 1e-5
    assert trust.probability(*INDICES[0]) == pytest.approx(1 / len(Q), rel=1e-4)


def test_bad_input_names_its_cause():
    with pytest.raises(ValueError, match="nu must be positive"):
        Trust(jnp.asarray, SOURCE, nu=0)
    with pytest.raises(ValueError, match="nu must be one number"):
        Trust(jnp.asarray, SOURCE, nu=np.ones(2))
    with pytest.raises(ValueError, match="out of range for 700 items"):
        Trust(jnp.asarray, SOURCE, nu=1).probability(0, 700)
    with pytest.raises(ValueError, match="loss is not finite"):
        Trust(jnp.log, SOURCE, nu=1).least_trusted(3)
