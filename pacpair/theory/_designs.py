"""How the data was gathered, which decides how many independent observations it is worth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from pacpair._core.checks import require
from pacpair._core.labels import ALL_TIED, ArrayLike, read_grades, read_groups
from pacpair.metrics import item_misrankings
from pacpair.theory._certificate import Certificate, chernoff_bound, require_delta
from pacpair.theory._clusters import read_clusters

Values = Real[ArrayLike, " items"]
UpperBound = Callable[[float], float]  # of delta
LossBound = Callable[[Any, float], float]  # of losses and delta
Codes = Int[np.ndarray, " items"]

HELD_OUT = "Neither the model nor its preprocessing was fitted or chosen on this data."
BOTH_HELD_OUT = "Neither model, nor any preprocessing, was fitted or chosen on this data."


class Design(NamedTuple):
    """What a sample is worth, and on what assumption.

    Attributes:
        size: the number of independent observations that it stands for.
        ties: the share of pairs with equal labels, if those stay in the mean with a loss of 0.
    """

    size: float
    assumption: str
    ties: float | None = None

    def certificate(self, mean: float, bound: UpperBound, delta: float) -> Certificate:
        """The certificate for comparable pairs, from a `bound` on the expectation of `mean`."""
        require_delta(delta)
        if self.ties is None:
            upper = bound(delta)
        else:
            half = delta / 2
            most_ties = chernoff_bound(self.ties, self.size, half)
            upper = bound(half) / (1 - most_ties) if most_ties < 1 else 1.0
            mean /= 1 - self.ties
        return Certificate(
            min(float(mean), 1.0), min(float(upper), 1.0), delta, self.size, self.assumption
        )

    def bounded(
        self,
        estimate: float | np.floating,
        losses: Any,
        bound: LossBound,
        delta: float,
        two_sided: bool,
    ) -> Certificate:
        """The certificate from an upper `bound` on the expected loss.

        The same bound on 1 - `losses` gives the lower side.
        """
        require_delta(delta)
        estimate, spent = min(float(estimate), 1.0), delta / 2 if two_sided else delta
        upper = max(bound(losses, spent), estimate)
        lower = min(1 - bound(1 - losses, spent), estimate) if two_sided else None
        return Certificate(estimate, upper, delta, self.size, self.assumption, lower=lower)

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


class Labels(NamedTuple):
    """Labelled items, and their design: query groups, else clusters, two classes or all pairs.

    The arguments and the labels' type choose it, and their values do not. Labels that happen to
    take two values may come from three grades, of which a rare one is absent.

    Attributes:
        groups: None if there are none.
        has_two_classes: whether the design is that of positive-negative pairs.
        clusters: that of each item or, with groups, of each group. None if each is its own.
    """

    grades: Codes
    groups: Codes | None
    has_two_classes: bool
    design: Design
    clusters: Codes | None = None

    @property
    def disjoint_pairs(self) -> int:
        """The design's size or, for single items, the most comparable pairs that share none."""
        if self.groups is not None or self.clusters is not None:
            return int(self.design.size)
        count = len(self.grades)
        return min(count // 2, count - int(np.bincount(self.grades).max()))


def read_labels(
    labels: Values,
    count: int,
    groups: Any,
    clusters: Any = None,
    *,
    continuous: bool = False,
    all_pairs: bool = False,
) -> Labels:
    require(count > 0, "there is no comparable pair: scores is empty")
    grades, codes = read_grades(labels, count), read_groups(groups, count)
    # A group has a comparable pair if a grade in it differs from any one of its grades.
    some_grade = np.zeros(codes.max() + 1, grades.dtype)
    some_grade[codes] = grades
    is_useful = np.bincount(codes, grades != some_grade[codes]) > 0
    require(is_useful.any(), ALL_TIED)
    clusters = read_clusters(clusters, count, None if groups is None else codes)
    if groups is not None:
        error = "the misranking rate within a new group that has a comparable pair"
        return Labels(grades, codes, False, group_design(is_useful, clusters, error), clusters)
    if clusters is not None:
        require(clusters.any(), "there is no pair of clusters: every item is in the same one")
        design = Design(
            int(clusters.max() + 1) // 2,
            "The clusters are independent draws from one distribution. The error is the chance of "
            "misranking two items whose labels differ, each drawn from a new cluster; clusters "
            "weigh the same.",
        )
        return Labels(grades, None, False, design, clusters)
    sizes = np.bincount(grades)
    if _is_boolean(labels) and not (all_pairs or continuous):
        assumption = (
            "The items of each of the two labels are independent draws from that label's "
            "distribution. The error is 1 - AUC on new items with these labels."
        )
        return Labels(grades, None, True, Design(int(sizes.min()), assumption))
    design = Design(
        count // 2,
        "The items are independent draws from one distribution. The error is the chance of "
        "misranking two new items whose labels differ.",
        float(sizes @ (sizes - 1) / (count * (count - 1))),
    )
    if continuous:
        require(design.ties == 0, "continuous=True says that labels never tie, but some do")
        design = design._replace(ties=None).given("Labels never tie.")
    return Labels(grades, None, False, design)


def group_design(
    is_useful: Bool[np.ndarray, " groups"], clusters: Codes | None, error: str
) -> Design:
    """Given which groups have an error at all, those groups or their clusters are independent."""
    units, size, weights = "groups", int(is_useful.sum()), "groups weigh the same"
    if clusters is not None:
        units, size = "clusters", len(np.unique(clusters[is_useful]))
        weights = "the group is one of a new cluster's, and clusters weigh the same"
    independent = f"The {units} are independent draws from one distribution."
    return Design(size, f"{independent} The error is {error}; {weights}.")


def _is_boolean(labels: Values) -> bool:
    values = np.asarray(labels)
    if values.dtype == object:  # such as pandas' nullable booleans
        return all(isinstance(value, bool | np.bool_) for value in values.flat)
    return values.dtype == bool


def read_ranking(
    scores: Values, labels: Values, groups: Any, *, continuous: bool, all_pairs: bool = False
) -> Ranking:
    """Each item's errors, and their weights under the design of `read_labels`."""
    errors, comparable = item_misrankings(scores, labels, groups=groups)
    count = len(errors)
    read = read_labels(labels, count, groups, continuous=continuous, all_pairs=all_pairs)
    codes = read_groups(read.groups, count)
    group_pairs = np.bincount(codes, comparable) / 2
    if groups is not None:
        weights = 1 / (read.design.size * np.maximum(group_pairs, 1)[codes])
    else:
        pairs = group_pairs[0] if read.has_two_classes else count * (count - 1) / 2
        weights = np.full(count, 1 / pairs)
    return Ranking(errors, comparable, read.grades, codes, weights, read.design)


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
