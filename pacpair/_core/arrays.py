"""Rows of arrays and of pytrees, on the device or the host, and `vmap` in bounded memory."""

import math
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.extend.core import JaxprEqn, Var
from jaxtyping import Array, ArrayLike, Int, PyTree

from pacpair._core.host import BY_NAME, HostArray, Rows, fetch_from_host
from pacpair._core.parallel import shared_map
from pacpair._core.types import Scalar


def asks_python(jaxpr: object) -> bool:
    """Whether the code takes values from a user's callback, whose changes no hash of it shows."""
    return any(
        "callback" in equation.primitive.name and equation.outvars
        for equation in equations(jaxpr, skipping=fetch_from_host)
    )


def read_from_host(jaxpr: object) -> list[Rows]:
    """The items `on_host` behind each of the code's fetches, in order."""
    names = (str(equation.params.get("name")) for equation in equations(jaxpr))
    return [BY_NAME[name] for name in names if name in BY_NAME]


def equations(jaxpr: object, skipping: Callable[..., object] | None = None) -> Iterator[JaxprEqn]:
    """At any depth, but not inside the jitted function `skipping`."""
    for equation in getattr(jaxpr, "eqns", ()):
        yield equation
        if skipping is None or equation.params.get("name") != skipping.__name__:
            for inner in jax.tree.leaves(list(equation.params.values())):
                yield from equations(inner, skipping)


def is_on_host(node: object) -> bool:
    return isinstance(node, HostArray)


def on_device(values: ArrayLike) -> Array:
    """A copy as a JAX array. `jnp.asarray` would compile a small program for each new shape."""
    return values if isinstance(values, jax.Array) else jax.device_put(values, may_alias=False)


def take(values: Array | HostArray, index: Int[Array, "*draws"]) -> Array:
    """`values[index]` for indices known to be in range, without the cost of wrapping them."""
    if isinstance(values, HostArray):
        return fetch_from_host(values, index)
    return jnp.asarray(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take_rows(tree: PyTree, rows: Int[Array, "*pairs"]) -> PyTree:
    return jax.tree.map(lambda leaf: take(leaf, rows), tree, is_leaf=is_on_host)


def running(
    combine: Callable[[Array, Array], Array], values: Int[Array, " size"]
) -> Int[Array, " size"]:
    """Running sums with `jnp.add`, or running maxima with `jnp.maximum`, in log₂(size) passes.

    On a CPU this compiles to one kernel, where `cumsum` takes about seven.
    """
    places = jnp.arange(len(values))

    def double(level: Array, totals: Array) -> Array:
        earlier = places - (1 << level)
        return jnp.where(earlier < 0, totals, combine(totals, take(totals, earlier.clip(0))))

    return jax.lax.fori_loop(0, (len(values) - 1).bit_length(), double, values)


def length(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree, is_leaf=is_on_host)[0])


def squared_norm(tree: PyTree) -> Scalar:
    """Of the float arrays together."""
    return jnp.asarray(optax.tree.norm(eqx.filter(tree, eqx.is_inexact_array), squared=True))


def select(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """`jnp.where` for pytrees, which may share leaves that are not arrays."""

    def choose(new: Array, old: Array) -> Array:
        return old if new is old else jnp.where(condition, new, old)

    return jax.tree.map(choose, if_true, if_false)


_VALUES = 2**25  # the intermediate values of one block; XLA holds only some of them at once


def map_rows(function: Callable[[PyTree], PyTree], rows: PyTree, most: int | None = None) -> PyTree:
    """`jax.vmap(function)(rows)`, on at most `most` rows at a time, and fewer for a large model."""
    count = length(rows)
    if any(map(is_on_host, jax.tree.leaves(rows, is_leaf=is_on_host))):
        return map_rows(lambda row: function(take_rows(rows, row)), jnp.arange(count), most)
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), rows)
    values = _values_computed(jax.make_jaxpr(function)(one).jaxpr)
    block = max(min(_VALUES // max(values, 1), most or count), 1)
    if count <= block:
        return shared_map(jax.vmap(function), rows)

    # Rows are read by number, since cutting the array into blocks would copy it. A gradient
    # computes each block again, or it would keep them all.
    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def map_block(numbers: jax.Array) -> PyTree:
        return shared_map(jax.vmap(function), take_rows(rows, numbers))

    # Blocks of equal size, in which spare places repeat the last row.
    blocks = math.ceil(count / block)
    numbers = jnp.minimum(jnp.arange(blocks * math.ceil(count / blocks)), count - 1)
    results = jax.lax.map(map_block, numbers.reshape(blocks, -1))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def _values_computed(jaxpr: object) -> int:
    """The total size of the arrays that depend on the inputs, inner programs included."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    dependent, total = set(getattr(jaxpr, "invars", ())), 0
    for equation in getattr(jaxpr, "eqns", ()):
        if any(isinstance(each, Var) and each in dependent for each in equation.invars):
            dependent.update(equation.outvars)
            outputs = sum(getattr(each.aval, "size", 0) for each in equation.outvars)
            inner = map(_values_computed, jax.tree.leaves(list(equation.params.values())))
            total += max(outputs, sum(inner))
    return total
