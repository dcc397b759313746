from ._comparisons import tie_aware_accuracy as tie_aware_accuracy
from ._comparisons import tie_aware_log_likelihood as tie_aware_log_likelihood
from ._leaderboard import Leaderboard as Leaderboard
from ._metric import MetricLearner as MetricLearner
from ._online import OnlineRanker as OnlineRanker
from ._preference import PreferenceModel as PreferenceModel
from ._ranker import PairwiseRanker as PairwiseRanker
from ._scorers import ndcg_scorer as ndcg_scorer
