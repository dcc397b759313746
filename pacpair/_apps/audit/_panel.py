"""Three models vote on each row's class without having seen its label.

They are a linear model, a kernel machine and a forest, since each can leave out one row at no cost,
and each finds wrong labels where the others do not. None of them is kept.
"""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse, stats
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.utils import gen_batches

from pacpair._apps.audit._link import Codes, Evidence, PerLabel
from pacpair._apps.audit._neighbours import MOST_CLASSES, Points, neighbour_verdict, vote_evidence
from pacpair._apps.audit._verdict import (
    Indices,
    Mask,
    Verdict,
    evidence_verdict,
    sparing_unknown_classes,
)
from pacpair._apps.selection import defaults, folds_by_unit

Dense = Float[np.ndarray, "rows features"]

_MOST_CELLS = 3 * 10**7  # of a table with a column for each class
_MOST_KNOWN = 30_000  # rows that the models learn from
_MOST_FEATURES = 500  # past which the first two take the principal components
_MOST_FOREST_CLASSES = 50  # each leaf stores a number for each
_FEW_VALUES = 12  # of a feature that may be a category
_PENALTIES = np.logspace(-2, 3, 11)  # over a typical row's squared length


def class_verdict(x: Points, labels: Codes, is_known: Mask, units: Codes | None = None) -> Verdict:
    """With `units`, no model has seen a label of the row's unit either."""
    rng, classes = np.random.default_rng(0), labels.max() + 1
    rows, known = np.arange(len(labels)), np.flatnonzero(is_known)
    z = _scaled(x, known)
    points = _dense(z, known)
    if classes > MOST_CLASSES or classes * len(known) > _MOST_CELLS:
        spread = _spread_within(points[known], labels[known])
        return neighbour_verdict(points / spread, labels, is_known, units)
    panel = _Panel(z, points, labels, rng)
    if units is None or len(np.unique(units[known])) < defaults.FOLDS:
        panel.vote(known, rows)
    else:
        codes = pd.factorize(units[known])[0]
        for is_held in folds_by_unit(rng, codes, np.bincount(codes)):  # the last judges the rest
            panel.vote(known[~is_held], np.append(known[is_held], rows[~is_known]))
    found = evidence_verdict(
        panel.evidence_of, labels, is_known, units, is_measured=panel.is_measured
    )
    return sparing_unknown_classes(found, labels, is_known)._replace(
        points=points * panel.relevance
    )


def look_ordered(x: Points, y: Float[np.ndarray, " rows"]) -> bool:
    """Whether some feature's mean follows the label's value, unlike with numbered classes."""
    codes = np.unique(y, return_inverse=True)[1]
    rows = np.arange(len(y))
    means = _members(codes) @ _dense(_scaled(x, rows), rows)
    means, count = means[:, np.ptp(means, axis=0) > 1e-6], len(means)
    correlations: Any = stats.zscore(np.arange(count)) @ stats.zscore(means) / count
    largest = abs(correlations).max(initial=0)
    # The exact tail of a normal sample's correlation, and then Bonferroni's correction.
    chance = 2 * stats.beta.sf((1 + largest) / 2, count / 2 - 1, count / 2 - 1)
    return bool(chance * max(len(correlations), 1) < defaults.ORDER_LEVEL)


