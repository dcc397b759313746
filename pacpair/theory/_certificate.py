"""The result that every certificate returns, and the inequality behind most of them."""

import math
from typing import Any, NamedTuple

from scipy.special import rel_entr

from pacpair._core.checks import require


class Certificate(NamedTuple):
    """With probability at least 1 - `delta` over the data, the true error is at most `bound`.

    Attributes:
        estimate: the same error, measured on the data.
        effective_size: how many independent observations the data is worth.
        assumption: what must be true of the data, and what the error is, in words.
        is_asymptotic: True for a large-sample approximation, which guarantees nothing.
        mu: for a randomised linear scorer, whose weights are drawn from N(mu·w/‖w‖, I).
        lower: for a two-sided certificate, the least that the error can be, in the same event.
    """

    estimate: float
    bound: float
    delta: float
    effective_size: float
    assumption: str
    is_asymptotic: bool = False
    mu: float | None = None
    lower: float | None = None

    @property
    def is_vacuous(self) -> bool:
        """Whether the bound is 1, which any model meets. Guessing has error 1/2."""
        return self.bound >= 1

    def __str__(self) -> str:
        claim = f"error ≤ {round_up(self.bound):g} with probability {confidence(self.delta)}"
        if self.lower is not None:
            claim = f"{round_down(self.lower):g} ≤ {claim}"
        if self.is_asymptotic:
            claim = f"asymptotically, not as a guarantee: {claim}"
        if self.is_vacuous and not self.lower:
            claim = f"vacuous: {claim}"
        return (
            f"{claim} (estimate {self.estimate:.4g}, effective size {self.effective_size:,.0f}). "
            f"{self.assumption}"
        )


def confidence(delta: float) -> str:
    """1 - delta as text. For a tiny delta, six figures would round it up to certainty.

    >>> confidence(0.05), confidence(1e-9)
    ('0.95', '1 - 1e-09')
    """
    return f"{1 - delta:g}" if delta >= 1e-4 else f"1 - {delta:g}"


def round_up(bound: float) -> float:
    """To four decimals, so that printing never tightens a bound."""
    return math.ceil(bound * 1e4) / 1e4 if math.isfinite(bound) else bound


def round_down(bound: float) -> float:
    return 0.0 - round_up(-bound)  # a plain minus would print 0 as -0


def require_delta(delta: float) -> None:
    require(0 < delta < 1, "delta is a probability of failure, so it must lie in (0, 1)", delta)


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
    from scipy.optimize import minimize_scalar  # slow to import

    def bound_at(log_tilt: float) -> float:
        tilt = math.exp(log_tilt) * size / draws  # -ln(1 - x)
        gain = (math.log(delta) - tilt * draws * mean) / size
        return math.expm1(gain) / math.expm1(math.expm1(-tilt) * draws / size)

    joint: Any = minimize_scalar(bound_at, bounds=(-12, 4 + max(math.log(draws / size), 0)))
    union = chernoff_bound(chernoff_bound(mean, draws, delta / 2), size, delta / 2)
    return min(float(joint.fun), union)
