"""What the rows nearest to a row say of its class."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from pacpair._apps.audit._link import Codes, Evidence, PerLabel
from pacpair._apps.audit._verdict import (
    Indices,
    Mask,
    Verdict,
    evidence_verdict,
    sparing_unknown_classes,
)
from pacpair._apps.selection import defaults

Points = Any  # dense or sparse, of shape (rows, features)
Near = Int[np.ndarray, "rows near"]
Shares = Float[Any, "rows classes"]  # sparse

MOST_CLASSES = 300  # that each have a chance of their own
_LOG_ODDS = 4  # for each unit of chance, near a half
_FOLDS = 10  # of units, among whose others a row's neighbours are sought
_MOST_SEARCHED = 50_000  # rows among which neighbours are sought


def neighbours(points: Points, is_known: Mask, units: Codes | None) -> Near:
    """`similar_rows` of every row. With `units`, none is of the row's own unit."""
    rows = np.arange(len(is_known))
    if units is None or len(np.unique(units[is_known])) < defaults.FOLDS:
        return similar_rows(points, rows, is_known)
    folds = np.full(len(rows), -1)
    folds[is_known] = pd.factorize(units[is_known])[0] % _FOLDS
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
    search = NearestNeighbors(n_neighbors=count + 1, algorithm="brute").fit(points[known])
    found = known[search.kneighbors(points[rows], return_distance=False)]
    others_first = np.argsort(found == rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, others_first[:, :count], axis=1)


def neighbour_verdict(
    points: Points, labels: Codes, is_known: Mask, units: Codes | None = None
) -> Verdict:
    """From the labels of each row's neighbours alone."""
    near = labels[neighbours(points, is_known, units)]
    sizes = np.bincount(labels, is_known)
    others = sizes[near] - (is_known[:, None] & (near == labels[:, None]))
    # A class with m other rows can fill only the nearest m places, so its share is of those.
    shares = [_shares(near, np.minimum(others, k), len(sizes)) for k in (3, near.shape[1])]
    # Past so many classes, several share a column. That hides only the mistakes among them.
    columns = np.arange(len(sizes)) % MOST_CLASSES
    merge = sparse.csr_array((np.ones(len(sizes)), (np.arange(len(sizes)), columns)))

    def evidence_of(rows: Indices) -> Evidence:
        votes = np.array([(each[rows] @ merge).toarray() for each in shares])
        return vote_evidence(votes, linear=votes[-1])

    found = evidence_verdict(evidence_of, columns[labels], is_known, units, is_measured=True)
    if len(sizes) > MOST_CLASSES:
        is_agreed = found.suggested == columns[labels]
        suggested = np.where(is_agreed, labels, (shares[0] + shares[1]).argmax(axis=1))
        found = found._replace(suggested=suggested)
    return sparing_unknown_classes(found, labels, is_known)._replace(points=points)


def vote_evidence(votes: Evidence, *, linear: PerLabel) -> Evidence:
    """The logarithms of shares of votes, and one share as it is.

    Logarithms alone overstate unanimous votes, so that luck among those would pass for mistakes.
    """
    return np.vstack([np.log(votes.clip(0, 1) + defaults.VOTE_FLOOR), _LOG_ODDS * linear[None]])


def _shares(near: Near, depths: Float[np.ndarray, "rows near"], classes: int) -> Shares:
    """Each class's share of the nearest places. `depths` says how many, for each neighbour's."""
    votes = (np.arange(near.shape[1]) < depths) / depths
    places = np.arange(len(near)).repeat(near.shape[1]), near.ravel()
    return sparse.csr_array((votes.ravel(), places), (len(near), classes))
