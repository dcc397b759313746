"""Votes among numbered items, the graph of who met whom, and linear systems in its Laplacian."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, cg

PerVote = Float[np.ndarray, " votes"]
Codes = Int[np.ndarray, " votes"]
Mask = Bool[np.ndarray, " votes"]
Weights = PerVote | float  # one for each vote, or one for all
PerItem = Float[np.ndarray, " items"]
Parameters = Float[np.ndarray, " items+covariates"]  # each item's rating, then each effect
Ids = Int[np.ndarray, " rows"]  # of the ranking, or of the item, in each row of rankings
Places = Float[np.ndarray, " rows"]
Sparse = Any  # a CSR matrix, whose types SciPy does not declare
Columns = Float[np.ndarray, "rows columns"]
Solver = Callable[[Columns], Columns]

# The pairs that rankings imply.
_MOST_PAIRS = 3 * 10**7
_MOST_PARTNERS = 200  # behind each item; more add little, since one performance is in them all
_GOLDEN = 0.618  # its multiples spread evenly modulo 1

# Linear systems.
_DENSE = 400  # items, up to which a dense factor beats conjugate gradients
_QUICK_STEPS, _MOST_STEPS = 60, 20_000  # of conjugate gradients
_LARGEST_BAND = 3 * 10**7  # entries
_BAND_FLOPS = 10**5  # for each edge: about the time of 2,000 steps of conjugate gradients
_LONGEST_STEP = 4.0  # in any margin
_JITTER = 1e-13  # relative; it keeps a singular Laplacian's Cholesky factor real


class Votes(NamedTuple):
    """Comparisons among `size` items, whose margin is r[first] - r[second] + covariates·β.

    Attributes:
        targets: the first item's score: 1, 0, 0.5 for a tie, or a chance.
        counts: how many votes each row is worth.
    """

    first: Codes
    second: Codes
    covariates: Float[np.ndarray, "votes covariates"]
    targets: PerVote
    counts: PerVote
    size: int

    @property
    def sides(self) -> tuple[Codes, Codes]:
        return self.first, self.second

    def margins(self, w: Parameters) -> PerVote:
        margins = w[self.first]
        margins -= w[self.second]
        if self.covariates.size:
            margins += self.covariates @ w[self.size :]
        return margins

    def per_item(self, values: PerVote) -> PerItem:
        """Each item's sum over its votes, on either side."""
        first, second = (np.bincount(side, values, self.size) for side in self.sides)
        return first + second

    def take(self, rows: Int[np.ndarray, " some"] | Mask) -> "Votes":
        first, second, covariates, targets, counts = (field[rows] for field in self[:-1])
        return Votes(first, second, covariates, targets, counts, self.size)

    def recounted(self, counts: PerVote) -> "Votes":
        """With other counts, and without the rows whose count is then 0."""
        votes = self._replace(counts=counts)
        return votes if counts.all() else votes.take(counts > 0)

    def merged(self) -> tuple["Votes", Codes]:
        """Equal votes as one row, with first < second and sorted by both; and each vote's row."""
        is_backward = self.first > self.second
        oriented = self._replace(
            first=np.minimum(self.first, self.second),
            second=np.maximum(self.first, self.second),
            covariates=np.where(is_backward[:, None], -self.covariates, self.covariates),
            targets=np.where(is_backward, 1 - self.targets, self.targets),
        )
        values = (oriented.targets, *oriented.covariates.T)
        codes = (pd.factorize(column, sort=True)[0] for column in values)
        rows, examples = distinct([*oriented.sides, *codes])
        return oriented.take(examples)._replace(counts=np.bincount(rows, self.counts)), rows


def distinct(columns: Iterable[Codes]) -> tuple[Codes, Int[np.ndarray, " distinct"]]:
    """Number the distinct rows of columns of codes in sorted order, and point to one of each."""
    first, *others = columns
    keys, bound = first.astype(np.int64), int(first.max()) + 1
    for column in others:
        levels = int(column.max()) + 1
        if bound * levels >= 2**63:
            keys, bound = np.unique(keys, return_inverse=True)[1], len(keys)
        keys *= levels
        keys += column
        bound *= levels
    codes = pd.factorize(keys, sort=True)[0].astype(np.int32)
    examples = np.empty(codes.max() + 1, np.int32)
    examples[codes] = np.arange(len(codes), dtype=np.int32)
    return codes, examples


