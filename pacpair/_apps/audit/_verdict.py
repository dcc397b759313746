"""How suspect each label is, and which one the evidence favours, given scores from out of fold.

Everything is fitted to the rows of `is_known`. The others are judged, and bear on no other row.
`units` number the sets of rows that are alike, such as one patient's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from sklearn.utils import gen_batches

from pacpair._apps import defaults
from pacpair._apps.audit._link import Codes, LabelScores, Mask, PerLabel, Rows, fit_noise
from pacpair._apps.selection import folds_by_unit
from pacpair.metrics import misranking_rate

Indices = Int[np.ndarray, " some"]
Points = Any  # floats of shape (rows, features): a NumPy array or a CSR matrix

_MOST_CUTS = 5  # through an ordered label; a change that crosses none is not seen
_LOG_ODDS = 4  # for each unit of chance, near a half
_MOST_SCORED = 50  # classes that the mean AUC is taken over
_MOST_FITTED, _MOST_CELLS = 2**15, 2**19  # rows, and rows × labels, that fit the link's few numbers


class Verdict(NamedTuple):
    """What the evidence says of each row.

    Attributes:
        suspicion: the chance that the label is wrong.
        suggested: the label that the evidence alone favours.
        auc: how well the evidence tells the labels apart, as they are written. 0.5 is guessing.
        forecasts, outcomes: for a calibration curve, chances and whether each came true.
        is_binary: whether those are of one label against the rest, and so also give a ROC curve.
        points: the space in which rows count as similar.
    """

    suspicion: Rows
    suggested: Rows
    auc: float
    forecasts: Rows = np.zeros(0)
    outcomes: Rows = np.zeros(0)
    is_binary: bool = False
    points: Points | None = None


def evidence_verdict(
    evidence_of: Callable[[Indices], LabelScores],
    labels: Codes,
    weights: Rows | Mask,
    units: Codes | None,
    *,
    is_measured: bool = False,
    is_cleaned: bool = False,
) -> Verdict:
    """Every verdict comes from here.

    Args:
        evidence_of: gives that of some rows, since all of it may not fit in memory.
        weights: how much each row counts in the fit.
        is_measured, is_cleaned: as in `fit_noise`.
    """
    everyone = np.arange(len(labels))
    most = min(_MOST_FITTED, max(_MOST_CELLS // evidence_of(everyone[:1]).shape[2], 1))
    known = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(weights))[:most])
    evidence, seen = evidence_of(known), labels[known]
    units = known if units is None else units[known]
    noise = fit_noise(
        evidence, seen, 1.0 * weights[known], units, is_measured=is_measured, is_cleaned=is_cleaned
    )
    suspicion, suggested = np.zeros(len(labels)), np.zeros(len(labels), int)
    for batch in gen_batches(len(labels), most):
        part = evidence_of(everyone[batch])
        suspicion[batch] = noise.suspicion(part, labels[batch])
        suggested[batch] = noise.likelier.chances(part).argmax(axis=1)
    written = noise.likelier.written(evidence)
    if written.shape[1] == 2:
        curve = written[:, 1], seen == 1, True
    else:
        curve = written.max(axis=1), written.argmax(axis=1) == seen, False
    return Verdict(suspicion, suggested, _mean_auc(written, seen), *curve)


def turns(
    rng: np.random.Generator, is_known: Mask, units: Codes | None
) -> list[tuple[Indices, Indices]]:
    """Who judges whom. Each row is asked about once, and no other row of its unit is a judge."""
    known, rows = np.flatnonzero(is_known), np.arange(len(is_known))
    if units is None or len(np.unique(units[known])) < defaults.FOLDS:
        return [(known, rows)]
    codes = pd.factorize(units[known])[0]
    *folds, last = folds_by_unit(rng, codes, np.bincount(codes))
    others = [(known[~is_held], known[is_held]) for is_held in folds]
    return [*others, (known[~last], np.append(known[last], rows[~is_known]))]


def vote_evidence(votes: LabelScores) -> LabelScores:
    """The logarithms of shares of votes, and the first share as it is.

    Logarithms alone overstate unanimous votes, so that luck among those would pass for mistakes.
    """
    return np.vstack([np.log(votes.clip(0, 1) + defaults.VOTE_FLOOR), _LOG_ODDS * votes[:1]])


def sparing_unknown_classes(found: Verdict, labels: Codes, is_known: Mask) -> Verdict:
    """With half the suspicion, and so no flag, where the evidence recognises no row of the class.

    It may as well be blind to that class. This way no class is flagged whole.
    """
    is_recognised = np.isin(labels, labels[is_known & (found.suggested == labels)])
    return found._replace(suspicion=np.where(is_recognised, 1, 0.5) * found.suspicion)


def probability_verdict(
    probabilities: PerLabel, labels: Codes, is_known: Mask, units: Codes | None = None
) -> Verdict:
    """From a user's probabilities, which are calibrated first."""
    found = evidence_verdict(
        lambda rows: np.log(probabilities[None, rows] + 1e-9), labels, is_known, units
    )
    found = sparing_unknown_classes(found, labels, is_known)
    return found._replace(auc=_mean_auc(probabilities[is_known], labels[is_known]))


