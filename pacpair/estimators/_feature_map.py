"""A trained network in NumPy. Saved models run it, so it imports neither JAX nor scikit-learn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pacpair.estimators._scaling import Matrix, Scaling

Outputs = Float[np.ndarray, "rows outputs"]
Weights = Sequence[Float[np.ndarray, "inputs outputs"]]
Biases = Sequence[Float[np.ndarray, " outputs"]]


def forward(z: Matrix, weights: Weights, biases: Biases) -> Outputs:
    """h = z·W₀, and then h ← max(h + b, 0)·W for each later layer."""
    signal = z @ weights[0]
    for layer, bias in zip(weights[1:], biases, strict=True):
        signal = np.maximum(signal + bias, 0) @ layer
    return signal


class FeatureMap(NamedTuple):
    """All that a fitted estimator needs to turn raw features into its outputs."""

    scaling: Scaling
    weights: Weights
    biases: Biases

    def __call__(self, x: Matrix) -> Outputs:
        return np.vstack([forward(z, self.weights, self.biases) for z in self.scaling.blocks(x)])
