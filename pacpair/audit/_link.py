"""From any evidence on each row's label to the chance that the label is wrong.

A surprising label may be luck or a mistake. Luck thins out as the evidence grows surer, and
mistakes do not, so only the rows of which the evidence is sure can show that mistakes are common.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import betaincinv, expit, softmax

from pacpair.selection import defaults

Evidence = Float[np.ndarray, "sources rows labels"]  # higher for a likelier label
PerLabel = Float[np.ndarray, "rows labels"]
Rows = Float[np.ndarray, " rows"]
Codes = Int[np.ndarray, " rows"]

_RATE_SCALE = 10  # gives the rate about the size of the other numbers, as L-BFGS prefers


class Link(NamedTuple):
    """P(k is written) = (1 - rate)·p[k] + rate·Σ_c p[c]·confusion[c, k].

    Here p = softmax(weights·evidence + biases) is the chance that each label is the right one.
    """

    weights: Float[np.ndarray, " sources"]
    biases: Float[np.ndarray, " labels"]
    rate: float
    confusion: Float[np.ndarray, "labels labels"]

    def chances(self, evidence: Evidence) -> PerLabel:
        return softmax(np.tensordot(self.weights, evidence, 1) + self.biases, axis=1)

    def written(self, evidence: Evidence) -> PerLabel:
        chances = self.chances(evidence)
        return (1 - self.rate) * chances + self.rate * chances @ self.confusion

    def joint(self, chances: PerLabel, labels: Codes) -> PerLabel:
        """The chance that c is right and that the row's label is written, for each c."""
        transitions = (1 - self.rate) * np.eye(len(self.biases)) + self.rate * self.confusion
        return chances * transitions.T[labels] + 1e-300

    def log_likelihoods(self, evidence: Evidence, labels: Codes) -> Rows:
        return np.log(self.joint(self.chances(evidence), labels).sum(axis=1))

    def wrong(self, evidence: Evidence, labels: Codes) -> Rows:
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

    def suspicion(self, evidence: Evidence, labels: Codes) -> Rows:
        """The chance that each label is wrong, averaged over the two accounts."""
        clean, noisy = (link.wrong(evidence, labels) for link in (self.clean, self.noisy))
        return clean + self.credence * (noisy - clean)


def fit_noise(evidence: Evidence, labels: Codes, weights: Rows) -> Noise:
    """Both accounts by maximum likelihood, and the credence from their likelihood ratio."""
    sources, _, count = evidence.shape
    # Slips seldom hit a rare label, or one that is hard to tell would be explained by them whole.
    shares = (np.bincount(labels, weights, count) + 1 / count) / (weights.sum() + 1)
    slips = np.tile(np.minimum(defaults.RARITY * shares, 1 / count), (count, 1))
    slips += np.diag(1 - slips.sum(axis=1))
    start = Link(np.zeros(sources), np.zeros(count), defaults.SLIPS, slips)
    clean = _fitted(start, (defaults.SLIPS, defaults.SLIPS), evidence, labels, weights)

    # Every class loses labels at one rate, and they go where its rows' other labels are seen to.
    chances = clean.chances(evidence)
    expected = chances.argmax(axis=1)
    confusion = np.zeros((count, count))
    np.add.at(confusion, (expected, labels), weights)
    confusion = confusion.clip(1)  # for each row, the count of the others plus one
    np.fill_diagonal(confusion, 0)
    confusion /= confusion.sum(axis=1, keepdims=True)
    highest = np.clip(_highest_rate(chances, labels, weights), defaults.SLIPS, defaults.MOST_NOISE)
    rates = defaults.SLIPS / 2, highest
    start = Link(1.5 * clean.weights, 1.5 * clean.biases, highest / 2, confusion)
    noisy = _fitted(start, rates, evidence, labels, weights)

    # In one class alone, a rare outcome that strikes at random looks just like wrong labels. So no
    # class has more say than all the others together.
    sizes = np.bincount(expected, weights)[expected]
    say = weights * np.minimum((weights.sum() - sizes) / sizes, 1)
    gains = noisy.log_likelihoods(evidence, labels) - clean.log_likelihoods(evidence, labels)
    return Noise(clean, noisy, float(expit(say @ gains - defaults.NOISE_EVIDENCE)))


def _highest_rate(chances: PerLabel, labels: Codes, weights: Rows) -> float:
    """An upper confidence bound on how often the surest rows lack their expected label.

    It must hold without any one class, since the outcomes of that class may be partly luck.
    """
    expected, sureness = chances.argmax(axis=1), chances.max(axis=1)

    def bound(is_used: Any) -> float:
        is_sure = is_used & (sureness >= np.quantile(sureness[is_used], 1 - defaults.SUREST))
        hits, misses = np.bincount(labels != expected, weights * is_sure, 2)
        return betaincinv(misses + 1, hits, defaults.RATE_LEVEL) if hits else 1.0

    others = (expected != k for k in np.unique(expected))
    return min((bound(is_used) for is_used in others if is_used.any()), default=1.0)


def _fitted(
    start: Link, rates: tuple[float, float], evidence: Evidence, labels: Codes, weights: Rows
) -> Link:
    """The likeliest link with this confusion and a rate in this range. No source is reversed."""
    sources, _, count = evidence.shape
    by_rate = (start.confusion - np.eye(count)).T[labels]  # the slopes of the transitions
    # Hundreds of free biases would learn the wrong labels by heart.
    ridge = defaults.LINK_RIDGE * np.repeat([1, count / 2, 0], [sources, count, 1])

    def link(numbers: Any) -> Link:
        rate = numbers[-1] / _RATE_SCALE
        return Link(numbers[:sources], numbers[sources:-1], rate, start.confusion)

    def loss(numbers: Any) -> tuple[float, Any]:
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
