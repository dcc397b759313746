"""The rates of Part III of Kar's slides. They hide constants and logarithms, so none is a bound."""

import math
from typing import Literal, get_args

from pacpair._core.checks import require, require_non_negative, require_positive

Case = Literal["convex", "strongly convex", "realisable"]


def regret_rate(
    regret: float,
    items: int,
    slots: int,
    *,
    case: Case = "convex",
    best_loss: float = 0.0,
    epsilon: float = 1.0,
) -> float:
    """The all-pairs regret per item with s RS-x slots. Not a bound: it hides a factor.

    With R the regret on the buffer's losses after T items, such as `online.regret_bound` gives:

    - convex losses: R/T + 1/√s;
    - strongly convex ones: R/T + ε·(best_loss + R/T) + 1/(εs), for any ε > 0;
    - realisable ones, for which some model has no loss: R/T + √R/s.

    Args:
        best_loss: the mean all-pairs loss of the best model in hindsight.

    >>> regret_rate(25, 100, 16), regret_rate(25, 100, 20, case="realisable")
    (0.5, 0.5)
    """
    require(case in get_args(Case), f"case must be one of {get_args(Case)}; got {case!r}")
    require_positive("slots", slots)
    require_positive("epsilon", epsilon)
    require_non_negative("best_loss", best_loss)
    mean = _per_item(regret, items)
    if case == "strongly convex":
        return mean + epsilon * (best_loss + mean) + 1 / (epsilon * slots)
    return mean + (1 / math.sqrt(slots) if case == "convex" else math.sqrt(regret) / slots)


def excess_risk_rate(regret: float, items: int, *, strongly_convex: bool = False) -> float:
    """The iterates' mean risk less the best model's. Not a bound: it hides a factor.

    For an all-pairs regret of R after T items it is R/T + 1/√T, and for strongly convex losses
    R/T + √R/T.

    >>> excess_risk_rate(4, 16), excess_risk_rate(4, 16, strongly_convex=True)
    (0.5, 0.375)
    """
    mean = _per_item(regret, items)
    return mean + (math.sqrt(regret) / items if strongly_convex else 1 / math.sqrt(items))


def _per_item(regret: float, items: int) -> float:
    require_non_negative("regret", regret)
    require_positive("items", items)
    return regret / items
