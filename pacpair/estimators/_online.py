"""Ranking from a stream, in one pass and fixed memory."""

from typing import NamedTuple, Self, cast

import jax
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from pacpair import _migrations
from pacpair._apps import defaults
from pacpair._core.compiled import make_room_to_compile
from pacpair._core.labels import ArrayLike
from pacpair.estimators._arguments import Data, Seed, generator, read_features, read_labelled
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._late_features import LateFeatures
from pacpair.estimators._network import new_key
from pacpair.estimators._ranker import ONE_CLASS, keep_classes, share_in_order
from pacpair.estimators._scaling import Matrix, Rows, Scaling, fit_scaling
from pacpair.models import Linear
from pacpair.online import InverseSqrt, Learner, RSx, State
from pacpair.theory import StreamBound, Tally, misrankings

_BLOCK_VALUES = 2**22


class _Progress(NamedTuple):
    """A learner's state, with the scaling of the features that it was trained on."""

    state: State
    scaling: Scaling
    late: LateFeatures

    @property
    def scorer(self) -> FeatureMap:
        weights = np.asarray(cast(Linear, self.state.average).weights, float)
        return FeatureMap(self.scaling, [weights[:, None]], [])

    def fed(self, learner: Learner, x: Matrix, labels: Rows) -> "_Progress":
        """The fit after these rows. They are made dense a block at a time, to bound the memory."""
        state, scaling, late = self
        for rows in gen_batches(len(labels), max(_BLOCK_VALUES // x.shape[1], 1)):
            z, scaling, late = late.scaled(scaling, x[rows])
            state = learner.feed(state, z, labels[rows])
        state.raise_if_failed()
        return _Progress(state, scaling, late)


class OnlineRanker(BaseEstimator):
    """A linear ranker that meets each row once, and pairs it with a buffer of earlier ones.

    The first 256 rows fix the scaling of the features. One that is constant there is scaled by its
    first 32 other values. Every way of cutting a stream into chunks gives the same model.

    Args:
        buffer_size: how many rows are remembered, as a uniform sample of the past.
        step_size: c, for a step of c/√t on the scaled features.
        nu: multiply each pair's weight by exp(-loss/nu).
        penalty: λ, for λ/2·‖w‖².

    Attributes:
        classes_: as for `PairwiseRanker`, after `fit` only.

    >>> x = np.random.default_rng(0).normal(size=(600, 2))
    >>> ranker = OnlineRanker(random_state=0)
    >>> for chunk in np.split(x, 6):
    ...     ranker = ranker.partial_fit(chunk, chunk[:, 0] > 0)
    >>> ranker.score(x, x[:, 0] > 0) > 0.99
    True
    """

    __setstate__ = _migrations.upgrading(_migrations.online_ranker)

    def __init__(
        self,
        *,
        buffer_size: int = 100,
        step_size: float = 0.3,
        nu: float = np.inf,
        penalty: float = 0.0,
        random_state: Seed = None,
    ) -> None:
        self.buffer_size = buffer_size
        self.step_size = step_size
        self.nu = nu
        self.penalty = penalty
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def fit(self, X: Data, y: ArrayLike) -> Self:
        """Start afresh, and pass over the rows in order. Shuffle a file that is sorted by label."""
        x, labels = read_labelled(self, X, y, y_numeric=True, ensure_min_samples=2)
        if np.all(labels == labels[0]):
            raise ValueError(ONE_CLASS)
        self._learn(x, labels, is_first=True)
        keep_classes(self, labels)
        return self

    def partial_fit(self, X: Data, y: ArrayLike) -> Self:
        """Learn from the next rows of the stream. They may be few, or all of one label."""
        is_first = not self.__sklearn_is_fitted__()
        x, labels = read_labelled(self, X, y, y_numeric=True, reset=is_first)
        vars(self).pop("classes_", None)  # a stream may bring new labels without end
        return self._learn(x, labels, is_first=is_first)

    def _learn(self, x: Matrix, labels: Rows, *, is_first: bool) -> Self:
        learner = Learner(
            buffer=RSx(self.buffer_size),
            step_size=InverseSqrt(self.step_size),
            nu=None if self.nu == np.inf else self.nu,
            penalty=self.penalty or None,
        )
        if is_first or len(self._opening[1]) < defaults.OPENING:
            # The opening rows fix the scaling. Until all have come, each chunk changes it, so those
            # so far are kept, and learning starts again from the first.
            if not is_first:
                rows = [sparse.csr_array(self._opening[0]), sparse.csr_array(x)]
                x, labels = sparse.vstack(rows, format="csr"), np.append(self._opening[1], labels)
            opening = x[: defaults.OPENING].copy(), labels[: defaults.OPENING].copy()
            scaling = fit_scaling(opening[0], robust=True)
            make_room_to_compile()
            key = new_key(generator(self.random_state))
            state = learner.init(key, Linear(x.shape[1]), np.zeros(x.shape[1]))
            fit = _Progress(state, scaling, LateFeatures.of(opening[0])).fed(learner, *opening)
            x, labels = x[defaults.OPENING :], labels[defaults.OPENING :]
            tally, tested = Tally.empty(), fit.scorer
        else:
            opening, fit = self._opening, _Progress(self._state, self._scaling, self._late)
            tally, tested = self._tally, self._tested
        # Each stage tests one copy of the model, taken before it has seen any of the stage's rows.
        for rows, opens_stage in tally.stages(len(labels)):
            tested = fit.scorer if opens_stage or tested is None else tested
            fit = fit.fed(learner, x[rows], labels[rows])
            tally = tally.added(tested(x[rows])[:, 0], labels[rows], misrankings, skips_ties=True)
        self._opening, self._tally, self._tested = opening, tally, tested
        self._state, self._scaling, self._late = jax.device_get(fit.state), fit.scaling, fit.late
        return self

    def stream_bound(self, delta: float = 0.05) -> StreamBound:
        """Bound the mean misranking rate of the models along the stream, with no held-out data.

        After the first 256 rows, each block of 8 tests a recent copy of the model before it trains.
        The bound is for those copies on average, and **not for the last model**. It holds at all
        times at once, for independent rows that are each given once: a second pass voids it.
        """
        check_is_fitted(self)
        covered = (
            "The risk is the chance of misranking two new items whose labels differ, as a mean "
            "over the models that were tested along the stream. It is not that of the last model."
        )
        return self._tally.bound(delta, covered, skips_ties=True)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    @property
    def _map(self) -> FeatureMap:
        return _Progress(self._state, self._scaling, self._late).scorer

    @property
    def coef_(self) -> Rows:
        """The weight per unit of each raw feature."""
        return self._map.weights[0][:, 0] / self._scaling.scale

    def decision_function(self, X: Data) -> Rows:
        """One score per row; higher ranks first."""
        check_is_fitted(self)
        return self._map(read_features(self, X))[:, 0]

    # Scorers such as "roc_auc" call `decision_function`, but scikit-learn 1.6 lets them do so on an
    # estimator that is not a classifier only if the method's name is "predict".
    decision_function.__name__ = "predict"

    def predict(self, X: Data) -> Rows:
        """The scores of `decision_function`, not ranks or classes."""
        return self.decision_function(X)

    def score(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of comparable pairs in order, which for two labels is the AUC."""
        return share_in_order(self.decision_function(X), y, sample_weight)
