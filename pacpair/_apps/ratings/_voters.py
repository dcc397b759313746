"""Who cast the votes: how much each voter counts, who guesses or reverses, and blocs.

`judge_weights` and `taste_weights` keep anyone from speaking for the crowd by casting more votes.
`voter_trust` and `find_blocs` find bad voters, and only on clear evidence.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit, softmax

from pacpair._apps import defaults
from pacpair._apps.ratings._fit import Refitter, dispersion
from pacpair._apps.ratings._solve import cross_entropy
from pacpair._apps.ratings._votes import Codes, Columns, PerVote, Votes, distinct

PerVoter = Float[np.ndarray, " voters"]
BySlope = Float[np.ndarray, "slopes voters"]

# The mixture of careful, guessing and reversing voters.
_SLOPES = np.linspace(-2.5, 2.5, 21)  # how closely a voter follows the margins
_LEAST_SPREAD = 0.15  # that this grid can show
_LEAST_VOTES = 3  # fewer are no evidence against a voter
_ROUNDS, _FULL_STEPS, _EM_STEPS = 20, 3, 20

# The scan for blocs.
_OFFSETS = np.linspace(-6, 6, 25)  # of one voter's view of an item from its rating
_MOVES = np.linspace(-3, 3, 25)  # of the honest voters' mean view
_TASTES = (0.3, 0.45, 0.6, 0.8, 1.0, 1.3, 1.7)  # candidates for τ
_SHARES = (0.01, 0.03, 0.06, 0.1, 0.15, 0.22, 0.32, 0.45)  # of an item's voters, in the bloc
_MOST_BLOCS, _MOST_SCANNED = 5, 2000
_LEAST_FORCED = 3  # votes on one item, from some voter; fewer cannot look forced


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


def voter_trust(refit: Refitter, voters: Codes) -> tuple[PerVoter, Bool[np.ndarray, " voters"]]:
    """Each voter's weight, and whether reversing explains their votes better than guessing.

    A voter's log-odds are the margin times a slope: N(μ, σ²) if they are careful, 0 if they guess,
    and N(-μ, σ²) if they reverse. Nobody loses weight unless a mixture of the three kinds is
    clearly likelier than careful voters alone. Then a voter who is probably not careful is weighted
    by the chance that they are.
    """
    votes, weights = refit.votes, np.ones(voters.max() + 1)
    is_reversing = np.zeros(len(weights), bool)
    is_judged = np.bincount(voters, votes.counts) >= _LEAST_VOTES
    rows = np.flatnonzero(is_judged[voters])
    judged, codes = votes.take(rows), (np.cumsum(is_judged) - 1)[voters[rows]]
    for round_ in range(_ROUNDS if is_judged.sum() > 2 else 0):
        likelihoods = _likelihoods(judged, codes, judged.margins(refit(weights[voters]).w))
        kinds, evidence = _mixture(likelihoods, [0.8, 0.1, 0.1])
        if round_ == 0 and evidence - _mixture(likelihoods, [1, 0, 0])[1] < defaults.VOTER_EVIDENCE:
            break
        last = weights.copy()
        weights[is_judged] = np.clip(kinds[0] / defaults.VOTER_DOUBT, 1e-9, 1)
        is_reversing[is_judged] = kinds[2] > kinds[1]
        if abs(weights - last).max() < 1e-3 or round_ == _ROUNDS - 1:
            break
        if round_ >= _FULL_STEPS:  # a borderline voter would be dropped and restored in turn
            weights = (weights + last) / 2
    return weights, is_reversing


def _likelihoods(votes: Votes, voters: Codes, margins: PerVote) -> BySlope:
    """Of each slope, up to a factor for each voter."""
    rising = _SLOPES[_SLOPES >= 0]
    terms = (-votes.counts * cross_entropy(slope * margins, 0.5) for slope in rising)
    even = np.array([np.bincount(voters, part) for part in terms])  # the same at -slope
    odd = np.bincount(voters, votes.counts * (votes.targets - 0.5) * margins)
    logs = np.vstack([even[:0:-1], even]) + np.outer(_SLOPES, odd)
    return softmax(logs / dispersion(votes, margins), axis=0)


def _mixture(
    likelihoods: BySlope, shares: ArrayLike
) -> tuple[Float[np.ndarray, "3 voters"], float]:
    """By EM from these shares: each voter's chance of each kind, and the log-likelihood."""
    mean, spread = 1.0, defaults.VOTER_SPREAD
    priors, totals = np.zeros((3, len(_SLOPES))), np.ones(0)
    for _ in range(_EM_STEPS):
        careful = softmax(-(((_SLOPES - mean) / spread) ** 2) / 2)
        priors = np.reshape(shares, (3, 1)) * [careful, _SLOPES == 0, careful[::-1]]
        totals = np.maximum(priors.sum(axis=0) @ likelihoods, 1e-300)
        expected = priors * (likelihoods @ (1 / totals))  # voters of each kind and slope
        shares, folded = expected.sum(axis=1) / len(totals), expected[0] + expected[2, ::-1] + 1e-12
        mean = max(np.average(_SLOPES, weights=folded), 1.0)
        deviation = np.sqrt(np.average((_SLOPES - mean) ** 2, weights=folded))
        spread = np.clip(deviation, _LEAST_SPREAD, defaults.VOTER_SPREAD)
    return priors @ likelihoods / totals, np.log(totals).sum()


def voter_dissent(votes: Votes, voters: Codes, margins: PerVote) -> PerVoter:
    """For each voter, Σ (1 - 2·target)·margin / √(Σ margin²): about N(0, 1) for a coin."""
    against = np.bincount(voters, votes.counts * (1 - 2 * votes.targets) * margins)
    return against / np.sqrt(np.bincount(voters, votes.counts * margins**2) + 1e-12)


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
    """The blocs, and `weights` times each vote's chance of not having been forced.

    An honest voter has a rate of ties, a slope, a bias towards one side, and a taste N(0, τ²) for
    each item. A member of a bloc gives one item the same outcome nearly always, whatever it meets.
    For each item and direction, the scan compares the best mixture of the two with honest voters
    alone.
    """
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
    is_heavy = np.bincount(cells, counts) > _LEAST_FORCED - 0.5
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

    def honest(item: int) -> tuple[Columns, Columns]:
        """Its voters' likelihoods at each offset, scaled to a peak of 1, and the peaks' logs."""
        part = sums[bounds[item] : bounds[item + 1]]
        rows = part.indices
        terms = -cross_entropy(leads[rows, None] + _OFFSETS, scores[rows, None])
        logs = np.asarray(sparse.csr_array((part.data, np.arange(len(rows)), part.indptr)) @ terms)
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


def _normal(z: Columns) -> Columns:
    """Normal weights on a grid, which sum to 1 down each column."""
    return softmax(-(z**2) / 2, axis=0)
