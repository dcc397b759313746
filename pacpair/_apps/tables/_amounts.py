"""Numbers that come with a unit or an accountant's sign: 3.2%, $5, 12 kg, (3.5) and 3.5-."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from pacpair._apps.tables import _numbers
from pacpair._apps.tables._cells import TEXT, sample
from pacpair._apps.tables._table import Mask, Numbers, Table

PERCENT = "%"

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
_AMOUNT = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+−])? ?(?P<before>{_CURRENCY})? ?(?P<inner>[-−(])?"
    r"(?P<numeral>[.,]?\d(?:[\d.,'’ ]{0,40}\d)?)(?P<closed>\))? ?"
    rf"(?P<after>%|{_CURRENCY}|[^\W\d_][^\W\d_]{{0,7}}[23]?|°[CF]|[a-z]+/[a-z]+)?(?P<end>[-)])?"
)


def find_unit(table: Table, column: str) -> str | None:
    """The unit of every filled cell, "" if they are bare, or None if they are not such amounts."""
    if not table.cells[column].is_text:
        return None
    for cells in (sample([table.cells[column].text]).head(50), table.written(column)):
        parts = _split(cells.loc[~cells.str.lower().isin(_numbers.MISSING)].unique().tolist())
        if not parts["numeral"].str.fullmatch(_numbers.NUMBER).all():
            return None
    unit = max(parts["unit"], key=len, default="")
    return unit if _fits(parts, unit).all() else None


def is_money(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def read_amounts(table: Table, column: str, unit: str) -> Numbers:
    """NaN where there is none. A percentage is a share of 1, as in a spreadsheet."""
    if not (cells := table.cells[column]).is_text:
        numbers = table.numbers(column)
        if unit == PERCENT:
            table.refuse(abs(numbers) > 1, column, "{} lacks the % that the training rows have")
        return numbers
    codes, distinct = table.written(column).factorize()
    parts = _split(distinct.tolist())
    numerals = pa.array(parts["numeral"].tolist(), TEXT)
    mark = _numbers.shown_mark(numerals)
    # Dollars and pounds have two decimals, so three digits after a comma are thousands.
    if mark is None and not (unit.endswith(("$", "£")) and cells.marks.decimal == "."):
        table.require_one_reading(column, numerals.take(codes))
    values = _numbers.parse(numerals, mark or cells.marks.decimal)[0] * parts["sign"].to_numpy()
    is_read = np.isfinite(values) & _fits(parts, unit)
    problem = f"{{}} is not an amount in {unit}" if unit else "{} is not a finite number"
    table.refuse(~is_read[codes] & ~table.is_missing(column), column, problem)
    return values[codes] / (100 if unit == PERCENT else 1)


def read_quantities(table: Table, column: str) -> Numbers:
    """Plain numbers, or amounts in one unit."""
    if not table.cells[column].is_text:
        return table.numbers(column)
    # A numeral with the other decimal mark is no amount, but an error that `numbers` explains.
    is_plain = (
        table.written(column).loc[table.parse(column)[1]].str.fullmatch(_numbers.NUMBER).all()
    )
    unit = None if is_plain else find_unit(table, column)
    return table.numbers(column) if unit is None else read_amounts(table, column, unit)


def _split(cells: Iterable[str]) -> pd.DataFrame:
    """Each cell's `numeral`, `sign` and `unit`. The numeral is "" if the cell is no amount."""

    def parts(cell: str) -> tuple[str, int, str]:
        found = _AMOUNT.fullmatch(unicodedata.normalize("NFKC", cell))
        if not found or (found["before"] and found["after"]):
            return "", 1, ""
        marks = "".join(found[k] or "" for k in ("bracket", "sign", "inner", "closed", "end"))
        if marks not in ("", "+", "-", "−", "()"):
            return "", 1, ""
        sign = 1 if marks in ("", "+") else -1
        return found["numeral"], sign, found["before"] or found["after"] or ""

    table = pd.DataFrame([*map(parts, cells)], columns=pd.Index(["numeral", "sign", "unit"]))
    return table.astype({"numeral": "string[pyarrow]"})


def _fits(parts: pd.DataFrame, unit: str) -> Mask:
    """Money and zero may go without their unit. A bare 5 among percentages could be 5% or 500%."""
    may_be_bare = parts["numeral"].str.fullmatch("[0.,]+") | is_money(unit)
    return ((parts["unit"] == unit) | ((parts["unit"] == "") & may_be_bare)).to_numpy(bool)
