"""What every reader returns: typed columns, and where in which file each row stood."""

import difflib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float, Int, Shaped

from pacpair._apps.tables import _numbers
from pacpair._apps.tables._cells import Cells, as_series, compute, sample
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._words import likeness, listing, normalise, quoted

Texts = Shaped[np.ndarray, " rows"]  # of str objects
Mask = Bool[np.ndarray, " rows"]
Indices = Int[np.ndarray, " indices"]  # row numbers
Numbers = Float[np.ndarray, " rows"]


@dataclass
class Table:
    """Rows of one or more files.

    Attributes:
        origins, lines: each row's place in `files`, and its line there.
        decimal: the decimal mark of numbers in text; None if no number in the file shows it.
        doubtful_marks: without `decimal`, the marks that might separate thousands instead.
        has_header: if not, the columns are named "1", "2", ...
        sparse: the features of svmlight rows, as a CSR matrix whose column j has index j.
        added: a column from a side file. It is found by name, but is not among `columns`.
        unshared: the columns that some of the files lack, each with one such file.
        footers: for each file that has one, the line of its totals.
        causes: oddities of the file that may explain an error, which then mentions them.
        notes: what a user should know about how the files were read.
        warnings: what may make the results wrong.
    """

    cells: dict[str, Cells]
    files: list[str]
    origins: Indices
    lines: Indices
    decimal: str | None = "."
    doubtful_marks: str = ","
    has_header: bool = True
    sparse: Any = None
    added: str | None = None
    unshared: dict[str, str] = field(default_factory=dict)
    footers: dict[str, int] = field(default_factory=dict)
    causes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.set_columns(self.cells)

    @classmethod
    def of(
        cls, file: object, names: Sequence[str], columns: Iterable[Cells], lines: Any
    ) -> "Table":
        """The rows of one file. A column without a name gets its number, from 1."""
        if not len(lines) or not names:
            raise ValueError(f"{file}: there are no rows of data")
        names = [name.strip() or str(k) for k, name in enumerate(names, 1)]
        if (is_repeated := pd.Index([*map(normalise, names)], object).duplicated()).any():
            raise ValueError(
                f"{file}: two columns are named {quoted(names[is_repeated.argmax()])}; rename one, "
                f"or give {argument('header', 0)} if that line is data"
            )
        cells = dict(zip(names, columns, strict=True))
        return cls(cells, [str(file)], np.zeros(len(lines), np.int32), np.asarray(lines))

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def columns(self) -> list[str]:
        return [name for name in self.cells if name != self.added]

    def set_columns(self, cells: dict[str, Cells]) -> None:
        self.cells = cells
        self._by_key = {normalise(name): name for name in cells}

    def first_of(self, names: Iterable[str]) -> str | None:
        """The column that has the first of these names, in any case and spacing."""
        for name in names:
            if file := self.unshared.get(key := normalise(name)):
                raise ValueError(f"{file}: it lacks the column {quoted(name)} of the other files")
            if found := self._by_key.get(key):
                return found
        return None

    def column(self, name: str) -> str:
        """The column of this name, or an error that suggests the nearest."""
        if found := self.first_of([name]):
            return found
        if not self.has_header:
            hint = (
                f"there is no header, so the columns are 1 to {len(self.columns)}; "
                f"see {argument('header')}"
            )
        elif nearest := difflib.get_close_matches(normalise(name), self._by_key):
            hint = f"the nearest: {listing(self._by_key[key] for key in nearest)}"
        else:
            hint = f"the columns are {listing(self.columns)}"
        raise self.error(f"there is no column {quoted(name)}; {hint}")

    def written(self, column: str) -> Any:
        """A column as a Series of text, exactly as the file has it."""
        return as_series(self.cells[column].text)

    def text(self, column: str) -> Texts:
        """A column as written, with accents in one Unicode form."""
        return self._mapped(column, lambda cell: unicodedata.normalize("NFC", cell))

    def normalised(self, column: str) -> Texts:
        """A column in the form in which values are compared."""
        return self._mapped(column, normalise)

    def alike(self, column: str) -> Texts:
        """The `likeness` of each of a column's names."""
        return self._mapped(column, likeness)

    def names(self, column: str) -> Texts:
        """A column of names or ids, none of which may be empty."""
        names = self.text(column)
        self.refuse(names == "", column, "the cell is empty")
        return names

    def _mapped(self, column: str, function: Callable[[str], Any], dtype: Any = object) -> Any:
        codes, distinct = self.written(column).factorize()
        return np.array([function(cell) for cell in distinct.tolist()], dtype)[codes]

    def codes(self, column: str) -> Indices:
        """A number from 0 for each distinct value, in the order of their first rows."""
        series = pd.Series(pd.arrays.ArrowExtensionArray(self.cells[column].values))
        return series.factorize(use_na_sentinel=False)[0]

    def has(self, column: str, words: Iterable[str]) -> Mask:
        """Where the cell is one of these words, in any case and spacing."""
        if not (keys := {*map(normalise, words)}):
            return np.zeros(len(self), bool)
        return self._mapped(column, lambda cell: normalise(cell) in keys, bool)

    def is_missing(self, column: str) -> Mask:
        """Where the cell is empty, or has a word such as n/a."""
        if not (cells := self.cells[column]).is_text:
            return np.asarray(cells.values.is_null())
        return np.asarray(compute.is_in(compute.utf8_lower(cells.text), pa.array(_numbers.MISSING)))

    def is_numeric(self, column: str) -> bool:
        """Whether most of the column's filled cells are numbers, with either decimal mark."""
        if not (cells := self.cells[column]).is_text:
            return cells.is_number
        counts = sample([cells.text]).value_counts(sort=False)
        filled = counts[~counts.index.str.lower().isin(_numbers.MISSING)]
        return bool(2 * filled[filled.index.str.fullmatch(_numbers.NUMBER)].sum() >= filled.sum())

    def parse(self, column: str) -> tuple[Numbers, Mask]:
        """The numbers, NaN where there is none, and which cells hold something else."""
        cells = self.cells[column]
        if cells.is_number or cells.is_boolean:
            values = np.asarray(cells.values.cast(pa.float64(), safe=False))
            return values, np.isinf(values)
        return _numbers.parse(self.written(column), self.decimal or ".")

    def numbers(self, column: str, hint: str = "", *, blanks: Sequence[str] = ()) -> Numbers:
        """A numeric column, NaN where a value is missing or is one of the `blanks`."""
        if self.decimal is None and self.cells[column].is_text:
            self.require_decimal(column, self.written(column))
        values, is_bad = self.parse(column)
        if blanks:
            is_blank = self.has(column, blanks)
            values, is_bad = np.where(is_blank, np.nan, values), is_bad & ~is_blank
        if not is_bad.any():
            return values
        if np.isnan(values).all() and (self.has(column, ["true", "false"]) == is_bad).all():
            return np.where(is_bad, self.has(column, ["true"]), np.nan)
        row = is_bad.argmax()
        if np.isnan(values[row]) and _numbers.is_number(self.written(column).iloc[row]):
            hint = f" if the decimal mark is '{self.decimal or '.'}'; see {argument('decimal')}"
        raise self.error_at(is_bad, column, "{} is not a finite number" + hint)

    def require_decimal(self, column: str, numerals: Any) -> None:
        """Refuse the numerals that have two readings while the decimal mark is unknown."""
        either = " or ".join(argument("decimal", mark) for mark in ",.")
        problem = f"{{}} may be a decimal or thousands; give {either}"
        self.refuse(_numbers.have_two_readings(numerals, self.doubtful_marks), column, problem)

    def keep(self, is_kept: Mask) -> None:
        """Drop the other rows."""
        if not is_kept.all():
            self.take(np.flatnonzero(is_kept))

    def take(self, rows: Indices) -> None:
        """Keep these rows, in this order and as often as they are listed."""
        self.cells = {name: cells.take(rows) for name, cells in self.cells.items()}
        self.origins, self.lines = self.origins[rows], self.lines[rows]
        self.sparse = None if self.sparse is None else self.sparse[rows]

    def locations(self) -> pd.DataFrame:
        """Each row's `line`, after its `file` if there are several."""
        places = pd.DataFrame({"line": self.lines})
        if len(self.files) > 1:
            places.insert(0, "file", np.array(self.files, object)[self.origins])
        return places

    def describe(self, is_bad: Mask, column: str, problem: str) -> str:
        """`problem` after the place of the first bad cell, whose text replaces {}."""
        row = int(is_bad.argmax())
        problem = problem.replace("{}", quoted(self.written(column).iloc[row]), 1)
        file, line = self.files[self.origins[row]], self.lines[row]
        return f"{file}, line {line}, column {quoted(column)}: {problem}"

    def refuse(self, is_bad: Mask, column: str, problem: str) -> None:
        if is_bad.any():
            raise self.error_at(is_bad, column, problem)

    def error_at(self, is_bad: Mask, column: str, problem: str) -> ValueError:
        return ValueError(". ".join([self.describe(is_bad, column, problem), *self.causes]))

    def error(self, problem: str) -> ValueError:
        return ValueError(". ".join([f"{', '.join(self.files)}: {problem}", *self.causes]))
