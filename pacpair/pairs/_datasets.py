"""Anything that has a length and can be indexed, read as if it were a NumPy array."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import KeyPath, keystr
from jaxtyping import Int, PyTree


def require_rows(array: Any) -> None:
    found = type(array).__name__
    if isinstance(array, jax.Array):
        raise TypeError("a JAX array is on the device already; leave out on_host")
    if isinstance(array, Mapping):
        raise TypeError(
            f"on_host takes rows, but this {found} is indexed by name; choose one of its entries, "
            "or give a dict with on_host(entry) for each"
        )
    try:
        count, _ = len(array), array.__getitem__
    except (TypeError, AttributeError) as error:
        message = f"on_host takes what has a length and can be indexed by row; got {found}"
        raise TypeError(message) from error
    if count == 0:
        raise ValueError("there are no pairs: items has no rows")


class Dataset:
    """Anything with rows, indexed as a NumPy array is. Its first row sets the shapes and types."""

    def __init__(self, data: Any) -> None:
        self._data, self._count = data, len(data)
        row = _as_arrays(data[0])
        if not jax.tree.leaves(row):
            raise ValueError("items must hold arrays, but row 0 is empty")
        self._empty = jax.tree.map(lambda leaf: np.empty((0, *leaf.shape), leaf.dtype), row)
        for path, leaf in jax.tree.leaves_with_path(row):
            if not (jnp.issubdtype(leaf.dtype, np.number) or leaf.dtype == bool):
                raise ValueError(
                    f"items{keystr(path)} must be numbers; got dtype {leaf.dtype}. "
                    "Encode it or leave it out, as with a Hugging Face dataset's `select_columns`"
                )
            _require_usable(path, leaf[None], np.zeros(1, int))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: slice | Int[np.ndarray, "*rows"]) -> PyTree:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        # Each is read once and in order, as HDF5 requires and disks prefer.
        distinct, places = np.unique(rows, return_inverse=True)
        found = self._read(distinct) if len(distinct) else self._empty
        for path, leaf in jax.tree.leaves_with_path(found):
            _require_usable(path, leaf, distinct)
        return jax.tree.map(lambda leaf: leaf[places.reshape(np.shape(rows))], found)

    def _read(self, rows: Int[np.ndarray, " distinct"]) -> PyTree:
        data, numbers = self._data, rows.tolist()
        if hasattr(data, "__array__") and hasattr(data, "dtype"):
            is_range = numbers[-1] - numbers[0] == len(numbers) - 1
            found = np.asarray(data[numbers[0] : numbers[-1] + 1] if is_range else data[numbers])
            if found.dtype != object:
                return found
        # Hugging Face and PyTorch give `__getitems__` to datasets that read many rows at once.
        many = getattr(data, "__getitems__", None)
        each = many(numbers) if many else [data[number] for number in numbers]
        conformed = (self._like_the_first(*row) for row in zip(numbers, each, strict=True))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *conformed)

    def _like_the_first(self, number: int, row: object) -> PyTree:
        def convert(first: np.ndarray, leaf: np.ndarray) -> np.ndarray:
            if leaf.shape != first.shape[1:]:
                raise ValueError(f"it has shape {leaf.shape}, not {first.shape[1:]}")
            if first.dtype.kind in "biu" and not np.can_cast(leaf.dtype, first.dtype):
                raise ValueError(f"it has dtype {leaf.dtype}, not {first.dtype}")
            return leaf.astype(first.dtype, copy=False)

        try:
            return jax.tree.map(convert, self._empty, _as_arrays(row))
        except ValueError as error:
            raise ValueError(
                f"row {number} of the items is unlike row 0: {error}. Give every row the same "
                "shapes and types, with padding if need be"
            ) from error


def _as_arrays(row: object) -> PyTree:
    def convert(leaf: object) -> np.ndarray:
        if isinstance(leaf, jax.Array):  # making one within a callback can deadlock
            raise TypeError("the rows of on_host must not be JAX arrays; use NumPy's")
        return np.asarray(leaf)

    row = dict(row) if isinstance(row, Mapping) else row
    return jax.tree.map(convert, row, is_leaf=lambda node: node is None or isinstance(node, list))


def _require_usable(path: KeyPath, values: np.ndarray, rows: Int[np.ndarray, " rows"]) -> None:
    with np.errstate(over="ignore"):
        narrowed = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
    is_usable = narrowed == values if values.dtype.kind in "biu" else np.isfinite(narrowed)
    if not is_usable.all():
        place = tuple(np.argwhere(~is_usable)[0])
        raise ValueError(
            f"items{keystr(path)} must be finite and fit {narrowed.dtype}; got {values[place]} in "
            f"row {rows[place[0]]}"
        )
