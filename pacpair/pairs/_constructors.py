"""The sources that users build: from ordered labels, from classes, or from a list."""

from typing import cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree, Real

from pacpair._core.arrays import length, on_device
from pacpair._core.checks import as_array, is_traced, namespace, require, require_shape
from pacpair._core.labels import (
    ALL_TIED,
    ONE_CLASS,
    Equal,
    Ids,
    read_grades,
    read_groups,
    read_targets,
    read_traced_codes,
    read_weights,
    require_equal,
    require_known,
)
from pacpair._core.settings import as_float
from pacpair._core.types import Flag
from pacpair.pairs._inputs import read_rows
from pacpair.pairs._source import Example, Listed, Pairs
from pacpair.pairs._spans import Codes, SortedItems, Spanned, most_triplets, sort_items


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
        labels: binary, graded or real; higher ranks first. If they are traced, `size` is the most
            pairs that any labels could give, and the spare ones are padding.
        groups: an id of any type per item, in any order. Only items of one group are compared.
        equal: whether "pairs" weigh the same, or "groups" do.
        weights: one per item; a pair's prior is proportional to the product of its two. Each is
            rounded up to a multiple of 2^-30 of their total.

    >>> ranked(np.eye(4), [2, 0, 1, 1]).size
    5
    """
    items, is_valid = read_rows("items", items)
    count = length(items)
    codes, has_labels = _read_grades(labels, count)
    if weights is not None:
        require_known("weights", weights)
        weights = np.asarray(read_weights(weights, count, "item")[0])
    group_codes = read_groups(groups, count)
    sizes = np.bincount(group_codes)
    ordered = sort_items(group_codes, codes, weights, most=int(sizes @ (sizes - 1)) // 2)
    source = ordered.pairs(
        items,
        is_valid & has_labels,
        codes,
        (ordered.lower_labels(),),
        relation="wins",
        if_empty=ALL_TIED,
        strata=_strata(ordered, equal),
    )
    return _with_grades(source, labels)


def positive_negative(
    items: PyTree,
    labels: Real[ArrayLike, " items"],
    *,
    weights: Real[ArrayLike, " items"] | None = None,
) -> Pairs:
    """Every (positive, negative) pair: `ranked` for exactly two labels, the higher positive."""
    pairs = ranked(items, labels, weights=weights)
    if is_traced(labels):
        codes = cast(Spanned, pairs).labels
        is_valid, most = pairs.is_valid & (codes.max() == 1), len(codes) ** 2 // 4
        return pairs._replace(is_valid=is_valid, size=min(pairs.size, most))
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
    apply to it. The arguments are those of `ranked`.

    >>> all_pairs(np.eye(4), [2, 0, 1, 1]).size
    12
    """
    items, is_valid = read_rows("items", items)
    count = length(items)
    group_codes = read_groups(groups, count)
    grades = as_array(labels) if is_traced(labels) else read_grades(labels, count)
    require_shape("labels", grades, count, "item")
    leaders = np.unique(group_codes, return_index=True)[1][group_codes]
    is_valid &= require(grades == grades, "labels must not be missing")
    is_valid &= require((grades != grades[leaders]).any(), ALL_TIED)
    ordered = SortedItems(group_codes, np.zeros(count, np.int64))
    source = ordered.pairs(
        items,
        is_valid,
        grades,
        (ordered.others_in_group(),),
        relation="higher",
        if_empty="there is no comparable pair: no group holds two items",
        strata=_strata(ordered, equal),
        label_blind=groups is None,
    )
    return _with_grades(source, labels)


def _with_grades(source: Spanned, labels: Real[ArrayLike, " items"]) -> Spanned:
    """The labels as a batch loss sees them."""
    grades = as_array(labels)
    if not is_traced(grades) and (grades := grades.astype(np.float64)).min() >= 2**24:
        grades -= grades.min()  # such as timestamps, which float32 would turn into ties
    with np.errstate(over="ignore"):
        return source._replace(grades=on_device(as_float(grades)))


def _read_grades(labels: Real[ArrayLike, " items"], count: int) -> tuple[Codes, Flag]:
    if is_traced(labels):
        return read_traced_codes("labels", labels, count)
    return read_grades(labels, count), True


def _read_classes(labels: Ids, count: int) -> tuple[Codes, Flag]:
    codes, is_valid = read_traced_codes("labels", labels, count)
    return codes, is_valid & require(codes.max() > 0, ONE_CLASS)


def _strata(ordered: SortedItems, equal: Equal) -> Codes | None:
    require_equal(equal)
    return ordered.groups if equal == "groups" else None


def same_class(items: PyTree, labels: Ids, *, balanced: bool = False) -> Pairs:
    """Every ordered pair i ≠ j, with target 1 if the two share a class and 0 if not.

    With `balanced`, same-class pairs get half of the prior, however many classes there are.
    """
    items, is_valid = read_rows("items", items)
    count = length(items)
    labels, has_labels = _read_classes(labels, count)
    is_valid, one_group = is_valid & has_labels, read_groups(None, count)
    if balanced:
        ordered = sort_items(one_group, labels, most=count * (count - 1))
        return ordered.balanced_pairs(items, is_valid, labels)
    ordered = SortedItems(one_group, np.zeros(count, np.int64))
    return ordered.pairs(
        items,
        is_valid,
        labels,
        (ordered.others_in_group(),),
        relation="same",
        if_empty="there is no comparable pair: there is one item",
        label_blind=True,
    )


def triplets(items: PyTree, labels: Ids) -> Pairs:
    """Every (anchor, other item of its class, item of another class), each with target 1.

    If the labels are traced, `size` is about n³/4, the most that any labels could give, and the
    spare triplets are padding.
    """
    items, is_valid = read_rows("items", items)
    count = length(items)
    labels, has_labels = _read_classes(labels, count)
    ordered = sort_items(read_groups(None, count), labels, most=most_triplets(count))
    return ordered.triplets(items, is_valid & has_labels, labels)


def neighbours(items: PyTree, labels: Ids, lists: Int[ArrayLike, "items k"]) -> Listed:
    """Each item with each of its k listed neighbours, with targets as in `same_class`.

    `sklearn.neighbors.NearestNeighbors().fit(x).kneighbors()[1]` gives such lists. An item that
    appears in its own list is skipped there.
    """
    count = length(read_rows("items", items)[0])
    labels, has_labels = _read_classes(labels, count)
    lists = np.asarray(lists)
    if lists.ndim != 2 or len(lists) != count or not np.issubdtype(lists.dtype, np.integer):
        raise ValueError(
            f"lists must be integers of shape ({count}, k); got {lists.dtype} {lists.shape}"
        )
    require((lists >= 0) & (lists < count), f"an index is out of range for {count} items", lists)
    first, second = np.repeat(np.arange(count), lists.shape[1]), lists.ravel()
    indices = np.stack([first, second], axis=1)
    pairs = listed(items, indices, labels[first] == labels[second], weights=first != second)
    return pairs._replace(is_valid=pairs.is_valid & has_labels) if is_traced(labels) else pairs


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
