"""Users' items, checked before JAX narrows them to 32 bits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from pacpair._core.arrays import is_on_host, length, on_device
from pacpair._core.checks import as_array, is_traced, require, require_finite
from pacpair._core.host import HostArray
from pacpair._core.types import Flag
from pacpair.pairs._datasets import Dataset, require_rows

_CHECKED_VALUES = 2**22  # of a NumPy array on the host, at a time


def read_arrays(name: str, tree: PyTree) -> PyTree:
    """Numeric arrays in JAX's precision. A list is an array, not a pytree."""
    tree = jax.tree.map(as_array, tree, is_leaf=lambda node: isinstance(node, list))
    for leaf in jax.tree.leaves(tree):
        if not (jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == bool):
            raise ValueError(f"{name} must be dense arrays of numbers; got dtype {leaf.dtype}")
    return jax.tree.map(lambda leaf: _narrow(name, leaf), tree)


def read_rows(name: str, tree: PyTree) -> tuple[PyTree, Flag]:
    """A pytree of finite arrays of one length, on the device unless they are `on_host`."""
    tree = read_arrays(name, tree)
    leaves = jax.tree.leaves(tree, is_leaf=is_on_host)
    shapes = [(len(leaf),) if is_on_host(leaf) else leaf.shape for leaf in leaves]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(f"{name} must be arrays with the same number of rows; got {shapes}")
    if length(tree) == 0:
        raise ValueError(f"there are no pairs: {name} has no rows")
    is_valid = require_finite(name, tree)
    return jax.tree.map(on_device, tree), is_valid


def on_host(array: Any) -> HostArray:
    """Items that stay where they are, to give to a source in place of an array.

    Only the rows of a batch are copied to the device, in their own type: a model of uint8 images
    converts them itself. The data is not copied, so do not change it during a run. Each fetch is
    a call into Python, so use large batches. A checkpoint or a sweep's directory reads all the rows
    once, to hash them. If this is called under `jit`, the data is not freed until
    `jax.clear_caches()`, and each call may compile again.

    Args:
        array: anything with a length whose `array[i]` is item i: a NumPy array or memmap, an HDF5
            dataset, a Hugging Face or PyTorch dataset, or a list. An item is an array, or a dict
            or tuple of arrays, with the same shapes in every row. A NumPy array is checked at
            once, and the rows of anything else as they are read.

    >>> from pacpair import pairs
    >>> images = np.zeros((6, 3, 32, 32), np.uint8)
    >>> pairs.same_class(on_host(images), [0, 0, 1, 1, 2, 2]).size
    30
    """
    if isinstance(array, HostArray):
        return array
    if hasattr(array, "__array__") and (hasattr(array, "iloc") or hasattr(array, "columns")):
        array = np.asarray(array)  # a frame's [0] would be a column, and a series's a label
    require_rows(array)
    if not isinstance(array, np.ndarray):
        array = Dataset(array)
    elif not np.can_cast(array.dtype, np.int32):  # these need no check, so are not read
        rows = max(_CHECKED_VALUES // max(array[:1].size, 1), 1)
        for start in range(0, len(array), rows):
            name = f"items from row {start}" if start else "items"
            require_finite(name, read_arrays(name, array[start : start + rows]))
    # A function that is being traced will have returned by the time that its program runs.
    return HostArray(array, len(array), is_pinned=is_traced(jax.device_put(0)))


def _narrow(name: str, values: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    with np.errstate(over="ignore"):  # the check for finite values reports it
        narrowed = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
    if not is_traced(values) and np.issubdtype(values.dtype, np.integer):
        require(narrowed == values, f"integer {name} must fit {narrowed.dtype}", values)
    return narrowed
