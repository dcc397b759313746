"""How much held-out data a certificate needs, for its bound to come near its estimate."""

import bisect
import math
from typing import Any

import numpy as np

from pacpair._core.checks import require
from pacpair._core.labels import read_grades
from pacpair.theory._betting import mean_bound
from pacpair.theory._binomial import clopper_pearson
from pacpair.theory._certificate import require_delta
from pacpair.theory._designs import Values, read_labels
from pacpair.theory._held_out import certify_ranking
from pacpair.theory._rankings import group_rates

_MOST_DRAWN = 2**16  # items or groups; beyond that, the slack is taken to fall as 1/√n
_ROUNDS, _SAMPLES = 5, 6
_SEED = 0


def comparisons_needed(slack: float, *, error: float = 0.5, delta: float = 0.05) -> int:
    """How many independent comparisons put the bound within `slack` of a measured `error`.

    >>> comparisons_needed(0.02, error=0.1)
    742
    """
    _require_slack(slack, delta)
    require(0 <= error <= 1, "error must lie in [0, 1]", error)

    def is_enough(count: int) -> bool:
        return clopper_pearson(error * count, count, delta) - error <= slack

    hoeffding = math.ceil(-math.log(delta) / (2 * slack**2))
    return 1 + bisect.bisect(range(1, 2 * hoeffding), False, key=is_enough)


def items_needed(
    slack: float, scores: Values, labels: Values, *, groups: Any = None, delta: float = 0.05
) -> int:
    """About how many held-out items put `certify_ranking`'s bound within `slack` of its estimate.

    That depends on how the errors are spread over the items, so it resamples a pilot: `scores` and
    `labels` from validation, or made up. With `groups`, it counts the items of whole groups. It is
    a forecast of the mean slack, not a guarantee. Do not certify on the pilot as well.

    >>> scores = np.arange(40.0)
    >>> 150 < items_needed(0.03, scores, scores >= 20) < 300
    True
    """
    _require_slack(slack, delta)
    read = read_labels(labels, np.size(scores), groups)
    ranks, rng = read_grades(scores, len(read.grades), "scores"), np.random.default_rng(_SEED)
    grades = read.grades.astype(bool) if read.has_two_classes else read.grades
    rates = None if read.groups is None else group_rates(ranks, read.grades, read.groups)
    rates = None if rates is None else rates[~np.isnan(rates)]
    units = len(ranks) if rates is None else len(rates)

    def slack_of(size: int) -> float:
        drawn = rng.integers(units, size=size)
        if rates is not None:
            return mean_bound(rates[drawn], delta) - rates[drawn].mean()
        if len(np.unique(grades[drawn])) < 2:
            return 1.0
        found = certify_ranking(ranks[drawn], grades[drawn], delta=delta)
        return found.bound - found.estimate

    # The slack falls as n^-p, with p from 1/2 to 1. These steps converge for any such p.
    size = float(units)
    for _ in range(_ROUNDS):
        drawn = min(max(round(size), 2), _MOST_DRAWN)
        ratio = float(np.mean([slack_of(drawn) for _ in range(_SAMPLES)])) / slack
        if drawn == _MOST_DRAWN and ratio > 1:
            size = drawn * ratio**2
            break
        size = drawn * ratio**1.5
    return max(math.ceil(size * len(ranks) / units), 2)


def _require_slack(slack: float, delta: float) -> None:
    require_delta(delta)
    require(1e-6 <= slack < 1, "slack is a share, such as 0.02, from 1e-06 to below 1", slack)
