"""Many independent runs in one compiled call, shared equally among the devices."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, PartitionSpec
from jaxtyping import PyTree

BY_DEVICE = PartitionSpec("devices")


def all_devices() -> Mesh:
    """Every device of every host, in a row."""
    return Mesh(np.array(jax.devices()), ("devices",), axis_types=(AxisType.Auto,))


def sharded(function: Callable[..., PyTree]) -> jax.stages.Wrapped:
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


def equal_parts(count: int, longest: int) -> np.ndarray:
    """`slots` in the fewest rows of at most `longest` numbers."""
    rows = math.ceil(count / longest)
    return slots(count, rows, math.ceil(count / rows))


def slots(count: int, rows: int, columns: int) -> np.ndarray:
    """0, 1, 2, ... in equal rows. The last number repeats, as a shorter row would compile again."""
    return np.minimum(np.arange(rows * columns), count - 1).reshape(rows, columns)
