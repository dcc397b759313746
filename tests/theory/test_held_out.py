import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from pacpair import metrics, theory
from pacpair.theory._designs import StudyDesign
from pacpair.theory._inequalities import bernstein_bound, chernoff_bound, kl_inverse


def share(count, total):
    return np.arange(total) < count


def six_figures(value):
    return pytest.approx(value, rel=4e-6)


@pytest.mark.parametrize(
    ("wrong", "total", "expected"),
    [(25, 250, 0.152718), (0, 100, 0.0295130), (600, 2000, 0.325464)],
)
def test_comparisons_get_the_exact_binomial_bound(wrong, total, expected):
    assert chernoff_bound(wrong / total, total, 0.05) == six_figures(expected)
    certificate = theory.certify_comparisons(share(wrong, total))
    assert stats.binom.cdf(wrong, total, certificate.bound) == pytest.approx(0.05)
    both = theory.certify_comparisons(share(wrong, total), two_sided=True)
    assert (both.lower, both.bound) == pytest.approx(stats.binomtest(wrong, total).proportion_ci())
    assert certificate[2:4] == (0.05, total)
    assert certificate.estimate == pytest.approx(wrong / total)


@pytest.mark.parametrize(("delta", "printed"), [(0.05, "0.95"), (1e-9, "1 - 1e-09")])
def test_no_bound_prints_as_certain(delta, printed):
    for found in (
        theory.certify_comparisons(share(5, 100), delta=delta),
        theory.Difference(0.0, -0.1, 0.1, delta, 100, ""),
        theory.GapBound(0.1, delta, 1.0, 0.0, None, ""),
        theory.StreamBound(0.1, 0.2, delta, 1.0, 100, None, ""),
    ):
        assert f"with probability {printed}" in str(found)


def test_other_designs_match_the_worked_values():
    with_ties = StudyDesign(250, "", ties=0.3).certify_untied(
        0.1, partial(chernoff_bound, 0.1, 250), 0.05
    )
    assert with_ties.bound == six_figures(0.257709)
    indices = np.arange(2000).reshape(1000, 2)
    indices[:48, 0] = -1
    assert theory.certify_pair_list(share(100, 1000), indices).bound == six_figures(0.327668)
    union = chernoff_bound(chernoff_bound(0.1, 10_000, 0.025), 250, 0.025)
    assert union == six_figures(0.169247)
    assert 0.152718 < theory.certify_sampled_pairs(share(1000, 10_000), 250).bound < 0.155
    assert bernstein_bound(np.repeat([0.1, 0.3], 2500), 0.05) == six_figures(0.217016)


def test_delong_matches_the_worked_value():
    interval = theory.asymptotic_interval([0.9, 0.6, 0.4, 0.5, 0.4, 0.1, 0.7], share(3, 7))
    assert interval.estimate == six_figures(0.291667)
    assert (interval.bound - interval.estimate) / stats.norm.ppf(0.95) == six_figures(0.230740)
    assert interval.is_asymptotic
    assert "not as a guarantee" in str(interval)


@given(st.floats(0, 1), st.floats(1e-6, 5))
def test_kl_inverse_ends_just_above_the_root(mean, divergence):
    def kl(x):
        return stats.entropy([mean, 1 - mean], [x, 1 - x])

    upper = kl_inverse(mean, divergence)
    assert upper == 1 or kl(upper) >= divergence - 1e-12
    assert kl(max(upper - 1e-9, mean)) <= divergence


@pytest.mark.parametrize("size", [1, 7, 60])
def test_chernoff_bound_is_no_tighter_than_clopper_pearson(size):
    for wrong in range(size):
        exact = stats.beta.ppf(0.95, wrong + 1, size - wrong)
        assert chernoff_bound(wrong / size, size, 0.05) >= exact - 1e-12


