"""Excel workbooks, of which only the filled cells are ever held."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast
from xml.etree import ElementTree

import numpy as np

from pacpair._apps.tables._cells import of_text
from pacpair._apps.tables._limits import is_too_large, require_bytes, require_size
from pacpair._apps.tables._log import PossibleCause
from pacpair._apps.tables._table import File, Table
from pacpair._apps.tables._words import argument, counted, listing, normalise, quoted
from pacpair._apps.tables.formats._rows import Heading, Row, as_table, find_heading

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

EXCEL_SUFFIXES = (".xlsx", ".xlsm")


class _Merged(NamedTuple):
    """A range of merged cells. Lines count from 1, and places from 0."""

    name: str
    lines: range
    places: range


@dataclass
class _Sheet:
    """A sheet's cells, and what openpyxl does not keep of one that it reads row by row.

    Attributes:
        rows: the filled cells, by line and place.
        unsaved: the line of each cell, such as B3, whose formula has no saved result.
        hidden: the lines of the hidden rows.
    """

    source: Worksheet
    rows: dict[int, dict[int, Any]]
    width: int
    merged: list[_Merged] = field(default_factory=list)
    unsaved: dict[str, int] = field(default_factory=dict)
    hidden: list[int] = field(default_factory=list)


def read_excel(
    file: File, sheets: Sequence[str], header: int | None, decimal: str | None
) -> list[Table]:
    """The table of each sheet that is named, or else of the visible one with the most rows."""
    with _opened(file.path, sheets) as (titles, found):
        tables = [
            _as_table(file.of_sheet(s.source.title) if found[1:] else file, s, header, decimal)
            for s in found
        ]
        title = found[0].source.title
        if not sheets and (others := [other for other in titles if other != title]):
            tables[0].log.note(
                f"{file.name}: left out {listing(others)}, and read its longest sheet, "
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
            _fill_merged(sheet, body)
            rows = sheet.source.iter_rows(max_col=sheet.width)
            for line, row in zip(range(1, max(sheet.rows) + 1), rows, strict=False):
                if not is_wanted(line):
                    continue
                copies = []
                for place, cell in enumerate(row):
                    new = WriteOnlyCell(target, sheet.rows.get(line, {}).get(place, cell.value))
                    new.number_format = cell.number_format or "General"
                    if isinstance(new.value, str) and cell.data_type != "e":
                        new.data_type = "s"  # or text that begins with = becomes a formula
                    copies.append(new)
                target.append(copies)
    copy.save(stream := io.BytesIO())
    return stream.getvalue()


@contextmanager
def _opened(path: Path, sheets: Sequence[str]) -> Iterator[tuple[list[str], list[_Sheet]]]:
    """The titles of all sheets, and the sheets to read."""
    from openpyxl.reader.excel import ExcelReader

    with _reading(path):
        reader = ExcelReader(path, read_only=True, data_only=True, keep_links=False)
    with closing(reader.archive) as archive:
        require_bytes(path, sum(member.file_size for member in archive.infolist()))
        with _reading(path):
            reader.read()
            members = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        every = reader.wb.worksheets
        titles = [sheet.title for sheet in every]
        by_key = {normalise(sheet.title): sheet for sheet in every}
        if absent := [name for name in sheets if normalise(name) not in by_key]:
            there = listing(titles)
            raise ValueError(f"{path}: there is no sheet {listing(absent)}; it has {there}")
        asked = [by_key[key] for key in dict.fromkeys(map(normalise, sheets))]
        visible = [sheet for sheet in every if sheet.sheet_state == "visible"] or every
        with _reading(path):
            found = [*map(_filled, asked)] or [
                max(map(_filled, visible), key=lambda s: len(s.rows))
            ]
        for sheet in found:
            end = max(sheet.rows, default=1)
            require_size(f"{path}, line {end}", len(sheet.rows), sheet.width)
            with _reading(path), archive.open(members[sheet.source.title]) as xml:
                _scan_markup(sheet, xml)
        yield titles, found


@contextmanager
def _reading(file: object) -> Iterator[None]:
    try:
        # Missing styles and cells that are no dates draw warnings, but neither matters here.
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # a damaged archive fails in a dozen ways
        raise ValueError(f"{file}: this is not a readable Excel workbook ({error})") from None


def _filled(source: Worksheet) -> _Sheet:
    """The filled cells, up to the row that passes a limit."""
    # Or one far cell pads every row to its width. Only a read-only sheet has this method.
    source.reset_dimensions()  # pyright: ignore[reportAttributeAccessIssue]
    rows, width = {}, 0
    for line, row in enumerate(source.rows, 1):
        cells = {
            place: cell.value
            for place, cell in enumerate(row)
            if cell.value is not None and cell.data_type != "e" and str(cell.value).strip()
        }
        if cells:
            rows[line], width = cells, max(width, max(cells) + 1)
            if is_too_large(len(rows), width):
                break
    return _Sheet(source, rows, width)


def _scan_markup(sheet: _Sheet, xml: IO[bytes]) -> None:
    """Fill in the sheet's `merged`, `unsaved` and `hidden`."""
    from openpyxl.utils import coordinate_to_tuple, range_boundaries

    line = 0
    for _, element in ElementTree.iterparse(xml):
        tag = element.tag.rpartition("}")[2]
        if tag == "c" and element.find("{*}f") is not None:
            if not element.findtext("{*}v") and element.get("t") != "str":
                cell = element.get("r", "A1")
                sheet.unsaved[cell] = coordinate_to_tuple(cell)[0]
        elif tag == "mergeCell":
            name = element.get("ref", "")
            left, top, right, bottom = cast(tuple[int, ...], range_boundaries(name))
            sheet.merged.append(_Merged(name, range(top, bottom + 1), range(left - 1, right)))
        elif tag == "row":
            line = int(float(element.get("r", line + 1)))
            if element.get("hidden") in ("1", "true"):
                sheet.hidden.append(line)
            element.clear()


