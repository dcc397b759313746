"""What values show of whether rows are independent: blocks, equal sizes, likeness and copies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse, special

from pacpair._apps.tables._split import count_repeats, hashed, value_keys
from pacpair._apps.tables._table import Indices, Numbers, Table

Measures = Float[np.ndarray, "rows measures"]

_LEVEL = 0.002  # the chance that independent rows pass for alike, or for dealt out
_MATERIAL = 1.25  # a design effect; the bounds have more than this to spare
_DEGREE = 5  # of the trend that tells a quantity from a code
_SINGLE = 0.2  # with a smaller share of single rows, there are just few that could occur
_FEWEST_COPIED = 3  # distinct rows; one or two common ones are rather a default value


class Likeness(NamedTuple):
    """For each measure, how the rows that share a code resemble each other.

    Attributes:
        correlation: that of two such rows.
        effect: by how many times it multiplies the variance of a mean.
        is_clear: whether chance does not explain it, and it would widen an interval.
    """

    correlation: Float[np.ndarray, " measures"]
    effect: Float[np.ndarray, " measures"]
    is_clear: Bool[np.ndarray, " measures"]


def likeness(codes: Indices, measures: Measures, *, are_numbers: bool) -> Likeness:
    """From the design effect D = Σ_k (Σ_{i in k} z_i)² / Σ_i z_i², of centred measures z.

    For independent rows, D is about χ²(ν)/ν, with ν set to give its variance (Satterthwaite).

    Args:
        are_numbers: the codes ascend with a column of numbers. What follows those smoothly, as an
            error may follow age, is then the effect of a quantity, and no likeness.
    """
    codes = np.unique(codes, return_inverse=True)[1]
    sizes, z = np.bincount(codes), measures - measures.mean(axis=0)
    members: Any = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))

    def products(z: Measures) -> Float[np.ndarray, " measures"]:
        """Σ z_i·z_j, over the ordered pairs of rows that share a code."""
        return np.sum((members @ z) ** 2, axis=0) - np.sum(z**2, axis=0)

    whole = products(z)
    if are_numbers:
        degree = min(_DEGREE, len(sizes) // 4)
        trends = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(sizes)), degree)
        fitted = np.linalg.solve((trends.T * sizes) @ trends, trends.T @ (members @ z))
        z = z - (trends @ fitted)[codes]
    shared, squares, tiny = products(z), members @ z**2, np.finfo(float).eps
    total = squares.sum(axis=0) + tiny
    freedom = total**2 / np.maximum(np.sum(squares**2, axis=0) - np.sum(z**4, axis=0), tiny)
    effect = 1 + shared / total
    is_rare = special.chdtrc(freedom, freedom * effect.clip(0)) < _LEVEL / measures.shape[1]
    is_clear = is_rare & (effect > _MATERIAL) & (2 * shared > whole)
    return Likeness(shared / ((sizes - 1) @ squares + tiny), effect, is_clear)


def are_in_blocks(codes: Indices) -> bool:
    """Whether the rows of nearly every code stand together."""
    return bool(np.count_nonzero(np.diff(codes)) < 1.1 * (codes.max() + 1))


def are_dealt_out(codes: Indices) -> bool:
    """Whether the codes' rows stand together, or their numbers are more equal than by chance."""
    sizes = np.bincount(codes)
    if sizes.mean() < 2:
        return False
    dispersion = np.sum((sizes - sizes.mean()) ** 2) / (sizes.mean() - 1)
    return are_in_blocks(codes) or bool(special.chdtr(len(sizes) - 1, dispersion) < _LEVEL)


def name_classes(codes: Indices, classes: Indices) -> bool:
    """Whether the codes are the classes by another name: most classes lie mostly within one."""
    cells = pd.factorize(codes * (classes.max() + 1) + classes)[0]
    return bool(np.mean(2 * np.bincount(cells)[cells] > np.bincount(classes)[classes]) > 0.5)


def find_copies(table: Table, columns: Sequence[str], y: Numbers) -> Indices | None:
    """A code that equal rows share, if more are equal in all `columns` than chance explains."""
    keys = value_keys(table, columns)
    if not (repeats := count_repeats(keys)):
        return None
    sizes = np.unique(keys, return_counts=True)[1]
    # Copies keep their label, while rows that are equal by chance often differ in it.
    unlike = 1 - np.sum((np.unique(y, return_counts=True)[1] / len(y)) ** 2)
    relabelled = repeats - count_repeats(keys + hashed(y))
    if np.sum(sizes > 1) < _FEWEST_COPIED or relabelled > 0.1 * unlike * repeats:
        return None
    if np.ptp(sizes) == 0:  # as in a file that was pasted twice
        return pd.factorize(keys)[0] if len(sizes) > 2 * sizes[0] else None
    if np.sum(sizes == 1) < _SINGLE * len(y):
        return None
    # Shifting each column by its own amount shows how often rows are equal by chance.
    shifts = np.random.default_rng(0).integers(len(y), size=len(columns))
    apart = [np.roll(value_keys(table, [c]), k) for c, k in zip(columns, shifts, strict=True)]
    by_chance = 0 if table.sparse is not None else count_repeats(np.sum(apart, axis=0))
    are_too_many = repeats > 2 * by_chance + 4 * np.sqrt(by_chance) + 1
    return pd.factorize(keys)[0] if are_too_many else None
