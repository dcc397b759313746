"""A table of labelled rows or choices, encoded and split into training and held-out examples."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps.tables import _labels
from pacpair._apps.tables._cells import of_text
from pacpair._apps.tables._dates import find_dates, read_moments
from pacpair._apps.tables._evidence import OfFeatures
from pacpair._apps.tables._feature_rules import Training, learn_encoder
from pacpair._apps.tables._features import FeatureEncoder, row_blocks
from pacpair._apps.tables._groups import read_groups
from pacpair._apps.tables._leaks import warn_of_leaks
from pacpair._apps.tables._roles import Assignment, Roles, assign, has_pairs
from pacpair._apps.tables._shown import Shown
from pacpair._apps.tables._split import count_repeats, held_out, name_keys, told_apart, value_keys
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table
from pacpair._apps.tables._units import Units, find_units, serial_problem, split_keys
from pacpair._apps.tables._words import counted, listing, quoted
from pacpair._apps.tables.formats._files import join_tables
from pacpair.estimators import Matrix


class Subset(NamedTuple):
    """Examples, as the estimators take them. For a preference, x has shape (rows, 2, features).

    Attributes:
        groups: within which rows are compared.
        units: each row's independent unit; None if that is the row itself.
        rows: each example's line, id, group and label, as the file has them.
        dates: if the split is random, the moments in each dated column.
    """

    x: Matrix
    y: Numbers
    groups: Indices | None
    units: Indices | None
    rows: pd.DataFrame
    dates: dict[str, Numbers]


class Dataset(NamedTuple):
    """`held_out` is None if nothing was, and `roles` names the columns that were used.

    Attributes:
        shown: the values of some features, by the index of `rows`.
        unit: the kind of the independent units.
        are_units_new: whether no held-out row is of a unit that was trained on.
        dependence: why the held-out units are not independent of each other, if they are not.
    """

    training: Subset
    held_out: Subset | None
    encoder: FeatureEncoder
    roles: Roles
    shown: Shown
    unit: str
    are_units_new: bool
    dependence: str | None

    @property
    def is_preference(self) -> bool:
        return self.roles.options is not None


def read_dataset(
    table: Table, given: Roles, holdout: float, seed: int, test: Table | None = None
) -> Dataset:
    """Hold out the rows of `test`, or else the latest rows, or else a share of the units."""
    assignment, files = assign(table, given), len(table.files)
    if test is not None:
        table = _with_test_rows(table, test, assignment)
    y = _keep_labelled(table, read_labels(table, assignment.roles))
    assignment, rows, groups, units = describe_rows(table, assignment, y)
    roles, dates = assignment.roles, {}
    if not roles.options and not has_pairs(y, groups):
        raise table.error(f"no group in {quoted(str(roles.group))} has two different labels")
    if test is not None:
        is_held = table.origins >= files
        if units.column and table.is_missing(units.column)[is_held].all():
            raise test.error(
                f"the test rows need {quoted(units.column)} too, which says which rows are alike; "
                f"see {argument('cluster')}"
            )
        rows = rows if files > 1 else rows.drop(columns="file")
    elif roles.time:
        is_held = _latest(table, roles.time, holdout)
    elif units.are_serial and holdout:
        raise table.error(f"{serial_problem()}. To test on the latest rows, see {argument('time')}")
    else:
        is_held, repeats = split(table, assignment, y, groups, units, holdout, seed)
        table.notes += [f"{sentence}." for sentence in advice_on_repeats(repeats)]
        dates = find_dates(table, table.columns) if roles.time is None else {}

    training, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    is_shared = np.zeros(len(y), bool)  # a random split keeps units whole, but no other does
    if units.codes is not None and given.cluster != "":
        is_shared = np.isin(units.codes, units.codes[training])
    new = np.flatnonzero(is_held & ~is_shared)
    if len(held) / 2 <= len(new) < len(held) and _is_useful(roles, y, groups, units, new):
        table.notes.append(
            f"Left {counted(len(held) - len(new), 'row')} out of the test, as of a {units.kind} "
            "that is trained on."
        )
        held = new
    if not all(_is_useful(roles, y, groups, units, at) for at in (training, held)):
        if test is not None:
            needed = "a decided choice" if roles.options else "two different labels to compare"
            needed += ", in two clusters" if units.column and not roles.options else ""
            raise table.error(
                f"the training rows and those of {argument('test')} each need {needed}"
            )
        training, held = np.arange(len(y)), held[:0]
        if holdout > 0:
            table.notes.append(f"There are too few {units.kind}s to hold any out.")
    encoder, x = encode(table, assignment, Training(training, y, groups))
    x = x.reshape(len(y), 2, -1) if roles.options else x

    def subset(x: Matrix, at: Indices) -> Subset:
        own_groups, own_units = (None if c is None else c[at] for c in (groups, units.codes))
        own_dates = {name: moments[at] for name, moments in dates.items()}
        return Subset(x, y[at], own_groups, own_units, rows.iloc[at], own_dates)

    trained, tested = map(subset, _divided(x, training, held), (training, held))
    shown, are_new = Shown.of(table, encoder.sources), not is_shared[held].any()
    tested, dependence = (
        tested if len(held) else None,
        serial_problem() if units.are_serial else None,
    )
    return Dataset(trained, tested, encoder, roles, shown, units.kind, are_new, dependence)


def _divided(x: Matrix, training: Indices, held: Indices) -> tuple[Matrix, Matrix]:
    """x[training] and x[held]. A dense x is overwritten with them, to save a second copy."""
    if not isinstance(x, np.ndarray):
        return x[training], x[held]
    held_rows, first, second = x[held], x[: len(training)], x[len(training) :][: len(held)]
    # `training` ascends, so each row moves towards the start, over rows that are done with.
    for rows in row_blocks(first):
        first[rows] = x.take(training[rows], axis=0)
    second[:] = held_rows
    return first, second


def read_labels(table: Table, roles: Roles) -> Numbers:
    """Each row's grade, or the chance of its first option; NaN if it has no label."""
    label = str(roles.label)
    if roles.options:
        return _labels.read_choices(table, label, roles.options, roles.spellings)
    skip = roles.spellings.skip
    return _labels.read_grades(table, label, roles.group, roles.order, roles.best, skip)


