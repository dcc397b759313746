"""The choice among candidates, which leaves the textbook's only on clear evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pacpair._apps.selection import defaults

Setting = float | Sequence[float] | str
Merits = Float[np.ndarray, " cases"]  # a candidate's score on each held-out case; higher is better


class Evidence(NamedTuple):
    """The held-out cases, such as pairs, on which candidates are compared.

    Attributes:
        weights: they sum to 1.
        units: the two independent units that a case depends on, such as its rows; or one, twice.
    """

    weights: Float[np.ndarray, " cases"]
    units: Int[np.ndarray, "2 cases"]

    def standard_error(self, merits: Merits) -> float:
        """Of the weighted mean: √(Σ over units of (the sum of its cases' deviations)²)."""
        deviations = self.weights * (merits - self.weights @ merits)
        first, second = self.units
        sums = np.bincount(self.units.ravel(), np.r_[deviations, deviations * (first != second)])
        return float(np.linalg.norm(sums))


def select(
    evidence: Evidence,
    merits: Sequence[Merits] | Float[np.ndarray, "candidates cases"],
    plain: int = 1,
    lead: float = defaults.CLEAR_LEAD,
) -> int:
    """The best of the first `plain` candidates, unless another is `lead` standard errors ahead.

    The error is that of the two's difference on the same cases. Ties go to the earlier.
    """
    means = np.array([evidence.weights @ each for each in merits])
    incumbent = int(means[:plain].argmax())
    for rival in np.argsort(-means, kind="stable")[: np.sum(means > means[incumbent])]:
        noise = evidence.standard_error(merits[rival] - merits[incumbent])
        if means[rival] - means[incumbent] > lead * noise:
            return int(rival)
    return incumbent


def read_setting(name: str, value: Setting) -> tuple[float, ...] | None:
    """The candidates that a number or a list names; None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    values = np.ravel(value)
    if values.dtype.kind not in "iuf" or not len(values):
        raise ValueError(f"{name} must be 'auto', a number or a list of numbers; got {value!r}")
    return tuple(values.astype(float).tolist())
