"""Blocs of voters who force one item to win, or to lose, whatever it meets.

An honest voter has a rate of ties, a slope, a bias towards one side, and a taste N(0, τ²) for each
item. A member of a bloc gives one item the same outcome nearly always. For each item and direction,
the scan compares the best mixture of the two with honest voters alone.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import expit, softmax

from pacpair._apps.ratings._fit import Refitter
from pacpair._apps.ratings._votes import Codes, PerVote, Votes, distinct, log_likelihoods
from pacpair._apps.selection import defaults

_OFFSETS = np.linspace(-6, 6, 25)  # of one voter's view of an item from its rating
_MOVES = np.linspace(-3, 3, 25)  # of the honest voters' mean view
_TASTES = (0.3, 0.45, 0.6, 0.8, 1.0, 1.3, 1.7)  # candidates for τ
_SHARES = (0.01, 0.03, 0.06, 0.1, 0.15, 0.22, 0.32, 0.45)  # of an item's voters, in the bloc
_MOST_BLOCS, _MOST_SCANNED = 5, 2000
_LEAST_VOTES = 3  # on one item, from some voter; fewer cannot look forced


class Bloc(NamedTuple):
    """An alarm.

    Attributes:
        direction: 1 if the voters promote the item, and -1 if they bury it.
        evidence: the gain in log-likelihood.
        shift: how far their votes moved its rating.
        voters: the probable members, the likeliest first.
    """

    item: int
    direction: int
    evidence: float
    shift: float
    voters: Int[np.ndarray, " members"]


def find_blocs(refit: Refitter, voters: Codes, weights: PerVote) -> tuple[list[Bloc], PerVote]:
    """The blocs, and `weights` times each vote's chance of not having been forced."""
    votes, blocs = refit.votes, []
    w = refit(weights).w
    while len(blocs) < _MOST_BLOCS:
        weighted = votes._replace(counts=votes.counts * weights)
        if not (found := _scan(weighted, voters, votes.margins(w), [b.item for b in blocs])):
            break
        item, direction, evidence, chances = found
        has_item = (votes.first == item) | (votes.second == item)
        weights = weights * np.maximum(1 - has_item * chances[voters], 1e-9)
        before, w = w, refit(weights).w
        members = np.argsort(-chances, kind="stable")[: max(np.sum(chances > 0.5), 1)]
        blocs.append(Bloc(item, direction, evidence, before[item] - w[item], members))
    return blocs, weights


