"""Covariates of votes: a column that favours the first item, or a column for each side."""

from os.path import commonprefix
from typing import NamedTuple

import numpy as np

from pacpair._apps.tables._table import Numbers, Table
from pacpair._apps.tables._words import normalise


class Covariate(NamedTuple):
    """One column as it is, or two as (first - second)/(first + second)."""

    name: str
    columns: list[str]

    def read(self, table: Table) -> Numbers:
        columns = [table.column(name) for name in self.columns]
        values = [table.numbers(column) for column in columns]
        for column, numbers in zip(columns, values, strict=True):
            table.refuse(np.isnan(numbers), column, "a covariate cannot be missing")
            if len(columns) == 2:
                table.refuse(numbers < 0, column, "{} is negative, so give one column of gaps")
        if len(columns) == 1:
            return values[0]
        first, second = values
        return (first - second) / np.where(first + second > 0, first + second, 1)


def find_covariate(table: Table, name: str, sides: tuple[str, str]) -> Covariate:
    """The column of this name, or else a pair that is marked as the `sides` are."""
    if not table.first_of([name]):
        for marks in (sides, _marks(*sides)):
            spellings = ([f"{name}_{m}", f"{m}_{name}", name + m, m + name] for m in marks)
            first, second = map(table.first_of, spellings)
            if first and second:
                return Covariate(name, [first, second])
    column = table.column(name)
    return Covariate(column, [column])


def _marks(first: str, second: str) -> list[str]:
    """What tells two columns' names apart.

    >>> _marks("model_a", "model_b"), _marks("HomeTeam", "AwayTeam")
    (['a', 'b'], ['home', 'away'])
    """
    names = [normalise(first), normalise(second)]
    start, end = (len(commonprefix([name[::way] for name in names])) for way in (1, -1))  # noqa: RUF071
    return [name[start : len(name) - end] for name in names]
