"""Pairs that follow from an ordered label."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree, Real

from pacpair._core.arrays import length
from pacpair._core.checks import is_traced, require, require_shape
from pacpair._core.labels import (
    ALL_TIED,
    Equal,
    read_grades,
    read_groups,
    read_weights,
    require_equal,
    require_known,
)
from pacpair.pairs._inputs import read_rows
from pacpair.pairs._layout import Layout
from pacpair.pairs._source import Pairs


def ranked(
    items: PyTree,
    labels: Real[ArrayLike, " items"],
    *,
    groups: Any = None,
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
    layout = Layout(read_groups(groups, count), labels, weights)
    return layout.pairs(
        items,
        is_valid,
        labels,
        (layout.lower_labels(),),
        relation="wins",
        if_empty=ALL_TIED,
        strata=_strata(layout, equal),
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
    groups: Any = None,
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
        if not Layout(group_codes, labels).lower_labels().width.any():
            raise ValueError(ALL_TIED)
    layout = Layout(group_codes, np.zeros(count, np.int64))
    return layout.pairs(
        items,
        is_valid,
        labels,
        (layout.others_in_group(),),
        relation="higher",
        if_empty="there is no comparable pair: no group holds two items",
        strata=_strata(layout, equal),
        label_blind=groups is None,
    )


def _strata(layout: Layout, equal: Equal) -> np.ndarray | None:
    require_equal(equal)
    return layout.groups if equal == "groups" else None
