"""Plain NumPy and brute-force versions of what the tests check."""

import itertools
from collections import Counter

import numpy as np
from scipy import stats


def logistic(margin, target=1.0):
    return target * np.logaddexp(0, -margin) + (1 - target) * np.logaddexp(0, margin)


def slope(margin, target):
    return 1 / (1 + np.exp(-margin)) - target


def gibbs(losses, nu, prior=1.0):
    mass = prior * np.exp(-(losses - losses.min()) / nu)
    return mass / mass.sum()


def clip_norm(v, radius):
    norm = np.linalg.norm(v, axis=-1, keepdims=True)
    return v * np.minimum(1, radius / np.maximum(norm, 1e-300))


def ascend(gradient, like, radius, steps=6, step_size=0.1):
    v = np.zeros_like(like)
    for _ in range(steps):
        v = clip_norm(v + step_size * gradient(v), radius)
    return v


def brute_force(count, target, *, arity=2, weights=None, stratum=lambda *items: 0):
    """{(i, j, target): prior} over the tuples whose `target` is not None; strata weigh the same."""
    weights = np.ones(count) if weights is None else np.asarray(weights, float)
    mass = {
        (*items, float(target(*items))): weights[list(items)].prod()
        for items in itertools.permutations(range(count), arity)
        if target(*items) is not None and weights[list(items)].all()
    }
    totals = Counter()
    for pair, weight in mass.items():
        totals[stratum(*pair[:-1])] += weight
    return {p: weight / totals[stratum(*p[:-1])] / len(totals) for p, weight in mass.items()}


def rows(indices):
    """An `Example` of indices as tuples (i, j, target)."""
    columns = (np.ravel(column).tolist() for column in (*indices.items, indices.target))
    return list(zip(*columns, strict=True))


def law(table, q=None):
    """{(i, j, target): probability} of a `Listed`, with repeated pairs added up."""
    total = Counter()
    for row, mass in zip(
        rows(table.indices), np.asarray(table.prior if q is None else q), strict=True
    ):
        if mass > 0:
            total[row] += float(mass)
    return dict(total)


def fit_p_value(draws, expected):
    """The chi-square test of `draws` against {outcome: probability}; 0 for an impossible draw."""
    counts = Counter(draws)
    if not counts.keys() <= expected.keys():
        return 0.0
    probabilities = np.array(list(expected.values()), float)
    observed = [counts[outcome] for outcome in expected]
    return stats.chisquare(observed, probabilities / probabilities.sum() * len(draws)).pvalue
