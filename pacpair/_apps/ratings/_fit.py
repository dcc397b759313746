"""Bradley-Terry ratings under a weak prior, solved to convergence; the choice of prior; ties."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from pacpair._apps import defaults
from pacpair._apps.ratings._solve import (
    AT_ZERO,
    Curves,
    Solution,
    alternate,
    as_curves,
    best_factor,
    cross_entropy,
    solve,
)
from pacpair._apps.ratings._votes import (
    Graph,
    Hessian,
    Parameters,
    PerItem,
    PerVote,
    Votes,
    Weights,
)

_TOLERANCE = 1e-13  # of the promised gain for each vote; rounding hides a smaller one
_LEAST_RIDGE = 1e-9  # keeps an unbeaten item finite under penalty=0
_MOST_EPOCHS, _SETTLED = 1000, 1e-8
_CONFOUNDED = 1e-9  # the share of a covariate's sum of squares that counts as none
_RIDGES = 2 ** np.arange(3, -4.5, -0.5)  # for ratings whose sd is from 0.35 to 4
_BINS = 1000  # in one unit of log-odds; they make the cost of `fit_ties` independent of the votes


class RatingsFit(NamedTuple):
    """Ratings and effects, and what their covariance is made from.

    Attributes:
        weights: each row's count, with its virtual draws.
        is_confounded: the covariates that the ratings can stand in for. Their effects are 0.
        history: `risk`, `q_risk` and `kl` before the first epoch, and after each.
    """

    graph: Graph
    w: Parameters
    weights: PerVote
    ridge: Parameters
    is_confounded: Bool[np.ndarray, " covariates"]
    converged: bool
    history: Curves


def fit(
    votes: Votes,
    *,
    penalty: float | None = None,
    nu: float = np.inf,
    calibrate: bool = True,
    start: Parameters | None = None,
    unit: PerItem | float = 1.0,
) -> RatingsFit:
    """The posterior mode for merged votes with positive counts.

    A `penalty` is the precision of a normal prior on each parameter. Without one, each vote of a
    against b brings a draw of weight 1/n_a + 1/n_b, where n counts an item's votes. That is about
    the vote's leverage, so this is close to Firth's correction. It shrinks the gaps between
    opponents and not the distance to the mean, so it leaves a ladder its slope. If the counts were
    scaled down, `unit` is what one of each item's votes now counts, and its draws are scaled alike.

    A finite `nu` alternates the solve with q ∝ counts·exp(-excess loss/nu). The prior stays out of
    q, which would discard the virtual draws and let the gaps grow without end.
    """
    graph, counts = Graph(votes), votes.counts
    is_confounded = _confounded(graph)
    if is_confounded.any():
        graph.votes = votes = votes._replace(covariates=votes.covariates * ~is_confounded)
    ridge = np.zeros(votes.size + len(is_confounded))
    if penalty is not None:
        ridge += max(penalty, _LEAST_RIDGE)
    ridge[votes.size :][is_confounded] = 1
    w = np.zeros(len(ridge))
    if start is not None:
        w = np.append(graph.centred(start[: votes.size]), start[votes.size :] * ~is_confounded)

    def with_prior(q: PerVote) -> tuple[PerVote, PerVote]:
        """The targets and weights of q and the virtual draws together."""
        if penalty is not None:
            return votes.targets, q
        share = unit / np.maximum(votes.per_item(counts), np.finfo(float).tiny)
        draws = counts * (share[votes.first] + share[votes.second])
        return (q * votes.targets + draws / 2) / (q + draws), q + draws

    def fit_to(q: PerVote, start: Parameters) -> Solution:
        return solve(graph, *with_prior(q), ridge, start, tolerance=_TOLERANCE)

    epochs = islice(alternate(fit_to, votes.targets, counts, w, nu), _MOST_EPOCHS)
    measures, converged = [AT_ZERO], False
    for number, epoch in enumerate(epochs):
        moved, w = abs(epoch.solution.w - w).max(), epoch.solution.w
        measures.append(epoch.measures)
        if nu == np.inf or (number > 0 and moved < _SETTLED):
            converged = epoch.solution.converged and graph.is_solved
            break
    targets, weights = with_prior(counts)
    if calibrate and nu < np.inf:  # q stretches the gaps
        w = w * best_factor(votes.margins(w), targets, weights, float(ridge @ w**2))
    return RatingsFit(graph, w, weights, ridge, is_confounded, converged, as_curves(measures))


def dispersion(votes: Votes, margins: PerVote) -> float:
    """φ, an outcome's variance over p·(1 - p). A tie or a chance t varies less, by t·(1 - t)."""
    chances = expit(margins)
    variance = votes.counts @ (chances * (1 - chances))
    spared = votes.counts @ (votes.targets * (1 - votes.targets))
    return max(1 - spared / (variance + defaults.DISPERSION_PRIOR), defaults.LEAST_DISPERSION)


