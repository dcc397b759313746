"""What a column's values show, whatever it is called.

These are the statistical tests by which other files find roles and units: for counters, places,
choice sets and counts of cases, and then for rows that are not independent.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse, special

from pacpair._apps.tables._split import count_repeats, hashed, value_keys
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import normalise, quoted

Measures = Float[np.ndarray, "rows measures"]

_COUNT_WORDS = re.compile(r"n|counts?|freq|frequency|times|votes|tally|(?:n|num)_\w+s|\w+_count")

_PROBED_ROWS = 100
_SHORTEST_RUN = 10  # of rows that count up by one
_SHORTEST_ASCENT = 30  # of rows that count up with gaps
_STRETCHES = 6  # of a file, between which its labels are compared
_YEARS = (1800, 2100)

_LEVEL = 0.002  # the chance that independent rows pass for alike, or for dealt out
_MATERIAL = 1.25  # a design effect; the bounds have more than this to spare
_DEGREE = 5  # of the trend that tells a quantity from a code
_SINGLE = 0.2  # with a smaller share of single rows, there are just few that could occur
_FEWEST_COPIED = 3  # distinct rows; one or two common ones are rather a default value


def are_whole(table: Table, column: str) -> bool:
    """Whether the first rows hold only whole numbers, which is quick to tell."""
    cells = table.cells[column]
    if cells.is_nominal or not (cells.is_number or cells.is_text):
        return False
    head = [cell for cell in cells.values[:_PROBED_ROWS].to_pylist() if cell not in (None, "")]
    if cells.is_number:
        return bool(head) and all(cell % 1 == 0 for cell in head)
    return bool(head) and all(re.fullmatch(r"-?\d+(?:[.,]0{1,2})?", cell) for cell in head)


def whole_numbers(table: Table, column: str) -> Numbers | None:
    """The column, NaN where it is blank, if it holds nothing but whole numbers."""
    if not are_whole(table, column):
        return None
    values, is_bad = table.parse(column)
    return None if is_bad.any() or (values % 1 > 0).any() else values


def is_counter(table: Table, column: str) -> bool:
    """Whether the values were handed out to the rows of each file, rather than measured."""
    if (values := whole_numbers(table, column)) is None:
        return False
    # Two tables that were numbered apart may have been pasted together.
    restarts = np.flatnonzero((np.diff(values) < 0) & (values[1:] == values[0])) + 1
    files = np.flatnonzero(np.diff(table.origins)) + 1
    parts = np.split(values, restarts if len(restarts) == 1 and not len(files) else files)
    return _is_counter(values) or all(map(_is_counter, parts))


def _is_counter(values: Numbers) -> bool:
    values = values[~np.isnan(values)]
    if (count := len(values)) < _SHORTEST_RUN or np.ptp(values) < 0.98 * (count - 1):
        return False
    if values.min() >= _YEARS[0] and values.max() <= _YEARS[1]:
        return False
    if (np.diff(values) == np.sign(values[-1] - values[0])).all():
        return True
    # Measurements in so narrow a range would often be equal, as birthdays are.
    distinct = np.unique(values)
    span = np.ptp(distinct) / np.diff(distinct).min() + 1
    repeats, expected = count - len(distinct), count + span * np.expm1(-count / span)
    return bool(repeats <= 0.02 * count and special.pdtr(repeats, max(expected, 0)) < 1e-4)


def is_monotone(table: Table, column: str) -> bool:
    """Whether whole numbers rise or fall with every row, as ids do but also a sorted feature."""
    values = whole_numbers(table, column) if len(table) >= _SHORTEST_ASCENT else None
    return values is not None and abs(np.sign(np.diff(values)).sum()) == len(values) - 1


def are_places(y: Numbers, groups: Indices | None) -> bool:
    """Whether nearly every group's values are 1, 2, 3, ..., in which equal values share a place."""
    if not len(y) or y.min() != 1 or (y % 1).any():
        return False
    within = pd.Series(y).groupby(np.zeros(len(y), int) if groups is None else groups)
    distinct, size = (np.asarray(within.transform(count)) for count in ("nunique", "size"))
    is_spread = 2 * distinct > size
    return bool(np.mean((within.rank(method="min") == y) & is_spread) >= 0.9)


