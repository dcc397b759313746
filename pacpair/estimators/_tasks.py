"""What a scorer of rows is to learn, and how its candidates are compared.

A `Task` says which rows are compared: by their labels, or as the two options of a choice. A
`Validation` holds its folds. Each way of training takes `ScorerInputs`, and gives a `FeatureFit`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from pacpair._apps import defaults
from pacpair._apps.ratings import Curves, best_factor, cross_entropy
from pacpair._apps.selection import Choices, HeldOutCases, folds_by_unit, select
from pacpair._core.labels import read_grades, read_groups
from pacpair.estimators._arguments import Ids
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._scaling import Codes, Matrix, Rows

if TYPE_CHECKING:
    from pacpair.pairs import Pairs

Mask = Bool[np.ndarray, " rows"]
Folds = Bool[np.ndarray, "folds rows"]  # the rows that each holds out
PerPair = Float[np.ndarray, " pairs"]

MOST_PAIRS = 2**21
_FEWEST_UNITS = 100  # whole queries that a thinned task must be left with
_TRAINING_PAIRS, _TESTING_PAIRS = 2**17, 2**16  # of one fold, at most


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
        """For a network: every pair of the used rows, with row numbers as its items."""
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


class RankingTask(Task):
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

    def thinned(self, rng: np.random.Generator, most: int) -> tuple[Mask, "RankingTask"]:
        """Whole queries if there are enough. Otherwise rare grades keep all their rows."""
        count, queries = len(self.grades), self._queries.max() + 1
        if queries * most >= _FEWEST_UNITS * count:
            is_kept = (rng.permutation(queries) < queries * most / count)[self._queries]
            return is_kept, self._of_rows(is_kept, self.weights)
        sizes = np.bincount(self._cells)
        rates = np.minimum(most / np.count_nonzero(sizes) / sizes[self._cells], 1)
        is_kept = rng.random(count) < rates
        return is_kept, self._of_rows(is_kept, self.weights / rates)

    def _of_rows(self, is_kept: Mask, weights: Rows) -> "RankingTask":
        groups, clusters = (c if c is None else c[is_kept] for c in (self.groups, self.clusters))
        return RankingTask(self.grades[is_kept], groups, weights[is_kept], clusters)

    def merits(self, held: PairList, scores: Rows) -> PerPair:
        """1 for a pair in order, 1/2 for a tie, and otherwise 0."""
        return 0.5 + np.sign(held.margins(scores)) * (held.targets - 0.5)

    def _factors(self, is_used: Mask) -> Rows:
        """One per row. Their products over a query's pairs sum to its rows' mean weight."""
        weights = self.weights * is_used
        mass = _total(self._queries, weights * self.rivals(weights)) / 2
        mean = _total(self._queries, weights) / np.maximum(_total(self._queries, is_used), 1)
        return weights * np.sqrt(mean / np.where(mass > 0, mass, np.inf))


class ChoiceTask(Task):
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
        return is_kept.repeat(2), ChoiceTask(*parts, constant=self.indicator is not None)

    def merits(self, held: PairList, scores: Rows) -> PerPair:
        """The log-likelihood, at the scale of the scores that fits best."""
        return -cross_entropy(best_scale(held, scores) * held.margins(scores), held.targets)


def softened(targets: PerPair) -> PerPair:
    """Platt's targets, which keep a fit to separable data finite."""
    return (len(targets) * targets + 1) / (len(targets) + 2)


def best_scale(held: PairList, scores: Rows) -> float:
    """The factor that turns the scores' margins into the log-odds that fit the pairs best."""
    margins = held.margins(scores)
    unit = abs(margins).mean() or 1.0
    return best_factor(margins / unit, softened(held.targets), held.weights) / unit


def _total(codes: Codes, values: Rows | Mask) -> Rows:
    """For each row, the sum of the values that share its code."""
    return np.bincount(codes, values)[codes]


class Candidate(NamedTuple):
    """A setting and, if there were folds, its score and each row's from the fold that held it."""

    nu: float
    penalty: float
    score: float = np.nan
    held_out: Rows = np.zeros(0)


class Settings(NamedTuple):
    """What the user asked for. None stands for "auto"."""

    nus: Choices
    penalties: Choices
    epochs: int
    robust: bool
    attack_radius: float

    def unvalidated(self, penalty: float) -> Candidate:
        """The first of what was given; by default, uniform sampling and this penalty."""
        return Candidate((self.nus or [np.inf])[0], (self.penalties or [penalty])[0])


class FeatureFit(NamedTuple):
    """A trained model, and the candidates from which its setting was chosen.

    Attributes:
        constant: the weight of the task's `indicator`.
    """

    map: FeatureMap
    history: Curves
    chosen: Candidate
    candidates: Sequence[Candidate]
    network_share: float = 0.0
    constant: float = 0.0


