"""Weights under which nobody speaks for the crowd by casting more votes."""

import numpy as np
from jaxtyping import Bool
from scipy.special import expit

from pacpair._apps.ratings._fit import Refitter
from pacpair._apps.ratings._voters import PerVoter
from pacpair._apps.ratings._votes import Codes, PerVote, Votes, distinct
from pacpair._apps.selection import defaults


def find_outsized(totals: PerVoter) -> Bool[np.ndarray, " voters"]:
    """Who casts most of the votes, or more than a whole crowd of lighter voters does.

    Such a voter also casts over twice as many as any of those, so neither of two like ones is.

    >>> find_outsized(np.r_[9.0, 4, 4]).tolist()
    [True, False, False]
    >>> int(find_outsized(np.r_[99.0, 99, [5] * 12]).sum())
    2
    """
    busiest = np.sort(totals[totals > 0])[::-1]
    above = np.arange(len(busiest))
    below, rest = above[::-1], busiest.sum() - busiest.cumsum()
    has_crowd = np.where(above == 0, below > 0, below >= np.maximum(above, defaults.CROWD))
    is_outsized = (busiest > rest) & (busiest > 2 * np.append(busiest[1:], 0))
    return totals >= busiest[has_crowd & is_outsized].min(initial=np.inf)


def judge_weights(votes: Votes, voters: Codes) -> PerVoter | None:
    """A judge counts for as many votes as the busiest other voter cast.

    That gives up most of the votes, so an outsized voter is a judge only beside a crowd that can
    support a board, or if tastes clearly differ. None says that neither holds: all votes then count
    alike, and the usual test of tastes, which errs too often for such stakes, must not be tried.
    """
    totals = np.bincount(voters, votes.counts)
    is_outsized = find_outsized(totals)
    others = totals[~is_outsized]
    if is_outsized.any() and not is_crowd(others, votes.size):
        margins = votes.margins(Refitter(votes, None)(1.0).w)
        # Voters with a vote or two show their taste only together.
        groupings = voters, np.where(is_outsized[voters], voters + 1, 0)
        if all(taste_weights(votes, g, margins, defaults.JUDGE_ERRORS) is None for g in groupings):
            return None
    return others.max() / np.maximum(totals, others.max())


def is_crowd(totals: PerVoter, items: int) -> bool:
    """Whether voters who cast so many votes could rate the items by themselves."""
    has_votes = 2 * totals.sum() >= defaults.CROWD_VOTES * items
    return bool(np.count_nonzero(totals) >= defaults.CROWD and has_votes)


def taste_weights(
    votes: Votes, voters: Codes, margins: PerVote, errors: float = defaults.TASTE_ERRORS
) -> PerVoter | None:
    """1/(1 + r·(n - 1)) for a voter of n votes, scaled to at most 1; None if tastes do not differ.

    This is Kish's design effect. r is the correlation of the residuals of one voter's votes on
    one item, times the share of that voter's other votes that a vote shares an item with. It must
    be above 0 by so many standard `errors`.
    """
    items, members = np.append(*votes.sides), np.tile(voters, 2)
    cells, examples = distinct([members, items])
    residuals = votes.targets - expit(margins)
    residuals /= np.sqrt(np.average(residuals**2, weights=votes.counts)) or 1
    residuals, counts = np.append(residuals, -residuals), np.tile(votes.counts, 2)
    own = counts * np.minimum(counts, 1)  # a fractional count is one vote's weight

    def products(values: PerVote) -> PerVote:
        """For each voter and item, the sum over every two different votes."""
        return np.bincount(cells, counts * values) ** 2 - np.bincount(cells, own * values**2)

    pairs, sizes = products(np.ones(len(cells))), np.bincount(cells, counts)
    # The fit takes each item's mean out of its residuals, which makes them disagree a little.
    agreement = products(residuals) + pairs / np.bincount(items, counts)[items[examples]].clip(1)
    emphasis = (1 + defaults.USUAL_TASTE * sizes) ** -2  # or the busiest voter would decide
    # Each vote is in two cells, so two votes on one pair agree twice.
    noise = np.sqrt(4 * emphasis**2 @ pairs.clip(0))
    if emphasis @ agreement <= errors * noise + 1e-9:
        return None
    totals = np.bincount(voters, votes.counts)
    others = np.maximum(totals - 1, 0)
    overlap = np.bincount(members[examples], pairs) / (2 * np.maximum(totals, 1))
    rate = min(emphasis @ agreement / (emphasis @ pairs), 1) * overlap.sum() / max(others.sum(), 1)
    effects = 1 + rate * others
    return np.minimum(effects[totals >= min(totals.max(), 0.5)].min() / effects, 1)