def test_binary_labels_count_the_smaller_class():
    rng = np.random.default_rng(0)
    labels = share(30, 200)
    scores = np.round(labels + rng.normal(size=200), 1)
    certificate = theory.certify_ranking(scores, labels, delta=0.1)
    assert certificate.estimate == pytest.approx(1 - roc_auc_score(labels, scores))
    assert certificate.effective_size == 30
    assert certificate.estimate < certificate.bound < chernoff_bound(certificate.estimate, 30, 0.1)
    assert theory.certify_ranking(scores, pd.array(labels, "boolean"), delta=0.1) == certificate


def test_an_absent_grade_does_not_switch_the_design():
    """Of 1000 items, none has the top grade in 18% of samples. It is ranked last."""
    rare, labels = 0.0017, np.arange(1000) % 2
    risk = 2 * rare / (2 * rare + (1 - rare) / 2)
    assert theory.certify_ranking(labels, labels == 1).bound < risk
    for bound in (
        theory.certify_ranking(labels, labels).bound,
        theory.certify_linear_ranking([1], labels[:, None], labels, randomised=True).bound,
    ):
        # No valid bound is below this: a rare grade of chance 0.003 is absent 5% of the time.
        assert bound > 4 * (1 - 0.05 ** (1 / 1000)) / (1 + 3 * 0.003) > risk
    assert "AUC" not in theory.asymptotic_interval(labels, labels).assumption


@pytest.mark.parametrize("kind", [bool, int, float])
def test_a_certificate_is_repeatable_and_its_sides_mirror_each_other(kind):
    rng = np.random.default_rng(3)
    labels = rng.normal(size=101).clip(0).astype(kind)
    scores = np.round(labels + rng.normal(size=101))
    found = theory.certify_ranking(scores, labels, two_sided=True)
    assert found == theory.certify_ranking(scores, labels, two_sided=True)
    assert found.bound == theory.certify_ranking(scores, labels, delta=0.025).bound
    assert found.lower == pytest.approx(1 - theory.certify_ranking(-scores, labels, delta=0.025)[1])
    assert str(found).startswith(f"{math.floor(found.lower * 1e4) / 1e4:g} ≤ error ≤")
    assert theory.certify_ranking(0 * scores, labels).estimate == 0.5


def test_tied_scores_never_get_the_benefit_of_the_coin():
    for count in range(1, 60):
        least = stats.beta.ppf(0.95, count / 2 + 1, count / 2)
        assert theory.certify_comparisons(np.full(count, 0.5)).bound >= least - 1e-12


def test_graded_labels_pay_for_their_ties_only_in_bernsteins_form():
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 4, 301)
    scores = np.round(labels + rng.normal(size=301))
    order = np.sign(labels[:, None] - labels)
    losses = abs(order) * (1 - order * np.sign(scores[:, None] - scores)) / 2
    mean, ties = losses.sum() / (301 * 300), (np.sum(order == 0) - 301) / (301 * 300)
    comparable = 1 - chernoff_bound(ties, 150, 0.025)

    certificate = theory.certify_ranking(scores, labels)
    assert certificate.estimate == pytest.approx(metrics.misranking_rate(scores, labels))
    assert certificate.estimate < certificate.bound < chernoff_bound(mean, 150, 0.025) / comparable
    adaptive = theory.certify_ranking(scores, labels, variance_adaptive=True)
    expected = bernstein_bound(losses.sum(axis=1) / 300, 0.025) / comparable
    assert adaptive.bound == pytest.approx(expected)


def test_betting_beats_chernoff_and_bernstein_on_many_continuous_labels():
    rng = np.random.default_rng(2)
    scores = rng.normal(size=6000)
    labels = scores + 0.5 * rng.normal(size=6000)
    plain = theory.certify_ranking(scores, labels, continuous=True)
    assert plain.estimate == pytest.approx(metrics.misranking_rate(scores, labels), abs=1e-15)
    adaptive = theory.certify_ranking(scores, labels, continuous=True, variance_adaptive=True)
    normal = theory.asymptotic_interval(scores, labels)
    assert normal.bound < plain.bound < adaptive.bound < chernoff_bound(plain.estimate, 3000, 0.05)


