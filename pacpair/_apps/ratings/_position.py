"""Whether the ratings need a term for being listed first."""

import numpy as np
from scipy.special import chdtrc, expit, stdtr

from pacpair._apps.ratings._fit import Fit, Refitter, dispersion, fit
from pacpair._apps.ratings._graph import Hessian
from pacpair._apps.ratings._votes import Parameters, PerItem, PerVote, Votes, distinct
from pacpair._apps.selection import defaults


class UnsettledPositionError(ValueError):
    """The order may follow the outcome or cause it, and the ratings depend on which."""


def weigh_position(refit: Refitter) -> tuple[bool, Parameters | None]:
    """Whether a score test clearly finds an advantage, and how far the other reading moves the fit.

    An advantage that is too small for the test can bias the ratings only if the votes can tell it
    from them, and some items are first more often than others. Otherwise its shift is None.
    """
    given = refit.votes
    lopsidedness = _lopsidedness(given.targets - 0.5, given.counts)
    if lopsidedness >= defaults.SURELY_WINNER_FIRST:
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
    are_sorted_tallies = both_ways < 1 and _lopsidedness(leads, 1.0) >= defaults.WINNER_FIRST
    if information <= 1e-6 * votes.counts @ variances or freedom < 1 or are_sorted_tallies:
        return False, None

    score = (surplus - votes.counts * votes.margins(stand_in)) @ residuals
    explained = score**2 / information
    # Across pairs, a cycle can pass for an advantage, so the misfit that remains counts as noise.
    misses, spreads = (graph.by_pair(votes.counts * part) for part in (residuals, variances))
    misfit = np.sum(misses**2 / np.maximum(spreads, 1e-12)) - explained
    noise = max(dispersion(votes, margins), misfit / freedom)
    if 2 * stdtr(freedom, -np.sqrt(explained / noise)) < defaults.POSITION_LEVEL:
        return _cause_or_effect(refit, found, lopsidedness)
    if lopsidedness >= defaults.WINNER_FIRST:
        return False, None
    firsts, played = graph.gradient(surplus)[: votes.size], votes.per_item(votes.counts)
    is_uneven = chdtrc(votes.size, np.sum(firsts**2 / played.clip(1))) < defaults.POSITION_LEVEL
    error, reach = np.sqrt(noise / information), abs(stand_in[: votes.size]).max()
    is_told = error <= defaults.POSITION_ERROR and reach <= defaults.POSITION_REACH
    advantage = np.hypot(score / information, error)  # its root mean square, given the votes
    return False, advantage * stand_in if is_uneven and is_told else None


def _cause_or_effect(
    refit: Refitter, plain: Fit, lopsidedness: float
) -> tuple[bool, Parameters | None]:
    """One side wins more often: by an advantage, or because some winners were written there.

    If a like share of every pair's votes was so written, the term does no harm. So it is doubted
    only where one side nearly always wins, or where no single advantage fits all the items.
    """
    votes = refit.votes
    sided = votes._replace(covariates=np.insert(votes.covariates, 0, 1.0, axis=1))
    sided = sided.recounted(sided.counts)
    w = fit(sided.merged()[0], penalty=refit.penalty, unit=refit.unit).w
    shift = np.delete(w, votes.size) - plain.w
    if lopsidedness >= defaults.WINNER_FIRST:
        if _may_follow_outcome(sided):
            return False, shift
        raise UnsettledPositionError(
            f"one side wins {lopsidedness:.0%} of the decided votes, and the ratings depend on "
            "why. Add a third column to X: ones if that side has an advantage, or zeros if the "
            "winner was mostly written there"
        )
    margins = sided.margins(w)
    misses = sided.per_item(sided.counts * (sided.targets - expit(margins)))
    spreads = sided.per_item(sided.counts * expit(margins) * expit(-margins))
    if _is_chance(misses, dispersion(sided, margins) * spreads):
        return True, None
    if _may_follow_outcome(sided):
        return False, None
    return True, np.insert(shift, votes.size, 0.0)


def _may_follow_outcome(votes: Votes) -> bool:
    """Whether, within each pair, the winner's side is independent of who won.

    It is where any share of the votes has the winner first, and the rest are in a random order.
    The sides then say nothing of the ratings. An advantage lets the weaker win mostly from one.
    """
    lower, higher = np.minimum(*votes.sides), np.maximum(*votes.sides)
    pairs, examples = distinct([lower, higher])
    first_won = votes.targets > 0.5
    lower_won = first_won == (votes.first == lower)
    decided, firsts, lowers, both = (
        np.bincount(pairs, votes.counts * (votes.targets != 0.5) * is_so)
        for is_so in (True, first_won, lower_won, first_won & lower_won)
    )
    n = np.maximum(decided, 1e-9)
    excess = both - firsts * lowers / n  # with the hypergeometric's mean and variance
    spreads = firsts * (n - firsts) * lowers * (n - lowers) / (n**2 * np.maximum(n - 1, 1))
    ends = np.append(lower[examples], higher[examples])
    sums = np.bincount(ends, np.append(excess, -excess))
    return _is_chance(sums, np.bincount(ends, np.tile(spreads, 2)))


def _is_chance(sums: PerItem, variances: PerItem) -> bool:
    """A chi-square test of a sum for each item. The added variance tames sums of a few votes."""
    statistic = np.sum(sums**2 / (variances + 0.25))
    return bool(chdtrc(max(np.count_nonzero(variances), 1), statistic) >= defaults.POSITION_LEVEL)


def _lopsidedness(leads: PerVote, weights: PerVote | float) -> float:
    """The share of the decided votes that the side with more of them won; 1 if there are none."""
    wins, losses = np.sum(weights * (leads > 0)), np.sum(weights * (leads < 0))
    return float(max(wins, losses) / (wins + losses)) if wins + losses else 1.0
