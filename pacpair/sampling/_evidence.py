"""A posterior over each item's true class, from vectors and labels alone. It trains no model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pacpair._core.arrays import select, take
from pacpair._core.labels import Ids, as_ids, read_codes
from pacpair._core.types import Scalar
from pacpair.models._calling import full_precision
from pacpair.sampling._clues import (
    Classes,
    Geometry,
    PerSlot,
    Slots,
    inverse_root,
    left_out_fit,
    ridge_basis,
)
from pacpair.sampling._neighbours import Present, Vectors, hashes, is_repeat

Clues = Float[Array, "clues items slots"]
Weights = Float[Array, " clues"]

# These were chosen on the sets of docs/noisy-labels.md, with other seeds.
_RIVALS = 10
_ROUNDS, _STEPS, _FIRST_STEPS, _VERIFIED_STEPS = 3, 12, 4, 48
_FIRST_RATE, _FIRST_EVENNESS = 0.4, 10.0
_LEAST_VOTE, _LEAST_FIT = 0.02, 0.1
_PRIOR_ITEMS = 30.0  # a class's rate of errors starts from this many items at the overall rate
_PRIOR_RIGHT = 10.0  # and the overall rate from this many right labels
_USUAL_WEIGHTS, _SHARPENING = (1.0, 1.0, 2.0), 1.4
_PRIOR_VERIFIED = 5.0  # the verified items that the T from the other labels is worth

_LEAST_RATE, _MOST_SUSPICION = 1e-4, 30.0
_ABSENT = -1e4  # a logit that counts for nothing
_TINY = 1e-12


class Posterior(NamedTuple):
    """What the other items say of each item's class. An item has a few slots, for its likeliest.

    Attributes:
        classes: each slot's class. Slot 0 holds the item's label. The last slot stands for all the
            classes that have none; it, a spare slot and padding hold -1.
        chances: the posterior, given the label. Each row sums to 1.
        predicted: the same without the item's own label.
        suspicion: ln(wrong/right), the log-odds against the label; 0 for padding.
    """

    classes: Slots
    chances: PerSlot
    predicted: PerSlot
    suspicion: Float[Array, " items"]

    def with_suspicion(self, suspicion: Float[Array, " items"]) -> "Posterior":
        """With these odds against each label, and the other classes in the same proportions."""
        others = self.chances[:, 1:] / jnp.maximum(
            self.chances[:, 1:].sum(1, keepdims=True), _TINY**2
        )
        right, wrong = (jax.nn.sigmoid(sign * suspicion[:, None]) for sign in (-1, 1))
        return self._replace(chances=jnp.hstack([right, wrong * others]), suspicion=suspicion)

    def confusion(self, labels: Ids) -> tuple[np.ndarray, Float[np.ndarray, "classes classes"]]:
        """On the host: the classes' names, and how the items that look like each were labelled.

        matrix[a, b] is the share of label b among the items that look like class a. It is not
        the true rate of errors, of which it shows only those that the vectors reveal.

        Args:
            labels: those that the source was given, which name the rows and columns.
        """
        slots, chances = np.asarray(self.classes), np.asarray(self.chances, float)
        if slots.ndim != 2:
            raise ValueError("confusion reads one run; take it from the others by jax.tree.map")
        slots, chances = (each[slots[:, 0] >= 0] for each in (slots, chances))
        codes = read_codes("labels", labels, len(slots))
        first = np.unique(codes, return_index=True)[1]
        code_of = np.zeros(slots.max() + 1, int)
        code_of[slots[first, 0]] = np.arange(len(first))
        if (code_of[slots[:, 0]] != codes).any() or (slots[first, 0][codes] != slots[:, 0]).any():
            raise ValueError("labels must be those that the run's source was given, in its order")
        # The last slot's chance is spread evenly over the classes that have no slot.
        unnamed = chances[:, -1] / np.maximum(len(first) - (slots >= 0).sum(axis=1), 1)
        counts = np.tile(np.bincount(codes, unnamed), (len(first), 1))
        named = np.where(slots >= 0, chances - unnamed[:, None], 0)
        np.add.at(counts, (code_of[slots], codes[:, None]), named)
        counts = np.maximum(counts, 0)
        return as_ids(labels)[first], counts / np.maximum(counts.sum(axis=1, keepdims=True), _TINY)


@jax.jit
def label_posterior(x: Vectors, labels: Classes, verified: Classes | None = None) -> Posterior:
    """Q[i, c] ∝ p[i, c]·T[c, y_i]: p predicts i's class from the other items, and T is the noise.

    p is a softmax over three clues: the neighbours' vote, a kernel ridge regression and the offset
    towards the class's centroid. Their weights and T maximise the likelihood of the labels y. Each
    later round takes the clues from the last Q in place of y, and fits T again.

    Args:
        labels: numbers from 0 that are less than the number of items; -1 for padding.
        verified: the true class in the same numbers where it is known, and else -1.
    """
    with full_precision():
        return _posterior(Geometry.of(x, labels), labels, verified)


def _posterior(geometry: Geometry, labels: Classes, verified: Classes | None) -> Posterior:
    table = _Table.of(labels, geometry, verified)
    basis, usual = ridge_basis(geometry.features, table.is_present), jnp.array(_USUAL_WEIGHTS)

    def refine(number: Int[Array, ""], fit: _Fit) -> _Fit:
        clues = _clues(geometry, basis, table.slots, table.chances(fit.predicted + fit.noise))

        def step(count: Int[Array, ""], fit: _Fit) -> _Fit:
            # After the first round an item's label comes back to it through its neighbours' Q,
            # and the weights would learn to use that.
            weights = jax.lax.cond(
                number == 0,
                lambda: _ascend(table, clues, fit.weights, usual, fit.noise, table.is_present),
                lambda: fit.weights,
            )
            fit = fit._replace(predicted=table.predicted(clues, weights), weights=weights)
            # T waits until p is worth comparing the labels with.
            return select((number == 0) & (count < _FIRST_STEPS), fit, _with_noise(table, fit))

        # A flat p explains even noise as well as T does. A sharper one leaves it to T.
        fit = fit._replace(weights=fit.weights * jnp.where(number == 1, _SHARPENING, 1))
        return jax.lax.fori_loop(0, _FIRST_STEPS + _STEPS, step, fit)

    start = _Fit(
        predicted=jnp.where(table.is_label, 0, _ABSENT),
        noise=jnp.log(jnp.where(table.is_label, 1 - _FIRST_RATE, _FIRST_RATE * table.frequency)),
        weights=usual,
        evenness=jnp.array(_FIRST_EVENNESS),
    )
    fit = jax.lax.fori_loop(0, _ROUNDS, refine, start)
    predicted = table.chances(fit.predicted)
    # Where the classes overlap, a wrong label cannot be told from a hard item, so claim less.
    noise = fit.noise + jnp.where(table.is_label, 0, 2 * jnp.log(_clarity(table, predicted)))
    logits = fit.predicted + noise
    if verified is not None:
        logits = _with_verified(geometry, table, fit.predicted, noise, verified)
    odds = jax.nn.logsumexp(logits[:, 1:], axis=1) - logits[:, 0]
    suspicion = jnp.where(table.is_present, jnp.clip(odds, -_MOST_SUSPICION, _MOST_SUSPICION), 0)
    return Posterior(table.slots, table.chances(logits), predicted, suspicion)


class _Table(NamedTuple):
    """Each item's slots. No shape depends on the number of classes, which may be traced.

    Attributes:
        slots: their classes, as in `Posterior`.
        log_size: ln of the number of classes that a slot stands for.
        cells: a number for each entry T[class, label] that a slot needs.
        frequency: the item's label's share of the labels that are wrong for the slot's class.
    """

    slots: Slots
    log_size: PerSlot
    cells: Slots
    frequency: PerSlot

    @staticmethod
    def of(labels: Classes, geometry: Geometry, verified: Classes | None) -> "_Table":
        """An item's rivals are the labels with the most votes among its neighbours."""
        own, nearby, votes = labels[:, None], take(labels, geometry.neighbours), geometry.votes
        if verified is not None:
            # A whole region may be mislabelled, so the commonest true classes take the spare slots.
            seen = jax.ops.segment_sum(jnp.ones(len(labels)), verified, len(labels))
            seen, common = jax.lax.top_k(seen, min(_RIVALS, len(labels)))
            seen, common = (jnp.tile(each, (len(labels), 1)) for each in (seen, common))
            known = take(verified, geometry.neighbours)
            nearby = jnp.hstack([verified[:, None], jnp.where(known >= 0, known, nearby), common])
            votes = jnp.hstack([1.0 * (verified[:, None] >= 0), votes, 1e-3 * (seen > 0)])
        support = jnp.sum((nearby[:, :, None] == nearby[:, None, :]) * votes[:, None, :], axis=2)
        support = jnp.where(is_repeat(nearby) | (nearby == own), 0, support)
        support, places = jax.lax.top_k(support, min(_RIVALS, geometry.votes.shape[1]))
        rivals = jnp.where(support > 0, jnp.take_along_axis(nearby, places, axis=1), -1)
        slots = jnp.where(own >= 0, jnp.hstack([own, rivals, jnp.full_like(own, -1)]), -1)

        sizes = jax.ops.segment_sum(jnp.ones(len(labels)), labels, len(labels))
        unnamed = jnp.count_nonzero(sizes) - jnp.sum(slots >= 0, axis=1)
        size = (1.0 * (slots >= 0)).at[:, -1].set(unnamed)
        shares = jnp.where(slots >= 0, sizes[slots] / sizes.sum(), 0)
        frequency = jnp.maximum(shares[:, :1] / jnp.maximum(1 - shares, _TINY), _TINY)

        keys = (slots.ravel(), jnp.broadcast_to(own, slots.shape).ravel(), jnp.arange(slots.size))
        *pair, order = jax.lax.sort(keys, num_keys=2, is_stable=False)
        is_new = (jnp.diff(pair[0]) != 0) | (jnp.diff(pair[1]) != 0)
        cells = jnp.zeros_like(order).at[order[1:]].set(jnp.cumsum(is_new)).reshape(slots.shape)
        return _Table(slots, jnp.where(size > 0, jnp.log(size), _ABSENT), cells, frequency)

    @property
    def is_present(self) -> Present:
        return self.slots[:, 0] >= 0

    @property
    def is_label(self) -> Bool[Array, "items slots"]:
        return jnp.indices(self.slots.shape)[1] == 0

    def predicted(self, clues: Clues, weights: Weights) -> PerSlot:
        """ln p."""
        return jax.nn.log_softmax(jnp.tensordot(weights, clues, 1) + self.log_size)

    def chances(self, logits: PerSlot) -> PerSlot:
        """The softmax; 0 for padding."""
        return jax.nn.softmax(logits) * self.is_present[:, None]

    def of_others(self, values: PerSlot, *, by_cell: bool = False) -> PerSlot:
        """The other items' total for each slot's class or, `by_cell`, its class and label."""
        groups, count = (self.cells, values.size) if by_cell else (self.slots, len(values))
        total = jax.ops.segment_sum(values.ravel(), groups.ravel(), count)[groups]
        return jnp.where(self.slots >= 0, jnp.maximum(total - values, 0), 0)


