import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit, logsumexp

import pacpair
from pacpair import adversary, losses, models, online, pairs, sampling, theory
from pacpair.constraints import Ball
from pacpair.theory._stability import mcdiarmid_bound

N, EPOCHS, STEPS, STEP_SIZE, RADIUS, NU = 12, 3, 20, 0.5, 2.0, 0.25
LOSS_RANGE = math.log1p(math.exp(RADIUS))
X = np.random.default_rng(0).uniform(-0.35, 0.35, (N, 2))
Y = np.round(8 * X[:, 0])
PAIRS = pairs.all_pairs(X, Y)
SADDLE = theory.SaddleLoss(0.25, RADIUS)


def fit(source=PAIRS, model=None, **changes):
    settings = {
        "epochs": EPOCHS,
        "steps": STEPS,
        "step_size": STEP_SIZE,
        "projection": Ball(RADIUS),
        "sampler": sampling.Gibbs(NU),
        "keep_draws": True,
    }
    return pacpair.train(jax.random.key(0), model or models.Linear(2), source, **settings | changes)


def bound(run, source=PAIRS, **settings):
    return theory.stability_bound(run, source, **{"input_norm": 0.5} | settings)


def relabelled(run, **changes):
    """The run, claiming other settings, which saves compiling one for each."""
    return run._replace(trainer=dataclasses.replace(run.trainer, **changes))


@pytest.fixture(scope="module")
def run():
    return fit()


@pytest.fixture(scope="module")
def saddle_run():
    return fit(**SADDLE.settings(2), sampler=sampling.Uniform(), step_size=0.125)


def replay(run, step_size=STEP_SIZE, strength=0.0):
    """The run's draws in NumPy: the last (w, v), and the exact log-ratio and KL under Gibbs."""
    d, target = X[:, None] - X, (np.sign(Y[:, None] - Y) + 1) / 2
    is_pair = ~np.eye(N, dtype=bool)
    (w, v), log_ratio, kl = np.zeros((2, 2)), 0, 0
    for epoch, (first, second) in enumerate(zip(*np.array(run.history.draws.items), strict=True)):
        excess = np.logaddexp(0, d @ w) - target * (d @ w) - math.log(2) * (target == 0.5)
        tilt = -excess / NU * (epoch > 0)
        tilt -= logsumexp(tilt[is_pair]) - math.log(is_pair.sum())
        log_ratio += tilt[first, second].sum()
        kl += STEPS * np.mean((tilt * np.exp(tilt))[is_pair])
        for pair in zip(first, second, strict=True):
            gradient = (expit(d[pair] @ w) - target[pair]) * d[pair] + strength * v
            w, v = w - step_size * gradient, v + step_size * strength * w
            w, v = w / max(np.linalg.norm(w) / RADIUS, 1), v / max(np.linalg.norm(v), 1)
    return w, v, log_ratio, kl


def expected_bound(run, divergence, delta):
    betas = 2 * STEP_SIZE * np.bincount(np.ravel(run.history.draws.items), minlength=N)
    return mcdiarmid_bound(betas.mean(), np.mean(betas**2) ** 0.5, divergence, N, LOSS_RANGE, delta)


def test_a_table_run_is_charged_its_exact_log_ratio(run):
    w, _, log_ratio, kl = replay(run)
    assert run.model.weights == pytest.approx(w, abs=1e-5)
    entropy = EPOCHS * STEPS * math.log(N * (N - 1)) - kl
    assert theory.trajectory(run) == pytest.approx((kl, entropy, log_ratio), rel=1e-4)
    gap = bound(run)
    assert gap.stability == theory.Stability(steps=60, step_size=0.5, lipschitz=1, smoothness=0.25)
    assert gap.loss_range == pytest.approx(LOSS_RANGE)
    assert gap.bound == pytest.approx(expected_bound(run, log_ratio, 0.05), rel=1e-4)
    assert gap.is_vacuous
    assert str(gap).startswith("vacuous")


def test_rejection_pays_for_its_estimate_and_padding_is_not_counted():
    padded = PAIRS.padded()
    run = fit(padded, sampler=sampling.Gibbs(NU, method="rejection", pool_size=256))
    gap = bound(run, padded)
    slack = STEPS * LOSS_RANGE / NU * math.sqrt(2 * math.log(200) / (2 * 256))  # two tilted epochs
    assert gap.divergence == pytest.approx(theory.trajectory(run).log_ratio + slack)
    assert gap.divergence > replay(run)[2]
    assert gap.bound == pytest.approx(expected_bound(run, gap.divergence, 0.045))
    with pytest.raises(theory.AssumptionError, match="own pairs"):
        bound(run, pairs.all_pairs(X, -Y).padded())


