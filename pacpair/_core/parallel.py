"""Work that devices share equally: many independent runs, or the rows of one."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from pacpair._core.checks import is_traced

Tree = TypeVar("Tree")
Devices = Sequence[jax.Device]  # pyright: ignore[reportInvalidTypeForm]

BY_DEVICE = PartitionSpec("devices")

# The mesh of the run that is being traced. `jit` keeps a trace for each of its values.
_MESH = jax.make_user_context(None)


def all_devices() -> Mesh:
    """Every device of every host, in a row."""
    return _in_a_row(jax.devices())


def _in_a_row(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), ("devices",), axis_types=(AxisType.Auto,))


def sharing(devices: Devices | None) -> AbstractContextManager[object]:
    """Within it, these devices share the rows of every `shared_map`."""
    return _MESH(None if devices is None else _in_a_row(devices))


def shared_map(function: Callable[..., Tree], *rows: PyTree) -> Tree:
    """`function(*rows)`, with each device given some of the rows, and then all of the result.

    These are only hints to the compiler. It adds what the devices must exchange, as for a gradient
    or for BatchNorm, so the numbers are those of one device, up to rounding.
    """
    return on_every_device(function(*_laid_out(rows, BY_DEVICE)))


def on_every_device(tree: Tree) -> Tree:
    return _laid_out(tree, PartitionSpec())


def _laid_out(tree: Tree, layout: PartitionSpec) -> Tree:
    if _MESH.value is None:
        return tree
    return eqx.filter_shard(tree, NamedSharding(_MESH.value, layout))


def copied_to(devices: Devices | None, tree: Tree) -> Tree:
    """A run's inputs, sent once. JAX refuses them if they differ between processes."""
    if devices is None:
        return tree
    whole = NamedSharding(_in_a_row(devices), PartitionSpec())

    def send(leaf: Any) -> Any:
        if not eqx.is_array(leaf) or is_traced(leaf):
            return leaf
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):  # cannot cross processes as such
            words = send(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))
        return jax.device_put(leaf, whole)

    return jax.tree.map(send, tree)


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
