"""A table of what one or two models gave each held-out row: scores, classes or results."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps.tables._amounts import read_quantities
from pacpair._apps.tables._dates import find_dates
from pacpair._apps.tables._labels import read_grades, says_two_classes
from pacpair._apps.tables._patterns import (
    Measures,
    are_classes_renamed,
    case_counts_error,
    find_case_counts,
)
from pacpair._apps.tables._roles import GROUPS, Roles, has_pairs, read_groups
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table
from pacpair._apps.tables._units import ErrorDependence, Units, find_units, serial_problem
from pacpair._apps.tables._words import NO_VALUE, argument, listing, normalise, quoted
from pacpair.metrics import item_misrankings

Measure = Literal["misranking", "misclassification", "mean"]

_TRAINED = {"train", "training"}
_TESTED = {"test", "testing", "val", "valid", "validation", "dev", "eval", "holdout"}
_LABEL_WORDS = re.compile(
    r"(?:.*_)?(?:y|label|target|class|relevance|outcome|truth|true|gold|actual)"
)
_CLEAR = 1e-3  # the chance that results which ignore the label seem to predict it


class Scored(NamedTuple):
    """The rows that have every score and, if there is a label, that too.

    Attributes:
        labels: to rank by: booleans if there can only be two, and otherwise grades.
        values: by the name of their column: scores to rank, 1 for each wrong class, or results.
        roles: with the table's own names for the label, the group and the cluster.
        dates: the moments in each dated column, unless the user said which rows are independent.
        unlabelled: how many rows have no label.
        unscored: for each score, how many labelled rows lack it.
    """

    measure: Measure
    labels: np.ndarray
    values: dict[str, Numbers]
    groups: Indices | None
    units: Units
    roles: Roles
    dates: dict[str, Numbers]
    unlabelled: int
    unscored: dict[str, int]


def read_scored(table: Table, given: Roles, scores: Sequence[str]) -> Scored:
    """The group is by default a column with a usual name; with "", there is none."""
    label, scores = given.label and table.column(given.label), [*map(table.column, scores)]
    measure = _measure(table, given, label, scores)
    group = given.group and table.column(given.group)
    if given.group is None and measure == "misranking":
        group = table.first_of(GROUPS)
    used = [*filter(None, [label, *scores, group])]
    if twice := [name for name in used if used.count(name) > 1]:
        raise table.error(
            f"{quoted(twice[0])} is given twice; the label, each score and the group need a "
            "column of their own"
        )
    others = [name for name in table.columns if name not in used]
    _refuse_training_rows(table, others)
    if given.cluster is None and (counts := find_case_counts(table, others, [*used, *others])):
        raise case_counts_error(table, counts, argument("cluster", ""))

    if not label:
        labels, values = np.zeros(len(table)), _read_results(table, scores, given.label is None)
        results = pd.DataFrame(values)
        _refuse_telling_blanks(table, results if given.best == "lowest" else 1 - results)
    elif measure == "misclassification":
        labels, values = _read_classes(table, label, scores, given.spellings.skip)
    else:
        skip = given.spellings.skip
        labels, meaning = read_grades(table, label, group, given.order, given.best, skip)
        table.log.note(meaning)
        values = {name: _read_scores(table, name, given.order) for name in scores}
    is_kept, unlabelled, unscored = _find_complete(table, labels, values)
    table = table.keep(is_kept)
    labels, values = labels[is_kept], {name: each[is_kept] for name, each in values.items()}

    groups = None
    if measure == "misranking":
        if not has_pairs(labels, None):
            raise table.error(
                f"the rows with {_a_score(scores)} are of one class; ranking needs two or more"
            )
        groups = read_groups(table, group, labels) if group else None
        if not has_pairs(labels, groups):
            raise table.error(f"no group in {quoted(str(group))} has two different labels")
    elif measure == "misclassification":
        classes = labels.astype(int)
        others = [name for name in others if not are_classes_renamed(table.codes(name), classes)]

    def influences() -> Measures:
        is_ranking = measure == "misranking"
        found = [_influence(v, labels, groups) if is_ranking else v for v in values.values()]
        return np.column_stack([*found, *np.diff(found, axis=0)])

    roles = given._replace(label=label or None, group=group or None)
    dependence = ErrorDependence(table, values, others, labels, influences)
    units = find_units(table, roles, groups, others, dependence)
    if units.are_serial:
        raise table.error(serial_problem())
    if label and measure == "misranking" and says_two_classes(table.written(label), given.order):
        labels = labels > labels.min()
    roles = roles._replace(cluster=units.column)
    dates = {} if given.cluster == "" else find_dates(table, others)
    return Scored(measure, labels, values, groups, units, roles, dates, unlabelled, unscored)


def _measure(table: Table, given: Roles, label: str | None, scores: Sequence[str]) -> Measure:
    """Which question is asked. Predicted classes allow two, which may favour different models."""
    categorical = {*map(table.column, given.categorical)}
    if categorical and label not in categorical:
        raise table.error(f"{argument('categorical')} must name the column of {argument('label')}")
    if categorical and (given.order or given.best):
        flag = argument("order" if given.order else "best")
        raise ValueError(f"give {argument('categorical')} or {flag}, not both")
    if not label and (given.order or given.spellings.skip):
        raise ValueError(
            f"{argument('order' if given.order else 'skip')} needs {argument('label')}"
        )
    if given.group and (categorical or not label):
        raise ValueError(
            f"{argument('group')} says which rows are ranked against each other, and none are "
            f"here; for rows that are alike, give {argument('cluster', given.group)}"
        )
    if not label or categorical:
        return "misclassification" if label else "mean"
    if not (given.order or given.best) and all(_are_classes(table, label, s) for s in scores):
        order = argument("best", "highest") if table.is_numeric(label) else argument("order")
        raise table.error(
            f"the values of {listing(scores)} look like predicted classes of {quoted(label)}. For "
            f"their accuracy, give {argument('categorical', label)}; to rank by them, {order}"
        )
    return "misranking"


def _are_classes(table: Table, label: str, score: str) -> bool:
    """Whether its values are those of the label. One may stand for no answer, or be absent."""
    counts = [table.count_distinct(name) for name in (label, score)]
    if counts[0] > len(table) / 2 or counts[1] > 2 * counts[0] + 1 or score == label:
        return False
    classes, predicted = ({*_classes(table, name)} - {""} for name in (label, score))
    return len(predicted & classes) >= max(2 * len(predicted - classes), 1)


def _classes(table: Table, column: str) -> np.ndarray:
    """Each cell in the form in which classes are compared, or "" if it is blank."""
    spellings = {"true": "1", "false": "0"} | dict.fromkeys(NO_VALUE, "")
    codes, distinct = pd.factorize(table.normalised(column))
    words = np.array([spellings.get(word, word) for word in distinct], object)
    if table.is_numeric(column):  # by value, since 1.7e1 is 17
        firsts = np.unique(codes, return_index=True)[1]
        numbers, is_word = (each[firsts] for each in table.parse(column))
        is_exact = ~is_word & ~(abs(numbers) >= 2**53)
        words[is_exact] = ["" if np.isnan(v) else f"{v:.17g}" for v in numbers[is_exact]]
    return words[codes]


def _read_classes(
    table: Table, label: str, scores: Sequence[str], skip: Sequence[str]
) -> tuple[Numbers, dict[str, Numbers]]:
    """The number of each row's class, and whether each model got it wrong; NaN if blank."""
    classes, wrong = np.where(table.has(label, skip), "", _classes(table, label)), {}
    for name in scores:
        predicted = _classes(table, name)
        is_class = pd.Index(predicted).isin(classes)[predicted != ""]
        if 2 * is_class.sum() < len(is_class):
            raise table.error(
                f"most values of {quoted(name)} are none of the classes in {quoted(label)}; "
                f"{argument('categorical')} needs predicted classes, written as the label is"
            )
        wrong[name] = np.where(predicted == "", np.nan, predicted != classes)
    _refuse_telling_blanks(table, pd.DataFrame(wrong).loc[classes != ""])
    return np.where(classes == "", np.nan, pd.factorize(classes)[0]), wrong


