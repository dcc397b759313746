"""Who won, from the words that files use for it. Integer codes are never guessed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps.tables._syntax import argument, arguments
from pacpair._apps.tables._table import Numbers, Table, Texts
from pacpair._apps.tables._words import NO_VALUE, listing, normalise, quoted

_FIRST = ("left", "first", "home", "model_a", "leftvote")
_SECOND = ("right", "second", "away", "model_b", "rightvote")
_TIE = ("tie", "draw", "equal", "tie (bothbad)", "both_bad", "tievote", "bothbad_vote")
_TIE += ("tie (inconsistent)",)  # a judge whose verdict changed with the order
_SCORE = r"(\d+(?:[.,]5)?|1/2|½)\s*[-–—−:]\s*(\d+(?:[.,]5)?|1/2|½)"
_OF_SECOND = re.compile(r"(?:^|_)(?:second|right|away|b|2)(?:_|$)")


class Spellings(NamedTuple):
    """How a file says that the first item won, that the second did, a tie, and no result."""

    first_wins: Sequence[str] = ()
    second_wins: Sequence[str] = ()
    tie: Sequence[str] = ()
    skip: Sequence[str] = ()

    @property
    def has_outcomes(self) -> bool:
        """Whether there is a word for a win or a tie."""
        return bool(self.first_wins or self.second_wins or self.tie)

    def chances(self, words: Texts) -> Numbers:
        """1, 0 and 0.5 for normalised words; NaN for others."""
        groups = ((self.first_wins, 1.0), (self.second_wins, 0.0), (self.tie, 0.5))
        meanings = {normalise(word): chance for group, chance in groups for word in group}
        return pd.Series(words, dtype=object).map(meanings).to_numpy(float)


def read_outcomes(
    table: Table,
    column: str,
    given: Spellings,
    usual: Spellings,
    sides: tuple[str, str] | None = None,
) -> Numbers:
    """The chance that the first item wins, or NaN where no outcome is recorded.

    Args:
        given: the user's words, which replace the usual ones for a win.
        usual: words for a win that the file's columns suggest.
        sides: the columns of the items' names, if the outcome may be the winner's name.
    """
    words, ties = table.normalised(column), [*given.tie, *_TIE]
    if given.first_wins or given.second_wins:
        usual = given
    else:
        usual = Spellings([*usual.first_wins, *_FIRST], [*usual.second_wins, *_SECOND])
    if twice := {*map(normalise, usual.first_wins)} & {*map(normalise, usual.second_wins)}:
        raise ValueError(f"{listing(twice)} cannot mean a win for both sides")
    readings = [usual._replace(tie=ties).chances(words)]
    if sides and usual is not given:
        by_name = Spellings(tie=ties).chances(words)
        for read in (table.alike, table.normalised, table.text):  # the closest match wins
            winners = read(column)
            is_first, is_second = (winners == read(side) for side in sides)
            by_name = np.where(is_first != is_second, is_first, by_name)
        readings.append(by_name)
        if np.isnan(readings).all(axis=0).any():
            readings += _as_numbers(table, column, readings[0], given.skip)
    chances = min(readings, key=lambda reading: np.isnan(reading).sum())

    is_skipped = np.isin(words, [*map(normalise, given.skip)])
    is_unknown = np.isnan(chances) & ~np.isin(words, NO_VALUE) & ~is_skipped
    if is_unknown.any():
        found = listing(pd.Series(table.text(column)).value_counts().index)
        if chances is readings[0]:
            advice = f"Say what they mean with {arguments(*Spellings._fields)}"
        elif chances is not readings[1]:
            advice = f"Correct it, or give it to {argument('tie')} or {argument('skip')}"
        else:
            advice = (
                "It names neither item of its row: correct it, or give it to "
                f"{argument('tie')} or {argument('skip')}"
            )
        problem = f"{{}} is an unknown outcome; the values found are {found}. {advice}"
        table.refuse(is_unknown, column, problem)
    return np.where(is_skipped, np.nan, chances)


def _as_numbers(table: Table, column: str, spelled: Numbers, skip: Sequence[str]) -> list[Numbers]:
    """The outcomes, if most cells that are not `spelled` are chances, or scores such as 2-1."""
    is_open = np.isnan(spelled) & ~table.is_missing(column) & ~table.has(column, skip)
    if table.is_numeric(column):
        chances = table.parse(column)[0]
        stated = chances[is_open & ~np.isnan(chances)]
        if not ((stated >= 0) & (stated <= 1)).all() or not (stated % 1).any():
            return []
        is_second = bool(_OF_SECOND.search(normalise(column)))
        chances = 1 - chances if is_second else chances
        meaning = f"the chance that the {'second' if is_second else 'first'} item wins"
    else:
        codes, cells = table.written(column).factorize()
        goals = pd.Series(cells, dtype=object).str.extract(f"^{_SCORE}$")
        # With no score at all, pandas 2.2's replace would fail on the missing values.
        goals = goals.fillna("nan").replace({"1/2|½": "0.5", ",": "."}, regex=True).to_numpy(float)
        chances = ((1 + np.sign(goals[:, 0] - goals[:, 1])) / 2)[codes]
        if 2 * np.sum(is_open & ~np.isnan(chances)) <= is_open.sum():
            return []
        meaning = "the first item's score and then the second's"
    table.notes.append(f"{quoted(column)} holds {meaning}.")
    return [np.where(is_open, chances, spelled)]


def tally(chances: Numbers, counts: Numbers | None = None) -> str:
    second, ties, first = np.bincount(np.sign(chances - 0.5).astype(int) + 1, counts, minlength=3)
    return f"first wins {first:,.0f}, second wins {second:,.0f}, ties {ties:,.0f}"
