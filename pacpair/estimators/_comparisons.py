"""What the models of head-to-head comparisons share, and scorers that accept ties."""

import abc
from typing import Protocol

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import expit
from sklearn.base import ClassifierMixin

from pacpair._apps.ratings import cross_entropy, excess_loss
from pacpair._core.checks import require_count
from pacpair._core.labels import ArrayLike
from pacpair.estimators._arguments import Data, read_outcomes
from pacpair.estimators._scaling import Rows


class _Deciding(Protocol):
    """A model of comparisons, or a search or a pipeline around one."""

    def decision_function(self, X: Data, /) -> Rows: ...


def errors(margins: Rows, targets: Rows) -> Rows:
    """The chance that each margin has the wrong sign. A zero margin, or a tie, counts 1/2."""
    return (1 - np.sign(margins) * (2 * targets - 1)) / 2


def tie_aware_log_likelihood(
    estimator: _Deciding, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """A scorer: the mean of y·ln p + (1 - y)·ln(1 - p), so a tie is half a win each way."""
    margins = estimator.decision_function(X)
    losses = cross_entropy(margins, read_outcomes(y, len(margins)))
    return -float(np.average(losses, weights=sample_weight))


def tie_aware_accuracy(
    estimator: _Deciding, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """A scorer: the share of comparisons that the favourite wins, a tie counting 1/2."""
    margins = estimator.decision_function(X)
    wrong = errors(margins, read_outcomes(y, len(margins)))
    return 1 - float(np.average(wrong, weights=sample_weight))


class Comparing(ClassifierMixin, abc.ABC):
    """All that follows from the log-odds that the first item wins."""

    _losing_label = 0  # until `fit` meets a y that has -1

    @abc.abstractmethod
    def decision_function(self, X: Data) -> Rows:
        """The log-odds that the first item wins."""

    @property
    def classes_(self) -> Int[np.ndarray, " 2"]:
        """The columns of `predict_proba`: 0 and 1, or -1 and 1 if y was coded so."""
        return np.array([self._losing_label, 1])

    def _remember_coding(self, y: ArrayLike) -> None:
        self._losing_label = -1 if np.any(np.asarray(y, float) < 0) else 0

    def predict_proba(self, X: Data) -> Float[np.ndarray, "rows 2"]:
        """The chances that the second item wins (column 0) and that the first does (column 1)."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Data) -> Int[np.ndarray, " rows"]:
        """1 where the first item is the favourite, else the other of `classes_`."""
        return self.classes_[(self.decision_function(X) > 0).astype(int)]

    def score(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-likelihood, with a tie as half a win each way."""
        return tie_aware_log_likelihood(self, X, y, sample_weight)

    def least_trusted(self, X: Data, y: ArrayLike, k: int = 10) -> pd.DataFrame:
        """The k comparisons of highest loss, and so of lowest q, by their `row` in X."""
        return self._extreme_rows(X, y, k, -1)

    def most_trusted(self, X: Data, y: ArrayLike, k: int = 10) -> pd.DataFrame:
        """The k comparisons of lowest loss, as in `least_trusted`."""
        return self._extreme_rows(X, y, k, 1)

    def _extreme_rows(self, X: Data, y: ArrayLike, k: int, sign: int) -> pd.DataFrame:
        require_count("k", k)
        margins = self.decision_function(X)
        losses = excess_loss(margins, read_outcomes(y, len(margins)))
        rows = np.argsort(sign * losses, kind="stable")[:k]
        return pd.DataFrame({"row": rows, "margin": margins[rows], "loss": losses[rows]})
