"""Where the table lies among the rows of a text file or a sheet: titles, header and totals."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pacpair._apps.tables._cells import Cells, compute, is_any, is_filled
from pacpair._apps.tables._limits import require_size
from pacpair._apps.tables._numbers import MISSING, is_number
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Table
from pacpair._apps.tables._words import counted, normalise

_HEAD_ROWS = 60  # from which the layout is judged
_TOTALS = {"total", "totals", "total:", "sum", "grand_total"}


class Row(NamedTuple):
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


def find_heading(file: str, rows: Iterable[tuple[int, list[str]]], header: int | None) -> Heading:
    """`header` is the line of the column names: 0 if there are none, and None to find it."""
    rows = (row for row in rows if row[0] >= (header or 0) and any(map(str.strip, row[1])))
    head = []
    for line, cells in itertools.islice(rows, _HEAD_ROWS):
        require_size(file, 1, len(cells))
        head.append(Row(line, [cell.strip() for cell in cells]))
    if header and (not head or head[0].line != header):
        raise ValueError(f"{file}: {argument('header')} is {header}, but that line is empty")
    if not head:
        raise ValueError(f"{file}: the file is empty")
    start, has_header = _find_start(file, head) if header is None else (0, header > 0)
    if start + has_header == len(head):
        raise ValueError(f"{file}: there are no rows of data")
    return Heading(head[start], has_header, start, head[start + has_header].line)


def as_table(file: str, heading: Heading, columns: Sequence[Cells], lines: Any) -> Table:
    """Without a last row of totals, and without the columns that have no name and no value."""
    used = {
        place: name or str(place + 1)
        for place, name in enumerate(heading.names)
        if name or is_any(is_filled(columns[place].values))
    }
    table = Table.of(file, [*used.values()], [columns[place] for place in used], lines)
    table.has_header = heading.has_header
    if heading.titles:
        table.notes.append(f"{file}: skipped {counted(heading.titles, 'line')} above the table.")
    if not heading.has_header:
        table.notes.append(f"{file}: no header, so the columns are numbered from 1.")
    if len(table) > 1 and _ends_in_total(table):
        table.take(np.arange(len(table) - 1))
        table.footers[file] = int(lines[-1])
        table.notes.append(f"{file}: skipped the totals in line {lines[-1]}.")
    return table


def _find_start(file: str, head: list[Row]) -> tuple[int, bool]:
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


def _is_header(file: str, row: Row, below: list[Row]) -> bool:
    """Whether the row has words above columns of numbers, or else no value that recurs."""
    names = [cell for cell in row.cells if cell]
    if len(names) > 3 and names in ([str(k + i) for i in range(len(names))] for k in (0, 1)):
        return True  # pandas' default names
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
        raise ValueError(
            f"{file}, line {row.line}: this line has both words and numbers above columns of "
            f"numbers; give {argument('header', row.line)} if it names the columns, or else "
            f"{argument('header', 0)}"
        )
    return any(is_word)


def _ends_in_total(table: Table) -> bool:
    """Whether the last row opens with a word like Total, which no row above has there."""
    for cells in table.cells.values():
        if (word := cells.values[-1].as_py()) not in (None, ""):
            is_total = cells.is_text and normalise(word) in _TOTALS
            return is_total and compute.sum(compute.equal(cells.values, word)).as_py() == 1
    return False
