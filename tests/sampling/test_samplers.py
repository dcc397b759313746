import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from pacpair import Status, losses, models, pairs, train
from pacpair.adversary import Adversary
from pacpair.sampling import (
    Fixed,
    Gibbs,
    GradientProportional,
    LossProportional,
    Sampler,
    Snapshot,
    TopNegatives,
    Uniform,
    draw_epoch,
    plan_for,
    take_snapshot,
)
from tests import oracles

rng = np.random.default_rng(1)
X = rng.normal(size=(9, 2))
LABELS = np.array([0, 1, 2, 0, 1, 2, 0, 0, 1])
W = np.array([0.9, -0.4])
MODEL = eqx.tree_at(lambda model: model.weights, models.Linear(2), jnp.asarray(W))
SOURCE = pairs.ranked(X, LABELS, weights=rng.uniform(0.5, 2, 9))
TABLE = eqx.filter_jit(lambda: SOURCE.table())()
PRIOR = np.asarray(TABLE.prior, float)
DIFFERENCES = np.subtract(*TABLE.examples().items).astype(float)
LOSSES = oracles.logistic(DIFFERENCES @ W)
GRADIENTS = oracles.slope(DIFFERENCES @ W, 1)[:, None] * DIFFERENCES
GIVEN = rng.uniform(0.2, 3, SOURCE.size)
DRAWS = 40_000


@eqx.filter_jit
def draw(sampler, key, source=SOURCE, count=DRAWS, loss=losses.logistic):
    plan = plan_for(sampler, source, count)
    snapshot = take_snapshot(MODEL, None, loss, Adversary(), source, count)
    table = source.table() if plan.has_table else None
    return draw_epoch(sampler, key, dataclasses.replace(snapshot, epoch=1), plan, table)


def proportional(sizes):
    return PRIOR * (0.9 * sizes / (PRIOR @ sizes) + 0.1)


@pytest.mark.parametrize(
    ("sampler", "q"),
    [
        (Uniform(), PRIOR),
        (Uniform(method="pool"), PRIOR),
        (Gibbs(0.8), oracles.gibbs(LOSSES, 0.8, PRIOR)),
        (Gibbs(0.8, method="rejection"), oracles.gibbs(LOSSES, 0.8, PRIOR)),
        (Gibbs(0.8, method="pool", pool_size=10**6), oracles.gibbs(LOSSES, 0.8, PRIOR)),
        (Gibbs(0.8, warmup=2), PRIOR),
        (Fixed(GIVEN), GIVEN / GIVEN.sum()),
        (LossProportional(), proportional(LOSSES)),
        (GradientProportional(), proportional(np.linalg.norm(GRADIENTS, axis=1))),
    ],
)
def test_draws_follow_q(key, sampler, q):
    draws = draw(sampler, key)
    assert draws.tilted.status == Status.OK
    assert oracles.fit_p_value(oracles.rows(draws.indices), oracles.law(TABLE, q)) > 1e-3
    tolerance = 1e-5 if sampler.method == "auto" else 0.02
    assert_allclose(draws.tilted.summary.risk, PRIOR @ LOSSES, atol=tolerance)
    assert_allclose(draws.tilted.summary.q_risk, q @ LOSSES, atol=tolerance)
    assert_allclose(draws.tilted.summary.kl, special.rel_entr(q, PRIOR).sum(), atol=tolerance)


def test_the_chi_square_test_can_fail(key):
    drawn = oracles.rows(draw(Gibbs(0.9), key).indices)
    assert oracles.fit_p_value(drawn, oracles.law(TABLE, oracles.gibbs(LOSSES, 0.8, PRIOR))) < 1e-3


def mean_gradient(key, sampler):
    """One step of size 1 on a huge batch shows the expected gradient that the loop applies."""
    run = train(
        key, MODEL, SOURCE, sampler=sampler, step_size=1, epochs=1, steps=1, batch_size=200_000
    )
    return W - run.model.weights


@pytest.mark.parametrize(
    "sampler",
    [
        LossProportional(),
        LossProportional(method="pool"),
        GradientProportional(),
        Fixed(GIVEN, corrected=True),
    ],
)
def test_corrected_gradients_are_unbiased(key, sampler):
    assert_allclose(mean_gradient(key, sampler), PRIOR @ GRADIENTS, atol=0.01)


def test_uncorrected_gradients_are_biased(key):
    gradient = mean_gradient(key, LossProportional(corrected=False))
    assert_allclose(gradient, proportional(LOSSES) @ GRADIENTS, atol=0.01)
    assert np.abs(gradient - PRIOR @ GRADIENTS).max() > 0.1


