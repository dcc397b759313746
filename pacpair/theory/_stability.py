"""The paper's theory as formulas: uniform stability, the bounds and rates from it, and Table 1."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from pacpair._core.checks import require, require_count, require_non_negative, require_positive
from pacpair.theory._certificate import require_delta


@dataclass(frozen=True)
class Stability:
    """How much any loss can change when one item is replaced and the draws stay the same.

    For an item in N of the drawn pairs that is β = scale·(offset + N). The loss must be convex,
    or convex-concave, and each step must be a plain projected gradient step on one pair.

    Args:
        steps: T.
        step_size: η, which is constant.
        lipschitz: L, the largest norm of the gradient in w, and of that in v.
        smoothness: α, the gradient's Lipschitz constant; infinite for the non-smooth cases.
        minimax: SGDA (Lemma 3), not SGD (Lemma 2).
        as_printed: the paper's constants, not pacpair's sharper ones.

    >>> Stability(steps=4, step_size=0.125, lipschitz=2, smoothness=1).realised([3, 2, 2, 1])
    3.0
    """

    _: KW_ONLY
    steps: int
    step_size: float
    lipschitz: float
    smoothness: float = math.inf
    minimax: bool = False
    as_printed: bool = False

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_non_negative("step_size", self.step_size)
        require_non_negative("lipschitz", self.lipschitz)
        require(self.smoothness >= 0, "smoothness must not be negative", self.smoothness)
        if self.is_smooth and not self.minimax and self.step_size * self.smoothness > 2:
            raise ValueError(
                "smooth SGD needs step_size ≤ 2/smoothness; leave smoothness out for the "
                "non-smooth case"
            )

    @property
    def is_smooth(self) -> bool:
        """Whether `smoothness` is finite."""
        return math.isfinite(self.smoothness)

    @property
    def scale(self) -> float:
        """What each visit to an item adds to its β: 2L²η for SGD."""
        if not self.minimax:
            factor = 2 * math.sqrt(math.e) if self.as_printed and not self.is_smooth else 2
        elif self.is_smooth:
            factor = 4 * self._growth * (math.sqrt(math.e) if self.as_printed else 1)
        else:
            factor = math.sqrt(8 * math.e) if self.as_printed else 4
        return factor * self.lipschitz**2 * self.step_size

    @property
    def offset(self) -> float:
        """The visits that every item is charged for anyway: √T without smoothness."""
        if not self.is_smooth:
            return math.sqrt(self.steps)
        return 1.0 if self.minimax and self.as_printed else 0.0

    @property
    def _growth(self) -> float:
        """exp(α²η²T/2): how far smooth SGDA's steps can stretch a difference between two runs."""
        with np.errstate(over="ignore"):
            return float(np.exp((self.smoothness * self.step_size) ** 2 * self.steps / 2))

    def per_item(self, item_counts: Int[ArrayLike, "*items"]) -> Float[np.ndarray, "*items"]:
        """β_k for each item k, from `run.item_counts`."""
        counts = np.asarray(item_counts, np.float64)
        require_non_negative("item_counts", counts)
        moves = self.offset + counts
        return np.where(moves > 0, self.scale, 0) * moves  # the scale may be infinite

    def realised(self, item_counts: Int[ArrayLike, " items"]) -> float:
        """β_φ, the uniform stability of one run's draws (Definition 1)."""
        return float(self.per_item(item_counts).max())

    def tail_constants(self, n: int, *, as_stated: bool = False) -> tuple[float, float]:
        """Definition 2's (c1, c2) for uniform draws from all pairs of n items.

        For delta ≤ 1/n, β_φ ≤ c1 + c2·ln(1/delta) with probability at least 1 - delta.

        Args:
            as_stated: the constants in the statements of Lemmas 2 and 3. It implies `as_printed`,
                and gives Lemma 2's c2 the factor 1 + 2√(T/n), where its proof has 1 + √(2T/n).
        """
        _require_three_items(n)
        case = replace(self, as_printed=True) if as_stated else self
        visits = 2 * self.steps / n
        spread = math.sqrt(2 * visits if as_stated and not self.minimax else visits)
        return case.scale * (case.offset + visits), 2 * case.scale * (1 + spread)


class RunConstants(NamedTuple):
    """What a bound needs of a run: its n items, its loss's range M, and its stability."""

    n: int
    loss_range: float
    stability: Stability


def single_run_bound(
    constants: RunConstants, betas: Float[np.ndarray, " items"], log_ratio: float, delta: float
) -> float:
    """One run's gap, from each item's β and the run's ln(Q/P)."""
    n, loss_range, stability = constants
    # A typical uniform run decides between the two forms, so the data has no say.
    typical = _capped_moments(stability, n, math.sqrt(2 * stability.steps))
    form = min(tree_bound, mcdiarmid_bound, key=lambda f: f(*typical, 0, n, loss_range, delta))
    return form(float(betas.mean()), math.sqrt(np.mean(betas**2)), log_ratio, n, loss_range, delta)


