"""A whole leaderboard from numbered votes. `fit_board` is the steps in order."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from pacpair._apps import defaults
from pacpair._apps.ratings._fit import RatingsFit, Refitter, choose_penalty, fit, fit_ties
from pacpair._apps.ratings._misfit import Items, find_cycles, weigh_position
from pacpair._apps.ratings._solve import cross_entropy, excess_loss
from pacpair._apps.ratings._time import Timeline, allow_for_drift, choose_half_life, decay, timeline
from pacpair._apps.ratings._uncertainty import Clusters, Uncertainty, uncertainty
from pacpair._apps.ratings._voters import (
    Bloc,
    PerVoter,
    find_blocs,
    judge_weights,
    taste_weights,
    voter_dissent,
    voter_trust,
)
from pacpair._apps.ratings._votes import Codes, PerItem, PerVote, Votes, Weights
from pacpair._apps.selection import Choices, HeldOutCases, folds_by_count, select

Candidate = tuple[float, float | None]  # nu, and a ridge or None for the virtual draws
PerEffect = Float[np.ndarray, " covariates"]


class BoardSettings(NamedTuple):
    """A `Leaderboard`'s arguments, checked. None stands for "auto"."""

    nus: Choices
    penalties: Choices
    half_life: float | None
    calibrate: bool
    repair: bool
    rng: np.random.Generator


class Electorate(NamedTuple):
    """What was found of the voters.

    Attributes:
        judging: below 1 for a judge, who then counts as one voter.
        care: below 1 for a voter who probably guesses or reverses votes.
        tastes: the weights for differing tastes; None if they do not differ.
        weights: the product of those that were applied. `care` is applied only by a repair.
        trust: what a repair multiplies each vote by.
        blocs: only a repair seeks them.
        balanced, penalty: the votes with a judge's scaled down, and their prior. From these, the
            blocs can be sought later.
    """

    judging: PerVoter
    care: PerVoter
    is_reversing: Bool[np.ndarray, " voters"]
    tastes: PerVoter | None
    weights: PerVoter
    trust: PerVote
    blocs: list[Bloc]
    balanced: Votes
    penalty: float | None


class BoardFit(NamedTuple):
    """All that `fit_board` finds.

    Attributes:
        fit, spread: their effects are those of covariates scaled to a root mean square of 1.
        effects, effect_errors: in the covariates' own units.
        has_advantage: whether the first effect is an advantage of being first.
        validation: arrays `nu`, `penalty` and `score`, with one entry per candidate.
        ties: as `fit_ties` gives them.
        suspicion: each vote's excess loss, faded as the vote is.
        dissent: `voter_dissent`; empty without voters.
    """

    fit: RatingsFit
    spread: Uncertainty
    effects: PerEffect
    effect_errors: PerEffect
    has_advantage: bool
    nu: float
    penalty: float | None
    validation: dict[str, Float[np.ndarray, " candidates"]]
    half_life: float
    timeline: Timeline | None
    cycles: list[Items]
    ties: tuple[float, float]
    suspicion: PerVote
    electorate: Electorate | None
    dissent: PerVoter


def fit_board(
    votes: Votes,
    settings: BoardSettings,
    *,
    has_advantage: bool | None = False,
    voters: Codes | None = None,
    clusters: Codes | None = None,
    times: PerVote | None = None,
    are_rankings: bool = False,
) -> BoardFit:
    """Choose the model, weigh the votes, solve, and find how uncertain the solution is.

    Args:
        has_advantage: whether the first covariate is an advantage of being first. With None, the
            votes decide whether to put one in front.
        are_rankings: whether each cluster is one ranking, whose count is of independent copies.
    """
    # With one unit for all, a ridge treats every covariate alike.
    units = np.sqrt([np.average(z**2, weights=votes.counts) or 1 for z in votes.covariates.T])
    votes = votes._replace(covariates=votes.covariates / units)
    judging = shares = None
    if voters is not None and (judging := judge_weights(votes, voters)) is not None:
        shares = judging[voters]

    # The model: its prior, and any term for position.
    refit = Refitter(votes, settings.penalties[0] if settings.penalties else None, shares)
    if refit.penalty is None:
        refit.penalty = choose_penalty(refit.merged(1.0))
    position_shift = None
    if has_advantage is None:
        has_advantage, position_shift = weigh_position(refit)
        if has_advantage:
            votes = votes._replace(covariates=np.insert(votes.covariates, 0, 1.0, axis=1))
            units, refit = np.append(1, units), Refitter(votes, refit.penalty, shares)

    # Each vote's weight, by its voter and by its age.
    electorate, trust, tastes = None, 1.0, None
    if voters is not None:
        electorate = _weigh_voters(refit, voters, judging, repair=settings.repair)
        trust, tastes = electorate.trust, electorate.tastes
        if tastes is not None:
            shares = (electorate.judging * tastes)[voters]
            refit = Refitter(votes, refit.penalty, shares)
    half_life, ages, fading = np.inf, None, 1.0
    if times is not None:
        half_life = settings.half_life or choose_half_life(refit, trust, times)
        ages = times[votes.counts > 0].max() - times
        fading = decay(ages, half_life)
    weights = trust * fading

    # The ratings. `plain` trusts all votes alike, whatever nu is.
    merged = refit.merged(weights)
    candidates = list(product(settings.nus or [np.inf], settings.penalties or [refit.penalty]))
    (nu, penalty), validation = _validate(merged, refit.unit, candidates, settings.rng)
    refit.penalty = penalty
    found = plain = refit(weights)
    if nu < np.inf:
        found = fit(merged, penalty=penalty, nu=nu, calibrate=settings.calibrate, unit=refit.unit)
    past = None if times is None else timeline(refit, trust, times, half_life, found)
    balanced = refit.votes
    del refit  # its memory is needed

    # Their uncertainty.
    weights = weights if shares is None else weights * shares
    dependent = _dependent(votes, weights, clusters, voters, tastes, are_rankings=are_rankings)
    spread = uncertainty(plain, dependent).displaced(found.w - plain.w)
    if position_shift is not None:
        spread = spread.displaced(position_shift)
    if ages is not None:
        trusted = balanced._replace(counts=balanced.counts * trust)
        spread = allow_for_drift(spread, trusted, plain.w, ages, half_life)
    groupings = dependent.groupings if dependent and not are_rankings else []

    margins = votes.margins(found.w)
    return BoardFit(
        fit=found,
        spread=spread,
        effects=found.w[votes.size :] / units,
        effect_errors=spread.errors[votes.size :] / units,
        has_advantage=has_advantage,
        nu=nu,
        penalty=penalty,
        validation=validation,
        half_life=half_life,
        timeline=past,
        cycles=find_cycles(plain, balanced, groupings),
        ties=fit_ties(merged, merged.margins(found.w)),
        suspicion=fading * excess_loss(margins, votes.targets),
        electorate=electorate,
        dissent=np.zeros(0) if voters is None else voter_dissent(votes, voters, margins),
    )


