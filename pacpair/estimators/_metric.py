"""Learning a distance under which near neighbours share a class."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from pacpair import _migrations
from pacpair._apps.selection import Setting, defaults, select
from pacpair._core.checks import require_count
from pacpair._core.labels import read_classes
from pacpair.estimators._arguments import FEATURES, generator, read_sample_weight
from pacpair.estimators._deep_metric import fit_deep_metric
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._features import FeatureModel
from pacpair.estimators._fingerprints import fingerprints
from pacpair.estimators._linear_metric import Labelled, fit_linear_metric
from pacpair.estimators._metric_certificate import MetricCertificate
from pacpair.estimators._neighbours import Points, Retrieval, disagreement
from pacpair.estimators._scaling import Codes, Matrix, Rows, Scaling, in_one_unit, survey
from pacpair.estimators._validation import Fit

_MOST_COMPONENTS = 128


class MetricLearner(
    MetricCertificate, ClassNamePrefixFeaturesOutMixin, TransformerMixin, FeatureModel
):
    """Learn a map g for nearest neighbours: P(same class) = sigmoid(b - ‖g(x) - g(x')‖²).

    A linear g starts as the identity or as Fisher's discriminant, by validation, and trains on each
    row's 30 nearest neighbours. With hidden layers it trains on all pairs, with 4·ln(1 + ‖·‖²) in
    place of ‖·‖², and a finite nu is that of `sampling.ItemGibbs`. The penalty pulls g back to its
    start.

    Args:
        n_components: the dimension of g; by default that of X, up to 128. The other arguments are
            those of `PairwiseRanker`, but `hidden_layer_sizes` takes only widths.

    Attributes:
        suspicion_: for each training row, the share of its nearest neighbours, weighted by
            1/rank, that belong to another class.

    >>> x = np.random.default_rng(0).normal(size=(150, 4))
    >>> learner = MetricLearner(random_state=0).fit(x, x[:, 2] > 0)
    >>> int(np.linalg.norm(learner.coefs_[0], axis=1).argmax())
    2
    """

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
        random_state: Any = None,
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

    def fit(self, X: Any, y: Any, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to class labels. A pair weighs the product of its rows' `sample_weight`."""
        x, labels = validate_data(self, X, y, ensure_min_samples=2, **FEATURES)
        weights = read_sample_weight(sample_weight, len(labels))
        classes, rows = read_classes(labels, len(labels)), np.flatnonzero(weights)
        if len(np.unique(classes[rows])) < 2:
            raise ValueError("there is no comparable pair: the rows with weight are of one class")
        settings, hidden, rng = self._settings(), self._widths(), generator(self.random_state)
        used = np.unique(classes[rows], return_inverse=True)[1]
        scaling = self._scaling(x[rows], used, weights[rows], rng)
        data = Labelled(scaling(x[rows]), used, weights[rows], self._size(x, hidden), settings, rng)
        found = fit_deep_metric(data, hidden) if hidden else fit_linear_metric(data)
        layers = FeatureMap(scaling, found.network.weights, found.network.biases)
        self._keep(Fit(layers, found.history, found.chosen, found.candidates))
        self._seen = fingerprints(x)
        self.suspicion_ = disagreement(self._map(x), classes, rows, rng)
        return self

    def transform(self, X: Any) -> Points:
        """g(x), in which Euclidean distance is the learned one."""
        return self._outputs(X)

    @property
    def _n_features_out(self) -> int:
        return self.coefs_[-1].shape[1]

    def _scaling(
        self, x: Matrix, classes: Codes, weights: Rows, rng: np.random.Generator
    ) -> Scaling:
        """A spread for each feature, unless neighbours agree clearly better in one unit for all."""
        standard = survey(x, robust=self.robust)
        if (folds := Retrieval.of(classes, weights, rng, defaults.FOLDS)) is None:
            return standard
        scalings = [standard, in_one_unit(standard)]
        merits = [
            np.hstack([folds.agreement(k, scaling(x[held])) for k, held in enumerate(folds.held)])
            for scaling in scalings
        ]
        return scalings[select(folds.evidence, merits)]

    def _size(self, x: Matrix, hidden: Sequence[int]) -> int:
        features = x.shape[1]
        size = min(features, _MOST_COMPONENTS) if self.n_components is None else self.n_components
        require_count("n_components", size)
        if size > features and not hidden:
            raise ValueError(f"n_components must not exceed X's {features} features; got {size}")
        return size
