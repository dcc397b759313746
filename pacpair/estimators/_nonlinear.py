"""The scorers with hidden layers: an MLP as given, the network for tables, and its blend.

The network for tables sees each feature as piecewise-linear `Ramps`. Once it is trained, those
are `folded` into plain ReLU layers, so that every fitted scorer is one `FeatureMap`.
"""

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import linalg
from scipy.special import expit, ndtr
from sklearn.exceptions import ConvergenceWarning

from pacpair._apps import defaults
from pacpair.estimators._feature_map import Biases, FeatureMap, Weights
from pacpair.estimators._linear import fit_linear
from pacpair.estimators._network import Network, Recipe, Stopped, random_network, typical_norm
from pacpair.estimators._scaling import Codes, Columns, Matrix, Rows, Scaling, as_dense, fit_scaling
from pacpair.estimators._tasks import Candidate, FeatureFit, ScorerInputs, Validation, best_scale

Sample = Float[np.ndarray, "rows features"]

_MOST_RAMPED = 256  # features; the saved first layer grows with their square
_MOST_BLENDED = 4096  # features; every step of a network updates the weights of them all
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
        values = as_dense(z)[:, self.features].astype(np.float32)
        return ((values - lows) / widths).clip(0, 1) - means


def fit_mlp(inputs: ScorerInputs, hidden: Sequence[int]) -> FeatureFit:
    """Exactly these layers, trained on all rows for as many epochs as validation found best."""
    (x, task), validation = inputs.whole, inputs.validation
    settings, rng = inputs.settings, inputs.rng
    scaling = fit_scaling(x, task.groups, robust=settings.robust)
    z = scaling(x)
    norm = typical_norm(z)

    def start() -> Network:
        network = random_network(rng, [z.shape[1], *hidden, 1], norm)
        network.weights[-1][:] = 0
        return network

    step_size = (defaults.MLP_STEP if hidden else defaults.LINEAR_STEP) / max(norm, 2)
    penalties = settings.penalties or defaults.MLP_PENALTIES
    if validation is None:
        candidates, epochs = [settings.unvalidated(penalties[0])], settings.epochs
    else:
        recipe = Recipe(z[inputs.sampled], inputs.task, settings, rng, start, step_size)
        fits = recipe.search(validation, penalties)
        _warn_unless_converged(fits[0])
        candidates, epochs = [fit.candidate for fit in fits], len(fits[0].history["risk"])
    recipe = Recipe(z, task, settings, rng, start, step_size)
    run = recipe.epochs(candidates[0], np.ones(x.shape[0], bool))
    network, history = deque(islice(run, epochs), maxlen=1).pop()
    network = jax.tree.map(np.float64, network)
    layers = FeatureMap(scaling, network.weights, network.biases)
    return FeatureFit(layers, history, candidates[0], candidates, network_share=float(bool(hidden)))


def fit_network(inputs: ScorerInputs) -> FeatureFit:
    """The mean of the folds' networks for tables."""
    x, task, validation, settings, *_ = inputs
    if validation is None:
        raise ValueError("a network is stopped by validation, and there are too few rows for that")
    scaling = fit_scaling(x, task.groups, robust=settings.robust)
    penalties = settings.penalties or [0.0]
    fits, ramps = _on_ramps(inputs, scaling, lambda recipe: recipe.search(validation, penalties))
    _warn_unless_converged(best := fits[0])
    layers = _averaged(best.networks, 1.0, ramps, scaling, np.zeros(x.shape[1]))
    return FeatureFit(layers, best.history, best.candidate, [fit.candidate for fit in fits], 1.0)


