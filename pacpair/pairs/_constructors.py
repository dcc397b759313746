"""The sources that users build: from ordered labels, from classes, or from a list."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree, Real

from pacpair._core.arrays import length, on_device
from pacpair._core.checks import as_array, is_traced, namespace, require, require_shape
from pacpair._core.labels import (
    ALL_TIED,
    Equal,
    Ids,
    read_classes,
    read_grades,
    read_groups,
    read_targets,
    read_weights,
    require_equal,
    require_known,
)
from pacpair._core.settings import as_float
from pacpair._core.types import Flag
from pacpair.pairs._inputs import read_rows
from pacpair.pairs._source import Example, Listed, Pairs
from pacpair.pairs._spans import SortedItems, Span


def ranked(
    items: PyTree,
    labels: Real[ArrayLike, " items"],
    *,
    groups: Ids | None = None,
    equal: Equal = "pairs",
    weights: Real[ArrayLike, " items"] | None = None,
) -> Pairs:
    """Every pair (i, j) with labels[i] > labels[j], each with target 1.

    Args:
        items: one row per item.
        labels: binary, graded or real; higher ranks first.
        groups: an id of any type per item, in any order. Only items of one group are compared.
        equal: whether "pairs" weigh the same, or "groups" do.
        weights: one per item; a pair's prior is proportional to the product of its two.

    >>> ranked(np.eye(4), [2, 0, 1, 1]).size
    5
    """
    items, is_valid = read_rows("items", items)
    count = length(items)
    labels = read_grades(labels, count)
    if weights is not None:
        require_known("weights", weights)
        weights = np.asarray(read_weights(weights, count, "item")[0])
    ordered = SortedItems(read_groups(groups, count), labels, weights)
    return ordered.pairs(
        items,
        is_valid,
        labels,
        (ordered.lower_labels(),),
        relation="wins",
        if_empty=ALL_TIED,
        strata=_strata(ordered, equal),
    )


def positive_negative(
    items: PyTree,
    labels: Real[ArrayLike, " items"],
    *,
    weights: Real[ArrayLike, " items"] | None = None,
) -> Pairs:
    """Every (positive, negative) pair: `ranked` for exactly two labels, the higher positive."""
    pairs = ranked(items, labels, weights=weights)
    values = np.asarray(labels)
    if np.any((values.min() < values) & (values < values.max())):
        classes = len(np.unique(values))
        raise ValueError(f"labels must take two values, not {classes}; use `ranked` for grades")
    return pairs


def all_pairs(
    items: PyTree,
    labels: Real[ArrayLike, " items"],
    *,
    groups: Ids | None = None,
    equal: Equal = "pairs",
) -> Pairs:
    """Every ordered pair i ≠ j, with target 1, 0 or, for tied labels, 0.5.

    Without groups this is the paper's prior. It is blind to the labels, so the stability bounds
    apply to it and the labels may be traced. The arguments are those of `ranked`.

    >>> all_pairs(np.eye(4), [2, 0, 1, 1]).size
    12
    """
    items, is_valid = read_rows("items", items)
    count = length(items)
    group_codes = read_groups(groups, count)
    if is_traced(labels):
        require_shape("labels", labels, count, "item")
        is_valid &= require(~jnp.isnan(labels), "labels must not be missing")
    else:
        labels = read_grades(labels, count)
        if not SortedItems(group_codes, labels).lower_labels().width.any():
            raise ValueError(ALL_TIED)
    ordered = SortedItems(group_codes, np.zeros(count, np.int64))
    return ordered.pairs(
        items,
        is_valid,
        labels,
        (ordered.others_in_group(),),
        relation="higher",
        if_empty="there is no comparable pair: no group holds two items",
        strata=_strata(ordered, equal),
        label_blind=groups is None,
    )


def _strata(ordered: SortedItems, equal: Equal) -> np.ndarray | None:
    require_equal(equal)
    return ordered.groups if equal == "groups" else None


def same_class(items: PyTree, labels: Ids, *, balanced: bool = False) -> Pairs:
    """Every ordered pair i ≠ j, with target 1 if the two share a class and 0 if not.

    With `balanced`, same-class pairs get half of the prior, however many classes there are.
    """
    items, is_valid = read_rows("items", items)
    labels = read_classes(labels, length(items))
    ordered = SortedItems(read_groups(None, len(labels)), labels if balanced else 0 * labels)
    span, strata = ordered.others_in_group(), None
    if balanced:
        span = Span(*np.concatenate([ordered.same_label(), ordered.other_labels()], axis=1))
        strata = np.repeat([0, 1], len(labels))
    return ordered.pairs(
        items,
        is_valid,
        labels,
        (span,),
        relation="same",
        if_empty="there is no comparable pair: there is one item",
        strata=strata,
        label_blind=not balanced,
    )


def triplets(items: PyTree, labels: Ids) -> Pairs:
    """Every (anchor, other item of its class, item of another class), each with target 1."""
    items, is_valid = read_rows("items", items)
    labels = read_classes(labels, length(items))
    ordered = SortedItems(read_groups(None, len(labels)), labels)
    spans = (ordered.same_label(), ordered.other_labels())
    return ordered.pairs(
        items,
        is_valid,
        labels,
        spans,
        relation="wins",
        if_empty="there is no comparable pair: no class holds two items",
    )


def neighbours(items: PyTree, labels: Ids, lists: Int[ArrayLike, "items k"]) -> Listed:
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


def listed(
    items: PyTree,
    indices: Int[ArrayLike, "pairs 2"] | Int[ArrayLike, "pairs 3"],
    targets: Real[ArrayLike, " pairs"] | None = None,
    *,
    weights: Real[ArrayLike, " pairs"] | None = None,
    covariates: PyTree = None,
) -> Listed:
    """Comparisons given one by one. Every argument may be traced.

    Args:
        items: one row per item: features, or `np.arange(n)` for `Ratings`.
        indices: rows (i, j), or triplets (anchor, similar, dissimilar).
        targets: the probability that i wins: 1, 0, 0.5 for a tie, or any value between.
            Labels -1 and +1 work too. By default i always wins.
        weights: the prior, up to a factor. A weight of 2 is a pair listed twice; 0 is padding.
        covariates: arrays with one row per pair, such as home advantage.

    >>> listed(np.eye(3), [(0, 1), (2, 1)], [1, 0.5], weights=[3, 1]).prior.tolist()
    [0.75, 0.25]
    """
    items, is_valid = read_rows("items", items)
    rows = as_array(indices)
    if rows.size == 0:
        raise ValueError("there are no pairs: indices is empty")
    if rows.ndim != 2 or rows.shape[1] not in (2, 3):
        raise ValueError(f"indices must have shape (pairs, 2) or (pairs, 3); got {rows.shape}")
    count = len(rows)
    prior, has_weights = read_weights(weights, count, "pair")
    columns, has_indices = _read_indices(rows, length(items), as_array(prior) == 0)
    targets, has_targets = read_targets(np.ones(count) if targets is None else targets, count)
    is_valid &= has_weights & has_indices & has_targets
    if covariates is not None:
        covariates, has_covariates = read_rows("covariates", covariates)
        is_valid &= has_covariates
        if length(covariates) != count:
            raise ValueError(f"covariates has {length(covariates)} rows for {count} pairs")
    return Listed(
        items=items,
        indices=Example(columns, on_device(as_float(targets)), covariates),
        prior=on_device(as_float(prior)),
        is_valid=on_device(as_array(is_valid)),
    )


def _read_indices(
    indices: Int[np.ndarray | Array, "pairs members"],
    item_count: int,
    is_padding: Bool[ArrayLike, " pairs"],
) -> tuple[tuple[Int[Array, " pairs"], ...], Flag]:
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(f"indices must be integers; got dtype {indices.dtype}")
    is_valid = require(
        (indices >= 0) & (indices < item_count),
        f"an index is out of range for {item_count} items",
        indices,
    )
    is_valid &= require(
        (indices[:, 0] != indices[:, 1]) | is_padding, "a pair compares an item with itself"
    )
    first, second, *third = indices.clip(0, item_count - 1).astype(np.int32).T
    # Padding may pair an item with itself, where a distance has no gradient.
    second = namespace(indices).where(first == second, (first + 1) % item_count, second)
    return tuple(map(on_device, (first, second, *third))), is_valid
