"""Numbers as people write them, and the decimal mark of a column of them."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float

from pacpair._apps.tables._cells import Arrow, Cells, Marks, compute, is_any, spaced_rows

MISSING = ["", "-", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null"]
MISSING += ["#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"]  # a spreadsheet's errors

_LONGEST = 1000  # characters; the pattern is slow on a huge cell of digits
_FIRST_ROWS = 1000  # which usually show what a column holds
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'’"  # between thousands
_SIGN = "[-+−]?"


def _pattern(mark: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACES}][0-9]{{3}})+"
    return rf"{_SIGN}(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = f"(?:{_pattern('.')}|{_pattern(',')})"  # with either decimal mark


def is_number(cell: str) -> bool:
    return len(cell) < _LONGEST and bool(re.fullmatch(NUMBER, cell))


def is_missing(text: Arrow) -> Bool[np.ndarray, " rows"]:
    return np.asarray(compute.is_in(compute.ascii_lower(text), pa.array(MISSING)))


def parse(text: Arrow, mark: str) -> tuple[Float[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """The values, NaN where there is none, and which cells are neither numbers nor missing."""
    is_filled = ~is_missing(text)
    if mark == "." or not is_any(compute.match_substring(text, ".")):
        with contextlib.suppress(pa.ArrowInvalid):  # the usual case, and ten times faster
            values = _as_floats(text, mark, is_filled)
            return values, np.isinf(values)
    is_valid = _matches(text, _pattern(mark))
    digits = compute.if_else(is_valid, text, "")
    digits = compute.replace_substring_regex(digits, f"[{_OTHER_MARK[mark]}{_SPACES}]", "")
    values = _as_floats(compute.replace_substring(digits, "−", "-"), mark, is_valid)
    return values, (is_filled & ~is_valid) | np.isinf(values)


def shown_mark(text: Arrow) -> str | None:
    """The decimal mark of most distinct numbers that have one reading; None if there are none.

    >>> shown_mark(pa.array(["1.234", "0,5"])), shown_mark(pa.array(["1.234", "5"]))
    (',', None)
    """
    marked = text.filter(compute.match_substring_regex(text, "[.,]"))
    distinct = marked.unique()  # or a few names such as 3.1 could outvote the numbers
    points, commas = (_matches(distinct, _pattern(mark)) for mark in ".,")
    lead = points.sum() - commas.sum()
    return "." if lead > 0 else "," if lead < 0 else None


def have_two_readings(text: Arrow, marks: str) -> Bool[np.ndarray, " rows"]:
    """Where one of `marks` may be a decimal mark or separate thousands, as in 1,234."""
    if not marks:
        return np.zeros(len(text), bool)
    return _matches(text, rf"{_SIGN}[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}")


def find_marks(columns: Sequence[Arrow], usual: str) -> list[Marks]:
    """Each column's marks, from its own numbers.

    If these all have two readings, as 1,234 has, the mark is the `usual` one of such files. Other
    columns never change that, since they may hold versions such as 3.1 or lists such as 1,2. They
    only decide whether it is safe without asking.
    """
    elsewhere = shown_mark(spaced_rows(columns))
    is_plain_file = usual == "." and elsewhere is None

    def marks_of(place: int, text: Arrow) -> Marks:
        if own := shown_mark(text[:_FIRST_ROWS]) or shown_mark(text):
            if own == usual == elsewhere or not _rests_on_few(text):
                return Marks(own)
            # The few may be typing errors, as one 12,50 among a thousand such as 45,210.
            others = [*columns[:place], *columns[place + 1 :]]
            expected = (others and shown_mark(spaced_rows(others))) or usual
            return Marks(own, "" if own == expected else ",.")
        doubtful = "" if elsewhere == usual else "," if is_plain_file else ",."
        if _matches(text, f"{_SIGN}[1-9][0-9][0-9]").any():  # 747 beside 1.253 suggests 1253
            doubtful += usual
        return Marks(usual, doubtful)

    return [marks_of(place, text) for place, text in enumerate(columns)]


def _rests_on_few(text: Arrow) -> bool:
    """Whether the numbers that show a mark are far fewer than those with two readings."""
    undecided = have_two_readings(text, ",.").sum()
    deciding = (_matches(text, _pattern(".")) != _matches(text, _pattern(","))).sum()
    return bool(undecided > 4 * deciding)


def with_decimals_parsed(cells: Cells) -> Cells:
    """A column of decimals as floats. Whole numbers stay text until used, as 007 is a name."""
    text, (mark, doubtful) = cells.text, cells.marks
    if parse(text[:_FIRST_ROWS], mark)[1].any() or not is_any(compute.match_substring(text, mark)):
        return cells
    values, is_bad = parse(text, mark)
    if is_bad.any() or have_two_readings(text, doubtful).any():
        return cells
    return Cells(pa.array(values, from_pandas=True), spelling=text, marks=cells.marks)


def _matches(text: Arrow, pattern: str) -> Bool[np.ndarray, " rows"]:
    return np.asarray(compute.match_substring_regex(text, f"^(?:{pattern})$"), bool)


def _as_floats(
    text: Arrow, mark: str, where: Bool[np.ndarray, " rows"]
) -> Float[np.ndarray, " rows"]:
    digits = text if mark == "." else compute.replace_substring(text, mark, ".")
    return np.asarray(compute.if_else(where, digits, None).cast(pa.float64()))
