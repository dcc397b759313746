"""A metric with hidden layers, trained on all the pairs within batches of rows."""

from collections.abc import Sequence
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from pacpair._apps.selection import defaults, select
from pacpair._core.settings import as_float
from pacpair.estimators._linear_metric import Embedding, Labelled
from pacpair.estimators._neighbours import Indices, Retrieval
from pacpair.estimators._network import Network, capacity_for, random_network, typical_norm
from pacpair.estimators._scan import (
    Epoch,
    Pull,
    adversary_of,
    epochs_of,
    items_of,
    padded_source,
    warn_of_epochs,
)
from pacpair.estimators._validation import Candidate
from pacpair.models import Metric, Scalar
from pacpair.pairs import Spanned, same_class
from pacpair.sampling import ItemGibbs
from pacpair.training import Trainer


class _HeavyTailed(Metric):
    """The margin b - 4·ln(1 + ‖g(x) - g(x')‖²), so that a far, wrong class-mate pulls little."""

    def compare(self, a: Float[Array, "*outputs"], b: Float[Array, "*outputs"]) -> Scalar:
        return self.threshold - defaults.DEEP_SHARPNESS * jnp.log1p(jnp.sum((a - b) ** 2))


def fit_deep_metric(data: Labelled, hidden: Sequence[int]) -> Embedding:
    """Validation chooses uniform sampling or q over items, and whether to stop early."""
    z, classes, weights, components, settings, rng = data
    sizes = [z.shape[1], *hidden, components]
    first = random_network(rng, sizes, typical_norm(z))
    first.weights[-1] *= np.sqrt(defaults.THRESHOLD / components)
    network = Network(first.weights, first.biases, dropout=defaults.DEEP_DROPOUT)
    start = jax.tree.map(as_float, _HeavyTailed(network, threshold=as_float(defaults.THRESHOLD)))
    items, capacity = items_of(z, settings), capacity_for(len(classes))
    pairs = same_class(np.arange(len(classes)), classes, balanced=True)
    pairs = padded_source(pairs, items, capacity)
    assert isinstance(pairs, Spanned)

    def run(setting: Candidate, rows: Indices) -> list[Epoch]:
        """The checkpoints of one run, the last first."""
        factors = np.bincount(rows, weights[rows], capacity)
        source = jax.jit(Spanned.reweighted)(pairs, as_float(factors))
        epochs = epochs_of(_trainer(data, setting, start), start, source, rng)
        stops = np.ceil(np.multiply(defaults.CHECKPOINTS, settings.epochs))
        found = {len(e.history["risk"]): e for e in epochs if len(e.history["risk"]) in stops}
        return [found[stop] for stop in stops]

    nus = sorted(settings.nus or defaults.DEEP_NUS, reverse=True)
    candidates = [Candidate(*setting) for setting in product(nus, settings.penalties or [0.0])]
    best, stop = 0, 0
    if (folds := Retrieval.of(classes, weights, rng, defaults.DEEP_FOLDS)) is not None:

        def merits_of(setting: Candidate, fold: int) -> list[np.ndarray]:
            held = z[folds.held[fold]]
            epochs = run(setting, folds.kept[fold])
            return [folds.agreement(fold, e.model.embedding.outputs(held)) for e in epochs]

        merits = [np.hstack([merits_of(c, k) for k in range(len(folds.held))]) for c in candidates]
        stops = [select(folds.evidence, list(each), lead=defaults.DEEP_LEAD) for each in merits]
        kept = [each[stop] for each, stop in zip(merits, stops, strict=True)]
        scores = np.array(kept) @ folds.evidence.weights
        candidates = [c._replace(score=score) for c, score in zip(candidates, scores, strict=True)]
        plain = len(candidates) // len(nus)
        # That uniform sampling must stop early is itself the clear evidence that q needs.
        lead = 0 if all(stops[:plain]) else defaults.CLEAR_LEAD
        best = select(folds.evidence, kept, plain, lead)
        stop, gains = stops[best], merits[best][0] - merits[best][1]
        noise = folds.evidence.standard_error(gains)
        if stop == 0 and folds.evidence.weights @ gains > defaults.DEEP_UNCONVERGED + noise:
            warn_of_epochs()
    model, history = run(candidates[best], np.arange(len(classes)))[stop]
    return Embedding(model.embedding.times(1.0), history, candidates[best], candidates)


def _trainer(data: Labelled, setting: Candidate, start: Metric) -> Trainer:
    adversary = adversary_of(data.settings)
    return Trainer(
        epochs=data.settings.epochs,
        steps=defaults.DEEP_STEPS,
        batch_size=defaults.DEEP_BATCH if adversary else 1,  # an attack needs its own pair
        batch_items=None if adversary else defaults.DEEP_BATCH,
        sampler=ItemGibbs(setting.nu, method="pool", warmup=defaults.DEEP_WARMUP),
        optimizer=optax.adam,
        step_size=defaults.DEEP_STEP,
        penalty=Pull(as_float(setting.penalty), start),
        adversary=adversary,
    )
