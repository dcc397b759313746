"""Two labels that follow one feature more finely than a few ramps can, beside five plain ones."""

import numpy as np
from scipy.special import expit

from experiments.known_truth.families import Draw, Rng


def cycles(rng: Rng, count: int) -> Draw:
    """Seven of them."""
    phases = rng.random(count)
    return _beside_others(rng, phases, 2.5 * np.sin(2 * np.pi * 7 * phases))


def codes(rng: Rng, count: int) -> Draw:
    """30 integers, each with an effect of its own."""
    effects, drawn = 2 * rng.normal(size=30), rng.integers(30, size=count)
    return _beside_others(rng, drawn, effects[drawn])


def _beside_others(rng: Rng, feature: np.ndarray, effect: np.ndarray) -> Draw:
    others = rng.normal(size=(len(feature), 5))
    y = rng.random(len(feature)) < expit(effect + others[:, 0] / 2)
    return np.column_stack([feature, others]), 1 * y
