import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import rel_entr

from experiments import posterior as study
from pacpair import models, pairs, sampling, theory, train
from pacpair.theory._embeddings import class_design
from pacpair.theory._posterior import posterior_bound
from tests.optional import flax_nnx

RNG = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], [100, 60, 40])
X = (2 * np.eye(3)[LABELS] + RNG.normal(size=(200, 3))).astype(np.float32)
METRIC = models.mahalanobis(3, threshold=8.0)
SCORER = eqx.tree_at(lambda m: m.weights, models.Linear(3), jnp.array([-1.0, 0.0, 1.0]))


def certify(prior=METRIC, move=lambda model, *_: model, labels=LABELS, items=X, **options):
    options = {"fit_prior": lambda *_: prior, "fit_posterior": move, "draws": 400} | options
    return theory.certify_posterior(jax.random.key(0), items, labels, **options)


def moved(model, by=2**-7):
    return jax.tree.map(lambda w: w + by if eqx.is_inexact_array(w) else w, model)


def test_the_prior_sees_none_of_the_items_that_measure_the_error():
    given = {}

    def fit_prior(items, labels):
        given["prior"] = items, labels
        return METRIC

    def fit_posterior(prior, items, labels, penalty):
        given["posterior"], given["penalty"] = items, penalty(moved(prior))
        return moved(prior)

    found = certify(fit_prior=fit_prior, fit_posterior=fit_posterior, sd=0.01)
    np.testing.assert_array_equal(given["prior"][0], np.delete(X, found.rows, axis=0))
    assert np.bincount(given["prior"][1]).tolist() == [50, 30, 20]
    assert np.ptp(np.diff(found.rows)) > 0
    assert len(given["posterior"]) == 200
    assert (found.sd, found.kl) == (2**-7, 10 / 2)  # ten weights, each moved by one sd
    assert given["penalty"] == pytest.approx(found.kl / found.effective_size)
    assert certify(prior_share=0).rows.tolist() == list(range(200))
    assert str(found).startswith("error ≤ 0.")
    assert "fit_prior" in str(found)


@pytest.mark.parametrize("error", ["triplet", "pair", "auc", "grades"])
def test_with_little_noise_the_estimate_is_the_held_out_one(error):
    if error in ("triplet", "pair"):
        found = certify(error=error, sd=2**-12)
        threshold = 8**0.5 if error == "pair" else None
        held = theory.certify_metric(X[found.rows], LABELS[found.rows], threshold=threshold)
    else:
        labels = LABELS > 0 if error == "auc" else LABELS
        found = certify(SCORER, labels=labels, error="ranking", sd=2**-12)
        held = theory.certify_ranking(X[found.rows] @ SCORER.weights, labels[found.rows])
    assert found.estimate == pytest.approx(held.estimate, abs=0.012)
    assert found.effective_size == (50 if error == "grades" else held.effective_size)
    assert held.bound < found.bound < 1


def test_the_estimate_is_that_of_the_sampled_networks():
    found = certify(sd=0.5)
    draws = jax.vmap(lambda key: found.sample(key).embedding.matrix)(
        jax.random.split(jax.random.key(1), 200)
    )
    assert np.std(draws - np.eye(3)[None]) == pytest.approx(0.5, rel=0.05)
    x, labels = X[found.rows], LABELS[found.rows]
    errors = [theory.certify_metric(x @ w.T, labels).estimate for w in np.asarray(draws)]
    assert found.estimate == pytest.approx(np.mean(errors), abs=0.02)
    assert found.estimate > certify().estimate + 0.04


def test_the_bound_pays_for_the_kl_the_sds_and_the_monte_carlo():
    # Of draws without an error, the best bet rejects θ once (1 - θ)^draws is down to its level.
    on_items = 1 - (0.05 * 0.05 / 100) ** (1 / 1000)
    bound = posterior_bound(np.zeros(1000), 3.0, 500.0, 0.05)
    divergence = rel_entr(on_items, bound) + rel_entr(1 - on_items, 1 - bound)
    assert divergence == pytest.approx((3 + math.log(160 / (0.95 * 0.05))) / 450, rel=1e-3)


