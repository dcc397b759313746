"""A chunk of a stream, checked and cut into blocks of one shape."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from pacpair._core.checks import as_array, is_traced, require, require_finite, require_shape
from pacpair._core.settings import as_float
from pacpair._core.types import Flag
from pacpair.online._buffers import Slots
from pacpair.pairs._inputs import read_arrays

_BLOCK_ROWS = 2**12
_BLOCK_VALUES = 2**17


def read_chunk(items: PyTree, labels: Any, slots: Slots) -> tuple[PyTree, Any, Flag]:
    """Finite items and labels, in the shapes and types that `slots` holds."""
    items, labels = read_arrays("items", items), as_array(labels)
    if jax.tree.structure(items) != (expected := jax.tree.structure(slots.items)):
        raise ValueError(f"items must form {expected}; got {jax.tree.structure(items)}")
    for leaf, stored in zip(jax.tree.leaves(items), jax.tree.leaves(slots.items), strict=True):
        if leaf.shape == labels.shape == (0,):  # an empty list has no width to check
            continue
        if leaf.ndim != stored.ndim or leaf.shape[1:] != stored.shape[1:]:
            raise ValueError(
                f"items must be rows of shape {stored.shape[1:]}; got an array of {leaf.shape}"
            )
        if not jnp.can_cast(leaf.dtype, stored.dtype, "same_kind"):
            raise ValueError(f"the stream began with {stored.dtype} items; got {leaf.dtype}")
        require_shape("labels", labels, len(leaf), "item")
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"labels must be numbers; got dtype {labels.dtype}")
    items = jax.tree.map(
        lambda leaf, stored: leaf.astype(stored.dtype, copy=False), items, slots.items
    )
    with np.errstate(over="ignore"):  # the check for finite values reports it
        float_labels = as_float(labels)
    is_valid = require_finite("items", items) & require_finite("labels", float_labels)
    if labels.dtype.kind in "iu" and not is_traced(labels):
        require(
            float_labels == labels, f"integer labels must be exact in {float_labels.dtype}", labels
        )
    return items, float_labels, is_valid


def blocks(items: PyTree, labels: Float[Array, " items"]) -> Iterator[tuple[PyTree, Any, Any]]:
    """On the host: (items, labels, rows in use), padded so that all chunks share a compilation."""
    width = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(items))
    size = min(max(_BLOCK_VALUES // width, 1), _BLOCK_ROWS)

    def cut(leaf: np.ndarray, start: int) -> np.ndarray:
        part = leaf[start : start + size]
        if len(part) == size:
            return part
        return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])

    for start in range(0, len(labels), size):
        block = jax.tree.map(lambda leaf, start=start: cut(leaf, start), (items, labels))
        yield *block, np.int32(min(size, len(labels) - start))
