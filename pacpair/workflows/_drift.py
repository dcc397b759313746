"""Whether a table's latest rows are harder than the whole, so that the whole says too little."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pacpair import theory
from pacpair._apps.tables import Mask, Numbers, has_pairs

_LATEST_SHARES = (0.25, 0.1)
_CLEAR = 2.8  # standard errors of the latest rows' error
_MATERIAL = 0.01  # a smaller rise is hardly drift, however many rows show it
_FEWEST_UNITS = 10  # for a standard error to go by


class Drift(NamedTuple):
    """The dated column, and the error on its latest rows and on all of them."""

    column: str
    latest: float
    whole: float


def find_drift(
    dates: Mapping[str, Numbers],
    values: Numbers,
    labels: np.ndarray | None,
    groups: np.ndarray | None,
    units: np.ndarray | None,
) -> Drift | None:
    """`values` are scores that rank `labels` or, if those are None, each row's loss or NaN."""

    def error(at: Mask) -> "theory.Estimate | None":
        at = at & ~np.isnan(values)
        y, own_groups, own_units = (v if v is None else v[at] for v in (labels, groups, units))
        if (at.sum() if own_units is None else len(np.unique(own_units))) < _FEWEST_UNITS:
            return None
        if y is None:
            return theory.normal_mean(values[at], own_units)
        is_useful = has_pairs(y, own_groups)
        return theory.normal_rate(values[at], y, own_groups, own_units) if is_useful else None

    for name, moments in dates.items():
        if (whole := error(~np.isnan(moments))) is None:
            continue
        for share in _LATEST_SHARES:
            late = error(moments >= np.nanquantile(moments, 1 - share, method="higher"))
            if late is None or late.mean - whole.mean <= _MATERIAL:
                continue
            if late.mean - whole.mean > _CLEAR * late.standard_error:
                return Drift(name, late.mean, whole.mean)
    return None
