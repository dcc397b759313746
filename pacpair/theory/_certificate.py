"""What the certificates return, and how their bounds are printed."""

import math
from typing import NamedTuple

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
        claim = f"error ≤ {round_up(self.bound):g} {_evidence(self)}"
        if self.lower is not None:
            claim = f"{round_down(self.lower):g} ≤ {claim}"
        if self.is_asymptotic:
            claim = f"asymptotically, not as a guarantee: {claim}"
        if self.is_vacuous and not self.lower:
            claim = f"vacuous: {claim}"
        return claim


class MeanCertificate(Certificate):
    """A `Certificate` whose `lower` and `bound` enclose a mean, which need not be an error."""

    __slots__ = ()

    @property
    def is_vacuous(self) -> bool:
        """Whether it allows every mean from 0 to 1."""
        return not self.lower and self.bound >= 1

    def __str__(self) -> str:
        claim = f"{round_down(self.lower or 0):g} ≤ mean ≤ {round_up(self.bound):g}"
        return f"{'vacuous: ' if self.is_vacuous else ''}{claim} {_evidence(self)}"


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
        claim = f"{round_down(self.lower):g} ≤ {self._QUANTITY} ≤ {round_up(self.upper):g}"
        return f"{verdict}: {claim} {_evidence(self)}"


class MeanDifference(Difference):
    """A `Difference` on B's mean less A's, where the higher mean is the better."""

    __slots__ = ()
    _QUANTITY = "B's mean less A's"


def difference_of(halved: Certificate) -> Difference:
    """From a two-sided certificate for (1 + the difference)/2."""
    assert halved.lower is not None
    estimate, lower, upper = (2 * end - 1 for end in (halved.estimate, halved.lower, halved.bound))
    return Difference(
        estimate, lower, upper, halved.delta, halved.effective_size, halved.assumption
    )


def _evidence(result: Certificate | Difference) -> str:
    """What every printed claim ends with."""
    return (
        f"with probability {confidence(result.delta)} (estimate {result.estimate:.4g}, "
        f"effective size {result.effective_size:,.0f}). {result.assumption}"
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
