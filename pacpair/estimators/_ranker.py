"""Ranking rows by a binary, graded or real label, and a scorer for searches over such rankers."""

from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.metrics import make_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from pacpair import _migrations
from pacpair._apps.ratings import cross_entropy, excess_loss, logistic_fit
from pacpair._core.labels import ALL_TIED, ArrayLike, read_codes, read_grades, read_groups
from pacpair.estimators._arguments import Data, Ids, read_labelled, read_sample_weight
from pacpair.estimators._features import FeatureScorer
from pacpair.estimators._fingerprints import fingerprints, refuse_training_rows
from pacpair.estimators._scaling import Codes, Rows
from pacpair.estimators._tasks import Folds, RankingTask, softened
from pacpair.metrics import misranking_rate, ndcg
from pacpair.theory import Certificate, certify_ranking

ONE_CLASS = (
    f"{ALL_TIED} (one class). scikit-learn does not stratify a ranker's folds: in "
    "cross-validation, pass cv=StratifiedKFold(shuffle=True)"
)
_NO_QUERIES = (
    "the ranker was fitted with qid, but the score got none and would rank all rows as one query; "
    "pass qid, and in a search use sklearn.config_context(enable_metadata_routing=True)"
)


class PairwiseRanker(FeatureScorer):
    """Learn scores that put rows with higher labels first, trusting some pairs more than others.

    Args:
        nu: the temperature of q ∝ exp(-loss/nu); `inf` is uniform sampling. "auto" or a list
            chooses by four-fold validation, with whole queries held out.
        penalty: λ, for λ/2·‖w‖² beside the mean pair loss; chosen like nu.
        hidden_layer_sizes: none for a linear model, which is solved exactly; the widths of an
            MLP's hidden layers; "network" for one made for tables; or "auto" for the linear model,
            that network or their blend, by validation.
        attack_radius: train against an adversary who moves the difference of a pair's scaled
            features this far. It takes a linear model or given widths, and no wide sparse X.
        robust: compress each feature's tails. A linear model does so only if that validates better,
            and its `coef_` then holds within `limit_`.
        epochs: the most times that q is computed.

    Attributes:
        suspicion_: for each training row, how surprising its label is given its score, in nats.
        calibration_: a and b of `predict_proba`; None unless there were two labels.
        classes_: the labels from low to high, unless most rows have a label of their own.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0] > 0
    >>> y[x[:, 0].argmax()] = False
    >>> ranker = PairwiseRanker(random_state=0).fit(x, y)
    >>> bool(ranker.suspicion_.argmax() == x[:, 0].argmax())
    True
    """

    __metadata_request__fit: ClassVar = {"qid": True, "clusters": True}
    __metadata_request__score: ClassVar = {"qid": True}
    __setstate__ = _migrations.upgrading(_migrations.ranker)

    def fit(
        self,
        X: Data,
        y: ArrayLike,
        qid: Ids | None = None,
        *,
        clusters: Ids | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit to rows in any order. Of a large set's pairs, a weighted sample stands for all.

        Args:
            qid: a query id per row. Only rows of one query are compared.
            clusters: an id per row, shared by rows that are alike, such as one patient's.
                Validation holds out whole ones.
            sample_weight: one per row. A pair weighs the product of its two, and a query the mean
                of its rows.
        """
        x, labels = read_labelled(self, X, y, ensure_min_samples=2)
        names = getattr(self, "feature_names_in_", ())
        queries = [name for name in names if name.strip().lower() in ("qid", "query_id")]
        if queries and qid is None:
            raise ValueError(
                f"the column {queries[0]!r} of X would be a feature, and rows would be compared "
                "across queries; pass it as qid, or rename it"
            )
        count = len(labels)
        grades, groups = read_grades(labels, count), read_groups(qid, count)
        weights = read_sample_weight(sample_weight, count)
        used = np.flatnonzero(weights)
        units = None if clusters is None else read_codes("clusters", clusters, count)[used]
        task = RankingTask(
            grades[used], None if qid is None else groups[used], weights[used], units
        )
        if not task.rivals(np.ones(len(task.grades))).any():
            raise ValueError(ONE_CLASS)
        fit, inputs = self._fit(x if weights.all() else x[used], task)
        self._has_queries, self._has_clusters = qid is not None, clusters is not None
        self._seen = fingerprints(x)

        scores = self._map(x)[:, 0]
        held_out = scores.copy()
        if inputs.validation is not None:
            rows = used[inputs.sampled]
            held_out[rows] = _aligned(fit.chosen.held_out, inputs.validation.folds, scores[rows])
        self._out_of_fold = held_out
        self.calibration_ = _platt_line(held_out, grades, weights) if grades.max() == 1 else None
        keep_classes(self, labels)
        # A network may have learned a wrong label by heart.
        self.suspicion_ = _surprise(
            held_out if self.intercepts_ else scores, grades, groups, weights
        )
        return self

    def decision_function(self, X: Data) -> Rows:
        """One score per row; higher ranks first.

        A row's score does not depend on its query.
        """
        return self._outputs(X)[:, 0]

    # scikit-learn 1.6 scores a non-classifier only by a method of this name.
    decision_function.__name__ = "predict"

    def predict(self, X: Data) -> Rows:
        """The scores of `decision_function`, not ranks or classes."""
        return self.decision_function(X)

    @available_if(lambda self: not self.__sklearn_is_fitted__() or self.calibration_ is not None)
    def predict_proba(self, X: Data) -> Float[np.ndarray, "rows 2"]:
        """The chances of the lower and the higher label. Only a ranker of two labels has them.

        They are sigmoid(a·score + b), fitted to the scores of held-out folds (Platt scaling).
        """
        scores = self.decision_function(X)
        slope, intercept = self.calibration_ or (0, 0)
        return expit(np.outer(slope * scores + intercept, [-1, 1]))

    def score(
        self,
        X: Data,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        qid: Ids | None = None,
    ) -> float:
        """The share of comparable pairs in order, which for two labels is the AUC.

        After a fit with `qid` it needs `qid`. To pool the rows, give them all the same.
        """
        scores = self.decision_function(X)
        if self._has_queries and qid is None:
            raise ValueError(_NO_QUERIES)
        return share_in_order(scores, y, sample_weight, qid)

    def certify(
        self,
        X: Data,
        y: ArrayLike,
        delta: float = 0.05,
        *,
        qid: Ids | None = None,
        clusters: Ids | None = None,
    ) -> Certificate:
        """Bound the misranking rate on new data, from held-out rows, queries or clusters.

        The designs are those of `theory.certify_ranking`.
        """
        x = self._read(X)
        refuse_training_rows(self._seen, fingerprints(x))
        if self._has_queries and qid is None:
            raise ValueError("the ranker was fitted with qid, so certify needs qid too")
        if self._has_clusters and clusters is None:
            raise ValueError("the ranker was fitted with clusters, so certify needs them too")
        return certify_ranking(self._map(x)[:, 0], y, groups=qid, clusters=clusters, delta=delta)

    def least_trusted(
        self, X: Data, y: ArrayLike, k: int = 10, *, qid: Ids | None = None
    ) -> pd.DataFrame:
        """The k pairs of highest loss, so lowest q. Row `first` is labelled above `second`."""
        return self._extreme_pairs("least_trusted", X, y, k, qid)

    def most_trusted(
        self, X: Data, y: ArrayLike, k: int = 10, *, qid: Ids | None = None
    ) -> pd.DataFrame:
        """The k pairs of lowest loss, as in `least_trusted`."""
        return self._extreme_pairs("most_trusted", X, y, k, qid)

    def _extreme_pairs(
        self, method: str, X: Data, y: ArrayLike, k: int, qid: Ids | None
    ) -> pd.DataFrame:
        # These import JAX, which a linear fit does without.
        from pacpair.pairs import ranked
        from pacpair.trust import Trust

        scores = self.decision_function(X)
        # The order of the losses is that of the margins, but large margins all round to loss 0.
        shrunk = (scores - np.median(scores)) / (np.ptp(scores) or 1.0)
        trust = Trust(_itself, ranked(shrunk, y, groups=qid), nu=1.0)
        first, second = getattr(trust, method)(k).indices.T
        margins = scores[first] - scores[second]
        losses = cross_entropy(margins, 1.0)
        return pd.DataFrame({"first": first, "second": second, "margin": margins, "loss": losses})


def keep_classes(ranker: BaseEstimator, labels: Rows) -> None:
    """`cross_val_predict` reads `classes_` for any method but "predict". Real labels have none."""
    vars(ranker).pop("classes_", None)
    if len(classes := np.unique(labels)) <= max(len(labels) // 2, 2):
        vars(ranker)["classes_"] = classes


def _itself(score: Rows) -> Rows:
    return score


def share_in_order(
    scores: Rows, y: ArrayLike, weights: ArrayLike | None, qid: Ids | None = None
) -> float:
    if not read_grades(y, len(scores)).any():
        raise ValueError(ONE_CLASS)
    return 1 - misranking_rate(scores, y, groups=qid, weights=weights)


def _aligned(held_out: Rows, folds: Folds, scores: Rows) -> Rows:
    """Each fold's scores, moved to the level of the final model's: pairs leave that level free."""
    shifts = [np.median(scores[rows] - held_out[rows]) if rows.any() else 0 for rows in folds]
    return held_out + np.array(shifts) @ folds


def _platt_line(scores: Rows, is_high: Rows, weights: Rows) -> tuple[float, float]:
    """a ≥ 0 and b, for P(the higher label) = sigmoid(a·score + b)."""
    highs, lows = np.count_nonzero(is_high), np.count_nonzero(is_high == 0)
    targets = np.where(is_high, (highs + 1) / (highs + 2), 1 / (lows + 2))  # Platt's
    center, unit = scores.mean(), scores.std() or 1.0
    slopes, intercept = logistic_fit((scores[:, None] - center) / unit, targets, weights)
    if (slope := slopes.item() / unit) <= 0:  # a useless model is not turned round
        return 0.0, float(logit(np.average(targets, weights=weights)))
    return slope, intercept - slope * center


def _surprise(scores: Rows, grades: Codes, groups: Codes, weights: Rows) -> Rows:
    """The excess loss of each label's rank, scaled to [0, 1], in a logistic fit to the scores.

    Scores count relative to their query, and the query's mean label is a covariate.
    """

    def query_mean(values: Rows) -> Rows:
        totals = np.bincount(groups, weights)
        return (np.bincount(groups, weights * values) / np.where(totals > 0, totals, 1))[groups]

    counts = np.bincount(grades)
    ranks = (np.cumsum(counts) - counts / 2)[grades]  # tied labels share their mean rank
    targets = (ranks - ranks.min()) / np.ptp(ranks)
    base_rates = query_mean(softened(targets)).clip(1e-3, 1 - 1e-3)
    relative = scores - query_mean(scores)
    unit = np.sqrt(np.average(relative**2, weights=weights)) or 1.0
    x = np.stack([relative / unit, logit(base_rates)], axis=1)
    slopes, intercept = logistic_fit(x, targets, weights, ridge=1)
    return excess_loss(x @ slopes + intercept, targets)


def ndcg_scorer(k: int | None = 10) -> Callable[..., float]:
    """A scorer of `metrics.ndcg` at `k`, which gets `qid` through metadata routing.

    If the ranker was fitted with `qid` and none arrives, it raises rather than pool the queries.
    A `Pipeline` needs it in scikit-learn 1.6, whose default scorer drops `qid`.
    """
    with config_context(enable_metadata_routing=True):
        return _QueryScorer(make_scorer(_ndcg, k=k).set_score_request(qid=True))


class _QueryScorer:
    """scikit-learn's scorer, behind a check that needs the estimator, which a metric never sees."""

    def __init__(self, scorer: Callable[..., float]) -> None:
        self._scorer = scorer

    def __call__(
        self, estimator: BaseEstimator, X: Data, y_true: ArrayLike, **params: object
    ) -> float:
        if params.get("qid") is None and _has_queries(estimator):
            raise ValueError(_NO_QUERIES)
        return self._scorer(estimator, X, y_true, **params)

    def __getattr__(self, name: str) -> object:
        if name == "_scorer":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self._scorer, name)

    def __repr__(self) -> str:
        return repr(self._scorer)


def _has_queries(estimator: BaseEstimator) -> bool:
    if isinstance(estimator, Pipeline):
        return _has_queries(estimator[-1])
    if (best := getattr(estimator, "best_estimator_", None)) is not None:
        return _has_queries(best)
    return getattr(estimator, "_has_queries", False)


def _ndcg(y_true: ArrayLike, y_pred: ArrayLike, *, k: int | None, qid: Ids | None = None) -> float:
    return ndcg(y_pred, y_true, groups=qid, k=k)
