"""Randomness that is drawn from the data itself.

A bound that shuffles its items holds with a probability that is over the shuffle too. One fixed
shuffle would treat every sorted file of a size alike, so the seed is a hash of the data instead.
A rerun still gives the same bound.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

Codes = Int[np.ndarray, " items"]


def seeded_by(*arrays: np.ndarray) -> np.random.Generator:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return np.random.default_rng(int.from_bytes(digest.digest()))


def canonical_order(
    grades: Codes, ranks: Sequence[Codes], clusters: Codes | None
) -> tuple[Int[np.ndarray, " units"], np.random.Generator]:
    """The items, or else the clusters, in an order set by their content, and a generator.

    Neither depends on the order of the rows, on the clusters' names or on which model comes first,
    and reversing a model's scores mirrors its bound.
    """
    count, contents = len(grades), grades.astype(np.int64)
    ranks = [each if each @ (grades - grades.mean()) >= 0 else each.max() - each for each in ranks]
    if len(ranks) > 1:
        ranks = sorted(ranks, key=lambda each: np.sort(contents * count + each).tobytes())
    seen = []
    for each in ranks:
        distinct, contents, sizes = np.unique(
            contents * count + each, return_inverse=True, return_counts=True
        )
        seen += [distinct, sizes]
    rng = seeded_by(*seen)
    if clusters is not None:  # a sum of random tags does not depend on the order of its terms
        contents = np.bincount(clusters, rng.integers(2**24, size=count)[contents])
    return np.argsort(contents), rng
