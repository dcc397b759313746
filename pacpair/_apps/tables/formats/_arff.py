"""Weka's ARFF files, which liac-arff reads."""

import csv
import dataclasses
import re
from collections.abc import Iterator

from pacpair._apps.tables._cells import of_text
from pacpair._apps.tables._limits import is_too_large, require_size
from pacpair._apps.tables._table import Table
from pacpair._apps.tables._words import quoted
from pacpair._apps.tables.formats._text import Text

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_COMMENT = re.compile(rf"""({_QUOTED})|(?<![^\s'"])%.*""")  # not within a value such as 10%off
_VALUE = rf"""\s*+(?:{_QUOTED}|[^\s,'"{{}}]++)\s*+"""
_ATTRIBUTE = re.compile(
    rf"@attribute\s+(?P<name>{_QUOTED}|[^\s{{]+)\s*"
    rf"(?:(?P<nominal>\{{{_VALUE}(?:,{_VALUE})*\}})|(?:numeric|real|integer|string|date)\b.*)",
    re.IGNORECASE,
)


def is_arff(head: list[str]) -> bool:
    content = (line.strip() for line in head if line.strip() and not line.lstrip().startswith("%"))
    return bool(re.match(r"(?i)@relation\s", next(content, "")))


def read_arff(text: Text) -> Table:
    """Nominal attributes are categories, even if their values are numbers."""
    import arff

    line, content = 0, ""  # where the reader is, which takes one line at a time

    def source() -> Iterator[str]:
        nonlocal line, content
        for line, content in enumerate(text.lines(), 1):  # noqa: B007
            yield _prepared(content)

    rows, lines = [], []
    try:
        found = arff.load(source(), return_type=arff.DENSE_GEN)
        names, kinds = zip(*found["attributes"], strict=True)
        for row in found["data"]:
            rows.append(row)
            lines.append(line)
            if is_too_large(len(rows), len(names)):
                break
    except (arff.ArffException, ValueError, IndexError, csv.Error) as error:
        problem = {
            arff.BadAttributeFormat: "declares no numeric, nominal, string or date attribute, or "
            "has a name or value that needs quotes",
            arff.BadAttributeName: "declares an attribute twice",
            arff.BadDataFormat: "does not have one value for each attribute",
            arff.BadNominalValue: "has a value that its attribute does not declare",
        }.get(type(error), "is not ARFF, or no @data follows; a value with spaces needs quotes")
        raise ValueError(f"{text.file}, line {line}: {quoted(content.strip())} {problem}") from None
    require_size(text.file, len(rows), len(names))
    columns = (
        dataclasses.replace(of_text(cells), is_nominal=isinstance(kind, list))
        for cells, kind in zip(zip(*rows, strict=True), kinds, strict=True)
    )
    return Table.of(text.file, names, columns, lines)


def _prepared(line: str) -> str:
    """Without its comment, and with each attribute that is not nominal declared as a string.

    liac-arff knows neither comments after values nor dates, and would turn the name 007 into 7.
    """
    line = (_COMMENT.sub(r"\1", line) if "%" in line else line).strip()
    if line[:9].lower() == "@relation":
        return "@relation unused"
    if line[:10].lower() != "@attribute":
        return line
    if not (found := _ATTRIBUTE.fullmatch(line)):
        return "@attribute unreadable"  # which it refuses at once, unlike an unclosed list
    return f"@attribute {found['name']} {found['nominal'] or 'string'}"
