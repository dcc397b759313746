import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pacpair import pairs

X = np.ones((3, 2))
HOLED = np.array([[1, 2], [3, np.nan], [5, 6]])
ONE = [(0, 1)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pairs.listed(X, []), "no pairs"),
        (lambda: pairs.listed(X, ONE, weights=[0]), "no pairs: every weight is zero"),
        (lambda: pairs.listed(X, ONE).subset(np.array([False])), "no pairs"),
        (lambda: pairs.listed(X, 2 * ONE, weights=[0, 1]).subset(np.array([0])), "no pairs"),
        (lambda: pairs.listed(X, [(0, 3)]), r"out of range for 3 items; got 3 at \[0, 1\]"),
        (lambda: pairs.listed(X, [(-1, 0)]), "out of range for 3 items; got -1"),
        (lambda: pairs.listed(X, [(0, 2**32 + 1)]), "out of range"),
        (lambda: pairs.listed(X, [(0.0, 1.0)]), "indices must be integers"),
        (lambda: pairs.listed(X, [0, 1]), r"shape \(pairs, 2\)"),
        (lambda: pairs.listed(X, [(1, 1)]), "with itself"),
        (lambda: pairs.listed(HOLED, ONE), r"items must be finite; got nan at \[1, 1\]"),
        (lambda: pairs.listed(1e300 * X, ONE), "items must be finite"),
        (lambda: pairs.listed(np.array([1, 2**40]), ONE), "must fit int32"),
        (lambda: pairs.listed(sparse.csr_matrix(X), ONE), "dense arrays of numbers"),
        (lambda: pairs.listed((X, X[:2]), ONE), "same number of rows"),
        (lambda: pairs.listed(X, ONE, [1, 0]), r"targets must hold one value per pair"),
        (lambda: pairs.listed(X, ONE, [2]), r"targets must lie in \[0, 1\]"),
        (lambda: pairs.listed(X, ONE, [np.nan]), r"targets must lie in \[0, 1\]"),
        (lambda: pairs.listed(X, 3 * ONE, [-1, 0, 1]), "or all be -1 or"),
        (lambda: pairs.listed(X, ONE, weights=[-1]), "weights must be finite and not negative"),
        (lambda: pairs.listed(X, ONE, covariates=[1, 2]), "2 rows for 1 pairs"),
        (lambda: pairs.ranked(X[:0], []), "no pairs"),
        (lambda: pairs.ranked(X, [1, 1, 1]), "no comparable pair"),
        (lambda: pairs.all_pairs(X, [1, 1, 1]), "no comparable pair"),
        (lambda: pairs.ranked(X, [1, 2, 3], groups=list("abc")), "no comparable pair"),
        (lambda: pairs.ranked(X, [1, 2]), r"labels must hold one value per item, shape \(3,\)"),
        (lambda: pairs.ranked(X, [1, np.nan, 0]), r"labels must not be missing; got nan at \[1\]"),
        (lambda: pairs.ranked(X, ["9", "10", "8"]), "labels must be numbers"),
        (lambda: pairs.ranked(X, [1, 2, 3], groups=["a", None, "a"]), "groups must not be missing"),
        (lambda: pairs.ranked(X, [1, 2, 3], groups=pd.array(["a", None, "a"])), "missing"),
        (lambda: pairs.ranked(X, [1, 2, 3], equal="queries"), "equal must be"),
        (lambda: pairs.positive_negative(X, [1, 2, 3]), "two values, not 3"),
        (lambda: pairs.same_class(X, list("aaa")), "no comparable pair"),
        (lambda: pairs.triplets(X, list("abc")), "no class holds two items"),
        (lambda: pairs.neighbours(X, list("aab"), [[1], [2], [3]]), "out of range"),
        (lambda: pairs.neighbours(X, list("aab"), [1, 2, 0]), "lists must be integers of shape"),
        (lambda: jax.jit(pairs.ranked)(X, np.arange(3), groups=np.ones(3)), "cannot be traced"),
        (lambda: jax.jit(pairs.ranked)(X, np.arange(3), weights=np.ones(3)), "cannot be traced"),
        (lambda: jax.jit(pairs.triplets)(X, np.arange(2)), "labels must hold one value per item"),
        (lambda: jax.jit(pairs.triplets)(X[:2], np.arange(2)), "no class holds two items"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    "groups",
    [
        [2**63 + 1, 2**63, 2**63 + 1],
        [2**53 + 1, 2.0**53, 2**53 + 1],
        [("q", 1), ("q", 2), ("q", 1)],
        [7, "7", 7],
        pd.Series(["NA", "007", "NA"], dtype="category"),
        pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-01"]),
    ],
)
def test_group_ids_may_be_of_any_type(groups):
    source = pairs.ranked(pd.DataFrame(X), pd.Series([0, 1, 2], index=[9, 8, 7]), groups=groups)
    assert source.size == 1
    assert [int(index[0]) for index in eqx.filter_jit(source.table)().indices.items] == [2, 0]
