"""Ratings of numbered items, and the exact logistic solve beneath them. It needs no JAX.

Start at `fit_board`, which ends in `fit` and so in `solve`.
"""

from pacpair._apps.ratings._board import BoardFit, BoardSettings, Electorate, fit_board
from pacpair._apps.ratings._fit import RatingsFit, Refitter, fit, outcome_chances
from pacpair._apps.ratings._misfit import UnsettledPositionError
from pacpair._apps.ratings._solve import (
    AT_ZERO,
    Curves,
    DenseMatrix,
    DesignMatrix,
    Solution,
    alternate,
    as_curves,
    best_factor,
    cross_entropy,
    excess_loss,
    logistic_fit,
    solve,
    stable_inverse,
)
from pacpair._apps.ratings._time import decay
from pacpair._apps.ratings._uncertainty import LARGEST_COVARIANCE, next_pairs, rank_ranges, ranks
from pacpair._apps.ratings._voters import Bloc, find_blocs, find_outsized, is_crowd
from pacpair._apps.ratings._votes import Votes, implied_pairs

__all__ = [
    "AT_ZERO",
    "LARGEST_COVARIANCE",
    "Bloc",
    "BoardFit",
    "BoardSettings",
    "Curves",
    "DenseMatrix",
    "DesignMatrix",
    "Electorate",
    "RatingsFit",
    "Refitter",
    "Solution",
    "UnsettledPositionError",
    "Votes",
    "alternate",
    "as_curves",
    "best_factor",
    "cross_entropy",
    "decay",
    "excess_loss",
    "find_blocs",
    "find_outsized",
    "fit",
    "fit_board",
    "implied_pairs",
    "is_crowd",
    "logistic_fit",
    "next_pairs",
    "outcome_chances",
    "rank_ranges",
    "ranks",
    "solve",
    "stable_inverse",
]
