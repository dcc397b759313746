"""Which features a table's columns give: the rules that a `FeatureEncoder` then applies."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pacpair._apps.tables._amounts import find_unit, is_money
from pacpair._apps.tables._dates import has_dates, is_dated, read_days
from pacpair._apps.tables._features import Column, FeatureEncoder
from pacpair._apps.tables._limits import MOST_FEATURES
from pacpair._apps.tables._numbers import NUMBER
from pacpair._apps.tables._syntax import argument, workflow
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import counted, listing, lookalikes, normalise, quoted

_FEW_VALUES = 50  # each of which gets a feature, however rare it is
_COMMON_ROWS, _MOST_COMMON = 5, 500  # among more values, the rows that one needs, and the cap
_COMMON_CELLS = 5 * 10**7  # of the matrix, that all the features of such values may fill
_FEW_AMOUNTS = 10  # as 36 months and 60 months, which are rather categories
_SLIPS = 3  # cells of text among numbers, which the user is asked to correct
_BLANK_WORDS = 3  # distinct words among numbers, which stand for a missing value
_CLEAR = 3.3  # standard errors; chance gives a was-blank feature to one column in a thousand


class Training(NamedTuple):
    """The rows to learn from, and their labels. Held-out rows must not shape a feature."""

    rows: Indices
    y: Numbers
    groups: Indices | None


def learn_encoder(
    table: Table, sources: dict[str, list[str]], training: Training, categorical: Collection[str]
) -> FeatureEncoder:
    """`sources` has the table's column for each feature, or those of two options."""
    if table.sparse is not None:
        indices = np.unique(sparse.csr_array(table.sparse[training.rows]).indices)
        if not 0 < len(indices) <= MOST_FEATURES:
            count = counted(len(indices), "distinct feature")
            raise table.error(f"training needs 1 to {MOST_FEATURES:,} features, but finds {count}")
        return FeatureEncoder([], indices.tolist())
    learner = _Learner(table, training, categorical)
    columns = [column for named in sources.items() for column in learner.columns(*named)]
    if learner.aside:
        table.notes.append(
            f"Set aside, as empty or as text with many values: {listing(learner.aside)}; "
            f"see {argument('categorical')}."
        )
    if not columns:
        raise table.error(
            "no column is left to learn from: features are numbers, dates, or text whose values "
            f"recur. {''.join(f'{why}. ' for why in learner.reasons[:1])}"
            f"For votes on named items, use {workflow('rate')}"
        )
    return FeatureEncoder(columns, file_width=None if table.has_header else len(table.columns))


