"""A certificate for any network from its training items: PAC-Bayes over Gaussian weights.

The bound fails silently if the prior has seen the items that measure it, or if anything but the
Gaussian weights has. So `certify_posterior` makes the split itself, calls the user's training, and
takes from the posterior nothing but those weights. The proof is in docs/proofs.md.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pacpair._core.arrays import take_rows
from pacpair._core.checks import require, require_count, require_finite
from pacpair._core.labels import as_ids, read_classes, read_grades, require_known
from pacpair._core.types import Items, Model, Parameters, Scalar
from pacpair.losses._objective import for_each
from pacpair.metrics import Ids
from pacpair.models import for_inference, margin, similarity_of
from pacpair.models._frozen import frozen_mask
from pacpair.pairs import Example
from pacpair.theory._betting import mean_bound
from pacpair.theory._certificate import Certificate, require_delta
from pacpair.theory._designs import StudyDesign, read_labels, seeded_by
from pacpair.theory._embeddings import class_design, triplet_sampler
from pacpair.theory._inequalities import kl_inverse
from pacpair.training import Run

Error = Literal["triplet", "pair", "ranking"]
Rows = Int[np.ndarray, " rows"]
Flags = tuple[bool, ...]  # one for each leaf of a model
# Gives that many examples, as indices. A target of 1/2 marks tied labels.
Draw = Callable[[np.random.Generator, int], Example]

_SD_EXPONENTS = range(-12, 4)  # the bound pays for every sd, so any may be chosen on its data
_SAMPLING_SHARE = 0.05  # of delta, for the Monte Carlo
_TRIES = 100  # posteriors whose Monte Carlo estimates all hold at once
_TILT = 0.9  # γ in the proof
_EXAMPLES = 32  # for each draw of the weights


@dataclass(frozen=True, eq=False)
class PosteriorCertificate:
    """With probability at least 1 - `delta`, the error of N(`model`, `sd`²·I) is at most `bound`.

    Attributes:
        estimate, bound, delta, effective_size, assumption: as for a `Certificate`.
        sd: of each weight, in the prior and the posterior.
        kl: KL(posterior ‖ prior), in nats.
        model, prior: the two means. The bound is for `sample`'s networks, not for `model` itself.
        rows: the items that the prior did not see, on which the error was measured.
    """

    estimate: float
    bound: float
    delta: float
    effective_size: float
    assumption: str
    sd: float
    kl: float
    model: Any = field(repr=False)
    prior: Any = field(repr=False)
    rows: Rows = field(repr=False)
    _is_random: Flags = field(repr=False)

    @property
    def is_vacuous(self) -> bool:
        return self.bound >= 1

    def sample(self, key: PRNGKeyArray) -> Any:
        """One network from the posterior, in inference mode."""
        return _sample(key, self.model, self._is_random, self.sd)

    def __str__(self) -> str:
        claim = self.estimate, self.bound, self.delta, self.effective_size, self.assumption
        return str(Certificate(*claim))


def certify_posterior(
    key: PRNGKeyArray,
    items: Items,
    labels: Ids,
    *,
    fit_prior: Callable[[Any, Any], Model],
    fit_posterior: Callable[[Any, Any, Any, Callable[[Any], Scalar]], Model],
    error: Error = "triplet",
    sd: float = 2**-7,
    prior_share: float = 0.5,
    draws: int = 4000,
    delta: float = 0.05,
) -> PosteriorCertificate:
    """Train a Gaussian posterior over a network on all the items, and bound its error on new ones.

    The prior N(w₀, sd²·I) sees a random share of the items. The posterior N(w, sd²·I) sees all, by
    any loss and sampler. With KL = ‖w - w₀‖²/(2·sd²), and the other items worth m independent ones,

        error ≤ klinv(its error on those items, (KL + ln(160/(0.95·delta)))/(0.9·m)).

    That error is bounded in turn by Monte Carlo, with the rest of delta. With one key and one
    `fit_prior`, you may try up to 100 choices of `sd` and `fit_posterior`, and report the best.

    The certificate also has `kl`, `sd`, the means `model` and `prior`, the `rows` that measured it,
    and `sample(key)`, which draws one of the networks whose mean error is bounded.

    Args:
        items: an array, or a pytree of arrays, with a row for each independent item.
        fit_prior: `(items, labels) -> model`, for w₀. It must use no data but its arguments, and
            data that is independent of `items`. That includes any scaling and tuning.
        fit_posterior: `(prior, items, labels, penalty) -> model`, for w. `penalty(model)` is KL/m,
            which suits `train(..., penalty=penalty)`. Only the trained arrays of the result are
            kept: frozen arrays and BatchNorm's statistics stay the prior's.
        error: "triplet" or, balanced between same-class and other-class pairs, "pair", both for
            classes; or "ranking", the misranking rate of a scorer, as in `certify_ranking`.
        sd: it is rounded to a power of two, from 2^-12 to 2^3. Lower it if the estimate is far
            above the error of `model`. If the KL is above about 10, raise it or the penalty.
        prior_share: of the items, or of each class. At 0, `fit_prior` gets none.
        draws: of the weights. Each is tested on 32 random pairs or triplets.
    """
    require_known("items and labels", (key, items, labels))
    require_delta(delta)
    require_count("draws", draws)
    require(0 <= prior_share < 1, "prior_share must lie in [0, 1)", prior_share)
    if error not in ("triplet", "pair", "ranking"):
        raise ValueError(f"error must be 'triplet', 'pair' or 'ranking'; got {error!r}")
    is_allowed = 0 < sd < math.inf and round(math.log2(sd)) in _SD_EXPONENTS
    require(is_allowed, "sd must lie between 2^-12 and 2^3", sd)
    sd = 2.0 ** round(math.log2(sd))
    items, labels = _read_items(items, labels)
    seed = np.asarray(jax.random.key_data(key))
    seen, rows = _split(seeded_by(seed), labels, error, prior_share)
    design, draw = _design(labels[rows], error)
    measured = jax.tree.map(lambda leaf: jnp.asarray(leaf[rows]), items)

    fitted = fit_prior(jax.tree.map(lambda leaf: leaf[seen], items), labels[seen])
    prior = _own_copy("fit_prior", fitted)
    is_random = _trained_arrays(prior, measured, error)
    penalty = _Penalty(_weights(prior, is_random), jnp.asarray(1 / (2 * sd**2 * design.size)))
    fitted = fit_posterior(_own_copy("fit_prior", prior), items, labels, penalty)
    model = _with_weights(prior, _own_copy("fit_posterior", fitted), is_random)

    start, end = (
        np.concatenate(
            [np.ravel(w) for w in jax.tree.leaves(_weights(each, is_random))], dtype=float
        )
        for each in (prior, model)
    )
    kl = float(np.sum((end - start) ** 2)) / (2 * sd**2)
    # The weights seed the draws, so that no posterior can be fitted to its own.
    rng = seeded_by(seed, end, np.array(sd))
    keys = jax.random.split(jax.random.fold_in(key, rng.integers(2**31)), draws)
    examples = draw(rng, draws * _EXAMPLES)
    shaped = jax.tree.map(lambda leaf: leaf.reshape(draws, _EXAMPLES), examples)
    errors = np.asarray(_errors(keys, model, is_random, jnp.asarray(sd), measured, shaped), float)

    bound = partial(posterior_bound, errors, kl, design.size)
    design = design.given(
        f"The network's trained weights are drawn from N(model, {sd:g}²·I); the error is the mean "
        "over those draws. The prior, and any preprocessing, used no items but those given to "
        "`fit_prior`."
    )
    found = design.certify_untied(float(errors.mean()), bound, delta)
    return PosteriorCertificate(*found[:5], sd, kl, model, prior, rows, is_random)


def posterior_bound(
    errors: Float[np.ndarray, " draws"], kl: float, size: float, delta: float
) -> float:
    """From each draw's error on a sample of the examples among items that are worth `size`."""
    on_items = mean_bound(errors, _SAMPLING_SHARE * delta / _TRIES)
    for_one_sd = (1 - _SAMPLING_SHARE) * delta / len(_SD_EXPONENTS)
    return kl_inverse(on_items, (kl - math.log((1 - _TILT) * for_one_sd)) / (_TILT * size))


