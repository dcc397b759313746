"""Which column is the label, and what its values mean.

A label is a grade, of which the highest ranks first, or the outcome of a comparison, which is read
as the chance that the first of two items wins. Whole numbers are never guessed to be outcomes,
because tools disagree on what 0, 1 and 2 stand for.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps.tables._amounts import find_unit, read_quantities
from pacpair._apps.tables._patterns import are_places
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import (
    NO_VALUE,
    argument,
    arguments,
    counted,
    listing,
    normalise,
    quoted,
)

Options = tuple[str, str]  # what marks the columns of each, such as "1" and "2"

# The names of columns.
CHOICES = ("choice", "chosen", "preferred", "preference", "winner")
_LABELS = ("label", "target", "class", "relevance", *CHOICES, "outcome", "y")
_PLACE_NAME = re.compile(
    r"(?:\w+_|final|finish(?:ing)?)?(?:place|placing|placement|position|pos|rank|ranking|finish|"
    r"standing)(?:_?(?:order|no|num|number))?"
)
SCORE_NAME = re.compile(r"score|point|pts|rating|stars|grade|votes|relevance")
_OF_SECOND = re.compile(r"(?:^|_)(?:second|right|away|b|2)(?:_|$)")

# The values of grades.
_ORDERS = [("no", "yes"), ("false", "true"), ("n", "y"), ("negative", "positive"), ("bad", "good")]
_LISTED_GRADES = 6

# The values of outcomes.
_FIRST = ("left", "first", "home", "model_a", "leftvote")
_SECOND = ("right", "second", "away", "model_b", "rightvote")
_TIE = ("tie", "draw", "equal", "tie (bothbad)", "both_bad", "tievote", "bothbad_vote")
_TIE += ("tie (inconsistent)",)  # a judge whose verdict changed with the order
_FINAL_SCORE = r"^(\d+(?:[.,]5)?|1/2|½)\s*[-–—−:]\s*(\d+(?:[.,]5)?|1/2|½)$"

# The marks of two options, and what a third would be marked with.
_OPTIONS = {
    ("1", "2"): "3",
    ("a", "b"): "c",
    ("left", "right"): "middle",
    ("first", "second"): "third",
}
# Marks that say which option won, and that one's first.
_DECIDED = [("winner", "loser"), ("winning", "losing"), ("chosen", "rejected")]


class Labels(NamedTuple):
    """Each row's grade or the chance of its first option, NaN if it has none, and a note on it."""

    y: Numbers
    meaning: str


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

    def chances(self, table: Table, column: str) -> Numbers:
        """1, 0 and 0.5 for the cells that have these words; NaN for others."""
        groups = ((self.first_wins, 1.0), (self.second_wins, 0.0), (self.tie, 0.5))
        meanings = {normalise(word): chance for group, chance in groups for word in group}
        return table.look_up(column, meanings)


def find_label(table: Table) -> str:
    """The column with a usual name, or else the first or last if it alone has two values."""
    if named := table.first_of(_LABELS):
        return named
    if table.added and not table.has_header:  # LightGBM's layout
        return table.columns[0]
    ends = {table.columns[0], table.columns[-1]}
    binary = [end for end in ends if _has_two_values(table, end)]
    if len(binary) != 1:
        raise table.error(
            f"which column is the label? Give {argument('label')} with one of "
            f"{listing(table.columns)}"
        )
    return binary[0]


def _has_two_values(table: Table, column: str) -> bool:
    is_varied = table.cells[column].is_number and table.codes(column).max() > 2
    return not is_varied and len(set(table.normalised(column)) - {""}) == 2


def read_grades(
    table: Table,
    label: str,
    group: str | None,
    order: Sequence[str],
    best: str | None,
    skip: Sequence[str],
) -> Labels:
    """Each row's grade, of which the highest ranks first.

    Args:
        order: the values from low to high.
        best: "lowest" or "highest", if the user said which numbers rank first.
        skip: the values that mean no label.
    """
    if order and best:
        raise ValueError(f"give {argument('order')} or {argument('best')}, not both")
    if twice := [word for word, n in Counter(map(normalise, order)).items() if n > 1]:
        raise ValueError(f"{argument('order')} lists {listing(twice)} twice")
    order = order or table.cells[label].levels
    if order or not (table.is_numeric(label) or find_unit(table, label)):
        grades = _grades_of_words(table, label, order, skip)
    else:
        if table.is_numeric(label):
            hint = f"; for labels in words, give {argument('order')}, or see {argument('skip')}"
            grades = table.numbers(label, hint, blanks=skip)
        else:
            grades = read_quantities(table, label)
        if group:
            grades = _without_unjudged(table, label, grades, best)
        best = best or _best_end(table, label, grades, table.codes(group) if group else None)
    if best == "lowest":
        grades = np.nanmax(grades, initial=-np.inf) - grades
    return Labels(grades, _describe_grades(table, label, grades))


