"""The uncertainty of centred ratings and of effects, for any number of items."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import expit

from pacpair._apps.ratings._clusters import Clusters, Dependence
from pacpair._apps.ratings._fit import Fit, dispersion
from pacpair._apps.ratings._graph import Columns, Hessian
from pacpair._apps.ratings._votes import Parameters

Covariance = Float[np.ndarray, "items items"]

LARGEST_COVARIANCE = 2000  # items; with more, only the variances are estimated
_BATCH, _MOST_BATCHES = 16, 16  # of random draws
_VARIANCE_ERROR = 0.15  # relative, at the worst item; an interval's width errs by half as much
_EXACT_ENTRIES, _BLOCK_ENTRIES = 2 * 10**8, 2**21  # of votes times parameters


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


def uncertainty(fit: Fit, clusters: Clusters | None = None) -> Uncertainty:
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
    hessian: Hessian, phi: float, dependence: Dependence | None, rng: np.random.Generator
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
