"""Folds that keep dependent rows together."""

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from pacpair._apps.selection.defaults import FOLDS


def folds_by_unit(
    rng: np.random.Generator, units: Int[np.ndarray, " rows"], strata: Shaped[np.ndarray, " units"]
) -> Bool[np.ndarray, "folds rows"]:
    """The rows that each fold holds out. Units stay whole, and are dealt out in order of stratum.

    Args:
        units: each row's unit, numbered from 0.
        strata: one value per unit.
    """
    order = np.lexsort((rng.random(len(strata)), strata))
    return (np.argsort(order) % FOLDS)[units] == np.arange(FOLDS)[:, None]


def folds_by_count(
    rng: np.random.Generator, counts: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, "folds rows"]:
    """How much of each row's count a fold holds out: it is shared as its single votes would be."""
    pieces = np.ceil(counts).astype(np.int64)
    return counts * (rng.multinomial(pieces, np.full(FOLDS, 1 / FOLDS)).T / pieces)