@pytest.mark.parametrize("chances", [(0.5, 0.5), (0.05, 0.9), (0.3, 0.02)])
def test_the_moment_of_dependent_triplets_by_enumeration(chances):
    """Step 2 of the proof, for items that are coins and losses that tie the triplets together."""
    classes = np.repeat([0, 1], [7, 5])
    size = class_design(classes, of_pairs=False).size
    triplets = [
        (a, p, n)
        for a, p, n in itertools.permutations(range(12), 3)
        if classes[a] == classes[p] != classes[n]
    ]
    anchors = np.array(triplets)[:, 0]
    weights = 1 / (12 * np.bincount(anchors)[anchors])
    coins = np.array(list(itertools.product([False, True], repeat=12)))
    heads = np.array(chances)[classes]
    law = np.where(coins, heads, 1 - heads).prod(axis=1)
    for rule in (np.all, np.any):
        errors = np.minimum(rule(coins[:, triplets], axis=2) @ weights, 1)
        risk = law @ errors
        kl = (errors < risk) * (rel_entr(errors, risk) + rel_entr(1 - errors, 1 - risk))
        assert all(law @ (size * kl >= x) <= math.exp(-x) for x in np.unique(size * kl)[1:])
        assert law @ np.exp(0.9 * size * kl) <= 10


class Encoder(eqx.Module):
    norm: eqx.nn.BatchNorm
    linear: eqx.nn.Linear
    frozen: jax.Array
    power: float

    def __init__(self):
        self.norm = eqx.nn.BatchNorm(3, "batch", mode="batch")
        self.linear = eqx.nn.Linear(3, 3, key=jax.random.key(0))
        self.frozen, self.power = jnp.ones(3), 1.0

    def __call__(self, x, state):
        x, state = self.norm(x * jax.lax.stop_gradient(self.frozen) ** self.power, state)
        return self.linear(x), state


def test_only_what_the_kl_pays_for_is_taken_from_the_posterior(key):
    def fit(model, items, labels, penalty=None):
        data, options = pairs.same_class(items, labels), {"epochs": 2, "steps": 5, "batch_items": 8}
        options |= {"sampler": sampling.ItemGibbs(), "optimizer": optax.adam}
        return train(key, model, data, step_size=1e-3, penalty=penalty, **options).model

    def fit_posterior(*arguments):
        where = lambda m: (m.embedding.network.frozen, m.embedding.network.power)  # noqa: E731
        return eqx.tree_at(where, fit(*arguments), (jnp.arange(3.0), 2.0))

    prior = models.Metric(models.Stateful(*eqx.nn.make_with_state(Encoder)()))
    prior = eqx.tree_at(lambda m: m.embedding.state, prior, moved(prior.embedding.state, 1.0))
    found = certify(prior, fit_posterior)
    assert found.kl > 0
    for model in (found.model, found.sample(key)):
        assert model.embedding.network.frozen.tolist() == [1, 1, 1]
        assert model.embedding.network.power == 1
        assert eqx.tree_equal(models.statistics(model), models.statistics(prior))


def test_a_flax_prior_that_is_trained_in_place_is_still_charged():
    nnx = flax_nnx()

    class Scorer(nnx.Module):
        def __init__(self, rngs):
            self.linear, self.dropout = nnx.Linear(3, 1, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.linear(self.dropout(x))

    prior = Scorer(nnx.Rngs(0))

    def in_place(model, *_):
        for each in (model, prior):
            each.linear.kernel[...] += 2**-7
        return model

    assert certify(prior, in_place, error="ranking").kl == pytest.approx(3 / 2, rel=1e-4)


def test_a_collapsed_network_is_half_wrong_and_one_without_a_number_is_wrong():
    assert certify(items=0 * X).estimate == 0.5
    found = certify(items=np.nan * X)
    assert found.estimate == 1
    assert found.is_vacuous


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sd": 0.0}, "sd must lie between"),
        ({"sd": 100.0}, "sd must lie between"),
        ({"prior_share": 1.0}, "prior_share must lie"),
        ({"draws": 0}, "draws"),
        ({"delta": 1.0}, "delta"),
        ({"error": "auc"}, "error must be"),
        ({"error": "ranking"}, "is for a scorer"),
        ({"prior": SCORER}, "`compare` method"),
        ({"items": X[:5]}, "a row for each label"),
        ({"labels": np.arange(200)}, "no class has two items"),
        ({"move": lambda *_: None}, "fit_posterior must return a model"),
        ({"move": lambda *_: models.mahalanobis(3, rank=2)}, "the prior's structure"),
        ({"move": lambda model, *_: moved(model, np.nan)}, "fit_posterior must be finite"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        certify(**options)


@pytest.mark.slow
@pytest.mark.parametrize("name", study.TASKS)
def test_it_covers_a_known_risk(name):
    found = study.simulate(study.TASKS[name], 20)
    assert found["Covers"] == 1
    assert found["Bound"] < 0.8
    if "overfitted" in name:
        assert found["As if held out, covers"] < 0.5
    else:
        assert found["Estimate"] == pytest.approx(found["True risk"], abs=0.02)