def _keep_labelled(table: Table, y: Numbers) -> Numbers:
    if unlabelled := np.isnan(y).sum():
        table.notes.append(f"Skipped {counted(unlabelled, 'row')} with no label.")
    table.keep(~np.isnan(y))
    return y[~np.isnan(y)]


def describe_rows(
    table: Table, assignment: Assignment, y: Numbers, scores: Collection[str] = ()
) -> tuple[Assignment, pd.DataFrame, Indices | None, Units]:
    """The roles with the cluster, the `rows` of a `Subset`, each one's group, and the units."""
    roles, rows, groups = assignment.roles, table.locations(), None
    if roles.id:
        rows["id"] = table.text(roles.id)
    if roles.group:
        rows["group"] = table.names(roles.group)
        groups = read_groups(table, roles.group, None if roles.options else y)
    rows["label"] = table.written(str(roles.label)).array
    explained = {roles.label, roles.group, roles.time, *roles.features, *roles.categorical, *scores}
    columns = [name for name in table.columns if name not in explained]
    evidence = OfFeatures(table, assignment, y)
    units = find_units(table, roles, groups, columns, evidence, assignment.item)
    assignment = assignment.without(units.column)
    return assignment._replace(roles=roles._replace(cluster=units.column)), rows, groups, units


def split(
    table: Table,
    assignment: Assignment,
    y: Numbers,
    groups: Indices | None,
    units: Units,
    share: float,
    seed: int,
) -> tuple[Mask, int]:
    """Which rows are held out, and how many repeat an earlier one with nothing to tell them apart.

    A row follows its cluster, or else its group, or else its id, or else its features.
    """
    roles = assignment.roles
    if not share:
        return np.zeros(len(table), bool), 0

    def is_useful(part: Mask) -> bool:
        return _is_useful(roles, y, groups, units, np.flatnonzero(part))

    keys, lacks_id = np.zeros(len(table), np.uint64), np.ones(len(table), bool)
    if column := roles.group or assignment.item:
        keys, lacks_id = name_keys(table, column), np.asarray(table.written(column) == "")
    if lacks_id.any():
        keys[lacks_id] = value_keys(table, assignment.columns)[lacks_id]
    repeats = 0
    if units.codes is None:
        keys, repeats = told_apart(keys)[0], count_repeats(keys[lacks_id])
    keys = split_keys(table, units, keys)
    return held_out(keys, share, seed, is_useful), repeats


