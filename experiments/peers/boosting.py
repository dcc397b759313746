"""LightGBM as a careful user would run it, with the number of rounds chosen by validation."""

from typing import Self

import lightgbm
import numpy as np
from sklearn.model_selection import StratifiedKFold

from experiments.protocol import Features, Labels

_SETTINGS = {
    "objective": "binary",
    "metric": "auc",
    "learning_rate": 0.05,
    "num_leaves": 15,
    "feature_fraction": 0.5,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 5,
    "verbose": -1,
}
_FEWEST_ROUNDS = 25


class ValidatedLightGBM:
    """The mean of three folds' models, at the round of the best mean AUC out of fold."""

    def __init__(self, seed: int, most_rounds: int = 400) -> None:
        self.seed, self.most_rounds = seed, most_rounds

    def fit(self, x: Features, y: Labels) -> Self:
        found = lightgbm.cv(
            _SETTINGS | {"seed": self.seed},
            lightgbm.Dataset(x, y),
            self.most_rounds,
            folds=StratifiedKFold(3, shuffle=True, random_state=self.seed),
            return_cvbooster=True,
        )
        self.boosters = found["cvbooster"].boosters
        self.rounds = _FEWEST_ROUNDS + np.argmax(found["valid auc-mean"][_FEWEST_ROUNDS - 1 :])
        return self

    def decision_function(self, x: Features) -> np.ndarray:
        scores = [b.predict(x, num_iteration=self.rounds, raw_score=True) for b in self.boosters]
        return np.mean(scores, axis=0)
