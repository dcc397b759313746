"""Certificates for a learned distance, from held-out items with class labels.

Given the labels, the estimate is a weighted mean over pairs or triplets of independent items. If no
item carries more than 1/m of the weight, Finner's inequality gives it the Chernoff bound of m
independent terms, even though the terms' own means differ from class to class.
"""

from collections.abc import Callable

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
Draws = Int[np.ndarray, " draws"]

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
    count, design = len(classes), class_design(classes, of_pairs=threshold is not None)
    if threshold is not None:
        require(0 <= threshold < np.inf, "threshold must be a finite distance", threshold)
        threshold = threshold / scale

    is_exact, draws = count <= _MOST_EXACT, _DRAWS_PER_ITEM * count
    if is_exact:
        error = _exact_error(points, classes, threshold)
    else:
        error = _sampled_error(points, classes, threshold, draws)

    def bound(mean: float, delta: float) -> float:
        if is_exact:
            return chernoff_bound(mean, design.size, delta)
        return sampled_bound(mean, draws, design.size, delta)

    return design.given(HELD_OUT).certify(error, error, bound, delta, two_sided)


def class_design(classes: Codes, *, of_pairs: bool) -> StudyDesign:
    """That of triplets, or of balanced pairs. Its size is 1/(the most weight on one item)."""
    count, sizes, anchors = len(classes), np.bincount(classes), len(_anchors(classes))
    require(anchors > 0, "no class has two items, so there is no same-class pair")
    # By class: an item's weight as an anchor, which equals that as a positive, and as a negative.
    as_anchor = (sizes > 1) / anchors
    as_negative = sizes * as_anchor / (count - sizes)
    as_negative = as_negative.sum() - as_negative
    loads = (3 * as_anchor + as_negative) / 2 if of_pairs else 2 * as_anchor + as_negative
    meaning = (
        "the mean of the threshold's error rates on new same-class and other-class pairs"
        if of_pairs
        else "the chance that a new item is nearer to one of another class than to one of its own"
    )
    return StudyDesign(
        float(1 / loads.max()),
        "The items of each class are independent draws from that class's distribution. The error "
        f"is {meaning}, for these classes in these proportions. It says nothing about new classes.",
    )


def triplet_sampler(classes: Codes) -> Callable[[np.random.Generator, int], tuple[Draws, ...]]:
    """Draws uniform anchors, each with another item of its class and an item of another."""
    anchors, sizes = _anchors(classes), np.bincount(classes)
    order, starts = np.argsort(classes, kind="stable"), np.cumsum(sizes) - sizes
    places = np.argsort(order)

    def draw(rng: np.random.Generator, count: int) -> tuple[Draws, ...]:
        anchor = rng.choice(anchors, count)
        start, size = starts[classes[anchor]], sizes[classes[anchor]]
        similar = order[start + (places[anchor] - start + rng.integers(1, size)) % size]
        return anchor, similar, order[(start + rng.integers(size, len(order))) % len(order)]

    return draw


def _anchors(classes: Codes) -> Int[np.ndarray, " anchors"]:
    return np.flatnonzero(np.bincount(classes)[classes] > 1)


def _exact_error(points: Points, classes: Codes, threshold: float | None) -> float:
    total, anchors = 0.0, _anchors(classes)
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


def _sampled_error(points: Points, classes: Codes, threshold: float | None, draws: int) -> float:
    rng, draw = seeded_by(points, classes), triplet_sampler(classes)
    total, block = 0.0, max(_BLOCK // points.shape[1], 1)
    for done in range(0, draws, block):
        anchor, *others = draw(rng, min(block, draws - done))
        near, far = (np.linalg.norm(points[anchor] - points[each], axis=1) for each in others)
        if threshold is None:
            total += np.sum(1 + np.sign(near - far)) / 2
        else:
            total += (np.sum(near > threshold) + np.sum(far <= threshold)) / 2
    return float(total / draws)
