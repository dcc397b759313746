"""Classical upper bounds on an expectation: Chernoff's, Clopper and Pearson's, and Bernstein's."""

import math
from typing import cast

import numpy as np
from jaxtyping import Float
from scipy.special import betainccinv, rel_entr

_COIN_SEED = 0x5EED_C014


def kl_inverse(mean: float, divergence: float) -> float:
    """The largest x with mean·ln(mean/x) + (1 - mean)·ln((1 - mean)/(1 - x)) ≤ divergence.

    >>> round(kl_inverse(0.0, math.log(20) / 100), 6)
    0.029513
    """
    low = mean = min(mean, 1.0)
    high = 1.0
    # Unlike a general root finder, bisection can promise to end above the root.
    while low < (middle := (low + high) / 2) < high:
        if rel_entr(mean, middle) + rel_entr(1 - mean, 1 - middle) <= divergence:
            low = middle
        else:
            high = middle
    return high


def chernoff_bound(mean: float, size: float, delta: float) -> float:
    """An upper bound on the expectation of a mean of `size` independent terms in [0, 1]."""
    return kl_inverse(mean, -math.log(delta) / size)


def sampled_bound(mean: float, draws: int, size: float, delta: float) -> float:
    """The same, where `mean` is that of `draws` terms drawn with replacement from the data's.

    For a sample sum S, the data's mean U and any x in (0, 1], E[(1 - x)^S] ≤ E[exp(-x·draws·U)],
    and Chernoff's bound for U continues from there. Near a mean of 1, a union of two bounds is
    tighter. Both only put a threshold on S, so the smaller is valid.
    """
    from scipy.optimize import OptimizeResult, minimize_scalar  # slow to import

    def bound_at(log_tilt: float) -> float:
        tilt = math.exp(log_tilt) * size / draws  # -ln(1 - x)
        gain = (math.log(delta) - tilt * draws * mean) / size
        return math.expm1(gain) / math.expm1(math.expm1(-tilt) * draws / size)

    log_tilts = (-12, 4 + max(math.log(draws / size), 0))
    joint = cast(OptimizeResult, minimize_scalar(bound_at, bounds=log_tilts))
    union = chernoff_bound(chernoff_bound(mean, draws, delta / 2), size, delta / 2)
    return min(float(joint.fun), union)


def clopper_pearson(wrong: float, count: int, delta: float) -> float:
    """The θ at which P(Binomial(count, θ) ≤ wrong) = delta.

    >>> round(clopper_pearson(0, 100, 0.05), 6)
    0.029513
    """
    return float(betainccinv(wrong + 1, count - wrong, delta)) if wrong < count else 1.0


def binomial_bound(losses: Float[np.ndarray, " comparisons"], delta: float) -> float:
    """Clopper and Pearson's bound, after a coin has made each loss 1 with that probability.

    The count of ones is never taken below the sum of the losses. The coins are fixed, so in a file
    that is sorted by loss they could fall short every time, and the sum does not depend on order.
    """
    heads = np.count_nonzero(np.random.default_rng(_COIN_SEED).random(len(losses)) < losses)
    return clopper_pearson(max(float(heads), float(losses.sum())), len(losses), delta)


def bernstein_bound(item_means: Float[np.ndarray, " items"], delta: float) -> float:
    """An upper bound on the expectation of a U-statistic in [0, 1], from its mean for each item."""
    n = len(item_means)
    x, x2 = math.log(4 / delta), math.log(4 * math.sqrt(10) / delta)
    spread = item_means.std(ddof=1) + math.sqrt(2 * x / (n - 1)) + math.sqrt(n * x2 / 1.8) / (n - 1)
    linear = 2 * spread * math.sqrt(2 * x / n) + 2 * x / (3 * n)
    degenerate = x2 * math.sqrt(1.25 / (n // 2 * (n - n // 2)))
    return float(item_means.mean() + linear + degenerate)
