"""From any evidence on each row's label to the chance that the label is wrong.

A surprising label may be luck or a mistake. Luck thins out as the evidence grows surer, and
mistakes do not, so only the rows of which the evidence is sure can show that mistakes are common.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import minimize
from scipy.special import betaincinv, expit, softmax

from pacpair._apps import defaults

LabelScores = Float[np.ndarray, "sources rows labels"]  # the evidence: higher is likelier
PerLabel = Float[np.ndarray, "rows labels"]
Confusion = Float[np.ndarray, "labels labels"]  # from the right label to the written one
Numbers = Float[np.ndarray, " sources+labels+1"]  # a link's weights, biases and rate in a row
Rows = Float[np.ndarray, " rows"]
Mask = Bool[np.ndarray, " rows"]
Codes = Int[np.ndarray, " rows"]

_RATE_SCALE = 10  # gives the rate about the size of the other numbers, as L-BFGS prefers


class Link(NamedTuple):
    """P(k is written) = (1 - rate)·p[k] + rate·Σ_c p[c]·confusion[c, k].

    Here p = softmax(weights·evidence + biases) is the chance that each label is the right one.
    """

    weights: Float[np.ndarray, " sources"]
    biases: Float[np.ndarray, " labels"]
    rate: float
    confusion: Confusion

    def chances(self, evidence: LabelScores) -> PerLabel:
        return softmax(np.tensordot(self.weights, evidence, 1) + self.biases, axis=1)

    def written(self, evidence: LabelScores) -> PerLabel:
        chances = self.chances(evidence)
        return (1 - self.rate) * chances + self.rate * chances @ self.confusion

    def joint(self, chances: PerLabel, labels: Codes) -> PerLabel:
        """The chance that c is right and that the row's label is written, for each c."""
        transitions = (1 - self.rate) * np.eye(len(self.biases)) + self.rate * self.confusion
        return chances * transitions.T[labels] + 1e-300

    def log_likelihoods(self, evidence: LabelScores, labels: Codes) -> Rows:
        return np.log(self.joint(self.chances(evidence), labels).sum(axis=1))

    def wrong(self, evidence: LabelScores, labels: Codes) -> Rows:
        """The chance that another label is right, given the one that is written."""
        joint = self.joint(self.chances(evidence), labels)
        total = joint.sum(axis=1)
        joint[np.arange(len(labels)), labels] = 0
        return joint.sum(axis=1) / total


class Noise(NamedTuple):
    """Two accounts of the labels, and the `credence` of the second.

    In `clean`, a small fixed share of the labels are slips. In `noisy`, the rate is fitted.
    """

    clean: Link
    noisy: Link
    credence: float

    @property
    def likelier(self) -> Link:
        return self.noisy if self.credence > 0.5 else self.clean

    def suspicion(self, evidence: LabelScores, labels: Codes) -> Rows:
        """The chance that each label is wrong, averaged over the two accounts."""
        clean, noisy = (link.wrong(evidence, labels) for link in (self.clean, self.noisy))
        return clean + self.credence * (noisy - clean)


def fit_noise(
    evidence: LabelScores,
    labels: Codes,
    weights: Rows,
    units: Codes,
    *,
    is_measured: bool,
    is_cleaned: bool,
) -> Noise:
    """Both accounts by maximum likelihood, and the credence from their likelihood ratio.

    Args:
        is_measured: whether the evidence comes from continuous measurements. Where the classes lie
            apart, all rows are equally sure, and the likelihood cannot choose between the accounts.
            Clusters of measurements are then taken for the classes; categories, for groups at risk.
        is_cleaned: whether its model set aside the labels that it took to be wrong, and with them
            some luck. Hard rows miss into the classes beside their own, so a pattern of errors then
            needs clear evidence. So does a low rate, which one subgroup's luck could make.
    """
    sources, _, count = evidence.shape
    start = Link(np.zeros(sources), np.zeros(count), defaults.SLIPS, _slips(labels, weights, count))
    clean = _fitted(start, (defaults.SLIPS, defaults.SLIPS), evidence, labels, weights)
    expected = clean.chances(evidence).argmax(axis=1)
    # In one class alone, a rare outcome that strikes at random looks just like wrong labels. So no
    # class has more say than all the others together.
    sizes = np.bincount(expected, weights)
    say = weights * np.minimum((sizes.sum() - sizes[expected]) / sizes[expected], 1)
    if not say.any():
        return Noise(clean, clean, 0.0)

    leads = _leads(np.tensordot(clean.weights, evidence, 1), expected)
    is_missed, lowest = labels != expected, defaults.SLIPS / 2
    highest = np.clip(_highest_rate(leads, expected, is_missed, weights), lowest, 0.5)
    least, usual = np.quantile(leads, [defaults.STRAYS, 0.5], weights=say, method="inverted_cdf")
    lie_apart = least > defaults.GAP * usual > 0 and say @ is_missed >= defaults.FEWEST_MISSES
    if are_clusters := is_measured and lie_apart:  # no miss is then put down to luck
        lowest = np.clip(np.average(is_missed, weights=weights), lowest, highest)

    confusion = _confusion(expected, labels, weights, count)
    # Once mistakes explain some misses, the right labels follow the evidence more closely.
    start = Link(1.5 * clean.weights, 1.5 * clean.biases, max(lowest, highest / 2), confusion)
    noisy = _fitted(start, (lowest, highest), evidence, labels, weights)
    if is_cleaned and count > 2:
        start = start._replace(confusion=(1 - np.eye(count)) / (count - 1))
        even = _fitted(start, (lowest, highest), evidence, labels, weights)
        lead = noisy.log_likelihoods(evidence, labels) - even.log_likelihoods(evidence, labels)
        noisy = noisy if np.average(lead, weights=weights) > defaults.UNEVEN_ERRORS else even
    if noisy.rate > defaults.MOST_RANDOM * (1 - 1 / count):
        return Noise(clean, clean, 0.0)
    gains = noisy.log_likelihoods(evidence, labels) - clean.log_likelihoods(evidence, labels)
    needed = max(defaults.NOISE_EVIDENCE, defaults.EVIDENCE_PER_RATE * noisy.rate)
    if is_cleaned and noisy.rate < defaults.LOW_RATE:
        needed += defaults.NOISE_EVIDENCE
    prior_odds = defaults.NOISE_EVIDENCE if are_clusters else -needed
    return Noise(clean, noisy, float(expit(_as_if_independent(say * gains, units) + prior_odds)))


