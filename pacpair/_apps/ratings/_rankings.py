"""The comparisons that rankings imply."""

import numpy as np
from jaxtyping import Float, Int

from pacpair._apps.ratings._votes import Codes, PerVote

Rows = Int[np.ndarray, " rows"]
Places = Float[np.ndarray, " rows"]

_MOST_PAIRS = 3 * 10**7
_MOST_PARTNERS = 200  # behind each item; more add little, since one performance is in them all
_GOLDEN = 0.618


def implied_pairs(rankings: Rows, items: Rows, places: Places) -> tuple[Codes, Codes, PerVote]:
    """Every two rows of one ranking, the better placed first, and its score: 1, or 0.5 if level.

    Unranked rows, whose place is infinite, lose to the others and are not compared with each other.
    In a long ranking, each row meets only those at a fixed sample of the distances behind it.

    >>> pairs = implied_pairs(np.zeros(4, int), np.arange(4), np.array([1, np.inf, 1, np.inf]))
    >>> [len(part) for part in pairs], pairs[2].mean().item()
    ([5, 5, 5], 0.9)
    """
    places = _with_unranked(rankings, places)
    # Equal places are shuffled, or the same items would always meet in long rankings.
    order = np.lexsort((items, rankings))
    order = order[np.random.default_rng(0).permutation(len(order))]
    order = order[np.lexsort((places[order], rankings[order]))]
    rankings, is_ranked = rankings[order], places[order] < np.inf
    behind = is_ranked * (np.cumsum(np.bincount(rankings))[rankings] - np.arange(len(order)) - 1)
    strides = np.maximum((np.bincount(rankings, is_ranked) - 1) / _MOST_PARTNERS, 1)[rankings]
    partners = np.ceil(behind / strides - 1e-9).astype(int)
    if not 0 < (total := int(partners.sum())) <= _MOST_PAIRS:
        raise ValueError(
            f"the rankings imply {total:,} pairs, past the limit of {_MOST_PAIRS:,}"
            if total
            else "no ranking has two items"
        )
    ahead = np.repeat(np.arange(len(order)), partners)
    steps = np.arange(total) - np.repeat(np.cumsum(partners) - partners, partners)
    # One distance from each stride. On a regular grid, neighbours would be only weakly linked.
    distances = 1 + ((steps + steps**2 * _GOLDEN % 1) * strides[ahead]).astype(int)
    is_inside = distances <= behind[ahead]
    first, second = order[ahead[is_inside]], order[(ahead + distances)[is_inside]]
    return first, second, np.where(places[first] == places[second], 0.5, 1.0)


def _with_unranked(rankings: Rows, places: Places) -> Places:
    """If most rankings end in a tie and none has another, those items were left unranked.

    As draws they would pull every rating towards the mean.
    """
    first, last = np.full((2, rankings.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first, rankings, places)
    np.maximum.at(last, rankings, places)
    is_last = (places == last[rankings]) & (places > first[rankings])
    if np.mean(np.bincount(rankings, is_last) > 1) <= 0.5:
        return places
    others = np.column_stack([rankings, places])[~is_last]
    has_other_ties = len(np.unique(others, axis=0)) < len(others)
    return places if has_other_ties else np.where(is_last, np.inf, places)
