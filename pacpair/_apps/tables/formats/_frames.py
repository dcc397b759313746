"""Tables whose columns come with types: DataFrames of pandas and polars, Arrow tables, Parquet."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pacpair._apps.tables._cells import Cells, of_arrow, of_text
from pacpair._apps.tables._limits import require_size
from pacpair._apps.tables._table import File, Table
from pacpair._apps.tables._words import quoted

PARQUET_SUFFIXES = (".parquet", ".pq")

_NAME = "the DataFrame"  # in messages, where a file's name would stand
_PLAIN = ("boolean", "integer", "floating", "mixed-integer-float", "date", "datetime")


def is_frame(data: object) -> bool:
    is_arrow = hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")
    return is_arrow or isinstance(data, pd.DataFrame)


def read_frame(frame: Any, name: str = _NAME) -> Table:
    """The columns without the index. Rows are numbered from 1, as those of a Parquet file are."""
    file = File(Path(name), name)
    if not isinstance(frame, pd.DataFrame):
        return _from_arrow(file, _of_polars(frame) if hasattr(frame, "to_arrow") else frame)
    if frame.columns.nlevels == 2:  # (option, feature), as `PreferenceModel` takes them
        options = list(frame.columns.unique(0))
        frame = frame.set_axis([f"{f}_{options.index(o) + 1}" for o, f in frame.columns], axis=1)
    has_header = not (
        isinstance(frame.columns, pd.RangeIndex) or [*frame.columns] == [*range(frame.shape[1])]
    )
    names = [str(column) if has_header else "" for column in frame.columns]
    columns = (_cells(column) for _, column in frame.items())
    table = Table.of(file, names, columns, np.arange(1, len(frame) + 1))
    return dataclasses.replace(table, has_header=has_header)


def read_parquet(file: File) -> Table:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(file.path) as source:
            names = [name for name in source.schema_arrow.names if not name.startswith("__index_")]
            require_size(file, source.metadata.num_rows, len(names))
            data = source.read(names)
            data.validate(full=True)
            return _from_arrow(file, data)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"{file}: this is not a readable Parquet file ({error})") from None


def _of_polars(frame: Any) -> Any:
    """As an Arrow table. Some releases of polars, Colab's among them, forget an Enum's order."""
    data = frame.to_arrow()
    for place, kind in enumerate(getattr(frame, "dtypes", ())):
        if type(kind).__name__ == "Enum":
            column = data.column(place).combine_chunks()
            ordered = pa.DictionaryArray.from_arrays(
                column.indices, column.dictionary, ordered=True
            )
            data = data.set_column(place, data.schema.names[place], ordered)
    return data


def _from_arrow(file: File, data: pa.Table) -> Table:
    lines = np.arange(1, data.num_rows + 1)
    return Table.of(file, data.schema.names, map(of_arrow, data.columns), lines)


def _cells(column: Any) -> Cells:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _cells(pd.Series(column.cat.categories, name=column.name)).values
        if isinstance(categories, pa.ChunkedArray):
            categories = categories.combine_chunks()
        codes = pa.array(column.cat.codes.to_numpy(), mask=column.isna().to_numpy())
        return of_arrow(
            pa.DictionaryArray.from_arrays(codes, categories, ordered=column.cat.ordered)
        )
    is_object = column.dtype == object
    try:
        if not isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype) and (
            not is_object or pd.api.types.infer_dtype(column) in _PLAIN
        ):
            return of_arrow(pa.array(column))
    except (pa.ArrowException, OverflowError) as error:
        if not is_object:
            name = quoted(str(column.name))
            raise ValueError(
                f"{_NAME}, column {name}: {column.dtype} cannot be read ({error})"
            ) from None
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return of_text(None if is_missing else str(_plain(value)) for value, is_missing in cells)


def _plain(value: Any) -> Any:
    """pandas reads Parquet's lists as arrays, whose text has no commas and leaves values out."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim):
        return [*map(_plain, value if isinstance(value, list) else value.tolist())]
    return value
