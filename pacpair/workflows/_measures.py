"""How well a model does on held-out rows."""

from typing import Any

import numpy as np

from pacpair import metrics, theory
from pacpair._apps.tables import Numbers, Subset
from pacpair.estimators import PreferenceModel, errors

_HIGHEST_GRADE = 30  # for NDCG, whose gains are 2^grade


def measure(model: Any, part: Subset) -> dict[str, float]:
    """The first measure is one minus the error that the certificate bounds."""
    x, y, groups, units = part.x, part.y, part.groups, part.units
    scores = model.decision_function(x)
    if isinstance(model, PreferenceModel):
        wrong = theory.normal_mean(wrong_choices(scores, y), units).mean
        return {"accuracy": 1 - wrong, "log_loss": -model.score(x, y)}
    found = {"pairs_in_order": 1 - theory.normal_rate(scores, y, groups, units).mean}
    if groups is None and len(np.unique(y)) == 2:
        found["auc"] = 1 - metrics.misranking_rate(scores, y)
    elif groups is None:
        found["kendall_tau"] = metrics.kendall_tau(scores, y)
    elif np.isin(y, np.arange(_HIGHEST_GRADE + 1)).all():
        found["ndcg_at_10"] = metrics.ndcg(scores, y, groups=groups, k=10)
    return found


def wrong_choices(margins: Numbers, targets: Numbers) -> Numbers:
    """Each choice's error; NaN for a tie."""
    return np.where(targets == 0.5, np.nan, errors(margins, targets))
