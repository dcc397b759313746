"""Sorting items by group and label, from which every unlisted source is built."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from pacpair._core.arrays import on_device
from pacpair._core.checks import as_array
from pacpair._core.draws import Alias
from pacpair._core.settings import as_float
from pacpair._core.types import Flag
from pacpair.pairs._spans import Relation, Span, Spanned


class Layout:
    """On the host: the items of positive weight, sorted by group and then by label."""

    def __init__(
        self,
        groups: Int[np.ndarray, " items"],
        labels: Int[np.ndarray, " items"],
        weights: Float[np.ndarray, " items"] | None = None,
    ) -> None:
        keys = groups * (labels.max() + 1) + labels
        # NumPy sorts narrow integers in linear time.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        self.order = order if weights is None else order[weights[order] > 0]
        self.groups = groups[self.order]
        self.position = np.arange(len(self.order))
        self.group_start, self.group_stop = _run_edges(self.groups)
        self.label_start, self.label_stop = _run_edges(keys[self.order])
        self.is_weighted = weights is not None
        units = np.ones(len(self.order))
        if weights is not None:
            units = np.ceil(weights[self.order] * 2**30)
        self.weight_below = np.concatenate([[0], np.cumsum(units)])

    def others_in_group(self) -> Span:
        return Span(self.group_start, self.position, self.position + 1, self.group_stop)

    def lower_labels(self) -> Span:
        return Span(self.group_start, self.label_start, self.label_start, self.label_start)

    def same_label(self) -> Span:
        return Span(self.label_start, self.position, self.position + 1, self.label_stop)

    def other_labels(self) -> Span:
        return Span(self.group_start, self.label_start, self.label_stop, self.group_stop)

    def pairs(
        self,
        items: PyTree,
        is_valid: Flag,
        labels: Any,
        spans: tuple[Span, ...],
        *,
        relation: Relation,
        if_empty: str,
        strata: Int[np.ndarray, " rows"] | None = None,
        label_blind: bool = False,
    ) -> Spanned:
        """Join each item to its spans, which may run through the items more than once.

        A pair's prior is the product of its items' weights, scaled so that strata weigh the same.
        """
        sizes = np.prod([span.width for span in spans], axis=0)
        rows = np.flatnonzero(sizes)
        if not len(rows):
            raise ValueError(if_empty)
        position = rows % len(self.order)
        spans = jax.tree.map(lambda edge: edge[rows], spans)
        prior = np.diff(self.weight_below)[position]
        for span in spans:
            prior *= Span(*(self.weight_below[edge] for edge in span)).width
        if strata is not None:
            prior /= np.bincount(strata[rows], prior)[strata[rows]]
        weight_below = self.weight_below if self.is_weighted else None
        packed = np.stack(jax.tree.leaves((self.order[position], spans)), axis=1, dtype=np.int32)
        order, packed, row_count, weight_below = jax.tree.map(
            lambda whole: on_device(np.asarray(whole, np.int32)),
            (self.order, packed, len(rows), weight_below),
        )
        return Spanned(
            items=items,
            is_valid=on_device(as_array(is_valid)),
            labels=on_device(labels),
            order=order,
            rows=packed,
            row_prior=on_device(as_float(prior / prior.sum())),
            row_alias=Alias.of(prior),
            row_count=row_count,
            pair_count=on_device(as_float(sizes.sum(dtype=float))),
            weight_below=weight_below,
            relation=relation,
            size=int(sizes.sum(dtype=object if len(spans) > 1 else None)),  # n³ overflows
            label_blind=label_blind,
        )


def _run_edges(keys: Int[np.ndarray, " items"]) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of sorted codes, where its run of equal keys starts and stops."""
    edges = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
    return np.repeat(edges[:-1], np.diff(edges)), np.repeat(edges[1:], np.diff(edges))
