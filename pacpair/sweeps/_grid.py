"""The user's grid, split into traced axes and static ones."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, Real

from pacpair._core.checks import require, require_count
from pacpair.sweeps._labels import labels
from pacpair.sweeps._store import Axes

_MOST_RUNS = 10**7


class Combination(NamedTuple):
    """One value of each static axis, which takes one compilation.

    Attributes:
        name: for messages, such as "loss=hinge, width=8".
        runs: where its runs lie in the whole flattened grid.
    """

    values: dict[str, Any]
    name: str
    runs: Int[np.ndarray, " runs"]


class Grid(NamedTuple):
    """Every axis's numbers or labels, with the seeds last; and the values of the static axes."""

    axes: Axes
    static: dict[str, list[Any]]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @property
    def traced(self) -> Axes:
        return {name: values for name, values in self.axes.items() if name not in self.static}

    def combinations(self) -> Iterator[Combination]:
        """A grid with no static axis has one, which holds every run."""
        runs = np.arange(self.size).reshape([len(values) for values in self.axes.values()])
        for places in np.ndindex(*map(len, self.static.values())):
            chosen = dict(zip(self.static, places, strict=True))
            yield Combination(
                values={name: self.static[name][place] for name, place in chosen.items()},
                name=", ".join(f"{name}={self.axes[name][k]}" for name, k in chosen.items()),
                runs=runs[tuple(chosen.get(name, slice(None)) for name in self.axes)].ravel(),
            )


def read_grid(given: Mapping[str, Any], static: Iterable[str], seeds: int) -> Grid:
    require_count("seeds", seeds)
    marked = [static] if isinstance(static, str) else list(static)
    if unknown := [name for name in marked if name not in given]:
        raise ValueError(f"static names {unknown}, but the grid's axes are {list(given)}")
    grid = Grid({}, {})
    for name, values in given.items():
        if name in ("seed", "status"):
            raise ValueError(f"a hyperparameter may not be named {name!r}")
        grid.axes[name], static_values = _read_axis(name, values, name in marked)
        if static_values is not None:
            grid.static[name] = static_values
    if (runs := seeds * grid.size) > _MOST_RUNS:
        raise ValueError(f"{runs:,} runs are past the limit of {_MOST_RUNS:,}")
    grid.axes["seed"] = np.arange(seeds)
    return grid


def _read_axis(name: str, given: Any, is_marked: bool) -> tuple[np.ndarray, list[Any] | None]:
    """The axis's numbers or labels and, if it is static, what the function gets."""
    entries = _entries(name, given)
    numbers = _as_numbers(entries)
    if numbers is not None:
        require(numbers == numbers, f"{name} must not be NaN")
    if isinstance(given, Mapping):
        axis = _distinct(name, map(str, entries)) if numbers is None else numbers
        return axis, list(given.values())
    if numbers is None:
        return _distinct(name, labels(entries)), list(entries)
    if is_marked:  # one by one, so that the 1 of [1, 2.5] stays an int
        return numbers, [np.asarray(entry).item() for entry in entries]
    if numbers.dtype.kind in "iu":
        narrow = jax.dtypes.canonicalize_dtype(numbers.dtype)
        require(numbers.astype(narrow) == numbers, f"{name} must fit {narrow}", numbers)
    return numbers, None


def _entries(name: str, given: Any) -> Any:
    """The values in order, or a mapping's labels. A set has no order that would last."""
    if hasattr(given, "__array__") and (array := np.asarray(given)).dtype.kind in "biuf":
        entries = array if array.ndim else []
    else:
        is_list = np.iterable(given) and not isinstance(given, str | bytes | set | frozenset)
        entries = list(given) if is_list else []
    if len(entries) == 0:
        raise ValueError(
            f"{name} must be a list of numbers or other values, or a mapping from labels to "
            f"values, and not empty; got {given!r}"
        )
    return entries


def _as_numbers(entries: Sequence[Any]) -> Real[np.ndarray, " values"] | None:
    try:
        array = np.asarray(entries)
    except (TypeError, ValueError):  # such as tuples of several lengths
        return None
    return array if array.ndim == 1 and array.dtype.kind in "biuf" else None


def _distinct(name: str, texts: Iterable[str]) -> np.ndarray:
    axis = np.array(list(texts), str)
    if len(set(axis)) < len(axis):
        raise ValueError(f"the labels of {name} must differ as text; got {axis.tolist()}")
    return axis
