"""The covariance of ratings and effects, widened for clusters, and the ranks left open by it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.optimize import nnls
from scipy.sparse.csgraph import laplacian
from scipy.special import expit

from pacpair._apps import defaults
from pacpair._apps.ratings._fit import RatingsFit, dispersion
from pacpair._apps.ratings._votes import (
    Codes,
    Columns,
    Hessian,
    Parameters,
    PerItem,
    PerVote,
    Sparse,
    Votes,
    distinct,
)

Covariance = Float[np.ndarray, "items items"]
Ranks = Int[np.ndarray, " items"]
Groups = Int[np.ndarray, " items"]
ByPair = Bool[np.ndarray, "items items"]

LARGEST_COVARIANCE = 2000  # items; with more, only the variances are estimated
_BATCH, _MOST_BATCHES = 16, 16  # of random draws
_VARIANCE_ERROR = 0.15  # relative, at the worst item; an interval's width errs by half as much
_EXACT_ENTRIES, _BLOCK_ENTRIES = 2 * 10**8, 2**21  # of votes times parameters
_EQUAL = 1e-7  # in log-odds: well above the solver's error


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


class Uncertainty(NamedTuple):
    """Laplace's approximation, widened for clusters.

    Attributes:
        errors: standard errors. They are infinite where the votes say nothing.
        covariance: that of the ratings; None past `LARGEST_COVARIANCE` items.
        freedom: Student's degrees of freedom for the ratings, and for the effects.
    """

    errors: Parameters
    covariance: Covariance | None
    freedom: tuple[float, float]
    dispersion: float

    def displaced(self, shift: Parameters) -> "Uncertainty":
        """That of another estimate, `shift` away from this efficient one.

        The two parts of its error are uncorrelated (Hausman's lemma), so their squares add.
        """
        covariance = self.covariance
        if covariance is not None:
            of_ratings = shift[: len(covariance)]
            covariance = covariance + np.outer(of_ratings, of_ratings)
        return self._replace(errors=np.hypot(self.errors, shift), covariance=covariance)


def uncertainty(fit: RatingsFit, clusters: Clusters | None = None) -> Uncertainty:
    """φ·S + S·M·S, where S inverts the Hessian and M is what `clusters` add to the gradient's."""
    graph, votes = fit.graph, fit.graph.votes
    margins = votes.margins(fit.w)
    phi, is_small = dispersion(votes, margins), votes.size <= LARGEST_COVARIANCE
    curvatures = fit.weights * expit(margins) * expit(-margins)
    del margins
    hessian = Hessian(graph, curvatures, phi * fit.ridge, dense=is_small)
    inverse = hessian.solve(np.eye(len(fit.w))) if is_small else None
    # The same draws for every fit, so that the errors depend on no seed.
    rng, dependence, freedom = np.random.default_rng(0), None, (np.inf, np.inf)
    if clusters is not None:
        clustered = clusters.votes._replace(
            covariates=clusters.votes.covariates * ~fit.is_confounded
        )
        dependence = Dependence(clusters._replace(votes=clustered), fit.w)
        dependence.estimate(hessian, _root(hessian, inverse, dependence.rows, rng), phi)
        freedom, dependence = dependence.freedom, dependence if dependence.matters else None

    covariance = None
    if inverse is None:
        variances = _sampled_variances(hessian, phi, dependence, rng)
    else:
        covariance = phi * inverse
        if dependence:
            shared, design, own = dependence.parts()
            extra = shared.T @ shared - design.T @ sparse.diags_array(own) @ design
            covariance += inverse @ extra.toarray() @ inverse
        variances, covariance = covariance.diagonal(), covariance[: votes.size, : votes.size]
    is_unknown = np.append(graph.group_sizes[graph.groups] == 1, fit.is_confounded)
    errors = np.where(is_unknown, np.inf, np.sqrt(np.maximum(variances, 0)))
    return Uncertainty(errors, covariance, freedom, phi)


def _root(
    hessian: Hessian, inverse: Columns | None, rows: int, rng: np.random.Generator
) -> Iterator[Columns]:
    """Blocks of columns R whose ΣR·Rᵀ is the inverse: exactly, or else in expectation."""
    if inverse is not None and rows * len(inverse) <= _EXACT_ENTRIES:
        values, vectors = np.linalg.eigh(inverse)
        root = vectors * np.sqrt(np.maximum(values, 0))
    else:
        root = hessian.solve(_noise(hessian, rng)) / np.sqrt(_BATCH)
    blocks = min(1 + rows * root.shape[1] // _BLOCK_ENTRIES, root.shape[1])
    yield from np.array_split(root, blocks, axis=1)


def _noise(hessian: Hessian, rng: np.random.Generator) -> Columns:
    """A batch of columns whose covariance is the Hessian."""
    roots = np.sqrt(hessian.curvatures)
    columns = [hessian.graph.gradient(roots * _signs(rng, len(roots))) for _ in range(_BATCH)]
    prior = np.sqrt(hessian.ridge)[:, None] * _signs(rng, len(hessian.ridge), _BATCH)
    return np.transpose(columns) + prior


def _signs(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return 2 * rng.integers(2, size=shape, dtype=np.int8) - 1


def _sampled_variances(
    hessian: Hessian, phi: float, dependence: "Dependence | None", rng: np.random.Generator
) -> Parameters:
    """The mean squares of the parameters' responses to random gradients.

    The response with every opponent held still, gradient/diagonal, has a known variance and serves
    as a control variate. Where items meet widely it is nearly all, and one batch is enough.
    """
    size = len(hessian.diagonal)
    known, parts = phi / hessian.diagonal, None
    if dependence:
        shared, design, own = parts = dependence.parts()
        extra = shared.power(2).sum(axis=0) - design.power(2).T @ own
        known = known + extra[:size] / hessian.diagonal**2

    def squares(noise: Columns) -> Columns:
        found = hessian.solve(noise) ** 2
        found[:size] -= (noise[:size] / hessian.diagonal[:, None]) ** 2
        return found

    sums, variances = np.zeros((2, len(hessian.ridge))), known
    for draws in _BATCH * np.arange(1, _MOST_BATCHES + 1):
        found = phi * squares(_noise(hessian, rng))
        if parts:
            shared, design, own = parts
            found += squares(shared.T @ _signs(rng, shared.shape[0], _BATCH))
            found -= squares(design.T @ (np.sqrt(own)[:, None] * _signs(rng, len(own), _BATCH)))
        sums += found.sum(axis=1), (found**2).sum(axis=1)
        variances, spread = sums[0] / draws, np.sqrt(sums[1] - sums[0] ** 2 / draws) / draws
        # Centring a group of two takes a variance down to a quarter, and nothing takes it lower.
        variances[:size] = np.maximum(variances[:size] + known, known / 4)
        if np.all(spread[:size] <= _VARIANCE_ERROR * variances[:size]):
            break
    # The few effects need no sampling.
    if len(variances) > size:
        columns = hessian.solve(np.eye(len(variances), len(variances) - size, -size))
        variances[size:] = phi * columns[size:].diagonal()
        if parts:
            shared, design, own = parts
            variances[size:] += np.sum((shared @ columns) ** 2, axis=0)
            variances[size:] -= own @ (design @ columns) ** 2
    return variances


class Dependence:
    """How the votes of one cluster move together: a few variance components, fitted by moments.

    At the parameters `w`, two votes i ≠ j of one cluster have standardised residuals with
    covariance Σ_c θ_c·z_ci·z_cj. There is a component c for each of these:

    - the items, each of which deviates from its rating in each cluster, as on a prompt that suits
      it;
    - the pairs, whose repeated votes agree, as when a question is judged in both orders;
    - each covariate, whose effect differs between clusters;
    - the margin, which some clusters follow more closely than others.

    Each θ is pooled over all clusters and items. Unlike the usual sandwich, that stays steady with
    a dozen clusters, and for an item that appears in only a few. An item whose own votes vary more
    than the pooled θ expects then gets the excess as well.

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
        self._loadings: list[Sparse] = []
        self._cells: list[tuple[Sparse, Codes, PerVote]] = []  # loadings, their items and copies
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
        self, loading: Sparse, items: Codes, copies: PerVote, hessian: Hessian, dispersion: float
    ) -> Sparse:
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

    def parts(self) -> tuple[Sparse, Sparse, PerVote]:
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


def _matrix(values: Columns, columns: Int[np.ndarray, "..."], width: int | None = None) -> Sparse:
    """A sparse matrix with equally many entries in each row."""
    pointers = values.shape[1] * np.arange(len(values) + 1)
    shape = (len(values), width or int(columns.max()) + 1)
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), pointers), shape, copy=True)
    matrix.sort_indices()
    return matrix


def ranks(ratings: PerItem) -> Ranks:
    """1 + the number of better items, so equal ratings share a rank.

    >>> ranks(np.array([0.5, 2.0, 0.5 + 1e-12, -1.0])).tolist()
    [2, 1, 2, 4]
    """
    return 1 + len(ratings) - np.searchsorted(np.sort(ratings), ratings + _EQUAL)


def gap_variances(covariance: Covariance) -> Covariance:
    """The variance of each r_a - r_b."""
    variances = covariance.diagonal()
    return np.maximum(variances[:, None] + variances - 2 * covariance, 0)


def rank_ranges(
    ratings: PerItem, covariance: Covariance, is_ordered: ByPair, critical: float
) -> tuple[Ranks, Ranks]:
    """Each item's best and worst rank, given the gaps that exceed `critical` standard errors."""
    gaps = ratings[:, None] - ratings
    is_ahead = is_ordered & (gaps > critical * np.sqrt(gap_variances(covariance)) + _EQUAL)
    return 1 + is_ahead.sum(axis=0), len(ratings) - is_ahead.sum(axis=1)


def next_pairs(
    ratings: PerItem,
    covariance: Covariance,
    groups: Groups,
    dispersion: float,
    critical: float,
    count: int,
) -> tuple[Int[np.ndarray, "count 2"], Float[np.ndarray, " count"]]:
    """Greedy L-optimal design: the pairs, and the share of the open variance that each removes.

    A gap is open if it is within `critical` standard errors; if none is, all count as open. The
    open variance is the sum over items of their open gaps' mean variance, tr(W·S) for the
    covariance S. With x = e_a - e_b and h = p·(1 - p)/φ, one vote lowers it by
    h·xᵀSWSx/(1 + h·xᵀSx). Each choice then updates S, as if that vote had been cast.
    """
    covariance = covariance + defaults.LEVEL_VARIANCE * (groups[:, None] == groups)
    covariance -= covariance.mean(axis=0)
    covariance -= covariance.mean(axis=1, keepdims=True)
    gaps, is_rival = ratings[:, None] - ratings, ~np.eye(len(ratings), dtype=bool)
    is_open = is_rival & (gaps**2 <= critical**2 * gap_variances(covariance))
    is_open = is_open if is_open.any() else is_rival
    shares = is_open / np.maximum(is_open.sum(axis=1), 1)
    weights = laplacian(shares + shares.T)
    square, total = covariance @ weights @ covariance, np.sum(weights * covariance)
    information = np.triu(expit(gaps) * expit(-gaps) / dispersion, 1)
    pairs, gains = np.zeros((count, 2), int), np.zeros(count)
    for k in range(count):
        rates = information / (1 + information * gap_variances(covariance))
        scores = rates * gap_variances(square)
        # The first of equals, so that rounding does not choose.
        a, b = pairs[k] = divmod(np.argmax(scores >= (1 - 1e-9) * scores.max()), len(ratings))
        gains[k] = scores[a, b] / total
        change = np.sqrt(rates[a, b]) * (covariance[a] - covariance[b])
        pull = weights @ change
        cross = np.outer(covariance @ pull - change * (change @ pull) / 2, change)
        square -= cross + cross.T
        covariance -= np.outer(change, change)
    return pairs, gains
