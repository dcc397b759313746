"""Comparisons that the user lists."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PyTree, Real

from pacpair._core.arrays import length, on_device
from pacpair._core.checks import as_array, namespace, require
from pacpair._core.labels import read_targets, read_weights
from pacpair._core.settings import as_float
from pacpair._core.types import Flag
from pacpair.pairs._inputs import read_rows
from pacpair.pairs._source import Example, Listed


def listed(
    items: PyTree,
    indices: Int[ArrayLike, "pairs 2"] | Int[ArrayLike, "pairs 3"],
    targets: Real[ArrayLike, " pairs"] | None = None,
    *,
    weights: Real[ArrayLike, " pairs"] | None = None,
    covariates: PyTree = None,
) -> Listed:
    """Comparisons given one by one. Every argument may be traced.

    Args:
        items: one row per item: features, or `np.arange(n)` for `Ratings`.
        indices: rows (i, j), or triplets (anchor, similar, dissimilar).
        targets: the probability that i wins: 1, 0, 0.5 for a tie, or any value between.
            Labels -1 and +1 work too. By default i always wins.
        weights: the prior, up to a factor. A weight of 2 is a pair listed twice; 0 is padding.
        covariates: arrays with one row per pair, such as home advantage.

    >>> listed(np.eye(3), [(0, 1), (2, 1)], [1, 0.5], weights=[3, 1]).prior.tolist()
    [0.75, 0.25]
    """
    items, is_valid = read_rows("items", items)
    rows = as_array(indices)
    if rows.size == 0:
        raise ValueError("there are no pairs: indices is empty")
    if rows.ndim != 2 or rows.shape[1] not in (2, 3):
        raise ValueError(f"indices must have shape (pairs, 2) or (pairs, 3); got {rows.shape}")
    count = len(rows)
    prior, has_weights = read_weights(weights, count, "pair")
    columns, has_indices = _read_indices(rows, length(items), as_array(prior) == 0)
    targets, has_targets = read_targets(np.ones(count) if targets is None else targets, count)
    is_valid &= has_weights & has_indices & has_targets
    if covariates is not None:
        covariates, has_covariates = read_rows("covariates", covariates)
        is_valid &= has_covariates
        if length(covariates) != count:
            raise ValueError(f"covariates has {length(covariates)} rows for {count} pairs")
    return Listed(
        items=items,
        indices=Example(columns, on_device(as_float(targets)), covariates),
        prior=on_device(as_float(prior)),
        is_valid=on_device(as_array(is_valid)),
    )


def _read_indices(
    indices: Any, item_count: int, is_padding: Any
) -> tuple[tuple[Int[Array, " pairs"], ...], Flag]:
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(f"indices must be integers; got dtype {indices.dtype}")
    is_valid = require(
        (indices >= 0) & (indices < item_count),
        f"an index is out of range for {item_count} items",
        indices,
    )
    is_valid &= require(
        (indices[:, 0] != indices[:, 1]) | is_padding, "a pair compares an item with itself"
    )
    first, second, *third = indices.clip(0, item_count - 1).astype(np.int32).T
    # Padding may pair an item with itself, where a distance has no gradient.
    second = namespace(indices).where(first == second, (first + 1) % item_count, second)
    return tuple(map(on_device, (first, second, *third))), is_valid
