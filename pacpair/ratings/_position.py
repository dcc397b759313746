"""Whether the ratings need a term for being listed first."""

import numpy as np
from scipy.special import chdtrc, expit, stdtr

from pacpair.ratings._fit import Refitter, dispersion
from pacpair.ratings._graph import Hessian
from pacpair.ratings._votes import Parameters, PerVote
from pacpair.selection import defaults


def weigh_position(refit: Refitter) -> tuple[bool, Parameters | None]:
    """Whether a score test clearly finds an advantage; if not, how far one might move the fit.

    That shift is None unless the votes can tell the advantage from the ratings, and some items are
    first more often than others. Only then can one that is too small for the test bias them.
    """
    given = refit.votes
    if _is_winner_first(given.targets - 0.5, given.counts):
        return False, None
    found = refit(1.0)
    graph, votes = found.graph, found.graph.votes
    # For each merged row, its votes in the order of the row, less those in the other.
    surplus = refit.totals(np.where(given.first < given.second, 1.0, -1.0))[refit.totals(1.0) > 0]
    margins = votes.margins(found.w)
    variances, residuals = expit(margins) * expit(-margins), votes.targets - expit(margins)
    border = graph.gradient(variances * surplus)
    hessian = Hessian(graph, votes.counts * variances, np.zeros(len(found.w)))
    stand_in = hessian.solve(border[:, None])[:, 0]  # the ratings that best mimic an advantage of 1
    information = votes.counts @ variances - border @ stand_in

    counts, surpluses = graph.by_pair(votes.counts), graph.by_pair(surplus)
    both_ways = np.sum(counts - surpluses**2 / counts)  # the votes that compare a pair's orders
    freedom = len(counts) - votes.size + len(graph.group_sizes) - 1 + both_ways
    leads = np.sign(surpluses) * graph.by_pair(votes.counts * (votes.targets - 0.5))
    are_sorted_tallies = both_ways < 1 and _is_winner_first(leads, 1.0)
    if information <= 1e-6 * votes.counts @ variances or freedom < 1 or are_sorted_tallies:
        return False, None

    score = (surplus - votes.counts * votes.margins(stand_in)) @ residuals
    explained = score**2 / information
    # Across pairs, a cycle can pass for an advantage, so the misfit that remains counts as noise.
    misses, spreads = (graph.by_pair(votes.counts * part) for part in (residuals, variances))
    misfit = np.sum(misses**2 / np.maximum(spreads, 1e-12)) - explained
    noise = max(dispersion(votes, margins), misfit / freedom)
    if 2 * stdtr(freedom, -np.sqrt(explained / noise)) < defaults.POSITION_LEVEL:
        return True, None
    firsts, played = graph.gradient(surplus)[: votes.size], votes.per_item(votes.counts)
    is_uneven = chdtrc(votes.size, np.sum(firsts**2 / played.clip(1))) < defaults.POSITION_LEVEL
    error, reach = np.sqrt(noise / information), abs(stand_in[: votes.size]).max()
    is_told = error <= defaults.POSITION_ERROR and reach <= defaults.POSITION_REACH
    advantage = np.hypot(score / information, error)  # its root mean square, given the votes
    return False, advantage * stand_in if is_uneven and is_told else None


def _is_winner_first(leads: PerVote, weights: PerVote | float) -> bool:
    """Or nearly always last. The order then follows the outcome, and is no cause of it."""
    wins, losses = np.sum(weights * (leads > 0)), np.sum(weights * (leads < 0))
    return bool(max(wins, losses) >= defaults.WINNER_FIRST * (wins + losses))
