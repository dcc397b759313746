"""Numbers as people write them."""

import contextlib
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float

MISSING = ["", "-", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null"]
MISSING += ["#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"]  # a spreadsheet's errors

_LONGEST = 1000  # characters; the pattern is slow on a huge cell of digits
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'’"  # between thousands


def _grouped(separators: str) -> str:
    return rf"[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+"


def _pattern(mark: str) -> str:
    whole = rf"(?:[0-9]+|{_grouped(_OTHER_MARK[mark] + _SPACES)})"
    return rf"[-+−]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = f"(?:{_pattern('.')}|{_pattern(',')})"  # with either decimal mark


def is_number(cell: str) -> bool:
    return len(cell) < _LONGEST and bool(re.fullmatch(NUMBER, cell))


def decimal_mark(cells: pd.Series) -> str | None:
    """The mark of most distinct numbers that have only one reading; None if there are none.

    >>> decimal_mark(pd.Series(["1.234", "0,5"])), decimal_mark(pd.Series(["1.234", "5"]))
    (',', None)
    """
    distinct = cells.drop_duplicates()  # or a few names such as 3.1 could outvote the numbers
    points, commas = (distinct.str.fullmatch(_pattern(mark)) for mark in ".,")
    lead = (points & ~commas).sum() - (commas & ~points).sum()
    return "." if lead > 0 else "," if lead < 0 else None


def have_two_readings(cells: pd.Series, marks: str) -> Bool[np.ndarray, " rows"]:
    """Where one of `marks` may be a decimal mark or separate thousands, as in 1,234."""
    if not any(cells.str.contains(mark, regex=False).any() for mark in {*marks}):  # far quicker
        return np.zeros(len(cells), bool)
    return cells.str.fullmatch(rf"[-+−]?[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}").to_numpy(bool)


def parse(
    cells: pd.Series, mark: str
) -> tuple[Float[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """The values, NaN where there is none, and which cells are neither numbers nor missing."""
    if mark == ".":
        with contextlib.suppress(pa.ArrowInvalid):  # the usual case, and ten times faster
            values = _cast(cells.where(cells != ""))
            return values, np.isinf(values)
    is_valid = cells.str.fullmatch(_pattern(mark))
    digits = cells.where(is_valid).str.replace(f"[{_OTHER_MARK[mark]}{_SPACES}]", "", regex=True)
    values = _cast(digits.str.replace(mark, ".").str.replace("−", "-"))
    is_text = ~(is_valid | cells.str.lower().isin(MISSING)).to_numpy(bool)
    return values, is_text | np.isinf(values)


def _cast(cells: Any) -> Float[np.ndarray, " rows"]:
    return np.asarray(pa.array(cells).cast(pa.float64()))
