"""Evidence on each row's class, from models that have not seen its label.

Three models vote: a linear one, a kernel machine and a forest. Each can leave out one row at no
cost, and each finds wrong labels where the others do not. None of them is kept. Rows of very many
classes are judged as embeddings are.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse, stats
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.utils import gen_batches

from pacpair._apps import defaults
from pacpair._apps.audit._embeddings import MOST_CLASSES, Dense, embedding_verdict
from pacpair._apps.audit._link import Codes, LabelScores, PerLabel
from pacpair._apps.audit._verdict import (
    Indices,
    Mask,
    Points,
    Verdict,
    evidence_verdict,
    sparing_unknown_classes,
    turns,
    vote_evidence,
)

_MOST_CELLS = 3 * 10**7  # of a table with a column for each class
_MOST_KNOWN = 30_000  # rows that the models learn from
_MOST_FEATURES = 500  # past which the first two take the principal components
_MOST_FOREST_CLASSES = 50  # each leaf stores a number for each
_FEW_VALUES = 12  # of a feature that may be a category
_PENALTIES = np.logspace(-2, 3, 11)  # over a typical row's squared length


def class_verdict(x: Points, labels: Codes, is_known: Mask, units: Codes | None = None) -> Verdict:
    """With `units`, no model has seen a label of the row's unit either."""
    rng, classes = np.random.default_rng(0), labels.max() + 1
    known = np.flatnonzero(is_known)
    z = _scaled(x, known)
    points = _dense(z, known)
    if classes > MOST_CLASSES or classes * len(known) > _MOST_CELLS:
        spread = _spread_within(points[known], labels[known])
        return embedding_verdict(points / spread, labels, is_known, units)
    panel = _Panel(z, points, labels, rng)
    for judges, asked in turns(rng, is_known, units):
        panel.vote(judges, asked)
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
    correlations = np.asarray(stats.zscore(np.arange(count)) @ stats.zscore(means)) / count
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
        self._votes: LabelScores = np.zeros((models, len(labels), self._classes))
        self.relevance: Float[np.ndarray, " features"] | float = 1.0
        self.is_measured = False

    def vote(self, known: Indices, asked: Indices) -> None:
        """Learn from `known`, and vote on `asked`. A row in both is left out of its vote."""
        known = np.sort(self._rng.permutation(known)[:_MOST_KNOWN])
        points, targets = self._points, np.eye(self._classes)[self._labels[known]]
        kernel = Nystroem(
            gamma=defaults.KERNEL_WIDTH / (points[known].var(axis=0).sum() or 1),
            n_components=min(defaults.LANDMARKS, len(known)),
            random_state=self._seed(),
        ).fit(points[known])
        line, line_left_out = _ridge(points[known], targets)
        are_many = pd.DataFrame(points[known]).nunique() > _FEW_VALUES
        squares = np.asarray(line.coef_) ** 2
        self.is_measured = squares[:, are_many].sum() > squares.sum() / 2
        curve, curve_left_out = _ridge(kernel.transform(points[known]), targets)
        models = [
            (line_left_out, lambda rows: line.predict(points[rows])),
            (curve_left_out, lambda rows: curve.predict(kernel.transform(points[rows]))),
            *([self._forest(known)] if self._has_forest else []),
        ]
        is_asked, unseen = np.isin(known, asked), np.setdiff1d(asked, known)
        for votes, (left_out, predict) in zip(self._votes, models, strict=True):
            votes[known[is_asked]] = left_out[is_asked]
            for batch in gen_batches(len(unseen), 2**15) if len(unseen) else ():
                votes[unseen[batch]] = predict(unseen[batch])

    def evidence_of(self, rows: Indices) -> LabelScores:
        return vote_evidence(self._votes[:, rows])

    def _forest(self, known: Indices) -> tuple[PerLabel, Callable[[Indices], PerLabel]]:
        forest = RandomForestClassifier(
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


def _ridge(x: Dense, targets: PerLabel) -> tuple[RidgeCV, PerLabel]:
    """Least squares on the classes' indicators, and each row's prediction without that row.

    The penalty is the one with the least error in those predictions.
    """
    x = x.astype(float)
    penalties = _PENALTIES * (x.var(axis=0).sum() or 1)
    # With a `scoring`, it stores the predictions rather than their squared errors.
    model = RidgeCV(
        penalties, gcv_mode="svd", scoring="neg_mean_squared_error", store_cv_results=True
    )
    model.fit(x, targets)
    return model, model.cv_results_[..., np.argmax(penalties == model.alpha_)]


def _scaled(x: Points, known: Indices) -> Points:
    """Each feature with compressed tails, and unit spread on the `known` rows.

    Wide sparse rows stay sparse.
    """
    if sparse.issparse(x) and x.shape[1] > _MOST_FEATURES:
        z = sparse.csr_matrix(x / abs(x[known]).max(), dtype=np.float32)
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


def _members(labels: Codes) -> sparse.csr_array:
    """The matrix of shape (classes, rows) that takes each class's mean."""
    return sparse.csr_array((1 / np.bincount(labels)[labels], (labels, np.arange(len(labels)))))


def _or_one(sizes: Float[np.ndarray, " features"]) -> Float[np.ndarray, " features"]:
    return np.where(sizes > 0, sizes, 1)
