"""The groups within which rows are compared, where a numbering may start again."""

from typing import Any

import numpy as np
import pandas as pd

from pacpair._apps.tables._patterns import are_whole
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import counted, quoted

_LATEST_START, _LEAST_KEPT = 3, 0.9  # what was numbered from 0 or 1 may have lost a few


def read_groups(table: Table, column: str, y: Numbers | None) -> Indices:
    """Each row's group. With labels `y`, rows are compared only within one run of the numbering.

    Two files that each number their queries from 1 may or may not mean the same queries. Comparing
    within each is right either way. Equal numbers become a cluster if their rows are alike.
    """
    groups = pd.factorize(table.names(column))[0]
    if y is not None and (parts := _numberings(table, column)).any():
        apart = pd.factorize(groups * (parts.max() + 1) + parts)[0]
        # A file for each label, say, leaves no pairs within a file.
        if _groups_with_pairs(y, apart) > _groups_with_pairs(y, groups):
            table.notes.append(
                f"The numbers in {quoted(column)} start again, and rows are compared only within "
                "one numbering."
            )
            groups = apart
    table.notes.append(f"{counted(groups.max() + 1, 'group')} in {quoted(column)}.")
    return groups


def numbers_each_file(table: Table, column: str) -> bool:
    """Whether each of several files numbers its rows from the start, with few gaps."""
    if len(table.files) == 1 or (numbers := _numbers(table, column)) is None:
        return False
    return all(
        own.min() <= _LATEST_START and len(np.unique(own)) == len(own) >= _LEAST_KEPT * own.max()
        for own in np.split(numbers, np.flatnonzero(np.diff(table.origins)) + 1)
    )


def _numbers(table: Table, column: str) -> Numbers | None:
    """The number in each name, such as 7 or q7, if all have one."""
    if not (table.cells[column].is_text or are_whole(table, column)):
        return None
    codes, names = table.written(column).factorize()
    digits: Any = pd.Series(names).str.extract(r"^\D*(\d+)(?:\.0+)?$", expand=False)
    return None if digits.isna().any() else digits.to_numpy(float)[codes]


def _numberings(table: Table, column: str) -> Indices:
    """For each row, how often the numbering has started again: in a new file, or within one."""
    if (numbers := _numbers(table, column)) is None:
        return np.zeros(len(table), int)
    steps, is_new_file = np.diff(numbers), np.diff(table.origins) != 0
    falls = (steps < 0) & ~is_new_file
    if (numbers[1:][falls] > _LATEST_START).any():  # the rows are in no order
        falls[:] = False
    parts = np.cumulative_sum(falls | is_new_file, include_initial=True)
    restarts = np.minimum.reduceat(numbers, np.unique(parts, return_index=True)[1]) <= _LATEST_START
    return (np.cumsum(restarts) - restarts[0])[parts]


def _groups_with_pairs(y: Numbers, groups: Indices) -> int:
    return int(np.count_nonzero(pd.Series(y).groupby(groups).nunique() > 1))
