"""One column of a table, in the type that its source gave it."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
from jaxtyping import Int

Arrow = Any  # an array or a chunked array
compute: Any = pyarrow.compute  # its functions are generated, so type checkers miss them

TEXT = pa.large_string()
_SAMPLED_CELLS = 50_000


@dataclass(frozen=True)
class Cells:
    """Numbers, booleans, dates or text.

    Attributes:
        values: text is stripped, and "" where empty. Other types are null there.
        spelling: fetches the text that the values were parsed from, for names such as 3.10.
        is_nominal: whether the source says that the values are categories.
        levels: the categories from low to high, if the source orders them.
    """

    values: Arrow
    spelling: Callable[[], Arrow] | None = None
    is_nominal: bool = False
    levels: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        return self.values.type == TEXT

    @property
    def is_number(self) -> bool:
        return pa.types.is_integer(self.values.type) or pa.types.is_floating(self.values.type)

    @property
    def is_boolean(self) -> bool:
        return pa.types.is_boolean(self.values.type)

    @property
    def is_date(self) -> bool:
        return pa.types.is_timestamp(self.values.type) or pa.types.is_date(self.values.type)

    @functools.cached_property
    def text(self) -> Arrow:
        if self.is_text:
            return self.values
        return self.spelling() if self.spelling else _as_text(self.values)

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Cells":
        spelling = self.spelling
        taken = None if spelling is None else lambda: spelling().take(rows)
        return replace(self, values=self.values.take(rows), spelling=taken)


def of_text(texts: Iterable[str | None]) -> Cells:
    texts = list(texts)
    try:
        values = pa.array(texts, TEXT)
    except UnicodeEncodeError:  # half of a surrogate pair, where a program cut an emoji in two
        values = pa.array([t and t.encode(errors="backslashreplace").decode() for t in texts], TEXT)
    return Cells(stripped(values))


def of_arrow(values: Arrow) -> Cells:
    """Types that have no meaning here, such as lists, become text."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        categories = of_arrow(whole.dictionary)
        plain = categories.values.take(whole.indices)
        plain = plain.fill_null("") if categories.is_text else plain
        levels = tuple(categories.text.to_pylist()) if kind.ordered else ()
        return Cells(plain, is_nominal=True, levels=levels)
    if pa.types.is_floating(kind):
        values = values.cast(pa.float32()) if pa.types.is_float16(kind) else values
        is_nan = compute.is_nan(values)
        return Cells(compute.if_else(is_nan, None, values) if is_any(is_nan) else values)
    cells = Cells(values)
    return (
        cells if cells.is_number or cells.is_boolean or cells.is_date else Cells(_as_text(values))
    )


def joined(parts: Sequence[Cells]) -> Cells:
    """One column after another. If their types differ, so that no one type holds them, as text."""

    def text() -> Arrow:
        return _concatenated(part.text for part in parts)

    is_nominal = all(part.is_nominal for part in parts)
    levels = parts[0].levels if len({part.levels for part in parts}) == 1 else ()
    if len({part.values.type for part in parts}) > 1:
        return Cells(text(), None, is_nominal, levels)
    spelling = text if any(part.spelling for part in parts) else None
    return Cells(_concatenated(part.values for part in parts), spelling, is_nominal, levels)


def stripped(text: Arrow) -> Arrow:
    return compute.utf8_trim_whitespace(text).fill_null("")


def is_any(mask: Arrow) -> bool:
    return bool(compute.any(mask).as_py())


def is_filled(values: Arrow) -> Arrow:
    return compute.not_equal(values, "") if values.type == TEXT else values.is_valid()


def as_series(text: Arrow) -> Any:
    return pd.Series(pd.arrays.ArrowStringArray(text))


def sample(columns: Sequence[Arrow]) -> Any:
    """The text of evenly spaced rows, as one Series."""
    rows = np.arange(0, len(columns[0]), 1 + len(columns[0]) * len(columns) // _SAMPLED_CELLS)
    return as_series(_concatenated(column.take(rows) for column in columns))


def _concatenated(arrays: Iterable[Arrow]) -> Arrow:
    arrays = list(arrays)
    chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
    return pa.chunked_array(chunks, arrays[0].type)


def _as_text(values: Arrow) -> Arrow:
    try:
        return stripped(values.cast(TEXT))
    except pa.ArrowException:  # lists, structs and bytes
        return of_text(None if value is None else str(value) for value in values.to_pylist()).values
