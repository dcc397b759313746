"""The score of each default, and of the tuned textbook estimator, on one draw of a family."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from experiments.known_truth.families import FAMILIES
from pacpair.estimators import MetricLearner, OnlineRanker, PairwiseRanker, PreferenceModel

TEST_ROWS = 20_000
_SEARCHED_ROWS = 5000  # of those, for a metric


def scores(name: str, seed: int, *, rows: int = 0, hidden: Any = ()) -> tuple[float, float]:
    """pacpair's and the textbook's: the AUC, or for a metric the accuracy of one neighbour."""
    job, usual_rows, draw = FAMILIES[name]
    rows = rows or usual_rows
    x, y = draw(np.random.default_rng(seed), rows + TEST_ROWS)
    ours: Any = {
        "ranker": PairwiseRanker(hidden_layer_sizes=hidden),
        "preference": PreferenceModel(hidden_layer_sizes=hidden),
        "metric": MetricLearner(),
        "online": OnlineRanker(),
    }[job].set_params(random_state=seed)
    ours.fit(x[:rows], y[:rows])
    if job == "metric":
        test = x[rows:][:_SEARCHED_ROWS], y[rows:][:_SEARCHED_ROWS]
        peers = [StandardScaler(), LinearDiscriminantAnalysis()]
        best = max(_nearest(peer.fit(x[:rows], y[:rows]).transform, *test) for peer in peers)
        return _nearest(ours.transform, *test), best
    flat = x[:, 0] - x[:, 1] if job == "preference" else x
    peer = tuned_logistic(flat[:rows], y[:rows], seed, has_intercept=job != "preference")
    found = ours.decision_function(x[rows:]), peer.decision_function(flat[rows:])
    return roc_auc_score(y[rows:], found[0]), roc_auc_score(y[rows:], found[1])


def tuned_logistic(x: Any, y: np.ndarray, seed: int, *, has_intercept: bool) -> GridSearchCV:
    """C by validation; and for many columns, also whether to standardise them."""
    scaler = StandardScaler(with_mean=has_intercept and not sparse.issparse(x))
    logistic = LogisticRegression(fit_intercept=has_intercept, max_iter=2000, tol=1e-6)
    grid = {"scaler": [scaler, "passthrough"][: 1 + (x.shape[1] > 50)]}
    grid["logistic__C"] = np.logspace(-4, 4, 9).tolist()
    folds = StratifiedKFold(4, shuffle=True, random_state=seed)
    pipeline = Pipeline([("scaler", scaler), ("logistic", logistic)])
    return GridSearchCV(pipeline, grid, scoring="roc_auc", cv=folds).fit(x, y)


def _nearest(transform: Callable[[Any], Any], x: np.ndarray, y: np.ndarray) -> float:
    """How often a test row's nearest other test row is of its class."""
    places = NearestNeighbors(n_neighbors=1).fit(transform(x)).kneighbors()[1][:, 0]
    return float(np.mean(y[places] == y))
