import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rax
from numpy.testing import assert_allclose

from pacpair import Status, losses, metrics, models, online, pairs, theory, train
from pacpair.constraints import Ball

FORMULAS = {
    "logistic": lambda m: np.logaddexp(0, -m),
    "hinge": lambda m: np.maximum(0, 1 - m),
    "squared_hinge": lambda m: np.maximum(0, 1 - m) ** 2,
    "squared": lambda m: (1 - m) ** 2,
    "exponential": lambda m: np.exp(-m),
    "sigmoid": lambda m: 1 / (1 + np.exp(m)),
}
GRID = np.linspace(-20, 20, 4001)
every_loss = pytest.mark.parametrize("name", FORMULAS)


def slopes(loss, margins, target=1.0):
    return np.asarray(jax.jit(jax.grad(lambda m: loss(m, target).sum()))(margins))


@every_loss
@pytest.mark.parametrize("target", [0, 0.3, 1])
def test_values_slopes_and_floor_match_numpy(name, target):
    def formula(m):
        return target * FORMULAS[name](m) + (1 - target) * FORMULAS[name](-m)

    loss, margins = getattr(losses, name), np.array([-8, -1.5, -0.2, 0, 0.4, 3, 18])
    assert_allclose(loss(margins, target), formula(margins), rtol=1e-5)
    numeric = (formula(margins + 1e-5) - formula(margins - 1e-5)) / 2e-5
    assert_allclose(slopes(loss, margins, target), numeric, rtol=1e-4, atol=1e-7)
    assert_allclose(loss.floor(jnp.float32(target)), formula(GRID).min(), atol=1e-4)


@every_loss
def test_stated_constants_hold_and_are_nearly_tight(name):
    constants, values = getattr(losses, name).constants(5.0), FORMULAS[name](GRID)
    inside = values[np.abs(GRID) <= 5 + 1e-9]
    assert constants.bound == pytest.approx(inside.max())
    assert (
        0.98 * constants.lipschitz
        < np.abs(np.diff(inside)).max() / 0.01
        <= constants.lipschitz + 1e-9
    )
    curvature = np.diff(values, 2) / 0.01**2
    assert constants.convex == (curvature.min() > -1e-6)
    assert np.abs(curvature).max() <= constants.smoothness + 1e-6
    if name not in ("hinge", "exponential"):
        assert np.abs(curvature).max() > 0.99 * constants.smoothness


@every_loss
@pytest.mark.parametrize("target", [0, 0.5, 1])
def test_gradients_are_finite_at_extreme_margins(name, target):
    margins = np.array([-1e30, -1e4, -100, -30, 0, 1, 30, 100, 1e4, 1e30])
    found = slopes(getattr(losses, name), margins, target)
    assert np.isfinite(found).all()
    assert not np.isnan(getattr(losses, name)(margins, target)).any()
    if getattr(losses, name).constants(1).convex:
        assert np.all(np.diff(found) >= 0)


def test_logistic_has_the_right_curvature_at_zero():
    assert jax.grad(jax.grad(losses.logistic))(0.0) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (losses.logistic, rax.pairwise_logistic_loss),
        (losses.hinge, rax.pairwise_hinge_loss),
        (losses.sigmoid, rax.pairwise_soft_zero_one_loss),
    ],
)
def test_risk_agrees_with_rax(ours, theirs):
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=(4, 7)), rng.integers(3, size=(4, 7))
    source = pairs.ranked(scores.ravel(), labels.ravel(), groups=np.repeat(range(4), 7))
    with jax.numpy_rank_promotion("allow"):
        expected = float(jax.jit(theirs)(scores, labels))
    assert metrics.risk(jnp.asarray, source, loss=ours) == pytest.approx(expected, rel=1e-5)


X = np.random.default_rng(0).normal(size=(30, 2))
GRADES = np.digitize(X[:, 0], [-1, 0, 0.5]).astype(np.uint8) ** 2
IS_PAIR = ~np.eye(30, dtype=bool)


