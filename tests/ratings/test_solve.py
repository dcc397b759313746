from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import entr, expit

from pacpair._apps.ratings import DenseMatrix, alternate, best_factor, solve

rng = np.random.default_rng(0)
D, WEIGHTS = rng.normal(size=(80, 3)), rng.uniform(0.5, 2, 80)
TARGETS = np.round(2 * expit(D @ [2, -1, 0] + rng.normal(size=80))) / 2


def losses(w):
    return np.logaddexp(0, D @ w) - TARGETS * (D @ w)


def minimiser(weights):
    return optimize.minimize(lambda w: weights @ losses(w) + w @ w / 4, np.zeros(3)).x


@pytest.mark.parametrize("start", [0.0, 30.0])
def test_it_finds_the_minimum_from_any_start(start):
    solution = solve(DenseMatrix(D), TARGETS, WEIGHTS, 0.5, np.full(3, start))
    assert solution.converged
    assert_allclose(solution.w, minimiser(WEIGHTS), atol=1e-5)


def test_alternating_ends_where_w_and_q_fit_each_other():
    def fit_to(q, w):
        return solve(DenseMatrix(D), TARGETS, q, 0.5, w)

    first, *_, last = islice(alternate(fit_to, TARGETS, WEIGHTS, np.zeros(3), nu=2), 60)
    w = last.solution.w
    q = WEIGHTS * np.exp(-(losses(w) - entr(TARGETS) - entr(1 - TARGETS)) / 2)
    assert last.change < 1e-12 < first.change
    assert_allclose(w, minimiser(q * WEIGHTS.sum() / q.sum()), atol=1e-4)
    assert first.measures[2] == 0 < last.measures[2]


def test_the_best_factor_is_the_minimum_along_a_line_and_never_turns_it_round():
    w = np.array([1.0, -0.4, 0.2])
    best = optimize.minimize_scalar(lambda t: WEIGHTS @ losses(t * w) + t**2).x
    assert best_factor(D @ w, TARGETS, WEIGHTS, 2.0) == pytest.approx(best, rel=1e-6)
    assert 0 < best_factor(-D @ w, TARGETS, WEIGHTS) == best_factor(0 * D @ w, TARGETS, WEIGHTS)
