"""The arguments that several estimators share: their types, and how they are read."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from pacpair._core.labels import ArrayLike, read_targets, read_weights
from pacpair.estimators._scaling import Matrix, Rows

Data = npt.ArrayLike | sparse.sparray | sparse.spmatrix  # an X: rows, an array or a table
Ids = npt.ArrayLike | Sequence[Hashable]  # one for each row
Seed = int | np.random.RandomState | None

_FEATURES: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def read_features(estimator: BaseEstimator, X: Data, *, reset: bool = False) -> Matrix:
    """X as floats, by scikit-learn's checks. With `reset`, the estimator records its columns."""
    return validate_data(estimator, X, reset=reset, **_FEATURES)  # pyright: ignore[reportArgumentType]


def read_labelled(
    estimator: BaseEstimator, X: Data, y: ArrayLike, **checks: Any
) -> tuple[Matrix, Rows]:
    """`read_features` with labels, for a fit. The `checks` are those of `validate_data`."""
    return validate_data(estimator, X, y, **checks, **_FEATURES)  # pyright: ignore


def generator(random_state: Seed) -> np.random.Generator:
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def read_sample_weight(sample_weight: ArrayLike | None, count: int) -> Rows:
    """Checked, but left at their own scale."""
    if sample_weight is None:
        return np.ones(count)
    read_weights(sample_weight, count, "row")
    return np.asarray(sample_weight, float)


def read_outcomes(y: ArrayLike, count: int) -> Rows:
    """The first item's score in each comparison, from 0 to 1."""
    return np.asarray(read_targets(y, count)[0])
