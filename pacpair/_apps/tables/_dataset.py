"""A table of labelled rows or choices, encoded and split into training and held-out examples."""

import dataclasses
import datetime
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pacpair._apps.tables._cells import Arrow, of_text
from pacpair._apps.tables._dates import find_dates, read_moments
from pacpair._apps.tables._features import FeatureEncoder, Training, learn_encoder
from pacpair._apps.tables._labels import Labels, read_choices, read_grades
from pacpair._apps.tables._log import LeakWarning
from pacpair._apps.tables._roles import Assignment, Roles, assign, has_pairs, read_groups
from pacpair._apps.tables._split import disambiguate_duplicates, held_out, name_keys, value_keys
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table
from pacpair._apps.tables._units import (
    FeatureDependence,
    Units,
    find_units,
    serial_problem,
    split_keys,
)
from pacpair._apps.tables._words import argument, counted, listing, quoted
from pacpair._apps.tables.formats._files import join_tables
from pacpair.estimators import Matrix

_SHOWN_COLUMNS, _SHOWN_CELLS = 12, 4 * 10**6  # the cells are kept while a model trains

_NEARLY_ALL = 0.995  # of pairs in order, which honest data seldom allows
_ENOUGH_ROWS = 20  # for so good a result not to be luck
_DRAWS, _PAIRS = 200_000, 2_000  # in the search for a leak
_NAMED_LEAKS = 3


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