class Validation(NamedTuple):
    """`held` has the pairs within each fold, and `kept` those that each fold trains on."""

    task: Task
    folds: Folds
    kept: list[PairList]
    held: PairList
    cases: HeldOutCases

    @classmethod
    def of(cls, task: Task, rng: np.random.Generator, training_pairs: int) -> "Validation | None":
        """None if the data is too small: some fold would train on no pair, or none tests any."""
        folds, units = task.folds(rng)
        kept = [task.listed(rng, ~is_held, training_pairs) for is_held in folds]
        parts = [task.listed(rng, is_held, _TESTING_PAIRS) for is_held in folds]
        held = PairList(*map(np.concatenate, zip(*parts, strict=True)))
        if not all(len(each.first) for each in [*kept, held]):
            return None
        cases = HeldOutCases(held.weights / held.weights.sum(), units[np.stack(held[:2])])
        return cls(task, folds, kept, held, cases)

    def score(self, held_out: Rows) -> float:
        return float(self.cases.weights @ self.task.merits(self.held, held_out))

    def scored(self, setting: Candidate, held_out: Rows) -> Candidate:
        return setting._replace(score=self.score(held_out), held_out=held_out)

    def select(self, held_outs: Sequence[Rows], plain: int = 1) -> int:
        """`selection.select`, for candidates with these held-out scores."""
        merits = [self.task.merits(self.held, scores) for scores in held_outs]
        return select(self.cases, merits, plain)

    def lead(self, rival: Rows, incumbent: Rows) -> float:
        """By how many standard errors the first held-out scores beat the second."""
        gains = self.task.merits(self.held, rival) - self.task.merits(self.held, incumbent)
        return float(self.cases.weights @ gains / (self.cases.standard_error(gains) or 1))

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        """The best with the highest nu, unless one that distrusts more clearly leads it.

        Where the task has a textbook penalty, another must clearly lead that one too.
        """
        highest = max(candidate.nu for candidate in candidates)
        plain = [candidate for candidate in candidates if candidate.nu == highest]
        best = max(plain, key=lambda candidate: candidate.score)
        if (chosen := self._unless_led(best, candidates)) is not best:
            return chosen
        if (textbook := self.task.textbook_penalty) is None:
            return best
        nearest = min(plain, key=lambda candidate: abs(candidate.penalty - textbook))
        rivals = [each for each in plain if each.score > nearest.score + defaults.MATERIAL]
        return self._unless_led(nearest, rivals)

    def _unless_led(self, incumbent: Candidate, rivals: Sequence[Candidate]) -> Candidate:
        field = [incumbent, *(rival for rival in rivals if rival.score > incumbent.score)]
        return field[self.select([candidate.held_out for candidate in field])]


class ScorerInputs(NamedTuple):
    """All that a scorer is fitted from.

    Attributes:
        x, task: the rows on which settings are chosen.
        validation: None where they are too few.
        whole: the same for all the rows.
        sampled: the places of the first among the second.
    """

    x: Matrix
    task: Task
    validation: Validation | None
    settings: Settings
    rng: np.random.Generator
    whole: tuple[Matrix, Task]
    sampled: Int[np.ndarray, " rows"]

    @classmethod
    def of(
        cls, x: Matrix, task: Task, settings: Settings, rng: np.random.Generator
    ) -> "ScorerInputs":
        whole, sampled, pairs = (x, task), np.arange(x.shape[0]), _TRAINING_PAIRS
        if len(sampled) > defaults.MOST_VALIDATED:
            is_kept, task = task.thinned(rng, defaults.MOST_VALIDATED)
            x, sampled = x[is_kept], sampled[is_kept]
            enough = max(defaults.FOLD_PAIRS_PER_FEATURE * x.shape[1], defaults.FEWEST_FOLD_PAIRS)
            pairs = min(pairs, enough)
        return cls(x, task, Validation.of(task, rng, pairs), settings, rng, whole, sampled)


def sample_of_rows(
    labels: Rows, groups: Ids | None, most: int
) -> tuple[Int[np.ndarray, " sampled"], Float[np.ndarray, " sampled"]]:
    """About `most` rows, with groups or else rare labels kept whole, and weights that undo that.

    The same labels always give the same sample, as they do in `sample_of_pairs`.
    """
    is_kept, thinned = _ranking(labels, groups).thinned(np.random.default_rng(0), most)
    return np.flatnonzero(is_kept), thinned.weights


def sample_of_pairs(labels: Rows, groups: Ids | None, count: int) -> Int[np.ndarray, "2 count"]:
    """Comparable rows, the higher first, drawn as a ranker weighs them."""
    rng, is_used = np.random.default_rng(0), np.ones(len(labels), bool)
    first, second, targets, weights = _ranking(labels, groups).listed(rng, is_used, 4 * count)
    drawn = rng.choice(len(weights), count, p=weights / weights.sum())
    return np.where(targets, [first, second], [second, first])[:, drawn]


def _ranking(labels: Rows, groups: Ids | None) -> RankingTask:
    count = len(labels)
    codes = None if groups is None else read_groups(groups, count)
    return RankingTask(read_grades(labels, count), codes, np.ones(count))