class _Panel:
    """The models' votes on each row.

    Attributes:
        relevance: weighs each feature, so that similar rows are similar in what matters.
        is_measured: whether the linear model rests on continuous features, and not on categories.
    """

    def __init__(self, z: Points, points: Dense, labels: Codes, rng: np.random.Generator) -> None:
        self._z, self._points, self._labels, self._rng = z, points, labels, rng
        self._classes = labels.max() + 1
        self._has_forest = self._classes <= _MOST_FOREST_CLASSES
        models = 3 if self._has_forest else 2
        self._votes: Evidence = np.zeros((models, len(labels), self._classes))
        self.relevance: Any = 1.0
        self.is_measured = False

    def vote(self, known: Indices, asked: Indices) -> None:
        """Learn from `known`, and vote on `asked`. A row in both is left out of its vote."""
        known = np.sort(self._rng.permutation(known)[:_MOST_KNOWN])
        points, targets = self._points, np.eye(self._classes)[self._labels[known]]
        kernel: Any = Nystroem(
            gamma=defaults.KERNEL_WIDTH / (points[known].var(axis=0).sum() or 1),
            n_components=min(defaults.LANDMARKS, len(known)),
            random_state=self._seed(),
        ).fit(points[known])
        line = _Ridge(points[known], targets)
        are_many = pd.DataFrame(points[known]).nunique() > _FEW_VALUES
        self.is_measured = np.sum(line.weights[are_many] ** 2) > np.sum(line.weights**2) / 2
        curve = _Ridge(kernel.transform(points[known]), targets)
        models = [
            (line.left_out, lambda rows: line(points[rows])),
            (curve.left_out, lambda rows: curve(kernel.transform(points[rows]))),
            *([self._forest(known)] if self._has_forest else []),
        ]
        is_asked, unseen = np.isin(known, asked), np.setdiff1d(asked, known)
        for votes, (left_out, predict) in zip(self._votes, models, strict=True):
            votes[known[is_asked]] = left_out[is_asked]
            for batch in gen_batches(len(unseen), 2**15) if len(unseen) else ():
                votes[unseen[batch]] = predict(unseen[batch])

    def evidence_of(self, rows: Indices) -> Evidence:
        return vote_evidence(self._votes[:, rows], linear=self._votes[0, rows])

    def _forest(self, known: Indices) -> tuple[PerLabel, Any]:
        forest: Any = RandomForestClassifier(
            defaults.TREES,
            min_samples_leaf=defaults.LEAF if len(known) > 50 else 1,
            max_samples=min(defaults.TREE_ROWS, len(known)),
            oob_score=True,
            n_jobs=-1,
            random_state=self._seed(),
        ).fit(self._z[known], self._labels[known])
        if self._z is self._points:
            self.relevance = np.sqrt(forest.feature_importances_)
        columns = np.eye(self._classes)[forest.classes_]  # some class may have no known row

        def predict(rows: Indices) -> PerLabel:
            return forest.set_params(n_jobs=1).predict_proba(self._z[rows]) @ columns

        return forest.oob_decision_function_ @ columns, predict

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))


class _Ridge:
    """Least squares on the classes' indicators, under the penalty that is best row by row.

    Row i's residual without row i is its residual over 1 - h_i, for its leverage h_i.
    """

    def __init__(self, x: Dense, targets: PerLabel) -> None:
        self._center, self._level = x.mean(axis=0, dtype=float), targets.mean(axis=0)
        x, centred = x - self._center, targets - self._level
        variances, axes = np.linalg.eigh(x.T @ x)
        x = x @ axes
        squares, products, least = x**2, x.T @ centred, np.inf
        for penalty in _PENALTIES * (variances.sum() / len(x) or 1):
            weights = products / (variances + penalty)[:, None]
            leverages = squares @ (1 / (variances + penalty)) + 1 / len(x)
            residuals = (centred - x @ weights) / np.maximum(1 - leverages, 1e-9)[:, None]
            if (error := np.sum(residuals**2)) < least:
                least, self.weights, self.left_out = error, axes @ weights, targets - residuals

    def __call__(self, x: Dense) -> PerLabel:
        return (x - self._center) @ self.weights + self._level


def _scaled(x: Points, known: Indices) -> Points:
    """Each feature with compressed tails, and unit spread on the `known` rows.

    Wide sparse rows stay sparse.
    """
    if sparse.issparse(x) and x.shape[1] > _MOST_FEATURES:
        z: Any = sparse.csr_matrix(x / abs(x[known]).max(), dtype=np.float32)
        z.indices, z.indptr = z.indices.astype(np.int32), z.indptr.astype(np.int32)  # for trees
        return z
    z = x.toarray() if sparse.issparse(x) else x
    z = z - np.median(z[known[:: 1 + len(known) // _MOST_KNOWN]], axis=0)
    z /= _or_one(abs(z[known]).max(axis=0))  # so that no square overflows
    bulk = _or_one(np.quantile(abs(z[known]), 0.9, axis=0))
    z /= _or_one(np.minimum(z[known].std(axis=0), 10 * bulk))
    z = np.arcsinh(2 * z).astype(np.float32)
    return z / _or_one(z[known].std(axis=0))


def _dense(z: Points, known: Indices) -> Dense:
    if z.shape[1] <= _MOST_FEATURES:
        return z
    count = min(_MOST_FEATURES // 2, len(known) - 1)
    return TruncatedSVD(count, random_state=0).fit(z[known]).transform(z)


def _spread_within(points: Dense, labels: Codes) -> Float[np.ndarray, " features"]:
    """Of each feature within the classes."""
    return _or_one((points - (_members(labels) @ points)[labels]).std(axis=0))


def _members(labels: Codes) -> Float[Any, "classes rows"]:
    """The matrix that takes each class's mean."""
    return sparse.csr_array((1 / np.bincount(labels)[labels], (labels, np.arange(len(labels)))))


def _or_one(sizes: Any) -> Any:
    return np.where(sizes > 0, sizes, 1)
