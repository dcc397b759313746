"""Where the table lies among the rows of a text file or a sheet: titles, headers and totals."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pacpair._apps.tables import _numbers
from pacpair._apps.tables._cells import Arrow, Cells, Marks, compute, is_any
from pacpair._apps.tables._numbers import MISSING, is_number
from pacpair._apps.tables._table import File, Indices, Mask, Numbers, Table
from pacpair._apps.tables._words import argument, counted, normalise

HEAD_ROWS = 60  # from which the layout is judged

_MOST_FOOTERS = 6
_FEWEST_SUMMED = 3
_FEWEST_UNDER_ANY_NAME = 10  # rows; fewer may add up to an item's numbers by chance
_ROUNDING = 0.01  # by which a total that is shown may differ from the exact one, as a share
_TOTALS = {"total", "totals", "sum", "grand_total"}
_STATISTICS = {"average", "avg", "mean", "median", "count", "min", "max", "std", "sd", "stdev"}


class Row(NamedTuple):
    """A row that is not empty. Its cells have no surrounding spaces."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        return {place for place, cell in enumerate(self.cells) if cell}


class Heading(NamedTuple):
    """The table's `first` row, how many `titles` are above it, and where its `body` starts."""

    first: Row
    has_header: bool
    titles: int
    body: int

    @property
    def names(self) -> list[str]:
        return self.first.cells if self.has_header else [""] * len(self.first.cells)


def find_heading(file: File, rows: Iterable[Row], header: int | None) -> Heading:
    """`header` is the line of the column names: 0 if there are none, and None to find it."""
    head = [*itertools.islice((row for row in rows if row.line >= (header or 0)), HEAD_ROWS)]
    if header and (not head or head[0].line != header):
        raise ValueError(f"{file}: {argument('header')} is {header}, but that line is empty")
    if not head:
        raise ValueError(f"{file}: the file is empty")
    start, has_header = _find_start(file, head) if header is None else (0, header > 0)
    if start + has_header == len(head):
        raise ValueError(f"{file}: there are no rows of data")
    return Heading(head[start], has_header, start, head[start + has_header].line)


