"""What a scorer of rows is to learn: which rows are compared, and how a comparison is judged."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from pacpair._apps.selection import defaults, folds_by_unit
from pacpair.estimators._calibration import cross_entropy, platt_factor, softened
from pacpair.estimators._scaling import Codes, Rows

if TYPE_CHECKING:
    from pacpair.pairs import Pairs

Mask = Bool[np.ndarray, " rows"]
Folds = Bool[np.ndarray, "folds rows"]  # the rows that each holds out
PerPair = Float[np.ndarray, " pairs"]

MOST_PAIRS = 2**21
_FEWEST_UNITS = 100  # whole queries that a thinned task must be left with


class PairList(NamedTuple):
    """Comparisons between rows, on the host. `targets` are the chances that the first wins."""

    first: Int[np.ndarray, " pairs"]
    second: Int[np.ndarray, " pairs"]
    targets: PerPair
    weights: PerPair

    def margins(self, scores: Rows) -> PerPair:
        return scores[self.first] - scores[self.second]


class Task(Protocol):
    """What a scorer is fitted to.

    Attributes:
        groups: the sets of rows within which they are compared; None for one set.
        indicator: a further feature of a linear model, whose weight is its constant.
        textbook_penalty: the one to keep unless another is clearly better.
    """

    groups: Codes | None
    indicator: Rows | None = None
    textbook_penalty: float | None = None

    def listed(self, rng: np.random.Generator, is_used: Mask, most: int = MOST_PAIRS) -> PairList:
        """For the exact solve: pairs of the used rows, whose weighted loss estimates the total."""
        ...

    def source(self, is_used: Mask) -> "Pairs":
        """For the scan: every pair of the used rows, with row numbers as its items."""
        ...

    def folds(self, rng: np.random.Generator) -> tuple[Folds, Codes]:
        """The folds, and each row's independent unit, which they keep whole."""
        ...

    def thinned(self, rng: np.random.Generator, most: int) -> tuple[Mask, "Task"]:
        """About `most` of the rows, and the same task on those alone."""
        ...

    def merits(self, held: PairList, scores: Rows) -> PerPair:
        """How well the scores do on each pair. No change of their scale alters it."""
        ...


class Ranking(Task):
    """Rows with a higher grade beat the lower ones of their query.

    A pair weighs the product of its rows' weights, and a query the mean of its rows'. The rows of
    one of the `clusters` are alike, so a fold holds them out together.
    """

    def __init__(
        self, grades: Codes, groups: Codes | None, weights: Rows, clusters: Codes | None = None
    ) -> None:
        self.grades, self.groups, self.weights, self.clusters = grades, groups, weights, clusters
        self._queries = np.zeros_like(grades) if groups is None else groups
        self._cells = np.unique(self._queries * len(grades) + grades, return_inverse=True)[1]

    def rivals(self, weights: Rows) -> Rows:
        """For each row, the weight of those in its query that have another grade."""
        return _total(self._queries, weights) - _total(self._cells, weights)

    def listed(self, rng: np.random.Generator, is_used: Mask, most: int = MOST_PAIRS) -> PairList:
        """Each row meets one rival from each of k equal slices of its R rivals, sorted by grade.

        A pair is then listed k_i/R_i + k_j/R_j times on average, which divides its weight. With
        k = R the list is exact.
        """
        rows = rng.permutation(np.flatnonzero(is_used))
        rows = rows[np.argsort(self._cells[rows], kind="stable")]
        cell_start, query_start = (
            np.searchsorted(codes[rows], codes[rows]) for codes in (self._cells, self._queries)
        )
        cell_size = _total(self._cells, is_used)[rows].astype(int)
        rivals = self.rivals(is_used)[rows].astype(int)
        active = max(np.count_nonzero(rivals), 1)
        wanted = min(max(defaults.PARTNERS, defaults.FEWEST_PAIRS / active), most / active)
        partners = np.minimum(rivals, max(int(wanted), 1))
        kept = min(wanted, 1.0)  # with more rows than pairs, only some rows choose a rival
        rates = kept * partners / np.maximum(rivals, 1)

        own = np.repeat(np.arange(len(rows)), partners * (rng.random(len(rows)) < kept))
        slices = np.arange(len(own)) - np.searchsorted(own, own) + rng.random(len(own))
        other = query_start[own] + (slices * rivals[own] / partners[own]).astype(int)
        other += (other >= cell_start[own]) * cell_size[own]
        factors = self._factors(is_used)[rows]
        weights = factors[own] * factors[other] / (rates[own] + rates[other])
        return PairList(rows[own], rows[other], (own > other).astype(float), weights)

    def source(self, is_used: Mask) -> "Pairs":
        from pacpair.pairs import ranked  # which imports JAX

        rows, factors = np.arange(len(is_used)), self._factors(is_used)
        return ranked(rows, self.grades, groups=self.groups, weights=factors)

    def folds(self, rng: np.random.Generator) -> tuple[Folds, Codes]:
        """Whole clusters or queries if there are enough, else rows; with labels spread evenly."""
        rivals = self.rivals(np.ones(len(self.grades)))
        if self.clusters is not None:
            units = np.unique(self.clusters, return_inverse=True)[1]
            is_useful = np.bincount(units, rivals) > 0
            mean_grades = np.bincount(units, self.grades) / np.bincount(units)
            if is_useful.sum() >= defaults.FOLDS:
                strata = mean_grades if self.groups is None else is_useful
                return folds_by_unit(rng, units, strata), units
        has_pairs = np.bincount(self._queries, rivals) > 0
        if has_pairs.sum() >= defaults.FOLDS:
            return folds_by_unit(rng, self._queries, has_pairs), self._queries
        rows = np.arange(len(self.grades))
        return folds_by_unit(rng, rows, self._cells), rows

    def thinned(self, rng: np.random.Generator, most: int) -> tuple[Mask, "Ranking"]:
        """Whole queries if there are enough. Otherwise rare grades keep all their rows."""
        count, queries = len(self.grades), self._queries.max() + 1
        if queries * most >= _FEWEST_UNITS * count:
            is_kept = (rng.permutation(queries) < queries * most / count)[self._queries]
            return is_kept, self._of_rows(is_kept, self.weights)
        sizes = np.bincount(self._cells)
        rates = np.minimum(most / np.count_nonzero(sizes) / sizes[self._cells], 1)
        is_kept = rng.random(count) < rates
        return is_kept, self._of_rows(is_kept, self.weights / rates)

    def _of_rows(self, is_kept: Mask, weights: Rows) -> "Ranking":
        groups, clusters = (c if c is None else c[is_kept] for c in (self.groups, self.clusters))
        return Ranking(self.grades[is_kept], groups, weights[is_kept], clusters)

    def merits(self, held: PairList, scores: Rows) -> PerPair:
        """1 for a pair in order, 1/2 for a tie, and otherwise 0."""
        return 0.5 + np.sign(held.margins(scores)) * (held.targets - 0.5)

    def _factors(self, is_used: Mask) -> Rows:
        """One per row. Their products over a query's pairs sum to its rows' mean weight."""
        weights = self.weights * is_used
        mass = _total(self._queries, weights * self.rivals(weights)) / 2
        mean = _total(self._queries, weights) / np.maximum(_total(self._queries, is_used), 1)
        return weights * np.sqrt(mean / np.where(mass > 0, mass, np.inf))


