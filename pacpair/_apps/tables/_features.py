"""From a table's columns to a matrix.

`learn_encoder` decides from the training rows which features each column gives. The
`FeatureEncoder` that it returns makes them from any table, and is saved with the model.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool
from scipy import sparse

from pacpair._apps.tables._amounts import PERCENT, find_unit, is_money, read_amounts
from pacpair._apps.tables._dates import has_dates, is_dated, read_days
from pacpair._apps.tables._limits import MOST_FEATURES, require_size
from pacpair._apps.tables._numbers import NUMBER
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table
from pacpair._apps.tables._words import (
    argument,
    counted,
    listing,
    lookalikes,
    normalise,
    quoted,
    workflow,
)
from pacpair.estimators import Matrix

KINDS = (None, "amount", "date", "ordered", "blank")

_FEW_VALUES = 50  # each of which gets a feature, however rare it is
_COMMON_ROWS, _MOST_COMMON = 5, 500  # among more values, the rows that one needs, and the cap
_COMMON_CELLS = 5 * 10**7  # of the matrix, that all the features of such values may fill
_FEW_AMOUNTS = 10  # as 36 months and 60 months, which are rather categories
_SLIPS = 3  # cells of text among numbers, which the user is asked to correct
_BLANK_WORDS = 3  # distinct words among numbers, which stand for a missing value
_CLEAR = 3.3  # standard errors; chance gives a was-blank feature to one column in a thousand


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

    def codes(self, table: Table, source: str) -> tuple[Indices, Mask]:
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
        empty, unseen, beyond = {}, {}, {}  # how many cells of each source are so
        for column in self.columns:
            for option, name in enumerate(column.sources):
                source = found[name]
                if column.is_one_hot:
                    codes, is_empty = column.codes(table, source)
                    unseen[source] = np.sum(codes < 0) - is_empty.sum()
                    x[codes >= 0, option, start + codes[codes >= 0]] = 1
                else:
                    numbers = column.numbers(table, source)
                    is_empty = np.isnan(numbers)
                    if column.span:
                        first, last = column.span
                        beyond[source] = np.sum((numbers < first) | (numbers > last))
                        numbers = numbers.clip(first, last)
                    x[:, option, start] = np.where(is_empty, column.fill or 0.0, numbers)
                empty.setdefault(source, is_empty.sum())  # a later "is blank" is never empty
            start += len(column.features)
        _note_cells(table, empty, "Imputed {} that had no value")
        _note_cells(
            table, unseen, "Ignored {} with text that the training rows lack, or seldom have"
        )
        _note_cells(table, beyond, "Took the nearest date of the training rows for {} beyond them")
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


def _note_cells(table: Table, counts: Mapping[str, int], sentence: str) -> None:
    if total := sum(counts.values()):
        where = ", ".join(f"{count:,} in {quoted(name)}" for name, count in counts.items() if count)
        table.log.note(f"{sentence.format(counted(total, 'cell'))}: {where}.")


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
    rules = _ColumnRules(table, training, categorical)
    columns = [column for named in sources.items() for column in rules.columns(*named)]
    if rules.aside:
        table.log.note(
            f"Set aside, as empty or as text with many values: {listing(rules.aside)}; "
            f"see {argument('categorical')}."
        )
    if not columns:
        raise table.error(
            "no column is left to learn from: features are numbers, dates, or text whose values "
            f"recur. {''.join(f'{why}. ' for why in rules.examples[:1])}"
            f"For votes on named items, use {workflow('rate')}; to audit the labels of texts, "
            f"give {workflow('audit')} {argument('encoder')}"
        )
    return FeatureEncoder(columns, file_width=None if table.has_header else len(table.columns))


def is_free_text(table: Table, column: str) -> bool:
    """Whether it holds neither numbers nor dates, and too many values to be categories."""
    if not table.cells[column].is_text or table.is_numeric(column) or has_dates(table, column):
        return False
    return not _are_few(table.count_distinct(column), len(table))


def _are_few(values: int, cells: int) -> bool:
    return values <= min(_FEW_VALUES, cells / 2)


class _ColumnRules:
    """Decides what each column is. A method gives None for a column that is set aside."""

    def __init__(self, table: Table, training: Training, categorical: Collection[str]) -> None:
        self.table, self.training, self.categorical = table, training, categorical
        self.aside: list[str] = []  # columns that are empty, or text with many values
        self.examples: list[str] = []  # for each other column that is set aside, a cell at fault
        self._spare_cells = _COMMON_CELLS

    def columns(self, name: str, sources: list[str]) -> list[Column]:
        """A column's features and, if its blanks say something of the label, one for those."""
        explained = len(self.examples)
        column = self._column(Column(name, sources))
        if column is None or not column.features:
            if len(self.examples) == explained:  # or else it has a note of its own
                self.aside.append(name)
            return []
        if column.is_one_hot:
            return [column]
        numbers = np.stack([column.numbers(self.table, s)[self.training.rows] for s in sources])
        if (is_blank := np.isnan(numbers)).all():
            self.aside.append(name)
            return []
        column = column._replace(fill=float(np.median(numbers[~is_blank])))
        if is_dated(self.table, sources[0]):
            column = column._replace(span=[float(np.nanmin(numbers)), float(np.nanmax(numbers))])
        if meaning := column.meaning:
            self.table.log.note(f"{quoted(name)} is read as {meaning}.")
        if not (is_blank.any() and self._is_telling(is_blank)):
            return [column]
        self.table.log.note(f"A blank in {quoted(name)} bears on the label, so it is a feature.")
        is_missing = Column(f"{name} is blank", sources, 0.0, kind="blank", blanks=column.blanks)
        return [column, is_missing]

    def _column(self, column: Column) -> Column | None:
        """By the first rule that applies."""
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
        words = pd.concat([table.written(each).loc[is_bad] for each, is_bad in bad.items()])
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
            file, problem = table.describe(bad[source], source, problem)
            table.log.warn(f"{file.name}, {problem}; see {flags}")
            return column._replace(blanks=blanks)
        file, example = table.describe(bad[source], source, "{} is not a number")
        reason = f"it has {counted(count, 'cell')} of text among its numbers"
        self._set_aside(column, reason, f"{file}, {example}")
        if count < 0.1 * len(table):
            table.log.warn(
                f"{quoted(column.name)} is set aside for only {counted(count, 'cell')} of text; "
                f"correct them, or see {flags}"
            )
        return None

    def _of_amounts(self, column: Column) -> Column | None:
        """Numbers with one unit. None leaves the column to the later rules."""
        table, cells = self.table, [self.table.cells[source] for source in column.sources]
        found = [
            "" if each.is_number else find_unit(table, source)
            for each, source in zip(cells, column.sources, strict=True)
        ]
        units = [unit for unit in found if unit is not None]
        if None in found or not any(each.is_text for each in cells):
            return None
        unit = max(units, key=len)
        if unit == "" and cells[0].is_nominal:  # codes of categories
            return None
        if any(other != unit and (other or not is_money(unit)) for other in units):
            table.log.warn(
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
            return self._set_aside(
                column, "some of its dates are unclear; write them as 2024-08-31", str(error)
            )
        return column._replace(kind="date", unit=order)

    def _of_common_values(self, column: Column, counts: pd.Series) -> Column | None:
        """Categories, if those that are common enough to learn from hold most of the rows."""
        height = len(self.table) * len(column.sources)
        common = counts.loc[counts >= _COMMON_ROWS].head(
            min(_MOST_COMMON, self._spare_cells // height)
        )
        if 2 * common.sum() <= counts.sum():
            return None
        self._spare_cells -= len(common) * height
        self.table.log.note(
            f"{quoted(column.name)} has {len(counts):,} values, and the {len(common):,} commonest "
            f"are features; see {argument('ignore')}."
        )
        return self._one_hot(column, common.index)

    def _one_hot(self, column: Column, values: Iterable[str]) -> Column:
        values = sorted(values)
        if alike := lookalikes(values):
            self.table.log.note(f"These look alike, but are kept apart: {listing(alike)}.")
        return column._replace(values=values)

    def _set_aside(self, column: Column, reason: str, example: str) -> None:
        """The `example` quotes a cell, so it is only for errors: notes end up in reports."""
        self.examples.append(example)
        self.table.log.note(f"Set aside {quoted(column.name)}, because {reason}.")

    def _counts(self, sources: Sequence[str]) -> pd.Series:
        """The training rows of each value, the commonest first."""
        words = np.hstack([self.table.normalised(source)[self.training.rows] for source in sources])
        counts = pd.Series(words[words != ""], dtype=object).value_counts(sort=False)
        return counts.sort_values(ascending=False, kind="stable")

    def _are_few(self, counts: pd.Series, sources: Sequence[str]) -> bool:
        return _are_few(len(counts), len(self.training.rows) * len(sources))

    def _is_telling(self, is_blank: Bool[np.ndarray, "sources rows"]) -> bool:
        """Whether blanks go with the label's rank, within groups, more than chance explains."""
        rows, y, groups = self.training
        blanks = is_blank[0] * 1.0 - is_blank[1:].sum(axis=0)
        both = pd.DataFrame({"blank": blanks, "rank": pd.Series(y[rows]).rank()})
        within = np.zeros(len(rows)) if groups is None or len(is_blank) > 1 else groups[rows]
        blanks, ranks = (both - both.groupby(within).transform("mean")).to_numpy().T
        # Each estimate of the spread is too small in some cases, as for a few blanks of one label.
        variance = max(np.sum((blanks * ranks) ** 2), (blanks @ blanks) * np.mean(ranks**2))
        return abs(blanks @ ranks) > _CLEAR * np.sqrt(variance) + 1e-9
