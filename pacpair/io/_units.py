"""Which rows are compared, and which are independent.

A group says which rows are compared, and a cluster says which rows are alike. The unit is the
cluster if there is one, or else the group, or else the row. The split, the inner folds, the
certificate and the audit's folds all keep a unit whole, and all take it from here.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pacpair.io import _dependence, _patterns
from pacpair.io._dates import is_dated
from pacpair.io._dependence import Likeness, Measures
from pacpair.io._roles import Assignment, Roles, is_id, is_index, is_named_as_group
from pacpair.io._split import Keys, name_keys
from pacpair.io._syntax import argument
from pacpair.io._table import Indices, Numbers, Table
from pacpair.io._words import counted, listing, quoted

_FEW_VALUES = 10  # fewer are rather categories
_MANY_VALUES = 20  # that a column needs to be a cluster, if neither name nor layout speaks for it
_NEAR_COPIES = 0.6  # the correlation of two rows, in three quarters of their features
_SERIAL = 0.3  # that of neighbouring rows' errors, which about doubles the variance of their mean
_LATEST_START, _LEAST_KEPT = 3, 0.9  # what was numbered from 0 or 1 may have lost a few
_MEASURED_COLUMNS, _MEASURED_RUNS, _RUN = 16, 256, 64  # a run is of neighbouring rows


class Units(NamedTuple):
    """The independent units of a table's rows.

    Attributes:
        codes: each row's unit; None if that is the row itself.
        column: the one that names the clusters.
        are_serial: whether neighbouring rows are alike, as a subject's or a series' are, though
            no column says which belong together. The rows are then no independent units.
    """

    kind: Literal["row", "distinct row", "group", "cluster"]
    codes: Indices | None = None
    column: str | None = None
    are_serial: bool = False


def read_groups(table: Table, column: str, y: Numbers | None) -> Indices:
    """Each row's group. With labels `y`, rows are compared only within one run of the numbering.

    Two files that each number their queries from 1 may or may not mean the same queries. Comparing
    within each is right either way. Equal numbers become a cluster if their rows are alike.
    """
    groups = pd.factorize(table.names(column))[0]
    if y is not None and (parts := _numberings(table, column)).any():
        apart = pd.factorize(groups * (parts.max() + 1) + parts)[0]
        # A file for each label, say, leaves no pairs within a file.
        if _groups_with_pairs(y, apart) > _groups_with_pairs(y, groups):
            table.notes.append(
                f"The numbers in {quoted(column)} start again, and rows are compared only within "
                "one numbering."
            )
            groups = apart
    table.notes.append(f"{counted(groups.max() + 1, 'group')} in {quoted(column)}.")
    return groups


def units_to_learn(
    table: Table, assignment: Assignment, y: Numbers, groups: Indices | None, known: Collection[str]
) -> Units:
    """The units of rows with features. The columns in `known` are never taken for clusters."""
    roles, features = assignment.roles, assignment.columns
    explained = {roles.label, roles.group, roles.time, *roles.features, *roles.categorical, *known}
    columns = [name for name in _without_comments(table, table.columns) if name not in explained]
    evidence = _Evidence(table, features, y)

    def is_cluster(name: str, codes: Indices) -> bool:
        count = codes.max() + 1
        if roles.options:  # the tastes that a respondent's choices share show in no column
            is_spare = name not in features and (count >= _FEW_VALUES or is_id(table, name))
            return is_spare and _dependence.are_in_blocks(codes)
        if count < _FEW_VALUES and not is_id(table, name):
            return False
        (_, *of_features), (is_label_alike, *_) = evidence.likeness(name, codes)
        are_near_copies = bool(of_features) and np.quantile(of_features, 0.25) > _NEAR_COPIES
        if is_id(table, name):
            return is_label_alike or are_near_copies
        is_like_subjects = count**2 > len(codes) and _dependence.are_dealt_out(codes)
        if not (is_label_alike and (are_near_copies or is_like_subjects)):
            return False
        if name in features:
            raise table.error(
                f"the rows that share one of the {count:,} values of {quoted(name)} are alike. If "
                f"new data will have other values, as for patients, give "
                f"{argument('cluster', name)}; if it will have these, {argument('feature', name)}"
            )
        return True

    if roles.cluster is not None:
        return given_units(table, roles.cluster, roles.group, groups)
    columns = [name for name in columns if not _numbers_each_file(table, name, evidence)]
    if found := _by_name(table, columns, groups, assignment.item):
        return _widest(table, found)
    if groups is not None:  # a number that starts again may name the same thing again
        are_alike = functools.partial(evidence.are_alike, parts=groups)
        return _by_values(table, [str(roles.group)], groups, are_alike, None)
    copied = [name for name in table.columns if name not in (roles.label, *assignment.ids)]
    has_features = features or table.sparse is not None
    copies = _dependence.find_copies(table, copied, y) if has_features else None
    units = _by_values(table, columns, None, is_cluster, copies)
    if units.codes is None and evidence.are_serial():
        declared = [*roles.features, *roles.categorical]
        return units._replace(are_serial=not _is_sorted(table, roles.label, declared))
    return units


def units_to_certify(
    table: Table,
    roles: Roles,
    groups: Indices | None,
    columns: Sequence[str],
    scores: Sequence[str],
    y: Numbers,
    influences: Callable[[], Measures],
) -> Units:
    """The units of scored rows. Any of `columns` is a cluster if that would change the claim.

    Args:
        influences: what each row, or each group, adds to each figure that will be claimed.
    """
    if roles.cluster is not None:
        return given_units(table, roles.cluster, roles.group, groups)

    def is_cluster(name: str, codes: Indices) -> bool:
        count = codes.max() + 1
        is_dealt_out = count >= _FEW_VALUES and _dependence.are_dealt_out(codes)
        if not (count >= _MANY_VALUES or is_dealt_out or is_id(table, name)):
            return False
        if groups is not None:
            codes = codes[np.unique(groups, return_index=True)[1]]
        is_known = ~np.isnan(influences()).any(axis=1)
        are_numbers = table.is_numeric(name)
        found = _dependence.likeness(
            codes[is_known], influences()[is_known], are_numbers=are_numbers
        )
        return bool(found.is_clear.any())

    influences, columns = functools.cache(influences), _without_comments(table, columns)
    if found := _by_name(table, columns, groups, None):
        return _widest(table, found)
    copied = [*scores, *(name for name in columns if not is_id(table, name))]
    copies = _dependence.find_copies(table, copied, y) if groups is None else None
    units = _by_values(table, [*columns, *filter(None, [roles.group])], groups, is_cluster, copies)
    if units.codes is None and _dependence.serial_correlation(influences(), y).max() > _SERIAL:
        return units._replace(are_serial=not _is_sorted(table, roles.label, []))
    return units


def serial_problem() -> str:
    return (
        "neighbouring rows are alike, as a subject's or a series' are, and no column says which "
        f"belong together. Give {argument('cluster')} one that does; {_unless()}"
    )


def split_keys(table: Table, units: Units, keys: Keys) -> Keys:
    """The rows' `keys`, made equal within a unit. A cluster's follows from its name alone."""
    if units.codes is None:
        return keys
    if column := units.column:
        keys = np.where(table.is_missing(column), keys, name_keys(table, column))
    return pd.Series(keys).groupby(units.codes).transform("min").to_numpy()


class _Evidence:
    """The label and some features of some rows, by which to tell whether rows are alike."""

    def __init__(self, table: Table, features: Sequence[str], y: Numbers) -> None:
        self._table, self._features, self._y = table, features[:_MEASURED_COLUMNS], y
        runs = np.random.default_rng(0).permutation(1 + len(y) // _RUN) < _MEASURED_RUNS
        self._rows = np.flatnonzero(runs.repeat(_RUN)[: len(y)])

    @functools.cached_property
    def _measures(self) -> pd.DataFrame:
        """As ranks, so that no outlier decides. The label is first."""
        table, rows = self._table, self._rows
        if table.sparse is not None:
            x = table.sparse[rows]
            found, counts = np.unique(x.indices, return_counts=True)
            commonest = found[np.argsort(-counts)[:_MEASURED_COLUMNS]]
            values = dict(zip(map(str, commonest), x[:, commonest].toarray().T, strict=True))
        else:
            values = {
                name: (table.parse(name)[0] if table.is_numeric(name) else table.codes(name))[rows]
                for name in self._features
            }
        ranks = pd.DataFrame({None: self._y[rows], **values}).rank(pct=True).fillna(0.5)
        return ranks.loc[:, (ranks.nunique() > 1) | (np.arange(ranks.shape[1]) == 0)]

    def likeness(self, name: str, codes: Indices) -> Likeness:
        others = self._measures.drop(columns=name, errors="ignore").to_numpy()
        return _dependence.likeness(
            codes[self._rows], others, are_numbers=self._table.is_numeric(name)
        )

    def are_serial(self) -> bool:
        y, *features = self._measures.to_numpy().T
        found = _dependence.serial_correlation(np.transpose(features), y) if features else [0]
        return bool(np.quantile(found, 0.25) > _NEAR_COPIES)

    def are_alike(self, name: str, codes: Indices, parts: Indices) -> bool:
        """Whether `parts` of the rows, such as groups, resemble those with the same code."""
        others = self._measures.drop(columns=name, errors="ignore")
        means: Any = others.groupby([codes[self._rows], parts[self._rows]]).mean()
        codes, are_numbers = means.index.codes[0], self._table.is_numeric(name)
        found = _dependence.likeness(codes, means.to_numpy(), are_numbers=are_numbers)
        return bool(found.is_clear.any())


def _is_sorted(table: Table, label: str | None, declared: Collection[str]) -> bool:
    """Whether a quantity or a category orders the rows, which makes independent ones neighbours."""
    for name in table.columns:
        if is_dated(table, name) or (is_id(table, name) and name not in declared):
            continue
        codes = table.codes(name)
        is_category = name != label and 1 < codes.max() + 1 < _FEW_VALUES
        if (is_category or name in declared) and _dependence.are_in_blocks(codes):
            return True
        if table.is_numeric(name) and not _patterns.is_counter(table, name):
            steps = np.diff(table.parse(name)[0])
            turns, moves = sorted([np.sum(steps > 0), np.sum(steps < 0)])
            # Results of 0 or 1 that are sorted move only once.
            if (
                turns < _FEW_VALUES
                and moves > 10 * turns
                and (name != label or moves > _FEW_VALUES)
            ):
                return True
    return False


def _numbers_each_file(table: Table, column: str, evidence: _Evidence) -> bool:
    """Whether each file numbers its own rows from the start, so equal numbers mean nothing."""
    if len(table.files) == 1 or not is_named_as_group(table, column):
        return False
    if (numbers := _numbers(table, column)) is None:
        return False
    for own in np.split(numbers, np.flatnonzero(np.diff(table.origins)) + 1):
        is_dense = len(np.unique(own)) == len(own) >= _LEAST_KEPT * own.max()
        if not (is_dense and own.min() <= _LATEST_START):
            return False
    if evidence.are_alike(column, _codes(table, column, None), table.origins):
        return False
    table.notes.append(
        f"Each file numbers its rows from the start in {quoted(column)}, and rows with equal "
        "numbers are not alike, so they are taken for different items."
    )
    return True


def given_units(table: Table, cluster: str, group: str | None, groups: Indices | None) -> Units:
    """The clusters that the user named; with "", there are none."""
    if not cluster:
        return Units("row" if groups is None else "group", groups)
    codes = _codes(table, column := table.column(cluster), groups)
    if groups is not None and not _lie_within(groups, codes):
        raise table.error(
            f"some group in {quoted(str(group))} has several values of {quoted(column)}, but a "
            f"cluster holds whole groups; see {argument('group')} and {argument('cluster')}"
        )
    table.notes.append(f"{counted(codes.max() + 1, 'cluster')} in {quoted(column)}.")
    return Units("cluster", codes, column)


def _without_comments(table: Table, columns: Sequence[str]) -> list[str]:
    """The id of an svmlight row is its comment, which may be any remark."""
    return [name for name in columns if table.sparse is None or name != "id"]


def _by_name(
    table: Table, columns: Sequence[str], groups: Indices | None, item: str | None
) -> dict[str, Indices]:
    """The ids that recur. One with few values may be a category, unless it names the item."""
    named = [name for name in columns if is_named_as_group(table, name)]
    found = _recurring(table, [name for name in named if not is_index(table, name)], groups)
    found = {name: codes for name, codes in found.items() if codes.max() + 1 >= _FEW_VALUES}
    return found | _recurring(table, [name for name in columns if name == item], groups)


def _by_values(
    table: Table,
    columns: Sequence[str],
    groups: Indices | None,
    is_cluster: Callable[[str, Indices], bool],
    copies: Indices | None,
) -> Units:
    """The finest column that `is_cluster`; or else the groups, the sets of copies, or the rows."""
    columns = [name for name in columns if not (is_index(table, name) or is_dated(table, name))]
    found = _recurring(table, columns, groups)
    for name, codes in sorted(found.items(), key=lambda named: -named[1].max()):
        if (copies is None or not _lie_within(codes, copies)) and is_cluster(name, codes):
            return _widest(table, {name: codes})
    if copies is None:
        return Units("row" if groups is None else "group", groups)
    table.notes.append(
        f"{len(copies) - copies.max() - 1:,} rows repeat another, which chance does not explain, "
        f"so each set of copies counts as one cluster; {_unless()}."
    )
    return Units("distinct row", copies)


def _recurring(table: Table, columns: Sequence[str], groups: Indices | None) -> dict[str, Indices]:
    """The columns of text or whole numbers that join some rows, or some whole groups."""
    found, count = {}, len(table) if groups is None else groups.max() + 1
    for name in columns:
        cells = table.cells[name]
        is_text = cells.is_nominal or (cells.is_text and not table.is_numeric(name))
        if name == table.added or not (is_text or _patterns.are_whole(table, name)):
            continue
        codes = _codes(table, name, groups)
        if 1 < codes.max() + 1 < count and (groups is None or _lie_within(groups, codes)):
            found[name] = codes
    return found


def _widest(table: Table, found: dict[str, Indices]) -> Units:
    """The clusters that hold all the others, as patients hold their visits."""
    column = min(found, key=lambda name: found[name].max())
    if not all(_lie_within(codes, found[column]) for codes in found.values()):
        raise table.error(
            f"rows share the values of {listing(found)}, which cut across each other. Give "
            f"{argument('cluster')} the one whose values will be new in new data; {_unless()}"
        )
    table.notes.append(
        f"The rows that share one of the {found[column].max() + 1:,} values of {quoted(column)} "
        f"count as one cluster; {_unless()}."
    )
    return Units("cluster", found[column], column)


def _unless() -> str:
    return f"if the rows are independent, give {argument('cluster', '')}"


def _codes(table: Table, column: str, groups: Indices | None) -> Indices:
    """A number from 0 for each value, which ascends with numbers. Each blank has its own."""
    cells, is_blank = table.cells[column], table.is_missing(column)
    if cells.is_number:
        values = cells.values.fill_null(0).to_numpy()
    elif table.is_numeric(column) and not table.parse(column)[1].any():
        # Long ids would be rounded as numbers, so the keys tell them apart.
        pairs = pd.MultiIndex.from_arrays([table.parse(column)[0], name_keys(table, column)])
        values = pairs.factorize(sort=True)[0]
    else:
        values = name_keys(table, column)
    codes = pd.factorize(values, sort=True)[0]
    if not is_blank.any():
        return codes
    own = np.arange(len(table)) if groups is None else groups
    return pd.factorize(np.where(is_blank, len(table) + own, codes), sort=True)[0]


def _lie_within(inner: Indices, outer: Indices) -> bool:
    some = np.zeros(inner.max() + 1, outer.dtype)
    some[inner] = outer
    return bool((some[inner] == outer).all())


def _numbers(table: Table, column: str) -> Numbers | None:
    """The number in each name, such as 7 or q7, if all have one."""
    if not (table.cells[column].is_text or _patterns.are_whole(table, column)):
        return None
    codes, names = table.written(column).factorize()
    digits: Any = pd.Series(names).str.extract(r"^\D*(\d+)(?:\.0+)?$", expand=False)
    return None if digits.isna().any() else digits.to_numpy(float)[codes]


def _numberings(table: Table, column: str) -> Indices:
    """For each row, how often the numbering has started again: in a new file, or within one."""
    if (numbers := _numbers(table, column)) is None:
        return np.zeros(len(table), int)
    steps, is_new_file = np.diff(numbers), np.diff(table.origins) != 0
    falls = (steps < 0) & ~is_new_file
    if (numbers[1:][falls] > _LATEST_START).any():  # the rows are in no order
        falls[:] = False
    parts = np.cumulative_sum(falls | is_new_file, include_initial=True)
    restarts = np.minimum.reduceat(numbers, np.unique(parts, return_index=True)[1]) <= _LATEST_START
    return (np.cumsum(restarts) - restarts[0])[parts]


def _groups_with_pairs(y: Numbers, groups: Indices) -> int:
    return int(np.count_nonzero(pd.Series(y).groupby(groups).nunique() > 1))
