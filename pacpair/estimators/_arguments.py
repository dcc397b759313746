"""Reading the arguments that several estimators share."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from pacpair._core.labels import read_weights
from pacpair.estimators._scaling import Rows

FEATURES: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def generator(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def read_sample_weight(sample_weight: Any, count: int) -> Rows:
    read_weights(sample_weight, count, "row")
    return np.ones(count) if sample_weight is None else np.asarray(sample_weight, float)