@pytest.mark.parametrize("method", ["table", "rejection", "pool"])
def test_gibbs_follows_the_gradient_of_the_tilted_risk(key, method):
    def tilted_risk(w):
        return -0.5 * special.logsumexp(-oracles.logistic(DIFFERENCES @ w) / 0.5, b=PRIOR)

    gradient = mean_gradient(key, Gibbs(0.5, method=method, warmup=0))
    assert_allclose(gradient, optimize.approx_fprime(W, tilted_risk), atol=0.01)


def test_log_ratio_is_exact_bounded_or_absent_by_method(key):
    ratio = oracles.gibbs(LOSSES, 2, PRIOR) / PRIOR
    log_ratio = dict(zip(oracles.rows(TABLE.indices), np.log(ratio), strict=True))

    def true_and_reported(method):
        draws = draw(Gibbs(2, method=method), key)
        return sum(log_ratio[row] for row in oracles.rows(draws.indices)), draws.log_ratio

    true, reported = true_and_reported("table")
    assert reported == pytest.approx(true, rel=1e-3)
    true, reported = true_and_reported("rejection")
    jensen_gap = np.log(PRIOR @ np.exp(-LOSSES / 2)) + PRIOR @ LOSSES / 2
    assert reported > true
    assert (reported - true) / DRAWS == pytest.approx(jensen_gap, abs=0.005)
    assert true_and_reported("pool")[1] is None


def test_a_tie_that_the_model_predicts_is_trusted_like_a_sure_win(key):
    x = np.array([[0.0, 0], [0, 0], [40, 0]])
    source = pairs.listed(x, [(0, 1), (2, 0)], [0.5, 1])
    assert draw(Gibbs(0.1), key, source).tilted.summary.kl == pytest.approx(0, abs=1e-6)


def test_top_negatives_draws_only_the_highest_scoring_ones(key):
    labels = np.arange(9) < 3
    top = 3 + np.argsort(-X[3:] @ W)[:2]
    draws = draw(TopNegatives(1 / 3), key, pairs.positive_negative(X, labels))
    expected = {(i, j, 1): 1 for i in range(3) for j in top}
    assert oracles.fit_p_value(oracles.rows(draws.indices), expected) > 1e-3


def test_top_negatives_needs_the_negative_second(key):
    assert draw(TopNegatives(0.5), key, pairs.all_pairs(X, LABELS)).tilted.status != Status.OK


def test_gradient_norms_of_many_ratings_take_little_memory():
    votes = pairs.listed(np.arange(5000), np.tile([0, 1], (100_000, 1)))
    snapshot = Snapshot(models.Ratings(5000), None, losses.logistic, Adversary(), votes)
    program = jax.jit(Snapshot.gradient_norms).lower(snapshot, votes).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4e8


def test_a_new_sampler_needs_only_a_tilt(key):
    class Inverse(Sampler):
        def tilt(self, snapshot, candidates):
            return -jnp.log1p(snapshot.losses(candidates))

    run = train(key, MODEL, SOURCE, sampler=Inverse(), step_size=0, epochs=1, steps=1)
    assert_allclose(run.q, oracles.gibbs(np.log1p(LOSSES), 1, PRIOR), rtol=1e-5)


class Smoothed(Sampler):
    def first_memory(self, source):
        return jnp.zeros(source.size)

    def remember(self, snapshot, candidates):
        return (snapshot.memory + snapshot.losses(candidates)) / 2

    def tilt(self, snapshot, candidates):
        return -snapshot.memory


def test_a_sampler_remembers_from_epoch_to_epoch(key):
    run = train(key, MODEL, SOURCE, sampler=Smoothed(), step_size=0, epochs=3, steps=1)
    *qs, last = (oracles.gibbs((1 - 0.5**k) * LOSSES, 1, PRIOR) for k in (1, 2, 3, 4))
    assert_allclose(run.history.kl, special.rel_entr(qs, PRIOR).sum(axis=1), rtol=1e-4)
    assert_allclose(run.q, last, rtol=1e-5)


