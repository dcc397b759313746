"""Which rows are independent.

A group says which rows are compared, and a cluster says which rows are alike. The unit is the
cluster if there is one, or else the group, or else the row. The split, the inner folds, the
certificate and the audit's folds all keep a unit whole, and all take it from here.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pacpair._apps.tables._dates import find_dates
from pacpair._apps.tables._dependence import are_in_blocks
from pacpair._apps.tables._evidence import FEW_VALUES, Evidence
from pacpair._apps.tables._groups import numbers_each_file
from pacpair._apps.tables._patterns import are_whole
from pacpair._apps.tables._roles import Roles, is_id, is_index, is_named_as_group, names_subjects
from pacpair._apps.tables._split import Keys, name_keys
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Indices, Table
from pacpair._apps.tables._words import counted, listing, quoted

_NESTED = 0.9  # of the rows; a slip in an id does not make it cut across another
_SMALL_UNITS = 4  # rows on average, below which neighbouring units may still be of one subject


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
    evidence: Evidence,
    item: str | None = None,
) -> Units:
    """The clusters that were named; or else those of the widest of `columns` that is one.

    Args:
        item: the id that says which item a row is about.
    """
    if roles.cluster is not None:
        return given_units(table, roles.cluster, roles.group, groups)
    found = _recurring(table, [*columns, *filter(None, [roles.group])], groups, item)
    for name in [name for name in found if _is_renumbered(table, name, found[name], evidence)]:
        del found[name]
    named = [n for n in found if n == item or (n != roles.group and _is_an_id(table, n, found[n]))]
    units, column = groups, None
    for name in named:
        if column and (not _lie_within(units, found[name], _NESTED)):
            raise table.error(
                f"rows share the values of {listing([column, name])}, which cut across each other. "
                f"Give {argument('cluster')} the one whose values will be new in new data; "
                f"{_unless()}"
            )
        units, column = _joined(units, found[name]), name
    if column:
        _refuse_a_placeholder(table, column, found[column])

    copies = evidence.copies() if units is None else None
    for name, codes in found.items():
        is_wider = name not in named and (units is None or codes.max() < units.max())
        if not (is_wider and _lie_within(units, codes, _NESTED)):
            continue
        is_copied = copies is not None and _lie_within(codes, copies)
        if not is_copied and evidence.is_cluster(name, codes, units):
            units, column = _joined(units, codes), name

    kind = "cluster" if column else "row" if groups is None else "group"
    if column:
        count = f"the {found[column].max() + 1:,} values of {quoted(column)}"
        table.notes.append(f"The rows that share one of {count} count as one cluster; {_unless()}.")
    elif copies is not None:
        kind, units = "distinct row", copies
        table.notes.append(
            f"{len(copies) - copies.max() - 1:,} rows repeat another, which chance does not "
            f"explain, so each set of copies counts as one cluster; {_unless()}."
        )
    are_small = groups is None and (units is None or len(units) < _SMALL_UNITS * units.max())
    return Units(kind, units, column, are_small and evidence.are_serial(units))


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
    table.notes.append(f"{counted(codes.max() + 1, 'cluster')} in {quoted(column)}.")
    return Units("cluster", codes, column)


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
    if (count := codes.max() + 1) < FEW_VALUES or not is_named_as_group(table, name):
        return False
    return names_subjects(name) or count**2 > len(codes) or are_in_blocks(codes)


def _is_renumbered(table: Table, name: str, codes: Indices, evidence: Evidence) -> bool:
    """Whether each file numbers rows of its own, so that equal numbers mean nothing."""
    if not (is_named_as_group(table, name) and numbers_each_file(table, name)):
        return False
    if evidence.likeness(name, codes, None).is_clear.any():
        return False
    table.notes.append(
        f"Each file numbers its rows from the start in {quoted(name)}, and rows with equal "
        "numbers are not alike, so they are taken for different items."
    )
    return True


def _refuse_a_placeholder(table: Table, column: str, codes: Indices) -> None:
    """A value such as guest or -1 would make a third of the rows count as one."""
    sizes = np.bincount(codes)
    if 3 * sizes.max() > len(codes) and len(sizes) >= FEW_VALUES:
        raise table.error_at(
            codes == sizes.argmax(),
            column,
            f"{{}} is in {sizes.max() / len(codes):.0%} of the rows. If it stands for nobody, "
            f"leave it blank; if its rows are one cluster, give {argument('cluster', column)}",
        )


def _unless() -> str:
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
