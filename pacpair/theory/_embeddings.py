"""Certificates for a learned distance, from held-out items with class labels.

Given the labels, the estimate is a weighted mean over pairs or triplets of independent items. If no
item carries more than 1/m of the weight, Finner's inequality gives it the Chernoff bound of m
independent terms, even though the terms' own means differ from class to class.
"""

import numpy as np
from jaxtyping import Float, Int, Real
from scipy.spatial.distance import cdist

from pacpair._core.checks import require
from pacpair._core.labels import ArrayLike, read_classes
from pacpair.metrics import Codes, Ids, read_points
from pacpair.theory._certificate import Certificate
from pacpair.theory._designs import HELD_OUT, StudyDesign, seeded_by
from pacpair.theory._inequalities import chernoff_bound, sampled_bound

Points = Float[np.ndarray, "items dimensions"]

_MOST_EXACT = 2048  # items; of more, a sample of the triplets is scored
_DRAWS_PER_ITEM = 16
_BLOCK = 2**20  # numbers held at once


def certify_metric(
    embeddings: Real[ArrayLike, "items dimensions"],
    labels: Ids,
    *,
    threshold: float | None = None,
    delta: float = 0.05,
    two_sided: bool = False,
) -> Certificate:
    """Bound how often Euclidean distance misjudges the classes of new items.

    Take an anchor, an item of its class and an item of another class. The triplet is wrong if the
    third is the nearer to the anchor, and half wrong if they are equally near. The bound is for
    the classes that are here, in these proportions. A class of one item gives no anchor.

    Args:
        labels: each item's class, of any hashable type.
        threshold: bound the balanced error of pairs instead: the mean of the chance that a
            same-class pair is further apart than this, and that an other-class pair is not.
            Choose it without these items.
        two_sided: as in `certify_ranking`.

    >>> classes = np.arange(300) % 3
    >>> certificate = certify_metric(classes[:, None], classes)
    >>> round(certificate.effective_size), round(certificate.bound, 4)
    (100, 0.0295)
    """
    points, scale = read_points(embeddings)
    classes = read_classes(labels, len(points))
    count, sizes = len(classes), np.bincount(classes)
    anchors = np.flatnonzero(sizes[classes] > 1)
    require(len(anchors) > 0, "no class has two items, so there is no same-class pair")
    if threshold is not None:
        require(0 <= threshold < np.inf, "threshold must be a finite distance", threshold)
        threshold = threshold / scale

    # By class: an item's weight as an anchor, which equals that as a positive, and as a negative.
    as_anchor = (sizes > 1) / len(anchors)
    as_negative = sizes * as_anchor / (count - sizes)
    as_negative = as_negative.sum() - as_negative
    loads = 2 * as_anchor + as_negative if threshold is None else (3 * as_anchor + as_negative) / 2
    size = float(1 / loads.max())

    is_exact, draws = count <= _MOST_EXACT, _DRAWS_PER_ITEM * count
    if is_exact:
        error = _exact_error(points, classes, anchors, threshold)
    else:
        error = _sampled_error(points, classes, anchors, threshold, draws)

    def bound(mean: float, delta: float) -> float:
        if is_exact:
            return chernoff_bound(mean, size, delta)
        return sampled_bound(mean, draws, size, delta)

    meaning = (
        "the chance that a new item is nearer to one of another class than to one of its own"
        if threshold is None
        else "the mean of the threshold's error rates on new same-class and other-class pairs"
    )
    design = StudyDesign(
        size,
        "The items of each class are independent draws from that class's distribution. The error "
        f"is {meaning}, for these classes in these proportions. It says nothing about new classes.",
    )
    return design.given(HELD_OUT).certify(error, error, bound, delta, two_sided)


def _exact_error(points: Points, classes: Codes, anchors: Codes, threshold: float | None) -> float:
    total = 0.0
    for anchor, distances in zip(anchors, cdist(points[anchors], points), strict=True):
        is_negative = classes != classes[anchor]
        is_positive = ~is_negative
        is_positive[anchor] = False
        far, near = distances[is_negative], distances[is_positive]
        if threshold is None:
            far.sort()
            nearer = sum(np.searchsorted(far, near, side).mean() for side in ("left", "right"))
            total += nearer / (2 * len(far))
        else:
            total += (np.mean(near > threshold) + np.mean(far <= threshold)) / 2
    return float(total / len(anchors))


def _sampled_error(
    points: Points, classes: Codes, anchors: Codes, threshold: float | None, draws: int
) -> float:
    rng, sizes = seeded_by(points, classes), np.bincount(classes)
    order, starts = np.argsort(classes, kind="stable"), np.cumsum(sizes) - sizes
    places = np.argsort(order)

    def distances(
        anchor: Int[np.ndarray, " draws"], place: Int[np.ndarray, " draws"]
    ) -> np.ndarray:
        return np.linalg.norm(points[anchor] - points[order[place]], axis=1)

    total, block = 0.0, max(_BLOCK // points.shape[1], 1)
    for done in range(0, draws, block):
        anchor = rng.choice(anchors, min(block, draws - done))
        start, size = starts[classes[anchor]], sizes[classes[anchor]]
        near = distances(anchor, start + (places[anchor] - start + rng.integers(1, size)) % size)
        far = distances(anchor, (start + rng.integers(size, len(order))) % len(order))
        if threshold is None:
            total += np.sum(1 + np.sign(near - far)) / 2
        else:
            total += (np.sum(near > threshold) + np.sum(far <= threshold)) / 2
    return float(total / draws)
