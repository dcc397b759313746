"""Many independent runs in one compiled call: over devices, then chunks, then `vmap`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, PartitionSpec
from jaxtyping import PyTree

from pacpair._core.arrays import length, take_rows

CHUNK = "chunk"  # the name of the axis that `in_chunks` maps over
BY_DEVICE = PartitionSpec("devices")


def all_devices() -> Mesh:
    """Every device of every host, in a row."""
    return Mesh(np.array(jax.devices()), ("devices",), axis_types=(AxisType.Auto,))


def sharded(function: Callable[..., PyTree]) -> Any:
    """Compile `function(runs, *shared)`, with each device taking an equal stretch of the runs."""

    @jax.jit
    def call(runs: PyTree, *shared: PyTree) -> PyTree:
        return jax.shard_map(
            function,
            mesh=all_devices(),
            in_specs=(BY_DEVICE, *(PartitionSpec() for _ in shared)),
            out_specs=BY_DEVICE,
            check_vma=False,  # or jax.grad sums the gradient of a constant start across devices
        )(runs, *shared)

    return call


def over_devices(function: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """`sharded` for any number of runs on one host. It returns NumPy arrays.

    Runs are dealt out in turn, so that a stretch of slow ones is shared evenly. They are dealt and
    collected on the host, because XLA aborts a collective that waits long for a slower device.
    """
    compiled = sharded(function)

    def call(runs: PyTree) -> PyTree:
        count, devices = length(runs), jax.device_count()
        order = slots(count, math.ceil(count / devices), devices).T.ravel()
        results = jax.device_get(compiled(jax.tree.map(lambda leaf: leaf[order], runs)))
        places = np.unique(order, return_index=True)[1]
        return jax.tree.map(lambda leaf: leaf[places], results)

    return call


def in_chunks(function: Callable[[PyTree], PyTree], runs: PyTree, chunk: int) -> PyTree:
    """`jax.vmap(function)(runs)`, with at most `chunk` neighbouring runs at a time."""
    count = length(runs)
    order = equal_parts(count, chunk)
    results = jax.lax.map(jax.vmap(function, axis_name=CHUNK), take_rows(runs, jnp.asarray(order)))
    return jax.tree.map(lambda leaf: leaf.reshape(order.size, *leaf.shape[2:])[:count], results)


def equal_parts(count: int, longest: int) -> np.ndarray:
    """`slots` in the fewest rows of at most `longest` numbers."""
    rows = math.ceil(count / longest)
    return slots(count, rows, math.ceil(count / rows))


def slots(count: int, rows: int, columns: int) -> np.ndarray:
    """0, 1, 2, ... in equal rows. The last number repeats, as a shorter row would compile again."""
    return np.minimum(np.arange(rows * columns), count - 1).reshape(rows, columns)
