"""What the rankers of single rows share."""

from typing import Any

from pacpair._core.labels import ALL_TIED, ArrayLike, read_grades
from pacpair.estimators._scaling import Rows
from pacpair.metrics import misranking_rate

ONE_CLASS = (
    f"{ALL_TIED} (one class). scikit-learn does not stratify a ranker's folds: in "
    "cross-validation, pass cv=StratifiedKFold(shuffle=True)"
)


def share_in_order(scores: Rows, y: ArrayLike, weights: ArrayLike | None, qid: Any = None) -> float:
    if not read_grades(y, len(scores)).any():
        raise ValueError(ONE_CLASS)
    return 1 - misranking_rate(scores, y, groups=qid, weights=weights)
