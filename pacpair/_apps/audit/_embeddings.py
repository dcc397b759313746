"""Evidence on the labels of embedded rows: `LabelPosterior`'s for classes, and the nearest rows."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from pacpair._apps import defaults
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

Dense = Float[np.ndarray, "rows features"]
Near = Int[np.ndarray, "rows near"]

MOST_CLASSES = 300  # that each have a chance of their own
_SEARCH_FOLDS = 10  # of units, among whose others a row's neighbours are sought
_MOST_SEARCHED = 50_000  # rows among which neighbours are sought, and that the posterior judges
_BLOCK = 512  # rows with a chance for every class; one block also fits the centroids' sharpness


def embedding_verdict(
    points: Dense, labels: Codes, is_known: Mask, units: Codes | None = None
) -> Verdict:
    """From what `label_posterior` predicts of each row's class without its label.

    Its posterior is not the suspicion, since it does not ask whether luck explains a label.
    """
    panels, panel_of = [], np.zeros(len(labels), int)
    for judges, asked in turns(np.random.default_rng(0), is_known, units):
        panel_of[asked] = len(panels)
        panels.append(_Judges(points, labels, judges, asked, int(is_known.sum())))
    # Past so many classes, several share a column. That hides only the mistakes among them.
    classes = np.arange(labels.max() + 1)
    columns = classes % MOST_CLASSES
    merge = sparse.csr_array((np.ones(len(classes)), (classes, columns)))

    def chances_of(rows: Indices) -> PerLabel:
        chances = np.zeros((len(rows), len(classes)))
        for k in np.unique(panel_of[rows]):
            chances[panel_of[rows] == k] = panels[k].chances(rows[panel_of[rows] == k])
        return chances

    def evidence_of(rows: Indices) -> LabelScores:
        chances = (chances_of(rows) @ merge)[None]
        return np.vstack([vote_evidence(chances), np.log(chances + defaults.CHANCE_FLOOR)])

    found = evidence_verdict(
        evidence_of, columns[labels], is_known, units, is_measured=True, is_cleaned=True
    )
    if len(classes) > MOST_CLASSES:
        suggested, doubted = labels.copy(), np.flatnonzero(found.suggested != columns[labels])
        for block in gen_batches(len(doubted), _BLOCK) if len(doubted) else ():
            suggested[doubted[block]] = chances_of(doubted[block]).argmax(axis=1)
        found = found._replace(suggested=suggested)
    return sparing_unknown_classes(found, labels, is_known)._replace(points=points)


class _Judges:
    """The posterior of some rows' classes, and what it predicts for the `asked` rows.

    A judge has its own prediction, which leaves its label out. Any other row has the mean of the
    nearest judges'. Judges are padded to `capacity`, so that every fold shares one compilation.
    """

    def __init__(
        self, points: Dense, labels: Codes, judges: Indices, asked: Indices, capacity: int
    ) -> None:
        from pacpair.sampling import label_posterior  # here, so that other audits need no JAX

        judges = np.random.default_rng(0).permutation(judges)[:_MOST_SEARCHED]
        self._points, self._center = points, points[judges].mean(axis=0)
        self._scale = abs(points[judges] - self._center).max() or 1  # for single precision
        padded = np.resize(judges, min(capacity, _MOST_SEARCHED))
        names, codes = np.unique(labels[padded], return_inverse=True)
        codes[len(judges) :] = -1
        posterior = label_posterior(self._centred(padded), codes)
        slots, predicted, chances = (
            np.asarray(each)[: len(judges)]
            for each in (posterior.classes, posterior.predicted, posterior.chances)
        )

        def by_class(values: Float[np.ndarray, "judges slots"]) -> sparse.csr_array:
            places = judges[np.nonzero(slots >= 0)[0]], names[slots[slots >= 0]]
            return sparse.csr_array((values[slots >= 0], places), (len(labels), labels.max() + 1))

        # The classes that have no slot share the last one's chance.
        self._least = np.zeros(len(labels))
        self._least[judges] = predicted[:, -1] / (len(names) - np.sum(slots >= 0, axis=1)).clip(1)
        self._excess = by_class(predicted - self._least[judges, None])
        self._speakers = _speakers(points, judges, asked)
        self._members = by_class(chances)
        self._sums = self._members[judges].T @ normalize(self._centred(judges))

        sample = judges[:_BLOCK]
        cosines, wanted = self._cosines(sample), self._predicted(sample)
        self._sharpness = minimize_scalar(
            lambda sharpness: -np.sum(wanted * log_softmax(sharpness * cosines, axis=1)),
            bounds=(0, defaults.MOST_SHARPNESS),
        ).x  # pyright: ignore[reportAttributeAccessIssue]

    def chances(self, rows: Indices) -> PerLabel:
        """The geometric mean of the prediction and of the centroids' softmax that is most like it.

        The prediction says little of how unlikely the unlikely classes are. That is what tells a
        hard row, whose class is second best, from a label that has nothing to do with its row.
        """
        logits = np.log(self._predicted(rows) + 1e-12) + self._sharpness * self._cosines(rows)
        return softmax(logits / 2, axis=1)

    def _predicted(self, rows: Indices) -> PerLabel:
        speakers = self._speakers[rows]
        return ((speakers @ self._excess).toarray() + (speakers @ self._least)[:, None]).clip(0)

    def _cosines(self, rows: Indices) -> PerLabel:
        """With each class's centroid under the posterior, without the row itself."""
        own = self._members[rows].toarray()
        products = normalize(self._centred(rows)) @ self._sums.T - own
        squares = np.sum(self._sums**2, axis=1) - own * (2 * products + own)
        return products / np.sqrt(squares.clip(0) + 0.01)  # a class may have no other row

    def _centred(self, rows: Indices) -> Dense:
        return (self._points[rows] - self._center) / self._scale


