"""Models: each embeds one item when called, and a margin compares the embeddings.

Any Equinox module that maps an item to one number is a scorer, with margin f(x_i) - f(x_j).
A module with a method `compare(a, b)` defines its own margin from two embeddings.
"""

from pacpair.models._margin import WithCovariates, margin
from pacpair.models._scorers import Linear, Ratings, mlp
from pacpair.models._similarities import Bilinear, KernelSum, Metric, mahalanobis

__all__ = [
    "Bilinear",
    "KernelSum",
    "Linear",
    "Metric",
    "Ratings",
    "WithCovariates",
    "mahalanobis",
    "margin",
    "mlp",
]