def set_pattern(y: Numbers, codes: Indices) -> str | None:
    """In words, how the labels show that rows with equal codes are one choice set or one race."""
    is_known = ~np.isnan(y)
    y, codes = y[is_known], codes[is_known]
    values, sizes = np.unique(y), np.bincount(codes)
    is_set = sizes > 1
    if sizes[is_set].sum() < 0.9 * len(y) or (sets := is_set.sum()) < 3:
        return None
    if len(values) > 2:
        log_orders = special.gammaln(sizes + 1).sum()  # 14 is about a million orders
        is_clear = log_orders > 14 and sizes.max() <= 2 * values[-1]
        return "the label is an order" if is_clear and are_places(y, codes) else None
    # By chance, a set has exactly one row of either label at most half of the time.
    exact = max(np.sum((np.bincount(codes, y == value) == 1) & is_set) for value in values)
    is_clear = exact >= 0.9 * sets and special.bdtrc(exact - 1, sets, 0.5) < 1e-5
    return "one row is chosen" if is_clear else None


def find_case_counts(table: Table, candidates: Sequence[str], columns: Sequence[str]) -> str | None:
    """The candidate that says how often each row was seen, if the table is a cross-tabulation.

    Such a table has each combination of the values of its other `columns` once.
    """
    for name in candidates:
        is_named = _COUNT_WORDS.fullmatch(normalise(name))
        if not (is_named or name == table.columns[-1]) or len(columns) < 3:
            continue
        if (counts := whole_numbers(table, name)) is None or not np.all(counts >= 0):
            continue
        others = [other for other in columns if other != name]
        # A column that is named as a count may leave out the combinations that were never seen.
        if _lists_combinations(table, others, most=(2 if is_named else 1) * len(table)):
            return name
    return None


def case_counts_error(table: Table, column: str, remedy: str) -> ValueError:
    """`remedy` is the argument by which to say that the column is no count."""
    return table.error(
        f"each row seems to stand for as many cases as {quoted(column)} says. Repeat the rows that "
        f"often or, if each is one case, give {remedy}"
    )


def _lists_combinations(table: Table, columns: Sequence[str], most: int) -> bool:
    """Whether each row has its own combination of values, of which at `most` so many can be."""
    keys, combinations, size = np.zeros(len(table), np.int64), 1, 1
    for name in columns:
        codes = table.codes(name)
        size = int(codes.max()) + 1
        combinations *= size
        if combinations > most:
            return False
        keys = keys * size + codes
    return size < len(table) and len(np.unique(keys)) == len(table)


class DesignEffect(NamedTuple):
    """For each measure, how the rows that share a code resemble each other.

    Attributes:
        correlation: that of two such rows.
        effect: by how many times it multiplies the variance of a mean.
        is_clear: whether chance does not explain it, and it would widen an interval.
    """

    correlation: Float[np.ndarray, " measures"]
    effect: Float[np.ndarray, " measures"]
    is_clear: Bool[np.ndarray, " measures"]


