import math

import numpy as np
import pytest
from scipy import stats

from pacpair import metrics, theory
from pacpair.theory import _pac_bayes
from pacpair.theory._inequalities import chernoff_bound
from pacpair.theory._pac_bayes import gibbs_bound, gibbs_error

WEIGHTS = np.array([2.0, -1.0, 0.5])


def items(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3))
    x[1] = x[0]
    return x, x @ WEIGHTS + 0.5 * rng.normal(size=count)


def best_bound(differences, shares, size, delta):
    norms = np.linalg.norm(differences, axis=1) * np.linalg.norm(WEIGHTS)
    margins = differences @ WEIGHTS / np.maximum(norms, 1e-300)
    return min(
        gibbs_bound(shares @ stats.norm.cdf(-mu * margins), mu, size, delta)
        for mu in 2 ** (np.arange(24) / 4)
    )


def test_worked_values():
    margins = np.array([0.8, 0.3, -0.1])
    assert gibbs_error(2, margins, np.full(3, 1 / 3)) == pytest.approx(0.302771, abs=1e-6)
    assert gibbs_bound(0.1, 5, 250, 0.05) == pytest.approx(0.254139, abs=1e-6)
    assert 2 * gibbs_bound(0.1, 5, 250, 0.05) == pytest.approx(0.508277, abs=1e-6)


@pytest.mark.parametrize("size", range(1, 9))
def test_maurers_moment_bound_holds_for_small_samples(size):
    wrong = np.arange(size + 1)
    assert stats.binom.pmf(wrong, size, wrong / size).sum() <= 2 * math.sqrt(size)


def test_gibbs_error_is_that_of_weights_drawn_from_the_posterior():
    differences = items(20)[0]
    direction = WEIGHTS / np.linalg.norm(WEIGHTS)
    drawn = 1.5 * direction + np.random.default_rng(0).normal(size=(50_000, 3))
    margins = differences @ direction / np.linalg.norm(differences, axis=1)
    expected = np.mean(drawn @ differences.T < 0)
    assert gibbs_error(1.5, margins, np.full(20, 0.05)) == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize("design", ["continuous", "binary", "graded", "groups"])
def test_ranking_bound_is_just_above_brute_force(design, monkeypatch):
    monkeypatch.setattr(_pac_bayes, "_BLOCK", 1000)
    x, y = items(240)
    labels = {"continuous": y, "binary": y > 1}.get(design, np.round(y / 2))
    groups = np.arange(240) % 70 if design == "groups" else None
    is_pair = labels[:, None] > labels
    if groups is not None:
        is_pair &= groups[:, None] == groups
    i, j = np.nonzero(is_pair)
    shares, size, delta, comparable = np.full(len(i), 1 / len(i)), 120, 0.05, 1
    if design == "binary":
        size = labels.sum()
    elif design == "groups":
        size = len(set(groups[i]))
        shares = 1 / (size * np.bincount(groups[i])[groups[i]])
    elif design == "graded":
        shares, delta = np.full(len(i), 2 / (240 * 239)), 0.025
        comparable = 1 - chernoff_bound(1 - shares.sum(), 120, 0.025)
    expected = best_bound(x[i] - x[j], shares, size, delta) / comparable

    settings = {"groups": groups, "continuous": design == "continuous"}
    gibbs = theory.certify_linear_ranking(WEIGHTS, x, labels, randomised=True, **settings)
    assert expected <= gibbs.bound <= expected + 1e-4
    plain = theory.certify_linear_ranking(WEIGHTS, x, labels, **settings)
    assert plain.bound == pytest.approx(2 * gibbs.bound)
    rate = metrics.misranking_rate(x @ WEIGHTS, labels, groups=groups, equal="groups")
    assert plain.estimate == pytest.approx(rate)


def test_comparisons_bound_is_just_above_brute_force_and_skips_ties():
    differences, y = items(300)
    targets = np.where(np.arange(300) < 200, y > 0, 0.5)
    signed = (np.sign(y)[:, None] * differences)[:200]
    for groups, size in ((None, 200), (np.arange(300) // 2, 100)):
        certificate = theory.certify_linear_comparisons(
            WEIGHTS, differences, targets, groups=groups
        )
        expected = 2 * best_bound(signed, np.full(200, 1 / 200), size, 0.05)
        assert expected <= certificate.bound <= expected + 1e-4
        assert certificate.estimate == pytest.approx(np.mean(signed @ WEIGHTS < 0))


def test_comparisons_read_their_groups_as_held_out_ones_do():
    differences, y = items(6)
    ids = [1, "1", ("a", 1), ("a", 1), 2**63, 2**63 + 1]
    certificate = theory.certify_linear_comparisons(WEIGHTS, differences, y > 0, groups=ids)
    assert certificate.effective_size == len(set(ids))
    with pytest.raises(ValueError, match="groups must not be missing"):
        theory.certify_linear_comparisons(WEIGHTS, differences, y > 0, groups=[*"aabbc", np.nan])


def test_scales_do_not_matter():
    x, y = items(50)
    usual = theory.certify_linear_ranking(WEIGHTS, x, y, randomised=True)
    for scale in (1e-200, 1e200):
        scaled = theory.certify_linear_ranking(WEIGHTS * scale, x * scale, y, randomised=True)
        assert scaled.bound == pytest.approx(usual.bound)


def test_bad_input_is_named():
    x, y = items(50_000)
    with pytest.raises(ValueError, match="past the limit"):
        theory.certify_linear_ranking(WEIGHTS, x, y)
    x, y = x[:5], y[:5]
    with pytest.raises(ValueError, match="all zero"):
        theory.certify_linear_ranking(0 * WEIGHTS, x, y)
    with pytest.raises(ValueError, match="one value per feature"):
        theory.certify_linear_ranking(WEIGHTS[:2], x, y)
    with pytest.raises(ValueError, match="x must be finite"):
        theory.certify_linear_ranking(WEIGHTS, x * np.inf, y)
    with pytest.raises(ValueError, match="every comparison is a tie"):
        theory.certify_linear_comparisons(WEIGHTS, x, np.full(5, 0.5))
    with pytest.raises(ValueError, match="targets must lie"):
        theory.certify_linear_comparisons(WEIGHTS, x, np.full(5, 2.0))
