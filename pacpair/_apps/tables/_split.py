"""Which rows are held out. Each row decides for itself, so cleaning a file moves no other row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import UInt64

from pacpair._apps.tables._dates import has_dates, read_days
from pacpair._apps.tables._features import row_blocks
from pacpair._apps.tables._numbers import MISSING
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table, Texts
from pacpair._apps.tables._words import normalise

Keys = UInt64[np.ndarray, " rows"]

_DRAWS = 20


def held_out(
    keys: Keys, share: float, seed: int, is_useful: Callable[[Mask], bool] = lambda _: True
) -> Mask:
    """Each distinct key is held out with chance `share`, whatever the others are.

    A small file may take several draws to leave both parts useful; if none does, no row is held
    out. Deleting training rows cannot make an earlier draw useful.
    """
    for salt in np.random.SeedSequence(seed).generate_state(_DRAWS, np.uint64):
        is_held = hashed(keys ^ salt) / 2.0**64 < share
        if is_useful(is_held) and is_useful(~is_held):
            return is_held
    return np.zeros(len(keys), bool)


def name_keys(table: Table, column: str) -> Keys:
    """Of ids or groups. A spreadsheet or pandas may save 007 as 7, and 7 as 7.0."""
    names = table.written(column).str.lower()
    if column == table.added:  # the side file's path is no part of a group's number
        names = names.str.replace("^.*:", "", regex=True)
    names = names.str.replace(r"\.0+$", "", regex=True).str.lstrip("0")
    return text_keys(names.to_numpy(object))


def text_keys(texts: Texts | Sequence[str]) -> Keys:
    return hashed(np.asarray(texts, object))


def value_keys(table: Table, columns: Sequence[str]) -> Keys:
    """Equal for rows with equal values, in whatever format and order the columns were saved."""
    if (x := table.sparse) is not None:
        terms = hashed(_number_keys(x.data) ^ hashed(x.indices.astype(np.uint64))) * (x.data != 0)
        return np.diff(np.cumulative_sum(terms, include_initial=True)[x.indptr])
    keys = np.zeros(len(table), np.uint64)
    for name in columns:
        cells, salt = _cell_keys(table, name), text_keys([normalise(name)])
        for rows in row_blocks(keys):
            keys[rows] += hashed(cells[rows] ^ salt)
    return keys


def told_apart(keys: Keys) -> tuple[Keys, int]:
    """A key of its own for each repeat of an earlier row, and how many repeats there are.

    If equal rows went to one side together, the test would lack every common kind of row that the
    model was trained on, and its error would be that on other data.
    """
    if not (repeats := count_repeats(keys)):
        return keys, 0
    codes: Indices = pd.factorize(keys)[0]
    turns = pd.Series(codes).groupby(codes).cumcount().to_numpy(np.uint64)
    return keys ^ hashed(turns), repeats


def count_repeats(keys: Keys) -> int:
    """How many keys equal an earlier one. Sorting is far quicker here than a hash table."""
    ordered = np.sort(keys)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _cell_keys(table: Table, column: str) -> Keys:
    cells = table.cells[column]
    if cells.is_number or cells.is_boolean:
        return _number_keys(table.parse(column)[0])
    if has_dates(table, column):
        try:
            return read_days(table, column, None)[0].view(np.uint64) * ~table.is_missing(column)
        except ValueError:  # they are then set aside, as text
            pass
    numbers, is_word = table.parse(column)
    keys = _number_keys(numbers)
    if is_word.any():
        codes, words = table.written(column)[is_word].factorize()
        keys[is_word] = _word_keys([*map(normalise, words)])[codes]
    return keys


def _word_keys(words: list[str]) -> Keys:
    meanings = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING, np.nan)
    numbers = np.array([meanings.get(word, np.inf) for word in words])
    return np.where(numbers == np.inf, text_keys(words), _number_keys(numbers))


def _number_keys(numbers: Numbers) -> Keys:
    """In single precision, since programs round the last digits differently."""
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32) + np.float32(0)  # -0 is 0
    keys = rounded.view(np.uint32).astype(np.uint64)
    keys[np.isnan(rounded)] = 2**32
    return keys


def hashed(keys: Any) -> Keys:
    """Of numbers or texts. Every bit of a number depends on every other, and 0 stays 0."""
    return pd.util.hash_array(keys, categorize=False)  # pyright: ignore[reportAttributeAccessIssue]
