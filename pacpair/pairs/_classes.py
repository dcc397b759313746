"""Pairs and triplets that follow from class labels, for metric and similarity learning."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Int, PyTree

from pacpair._core.arrays import length
from pacpair._core.checks import require
from pacpair._core.labels import read_classes, read_groups
from pacpair.pairs._inputs import read_rows
from pacpair.pairs._layout import Layout
from pacpair.pairs._listed import listed
from pacpair.pairs._source import Listed, Pairs
from pacpair.pairs._spans import Span


def same_class(items: PyTree, labels: Any, *, balanced: bool = False) -> Pairs:
    """Every ordered pair i ≠ j, with target 1 if the two share a class and 0 if not.

    With `balanced`, same-class pairs get half of the prior, however many classes there are.
    """
    items, is_valid = read_rows("items", items)
    labels = read_classes(labels, length(items))
    layout = Layout(read_groups(None, len(labels)), labels if balanced else 0 * labels)
    span, strata = layout.others_in_group(), None
    if balanced:
        span = Span(*np.concatenate([layout.same_label(), layout.other_labels()], axis=1))
        strata = np.repeat([0, 1], len(labels))
    return layout.pairs(
        items,
        is_valid,
        labels,
        (span,),
        relation="same",
        if_empty="there is no comparable pair: there is one item",
        strata=strata,
        label_blind=not balanced,
    )


def triplets(items: PyTree, labels: Any) -> Pairs:
    """Every (anchor, other item of its class, item of another class), each with target 1."""
    items, is_valid = read_rows("items", items)
    labels = read_classes(labels, length(items))
    layout = Layout(read_groups(None, len(labels)), labels)
    spans = (layout.same_label(), layout.other_labels())
    return layout.pairs(
        items,
        is_valid,
        labels,
        spans,
        relation="wins",
        if_empty="there is no comparable pair: no class holds two items",
    )


def neighbours(items: PyTree, labels: Any, lists: Int[ArrayLike, "items k"]) -> Listed:
    """Each item with each of its k listed neighbours, with targets as in `same_class`.

    `sklearn.neighbors.NearestNeighbors().fit(x).kneighbors()[1]` gives such lists. An item that
    appears in its own list is skipped there.
    """
    count = length(read_rows("items", items)[0])
    labels = read_classes(labels, count)
    lists = np.asarray(lists)
    if lists.ndim != 2 or len(lists) != count or not np.issubdtype(lists.dtype, np.integer):
        raise ValueError(
            f"lists must be integers of shape ({count}, k); got {lists.dtype} {lists.shape}"
        )
    require((lists >= 0) & (lists < count), f"an index is out of range for {count} items", lists)
    first, second = np.repeat(np.arange(count), lists.shape[1]), lists.ravel()
    indices = np.stack([first, second], axis=1)
    return listed(items, indices, labels[first] == labels[second], weights=first != second)