class Choosing(Task):
    """Rows 2k and 2k + 1 are the options of comparison k, which belongs to `units[k]`."""

    def __init__(self, targets: PerPair, units: Codes, weights: PerPair, constant: bool) -> None:
        self.targets, self.units, self.weights = targets, units, weights
        self.groups = np.arange(len(targets)).repeat(2)
        self.indicator = np.tile([1.0, 0.0], len(targets)) if constant else None
        # People read the weights, so they stay near the likelihood's maximum.
        self.textbook_penalty = defaults.TEXTBOOK_RIDGE / len(targets)

    def listed(self, rng: np.random.Generator, is_used: Mask, most: int = MOST_PAIRS) -> PairList:
        """Every comparison, since the list is no longer than the data."""
        used = np.flatnonzero(is_used[::2])
        return PairList(2 * used, 2 * used + 1, self.targets[used], self.weights[used])

    def source(self, is_used: Mask) -> "Pairs":
        from pacpair.pairs import listed  # which imports JAX

        rows, weights = np.arange(len(is_used)), self.weights * is_used[::2]
        return listed(rows, rows.reshape(-1, 2), self.targets, weights=weights)

    def folds(self, rng: np.random.Generator) -> tuple[Folds, Codes]:
        units = np.unique(self.units, return_inverse=True)[1]
        if units.max() + 1 < defaults.FOLDS:
            units = np.arange(len(units))
        return folds_by_unit(rng, units.repeat(2), np.zeros(units.max() + 1)), units.repeat(2)

    def thinned(self, rng: np.random.Generator, most: int) -> tuple[Mask, Task]:
        is_kept = rng.random(len(self.targets)) < most / 2 / len(self.targets)
        parts = self.targets[is_kept], self.units[is_kept], self.weights[is_kept]
        return is_kept.repeat(2), Choosing(*parts, constant=self.indicator is not None)

    def merits(self, held: PairList, scores: Rows) -> PerPair:
        """The log-likelihood, at the scale of the scores that fits best."""
        return -cross_entropy(best_scale(held, scores) * held.margins(scores), held.targets)


def best_scale(held: PairList, scores: Rows) -> float:
    """The factor that turns the scores' margins into the log-odds that fit the pairs best."""
    margins = held.margins(scores)
    unit = abs(margins).mean() or 1.0
    return float(platt_factor(margins / unit, softened(held.targets), held.weights) / unit)


def _total(codes: Codes, values: Any) -> Rows:
    """For each row, the sum of the values that share its code."""
    return np.bincount(codes, values)[codes]