class _Fit(NamedTuple):
    """ln p, ln T[class, label], the clues' weights, and the α of `_with_noise`."""

    predicted: PerSlot
    noise: PerSlot
    weights: Weights
    evenness: Scalar


def _clues(geometry: Geometry, basis: Vectors, slots: Slots, chances: PerSlot) -> Clues:
    """How well each item suits each slot's class, by the others' `chances`; 0 if not at all."""
    # The last slot gets the mean clues of strangers' labels. With zeros there, a wrong label would
    # look likelier than the other classes that have no slot, and p would take it for no error.
    labels, count = slots[:, 0], jnp.sum(slots[:, 0] >= 0, dtype=jnp.uint32)
    stranger = take(
        labels, jnp.flatnonzero(labels >= 0, size=len(labels))[hashes(len(labels)) % count]
    )
    is_unnamed = (slots != stranger[:, None]).all(axis=1) & (labels >= 0)
    asked = slots.at[:, -1].set(jnp.where(is_unnamed, stranger, -1))
    chances = chances.at[:, -1].set(0)
    vote, fitted = geometry.vote(asked, chances), left_out_fit(basis, asked, chances)
    clues = jnp.stack(
        [
            jnp.log1p(vote / _LEAST_VOTE),
            jnp.log1p(jnp.maximum(fitted, 0) / _LEAST_FIT),
            geometry.towards_centroids(asked, chances),
        ]
    )
    usual = clues[:, :, -1].sum(axis=1, keepdims=True) / jnp.maximum(is_unnamed.sum(), 1)
    return clues.at[:, :, -1].set(usual)


