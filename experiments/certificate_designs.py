"""Samples whose true risk is known, for each design that a certificate covers, and hard cases."""

from collections.abc import Callable
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, ndtr

from pacpair import theory

CORRELATION = 0.87  # of a score with its label, as on the paper's noisy task

Rng = np.random.Generator


class Trial(NamedTuple):
    """`pairs` is the sample size that one would use if pairs were independent."""

    risk: float
    certificate: theory.Certificate
    pairs: float | None = None
    interval: theory.Certificate | None = None


def _correlated(rng: Rng, count: int, correlation: float | np.ndarray) -> tuple:
    """Gaussian scores and labels, which misrank a pair with probability arccos(correlation)/π."""
    scores, noise = rng.normal(size=(2, count))
    return scores, correlation * scores + np.sqrt(1 - correlation**2) * noise


def _ranking(risk: float, scores: np.ndarray, labels: np.ndarray, **design: bool) -> Trial:
    sizes = np.unique(labels, return_counts=True)[1]
    certificate = theory.certify_ranking(scores, labels, **design)
    comparable = (len(labels) ** 2 - sizes @ sizes) / 2
    return Trial(risk, certificate, comparable, theory.asymptotic_interval(scores, labels))


def continuous(rng: Rng, count: int = 500, variance_adaptive: bool = False) -> Trial:
    risk, sample = np.arccos(CORRELATION) / np.pi, _correlated(rng, count, CORRELATION)
    return _ranking(risk, *sample, continuous=True, variance_adaptive=variance_adaptive)


def graded(
    rng: Rng,
    shares: tuple[float, ...],
    separation: float,
    count: int = 285,
    *,
    dtype: type = int,
    is_sorted: bool = False,
) -> Trial:
    """Each grade's scores are normal, and `separation` above those of the grade below."""
    labels = rng.choice(len(shares), count, p=shares)
    labels = np.sort(labels) if is_sorted else labels
    low, high = np.array(list(combinations(range(len(shares)), 2))).T
    weights = np.take(shares, low) * np.take(shares, high)
    risk = np.average(ndtr(separation * (low - high) / np.sqrt(2)), weights=weights)
    return _ranking(risk, separation * labels + rng.normal(size=count), labels.astype(dtype))


def sorted_by_score(rng: Rng) -> Trial:
    scores, labels = _correlated(rng, 200, CORRELATION)
    return _ranking(np.arccos(CORRELATION) / np.pi, np.sort(scores), labels[np.argsort(scores)])


def rare_grade(rng: Rng) -> Trial:
    """The top grade is ranked last, and 18% of the samples lack it. There is no other error."""
    rare = 0.0017
    common = (1 - rare) / 2
    labels = rng.choice(3, 1000, p=(common, common, rare))
    return _ranking(2 * rare / (2 * rare + common), np.where(labels == 2, -1, labels), labels)


def nearly_perfect(rng: Rng) -> Trial:
    """Of 300 items, about 1% get a random score, which misranks a third of their pairs."""
    labels, noise, chance = rng.random((3, 300))
    risk = 2 * 0.01 * 0.99 / 3 + 0.01**2 / 2
    return _ranking(risk, np.where(chance < 0.01, noise, labels), labels)


def tied_scores(rng: Rng) -> Trial:
    """Scores of 0 or 1, for three equally likely grades."""
    chances, labels = np.array([0.1, 0.3, 0.8]), rng.integers(3, size=285)
    risk = np.mean([(1 - high + low) / 2 for low, high in combinations(chances, 2)])
    return _ranking(float(risk), 1 * (rng.random(285) < chances[labels]), labels)


def tied_comparisons(rng: Rng) -> Trial:
    """300 comparisons in order of their loss, of which half have equal scores."""
    errors = np.sort(rng.choice([0, 0.5, 1], 300, p=(0.4, 0.5, 0.1)))
    return Trial(0.35, theory.certify_comparisons(errors))


def huge_group(rng: Rng) -> Trial:
    """60 voters with 5 votes each, but for one in 60 who casts 5000 and is never wrong."""
    is_busy = rng.random(60) < 1 / 60
    groups = np.repeat(np.arange(60), np.where(is_busy, 5000, 5))
    errors = rng.random(len(groups)) < np.where(is_busy, 0, 0.3)[groups]
    return Trial(0.3 * 59 / 60, theory.certify_comparisons(errors, groups=groups))


def two_sides(rng: Rng) -> Trial:
    certificate = theory.certify_ranking(*_correlated(rng, 200, CORRELATION), two_sided=True)
    return Trial(np.arccos(CORRELATION) / np.pi, certificate)


