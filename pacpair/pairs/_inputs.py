"""Users' items, checked before JAX narrows them to 32 bits."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree, Shaped

from pacpair._core.arrays import HostArray, is_on_host, length, on_device
from pacpair._core.checks import as_array, is_traced, require, require_finite
from pacpair._core.types import Flag

_CHECKED_VALUES = 2**22  # of an array on the host, at a time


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


def on_host(array: Shaped[np.ndarray, "items ..."]) -> HostArray:
    """Items that stay in a NumPy array or memmap, to give to a source in place of the array.

    Only the rows of a batch are copied to the device, in the array's own type: a model of uint8
    images converts them itself. The array is not copied, so do not change it during a run.

    >>> from pacpair import pairs
    >>> images = np.zeros((6, 3, 32, 32), np.uint8)
    >>> pairs.same_class(on_host(images), [0, 0, 1, 1, 2, 2]).size
    30
    """
    if not isinstance(array, np.ndarray) or array.ndim == 0:
        found = type(array).__name__
        raise TypeError(f"on_host takes a NumPy array or memmap with a row per item; got {found}")
    if not np.can_cast(array.dtype, np.int32):  # these need no check, so are not read
        rows = max(_CHECKED_VALUES // max(array[:1].size, 1), 1)
        for start in range(0, len(array), rows):
            name = f"items from row {start}" if start else "items"
            require_finite(name, read_arrays(name, array[start : start + rows]))
    return HostArray(array, len(array))


def _narrow(name: str, values: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    with np.errstate(over="ignore"):  # the check for finite values reports it
        narrowed = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
    if not is_traced(values) and np.issubdtype(values.dtype, np.integer):
        require(narrowed == values, f"integer {name} must fit {narrowed.dtype}", values)
    return narrowed