@pytest.mark.parametrize(
    ("sampler", "kl"),
    [
        (sampling.Uniform(), 0),
        (sampling.Gibbs(NU), 2 * STEPS * LOSS_RANGE**2 / (8 * NU**2)),
        (sampling.KLBudget(3), 3),
        (sampling.KLBudget(3, loss_bound=1), 3),
        (sampling.KLBudget(3, loss_bound=2 * LOSS_RANGE), 0.75),
    ],
)
def test_the_averaged_bound_is_charged_the_most_that_a_sampler_can_spend(run, sampler, kl):
    assert bound(relabelled(run, sampler=sampler), averaged=True).divergence == pytest.approx(kl)


def test_a_sampler_of_ones_own_is_covered_for_one_run_but_not_on_average(run):
    class Tilted(sampling.Gibbs):
        def tilt(self, snapshot, candidates):
            return 2 * super().tilt(snapshot, candidates)

    own = relabelled(run, sampler=Tilted(2 * NU))
    assert bound(own) == bound(run)
    with pytest.raises(theory.AssumptionError, match=r"^bounded KL"):
        bound(own, averaged=True)
    with pytest.raises(theory.AssumptionError, match=r"^exact sampler"):
        bound(relabelled(run, sampler=Tilted(method="rejection")))


def test_the_case_follows_the_step_size_and_the_penalty(run):
    assert not bound(relabelled(run, step_size=9.0)).stability.is_smooth
    assert bound(relabelled(run, penalty=0.5)).stability.smoothness == 0.75
    assert bound(relabelled(run, average=0.5)) == bound(run)


def test_sgda_on_the_saddle_loss_is_theorem_2s_algorithm(saddle_run):
    w, v, *_ = replay(saddle_run, 0.125, 0.25)
    assert saddle_run.model.weights == pytest.approx(w, abs=1e-5)
    assert saddle_run.v == pytest.approx(v, abs=1e-5)
    gap = bound(saddle_run)
    assert (gap.divergence, gap.loss_range) == (0, pytest.approx(LOSS_RANGE + 1))
    assert gap.stability == theory.Stability(
        steps=60, step_size=0.125, lipschitz=1.25, smoothness=0.5, minimax=True
    )
    assert not bound(relabelled(saddle_run, step_size=4.0)).stability.is_smooth


class Undrawn(sampling.Uniform):
    """Its draws come from the prior, whatever its tilt says."""

    def tilt(self, snapshot, candidates):
        return -snapshot.losses(candidates)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("one pair per step", {"batch_size": 2}),
        ("plain SGD", {"optimizer": optax.adam}),
        ("plain SGD.*step_size=", {"optimizer": optax.sgd(0.1), "step_size": None}),
        ("plain SGD", {"penalty": lambda model: abs(model.weights).sum()}),
        ("plain SGD", {"penalty": 3.0}),
        ("constant step", {"step_size": optax.linear_schedule(1, 0, 10)}),
        ("fixed number of steps", {"epochs": 4}),
        ("projection", {"projection": None}),
        ("projection", {"projection": Ball(math.inf)}),
        ("convex loss", {"loss": losses.sigmoid}),
        ("convex loss", {"loss": losses.MarginLoss(jnp.square)}),
        ("convex loss", {"loss": lambda w, v, example: 0.0}),
        ("plain SGDA: WeightAscent", {"adversary": adversary.WeightAscent(0.05)}),
        ("plain SGDA: InputAscent", {"adversary": adversary.InputAscent(0.05)}),
        ("unweighted gradients", {"sampler": sampling.LossProportional()}),
        ("exact sampler", {"sampler": sampling.Gibbs(method="pool")}),
        ("exact sampler", {"sampler": Undrawn()}),
        ("exact sampler", {"sampler": sampling.ItemGibbs(method="pool")}),
        ("unweighted gradients", {"sampler": sampling.Gibbs(method="weighted")}),
        ("unweighted gradients", {"sampler": sampling.Uniform(method="weighted")}),
        ("one pair per step", {"batch_items": 2}),
    ],
)
def test_a_setting_that_is_not_covered_is_named(run, name, changes):
    with pytest.raises(theory.AssumptionError, match=f"^{name}"):
        bound(relabelled(run, **changes))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("plain SGDA", {"penalty": 0.1}),
        ("plain SGDA", {"adversary": adversary.Simultaneous([0, 0], step_size=1.0)}),
        ("projection", {"adversary": adversary.Simultaneous([0, 0], projection=Ball(2.0))}),
        ("projection", {"projection": Ball(2 * RADIUS)}),
        ("fixed start", {"adversary": adversary.Simultaneous([1, 0], projection=Ball(1.0))}),
    ],
)
def test_an_ascent_that_is_not_covered_is_named(saddle_run, name, changes):
    with pytest.raises(theory.AssumptionError, match=f"^{name}"):
        bound(relabelled(saddle_run, **changes))


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("label-blind pairs", pairs.ranked(X, Y)),
        ("label-blind pairs", pairs.all_pairs(X, Y, groups=np.arange(N) % 2)),
        ("label-blind pairs", pairs.listed(X, [(0, 1)])),
        ("at least four items", pairs.all_pairs(X[:3], [0, 1, 2])),
        ("bounded inputs", pairs.all_pairs(2 * X, Y)),
        ("the run's own pairs", pairs.all_pairs(X[1:], Y[1:])),
        ("the run's own pairs", pairs.all_pairs(X[:, :1], Y)),
        ("the run's own pairs", pairs.all_pairs(X / 2, Y)),
    ],
)
def test_pairs_that_are_not_covered_are_named(run, name, source):
    with pytest.raises(theory.AssumptionError, match=f"^{name}"):
        bound(run, source)