def design_effect(codes: Indices, measures: Measures, *, are_numbers: bool) -> DesignEffect:
    """D = Σ_k (Σ_{i in k} z_i)² / Σ_i z_i², for the codes k and the centred measures z.

    For independent rows, D is about χ²(ν)/ν, with ν set to give its variance (Satterthwaite).

    Args:
        are_numbers: the codes ascend with a column of numbers. What follows those smoothly, as an
            error may follow age, is then the effect of a quantity, and no likeness.
    """
    codes = np.unique(codes, return_inverse=True)[1]
    sizes, z = np.bincount(codes), measures - measures.mean(axis=0)
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))

    def products(z: Measures) -> Float[np.ndarray, " measures"]:
        """Σ z_i·z_j, over the ordered pairs of rows that share a code."""
        return np.sum((members @ z) ** 2, axis=0) - np.sum(z**2, axis=0)

    whole = products(z)
    if are_numbers:
        degree = min(_DEGREE, len(sizes) // 4)
        trends = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(sizes)), degree)
        fitted = np.linalg.solve((trends.T * sizes) @ trends, trends.T @ (members @ z))
        z = z - (trends @ fitted)[codes]
    shared, squares, tiny = products(z), members @ z**2, np.finfo(float).eps
    total = squares.sum(axis=0) + tiny
    freedom = total**2 / np.maximum(np.sum(squares**2, axis=0) - np.sum(z**4, axis=0), tiny)
    effect = 1 + shared / total
    is_rare = special.chdtrc(freedom, freedom * effect.clip(0)) < _LEVEL / measures.shape[1]
    is_clear = is_rare & (effect > _MATERIAL) & (2 * shared > whole)
    return DesignEffect(shared / ((sizes - 1) @ squares + tiny), effect, is_clear)


def follows_the_rows(y: Numbers) -> bool:
    """Whether the values differ between stretches of the file, by more than chance explains."""
    ranks = pd.Series(y).dropna().rank().to_numpy()
    if len(ranks) < _STRETCHES:
        return False
    stretches = np.arange(len(ranks)) * _STRETCHES // len(ranks)
    return bool(design_effect(stretches, ranks[:, None], are_numbers=False).is_clear[0])


def are_in_blocks(codes: Indices) -> bool:
    """Whether the rows of nearly every code stand together."""
    return bool(np.count_nonzero(np.diff(codes)) < 1.1 * (codes.max() + 1))


def are_dealt_out(codes: Indices) -> bool:
    """Whether the codes' rows stand together, or their numbers are more equal than by chance."""
    sizes = np.bincount(codes)
    if sizes.mean() < 2:
        return False
    dispersion = np.sum((sizes - sizes.mean()) ** 2) / (sizes.mean() - 1)
    return are_in_blocks(codes) or bool(special.chdtr(len(sizes) - 1, dispersion) < _LEVEL)


def are_classes_renamed(codes: Indices, classes: Indices) -> bool:
    """Whether the codes are the classes by another name: most classes lie mostly within one."""
    cells = pd.factorize(codes * (classes.max() + 1) + classes)[0]
    return bool(np.mean(2 * np.bincount(cells)[cells] > np.bincount(classes)[classes]) > 0.5)


def find_copies(table: Table, columns: Sequence[str], y: Numbers) -> Indices | None:
    """A code that equal rows share, if more are equal in all `columns` than chance explains."""
    keys = value_keys(table, columns)
    if not (repeats := count_repeats(keys)):
        return None
    sizes = np.unique(keys, return_counts=True)[1]
    # Copies keep their label, while rows that are equal by chance often differ in it.
    unlike = 1 - np.sum((np.unique(y, return_counts=True)[1] / len(y)) ** 2)
    relabelled = repeats - count_repeats(keys + hashed(y))
    if np.sum(sizes > 1) < _FEWEST_COPIED or relabelled > 0.1 * unlike * repeats:
        return None
    if np.ptp(sizes) == 0:  # as in a file that was pasted twice
        return pd.factorize(keys)[0] if len(sizes) > 2 * sizes[0] else None
    if np.sum(sizes == 1) < _SINGLE * len(y):
        return None
    # Shifting each column by its own amount shows how often rows are equal by chance.
    shifts = np.random.default_rng(0).integers(len(y), size=len(columns))
    apart = [np.roll(value_keys(table, [c]), k) for c, k in zip(columns, shifts, strict=True)]
    by_chance = 0 if table.sparse is not None else count_repeats(np.sum(apart, axis=0))
    are_too_many = repeats > 2 * by_chance + 4 * np.sqrt(by_chance) + 1
    return pd.factorize(keys)[0] if are_too_many else None