def _refuse_telling_blanks(table: Table, losses: pd.DataFrame) -> None:
    """A model must not win by leaving its hard rows blank."""
    gaps = [np.diff(each.mean()) for each in (losses.dropna(), losses.fillna(1))]
    if (gaps[0] * gaps[1] < 0).any():
        raise table.error(
            "which model is better depends on whether a blank or NA counts as a failure. If it "
            "does, write a wrong class or the worst result in its place; if not, remove those rows"
        )


def _read_scores(table: Table, column: str, order: Sequence[str]) -> Numbers:
    """Numbers or, for predicted classes, their places in the label's order."""
    if order and table.has(column, [*order, *NO_VALUE]).all():
        places = {normalise(word): place for place, word in enumerate(order)}
        return table.look_up(column, places)
    return read_quantities(table, column)


def _read_results(table: Table, scores: Sequence[str], may_lack_label: bool) -> dict[str, Numbers]:
    results = {name: read_quantities(table, name) for name in scores}
    problem = (
        f"{{}} is not a result from 0 to 1. For scores that rank the rows, give "
        f"{argument('label')}; otherwise rescale them by the range that they could take"
    )
    for name, values in results.items():
        table.refuse((values < 0) | (values > 1), name, problem)
    for label in [name for name in table.columns if may_lack_label and name not in scores]:
        is_named = _LABEL_WORDS.fullmatch(normalise(label))
        # Chances are all different, while results such as F1 beside an exact match recur.
        doubted = [v for v in results.values() if is_named or 2 * len(np.unique(v)) > len(v)]
        is_like_a_label = is_named or (doubted and table.codes(label).max() == 1)
        if is_like_a_label and any(_predicts(table, label, values) for values in doubted):
            raise table.error(
                f"the values of {listing(scores)} follow {quoted(label)}. If they predict it, give "
                f"{argument('label', label)}; if each is a row's result, {argument('label', '')}"
            )
    table.log.note(f"With no {argument('label')}, each score is read as a row's result.")
    return results