def test_a_run_on_pairs_chosen_by_label_cannot_pass_as_one_on_all_pairs():
    with pytest.raises(theory.AssumptionError, match="another number of items, features or pairs"):
        bound(fit(pairs.ranked(X, Y)))


def test_warm_starts_other_models_failed_runs_and_batches_are_refused(run):
    with pytest.raises(theory.AssumptionError, match=r"^fixed start"):
        bound(fit(model=run.model))
    with pytest.raises(theory.AssumptionError, match=r"^convex loss.*Metric"):
        bound(run._replace(model=models.mahalanobis(2)))
    with pytest.raises(RuntimeError, match="STALLED"):
        bound(run._replace(status=np.int32(pacpair.Status.STALLED)))
    with pytest.raises(ValueError, match="batch of runs"):
        theory.trajectory(run._replace(status=np.zeros(3, int)))
    with pytest.raises(ValueError, match="delta"):
        bound(run, delta=0)
    with pytest.raises(ValueError, match="input_norm"):
        bound(run, input_norm=math.nan)


def test_every_failed_assumption_has_a_line(run):
    changes = {"batch_size": 2, "projection": None, "loss": losses.sigmoid, "penalty": 3.0}
    pooled = sampling.ItemGibbs(method="pool")
    with pytest.raises(theory.AssumptionError) as error:
        bound(relabelled(run, sampler=pooled, **changes), pairs.ranked(2 * X, Y))
    assert [line.split(":")[0] for line in str(error.value).splitlines()] == [
        "one pair per step",
        "projection",
        "label-blind pairs",
        "exact sampler",
        "convex loss",
        "plain SGD",
        "bounded inputs",
        "fixed start",  # the run recorded the logistic loss at zero, not the sigmoid's
    ]


def test_a_bilinear_similarity_moves_less_than_its_stability_allows():
    classes, settings = X[:, 0] > 0, {"sampler": sampling.Uniform(), "step_size": 0.05}
    source = pairs.same_class(X, classes)
    run = fit(source, models.Bilinear(2), **settings)
    gap = bound(run, source)
    slope = math.sqrt(0.5**4 + 1)
    assert gap.stability.lipschitz == pytest.approx(slope)
    assert gap.stability.smoothness == pytest.approx(slope**2 / 4)
    assert gap.loss_range == pytest.approx(math.log1p(math.exp(RADIUS * slope)))

    rim = 0.5 * np.stack([np.cos(np.arange(16.0)), np.sin(np.arange(16.0))], axis=1)

    def probe_losses(model):
        margins = rim @ np.asarray(model.matrix) @ rim.T - float(model.threshold)
        return np.logaddexp(0, [margins, -margins])

    for item, beta in enumerate(gap.stability.per_item(run.item_counts)):
        is_replaced = np.arange(N) == item
        other = pairs.same_class(np.where(is_replaced[:, None], rim[0], X), classes ^ is_replaced)
        moved = probe_losses(fit(other, models.Bilinear(2), **settings).model)
        assert 0 < abs(moved - probe_losses(run.model)).max() <= beta


def test_a_batch_loss_is_refused_with_its_own_reason():
    source, loss = pairs.same_class(X, np.arange(N) % 2), losses.InfoNCE()
    options = {"sampler": sampling.Uniform(), "batch_items": 8, "keep_draws": False}
    run = fit(source, models.Bilinear(2), loss=loss, **options)
    reason = r"^pairwise loss: InfoNCE is a loss of a whole batch[^\n]*$"
    for averaged in (False, True):
        with pytest.raises(theory.AssumptionError, match=reason):
            bound(run, source, averaged=averaged)
    with pytest.raises(theory.AssumptionError, match=reason):
        theory.uniform_bound(run.model, source, loss=loss, radius=RADIUS, input_norm=0.5)
    with pytest.raises(ValueError, match="no trajectory"):
        theory.trajectory(run)
    with pytest.raises(TypeError, match="loss of a whole batch"):  # so no stream is certified
        online.Learner(buffer=online.RSx(4), step_size=0.1, loss=loss)
