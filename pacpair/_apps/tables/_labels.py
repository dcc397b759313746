"""Which column is the label, and what its values mean: grades, or choices between two options."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pacpair._apps.tables._amounts import find_unit, read_quantities
from pacpair._apps.tables._outcomes import Spellings, read_outcomes, tally
from pacpair._apps.tables._patterns import are_places
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import NO_VALUE, counted, listing, normalise, quoted

Options = tuple[str, str]  # what marks the columns of each, such as "1" and "2"

CHOICES = ("choice", "chosen", "preferred", "preference", "winner")
_LABELS = ("label", "target", "class", "relevance", *CHOICES, "outcome", "y")
_PLACE = re.compile(
    r"(?:\w+_|final|finish(?:ing)?)?(?:place|placing|placement|position|pos|rank|ranking|finish|"
    r"standing)(?:_?(?:order|no|num|number))?"
)
_LISTED_GRADES = 6
_ORDERS = [("no", "yes"), ("false", "true"), ("n", "y"), ("negative", "positive"), ("bad", "good")]
# The marks of two options, and what a third would be marked with.
_OPTIONS = {
    ("1", "2"): "3",
    ("a", "b"): "c",
    ("left", "right"): "middle",
    ("first", "second"): "third",
}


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
) -> Numbers:
    """Each row's grade, of which the highest ranks first, or NaN if it has none.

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
        grades = _ordered(table, label, order, skip)
    else:
        hint = f"; for labels in words, give {argument('order')}, or see {argument('skip')}"
        is_plain = table.is_numeric(label)
        grades = (
            table.numbers(label, hint, blanks=skip) if is_plain else read_quantities(table, label)
        )
        groups = table.codes(group) if group else None
        grades = _without_unjudged(table, label, grades) if group else grades
        best = best or _best_end(table, label, grades, groups)
    if best == "lowest":
        grades = np.nanmax(grades, initial=-np.inf) - grades
    known = np.flatnonzero(~np.isnan(grades))
    _, firsts, sizes = np.unique(grades[known], return_index=True, return_counts=True)
    values = table.written(label).iloc[known[firsts]]
    if len(values) < 2:
        content = f"one class only, {listing(values)}" if len(values) else "no values"
        raise table.error(f"the label {quoted(label)} has {content}; ranking needs two or more")
    if len(values) <= _LISTED_GRADES:
        parts = [f"{quoted(v)} ({counted(n, 'row')})" for v, n in zip(values, sizes, strict=True)]
        meaning = " ranks above ".join(reversed(parts))
    else:
        meaning = f"{len(values):,} values, from {quoted(values.iloc[-1])}, which ranks highest, "
        meaning += f"to {quoted(values.iloc[0])}"
    table.notes.append(f"Label {quoted(label)}: {meaning}.")
    return grades


def says_two_classes(cells: Any, order: Sequence[str]) -> bool:
    """Whether a label can take only two values. That it has two, such as 0 and 1, does not tell."""
    if order:
        return len(order) == 2
    return {*map(normalise, pd.unique(cells))} <= {"false", "true"}


def _without_unjudged(table: Table, label: str, grades: Numbers) -> Numbers:
    """In LETOR's files, -1 marks a document that nobody judged. Elsewhere it may be a grade."""
    values = np.unique(grades[~np.isnan(grades)])
    if len(values) < 3 or values[:2].tolist() != [-1, 0] or (values % 1).any():
        return grades
    count = counted(np.sum(grades == -1), "row")
    if table.sparse is None or values[-1] == 1:
        table.warnings.append(
            f"{quoted(label)} is -1 in {count}, which rank lowest. If that means not judged, give "
            f"{argument('skip', '-1')}"
        )
        return grades
    table.warnings.append(
        f"{quoted(label)} is -1 in {count}, which are skipped as not judged. If it is the lowest "
        f"grade, list the grades in {argument('order')}"
    )
    return np.where(grades == -1, np.nan, grades)


def _best_end(table: Table, label: str, grades: Numbers, groups: Indices | None) -> str:
    """Places run backwards. That takes both the name and the values; either alone is a doubt."""
    is_known = ~np.isnan(grades)
    y, groups = grades[is_known], None if groups is None else groups[is_known]
    is_named = (
        bool(_PLACE.fullmatch(normalise(label))) and len(y) > 0 and y.min() >= 0 and y.max() > 1
    )
    are_orders = are_places(y, groups)
    # A file may hold only some of the entrants of each race.
    is_tied = pd.DataFrame({"group": groups, "place": y}).duplicated() if is_named else None
    if is_tied is not None and (are_orders or (y.min() == 1 and is_tied.mean() < 0.1)):
        table.notes.append(
            f"{quoted(label)} holds places, so 1 is best; see {argument('best', 'highest')}."
        )
        return "lowest"
    if is_named or (are_orders and y.max() > 2):
        table.warnings.append(
            f"{quoted(label)} may hold places, but its highest value ranks first. Settle it with "
            f"{argument('best', 'lowest')} or {argument('best', 'highest')}"
        )
    return "highest"


def known_order(words: Collection[str]) -> Sequence[str]:
    """Such as no and yes, from low to high; empty if the words have no usual order."""
    return next((order for order in _ORDERS if {*words} <= {*order}), ())


def _ordered(table: Table, label: str, order: Sequence[str], skip: Sequence[str]) -> Numbers:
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


def read_choices(table: Table, label: str, options: Options, given: Spellings) -> Numbers:
    """The chance that the first option is chosen, or NaN where there is no choice."""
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
    table.notes.append(
        f"Label {quoted(label)} chooses between the options {listing(options)}: "
        f"{tally(chances[~np.isnan(chances)])}."
    )
    return chances
