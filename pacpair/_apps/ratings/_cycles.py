"""Results that no ratings can explain: a favourite that does not beat its rival head to head."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.special import chdtri, expit, rel_entr

from pacpair._apps.ratings._fit import Fit
from pacpair._apps.ratings._votes import Codes, Votes, distinct
from pacpair._apps.selection import defaults

Items = Int[np.ndarray, " members"]

_MOST_TRACED = 20  # each takes a search of the graph; further pairs are listed alone


def find_cycles(found: Fit, votes: Votes, groupings: Sequence[Codes]) -> list[Items]:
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
