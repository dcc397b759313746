"""How the data was gathered, which decides how many independent observations it is worth.

The independent units are items, query groups or clusters. A cluster holds rows that are alike,
such as one patient's. Clusters weigh the same, and a cluster's n rows weigh 1/n each.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from pacpair._core.checks import require
from pacpair._core.labels import ALL_TIED, read_codes, read_grades, read_groups
from pacpair.metrics import Codes, Ids, Values
from pacpair.theory._certificate import Certificate, require_delta
from pacpair.theory._inequalities import chernoff_bound

PerItem = Float[np.ndarray, " items"]
Losses = TypeVar("Losses", np.ndarray, float)

HELD_OUT = "Neither the model nor its preprocessing was fitted or chosen on this data."
BOTH_HELD_OUT = "Neither model, nor any preprocessing, was fitted or chosen on this data."


class StudyDesign(NamedTuple):
    """What a sample is worth, and on what assumption.

    Attributes:
        size: the number of independent observations that it stands for.
        ties: the share of pairs with equal labels, if those stay in the mean with a loss of 0.
    """

    size: float
    assumption: str
    ties: float | None = None

    def certify_untied(
        self, mean: float, bound: Callable[[float], float], delta: float
    ) -> Certificate:
        """The certificate for comparable pairs, from a `mean` in which tied pairs count as right.

        `bound(delta)` bounds its expectation, and is divided by the least share that do not tie.
        """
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

    def certify(
        self,
        estimate: float | np.floating,
        losses: Losses,
        bound: Callable[[Losses, float], float],
        delta: float,
        two_sided: bool,
    ) -> Certificate:
        """The certificate from an upper `bound(losses, delta)` on the expected loss.

        The same bound on 1 - `losses` gives the lower side.
        """
        require_delta(delta)
        estimate, spent = min(float(estimate), 1.0), delta / 2 if two_sided else delta
        upper = max(bound(losses, spent), estimate)
        lower = min(1 - bound(1 - losses, spent), estimate) if two_sided else None
        return Certificate(estimate, upper, delta, self.size, self.assumption, lower=lower)

    def given(self, condition: str) -> "StudyDesign":
        return self._replace(assumption=f"{self.assumption} {condition}")


class LabelledItems(NamedTuple):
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
    design: StudyDesign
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
    groups: Ids | None,
    clusters: Ids | None = None,
    *,
    continuous: bool = False,
    all_pairs: bool = False,
) -> LabelledItems:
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
        design = group_design(is_useful, clusters, error)
        return LabelledItems(grades, codes, False, design, clusters)
    if clusters is not None:
        require(clusters.any(), "there is no pair of clusters: every item is in the same one")
        design = StudyDesign(
            int(clusters.max() + 1) // 2,
            "The clusters are independent draws from one distribution. The error is the chance of "
            "misranking two items whose labels differ, each drawn from a new cluster; clusters "
            "weigh the same.",
        )
        return LabelledItems(grades, None, False, design, clusters)
    sizes = np.bincount(grades)
    if _is_boolean(labels) and not (all_pairs or continuous):
        assumption = (
            "The items of each of the two labels are independent draws from that label's "
            "distribution. The error is 1 - AUC on new items with these labels."
        )
        return LabelledItems(grades, None, True, StudyDesign(int(sizes.min()), assumption))
    design = StudyDesign(
        count // 2,
        "The items are independent draws from one distribution. The error is the chance of "
        "misranking two new items whose labels differ.",
        float(sizes @ (sizes - 1) / (count * (count - 1))),
    )
    if continuous:
        require(design.ties == 0, "continuous=True says that labels never tie, but some do")
        design = design._replace(ties=None).given("Labels never tie.")
    return LabelledItems(grades, None, False, design)


def _is_boolean(labels: Values) -> bool:
    values = np.asarray(labels)
    if values.dtype == object:  # such as pandas' nullable booleans
        return all(isinstance(value, bool | np.bool_) for value in values.flat)
    return values.dtype == bool


def group_design(
    is_useful: Bool[np.ndarray, " groups"], clusters: Codes | None, error: str
) -> StudyDesign:
    """Given which groups have an error at all, those groups or their clusters are independent."""
    units, size, weights = "groups", int(is_useful.sum()), "groups weigh the same"
    if clusters is not None:
        units, size = "clusters", len(np.unique(clusters[is_useful]))
        weights = "the group is one of a new cluster's, and clusters weigh the same"
    independent = f"The {units} are independent draws from one distribution."
    return StudyDesign(size, f"{independent} The error is {error}; {weights}.")


def comparison_design(
    count: int, groups: Ids | None, *, fixed_items: bool
) -> tuple[StudyDesign, Float[np.ndarray, " comparisons"]]:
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
    return StudyDesign(size, assumption), weights


def read_clusters(clusters: Ids | None, count: int, groups: Codes | None = None) -> Codes | None:
    """The cluster of each item or, given `groups`, of each group. None if each is its own."""
    if clusters is None:
        return None
    codes = read_codes("clusters", clusters, count)
    if groups is not None:
        of_items, codes = codes, np.zeros(groups.max() + 1, codes.dtype)
        codes[groups] = of_items
        require(codes[groups] == of_items, "each group must lie within one cluster")
    return None if codes.max() + 1 == len(codes) else codes


def cluster_means(values: PerItem, clusters: Codes | None) -> Float[np.ndarray, " clusters"]:
    """Each cluster's mean, without its NaNs. A cluster with nothing else is left out."""
    is_known = ~np.isnan(values)
    if clusters is None:
        return values[is_known]
    sizes = np.bincount(clusters[is_known])
    return np.bincount(clusters[is_known], values[is_known])[sizes > 0] / sizes[sizes > 0]


def seeded_by(*arrays: np.ndarray) -> np.random.Generator:
    """A generator whose seed is a hash of the data, so that a rerun gives the same bound.

    A bound that shuffles its items holds with a probability that is over the shuffle too. One
    fixed seed would treat every sorted file of a size alike.
    """
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return np.random.default_rng(int.from_bytes(digest.digest()))