class _Learner:
    def __init__(self, table: Table, training: Training, categorical: Collection[str]) -> None:
        self.table, self.training, self.categorical = table, training, categorical
        self.aside: list[str] = []  # columns that are empty, or text with many values
        self.reasons: list[str] = []  # why any others were set aside
        self._spare_cells = _COMMON_CELLS

    def columns(self, name: str, sources: list[str]) -> list[Column]:
        """A column's features and, if its blanks say something of the label, one for those."""
        explained = len(self.reasons)
        column = self._column(Column(name, sources))
        if column is None or not column.features:
            if len(self.reasons) == explained:  # or else it has a note of its own
                self.aside.append(name)
            return []
        if column.is_one_hot:
            return [column]
        numbers = np.stack([column.numbers(self.table, s)[self.training.rows] for s in sources])
        if (is_blank := np.isnan(numbers)).all():
            self.aside.append(name)
            return []
        column = column._replace(fill=_median(numbers[~is_blank] if is_blank.any() else numbers))
        if is_dated(self.table, sources[0]):
            column = column._replace(span=[float(np.nanmin(numbers)), float(np.nanmax(numbers))])
        if meaning := column.meaning:
            self.table.notes.append(f"{quoted(name)} is read as {meaning}.")
        if not (is_blank.any() and self._is_telling(is_blank)):
            return [column]
        self.table.notes.append(
            f"A blank in {quoted(name)} bears on the label, so it is a feature."
        )
        return [
            column,
            Column(f"{name} is blank", sources, 0.0, None, "blank", None, column.blanks),
        ]

    def _column(self, column: Column) -> Column | None:
        table, sources = self.table, column.sources
        cells = [table.cells[source] for source in sources]
        if any(source in self.categorical for source in sources):
            return self._one_hot(column, self._counts(sources).index)
        if cells[0].levels and len({each.levels for each in cells}) == 1:
            levels = [*dict.fromkeys(filter(None, map(normalise, cells[0].levels)))]
            return column._replace(kind="ordered", values=levels)
        if all(map(table.is_numeric, sources)) and not any(each.is_nominal for each in cells):
            return self._of_numbers(column)
        counts = self._counts(sources)
        are_few = self._are_few(counts, sources)
        if (len(counts) > _FEW_AMOUNTS or not are_few) and (amounts := self._of_amounts(column)):
            return amounts
        if are_few:
            return self._one_hot(column, counts.index)
        if all(has_dates(table, source) for source in sources):
            return self._of_dates(column)
        return self._of_common_values(column, counts)

    def _of_numbers(self, column: Column) -> Column | None:
        """Mostly numbers. What else it holds may be amounts, slips, words for a blank, or codes."""
        table, sources = self.table, column.sources
        bad = {source: table.parse(source)[1] for source in sources}
        if not (count := sum(is_bad.sum() for is_bad in bad.values())):
            return column
        source = max(bad, key=lambda source: bad[source].sum())
        words = pd.concat([table.written(each)[is_bad] for each, is_bad in bad.items()])
        are_numerals = words.str.fullmatch(NUMBER).all()
        if not are_numerals and (amounts := self._of_amounts(column)):
            return amounts
        flags = f"{argument('categorical')} or {argument('ignore')}"
        if count <= _SLIPS or are_numerals:  # the latter have the other decimal mark
            table.numbers(source, f"; correct it, or give the column to {flags}")  # it raises
        if self._are_few(counts := self._counts(sources), sources):
            return self._one_hot(column, counts.index)
        if len(blanks := sorted({*map(normalise, words.unique())})) <= _BLANK_WORDS:
            problem = f"{{}} is not a number, so {counted(count, 'such cell')} count as blank"
            table.warnings.append(table.describe(bad[source], source, f"{problem}; see {flags}"))
            return column._replace(blanks=blanks)
        self._set_aside(column, table.describe(bad[source], source, "{} is not a number"))
        if count < 0.1 * len(table):
            table.warnings.append(
                f"{quoted(column.name)} is set aside for only {counted(count, 'cell')} of text; "
                f"correct them, or see {flags}"
            )
        return None

    def _of_amounts(self, column: Column) -> Column | None:
        table, cells = self.table, [self.table.cells[source] for source in column.sources]
        units: list[Any] = [
            "" if each.is_number else find_unit(table, source)
            for each, source in zip(cells, column.sources, strict=True)
        ]
        if None in units or not any(each.is_text for each in cells):
            return None
        unit = max(units, key=len)
        if unit == "" and cells[0].is_nominal:  # codes of categories
            return None
        if any(other != unit and (other or not is_money(unit)) for other in units):
            table.warnings.append(
                f"the columns {listing(column.sources)} differ in their unit, so they are not read "
                "as numbers; write them alike"
            )
            return None
        return column._replace(kind="amount", unit=unit)

    def _of_dates(self, column: Column) -> Column | None:
        order = None
        try:
            for source in column.sources:
                order = read_days(self.table, source, order)[1]
        except ValueError as error:
            return self._set_aside(column, str(error))
        return column._replace(kind="date", unit=order)

    def _of_common_values(self, column: Column, counts: Any) -> Column | None:
        """Categories, if those that are common enough to learn from hold most of the rows."""
        height = len(self.table) * len(column.sources)
        common = counts[counts >= _COMMON_ROWS][: min(_MOST_COMMON, self._spare_cells // height)]
        if 2 * common.sum() <= counts.sum():
            return None
        self._spare_cells -= len(common) * height
        self.table.notes.append(
            f"{quoted(column.name)} has {len(counts):,} values, and the {len(common):,} commonest "
            f"are features; see {argument('ignore')}."
        )
        return self._one_hot(column, common.index)

    def _one_hot(self, column: Column, values: Any) -> Column:
        values = sorted(values)
        if alike := lookalikes(values):
            self.table.notes.append(f"These look alike, but are kept apart: {listing(alike)}.")
        return column._replace(values=values)

    def _set_aside(self, column: Column, reason: str) -> None:
        self.reasons.append(reason)
        self.table.notes.append(f"Set aside {quoted(column.name)}, because of {reason}.")

    def _counts(self, sources: Sequence[str]) -> Any:
        """The training rows of each value, the commonest first."""
        words = np.hstack([self.table.normalised(source)[self.training.rows] for source in sources])
        counts = pd.Series(words[words != ""], dtype=object).value_counts(sort=False)
        return counts.sort_values(ascending=False, kind="stable")

    def _are_few(self, counts: Any, sources: Sequence[str]) -> bool:
        return len(counts) <= min(_FEW_VALUES, len(self.training.rows) * len(sources) / 2)

    def _is_telling(self, is_blank: Any) -> bool:
        """Whether blanks go with the label's rank, within groups, more than chance explains."""
        rows, y, groups = self.training
        blanks = is_blank[0] * 1.0 - is_blank[1:].sum(axis=0)
        both: Any = pd.DataFrame({"blank": blanks, "rank": pd.Series(y[rows]).rank()})
        within = np.zeros(len(rows)) if groups is None or len(is_blank) > 1 else groups[rows]
        blanks, ranks = (both - both.groupby(within).transform("mean")).to_numpy().T
        # Each estimate of the spread is too small in some cases, as for a few blanks of one label.
        variance = max(np.sum((blanks * ranks) ** 2), (blanks @ blanks) * np.mean(ranks**2))
        return abs(blanks @ ranks) > _CLEAR * np.sqrt(variance) + 1e-9


def _median(numbers: Any) -> float:
    """`np.median` overflows as it adds the middle two of very large numbers."""
    middle = np.array([numbers.size - 1, numbers.size]) // 2
    return float(np.sum(np.partition(numbers.ravel(), middle)[middle] / 2))