def _speakers(points: Dense, judges: Indices, asked: Indices) -> sparse.csr_array:
    """The weights, of shape (rows, rows), with which judges speak for each row."""
    is_judge = np.isin(np.arange(len(points)), judges)
    speakers = sparse.csr_array(sparse.diags_array(1.0 * is_judge))
    if not len(others := asked[~is_judge[asked]]):
        return speakers
    near = similar_rows(points, others, is_judge)
    votes = 1 / (2 + np.indices(near.shape)[1])
    votes /= votes.sum(axis=1, keepdims=True)
    places = others.repeat(near.shape[1]), near.ravel()
    return speakers + sparse.csr_array((votes.ravel(), places), speakers.shape)


def neighbours(points: Points, is_known: Mask, units: Codes | None) -> Near:
    """`similar_rows` of every row. With `units`, none is of the row's own unit."""
    rows = np.arange(len(is_known))
    if units is None or len(np.unique(units[is_known])) < defaults.FOLDS:
        return similar_rows(points, rows, is_known)
    folds = np.full(len(rows), -1)
    folds[is_known] = pd.factorize(units[is_known])[0] % _SEARCH_FOLDS
    parts = [
        similar_rows(points, rows[folds == k], is_known & (folds != k)) for k in np.unique(folds)
    ]
    width = min(part.shape[1] for part in parts)
    return np.vstack([part[:, :width] for part in parts])[
        np.argsort(np.argsort(folds, stable=True))
    ]


def similar_rows(points: Points, rows: Indices, is_known: Mask) -> Near:
    """Each of these rows' nearest others among the known ones, the nearest first."""
    known = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(is_known))[:_MOST_SEARCHED])
    count = min(defaults.SIMILAR, len(known) - 1)
    center = points[known].mean(axis=0)  # the search loses small distances far from the origin
    search = NearestNeighbors(n_neighbors=count + 1, algorithm="brute").fit(points[known] - center)
    found = known[search.kneighbors(points[rows] - center, return_distance=False)]
    others_first = np.argsort(found == rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, others_first[:, :count], axis=1)