def _read_items(items: Items, labels: Ids) -> tuple[Items, np.ndarray]:
    labels = as_ids(labels)
    items = jax.tree.map(lambda leaf: leaf if eqx.is_array(leaf) else np.asarray(leaf), items)
    shapes = [leaf.shape for leaf in jax.tree.leaves(items)]
    if labels.ndim != 1 or {shape[:1] for shape in shapes} != {labels.shape}:
        raise ValueError(
            "items must be an array, or a pytree of arrays, with a row for each label; got shapes "
            f"{shapes[:3]} for labels of shape {labels.shape}"
        )
    return items, labels


def _split(
    rng: np.random.Generator, labels: np.ndarray, error: Error, share: float
) -> tuple[Rows, Rows]:
    """The prior's rows and the others. Only a bound that is given the labels may split by them."""
    count = len(labels)
    if error == "ranking":
        strata = np.zeros_like(read_grades(labels, count))
    else:
        strata = read_classes(labels, count)
    order, sizes = np.lexsort((rng.permutation(count), strata)), np.bincount(strata)
    places = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    is_seen = places < np.repeat((share * sizes).astype(int), sizes)
    return np.sort(order[is_seen]), np.sort(order[~is_seen])


def _design(labels: np.ndarray, error: Error) -> tuple[StudyDesign, Draw]:
    if error == "ranking":
        return _ranking_design(labels)
    classes = read_classes(labels, len(labels))
    study, draw_triplets = class_design(classes, of_pairs=error == "pair"), triplet_sampler(classes)

    def draw(rng: np.random.Generator, count: int) -> Example:
        anchor, similar, dissimilar = draw_triplets(rng, count)
        if error == "triplet":
            return Example((anchor, similar, dissimilar), np.ones(count))  # pyright: ignore[reportArgumentType]
        is_same = np.arange(count) % 2 == 0
        return Example((anchor, np.where(is_same, similar, dissimilar)), 1.0 * is_same)  # pyright: ignore[reportArgumentType]

    return study, draw