def _as_table(file: File, sheet: _Sheet, header: int | None, decimal: str | None) -> Table:
    mark, places = decimal or ".", range(sheet.width)

    def text(line: int, place: int) -> str:
        value = sheet.rows[line].get(place, "")
        if isinstance(value, float):
            return str(int(value)) if value.is_integer() else str(value).replace(".", mark)
        return str(value).strip()

    rows = (Row(line, [text(line, place) for place in places]) for line in sheet.rows)
    heading = find_heading(file, rows, header)
    down = _fill_merged(sheet, heading.body)
    lines = [line for line in sheet.rows if line >= heading.body]
    columns = [of_text(text(line, place) for line in lines).values for place in places]
    # Other columns may hold numbers as text, with the mark of whoever typed them.
    fractional = {k for row in sheet.rows.values() for k in row if isinstance(row[k], float)}
    decimals = [mark if place in fractional else decimal for place in places]
    table = as_table(file, heading, columns, np.array(lines), decimals)
    if down:
        table.log.note(f"{file.name}: merged cells give their value to each row: {listing(down)}.")
    if hidden := np.intersect1d(sheet.hidden, table.lines).astype(int).tolist():
        table.log.warn(
            f"In {file.name}, hidden rows are read like the others: {counted(len(hidden), 'row')}, "
            f"from line {hidden[0]} on; delete them to leave them out"
        )
    table.log.extend(map(PossibleCause, _causes_of_gaps(file.name, sheet, heading)))
    return table


def _fill_merged(sheet: _Sheet, body: int) -> list[str]:
    """Give cells that are merged down a column, from line `body` on, their value. Names them."""
    down = [m for m in _merged_values(sheet) if len(m.places) == 1 and m.lines[0] >= body]
    for _, lines, [place] in down:
        for line in filter(sheet.rows.__contains__, lines):
            sheet.rows[line][place] = sheet.rows[lines[0]][place]
    return [merged.name for merged in down]


def _merged_values(sheet: _Sheet) -> list[_Merged]:
    """The merged ranges that are not empty."""
    return [m for m in sheet.merged if m.places[0] in sheet.rows.get(m.lines[0], {})]


def _causes_of_gaps(file: str, sheet: _Sheet, heading: Heading) -> list[str]:
    """Why cells that look filled in a spreadsheet are read as empty."""
    causes = []
    across = [
        name
        for name, lines, places in _merged_values(sheet)
        if lines[-1] >= heading.first.line and (len(places) > 1 or lines[0] < heading.body)
    ]
    if across:
        causes.append(f"In {file}, merged cells are empty but for their first: {listing(across)}")
    if formulas := [cell for cell, line in sheet.unsaved.items() if line >= heading.body]:
        causes.append(
            f"In {file}, no result is saved for {counted(len(formulas), 'formula')}, from "
            f"{formulas[0]} on, so those cells are empty; open the workbook and save it again"
        )
    return causes