def _with_noise(table: _Table, fit: _Fit) -> _Fit:
    """EM's step for T. With n_cy the other items' chance of class c and a wrong label y,

        T[c, y] = rate_c·(n_cy + α·frequency_y) / (Σ_y n_cy + α).

    α is large if errors are spread evenly, and small if each class has a few favourites.
    """
    chances = table.chances(fit.predicted + fit.noise)
    wrong = jnp.where(table.is_label, 0, chances)
    errors, alike = table.of_others(wrong), table.of_others(wrong, by_cell=True)
    overall = wrong.sum() / (table.is_present.sum() + _PRIOR_RIGHT)
    rate = (errors + _PRIOR_ITEMS * overall) / (table.of_others(chances) + _PRIOR_ITEMS)
    rate = jnp.clip(rate, _LEAST_RATE, 1 - _LEAST_RATE)
    even, total = fit.evenness * table.frequency, errors + fit.evenness
    noise = jnp.where(table.is_label, 1 - rate, rate * (alike + even) / total)
    # The likelihood is highest where α explains as many errors as it expects to.
    explained, expected = (
        1 + jnp.sum(wrong * share) for share in (even / (alike + even), fit.evenness / total)
    )
    evenness = jnp.clip(fit.evenness * (explained / expected) ** 2, 1, 1e4)
    return fit._replace(noise=jnp.log(noise), evenness=evenness)