def says_two_classes(cells: pd.Series, order: Sequence[str]) -> bool:
    """Whether a label can take only two values. That it has two, such as 0 and 1, does not tell."""
    if order:
        return len(order) == 2
    return {*map(normalise, pd.unique(cells))} <= {"false", "true"}


def known_order(words: Collection[str]) -> Sequence[str]:
    """Such as no and yes, from low to high; empty if the words have no usual order."""
    return next((order for order in _ORDERS if {*words} <= {*order}), ())


def _grades_of_words(
    table: Table, label: str, order: Sequence[str], skip: Sequence[str]
) -> Numbers:
    """Each word's place in `order`, or else in a usual order."""
    words = np.where(table.has(label, skip), "", table.normalised(label))
    found = sorted(set(words) - set(NO_VALUE))
    order = [*map(normalise, order)] or known_order(found)
    if not order and len(found) > 1:
        raise table.error(
            f"which value of {quoted(label)} ranks higher? Give {argument('order')} with "
            f"{listing(found)} from low to high, separated by commas"
        )
    ranks = {word: rank for rank, word in enumerate(order or found)}
    grades = pd.Series(words, dtype=object).map(ranks).to_numpy(float)
    is_unknown = np.isnan(grades) & ~np.isin(words, NO_VALUE)
    problem = f"{{}} is not in {argument('order')}; the values are {listing(found)}"
    table.refuse(is_unknown, label, problem)
    return grades


def _without_unjudged(table: Table, label: str, grades: Numbers, best: str | None) -> Numbers:
    """In LETOR's files, -1 marks a document that nobody judged. Elsewhere it may be a grade."""
    values = np.unique(grades[~np.isnan(grades)])
    if len(values) < 3 or values[:2].tolist() != [-1, 0] or (values % 1).any():
        return grades
    found = f"{quoted(label)} is -1 in {counted(np.sum(grades == -1), 'row')}"
    if table.sparse is not None and values[-1] > 1:  # -1, 0 and 1 are also an ordinary scale
        table.log.warn(
            f"{found}, which are skipped as not judged. If it is the lowest grade, list the grades "
            f"in {argument('order')}"
        )
        return np.where(grades == -1, np.nan, grades)
    if not best:
        raise table.error(
            f"{found}. If that means not judged, give {argument('skip', '-1')}; if it is the "
            f"lowest grade, {argument('best', 'highest')}"
        )
    return grades


def _best_end(table: Table, label: str, grades: Numbers, groups: Indices | None) -> str:
    """Places run backwards. It takes both the name and the values to show that a label has them."""
    is_known = ~np.isnan(grades)
    y, groups = grades[is_known], None if groups is None else groups[is_known]
    if not len(y) or y.min() < 0 or y.max() <= 1:
        return "highest"
    name, are_orders = normalise(label), are_places(y, groups)
    if _PLACE_NAME.fullmatch(name):
        # A file may hold only some of the entrants of each race.
        is_tied = pd.DataFrame({"group": groups, "place": y}).duplicated()
        if are_orders or (y.min() == 1 and is_tied.mean() < 0.1):
            table.log.note(
                f"{quoted(label)} holds places, so 1 is best; see {argument('best', 'highest')}."
            )
            return "lowest"
    elif not are_orders or y.max() == 2 or SCORE_NAME.search(name):
        return "highest"
    raise which_end_error(table, label)


def which_end_error(table: Table, column: str) -> ValueError:
    return table.error(
        f"{quoted(column)} may hold places or scores; say which end wins, with "
        f"{argument('best', 'lowest')} or {argument('best', 'highest')}"
    )


