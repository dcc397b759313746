"""The protocol of Figure 3 in Numba: the peer in `benchmarks.figure3`.

It does the same work as pacpair, in float32 with fast-math, and shares no code with it.
"""

import numba
import numpy as np

F = np.float32
PAIRS, EPOCHS, STEPS, TEST_ITEMS, ASCENT_STEPS = 1000, 30, 300, 500, 6
STEP_SIZE, RADIUS, ONE = F(0.1), F(0.05), F(1)

compiled = numba.njit(fastmath=True, error_model="numpy")


@compiled
def true_scores(x: np.ndarray) -> np.ndarray:
    return F(1.5) * x[0] - x[1]


@compiled
def ascend(w0: F, w1: F, d0: np.ndarray, d1: np.ndarray) -> tuple[F, F]:
    """w + v, after projected ascent on the mean logistic loss of winner-first differences."""
    v0, v1 = F(0), F(0)
    for _ in range(ASCENT_STEPS):
        g0, g1, u0, u1 = F(0), F(0), w0 + v0, w1 + v1
        for p in range(len(d0)):
            slope = ONE / (ONE + np.exp(u0 * d0[p] + u1 * d1[p]))
            g0 -= slope * d0[p]
            g1 -= slope * d1[p]
        v0 += STEP_SIZE * g0 / F(len(d0))
        v1 += STEP_SIZE * g1 / F(len(d0))
        shrink = min(ONE, RADIUS / max(np.sqrt(v0 * v0 + v1 * v1), F(1e-30)))
        v0, v1 = v0 * shrink, v1 * shrink
    return w0 + v0, w1 + v1


@compiled
def error(w0: F, w1: F, d0: np.ndarray, d1: np.ndarray, threshold: F) -> float:
    wrong = 0
    for p in range(len(d0)):
        wrong += w0 * d0[p] + w1 * d1[p] <= threshold
    return wrong / len(d0)


@compiled
def train(rng: np.random.Generator, n: int, noisy: bool, adversarial: bool) -> tuple[F, F]:
    x = rng.standard_normal((2, n), F)
    scores = true_scores(x) + F(noisy) * rng.standard_normal(n, F)
    d0, d1, cdf = np.empty(PAIRS, F), np.empty(PAIRS, F), np.empty(PAIRS, F)
    for p in range(PAIRS):
        i = int(rng.random() * n)
        j = (i + 1 + int(rng.random() * (n - 1))) % n
        sign = ONE if scores[i] > scores[j] else -ONE
        d0[p], d1[p] = sign * (x[0, i] - x[0, j]), sign * (x[1, i] - x[1, j])
    w0, w1 = F(0), F(0)
    for _ in range(EPOCHS):
        u0, u1 = ascend(w0, w1, d0, d1) if adversarial else (w0, w1)
        v0, v1, total = u0 - w0, u1 - w1, F(0)
        for p in range(PAIRS):  # at nu = 1, exp(-loss) is the sigmoid of the margin
            total += ONE / (ONE + np.exp(-(u0 * d0[p] + u1 * d1[p])))
            cdf[p] = total
        for p in np.searchsorted(cdf[:-1], rng.random(STEPS, F) * total, side="right"):
            step = STEP_SIZE / (ONE + np.exp((w0 + v0) * d0[p] + (w1 + v1) * d1[p]))
            w0, w1 = w0 + step * d0[p], w1 + step * d1[p]
    return w0, w1


@compiled
def trial(rng: np.random.Generator, n: int, noisy: bool, adversarial: bool) -> tuple[float, ...]:
    w0, w1 = train(rng, n, noisy, adversarial)
    x = rng.standard_normal((2, TEST_ITEMS), F)
    scores, count = true_scores(x), TEST_ITEMS * (TEST_ITEMS - 1) // 2
    d0, d1 = np.empty(count, F), np.empty(count, F)
    for i in range(TEST_ITEMS):
        row = i * (i - 1) // 2
        for j in range(i):
            sign = ONE if scores[i] > scores[j] else -ONE
            d0[row + j], d1[row + j] = sign * (x[0, i] - x[0, j]), sign * (x[1, i] - x[1, j])
    standard = error(w0, w1, d0, d1, F(0))
    if not adversarial:
        return standard, np.nan, np.nan
    u0, u1 = ascend(w0, w1, d0, d1)
    worst_drop = RADIUS * np.sqrt(w0 * w0 + w1 * w1)
    return standard, error(u0, u1, d0, d1, F(0)), error(w0, w1, d0, d1, worst_drop)


@numba.njit(nogil=True)
def trials(
    rng: np.random.Generator, sizes: np.ndarray, noisy: np.ndarray, adversarial: np.ndarray
) -> np.ndarray:
    """The standard, weight-attack and input-attack errors of each trial."""
    errors = np.empty((len(sizes), 3))
    for t in range(len(sizes)):
        errors[t] = trial(rng, sizes[t], noisy[t], adversarial[t])
    return errors
