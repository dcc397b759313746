"""What nearest neighbours say of a metric: its folds, its score, and which rows are suspect."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from sklearn.neighbors import NearestNeighbors

from pacpair._apps.selection import Evidence, defaults, folds_by_unit
from pacpair.estimators._scaling import Codes, Matrix, Rows

Points = Float[np.ndarray, "rows components"]
Indices = Int[np.ndarray, " some"]

MOST_ROWS = 2**13 - 1  # in one search


def typical_size(classes: Codes) -> float:
    """Of the class that the median row is in."""
    return float(np.median(np.bincount(classes)[classes]))


def has_small_classes(classes: Codes) -> bool:
    """Whether rows taken at random would meet too few of their class, and there are many."""
    shares = max(defaults.FOLDS, len(classes) / MOST_ROWS)
    return typical_size(classes) < defaults.SMALL_CLASS * shares and classes.max() >= 20


def sample(rng: np.random.Generator, classes: Codes, rows: Indices) -> Indices:
    """As many of the rows as one search takes. Small classes are taken whole."""
    if not has_small_classes(classes):
        return rng.permutation(rows)[:MOST_ROWS]
    return rows[np.argsort(rng.permutation(classes.max() + 1)[classes[rows]])][:MOST_ROWS]


def nearest(points: Matrix, count: int) -> tuple[Points, Int[np.ndarray, "rows count"]]:
    """The distances and places of each point's nearest others."""
    search = NearestNeighbors(n_neighbors=min(count, points.shape[0] - 1), algorithm="brute")
    return search.fit(points).kneighbors()


class Retrieval(NamedTuple):
    """Folds on which a metric is judged by the neighbours that held-out rows find among themselves.

    Training rows are left out of that search, since a metric may have memorised their labels.
    """

    classes: Codes
    kept: list[Indices]
    held: list[Indices]
    evidence: Evidence

    @classmethod
    def of(
        cls, classes: Codes, weights: Rows, rng: np.random.Generator, most_folds: int
    ) -> "Retrieval | None":
        """None if the data is too small. Folds are added until they hold out enough rows."""
        rows = np.arange(len(classes))
        if len(rows) < 3 * defaults.FOLDS:
            return None
        units, strata = (rows, classes)
        if has_small_classes(classes):
            units, strata = classes, np.bincount(classes)
        count = min(most_folds, -(-defaults.ENOUGH_HELD * defaults.FOLDS // len(rows)))
        folds = folds_by_unit(rng, units, strata)[:count]
        held = [sample(rng, classes, rows[is_held]) for is_held in folds]
        cases = np.hstack(held)
        evidence = Evidence(weights[cases] / weights[cases].sum(), np.stack([units[cases]] * 2))
        return cls(classes, [rows[~is_held] for is_held in folds], held, evidence)

    def agreement(self, fold: int, points: Matrix) -> Rows:
        """For each held-out row, the share of its neighbours that are of its class."""
        classes = self.classes[self.held[fold]]
        count = np.clip(typical_size(classes) - 1, 1, defaults.VALIDATION_NEIGHBOURS)
        return (classes[nearest(points, int(count))[1]] == classes[:, None]).mean(axis=1)


def disagreement(points: Points, classes: Codes, known: Indices, rng: np.random.Generator) -> Rows:
    """The share of each row's neighbours among `known`, by 1/rank, that are of another class.

    A row has at most as many neighbours as its class has other members.
    """
    is_exact = has_small_classes(classes[known])  # a sample would miss most rows' class-mates
    members = known if is_exact else sample(rng, classes, known)
    mates = np.bincount(classes[members], minlength=classes.max() + 1)[classes] - 1
    mates = mates.clip(1, defaults.NEIGHBOURS)
    search = NearestNeighbors(n_neighbors=min(mates.max() + 1, len(members)))
    lists = members[search.fit(points[members]).kneighbors(points, return_distance=False)]
    is_other = lists != np.arange(len(points))[:, None]
    ranks = is_other.cumsum(axis=1)
    votes = (is_other & (ranks <= mates[:, None])) / np.maximum(ranks, 1)
    return np.average(classes[lists] != classes[:, None], axis=1, weights=votes)
