"""Whether a preference model gets a constant: the advantage of the first option or place."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pacpair.estimators._calibration import cross_entropy
from pacpair.estimators._differences import design_of
from pacpair.estimators._scaling import Matrix, Rows, survey
from pacpair.estimators._tasks import Choosing
from pacpair.ratings import solve
from pacpair.selection import defaults

# Names that say where an option stands, or how it fared, and not what it is.
_PLACES = re.compile(r"(.*[\W_])?([a-z]|first|second|left|right|one|two)|.*\d", re.IGNORECASE)
_OUTCOMES = re.compile(
    r"(.*[\W_])?(chosen|rejected|winner|loser|preferred|other|better|worse|win|lose|pos|neg"
    r"|positive|negative)",
    re.IGNORECASE,
)
_MOST_WON = 0.85  # by one place; beyond that, the options were rather ordered by their outcome
_EVIDENCE = 2.0  # nats, which is two standard errors


def needs_constant(options: Sequence[Any], targets: Rows) -> bool | str:
    """True for options that are named for what they are, and "auto" for mere places.

    It is False where the outcome put the options in order, since new ones have no such order.
    """
    first, second = np.sum(targets > 0.5), np.sum(targets < 0.5)
    if are_labelled(options):
        return bool(first and second)
    is_ordered = max(first, second) >= _MOST_WON * (first + second)
    return False if is_ordered or any(_OUTCOMES.fullmatch(str(o)) for o in options) else "auto"


def are_labelled(options: Sequence[Any]) -> bool:
    return not all(_PLACES.fullmatch(str(o)) or _OUTCOMES.fullmatch(str(o)) for o in options)


def shows_advantage(x: Matrix, task: Choosing) -> bool:
    """Whether a constant explains the choices better than the features alone, by likelihood ratio.

    If a feature always tells the places apart, it does not, and that feature keeps its weight.
    """
    is_kept, thinned = task.thinned(np.random.default_rng(0), defaults.MOST_VALIDATED)
    pairs = thinned.listed(np.random.default_rng(0), np.ones(is_kept.sum(), bool))
    x, weights = x[is_kept], pairs.weights / pairs.weights.mean()
    z = survey(x, thinned.groups, robust=True)(x, float)
    is_first = np.resize([1.0, 0.0], (z.shape[0], 1))
    wider = sparse.hstack([z, is_first], "csr") if sparse.issparse(z) else np.hstack([z, is_first])

    def least_loss(z: Matrix) -> float:
        ridge, start = defaults.TEXTBOOK_RIDGE, np.zeros(z.shape[1])
        found = solve(design_of(z, pairs), pairs.targets, weights, ridge, start, tolerance=1e-7)
        return weights @ cross_entropy(found.margins, pairs.targets) + ridge * found.w @ found.w / 2

    return bool(least_loss(z) - least_loss(wider) > _EVIDENCE)
