"""Differences between models, NDCG, and the sizes that a wanted slack needs."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import ndcg_score, roc_auc_score

from pacpair import metrics, theory
from pacpair.theory._betting import mean_bound


def sample(count, seed=0):
    labels, first, second = np.random.default_rng(seed).normal(size=(3, count))
    return labels + first, labels + second / 2, labels


@pytest.mark.parametrize("design", ["real", "grades", "boolean", "groups"])
def test_the_better_model_is_found_and_swapping_them_mirrors_the_answer(design):
    a, b, real = sample(600)
    labels = {"grades": real.round(), "boolean": real > 0}.get(design, real)
    groups = np.arange(600) % 100 if design == "groups" else None
    found = theory.compare_rankings(a, b, labels, groups=groups)
    rates = [metrics.misranking_rate(s, labels, groups=groups, equal="groups") for s in (a, b)]
    assert found.estimate == pytest.approx(rates[0] - rates[1])
    assert 0 < found.lower < found.estimate < found.upper
    assert str(found).startswith("B is better")
    if design in ("real", "groups"):
        assert found.lower < (np.arctan(1) - np.arctan(0.5)) / np.pi < found.upper
    swapped = theory.compare_rankings(b, a, labels, groups=groups)
    assert (-swapped.upper, -swapped.lower) == pytest.approx(found[1:3], abs=1e-7)
    assert swapped.better == "A"


def test_a_model_is_not_told_from_itself_and_shared_errors_add_no_noise():
    a, _, labels = sample(400)
    found = theory.compare_rankings(a, np.exp(a), labels > 0)
    alone = theory.certify_ranking(a, labels > 0, two_sided=True)
    assert (found.estimate, found.better) == (0, None)
    assert 0 < found.upper == pytest.approx(-found.lower)
    assert found.upper - found.lower < (alone.bound - alone.lower) / 2


def test_the_normal_interval_of_a_difference_is_delongs():
    a, b, real = sample(80)
    wrong = [s[real > 0, None] < s[real <= 0] for s in (a, b)]
    gaps = 1.0 * wrong[0] - wrong[1]
    error = np.hypot(stats.sem(gaps.mean(axis=0)), stats.sem(gaps.mean(axis=1)))
    of_a, of_b = (theory.normal_rate(each, real > 0, None, None) for each in (a, b))
    rates, ends = [of_a.mean, of_b.mean], of_a.less(of_b).ends(0.025, lowest=-1)
    assert rates == pytest.approx([1 - roc_auc_score(real > 0, s) for s in (a, b)])
    assert ends == pytest.approx(stats.norm.interval(0.95, gaps.mean(), error))


def test_ndcg_is_bounded_over_the_queries_that_have_a_relevant_item():
    a, b, real = sample(600)
    labels, groups = np.digitize(real, [0.8, 1.5]), np.arange(600) // 6
    gains = 2.0 ** labels.reshape(-1, 6) - 1
    of_a, of_b = (
        np.array([ndcg_score([g], [s], k=3) for g, s in zip(gains, each, strict=True) if g.any()])
        for each in (a.reshape(-1, 6), b.reshape(-1, 6))
    )
    found = theory.certify_ndcg(a, labels, groups=groups, k=3, two_sided=True)
    assert found.effective_size == len(of_a) < 100
    expected = 1 - of_a.mean(), 1 - mean_bound(of_a, 0.025), mean_bound(1 - of_a, 0.025)
    assert (found.estimate, found.lower, found.bound) == pytest.approx(expected)
    gap = theory.compare_ndcg(a, b, labels, groups=groups, k=3)
    assert gap.estimate == pytest.approx(np.mean(of_b - of_a))
    assert gap.upper == pytest.approx(2 * mean_bound((1 + of_b - of_a) / 2, 0.025) - 1)


@pytest.mark.parametrize("error", [0, 0.1, 0.5])
def test_comparisons_needed_is_the_fewest(error):
    count = theory.comparisons_needed(0.03, error=error)
    enough, fewer = (stats.beta.ppf(0.95, error * n + 1, n - error * n) for n in (count, count - 1))
    assert enough <= error + 0.03 < fewer


@pytest.mark.parametrize("design", ["real", "boolean", "groups"])
def test_items_needed_gives_about_the_slack_on_fresh_data(design):
    def data(count, seed):
        scores, _, real = sample(count, seed)
        groups = np.arange(count) // 10 if design == "groups" else None
        return {"scores": scores, "labels": real > 0.5 if design == "boolean" else real} | {
            "groups": groups
        }

    count = theory.items_needed(0.06, **data(400, 0))
    found = [theory.certify_ranking(**data(count, seed)) for seed in range(1, 5)]
    assert np.mean([each.bound - each.estimate for each in found]) == pytest.approx(0.06, rel=0.2)


def test_items_needed_extrapolates_past_what_it_draws(monkeypatch):
    monkeypatch.setattr("pacpair.theory._approximations._MOST_DRAWN", 2000)
    scores, groups = np.tile([0, 1, 1, 0], 10), np.arange(40) // 2
    count = theory.items_needed(0.002, scores, np.arange(40) % 2, groups=groups)
    assert count == pytest.approx(2 * np.log(20) / (2 * 0.002**2), rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.compare_rankings([1, 2], [1], [0, 1]), "scores_b must hold"),
        (lambda: theory.compare_rankings([1, 2], None, [0, 1]), "scores_b must hold"),
        (lambda: theory.compare_rankings([1, 2], [1, np.nan], [0, 1]), "scores_b must not be"),
        (lambda: theory.compare_rankings([1, 2], [1, 2], [1, 1]), "no comparable pair"),
        (lambda: theory.compare_rankings([], [], []), "empty"),
        (lambda: theory.certify_ndcg([1, 2], [0, 1], groups=None), "per query"),
        (lambda: theory.certify_ndcg([1, 2], [0, 0], groups=[0, 0]), "no group has a relevant"),
        (lambda: theory.comparisons_needed(2), "slack is a share"),
        (lambda: theory.comparisons_needed(0.1, error=10), "error must"),
        (lambda: theory.items_needed(0, [1, 2], [0, 1]), "slack is a share"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
