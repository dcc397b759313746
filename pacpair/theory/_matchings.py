"""Betting on pairs that share items: the wealth, averaged over all matchings of the items.

Put s items on the rows of a block and s others on its columns, and let F hold each pair's factor.
The s pairs of one matching are independent, so their product is a valid wealth. So is its average
over the s! matchings, perm(F)/s!, which is free of the noise of any one pairing. Van der Waerden's
bound, perm(P) ≥ s!/s^s for a doubly stochastic P, gives

    ln(perm(F)/s!) ≥ Σ P·ln F - Σ P·ln(s·P)

for every such plan P, even one fitted to the data. Sinkhorn's scaling of F finds the best.

An item may be a whole cluster of rows. A pair of them then has the shares of their rows' pairs that
are comparable and wrong, and the pairs of a matching are still independent.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logit

from pacpair.theory._betting import STAKES, Levels, Outcomes, Strategy, Wealth

Items = Int[np.ndarray, " items"]
Squares = Float[np.ndarray, "blocks side side"]
# From the indices of two items, the shares (e, a) of their pairs that are wrong and comparable.
Shares = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

MANY_PAIRS = 2**22  # large samples get narrower blocks, to stay near this many
_FEW_PAIRS = 2**16  # small samples are shuffled again until they have this many
_SHUFFLES = 16
_NARROWEST, _WIDEST = 4, 256
_SCALINGS = 6
_NEGLIGIBLE_WEIGHT = 0.01


class Blocks(NamedTuple):
    """The squares of several shuffles, each of which uses every item once.

    Attributes:
        squares: stacks of squares of one size. A cell holds the number of its level.
        comparable, losses: for each level, a and e/a.
    """

    squares: list[Int[np.ndarray, "blocks side side"]]
    comparable: Levels
    losses: Levels
    shuffles: int


def pair_blocks(
    rng: np.random.Generator, shares: Shares, items: Items, others: Items | None, most_pairs: int
) -> Blocks:
    """`items` against `others`, or a random half of them against the other half."""
    half = len(items) // 2
    pairs = half**2 if others is None else len(items) * len(others)
    shuffles, stacks = min(max(min(_FEW_PAIRS, most_pairs) // pairs, 1), _SHUFFLES), []
    for _ in range(shuffles):
        order = rng.permutation(items)
        sides = np.split(order, [half]) if others is None else [order, rng.permutation(others)]
        rows, columns = sorted(sides, key=len)
        stacks += _squares(shares, rows, columns, most_pairs)
    wrong, comparable = (np.unique(np.hstack([np.unique(s[k]) for s in stacks])) for k in (0, 1))
    keys = [
        np.searchsorted(wrong, e) * len(comparable) + np.searchsorted(comparable, a)
        for e, a in stacks
    ]
    levels = np.unique(np.hstack([*map(np.unique, keys)]))
    e, a = wrong[levels // len(comparable)], comparable[levels % len(comparable)]
    losses = np.clip(e / np.where(a > 0, a, 1), 0, 1)
    return Blocks([np.searchsorted(levels, each) for each in keys], a, losses, shuffles)


def _squares(
    shares: Shares, rows: Items, columns: Items, most_pairs: int
) -> Iterator[tuple[Squares, Squares]]:
    """e and a in squares that share no item, and whose sides differ by at most 1.

    Where there are more columns than rows, a place holds several, and has their mean.
    """
    widest = min(max(most_pairs // len(columns), _NARROWEST), _WIDEST)
    side, wider = divmod(len(rows), math.ceil(len(rows) / widest))
    stacks = np.split(np.arange(len(rows)), [wider * (side + 1)])
    for places, width in zip(stacks, (side + 1, side), strict=True):
        if not len(places):
            continue
        held = np.add.outer(np.arange(0, len(columns) - places[0], len(rows)), places)
        held = held.reshape(len(held), -1, 1, width)
        is_filled = held < len(columns)
        found = shares(rows[places].reshape(1, -1, width, 1), columns[held % len(columns)])
        e, a = ((each * is_filled).sum(axis=0) / is_filled.sum(axis=0) for each in found)
        yield e, a


def matching_bound(
    blocks: Blocks, delta: float, *, may_tie: bool, guess: tuple[float, float]
) -> float:
    """An upper bound on the expected loss of a comparable pair.

    `guess` is the `multiple` and the `spread` of the `Strategy`.
    """
    squares, shuffles, bets = blocks.squares, blocks.shuffles, np.tanh(STAKES)
    outcomes = Outcomes(blocks.comparable, blocks.comparable * blocks.losses)

    def counted(codes: np.ndarray, plan: Squares | None = None) -> Levels:
        # Averaging the counts gives the shuffles' geometric mean, which is below their plain mean.
        weights = None if plan is None else plan.ravel()
        return np.bincount(codes.ravel(), weights, len(blocks.losses)) / shuffles

    uniform = np.sum([counted(codes) / codes.shape[1] for codes in squares], axis=0)
    if not (comparable := uniform @ outcomes.comparable):
        return 1.0
    pairs = round(uniform.sum())
    strategy, share = Strategy(pairs, may_tie, *guess), min(comparable / pairs, 1)

    # Any plans are valid, so they are fitted near the answer, and only for the bets that matter.
    loose = strategy.bound(Wealth(outcomes, bets, uniform[None]), share, delta)
    risk = float(np.clip((uniform @ outcomes.wrong / comparable + 2 * loose) / 3, 1e-9, 1 - 1e-9))
    matters = strategy.weights(logit(risk) + math.log(share), delta) > _NEGLIGIBLE_WEIGHT
    counts, costs = np.outer(~matters, uniform), np.zeros(len(bets))
    for place in np.flatnonzero(matters):
        factors = outcomes.factors(bets[place], risk)
        for codes in squares:
            plan = doubly_stochastic(factors[codes])
            counts[place] += counted(codes, plan)
            costs[place] += np.vdot(plan, np.log(codes.shape[1] * plan)) / shuffles
    return min(strategy.bound(Wealth(outcomes, bets, counts, costs), share, delta), loose)


def doubly_stochastic(factors: Squares) -> Squares:
    """Near Sinkhorn's scaling of each positive square, with rows and columns that sum to 1."""
    rows = 1 / factors.sum(axis=2)
    columns = np.ones_like(rows)
    for _ in range(_SCALINGS):
        columns = 1 / np.einsum("bij,bi->bj", factors, rows)
        previous, rows = rows, 1 / np.einsum("bij,bj->bi", factors, columns)
        if np.allclose(rows, previous, rtol=1e-4, atol=0):
            break
    # The sums must be exact however far that got: shrink until none is above 1, then fill the gaps.
    columns = np.minimum(columns, 1 / np.einsum("bij,bi->bj", factors, rows))
    plan = factors * rows[:, :, None]
    plan *= columns[:, None, :]
    row_gaps, column_gaps = (
        np.maximum(1 - np.einsum(by, plan), 0) for by in ("bij->bi", "bij->bj")
    )
    row_gaps /= np.maximum(row_gaps.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    plan += row_gaps[:, :, None] * column_gaps[:, None, :]
    return plan
