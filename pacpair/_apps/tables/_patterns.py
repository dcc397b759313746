"""What a column's values show of its role, whatever it is called."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import normalise, quoted

COUNT_WORDS = re.compile(r"n|counts?|freq|frequency|times|votes|tally|(?:n|num)_\w+s|\w+_count")

_PROBED_ROWS = 100
_SHORTEST_RUN = 10  # of rows that count up by one
_SHORTEST_ASCENT = 30  # of rows that count up with gaps
_YEARS = (1800, 2100)


def are_whole(table: Table, column: str) -> bool:
    """Whether the first rows hold only whole numbers, which is quick to tell."""
    cells = table.cells[column]
    if cells.is_nominal or not (cells.is_number or cells.is_text):
        return False
    head = [cell for cell in cells.values[:_PROBED_ROWS].to_pylist() if cell not in (None, "")]
    if cells.is_number:
        return bool(head) and all(cell % 1 == 0 for cell in head)
    return bool(head) and all(re.fullmatch(r"-?\d+(?:[.,]0{1,2})?", cell) for cell in head)


def whole_numbers(table: Table, column: str) -> Numbers | None:
    """The column, NaN where it is blank, if it holds nothing but whole numbers."""
    if not are_whole(table, column):
        return None
    values, is_bad = table.parse(column)
    return None if is_bad.any() or (values % 1 > 0).any() else values


def is_counter(table: Table, column: str) -> bool:
    """Whether the values were handed out to the rows of each file, rather than measured."""
    if (values := whole_numbers(table, column)) is None:
        return False
    # Two tables that were numbered apart may have been pasted together.
    restarts = np.flatnonzero((np.diff(values) < 0) & (values[1:] == values[0])) + 1
    files = np.flatnonzero(np.diff(table.origins)) + 1
    parts = np.split(values, restarts if len(restarts) == 1 and not len(files) else files)
    return _is_counter(values) or all(map(_is_counter, parts))


def is_monotone(table: Table, column: str) -> bool:
    """Whether whole numbers rise or fall with every row, as ids do but also a sorted feature."""
    values = whole_numbers(table, column) if len(table) >= _SHORTEST_ASCENT else None
    return values is not None and abs(np.sign(np.diff(values)).sum()) == len(values) - 1


def _is_counter(values: Numbers) -> bool:
    values = values[~np.isnan(values)]
    if (count := len(values)) < _SHORTEST_RUN or np.ptp(values) < 0.98 * (count - 1):
        return False
    if values.min() >= _YEARS[0] and values.max() <= _YEARS[1]:
        return False
    if (np.diff(values) == np.sign(values[-1] - values[0])).all():
        return True
    # Measurements in so narrow a range would often be equal, as birthdays are.
    distinct = np.unique(values)
    span = np.ptp(distinct) / np.diff(distinct).min() + 1
    repeats, expected = count - len(distinct), count + span * np.expm1(-count / span)
    return bool(repeats <= 0.02 * count and special.pdtr(repeats, max(expected, 0)) < 1e-4)


def are_places(y: Numbers, groups: Indices | None) -> bool:
    """Whether nearly every group's values are 1, 2, 3, ..., in which equal values share a place."""
    if not len(y) or y.min() != 1 or (y % 1).any():
        return False
    within: Any = pd.Series(y).groupby(np.zeros(len(y), int) if groups is None else groups)
    is_spread = 2 * within.transform("nunique") > within.transform("size")
    return bool(np.mean((within.rank(method="min") == y) & is_spread) >= 0.9)


def sets_of(table: Table, label: str) -> Callable[[Indices], str | None] | None:
    """A test of whether some groups are the label's sets, which says how. None if it has none."""
    if table.is_numeric(label):
        y = table.parse(label)[0]
    else:
        y = np.where(table.is_missing(label), np.nan, table.codes(label))
    is_known = ~np.isnan(y)
    y = y[is_known]
    if len(values := np.unique(y)) < 2 or (len(values) > 2 and (values[0] != 1 or any(values % 1))):
        return None

    def pattern(codes: Indices) -> str | None:
        codes = codes[is_known]
        sizes = np.bincount(codes)
        if sizes[sizes > 1].sum() < 0.9 * len(y) or (count := np.sum(sizes > 1)) < 3:
            return None
        if len(values) > 2:
            is_clear = special.gammaln(sizes + 1).sum() > 14 and sizes.max() <= 2 * values[-1]
            return "the label is an order" if is_clear and are_places(y, codes) else None
        # By chance, a set has exactly one row of either label at most half of the time.
        exact = max(np.sum((np.bincount(codes, y == v) == 1) & (sizes > 1)) for v in values)
        is_clear = exact >= 0.9 * count and special.bdtrc(exact - 1, count, 0.5) < 1e-5
        return "one row is chosen" if is_clear else None

    return pattern


def refuse_counts(
    table: Table,
    label: str,
    columns: Sequence[str],
    free: Sequence[str],
    remedy: Callable[[str], str],
) -> None:
    """A cross-tabulation has each combination of values once, beside how often it was seen.

    Args:
        remedy: the argument by which to say that the column of a name is no count.
    """
    for name in columns:
        is_named = COUNT_WORDS.fullmatch(normalise(name))
        if not (is_named or name == table.columns[-1]) or len(free) < 2:
            continue
        if (counts := whole_numbers(table, name)) is None or not np.all(counts >= 0):
            continue
        keys, combinations, size = np.zeros(len(table), np.int64), 1, 1
        for other in (label, *(other for other in free if other != name)):
            size = int((codes := table.codes(other)).max()) + 1
            if (combinations := combinations * size) > (2 if is_named else 1) * len(table):
                break
            keys = keys * size + codes
        else:
            if size < len(table) and len(np.unique(keys)) == len(table):
                raise table.error(
                    f"each row seems to stand for as many cases as {quoted(name)} says. Repeat the "
                    f"rows that often or, if each is one case, give {remedy(name)}"
                )