def _ranking_design(labels: np.ndarray) -> tuple[StudyDesign, Draw]:
    read = read_labels(labels, len(labels), None)
    grades, size = read.grades, len(labels)

    def draw(rng: np.random.Generator, count: int) -> Example:
        if read.has_two_classes:
            first, second = (rng.choice(np.flatnonzero(grades == each), count) for each in (1, 0))
        else:
            first = rng.integers(size, size=count)
            second = (first + rng.integers(1, size, count)) % size
        return Example((first, second), (1 + np.sign(grades[first] - grades[second])) / 2)  # pyright: ignore[reportArgumentType]

    return read.design, draw


def _own_copy(name: str, model: Model) -> Model:
    """A copy, since a Flax model can be trained in place, and an array donated."""
    if isinstance(model, Run) or not callable(model):
        raise TypeError(
            f"{name} must return a model, such as run.model; got {type(model).__name__}"
        )
    require_finite(f"the model from {name}", model)
    return jax.tree.map(lambda leaf: jnp.copy(leaf) if eqx.is_array(leaf) else leaf, model)


def _trained_arrays(prior: Model, items: Items, error: Error) -> Flags:
    """True for the leaves that are Gaussian. The prior's program decides them, not the data."""
    if (similarity_of(prior) is None) != (error == "ranking"):
        raise ValueError(
            "error='ranking' is for a scorer, and 'triplet' and 'pair' are for a model with a "
            f"`compare` method, such as `models.Metric`; got {error!r} for {type(prior).__name__}"
        )
    w, rest = eqx.partition(prior, _is_real)
    example = Example((take_rows(items, jnp.array(0)),) * 2, jnp.ones(()))
    is_frozen = frozen_mask(lambda w: margin(for_inference(eqx.combine(w, rest)), example), w)
    flags = iter(jax.tree.leaves(is_frozen))
    is_random = tuple(_is_real(leaf) and not next(flags) for leaf in jax.tree.leaves(prior))
    require(any(is_random), "the prior has no float arrays to train")
    return is_random


def _is_real(leaf: object) -> bool:
    return eqx.is_inexact_array(leaf) and not jnp.iscomplexobj(leaf)


def _weights(model: Model, is_random: Flags) -> list[Array | None]:
    """The Gaussian leaves, each in its place among the model's."""
    leaves = zip(jax.tree.leaves(model), is_random, strict=True)
    return [leaf if flag else None for leaf, flag in leaves]


class _Penalty(eqx.Module):
    """KL/m. As a pytree, it lets `train` compile once for all priors and sds."""

    centre: list[Array | None]
    strength: Scalar

    def __call__(self, model: Parameters) -> Scalar:
        leaves = zip(jax.tree.leaves(model), self.centre, strict=True)
        return self.strength * sum(jnp.sum((w - w0) ** 2) for w, w0 in leaves if w0 is not None)


def _with_weights(prior: Model, fitted: Model, is_random: Flags) -> Model:
    """The prior with the Gaussian leaves of `fitted`. The KL would not pay for any other change."""
    (old, tree), new = jax.tree.flatten(prior), jax.tree.leaves(fitted)
    if type(fitted) is not type(prior) or list(map(np.shape, old)) != list(map(np.shape, new)):
        raise ValueError("fit_posterior must return a model with the prior's structure and shapes")
    leaves = zip(old, new, is_random, strict=True)
    return jax.tree.unflatten(tree, [w.astype(w0.dtype) if flag else w0 for w0, w, flag in leaves])


def _sample(key: PRNGKeyArray, model: Model, is_random: Flags, sd: float | Scalar) -> Model:
    leaves, tree = jax.tree.flatten(model)
    for place, w in enumerate(_weights(model, is_random)):
        if w is not None:
            # Half precision has too few normal values. Rounding the sum is part of the network.
            dtype = jnp.promote_types(w.dtype, jnp.float32)
            noise = jax.random.normal(jax.random.fold_in(key, place), w.shape, dtype)
            leaves[place] = (w + sd * noise).astype(w.dtype)
    return for_inference(jax.tree.unflatten(tree, leaves))


@eqx.filter_jit
def _errors(
    keys: PRNGKeyArray,
    model: Model,
    is_random: Flags,
    sd: Scalar,
    items: Items,
    examples: Example,
) -> Float[Array, " draws"]:
    """Each draw's mean error. A zero margin counts 1/2, a NaN counts 1, and tied labels 0."""

    def error_of(draw: tuple[PRNGKeyArray, Example]) -> Scalar:
        key, indices = draw
        margins = for_each(partial(margin, _sample(key, model, is_random, sd)), items, indices)
        sides = 2 * indices.target - 1
        is_wrong = jnp.where(jnp.isnan(margins), 1, (1 - sides * jnp.sign(margins)) / 2)
        return jnp.mean(is_wrong * abs(sides))

    return jax.lax.map(error_of, (keys, examples))
