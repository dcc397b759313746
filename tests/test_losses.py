import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rax
from numpy.testing import assert_allclose

from pacpair import losses, metrics, pairs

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
