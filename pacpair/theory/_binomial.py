"""The exact bound for independent comparisons, each of which is right or wrong."""

import numpy as np
from jaxtyping import Float
from scipy.special import betainccinv

_SEED = 0x5EED_C014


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
    heads = np.count_nonzero(np.random.default_rng(_SEED).random(len(losses)) < losses)
    return clopper_pearson(max(float(heads), float(losses.sum())), len(losses), delta)
