"""Learning a distance under which near neighbours share a class.

After the estimator come the searches for neighbours that judge a metric, and then the two ways of
choosing one: `fit_linear_metric`, and `fit_deep_metric`, which trains the network of `_head.py`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.covariance import ledoit_wolf
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from pacpair import _migrations
from pacpair._apps import defaults
from pacpair._apps.ratings import Curves
from pacpair._apps.selection import HeldOutCases, Setting, folds_by_unit, select
from pacpair._core.checks import require_count
from pacpair._core.compiled import make_room_to_compile
from pacpair._core.labels import ArrayLike, read_classes
from pacpair._core.settings import as_float
from pacpair.adversary import Adversary
from pacpair.estimators._arguments import Data, Seed, generator, read_labelled, read_sample_weight
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._features import FeatureModel
from pacpair.estimators._fingerprints import Fingerprints, fingerprints, refuse_training_rows
from pacpair.estimators._head import HeadTraining
from pacpair.estimators._network import (
    Network,
    Pull,
    adversary_of,
    capacity_for,
    items_of,
    new_key,
    padded_source,
    typical_norm,
)
from pacpair.estimators._scaling import (
    Codes,
    Matrix,
    Rows,
    Scaling,
    as_dense,
    fit_scaling,
    in_one_unit,
)
from pacpair.estimators._tasks import Candidate, FeatureFit, Settings
from pacpair.models import Metric, Scalar
from pacpair.pairs import Pairs, listed
from pacpair.sampling import Gibbs
from pacpair.theory import Certificate, certify_metric
from pacpair.training import describe_failures, train

Points = Float[np.ndarray, "rows components"]
Indices = Int[np.ndarray, " some"]
Map = Float[np.ndarray, "features components"]
Candidates = Float[np.ndarray, "candidates 2"]  # nu and the penalty

_MOST_COMPONENTS = 128
_MOST_SEARCHED = 2**13 - 1  # rows, in one search for neighbours
_MOST_DISCRIMINATED = 1024  # features; the discriminant needs their dense covariance


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FeatureModel):
    """Learn a map g under which near neighbours, by ‖g(x) - g(x')‖, share a class.

    A linear g starts as the identity or as Fisher's discriminant, by validation, and trains on each
    row's 30 nearest neighbours, with the margin b - ‖g(x) - g(x')‖². With hidden layers, g(x) is
    x·P plus a network of x, at unit length from 16 components on. It starts as the principal axes,
    and trains by InfoNCE on rows that `sampling.LabelPosterior(nu=nu)` draws. The penalty pulls g
    back to its start.

    Args:
        n_components: the dimension of g; by default that of X, up to 128. The other arguments are
            those of `PairwiseRanker`, but `hidden_layer_sizes` takes only widths.

    Attributes:
        skip_: with hidden layers P, which acts on the scaled features; else None.
        unit_length_: whether `transform` gives rows of length 1.
        suspicion_: for each training row, the share of its nearest neighbours, weighted by
            1/rank, that belong to another class.

    >>> x = np.random.default_rng(0).normal(size=(150, 4))
    >>> learner = MetricLearner(random_state=0).fit(x, x[:, 2] > 0)
    >>> int(np.linalg.norm(learner.coefs_[0], axis=1).argmax())
    2
    """

    _seen: Fingerprints | None
    __setstate__ = _migrations.upgrading(_migrations.metric_learner)

    def __init__(
        self,
        *,
        n_components: int | None = None,
        nu: Setting = "auto",
        penalty: Setting = "auto",
        hidden_layer_sizes: Sequence[int] = (),
        attack_radius: float = 0.0,
        robust: bool = True,
        epochs: int = 16,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            nu=nu,
            penalty=penalty,
            hidden_layer_sizes=hidden_layer_sizes,
            attack_radius=attack_radius,
            robust=robust,
            epochs=epochs,
            random_state=random_state,
        )
        self.n_components = n_components

    def fit(self, X: Data, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to class labels. A pair weighs the product of its rows' `sample_weight`."""
        x, labels = read_labelled(self, X, y, ensure_min_samples=2)
        weights = read_sample_weight(sample_weight, len(labels))
        classes, rows = read_classes(labels, len(labels)), np.flatnonzero(weights)
        if len(np.unique(classes[rows])) < 2:
            raise ValueError("there is no comparable pair: the rows with weight are of one class")
        settings, hidden, rng = self._settings(), self._widths(), generator(self.random_state)
        used = np.unique(classes[rows], return_inverse=True)[1]
        scaling = self._scaling(x[rows], used, weights[rows], hidden, rng)
        size = self._size(x, hidden)
        data = MetricInputs(scaling, scaling(x[rows]), used, weights[rows], size, settings, rng)
        self._keep(fit := fit_deep_metric(data, hidden) if hidden else fit_linear_metric(data))
        self.skip_, self.unit_length_ = fit.map.skip, fit.map.unit_length
        self._seen = fingerprints(x)
        self.suspicion_ = disagreement(self._map(x), classes, rows, rng)
        return self

    def transform(self, X: Data) -> Points:
        """g(x), in which Euclidean distance is the learned one."""
        return self._outputs(X)

    def certify(
        self, X: Data, y: ArrayLike, delta: float = 0.05, *, threshold: float | None = None
    ) -> Certificate:
        """Bound how often a new row is nearer to one of another class than to one of its own.

        X and y are held-out rows and their classes, and the bound is for those classes. With a
        `threshold` on the distance, it is for the balanced error of pairs: see
        `theory.certify_metric`.
        """
        points = self.transform(X)
        if self._seen is not None:
            refuse_training_rows(self._seen, fingerprints(self._read(X)))
        return certify_metric(points, y, threshold=threshold, delta=delta)

    @property
    def _map(self) -> FeatureMap:
        return super()._map._replace(skip=self.skip_, unit_length=self.unit_length_)

    @property
    def _n_features_out(self) -> int:
        return self.coefs_[-1].shape[1]

    def _scaling(
        self,
        x: Matrix,
        classes: Codes,
        weights: Rows,
        hidden: Sequence[int],
        rng: np.random.Generator,
    ) -> Scaling:
        """A spread for each feature, unless neighbours agree clearly better in one unit for all.

        For a network on many features of like spread, as an embedding's are, it is the reverse.
        """
        standard = fit_scaling(x, robust=self.robust)
        scalings, spreads = [standard, in_one_unit(standard)], standard.scale
        is_even = spreads.max() < defaults.LIKE_SPREAD * np.quantile(spreads, 0.05)
        if hidden and len(spreads) > defaults.WIDE and is_even:
            scalings.reverse()
        if (folds := Retrieval.of(classes, weights, rng, defaults.FOLDS)) is None:
            return scalings[0]
        merits = [
            np.hstack([folds.agreement(k, scaling(x[held])) for k, held in enumerate(folds.held)])
            for scaling in scalings
        ]
        return scalings[select(folds.cases, merits)]

    def _size(self, x: Matrix, hidden: Sequence[int]) -> int:
        features = x.shape[1]
        size = min(features, _MOST_COMPONENTS) if self.n_components is None else self.n_components
        require_count("n_components", size)
        if size > features and not hidden:
            raise ValueError(f"n_components must not exceed X's {features} features; got {size}")
        return size


