"""What ratings alone do not explain: an advantage of being listed first, and cycles."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.special import chdtrc, chdtri, expit, rel_entr, stdtr

from pacpair._apps import defaults
from pacpair._apps.ratings._fit import RatingsFit, Refitter, dispersion, fit
from pacpair._apps.ratings._votes import (
    Codes,
    Hessian,
    Parameters,
    PerItem,
    PerVote,
    Votes,
    distinct,
)

Items = Int[np.ndarray, " members"]

_MOST_TRACED = 20  # each takes a search of the graph; further pairs are listed alone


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
    refit: Refitter, plain: RatingsFit, lopsidedness: float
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


def find_cycles(found: RatingsFit, votes: Votes, groupings: Sequence[Codes]) -> list[Items]:
    """For each such pair, the strongest first: the favourite, whom it beats, ..., and the rival.

    A pair's n votes contradict the ratings if Hoeffding's exp(-n·KL(observed ‖ expected)) is small
    for the number of pairs. Votes count for less as far as those of one cluster agree. If the rival
    did not win, or no chain of wins leads to it, the two are listed alone.

    Args:
        votes, groupings: the unmerged votes, and their clusters.
    """
    graph, merged = found.graph, found.graph.votes
    counts, edges = graph.by_pair(merged.counts), graph.edges(merged.counts).tocoo()
    margins, gaps = merged.margins(found.w), found.w[edges.row] - found.w[edges.col]
    observed, expected = (
        (graph.by_pair(merged.counts * scores) / counts).clip(0, 1)
        for scores in (merged.targets, expit(margins))
    )
    surprise = rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)
    threshold = np.log(len(counts) / defaults.CYCLE_LEVEL)
    if not np.any(counts * surprise > threshold):
        return []
    # In standard errors, the first item's lead head to head over what an equal would score.
    level = expit(margins - found.w[merged.first] + found.w[merged.second])
    leads = 2 * np.sqrt(counts) * (observed - graph.by_pair(merged.counts * level) / counts)
    signs = np.where(gaps < 0, -1, 1)
    is_short = (signs * (observed - expected) < 0) & (signs * leads < 2)
    evidence = is_short * counts * surprise
    doubted = np.flatnonzero(evidence > threshold)
    if not len(doubted):
        return []
    keys = edges.row[doubted].astype(np.int64) * votes.size + edges.col[doubted]
    for clusters in groupings:
        independent = _effective_votes(votes, clusters, keys)
        evidence[doubted] = np.minimum(evidence[doubted], independent * surprise[doubted])
    doubted = doubted[evidence[doubted] > threshold]

    sides, is_won = np.array([edges.row, edges.col]), leads != 0
    winners, losers = np.where(leads > 0, sides, sides[::-1])[:, is_won]
    lengths = 1 + 1 / abs(leads[is_won])  # the shortest chain, and of those the most decisive
    wins = sparse.csr_array((lengths, (winners, losers)), edges.shape)
    cycles: dict[frozenset[int], Items] = {}
    for number, pair in enumerate(doubted[np.argsort(-evidence[doubted], kind="stable")]):
        favourite, rival = sides[:: signs[pair], pair]
        chain = [rival]
        if number < _MOST_TRACED and signs[pair] * leads[pair] < -2:
            previous = dijkstra(wins, indices=favourite, return_predecessors=True)[1]
            while previous[chain[-1]] not in (favourite, -9999):
                chain.append(previous[chain[-1]])
        cycles.setdefault(frozenset([favourite, *chain]), np.array([favourite, *chain[::-1]]))
    return list(cycles.values())


def _effective_votes(
    votes: Votes, clusters: Codes, keys: Int[np.ndarray, " pairs"]
) -> Float[np.ndarray, " pairs"]:
    """Each pair's votes over Kish's design effect. A key is lower·size + higher.

    The correlation within a cluster comes from how far a pair's result differs between clusters.
    It is the larger of the pair's own and an upper bound on that of all pairs, so it is 1 where
    nothing measures it.
    """
    clusters, votes = clusters[votes.counts > 0], votes.recounted(votes.counts)
    lower, higher = np.minimum(*votes.sides), np.maximum(*votes.sides)
    scores = np.where(votes.first == lower, votes.targets, 1 - votes.targets)
    pairs, firsts = distinct([lower, higher])
    cells, examples = distinct([pairs, clusters])
    owners, sizes = pairs[examples], np.bincount(cells, votes.counts)
    totals, spare = np.bincount(owners, sizes), np.bincount(owners) - 1
    means, squares = (np.bincount(pairs, votes.counts * scores**k) / totals for k in (1, 2))
    gaps = np.bincount(cells, votes.counts * scores) / sizes - means[owners]
    between, by_chance = np.bincount(owners, sizes * gaps**2), spare * (squares - means**2)
    usual = np.bincount(owners, sizes**2) / totals  # the size of a vote's cluster
    response = means * (1 - means) * np.maximum(totals - usual - spare, 0)

    is_measured, correlations = response > 1e-9, np.ones(len(totals))
    if freedom := spare @ is_measured:
        most = between * freedom / chdtri(freedom, defaults.CYCLE_CAUTION)
        pooled = (most - by_chance) @ is_measured / response.sum()
        own = (between - by_chance) / np.where(is_measured, response, np.inf)
        correlations = np.maximum(own, pooled).clip(0, 1)
    effective = totals / (1 + correlations * np.maximum(usual - 1, 0))
    every_key = lower[firsts].astype(np.int64) * votes.size + higher[firsts]
    return effective[np.searchsorted(every_key, keys)]
