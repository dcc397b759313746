"""CSV, TSV and the like. CleverCSV finds the separator, and pyarrow splits the rows into text."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pacpair._apps.tables._cells import TEXT, Arrow, compute, stripped
from pacpair._apps.tables._limits import require_size
from pacpair._apps.tables._table import File, Indices, Table
from pacpair._apps.tables._words import arguments, counted
from pacpair._apps.tables.formats._rows import HEAD_ROWS, Heading, Row, as_table, find_heading
from pacpair._apps.tables.formats._text import BOM, Text

_SEPARATORS = [",", ";", "\t", "|", " "]
_SAMPLED_BYTES, _SAMPLED_CHARACTERS = 2**20, 2**14  # before and after prose is taken out
# Quoted cells and long words say nothing of the separator, and cost CleverCSV quadratic time.
# It would also take apostrophes and tildes for quotes.
_PROSE = re.compile(r'"(?<![^,;\t| \n]")(?:[^"]++|"")*+(?:"|\Z)|[^,;\t| \n"]{100,}|[\'~]')
_BLOCK = 2**20  # bytes; a large file in one block takes thrice the time and twice the memory
_STAND_IN = "\x1f"  # for a separator beyond ASCII, which pyarrow does not take
_QUOTED = r'"(?:[^"]++|"")*+"'
_QUOTED_WITH_BACKSLASHES = r'"(?:[^"\\]++|""|\\[\s\S])*+"'


class _Rows(NamedTuple):
    """Delimited text that starts in `line` of its file.

    Attributes:
        content: every line ends in a line feed.
        is_quoted: whether quotes enclose cells, within which they are doubled.
    """

    file: File
    line: int
    content: bytes
    separator: str
    is_quoted: bool = True

    def line_at(self, offset: int) -> int:
        return self.line + self.content.count(b"\n", 0, offset)

    def from_line(self, line: int) -> "_Rows":
        return self._replace(line=line, content=self.content.split(b"\n", line - self.line)[-1])


class _Uneven(NamedTuple):
    """A row with another number of fields than was expected."""

    line: int
    fields: int
    text: str


def read_delimited(
    text: Text, separator: str | None, decimal: str | None, header: int | None
) -> Table:
    content = text.content
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    content = content.replace(f"\n{BOM}".encode(), b"\n")  # where two files were joined
    content += b"" if content.endswith(b"\n") else b"\n"
    mark = separator = separator or _find_separator(content)
    if not separator.isascii():
        mark, content = _STAND_IN, content.replace(separator.encode(), _STAND_IN.encode())
    rows = _Rows(text.file, 1, content, mark)
    rows = _with_quoting(rows.from_line(header or 1))
    head = _head(rows)
    heading = find_heading(text.file, head, header)
    if _has_row_names(rows, heading, head):
        heading = heading._replace(first=Row(heading.first.line, ["", *heading.first.cells]))
    columns, lines = _body(body := rows.from_line(heading.body), heading)
    if _has_swallowed_rows(body, len(columns), len(lines)):
        if separator != "\t":
            gaps = np.diff(lines, append=body.line_at(len(body.content))) > 1
            raise _stray_quote(text.file, int(lines[gaps.argmax()]))
        rows = rows._replace(content=content, line=1, is_quoted=False)
        columns, lines = _body(rows.from_line(heading.body), heading)
    if mark != separator:
        columns = [compute.replace_substring(cells, mark, separator) for cells in columns]
    usual = "," if separator == ";" else "."  # semicolons come from countries with decimal commas
    table = as_table(text.file, heading, columns, lines, [decimal] * len(columns), usual)
    if not rows.is_quoted:
        table.log.note(f"{text.file.name}: its quotes do not enclose cells, so they are kept.")
    return table


def _find_separator(content: bytes) -> str:
    start = _PROSE.sub("x", content[:_SAMPLED_BYTES].decode(errors="ignore"))
    lines = [line for line in start.split("\n") if line.strip()][:HEAD_ROWS]
    sample = "\n".join(lines)[:_SAMPLED_CHARACTERS]
    if set(_SEPARATORS).intersection(sample) <= {","}:
        return ","

    import clevercsv  # which takes half a second

    dialect = clevercsv.Detector().detect(sample, _SEPARATORS)
    return (dialect and dialect.delimiter) or ","


def _with_quoting(rows: _Rows) -> _Rows:
    """The rows with inner quotes doubled, if every quoted cell ends where a field does.

    pyarrow does not check this, and would take all rows up to the next stray quote for one cell.
    """
    inside = f"[^{re.escape(rows.separator)}\n]"  # a character that ends no field
    misplaced = []
    for quoted in (_QUOTED, _QUOTED_WITH_BACKSLASHES):
        tidy = _without_padding(rows, inside, quoted)
        sound = rf'(?:[^"]++|(?<={inside})"|{quoted} *(?!{inside}))*+'
        if (end := _length_of_match(sound, tidy.content)) == len(tidy.content):
            return tidy if quoted == _QUOTED else _with_doubled_quotes(tidy, inside)
        misplaced.append(tidy.line_at(end))
    if rows.separator == "\t":  # most programs never quote between tabs
        return rows._replace(is_quoted=False)
    raise _stray_quote(rows.file, max(misplaced))


def _stray_quote(file: File, line: int) -> ValueError:
    return ValueError(
        f"{file}, line {line}: a quote is out of place; a cell that starts with one must end with "
        "one, and those within it are doubled"
    )


def _with_doubled_quotes(rows: _Rows, inside: str) -> _Rows:
    """Only a backslash before a quote escapes it. pyarrow would also drop those of a path."""

    def doubled(cell: re.Match[bytes]) -> bytes:
        return re.sub(rb'(\\\\)|\\"', lambda found: found[1] or b'""', cell[0])

    cells = rf"(?<!{inside}){_QUOTED_WITH_BACKSLASHES}".encode()
    return rows._replace(content=re.sub(cells, doubled, rows.content))


def _has_swallowed_rows(body: _Rows, width: int, rows_read: int) -> bool:
    """Whether each line is a whole row, yet two stray quotes made one cell of several."""
    if width < 2 or body.content.count(b"\n") == rows_read:
        return False
    separator = body.separator.encode()
    fields = [1 + line.count(separator) for line in io.BytesIO(body.content) if line.strip()]
    return len(fields) > rows_read and set(fields) == {width}


def _without_padding(rows: _Rows, inside: str, quoted: str) -> _Rows:
    """Spaces before a field would hide its quote from pyarrow, or count as separators."""
    if rows.separator != " " and b' "' not in rows.content:
        return rows
    padding = rf"(?<!{inside})(?: *+({quoted})| ++)|(?<! ) ++(?=\n)"
    return rows._replace(content=re.sub(padding.encode(), rb"\1", rows.content))


def _head(rows: _Rows) -> list[Row]:
    """The first rows that are not empty, each with as many cells as it has."""
    ends = re.escape(rows.separator)
    quoted = rf"(?<![^{ends}\n]){_QUOTED}" if rows.is_quoted else '"'
    first_rows = rf'(?:[\s{ends}]*+(?:[^"\n]++|{quoted}|")*+\n){{0,{HEAD_ROWS}}}'
    rows = rows._replace(content=rows.content[: _length_of_match(first_rows, rows.content)] + b"\n")
    [cells], lines, longer = _split(rows, width=1)
    head = [Row(int(k), [cell]) for k, cell in zip(lines, cells.to_pylist(), strict=True)]
    if longer:
        widest = max(longer, key=lambda row: row.fields)
        require_size(f"{rows.file}, line {widest.line}", 1, widest.fields)
        columns = [cells.to_pylist() for cells in _split_evened(rows, longer, widest.fields)]
        for row, *cells in zip(longer, *columns, strict=True):
            head.append(Row(row.line, cells[: row.fields]))
    return sorted(row for row in head if row.filled)


def _has_row_names(rows: _Rows, heading: Heading, head: Sequence[Row]) -> bool:
    """R's `write.table` starts each row with a quoted name, for which the header has no field."""
    below = [row.cells for row in head if row.line >= heading.body]
    return (
        heading.has_header
        and all(len(cells) == len(heading.names) + 1 for cells in below)
        and any(cells[-1] for cells in below)
        and len({cells[0] for cells in below}) == len(below)
        and rows.from_line(heading.body).content.startswith(b'"')
    )


