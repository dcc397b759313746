"""The exact solve of listed comparisons whose margin is linear. It needs no JAX."""

from pacpair._apps.ratings._blocs import Bloc, find_blocs
from pacpair._apps.ratings._clusters import Clusters
from pacpair._apps.ratings._covariance import LARGEST_COVARIANCE, uncertainty
from pacpair._apps.ratings._crowd import find_outsized, is_crowd, judge_weights, taste_weights
from pacpair._apps.ratings._cycles import find_cycles
from pacpair._apps.ratings._drift import allow_for_drift
from pacpair._apps.ratings._fit import Fit, Refitter, fit
from pacpair._apps.ratings._position import UnsettledPositionError, weigh_position
from pacpair._apps.ratings._prior import choose_penalty
from pacpair._apps.ratings._rankings import implied_pairs
from pacpair._apps.ratings._ranks import next_pairs, rank_ranges, ranks
from pacpair._apps.ratings._solve import Design, Solution, alternate, solve
from pacpair._apps.ratings._ties import fit_ties, outcome_chances
from pacpair._apps.ratings._time import choose_half_life, decay, timeline
from pacpair._apps.ratings._voters import voter_dissent, voter_trust
from pacpair._apps.ratings._votes import Votes, log_likelihoods

__all__ = [
    "LARGEST_COVARIANCE",
    "Bloc",
    "Clusters",
    "Design",
    "Fit",
    "Refitter",
    "Solution",
    "UnsettledPositionError",
    "Votes",
    "allow_for_drift",
    "alternate",
    "choose_half_life",
    "choose_penalty",
    "decay",
    "find_blocs",
    "find_cycles",
    "find_outsized",
    "fit",
    "fit_ties",
    "implied_pairs",
    "is_crowd",
    "judge_weights",
    "log_likelihoods",
    "next_pairs",
    "outcome_chances",
    "rank_ranges",
    "ranks",
    "solve",
    "taste_weights",
    "timeline",
    "uncertainty",
    "voter_dissent",
    "voter_trust",
    "weigh_position",
]
