"""A column of dates, or of numbers that stand for time. Day and month are never guessed."""

import contextlib
import functools
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float

from pacpair._apps.tables._cells import sample
from pacpair._apps.tables._numbers import MISSING
from pacpair._apps.tables._table import Numbers, Table
from pacpair._apps.tables._words import argument, normalise, quoted

ORDERS = ("day-first", "month-first")

_YEAR_LAST = r"^(\d{1,2})\s*[./-]\s*(\d{1,2})\s*[./-]\s*(\d{4}|\d{2})(?!\d)"
_WEEKDAY = r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"
_HAS_YEAR = r"\d{4}|\d[- ][^\W\d]{3,}[- ]\d{2}"  # without one, the parser would take this year
_UNIX_SECONDS = (10**9, 4 * 10**9)  # from 2001 to 2096
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = r"(?:1[6-9]|2[0-2])\d\d"
# Stricter than the parser, which also takes codes and version numbers.
_DATE = (
    rf"(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{_YEAR}|\d\d?/\d\d?/\d\d|"
    rf"\d\d?[- ]{_MONTH}[- ](?:\d\d|{_YEAR})|{_MONTH}[- ](?:\d\d?,? )?{_YEAR})(?:[T ,].{{4,30}})?"
)
_NAMED_AS_DATE = re.compile(r"(?:.*_)?(?:date|datetime|timestamp)(?:_.*)?|.*ed_at")
_PERIODS = ("time", "day", "week", "month", "year", "period")
_STAMPS = [_UNIX_SECONDS, (1900_01_01, 2100_01_01), (1900_01, 2100_01)]
_YEAR_MONTH = rf"^({_YEAR})[-/](0[1-9]|1[0-2])$"
_NO_DATE = "{} is not a date, such as 2024-08-31"


def read_times(table: Table, column: str, dates: str | None) -> pd.Series:
    """Dates in UTC, or numbers. `dates` is one of `ORDERS`, if the user said."""
    cells = pd.Series(table.names(column), dtype="string[pyarrow]")
    times = _as_compact_dates(cells)
    if times is None and table.is_numeric(column):
        numbers = table.numbers(column)
        table.refuse(np.isnan(numbers), column, "{} is not a time")
        if not _UNIX_SECONDS[0] <= numbers.min() <= numbers.max() < _UNIX_SECONDS[1]:
            table.log.note(f"Time is the number in {quoted(column)}; higher is later.")
            return pd.Series(numbers)
        times = pd.to_datetime(pd.Series(numbers), unit="s")
    elif times is None:
        advice = "give " + " or ".join(argument("dates", order) for order in ORDERS)
        times, _ = _parse(table, column, cells, dates, advice)
    table.refuse(times.isna().to_numpy(), column, _NO_DATE)
    first, last = (moment.date() for moment in (times.min(), times.max()))
    table.log.note(f"The dates in {quoted(column)} run from {first} to {last}.")
    return times


def _as_compact_dates(cells: pd.Series) -> pd.Series | None:
    """The dates if every cell is one such as 20240831."""
    if not cells.str.fullmatch(r"\d{8}").all():
        return None
    times = pd.to_datetime(cells, format="%Y%m%d", errors="coerce", utc=True)
    return None if times.hasnans else times


def has_dates(table: Table, column: str) -> bool:
    """Whether most of the filled cells are written as dates."""
    if not (cells := table.cells[column]).is_text:
        return cells.is_date
    some = sample([cells.text])
    filled = some.loc[~some.str.lower().isin(MISSING)]
    return bool(2 * filled.str.fullmatch(_DATE).sum() > len(filled))


def is_dated(table: Table, column: str) -> bool:
    """Whether it holds dates or months, or numbers that stand for them, such as Unix seconds."""
    if not table.is_numeric(column):
        return has_dates(table, column) or _has_months(table, column)
    if _NAMED_AS_DATE.fullmatch(name := normalise(column)):
        return True
    if name not in _PERIODS:
        return False
    # It may as well be a duration or an age, unless its values or its order say otherwise.
    numbers = table.parse(column)[0]
    is_stamp = any(((low <= numbers) & (numbers < high)).all() for low, high in _STAMPS)
    return is_stamp or bool((np.diff(numbers) >= 0).all())


def read_moments(table: Table, column: str) -> Numbers:
    """Numbers that rise with a column of dates, months or numbers, NaN where it is blank."""
    if table.is_numeric(column):
        return table.numbers(column)
    if _has_months(table, column):
        return table.written(column).str.extract(_YEAR_MONTH).astype(float).to_numpy() @ [12, 1]
    try:
        return read_days(table, column, None)[0]
    except ValueError:
        # Both readings put the firsts of months, such as 01/03/2024, in the same order.
        with contextlib.suppress(ValueError):
            one, other = (pd.Series(read_days(table, column, order)[0]) for order in ORDERS)
            if one.rank().equals(other.rank()):
                return one.to_numpy()
        raise


