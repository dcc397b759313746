"""From a table's columns to a matrix, by rules that are learned once and saved with the model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps.tables._amounts import PERCENT, read_amounts
from pacpair._apps.tables._dates import read_days
from pacpair._apps.tables._limits import require_size
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import counted, listing, quoted
from pacpair.estimators import Matrix

KINDS = (None, "amount", "date", "ordered", "blank")

_CACHED_VALUES = 2**16  # that fit in a processor's cache, as float64
_COPIED_TOGETHER = 32  # columns, which are held until then


class Column(NamedTuple):
    """One feature or, for categories without an order, one for each of their `values`.

    Attributes:
        sources: the table's column or, for a preference, those of the two options.
        fill: what stands in for a missing number.
        kind: one of `KINDS`; None for plain numbers and categories.
        unit: that of an amount, or the order of a date's day and month.
        blanks: further words that stand for a missing number.
        span: the first and last date of the training rows. No trend is followed beyond them.
    """

    name: str
    sources: list[str]
    fill: float | None = None
    values: list[str] | None = None
    kind: str | None = None
    unit: str | None = None
    blanks: list[str] | None = None
    span: list[float] | None = None

    @property
    def is_one_hot(self) -> bool:
        return self.values is not None and self.kind is None

    @property
    def features(self) -> list[str]:
        return [f"{self.name} = {v}" for v in self.values or ()] if self.is_one_hot else [self.name]

    @property
    def meaning(self) -> str | None:
        """What the feature is, where the cells are not simply its values."""
        if self.kind == "amount":
            amounts = f"amounts in {self.unit}" if self.unit else "signed numbers"
            return "shares of 1" if self.unit == PERCENT else amounts
        ranks = f"its place, from 0, in {listing(self.values or ())}"
        return {"date": "days since 1970", "ordered": ranks}.get(self.kind or "")

    def numbers(self, table: Table, source: str) -> Numbers:
        """The one feature, NaN where it is missing."""
        match self.kind:
            case "amount":
                return read_amounts(table, source, self.unit or "")
            case "date":
                return read_days(table, source, self.unit)[0]
            case "ordered":
                codes, is_empty = self.codes(table, source)
                is_new = (codes < 0) & ~is_empty & ~table.is_missing(source)
                table.refuse(is_new, source, f"{{}} is none of {listing(self.values or ())}")
                return np.where(codes < 0, np.nan, codes)
            case "blank":
                return 1.0 * (table.is_missing(source) | table.has(source, self.blanks or ()))
        return table.numbers(source, blanks=self.blanks or ())

    def codes(self, table: Table, source: str) -> tuple[Indices, Any]:
        """Each cell's place in `values` or -1, and which cells are empty."""
        words = table.normalised(source)
        return pd.Index(self.values, object).get_indexer(pd.Index(words, object)), words == ""


class FeatureEncoder(NamedTuple):
    """The columns of a table, or the indices of an svmlight file, that a model reads.

    Attributes:
        file_width: the number of columns of a training file that had no header.
    """

    columns: list[Column]
    indices: list[int] | None = None
    file_width: int | None = None

    @property
    def features(self) -> list[str]:
        if self.indices is not None:
            return [f"feature {index}" for index in self.indices]
        return [name for column in self.columns for name in column.features]

    @property
    def sources(self) -> list[str]:
        return [*dict.fromkeys(source for column in self.columns for source in column.sources)]

    def __call__(self, table: Table) -> Matrix:
        """One row per item: for a preference, the first option and then the second."""
        if self.indices is not None:
            if table.sparse is None:
                raise table.error("the model was fitted to svmlight rows, but this is a table")
            return table.sparse[:, self.indices]
        if table.sparse is not None:
            raise table.error("the model was fitted to a table, but these are svmlight rows")
        found = self._find(table)
        options, width = len(self.columns[0].sources), len(self.features)
        require_size(table.files[0], len(table) * options, width)
        x, start = np.zeros((len(table), options, width)), 0
        empty, unseen, beyond, waiting = {}, {}, {}, {}
        for column in self.columns:
            for option, source in enumerate(map(found.__getitem__, column.sources)):
                if not column.is_one_hot:
                    numbers = column.numbers(table, source)
                    is_empty = np.isnan(numbers)
                    empty.setdefault(source, np.count_nonzero(is_empty))
                    if column.span:
                        first, last = column.span
                        beyond[source] = np.count_nonzero((numbers < first) | (numbers > last))
                        numbers = numbers.clip(first, last)
                    if is_empty.any():
                        numbers = np.where(is_empty, column.fill or 0.0, numbers)
                    waiting[option, start] = numbers
                else:
                    codes, is_empty = column.codes(table, source)
                    empty[source] = is_empty.sum()
                    unseen[source] = (codes < 0).sum() - empty[source]
                    x[codes >= 0, option, start + codes[codes >= 0]] = 1
            start += len(column.features)
            if len(waiting) >= _COPIED_TOGETHER or start == width:
                _copy_columns(waiting, x)
                waiting.clear()
        _note(table, empty, "Imputed {} that had no value")
        _note(table, unseen, "Ignored {} with text that the training rows lack, or seldom have")
        _note(table, beyond, "Took the nearest date of the training rows for {} beyond them")
        return x.reshape(-1, width)

    def _find(self, table: Table) -> dict[str, str]:
        """The table's column for each source. Without names, only the count can vouch for it."""
        sources = self.sources
        if self.file_width is not None and not table.has_header:
            if len(table.columns) == len(sources):
                return dict(zip(sources, table.columns, strict=True))
            if len(table.columns) != self.file_width:
                raise table.error(
                    f"without a header it needs the training file's {self.file_width} columns, or "
                    f"only the {len(sources)} features, but it has {len(table.columns)}"
                )
        return {source: table.column(source) for source in sources}


def row_blocks(x: np.ndarray, width: int | None = None) -> Iterator[slice]:
    """Runs of x's rows that fit in the cache, if `width` values of each are used, or all."""
    step = 1 + _CACHED_VALUES // max(width or x[:1].size, 1)
    return (slice(start, start + step) for start in range(0, len(x), step))


def _copy_columns(columns: dict[tuple[int, int], Numbers], x: np.ndarray) -> None:
    """x[:, option, feature] = column. Column after column, each would pass over all of x."""
    for rows in row_blocks(x, len(columns)):
        block = x[rows]
        for (option, feature), numbers in columns.items():
            block[:, option, feature] = numbers[rows]


def _note(table: Table, counts: dict[str, Any], sentence: str) -> None:
    if total := sum(counts.values()):
        where = ", ".join(f"{count:,} in {quoted(name)}" for name, count in counts.items() if count)
        table.notes.append(f"{sentence.format(counted(total, 'cell'))}: {where}.")
