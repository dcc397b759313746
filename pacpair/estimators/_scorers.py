"""A scorer for searches over rankers with queries."""

from typing import Any

from sklearn import config_context
from sklearn.metrics import make_scorer

from pacpair.metrics import ndcg


def ndcg_scorer(k: int | None = 10) -> Any:
    """A scorer of `metrics.ndcg` at `k`, which gets `qid` through metadata routing."""
    with config_context(enable_metadata_routing=True):
        return make_scorer(_ndcg, k=k).set_score_request(qid=True)


def _ndcg(y_true: Any, y_pred: Any, *, k: int | None, qid: Any = None) -> float:
    return ndcg(y_pred, y_true, groups=qid, k=k)
