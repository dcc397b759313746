"""Margin losses φ(m). On a pair with target t the loss is t·φ(m) + (1 - t)·φ(-m).

`LabelGap` and `TwoThresholds` apply such a φ to more than the model's margin.
"""

from pacpair import _migrations
from pacpair.losses._margin import (
    Constants,
    LabelGap,
    MarginLoss,
    TwoThresholds,
    exponential,
    hinge,
    logistic,
    sigmoid,
    squared,
    squared_hinge,
)

__all__ = [
    "Constants",
    "LabelGap",
    "MarginLoss",
    "TwoThresholds",
    "exponential",
    "hinge",
    "logistic",
    "sigmoid",
    "squared",
    "squared_hinge",
]

__getattr__ = _migrations.moved_from(__name__)
