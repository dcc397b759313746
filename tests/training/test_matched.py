"""Queries matched to documents."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from pacpair import Status, losses, metrics, models, pairs, sampling, train
from pacpair.adversary import InputAscent

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
QUERIES = RNG.normal(size=(300, 8)).astype(np.float32)
DOCUMENTS = (QUERIES @ RNG.normal(size=(8, 10)) + RNG.normal(size=(300, 10)) / 2).astype(np.float32)
TOWERS = models.Cosine(*(eqx.nn.Linear(d, 8, use_bias=False, key=KEY) for d in (8, 10)))
ONE_STEP = {"epochs": 1, "steps": 1, "step_size": 1.0, "keep_draws": True, "loss": losses.InfoNCE()}
SHORT = {"epochs": 8, "steps": 20, "batch_items": 64, "step_size": 0.02, "optimizer": optax.adam}


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def reciprocal_rank(model):
    sides = models.embed(model.encoder, QUERIES), models.embed(model.second, DOCUMENTS)
    return metrics.reciprocal_rank(*sides)


@pytest.mark.parametrize("place", [pytest.param(np.asarray, marks=pytest.mark.slow), pairs.on_host])
def test_a_step_is_symmetric_and_no_right_document_is_a_negative(place):
    # Query 0 has two right documents, one of which is also query 1's. So is one hard negative.
    queries, documents = np.array([0, 0, 1, 2, 3]), np.array([0, 1, 1, 2, 3])
    negatives = np.array([[4, 1], [5, 6], [0, 7], [3, 8], [9, 4]])
    source = pairs.matched(
        place(QUERIES[queries]), place(DOCUMENTS[documents]), negatives=place(DOCUMENTS[negatives])
    )
    run = train(KEY, TOWERS, source, batch_items=128, **ONE_STEP)
    rows = np.ravel(run.history.draws.items[0])
    assert (len(rows), len(set(rows))) == (32, 5)
    right = set(zip(queries, documents, strict=True))

    def objective(weights):
        first, second = np.split(weights.reshape(8, 8 + 10), [8], axis=1)
        logits = unit(QUERIES[:4] @ first.T) @ unit(DOCUMENTS[:10] @ second.T).T / 0.1
        terms = []
        for q, d in zip(queries[rows], documents[rows], strict=True):
            seen = [*documents[rows], *negatives[rows].ravel()]
            wrong_documents = [each for each in seen if (q, each) not in right]
            wrong_queries = [each for each in queries[rows] if (each, d) not in right]
            terms.append(special.log_softmax(logits[q, [d, *wrong_documents]])[0])
            terms.append(special.log_softmax(logits[[q, *wrong_queries], d])[0])
        return -np.mean(terms)

    before, after = (
        np.hstack(jax.tree.leaves(m), dtype=float).ravel() for m in (TOWERS, run.model)
    )
    assert_allclose(before - after, optimize.approx_fprime(before, objective), atol=1e-4)


@pytest.mark.parametrize("has_two_towers", [False, True])
def test_only_two_towers_take_a_copy_of_a_query_for_its_negative(has_two_towers):
    # Each item is the query of one row and the document of another. Two towers may be given ids
    # of users and of products, whose equal values mean nothing.
    items, partner = np.eye(4, dtype=np.float32), np.array([1, 2, 3, 0])
    second = models.mahalanobis(4) if has_two_towers else None
    model, source = (
        models.Cosine(models.mahalanobis(4), second),
        pairs.matched(items, items[partner]),
    )
    run = train(KEY, model, source, batch_items=64, **ONE_STEP | {"step_size": 1e-6})
    # All cosines are 0 but a copy's, whose logit of 10 would swamp the 32 others.
    assert run.risk > 10 if has_two_towers else 0 < run.risk < np.log(32)


def test_pair_error_is_how_often_a_query_prefers_another_document():
    documents = DOCUMENTS[[0, 1, 2, 3, 4, 5, 0]]
    cosines = np.asarray(QUERIES[:7] @ TOWERS.encoder.weight.T)
    cosines = cosines @ np.asarray(unit(documents @ TOWERS.second.weight.T)).T
    errors = (1 + np.sign(np.round(cosines - np.diag(cosines)[:, None], 5))) / 2
    found = metrics.pair_error(TOWERS, pairs.matched(QUERIES[:7], documents).padded())
    assert_allclose(found, errors[~np.eye(7, dtype=bool)].mean(), rtol=1e-5)


def test_item_gibbs_names_the_mismatched_pairs_and_spares_clean_ones():
    def fit(wrong, nu):
        shuffled = jnp.where(
            jnp.arange(300) < wrong, (jnp.arange(300) + 1) % wrong, jnp.arange(300)
        )
        source = pairs.matched(QUERIES, jnp.asarray(DOCUMENTS)[shuffled])
        run = train(
            KEY, TOWERS, source, loss=losses.InfoNCE(), sampler=sampling.ItemGibbs(nu), **SHORT
        )
        return run.suspicion, run.history.kl[-1], reciprocal_rank(run.model)

    results = jax.jit(jax.vmap(fit))(np.array([120, 120, 1]), np.array([1, np.inf, 1]))
    suspicion, kl, score = jax.device_get(results)
    assert metrics.auc(suspicion[0], np.arange(300) < 120) > 0.97
    assert score[0] > score[1] + 0.02
    assert kl[2] < 0.01 < 0.3 < kl[0]


def test_a_margin_loss_trains_on_matched_pairs_too():
    run = train(KEY, TOWERS, pairs.matched(QUERIES, DOCUMENTS), **SHORT)
    assert reciprocal_rank(run.model) > 0.5 > 0.1 > reciprocal_rank(TOWERS)
    assert run.item_counts.sum() == 8 * 20 * 32


class Normalised(eqx.Module):
    norm: eqx.nn.BatchNorm
    layer: eqx.nn.Linear

    def __init__(self, width):
        self.norm = eqx.nn.BatchNorm(width, "batch", mode="ema", momentum=0.9)
        self.layer = eqx.nn.Linear(width, 4, key=KEY)

    def __call__(self, x, state):
        x, state = self.norm(x, state)
        return self.layer(x), state


def test_each_towers_statistics_are_of_its_own_items():
    towers = [models.Stateful(*eqx.nn.make_with_state(Normalised)(8)) for _ in range(2)]
    source = pairs.matched(QUERIES + 5, QUERIES - 5, negatives=QUERIES[::-1] - 5)
    run = train(KEY, models.Cosine(*towers), source, loss=losses.InfoNCE(), **SHORT)
    for tower, mean in ((run.model.encoder, 5), (run.model.second, -5)):
        assert_allclose(tower.state.get(tower.network.norm.ema_state_index)[0], mean, atol=0.4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pairs.matched(QUERIES, DOCUMENTS[:5]), "300 queries for 5 documents"),
        (lambda: pairs.matched(QUERIES, DOCUMENTS, negatives=QUERIES), "negatives must hold"),
        (
            lambda: pairs.matched(QUERIES, DOCUMENTS, negatives=pairs.on_host(DOCUMENTS)),
            "on the host need a second axis",
        ),
        (lambda: pairs.matched(QUERIES[:3], DOCUMENTS[[1, 1, 1]]), "there is no negative"),
        (lambda: models.embed(TOWERS, QUERIES), "embed queries by model.encoder"),
        (
            lambda: train(
                KEY, TOWERS, pairs.matched(QUERIES, DOCUMENTS, negatives=DOCUMENTS), **SHORT
            ),
            "hard negatives need a BatchLoss",
        ),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_traced_pairs_without_a_negative_fail_as_data():
    def status(documents):
        source = pairs.matched(QUERIES[:3], documents)
        return train(KEY, TOWERS, source, batch_items=8, **ONE_STEP).status

    assert jax.jit(status)(DOCUMENTS[[1, 1, 1]]) == Status.BAD_INPUT


def test_a_query_and_its_document_each_move_by_the_radius():
    rows = pairs.matched(QUERIES[:4], DOCUMENTS[:4]).items
    moved = InputAscent(0.5)._attack_batch(
        lambda _, x: x.query.sum() + x.document.sum(), TOWERS, rows
    )
    for side in (moved.query - rows.query, moved.document - rows.document):
        assert_allclose(jnp.linalg.norm(side, axis=1), 0.5, rtol=1e-4)
