"""The candidates for nu and the penalty, the folds that test them, and the choice among them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from pacpair._checks import require_non_negative, require_positive
from pacpair.estimators._scaling import Codes, Rows
from pacpair.pairs._inputs import read_weights

Setting = float | Sequence[float] | str
Candidates = Float[np.ndarray, " candidates"]

FOLDS = 3


class Grid(NamedTuple):
    """The candidates, one entry each."""

    nu: Candidates
    penalty: Candidates


class Validated(BaseEstimator):
    """An estimator that chooses nu and the penalty by validation.

    Attributes:
        nu_, penalty_: the choice.
        validation_: arrays `nu`, `penalty` and `score`, with one entry per candidate. Higher
            scores are better. They are NaN if there was nothing to choose, or too little data.
        history_: arrays `risk`, `q_risk` and `kl` of the chosen fit, with one entry per epoch.
    """

    nu: Setting
    penalty: Setting
    random_state: Any

    # What "auto" stands for. The first of each is taken where no validation is possible.
    _NUS: tuple[float, ...]
    _PENALTIES: tuple[float, ...]
    # A finite nu must beat uniform sampling by this over √units, or luck would often pick one.
    _HANDICAP = 0.1

    def _grid(self) -> Grid:
        nus = _read_setting("nu", self.nu, self._NUS)
        penalties = _read_setting("penalty", self.penalty, self._PENALTIES)
        require_positive("nu", nus.squeeze())
        require_non_negative("penalty", penalties.squeeze())
        return Grid(*(axis.ravel() for axis in np.meshgrid(nus, penalties, indexing="ij")))

    def _choose(self, grid: Grid, scores: Sequence[Candidates], units: float) -> int:
        """Record the mean of the folds' `scores`, over independent `units`, and the best."""
        mean = np.mean(scores, axis=0) if len(scores) else np.full(len(grid.nu), np.nan)
        best = int(np.argmax(mean - np.isfinite(grid.nu) * self._HANDICAP / np.sqrt(units)))
        self.validation_ = {**grid._asdict(), "score": mean}
        self.nu_, self.penalty_ = float(grid.nu[best]), float(grid.penalty[best])
        return best


def _read_setting(name: str, value: Setting, automatic: tuple[float, ...]) -> Candidates:
    if isinstance(value, str) and value == "auto":
        return np.array(automatic)
    values = np.ravel(value)
    if values.dtype.kind not in "iuf" or not len(values):
        raise ValueError(f"{name} must be 'auto', a number or a list of numbers; got {value!r}")
    return values.astype(float)


def generator(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def read_sample_weight(sample_weight: Any, count: int) -> Rows:
    read_weights(sample_weight, count, "row")
    return np.ones(count) if sample_weight is None else np.asarray(sample_weight, float)


def folds_by_unit(rng: np.random.Generator, units: Codes, strata: Codes) -> Codes:
    """Each row's fold. A unit's rows stay together, and units are dealt out in order of stratum.

    Args:
        units: each row's unit, numbered from 0.
        strata: one value per unit.
    """
    order = np.lexsort((rng.random(len(strata)), strata))
    return (np.argsort(order) % FOLDS)[units]