def _body(rows: _Rows, heading: Heading) -> tuple[list[Arrow], Indices]:
    """The columns and the lines. Rows may differ in length only by separators at their ends."""
    width, separator = len(heading.names), rows.separator
    most_rows = rows.content.count(b"\n")
    if width > 1:  # cells may hold line feeds or separators, but hardly millions of both
        most_rows = min(most_rows, rows.content.count(separator.encode()) // (width - 1))
    require_size(rows.file, most_rows, width)
    columns, lines, uneven = _split(rows, width)
    uneven = [row for row in uneven if row.text.strip(f' \t"{separator}')]
    if not uneven:
        return columns, lines
    for row in uneven:
        extra = row.text.rsplit(separator, max(row.fields - width, 0))[1:]
        if row.fields <= max(heading.first.filled) or any(
            s.strip() not in ("", '""') for s in extra
        ):
            footer = "delete it if it is a footer, " if row.fields == 1 else ""
            raise ValueError(
                f"{rows.file}, line {row.line}: a ragged row, with {counted(row.fields, 'field')} "
                f"where line {heading.first.line} has {width}; {footer}check its quotes, or see "
                f"{arguments('separator', 'header')}"
            )
    lines = np.append(lines, [row.line for row in uneven])
    order = np.argsort(lines)
    parts = zip(columns, _split_evened(rows, uneven, width), strict=True)
    return [pa.chunked_array(a.chunks + b.chunks).take(order) for a, b in parts], lines[order]


def _split_evened(rows: _Rows, uneven: Sequence[_Uneven], width: int) -> list[pa.ChunkedArray]:
    """The columns of these rows, once each has lost or gained fields at its end."""

    def evened(row: _Uneven) -> str:
        kept = row.text.rsplit(rows.separator, max(row.fields - width, 0))[0]
        return kept + rows.separator * (width - row.fields) + "\n"

    return _split(rows._replace(content="".join(map(evened, uneven)).encode()), width)[0]


def _split(rows: _Rows, width: int) -> tuple[list[pa.ChunkedArray], Indices, list[_Uneven]]:
    """The columns and the lines of the rows that have `width` fields, and the other rows."""
    try:
        columns, others = _read_csv(rows, width, _BLOCK)
    except pa.ArrowInvalid:  # a row is longer than a block
        columns, others = _read_csv(rows, width, min(len(rows.content), 2**31 - 1))

    # A row starts below the one before it, and below the line feeds within that row's cells.
    is_other = np.zeros(len(columns[0]) + len(others), bool)
    is_other[[row.number - 1 for row in others]] = True
    heights = np.ones(len(is_other), int)
    if rows.content.count(b"\n") > len(heights):
        heights[is_other] = [1 + row.text.count("\n") for row in others]
        heights[~is_other] += sum(np.asarray(compute.count_substring(c, "\n")) for c in columns)
    lines = rows.line + np.cumsum(heights) - heights

    for place in range(width):  # one at a time, so that the text is never held twice
        columns[place] = stripped(columns[place])
    found = zip(lines[is_other].tolist(), others, strict=True)
    return columns, lines[~is_other], [_Uneven(k, row.actual_columns, row.text) for k, row in found]


def _read_csv(
    rows: _Rows, width: int, block: int
) -> tuple[list[pa.ChunkedArray], list[pyarrow.csv.InvalidRow]]:
    others, names = [], [*map(str, range(width))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(rows.content),
        # With threads, pyarrow does not number the other rows.
        pyarrow.csv.ReadOptions(column_names=names, block_size=block, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=rows.separator,
            quote_char='"' if rows.is_quoted else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: others.append(row) or "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
    )
    return table.columns, others


def _length_of_match(pattern: str, content: bytes) -> int:
    found = re.match(pattern.encode(), content)
    return found.end() if found else 0