def fit_blend(inputs: ScorerInputs) -> FeatureFit:
    """The linear model, unless an even blend with the network for tables validates better.

    The network's share is then the chance that it is the better of the two, and at least half. It
    takes the linear model's nu and penalty only where those were given.
    """
    linear, (x, _, validation, settings, *_) = fit_linear(inputs), inputs
    if validation is None or x.shape[1] > _MOST_BLENDED:
        return linear
    nu, penalty, _, linear_scores = linear.chosen
    setting = Candidate(nu if settings.nus else np.inf, penalty if settings.penalties else 0.0)
    (network,), ramps = _on_ramps(
        inputs, linear.map.scaling, lambda recipe: [recipe.stopped(setting, validation)]
    )
    parts = np.stack([linear_scores, network.candidate.held_out])
    sizes = np.array([abs(validation.held.margins(part)).mean() or 1.0 for part in parts])
    if validation.score(1 / sizes @ parts) <= linear.chosen.score:
        return linear

    _warn_unless_converged(network)
    share = max(round(float(ndtr(validation.lead(parts[1], parts[0]))), 2), 0.5)
    factors = np.array([1 - share, share]) / sizes
    factors *= best_scale(validation.held, factors @ parts)
    line = factors[0] * linear.map.weights[0][:, 0]
    layers = _averaged(network.networks, factors[1], ramps, linear.map.scaling, line)
    chosen = validation.scored(setting if share == 1 else linear.chosen, factors @ parts)
    others = [candidate for candidate in linear.candidates if candidate[:2] != chosen[:2]]
    constant = factors[0] * linear.constant
    return FeatureFit(layers, network.history, chosen, [*others, chosen], share, constant)


def _on_ramps(
    inputs: ScorerInputs, scaling: Scaling, train: Callable[[Recipe], list[Stopped]]
) -> tuple[list[Stopped], Ramps | None]:
    """Train on a few ramps for each feature, and again on more for those that need them.

    `train` gives the best fit first. The finer ramps are kept if they validate better.
    """
    z, validation = scaling(inputs.x), inputs.validation
    assert validation is not None
    if z.shape[1] > _MOST_RAMPED:
        return train(_table_recipe(inputs, z, None)), None
    sample = sample_of(z, inputs.rng)
    coarse = Ramps.of(sample, np.full(z.shape[1], defaults.RAMPS[0]))
    tried = [(fits := train(_table_recipe(inputs, z, coarse)), coarse)]
    fine = Ramps.of(sample, ramps_needed(z, sample, validation, fits[0].candidate.held_out))
    if len(fine.features) > len(coarse.features):
        tried.append((train(_table_recipe(inputs, z, fine)), fine))
    return max(tried, key=lambda each: each[0][0].candidate.score)


def _table_recipe(inputs: ScorerInputs, z: Matrix, ramps: Ramps | None) -> Recipe:
    """A network with dropout, a linear skip and a group lasso, on ramps of the features."""
    x, task, _, settings, rng, *_ = inputs
    rows, features = z, np.arange(z.shape[1])
    if ramps is not None:
        # Inputs of zeros, so that a few ramps more or less do not compile again.
        padding = (0, -len(ramps.features) % 32)
        rows, features = np.pad(ramps(z), [(0, 0), padding]), np.pad(ramps.features, padding)
    norm, width = typical_norm(rows), rows.shape[1]

    def start() -> Network:
        net = random_network(rng, [width, *defaults.HIDDEN, 1], norm / defaults.INIT)
        weights, biases = net.weights, [b * defaults.INIT for b in net.biases]
        weights[-1][:] = 0
        return Network(weights, biases, np.zeros((width, 1)), defaults.DROPOUT)

    lasso = defaults.GROUP_LASSO / np.sqrt(x.shape[0])
    return Recipe(rows, task, settings, rng, start, defaults.STEP_SIZE, lasso, features)


def _averaged(
    networks: Sequence[Network], factor: float, ramps: Ramps | None, scaling: Scaling, line: Columns
) -> FeatureMap:
    """factor·(the networks' mean) + line·z, as one network."""
    scaled = [net.times(factor / len(networks)) for net in networks]
    return FeatureMap(scaling, *folded(scaled, ramps, line))


def _warn_unless_converged(fit: Stopped) -> None:
    if not fit.has_converged:
        warnings.warn(
            "the model was still improving on held-out rows at its last epoch; raise epochs",
            ConvergenceWarning,
            stacklevel=5,
        )


def sample_of(z: Matrix, rng: np.random.Generator) -> Sample:
    """The rows that place the knots."""
    return as_dense(z[rng.permutation(z.shape[0])[:_SAMPLED_ROWS]])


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
        column = as_dense(z[:, [feature]])[:, 0]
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
