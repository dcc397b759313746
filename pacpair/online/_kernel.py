"""A small linear learner's loop over items, compiled as one CPU kernel.

XLA's CPU runtime launches some 30 kernels for each item, and the launches take longer than the
arithmetic. XLA compiles a loop as one kernel if it is below a size limit. In JAX 0.12.2 this loop
is. Earlier series have a far lower limit, which no single program can raise, so there the loop
is given the attribute that XLA gives the loops that it chooses.

That attribute skips XLA's own checks, and XLA ends the process if the kernel holds a call to a
library or has an unused argument. `fits_one_kernel` rules out the first, by admitting only known
parts on small arrays, and `in_one_kernel` the second.
"""

from collections.abc import Callable
from importlib.metadata import version
from types import NoneType
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Bool, PyTree

from pacpair import losses
from pacpair._core.types import Model
from pacpair.constraints import L2, Ball
from pacpair.models import Linear
from pacpair.online._buffers import FIFO, Buffer, FullHistory, Reservoir, RSx, Slots
from pacpair.online._schedules import InverseSqrt, InverseTime
from pacpair.training._settings import DescentSettings

# The attribute and the option are internal to XLA, so only releases checked with them get them.
SETS_ATTRIBUTE = version("jaxlib") in ("0.7.2", "0.8.3", "0.9.2", "0.10.2", "0.11.2")
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512} if SETS_ATTRIBUTE else None

_MOST_SLOTS_OR_FEATURES, _MOST_VALUES = 2**10, 2**14
_LOSSES = [
    jax.tree.structure(loss)
    for loss in (
        losses.exponential,
        losses.hinge,
        losses.logistic,
        losses.sigmoid,
        losses.squared,
        losses.squared_hinge,
    )
]


def fits_one_kernel(settings: DescentSettings, rule: Buffer, model: Model, slots: Slots) -> bool:
    """Whether these are plain gradient steps on a small `Linear` model, with no user's function."""
    items, step_size = slots.items, settings.step_size
    return (
        type(model) is Linear
        and type(rule) in (RSx, Reservoir, FIFO, FullHistory)
        and jax.tree.structure(settings.loss) in _LOSSES
        and settings.optimizer is optax.sgd
        and (eqx.is_array(step_size) or type(step_size) in (InverseSqrt, InverseTime))
        and type(settings.projection) in (Ball, NoneType)
        and type(settings.penalty) in (L2, NoneType)
        and eqx.is_array(items)
        and all(array.dtype in (jnp.float32, jnp.float64) for array in (items, model.weights))
        and max(items.shape) <= _MOST_SLOTS_OR_FEATURES
        and items.size <= _MOST_VALUES
    )


def is_on_one_cpu(tree: PyTree) -> bool:
    """Whether a program on these known arrays runs on a single CPU device."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    devices = set().union(*(array.devices() for array in arrays))
    return [device.platform for device in devices] == ["cpu"]


def in_one_kernel(
    loop: Callable[..., PyTree], *arguments: PyTree
) -> tuple[PyTree, list[Bool[Array, ""]]]:
    """`loop(*arguments)`, and one throwaway output for each argument, to keep it in use.

    The enclosing program must return those outputs, and must be neither batched nor differentiated.
    `loop` must close over no traced array.
    """

    @jax.jit
    def call(*arguments: PyTree) -> tuple[PyTree, list[Bool[Array, ""]]]:
        return loop(*arguments), [leaf.ravel()[0] != 0 for leaf in jax.tree.leaves(arguments)]

    # A CPU's products keep full precision anyway, and "highest" slows them in JAX 0.12.
    with jax.default_matmul_precision("default"):
        results = call(*arguments)
    if not SETS_ATTRIBUTE:
        return results
    return cast(Any, set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false"))