@pytest.mark.parametrize("source", [pairs.ranked, pairs.all_pairs])
def test_the_label_gap_scales_the_margin(source):
    gaps = np.subtract.outer(*2 * [GRADES.astype(float)])
    values = np.logaddexp(0, -np.subtract.outer(X[:, 1], X[:, 1]) * gaps)
    expected = values[gaps > 0 if source is pairs.ranked else IS_PAIR].mean()
    found = metrics.risk(lambda x: x[1], source((X, GRADES), GRADES), loss=losses.LabelGap())
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (losses.hinge, FORMULAS["hinge"]),
        (losses.MarginLoss(lambda m: 1.0 * (m < 0)), lambda m: m < 0),
    ],
)
def test_two_thresholds_match_numpy(loss, formula):
    distances = np.sum((X[:, None] - X) ** 2, axis=-1)
    values = np.where(GRADES[:, None] == GRADES, formula(1 - distances), formula(distances - 3))
    two = losses.TwoThresholds(1, 3, margin_loss=loss)
    found = metrics.risk(models.mahalanobis(2, threshold=7), pairs.same_class(X, GRADES), loss=two)
    assert found == pytest.approx(values[IS_PAIR].mean(), rel=1e-5)


@pytest.mark.slow
def test_both_losses_train_and_a_traced_threshold_is_checked(key):
    settings = {"step_size": 0.01, "epochs": 2, "steps": 500}
    source, gap = pairs.ranked((X, GRADES), GRADES), losses.LabelGap()
    learner = online.Learner(buffer=online.RSx(10), step_size=0.1, loss=gap)
    state = learner.feed(learner.init(key, models.Linear(2), (X[0], 0.0)), (X, GRADES), GRADES)
    for model in train(key, models.Linear(2), source, loss=gap, **settings).model, state.average:
        assert metrics.misranking_rate(X @ model.weights, GRADES) < 0.1

    def metric(near):
        loss = losses.TwoThresholds(near, 3.0)
        return train(key, models.mahalanobis(2), classes, loss=loss, **settings)

    classes = pairs.same_class(X, GRADES)
    runs = jax.vmap(metric)(jnp.array([1.0, 4.0]))
    assert runs.status.tolist() == [Status.OK, Status.BAD_INPUT]
    informative, idle = np.linalg.norm(runs.model.embedding.matrix[0], axis=0)
    assert informative > 2 * idle


def test_a_loss_that_lacks_its_labels_or_its_metric_says_so():
    with pytest.raises(ValueError, match=r"each \(features, label\)"):
        metrics.risk(models.Linear(2), pairs.ranked(X, GRADES), loss=losses.LabelGap())
    with pytest.raises(ValueError, match="a `Metric`"):
        metrics.risk(models.Linear(2), pairs.ranked(X, GRADES), loss=losses.TwoThresholds(1, 2))
    with pytest.raises(ValueError, match="near must not exceed far"):
        losses.TwoThresholds(2, 1)


class WideHinge(eqx.Module):
    gap: jax.Array

    def __call__(self, margin):
        return jax.nn.relu(self.gap - margin)

    def floor(self, target):
        return 2 * self.gap * jnp.minimum(target, 1 - target)

    def constants(self, largest_margin):
        return losses.Constants(True, 1.0, np.inf, float(self.gap) + largest_margin)


def test_a_loss_with_a_setting_is_swept_pickled_and_bounded(key):
    x = np.random.default_rng(0).uniform(-0.3, 0.3, (8, 2))
    source = pairs.all_pairs(x, x[:, 0])

    def fit(loss):
        settings = {"projection": Ball(1.0), "step_size": 0.1, "epochs": 1, "steps": 9}
        return train(key, models.Linear(2), source, loss=loss, **settings)

    runs = jax.vmap(lambda gap: fit(losses.MarginLoss.of(WideHinge(gap))))(jnp.array([1.0, 3.0]))
    one, three = (jax.tree.map(lambda leaf, k=k: leaf[k], runs) for k in (0, 1))
    assert pickle.loads(pickle.dumps(three.trainer.loss)).floor(0.5) == 3
    ours, plain, wide = (
        theory.stability_bound(run, source, input_norm=0.5)
        for run in (one, fit(losses.hinge), three)
    )
    assert ours.bound == pytest.approx(plain.bound)
    assert wide.loss_range == pytest.approx(plain.loss_range + 2)
