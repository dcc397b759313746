import math

import numpy as np
import pytest

from pacpair import theory
from pacpair.theory._stability import (
    RunConstants,
    averaged_bound,
    caps,
    mcdiarmid_bound,
    single_run_bound,
    tree_bound,
)

CASES = [(False, False), (True, False), (False, True), (True, True)]  # smooth, minimax


def four_cases(**settings):
    return [
        theory.Stability(smoothness=1 if smooth else math.inf, minimax=minimax, **settings)
        for smooth, minimax in CASES
    ]


def six_figures(*values):
    return pytest.approx(values, rel=5e-6)


def test_realised_stability_matches_the_worked_values():
    counts = np.bincount([0, 1, 0, 2, 1, 2, 0, 3])
    printed, sharp = (
        [case.realised(counts) for case in four_cases(steps=4, step_size=0.1, lipschitz=2, **form)]
        for form in ({"as_printed": True}, {})
    )
    assert printed == six_figures(6.59489, 2.4, 9.32658, 10.7650)
    assert sharp == six_figures(4, 2.4, 8, 4.89697)


def test_tail_constants_and_rates_match_the_worked_values():
    cases = four_cases(steps=400, step_size=0.01, lipschitz=2, as_printed=True)
    c1, c2 = zip(*(case.tail_constants(100) for case in cases), strict=True)
    assert c1 == six_figures(3.69314, 0.64, 5.22288, 2.42212)
    assert c2 == six_figures(1.00992, 0.612548, 1.42824, 2.06065)
    rates = [theory.theorem_rate(case, 100, loss_range=1, kl=1) for case in cases]
    assert rates == six_figures(88.1295, 23.7272, 81.3503, 24.6955)


def test_tail_constants_as_stated_are_those_of_lemmas_2_and_3():
    s, root_e, growth = 2**2 * 0.01, math.sqrt(math.e), math.exp(0.01**2 * 400 / 2)
    cases = four_cases(steps=400, step_size=0.01, lipschitz=2)
    c1, c2 = zip(*(case.tail_constants(100, as_stated=True) for case in cases), strict=True)
    assert c1 == six_figures(3.69314, 0.64, 5.22288, 2.42212)
    assert c2 == six_figures(
        4 * root_e * s * (1 + 2 * math.sqrt(4)),
        4 * s * (1 + 2 * math.sqrt(4)),
        4 * math.sqrt(2) * root_e * s * (1 + math.sqrt(8)),
        8 * root_e * s * growth * (1 + math.sqrt(8)),
    )


def test_lemma_rate_takes_the_larger_term():
    settings = {"loss_range": 4, "kl": 2, "delta": math.exp(-1)}
    assert theory.lemma_rate(1, 2, math.exp(3), **settings) == pytest.approx(3 * (3 + 18))
    assert theory.lemma_rate(0, 0, 100, **settings) == pytest.approx(3 * 0.4)


def test_explicit_bounds_match_the_worked_values():
    bounds = [form(1e-4, 2e-4, 2, 10_000, 1, 0.05) for form in (tree_bound, mcdiarmid_bound)]
    assert bounds == six_figures(0.0560881, 0.111079)
    stability = theory.Stability(steps=10_000, step_size=0.01, lipschitz=1, smoothness=1)
    assert caps(stability, 10_000, 100) == six_figures(0.04, 0.109773)


def unit_problem(n):
    stability = theory.Stability(steps=n, step_size=n**-0.5, lipschitz=1, smoothness=0.25)
    return RunConstants(n, 1.0, stability)


@pytest.mark.parametrize(
    ("n", "from_tail", "from_caps"),
    [(10**3, 163, 18.1), (10**6, 20.5, 1.03), (10**10, 0.581, 0.0177)],
)
def test_averaged_bound_is_no_worse_than_at_u_equal_to_log_n(n, from_tail, from_caps):
    problem, u = unit_problem(n), math.log(n)
    c1, c2 = problem.stability.tail_constants(n)
    assert tree_bound(c1 + c2 * u, c1 + c2 * u, 0, n, 1, 0.05) == pytest.approx(from_tail, rel=5e-3)
    capped = tree_bound(*caps(problem.stability, n, u), 0, n, 1, 0.05)
    assert capped == pytest.approx(from_caps, rel=5e-3)
    assert 0.8 * capped < averaged_bound(problem, 0, 0.05) < capped + 1 / n


def test_averaged_bound_with_a_fixed_kl_falls_almost_as_root_n():
    large, larger = (averaged_bound(unit_problem(n), 1, 0.05) for n in (10**8, 10**10))
    assert 7 < large / larger < 10