def ndcg(rng: Rng) -> Trial:
    """50 queries of 10 items, one of them relevant, whose rank r has a chance ∝ 1/r²."""
    ranks = np.arange(1, 11)
    chances = ranks**-2.0 / np.sum(ranks**-2.0)
    labels = ranks == rng.choice(ranks, (50, 1), p=chances)
    certificate = theory.certify_ndcg(
        np.tile(-ranks, 50), labels.ravel(), groups=np.arange(500) // 10, k=5
    )
    return Trial(1 - chances[:5] @ (1 / np.log2(1 + ranks[:5])), certificate)


@cache
def _triplet_risk() -> float:
    """To within 0.0005, for classes of unit variance that are 3 apart."""
    anchor, mate, stranger = np.random.default_rng(1).normal(size=(3, 10**6, 3))
    near, far = (np.linalg.norm(anchor - x, axis=1) for x in (mate, stranger + np.eye(3)[0] * 3))
    return float(np.mean(far < near))


def metric(rng: Rng, threshold: float | None = None) -> Trial:
    """300 items of three classes, any two of which are 3 apart."""
    classes = rng.choice(3, 300, p=(0.5, 0.3, 0.2))
    points = np.eye(3)[classes] * 3 / np.sqrt(2) + rng.normal(size=(300, 3))
    certificate = theory.certify_metric(points, classes, threshold=threshold)
    if threshold is None:
        return Trial(_triplet_risk(), certificate)
    limit = threshold**2 / 2
    return Trial((stats.chi2.sf(limit, 3) + stats.ncx2.cdf(limit, 3, 9 / 2)) / 2, certificate)


def equal_models(rng: Rng, design: str) -> Trial:
    """Two models with independent noise of one size. The bound fails if it calls them different."""
    labels: Any
    labels, *noise = rng.normal(size=(3, 600 if design == "queries" else 200))
    if design == "rare":  # they agree on all but about four items
        noise = 5 * np.array(noise) * (rng.random((2, len(labels))) < 0.01)
    groups = np.arange(len(labels)) // 12 if design == "queries" else None
    scores = (labels + each for each in noise)
    found = theory.compare_rankings(
        *scores, labels > 0.5 if design == "AUC" else labels, groups=groups
    )
    return Trial(0, _as_certificate(found))


def _as_certificate(found: theory.Difference) -> theory.Certificate:
    return theory.Certificate(found.estimate, found.upper, *found[3:], lower=found.lower)


def _subjects(rng: Rng, sizes: np.ndarray, separations: np.ndarray, risk: float) -> Trial:
    """A row's score is its label times its separation, plus noise that is 80% its subject's."""
    who = np.arange(len(sizes)).repeat(sizes)
    labels = 1 * (rng.random(len(who)) < rng.beta(1, 1, len(sizes))[who])
    noise = np.sqrt(0.8) * rng.normal(size=len(sizes))[who] + rng.normal(0, np.sqrt(0.2), len(who))
    sample = separations * labels + noise, labels
    interval = theory.asymptotic_interval(*sample, clusters=who)
    return Trial(risk, theory.certify_ranking(*sample, clusters=who), len(who) ** 2 / 4, interval)


def unequal_clusters(rng: Rng) -> Trial:
    """100 subjects. One in five has 25 rows and is easy; the others have 1 to 3 and are hard."""
    is_large = rng.random(100) < 0.2
    sizes = np.where(is_large, 25, rng.integers(1, 4, 100))
    risk = np.array([0.2, 0.8]) @ ndtr(-np.array([3, 1]) / np.sqrt(2))
    return _subjects(rng, sizes, np.where(is_large, 3, 1).repeat(sizes), risk)


def ordered_visits(rng: Rng) -> Trial:
    """60 subjects with 6 rows each, which run from easy to hard."""
    separations = np.linspace(3, 0.5, 6)
    risk = ndtr(-separations / np.sqrt(2)).mean()
    return _subjects(rng, np.full(60, 6), np.tile(separations, 60), risk)


def equal_models_on_patients(rng: Rng) -> Trial:
    """24 patients with 40 near-copies each."""
    who = np.arange(960) // 40
    labels = (rng.random(24) < 0.5)[who]
    scores = labels + rng.normal(0, 0.7, (2, 24))[:, who] + rng.normal(0, 0.1, (2, 960))
    return Trial(0, _as_certificate(theory.compare_rankings(*scores, labels, clusters=who)))


