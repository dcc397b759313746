"""Users' labels, ids, targets and weights, checked and recoded in 64 bits without importing JAX."""

from collections.abc import Collection, Hashable
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import Float, Int

from pacpair._core.checks import (
    Flag,
    Numbers,
    as_array,
    is_traced,
    namespace,
    require,
    require_non_negative,
    require_shape,
)

if TYPE_CHECKING:
    from jaxtyping import ArrayLike as ArrayLike
else:
    ArrayLike = Any  # jaxtyping's would import JAX

Ids = Collection[Hashable] | Numbers  # one for each row, of any type
Equal = Literal["pairs", "groups"]

ALL_TIED = "there is no comparable pair: every item has the same label as the others in its group"
ONE_CLASS = "there is no comparable pair: every item is of the same class"


def as_ids(values: Ids) -> np.ndarray:
    """An array of ids. From a list, `np.asarray` would split tuples and round large integers."""
    return np.fromiter(values, object) if isinstance(values, list | tuple) else np.asarray(values)


def read_numbers(name: str, values: Numbers) -> Any:
    """Values that are to be sorted, traced or not. Text is refused, as in `read_grades`."""
    array = as_array(values)
    is_text = array.dtype.kind in "SUT" or (
        array.dtype == object and any(isinstance(v, str | bytes) for v in array.flat)
    )
    if is_text:
        raise ValueError(f"{name} must be numbers, higher first; got text")
    return array


def read_codes(name: str, values: Ids, count: int) -> Int[np.ndarray, " items"]:
    """Ids of any hashable type as 0, 1, 2, ..., which ascend with an array of numbers."""
    require_known(name, values)
    values = as_ids(values)
    require_shape(name, values, count, "item")
    if values.dtype != object:
        require(values == values, f"{name} must not be missing", values)
        return np.unique(values, return_inverse=True)[1]
    is_present = [not is_missing(value) for value in values]
    require(np.array(is_present, bool), f"{name} must not be missing", values)
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values])


def is_missing(value: object) -> bool:
    """None; or NaN or pandas' NA, which are the values that do not equal themselves."""
    return value is None or not (isinstance(same := value == value, bool | np.bool_) and same)


def read_grades(values: Numbers, count: int, name: str = "labels") -> Int[np.ndarray, " items"]:
    """Ordered values as ascending codes. Text is refused, since "10" sorts before "9"."""
    require_known(name, values)
    values = np.asarray(values)
    if values.dtype == object and all(isinstance(v, Real | np.bool_) for v in values.flat):
        values = np.array(values.tolist())
    codes = read_codes(name, values, count)
    if values.dtype.kind in "OSUT":
        raise ValueError(f"{name} must be numbers, higher first; map text to its grade")
    return codes


def read_classes(labels: Ids, count: int) -> Int[np.ndarray, " items"]:
    codes = read_codes("labels", labels, count)
    require(codes.max() > 0, ONE_CLASS)
    return codes


def numbered(labels: Any) -> Any:
    """0, 1, 2, ... for the distinct values of a JAX array, in ascending order. It may be traced."""
    import jax.numpy as jnp

    return jnp.unique(labels, size=len(labels), return_inverse=True)[1]


def read_traced_codes(name: str, values: Ids, count: int) -> tuple[Any, Flag]:
    """`read_codes` for ids that may be traced, with whether none is missing."""
    if not is_traced(values):
        return read_codes(name, values, count), True
    given = namespace(values).asarray(values)
    require_shape(name, given, count, "item")
    return numbered(given).astype(np.int32), require(given == given, f"{name} must not be missing")


def read_groups(groups: Ids | None, count: int) -> Int[np.ndarray, " items"]:
    return np.zeros(count, np.int64) if groups is None else read_codes("groups", groups, count)


def read_weights(
    weights: Numbers | None, count: int, unit: str
) -> tuple[Float[ArrayLike, " rows"], Flag]:
    """Weights that sum to one; equal if None."""
    given = namespace(weights).asarray(np.ones(count) if weights is None else weights, float)
    require_shape("weights", given, count, unit)
    is_valid = require_non_negative("weights", given)
    is_valid &= require(given.sum() > 0, "there are no pairs: every weight is zero")
    return given / given.sum(), is_valid


def read_targets(targets: Numbers, count: int) -> tuple[Float[ArrayLike, " pairs"], Flag]:
    """The chance that the first item wins; in 64 bits unless traced."""
    try:
        given = namespace(targets).asarray(targets, float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"targets must be 1 if the first wins, 0 if not, 0.5 for a tie: {error}"
        ) from error
    require_shape("targets", given, count, "pair")
    # Beside -1, a 0 could be a tie or a loss, so the two codings may not be mixed.
    is_signed = (abs(given) == 1).all()
    is_valid = require(
        is_signed | ((given >= 0) & (given <= 1)),
        "targets must lie in [0, 1], with 0.5 for a tie, or all be -1 or +1",
        given,
    )
    return namespace(targets).maximum(given, 0), is_valid


def require_known(name: str, values: object) -> None:
    if is_traced(values):
        raise ValueError(
            f"{name} are read on the host, so they cannot be traced: make this call outside "
            "jit and vmap, or close over them as a NumPy array"
        )


def require_equal(equal: Equal) -> None:
    if equal not in ("pairs", "groups"):
        raise ValueError(f"equal must be 'pairs' or 'groups'; got {equal!r}")