def _describe_grades(table: Table, label: str, grades: Numbers) -> str:
    """Which values rank above which. It refuses a label with fewer than two."""
    known = np.flatnonzero(~np.isnan(grades))
    _, firsts, sizes = np.unique(grades[known], return_index=True, return_counts=True)
    values = table.written(label).iloc[known[firsts]]
    if len(values) < 2:
        content = f"one class only, {listing(values)}" if len(values) else "no values"
        raise table.error(f"the label {quoted(label)} has {content}; ranking needs two or more")
    if len(values) > _LISTED_GRADES:
        return (
            f"Label {quoted(label)}: {len(values):,} values, from {quoted(values.iloc[-1])}, which "
            f"ranks highest, to {quoted(values.iloc[0])}."
        )
    parts = [f"{quoted(v)} ({counted(n, 'row')})" for v, n in zip(values, sizes, strict=True)]
    return f"Label {quoted(label)}: {' ranks above '.join(reversed(parts))}."


def find_options(table: Table, columns: Sequence[str]) -> Options | None:
    """The usual marks under which the most columns pair up, if any do."""
    options = max(_OPTIONS, key=lambda marks: len(pair_columns(columns, marks)))
    pairs = pair_columns(columns, options)
    if pairs and pairs.keys() == pair_columns(columns, (options[0], _OPTIONS[options])).keys():
        raise table.error(
            f"the columns describe a third option, {quoted(_OPTIONS[options])}, but a preference "
            f"is between two; give one row per option, and {argument('group')}"
        )
    return options if pairs else None


def pair_columns(columns: Sequence[str], options: Options) -> dict[str, list[str]]:
    """For each feature, its columns for the two options, such as price_a and price_b.

    >>> pair_columns(["A price", "B price", "time_a", "time_b", "area"], ("a", "b"))
    {'price': ['A price', 'B price'], 'time': ['time_a', 'time_b']}
    """

    def by_feature(option: str) -> dict[str, str]:
        mark = re.escape(normalise(option))
        pattern = rf"{mark}[_.-](.+)|(.+?)[_.-]?{mark}"
        matches = ((re.fullmatch(pattern, normalise(column)), column) for column in columns)
        return {match[1] or match[2]: column for match, column in matches if match}

    first, second = map(by_feature, options)
    return {name: [column, second[name]] for name, column in first.items() if name in second}


def needs_no_label(table: Table, options: Options) -> bool:
    """Whether the options' marks say which one won, as in winner_age, and no column does."""
    marks = {*map(normalise, options)}
    if marks not in map(set, _DECIDED):
        return False
    has_usual_label = table.first_of(name for name in _LABELS if name not in marks)
    ends = (table.columns[0], table.columns[-1])
    return not (has_usual_label or any(table.has(end, marks).any() for end in ends))


def read_choices(table: Table, label: str | None, options: Options, given: Spellings) -> Labels:
    """The chance that the first option is chosen. With no label, one option always is."""
    if label is None:
        is_first = tuple(map(normalise, reversed(options))) not in _DECIDED
        winner, loser = map(quoted, options if is_first else reversed(options))
        meaning = f"With no label, the option {winner} is chosen over {loser} in every row."
        return Labels(np.full(len(table), float(is_first)), meaning)
    chances = table.numbers(label) if not any(given) and table.is_numeric(label) else np.zeros(0)
    # Fractions are chances. Whole numbers are codes: 1 may name either option.
    if ((chances > 0) & (chances < 1)).any():
        table.refuse((chances < 0) | (chances > 1), label, "{} is not a chance between 0 and 1")
    else:
        stems = ("", label, f"{label} ", "option", "option ")
        usual = Spellings(*([stem + option for stem in stems] for option in options))
        chances = read_outcomes(table, label, given, usual)
    if np.isnan(chances).all():
        raise table.error(f"the label {quoted(label)} has no values")
    tally = describe_outcomes(chances[~np.isnan(chances)])
    meaning = f"Label {quoted(label)} chooses between the options {listing(options)}: {tally}."
    return Labels(chances, meaning)