def sorted_with_rare_errors(rng: Rng, count: int, dtype: type) -> Trial:
    """`count` items of each label, highest score first. About three positives are ranked last."""
    risk, labels = 3.15 / count, np.arange(2 * count) >= count
    scores = np.where(labels & (rng.random(2 * count) < risk), -1, labels) + rng.random(2 * count)
    order = np.argsort(-scores)
    return _ranking(risk, scores[order], labels[order].astype(dtype))


def answers_in_order(rng: Rng) -> Trial:
    """150 respondents answer 5 to 20 questions, and always get the first one right."""
    sizes = rng.integers(5, 21, 150)
    who = np.arange(150).repeat(sizes)
    is_wrong = (rng.random(len(who)) < rng.beta(1, 2, 150)[who]) & (np.diff(who, prepend=-1) == 0)
    risk = np.mean(1 - 1 / np.arange(5, 21)) / 3
    return Trial(risk, theory.certify_mean(is_wrong, clusters=who), len(who))


def repeated_looks(rng: Rng, per_cluster: int) -> Trial:
    """Two equal models, compared after each 50 of 1,000 examples. Every look must hold."""
    who = np.arange(1000) // per_cluster
    a, b = rng.random((2, 1000)) < rng.beta(3, 1, (2, who[-1] + 1))[:, who]
    looks = range(50, 1001, 50)
    found = [theory.compare_means(a[:n], b[:n], clusters=who[:n], anytime=True) for n in looks]
    gaps = (1.0 * b - a).reshape(-1, per_cluster).mean(axis=1)
    normal = [stats.ttest_1samp(gaps[: n // per_cluster], 0).confidence_interval() for n in looks]

    def narrowest(lowers: Any, uppers: Any) -> theory.Certificate:
        return _as_certificate(found[-1]._replace(lower=max(lowers), upper=min(uppers)))

    bounds = narrowest(*zip(*((each.lower, each.upper) for each in found), strict=True))
    return Trial(0, bounds, interval=narrowest(*zip(*normal, strict=True)))


def tied_pair_list(rng: Rng) -> Trial:
    """A ring of 400 items with two labels, each against the next three."""
    labels = rng.random(400) < 0.4
    scores, first = labels + rng.normal(size=400), np.arange(1200) // 3
    second = (first + 1 + np.arange(1200) % 3) % 400
    errors = (scores[first] > scores[second]) != labels[first]
    indices, tied = np.stack([first, second], axis=1), labels[first] == labels[second]
    return Trial(ndtr(-np.sqrt(0.5)), theory.certify_pair_list(errors, indices, tied=tied))


def queries(rng: Rng) -> Trial:
    """50 queries of 5 to 30 items, each with a misranking rate uniform on [0, 0.4]."""
    sizes = rng.integers(5, 31, 50)
    groups = np.repeat(np.arange(50), sizes)
    sample = _correlated(rng, len(groups), np.cos(np.pi * rng.uniform(0, 0.4, 50))[groups])
    interval = theory.asymptotic_interval(*sample, groups=groups)
    return Trial(
        0.2, theory.certify_ranking(*sample, groups=groups), sizes @ (sizes - 1) / 2, interval
    )


def _misranked(rng: Rng, indices: np.ndarray) -> np.ndarray:
    scores, labels = (each[indices.T] for each in _correlated(rng, indices.max() + 1, CORRELATION))
    return (scores[0] > scores[1]) != (labels[0] > labels[1])


def disjoint_comparisons(rng: Rng) -> Trial:
    errors = _misranked(rng, np.arange(600).reshape(-1, 2))
    return Trial(np.arccos(CORRELATION) / np.pi, theory.certify_comparisons(errors))


def pair_list(rng: Rng) -> Trial:
    """Each of 40 items against each of 60 others."""
    indices = np.argwhere(np.ones((40, 60))) + np.array([0, 40])
    certificate = theory.certify_pair_list(_misranked(rng, indices), indices)
    return Trial(np.arccos(CORRELATION) / np.pi, certificate, len(indices))


def sampled_pairs(rng: Rng) -> Trial:
    """20,000 random pairs of 200 items."""
    first = rng.integers(200, size=20_000)
    indices = np.stack([first, (first + rng.integers(1, 200, 20_000)) % 200], axis=1)
    certificate = theory.certify_sampled_pairs(_misranked(rng, indices), 100)
    return Trial(np.arccos(CORRELATION) / np.pi, certificate, len(indices))


def fixed_teams(rng: Rng) -> Trial:
    """2000 games among 10 teams, in which the stronger team is predicted to win."""
    upsets = np.array([expit(a - b) for a, b in combinations(np.linspace(0, 3, 10), 2)])
    errors = rng.random(2000) < rng.choice(upsets, 2000)
    return Trial(upsets.mean(), theory.certify_comparisons(errors, fixed_items=True))


def voters(rng: Rng) -> Trial:
    """60 voters with 40 votes each, and error rates from Beta(1, 3)."""
    groups = np.repeat(np.arange(60), 40)
    errors = rng.random(len(groups)) < rng.beta(1, 3, 60)[groups]
    certificate = theory.certify_comparisons(errors, groups=groups, fixed_items=True)
    return Trial(0.25, certificate, len(groups))


def training_set(rng: Rng, randomised: bool, disjoint: bool = False) -> Trial:
    """Least squares on 300 items or differences with 5 features, of which the first matters."""
    count, correlation = 300, 0.99
    x = rng.normal(size=(count, 5))
    x[:, 0], labels = _correlated(rng, count, correlation)
    w = np.linalg.lstsq(x, labels)[0]
    if disjoint:
        certificate = theory.certify_linear_comparisons(w, x, labels > 0, randomised=randomised)
    else:
        certificate = theory.certify_linear_ranking(
            w, x, labels, continuous=True, randomised=randomised
        )
    if certificate.mu is not None:
        w = certificate.mu * w / np.linalg.norm(w) + rng.normal(size=(2000, 5))
    risk = np.mean(np.arccos(correlation * w[..., 0] / np.linalg.norm(w, axis=-1))) / np.pi
    return Trial(risk, certificate, None if randomised else count * (count - 1) / 2)


SIMULATIONS: dict[str, Callable[[Rng], Trial]] = {
    "All pairs, 500 items": continuous,
    "Variance-adaptive, 5000 items": partial(continuous, count=5000, variance_adaptive=True),
    "Three grades, 285 items": partial(graded, shares=(0.6, 0.3, 0.1), separation=1),
    "AUC 0.76, 285 items, boolean labels": partial(
        graded, shares=(0.63, 0.37), separation=1, dtype=bool
    ),
    "AUC 0.998, boolean labels": partial(graded, shares=(0.63, 0.37), separation=4, dtype=bool),
    "AUC 0.76, labels 0 and 1": partial(graded, shares=(0.63, 0.37), separation=1),
    "AUC 0.998, labels 0 and 1": partial(graded, shares=(0.63, 0.37), separation=4),
    "50 queries": queries,
    "300 disjoint comparisons": disjoint_comparisons,
    "2000 games among fixed teams": fixed_teams,
    "60 voters": voters,
    "2400 listed pairs of 100 items": pair_list,
    "20,000 sampled pairs of 200 items": sampled_pairs,
    "300 training items, randomised": partial(training_set, randomised=True),
    "300 training items": partial(training_set, randomised=False),
    "300 training comparisons, randomised": partial(training_set, randomised=True, disjoint=True),
    "1200 listed pairs of 400 items, tied labels": tied_pair_list,
    "Two sides, 200 items": two_sides,
    "NDCG@5, 50 queries": ndcg,
    "Triplets, 300 items": metric,
    "Balanced pairs, 300 items": partial(metric, threshold=3),
    "A rare grade, ranked last; 1000 items": rare_grade,
    "About 50 positives in 2000 items": partial(
        graded, shares=(0.975, 0.025), separation=1.2, count=2000, dtype=bool
    ),
    "60 voters, one of them huge": huge_group,
    "Nearly perfect scores, 300 items": nearly_perfect,
    "Scores of 0 or 1, three grades": tied_scores,
    "300 comparisons, half tied, sorted": tied_comparisons,
    "Three grades, sorted by label": partial(
        graded, shares=(0.6, 0.3, 0.1), separation=1, is_sorted=True
    ),
    "200 items, sorted by score": sorted_by_score,
    "Equal models, 200 items": partial(equal_models, design="all pairs"),
    "Equal models, AUC": partial(equal_models, design="AUC"),
    "Equal models, 50 queries": partial(equal_models, design="queries"),
    "Equal models that seldom differ": partial(equal_models, design="rare"),
    "100 clusters of unequal size": unequal_clusters,
    "60 clusters, each from easy to hard": ordered_visits,
    "Equal models, 24 clusters": equal_models_on_patients,
    "393 + 393 items, sorted by score": partial(sorted_with_rare_errors, count=393, dtype=bool),
    "515 + 515, sorted, labels 0 and 1": partial(sorted_with_rare_errors, count=515, dtype=int),
    "A mean, 150 respondents in order": answers_in_order,
    "Equal means, 20 looks": partial(repeated_looks, per_cluster=1),
    "Equal means, 20 looks, 200 clusters": partial(repeated_looks, per_cluster=5),
}