def _scan(
    votes: Votes, voters: Codes, margins: PerVote, known: list[int]
) -> tuple[int, int, float, Float[np.ndarray, " voters"]] | None:
    """The strongest alarm's item, direction and evidence, and each voter's chance of a part."""
    cells, examples = distinct([np.append(votes.first, votes.second), np.tile(voters, 2)])
    items, members = np.append(votes.first, votes.second)[examples], np.tile(voters, 2)[examples]
    counts = np.tile(votes.counts, 2)
    is_heavy = np.bincount(cells, counts) > _LEAST_VOTES - 0.5
    heavy = np.bincount(items, is_heavy, votes.size)
    heavy[known] = 0
    scanned = np.flatnonzero((heavy > 0) & (np.bincount(items, minlength=votes.size) > 2))
    if not len(scanned):
        return None
    if len(scanned) > _MOST_SCANNED:
        scanned = scanned[heavy[scanned] >= np.sort(heavy[scanned])[-_MOST_SCANNED]]

    # From here on, each vote appears twice: as its first item sees it, and as its second does.
    tie_rates, leads = _honest_voters(votes, voters, margins)
    leads, scores = np.append(leads, -leads), np.append(votes.targets, 1 - votes.targets)
    is_tie, tie_rates = scores == 0.5, np.tile(tie_rates, 2)
    habits = np.bincount(cells, counts * np.log(np.where(is_tie, tie_rates, 1 - tie_rates)))
    kept, slipped = np.log(defaults.BLOC_FORCE), np.log((1 - defaults.BLOC_FORCE) / 2)
    forced = {
        direction: np.bincount(cells, counts * (slipped + (kept - slipped) * ~is_tie * gained))
        - habits
        for direction, gained in ((1, scores), (-1, 1 - scores))
    }
    sums = sparse.csr_array((counts * ~is_tie, (cells, np.arange(len(cells)))))
    bounds = np.searchsorted(items, np.arange(votes.size + 1))

    def honest(item: int) -> tuple[Any, Any]:
        """Its voters' likelihoods at each offset, scaled to a peak of 1, and the peaks' logs."""
        part = sums[bounds[item] : bounds[item + 1]]
        rows = part.indices
        terms = log_likelihoods(leads[rows, None] + _OFFSETS, scores[rows, None])
        logs = sparse.csr_array((part.data, np.arange(len(rows)), part.indptr)) @ terms
        peaks = logs.max(axis=1, keepdims=True)
        return np.exp(logs - peaks).astype(np.float32), peaks

    likelihoods = {item: honest(item) for item in scanned.tolist()}
    spreads = _normal(_OFFSETS[:, None] / np.array(_TASTES))
    fits = sum(np.log(scaled @ spreads + 1e-300).sum(axis=0) for scaled, _ in likelihoods.values())
    kernel = _normal((_OFFSETS[:, None] - _MOVES) / _TASTES[np.argmax(fits)])
    shares = np.array(_SHARES)[:, None, None]

    best, threshold = None, np.log(2 * len(scanned)) + defaults.BLOC_EVIDENCE
    for item, (scaled, peaks) in likelihoods.items():
        part = slice(bounds[item], bounds[item + 1])
        logs = np.log(scaled @ kernel + 1e-300) + peaks
        null = logs.sum(axis=0) - np.max(logs.sum(axis=0))
        for direction, explained in forced.items():
            odds = np.exp(np.minimum(explained[part, None] - logs, 600))
            gains = np.log(1 - shares + shares * odds).sum(axis=1) + null
            share, move = np.unravel_index(gains.argmax(), gains.shape)
            if gains[share, move] > threshold:
                threshold, chances = gains[share, move], np.zeros(voters.max() + 1)
                odds = odds[:, move] * _SHARES[share] / (1 - _SHARES[share])
                chances[members[part]] = odds / (1 + odds)
                best = int(item), direction, float(threshold), chances
    return best


def _honest_voters(votes: Votes, voters: Codes, margins: PerVote) -> tuple[PerVote, PerVote]:
    """For each vote, its voter's rate of ties, and their log-odds for the first item otherwise."""
    is_tie = votes.targets == 0.5
    overall = (votes.counts @ is_tie + 0.5) / (votes.counts.sum() + 1)
    ties, totals = np.bincount(voters, votes.counts * is_tie), np.bincount(voters, votes.counts)
    rates = (ties + defaults.TIE_PRIOR * overall) / (totals + defaults.TIE_PRIOR)

    decided, leads = votes.counts * ~is_tie, margins
    # First one slope and bias for everyone, and then each voter's own around those.
    for units, precision in ((np.zeros_like(voters), 1.0), (voters, defaults.VOTER_SPREAD**-2)):
        base = leads
        for x in (base, np.ones(len(base))):
            change = np.zeros(units.max() + 1)
            for _ in range(4):
                chances = expit(leads + change[units] * x)
                slope = np.bincount(units, decided * x * (votes.targets - chances))
                curvature = np.bincount(units, decided * x**2 * chances * (1 - chances))
                change += np.clip((slope - precision * change) / (curvature + precision), -1, 1)
            leads = leads + change[units] * x
    return rates[voters], leads


def _normal(z: Any) -> Any:
    """Normal weights on a grid, which sum to 1 down each column."""
    return softmax(-(z**2) / 2, axis=0)
