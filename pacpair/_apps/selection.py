"""How settings are chosen: folds, and one `select` that leaves the textbook's on clear evidence.

The tuned constants are in `defaults`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from pacpair._apps import defaults
from pacpair._core.checks import require_non_negative, require_positive

Setting = float | Sequence[float] | str
Choices = tuple[float, ...] | None  # None stands for "auto"
Merits = Float[np.ndarray, " cases"]  # a candidate's score on each held-out case; higher is better


class HeldOutCases(NamedTuple):
    """The held-out cases, such as pairs, on which candidates are compared.

    Attributes:
        weights: they sum to 1.
        units: the two independent units that a case depends on, such as its rows; or one, twice.
        copies: how many independent cases each one stands for, as a merged row of votes does.
    """

    weights: Float[np.ndarray, " cases"]
    units: Int[np.ndarray, "2 cases"]
    copies: Float[np.ndarray, " cases"] | float = 1.0

    def standard_error(self, merits: Merits) -> float:
        """Of the weighted mean: √(Σ over units of (the sum of its cases' deviations)²)."""
        deviations = self.weights * (merits - self.weights @ merits) / np.sqrt(self.copies)
        first, second = self.units
        sums = np.bincount(self.units.ravel(), np.r_[deviations, deviations * (first != second)])
        return float(np.linalg.norm(sums))


def select(
    cases: HeldOutCases,
    merits: Sequence[Merits] | Float[np.ndarray, "candidates cases"],
    plain: int = 1,
    lead: float = defaults.CLEAR_LEAD,
) -> int:
    """The best of the first `plain` candidates, unless another is `lead` standard errors ahead.

    The error is that of the two's difference on the same cases. Ties go to the earlier.
    """
    means = np.array([cases.weights @ each for each in merits])
    incumbent = int(means[:plain].argmax())
    for rival in np.argsort(-means, kind="stable")[: np.sum(means > means[incumbent])]:
        noise = cases.standard_error(merits[rival] - merits[incumbent])
        if means[rival] - means[incumbent] > lead * noise:
            return int(rival)
    return incumbent


def folds_by_unit(
    rng: np.random.Generator, units: Int[np.ndarray, " rows"], strata: Shaped[np.ndarray, " units"]
) -> Bool[np.ndarray, "folds rows"]:
    """The rows that each fold holds out. Units stay whole, and are dealt out in order of stratum.

    Args:
        units: each row's unit, numbered from 0.
        strata: one value per unit.
    """
    order = np.lexsort((rng.random(len(strata)), strata))
    return (np.argsort(order) % defaults.FOLDS)[units] == np.arange(defaults.FOLDS)[:, None]


def folds_by_count(
    rng: np.random.Generator, counts: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, "folds rows"]:
    """How much of each row's count a fold holds out: it is shared as its single votes would be."""
    pieces = np.ceil(counts).astype(np.int64)
    return counts * (
        rng.multinomial(pieces, np.full(defaults.FOLDS, 1 / defaults.FOLDS)).T / pieces
    )


def read_settings(nu: Setting, penalty: Setting) -> tuple[Choices, Choices]:
    """The nus and the penalties to choose among, each from "auto", a number or a list."""
    nus, penalties = _read_choices("nu", nu), _read_choices("penalty", penalty)
    for value in nus or ():
        require_positive("nu", value)
    for value in penalties or ():
        require_non_negative("penalty", value)
    return nus, penalties


def _read_choices(name: str, value: Setting) -> Choices:
    if isinstance(value, str) and value == "auto":
        return None
    values = np.ravel(value)
    if values.dtype.kind not in "iuf" or not len(values):
        raise ValueError(f"{name} must be 'auto', a number or a list of numbers; got {value!r}")
    return tuple(values.astype(float).tolist())
