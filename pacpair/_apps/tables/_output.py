"""Writing results: all or nothing, and with users' text kept as text."""

import itertools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pacpair._apps._swap import Content, swap, take_turn
from pacpair._apps.tables._cells import TEXT, Arrow, compute

# The patterns suit both pyarrow's engine and Python's, so wide characters are spelled as they are.
_BLANK = "\\s\x01-\x1f\xa0\u2000-\u200f\u202f\u2060\u3000\ufeff"
_SIGN = "[-=+@－＝＋＠﹣﹦﹢﹫]"
_NUMBER = "[-+][.,]?[0-9](?:[.,'’ \xa0\u202f]?[0-9])*[.,]?(?:[eE][-+]?[0-9]+)?"


def write_all(folder: Path, files: Mapping[str, str | bytes | None]) -> None:
    """Replace these files of `folder` together, or leave them all as they were.

    A file whose content is None is removed.
    """
    with take_turn(folder) as scratch:
        swap(scratch, {name: None if c is None else as_bytes(c) for name, c in files.items()})


def replace_results(
    folder: Path, files: Mapping[str, bytes], earlier: Callable[[Path], Collection[str]]
) -> list[str]:
    """Put `files` in the place of the folder's earlier results, and lose no other file.

    Args:
        earlier: names the files of a folder that an earlier run wrote. It is called once no other
            writer can change them.

    Returns:
        A warning for each other file that was in the way, with the name that it now has.
    """
    with take_turn(folder) as scratch:
        ours, messages = earlier(folder), []
        changes: dict[str, Content] = {**dict.fromkeys(ours), **files}
        for name, content in files.items():
            path = folder / name
            if name not in ours and path.exists() and path.read_bytes() != content:
                names = (path.with_stem(f"{path.stem}.kept-{k}") for k in itertools.count(1))
                kept = next(each for each in names if not (each.exists() or each.is_symlink()))
                changes[kept.name] = path
                messages.append(
                    f"{path} was not pacpair's, or had been changed, so it is kept as {kept.name}."
                )
        swap(scratch, changes)
    return messages


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def as_csv(table: pd.DataFrame, *, bom: bool = False) -> str:
    """With an apostrophe before any text that a spreadsheet would run as a formula.

    Args:
        bom: begin with the byte order mark by which Excel knows UTF-8.

    >>> as_csv(pd.DataFrame({"name": ["=1+1", "-1", "a;=1+1"]})).split()
    ['name', "'=1+1", '-1', "a;'=1+1"]
    """
    header = _as_cells(pd.Series(table.columns, dtype=object))
    # pandas' own writer gives the same text, but makes an object of every cell.
    columns = [
        pa.concat_arrays([header[place : place + 1], _as_cells(cells)])
        for place, (_, cells) in enumerate(table.items())
    ]
    lines = compute.binary_join_element_wise(*columns, pa.scalar(",", TEXT))
    lines = compute.if_else(compute.equal(lines, ""), pa.scalar('""', TEXT), lines)
    as_one_list = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    text = compute.binary_join(as_one_list, pa.scalar("\n", TEXT))[0].as_py() + "\n"
    return "\ufeff" + text if bom else text


def _as_cells(column: pd.Series) -> Arrow:
    """Each value's text in the file, which is empty if it is missing."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return pa.array(column.to_numpy()).cast(TEXT)
    if column.dtype in (np.float32, np.float64):
        return _of_floats(column.to_numpy())
    codes, distinct = column.astype("string[pyarrow]").fillna("").factorize()
    text = pd.Series(distinct)
    if column.dtype.kind not in "iuf":
        text = _as_text(text)
        text = text.mask(text.str.contains('[,"\n]'), '"' + text.str.replace('"', '""') + '"')
    return pa.array(text.to_numpy(object), TEXT).take(codes)


def _of_floats(values: np.ndarray) -> Arrow:
    """The shortest digits that read back exactly, as Python writes them."""
    # Arrow drops the .0 of a whole number, and has other rules for exponents.
    is_plain = (abs(values) > 1e-4) & (abs(values) < 1e6) & (values != np.round(values))
    bits, codes = np.unique(values[~is_plain].view(f"u{values.itemsize}"), return_inverse=True)
    others = bits.view(values.dtype)  # by their bits, or -0.0 would be 0.0
    texts = np.where(np.isnan(others), "", others.astype(str))
    spelled = pa.array(texts.tolist(), TEXT).take(codes)  # Arrow 18 refuses NumPy's text here
    return compute.replace_with_mask(pa.array(values).cast(TEXT), ~is_plain, spelled)


def _as_text(cells: pd.Series) -> pd.Series:
    """With one kind of line break, and no formula."""
    text = cells.str.replace("\r\n?", "\n", regex=True)
    is_formula = text.str.match(f"[{_BLANK}]*{_SIGN}") & ~text.str.fullmatch(_NUMBER)
    # Where semicolons or tabs separate cells, a spreadsheet does not see the quotes of CSV, so a
    # new cell begins after each of them, and after each line break.
    if text.str.contains("[;\t\n]").any():  # pandas replaces groups slowly, cell by cell
        text = text.str.replace(f'([;\t\n][{_BLANK}"]*)({_SIGN})', r"\1'\2", regex=True)
    return text.mask(is_formula, "'" + text)
