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
    """All that a fitted estimator needs to turn raw features into its outputs.

    Attributes:
        skip: a linear map of the scaled features, which is added to the last layer.
        unit_length: whether each row of outputs is then divided by its length, unless that is 0.
    """

    scaling: Scaling
    weights: Weights
    biases: Biases
    skip: Float[np.ndarray, "features outputs"] | None = None
    unit_length: bool = False

    def __call__(self, x: Matrix) -> Outputs:
        return np.vstack([*map(self.of_scaled, self.scaling.blocks(x))])

    def of_scaled(self, z: Matrix) -> Outputs:
        outputs = forward(z, self.weights, self.biases)
        if self.skip is not None:
            outputs = outputs + z @ self.skip
        if self.unit_length:
            lengths = np.linalg.norm(outputs, axis=1, keepdims=True)
            outputs = outputs / np.where(lengths > 0, lengths, 1)
        return outputs