def _latest(table: Table, column: str, share: float) -> Mask:
    """About this share of the rows. Those of one moment stay together."""
    moments = read_moments(table, column)
    if len(np.unique(moments[~(is_blank := np.isnan(moments))])) < 2:
        raise table.error(f"{quoted(column)} needs two different times, for some rows to be later")
    if is_blank.any():
        table.notes.append(f"Trained on {counted(is_blank.sum(), 'row')} with no {quoted(column)}.")
    is_late = moments >= np.nanquantile(moments, 1 - share, method="higher")
    is_late &= (moments > np.nanmin(moments)) & (share > 0)
    if is_late.any():
        first = table.written(column).iloc[np.where(is_late, moments, np.inf).argmin()]
        table.notes.append(f"Held out the rows from {quoted(first)} on, by {quoted(column)}.")
    return is_late


def advice_on_repeats(repeats: int) -> list[str]:
    if not repeats:
        return []
    return [
        f"The features of {counted(repeats, 'row')} are those of an earlier one, so deleting or "
        "reordering rows can move them in or out of the held-out part. To clean such a file and "
        f"keep a certificate, use {argument('id')} or fit's {argument('test')}"
    ]


def encode(
    table: Table, assignment: Assignment, training: Training
) -> tuple[FeatureEncoder, Matrix]:
    """The features that the training rows define, and their values in every row."""
    encoder = learn_encoder(table, assignment.sources, training, assignment.roles.categorical)
    x = encoder(table)
    warn_of_leaks(table, encoder, x, training.y, training.groups)
    table.notes.append(_describe(encoder))
    return encoder, x


def _with_test_rows(table: Table, test: Table, assignment: Assignment) -> Table:
    """The test rows below the others. They need only the columns that have a role.

    The new table shares the lists of notes and warnings with `table`, where the caller reads them.
    """
    roles = assignment.roles
    if test.sparse is None and table.sparse is None and test.has_header and table.has_header:
        for name in filter(None, [roles.label, roles.group, roles.cluster, *assignment.columns]):
            test.column(name)
        blank = of_text([""] * len(test))
        found = {name: test.first_of([name]) for name in table.cells}
        test.set_columns({name: test.cells[at] if at else blank for name, at in found.items()})
    table.notes.append(f"Read {counted(len(test), 'row')} to test on from {listing(test.files)}.")
    whole = join_tables([table, test])
    table.notes[:], table.warnings[:] = whole.notes, whole.warnings
    return dataclasses.replace(whole, notes=table.notes, warnings=table.warnings)


def _is_useful(roles: Roles, y: Numbers, groups: Indices | None, units: Units, at: Indices) -> bool:
    if roles.options:
        return bool((y[at] != 0.5).any())
    if groups is None and units.codes is not None and len(np.unique(units.codes[at])) < 2:
        return False  # the error is that between two clusters
    return has_pairs(y[at], None if groups is None else groups[at])


def _describe(encoder: FeatureEncoder) -> str:
    count = counted(len(encoder.features), "feature")
    if encoder.columns and encoder.file_width is None:
        count += f" from {listing(column.name for column in encoder.columns)}"
    if texts := [column.name for column in encoder.columns if column.is_one_hot]:
        return f"{count}, with one for each value of {listing(texts)}."
    return f"{count}."
