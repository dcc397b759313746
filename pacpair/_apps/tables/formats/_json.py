"""JSON Lines, and JSON arrays of objects.

pandas' and pyarrow's readers name no line, and rewrite names such as 3.10 and 2024-01-01.
"""

import itertools
import json
import re
from collections.abc import Iterator
from typing import cast

from pacpair._apps.tables._cells import Cells, of_text
from pacpair._apps.tables._limits import require_size
from pacpair._apps.tables._table import Table
from pacpair._apps.tables.formats._text import Text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

# Numbers keep their spelling until they are used, as the whole numbers of a CSV file do.
_DECODER = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=lambda word: None if word == "NaN" else word
)


def read_json(text: Text) -> Table:
    """The records of an array are numbered in place of lines."""
    lines: list[int] = []
    filled: dict[str, dict[int, str]] = {}  # each column's cells, by row
    for line, record in _records(text):
        if not isinstance(record, dict):
            raise ValueError(
                f'{text.file}, line {line}: a row must be an object, such as {{"a": 1}}'
            )
        row = len(lines)
        lines.append(line)
        require_size(text.file, len(lines), len(filled) + sum(key not in filled for key in record))
        for name, value in record.items():
            filled.setdefault(name, {})[row] = "" if value is None else str(value)

    def column(name: str) -> Cells:
        return of_text(map(filled.pop(name).get, range(len(lines))))

    return Table.of(text.file, of_text(filled).values.to_pylist(), map(column, [*filled]), lines)


def is_array(text: Text) -> bool:
    return bool(re.match(rb"\s*\[", text.content))


def _records(text: Text) -> Iterator[tuple[int, object]]:
    if is_array(text):
        return enumerate(cast(list[object], _decoded(text, "".join(text.lines()), 1)), 1)
    rows = ((line, row) for line, row in enumerate(text.lines(), 1) if row.strip())
    head = [*itertools.islice(rows, 2)]
    if head and _is_no_row(text, *head[0], is_alone=len(head) == 1):
        raise ValueError(
            f"{text.file}: this JSON is one object, not a row on each line or an array of rows; "
            "from pandas, save it with to_json(orient='records')"
        )
    return ((line, _decoded(text, row, line)) for line, row in itertools.chain(head, rows))


def _is_no_row(text: Text, line: int, row: str, *, is_alone: bool) -> bool:
    """Whether the first line opens an indented object, or holds whole columns as `to_json` does.

    A file that is named as JSON Lines may have a single row of lists, such as two conversations.
    """
    if row.strip() == "{":
        return True
    record = _decoded(text, row, line) if is_alone and text.suffix == ".json" else None
    values = [*record.values()] if isinstance(record, dict) else []
    return bool(values) and all(isinstance(value, dict | list) for value in values)


def _decoded(text: Text, source: str, line: int) -> object:
    try:
        return _DECODER.decode(source.rstrip())
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, character {error.colno}"
        raise ValueError(f"{text.file}, {place}: this is not JSON ({error.msg})") from None
    except RecursionError:
        raise ValueError(f"{text.file}, line {line}: the JSON is nested too deeply") from None
