"""Whether a preference model gets a constant: the advantage of the first option or place."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from pacpair._apps.ratings import solve
from pacpair._apps.selection import defaults
from pacpair.estimators._calibration import cross_entropy
from pacpair.estimators._differences import design_of
from pacpair.estimators._scaling import Columns, Matrix, Rows, survey
from pacpair.estimators._tasks import Choosing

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


def constant_setting(options: Sequence[Any], targets: Rows) -> bool | str:
    """True for options that are named for what they are, and "auto" for mere places.

    It is False where the outcome put the options in order, since new ones have no such order.
    """
    first, second = np.sum(targets > 0.5), np.sum(targets < 0.5)
    if are_labelled(options):
        return bool(first and second)
    is_ordered = max(first, second) >= _ORDERED * (first + second)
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
