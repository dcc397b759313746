"""A small, seeded part of `python -m experiments.known_truth`, and leads that must be kept."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from experiments.known_truth import bench
from experiments.known_truth.families import FAMILIES
from pacpair.estimators import PairwiseRanker

SEEDS = {"tiny": 8, "few_choices": 8, "wide": 3, "far_positives": 2}  # for the noisiest
LARGE = {
    "embeddings",
    "words",
    "categories",
    "few_classes",
    "many_classes",
    "shared_noise",
    "rings",
}
SLOW = {*SEEDS, *LARGE}
LEVEL = -0.015
LEADS = {"many_classes": 0.05, "rings": 0.07}  # about half of those in docs/accuracy.md


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in FAMILIES]
)
@pytest.mark.filterwarnings("ignore:lbfgs failed")  # the peer's, at its weakest penalty
def test_the_default_is_level_with_the_textbook_or_keeps_its_lead(name, monkeypatch):
    monkeypatch.setattr(bench, "TEST_ROWS", 20_000 if FAMILIES[name].rows == 8000 else 3000)
    rows = 2000 if name == "many_classes" else 0
    draws = [bench.scores(name, seed, rows=rows) for seed in range(SEEDS.get(name, 1))]
    ours, textbook = np.mean(draws, axis=0)
    assert ours - textbook > LEADS.get(name, LEVEL)


def test_among_gross_outliers_q_keeps_its_lead():
    """15% of the training rows have the wrong label, and lie three times as far out."""

    def aucs(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(4000, 20))
        y = x @ rng.normal(size=20) + rng.logistic(scale=0.2, size=4000) > 0
        x[:150], y[:150] = 3 * x[:150], ~y[:150]
        fitted = [
            PairwiseRanker(random_state=seed).fit(x[:1000], y[:1000]),
            PairwiseRanker(nu=np.inf, random_state=seed).fit(x[:1000], y[:1000]),
            bench.tuned_logistic(x[:1000], y[:1000], seed, has_intercept=True),
        ]
        return [roc_auc_score(y[1000:], model.decision_function(x[1000:])) for model in fitted]

    ours, without_q, textbook = np.mean([aucs(seed) for seed in range(3)], axis=0)
    assert ours > without_q + 0.02
    assert ours > textbook + 0.035
