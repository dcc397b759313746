"""Whether a column that nobody explained names clusters, by what its rows have in common.

To learn from rows, that is their label and features. To certify scores, it is their errors.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pacpair._apps.tables import _dependence
from pacpair._apps.tables._dates import is_dated
from pacpair._apps.tables._dependence import Likeness, Measures
from pacpair._apps.tables._patterns import is_counter
from pacpair._apps.tables._roles import Assignment, is_id
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import quoted

FEW_VALUES = 10  # fewer are rather categories

_MANY_VALUES = 20  # that a column needs to be a cluster, if neither name nor layout speaks for it
_NEAR_COPIES = 0.6  # the correlation of two rows, in three quarters of their features
_SERIAL_RUNS, _SERIAL_EFFECT = (4, 25), 2.0  # neighbouring rows, and their design effect
_NEARLY_SORTED = 0.7  # the rank correlation of a score with the rows' order
_TREND_STEPS = 20  # in which the effect of a sorted quantity is taken out
_MEASURED_COLUMNS, _MEASURED_RUNS, _RUN = 16, 256, 64  # a run is of neighbouring rows


class Evidence(abc.ABC):
    """Some measures of some rows. `units` are those found so far, or None for the rows."""

    def __init__(self, table: Table, y: Numbers, rows: Indices, declared: Sequence[str]) -> None:
        self._table, self._y, self._rows, self._declared = table, y, rows, declared

    @property
    @abc.abstractmethod
    def _measures(self) -> pd.DataFrame: ...

    @abc.abstractmethod
    def is_cluster(self, name: str, codes: Indices, units: Indices | None) -> bool: ...

    @abc.abstractmethod
    def copies(self) -> Indices | None:
        """A code that copies of a row share, if there are any."""

    @abc.abstractmethod
    def _are_runs_alike(self, measures: Measures) -> bool: ...

    def are_serial(self, units: Indices | None) -> bool:
        """Whether neighbouring units are alike, by more than a sorting of the rows explains."""
        codes = np.zeros(len(self._y), int)
        return all(
            self._are_runs_alike(self._by_unit(measures(), codes, units)[1])
            for measures in (lambda: self._measures, self._unsorted)  # the second takes longer
        )

    def likeness(self, name: str, codes: Indices, units: Indices | None) -> Likeness:
        """Of the units that share a code."""
        found = self._by_unit(self._measures.drop(columns=name, errors="ignore"), codes, units)
        are_numbers = self._table.is_numeric(name) or is_dated(self._table, name)
        return _dependence.likeness(*found, are_numbers=are_numbers)

    def _by_unit(
        self, measures: pd.DataFrame, codes: Indices, units: Indices | None
    ) -> tuple[Indices, Measures]:
        """Each unit's code and mean measures, in the order of the rows."""
        found: Any = measures.set_axis(codes[self._rows])
        if units is not None:
            found = found.groupby([found.index, units[self._rows]], sort=False).mean().droplevel(1)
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
            is_category = name in self._declared or codes.max() + 1 < FEW_VALUES
            if is_category and _dependence.are_in_blocks(codes):
                strata.append(codes)
            elif _is_sorted(table, name, self._y):
                strata.append(np.arange(count) * _TREND_STEPS // count)
                measures = measures.drop(columns=name, errors="ignore")
        return measures - measures.groupby([each[self._rows] for each in strata]).transform("mean")


class OfFeatures(Evidence):
    """The label, and then some features."""

    def __init__(self, table: Table, assignment: Assignment, y: Numbers) -> None:
        runs = np.random.default_rng(0).permutation(1 + len(y) // _RUN) < _MEASURED_RUNS
        roles, rows = assignment.roles, np.flatnonzero(runs.repeat(_RUN)[: len(y)])
        super().__init__(table, y, rows, [*roles.features, *roles.categorical])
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
        is_feature, of_units = name in self._assignment.columns, _of_units(codes, units)
        if name == roles.group:  # a number that starts again may name the same thing again
            return bool(self.likeness(name, codes, units).is_clear.any())
        if count < FEW_VALUES and not is_id(table, name):
            return False
        if roles.options:  # the tastes that a respondent's choices share show in no column
            is_spare = not (is_feature or is_dated(table, name))
            return is_spare and len(of_units) >= 2 * count and _dependence.are_in_blocks(codes)
        found = self.likeness(name, codes, units)
        is_label_alike, are_near_copies = found.is_clear[0], _are_near_copies(found)
        if is_id(table, name):
            return (is_label_alike or are_near_copies) and (units is None or count >= FEW_VALUES)
        is_like_subjects = count**2 > 4 * len(of_units) and _dependence.are_dealt_out(of_units)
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
        return _dependence.find_copies(table, [n for n in table.columns if n not in aside], self._y)

    def _are_runs_alike(self, measures: Measures) -> bool:
        found = _of_runs(measures, 2)
        return _are_near_copies(found) and bool(found.is_clear[1:].any())


class OfErrors(Evidence):
    """What each row adds to each figure that will be claimed, from `influences`."""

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
        count, of_units = codes.max() + 1, _of_units(codes, units)
        is_dealt_out = count >= FEW_VALUES and _dependence.are_dealt_out(of_units)
        is_named = is_id(self._table, name) and (units is None or count >= FEW_VALUES)
        if not (count >= _MANY_VALUES or is_dealt_out or is_named):
            return False
        if not self.likeness(name, codes, units).is_clear.any():
            return False
        if is_named or _dependence.are_in_blocks(codes):
            return not self._are_bands(codes)
        return not (self._are_bands(codes) or self._moves_the_mean(codes))

    def copies(self) -> Indices | None:
        table = self._table
        if any(is_id(table, name) for name in self._others):  # which would have recurred
            return None
        copies = _dependence.find_copies(table, [*self._scores, *self._others], self._y)
        return None if copies is None or self._moves_the_mean(copies) else copies

    def _are_runs_alike(self, measures: Measures) -> bool:
        found = (_of_runs(measures, run) for run in _SERIAL_RUNS)
        if not any((each.is_clear & (each.effect > _SERIAL_EFFECT)).any() for each in found):
            return False
        return not any(map(self._orders_the_rows, self._scores))  # its errors would follow suit

    def _orders_the_rows(self, score: str) -> bool:
        """Exactly or, as when they are sorted by another model's score, nearly."""
        table, has_changed = self._table, np.diff(self._scores[score]) != 0
        is_by_class = not table.is_numeric(score) and _dependence.are_in_blocks(table.codes(score))
        if is_by_class or has_changed.sum() == 1 or _is_sorted(table, score, self._y):
            return True
        both: Any = pd.DataFrame({"score": self._scores[score], "row": self._rows})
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
        means: Any = self._measures.groupby(codes).mean()
        return bool((abs(means.mean() - self._measures.mean()) > 2 * means.sem()).any())


def _of_units(codes: Indices, units: Indices | None) -> Indices:
    """The code of each unit's first row."""
    if units is None:
        return codes
    return pd.factorize(codes[np.sort(np.unique(units, return_index=True)[1])])[0]


def _of_runs(measures: Measures, run: int) -> Likeness:
    return _dependence.likeness(np.arange(len(measures)) // run, measures, are_numbers=False)


def _are_near_copies(found: Likeness) -> bool:
    of_features = found.correlation[1:]
    return bool(len(of_features) and np.quantile(of_features, 0.25) > _NEAR_COPIES)


def _is_sorted(table: Table, name: str, y: Numbers) -> bool:
    """Whether the column only rises or falls, but for a few new starts or one for each class."""
    classes = pd.factorize(y)[0]
    are_by_class = (count := classes.max() + 1) < len(y) / 4 and _dependence.are_in_blocks(classes)
    if not (table.is_numeric(name) or table.cells[name].is_boolean):
        cells = pd.factorize(table.codes(name) * count + classes)[0]
        return are_by_class and 2 * cells.max() < len(y) and _dependence.are_in_blocks(cells)
    steps = np.diff(table.parse(name)[0])
    starts, moves = sorted([np.sum(steps > 0), np.sum(steps < 0)])
    return bool(moves and starts < max(count * are_by_class, 2, min(FEW_VALUES, moves // 10)))
