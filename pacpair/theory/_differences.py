"""Whether one model is better than another, from their scores on the same held-out items."""

from typing import Any, NamedTuple

from pacpair._core.checks import require
from pacpair.theory._certificate import Certificate, confidence, round_down, round_up
from pacpair.theory._designs import Values
from pacpair.theory._rankings import certify_misranking, certify_ndcg_loss


class Difference(NamedTuple):
    """With probability at least 1 - `delta`, A's error less B's lies in [`lower`, `upper`].

    From `compare_means` it is B's mean less A's, which has the same sign.

    Attributes:
        estimate: the same difference, measured on the data. Below 0, A did better.
        effective_size, assumption: as for a `Certificate`.
    """

    estimate: float
    lower: float
    upper: float
    delta: float
    effective_size: float
    assumption: str

    _QUANTITY = "A's error less B's"

    @property
    def better(self) -> str | None:
        """The better model, "A" or "B". None does not mean that they are equally good."""
        return "A" if self.upper < 0 else "B" if self.lower > 0 else None

    def __str__(self) -> str:
        verdict = f"{self.better} is better" if self.better else "neither is shown to be better"
        return (
            f"{verdict}: {round_down(self.lower):g} ≤ {self._QUANTITY} ≤ "
            f"{round_up(self.upper):g} with probability {confidence(self.delta)} (estimate "
            f"{self.estimate:.4g}, effective size {self.effective_size:,.0f}). {self.assumption}"
        )


def compare_rankings(
    scores_a: Values,
    scores_b: Values,
    labels: Values,
    *,
    groups: Any = None,
    clusters: Any = None,
    delta: float = 0.05,
) -> Difference:
    """Bound A's misranking rate less B's, from both sides.

    It bets on (1 + A's loss - B's)/2 for each pair or group, so what the two models get wrong
    together adds no noise. The designs are those of `certify_ranking`.

    >>> import numpy as np
    >>> labels, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> compare_rankings(labels + noise, labels + noise / 2, labels).better
    'B'
    """
    require(scores_b is not None, "scores_b must hold one value per item; got None")
    halved = certify_misranking(scores_a, scores_b, labels, groups, clusters, delta, two_sided=True)
    return difference_of(halved)


def compare_ndcg(
    scores_a: Values,
    scores_b: Values,
    labels: Values,
    *,
    groups: Any,
    clusters: Any = None,
    k: int | None = None,
    delta: float = 0.05,
) -> Difference:
    """`compare_rankings` for the error of `certify_ndcg`, so it bounds B's NDCG@k less A's."""
    require(scores_b is not None, "scores_b must hold one value per item; got None")
    return difference_of(
        certify_ndcg_loss(scores_a, scores_b, labels, groups, clusters, k, delta, two_sided=True)
    )


def difference_of(halved: Certificate) -> Difference:
    """From a two-sided certificate for (1 + the difference)/2."""
    assert halved.lower is not None
    estimate, lower, upper = (2 * end - 1 for end in (halved.estimate, halved.lower, halved.bound))
    return Difference(
        estimate, lower, upper, halved.delta, halved.effective_size, halved.assumption
    )