def _as_if_independent(gains: Rows, units: Codes) -> float:
    """Their sum over the design effect: rows that are alike repeat one another's luck."""
    deviations = gains - gains.mean()
    effect = np.sum(np.bincount(units, deviations) ** 2) / (deviations @ deviations or 1)
    return gains.sum() / max(effect, 1)


def _slips(labels: Codes, weights: Rows, count: int) -> Confusion:
    """They seldom hit a rare label, or they would explain all of one that is hard to tell."""
    shares = (np.bincount(labels, weights, count) + 1 / count) / (weights.sum() + 1)
    slips = np.tile(np.minimum(defaults.RARITY * shares, 1 / count), (count, 1))
    return slips + np.diag(1 - slips.sum(axis=1))


def _confusion(expected: Codes, labels: Codes, weights: Rows, count: int) -> Confusion:
    """A class's wrong labels go where the other labels of its rows are seen to."""
    counts = np.zeros((count, count))
    np.add.at(counts, (expected, labels), weights)
    counts = counts.clip(1)  # for each row, the count of the others plus one
    np.fill_diagonal(counts, 0)
    return counts / counts.sum(axis=1, keepdims=True)


def _leads(scores: PerLabel, expected: Codes) -> Rows:
    """Of the expected label's score over the best of the others."""
    is_expected = np.arange(scores.shape[1]) == expected[:, None]
    return scores[is_expected] - scores.max(axis=1, where=~is_expected, initial=-np.inf)


def _highest_rate(leads: Rows, expected: Codes, is_missed: Mask, weights: Rows) -> float:
    """An upper confidence bound on how often the surest rows lack their expected label.

    It must hold without any one class, since the outcomes of that class may be partly luck.
    """

    def bound(is_used: Mask) -> float:
        is_sure = is_used & (leads >= np.quantile(leads[is_used], 1 - defaults.SUREST))
        hits, misses = np.bincount(is_missed, weights * is_sure, 2)
        return betaincinv(misses + 1, hits, defaults.RATE_LEVEL) if hits else 1.0

    others = (expected != k for k in np.unique(expected))
    return min((bound(is_used) for is_used in others if is_used.any()), default=1.0)


def _fitted(
    start: Link, rates: tuple[float, float], evidence: LabelScores, labels: Codes, weights: Rows
) -> Link:
    """The likeliest link with this confusion and a rate in this range. No source is reversed."""
    sources, _, count = evidence.shape
    by_rate = (start.confusion - np.eye(count)).T[labels]  # the slopes of the transitions
    # Hundreds of free biases would learn the wrong labels by heart.
    ridge = defaults.LINK_RIDGE * np.repeat([1, (count / 2) ** 2, 0], [sources, count, 1])

    def link(numbers: Numbers) -> Link:
        rate = numbers[-1] / _RATE_SCALE
        return Link(numbers[:sources], numbers[sources:-1], rate, start.confusion)

    def loss(numbers: Numbers) -> tuple[float, Numbers]:
        chances = link(numbers).chances(evidence)
        joint = link(numbers).joint(chances, labels)
        written = joint.sum(axis=1)
        slopes = weights[:, None] * (chances - joint / written[:, None])
        of_rate = -weights @ ((chances * by_rate).sum(axis=1) / written) / _RATE_SCALE
        gradient = np.hstack([np.tensordot(evidence, slopes, 2), slopes.sum(axis=0), of_rate])
        value = ridge @ numbers**2 / 2 - weights @ np.log(written)
        return value / len(labels), (gradient + ridge * numbers) / len(labels)

    bounds = [(0, None)] * sources + [(None, None)] * count + [np.multiply(rates, _RATE_SCALE)]
    first = np.hstack([start.weights, start.biases, start.rate * _RATE_SCALE])
    return link(minimize(loss, first, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-9).x)
