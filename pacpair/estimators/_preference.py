"""Learning from choices between two items with features."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import UInt64
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from pacpair import _migrations
from pacpair._apps.selection import Setting, defaults, select
from pacpair._core.labels import ArrayLike, read_codes
from pacpair.estimators._arguments import FEATURES, read_sample_weight
from pacpair.estimators._calibration import cross_entropy, excess_loss, logistic_fit, softened
from pacpair.estimators._comparisons import Comparing, errors, read_outcomes
from pacpair.estimators._constant import are_labelled, constant_setting, shows_advantage
from pacpair.estimators._features import FeatureScorer
from pacpair.estimators._fingerprints import fingerprints, refuse_training_rows, share_a_catalogue
from pacpair.estimators._scaling import Codes, Matrix, Rows
from pacpair.estimators._standard_errors import MOST_FEATURES, clustered_errors
from pacpair.estimators._tasks import Choosing, best_scale
from pacpair.estimators._validation import Validation
from pacpair.theory import Certificate, certify_comparisons, certify_pair_list

Items = UInt64[np.ndarray, "comparisons 2"]  # fingerprints


class PreferenceModel(Comparing, FeatureScorer):
    """Learn f and c with P(a beats b) = sigmoid(f(a) - f(b) + c), trusting some choices more.

    X has shape (comparisons, 2, features): an array, a `scipy.sparse.coo_array`, or a DataFrame
    whose columns have the two levels (option, feature).

    Args:
        calibrate: rescale the scores if that clearly fits held-out choices better, since q
            stretches their gaps and a penalty shrinks them.
        constant: whether to fit c, or leave it 0. "auto" fits it if X names its options by what
            they are, such as bus and car, or if the choices show that one place has an advantage.
            The other arguments are those of `PairwiseRanker`.

    Attributes:
        constant_: c, the first option's advantage in log-odds.
        standard_errors_: of a linear model's `coef_` and then of `constant_`, clustered by
            `groups`. They are NaN where there is nothing to estimate, or too little data.
        suspicion_: each training comparison's loss above the least that its outcome allows.

    >>> x = np.random.default_rng(0).normal(size=(200, 2, 3))
    >>> model = PreferenceModel(random_state=0).fit(x, x[:, 0, 0] > x[:, 1, 0])
    >>> model.predict([[[1, 0, 0], [0, 0, 0]]]).tolist()
    [1]
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    __setstate__ = _migrations.upgrading(_migrations.preference_model)

    def __init__(
        self,
        *,
        nu: Setting = "auto",
        penalty: Setting = "auto",
        hidden_layer_sizes: Sequence[int] | str = (),
        attack_radius: float = 0.0,
        robust: bool = True,
        epochs: int = 32,
        calibrate: bool = True,
        random_state: Any = None,
        constant: bool | str = "auto",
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
        self.calibrate = calibrate
        self.constant = constant

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def fit(
        self, X: Any, y: ArrayLike, groups: Any = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to outcomes: 1 if the first wins, 0 (or -1) if not, 0.5 for a tie, or a chance.

        Args:
            groups: an id per comparison, such as its respondent. Validation holds out whole ones,
                and the standard errors allow for what they share.
            sample_weight: one per comparison.
        """
        x: Any = validate_data(self, _items(X), **FEATURES)
        count = x.shape[0] // 2
        targets, weights = read_outcomes(y, count), read_sample_weight(sample_weight, count)
        items = fingerprints(x).reshape(count, 2)
        units = _units(items) if groups is None else read_codes("groups", groups, count)
        self._options, used = _options(X), weights > 0
        rows = x if used.all() else x[used.repeat(2)]
        choices = targets[used], units[used], weights[used]
        task = Choosing(*choices, self._has_constant(rows, Choosing(*choices, constant=False)))
        fit, problem = self._fit(rows, task)
        self.constant_ = fit.constant
        margins = None
        if problem.validation is not None:
            margins = self._calibrated(problem.validation, fit.chosen.held_out)
        self._remember_coding(y)
        fitted = self._margins(x)
        self._seen, self._out_of_fold = items, fitted.copy()
        if margins is not None:
            self._out_of_fold[np.flatnonzero(used)[problem.sampled[::2] // 2]] = margins
        # A network may have learned a wrong choice by heart.
        self.suspicion_ = excess_loss(self._out_of_fold if self.intercepts_ else fitted, targets)
        clusters = np.arange(len(task.targets)) if groups is None else task.units
        self.standard_errors_ = self._standard_errors(rows, task, clusters)
        return self

    def _has_constant(self, x: Matrix, task: Choosing) -> bool:
        if self.constant not in (True, False, "auto"):
            raise ValueError(f"constant must be True, False or 'auto'; got {self.constant!r}")
        is_auto = self.constant == "auto"
        wanted = constant_setting(self._options, task.targets) if is_auto else self.constant
        return shows_advantage(x, task) if wanted == "auto" else bool(wanted)

    def _calibrated(self, validation: Validation, held_out: Rows) -> Rows:
        """Rescale the model if the held-out choices clearly ask for it; and give their margins."""
        held, margins = validation.held, validation.held.margins(held_out)
        factor, shift = best_scale(held, held_out) if self.calibrate else 1.0, 0.0
        if validation.task.indicator is not None:  # a network has not met the constant yet
            scaled, targets = factor * margins[:, None], softened(held.targets)
            slopes, shift = logistic_fit(scaled, targets, held.weights)
            factor *= max(slopes.item(), 1e-3) if self.calibrate else 1.0
        merits = [-cross_entropy(m, held.targets) for m in (margins, factor * margins + shift)]
        merits[1] -= defaults.MATERIAL
        if self.nu_ == np.inf and select(validation.evidence, merits) == 0:
            factor, shift = 1.0, 0.0
        self.coefs_[-1], self.constant_ = factor * self.coefs_[-1], factor * self.constant_ + shift
        return factor * (held_out[::2] - held_out[1::2]) + shift

    def _standard_errors(self, x: Matrix, task: Choosing, clusters: Codes) -> Rows:
        if self.intercepts_ or x.shape[1] > MOST_FEATURES:
            return np.full(x.shape[1] + 1, np.nan)
        z = self._map.scaling(x, float)
        differences = z[::2] - z[1::2]
        differences = differences.toarray() if sparse.issparse(z) else differences
        design = np.c_[differences, np.full(len(differences), task.indicator is not None)]
        found = clustered_errors(design, self._margins(x), task.targets, task.weights, clusters)
        return found / np.append(self.scale_, 1)

    def score_items(self, X: Any) -> Rows:
        """The score f of single items, from X of shape (items, features)."""
        return self._outputs(X)[:, 0]

    def decision_function(self, X: Any) -> Rows:
        """The log-odds that the first item wins: f(first) - f(second) + c."""
        return self._margins(self._read(_items(X)), _options(X))

    def certify(
        self, X: Any, y: ArrayLike, delta: float = 0.05, *, groups: Any = None
    ) -> Certificate:
        """Bound the error on a new decided comparison, from held-out ones.

        Rows with equal features count as one item. If they recur here only as often as they
        recur from training, the design is that of fixed items; if more, that of a pair list. With
        `groups`, those are the independent units.
        """
        x = self._read(_items(X))
        items = fingerprints(x).reshape(-1, 2)
        refuse_training_rows(self._seen.sum(axis=1), items.sum(axis=1))
        targets = read_outcomes(y, len(items))
        wrong, is_tie = errors(self._margins(x, _options(X)), targets), targets == 0.5
        ids = np.unique(items, return_inverse=True)[1].reshape(-1, 2)
        ids[ids[:, 0] == ids[:, 1], 1] += ids.size  # equal features on both sides are two items
        is_known = share_a_catalogue(self._seen, items)
        if groups is None and not is_known and len(np.unique(ids)) < ids.size:
            return certify_pair_list(wrong, ids, tied=is_tie, delta=delta)
        if groups is not None:
            groups = read_codes("groups", groups, len(items))[~is_tie]
        return certify_comparisons(wrong[~is_tie], groups=groups, fixed_items=is_known, delta=delta)

    def _margins(self, x: Any, options: tuple[Any, ...] = ()) -> Rows:
        scores, constant = self._map(x)[:, 0], self.constant_
        if constant and options and are_labelled(self._options) and options != self._options:
            if options[::-1] != self._options:
                raise ValueError(f"the constant is for the options {self._options}; got {options}")
            constant = -constant
        return scores[::2] - scores[1::2] + constant


def _options(X: Any) -> tuple[Any, ...]:
    is_named = isinstance(X, pd.DataFrame) and X.columns.nlevels == 2
    return tuple(X.columns.unique(0)) if is_named else ()


def _items(X: Any) -> Any:
    """One row per item: the first and then the second of each comparison."""
    if isinstance(X, pd.DataFrame) and X.columns.nlevels == 2:
        options = [X[option] for option in X.columns.unique(0)]
        names = options[0].columns
        if any(set(option.columns) != set(names) for option in options):
            raise ValueError("the options in X must have the same features")
        return pd.DataFrame(_items(np.stack([o[names] for o in options], axis=1)), columns=names)
    X = X if sparse.issparse(X) else np.asarray(X)
    if X.ndim != 3 or X.shape[1] != 2:
        raise ValueError(f"X must have shape (comparisons, 2, features); got {X.shape}")
    return X.reshape((2 * X.shape[0], X.shape[2]))


def _units(items: Items) -> Codes:
    """What a fold keeps together: comparisons linked by shared items.

    If those links join most of the data, the items are fixed, and only repeats stay together.
    """
    first, second = np.unique(items, return_inverse=True)[1].reshape(-1, 2).T
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (items.size, items.size))
    units = connected_components(links, directed=False)[1][first]
    if np.bincount(units).max() > len(units) / defaults.FOLDS:
        units = items.sum(axis=1)
    return np.unique(units, return_inverse=True)[1]
