"""Ranking rows by a binary, graded or real label."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from pacpair import _migrations
from pacpair._core.labels import ArrayLike, read_codes, read_grades, read_groups
from pacpair.estimators._arguments import FEATURES, read_sample_weight
from pacpair.estimators._features import FeatureScorer
from pacpair.estimators._fingerprints import fingerprints, refuse_training_rows
from pacpair.estimators._ranking import ONE_CLASS, share_in_order
from pacpair.estimators._scaling import Rows
from pacpair.estimators._surprise import aligned, platt_line, surprise
from pacpair.estimators._tasks import Ranking
from pacpair.theory import Certificate, certify_ranking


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
            features this far.
        robust: compress each feature's tails. A linear model does so only if that validates better.
        epochs: the most times that q is computed.

    Attributes:
        suspicion_: for each training row, how surprising its label is given its score, in nats.
        calibration_: a and b of `predict_proba`; None unless there were two labels.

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
        X: Any,
        y: Any,
        qid: Any = None,
        *,
        clusters: Any = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit to rows in any order.

        Args:
            qid: a query id per row. Only rows of one query are compared.
            clusters: an id per row, shared by rows that are alike, such as one patient's.
                Validation holds out whole ones.
            sample_weight: one per row. A pair weighs the product of its two, and a query the mean
                of its rows.
        """
        x, labels = validate_data(self, X, y, ensure_min_samples=2, **FEATURES)
        names = getattr(self, "feature_names_in_", ())
        if queries := [name for name in names if name.strip().lower() in ("qid", "query_id")]:
            warnings.warn(
                f"the column {queries[0]!r} of X is used as a feature; to compare rows within "
                "queries, take it out of X and pass it as qid",
                stacklevel=2,
            )
        count = len(labels)
        grades, groups = read_grades(labels, count), read_groups(qid, count)
        weights = read_sample_weight(sample_weight, count)
        used = np.flatnonzero(weights)
        units = None if clusters is None else read_codes("clusters", clusters, count)[used]
        task = Ranking(grades[used], None if qid is None else groups[used], weights[used], units)
        if not task.rivals(np.ones(len(task.grades))).any():
            raise ValueError(ONE_CLASS)
        fit, problem = self._fit(x if weights.all() else x[used], task)
        self._has_queries, self._has_clusters = qid is not None, clusters is not None
        self._seen = fingerprints(x)

        scores = self._map(x)[:, 0]
        held_out = scores.copy()
        if problem.validation is not None:
            rows = used[problem.sampled]
            held_out[rows] = aligned(fit.chosen.held_out, problem.validation.folds, scores[rows])
        self._out_of_fold = held_out
        self.calibration_ = platt_line(held_out, grades, weights) if grades.max() == 1 else None
        # A network may have learned a wrong label by heart.
        self.suspicion_ = surprise(
            held_out if self.intercepts_ else scores, grades, groups, weights
        )
        return self

    def decision_function(self, X: Any) -> Rows:
        """One score per row; higher ranks first.

        A row's score does not depend on its query.
        """
        return self._outputs(X)[:, 0]

    # scikit-learn 1.6 scores a non-classifier only by a method of this name.
    decision_function.__name__ = "predict"

    def predict(self, X: Any) -> Rows:
        """The scores of `decision_function`, not ranks or classes."""
        return self.decision_function(X)

    @available_if(lambda self: not self.__sklearn_is_fitted__() or self.calibration_ is not None)
    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows 2"]:
        """The chances of the lower and the higher label. Only a ranker of two labels has them.

        They are sigmoid(a·score + b), fitted to the scores of held-out folds (Platt scaling).
        """
        scores = self.decision_function(X)
        slope, intercept = self.calibration_ or (0, 0)
        return expit(np.outer(slope * scores + intercept, [-1, 1]))

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, qid: Any = None
    ) -> float:
        """The share of comparable pairs in order, which for two labels is the AUC."""
        scores = self.decision_function(X)
        if self._has_queries and qid is None:
            warnings.warn(
                "the ranker was fitted with qid, but score got none and compares rows across "
                "queries; in a search, enable scikit-learn's metadata routing",
                stacklevel=2,
            )
        return share_in_order(scores, y, sample_weight, qid)

    def certify(
        self, X: Any, y: ArrayLike, delta: float = 0.05, *, qid: Any = None, clusters: Any = None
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

    def least_trusted(self, X: Any, y: ArrayLike, k: int = 10, *, qid: Any = None) -> pd.DataFrame:
        """The k pairs of highest loss, so lowest q. Row `first` is labelled above `second`."""
        return self._extreme_pairs("least_trusted", X, y, k, qid)

    def most_trusted(self, X: Any, y: ArrayLike, k: int = 10, *, qid: Any = None) -> pd.DataFrame:
        """The k pairs of lowest loss, as in `least_trusted`."""
        return self._extreme_pairs("most_trusted", X, y, k, qid)

    def _extreme_pairs(self, method: str, X: Any, y: ArrayLike, k: int, qid: Any) -> pd.DataFrame:
        # These import JAX, which a linear fit does without.
        from pacpair.pairs import ranked
        from pacpair.trust import Trust

        scores = self.decision_function(X)
        # The order of the losses is that of the margins, but large margins all round to loss 0.
        shrunk = (scores - np.median(scores)) / (np.ptp(scores) or 1.0)
        trust = Trust(_itself, ranked(shrunk, y, groups=qid), nu=1.0)
        first, second = getattr(trust, method)(k).indices.T
        margins = scores[first] - scores[second]
        losses = np.logaddexp(0, -margins)
        return pd.DataFrame({"first": first, "second": second, "margin": margins, "loss": losses})


def _itself(score: Any) -> Any:
    return score
