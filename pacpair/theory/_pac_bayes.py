"""Certificates for a linear scorer from its own training set: PAC-Bayes over Gaussian weights."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from pacpair._core.checks import require, require_finite, require_shape
from pacpair._core.labels import ArrayLike, as_ids, read_groups, read_targets
from pacpair.metrics import Codes, Ids, Values, item_misrankings
from pacpair.theory._certificate import Certificate, require_delta
from pacpair.theory._designs import PerItem, StudyDesign, comparison_design, read_labels
from pacpair.theory._inequalities import kl_inverse

Vector = Float[np.ndarray, " features"]
Matrix = Float[np.ndarray, "rows features"]
Margins = Float[np.ndarray, " pairs"]

PAIR_LIMIT = 2**30

_MUS = [2 ** (k / 4) for k in range(24)]
_STEPS = 2**17  # normalised margins are rounded down to a multiple of 1/_STEPS
_BLOCK = 2**20


def certify_linear_ranking(
    weights: Float[ArrayLike, " features"],
    x: Float[ArrayLike, "items features"],
    labels: Values,
    *,
    groups: Ids | None = None,
    delta: float = 0.05,
    continuous: bool = False,
    randomised: bool = False,
) -> Certificate:
    """Bound the misranking rate of the scorer w·x from its training items, however it was fitted.

    The randomised (Gibbs) scorer draws its weights from N(μ·w/‖w‖, I). Its error is at most
    klinv(its training error, (μ²/2 + ln(2√m/delta))/m) for every μ at once, and that of w is at
    most twice this. Scaling or selecting features on these items voids the bound; centring does
    not. It visits every pair, up to 2^30 of them.

    Args:
        randomised: certify the randomised scorer, not w.
        groups, continuous: as in `certify_ranking`.
    """
    direction, x = _read_linear(weights, "x", x)
    scores = x @ direction
    errors, comparable = item_misrankings(scores, labels, groups=groups)
    read = read_labels(labels, len(x), groups, continuous=continuous)
    if (pairs := int(comparable.sum()) // 2) > PAIR_LIMIT:
        raise ValueError(
            f"{pairs:,} comparable pairs are past the limit of {PAIR_LIMIT:,}; "
            "pass a random subset of the items, or hold some out for `certify_ranking`"
        )
    # For each item, the weight in the mean of each of its pairs.
    codes = read_groups(read.groups, len(x))
    if groups is None:
        shares = np.full(len(x), 1 / (pairs if read.has_two_classes else math.comb(len(x), 2)))
    else:
        shares = 1 / (read.design.size * np.maximum(np.bincount(codes, comparable) / 2, 1)[codes])
    margins = _ranking_margins(scores, x, read.grades, codes, shares)
    return _certify(margins, float(errors @ shares / 2), read.design, delta, randomised)


def certify_linear_comparisons(
    weights: Float[ArrayLike, " features"],
    differences: Float[ArrayLike, "comparisons features"],
    targets: Float[ArrayLike, " comparisons"],
    *,
    groups: Ids | None = None,
    fixed_items: bool = False,
    delta: float = 0.05,
    randomised: bool = False,
) -> Certificate:
    """`certify_linear_ranking` for training comparisons that are given one by one.

    Args:
        differences: the first item's features less the second's.
        targets: the probability that the first wins. Ties, at 0.5, are left out. An error is to
            rank against the likelier winner, so 0.6 counts as 1.
        groups, fixed_items: as in `certify_comparisons`.
    """
    direction, differences = _read_linear(weights, "differences", differences)
    targets = np.asarray(read_targets(targets, len(differences))[0])
    is_decided = targets != 0.5
    require(is_decided.any(), "there is no comparable pair: every comparison is a tie")
    if groups is not None:
        groups = as_ids(groups)
        require_shape("groups", groups, len(targets), "comparison")
        groups = groups[is_decided]
    differences = (np.sign(targets - 0.5)[:, None] * differences)[is_decided]
    design, shares = comparison_design(len(differences), groups, fixed_items=fixed_items)
    margins = _normalised(differences @ direction, np.linalg.norm(differences, axis=1))
    error = float(shares @ (1 - np.sign(margins)) / 2)
    return _certify([(margins, shares)], error, design, delta, randomised)


def gibbs_error(mu: float, margins: Margins, shares: Margins) -> float:
    """The mean of Φ(-μ·margin): the chance that weights from the posterior misrank a pair."""
    return float(shares @ ndtr(-mu * margins))


def gibbs_bound(error: float, mu: float, size: float, delta: float) -> float:
    return kl_inverse(error, (mu**2 / 2 + math.log(2 * math.sqrt(size) / delta)) / size)


def _certify(
    blocks: Iterable[tuple[Margins, Margins | float]],
    error: float,
    design: StudyDesign,
    delta: float,
    randomised: bool,
) -> Certificate:
    require_delta(delta)
    # One histogram serves every μ. Rounding a margin down can only raise the bound.
    histogram = np.zeros(2 * _STEPS + 1)
    for margins, shares in blocks:
        np.add.at(histogram, np.floor(margins * _STEPS).astype(np.intp) + _STEPS, shares)
    bins = np.flatnonzero(histogram)
    margins, shares = bins / _STEPS - 1, histogram[bins]
    design = design.given("The features and their scaling were fixed without looking at this data.")

    def certificate(mu: float) -> Certificate:
        gibbs = gibbs_error(mu, margins, shares)
        bound = partial(gibbs_bound, gibbs, mu, design.size)
        if not randomised:
            return design.certify_untied(error, lambda delta: 2 * bound(delta), delta)
        scorer = f"The weights are drawn from N({mu:.4g}·w/‖w‖, I) for each pair."
        return design.given(scorer).certify_untied(gibbs, bound, delta)._replace(mu=mu)

    return min(map(certificate, _MUS), key=lambda each: each.bound)


def _ranking_margins(
    scores: PerItem, x: Matrix, labels: Codes, groups: Codes, shares: PerItem
) -> Iterator[tuple[Margins, float]]:
    """The normalised margins of the comparable pairs, in blocks of pairs that weigh the same."""
    order = np.lexsort((labels, groups))
    for group in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        lower_counts = np.searchsorted(labels[group], labels[group])
        rows, share = max(_BLOCK // len(group), 1), float(shares[group[0]])
        for start in range(0, len(group), rows):
            winners = group[start : start + rows]
            losers = group[: lower_counts[start : start + rows][-1]]
            gaps = scores[winners, None] - scores[losers]
            margins = _normalised(gaps, cdist(x[winners], x[losers]))
            yield margins[labels[winners, None] > labels[losers]], share


def _normalised(gaps: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The cosine between w and a pair's difference; 0 for equal features."""
    return np.divide(gaps, distances, out=np.zeros_like(gaps), where=distances > 0).clip(-1, 1)


def _read_linear(weights: ArrayLike, name: str, rows: ArrayLike) -> tuple[Vector, Matrix]:
    """w/‖w‖ and the rows that it scores, in 64 bits."""
    weights, rows = np.asarray(weights, np.float64), np.asarray(rows, np.float64)
    if rows.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, features); got {rows.shape}")
    require_shape("weights", weights, rows.shape[1], "feature")
    require_finite("weights", weights)
    require_finite(name, rows)
    require(weights.any(), "weights are all zero, so they rank nothing")
    # The bound ignores both scales, and removing them keeps squares from overflowing.
    direction = weights / abs(weights).max()
    rows = np.ldexp(rows, -np.frexp(abs(rows).max(initial=0))[1])
    return np.divide(direction, np.linalg.norm(direction)), rows
