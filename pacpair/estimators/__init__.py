"""scikit-learn estimators: rankers, preference models, leaderboards and metrics.

They validate their own settings. Uniform sampling is kept unless q clearly leads; for a metric with
hidden layers, it is the reverse. Past 131,072 rows, a sample of that size chooses the settings, and
the network for tables learns from that sample alone.

Features are centred and scaled robustly, and sparse ones get the same values as dense ones. No row
loses weight for being far from the others, since in clean data such rows often matter most.
For a ranker of real labels, `cross_val_predict` takes only its default `method`.
"""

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
