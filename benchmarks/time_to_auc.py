"""From 10^6 × 32 arrays to a model within 0.002 of the best test AUC.

Each contender gets all the rows, and the smallest budget on its ladder that reaches the target.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.timing import Row, race, show

ROWS, TEST_ROWS, FEATURES, SLACK = 10**6, 10**5, 32, 0.002
Scorer = Callable[[np.ndarray], np.ndarray]


def make_data(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Correlated features, labels from a logistic model, and the best possible scores."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    mixing = fixed.standard_normal((FEATURES, FEATURES), np.float32) / FEATURES**0.5
    x = rng.standard_normal((rows, FEATURES), np.float32) @ mixing
    scores = x @ fixed.standard_normal(FEATURES, np.float32) / 3
    return x, scores - 1 > rng.logistic(size=rows), scores


def pacpair(x: np.ndarray, y: np.ndarray, budget: int) -> Scorer:
    import jax

    from pacpair import models, pairs, train

    settings = {"step_size": 0.3, "batch_size": 128, "average": 0.5, "epochs": 1}
    source, model = pairs.positive_negative(x, y), models.Linear(FEATURES)
    run = train(jax.random.key(0), model, source, steps=32 * budget, **settings)
    return np.asarray(run.model.weights).__rmatmul__


def logistic_regression(x: np.ndarray, y: np.ndarray, budget: int) -> Scorer:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return LogisticRegression(max_iter=budget).fit(x, y).decision_function


def xgboost(x: np.ndarray, y: np.ndarray, budget: int) -> Scorer:
    """The linear booster, since the truth is linear and trees need far longer to match it."""
    from xgboost import XGBRanker

    ranker = XGBRanker(
        objective="rank:pairwise",
        booster="gblinear",
        n_estimators=budget,
        lambdarank_pair_method="mean",
    )
    return ranker.fit(x, y, qid=np.arange(len(y)) // 100).predict


def prepare(fit: Callable[[np.ndarray, np.ndarray, int], Scorer]) -> Callable[[], str]:
    (x, y, _), (test_x, test_y, best) = make_data(ROWS, 1), make_data(TEST_ROWS, 2)
    target = roc_auc_score(test_y, best) - SLACK
    for budget in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64):
        if (auc := roc_auc_score(test_y, fit(x, y, budget)(test_x))) >= target:
            break
    else:
        raise RuntimeError(f"{fit.__name__} reached only {auc:.4f} of {target:.4f}")

    def run() -> str:
        fit(x, y, budget)
        return f"AUC {auc:.4f} against {target:.4f}, with budget {budget}"

    if fit is pacpair:
        import jax

        jax.clear_caches()  # so that the first lap shows the compilation
    return run


def measure() -> list[Row]:
    fits = (pacpair, logistic_regression, xgboost)
    ours, linear, boosted = race({f.__name__: partial(prepare, f) for f in fits}, rounds=3).values()
    return [
        Row("To within 0.002 of the best AUC, 10^6 × 32", ours, "`LogisticRegression`", linear),
        Row("The same", ours, "XGBoost `rank:pairwise`", boosted),
    ]


if __name__ == "__main__":
    show(measure())