def _predicts(table: Table, label: str, values: Numbers) -> bool:
    """Whether the values differ between two classes, or rise with a number, as predictions do."""
    from scipy import stats  # slow to import

    y = table.parse(label)[0] if table.is_numeric(label) else table.codes(label)
    is_known = ~np.isnan(y + values) & ~table.is_missing(label)
    y, values = y[is_known], values[is_known]
    if len(np.unique(y)) < 2 or not np.ptp(values):
        return False
    correlation, chance = stats.spearmanr(y, values)
    return bool(chance < _CLEAR and abs(correlation) > 0.3)  # pyright: ignore


def _refuse_training_rows(table: Table, columns: Sequence[str]) -> None:
    for name in columns:
        if table.cells[name].is_text and table.codes(name).max() < len(_TESTED):
            words = {*table.normalised(name)} - {""}
            if words & _TRAINED and words <= _TRAINED | _TESTED and words & _TESTED:
                problem = "{} marks a row that a model was trained on; keep only the held-out rows"
                table.refuse(table.has(name, _TRAINED), name, problem)


def _find_complete(
    table: Table, labels: Numbers, values: dict[str, Numbers]
) -> tuple[Mask, int, dict[str, int]]:
    """The rows that lack nothing, and the counts of the others, as in `Scored`."""
    is_labelled = ~np.isnan(labels)
    table.log.note_skipped(~is_labelled, "with no label")
    unscored = {}
    for name, each in values.items():
        table.log.note_skipped(
            is_unscored := is_labelled & np.isnan(each), f"with no {quoted(name)}"
        )
        unscored[name] = int(is_unscored.sum())
    if not (is_kept := is_labelled & ~np.isnan([*values.values()]).any(axis=0)).any():
        raise table.error(f"no labelled row has {_a_score([*values])}")
    return is_kept, int(np.sum(~is_labelled)), unscored


def _a_score(scores: Sequence[str]) -> str:
    return f"a score in {' and '.join(map(quoted, scores))}"


def _influence(scores: Numbers, labels: Numbers, groups: Indices | None) -> Numbers:
    """What each row, or else its group, adds to the misranking rate; NaN if that has no pair."""
    errors, comparable = item_misrankings(scores, labels, groups=groups)
    if groups is None:
        return errors - comparable * errors.sum() / comparable.sum()
    errors, comparable = np.bincount(groups, errors), np.bincount(groups, comparable)
    return (errors / np.where(comparable > 0, comparable, np.nan))[groups]
