"""Input checks that raise where values are known, and give a flag where they are traced.

They do not import JAX for NumPy arrays, so code that stays on the host starts without it.
"""

import sys
from numbers import Integral
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import jax
    from numpy.typing import ArrayLike

    from pacpair._core.types import Flag

    Numbers = ArrayLike | jax.Array  # known or traced, in any container that NumPy reads
else:
    Flag = Numbers = Any  # the real types would import JAX


def is_traced(tree: object) -> bool:
    if "jax" not in sys.modules:
        return False
    import jax

    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))  # pyright: ignore[reportAttributeAccessIssue]


def namespace(*values: object) -> ModuleType:
    """NumPy for known values: under `jit`, `jax.numpy` would turn them into traced ones."""
    return sys.modules["jax.numpy"] if is_traced(values) else np


def as_array(value: Numbers) -> Any:
    return namespace(value).asarray(value)


def require(condition: Numbers, message: str, values: object = None) -> Flag:
    """Raise `message`, with the first offending value, or return the traced condition."""
    if is_traced(condition):
        return namespace(condition).all(condition)
    condition = np.asarray(condition)
    if condition.all():
        return True
    position = np.unravel_index(condition.argmin(), condition.shape)
    found = "" if values is None else f"; got {np.asarray(values)[position]}"
    place = f" at [{', '.join(map(str, position))}]" if position else ""
    raise ValueError(f"{message}{found}{place}")


def require_positive(name: str, value: Numbers) -> Flag:
    return require(as_array(value) > 0, f"{name} must be positive", value)


def require_non_negative(name: str, value: Numbers) -> Flag:
    is_valid = namespace(value).isfinite(value) & (as_array(value) >= 0)
    return require(is_valid, f"{name} must be finite and not negative", value)


def require_finite(name: str, tree: object) -> Flag:
    """Check the float arrays of a pytree."""
    is_valid: Flag = True
    for leaf in map(as_array, _float_arrays(tree)):
        is_valid &= require(namespace(leaf).isfinite(leaf), f"{name} must be finite", leaf)
    return is_valid


def _float_arrays(tree: object) -> list[Numbers]:
    if isinstance(tree, np.ndarray) and tree.dtype.kind != "V":  # JAX's bfloat16 is of kind V
        return [tree] if tree.dtype.kind in "fc" else []
    import equinox as eqx
    import jax

    return [leaf for leaf in jax.tree.leaves(tree) if eqx.is_inexact_array(leaf)]


def require_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(
            f"{name} fixes a shape, so it must be a positive Python int; got {value!r}"
        )


def require_scalar(name: str, value: Numbers) -> None:
    if np.ndim(value) != 0:
        raise ValueError(
            f"{name} must be one number, not shape {np.shape(value)}; use `sweep` or vmap for many"
        )


def require_shape(name: str, value: Any, length: int, unit: str) -> None:
    if np.shape(value) != (length,):
        raise ValueError(
            f"{name} must hold one value per {unit}, shape ({length},); got {np.shape(value)}"
        )
