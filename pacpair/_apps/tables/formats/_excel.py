"""Excel workbooks, of which only the filled cells are ever held."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pyarrow as pa

from pacpair._apps.tables._cells import Cells, of_text
from pacpair._apps.tables._limits import is_too_large, require_bytes, require_size
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Table
from pacpair._apps.tables._words import counted, listing, normalise, quoted
from pacpair._apps.tables.formats._rows import Heading, Row, as_table, find_heading

EXCEL_SUFFIXES = (".xlsx", ".xlsm")

_TYPES = [({int, float}, pa.float64()), ({datetime.datetime}, pa.timestamp("us"))]


class _Sheet(NamedTuple):
    """`rows` holds the filled cells by line and place. It stops at the row that passes a limit."""

    source: Any
    rows: dict[int, dict[int, Any]]
    width: int


def read_excel(
    path: Path, sheets: Sequence[str], header: int | None, decimal: str | None
) -> list[Table]:
    """The table of each sheet that is named, or else of the visible one with the most rows."""
    with _opened(path, sheets) as (book, found):
        tables = [
            _as_table(f"{path} ({s.source.title})" if found[1:] else str(path), s, header, decimal)
            for s in found
        ]
        title = found[0].source.title
        if not sheets and (others := [s.title for s in book.worksheets if s.title != title]):
            tables[0].notes.append(
                f"{path}: left out {listing(others)}, and read its longest sheet, "
                f"{quoted(title)}; see {argument('sheet')}."
            )
    return tables


def copy_rows(
    path: Path,
    sheets: Sequence[str],
    wanted: Sequence[Callable[[int], bool]],
    bodies: Sequence[int],
) -> bytes:
    """A workbook of the wanted lines of each sheet, with their values and number formats.

    Args:
        bodies: the line of each sheet's first row of data.
    """
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    copy = openpyxl.Workbook(write_only=True)
    with _opened(path, sheets) as (_, found):
        for sheet, is_wanted, body in zip(found, wanted, bodies, strict=True):
            target = copy.create_sheet(sheet.source.title)
            _explain_gaps(str(path), sheet, Heading(Row(body, []), False, 0, body))

            def copied(cell: Any, merged: Any, target: Any = target) -> Any:
                new = WriteOnlyCell(target, merged if cell.value is None else cell.value)
                new.number_format = cell.number_format or "General"
                if isinstance(new.value, str) and cell.data_type != "e":
                    new.data_type = "s"  # or text that begins with = becomes a formula
                return new

            for line, row in enumerate(sheet.source.iter_rows(max_col=sheet.width), 1):
                if line > max(sheet.rows):
                    break
                if is_wanted(line):
                    filled = sheet.rows.get(line, {})
                    target.append([copied(cell, filled.get(k)) for k, cell in enumerate(row)])
    copy.save(stream := io.BytesIO())
    return stream.getvalue()


@contextmanager
def _opened(path: Path, sheets: Sequence[str]) -> Iterator[tuple[Any, list[_Sheet]]]:
    import openpyxl

    with _reading(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    require_bytes(path, size)
    with _reading(path):
        book = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        titles = {normalise(sheet.title): sheet for sheet in book.worksheets}
        if absent := [name for name in sheets if normalise(name) not in titles]:
            there = listing(book.sheetnames)
            raise ValueError(f"{path}: there is no sheet {listing(absent)}; it has {there}")
        asked = [titles[key] for key in dict.fromkeys(map(normalise, sheets))]
        with _reading(path):
            visible = [s for s in book.worksheets if s.sheet_state == "visible"] or book.worksheets
            found = [*map(_filled, asked)] or [max(map(_filled, visible), key=_length)]
        yield book, found


@contextmanager
def _reading(file: object) -> Iterator[None]:
    try:
        # Missing styles and cells that are no dates draw warnings, but neither matters here.
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # a damaged archive fails in a dozen ways
        raise ValueError(f"{file}: this is not a readable Excel workbook ({error})") from None


def _filled(source: Any) -> _Sheet:
    source.reset_dimensions()  # or one far cell pads every row to its width
    rows, width = {}, 0
    for line, row in enumerate(source.rows, 1):
        if row and (
            cells := {
                place: cell.value
                for place, cell in enumerate(row)
                if cell.value is not None and cell.data_type != "e" and str(cell.value).strip()
            }
        ):
            rows[line], width = cells, max(width, max(cells) + 1)
            if is_too_large(len(rows), width):
                break
    return _Sheet(source, rows, width)


def _length(sheet: _Sheet) -> int:
    return len(sheet.rows)


def _as_table(file: str, sheet: _Sheet, header: int | None, decimal: str | None) -> Table:
    mark, rows = decimal or ".", sheet.rows
    require_size(f"{file}, line {max(rows, default=1)}", len(rows), sheet.width)

    def as_text(value: Any) -> str:
        if isinstance(value, float):
            return str(int(value)) if value.is_integer() else str(value).replace(".", mark)
        return "" if value is None else str(value)

    def column(place: int) -> Cells:
        values = [rows[line].get(place) for line in lines]
        kinds = {*map(type, values)} - {type(None)}
        for allowed, kind in _TYPES:
            if kinds and kinds <= allowed:
                typed = [float(v) if type(v) is int else v for v in values]
                return Cells(pa.array(typed, kind), lambda: of_text(map(as_text, values)).values)
        return of_text(map(as_text, values))

    texts = ((k, [as_text(row.get(p)) for p in range(sheet.width)]) for k, row in rows.items())
    heading = find_heading(file, texts, header)
    lines = [line for line in rows if line >= heading.body]
    used = {place for line in lines for place in rows[line]} | heading.first.filled
    notes, causes = [], []
    if any(len(rows[line]) < len(used) for line in [heading.first.line, *lines]):
        with _reading(file):
            notes, causes = _explain_gaps(file, sheet, heading)
    empty = of_text([None] * len(lines))
    columns = [column(place) if place in used else empty for place in range(sheet.width)]
    table = as_table(file, heading, columns, lines)
    table.decimal, table.causes = mark, causes
    table.notes += notes
    table.warnings += causes
    return table


def _explain_gaps(file: str, sheet: _Sheet, heading: Heading) -> tuple[list[str], list[str]]:
    """Fill the cells that are merged down a column. Gives notes, and why others seem empty."""
    from openpyxl.utils import coordinate_to_tuple, range_boundaries

    down, across, formulas = [], [], []
    # A sheet that is read row by row keeps neither its merged ranges nor its formulas.
    with sheet.source._get_source() as stream:
        for _, element in ElementTree.iterparse(stream):
            tag, cells = element.tag.rpartition("}")[2], element.get("ref", "")
            if tag == "c" and element.find("{*}f") is not None and not element.findtext("{*}v"):
                cell = element.get("r", "A1")
                if element.get("t") != "str" and coordinate_to_tuple(cell)[0] >= heading.body:
                    formulas.append(cell)
            elif tag == "mergeCell":
                left, top, right, bottom = map(int, range_boundaries(cells))  # type: ignore
                value = sheet.rows.get(top, {}).get(left - 1)
                if value is not None and left == right and top >= heading.body:
                    down.append(cells)
                    for line in filter(sheet.rows.__contains__, range(top, bottom + 1)):
                        sheet.rows[line][left - 1] = value
                elif value is not None and bottom >= heading.first.line:
                    across.append(cells)
            elif tag == "row":
                element.clear()
    notes, causes = [], []
    if down:
        notes.append(f"{file}: merged cells give their value to each row: {listing(down)}.")
    if across:
        causes.append(f"In {file}, merged cells are empty but for their first: {listing(across)}")
    if formulas:
        causes.append(
            f"In {file}, no result is saved for {counted(len(formulas), 'formula')}, from "
            f"{formulas[0]} on, so those cells are empty; open the workbook and save it again"
        )
    return notes, causes
