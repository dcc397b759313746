"""The user's grid, split into traced axes and static ones, with a label for each static value."""

import dataclasses
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Real

from pacpair import losses
from pacpair._core.checks import require, require_count

Axes = dict[str, np.ndarray]  # each hyperparameter's numbers or labels, and last the seeds
Axis = Sequence[object] | Mapping[Any, object] | ArrayLike  # as the user gives one

_MOST_RUNS = 10**7
_LONGEST = 80  # characters; a longer description gives way to the name of the class
_DEEPEST = 4  # which also ends the description of an object that holds itself
_MOST_ENTRIES = 8  # of an array that is written out


class Combination(NamedTuple):
    """One value of each static axis, which takes one compilation.

    Attributes:
        name: for messages, such as "loss=hinge, width=8".
        runs: where its runs lie in the whole flattened grid.
    """

    values: dict[str, object]
    name: str
    runs: Int[np.ndarray, " runs"]


class Grid(NamedTuple):
    """Every axis's numbers or labels, with the seeds last; and the values of the static axes."""

    axes: Axes
    static: dict[str, list[object]]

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


def points(axes: Axes) -> dict[str, np.ndarray]:
    """Every combination of the axes' values, the last varying fastest."""
    grids = np.meshgrid(*axes.values(), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}


def read_grid(given: Mapping[str, Axis], static: Iterable[str], seeds: int) -> Grid:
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


def _read_axis(name: str, given: Axis, is_marked: bool) -> tuple[np.ndarray, list[object] | None]:
    """The axis's numbers or labels and, if it is static, what the function gets."""
    entries = _entries(name, given)
    numbers = _as_numbers(entries)
    if numbers is not None:
        require(numbers == numbers, f"{name} must not be NaN")
    if isinstance(given, Mapping):
        axis = _distinct(name, map(str, entries)) if numbers is None else numbers
        return axis, list(given.values())
    if numbers is None:
        return _distinct(name, _labels(entries)), list(entries)
    if is_marked:  # one by one, so that the 1 of [1, 2.5] stays an int
        return numbers, [np.asarray(entry).item() for entry in entries]
    if numbers.dtype.kind in "iu":
        narrow = jax.dtypes.canonicalize_dtype(numbers.dtype)
        require(numbers.astype(narrow) == numbers, f"{name} must fit {narrow}", numbers)
    return numbers, None


def _entries(name: str, given: Axis) -> Sequence[object] | np.ndarray:
    """The values in order, or a mapping's labels. A set has no order that would last."""
    if hasattr(given, "__array__") and (array := np.asarray(given)).dtype.kind in "biuf":
        entries = array if array.ndim else []
    else:
        is_list = np.iterable(given) and not isinstance(given, str | bytes | set | frozenset)
        entries = list(cast(Iterable[object], given)) if is_list else []
    if len(entries) == 0:
        raise ValueError(
            f"{name} must be a list of numbers or other values, or a mapping from labels to "
            f"values, and not empty; got {given!r}"
        )
    return entries


def _as_numbers(entries: Sequence[object] | np.ndarray) -> Real[np.ndarray, " values"] | None:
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


def _labels(values: Iterable[object]) -> list[str]:
    """Each value's description, numbered where several share one. Every process gets the same.

    >>> _labels(["relu", losses.hinge, None, (8, 8), lambda x: x, lambda x: -x])
    ['relu', 'hinge', 'None', '(8, 8)', '<lambda> #1', '<lambda> #2']
    """
    texts = [str(value) if isinstance(value, str) else describe(value) for value in values]
    totals = Counter(texts)
    return [
        text if totals[text] == 1 else f"{text} #{texts[: place + 1].count(text)}"
        for place, text in enumerate(texts)
    ]


def describe(value: object, depth: int = 0) -> str:
    """Much as the value would be written in code, such as `Gibbs(nu=0.5)`."""
    text = _spell(value, depth) if depth <= _DEEPEST else "..."
    has_address = re.search(r"0x[0-9a-fA-F]{6}", text)
    return type(value).__name__ if len(text) > _LONGEST or "\n" in text or has_address else text


def _spell(value: object, depth: int) -> str:
    inner = functools.partial(describe, depth=depth + 1)

    def call(name: str, keywords: Mapping[str, object], positional: Iterable[object] = ()) -> str:
        named = (f"{key}={inner(each)}" for key, each in keywords.items() if key[0] != "_")
        return f"{name}({', '.join([*map(inner, positional), *named])})"

    kind = type(value)
    for name in losses.__all__:
        if value is getattr(losses, name):
            return name
    if isinstance(value, functools.partial):
        return call(inner(value.func), value.keywords, value.args).removesuffix("()")
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    if eqx.is_array(value):
        return _spell_array(cast(Array, value))
    if dataclasses.is_dataclass(value):
        return call(kind.__name__, _arguments(value, depth))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return call(kind.__name__, dict(zip(getattr(kind, "_fields", ()), value, strict=True)))
    if isinstance(value, tuple):
        return f"({', '.join(map(inner, value))}{',' * (len(value) == 1)})"
    if isinstance(value, list):
        return f"[{', '.join(map(inner, value))}]"
    if isinstance(value, set | frozenset):  # whose own order changes from process to process
        return f"{{{', '.join(sorted(map(inner, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{inner(key)}: {inner(each)}' for key, each in value.items())}}}"
    if kind.__repr__ is object.__repr__:
        return call(kind.__name__, getattr(value, "__dict__", {}))
    return repr(value)


def _arguments(value: Any, depth: int) -> dict[str, object]:
    """A dataclass's positional fields, and then the keyword-only ones that left their default."""
    arguments = {}
    for field in sorted(dataclasses.fields(value), key=lambda field: bool(field.kw_only)):
        given = getattr(value, field.name, None)
        # A converter may have made the default 1 into 1.0.
        texts = {describe(each, depth + 1).removesuffix(".0") for each in (given, field.default)}
        if field.init and field.repr and not (field.kw_only and len(texts) == 1):
            arguments[field.name] = given
    return arguments


def _spell_array(array: Array | np.ndarray) -> str:
    if array.size > _MOST_ENTRIES or jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return f"{array.dtype}{list(array.shape)}"
    array = np.asarray(array)
    return str(array[()]) if array.ndim == 0 else f"[{', '.join(map(_spell_array, array))}]"