def grade_verdict(
    scores: Rows, y: Rows, groups: Codes | None, is_known: Mask, units: Codes | None = None
) -> Verdict:
    """For ordered labels, by the cut of their range on whose wrong side a row most clearly lies.

    A model of all the grades at once would have to know the shape of the score's errors, and
    would take any heavier tail for wrong labels.
    """
    cuts = np.unique(y[is_known])[:-1]
    if len(cuts) > _MOST_CUTS:
        levels = (np.arange(_MOST_CUTS) + 0.5) / _MOST_CUTS
        cuts = np.unique(np.quantile(y[is_known & (y <= cuts[-1])], levels, method="lower"))
    margins = as_margins(scores, is_known)
    relative = _squashed(margins - np.median(margins[is_known]), is_known)
    clues = [relative]
    if groups is not None:  # the other rows' scores and labels set the level
        sizes, ranks = np.bincount(groups)[groups], np.searchsorted(cuts, y) / len(cuts)
        relative = relative - np.bincount(groups, relative)[groups] / sizes
        clues += [relative, 4 * (np.bincount(groups, ranks)[groups] - ranks) / sizes]
    found = [_binary_verdict(np.array(clues), y > cut, is_known, units) for cut in cuts]
    suspicions = np.array([each.suspicion for each in found])
    own, expected = np.searchsorted(cuts, y), np.sum([each.suggested for each in found], axis=0)
    middles = [
        np.quantile(y[is_known & (own == k)], 0.5, method="lower") for k in range(len(cuts) + 1)
    ]
    return found[len(cuts) // 2]._replace(
        suspicion=suspicions.max(axis=0),
        suggested=np.where(expected == own, y, np.take(middles, expected)),
        auc=1 - misranking_rate(relative[is_known], y[is_known]),
    )


def choice_verdict(
    margins: Float[np.ndarray, "sources rows"],
    targets: Rows,
    is_known: Mask,
    units: Codes | None = None,
) -> Verdict:
    """For the first of two against the second. A chance counts for its likelier side.

    A tie contradicts neither side, so it is never suspect.
    """
    signs, count = np.sign(targets - 0.5), len(targets)
    if not (is_counted := is_known & (signs != 0)).any():
        return Verdict(np.zeros(count), (1 + signs) / 2, 0.5)
    wins = signs * np.array([_squashed(each, is_known) for each in margins])
    # Which side is written first is arbitrary, so each choice counts half in either order.
    both, outcomes = np.hstack([wins, -wins]), np.repeat([True, False], count)
    is_counted = np.tile(is_counted, 2)
    units = None if units is None else np.append(2 * units, 2 * units + 1)
    found = _binary_verdict(both, outcomes, is_counted / 2, units)
    is_opposed = (found.suggested[:count] == 0) & (found.suggested[count:] == 1)
    return found._replace(
        suspicion=found.suspicion[:count] * abs(signs),
        suggested=(1 + np.where(is_opposed, -signs, signs)) / 2,
        auc=float(roc_auc_score(outcomes[is_counted], both[0, is_counted])),
    )


def as_margins(scores: Rows, is_known: Mask) -> Rows:
    """Scores that all lie from 0 to 1 are chances, and become log-odds."""
    are_chances = 0 <= scores[is_known].min() <= scores[is_known].max() <= 1
    return logit(scores.clip(1e-9, 1 - 1e-9)) if are_chances else scores


def _binary_verdict(
    clues: Float[np.ndarray, "sources rows"],
    is_high: Mask,
    weights: Rows | Mask,
    units: Codes | None,
) -> Verdict:
    def evidence_of(rows: Indices) -> LabelScores:
        return np.multiply.outer(clues[:, rows], [-0.5, 0.5])

    return evidence_verdict(evidence_of, is_high.astype(int), weights, units)


def _squashed(margins: Rows, is_known: Mask) -> Rows:
    """In units of a typical one, and with tails that grow only logarithmically."""
    sizes = abs(margins[is_known & (margins != 0)])
    return 3 * np.arcsinh(margins / (3 * np.median(sizes))) if len(sizes) else margins


def _mean_auc(chances: PerLabel, labels: Codes) -> float:
    """Of each class against the rest, weighted by its rows."""
    sizes = np.bincount(labels)
    classes = [k for k in np.argsort(-sizes)[:_MOST_SCORED] if 0 < sizes[k] < len(labels)]
    aucs = [roc_auc_score(labels == k, chances[:, k]) for k in classes]
    return float(np.average(aucs, weights=sizes[classes])) if classes else 0.5
