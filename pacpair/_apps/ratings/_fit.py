"""Bradley-Terry ratings under a weak prior, solved to convergence."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import brentq
from scipy.special import entr, expit, xlogy

from pacpair._apps.ratings._graph import Graph, Hessian
from pacpair._apps.ratings._solve import solve
from pacpair._apps.ratings._votes import Parameters, PerItem, PerVote, Votes, log_likelihoods
from pacpair._apps.selection import defaults

_TOLERANCE = 1e-13  # of the promised gain for each vote; rounding hides a smaller one
_LEAST_RIDGE = 1e-9  # keeps an unbeaten item finite under penalty=0
_MOST_EPOCHS, _SETTLED = 1000, 1e-8
_CONFOUNDED = 1e-9  # the share of a covariate's sum of squares that counts as none


class Fit(NamedTuple):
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
    history: dict[str, Float[np.ndarray, " epochs"]]


def fit(
    votes: Votes,
    *,
    penalty: float | None = None,
    nu: float = np.inf,
    calibrate: bool = True,
    start: Parameters | None = None,
    unit: PerItem | float = 1.0,
) -> Fit:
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

    q, total, history = counts, counts.sum(), [(np.log(2), np.log(2), 0.0)]
    converged = False
    for _ in range(_MOST_EPOCHS):
        solution = solve(graph, *with_prior(q), ridge, w, tolerance=_TOLERANCE)
        moved, w = abs(solution.w - w).max(), solution.w
        losses = -log_likelihoods(solution.margins, votes.targets)
        kl = 0.0 if q is counts else max(xlogy(q, q / counts).sum() / total, 0.0)
        history.append((counts @ losses / total, q @ losses / total, kl))
        if nu == np.inf or (moved < _SETTLED and q is not counts):
            converged = solution.converged and graph.is_solved
            break
        excess = losses - entr(votes.targets) - entr(1 - votes.targets)
        q = counts * np.exp((excess.min() - excess) / nu)
        q *= total / q.sum()
    targets, weights = with_prior(counts)
    if calibrate and nu < np.inf:
        w = w * _best_multiple(votes.margins(w), targets, weights, float(ridge @ w**2))
    columns: Any = dict(zip(("risk", "q_risk", "kl"), np.transpose(history), strict=True))
    return Fit(graph, w, weights, ridge, is_confounded, converged, columns)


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

    def totals(self, weights: Any) -> PerVote:
        """For each merged row, the sum of its counts times these weights."""
        return np.bincount(self._rows, self.votes.counts * weights)

    def merged(self, weights: Any) -> Votes:
        """The merged votes, with each count multiplied by its weight."""
        return self._merged.recounted(self.totals(weights))

    def __call__(self, weights: Any) -> Fit:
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


def _best_multiple(margins: PerVote, targets: PerVote, weights: PerVote, ridge: float) -> float:
    """The factor with the best penalised likelihood, which undoes q's stretch."""

    def slope(factor: float) -> float:
        return weights @ (margins * (expit(factor * margins) - targets)) + ridge * factor

    low, high = 1e-3, 1e3  # a useless fit keeps its order, with chances near 1/2
    if slope(low) >= 0 or slope(high) <= 0:
        return low if slope(low) >= 0 else 1.0
    return brentq(slope, low, high)  # pyright: ignore[reportReturnType]