def read_outcomes(
    table: Table,
    column: str,
    given: Spellings,
    usual: Spellings,
    sides: tuple[str, str] | None = None,
) -> Numbers:
    """The chance that the first item wins, or NaN where no outcome is recorded.

    The column may hold words such as left and right or, given `sides`, the winner's name, a chance
    or a score such as 2-1. The reading that explains the most cells is taken.

    Args:
        given: the user's words, which replace the usual ones for a win.
        usual: the words that the file's columns suggest.
        sides: the columns of the items' names.
    """
    are_wins_given = bool(given.first_wins or given.second_wins)
    ties = [*given.tie, *_TIE]
    if are_wins_given:
        spellings = given._replace(tie=ties)
    else:
        first, second = [*usual.first_wins, *_FIRST], [*usual.second_wins, *_SECOND]
        spellings = Spellings(first, second, [*ties, *usual.tie], given.skip)
    by_word = _by_word(table, column, spellings)

    # Each reading comes with its advice for a cell that it does not explain.
    readings = [(by_word, f"Say what they mean with {arguments(*Spellings._fields)}")]
    if sides and not are_wins_given:
        mend = f"it, or give it to {argument('tie')} or {argument('skip')}"
        by_name = _by_name(table, column, sides, ties)
        readings.append((by_name, f"It names neither item of its row: correct {mend}"))
        if (np.isnan(by_word) & np.isnan(by_name)).any():
            readings.append((_by_number(table, column, by_word, given.skip), f"Correct {mend}"))
    chances, advice = min(readings, key=lambda reading: np.isnan(reading[0]).sum())

    is_skipped = table.has(column, given.skip)
    is_unknown = np.isnan(chances) & ~table.has(column, NO_VALUE) & ~is_skipped
    if is_unknown.any():
        found = listing(pd.Series(table.text(column)).value_counts().index)
        problem = f"{{}} is an unknown outcome; the values found are {found}. {advice}"
        raise table.error_at(is_unknown, column, problem)
    return np.where(is_skipped, np.nan, chances)


def _by_word(table: Table, column: str, spellings: Spellings) -> Numbers:
    """Where 1 stands for the first item and 2 for the second, 1.25 is a chance of 0.75."""
    first, second = ({*map(normalise, words)} for words in spellings[:2])
    if twice := first & second:
        raise ValueError(f"{listing(twice)} cannot mean a win for both sides")
    chances = spellings.chances(table, column)
    if not ("1" in first and "2" in second and table.is_numeric(column)):
        return chances
    between = 2 - table.parse(column)[0]
    is_open = np.isnan(chances) & ~table.has(column, spellings.skip)
    if not _are_chances(between[is_open]):
        return chances
    table.log.note(f"{quoted(column)} runs from 1, for the first item, to 2, for the second.")
    return np.where(is_open, between, chances)


def _by_name(table: Table, column: str, sides: tuple[str, str], ties: Sequence[str]) -> Numbers:
    chances = Spellings(tie=ties).chances(table, column)
    for read in (table.alike, table.normalised, table.text):  # the closest match wins
        winners = read(column)
        is_first, is_second = (winners == read(side) for side in sides)
        chances = np.where(is_first != is_second, is_first, chances)
    return chances


def _by_number(table: Table, column: str, by_word: Numbers, skip: Sequence[str]) -> Numbers:
    """`by_word`, with its gaps filled if those cells hold chances, or scores such as 2-1."""
    is_open = np.isnan(by_word) & ~table.is_missing(column) & ~table.has(column, skip)
    if table.is_numeric(column):
        chances = table.parse(column)[0]
        if not _are_chances(chances[is_open]):
            return by_word
        is_second = bool(_OF_SECOND.search(normalise(column)))
        chances = 1 - chances if is_second else chances
        meaning = f"the chance that the {'second' if is_second else 'first'} item wins"
    else:
        codes, cells = table.written(column).factorize()
        goals = pd.Series(cells, dtype=object).str.extract(_FINAL_SCORE)
        # With no score at all, pandas 2.2's replace would fail on the missing values.
        goals = goals.fillna("nan").replace({"1/2|½": "0.5", ",": "."}, regex=True).to_numpy(float)
        chances = chances_of_scores(*goals.T)[codes]
        if 2 * np.sum(is_open & ~np.isnan(chances)) <= is_open.sum():
            return by_word
        meaning = "the first item's score and then the second's"
    table.log.note(f"{quoted(column)} holds {meaning}.")
    return np.where(is_open, chances, by_word)


def _are_chances(numbers: Numbers) -> bool:
    """Whether all are from 0 to 1, and some lie between."""
    numbers = numbers[~np.isnan(numbers)]
    return bool(((numbers >= 0) & (numbers <= 1)).all() and (numbers % 1).any())


def chances_of_scores(first: Numbers, second: Numbers | float) -> Numbers:
    """1 where the first is higher, 0 where it is lower, and 0.5 where they are equal."""
    return (1 + np.sign(first - second)) / 2


def describe_outcomes(chances: Numbers, counts: Numbers | None = None) -> str:
    second, ties, first = np.bincount(np.sign(chances - 0.5).astype(int) + 1, counts, minlength=3)
    return f"first wins {first:,.0f}, second wins {second:,.0f}, ties {ties:,.0f}"
