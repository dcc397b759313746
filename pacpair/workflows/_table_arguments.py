"""The workflows' arguments that say how to read a table, gathered into the types of `io`."""

from numbers import Integral
from typing import Any

from pacpair._apps.tables import Dialect, Roles, Spellings
from pacpair.workflows._arguments import (
    read_best,
    read_name,
    read_names,
    read_pair,
    read_values,
    require,
)


def read_spellings(first_wins: Any, second_wins: Any, tie: Any, skip: Any) -> Spellings:
    return Spellings(*map(read_values, (first_wins, second_wins, tie, skip)))


def read_roles(
    label: Any,
    group: Any,
    id: Any,
    ignore: Any,
    categorical: Any,
    feature: Any,
    order: Any,
    best: Any,
    options: Any,
    spellings: Spellings,
) -> Roles:
    return Roles(
        label=read_name("label", label),
        group=read_name("group", group),
        id=read_name("id", id),
        ignore=read_names("ignore", ignore),
        categorical=read_names("categorical", categorical),
        order=read_values(order),
        options=read_pair("options", read_values(options)),
        spellings=spellings,
        features=read_names("feature", feature),
        best=read_best(best),
    )


def read_dialect(header: Any, separator: Any, decimal: Any, encoding: Any, sheet: Any) -> Dialect:
    is_line = header is None or (isinstance(header, Integral) and int(header) >= 0)
    require(is_line, "header", "the line of the column names, or 0 if there are none", header)
    is_character = isinstance(separator, str) and len(separator) == 1 and separator not in '"\r\n'
    expected = "one character, and no quote or line end"
    require(separator is None or is_character, "separator", expected, separator)
    require(decimal in (None, ".", ","), "decimal", "'.' or ','", decimal)
    require(not encoding or _is_encoding(encoding), "encoding", "a text encoding", encoding)
    line = None if header is None else int(header)
    return Dialect(separator, decimal, line, encoding, read_values(sheet))


def _is_encoding(name: Any) -> bool:
    try:
        "".encode(name)
    except (LookupError, TypeError):
        return False
    return True