def typical_size(classes: Codes) -> float:
    """Of the class that the median row is in."""
    return float(np.median(np.bincount(classes)[classes]))


def has_small_classes(classes: Codes) -> bool:
    """Whether rows taken at random would meet too few of their class, and there are many."""
    shares = max(defaults.FOLDS, len(classes) / _MOST_SEARCHED)
    return typical_size(classes) < defaults.SMALL_CLASS * shares and classes.max() >= 20


def sample(rng: np.random.Generator, classes: Codes, rows: Indices) -> Indices:
    """As many of the rows as one search takes. Small classes are taken whole."""
    if not has_small_classes(classes):
        return rng.permutation(rows)[:_MOST_SEARCHED]
    return rows[np.argsort(rng.permutation(classes.max() + 1)[classes[rows]])][:_MOST_SEARCHED]


def nearest(points: Matrix, count: int) -> tuple[Points, Int[np.ndarray, "rows count"]]:
    """The distances and places of each point's nearest others."""
    search = NearestNeighbors(n_neighbors=min(count, points.shape[0] - 1), algorithm="brute")
    return search.fit(points).kneighbors()


class Retrieval(NamedTuple):
    """Folds on which a metric is judged by the neighbours that held-out rows find among themselves.

    Training rows are left out of that search, since a metric may have memorised their labels.
    """

    classes: Codes
    kept: list[Indices]
    held: list[Indices]
    cases: HeldOutCases

    @classmethod
    def of(
        cls, classes: Codes, weights: Rows, rng: np.random.Generator, most_folds: int
    ) -> "Retrieval | None":
        """None if the data is too small. Folds are added until they hold out enough rows."""
        rows = np.arange(len(classes))
        if len(rows) < 3 * defaults.FOLDS:
            return None
        units, strata = (rows, classes)
        if has_small_classes(classes):
            units, strata = classes, np.bincount(classes)
        count = min(most_folds, -(-defaults.ENOUGH_HELD * defaults.FOLDS // len(rows)))
        folds = folds_by_unit(rng, units, strata)[:count]
        held = [sample(rng, classes, rows[is_held]) for is_held in folds]
        tested = np.hstack(held)
        cases = HeldOutCases(weights[tested] / weights[tested].sum(), np.stack([units[tested]] * 2))
        return cls(classes, [rows[~is_held] for is_held in folds], held, cases)

    def agreement(self, fold: int, points: Matrix) -> Rows:
        """For each held-out row, the share of its neighbours that are of its class."""
        classes = self.classes[self.held[fold]]
        count = np.clip(typical_size(classes) - 1, 1, defaults.VALIDATION_NEIGHBOURS)
        return (classes[nearest(points, int(count))[1]] == classes[:, None]).mean(axis=1)


def disagreement(points: Points, classes: Codes, known: Indices, rng: np.random.Generator) -> Rows:
    """The share of each row's neighbours among `known`, by 1/rank, that are of another class.

    A row has at most as many neighbours as its class has other members.
    """
    is_exact = has_small_classes(classes[known])  # a sample would miss most rows' class-mates
    members = known if is_exact else sample(rng, classes, known)
    mates = np.bincount(classes[members], minlength=classes.max() + 1)[classes] - 1
    mates = mates.clip(1, defaults.NEIGHBOURS)
    search = NearestNeighbors(n_neighbors=min(mates.max() + 1, len(members)))
    lists = members[search.fit(points[members]).kneighbors(points, return_distance=False)]
    is_other = lists != np.arange(len(points))[:, None]
    ranks = is_other.cumsum(axis=1)
    votes = (is_other & (ranks <= mates[:, None])) / np.maximum(ranks, 1)
    return np.average(classes[lists] != classes[:, None], axis=1, weights=votes)


class MetricInputs(NamedTuple):
    """What a metric is fitted from: scaled rows with their classes and weights."""

    scaling: Scaling
    z: Matrix
    classes: Codes
    weights: Rows
    components: int
    settings: Settings
    rng: np.random.Generator


def fit_linear_metric(data: MetricInputs) -> FeatureFit:
    """Choose the start, and then train every (nu, penalty) from it at once."""
    nus = sorted(data.settings.nus or defaults.METRIC_NUS, reverse=True)
    grid = np.array([*product(nus, data.settings.penalties or defaults.METRIC_PENALTIES)])
    folds = Retrieval.of(data.classes, data.weights, data.rng, defaults.FOLDS)
    start, candidates, best = _euclidean, [Candidate(*row) for row in grid], 0
    if folds is not None:
        start = _better_start(data, folds)
    if folds is not None and len(grid) > 1:
        merits = _merits(data, folds, lambda rows: _trained(data, start(data, rows), grid, rows)[0])
        candidates = [Candidate(*row) for row in np.c_[grid, merits @ folds.cases.weights]]
        best = select(folds.cases, merits, plain=np.sum(grid[:, 0] == nus[0]))
        unmoved = int(grid[:, 1].argmax())
        if data.settings.penalties is None and not select(folds.cases, merits[[unmoved, best]]):
            best = unmoved
    rows = np.arange(len(data.classes))
    maps, history = _trained(data, start(data, rows), grid, rows)
    history = {name: values[best] for name, values in history.items()}
    return FeatureFit(
        FeatureMap(data.scaling, [maps[best]], []), history, candidates[best], candidates
    )


def _euclidean(data: MetricInputs, rows: Indices) -> Map:
    """The identity or, for fewer components, the leading singular vectors."""
    if data.components == data.z.shape[1]:
        return np.eye(data.components)
    z = data.z[sample(data.rng, data.classes, rows)]
    axes = randomized_svd(z, data.components, random_state=0)[2].T
    return np.pad(axes, ((0, 0), (0, data.components - axes.shape[1])))


def _discriminant(data: MetricInputs, rows: Indices) -> Map:
    """Fisher's directions, each of unit variance within classes and then scaled by √(b/(1 + b)).

    b is a direction's variance between classes. For Gaussian classes, the squared distance is then
    the log-odds of two rows' being of different classes, up to a line.
    """
    rows = sample(data.rng, data.classes, rows)
    z, classes = as_dense(data.z[rows]).astype(float), data.classes[rows]
    residuals = z - pd.DataFrame(z).groupby(classes).transform("mean").to_numpy()
    freedom = max(len(z) - len(np.unique(classes)), 1)
    within = ledoit_wolf(residuals, assume_centered=True)[0] * len(z) / freedom
    between = np.atleast_2d(np.cov(z - residuals, rowvar=False))
    ratios, axes = linalg.eigh(between, within + 1e-6 * np.eye(len(within)))
    ratios = np.maximum(ratios - (1 - freedom / len(z)), 1e-3)  # less what chance gives the means
    return (axes * np.sqrt(ratios / (1 + ratios)))[:, ::-1][:, : data.components]


def _better_start(data: MetricInputs, folds: Retrieval) -> Callable[[MetricInputs, Indices], Map]:
    starts = [_euclidean, _discriminant][: 1 + (data.z.shape[1] <= _MOST_DISCRIMINATED)]
    merits = _merits(data, folds, lambda rows: [start(data, rows) for start in starts])
    return starts[select(folds.cases, merits)]


def _merits(
    data: MetricInputs, folds: Retrieval, fit: Callable[[Indices], Iterable[Map]]
) -> Float[np.ndarray, "maps cases"]:
    """The agreement of every held-out row, under each of the maps that `fit` gives."""
    return np.hstack(
        [
            [folds.agreement(fold, data.z[held] @ matrix) for matrix in fit(kept)]
            for fold, (kept, held) in enumerate(zip(folds.kept, folds.held, strict=True))
        ]
    )


def _trained(
    data: MetricInputs, start: Map, grid: Candidates, rows: Indices
) -> tuple[Float[np.ndarray, "candidates features components"], Curves]:
    """Every candidate's map and history. They share the neighbours of the first candidate."""
    _, z, classes, weights, _, settings, rng = data
    distances = nearest(z[sample(rng, classes, rows)] @ start, defaults.NEIGHBOURS)[0]
    typical = np.median(distances[distances > 0]) if distances.any() else 1.0
    matrix = as_float(start * np.sqrt(defaults.THRESHOLD) / typical)
    anchor = Metric(Network([matrix], []), threshold=defaults.THRESHOLD)
    models = jax.tree.map(lambda leaf: np.stack([leaf] * len(grid)), anchor)
    items, capacity = items_of(z, settings), 32 * capacity_for(min(len(classes), _MOST_SEARCHED))
    make_room_to_compile()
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
) -> tuple[Metric, Curves, Array]:
    """One `vmap` of the core's loop, for the epochs between two searches."""
    epochs, steps, batch = defaults.EPOCHS_PER_SEARCH, defaults.METRIC_STEPS, defaults.METRIC_BATCH

    def fit(start: Metric, nu: Scalar, penalty: Scalar) -> tuple[Metric, Curves, Array]:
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


def fit_deep_metric(data: MetricInputs, hidden: Sequence[int]) -> FeatureFit:
    """Validation chooses the inputs' noise, then nu and the penalty, and how far to go."""
    scaling, z, classes, weights, _, settings, rng = data
    rows = np.arange(len(classes))
    distances = nearest(z[sample(rng, classes, rows)], 1)[0]
    gap = float(np.median(distances[distances > 0])) if distances.any() else 0.0
    training = HeadTraining(z, classes, weights, _euclidean(data, rows), hidden, settings, rng)
    nus = sorted(settings.nus, reverse=True) if settings.nus else defaults.HEAD_NUS
    candidates = [Candidate(*each) for each in product(nus, settings.penalties or [0.0])]
    noises, shares = np.multiply(defaults.HEAD_NOISES, gap), defaults.SHARES_OF_TRAINING
    noise, best, share = 0, 0, 0
    if (folds := Retrieval.of(classes, weights, rng, defaults.HEAD_FOLDS)) is not None:
        choose = partial(select, folds.cases, lead=defaults.HEAD_LEAD)
        posteriors = [training.posterior(kept) for kept in folds.kept]

        def validated(setting: Candidate, noise: float) -> tuple[int, Rows]:
            """The place of its best share of the training, and the merits with that."""
            heads = [training.run(setting, noise, each)[0] for each in posteriors]
            merits = [
                np.hstack(
                    [
                        folds.agreement(k, training.layers(scaling, head, share).of_scaled(z[held]))
                        for k, (head, held) in enumerate(zip(heads, folds.held, strict=True))
                    ]
                )
                for share in shares
            ]
            share = choose(merits)
            return share, merits[share]

        tried = [validated(candidates[0], each) for each in noises]
        noise = choose([merits for _, merits in tried])
        tried = [tried[noise], *(validated(each, noises[noise]) for each in candidates[1:])]
        merits = np.array([merits for _, merits in tried])
        scores = merits @ folds.cases.weights
        candidates = [c._replace(score=score) for c, score in zip(candidates, scores, strict=True)]
        best = choose(merits, plain=len(candidates) // len(nus))
        share = tried[best][0]
    head, history = training.run(candidates[best], noises[noise], training.posterior(rows))
    layers = training.layers(scaling, head, shares[share])
    return FeatureFit(layers, history, candidates[best], candidates)