def _ascend(
    table: _Table, clues: Clues, weights: Weights, usual: Weights, noise: PerSlot, is_used: Present
) -> Weights:
    """A Newton step in the weights ≥ 0, on Σ_i ln Σ_c p_ic·exp(noise_ic) - ‖w - usual‖²/2."""

    def objective(weights: Weights) -> Scalar:
        each = jax.nn.logsumexp(table.predicted(clues, weights) + noise, axis=1)
        return jnp.sum(each, where=is_used) - jnp.sum((weights - usual) ** 2) / 2

    logs = table.predicted(clues, weights)
    predicted, chances = (table.chances(logs + each) * is_used[:, None] for each in (0, noise))
    centred = clues - jnp.sum(clues * predicted[None], axis=2, keepdims=True)
    scores = jnp.sum(centred * chances[None], axis=2)
    slope = scores.sum(axis=1) + usual - weights
    # The scores' variance stands in for the Hessian, which need not be definite.
    is_free = (weights > 0) | (slope > 0)
    curvature = (scores @ scores.T) * (is_free[:, None] & is_free[None, :])
    root = inverse_root(curvature + jnp.diag(1 + 1e-4 * jnp.diag(curvature)))
    step = root @ root.T @ (slope * is_free)
    tried = jnp.maximum(weights[None] + jnp.outer(jnp.array([1, 0.3, 0.05, 0]), step), 0)
    return tried[jax.vmap(objective)(tried).argmax()]


def _clarity(table: _Table, predicted: PerSlot) -> Scalar:
    """The share of the classes' Gini impurity that p removes: 1 if it is sure, 0 if it is blind."""
    count = table.is_present.sum()
    named = jnp.where(table.slots >= 0, predicted, 0)
    blind = jnp.sum(named * (table.of_others(named) + named)) / count**2
    return jnp.clip((jnp.sum(named**2) / count - blind) / jnp.maximum(1 - blind, _TINY), 1e-3, 1)


def _with_verified(
    geometry: Geometry, table: _Table, predicted: PerSlot, noise: PerSlot, verified: Classes
) -> PerSlot:
    """The logits of Q, from a second softmax that is fitted to the verified classes.

    Its clues are ln p, ln T with the verified items counted in, a kernel ridge regression of what
    those two get wrong, and whether the class is the label. Each leaves the item itself out, and
    the weights start at Bayes' rule, so a few verified items change little that they do not show.
    """
    is_known = verified >= 0
    truth = 1.0 * ((table.slots == verified[:, None]) & is_known[:, None])
    counts = table.of_others(truth, by_cell=True) + _PRIOR_VERIFIED * jnp.exp(noise)
    noise = jnp.log(counts / (table.of_others(truth) + _PRIOR_VERIFIED) + _TINY)
    surprise = (truth - table.chances(predicted + noise)) * is_known[:, None]
    basis = ridge_basis(geometry.features, is_known)
    correction = left_out_fit(basis, table.slots, surprise, is_known)
    clues = jnp.stack([predicted - table.log_size, noise, 5 * correction, -1.0 * table.is_label])
    clues = jnp.where(table.log_size[None] > _ABSENT, clues, 0)
    usual, seen = jnp.array([1.0, 1.0, 0.0, 0.0]), _ABSENT * (1 - truth)

    def step(_: Int[Array, ""], weights: Weights) -> Weights:
        return _ascend(table, clues, weights, usual, seen, is_known)

    # A step moves a logit by about 1, and p may be sure of a wrong class.
    weights = jax.lax.fori_loop(0, _VERIFIED_STEPS, step, usual)
    return jnp.where(is_known[:, None], seen, table.predicted(clues, weights))
