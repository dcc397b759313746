"""A linear metric: a textbook start, improved on each row's nearest neighbours."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray
from scipy import linalg, sparse
from sklearn.covariance import ledoit_wolf
from sklearn.utils.extmath import randomized_svd

from pacpair._apps.selection import defaults, select
from pacpair._core.settings import as_float
from pacpair.adversary import Adversary
from pacpair.estimators._neighbours import MOST_ROWS, Indices, Retrieval, nearest, sample
from pacpair.estimators._network import Network, capacity_for, typical_norm
from pacpair.estimators._scaling import Codes, Matrix, Rows
from pacpair.estimators._scan import Pull, adversary_of, items_of, new_key, padded_source
from pacpair.estimators._validation import Candidate, History, Settings
from pacpair.models import Metric, Scalar
from pacpair.pairs import Pairs, listed
from pacpair.sampling import Gibbs
from pacpair.training import describe_failures, train

Map = Float[np.ndarray, "features components"]
Grid = Float[np.ndarray, "candidates 2"]  # nu and the penalty

_MOST_DISCRIMINATED = 1024  # features; the discriminant needs their dense covariance


class Labelled(NamedTuple):
    """What a metric is fitted from: scaled rows with their classes and weights."""

    z: Matrix
    classes: Codes
    weights: Rows
    components: int
    settings: Settings
    rng: np.random.Generator


class Embedding(NamedTuple):
    """A trained map, and the candidates from which its setting was chosen."""

    network: Network
    history: History
    chosen: Candidate
    candidates: list[Candidate]


def fit_linear_metric(data: Labelled) -> Embedding:
    """Choose the start, and then train every (nu, penalty) from it at once."""
    nus = sorted(data.settings.nus or defaults.METRIC_NUS, reverse=True)
    grid = np.array([*product(nus, data.settings.penalties or defaults.METRIC_PENALTIES)])
    folds = Retrieval.of(data.classes, data.weights, data.rng, defaults.FOLDS)
    start, candidates, best = _euclidean, [Candidate(*row) for row in grid], 0
    if folds is not None:
        start = _better_start(data, folds)
    if folds is not None and len(grid) > 1:
        merits = _merits(data, folds, lambda rows: _trained(data, start(data, rows), grid, rows)[0])
        candidates = [Candidate(*row) for row in np.c_[grid, merits @ folds.evidence.weights]]
        best = select(folds.evidence, merits, plain=np.sum(grid[:, 0] == nus[0]))
        unmoved = int(grid[:, 1].argmax())
        if data.settings.penalties is None and not select(folds.evidence, merits[[unmoved, best]]):
            best = unmoved
    rows = np.arange(len(data.classes))
    maps, history = _trained(data, start(data, rows), grid, rows)
    history = {name: values[best] for name, values in history.items()}
    return Embedding(Network([maps[best]], []), history, candidates[best], candidates)


def _euclidean(data: Labelled, rows: Indices) -> Map:
    """The identity or, for fewer components, the leading singular vectors."""
    if data.components == data.z.shape[1]:
        return np.eye(data.components)
    z = data.z[sample(data.rng, data.classes, rows)]
    axes = randomized_svd(z, data.components, random_state=0)[2].T
    return np.pad(axes, ((0, 0), (0, data.components - axes.shape[1])))


def _discriminant(data: Labelled, rows: Indices) -> Map:
    """Fisher's directions, each of unit variance within classes and then scaled by √(b/(1 + b)).

    b is a direction's variance between classes. For Gaussian classes, the squared distance is then
    the log-odds of two rows' being of different classes, up to a line.
    """
    rows = sample(data.rng, data.classes, rows)
    z, classes = data.z[rows].astype(float), data.classes[rows]
    z = z.toarray() if sparse.issparse(z) else z
    residuals = z - pd.DataFrame(z).groupby(classes).transform("mean").to_numpy()
    freedom = max(len(z) - len(np.unique(classes)), 1)
    within = ledoit_wolf(residuals, assume_centered=True)[0] * len(z) / freedom
    between = np.atleast_2d(np.cov(z - residuals, rowvar=False))
    ratios, axes = linalg.eigh(between, within + 1e-6 * np.eye(len(within)))
    ratios = np.maximum(ratios - (1 - freedom / len(z)), 1e-3)  # less what chance gives the means
    return (axes * np.sqrt(ratios / (1 + ratios)))[:, ::-1][:, : data.components]


def _better_start(data: Labelled, folds: Retrieval) -> Callable[[Labelled, Indices], Map]:
    starts = [_euclidean, _discriminant][: 1 + (data.z.shape[1] <= _MOST_DISCRIMINATED)]
    merits = _merits(data, folds, lambda rows: [start(data, rows) for start in starts])
    return starts[select(folds.evidence, merits)]


def _merits(
    data: Labelled, folds: Retrieval, fit: Callable[[Indices], Any]
) -> Float[np.ndarray, "maps cases"]:
    """The agreement of every held-out row, under each of the maps that `fit` gives."""
    return np.hstack(
        [
            [folds.agreement(fold, data.z[held] @ matrix) for matrix in fit(kept)]
            for fold, (kept, held) in enumerate(zip(folds.kept, folds.held, strict=True))
        ]
    )


def _trained(
    data: Labelled, start: Map, grid: Grid, rows: Indices
) -> tuple[Float[np.ndarray, "candidates features components"], History]:
    """Every candidate's map and history. They share the neighbours of the first candidate."""
    z, classes, weights, _, settings, rng = data
    distances = nearest(z[sample(rng, classes, rows)] @ start, defaults.NEIGHBOURS)[0]
    typical = np.median(distances[distances > 0]) if distances.any() else 1.0
    matrix = as_float(start * np.sqrt(defaults.THRESHOLD) / typical)
    anchor = Metric(Network([matrix], []), threshold=defaults.THRESHOLD)
    models = jax.tree.map(lambda leaf: np.stack([leaf] * len(grid)), anchor)
    items, capacity = items_of(z, settings), 32 * capacity_for(min(len(classes), MOST_ROWS))
    step_size, histories = as_float(defaults.METRIC_STEP / max(typical_norm(z), 2)), []
    for _ in range(-(-settings.epochs // defaults.EPOCHS_PER_SEARCH)):
        members = sample(rng, classes, rows)
        points = z[members] @ models.embedding.weights[0][0]
        lists = members[nearest(points, defaults.NEIGHBOURS)[1]]
        sides = np.stack([members.repeat(lists.shape[1]), lists.ravel()], axis=1)
        is_same, products = np.equal(*classes[sides.T]), weights[sides].prod(axis=1)
        pairs = listed(np.arange(len(classes)), sides, is_same, weights=products)
        models, history, status = jax.device_get(
            _train_all(
                new_key(rng),
                models,
                anchor,
                padded_source(pairs, items, capacity),
                as_float(grid),
                step_size,
                adversary_of(settings),
            )
        )
        if failures := describe_failures(status):
            raise RuntimeError(failures)
        histories.append(history)
    history = jax.tree.map(lambda *parts: np.hstack(parts).astype(float), *histories)
    return models.embedding.weights[0].astype(float), history


@eqx.filter_jit
def _train_all(
    key: PRNGKeyArray,
    starts: Metric,
    anchor: Metric,
    pairs: Pairs,
    grid: Float[Array, "candidates 2"],
    step_size: Scalar,
    adversary: Adversary | None,
) -> tuple[Metric, History, Array]:
    """One `vmap` of the core's loop, for the epochs between two searches."""
    epochs, steps, batch = defaults.EPOCHS_PER_SEARCH, defaults.METRIC_STEPS, defaults.METRIC_BATCH

    def fit(start: Metric, nu: Scalar, penalty: Scalar) -> tuple[Metric, History, Array]:
        run = train(
            key,
            start,
            pairs,
            epochs=epochs,
            steps=steps,
            batch_size=batch,
            # Every candidate then visits the same pairs, whose features are gathered once.
            sampler=Gibbs(nu, method="weighted", pool_size=steps * batch),
            optimizer=optax.adam,
            step_size=lambda step: step_size * (1 - step / (epochs * steps)),
            penalty=Pull(penalty, anchor),
            adversary=adversary,
            average=0.5,
        )
        history = {name: getattr(run.history, name) for name in ("risk", "q_risk", "kl")}
        return run.model, history, run.status

    return jax.vmap(fit)(starts, *jnp.transpose(grid))