class Shown(NamedTuple):
    """The features by which a report's reader recognises a row, and how many `more` there are."""

    columns: dict[str, Arrow]
    svmlight: sparse.csr_array | None
    more: int

    @classmethod
    def of(cls, table: Table, names: Sequence[str]) -> "Shown":
        if table.sparse is not None:
            return cls({}, table.sparse, 0)
        count = min(_SHOWN_COLUMNS, max(_SHOWN_CELLS // len(table), 4))
        columns = {name: table.cells[name].values for name in names[:count]}
        return cls(columns, None, len(names) - len(columns))

    def row(self, row: int) -> dict[str, str]:
        values = {name: _as_text(cells[row].as_py()) for name, cells in self.columns.items()}
        more = self.more
        if self.svmlight is not None:
            part = self.svmlight[[row]]
            features = [*zip(part.indices, part.data, strict=True)]
            values = {f"feature {k}": _as_text(value) for k, value in features[:_SHOWN_COLUMNS]}
            more = len(features) - len(values)
        return values | ({"…": f"{more:,} more"} if more else {})


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e6 else f"{value:.15g}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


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


class LabelledRows(NamedTuple):
    """What is known of a table's rows before they are split. The fields are as in a `Subset`."""

    assignment: Assignment
    y: Numbers
    rows: pd.DataFrame
    groups: Indices | None
    units: Units

    def is_useful(self, part: Indices | Mask) -> bool:
        """Whether these rows have something to compare."""
        y, codes = self.y[part], self.units.codes
        if self.assignment.roles.options:
            return bool((y != 0.5).any())
        if self.groups is None and codes is not None and len(np.unique(codes[part])) < 2:
            return False  # the error is that between two clusters
        return has_pairs(y, None if self.groups is None else self.groups[part])


def read_dataset(
    table: Table, given: Roles, holdout: float, seed: int, test: Table | None = None
) -> Dataset:
    """Hold out the rows of `test`, or else the latest rows, or else a share of the units."""
    assignment, files = assign(table, given), len(table.files)
    if test is not None:
        table = _with_test_rows(table, test, assignment)
    y, meaning = read_labels(table, assignment.roles)
    table.log.note(meaning)
    table.log.note_skipped(is_blank := np.isnan(y), "with no label")
    table = table.keep(~is_blank)
    labelled = describe_rows(table, assignment, y[~is_blank])
    assignment, y, rows, groups, units = labelled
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
        is_held, is_pinned = split(table, labelled, holdout, seed)
        if is_pinned.any():
            table.log.note(
                "Some rows have equal features, so deleting or reordering them can change which "
                "are held out. To clean such a file and keep a certificate, use "
                f"{argument('id')} or {argument('test')}."
            )
        dates = find_dates(table, table.columns) if roles.time is None else {}

    is_trained_on = np.zeros(len(y), bool)  # a random split keeps units whole, but no other does
    if units.codes is not None and given.cluster != "":
        is_trained_on = np.isin(units.codes, units.codes[~is_held])
    training, held = np.flatnonzero(~is_held), _tested(table, labelled, is_held, is_trained_on)
    if not (labelled.is_useful(training) and labelled.is_useful(held)):
        if test is not None:
            needed = "a decided choice" if roles.options else "two different labels to compare"
            needed += ", in two clusters" if units.column and not roles.options else ""
            raise table.error(
                f"the training rows and those of {argument('test')} each need {needed}"
            )
        training, held = np.arange(len(y)), held[:0]
        if holdout > 0:
            table.log.note(f"There are too few {units.kind}s to hold any out.")
    encoder, x = encode(table, labelled, training)

    def subset(at: Indices) -> Subset:
        own_groups, own_units = (None if c is None else c[at] for c in (groups, units.codes))
        own_dates = {name: moments[at] for name, moments in dates.items()}
        return Subset(x[at], y[at], own_groups, own_units, rows.iloc[at], own_dates)

    return Dataset(
        training=subset(training),
        held_out=subset(held) if len(held) else None,
        encoder=encoder,
        roles=roles,
        shown=Shown.of(table, encoder.sources),
        unit=units.kind,
        are_units_new=not is_trained_on[held].any(),
        dependence=serial_problem() if units.are_serial else None,
    )


def _with_test_rows(table: Table, test: Table, assignment: Assignment) -> Table:
    """The test rows below the others. They need only the columns that have a role."""
    roles = assignment.roles
    if test.sparse is None and table.sparse is None and test.has_header and table.has_header:
        for name in filter(None, [roles.label, roles.group, roles.cluster, *assignment.columns]):
            test.column(name)
        blank = of_text([""] * len(test))
        found = {name: test.first_of([name]) for name in table.cells}
        cells = {name: test.cells[at] if at else blank for name, at in found.items()}
        test = dataclasses.replace(test, cells=cells)
    files = listing(file.name for file in test.files)
    table.log.note(f"Read {counted(len(test), 'row')} to test on from {files}.")
    return join_tables([table, test])


def read_labels(table: Table, roles: Roles) -> Labels:
    if roles.options:
        return read_choices(table, roles.label, roles.options, roles.spellings)
    skip = roles.spellings.skip
    return read_grades(table, str(roles.label), roles.group, roles.order, roles.best, skip)


def describe_rows(
    table: Table, assignment: Assignment, y: Numbers, scores: Collection[str] = ()
) -> LabelledRows:
    """Find the groups and the units. A column that names clusters is then no feature."""
    roles, rows, groups = assignment.roles, table.locations(), None
    if roles.id:
        rows["id"] = table.text(roles.id)
    if roles.group:
        rows["group"] = table.names(roles.group)
        groups = read_groups(table, roles.group, None if roles.options else y)
    if roles.label:
        rows["label"] = table.written(roles.label).array
    elif roles.options:
        rows["label"] = np.where(y == 1, *roles.options)
    explained = {roles.label, roles.group, roles.time, *roles.declared, *scores}
    columns = [name for name in table.columns if name not in explained]
    dependence = FeatureDependence(table, assignment, y)
    units = find_units(table, roles, groups, columns, dependence, assignment.item)
    roles = roles._replace(cluster=units.column)
    return LabelledRows(
        assignment.without(units.column)._replace(roles=roles), y, rows, groups, units
    )


def split(table: Table, labelled: LabelledRows, share: float, seed: int) -> tuple[Mask, Mask]:
    """Which rows are held out, and which of the others must stay for those to remain so.

    A row follows its cluster, or else its group, or else its id, or else its features. Equal rows
    are dealt out in turn, so deleting one moves those after it.
    """
    assignment, units = labelled.assignment, labelled.units
    if not share:
        return np.zeros(len(table), bool), np.zeros(len(table), bool)
    keys, lacks_id = np.zeros(len(table), np.uint64), np.ones(len(table), bool)
    if column := assignment.roles.group or assignment.item:
        keys, lacks_id = name_keys(table, column), np.asarray(table.written(column) == "")
    if lacks_id.any():
        keys[lacks_id] = value_keys(table, assignment.columns)[lacks_id]
    if units.codes is not None:
        is_held = held_out(split_keys(table, units, keys), share, seed, labelled.is_useful)
        return is_held, np.zeros(len(table), bool)
    is_held = held_out(disambiguate_duplicates(keys), share, seed, labelled.is_useful)
    precedes_held = pd.Series(is_held[::-1]).groupby(keys[::-1], sort=False).cummax()
    return is_held, precedes_held.to_numpy(bool)[::-1] & ~is_held


def _latest(table: Table, column: str, share: float) -> Mask:
    """About this share of the rows. Those of one moment stay together."""
    moments = read_moments(table, column)
    if len(np.unique(moments[~(is_blank := np.isnan(moments))])) < 2:
        raise table.error(f"{quoted(column)} needs two different times, for some rows to be later")
    if is_blank.any():
        table.log.note(f"Trained on {counted(is_blank.sum(), 'row')} with no {quoted(column)}.")
    is_late = moments >= np.nanquantile(moments, 1 - share, method="higher")
    is_late &= (moments > np.nanmin(moments)) & (share > 0)
    if is_late.any():
        first = table.written(column).iloc[np.where(is_late, moments, np.inf).argmin()]
        table.log.note(f"Held out the rows from {quoted(first)} on, by {quoted(column)}.")
    return is_late


def _tested(table: Table, labelled: LabelledRows, is_held: Mask, is_trained_on: Mask) -> Indices:
    """The held-out rows, without those whose unit is trained on, unless they are most of them."""
    held, new = np.flatnonzero(is_held), np.flatnonzero(is_held & ~is_trained_on)
    if not (len(held) / 2 <= len(new) < len(held) and labelled.is_useful(new)):
        return held
    table.log.note(
        f"Left {counted(len(held) - len(new), 'row')} out of the test, as of a "
        f"{labelled.units.kind} that is trained on."
    )
    return new


def encode(
    table: Table, labelled: LabelledRows, training: Indices
) -> tuple[FeatureEncoder, Matrix]:
    """The features that the training rows define, and every row's x, as in a `Subset`."""
    assignment, y, groups = labelled.assignment, labelled.y, labelled.groups
    roles = assignment.roles
    encoder = learn_encoder(
        table, assignment.sources, Training(training, y, groups), roles.categorical
    )
    x = encoder(table)
    table.log.extend(_find_leaks(encoder, x, y, groups))
    table.log.note(_describe_features(encoder))
    return encoder, x.reshape(len(y), 2, -1) if roles.options else x


def _describe_features(encoder: FeatureEncoder) -> str:
    count = counted(len(encoder.features), "feature")
    if encoder.columns and encoder.file_width is None:
        count += f" from {listing(column.name for column in encoder.columns)}"
    if texts := [column.name for column in encoder.columns if column.is_one_hot]:
        return f"{count}, with one for each value of {listing(texts)}."
    return f"{count}."


def _find_leaks(
    encoder: FeatureEncoder, x: Matrix, y: Numbers, groups: Indices | None
) -> list[LeakWarning]:
    """The columns that give the label away. x has a row for each label or, for choices, two."""
    is_ranking = x.shape[0] == len(y)
    higher, lower = _some_pairs(y, groups) if is_ranking else _some_choices(y)
    if len(np.union1d(higher, lower)) < _ENOUGH_ROWS or min(len({*higher}), len({*lower})) < 5:
        return []
    gaps = sparse.csr_array(x[higher]) - sparse.csr_array(x[lower])
    # The share of the pairs that each feature orders, in its better direction.
    ahead, behind = (
        np.bincount(gaps.indices, sign * gaps.data > 0, x.shape[1]) for sign in (1, -1)
    )
    shares = np.maximum(ahead, behind) / len(higher)
    start, found = 0, {}
    for column in encoder.columns:
        name, width = column.sources[0], len(column.features)
        block, start = slice(start, start + width), start + width
        found[name] = max(found.get(name, 0), shares[block].max())
        if is_ranking and 2 < width <= len(y) / 10:  # score each category by its mean label
            codes = (x[:, block] @ np.arange(1, width + 1)).astype(int)
            means = np.bincount(codes, y) / np.maximum(np.bincount(codes), 1)
            found[name] = np.mean(means[codes[higher]] > means[codes[lower]])
    found = found or {encoder.features[shares.argmax()]: shares.max()}
    leaks = [name for name, share in found.items() if share >= _NEARLY_ALL][:_NAMED_LEAKS]
    return [LeakWarning(name, found[name], is_column=bool(encoder.columns)) for name in leaks]


def leak_warning(name: str, in_order: float, rows: int) -> list[str]:
    """A warning if scores put nearly all the pairs of many rows in order, for no known reason."""
    if in_order < _NEARLY_ALL or rows < _ENOUGH_ROWS:
        return []
    return [
        f"{name} orders {in_order:.1%} of the held-out pairs. So good a result often comes from "
        "something that gives the label away, which no certificate can detect"
    ]


def _some_pairs(y: Numbers, groups: Indices | None) -> tuple[Indices, Indices]:
    """Some random pairs of comparable rows: those with the higher label, and the others."""
    groups = np.zeros(len(y), int) if groups is None else groups
    rng, order, sizes = np.random.default_rng(0), np.argsort(groups), np.bincount(groups)
    first = rng.integers(len(y), size=min(_DRAWS, 200 * len(y)))
    starts = (np.cumsum(sizes) - sizes)[groups[first]]
    second = order[starts + rng.integers(sizes[groups[first]])]
    first, second = (rows[y[first] != y[second]][:_PAIRS] for rows in (first, second))
    is_higher = y[first] > y[second]
    return np.where(is_higher, first, second), np.where(is_higher, second, first)


def _some_choices(y: Numbers) -> tuple[Indices, Indices]:
    """The rows of x of some chosen options, and of the options that they beat."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y != 0.5))[:_PAIRS]
    return 2 * rows + (y[rows] < 0.5), 2 * rows + (y[rows] > 0.5)
