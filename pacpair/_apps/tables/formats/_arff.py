"""Weka's ARFF files.

SciPy reads the declarations. Its reader of rows names no line and refuses strings and accents, so
the rows, which are CSV, go to the csv module.
"""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator

from pacpair._apps.tables._cells import of_text
from pacpair._apps.tables._limits import require_size
from pacpair._apps.tables._table import Table
from pacpair._apps.tables._words import counted
from pacpair._apps.tables.formats._text import TextFile

_TEXT_TYPE = re.compile(r"""(?i)^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)(?:string|date)\b.*""")
_OPENING_QUOTE = re.compile(r"""(?:^|,)\s*(['"])""")


def is_arff(head: list[str]) -> bool:
    content = (line.strip() for line in head if line.strip() and not line.lstrip().startswith("%"))
    return bool(re.match(r"(?i)@relation\s", next(content, "")))


def read_arff(text: TextFile) -> Table:
    """Nominal attributes are categories, even if their values are numbers."""
    stripped = enumerate(map(str.strip, text.lines()), 1)
    content = ((line, row) for line, row in stripped if row and not row.startswith("%"))
    names, types = _attributes(text, content)
    lines, rows = [], []
    for line, row in content:
        place = f"{text.path}, line {line}"
        if row.startswith("{"):
            raise ValueError(f"{place}: sparse ARFF rows are not read; save the file as svmlight")
        quote = found[1] if (found := _OPENING_QUOTE.search(row)) else "'"
        try:
            [cells] = csv.reader([row], quotechar=quote, escapechar="\\", skipinitialspace=True)
        except csv.Error as error:
            raise ValueError(f"{place}: {error}") from None
        if len(cells) != len(names):
            raise ValueError(
                f"{place}: {counted(len(cells), 'field')} for {counted(len(names), 'attribute')}"
            )
        lines.append(line)
        rows.append([None if cell.strip() == "?" else cell for cell in cells])
        require_size(text.path, len(rows), len(names))
    columns = (
        dataclasses.replace(of_text(cells), is_nominal=kind == "nominal")
        for cells, kind in zip(zip(*rows, strict=True), types, strict=True)
    )
    return Table.of(text.path, names, columns, lines)


def _attributes(text: TextFile, content: Iterator[tuple[int, str]]) -> tuple[list[str], list[str]]:
    from scipy.io import arff

    names, types = [], []
    for line, row in content:
        if row.lower().startswith("@data"):
            return names, types
        if row.lower().startswith("@relation"):
            continue
        declaration = _TEXT_TYPE.sub(r"\1numeric", row)
        try:
            meta = arff.loadarff(io.StringIO(f"@relation r\n{declaration}\n@data\n"))[1]
            [name], [kind] = meta.names(), meta.types()
        except (OSError, ValueError, StopIteration, NotImplementedError, csv.Error):
            raise ValueError(
                f"{text.path}, line {line}: this does not declare a numeric, nominal, string or "
                "date attribute"
            ) from None
        names.append(name.strip("'\""))
        types.append(kind)
        require_size(text.path, 1, len(names))
    raise ValueError(f"{text.path}: there is no @data line")