def implied_pairs(rankings: Ids, items: Ids, places: Places) -> tuple[Codes, Codes, PerVote]:
    """Every two rows of one ranking, the better placed first, and its score: 1, or 0.5 if level.

    Unranked rows, whose place is infinite, lose to the others and are not compared with each other.
    In a long ranking, each row meets only those at a fixed sample of the distances behind it.

    >>> pairs = implied_pairs(np.zeros(4, int), np.arange(4), np.array([1, np.inf, 1, np.inf]))
    >>> [len(part) for part in pairs], pairs[2].mean().item()
    ([5, 5, 5], 0.9)
    """
    places = _with_unranked(rankings, places)
    # Equal places are shuffled, or the same items would always meet in long rankings.
    order = np.lexsort((items, rankings))
    order = order[np.random.default_rng(0).permutation(len(order))]
    order = order[np.lexsort((places[order], rankings[order]))]
    rankings, is_ranked = rankings[order], places[order] < np.inf
    behind = is_ranked * (np.cumsum(np.bincount(rankings))[rankings] - np.arange(len(order)) - 1)
    strides = np.maximum((np.bincount(rankings, is_ranked) - 1) / _MOST_PARTNERS, 1)[rankings]
    partners = np.ceil(behind / strides - 1e-9).astype(int)
    if not 0 < (total := int(partners.sum())) <= _MOST_PAIRS:
        raise ValueError(
            f"the rankings imply {total:,} pairs, past the limit of {_MOST_PAIRS:,}"
            if total
            else "no ranking has two items"
        )
    ahead = np.repeat(np.arange(len(order)), partners)
    steps = np.arange(total) - np.repeat(np.cumsum(partners) - partners, partners)
    # One distance from each stride. On a regular grid, neighbours would be only weakly linked.
    distances = 1 + ((steps + steps**2 * _GOLDEN % 1) * strides[ahead]).astype(int)
    is_inside = distances <= behind[ahead]
    first, second = order[ahead[is_inside]], order[(ahead + distances)[is_inside]]
    return first, second, np.where(places[first] == places[second], 0.5, 1.0)