def test_a_memory_may_be_a_number_and_must_keep_its_form(key):
    class Counting(Sampler):
        start: object = eqx.field(static=True)

        def first_memory(self, source):
            return self.start

        def remember(self, snapshot, candidates):
            return snapshot.memory + 0.5

        def tilt(self, snapshot, candidates):
            return -snapshot.memory * snapshot.losses(candidates)

    settings = {"step_size": 0, "epochs": 3, "steps": 1}
    run = train(key, MODEL, SOURCE, sampler=Counting(0.0), **settings)
    assert_allclose(run.q, oracles.gibbs(LOSSES, 1 / 2, PRIOR), rtol=1e-5)
    with pytest.raises(TypeError, match=r"remember gave float32\[\], .* int32\[\]"):
        train(key, MODEL, SOURCE, sampler=Counting(1), **settings)


class Given(Sampler):
    rule: object = eqx.field(static=True)

    def tilt(self, snapshot, candidates):
        return self.rule(snapshot.losses(candidates), snapshot.epoch / snapshot.epochs)


@pytest.mark.parametrize(
    ("rule", "statuses"),
    [
        (lambda losses, _: jnp.log(-losses), [Status.BAD_TILT] * 2),
        (lambda losses, progress: -losses / (1 - progress), [Status.OK] * 2),
    ],
)
def test_a_tilt_that_gives_no_q_is_blamed_on_the_sampler(key, rule, statuses):
    with pytest.warns(RuntimeWarning, match="the sampler's tilt"):
        run = train(key, MODEL, SOURCE, sampler=Given(rule), step_size=0.1, epochs=2, steps=1)
    assert (run.history.status.tolist(), run.status) == (statuses, Status.BAD_TILT)


def test_a_tilt_of_the_wrong_kind_is_explained(key):
    with pytest.raises(TypeError, match="not a mask"):
        draw(Given(lambda losses, _: losses < 1), key)
    with pytest.raises(ValueError, match="one value for each of 26 pairs"):
        draw(Given(lambda *_: 0.0), key)


@pytest.mark.parametrize(
    "method", [pytest.param("table", marks=pytest.mark.slow), "rejection", "pool"]
)
def test_a_cold_sampler_works_or_stalls(key, method):
    # From w = 0 every loss is ln 2, so nu = 0.05 accepts one pair in a million.
    def fit(nu):
        sampler = Gibbs(nu, method=method, warmup=0)
        source = pairs.ranked(X, X[:, 0])
        return train(
            key, models.Linear(2), source, sampler=sampler, step_size=0.1, epochs=3, steps=500
        )

    runs = jax.vmap(fit)(jnp.array([0.05, 1.0]))
    assert runs.status.tolist() == [Status.STALLED if method == "rejection" else 0, Status.OK]
    assert runs.risk[1] < 0.2


def test_rejection_refuses_a_negative_loss(key):
    draws = draw(Gibbs(method="rejection"), key, loss=losses.MarginLoss(jnp.negative))
    assert draws.tilted.status == Status.NEGATIVE_LOSS


def test_the_default_is_a_pool_once_a_table_is_large(key):
    x = rng.normal(size=(10_000, 2))
    rare = pairs.positive_negative(x, x[:, 0] == x[:, 0].max())
    settings = {"sampler": Gibbs(0.05), "step_size": 0.1, "epochs": 3, "steps": 500}
    for source, has_table in ((rare, True), (pairs.ranked(x, x[:, 0]), False)):
        run = train(key, models.Linear(2), source, **settings)
        assert (run.q is not None) == has_table
        assert run.risk < 0.2


@pytest.mark.slow
def test_a_list_of_more_than_2_to_the_24_pairs(key):
    size = 2**24 + 4096
    rows = np.arange(size, dtype=np.int32)
    indices = np.stack([rows % 4, 4 + rows % 2], axis=1)
    source = pairs.listed(X, indices, covariates=rows)
    drawn = np.asarray(draw(Gibbs(0.8), key, source).indices.covariates)
    q = oracles.gibbs(oracles.logistic(np.subtract(*X[indices[:4].T]) @ W), 0.8)
    cells = list(zip(drawn * 1.0 // (size / 8), drawn % 4, strict=True))
    assert oracles.fit_p_value(cells, {(a, b): q[b] for a in range(8) for b in range(4)}) > 1e-3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Fixed([1, -1]), "q must be finite and not negative"),
        (lambda: Fixed([0, 0]), "q is all zero"),
        (lambda: draw(Fixed([1, 2]), jax.random.key(0)), "q must hold one value per pair"),
        (lambda: LossProportional(method="rejection"), "method must be one of"),
        (lambda: LossProportional(smoothing=2), "smoothing must lie in"),
        (lambda: TopNegatives(0), "max_fpr must lie in"),
        (lambda: Gibbs(pool_size=0), "pool_size"),
    ],
)
def test_bad_settings_name_their_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()
