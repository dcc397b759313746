"""q over items, and the functions for a loop of one's own, against plain NumPy."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.metrics import roc_auc_score

from pacpair import Status, models, pairs, sampling, theory, train
from pacpair.adversary import InputAscent
from pacpair.constraints import Ball
from pacpair.pairs import _spans
from pacpair.sampling import ItemGibbs, ItemSampler
from tests import oracles

rng = np.random.default_rng(0)
X = rng.normal(size=(8, 2))
LABELS = np.array([0, 1, 0, 1, 0, 1, 0, 2])
SCORER = eqx.tree_at(lambda model: model.weights, models.Linear(2), jnp.array([0.9, -0.4]))


def numpy_item_q(losses, labels, nu=1.0, baseline=0.6931472, constants=(2, 0.02, 2.5, 0.3, 1 / 7)):
    sharpness, least_spread, clean, noisy, noisy_share = constants
    seen = ~np.isnan(losses)
    sizes = np.array([np.sum(seen & (labels == label)) for label in labels])
    tolerated = baseline * max(noisy, clean * (1 - np.mean(losses[seen] > baseline) / noisy_share))
    trust, suspicion = np.ones(len(losses)), np.zeros(len(losses))
    for i in np.flatnonzero(seen):
        peers = seen & (labels == labels[i]) if sizes[i] >= 20 else seen
        decile, median = np.quantile(losses[peers], [0.1, 0.5])
        spread = median - decile + least_spread
        suspicion[i] = (losses[i] - median) / spread
        trust[i] = np.exp(-sharpness * max(0, losses[i] - max(median, tolerated)) / (nu * spread))
    sharers = np.where(sizes >= 3, labels, -1)
    means = [trust[seen & (sharers == each)].mean() for each in sharers]
    return np.where(seen, trust / means, 1) / len(losses), suspicion


def numpy_item_losses(law, loss, factors):
    sums = np.zeros((len(factors), 2, 2))
    for (*items, target), prior in law.items():
        for item in items:
            weight = prior * np.prod([factors[other] for other in items if other != item])
            sums[item, int(target > 0.5)] += weight * np.array([loss(items, target), 1])
    return np.array([np.mean([a / b for a, b in kinds if b]) for kinds in sums])


@pytest.mark.parametrize("scale", [0.15, 0.3, 1.0])  # few, some and many losses above ln 2
def test_item_q_matches_numpy(scale):
    labels = rng.permutation(np.repeat(np.arange(6), [40, 25, 7, 2, 1, 1]))
    losses = np.random.default_rng(1).exponential(scale, len(labels))
    losses[labels == 0] += 0.2
    losses[np.flatnonzero(labels == 1)[:2]] = np.nan, 3.0
    expected = numpy_item_q(losses, labels, 3.0)[0]
    assert_allclose(sampling.item_q(losses, labels.astype(str), 3.0), expected, atol=1e-6)
    assert_allclose(jax.jit(sampling.item_q)(losses, labels / 7, 3.0), expected, atol=1e-6)
    assert expected[labels == 0].sum() == pytest.approx(40 / 76)
    assert expected.min() < 0.1 / 76


def score_loss(items, target):
    margin = np.subtract(*X[items]) @ [0.9, -0.4]
    return oracles.logistic(margin, target) - np.log(2) * (target == 0.5)


def distance_loss(items, target):
    near, *far = (np.sum((X[items[0]] - X[other]) ** 2) for other in items[1:])
    return oracles.logistic((far[0] if far else 1) - near, target)


@pytest.mark.parametrize(
    ("source", "model", "loss"),
    [
        (pairs.same_class(X, LABELS, balanced=True), models.mahalanobis(2), distance_loss),
        pytest.param(
            pairs.triplets(X, LABELS), models.mahalanobis(2), distance_loss, marks=pytest.mark.slow
        ),
        pytest.param(
            pairs.all_pairs(X, LABELS).padded(lambda size: size + 3),
            SCORER,
            score_loss,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_item_gibbs_matches_numpy_and_draws_from_its_q(key, source, model, loss):
    table = eqx.filter_jit(lambda: source.table())()
    law = oracles.law(table)
    first = numpy_item_losses(law, loss, np.ones(8))
    factors = 8 * numpy_item_q(first, LABELS, 9.0)[0]
    second = numpy_item_losses(law, loss, factors)
    last, suspicion = numpy_item_q((first + second) / 2, LABELS, 9.0)

    def law_of(factors):
        mass = {pair: prior * factors[list(pair[:-1])].prod() for pair, prior in law.items()}
        return {pair: each / sum(mass.values()) for pair, each in mass.items()}

    settings = {"step_size": 0, "epochs": 1, "steps": 1, "batch_size": 50_000, "keep_draws": True}
    runs = [
        train(key, model, source, sampler=ItemGibbs(9.0, warmup=0, method=method), **settings)
        for method in ("table", "pool")
    ]
    assert oracles.law(table, runs[0].q) == pytest.approx(law_of(last), abs=1e-5)
    for run in runs:
        assert_allclose(run.suspicion[:8], suspicion, atol=1e-3)
        assert oracles.fit_p_value(oracles.rows(run.history.draws), law_of(factors)) > 1e-3
        assert oracles.fit_p_value(oracles.rows(run.history.draws), law) < 1e-3
    q = np.pad(factors, (0, len(source.items) - 8))
    assert_allclose(sampling.item_losses(key, model, source, q=q)[:8], second, rtol=1e-3)


def test_the_constants_of_item_gibbs_can_be_swept(key):
    source = pairs.ranked(X, LABELS)
    table = eqx.filter_jit(lambda: source.table())()
    losses = numpy_item_losses(oracles.law(table), score_loss, np.ones(8))
    names = ("sharpness", "least_spread", "clean_tolerance", "noisy_tolerance", "noisy_share")
    # Each row changes one constant of the first, at values where it decides the threshold.
    rows = np.tile([1, 0.02, 1.1, 0.3, 9], (6, 1))
    rows[range(1, 6), range(5)] = 3, 0.5, 1.3, 1.15, 4

    def first_kl(row):
        sampler = ItemGibbs(warmup=0, **dict(zip(names, row, strict=True)))
        return train(
            key, SCORER, source, sampler=sampler, step_size=0, epochs=1, steps=1
        ).history.kl

    expected = []
    for row in rows:
        q = numpy_item_q(losses, LABELS, constants=row)[0][np.stack(table.indices.items)].prod(0)
        expected.append(special.rel_entr(q / q.sum(), table.prior).sum())
    assert len(set(np.round(expected, 4))) == 6
    assert_allclose(jax.vmap(first_kl)(rows).ravel(), expected, atol=1e-5)


class Given(ItemSampler):
    values: jax.Array

    def factors(self, snapshot):
        return self.values

    def suspicion(self, snapshot):
        return snapshot.item_losses()


@pytest.mark.parametrize("method", ["table", "pool"])
def test_a_rule_over_items_is_drawn_from_exactly(key, method):
    source, factors = pairs.ranked(X, LABELS), np.array([1, 0, 3, 1, 0.5, 2, 1, 1])
    law = oracles.law(eqx.filter_jit(lambda: source.table())())
    mass = {pair: prior * factors[list(pair[:-1])].prod() for pair, prior in law.items()}
    expected = {pair: each / sum(mass.values()) for pair, each in mass.items() if each}
    sampler = Given(jnp.asarray(factors), method=method, pool_size=64)
    settings = {"step_size": 0, "epochs": 1, "steps": 1, "batch_size": 20_000, "keep_draws": True}
    run = train(key, SCORER, source, sampler=sampler, **settings)
    assert oracles.fit_p_value(oracles.rows(run.history.draws), expected) > 1e-3
    assert_allclose(run.suspicion, numpy_item_losses(law, score_loss, np.ones(8)), rtol=1e-4)


def test_a_rule_may_balance_the_classes_of_a_padded_source(key):
    class Balanced(ItemSampler):
        def factors(self, snapshot):
            classes = snapshot.item_classes()
            return 1 / (classes[:, None] == classes[None, :]).sum(axis=1)

        def suspicion(self, snapshot):
            return snapshot.item_classes().astype(float)

    def fit(source):
        settings = {"step_size": 0, "epochs": 1, "steps": 1, "batch_size": 9000}
        return train(key, SCORER, source, sampler=Balanced(), **settings)

    run = fit(pairs.ranked(X, 10 * LABELS).padded(lambda size: size + 3))
    assert run.suspicion.tolist() == [*LABELS, -1, -1, -1]
    assert_allclose(np.bincount(LABELS, run.item_counts[:8]), 6000, rtol=0.04)
    with pytest.raises(ValueError, match="do not label their items"):
        fit(pairs.listed(X, [(0, 1)]))


@pytest.mark.parametrize("adversary", [None, InputAscent(0.1, step_size=9.0)])
def test_a_rule_may_read_the_margins_under_attack(key, adversary):
    class ByMargin(sampling.Sampler):
        def tilt(self, snapshot, candidates):
            return snapshot.margins(candidates) ** 2

    source = pairs.listed(X, [(0, 1), (2, 3), (4, 5)], [1, 0, 1])
    settings = {"step_size": 0, "epochs": 1, "steps": 1, "adversary": adversary}
    run = train(key, SCORER, source, sampler=ByMargin(), **settings)
    harm = 0 if adversary is None else 0.1 * np.hypot(0.9, 0.4) * np.array([1, -1, 1])
    margins = (X[0:6:2] - X[1:6:2]) @ [0.9, -0.4] - harm
    assert_allclose(run.q, special.softmax(margins**2), rtol=1e-4)


def test_a_bad_rule_over_items_is_named(key):
    def fit(factors):
        sampler = Given(jnp.array(factors), method="pool")
        source = pairs.ranked(X, LABELS, weights=np.arange(8) > 0)
        return train(key, SCORER, source, sampler=sampler, step_size=0, epochs=1, steps=1)

    with pytest.warns(RuntimeWarning, match="BAD_TILT"):
        assert fit([-1.0] + [1.0] * 7).status == Status.BAD_TILT  # of an item in no pair
    with pytest.raises(ValueError, match="factors must hold one value per item"):
        fit([1.0, 1.0])

    class Tilting(ItemGibbs):
        def tilt(self, snapshot, candidates):
            return -snapshot.losses(candidates)

    with pytest.raises(TypeError, match="follows from `factors`"):
        Tilting()


def test_sampled_item_losses_estimate_the_exact_ones(key, monkeypatch):
    monkeypatch.setattr(_spans, "BLOCK", 128)
    x = np.random.default_rng(0).normal(size=(300, 2))
    scores = x @ [0.9, -0.4]
    margins = np.sign(x[:, :1] - x[:, 0]) * (scores[:, None] - scores)
    exact = (oracles.logistic(margins).sum(axis=1) - np.log(2)) / 299
    found = sampling.item_losses(key, SCORER, pairs.all_pairs(x, x[:, 0]))
    assert 0 < abs(found - exact).max() < 0.1


def test_a_wrong_rank_is_found_and_no_longer_pulls_the_model(key):
    x = np.random.default_rng(0).normal(size=(300, 5))
    labels, is_wrong = x[:, 0].copy(), x[:, 1] > 1.3
    labels[is_wrong] = 9  # a code for "unknown"
    settings = {
        "batch_items": 32,
        "optimizer": optax.adam,
        "step_size": 0.1,
        "epochs": 12,
        "steps": 30,
    }
    trusting, doubting = (
        train(key, models.Linear(5), pairs.ranked(x, labels), sampler=ItemGibbs(nu), **settings)
        for nu in (np.inf, 1.0)
    )
    pull = [abs(run.model.weights[1] / run.model.weights[0]) for run in (trusting, doubting)]
    assert pull[1] < 0.1 < 0.3 < pull[0]
    assert roc_auc_score(is_wrong, doubting.suspicion) > 0.9
    assert not np.any(trusting.history.kl)


def test_only_the_single_run_bound_covers_item_gibbs_and_only_by_table(key):
    source = pairs.all_pairs(X / 9, LABELS)
    settings = {"projection": Ball(9.0), "step_size": 1.0, "epochs": 3, "steps": 20}
    run = train(key, models.Linear(2), source, sampler=ItemGibbs(warmup=0), **settings)
    gap = theory.stability_bound(run, source, input_norm=1)
    assert gap.divergence == pytest.approx(float(run.history.log_ratio.sum()), rel=1e-5)
    with pytest.raises(theory.AssumptionError, match="bounded KL"):
        theory.stability_bound(run, source, input_norm=1, averaged=True)


def test_the_functions_of_q_match_numpy(key):
    losses, prior = np.array([0.2, 3.0, np.inf, 1.0, 0.5]), np.array([1, 2, 1, 0, 4])
    q = sampling.gibbs_q(losses, 0.7, prior=prior)
    expected = oracles.gibbs(losses, 0.7, prior)
    assert_allclose(q, expected, atol=1e-7)
    assert_allclose(sampling.weights(q, prior=prior) * prior / 8, expected, atol=1e-7)
    assert_allclose(
        sampling.kl(q, prior=prior), special.rel_entr(expected, prior / 8).sum(), rtol=1e-5
    )
    drawn = sampling.draw(key, q, (100, 200)).ravel().tolist()
    assert oracles.fit_p_value(drawn, {k: expected[k] for k in (0, 1, 4)}) > 1e-3


@pytest.mark.parametrize(
    ("function", "values", "message", "traced"),
    [
        (sampling.gibbs_q, [0, np.nan], "must not be NaN", np.nan),
        (lambda v: sampling.gibbs_q(v, -1), [0, 1], "nu must be positive", None),
        (sampling.gibbs_q, [[0, 1]], "one number per pair or item", None),
        (sampling.item_q, [0, np.inf], "must not be infinite", np.nan),
        (sampling.item_q, [np.nan, np.nan], "every loss is NaN", np.nan),
        (lambda v: sampling.item_q(v, [0]), [0, 1], "labels must hold one value per item", None),
        (sampling.kl, [-1, 2], "not negative", np.nan),
        (lambda v: sampling.weights(v, prior=[0, 1]), [1, 1], "zero where the prior is", np.nan),
        (lambda v: sampling.draw(jax.random.key(0), v, 2), [0, 0], "all zero", -1),
    ],
)
def test_bad_input_raises_or_under_jit_cannot_pass_for_a_result(function, values, message, traced):
    with pytest.raises(ValueError, match=message):
        function(np.array(values, float))
    if traced is not None:
        assert_array_equal(jax.jit(function)(np.array(values, float)), traced)
