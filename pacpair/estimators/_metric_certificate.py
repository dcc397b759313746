"""`certify` for an estimator that learns a distance."""

from typing import TYPE_CHECKING, Any

from sklearn.utils import check_array

from pacpair.estimators._features import FEATURES
from pacpair.estimators._fingerprints import Fingerprints, fingerprints, refuse_training_rows
from pacpair.theory import Certificate, certify_metric


class MetricCertificate:
    """For an estimator with `transform`, whose `fit` keeps its rows' fingerprints in `_seen`."""

    _seen: Fingerprints | None

    if TYPE_CHECKING:

        def transform(self, X: Any) -> Any: ...

    def certify(
        self, X: Any, y: Any, delta: float = 0.05, *, threshold: float | None = None
    ) -> Certificate:
        """Bound how often a new row is nearer to one of another class than to one of its own.

        X and y are held-out rows and their classes, and the bound is for those classes. With a
        `threshold` on the distance, it is for the balanced error of pairs: see
        `theory.certify_metric`.
        """
        points = self.transform(X)
        if self._seen is not None:
            refuse_training_rows(self._seen, fingerprints(check_array(X, **FEATURES)))
        return certify_metric(points, y, threshold=threshold, delta=delta)
