"""One column of a table, in the type that its source gave it."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
from jaxtyping import Int

Arrow: TypeAlias = pa.Array | pa.ChunkedArray
compute: Any = pyarrow.compute  # its functions are generated, so type checkers miss them

TEXT = pa.large_string()
_SAMPLED_CELLS = 50_000


class Marks(NamedTuple):
    """How the numbers in a column of text are written.

    Attributes:
        decimal: the decimal mark.
        doubtful: the marks with which a number such as 1,234 is refused, as it has two readings.
    """

    decimal: str = "."
    doubtful: str = ""


@dataclass(frozen=True)
class Cells:
    """Numbers, booleans, dates or text.

    Attributes:
        values: text is stripped, and "" where empty. Other types are null there.
        spelling: the text that the values were parsed from, for names such as 3.10.
        is_nominal: whether the source says that the values are categories.
        levels: the categories from low to high, if the source orders them.
        marks: how to read numbers from the text.
    """

    values: Arrow
    spelling: Arrow | None = None
    is_nominal: bool = False
    levels: tuple[str, ...] = ()
    marks: Marks = Marks()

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
        return _as_text(self.values) if self.spelling is None else self.spelling

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Cells":
        spelling = None if self.spelling is None else self.spelling.take(rows)
        return replace(self, values=self.values.take(rows), spelling=spelling)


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
    is_nominal = all(part.is_nominal for part in parts)
    levels = parts[0].levels if len({part.levels for part in parts}) == 1 else ()
    marks = _joined_marks([part.marks for part in parts])
    if len({part.values.type for part in parts}) > 1:
        return Cells(_concatenated(part.text for part in parts), None, is_nominal, levels, marks)
    is_parsed = any(part.spelling is not None for part in parts)
    spelling = _concatenated(part.text for part in parts) if is_parsed else None
    return Cells(_concatenated(part.values for part in parts), spelling, is_nominal, levels, marks)


def _joined_marks(parts: Sequence[Marks]) -> Marks:
    """A part that is in no doubt settles the others, unless another such part disagrees."""
    deciding = [marks for marks in parts if not marks.doubtful] or parts
    if len({marks.decimal for marks in deciding}) > 1:
        return Marks(deciding[0].decimal, ",.")
    return Marks(deciding[0].decimal, "".join(marks.doubtful for marks in deciding))


def stripped(text: Arrow) -> Arrow:
    return compute.utf8_trim_whitespace(text).fill_null("")


def is_any(mask: Arrow) -> bool:
    return bool(compute.any(mask).as_py())


def as_series(text: Arrow) -> pd.Series:
    return pd.Series(pd.arrays.ArrowStringArray(text))


def spaced_rows(columns: Sequence[Arrow]) -> Arrow:
    """The cells of evenly spaced rows, as one column."""
    rows = np.arange(0, len(columns[0]), 1 + len(columns[0]) * len(columns) // _SAMPLED_CELLS)
    return _concatenated(column.take(rows) for column in columns)


def sample(columns: Sequence[Arrow]) -> pd.Series:
    """The text of evenly spaced rows."""
    return as_series(spaced_rows(columns))


def _concatenated(arrays: Iterable[Arrow]) -> Arrow:
    arrays = list(arrays)
    chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
    return pa.chunked_array(chunks, arrays[0].type)


def _as_text(values: Arrow) -> Arrow:
    try:
        return stripped(values.cast(TEXT))
    except pa.ArrowException:  # lists, structs and bytes
        return of_text(None if value is None else str(value) for value in values.to_pylist()).values
