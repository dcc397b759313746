"""Which rows are independent.

A group says which rows are compared, and a cluster says which rows are alike. The unit is the
cluster if there is one, or else the group, or else the row. The split, the inner folds, the
certificate and the audit's folds all keep a unit whole, and all take it from here.

`find_units` takes a recurring id for the cluster by its name. About any other column it asks a
`DependenceTest`, which looks at what that column's rows have in common: their labels and features
where a model is to be fitted, and their errors where scores are to be certified.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pacpair._apps.tables._dates import find_dates, is_dated
from pacpair._apps.tables._patterns import (
    DesignEffect,
    Measures,
    are_dealt_out,
    are_in_blocks,
    are_whole,
    design_effect,
    find_copies,
    is_counter,
)
from pacpair._apps.tables._roles import (
    Assignment,
    Roles,
    is_id,
    is_index,
    is_named_as_group,
    names_subjects,
    numbers_each_file,
)
from pacpair._apps.tables._split import Keys, name_keys
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import argument, counted, listing, quoted

_FEW_VALUES = 10  # fewer are rather categories
_MANY_VALUES = 20  # that a column needs to be a cluster, if neither name nor layout speaks for it
_NESTED = 0.9  # of the rows; a slip in an id does not make it cut across another
_SMALL_UNITS = 4  # rows on average, below which neighbouring units may still be of one subject
_NEAR_COPIES = 0.6  # the correlation of two rows, in three quarters of their features
_SERIAL_RUNS, _SERIAL_EFFECT = (4, 25), 2.0  # neighbouring rows, and their design effect
_NEARLY_SORTED = 0.7  # the rank correlation of a score with the rows' order
_TREND_STEPS = 20  # in which the effect of a sorted quantity is taken out
_MEASURED_COLUMNS, _MEASURED_RUNS, _RUN = 16, 256, 64  # a run is of neighbouring rows


class Units(NamedTuple):
    """The independent units of a table's rows.

    Attributes:
        codes: each row's unit; None if that is the row itself.
        column: the one that names the clusters.
        are_serial: whether neighbouring units are alike, as a subject's rows or a series' are,
            though no column says which belong together. They are then not independent after all.
    """

    kind: Literal["row", "distinct row", "group", "cluster"]
    codes: Indices | None = None
    column: str | None = None
    are_serial: bool = False


def find_units(
    table: Table,
    roles: Roles,
    groups: Indices | None,
    columns: Sequence[str],
    dependence: "DependenceTest",
    item: str | None = None,
) -> Units:
    """The clusters that were named; or else those of the widest of `columns` that is one.

    Args:
        item: the id that says which item a row is about.
    """
    if roles.cluster is not None:
        return given_units(table, roles.cluster, roles.group, groups)
    found = _recurring(table, [*columns, *filter(None, [roles.group])], groups, item)
    for name in [name for name in found if _is_renumbered(table, name, found[name], dependence)]:
        del found[name]

    # Ids are clusters by their names.
    named = [n for n in found if n == item or (n != roles.group and _is_an_id(table, n, found[n]))]
    units, column = groups, None
    for name in named:
        if column and (not _lie_within(units, found[name], _NESTED)):
            raise table.error(
                f"rows share the values of {listing([column, name])}, which cut across each other. "
                f"Give {argument('cluster')} the one whose values will be new in new data; "
                f"{_if_independent()}"
            )
        units, column = _joined(units, found[name]), name
    if column:
        _refuse_a_placeholder(table, column, found[column])

    # A wider column is one if its rows are alike, other than by being copies.
    copies = dependence.copies() if units is None else None
    for name, codes in found.items():
        is_wider = name not in named and (units is None or codes.max() < units.max())
        if not (is_wider and _lie_within(units, codes, _NESTED)):
            continue
        is_copied = copies is not None and _lie_within(codes, copies)
        if not is_copied and dependence.is_cluster(name, codes, units):
            units, column = _joined(units, codes), name

    kind = "cluster" if column else "row" if groups is None else "group"
    if column:
        count = f"the {found[column].max() + 1:,} values of {quoted(column)}"
        table.log.note(
            f"The rows that share one of {count} count as one cluster; {_if_independent()}."
        )
    elif copies is not None:
        kind, units = "distinct row", copies
        table.log.note(
            f"{len(copies) - copies.max() - 1:,} rows repeat another, which chance does not "
            f"explain, so each set of copies counts as one cluster; {_if_independent()}."
        )
    are_small = groups is None and (units is None or len(units) < _SMALL_UNITS * units.max())
    return Units(kind, units, column, are_small and dependence.are_serial(units))


def given_units(table: Table, cluster: str, group: str | None, groups: Indices | None) -> Units:
    """The clusters that the user named; with "", there are none."""
    if not cluster:
        return Units("row" if groups is None else "group", groups)
    codes = _codes(table, column := table.column(cluster), groups)
    if not _lie_within(groups, codes):
        raise table.error(
            f"some group in {quoted(str(group))} has several values of {quoted(column)}, but a "
            f"cluster holds whole groups; see {argument('group')} and {argument('cluster')}"
        )
    table.log.note(f"{counted(codes.max() + 1, 'cluster')} in {quoted(column)}.")
    return Units("cluster", codes, column)


def serial_problem() -> str:
    return (
        "neighbouring rows are alike, as a subject's or a series' are, and no column says which "
        f"belong together. Give {argument('cluster')} one that does; {_if_independent()}"
    )


def split_keys(table: Table, units: Units, keys: Keys) -> Keys:
    """The rows' `keys`, made equal within a unit. A cluster's follows from its name alone."""
    if units.codes is None:
        return keys
    if column := units.column:
        keys = np.where(table.is_missing(column), keys, name_keys(table, column))
    return pd.Series(keys).groupby(units.codes).transform("min").to_numpy()


def _recurring(
    table: Table, columns: Sequence[str], groups: Indices | None, item: str | None
) -> dict[str, Indices]:
    """The codes of the columns that join some rows, or some whole groups; the finest first."""
    found, count = {}, len(table) if groups is None else groups.max() + 1
    for name in columns:
        cells = table.cells[name]
        is_comment = table.sparse is not None and name == "id"  # svmlight's may be any remark
        if name == table.added or is_comment or (is_index(table, name) and name != item):
            continue
        is_text = (
            cells.is_nominal or cells.is_date or (cells.is_text and not table.is_numeric(name))
        )
        if is_text or name == item or is_id(table, name) or are_whole(table, name):
            codes = _codes(table, name, groups)
            if 1 < codes.max() + 1 < count and _lie_within(groups, codes):
                found[name] = codes
    return dict(sorted(found.items(), key=lambda named: -named[1].max()))


def _is_an_id(table: Table, name: str, codes: Indices) -> bool:
    """Whether its name settles that. A few large, scattered sets may be categories all the same."""
    if (count := codes.max() + 1) < _FEW_VALUES or not is_named_as_group(table, name):
        return False
    return names_subjects(name) or count**2 > len(codes) or are_in_blocks(codes)


def _is_renumbered(table: Table, name: str, codes: Indices, dependence: "DependenceTest") -> bool:
    """Whether each file numbers rows of its own, so that equal numbers mean nothing."""
    if not (is_named_as_group(table, name) and numbers_each_file(table, name)):
        return False
    if dependence.effect_of(name, codes, None).is_clear.any():
        return False
    table.log.note(
        f"Each file numbers its rows from the start in {quoted(name)}, and rows with equal "
        "numbers are not alike, so they are taken for different items."
    )
    return True


def _refuse_a_placeholder(table: Table, column: str, codes: Indices) -> None:
    """A value such as guest or -1 would make a third of the rows count as one."""
    sizes = np.bincount(codes)
    if 3 * sizes.max() > len(codes) and len(sizes) >= _FEW_VALUES:
        raise table.error_at(
            codes == sizes.argmax(),
            column,
            f"{{}} is in {sizes.max() / len(codes):.0%} of the rows. If it stands for nobody, "
            f"leave it blank; if its rows are one cluster, give {argument('cluster', column)}",
        )


def _if_independent() -> str:
    return f"if the rows are independent, give {argument('cluster', '')}"


def _codes(table: Table, column: str, groups: Indices | None) -> Indices:
    """A number from 0 for each value, which ascends with numbers. Each blank has its own."""
    cells, is_blank = table.cells[column], table.is_missing(column)
    if cells.is_number:
        values = cells.values.fill_null(0).to_numpy()
    elif dates := find_dates(table, [column]):
        values = dates[column]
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


def _lie_within(inner: Indices | None, outer: Indices, share: float = 1.0) -> bool:
    """Whether this share of the rows have the outer code that their inner code stands for."""
    if inner is None:
        return True
    some = np.zeros(inner.max() + 1, outer.dtype)
    some[inner] = outer
    return bool(np.mean(some[inner] == outer) >= share)


def _joined(units: Indices | None, wider: Indices) -> Indices:
    """The wider codes, with those that share a unit made one."""
    if units is None or _lie_within(units, wider):
        return wider
    count = wider.max() + 1
    size = count + units.max() + 1
    links = sparse.coo_array((np.ones(len(wider)), (wider, count + units)), (size, size))
    return connected_components(links, directed=False)[1][wider]


class DependenceTest(abc.ABC):
    """Tests of whether rows are alike in some measures.

    In each method, `codes` are those of the column `name`, and `units` are the units that were
    found so far, or None for the rows.

    Args:
        rows: those that are measured.
        declared: the columns that the user asked for as features.
    """

    def __init__(self, table: Table, y: Numbers, rows: Indices, declared: Sequence[str]) -> None:
        self._table, self._y, self._rows, self._declared = table, y, rows, declared

    @property
    @abc.abstractmethod
    def _measures(self) -> pd.DataFrame:
        """A row for each measured row, and a column for each measure."""

    @abc.abstractmethod
    def is_cluster(self, name: str, codes: Indices, units: Indices | None) -> bool:
        """Whether the column names clusters."""

    @abc.abstractmethod
    def copies(self) -> Indices | None:
        """A code that copies of a row share, if there are any."""

    @abc.abstractmethod
    def _are_runs_alike(self, measures: Measures) -> bool:
        """Whether neighbouring rows of these measures are alike."""

    def are_serial(self, units: Indices | None) -> bool:
        """Whether neighbouring units are alike, by more than a sorting of the rows explains."""

        def are_alike(measures: pd.DataFrame) -> bool:
            one_code = np.zeros(len(self._y), int)
            return self._are_runs_alike(self._by_unit(measures, one_code, units)[1])

        return are_alike(self._measures) and are_alike(self._unsorted())

    def effect_of(self, name: str, codes: Indices, units: Indices | None) -> DesignEffect:
        """How alike the units are that share a code."""
        found = self._by_unit(self._measures.drop(columns=name, errors="ignore"), codes, units)
        are_numbers = self._table.is_numeric(name) or is_dated(self._table, name)
        return design_effect(*found, are_numbers=are_numbers)

    def _by_unit(
        self, measures: pd.DataFrame, codes: Indices, units: Indices | None
    ) -> tuple[Indices, Measures]:
        """Each unit's code and mean measures, in the order of the rows."""
        found = measures.set_axis(codes[self._rows])
        if units is not None:
            means = found.groupby([found.index, units[self._rows]], sort=False).mean()
            found = cast(pd.DataFrame, means).droplevel(1)
        found = found.dropna()
        return found.index.to_numpy(), found.to_numpy()

    @functools.cached_property
    def _classes(self) -> Numbers:
        """The labels, if each has many rows; or else zeros."""
        return self._y * (len(np.unique(self._y)) ** 2 <= len(self._y))

    def _unsorted(self) -> pd.DataFrame:
        """The measures, less their mean in each class and each step of what sorts the rows."""
        table, count, measures = self._table, len(self._y), self._measures
        strata = [self._classes]
        for name in table.columns:
            is_sequence = is_dated(table, name) or is_id(table, name) or is_counter(table, name)
            if is_sequence and name not in self._declared:
                continue  # a likeness that follows these is just what is sought
            codes = table.codes(name)
            is_category = name in self._declared or codes.max() + 1 < _FEW_VALUES
            if is_category and are_in_blocks(codes):
                strata.append(codes)
            elif _is_sorted(table, name, self._y):
                strata.append(np.arange(count) * _TREND_STEPS // count)
                measures = measures.drop(columns=name, errors="ignore")
        return measures - measures.groupby([each[self._rows] for each in strata]).transform("mean")


class FeatureDependence(DependenceTest):
    """It measures the label and then the first features, in a sample of runs of rows."""

    def __init__(self, table: Table, assignment: Assignment, y: Numbers) -> None:
        runs = np.random.default_rng(0).permutation(1 + len(y) // _RUN) < _MEASURED_RUNS
        roles, rows = assignment.roles, np.flatnonzero(runs.repeat(_RUN)[: len(y)])
        super().__init__(table, y, rows, roles.declared)
        self._assignment = assignment

    @functools.cached_property
    def _measures(self) -> pd.DataFrame:  # pyright: ignore[reportIncompatibleMethodOverride]
        """As ranks, so that no outlier decides."""
        table, rows = self._table, self._rows
        if table.sparse is not None:
            x = table.sparse[rows]
            found, counts = np.unique(x.indices, return_counts=True)
            commonest = found[np.argsort(-counts)[:_MEASURED_COLUMNS]]
            values = dict(zip(map(str, commonest), x[:, commonest].toarray().T, strict=True))
        else:
            values = {
                name: (table.parse(name)[0] if table.is_numeric(name) else table.codes(name))[rows]
                for name in self._assignment.columns[:_MEASURED_COLUMNS]
            }
        ranks = pd.DataFrame({None: self._y[rows], **values}).rank(pct=True).fillna(0.5)
        return ranks.loc[:, (ranks.nunique() > 1) | (np.arange(ranks.shape[1]) == 0)]

    def is_cluster(self, name: str, codes: Indices, units: Indices | None) -> bool:
        table, roles, count = self._table, self._assignment.roles, codes.max() + 1
        is_feature, of_units = name in self._assignment.columns, _codes_of_units(codes, units)
        if name == roles.group:  # a number that starts again may name the same thing again
            return bool(self.effect_of(name, codes, units).is_clear.any())
        if count < _FEW_VALUES and not is_id(table, name):
            return False
        if roles.options:  # the tastes that a respondent's choices share show in no column
            is_spare = not (is_feature or is_dated(table, name))
            return is_spare and len(of_units) >= 2 * count and are_in_blocks(codes)
        found = self.effect_of(name, codes, units)
        is_label_alike, are_near_copies = found.is_clear[0], _are_near_copies(found)
        if is_id(table, name):
            return (is_label_alike or are_near_copies) and (units is None or count >= _FEW_VALUES)
        # Subjects are many, and have about as many rows each.
        is_like_subjects = count**2 > 4 * len(of_units) and are_dealt_out(of_units)
        if not is_label_alike or not (
            are_near_copies or (is_like_subjects and not is_dated(table, name))
        ):
            return False
        if is_feature:
            raise table.error(
                f"the rows that share one of the {count:,} values of {quoted(name)} are alike. If "
                f"new data will have other values, as for patients, give "
                f"{argument('cluster', name)}; if it will have these, {argument('feature', name)}"
            )
        return True

    def copies(self) -> Indices | None:
        table, assignment = self._table, self._assignment
        if not assignment.columns and table.sparse is None:
            return None
        aside = (assignment.roles.label, *assignment.ids)
        return find_copies(table, [n for n in table.columns if n not in aside], self._y)

    def _are_runs_alike(self, measures: Measures) -> bool:
        found = _effect_of_runs(measures, 2)
        return _are_near_copies(found) and bool(found.is_clear[1:].any())


class ErrorDependence(DependenceTest):
    """It measures what each row adds to each figure that will be claimed.

    Args:
        others: the columns that have no role.
        influences: computes those measures, when they are first needed.
    """

    def __init__(
        self,
        table: Table,
        scores: dict[str, Numbers],
        others: Sequence[str],
        y: Numbers,
        influences: Callable[[], Measures],
    ) -> None:
        super().__init__(table, y, np.arange(len(y)), [])
        self._scores, self._others, self._influences = scores, others, influences

    @functools.cached_property
    def _measures(self) -> pd.DataFrame:  # pyright: ignore[reportIncompatibleMethodOverride]
        return pd.DataFrame(self._influences())

    def is_cluster(self, name: str, codes: Indices, units: Indices | None) -> bool:
        count, of_units = codes.max() + 1, _codes_of_units(codes, units)
        is_dealt_out = count >= _FEW_VALUES and are_dealt_out(of_units)
        is_named = is_id(self._table, name) and (units is None or count >= _FEW_VALUES)
        if not (count >= _MANY_VALUES or is_dealt_out or is_named):
            return False
        if not self.effect_of(name, codes, units).is_clear.any():
            return False
        if is_named or are_in_blocks(codes):
            return not self._are_bands(codes)
        return not (self._are_bands(codes) or self._moves_the_mean(codes))

    def copies(self) -> Indices | None:
        table = self._table
        if any(is_id(table, name) for name in self._others):  # which would have recurred
            return None
        copies = find_copies(table, [*self._scores, *self._others], self._y)
        return None if copies is None or self._moves_the_mean(copies) else copies

    def _are_runs_alike(self, measures: Measures) -> bool:
        found = (_effect_of_runs(measures, run) for run in _SERIAL_RUNS)
        if not any((each.is_clear & (each.effect > _SERIAL_EFFECT)).any() for each in found):
            return False
        return not any(map(self._orders_the_rows, self._scores))  # its errors would follow suit

    def _orders_the_rows(self, score: str) -> bool:
        """Exactly or, as when they are sorted by another model's score, nearly."""
        table, has_changed = self._table, np.diff(self._scores[score]) != 0
        is_by_class = not table.is_numeric(score) and are_in_blocks(table.codes(score))
        if is_by_class or has_changed.sum() == 1 or _is_sorted(table, score, self._y):
            return True
        both = pd.DataFrame({"score": self._scores[score], "row": self._rows})
        ranks = both.groupby(self._classes).rank(pct=True)
        return abs(ranks.corr().iloc[0, 1]) > _NEARLY_SORTED

    def _are_bands(self, codes: Indices) -> bool:
        """Whether the codes cut a score into ranges, as its deciles do."""
        return any(
            len(np.unique(scores)) > codes.max()
            and np.count_nonzero(np.diff(codes[np.argsort(scores)])) == codes.max()
            for scores in self._scores.values()
        )

    def _moves_the_mean(self, codes: Indices) -> bool:
        """Whether the size of a code's rows follows their errors, as that of a prediction's does.

        Right answers repeat and wrong ones do not, so such a column is an outcome, and no cluster.
        """
        means = cast(pd.DataFrame, self._measures.groupby(codes).mean())
        return bool((abs(means.mean() - self._measures.mean()) > 2 * means.sem()).any())


def _codes_of_units(codes: Indices, units: Indices | None) -> Indices:
    """The code of each unit's first row."""
    if units is None:
        return codes
    return pd.factorize(codes[np.sort(np.unique(units, return_index=True)[1])])[0]


def _effect_of_runs(measures: Measures, run: int) -> DesignEffect:
    return design_effect(np.arange(len(measures)) // run, measures, are_numbers=False)


def _are_near_copies(found: DesignEffect) -> bool:
    of_features = found.correlation[1:]
    return bool(len(of_features) and np.quantile(of_features, 0.25) > _NEAR_COPIES)


def _is_sorted(table: Table, name: str, y: Numbers) -> bool:
    """Whether the column only rises or falls, but for a few new starts or one for each class."""
    classes = pd.factorize(y)[0]
    are_by_class = (count := classes.max() + 1) < len(y) / 4 and are_in_blocks(classes)
    if not (table.is_numeric(name) or table.cells[name].is_boolean):
        cells = pd.factorize(table.codes(name) * count + classes)[0]
        return are_by_class and 2 * cells.max() < len(y) and are_in_blocks(cells)
    steps = np.diff(table.parse(name)[0])
    starts, moves = sorted([np.sum(steps > 0), np.sum(steps < 0)])
    return bool(moves and starts < max(count * are_by_class, 2, min(_FEW_VALUES, moves // 10)))