def _with_unranked(rankings: Ids, places: Places) -> Places:
    """If most rankings end in a tie and none has another, those items were left unranked.

    As draws they would pull every rating towards the mean.
    """
    first, last = np.full((2, rankings.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first, rankings, places)
    np.maximum.at(last, rankings, places)
    is_last = (places == last[rankings]) & (places > first[rankings])
    if np.mean(np.bincount(rankings, is_last) > 1) <= 0.5:
        return places
    others = np.column_stack([rankings, places])[~is_last]
    has_other_ties = len(np.unique(others, axis=0)) < len(others)
    return places if has_other_ties else np.where(is_last, np.inf, places)


class Graph:
    """The `DesignMatrix` of merged votes.

    Attributes:
        groups: each item's connected component. The votes say nothing of a group's level, so every
            solution has mean 0 within each.
        is_solved: False once conjugate gradients have run out of steps.
        is_slow: True once they have needed many, so that a banded factor is tried first.
    """

    def __init__(self, votes: Votes) -> None:
        self.votes, self.is_solved, self.is_slow = votes, True, False
        first, second, size = votes.first, votes.second, votes.size
        is_new = np.append(True, (first[1:] != first[:-1]) | (second[1:] != second[:-1]))
        self._starts = np.flatnonzero(is_new).astype(np.int32)
        pointers = np.searchsorted(first[is_new], np.arange(size + 1, dtype=first.dtype))
        self._pattern = second[is_new], pointers.astype(np.int32)
        self.groups = connected_components(self.edges(votes.counts), directed=False)[1]
        self.group_sizes = np.bincount(self.groups)
        shares = 1 / self.group_sizes[self.groups]
        self._group_means = sparse.csr_array((shares, (self.groups, np.arange(size))))

    def margins(self, w: Parameters) -> PerVote:
        return self.votes.margins(w)

    def gradient(self, slopes: PerVote) -> Parameters:
        edges, ones = self.edges(slopes), np.ones(self.votes.size)
        return np.append(edges @ ones - edges.T @ ones, slopes @ self.votes.covariates)

    def newton_step(
        self, curvatures: PerVote, ridge: Parameters, gradient: Parameters
    ) -> Parameters:
        step = Hessian(self, curvatures, ridge).solve(gradient[:, None])[:, 0]
        # A line search on the total loss can let an item with few votes overshoot to where its
        # curvature underflows, and from there no step brings it back.
        return step / max(abs(self.margins(step)).max() / _LONGEST_STEP, 1)

    def edges(self, values: PerVote) -> Sparse:
        """The upper triangular matrix of each pair's sum."""
        return sparse.csr_array((self.by_pair(values), *self._pattern), (self.votes.size,) * 2)

    def by_pair(self, values: PerVote) -> Float[np.ndarray, " pairs"]:
        """Each pair's sum, in the order of the entries of `edges`."""
        return np.add.reduceat(values, self._starts)

    def centred(self, x: Columns) -> Columns:
        return x - (self._group_means @ x)[self.groups]

    @functools.cached_property
    def band(self) -> tuple[Int[np.ndarray, " items"], int] | None:
        """Places for the items that keep opponents close, and the widest gap, if that is narrow."""
        edges = self.edges(self.votes.counts)
        places = np.argsort(reverse_cuthill_mckee(edges)).astype(np.int32)
        width = int(abs(places[self.votes.first] - places[self.votes.second]).max())
        entries = self.votes.size * width
        is_cheap = entries <= _LARGEST_BAND and entries * width <= _BAND_FLOPS * edges.nnz
        return (places, width) if is_cheap else None


class Hessian:
    """Dᵀ·diag(curvatures)·D + diag(ridge): a weighted Laplacian, bordered by the covariates.

    Attributes:
        diagonal: the items' part of its diagonal.
        schur: the covariates' information, less what the ratings can stand in for.
    """

    def __init__(
        self, graph: Graph, curvatures: PerVote, ridge: Parameters, *, dense: bool = False
    ) -> None:
        self.graph, self.curvatures, self.ridge = graph, curvatures, ridge
        size, covariates = graph.votes.size, graph.votes.covariates
        self._edges, ones = graph.edges(curvatures), np.ones(size)
        degrees = self._edges @ ones + self._edges.T @ ones + ridge[:size]
        self.diagonal = np.where(degrees > 0, degrees * (1 + _JITTER), 1)
        self._factor = self._dense() if dense or size <= _DENSE else None
        columns = [graph.gradient(curvatures * covariate) for covariate in covariates.T]
        border = np.reshape(columns, (len(columns), len(ridge))).T
        self._border = border[:size]
        self._lifted = self._solve_items(self._border) if columns else self._border
        self.schur = border[size:] + np.diag(ridge[size:]) - self._border.T @ self._lifted

    def solve(self, right: Columns) -> Columns:
        """The inverse times each column, with the ratings centred within their groups."""
        size = len(self.diagonal)
        items = self._solve_items(right[:size])
        if not self.schur.size:
            return items
        effects = np.linalg.pinv(self.schur) @ (right[size:] - self._border.T @ items)
        return np.vstack([items - self._lifted @ effects, effects])

    def _solve_items(self, right: Columns) -> Columns:
        graph, right = self.graph, self.graph.centred(right)
        if self._factor is None and not graph.is_slow:
            solution, is_solved = self._iterate(right, _QUICK_STEPS)
            if is_solved:
                return graph.centred(solution)
            graph.is_slow = True
        # Iterations crawl along ladders and matchmade games, which is where a band is narrow.
        if self._factor is None and graph.band:
            self._factor = self._banded(*graph.band)
        if self._factor:
            return graph.centred(self._factor(right))
        solution, is_solved = self._iterate(right, _MOST_STEPS)
        graph.is_solved &= is_solved
        return graph.centred(solution)

    def _dense(self) -> Solver:
        groups = self.graph.groups
        matrix = np.diag(self.diagonal) - self._edges.toarray()
        # A group's constant is an eigenvector, so raising its eigenvalue changes nothing else.
        heights = np.bincount(groups, self.diagonal) / self.graph.group_sizes**2
        matrix += (groups[:, None] == groups) * heights[groups]
        factor = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        return lambda right: linalg.cho_solve(factor, right, check_finite=False)

    def _banded(self, places: Int[np.ndarray, " items"], width: int) -> Solver:
        edges, order = self._edges.tocoo(), np.argsort(places)
        rows, columns = np.sort([places[edges.row], places[edges.col]], axis=0)
        band = np.zeros((width + 1, len(places)), order="F")
        band[0], band[columns - rows, rows] = self.diagonal[order], -edges.data
        factor = linalg.cholesky_banded(band, lower=True, overwrite_ab=True, check_finite=False)
        return lambda right: linalg.cho_solve_banded((factor, True), right[order])[places]

    def _iterate(self, right: Columns, steps: int) -> tuple[Columns, bool]:
        """Conjugate gradients on all columns as one system, scaled to a unit diagonal."""
        scale = self.diagonal[:, None] ** -0.5
        lengths = np.maximum(np.linalg.norm(scale * right, axis=0), np.finfo(float).tiny)

        def times(flat: Float[np.ndarray, " entries"]) -> Float[np.ndarray, " entries"]:
            x = scale * flat.reshape(right.shape)
            return flat - (scale * (self._edges @ x + self._edges.T @ x)).ravel()

        operator = LinearOperator((right.size, right.size), times, dtype=float)  # pyright: ignore[reportCallIssue]
        solution, failure = cg(
            operator, (scale * right / lengths).ravel(), rtol=1e-7, maxiter=steps
        )
        return scale * solution.reshape(right.shape) * lengths, not failure