def _weigh_voters(
    refit: Refitter, voters: Codes, judging: PerVoter | None, *, repair: bool
) -> Electorate:
    """Seek the bad voters and then, among the votes that are trusted, differing tastes.

    `refit` already counts a judge as one voter, so that it cannot accuse the crowd. Without
    `judging`, tastes were already found not to differ.
    """
    care, is_reversing = voter_trust(refit, voters)
    blocs, trust, tastes = [], np.ones(len(voters)), None
    if repair:
        blocs, trust = find_blocs(refit, voters, care[voters])
    if judging is None:
        judging = np.ones(len(care))
    else:
        trusted = refit.votes._replace(counts=refit.votes.counts * trust)
        tastes = taste_weights(trusted, voters, trusted.margins(refit(trust).w))
    weights = judging * (care if repair else 1) * (1 if tastes is None else tastes)
    return Electorate(
        judging, care, is_reversing, tastes, weights, trust, blocs, refit.votes, refit.penalty
    )


def _validate(
    votes: Votes, unit: PerItem | float, candidates: Sequence[Candidate], rng: np.random.Generator
) -> tuple[Candidate, dict[str, Float[np.ndarray, " candidates"]]]:
    """The candidate that `select` takes by held-out log-likelihood, and the table of them all."""
    nus, penalties = np.array([(nu, penalty or 0.0) for nu, penalty in candidates]).T
    merits, counts = [], []
    for held in folds_by_count(rng, votes.counts) if len(candidates) > 1 else []:
        if held.any() and (kept := np.maximum(votes.counts - held, 0)).any():
            rest, tested = votes.recounted(kept), votes.recounted(held)
            fits = (fit(rest, nu=nu, penalty=penalty, unit=unit) for nu, penalty in candidates)
            merits.append([-cross_entropy(tested.margins(f.w), tested.targets) for f in fits])
            counts.append(tested.counts)
    if not merits:
        return candidates[0], {"nu": nus, "penalty": penalties, "score": np.full(len(nus), np.nan)}

    merits, order = np.hstack(merits), np.argsort(-nus, kind="stable")
    weights = np.hstack([each / each.sum() for each in counts]) / len(counts)
    cases = HeldOutCases(
        weights, np.tile(np.arange(len(weights)), (2, 1)), np.ceil(np.hstack(counts))
    )
    best = order[select(cases, merits[order], plain=np.sum(nus == nus.max()))]
    return candidates[best], {"nu": nus, "penalty": penalties, "score": merits @ weights}


def _dependent(
    votes: Votes,
    weights: Weights,
    clusters: Codes | None,
    voters: Codes | None,
    tastes: PerVoter | None,
    *,
    are_rankings: bool,
) -> Clusters | None:
    """The ways in which the votes are clustered; None if they count as independent.

    A count is of votes within their cluster, but of independent copies of a ranking.
    """
    if clusters is None and voters is None:
        return None
    copies, groupings = np.ones(len(votes.counts)), []
    shares = copies if voters is None or tastes is None else tastes[voters]
    if are_rankings:
        copies = np.ceil(votes.counts)
        votes = votes._replace(counts=votes.counts / np.maximum(copies, 1))
    if clusters is not None and (np.ptp(clusters[votes.counts > 0]) > 0 or copies.max() > 1):
        groupings.append(clusters)
    if voters is not None and not (groupings and np.array_equal(groupings[0], voters)):
        count = np.count_nonzero(np.bincount(voters, votes.counts))
        if count >= (defaults.CROWD if tastes is None else 2):
            groupings.append(voters)
    weights = np.broadcast_to(weights, copies.shape)
    return Clusters(votes, groupings, weights, copies, shares) if groupings else None