class Refitter:
    """Fits of the same votes under changing weights, each started from the last.

    Attributes:
        votes: with their counts multiplied by `shares`, which leave the prior as weak as it was.
        unit: see `fit`.
    """

    def __init__(self, votes: Votes, penalty: float | None, shares: PerVote | None = None) -> None:
        self.unit: PerItem | float = 1.0
        if shares is not None:
            votes = votes._replace(counts=votes.counts * shares)
            totals = np.maximum(votes.per_item(votes.counts), np.finfo(float).tiny)
            self.unit = votes.per_item(votes.counts * shares) / totals
        self.votes, self.penalty, self._start = votes, penalty, None
        self._merged, self._rows = votes.merged()

    def totals(self, weights: Weights) -> PerVote:
        """For each merged row, the sum of its counts times these weights."""
        return np.bincount(self._rows, self.votes.counts * weights)

    def merged(self, weights: Weights) -> Votes:
        """The merged votes, with each count multiplied by its weight."""
        return self._merged.recounted(self.totals(weights))

    def __call__(self, weights: Weights) -> RatingsFit:
        found = fit(self.merged(weights), penalty=self.penalty, start=self._start, unit=self.unit)
        # Without a prior that bounds the gaps, the last fit may be a very bad start.
        self._start = found.w if self.penalty is None and found.converged else None
        return found


def _confounded(graph: Graph) -> Bool[np.ndarray, " covariates"]:
    """Which covariates are a sum of rating gaps and earlier covariates, by Gaussian elimination."""
    votes = graph.votes
    is_confounded = np.zeros(votes.covariates.shape[1], bool)
    if not len(is_confounded):
        return is_confounded
    ones, no_ridge = np.ones(len(votes.counts)), np.zeros(votes.size + len(is_confounded))
    left = Hessian(graph, ones, no_ridge).schur
    for k, total in enumerate(np.sum(votes.covariates**2, axis=0)):
        is_confounded[k] = left[k, k] <= _CONFOUNDED * total
        if not is_confounded[k]:
            left = left - np.outer(left[k], left[k]) / left[k, k]
    return is_confounded


def choose_penalty(votes: Votes) -> float | None:
    """For merged votes, a ridge if results set the pairings, or else None for virtual draws.

    Where skill that was known beforehand sets the pairings, as on a ladder, opponents are alike,
    and virtual draws between them are right. Where results among the votes do, as in Swiss rounds,
    the pairings say nothing more, and the prior must be that of all the items: a ridge.
    """
    by_chance = defaults.PAIRING_ERRORS / np.sqrt(votes.counts.sum())
    correlation, unexplained = _compare_records(votes)
    is_alike = correlation >= max(defaults.PAIRED_BY_RESULTS, by_chance)
    if not is_alike or unexplained > defaults.UNEXPLAINED_LUCK:
        return None
    found = fit(votes, penalty=1.0)
    phi = dispersion(votes, votes.margins(found.w))
    evidence = -(np.log(_RIDGES) ** 2) / 2  # the log of a prior: about 1, within a factor of e
    for k, ridge in enumerate(_RIDGES):
        found = fit(votes.recounted(votes.counts / phi), penalty=ridge, start=found.w)
        evidence[k] += _log_evidence(found, ridge)
    # Too weak a ridge costs a little accuracy, but too strong a one makes the intervals miss.
    return float(phi * _RIDGES[evidence >= evidence.max() - defaults.RIDGE_DOUBT].min())


