"""Features as piecewise-linear ramps, and networks on them folded into plain ReLU layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg, sparse
from scipy.special import expit

from pacpair._apps.selection import defaults
from pacpair.estimators._feature_map import Biases, Weights
from pacpair.estimators._network import Network
from pacpair.estimators._scaling import Codes, Columns, Matrix, Rows
from pacpair.estimators._tasks import best_scale
from pacpair.estimators._validation import Validation

Sample = Float[np.ndarray, "rows features"]

_SAMPLED_ROWS = 2**15
_MOST_ADDED = 512  # ramps, which are held for every row


class Ramps(NamedTuple):
    """Ramp k rises by 1 as feature `features[k]` goes from `lows[k]` to `highs[k]`."""

    features: Int[np.ndarray, " ramps"]
    lows: Float[np.ndarray, " ramps"]
    highs: Float[np.ndarray, " ramps"]
    means: Float[np.ndarray, " ramps"]

    @classmethod
    def of(cls, sample: Sample, counts: Int[np.ndarray, " features"]) -> "Ramps":
        """Up to so many for each feature, between its knots."""
        found = [
            (feature, *ends)
            for feature, (column, count) in enumerate(zip(sample.T, counts, strict=True))
            for ends in pairwise(_knots(column, count))
        ]
        features, lows, highs = np.array(found or [(0, 0, 1)], float).T
        uncentred = cls(features.astype(int), lows, highs, np.zeros(len(lows)))
        return uncentred._replace(means=uncentred(sample).mean(axis=0, dtype=float))

    def __call__(self, z: Matrix) -> Float[np.ndarray, "rows ramps"]:
        lows, widths, means = np.array([self.lows, self.highs - self.lows, self.means], np.float32)
        values = _dense(z)[:, self.features].astype(np.float32)
        return ((values - lows) / widths).clip(0, 1) - means


def sample_of(z: Matrix, rng: np.random.Generator) -> Sample:
    """The rows that place the knots."""
    return _dense(z[rng.permutation(z.shape[0])[:_SAMPLED_ROWS]])


def ramps_needed(
    z: Matrix, sample: Sample, validation: Validation, held_out: Rows
) -> Int[np.ndarray, " features"]:
    """For each feature, the number of ramps that best explains what these scores still get wrong.

    Each row has a slope g and a curvature h of the pairs' log-likelihood in its score. A Newton
    step d = Σg/Σh within each bin of the feature, from the other folds, gains g·d - h·d²/2.
    """
    held = validation.held
    chances = expit(best_scale(held, held_out) * held.margins(held_out))
    ends, weights = np.append(held.first, held.second), np.outer([1, -1], held.weights)
    slopes = np.bincount(ends, (weights * (held.targets - chances)).ravel(), len(held_out))
    curvatures = np.bincount(ends, (abs(weights) * chances * (1 - chances)).ravel(), len(held_out))
    folds, ridge = validation.folds.argmax(axis=0), defaults.BIN_PRIOR * curvatures.mean() or 1.0

    def gain(bins: Codes) -> float:
        """0 unless it is clear."""
        cells = bins * len(validation.folds) + folds
        g, h = (
            np.bincount(bins, v)[bins] - np.bincount(cells, v)[cells] for v in (slopes, curvatures)
        )
        steps = g / (h + ridge)
        gains = slopes * steps - curvatures * steps**2 / 2
        return gains.sum() if gains.sum() > defaults.RAMP_LEAD * np.linalg.norm(gains) else 0.0

    def gains_of(feature: int) -> list[float]:
        column = _dense(z[:, [feature]])[:, 0]
        return [
            gain(np.searchsorted(_knots(sample[:, feature], k), column)) for k in defaults.RAMPS
        ]

    gains = np.array([*map(gains_of, range(z.shape[1]))])
    counts, order = np.take(defaults.RAMPS, gains.argmax(axis=1)), np.argsort(-gains.max(axis=1))
    counts[order[np.cumsum(counts[order] - defaults.RAMPS[0]) > _MOST_ADDED]] = defaults.RAMPS[0]
    return counts


def folded(
    networks: Sequence[Network], ramps: Ramps | None, line: Columns
) -> tuple[Weights, Biases]:
    """The layers of one ReLU network of z: the sum of `networks`, plus line·z, plus a constant.

    The networks stand side by side. A linear term s passes a layer as max(s, 0) - max(-s, 0).
    """
    signs = np.array([[1.0, -1.0]])
    first = np.hstack(
        [*(net.weights[0] for net in networks), sum(n.skip for n in networks) * signs]
    )
    weights = [first]
    for layers in list(zip(*(net.weights for net in networks), strict=True))[1:-1]:
        weights.append(np.asarray(linalg.block_diag(*layers, signs.T @ signs)))
    weights.append(np.vstack([*(net.weights[-1] for net in networks), signs.T]))
    biases = [np.hstack([*each, 0, 0]) for each in zip(*(n.biases for n in networks), strict=True)]
    if ramps is None:
        first[:, -2:] += line[:, None] * signs
        return weights, biases

    # A ramp is (max(z - low, 0) - max(z - high, 0)) / (high - low), and neighbours share a knot.
    ends = np.stack([np.tile(ramps.features, 2), np.r_[ramps.lows, ramps.highs]], axis=1)
    knots, places = np.unique(ends, axis=0, return_inverse=True)
    hinges = np.eye(len(line))[:, knots[:, 0].astype(int)]
    first = first[: len(ramps.features)]
    slopes = first / (ramps.highs - ramps.lows)[:, None]
    second = np.zeros((len(knots) + 2, first.shape[1]))
    np.add.at(second, places.ravel(), np.vstack([slopes, -slopes]))
    second[-2:, -2:] = signs.T @ signs
    biases[0] -= ramps.means @ first
    return (
        [np.hstack([hinges, line[:, None] * signs]), second, *weights[1:]],
        [np.r_[-knots[:, 1], 0, 0], *biases],
    )


def _knots(column: Rows, count: int) -> Float[np.ndarray, " knots"]:
    """At the quantiles. A frequent value, such as 0, counts as one share."""
    values, sizes = np.unique(column, return_counts=True)
    shares = np.minimum(sizes, max((len(column) - sizes.max()) / count, 1))
    levels = np.linspace(0, 1, count + 1).clip(defaults.EDGE, 1 - defaults.EDGE)
    return np.unique(np.quantile(values, levels, weights=shares, method="inverted_cdf"))


def _dense(z: Matrix) -> Float[np.ndarray, "rows features"]:
    return z.toarray() if sparse.issparse(z) else z