def test_groups_weigh_the_same_and_those_without_a_pair_are_not_counted():
    scores, labels = [1, 0, 0, 1, 2, 5, 6, 7], [1, 0, 2, 1, 0, 1, 1, 0]
    groups = list("aabbbccd")
    certificate = theory.certify_ranking(scores, labels, groups=groups)
    assert certificate.estimate == pytest.approx(0.5)
    assert certificate.effective_size == 2
    assert theory.asymptotic_interval(scores, labels, groups=groups, delta=0.3).bound == (
        pytest.approx(0.5 + 0.5 * stats.norm.ppf(0.7))
    )


def test_a_busy_voter_counts_once():
    certificate = theory.certify_comparisons(
        [0, 0, 0, 0, 1, 0.5], groups=list("aaaabc"), fixed_items=True
    )
    assert (certificate.estimate, certificate.effective_size) == (pytest.approx(0.5), 3)
    assert "nothing about new items" in certificate.assumption


def test_listed_and_sampled_ties_have_no_loss_but_stay_in_the_count():
    tied = np.arange(250) >= 175
    errors = np.where(tied, 0.5, share(25, 250))
    listed = theory.certify_pair_list(errors, np.arange(500).reshape(-1, 2), tied=tied)
    assert listed.estimate == pytest.approx(1 / 7)
    assert stats.binom.cdf(25, 175, listed.bound) == pytest.approx(0.05)
    twice_over = np.tile(np.arange(500).reshape(-1, 2), (2, 1))
    shared = theory.certify_pair_list(np.tile(errors, 2), twice_over, tied=np.tile(tied, 2))
    assert chernoff_bound(1 / 7, 175, 0.05) < shared.bound < 0.257709  # the union bound

    def twice(mean):
        return kl_inverse(kl_inverse(mean, math.log(80) / 250), math.log(80) / 900)

    sampled = theory.certify_sampled_pairs(errors, 900, tied=tied)
    assert chernoff_bound(1 / 7, 175, 0.05) < sampled.bound < twice(0.1) / (1 - twice(0.3))


def test_a_vacuous_certificate_says_so():
    certificate = theory.certify_ranking([0, 1, 2, 3], [2, 1, 1, 0])
    assert (certificate.bound, certificate.is_vacuous) == (1, True)
    assert str(certificate).startswith("vacuous")
    assert str(theory.certify_comparisons(np.zeros(100))).startswith("error ≤ 0.0296 with")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.certify_ranking([1, 2], [1, 1]), "no comparable pair"),
        (lambda: theory.certify_ranking([1, np.nan], [0, 1]), "scores must not be missing"),
        (lambda: theory.certify_ranking([1, 2], [0, 1], delta=1), "delta"),
        (lambda: theory.certify_ranking([1, 2, 3], [0, 1, 1], continuous=True), "some do"),
        (
            lambda: theory.certify_ranking([1, 2], [0, 1], groups=[0, 0], variance_adaptive=True),
            "no groups",
        ),
        (lambda: theory.certify_comparisons([]), "empty"),
        (lambda: theory.certify_comparisons([0, 1.5]), r"\[0, 1\]; got 1.5"),
        (lambda: theory.certify_comparisons([0, np.nan]), r"\[0, 1\]; leave out .* got nan"),
        (lambda: theory.certify_comparisons([0, 1], groups=[0]), "groups must hold"),
        (lambda: theory.certify_comparisons([0, 1], delta=np.nan), "delta"),
        (lambda: theory.certify_pair_list([0], [[1, 1]]), "with itself"),
        (lambda: theory.certify_pair_list([0], [1, 2]), "shape"),
        (lambda: theory.certify_pair_list([0], [[1, 2]], tied=[True]), "every pair is tied"),
        (lambda: theory.certify_sampled_pairs([0], 0), "effective_size"),
        (lambda: theory.asymptotic_interval([1, 2, 3], [0, 0, 1]), "standard error needs"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
