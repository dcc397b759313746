"""Comparisons of numbered items, and the merging of equal ones."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

PerVote = Float[np.ndarray, " votes"]
Codes = Int[np.ndarray, " votes"]
PerItem = Float[np.ndarray, " items"]
Parameters = Float[np.ndarray, " items+covariates"]  # each item's rating, then each effect


class Votes(NamedTuple):
    """Comparisons among `size` items, whose margin is r[first] - r[second] + covariates·β.

    Attributes:
        targets: the first item's score: 1, 0, 0.5 for a tie, or a chance.
        counts: how many votes each row is worth.
    """

    first: Codes
    second: Codes
    covariates: Float[np.ndarray, "votes covariates"]
    targets: PerVote
    counts: PerVote
    size: int

    @property
    def sides(self) -> tuple[Codes, Codes]:
        return self.first, self.second

    def margins(self, w: Parameters) -> PerVote:
        margins = w[self.first]
        margins -= w[self.second]
        if self.covariates.size:
            margins += self.covariates @ w[self.size :]
        return margins

    def per_item(self, values: PerVote) -> PerItem:
        """Each item's sum over its votes, on either side."""
        return sum(np.bincount(side, values, self.size) for side in self.sides)  # pyright: ignore[reportReturnType]

    def take(self, rows: Any) -> "Votes":
        return Votes(*(field[rows] for field in self[:-1]), size=self.size)  # pyright: ignore

    def recounted(self, counts: PerVote) -> "Votes":
        """With other counts, and without the rows whose count is then 0."""
        votes = self._replace(counts=counts)
        return votes if counts.all() else votes.take(counts > 0)

    def merged(self) -> tuple["Votes", Codes]:
        """Equal votes as one row, with first < second and sorted by both; and each vote's row."""
        is_backward = self.first > self.second
        oriented = self._replace(
            first=np.minimum(self.first, self.second),
            second=np.maximum(self.first, self.second),
            covariates=np.where(is_backward[:, None], -self.covariates, self.covariates),
            targets=np.where(is_backward, 1 - self.targets, self.targets),
        )
        values = (oriented.targets, *oriented.covariates.T)
        codes = (pd.factorize(column, sort=True)[0] for column in values)
        rows, examples = distinct([*oriented.sides, *codes])
        return oriented.take(examples)._replace(counts=np.bincount(rows, self.counts)), rows


def distinct(columns: Iterable[Codes]) -> tuple[Codes, Int[np.ndarray, " distinct"]]:
    """Number the distinct rows of columns of codes in sorted order, and point to one of each."""
    first, *others = columns
    keys, bound = first.astype(np.int64), int(first.max()) + 1
    for column in others:
        levels = int(column.max()) + 1
        if bound * levels >= 2**63:
            keys, bound = np.unique(keys, return_inverse=True)[1], len(keys)
        keys *= levels
        keys += column
        bound *= levels
    if bound <= 4 * len(keys):  # counting is much faster than sorting
        is_used = np.zeros(bound, bool)
        is_used[keys] = True
        codes = (np.cumsum(is_used, dtype=np.int32) - 1)[keys]
    else:
        order = keys.argsort()
        keys = keys[order]
        codes = np.zeros(len(keys), np.int32)
        codes[order[1:]] = np.cumsum(keys[1:] != keys[:-1], dtype=np.int32)
    examples = np.empty(codes.max() + 1, np.int32)
    examples[codes] = np.arange(len(codes), dtype=np.int32)
    return codes, examples


def log_likelihoods(margins: Any, targets: Any) -> Any:
    """t·ln p + (1 - t)·ln(1 - p) at p = sigmoid(m). It is several times faster than `log_expit`."""
    return targets * margins - np.maximum(margins, 0) - np.log1p(np.exp(-abs(margins)))
