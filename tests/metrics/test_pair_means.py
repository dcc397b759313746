import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pacpair import metrics, models, pairs
from pacpair.adversary import InputAscent, WeightAscent
from tests import oracles

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 2))
LABELS = np.round(X @ [1.5, -1] + rng.normal(size=400))
W = np.array([2.0, -0.5])
MODEL = eqx.tree_at(lambda model: model.weights, models.Linear(2), jnp.asarray(W))
SOURCE = pairs.ranked(X, LABELS)  # about 68,000 pairs, so several blocks
DIFFERENCES = np.subtract(*X[np.array(np.nonzero(np.greater.outer(LABELS, LABELS)))])
LOSSES = oracles.logistic(DIFFERENCES @ W)


def test_risk_over_all_pairs_a_subset_and_a_sample(key):
    assert metrics.risk(MODEL, SOURCE) == pytest.approx(LOSSES.mean(), rel=1e-5)
    table = eqx.filter_jit(lambda: SOURCE.table())()
    part = table.subset(np.asarray(table.indices.items[0]) < 300)
    first = np.nonzero(np.greater.outer(LABELS, LABELS))[0]
    assert metrics.risk(MODEL, part) == pytest.approx(LOSSES[first < 300].mean(), rel=1e-5)
    sample = eqx.filter_jit(lambda: SOURCE.sample(key, 20_000))()
    assert metrics.risk(MODEL, sample) == pytest.approx(LOSSES.mean(), abs=4 * LOSSES.std() / 141)


def test_risk_of_any_objective():
    def loss(model, v, example):
        return v * models.margin(model, example) ** 2

    expected = 3 * np.mean((DIFFERENCES @ W) ** 2)
    assert metrics.risk(MODEL, SOURCE, loss=loss, v=jnp.array(3)) == pytest.approx(
        expected, rel=1e-5
    )


def test_pair_error_is_the_misranking_rate_with_ties():
    scores = np.round(X @ W)
    error = metrics.pair_error(jnp.asarray, pairs.ranked(scores, LABELS))
    assert error == pytest.approx(metrics.misranking_rate(scores, LABELS), rel=1e-5)


def test_weight_attack_matches_numpy():
    def gradient(v):
        return oracles.slope(DIFFERENCES @ (W + v), 1) @ DIFFERENCES / len(DIFFERENCES)

    expected = np.mean(DIFFERENCES @ (W + oracles.ascend(gradient, W, 1, step_size=2)) < 0)
    assert expected > np.mean(DIFFERENCES @ W < 0) + 0.02
    error = metrics.weight_attack_error(MODEL, SOURCE, WeightAscent(1, step_size=2))
    assert error == pytest.approx(expected, abs=1e-4)


def test_input_attack_reaches_the_worst_case_of_a_linear_scorer():
    expected = np.mean(0.2 * np.linalg.norm(W) > DIFFERENCES @ W)
    error = metrics.input_attack_error(MODEL, SOURCE, InputAscent(0.2))
    assert error == pytest.approx(expected, abs=1e-4)


def test_alignment_matches_the_kernel_matrices():
    model = eqx.tree_at(lambda model: model.matrix, models.Bilinear(2), jnp.eye(2))
    apart = ~np.eye(400, dtype=bool)
    signs = np.where(LABELS > 0, 1, -1)
    kernel, target = (X @ X.T)[apart], np.outer(signs, signs)[apart]
    expected = kernel @ target / np.linalg.norm(kernel) / np.linalg.norm(target)
    assert metrics.alignment(model, pairs.same_class(X, signs)) == pytest.approx(expected, rel=1e-4)


def test_attacks_reach_their_radius_however_flat_the_loss():
    """Scaling w by 100 saturates the logistic loss, and by 1/100 shrinks its gradient."""
    worst = np.mean(0.5 * np.linalg.norm(W) > DIFFERENCES @ W)
    for scale in (0.01, 100):
        model = jax.tree.map(lambda w, scale=scale: scale * w, MODEL)
        found = metrics.input_attack_error(model, SOURCE, InputAscent(0.5))
        assert found == pytest.approx(worst, abs=1e-4)
    # A shift of twice its length can turn w round.
    attack = WeightAscent(200 * np.linalg.norm(W))
    assert metrics.weight_attack_error(model, SOURCE, attack) > 0.5
