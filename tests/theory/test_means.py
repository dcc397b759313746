"""`certify_mean` and `compare_means`."""

import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

from pacpair import theory


def test_results_of_0_or_1_get_chernoffs_bound_on_both_sides():
    def surplus(mean):
        return 200 * (special.rel_entr(0.8, mean) + special.rel_entr(0.2, 1 - mean)) - np.log(40)

    found = theory.certify_mean(np.arange(200) < 160)
    ends = [optimize.brentq(surplus, 0.8, end) for end in (0.01, 0.999)]
    assert [found.lower, found.bound] == pytest.approx(ends, abs=1e-6)
    assert "≤ mean ≤" in str(found)
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    assert not theory.certify_mean(np.ones(50)).is_vacuous


def test_a_cluster_counts_once_with_its_mean():
    rng = np.random.default_rng(0)
    clusters = np.arange(40).repeat(rng.integers(1, 30, 40))
    values = rng.random(len(clusters)) < rng.random(40)[clusters]
    means = [values[clusters == k].mean() for k in range(40)]
    found = theory.certify_mean(values, clusters=[f"p{k}" for k in clusters])
    assert found[:4] == pytest.approx(theory.certify_mean(means)[:4])
    assert theory.certify_mean(means, clusters=np.arange(40)) == theory.certify_mean(means)


def test_a_comparison_has_the_sign_of_compare_ndcg():
    rng, groups = np.random.default_rng(0), np.arange(900) // 3
    labels = np.tile([0, 0, 1], 300)
    scores = np.outer([0.5, 2], labels) + rng.normal(size=(2, 900))
    hits = scores.reshape(2, -1, 3).argmax(axis=2) == 2
    found = theory.compare_means(*hits)
    assert found[:3] == pytest.approx(theory.compare_ndcg(*scores, labels, groups=groups, k=1)[:3])
    assert found.estimate == pytest.approx(hits[1].mean() - hits[0].mean())
    assert (found.better, theory.compare_means(*hits[::-1]).better) == ("B", "A")
    assert "B's mean less A's" in str(found)


@pytest.mark.parametrize(("gained", "lost"), [(50, 50), (100, 0), (70, 30), (300, 200), (900, 0)])
def test_a_comparison_is_at_most_half_again_as_wide_as_the_paired_t_interval(gained, lost):
    a = 1.0 * (np.arange(1000) < lost)
    b = 1.0 * (np.arange(1000) >= 1000 - gained)
    found, peer = theory.compare_means(a, b), stats.ttest_rel(b, a).confidence_interval()
    assert found.lower < peer.low < peer.high < found.upper
    assert found.upper - found.lower < 1.5 * (peer.high - peer.low)


def test_only_the_anytime_bound_survives_every_look():
    """The exact chance that 60 tosses of a coin, with a look after each, ever rule out its bias."""
    bias, delta = 0.3, 0.3

    def chance_of_a_miss(anytime):
        alive, limits = np.ones(1), [0, 0]

        def bounds(heads, count):
            return theory.certify_mean(np.arange(count) < heads, delta=delta, anytime=anytime)

        for count in range(1, 61):
            alive = np.convolve(alive, [1 - bias, bias])
            while bounds(limits[0], count).bound < bias:
                limits[0] += 1
            while limits[1] < count and bounds(limits[1] + 1, count).lower <= bias:
                limits[1] += 1
            alive[: limits[0]] = alive[limits[1] + 1 :] = 0
        return 1 - alive.sum()

    assert 0 < chance_of_a_miss(anytime=True) <= delta < chance_of_a_miss(anytime=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 4],), r"lie in \[0, 1\].*got 4.0 at \[1\]"),
        (([0.5, np.nan],), "got nan"),
        (([],), "empty"),
        ((["0.5"],), "must be numbers"),
        (([[0.5, 1]],), "one value per example"),
        (([0.5, 1], [0.5]), "b must hold one value per example"),
    ],
)
def test_bad_results_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        (theory.certify_mean, theory.compare_means)[len(arguments) - 1](*arguments)
