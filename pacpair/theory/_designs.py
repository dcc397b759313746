"""How the data was gathered, which decides how many independent observations it is worth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int, Real

from pacpair._checks import require
from pacpair.metrics import item_misrankings
from pacpair.pairs._inputs import ALL_TIED, read_grades, read_groups
from pacpair.theory._certificate import Certificate, chernoff_bound, require_delta

Values = Real[ArrayLike, " items"]
UpperBound = Callable[[float], float]  # of delta


class Design(NamedTuple):
    """`ties` is the share of tied pairs where they stay in the mean, with a loss of 0."""

    size: float
    assumption: str
    ties: float | None = None

    def certificate(
        self, mean: float, bound: UpperBound, delta: float, tie_bound: UpperBound | None = None
    ) -> Certificate:
        """The certificate for comparable pairs, from a `bound` on the expectation of `mean`."""
        require_delta(delta)
        if self.ties is None:
            upper = bound(delta)
        else:
            half = delta / 2
            most_ties = tie_bound(half) if tie_bound else chernoff_bound(self.ties, self.size, half)
            upper = bound(half) / (1 - most_ties) if most_ties < 1 else 1.0
            mean /= 1 - self.ties
        return Certificate(
            min(float(mean), 1.0), min(float(upper), 1.0), delta, self.size, self.assumption
        )

    def chernoff(self, mean: float, delta: float) -> Certificate:
        return self.certificate(mean, lambda delta: chernoff_bound(mean, self.size, delta), delta)

    def given(self, condition: str) -> "Design":
        return self._replace(assumption=f"{self.assumption} {condition}")


class Ranking(NamedTuple):
    """Scored items. Each of an item's comparable pairs has weight `pair_weights` in the mean."""

    errors: Float[np.ndarray, " items"]
    comparable: Int[np.ndarray, " items"]
    labels: Int[np.ndarray, " items"]
    groups: Int[np.ndarray, " items"]
    pair_weights: Float[np.ndarray, " items"]
    design: Design

    @property
    def mean(self) -> float:
        return float(self.errors @ self.pair_weights / 2)


def read_ranking(
    scores: Values, labels: Values, groups: Any, *, continuous: bool, all_pairs: bool = False
) -> Ranking:
    """The design is query groups, else positive-negative pairs, else all pairs."""
    errors, comparable = item_misrankings(scores, labels, groups=groups)
    if not comparable.any():
        raise ValueError(ALL_TIED)
    count = len(errors)
    grades, codes = read_grades(labels, count), read_groups(groups, count)
    group_pairs = np.bincount(codes, comparable) / 2
    if groups is not None:
        # Given which groups have a comparable pair, those groups are still independent.
        size = int(np.count_nonzero(group_pairs))
        weights = 1 / (size * np.maximum(group_pairs, 1)[codes])
        design = Design(
            size,
            "The groups are independent draws from one distribution. The error is the misranking "
            "rate within a new group that has a comparable pair; groups weigh the same.",
        )
    elif grades.max() == 1 and not (all_pairs or continuous):
        weights = np.full(count, 1 / group_pairs[0])
        design = Design(
            int(np.bincount(grades).min()),
            "The items of each of the two labels are independent draws from that label's "
            "distribution. The error is 1 - AUC on new items with these labels.",
        )
    else:
        pairs = count * (count - 1) / 2
        weights, ties = np.full(count, 1 / pairs), float(1 - group_pairs[0] / pairs)
        design = Design(
            count // 2,
            "The items are independent draws from one distribution. The error is the chance of "
            "misranking two new items whose labels differ.",
            ties,
        )
        if continuous:
            require(ties == 0, "continuous=True says that labels never tie, but some do")
            design = design._replace(ties=None).given("Labels never tie.")
    return Ranking(errors, comparable, grades, codes, weights, design)


def comparison_design(
    count: int, groups: Any, *, fixed_items: bool
) -> tuple[Design, Float[np.ndarray, " comparisons"]]:
    """The design of comparisons that are given one by one, and their weights in the mean."""
    if groups is None:
        size, weights = count, np.full(count, 1 / count)
        units, target = "comparisons", "a new comparison"
    else:
        codes = read_groups(groups, count)
        sizes = np.bincount(codes)
        size, weights = len(sizes), 1 / (len(sizes) * sizes[codes])
        units, target = "groups", "the comparisons of a new group; groups weigh the same"
    if fixed_items:
        assumption = (
            f"The {units} are independent draws from one distribution over fixed items, with no "
            f"drift or adaptive matchmaking. The error is that on {target}. It says nothing about "
            "new items, another mix of matchups, or the true order."
        )
    else:
        assumption = (
            f"The {units} are independent draws from one distribution, and share no items. "
            f"The error is that on {target}."
        )
    return Design(size, assumption), weights
