"""Which rows are held out. Each row decides for itself, so cleaning a file moves no other row.

A row's side follows from the seed and its key: a hash of its name, or else of its values. Any
change to a key moves rows of users' files between the parts, and so voids their certificates.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import UInt64

from pacpair._apps.tables._dates import has_dates, read_days
from pacpair._apps.tables._numbers import MISSING
from pacpair._apps.tables._table import Mask, Numbers, Table, Texts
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
    """The keys of ids or groups. A spreadsheet or pandas may save 007 as 7, and 7 as 7.0."""
    names = table.written(column).str.lower()
    if column == table.added:  # the side file's path is no part of a group's number
        names = names.str.replace("^.*:", "", regex=True)
    names = names.str.replace(r"\.0+$", "", regex=True).str.lstrip("0")
    return text_keys(names.to_numpy(object))


def text_keys(texts: Texts | Sequence[str]) -> Keys:
    return hashed(np.asarray(texts, object))


def value_keys(table: Table, columns: Sequence[str]) -> Keys:
    """Equal for rows with equal values, in whatever format and order the columns were saved.

    It is Σ hash(column's name, value). pandas' hash of a row would depend on the columns' order
    and types.
    """
    if (x := table.sparse) is not None:
        terms = hashed(_number_keys(x.data) ^ hashed(x.indices.astype(np.uint64))) * (x.data != 0)
        return np.diff(np.cumulative_sum(terms, include_initial=True)[x.indptr])
    keys = np.zeros(len(table), np.uint64)
    for name in columns:
        keys += hashed(_cell_keys(table, name) ^ text_keys([normalise(name)]))
    return keys


def disambiguate_duplicates(keys: Keys) -> Keys:
    """A key of its own for each repeat of an earlier row.

    If equal rows went to one side together, the test would lack every common kind of row that the
    model was trained on, and its error would be that on other data.
    """
    if not count_repeats(keys):
        return keys
    occurrence = pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy(np.uint64)
    return keys ^ hashed(occurrence)


def count_repeats(keys: Keys) -> int:
    """How many keys equal an earlier one."""
    return len(keys) - len(pd.unique(keys))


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
        codes, words = table.written(column).loc[is_word].factorize()
        keys[is_word] = _word_keys([*map(normalise, words)])[codes]
    return keys


def _word_keys(words: list[str]) -> Keys:
    meanings = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING, np.nan)
    numbers = np.array([meanings.get(word, np.inf) for word in words])
    return np.where(numbers == np.inf, text_keys(words), _number_keys(numbers))


def _number_keys(numbers: Numbers) -> Keys:
    """Each number's bits in single precision, since programs round the last digits differently."""
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32) + np.float32(0)  # -0 is 0
    keys = rounded.view(np.uint32).astype(np.uint64)
    keys[np.isnan(rounded)] = 2**32
    return keys


def hashed(keys: Keys | Numbers | Texts) -> Keys:
    """The hash of each number or text. That of 0 is 0."""
    return pd.util.hash_array(keys, categorize=False)  # pyright: ignore[reportAttributeAccessIssue]
