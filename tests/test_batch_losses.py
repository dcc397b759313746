"""Each batch loss against a plain loop, and against pytorch-metric-learning if it is installed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pacpair import losses

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(12, 5)).astype(np.float32)
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)
LABELS = np.arange(12) % 3
SCORES, TARGETS = VECTORS @ VECTORS.T, (LABELS[:, None] == LABELS).astype(np.float32)


def info_nce(positives, negatives):
    odds = np.exp(positives / 0.2)
    return -np.log(odds / (odds + np.exp(negatives / 0.2).sum())).mean()


def sup_con(positives, negatives):
    odds = np.exp(positives / 0.2)
    return -np.log(odds / (odds.sum() + np.exp(negatives / 0.2).sum())).mean()


def multi_similarity(positives, negatives):
    pull = np.log1p(np.exp(-2 * (positives - 0.5)).sum()) / 2
    return pull + np.log1p(np.exp(50 * (negatives - 0.5)).sum()) / 50


CASES = {
    "NTXentLoss": (losses.InfoNCE(temperature=0.2), info_nce, {"temperature": 0.2}),
    "SupConLoss": (losses.SupCon(temperature=0.2), sup_con, {"temperature": 0.2}),
    "MultiSimilarityLoss": (losses.MultiSimilarity(), multi_similarity, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_masking_a_candidate_is_deleting_it(name):
    loss, oracle, _ = CASES[name]
    where = np.random.default_rng(1).random(SCORES.shape) < 0.8
    expected = [
        oracle(s[w & (t == 1)].astype(float), s[w & (t == 0)].astype(float))
        for s, t, w in zip(SCORES, TARGETS, where, strict=True)
    ]
    spoiled = np.where(where, SCORES, np.nan)
    assert_allclose(loss(spoiled, TARGETS, where), expected, rtol=1e-5)
    gradient = np.asarray(jax.jit(jax.grad(lambda s: loss(s, TARGETS, where).sum()))(spoiled))
    assert np.array_equal(gradient != 0, where & (gradient != 0))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("name", CASES)
def test_an_anchor_without_candidates_has_no_loss_and_no_gradient(name):
    where = np.zeros(SCORES.shape, bool)
    both = jax.jit(jax.value_and_grad(lambda s, where: CASES[name][0](s, TARGETS, where).sum()))
    value, gradient = both(SCORES, where)
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_are_pytorch_metric_learnings(name):
    peers = pytest.importorskip("pytorch_metric_learning.losses")
    import torch

    loss, _, options = CASES[name]
    vectors = torch.tensor(VECTORS, requires_grad=True)
    expected = getattr(peers, name)(**options)(vectors, torch.tensor(LABELS))
    expected.backward()

    def ours(vectors):
        unit = vectors / jnp.linalg.norm(vectors, axis=1, keepdims=True)
        return loss(unit @ unit.T, TARGETS, ~np.eye(12, dtype=bool)).mean()

    value, gradient = jax.value_and_grad(ours)(VECTORS)
    assert_allclose(value, expected.item(), rtol=1e-5)
    assert_allclose(gradient, vectors.grad.numpy(), atol=1e-5)


def test_the_highest_grade_is_positive():
    scores, where = np.array([[0.3, 0.1, 0.5]], np.float32), np.ones((1, 3), bool)
    found = CASES["NTXentLoss"][0](scores, np.array([[-1.0, -3, -2]]), where)
    assert_allclose(found, [info_nce(scores[0, :1], scores[0, 1:])], rtol=1e-5)


def test_a_temperature_must_be_positive():
    with pytest.raises(ValueError, match="temperature must be positive"):
        losses.InfoNCE(temperature=0)
