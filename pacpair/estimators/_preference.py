"""Learning from choices between two items with features.

After the estimator come its two questions of inference: whether the first option has an advantage,
and the standard errors of the weights.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, UInt64
from scipy import linalg, sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.special import expit
from sklearn.utils import Tags

from pacpair import _migrations
from pacpair._apps import defaults
from pacpair._apps.ratings import cross_entropy, excess_loss, logistic_fit, solve
from pacpair._apps.selection import Setting, select
from pacpair._core.labels import ArrayLike, read_codes
from pacpair.estimators._arguments import (
    Data,
    Ids,
    Seed,
    read_features,
    read_outcomes,
    read_sample_weight,
)
from pacpair.estimators._comparisons import Comparing, errors
from pacpair.estimators._features import FeatureScorer
from pacpair.estimators._fingerprints import fingerprints, refuse_training_rows, share_a_catalogue
from pacpair.estimators._linear import design_of
from pacpair.estimators._scaling import Codes, Columns, Matrix, Rows, as_dense, fit_scaling
from pacpair.estimators._tasks import ChoiceTask, PerPair, Validation, best_scale, softened
from pacpair.theory import Certificate, certify_comparisons, certify_pair_list

Items = UInt64[np.ndarray, "comparisons 2"]  # fingerprints

# Names that say where an option stands, or how it fared, and not what it is.
_PLACES = re.compile(r"(.*[\W_])?([a-z]|first|second|left|right|one|two)|.*\d", re.IGNORECASE)
_OUTCOMES = re.compile(
    r"(.*[\W_])?(chosen|rejected|winner|loser|preferred|other|better|worse|win|lose|pos|neg"
    r"|positive|negative)",
    re.IGNORECASE,
)
_EVIDENCE = 2.0  # nats, which is two standard errors
# Shares of the decided choices that one place wins. From the first, some or all of the options may
# have been put in order by their outcome, and from the second they surely were.
_LOPSIDED, _ORDERED = 0.7, 0.97
_MOST_FEATURES = 1024  # with standard errors, whose covariance is a dense matrix


class PreferenceModel(Comparing, FeatureScorer):
    """Learn f and c with P(a beats b) = sigmoid(f(a) - f(b) + c), trusting some choices more.

    X has shape (comparisons, 2, features): an array, a `scipy.sparse.coo_array`, or a DataFrame
    whose columns have the two levels (option, feature).

    Args:
        calibrate: rescale the scores if that clearly fits held-out choices better, since q
            stretches their gaps and a penalty shrinks them.
        constant: whether to fit c, or leave it 0. "auto" fits it if X names its options by what
            they are, such as bus and car, or if the choices show that one place has an advantage;
            but not where the outcome seems to have set their order, as for winner and loser.
            The other arguments are those of `PairwiseRanker`.

    Attributes:
        constant_: c, the first option's advantage in log-odds.
        standard_errors_: of a linear model's `coef_` and then of `constant_`, clustered by
            `groups`. They are the sandwich errors of the unpenalised fit, and NaN for a network,
            past 1,024 features, or if the choices are predicted perfectly.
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
        random_state: Seed = None,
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
        self,
        X: Data,
        y: ArrayLike,
        groups: Ids | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit to outcomes: 1 if the first wins, 0 (or -1) if not, 0.5 for a tie, or a chance.

        Args:
            groups: an id per comparison, such as its respondent. Validation holds out whole ones,
                and the standard errors allow for what they share.
            sample_weight: one per comparison.
        """
        x = read_features(self, _items(X), reset=True)
        count = x.shape[0] // 2
        targets, weights = read_outcomes(y, count), read_sample_weight(sample_weight, count)
        items = fingerprints(x).reshape(count, 2)
        units = _units(items) if groups is None else read_codes("groups", groups, count)
        self._options, self._has_groups, used = _options(X), groups is not None, weights > 0
        rows = x if used.all() else x[used.repeat(2)]
        choices = targets[used], units[used], weights[used]
        task = ChoiceTask(*choices, self._has_constant(rows, ChoiceTask(*choices, constant=False)))
        fit, inputs = self._fit(rows, task)
        self.constant_ = fit.constant
        margins = None
        if inputs.validation is not None:
            margins = self._calibrated(inputs.validation, fit.chosen.held_out)
        self._remember_coding(y)
        fitted = self._margins(x)
        self._seen, self._out_of_fold = items, fitted.copy()
        if margins is not None:
            self._out_of_fold[np.flatnonzero(used)[inputs.sampled[::2] // 2]] = margins
        # A network may have learned a wrong choice by heart.
        self.suspicion_ = excess_loss(self._out_of_fold if self.intercepts_ else fitted, targets)
        clusters = np.arange(len(task.targets)) if groups is None else task.units
        self.standard_errors_ = self._standard_errors(rows, task, clusters)
        return self

    def _has_constant(self, x: Matrix, task: ChoiceTask) -> bool:
        if self.constant not in (True, False, "auto"):
            raise ValueError(f"constant must be True, False or 'auto'; got {self.constant!r}")
        is_auto = self.constant == "auto"
        wanted = constant_setting(self._options, task.targets) if is_auto else self.constant
        return _shows_advantage(x, task) if wanted == "auto" else bool(wanted)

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
        if self.nu_ == np.inf and select(validation.cases, merits) == 0:
            factor, shift = 1.0, 0.0
        self.coefs_[-1], self.constant_ = factor * self.coefs_[-1], factor * self.constant_ + shift
        return factor * (held_out[::2] - held_out[1::2]) + shift

    def _standard_errors(self, x: Matrix, task: ChoiceTask, clusters: Codes) -> Rows:
        if self.intercepts_ or x.shape[1] > _MOST_FEATURES:
            return np.full(x.shape[1] + 1, np.nan)
        z = self._map.scaling(x, float)
        differences = as_dense(z[::2] - z[1::2])
        design = np.c_[differences, np.full(len(differences), task.indicator is not None)]
        found = _clustered_errors(design, self._margins(x), task.targets, task.weights, clusters)
        return found / np.append(self.scale_, 1)

    def score_items(self, X: Data) -> Rows:
        """The score f of single items, from X of shape (items, features)."""
        return self._outputs(X)[:, 0]

    def decision_function(self, X: Data) -> Rows:
        """The log-odds that the first item wins: f(first) - f(second) + c."""
        return self._margins(self._read(_items(X)), _options(X))

    def certify(
        self, X: Data, y: ArrayLike, delta: float = 0.05, *, groups: Ids | None = None
    ) -> Certificate:
        """Bound the error on a new decided comparison, from held-out ones.

        Rows with equal features count as one item. If they recur here only as often as they
        recur from training, the design is that of fixed items; if more, that of a pair list. With
        `groups`, those are the independent units.
        """
        x = self._read(_items(X))
        items = fingerprints(x).reshape(-1, 2)
        refuse_training_rows(self._seen.sum(axis=1), items.sum(axis=1))
        if self._has_groups and groups is None:
            raise ValueError(
                "the model was fitted with groups, so certify needs them too; if these choices are "
                "independent, give each a group of its own"
            )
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

    def _margins(self, x: Matrix, options: tuple[Hashable, ...] = ()) -> Rows:
        scores, constant = self._map(x)[:, 0], self.constant_
        if constant and options and _are_labelled(self._options) and options != self._options:
            if options[::-1] != self._options:
                raise ValueError(f"the constant is for the options {self._options}; got {options}")
            constant = -constant
        return scores[::2] - scores[1::2] + constant


def _options(X: Data) -> tuple[Hashable, ...]:
    if isinstance(X, pd.DataFrame) and X.columns.nlevels == 2:
        return tuple(X.columns.unique(0))
    return ()


def _items(X: Any) -> Matrix:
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


def constant_setting(options: Sequence[Hashable], targets: Rows) -> bool | str:
    """True for options that are named for what they are, and "auto" for mere places.

    It is False where the outcome put the options in order, since new ones have no such order.
    """
    first, second = np.sum(targets > 0.5), np.sum(targets < 0.5)
    if _are_labelled(options):
        return bool(first and second)
    is_ordered = max(first, second) >= _ORDERED * (first + second)
    return False if is_ordered or any(_OUTCOMES.fullmatch(str(o)) for o in options) else "auto"


def _are_labelled(options: Sequence[Hashable]) -> bool:
    return not all(_PLACES.fullmatch(str(o)) or _OUTCOMES.fullmatch(str(o)) for o in options)


def _shows_advantage(x: Matrix, task: ChoiceTask) -> bool:
    """Whether a constant explains the choices better than the features alone, by likelihood ratio.

    If a feature always tells the places apart, it does not, and that feature keeps its weight.
    """
    is_kept, thinned = task.thinned(np.random.default_rng(0), defaults.MOST_VALIDATED)
    pairs = thinned.listed(np.random.default_rng(0), np.ones(is_kept.sum(), bool))
    x, weights = x[is_kept], pairs.weights / pairs.weights.mean()
    z = fit_scaling(x, thinned.groups, robust=True)(x, float)
    is_first = np.resize([1.0, 0.0], (z.shape[0], 1))
    wider = sparse.hstack([z, is_first], "csr") if sparse.issparse(z) else np.hstack([z, is_first])

    def fitted(z: Matrix) -> tuple[float, Columns]:
        ridge, start = defaults.TEXTBOOK_RIDGE, np.zeros(z.shape[1])
        found = solve(design_of(z, pairs), pairs.targets, weights, ridge, start, tolerance=1e-7)
        loss = weights @ cross_entropy(found.margins, pairs.targets)
        return loss + ridge * found.w @ found.w / 2, found.w

    loss, w = fitted(wider)
    if fitted(z)[0] - loss <= _EVIDENCE:
        return False
    margins = pairs.margins(z @ w[:-1])
    of_first, of_second = margins[pairs.targets > 0.5], -margins[pairs.targets < 0.5]
    fewer, more = sorted([len(of_first), len(of_second)])
    if more < _LOPSIDED * (more + fewer) or not fewer:
        return bool(fewer)
    # With the winners first, the features say nothing about the few that were corrected later.
    do_features_matter = special.chdtrc(len(w) - 1, 2 * max(fitted(is_first)[0] - loss, 0)) < 0.01
    # With only some of them first, winners lead by as much in either place. Against a real
    # advantage, the other place needs more.
    noise = np.sqrt(sum(np.var(leads) / len(leads) for leads in (of_first, of_second)))
    return bool(do_features_matter and abs(of_first.mean() - of_second.mean()) > 2.5 * noise)


def _clustered_errors(
    differences: Float[np.ndarray, "pairs features"],
    margins: PerPair,
    targets: PerPair,
    weights: PerPair,
    clusters: Codes,
) -> Columns:
    """The root of the diagonal of G/(G - 1)·H⁺·(Σ_g s_g·s_gᵀ)·H⁺, over G clusters.

    H is the Hessian of the unpenalised loss and s_g a cluster's gradient. Where features repeat,
    as a category's do, H⁺ gives the error of the shortest w, which is the one that a ridge picks.
    It is NaN for a feature that never differs, and for all if the data cannot bound them.
    """
    chances, clusters = expit(margins), np.unique(clusters, return_inverse=True)[1]
    count, features = clusters.max() + 1, differences.shape[1]
    is_separated = np.all(margins * (2 * targets - 1) > 0) and np.isin(targets, (0, 1)).all()
    if count < 2 or len(margins) <= features or is_separated:
        return np.full(features, np.nan)
    hessian = (differences.T * (weights * chances * (1 - chances))) @ differences
    slopes = sparse.csr_array((weights * (chances - targets), (clusters, np.arange(len(margins)))))
    influences = slopes @ differences @ linalg.pinvh(hessian, rtol=1e-12)
    errors = np.sqrt(count / (count - 1) * (influences**2).sum(axis=0))
    return np.where(np.diag(hessian) > 0, errors, np.nan)
