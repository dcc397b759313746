"""Many independent runs in one compiled call: over devices, then chunks, then `vmap`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, PartitionSpec
from jaxtyping import PyTree

from pacpair.pairs._source import length, take_rows

CHUNK = "chunk"  # the name of the axis that `in_chunks` maps over


def over_devices(function: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """Compile a function of many runs so that each device takes a share. It returns NumPy arrays.

    Runs are dealt out in turn, so that a stretch of slow ones is shared evenly. They are dealt and
    collected on the host, because XLA aborts a collective that waits long for a slower device.
    """

    @jax.jit
    def sharded(runs: PyTree) -> PyTree:
        return jax.shard_map(
            function,
            mesh=jax.make_mesh((jax.device_count(),), ("devices",), axis_types=(AxisType.Auto,)),
            in_specs=PartitionSpec("devices"),
            out_specs=PartitionSpec("devices"),
            check_vma=False,  # or jax.grad sums the gradient of a constant start across devices
        )(runs)

    def call(runs: PyTree) -> PyTree:
        count, devices = length(runs), jax.device_count()
        slots = _slots(count, -(-count // devices), devices).T.ravel()
        results = jax.device_get(sharded(jax.tree.map(lambda leaf: leaf[slots], runs)))
        places = np.unique(slots, return_index=True)[1]
        return jax.tree.map(lambda leaf: leaf[places], results)

    return call


def in_chunks(function: Callable[[PyTree], PyTree], runs: PyTree, chunk: int) -> PyTree:
    """`jax.vmap(function)(runs)`, with at most `chunk` neighbouring runs at a time."""
    count = length(runs)
    chunks = -(-count // chunk)
    slots = _slots(count, chunks, -(-count // chunks))
    results = jax.lax.map(jax.vmap(function, axis_name=CHUNK), take_rows(runs, jnp.asarray(slots)))
    return jax.tree.map(lambda leaf: leaf.reshape(slots.size, *leaf.shape[2:])[:count], results)


def _slots(count: int, rows: int, columns: int) -> np.ndarray:
    # Spare slots repeat the last run, since a shorter last row would compile a second time.
    return np.minimum(np.arange(rows * columns), count - 1).reshape(rows, columns)