def _find_start(file: File, head: list[Row]) -> tuple[int, bool]:
    """The row at which the table starts, and whether that row names the columns."""
    later = [row.filled for row in head[len(head) // 2 :]]
    used = {k for k in set().union(*later) if 2 * sum(k in filled for filled in later) > len(later)}
    places = set(range(max(len(row.cells) for row in head[len(head) // 2 :])))
    first_full = next((k for k, row in enumerate(head) if used <= row.filled <= places), 0)
    for start in range(first_full, -1, -1):
        row = head[start]
        if 2 * len(row.filled) > len(used) and _is_header(file, row, head[start + 1 :]):
            return start, True
    return next((k for k, row in enumerate(head) if len(row.filled) > 1), 0), False


def _is_header(file: File, row: Row, below: list[Row]) -> bool:
    """Whether the row has words above columns of numbers, or else no value that recurs."""
    names = [cell for cell in row.cells if cell]
    if _has_default_names(file, row, below):
        return True
    # Exports that were joined repeat their header, but a vote may recur too.
    others = [other for other in below if other.cells != row.cells]
    if others and not {*names} <= {cell for other in others for cell in other.cells}:
        below = others
    is_word, recurs = [], False
    for place, name in enumerate(row.cells):
        column = [cell for other in below for cell in other.cells[place : place + 1]]
        values = [cell for cell in column if cell.lower() not in MISSING]
        if name.lower() in MISSING or not values:
            continue
        if 2 * sum(map(is_number, values)) > len(values):
            is_word.append(not is_number(name))
        else:
            recurs |= sum(normalise(value) == normalise(name) for value in values) > 1
    if not is_word:
        return not recurs and not all(map(is_number, names))
    if any(is_word) and 2 * sum(is_word) <= len(is_word):
        raise _unclear_header(file, row, "has both words and numbers above columns of numbers")
    return any(is_word)


def _has_default_names(file: File, row: Row, below: list[Row]) -> bool:
    """Whether the row is 0, 1, 2, ..., as pandas names columns. A short one may well be data."""
    names = [cell for cell in row.cells if cell]
    from_0, from_1 = ([str(k + i) for i in range(len(names))] for k in (0, 1))
    if len(names) > 3:
        return names in (from_0, from_1)
    if len(names) < 2 or names != from_0:
        return False
    whole = {k for other in below for k, cell in enumerate(other.cells) if cell.isdigit()}
    if not below or len(row.filled - whole) < 2:
        raise _unclear_header(file, row, "may be data, or the names that pandas gives to columns")
    return True


def _unclear_header(file: File, row: Row, reason: str) -> ValueError:
    return ValueError(
        f"{file}, line {row.line}: this line {reason}; give {argument('header', row.line)} if it "
        f"names the columns, or else {argument('header', 0)}"
    )


def as_table(
    file: File,
    heading: Heading,
    columns: Sequence[Arrow],
    lines: Indices,
    decimals: Sequence[str | None],
    usual_decimal: str = ".",
) -> Table:
    """The columns of text below a heading, without the rows and columns that hold no data.

    Args:
        decimals: each column's decimal mark, where it is known.
        usual_decimal: the mark that files of this kind tend to have.
    """
    used = [k for k, name in enumerate(heading.names) if name or _is_filled(columns[k])]
    names, texts = [heading.names[k] for k in used], [columns[k] for k in used]
    is_named = heading.has_header and not all(map(is_number, filter(None, names)))
    is_header = _rows_equal_to(names, texts) if is_named else np.zeros(len(lines), bool)
    is_data = ~is_header & ~_rows_equal_to([""] * len(names), texts)
    if not is_data.any():
        raise ValueError(f"{file}: there are no rows of data")
    headers = lines[is_header].tolist()
    if not is_data.all():
        texts, lines = [text.filter(is_data) for text in texts], lines[is_data]

    found = zip([decimals[k] for k in used], _numbers.find_marks(texts, usual_decimal), strict=True)
    marks = [Marks(known) if known else shown for known, shown in found]
    cells = [Cells(text, marks=own) for text, own in zip(texts, marks, strict=True)]
    end = _find_footer(cells)
    cells = [Cells(column.text[:end], marks=column.marks) for column in cells]
    if not names[0] and "1" in names:  # pandas' index, whose number another column has as a name
        names[0] = "index"
    names = [name or str(place + 1) for place, name in zip(used, names, strict=True)]
    table = Table.of(file, names, map(_numbers.with_decimals_parsed, cells), lines[:end])
    footers = lines[end:].tolist()
    if heading.titles:
        table.log.note(f"{file.name}: skipped {counted(heading.titles, 'line')} above the table.")
    if not heading.has_header:
        table.log.note(f"{file.name}: no header, so the columns are numbered from 1.")
    if headers:
        table.log.note(f"{file.name}: skipped the header where it recurs, in {_lines(headers)}.")
    if footers:
        table.log.note(f"{file.name}: skipped the totals in {_lines(footers)}.")
    skipped = {file: headers + footers}
    return dataclasses.replace(table, has_header=heading.has_header, skipped=skipped)


def _is_filled(text: Arrow) -> bool:
    return is_any(compute.not_equal(text, ""))


def _lines(lines: Sequence[int]) -> str:
    more = f" and {counted(len(lines) - 1, 'later line')}" if lines[1:] else ""
    return f"line {lines[0]}{more}"


def _rows_equal_to(cells: Sequence[str], columns: Sequence[Arrow]) -> Mask:
    is_equal = np.ones(len(columns[0]), bool)
    for cell, text in zip(cells, columns, strict=True):
        is_equal &= np.asarray(compute.equal(text, cell))
        if not is_equal.any():
            break
    return is_equal


def _find_footer(columns: Sequence[Cells]) -> int:
    """How many rows are data. Those after them are totals, perhaps beside other statistics."""
    count = len(columns[0].values)
    for end in range(max(count - _MOST_FOOTERS, 1), count):
        kinds = (_kind_of_summary(columns, row, end) for row in range(end, count))
        found = [*itertools.takewhile(bool, kinds)]
        if len(found) == count - end and "totals" in found:
            return end
    return count


def _kind_of_summary(columns: Sequence[Cells], row: int, end: int) -> str | None:
    """How a row sums up those before `end`: as "totals", as a "statistic", or not at all.

    A word such as Total, which no other row starts with, is enough. Without one, the numbers
    must show it, since Mean or Max may as well be the name of an item.
    """
    filled = [cells for cells in columns if cells.text[row].as_py().lower() not in MISSING]
    if not filled:
        return None
    word = filled[0].text[row].as_py()
    numbers = filled if is_number(word) else filled[1:]
    if is_number(word) and filled[0] is not columns[0]:  # the blank first cell sets it apart
        return "totals" if _count_sums(numbers, row, end) else None
    if not is_number(word) and _rows_equal_to([word], [filled[0].text]).sum() > 1:
        return None
    if (key := normalise(word).rstrip(":")) in _TOTALS | _STATISTICS:
        return "totals" if key in _TOTALS or _has_means(numbers, row, end) else "statistic"
    # The row looks like any other, as under a word of another language. One sum may be chance.
    is_sure = end >= _FEWEST_UNDER_ANY_NAME and _count_sums(numbers, row, end) > 1
    return "totals" if is_sure else None


def _count_sums(columns: Sequence[Cells], row: int, end: int) -> int:
    """If all the row's numbers are sums, how many exceed every number above them; else 0."""
    count = 0  # small numbers may add up by chance
    for value, above in _numbers_below_and_above(columns, row, end):
        if len(above) < _FEWEST_SUMMED or not math.isclose(value, above.sum(), rel_tol=_ROUNDING):
            return 0
        count += abs(value) > abs(above).max()
    return count


def _has_means(columns: Sequence[Cells], row: int, end: int) -> bool:
    return bool(columns) and all(
        len(above) >= _FEWEST_SUMMED and math.isclose(value, above.mean(), rel_tol=_ROUNDING)
        for value, above in _numbers_below_and_above(columns, row, end)
    )


def _numbers_below_and_above(
    columns: Sequence[Cells], row: int, end: int
) -> Iterator[tuple[float, Numbers]]:
    """For each column, its number in `row` and those before `end`."""
    for cells in columns:
        values, _ = _numbers.parse(cells.text, cells.marks.decimal)
        yield values[row], values[:end][np.isfinite(values[:end])]
