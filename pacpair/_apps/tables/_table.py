"""What every reader returns: typed columns, and where in which file each row stood."""

import collections
import difflib
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float, Int, Shaped
from scipy.sparse import csr_array

from pacpair._apps.tables import _numbers
from pacpair._apps.tables._cells import Arrow, Cells, as_series, sample
from pacpair._apps.tables._log import Log, PossibleCause
from pacpair._apps.tables._words import argument, likeness, listing, normalise, quoted

Texts = Shaped[np.ndarray, " rows"]  # of str objects
Mask = Bool[np.ndarray, " rows"]
Indices = Int[np.ndarray, " indices"]  # row numbers
Numbers = Float[np.ndarray, " rows"]

_TWIN = re.compile(r"(.*) \(column \d+\)")  # one of several columns that had the same name


class File(NamedTuple):
    """Where rows are from. It prints as the path that the user gave, which suits an error.

    Attributes:
        name: what notes and results call it, since those are shared and paths are not.
        sheet: its title, if several sheets of a workbook are read.
    """

    path: Path
    name: str
    sheet: str | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.sheet})" if self.sheet else str(self.path)

    def of_sheet(self, title: str) -> "File":
        return File(self.path, f"{self.name} ({title})", title)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of one or more files. It never changes: `keep`, `take` and the like give a new table.

    Attributes:
        origins, lines: each row's place in `files`, and its line there.
        log: what the user is to be told. All the tables that are made from this one share it.
        has_header: if not, the columns are named "1", "2", ...
        sparse: the features of svmlight rows, as a CSR matrix whose column j has index j.
        added: a column from a side file. It is found by name, but is not among `columns`.
        unshared: the columns that some of the files lack, each with one such file.
        skipped: each file's lines of totals and of repeated headers, which an export leaves out.
    """

    cells: Mapping[str, Cells]
    files: Sequence[File]
    origins: Indices
    lines: Indices
    log: Log
    has_header: bool = True
    sparse: csr_array | None = None
    added: str | None = None
    unshared: Mapping[str, File] = field(default_factory=dict)
    skipped: Mapping[File, Sequence[int]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        file: File,
        names: Sequence[str],
        columns: Iterable[Cells],
        lines: Sequence[int] | Indices,
    ) -> "Table":
        """The rows of one file. A column without a name gets its number, from 1."""
        if not len(lines) or not names:
            raise ValueError(f"{file}: there are no rows of data")
        names, log = [name.strip() or str(k) for k, name in enumerate(names, 1)], Log()
        cells = _named(file, names, [*columns], log)
        return cls(cells, [file], np.zeros(len(lines), np.int32), np.asarray(lines), log)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def columns(self) -> list[str]:
        return [name for name in self.cells if name != self.added]

    @functools.cached_property
    def _by_key(self) -> dict[str, str]:
        return {normalise(name): name for name in self.cells}

    @functools.cached_property
    def _twins(self) -> dict[str, list[str]]:
        twins = collections.defaultdict(list)
        for twin in filter(None, map(_TWIN.fullmatch, self.cells)):
            twins[normalise(twin[1])].append(twin[0])
        return twins

    def first_of(self, names: Iterable[str]) -> str | None:
        """The column that has the first of these names, in any case and spacing."""
        for name in names:
            if file := self.unshared.get(key := normalise(name)):
                raise ValueError(f"{file}: it lacks the column {quoted(name)} of the other files")
            if found := self._by_key.get(key):
                return found
            if twins := self._twins.get(key):
                raise self.error(
                    f"several columns are named {quoted(name)}, and they differ; rename one, or "
                    f"choose among {listing(twins)}"
                )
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

    def written(self, column: str) -> pd.Series:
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

    def _mapped(
        self, column: str, function: Callable[[str], object], dtype: type = object
    ) -> Shaped[np.ndarray, " rows"]:
        codes, distinct = self.written(column).factorize()
        return np.array([function(cell) for cell in distinct.tolist()], dtype)[codes]

    def codes(self, column: str) -> Indices:
        """A number from 0 for each distinct value, in the order of their first rows."""
        series = pd.Series(pd.arrays.ArrowExtensionArray(self.cells[column].values))
        return series.factorize(use_na_sentinel=False)[0]

    def count_distinct(self, column: str) -> int:
        return int(self.codes(column).max()) + 1

    def has(self, column: str, words: Iterable[str]) -> Mask:
        """Where the cell is one of these words, in any case and spacing."""
        if not (keys := {*map(normalise, words)}):
            return np.zeros(len(self), bool)
        return self._mapped(column, lambda cell: normalise(cell) in keys, bool)

    def look_up(self, column: str, meanings: Mapping[str, float]) -> Numbers:
        """The number that each cell stands for, by its normalised text; NaN for any other."""
        return self._mapped(column, lambda cell: meanings.get(normalise(cell), np.nan), float)

    def is_missing(self, column: str) -> Mask:
        """Where the cell is empty, or has a word such as n/a."""
        if not (cells := self.cells[column]).is_text:
            return np.asarray(cells.values.is_null())
        return _numbers.is_missing(cells.text)

    def is_numeric(self, column: str) -> bool:
        """Whether most of the column's filled cells are numbers, with either decimal mark."""
        if not (cells := self.cells[column]).is_text:
            return cells.is_number
        counts = sample([cells.text]).value_counts(sort=False)
        filled = counts.loc[~counts.index.str.lower().isin(_numbers.MISSING)]
        return bool(2 * filled[filled.index.str.fullmatch(_numbers.NUMBER)].sum() >= filled.sum())

    def parse(self, column: str) -> tuple[Numbers, Mask]:
        """The numbers, NaN where there is none, and which cells hold something else."""
        cells = self.cells[column]
        if cells.is_number or cells.is_boolean:
            values = np.asarray(cells.values.cast(pa.float64(), safe=False))
            return values, np.isinf(values)
        return _numbers.parse(cells.text, cells.marks.decimal)

    def numbers(self, column: str, hint: str = "", *, blanks: Sequence[str] = ()) -> Numbers:
        """A numeric column, NaN where a value is missing or is one of the `blanks`."""
        if (cells := self.cells[column]).is_text:
            self.require_one_reading(column, cells.text)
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
            hint = f" if the decimal mark is '{cells.marks.decimal}'; see {argument('decimal')}"
        raise self.error_at(is_bad, column, "{} is not a finite number" + hint)

    def require_one_reading(self, column: str, numerals: Arrow) -> None:
        """Refuse numerals such as 1,234 while the column's decimal mark is in doubt."""
        either = " or ".join(argument("decimal", mark) for mark in ",.")
        problem = f"{{}} may be a decimal or thousands; give {either}"
        doubtful = self.cells[column].marks.doubtful
        self.refuse(_numbers.have_two_readings(numerals, doubtful), column, problem)

    def keep(self, is_kept: Mask) -> "Table":
        """Without the other rows."""
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def take(self, rows: Indices) -> "Table":
        """These rows, in this order and as often as they are listed."""
        return replace(
            self,
            cells={name: cells.take(rows) for name, cells in self.cells.items()},
            origins=self.origins[rows],
            lines=self.lines[rows],
            sparse=None if self.sparse is None else self.sparse[rows],
        )

    def select(self, columns: Iterable[str]) -> "Table":
        return replace(self, cells={name: self.cells[name] for name in columns})

    def with_columns(self, cells: Mapping[str, Cells]) -> "Table":
        """With these beside its own, or in the place of those that have their names."""
        return replace(self, cells={**self.cells, **cells})

    def locations(self) -> pd.DataFrame:
        """Each row's `line`, after its `file` if there are several."""
        places = pd.DataFrame({"line": self.lines})
        if len(self.files) > 1:
            places.insert(
                0, "file", np.array([file.name for file in self.files], object)[self.origins]
            )
        return places

    def describe(self, is_bad: Mask, column: str, problem: str) -> tuple[File, str]:
        """The first bad cell's file, and `problem` after its place there. Its text replaces {}."""
        row = int(is_bad.argmax())
        problem = problem.replace("{}", quoted(self.written(column).iloc[row]), 1)
        place = f"line {self.lines[row]}, column {quoted(column)}"
        return self.files[self.origins[row]], f"{place}: {problem}"

    def refuse(self, is_bad: Mask, column: str, problem: str) -> None:
        if is_bad.any():
            raise self.error_at(is_bad, column, problem)

    def error_at(self, is_bad: Mask, column: str, problem: str) -> ValueError:
        file, problem = self.describe(is_bad, column, problem)
        return self._with_causes(f"{file}, {problem}")

    def error(self, problem: str) -> ValueError:
        return self._with_causes(f"{', '.join(map(str, self.files))}: {problem}")

    def _with_causes(self, message: str) -> ValueError:
        causes = [record.text for record in self.log if isinstance(record, PossibleCause)]
        return ValueError(". ".join([message, *causes]))


def _named(
    file: File, names: Sequence[str], columns: Sequence[Cells], log: Log
) -> dict[str, Cells]:
    """The columns by name, though some may share one.

    Equal ones become one column. Others get their numbers, as in "note (column 3)".
    """
    places = collections.defaultdict(list)
    for place, name in enumerate(names):
        places[normalise(name)].append(place)
    if len(places) == 1 < len(names):
        raise ValueError(
            f"{file}: two columns are named {quoted(names[-1])}; rename one, "
            f"or give {argument('header', 0)} if that line is data"
        )
    kept = {}
    for first, *others in places.values():
        if all(columns[other].text.equals(columns[first].text) for other in others):
            kept[first] = names[first]
        else:
            twins = {place: f"{names[place]} (column {place + 1})" for place in (first, *others)}
            kept |= twins
            log.note(f"{file.name}: columns with one name are read as {listing(twins.values())}.")
    return {kept[place]: columns[place] for place in sorted(kept)}
