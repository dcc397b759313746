import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import entr, expit

from pacpair._apps.ratings import alternate, solve

rng = np.random.default_rng(0)
D, WEIGHTS = rng.normal(size=(80, 3)), rng.uniform(0.5, 2, 80)
TARGETS = np.round(2 * expit(D @ [2, -1, 0] + rng.normal(size=80))) / 2


class Dense:
    def margins(self, w):
        return D @ w

    def gradient(self, slopes):
        return slopes @ D

    def newton_step(self, curvatures, ridge, gradient):
        return np.linalg.solve((D.T * curvatures) @ D + np.diag(ridge), gradient)


def losses(w):
    return np.logaddexp(0, D @ w) - TARGETS * (D @ w)


def minimiser(weights):
    return optimize.minimize(lambda w: weights @ losses(w) + w @ w / 4, np.zeros(3)).x


@pytest.mark.parametrize("start", [0.0, 30.0])
def test_it_finds_the_minimum_from_any_start(start):
    solution = solve(Dense(), TARGETS, WEIGHTS, 0.5, np.full(3, start))
    assert solution.converged
    assert_allclose(solution.w, minimiser(WEIGHTS), atol=1e-5)


def test_alternating_ends_where_w_and_q_fit_each_other():
    solution, history = alternate(Dense(), TARGETS, WEIGHTS, 0.5, np.zeros(3), nu=2, epochs=99)
    q = WEIGHTS * np.exp(-(losses(solution.w) - entr(TARGETS) - entr(1 - TARGETS)) / 2)
    assert solution.converged
    assert_allclose(solution.w, minimiser(q * WEIGHTS.sum() / q.sum()), atol=1e-4)
    assert history["kl"][0] == 0 < history["kl"][-1]
    assert not alternate(Dense(), TARGETS, WEIGHTS, 0.5, np.zeros(3), nu=2, epochs=2)[0].converged
