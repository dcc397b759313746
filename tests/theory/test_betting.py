"""The bets, against worked values, brute force, and exact sums over all samples."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from scipy import stats

from pacpair import theory
from pacpair.theory import _betting
from pacpair.theory._betting import (
    STAKES,
    BlockValues,
    Strategy,
    Wealth,
    listed_bound,
    mean_bound,
    smallest_rejected,
)
from pacpair.theory._inequalities import chernoff_bound, sampled_bound


def plain_bound(comparable, wrong):
    """One order of the blocks, and four bets with equal weights."""
    bets = np.unique(np.minimum(0.999, 2 ** np.arange(4) * np.sqrt(2 * np.log(20) / len(wrong))))
    wealth = Wealth(BlockValues(comparable, wrong), bets, np.ones((1, len(wrong))))
    return smallest_rejected(partial(wealth.log, np.full(len(bets), 1 / len(bets))), 0.05)


def samples(chances, size):
    """Every way to count `size` draws, with its probability."""
    for counts in itertools.product(range(size + 1), repeat=len(chances) - 1):
        if sum(counts) <= size:
            counts = [*counts, size - sum(counts)]
            yield counts, stats.multinomial.pmf(counts, size, chances)


@pytest.mark.parametrize(
    ("blocks", "comparable", "expected"),
    [(100, [1, 1], 0.234230), (100, [0.5, 1], 0.301497), (80, [1, 1], 0.243568)],
)
def test_the_wealth_matches_the_worked_values(blocks, comparable, expected):
    found = plain_bound(np.resize(comparable, blocks), np.resize([0.1, 0.3], blocks))
    assert found == pytest.approx(expected, abs=1e-6)


def test_the_best_bet_in_hindsight_is_found():
    losses = np.random.default_rng(0).beta(1.5, 6, 50)
    bets, risks = np.linspace(0, 1, 500)[:, None, None], np.linspace(0.2, 0.3, 101)[:, None]
    wealth = np.log1p(bets * (risks - losses) / (1 - risks)).sum(axis=2).max(axis=0)
    first = risks[np.argmax(wealth >= np.log(20)), 0]
    assert first - 0.001 < mean_bound(losses, 0.05) <= first
    assert mean_bound(losses, 0.05) < plain_bound(np.ones(50), losses)
    assert mean_bound(1.0 * (np.arange(50) < 5), 0.05) == pytest.approx(
        chernoff_bound(0.1, 50, 0.05)
    )


@pytest.mark.parametrize("chances", [(0.5, 0.3, 0.2), (0.05, 0.75, 0.2), (0.8, 0.1, 0.1)])
@pytest.mark.parametrize("kind", ["groups", "ties"])
def test_failures_are_rare_over_all_samples_of_seven(chances, kind):
    if kind == "groups":
        levels, bound = np.array([0, 0.3, 1]), mean_bound
        risk = levels @ chances
    else:
        levels, risk = np.array([0, np.nan, 1]), chances[2] / (1 - chances[1])
        bound = lambda losses, delta: listed_bound(losses, 1, delta)  # noqa: E731
    failures = [p for n, p in samples(chances, 7) if bound(levels.repeat(n), 0.6) < risk]
    assert 0 < sum(failures) <= 0.6


@pytest.mark.parametrize("bet", [0.3, 0.999])
@pytest.mark.parametrize("scalings", [0, 6])
def test_a_plan_never_claims_more_than_the_mean_over_all_matchings(bet, scalings, monkeypatch):
    monkeypatch.setattr(_betting, "_SCALINGS", scalings)
    losses = np.random.default_rng(1).choice([0, 0, 0.5, 1, np.nan], (30, 5, 5))
    factors = np.where(np.isnan(losses), 1, 1 + bet * (0.4 - losses) / 0.6)
    plans = _betting.doubly_stochastic(factors)
    assert (plans > 0).all()
    np.testing.assert_allclose([plans.sum(axis=1), plans.sum(axis=2)], 1, rtol=1e-13)
    exact = np.log(factors[:, range(5), [*itertools.permutations(range(5))]].prod(2).mean(1))
    claimed = np.sum(plans * np.log(factors / (5 * plans)), axis=(1, 2))
    assert (claimed <= exact).all()
    assert not scalings or (claimed > np.log(factors).sum(axis=(1, 2)) / 5).all()


@pytest.mark.parametrize(
    ("items", "others"), [(9, None), (1201, None), (3, 10), (700, 300), (393, 393)]
)
def test_every_item_is_in_one_place_of_a_shuffle(items, others):
    """An item's own losses of 1 add up to its share of one pair in each matching."""
    count, rest = items + (others or 0), None if others is None else items + np.arange(others)
    pairs = items // 2 if others is None else min(items, others)

    def weight(is_marked):
        def shares(rows, columns):
            return 0.5 * is_marked[rows] + 0.5 * is_marked[columns], 1 + 0 * (rows + columns)

        rng = np.random.default_rng(0)
        blocks = _betting.pair_blocks(rng, shares, np.arange(items), rest, 2**22)
        return (
            2 * sum(blocks.losses[s].sum() / s.shape[1] for s in blocks.squares) / blocks.shuffles
        )

    weights = np.array([weight(np.arange(count) == k) for k in range(0, count, 1 + count // 40)])
    assert ((weights > 0.24) & (weights < 1 + 1e-9)).all()
    assert weight(np.ones(count)) == pytest.approx(2 * pairs)


@pytest.mark.parametrize("may_tie", [False, True])
def test_no_risk_above_the_bound_survives_the_weights_of_its_own_cell(may_tie):
    outcomes = BlockValues.of(np.array([0, 1, np.nan]))
    counts = np.array([[40, 9, 151 * may_tie]])
    strategy = Strategy(counts.sum(), may_tie, 2.0, 0.55)
    wealth, share = Wealth(outcomes, np.tanh(STAKES), counts), 49 / counts.sum()
    bound = strategy.bound(wealth, share, 0.05)

    def is_rejected(risk, share):
        cell = round(2 * math.log(share * risk / (1 - risk))) / 2
        return wealth.log(strategy.weights(cell, 0.05), risk) >= math.log(20)

    shares = [0.7 * share, share, 1.3 * share] if may_tie else [1]
    assert all(is_rejected(r, s) for r in np.linspace(bound, 0.999, 100) for s in shares)
    assert not all(is_rejected(bound - 0.01, s) for s in shares)


@pytest.mark.parametrize(("size", "draws"), [(5, 40), (40, 5), (20, 20)])
def test_the_sampled_bound_holds_for_the_noisiest_design(size, draws):
    bounds = np.array([sampled_bound(s / draws, draws, size, 0.2) for s in range(draws + 1)])
    for risk in np.linspace(0.02, 0.98, 25):
        wrong = np.arange(size + 1)
        sums = stats.binom.pmf(np.arange(draws + 1)[:, None], draws, wrong / size)
        assert (sums @ stats.binom.pmf(wrong, size, risk))[bounds < risk].sum() <= 0.2


# Readings that look natural and are invalid, each beside what pacpair does with the same data.


def block_shares(scores, labels, blocks):
    order = np.sign(labels[blocks][:, :, None] - labels[blocks][:, None])
    wrong = (abs(order) - order * np.sign(scores[blocks][:, :, None] - scores[blocks][:, None])) / 2
    pairs = blocks.shape[1] * (blocks.shape[1] - 1)
    return abs(order).sum(axis=(1, 2)) / pairs, wrong.sum(axis=(1, 2)) / pairs


def test_blocks_in_file_order_or_stratified_by_label_are_invalid():
    rng, risk = np.random.default_rng(2), np.arccos(np.sqrt(0.5)) / np.pi
    labels = np.sort(rng.normal(size=1000))
    scores = labels + rng.normal(size=1000)
    in_order = np.arange(1000).reshape(-1, 2)
    stratified = np.arange(1000).reshape(2, -1).T
    comparable, wrong = block_shares(scores, labels, in_order)
    assert 1 - plain_bound(comparable, comparable - wrong) > risk  # a lower bound that is too high
    assert plain_bound(*block_shares(scores, labels, stratified)) < risk
    for order in (np.arange(1000), np.argsort(scores), stratified.ravel()):
        found = theory.certify_ranking(scores[order], labels[order], two_sided=True)
        assert found.lower < risk < found.bound < risk + 0.05


def test_a_bound_for_equal_groups_is_not_one_on_the_pooled_rate():
    groups = np.repeat(np.arange(200), np.where(np.arange(200) % 10, 2, 100))
    errors = groups % 10 == 0
    found = theory.certify_comparisons(errors, groups=groups)
    assert 0.1 < found.bound < errors.mean()
    assert "groups weigh the same" in found.assumption


def test_dividing_by_the_largest_group_seen_is_invalid():
    """One group in 100 has 99 pairs, all wrong; the others have one, which is right."""
    sizes = np.where(np.random.default_rng(5).random((40, 60)) < 0.01, 99, 1)
    by_largest = [plain_bound(n / n.max(), (n > 1) * n / n.max()) for n in sizes]
    by_cap = [plain_bound(n / 99, (n > 1) * n / 99) for n in sizes]
    assert np.mean(np.array(by_largest) >= 0.5) < 0.6
    assert min(by_cap) >= 0.5


def test_the_binomial_bound_is_invalid_within_groups_and_for_shared_items():
    rng, held = np.random.default_rng(3), []
    voters, indices = np.arange(600) // 20, np.argwhere(np.ones((20, 30))) + np.array([0, 20])
    for _ in range(60):
        votes = rng.random(600) < rng.beta(0.5, 1.5, 30)[voters]
        items = rng.normal(size=50)[indices]
        pairs = items[:, 0] > items[:, 1]
        held.append(
            [
                theory.certify_comparisons(votes).bound >= 0.25,
                theory.certify_comparisons(pairs).bound >= 0.5,
                theory.certify_comparisons(votes, groups=voters).bound >= 0.25,
                theory.certify_pair_list(pairs, indices).bound >= 0.5,
            ]
        )
    coverage = np.mean(held, axis=0)
    assert max(coverage[:2]) < 0.85
    assert min(coverage[2:]) >= 0.95


def test_the_best_of_many_shuffles_is_invalid():
    rng, held = np.random.default_rng(4), []
    for _ in range(10):
        scores, labels = rng.normal(size=(2, 24))
        matchings = (rng.permutation(24).reshape(-1, 2) for _ in range(400))
        best = min((block_shares(scores, labels, m) for m in matchings), key=lambda s: s[1].sum())
        held.append(
            [plain_bound(*best) >= 0.5, theory.certify_ranking(scores, labels).bound >= 0.5]
        )
    assert np.mean(held, axis=0)[0] < 0.8
    assert all(ours for _, ours in held)