@pytest.mark.parametrize(("n", "form"), [(100, mcdiarmid_bound), (10_000, tree_bound)])
def test_single_run_bound_uses_the_form_that_suits_n(n, form):
    betas = np.tile([0.0, 0.2], n // 2)
    expected = form(0.1, math.sqrt(0.02), 3, n, 1, 0.05)
    assert single_run_bound(unit_problem(n), betas, 3, 0.05) == pytest.approx(expected)


def test_schedules_follow_table_1():
    assert theory.schedule(16, smooth=False) == {"epochs": 1, "steps": 256, "step_size": 1 / 64}
    rounded_up = theory.schedule(98, smooth=True, epochs=10, scale=3)
    assert rounded_up == {"epochs": 10, "steps": 10, "step_size": 0.3}


def test_an_unbounded_growth_factor_gives_infinity_not_nan():
    stability = theory.Stability(steps=10**6, step_size=1, lipschitz=1, smoothness=1, minimax=True)
    assert stability.per_item([0, 1]).tolist() == [0, math.inf]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"smoothness": 21}, "2/smoothness"),
        ({"smoothness": math.nan}, "smoothness"),
        ({"step_size": -1}, "step_size"),
        ({"lipschitz": math.inf}, "lipschitz"),
        ({"steps": 0}, "steps"),
    ],
)
def test_bad_constants_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        theory.Stability(**{"steps": 5, "step_size": 0.1, "lipschitz": 1} | change)


def uniform_draws(rng, n, shape):
    first = rng.integers(n, size=shape)
    return first, (first + rng.integers(1, n, size=shape)) % n


def into_ball(w, radius):
    return w * radius / np.maximum(np.linalg.norm(w, axis=-1, keepdims=True), radius)


@pytest.mark.parametrize(("smooth", "minimax"), CASES)
def test_coupled_runs_stay_within_the_bound_and_its_tail(smooth, minimax):
    """Plain NumPy SGD(A) on pair differences that are arbitrary, which is harder than x_i - x_j."""
    rng = np.random.default_rng(0)
    runs, n, steps, radius, strength = 400, 6, 12, 2.0, 0.3 * minimax
    step_size = 2 ** rng.uniform(-6, 2, (runs, 1, 1))
    penalty = rng.choice([0, 0.25], (runs, 1, 1)) * (not minimax)
    table = into_ball(rng.normal(size=(runs, n, n, 2)), 1)
    first, second = uniform_draws(rng, n, (steps, runs))
    w, v = np.zeros((2, runs, n + 1, 2))  # run k has item k replaced, and run n none
    counts = np.zeros((runs, n + 1))
    for i, j in zip(first, second, strict=True):
        is_touched = (np.arange(n + 1) == i[:, None]) | (np.arange(n + 1) == j[:, None])
        counts += is_touched
        d = table[np.arange(runs), i, j][:, None] * np.where(is_touched, -1, 1)[..., None]
        margin = np.sum(w * d, axis=-1, keepdims=True)
        slope = 1 / (1 + np.exp(margin)) if smooth else margin < 1
        w, v = (
            into_ball(w - step_size * (penalty * w + strength * v - slope * d), radius),
            into_ball(v + step_size * strength * w, 1),
        )
    margins = w @ into_ball(rng.normal(size=(100, 2)) * 3, 1).T
    losses = np.logaddexp(0, -margins) if smooth else np.maximum(1 - margins, 0)
    losses += strength * np.sum(v * w, axis=-1, keepdims=True)
    measured = abs(losses - losses[:, -1:]).max(axis=-1)[:, :n]

    cases = [
        theory.Stability(
            steps=steps,
            step_size=eta,
            lipschitz=1 + strength,
            smoothness=0.25 + strength + decay if smooth else math.inf,
            minimax=minimax,
        )
        for eta, decay in zip(step_size.flat, penalty.flat, strict=True)
    ]
    bounds = np.array([case.per_item(row[:n]) for case, row in zip(cases, counts, strict=True)])
    assert np.all(measured <= bounds)
    assert np.any(measured > bounds / 20)
    c1, c2 = np.array([case.tail_constants(n) for case in cases]).T
    assert np.mean(measured.max(axis=1) > c1 + c2 * math.log(n)) <= 1 / n


@pytest.mark.parametrize(("n", "steps"), [(3, 1), (50, 50), (20, 400)])
def test_the_counts_of_uniform_draws_obey_definition_2_and_the_caps(n, steps):
    draws = np.hstack(uniform_draws(np.random.default_rng(0), n, (2000, steps)))
    counts = np.array([np.bincount(row, minlength=n) for row in draws])
    for case in four_cases(steps=steps, step_size=0.01, lipschitz=1):
        betas = case.per_item(counts)
        c1, c2 = case.tail_constants(n)
        for delta in (1 / n, 0.1 / n):
            assert np.mean(betas.max(axis=1) > c1 - c2 * math.log(delta)) <= delta
            b1, b2 = caps(case, n, -math.log(delta))
            assert betas.mean(axis=1) == pytest.approx(b1)
            assert np.mean(np.mean(betas**2, axis=1) > b2**2) <= delta