def _compare_records(votes: Votes) -> tuple[float, float]:
    """How alike opponents' win rates are, and how much of an item's its opponents' leave open.

    The first is their correlation over votes, each without that vote. Loose pairing by known skill
    raises it too, but cannot foresee luck. So the second is the variance of the items' win rates
    about a line in their opponents' mean, over that of luck alone: below 1 only if results paired.
    """
    one, gains = np.minimum(votes.counts, 1), votes.targets - 0.5
    first, second = (np.bincount(side, votes.counts * gains, votes.size) for side in votes.sides)
    records, played = first - second, votes.per_item(votes.counts)
    a = (records[votes.first] - one * gains) / np.maximum(played[votes.first] - one, 1)
    b = (records[votes.second] + one * gains) / np.maximum(played[votes.second] - one, 1)
    mean = np.average(a + b, weights=votes.counts) / 2
    a -= mean
    b -= mean
    correlation = 2 * votes.counts @ (a * b) / (votes.counts @ (a * a + b * b) + 1e-12)

    faced = np.bincount(votes.first, votes.counts * b, votes.size)
    faced += np.bincount(votes.second, votes.counts * a, votes.size)
    played = np.maximum(played, 1e-9)
    rates, faced = records / played, faced / played  # both have a weighted mean of 0
    slope = played @ (rates * faced) / (played @ faced**2 + 1e-12)
    luck = np.sum(votes.per_item(votes.counts * gains**2) / played - rates**2)
    return float(correlation), float(played @ (rates - slope * faced) ** 2 / max(luck, 1e-12))


def _log_evidence(found: RatingsFit, ridge: float) -> float:
    """ln P(votes | ridge) by Laplace's method, without a factorisation.

    With D the Hessian's diagonal, ln det H ≈ Σ ln D_a + Σ ln(1 - H_ab²/(D_a·D_b)) over pairs. The
    last term is the likelihood's fourth derivative, without which a few rounds look like luck.
    """
    votes = found.graph.votes
    margins = votes.margins(found.w)
    variances = expit(margins) * expit(-margins)
    curvatures = votes.counts * variances
    diagonal, edges = votes.per_item(curvatures) + ridge, found.graph.edges(curvatures).tocoo()
    peak = -votes.counts @ cross_entropy(margins, votes.targets) - ridge * found.w @ found.w / 2
    log_det = np.log(diagonal / ridge).sum()
    log_det += np.log1p(-(edges.data**2) / (diagonal[edges.row] * diagonal[edges.col])).sum()
    spreads = 1 / diagonal[votes.first] + 1 / diagonal[votes.second]
    return float(peak - log_det / 2 - (curvatures * (1 - 6 * variances)) @ spreads**2 / 8)


def fit_ties(votes: Votes, margins: PerVote) -> tuple[float, float]:
    """The slope s and threshold c of P(win) = sigmoid(s·m - c) and P(loss) = sigmoid(-s·m - c).

    This is Rao and Kupper's model, in which P(tie) is P(win)·P(loss)·(e^2c - 1). A prior of
    s ~ N(1, 1), and of one decided vote between equals, keeps both finite. Without ties they are 1
    and 0.
    """
    is_tie = votes.targets == 0.5
    if not is_tie.any():
        return 1.0, 0.0
    bins = np.rint(abs(margins).clip(max=30) * _BINS).astype(np.int32)
    scores = np.where(margins < 0, 1 - votes.targets, votes.targets)  # the favourite's
    wins, losses = (
        np.bincount(bins, votes.counts * (t + is_tie / 2)) for t in (scores, 1 - scores)
    )
    wins[0] += 1
    used, ties = np.flatnonzero(wins + losses), votes.counts @ is_tie
    counts, leads = np.append(wins[used], losses[used]), np.append(used, -used) / _BINS

    def objective(x: Float[np.ndarray, " 2"]) -> tuple[float, Float[np.ndarray, " 2"]]:
        slope, threshold = x
        logits, tie_share = slope * leads - threshold, -np.expm1(-2 * threshold)
        value = counts @ log_expit(logits) + ties * (2 * threshold + np.log(tie_share))
        pulls = counts * expit(-logits)
        gradient = np.array([pulls @ leads - (slope - 1), 2 * ties / tie_share - pulls.sum()])
        return ((slope - 1) ** 2 / 2 - value) / counts.sum(), -gradient / counts.sum()

    start = [1.0, np.arctanh(ties / (counts.sum() - ties))]  # exact between equals
    options = {"ftol": 1e-14, "gtol": 1e-9}
    bounds = [(0, None), (1e-12, None)]
    slope, threshold = minimize(objective, start, jac=True, bounds=bounds, options=options).x
    return float(slope), float(threshold)


def outcome_chances(
    margins: PerVote, slope: float, threshold: float
) -> Float[np.ndarray, "votes 3"]:
    """The first item's chances to win, to tie and to lose."""
    win, loss = expit(slope * margins - threshold), expit(-slope * margins - threshold)
    return np.column_stack([win, win * loss * np.expm1(2 * threshold), loss])
