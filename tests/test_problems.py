"""The manual's six problems, each held to a known truth or to fresh data."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.neighbors import NearestNeighbors

from pacpair import losses, metrics, models, pairs, sampling, train

KEY = jax.random.key(0)
X, X_TEST = np.random.default_rng(0).normal(size=(2, 600, 4))
Y, Y_TEST = X[:, 0] > X[:, 1], X_TEST[:, 0] > X_TEST[:, 1]


def fit(model, source, **settings):
    shared = {"optimizer": optax.adam, "step_size": 0.03, "epochs": 15, "steps": 50}
    return train(KEY, model, source, batch_size=32, **shared, **settings).model


def test_preferences_give_strengths_and_the_home_advantage():
    rng = np.random.default_rng(1)
    strength = rng.normal(size=30)
    matches = np.array([rng.choice(30, 2, replace=False) for _ in range(3000)])
    home = rng.choice([-1.0, 1.0], 3000)
    won = strength[matches] @ [1, -1] + 0.5 * home > rng.logistic(size=3000)
    results = pairs.listed(np.arange(30), matches, won, covariates=home)
    league = fit(models.WithCovariates(models.Ratings(30)), results, average=0.5)
    assert np.corrcoef(league.model.ratings, strength)[0, 1] > 0.95
    assert abs(league.coefficients[0] - 0.5) < 0.1


def test_bipartite_ranking_survives_a_fifth_of_labels_flipped():
    flipped = pairs.positive_negative(X, Y ^ (np.random.default_rng(1).random(600) < 0.2))
    ranker = fit(models.Linear(4), flipped, sampler=sampling.Gibbs(nu=1.0))
    assert metrics.auc(X_TEST @ ranker.weights, Y_TEST) > 0.99


def test_the_top_negatives_raise_partial_auc():
    # Feature 0 sets most negatives far below the positives, and misleads on one in twenty.
    positive, hard = np.arange(600) < 200, np.arange(600) >= 580
    shift = np.stack([4 * positive + 6 * hard, 1.5 * positive], axis=1)

    def area(max_fpr):
        cases, sampler = pairs.positive_negative(X[:, :2] + shift, positive), sampling.TopNegatives
        scorer = fit(models.Linear(2), cases, sampler=sampler(max_fpr), average=0.5)
        return metrics.partial_auc((X_TEST[:, :2] + shift) @ scorer.weights, positive, 0.05)

    assert area(0.05) > max(0.5, area(1.0) + 0.05)


def neighbours(x, classes):
    lists = NearestNeighbors(n_neighbors=30).fit(x).kneighbors(return_distance=False)
    return pairs.neighbours(x, classes, lists)


def balanced(x, classes):
    return pairs.same_class(x, classes, balanced=True)


@pytest.mark.parametrize(
    "build", [pytest.param(balanced, marks=pytest.mark.slow), neighbours, pairs.triplets]
)
def test_a_metric_finds_the_one_feature_that_sets_the_class(build):
    classes, test_classes = (np.digitize(x[:, 0], [-0.5, 0.5]) for x in (X, X_TEST))
    test = eqx.filter_jit(pairs.Pairs.sample)(pairs.triplets(X_TEST, test_classes), KEY, 10_000)
    metric = fit(euclidean := models.mahalanobis(4), build(X, classes), loss=losses.hinge)
    assert metrics.pair_error(metric, test) < 0.12 < 0.3 < metrics.pair_error(euclidean, test)


def test_a_bilinear_similarity_is_good():
    similarity = fit(models.Bilinear(4), pairs.same_class(X, Y), loss=losses.hinge)
    assert metrics.pair_error(similarity, pairs.same_class(X_TEST, Y_TEST)) < 0.06


def test_alignment_picks_the_kernel_of_the_right_feature():
    kernels = [lambda a, b, k=k: jnp.exp(-((a[k] - b[k]) ** 2)) for k in range(4)]
    mixture = fit(
        models.KernelSum(kernels),
        pairs.same_class(X, X[:, 2] > 0),
        loss=losses.squared,
        projection=optax.projections.projection_non_negative,
        average=0.5,
    )
    assert mixture.weights[2] > 0.9 * mixture.weights.sum()
    assert metrics.alignment(mixture, pairs.same_class(X_TEST, X_TEST[:, 2] > 0)) > 0.5
