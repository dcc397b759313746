"""Items that stay on the host: how compiled code fetches them, and how long they are kept.

JAX's caches keep the structure and the callbacks of every program that it has compiled. So those
hold the items by a weak reference, and only a `HostArray` holds them by a strong one.
"""

import contextlib
import hashlib
import threading
import weakref
from typing import Protocol

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Int, PyTree

_HASHED_BYTES = 2**24  # at a time


class Rows(Protocol):
    """A NumPy array, or what gives a pytree of them for a slice or an array of row numbers."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | np.ndarray, /) -> PyTree: ...


class HostArray:
    """A pytree without leaves, so that no transformation copies `array` to the device.

    Rows from len(array) up to `rows` are padding, and repeat the last one. If it `is_pinned`,
    compiled code keeps the array too.
    """

    def __init__(self, array: Rows, rows: int, is_pinned: bool = False) -> None:
        self.array, self.rows, self.is_pinned = array, rows, is_pinned
        self._lease = _LEASES.get(id(array)) or _LEASES.setdefault(id(array), _Lease(array))

    def __len__(self) -> int:
        return self.rows

    def __repr__(self) -> str:
        empty, count = self.array[:0], len(self.array)
        return f"HostArray({jax.tree.map(lambda a: f'{a.dtype}{[count, *a.shape[1:]]}', empty)})"

    def __getstate__(self) -> dict[str, object]:
        return {"array": self.array, "rows": self.rows}

    def __setstate__(self, state: dict[str, PyTree]) -> None:
        self.__init__(**state)


class _Reference:
    """Equal for the same array, which therefore compiles once."""

    def __init__(self, values: HostArray) -> None:
        self.rows, self.is_pinned, self._id = values.rows, values.is_pinned, id(values.array)
        self._find = (lambda: values.array) if values.is_pinned else weakref.ref(values.array)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Reference)
            and (self.rows, self.is_pinned) == (other.rows, other.is_pinned)
            and (self is other or self._find() is other._find() is not None)
        )

    def array(self) -> Rows:
        if (array := self._find()) is None:
            raise ValueError(
                "these items `on_host` have been freed; keep what `on_host` returned for as long "
                "as compiled code uses it"
            )
        return array


jax.tree_util.register_pytree_node(
    HostArray,
    lambda values: ((), _Reference(values)),
    lambda reference, _: HostArray(reference.array(), reference.rows, reference.is_pinned),
)


class _Lease:
    """What the `HostArray`s of one array share. When it ends, programs may still be running."""

    def __init__(self, array: Rows) -> None:
        weakref.finalize(self, _keep_while_busy, array).atexit = False


_LEASES: weakref.WeakValueDictionary[int, _Lease] = weakref.WeakValueDictionary()
BY_NAME: weakref.WeakValueDictionary[str, Rows] = weakref.WeakValueDictionary()


def _keep_while_busy(array: Rows) -> None:
    """A call returns before its program has run. Whoever waits for that holds a live array."""

    def unfinished() -> list[Array]:
        return [each for each in jax.live_arrays() if not (each.is_deleted() or each.is_ready())]

    def wait(results: list[Array], _: Rows) -> None:
        while results:
            for result in results:
                with contextlib.suppress(RuntimeError):  # a failure is for its owner to see
                    result.block_until_ready()
            # One that was donated meanwhile cannot be waited for, but what it went into can.
            results = unfinished() if any(each.is_deleted() for each in results) else []

    # In a thread, since the garbage collector may call this from one of those very programs.
    if results := unfinished():
        threading.Thread(target=wait, args=(results, array)).start()


@jax.jit
def fetch_from_host(values: HostArray, index: Int[Array, "*draws"]) -> PyTree:
    """`values[index]`, on the device."""
    reference, empty = _Reference(values), values.array[:0]
    types = jax.tree.map(lambda leaf: jax.dtypes.canonicalize_dtype(leaf.dtype), empty)
    shapes = jax.tree.map(
        lambda leaf, dtype: jax.ShapeDtypeStruct(index.shape + leaf.shape[1:], dtype), empty, types
    )

    def read(index: Array) -> PyTree:
        array = reference.array()
        return jax.tree.map(np.asarray, array[np.minimum(np.asarray(index), len(array) - 1)], types)

    # The name compiles to nothing, and shows which items a traced program reads.
    BY_NAME[name := f"on_host at {id(values.array):#x}"] = values.array
    index = checkpoint_name(index, name)
    return jax.pure_callback(read, shapes, index, vmap_method="expand_dims")


def hash_rows(digest: "hashlib._Hash", array: Rows) -> None:
    """Add the types, the shapes and every row to `digest`, a block at a time."""
    leaves = jax.tree.leaves(array[:1])
    for leaf in leaves:
        digest.update(f"{leaf.dtype}{(len(array), *leaf.shape[1:])}".encode())
    rows = max(_HASHED_BYTES // max(sum(leaf.nbytes for leaf in leaves), 1), 1)
    for start in range(0, len(array), rows):
        for leaf in jax.tree.leaves(array[start : start + rows]):
            digest.update(leaf.tobytes())
