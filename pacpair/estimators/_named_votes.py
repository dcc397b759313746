"""What a `Leaderboard` is given, checked and numbered."""

import datetime
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from pacpair._core.checks import require, require_finite, require_shape
from pacpair._core.labels import read_weights
from pacpair.estimators._scaling import Codes, Rows

Names = Shaped[np.ndarray, " names"]  # of any hashable objects
Covariates = Float[np.ndarray, "rows covariates"]

_LISTED_NAMES = 8
_DAY = 86_400  # seconds


class Times(NamedTuple):
    """Numbers as they were given, or dates as days since 1970."""

    values: Rows
    are_dates: bool


def index(names: Any, title: str | None = None) -> pd.Index:
    return pd.Index(names, dtype=object, name=title, tupleize_cols=False)


def some(names: Any) -> str:
    more = f" and {len(names) - _LISTED_NAMES} more" if len(names) > _LISTED_NAMES else ""
    return ", ".join(map(str, names[:_LISTED_NAMES])) + more or "none"


def as_frame(table: Any) -> pd.DataFrame:
    """A DataFrame, from rows, an array, or a table of pandas, polars or Arrow."""
    if not isinstance(table, pd.DataFrame | pd.Series) and hasattr(table, "to_pandas"):
        table = table.to_pandas()
    return pd.DataFrame(table, copy=False)


def column_names(table: Any) -> list[Hashable]:
    """Empty for rows and arrays."""
    return list(getattr(table, "column_names", getattr(table, "columns", [])))


def read_matchups(X: Any) -> tuple[Codes, Codes, Names, Rows | None]:
    """The codes of each row's two names, those names, and the first one's advantage if any."""
    table = as_frame(X)
    if len(table) == 0 or table.shape[1] not in (2, 3):
        raise ValueError(
            f"X must have rows of two names and, optionally, an advantage; got shape {table.shape}"
        )
    advantages = None
    if table.shape[1] == 3:
        advantages = numbers("X's third column, the advantage,", table.iloc[:, 2])
    (first, second), names = numbered("names", table.iloc[:, 0], table.iloc[:, 1])
    return first, second, names, advantages


def numbered(what: str, *columns: pd.Series) -> tuple[list[Codes], Names]:
    """Codes that follow the sorted names, so that the order of the rows changes nothing."""
    parts = [pd.factorize(column) for column in columns]
    for codes, _ in parts:
        require(codes >= 0, f"{what} must not be missing")
    found = [np.fromiter(names.tolist(), object) for _, names in parts]
    names = pd.unique(np.concatenate(found)).tolist()
    try:
        names = sorted(names)
    except TypeError:
        names = sorted(names, key=repr)
    names = np.fromiter(names, object)
    places = (index(names).get_indexer(index(part)).astype(np.int32) for part in found)
    return [place[codes] for place, (codes, _) in zip(places, parts, strict=True)], names


def read_ids(name: str, values: Any, count: int) -> tuple[Codes, Names]:
    """One id for each vote, as codes and their names."""
    column = _as_series(name, values, count)
    (codes,), names = numbered(f"{name}s", column)
    return codes, names


def read_counts(sample_weight: Any, count: int) -> Rows:
    if sample_weight is None:
        return np.broadcast_to(1.0, count)
    read_weights(sample_weight, count, "row")
    return np.asarray(sample_weight, float)


def read_places(column: pd.Series) -> Rows:
    """Finite numbers, or `inf` for an unranked item."""
    is_unranked = (column == np.inf).to_numpy(bool, na_value=False)
    return np.where(is_unranked, np.inf, numbers("places", column.mask(is_unranked, 0)))


def read_times(time: Any, count: int) -> Times:
    column = _as_series("time", time, count).infer_objects()
    require(column.notna(), "time must not be missing")
    if pd.api.types.is_numeric_dtype(column):
        return Times(numbers("time", column), are_dates=False)
    try:
        is_dated = all(isinstance(t, str | datetime.date) for t in column.unique())
        dates = pd.to_datetime(column, format="ISO8601", utc=True) if is_dated else None
    except (TypeError, ValueError):
        dates = None
    if dates is None or dates.isna().any():
        raise ValueError(
            "time must be numbers, dates, or text such as 2024-08-31; "
            f"convert other forms with pandas.to_datetime. It starts with {column.iloc[0]!r}"
        )
    seconds = dates.dt.tz_localize(None).to_numpy("datetime64[s]").astype(float)
    return Times(seconds / _DAY, are_dates=True)


def as_dates(days: Any) -> pd.Index:
    return pd.Index(np.rint(days * _DAY).astype(np.int64).astype("datetime64[s]"))


def read_covariates(
    covariates: Any, count: int, expected: Sequence[Hashable] | None = None
) -> tuple[Covariates, list[Hashable]]:
    """The values and their names. Named columns are put in the `expected` order."""
    if covariates is None:
        return np.zeros((count, len(expected or []))), list(expected or [])
    table = as_frame(covariates)
    if len(table) != count or not table.columns.is_unique:
        raise ValueError(
            f"covariates must have one row per vote, {count}, and distinct columns; "
            f"got shape {table.shape}"
        )
    if expected is not None:
        if isinstance(table.columns, pd.RangeIndex) and table.shape[1] == len(expected):
            table = table.set_axis(index(expected), axis=1)
        if set(table.columns) != set(expected):
            raise ValueError(
                f"the covariates of fit were {some(expected)}; got {some(list(table.columns))}"
            )
        table = table.loc[:, list(expected)]
    return numbers("covariates", table), list(table.columns)


def numbers(name: str, values: Any) -> Any:
    try:
        values = values.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}") from error
    require_finite(name, values)
    return values


def _as_series(name: str, values: Any, count: int) -> pd.Series:
    if not isinstance(values, pd.Series) and hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, str) or not np.iterable(values):
        raise ValueError(f"{name} must hold one value per vote; got {values!r}")
    if not hasattr(values, "shape"):
        values = np.fromiter(values, object)  # or NumPy would split tuples
    require_shape(name, values, count, "vote")
    return values if isinstance(values, pd.Series) else pd.Series(values)
