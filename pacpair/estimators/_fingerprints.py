"""Hashes of rows, by which an estimator recognises its training data without keeping it."""

import numpy as np
import pandas as pd
from jaxtyping import Float, UInt64
from scipy import sparse, stats
from sklearn.utils import gen_batches

from pacpair.estimators._scaling import Matrix

Fingerprints = UInt64[np.ndarray, " rows"]


def fingerprints(x: Matrix) -> Fingerprints:
    """One number per row, the same for dense and sparse rows, and in either precision.

    Pickled estimators hold these numbers, so they must never change.
    """
    keys = np.random.SeedSequence(0).generate_state(x.shape[1], np.uint64) | np.uint64(1)

    def of_block(block: Matrix) -> Fingerprints:
        if not sparse.issparse(block):
            return _terms(block, keys).sum(axis=1)
        rows = sparse.csr_array(block)
        sums = np.cumulative_sum(_terms(rows.data, keys[rows.indices]), include_initial=True)
        return np.diff(sums[rows.indptr])

    return np.hstack([of_block(x[rows]) for rows in gen_batches(x.shape[0], 2**12)])


def _terms(values: Float[np.ndarray, "..."], keys: UInt64[np.ndarray, "..."]) -> np.ndarray:
    """What each value adds to its row's fingerprint. A zero adds nothing."""
    with np.errstate(over="ignore"):
        bits = (values.astype(np.float32) + np.float32(0)).view(np.uint32)  # -0 + 0 is 0
    terms = bits * keys
    return terms ^ (terms >> np.uint64(29))


def checksum(rows: Fingerprints) -> UInt64[np.ndarray, " 1"]:
    """One number for a set of rows, whatever their order.

    Each is hashed again, since a plain sum would not show which values share a row.
    """
    return pd.util.hash_array(rows).sum(keepdims=True)  # pyright: ignore[reportAttributeAccessIssue]


def refuse_training_set(seen: Fingerprints, given: Fingerprints) -> None:
    if len(seen) == len(given) and np.array_equal(np.sort(seen), np.sort(given)):
        raise ValueError("certify needs held-out data, but this is the training set")


def refuse_training_rows(seen: Fingerprints, given: Fingerprints) -> None:
    """Refuse more training rows than chance explains. Discrete features repeat innocently.

    A new row matches about as often as a training row matches another (Good and Turing).
    """
    refuse_training_set(seen, given)
    distinct, counts = np.unique(seen, return_counts=True)
    repeated = len(seen) - np.count_nonzero(counts == 1)
    chance = min((repeated + 4 * np.sqrt(repeated) + 1) / len(seen), 1)
    matches = np.count_nonzero(pd.Index(given).isin(distinct))  # far quicker than np.isin
    if stats.binom.sf(matches - 1, len(given), chance) < 1e-6:
        raise ValueError(
            f"certify needs held-out data, but {matches} of these {len(given)} rows "
            "are in the training set"
        )


def share_a_catalogue(seen: UInt64[np.ndarray, "..."], given: UInt64[np.ndarray, "..."]) -> bool:
    """Whether the given items recur among themselves no more than among the training items.

    Draws from one catalogue do. One familiar item in a list of new, recurring ones is not enough.
    """
    items, counts = np.unique(given, return_counts=True)
    known = seen[np.isin(seen, items)]
    chance = counts[np.searchsorted(items, known)].sum() / (seen.size * given.size)
    repeats, expected = counts @ (counts - 1) / 2, chance * given.size * (given.size - 1) / 2
    return bool(known.size and repeats <= 2 * expected + 4 * np.sqrt(expected) + 2)
