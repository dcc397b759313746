"""How the votes of one cluster move together: a few variance components, fitted by moments.

Two votes i ≠ j of one cluster have standardised residuals with covariance Σ_c θ_c·z_ci·z_cj. There
is a component c for each of these:

- the items, each of which deviates from its rating in each cluster, as on a prompt that suits it;
- the pairs, whose repeated votes agree, as when a question is judged in both orders;
- each covariate, whose effect differs between clusters;
- the margin, which some clusters follow more closely than others.

Each θ is pooled over all clusters and items. Unlike the usual sandwich, that stays steady with a
dozen clusters, and for an item that appears in only a few. An item whose own votes vary more than
the pooled θ expects then gets the excess as well.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import expit

from pacpair._apps.ratings._graph import Columns, Hessian
from pacpair._apps.ratings._votes import Codes, Parameters, PerVote, Votes, distinct
from pacpair._apps.selection import defaults


class Clusters(NamedTuple):
    """Unmerged votes with their clusters.

    Attributes:
        votes: with the counts of one copy of the cluster.
        groupings: each vote's cluster, for each way of clustering, such as prompt and voter.
        weights: what each vote was multiplied by in the fit.
        copies: how often the whole cluster occurred independently, as an identical ballot does.
        shares: the factor of each weight that only balances the voters. A vote that is scaled so
            is no noisier for it.
    """

    votes: Votes
    groupings: Sequence[Codes]
    weights: PerVote
    copies: PerVote
    shares: PerVote


class Dependence:
    """The components of clustered votes at the parameters `w`.

    With X the standardised design and K_c = Z_c·Z_cᵀ less its diagonal, the gradient's covariance
    gains Σ θ_c·XᵀK_cX. A row stands for `counts` equal votes, so sums over votes are weighted.

    Attributes:
        freedom: the degrees of freedom of the ratings' errors, and of the effects'.
    """

    def __init__(self, clusters: Clusters, w: Parameters) -> None:
        votes, groupings, weights, copies, shares = clusters
        counts = np.ceil(votes.counts) * (weights * copies > 0)
        # A cluster of one vote has no two that could agree.
        is_shared = [(np.bincount(codes, counts)[codes] > 1) & (counts > 0) for codes in groupings]
        rows = np.flatnonzero(np.any(is_shared, axis=0))
        self.rows, self.freedom = len(rows), (np.inf, np.inf)
        self._loadings: list[Any] = []
        self._cells: list[tuple[Any, Codes, PerVote]] = []  # a loading, its items and their copies
        self._sizes = self._spared = np.zeros(0)
        if not len(rows):
            return
        votes, self._copies = votes.take(rows), copies[rows]
        self._counts, self._all = counts[rows], counts[rows] * copies[rows]
        self._spared, whole = 1 - shares[rows], counts * copies * weights
        weights = weights[rows] * votes.counts / self._counts  # a fractional count is a weight
        margins = votes.margins(w)
        chances = expit(margins).clip(1e-9, 1 - 1e-9)
        root = np.sqrt(weights * chances * (1 - chances))
        self._residuals = weights * (votes.targets - chances) / root

        signs = root[:, None] * [1, -1]
        sides = np.column_stack(votes.sides)
        effects = sparse.csr_array(root[:, None] * votes.covariates)
        self._design = sparse.hstack([_matrix(signs, sides, votes.size), effects], "csr")
        direction = np.sign(votes.second - votes.first) * np.sqrt(weights)
        for codes, where in zip(groupings, is_shared, strict=True):
            codes = codes[rows]
            pairs = distinct([codes, sides.min(axis=1), sides.max(axis=1)])[0]
            self._loadings.append(_matrix(direction[:, None], pairs))
            # An item's deviation in its only cluster cannot be told from its rating.
            cells, examples = distinct([codes.repeat(2), sides.ravel()])
            repeats = self._copies[examples // 2].sum() - np.count_nonzero(votes.per_item(root))
            varying = list(votes.covariates.T)
            if repeats > 0:
                self._loadings.append(_matrix(signs, cells))
                owners = sides.ravel()[examples], self._copies[examples // 2]
                self._cells.append((self._loadings[-1], *owners))
                varying.append(margins)
                if 2 * whole @ where > whole.sum():
                    self._limit_freedom(codes, self._counts * weights, repeats)
            self._loadings += [_matrix((root * z)[:, None], codes) for z in varying]
        self._diagonals = [z.power(2).sum(axis=1) for z in self._loadings]

    def _limit_freedom(self, codes: Codes, weights: PerVote, repeats: float) -> None:
        """To those of an interaction and a main effect, among Kish's number of clusters."""
        totals, copies = np.bincount(codes, weights), np.zeros(codes.max() + 1)
        copies[codes] = self._copies
        effective = float((copies @ totals) ** 2 / (copies @ totals**2))
        spare = max(copies.sum() - 1, 1)
        interactions = max(repeats - spare, 0) * (effective - 1) / spare
        items, effects = self.freedom
        self.freedom = min(items, max(interactions, 1.0)), min(effects, max(effective - 1, 1.0))

    def estimate(self, hessian: Hessian, root: Iterable[Columns], dispersion: float) -> None:
        """Choose θ ≥ 0 so that each eᵀK_c·e meets its expectation, allowing for the fit.

        The fit leaves residuals P·e, where P = I - X·S·Xᵀ and S is the inverse of `hessian`. So
        E[eᵀK_c·e] = Σ_d θ_d·tr(K_c·P·K_d·P) - φ·tr(S·XᵀK_cX) - φ·tr(P·K_c·P·D), where
        D = diag(1 - shares). `root` yields blocks of R = S^½.
        """
        if not self._loadings:
            return
        self._spared = dispersion * self._spared
        residuals = self._residuals[:, None]
        observed = self._products(self._shared(residuals), [residuals])[:, 0]
        gram = self._unprojected()
        scale = np.sqrt(np.maximum(gram.diagonal(), 0))
        for block in root:
            fitted = self._design @ block
            shared = self._shared(fitted)
            pulls = [self._design.T @ (self._all[:, None] * part) for part in shared]
            moves = [hessian.solve(pull) for pull in pulls]
            both_sides = np.tensordot(pulls, moves, ([1, 2], [1, 2]))
            gram += both_sides - 2 * self._products(shared, shared)
            observed += dispersion * self._products(shared, [fitted])[:, 0]
            if self._spared.any():
                spared = self._spared[:, None] * fitted
                observed += np.tensordot(moves, self._design.T @ (self._all[:, None] * spared), 2)
                observed -= 2 * self._products(shared, [spared])[:, 0]
        is_seen = scale > 1e-6 * np.sqrt(self._all.sum())
        scale = np.where(is_seen, scale, np.inf)
        # gram·θ = observed with θ ≥ 0, as least squares through the root of the scaled gram.
        values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
        roots = np.sqrt(np.maximum(values, 1e-6))
        fitted = nnls(roots[:, None] * vectors.T, vectors.T @ (observed / scale) / roots)[0]
        self._sizes = fitted / scale
        for loading in [self._excess(*cells, hessian, dispersion) for cells in self._cells]:
            self._loadings.append(loading)
            self._diagonals.append(loading.power(2).sum(axis=1))
            self._sizes = np.append(self._sizes, float(self._diagonals[-1].any()))

    def _excess(
        self, loading: Any, items: Codes, copies: PerVote, hessian: Hessian, dispersion: float
    ) -> Any:
        """The loading of each item's variance beyond the pooled one, by the same moment.

        A cell is one item in one cluster. The fit takes a share h of the item's total from each,
        so a cell's sum of variance V has a square of mean V·(1 - 2h) + h²·ΣV.
        """

        def total(values: PerVote) -> PerVote:
            return np.bincount(items, copies * values, len(hessian.diagonal))

        counted = (sparse.diags_array(self._counts) @ loading).T.tocsr()
        squares = counted.multiply(loading.T).tocsr()
        information = squares.sum(axis=1)
        observed = (counted @ self._residuals) ** 2 - squares @ self._residuals**2
        pooled = np.zeros(len(items))
        for size, z, diagonal in zip(self._sizes, self._loadings, self._diagonals, strict=True):
            if size:
                pooled += size * ((counted @ z).power(2).sum(axis=1) - squares @ diagonal)
        shared = pooled - squares @ self._spared
        h = information / hessian.diagonal[items]
        whole = dispersion * hessian.diagonal + total(shared)
        expected = total(pooled - 2 * h * (dispersion * information + shared)) + total(h**2) * whole
        pairs = information**2 - squares.multiply(loading.T.power(2)).sum(axis=1)
        response = total(pairs * (1 - 2 * h)) + total(h**2) * total(pairs)
        freedom = np.maximum(total(information) ** 2 / (total(information**2) + 1e-300) - 1, 0)
        excess = np.maximum(total(observed) - expected, 0) / np.where(
            response > 1e-9, response, np.inf
        )
        excess *= freedom / (freedom + defaults.POOLED_CLUSTERS)
        return loading @ sparse.diags_array(np.sqrt(excess[items]))

    def parts(self) -> tuple[Any, Any, PerVote]:
        """Matrices B and X, and a vector d, with Σ θ_c·XᵀK_cX - φ·XᵀDX = BᵀB - Xᵀ·diag(d)·X."""
        weighted = sparse.diags_array(self._counts * np.sqrt(self._copies)) @ self._design
        shared = [
            np.sqrt(size) * (loading.T @ weighted)
            for size, loading in zip(self._sizes, self._loadings, strict=True)
        ]
        return (
            sparse.vstack(shared, "csr"),
            self._design,
            self._all * (self._sizes @ self._diagonals + self._spared),
        )

    @property
    def matters(self) -> bool:
        return bool(self._sizes.any() or self._spared.any())

    def _shared(self, x: Columns) -> list[Columns]:
        """K_c·x for each component."""
        counted = self._counts[:, None] * x
        pairs = zip(self._loadings, self._diagonals, strict=True)
        return [z @ (z.T @ counted) - diagonal[:, None] * x for z, diagonal in pairs]

    def _products(self, left: list[Columns], right: list[Columns]) -> Columns:
        return np.array([[self._all @ np.einsum("ij,ij->i", a, b) for b in right] for a in left])

    def _unprojected(self) -> Float[np.ndarray, "components components"]:
        """tr(K_c·K_d)."""
        counts = sparse.diags_array(self._counts * np.sqrt(self._copies))
        whole = [
            [(a.T @ counts @ b).power(2).sum() for b in self._loadings] for a in self._loadings
        ]
        diagonals = np.array(self._diagonals)
        return whole - diagonals * self._all @ diagonals.T


def _matrix(values: Columns, columns: Any, width: int | None = None) -> Any:
    """A sparse matrix with equally many entries in each row."""
    pointers = values.shape[1] * np.arange(len(values) + 1)
    shape = (len(values), width or int(columns.max()) + 1)
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), pointers), shape, copy=True)
    matrix.sort_indices()
    return matrix
