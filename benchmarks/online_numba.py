"""The buffered online update in Numba: the peer in `benchmarks.online`.

It does the same work as pacpair, in float32 with fast-math, and shares no code with it.
"""

import numba
import numpy as np

F = np.float32


@numba.njit(fastmath=True, error_model="numpy")
def learn(
    rng: np.random.Generator, x: np.ndarray, y: np.ndarray, slots: int, scale: float, skip: bool
) -> np.ndarray:
    """The weighted average of one pass: RS-x, logistic loss, steps of scale/√k.

    RS-x tosses a coin for each slot. With `skip` it draws the gap to the next slot taken instead,
    which like pacpair costs one random number for most items.
    """
    width = x.shape[1]
    kept, labels = np.zeros((slots, width), F), np.zeros(slots, F)
    w, mean, gradient = np.zeros(width, F), np.zeros(width, F), np.zeros(width, F)
    partners, slopes, updates = np.zeros(slots, np.uint32), np.zeros(slots, F), 0
    for row in range(len(x)):
        item, filled, count = x[row], min(row, slots), 0
        for j in range(filled):  # list the comparable slots, without a branch
            partners[count] = j
            count += labels[j] != y[row]
        for p in range(count):
            margin = F(0)
            for f in range(width):
                margin += w[f] * (item[f] - kept[partners[p], f])
            slopes[p] = margin
        for p in range(count):
            sign = F(1) if y[row] > labels[partners[p]] else F(-1)
            slopes[p] = -sign / (F(1) + np.exp(sign * slopes[p]))
        gradient[:] = 0
        for p in range(count):
            slope, partner = slopes[p], kept[partners[p]]
            for f in range(width):
                gradient[f] += slope * (item[f] - partner[f])
        if count:
            updates += 1
            share, step = F(2 / (updates + 1)), F(scale / np.sqrt(updates) / filled)
            for f in range(width):
                mean[f] += share * (w[f] - mean[f])
                w[f] -= step * gradient[f]

        if row < slots:
            kept[row], labels[row] = item, y[row]
        elif row == slots:
            drawn = rng.integers(0, slots + 1, slots)
            kept, labels = x[drawn], y[drawn]
        elif skip:
            j = rng.geometric(1 / (row + 1)) - 1
            while j < slots:
                kept[j], labels[j] = item, y[row]
                j += rng.geometric(1 / (row + 1))
        else:
            for j in range(slots):
                if rng.random() * (row + 1) < 1:
                    kept[j], labels[j] = item, y[row]
    return mean
