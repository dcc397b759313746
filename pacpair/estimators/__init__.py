"""scikit-learn estimators: rankers, preference models, leaderboards and metrics."""

import lazy_loader

# Names load on first use, so that a saved model imports neither JAX nor scikit-learn.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# The stub's other names are for neighbouring packages.
# pyright: reportUnsupportedDunderAll=false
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
