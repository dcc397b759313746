"""Margin losses φ(m). On a pair with target t the loss is t·φ(m) + (1 - t)·φ(-m).

`LabelGap` and `TwoThresholds` apply such a φ to more than the model's margin. A `BatchLoss`
compares each anchor with a whole batch.
"""

from pacpair import _migrations
from pacpair.losses._batch import BatchLoss, InfoNCE, MultiSimilarity, SupCon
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
    "BatchLoss",
    "Constants",
    "InfoNCE",
    "LabelGap",
    "MarginLoss",
    "MultiSimilarity",
    "SupCon",
    "TwoThresholds",
    "exponential",
    "hinge",
    "logistic",
    "sigmoid",
    "squared",
    "squared_hinge",
]

__getattr__ = _migrations.moved_from(__name__)
