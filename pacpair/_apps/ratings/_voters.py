"""Voters who guess or reverse their votes, found only on clear evidence."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import softmax

from pacpair._apps.ratings._fit import Refitter, dispersion
from pacpair._apps.ratings._votes import Codes, PerVote, Votes, log_likelihoods
from pacpair._apps.selection import defaults

PerVoter = Float[np.ndarray, " voters"]
BySlope = Float[np.ndarray, "slopes voters"]

_SLOPES = np.linspace(-2.5, 2.5, 21)  # how closely a voter follows the margins
_LEAST_SPREAD = 0.15  # that this grid can show
_LEAST_VOTES = 3  # fewer are no evidence against a voter
_ROUNDS, _FULL_STEPS, _EM_STEPS = 20, 3, 20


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
    terms = (votes.counts * log_likelihoods(slope * margins, 0.5) for slope in rising)
    even = np.array([np.bincount(voters, part) for part in terms])  # the same at -slope
    odd = np.bincount(voters, votes.counts * (votes.targets - 0.5) * margins)
    logs = np.vstack([even[:0:-1], even]) + np.outer(_SLOPES, odd)
    return softmax(logs / dispersion(votes, margins), axis=0)


def _mixture(likelihoods: BySlope, shares: Any) -> tuple[Float[np.ndarray, "3 voters"], float]:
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
