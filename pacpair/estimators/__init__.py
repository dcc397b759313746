"""scikit-learn estimators: rankers, preference models, leaderboards and metrics."""

from pacpair.estimators._comparisons import tie_aware_accuracy, tie_aware_log_likelihood
from pacpair.estimators._leaderboard import Leaderboard
from pacpair.estimators._metric import MetricLearner
from pacpair.estimators._online import OnlineRanker
from pacpair.estimators._preference import PreferenceModel
from pacpair.estimators._ranker import PairwiseRanker
from pacpair.estimators._scorers import ndcg_scorer

__all__ = [
    "Leaderboard",
    "MetricLearner",
    "OnlineRanker",
    "PairwiseRanker",
    "PreferenceModel",
    "ndcg_scorer",
    "tie_aware_accuracy",
    "tie_aware_log_likelihood",
]
