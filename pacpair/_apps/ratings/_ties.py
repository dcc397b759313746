"""Rao and Kupper's chances of a win, a tie and a loss, from a margin."""

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from pacpair._apps.ratings._votes import PerVote, Votes

_BINS = 1000  # in one unit of log-odds; they make the cost independent of the votes


def fit_ties(votes: Votes, margins: PerVote) -> tuple[float, float]:
    """The slope s and threshold c of P(win) = sigmoid(s·m - c) and P(loss) = sigmoid(-s·m - c).

    P(tie) is then P(win)·P(loss)·(e^2c - 1). A prior of s ~ N(1, 1), and of one decided vote
    between equals, keeps both finite. Without ties they are 1 and 0.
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