def _has_months(table: Table, column: str) -> bool:
    cells = table.cells[column]
    return cells.is_text and 2 * sample([cells.text]).str.match(_YEAR_MONTH).mean() > 1


def find_dates(table: Table, columns: Iterable[str]) -> dict[str, Numbers]:
    """The moments in each dated column that has one reading."""
    found = {}
    for name in columns:
        if is_dated(table, name):
            with contextlib.suppress(ValueError):
                found[name] = read_moments(table, name)
    return found


def read_days(table: Table, column: str, order: str | None) -> tuple[Numbers, str | None]:
    """Days since 1970 in UTC or NaN, and the order of day and month if the cells show one."""
    if (cells := table.cells[column]).is_date:
        times = pd.to_datetime(cells.values.to_pandas(), errors="coerce", utc=True)
    else:
        text = table.written(column)
        dates = text.where(text.str.fullmatch(_DATE), "")
        times, order = _parse(table, column, dates, order, "write it as 2024-08-31")
    table.refuse(times.isna().to_numpy() & ~table.is_missing(column), column, _NO_DATE)
    moments = times.dt.tz_localize(None).to_numpy("datetime64[s]")
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "D"), order


def _parse(
    table: Table, column: str, cells: pd.Series, order: str | None, advice: str
) -> tuple[pd.Series, str | None]:
    """Each row's time or NaT, and the order of day and month that was given or is shown."""
    codes, distinct = cells.factorize()
    texts = pd.Series(distinct, dtype=object).str.replace(_WEEKDAY, "", regex=True)
    numbers = texts.str.extract(_YEAR_LAST).to_numpy(float)
    order = _find_order(table, column, numbers[codes], order, advice)
    is_year_last = ~np.isnan(numbers[:, 0])
    if order == "day-first":  # pandas' `dayfirst` would also swap those of 2024/02/01
        texts = texts.str.replace(_YEAR_LAST, r"\2/\1/\3", regex=True)
    dates = texts.where(is_year_last | texts.str.contains(_HAS_YEAR))
    read = functools.partial(pd.to_datetime, format="mixed", errors="coerce", utc=True)
    times = read(dates).dt.as_unit("us")
    # In any other form, such as 10:00 01/02/2024, pandas would choose the order cell by cell.
    is_other = ~is_year_last & ~texts.str.match(r"\d{4}") & times.notna()
    is_guessed = is_other & (read(dates.where(is_other), dayfirst=True) != times)
    problem = "{} may start with the day or the month; write it as 2024-08-31"
    table.refuse(is_guessed.to_numpy()[codes], column, problem)
    # pandas reads a year such as 70 as the nearest one, but results lie in the past.
    is_late = ~texts.str.contains(r"\d{4}") & (times.dt.year > pd.Timestamp.now().year + 1)
    times = times.mask(is_late, times - pd.DateOffset(years=100))
    return times.iloc[codes].reset_index(drop=True), order


def _find_order(
    table: Table, column: str, numbers: Float[np.ndarray, "rows 3"], order: str | None, advice: str
) -> str | None:
    """The one order that fits every date such as 31/08/2024, since pandas would guess for each.

    Args:
        numbers: the three of each such date, and NaN in the other rows.
        order: the order that the user gave, if any.
        advice: what to do if both orders fit.
    """
    first, second, _ = numbers.T
    is_year_last = ~np.isnan(first)
    if order is None and _may_start_with_year(*numbers[is_year_last].T):
        problem = "{} may start with the year; write the years with four digits"
        table.refuse(is_year_last, column, problem)
    if order is None and (first > 12).any():
        order = "day-first"
    elif order is None and (second > 12).any():
        order = "month-first"
    elif order is None:
        problem = f"{{}} may start with the day or the month; {advice}"
        table.refuse(is_year_last & (first != second), column, problem)
    start, months = ("day", second) if order == "day-first" else ("month", first)
    table.refuse(months > 12, column, f"{{}} is not a date that starts with the {start}")
    return order


def _may_start_with_year(first: Numbers, second: Numbers, third: Numbers) -> bool:
    """As in 24-08-31: the last number could always be a day, and varies far more than the first."""
    are_valid = (second <= 12).all() and ((third >= 1) & (third <= 31)).all()
    return bool(are_valid and len(np.unique(third)) > 2 * len(np.unique(first)))