def averaged_bound(constants: RunConstants, kl: float, delta: float) -> float:
    """The least over u of `tree_bound` at caps that fail with probability e^-u, plus that event.

    Nothing here depends on the data, so the search is free.
    """
    n, loss_range, stability = constants

    def bound(u: float) -> float:
        escape = min((kl + math.log(2)) / u, 1) if kl > 0 else math.exp(-u)
        return tree_bound(*caps(stability, n, u), kl, n, loss_range, delta) + loss_range * escape

    return min(map(bound, (2 ** (k / 8) for k in range(8 * 40))))


def caps(stability: Stability, n: int, u: float) -> tuple[float, float]:
    """Bounds on b1 and b2 that uniform draws exceed with probability at most e^-u (Bousquet)."""
    steps = stability.steps
    return _capped_moments(stability, n, math.sqrt(8 * steps) + (8 * u * steps / n) ** 0.5 + 2 * u)


def _capped_moments(stability: Stability, n: int, deviation: float) -> tuple[float, float]:
    """b1, and a bound on b2, if the item counts are within `deviation` of their mean in norm."""
    visits = 2 * stability.steps / n
    b1, b2 = stability.per_item(np.array([visits, math.hypot(visits, deviation / math.sqrt(n))]))
    return float(b1), float(b2)


def tree_bound(b1: float, b2: float, k: float, n: int, loss_range: float, delta: float) -> float:
    """4·b1 + M·√(c/1.8m) + ⌈log₂ m⌉·b2·√(1.25n/m)·c, with c = k + ln(2√10/delta), m = ⌊n/2⌋.

    b1 is the mean of the items' β, b2 its root mean square, and k the divergence.
    """
    m = n // 2
    c = max(k + math.log(2 * math.sqrt(10) / delta), 0)
    depth = (m - 1).bit_length()
    return 4 * b1 + loss_range * math.sqrt(c / (1.8 * m)) + depth * b2 * math.sqrt(1.25 * n / m) * c


def mcdiarmid_bound(
    b1: float, b2: float, k: float, n: int, loss_range: float, delta: float
) -> float:
    """2·b1 + (b2 + M/n)·√(n·c/0.45), with c = k + ln(√10/delta).

    It beats `tree_bound` for a few hundred items or fewer.
    """
    c = max(k + math.log(math.sqrt(10) / delta), 0)
    return 2 * b1 + (b2 + loss_range / n) * math.sqrt(n * c / 0.45)


def lemma_rate(
    c1: float, c2: float, n: int, *, loss_range: float, kl: float = 0.0, delta: float = 0.05
) -> float:
    """Lemma 1's (KL + ln(1/delta))·max(c1·ln n + c2·ln²n, M/√n). Not a bound: it hides a factor."""
    _require_three_items(n)
    return _rate(c1 * math.log(n) + c2 * math.log(n) ** 2, n, loss_range, kl, delta)


def theorem_rate(
    stability: Stability, n: int, *, loss_range: float, kl: float = 0.0, delta: float = 0.05
) -> float:
    """Theorem 1's rate, or Theorem 2's for SGDA. Not a bound: it hides a factor.

    It is (KL + ln(1/delta))·max(L²η·F·ln²n, M/√n), where F depends on T/n and the case.
    """
    _require_three_items(n)
    passes = stability.steps / n
    if stability.is_smooth:
        factor = passes + 1 + math.sqrt(passes)
        if stability.minimax:
            factor *= stability._growth * stability._growth
    else:
        factor = math.sqrt(stability.steps) + passes + (0 if stability.minimax else passes**0.5)
    term = stability.lipschitz**2 * stability.step_size * factor * math.log(n) ** 2
    return _rate(term, n, loss_range, kl, delta)


def _rate(stability_term: float, n: int, loss_range: float, kl: float, delta: float) -> float:
    require_delta(delta)
    require_non_negative("kl", kl)
    require_non_negative("loss_range", loss_range)
    return (kl - math.log(delta)) * max(stability_term, loss_range / math.sqrt(n))


def _require_three_items(n: int) -> None:
    require(n >= 3, "n must be at least 3", n)


def schedule(n: int, *, smooth: bool, epochs: int = 1, scale: float = 1.0) -> dict[str, Any]:
    """Table 1's schedule for n items, as arguments of `train`.

    T = n and η = scale/√T for a smooth loss; otherwise T = n² and η = scale/T^(3/4). T is rounded
    up to a multiple of `epochs`.

    >>> schedule(10_000, smooth=True, epochs=10)
    {'epochs': 10, 'steps': 1000, 'step_size': 0.01}
    """
    require_count("n", n)
    require_count("epochs", epochs)
    require_positive("scale", scale)
    total = int(n) if smooth else int(n) ** 2
    steps = (total + epochs - 1) // epochs
    step_size = scale / (epochs * steps) ** (0.5 if smooth else 0.75)
    return {"epochs": epochs, "steps": steps, "step_size": step_size}
