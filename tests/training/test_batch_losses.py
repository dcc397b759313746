"""Training with a batch loss: its sets, its step, and every kind of source and sampler."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import rax
from numpy.testing import assert_allclose
from scipy import optimize, special

from pacpair import Status, losses, metrics, models, pairs, sampling, train
from pacpair.adversary import InputAscent, WeightAscent
from tests import oracles

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
TRUTH = np.arange(120) % 4
X = (RNG.normal(size=(120, 6)) + 4 * np.eye(4, 6)[TRUTH]).astype(np.float32)
IS_WRONG = np.arange(120) % 5 == 0
LABELS = np.where(IS_WRONG, (TRUTH + RNG.integers(1, 4, 120)) % 4, TRUTH)
SOURCE = pairs.same_class(X, LABELS)
MODEL = models.Cosine(eqx.nn.Linear(6, 4, use_bias=False, key=KEY))
ONE_STEP = {"epochs": 1, "steps": 1, "step_size": 1.0, "keep_draws": True}
SHORT = {"epochs": 5, "steps": 20, "batch_items": 32, "step_size": 0.03, "optimizer": optax.adam}


class Softmax(losses.BatchLoss):
    def __call__(self, scores, targets, where):
        return rax.softmax_loss(scores, targets, where=where, reduce_fn=None)


class Told(sampling.ItemSampler):
    given: jax.Array
    relabelled: jax.Array | None = None

    def factors(self, snapshot):
        return self.given

    def classes(self, snapshot):
        return self.relabelled


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def nce(positive, negatives):
    return -special.log_softmax(np.append(positive, negatives) / 0.1)[0]


set_law = eqx.filter_jit(pairs.set_law)


@eqx.filter_jit
def draw(law, *sizes):
    return law.draw(KEY, *sizes)


def test_a_set_is_one_class_by_its_weight_and_then_items_by_theirs():
    labels, weights = np.array([0, 1, 0, 1, 1, 2]), np.array([1, 2, 3, 0, 1, 1]) / 8
    law = set_law(pairs.same_class(X[:6], labels).padded())
    assert_allclose(law.prior, [1 / 6] * 6 + [0, 0])
    drawn = draw(law._replace(prior=np.pad(weights, (0, 2))), 4000, 2)
    expected = {
        (i, j): weights[i] * weights[j] / weights[labels == labels[i]].sum()
        for i in range(6)
        for j in range(6)
        if labels[i] == labels[j] and weights[i] * weights[j]
    }
    assert oracles.fit_p_value(list(map(tuple, drawn.items[0].tolist())), expected) > 1e-3
    assert np.array_equal(drawn.target, labels[drawn.items[0]])


def test_the_sets_of_a_batch_share_out_the_classes():
    labels = np.repeat(np.arange(7), [8, 2, 2, 2, 2, 2, 2])
    law = set_law(pairs.same_class(np.eye(20), labels))
    classes = np.asarray(draw(law, 5 * 70, 2, 70).target, int)[:, 0].reshape(70, 5)
    counts = np.eye(7)[classes].sum(axis=1)
    assert (counts[:, 0] == 2).all()
    assert counts[:, 1:].max() == 1
    assert_allclose(counts[:, 1:].mean(axis=0), 0.5, atol=0.2)
    # Of the 15 pairs of small classes, 6 meet on one circle. Each misses all 8 with chance 0.6^8.
    assert np.count_nonzero(np.triu(counts.T @ counts, 1)[1:]) >= 13


@pytest.mark.parametrize("build", [pairs.same_class, pairs.triplets])
def test_a_step_on_classes_descends_the_mean_over_anchors(build):
    source = build(X[:12], LABELS[:12])
    run = train(KEY, MODEL, source, loss=losses.InfoNCE(), batch_items=9, per_group=3, **ONE_STEP)
    chosen = np.ravel(run.history.draws.items[0])
    assert len(set(chosen)) < 9  # so an item's own copy must be left out

    def objective(weight):
        cosines, terms = (z := unit(X[chosen] @ weight.reshape(4, 6).T)) @ z.T, []
        for row, item in zip(cosines, chosen, strict=True):
            is_same = LABELS[chosen] == LABELS[item]
            if each := [nce(s, row[~is_same]) for s in row[is_same & (chosen != item)]]:
                terms.append(sum(each) / len(each))
        return sum(terms) / len(terms)

    before, after = (np.ravel(each.encoder.weight).astype(float) for each in (MODEL, run.model))
    assert_allclose(before - after, optimize.approx_fprime(before, objective), atol=1e-4)


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_rax_loss_sees_one_query_at_a_time_with_its_own_grades(is_traced):
    groups = np.random.default_rng(1).integers(0, 8, 120)
    grades = np.where(groups == 3, 2.0, np.array([0.0, 2.0, 5.0])[np.arange(120) % 3])

    def fit(grades):
        source = pairs.ranked(X, grades, groups=groups)
        return train(KEY, models.Linear(6), source, loss=Softmax(), batch_items=960, **ONE_STEP)

    run = (jax.jit(fit) if is_traced else fit)(grades)
    lists = [np.unique(each) for each in run.history.draws.items[0][0]]
    assert {tuple(set(groups[each])) for each in lists} == {(g,) for g in range(8) if g != 3}
    # At w = 0 the softmax is uniform.
    slopes = [(grades[each].mean() - grades[each]) @ X[each] for each in lists]
    assert_allclose(run.model.weights, -np.mean(slopes, axis=0), atol=1e-4)


@pytest.mark.parametrize("start", [1.7e9, np.datetime64("2024-01-01T00:00:00")])
def test_timestamps_stay_apart_in_a_list(start):
    seconds = np.array([3, 0, 1, 7], "m8[s]" if isinstance(start, np.datetime64) else int)
    assert set_law(pairs.ranked(X[:4], start + seconds)).labels.tolist() == [3, 0, 1, 7]


@pytest.mark.parametrize(
    ("sampler", "loss", "share"),
    [
        (sampling.ItemGibbs(), losses.InfoNCE(), (0, 0.1)),
        pytest.param(
            sampling.ItemGibbs(), losses.MultiSimilarity(), (0, 0.3), marks=pytest.mark.slow
        ),
        (sampling.Gibbs(), losses.SupCon(), (0, 0.75)),
        (sampling.LossProportional(), losses.InfoNCE(), (1.2, 9)),
    ],
)
def test_samplers_judge_items_by_the_batch_loss(sampler, loss, share):
    def fit(key):
        return train(key, MODEL, SOURCE, loss=loss, sampler=sampler, keep_draws=True, **SHORT)

    run = jax.lax.map(lambda key: fit(key)._replace(trainer=None), jax.random.split(KEY, 8))
    last = np.ravel(run.history.draws.items[0][:, -1])
    assert share[0] <= IS_WRONG[last].mean() / IS_WRONG.mean() < share[1]
    assert share[1] > 1 or run.history.q_risk[:, -1].mean() < run.history.risk[:, -1].mean()
    assert (run.history.kl[:, -1] > 0.01).all()
    assert run.q is None


@pytest.mark.parametrize("labels", [np.arange(120) < 2, np.maximum(np.arange(120), 3)])
def test_rare_negatives_and_rare_positives_fill_half_of_the_batches(labels):
    prior = np.asarray(set_law(pairs.same_class(X, labels).padded()).prior)
    assert_allclose(prior[:4][labels[:4] == labels[0]].sum(), 0.5, rtol=1e-5)
    run = train(KEY, MODEL, pairs.same_class(X, labels), loss=losses.InfoNCE(), **SHORT)
    assert run.history.risk[0] > 1
    assert run.risk > 0


def test_a_fixed_q_over_pairs_becomes_one_over_their_items():
    source = pairs.triplets(X[:12], TRUTH[:12])
    q = np.min(eqx.filter_jit(source.table)().indices.items, axis=0) >= 3
    run = train(KEY, MODEL, source, loss=losses.InfoNCE(), sampler=sampling.Fixed(q), **SHORT)
    assert (run.item_counts > 0).tolist() == [False] * 3 + [True] * 9


@pytest.mark.parametrize(
    "settings",
    [{"loss": losses.InfoNCE(), "batch_items": 32}, {"batch_items": 32}, {"batch_size": 32}],
)
def test_a_rule_may_say_which_class_an_item_is_drawn_as(settings):
    def fit(labels, classes):
        source, rule = pairs.same_class(X, labels, balanced=True), Told(jnp.ones(120), classes)
        return train(KEY, MODEL, source, sampler=rule, **settings, **ONE_STEP)

    relabelled, right = fit(LABELS, jnp.asarray(TRUTH)), fit(TRUTH, jnp.asarray(TRUTH))
    assert_allclose(relabelled.model.encoder.weight, right.model.encoder.weight, atol=1e-6)
    assert relabelled.history.risk[0] != right.history.risk[0]


def test_weights_stand_in_for_draws_of_anchors():
    def step(given):
        rule = Told(given, method="weighted")
        run = train(
            KEY, MODEL, SOURCE, loss=losses.InfoNCE(), sampler=rule, batch_items=32, **ONE_STEP
        )
        return MODEL.encoder.weight - run.model.encoder.weight

    is_even = jnp.arange(120) % 2 * 1.0
    even, odd, both = jax.vmap(step)(jnp.stack([is_even, 1 - is_even, jnp.ones(120)]))
    assert_allclose((even + odd) / 2, both, atol=1e-5)
    assert abs(even - both).max() > 0.01


def test_temperatures_and_labels_can_be_swept():
    def fit(temperature, labels):
        loss, source = losses.InfoNCE(temperature), pairs.same_class(X, labels)
        run = train(KEY, MODEL, source, loss=loss, **SHORT)
        return run.status, metrics.map_at_r(models.embed(run.model, X), TRUTH)

    labels = jnp.array([TRUTH, TRUTH, np.arange(120)])
    status, scores = jax.jit(jax.vmap(fit))(jnp.array([0.2, -1, 0.2]), labels)
    assert status.tolist() == [Status.OK, Status.BAD_INPUT, Status.BAD_INPUT]
    assert scores[0] > 0.9 > scores[1]


def test_each_anchor_moves_by_the_radius_against_unmoved_items():
    """A linear scorer's worst case lowers each margin by radius·‖w‖."""
    w = np.arange(1, 7, dtype=np.float32) / 10
    model, source = eqx.tree_at(lambda m: m.weights, models.Linear(6), w), pairs.ranked(X, X[:, 0])
    ascent = InputAscent(0.7)
    lowered = losses.MarginLoss(lambda m: jax.nn.softplus(0.7 * np.linalg.norm(w) - m))
    attacked = train(KEY, model, source, batch_items=16, adversary=ascent, **ONE_STEP)
    shifted = train(KEY, model, source, batch_items=16, loss=lowered, **ONE_STEP)
    # The attacked gradient differs from the shifted one only along w.
    difference = attacked.model.weights - shifted.model.weights
    assert_allclose(unit(difference), -unit(w), atol=1e-4)


def test_the_ascent_makes_a_batch_loss_give_up_a_fragile_feature():
    labels = TRUTH % 2
    x = np.stack([0.2 * (2 * labels - 1), 2 * (2 * labels - 1) + X[:, 5]], axis=1)
    model = models.mahalanobis(2)

    def reliance(radius):
        attack, source = InputAscent(radius, steps=3), pairs.same_class(x, labels)
        run = train(KEY, model, source, loss=losses.SupCon(1.0), adversary=attack, **SHORT)
        fragile, robust = jnp.linalg.norm(run.model.embedding.matrix, axis=0)
        return fragile / robust

    plain, attacked = jax.vmap(reliance)(jnp.array([0.0, 0.6]))
    assert attacked < plain / 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_items": None}, "give batch_items"),
        ({"batch_items": 7, "per_group": 4}, "at least 8"),
        ({"loss": losses.logistic, "per_group": 4}, "per_group is for a BatchLoss"),
        ({"pairs": pairs.listed(X, [(0, 1)])}, "labels its items"),
        ({"pairs": pairs.ranked(X, TRUTH)}, "needs a scorer"),
        ({"model": models.Linear(6)}, "models.Cosine"),
        ({"model": models.Cosine(MODEL, MODEL)}, "two towers"),
        ({"adversary": WeightAscent(0.1)}, "takes only InputAscent"),
        ({"sampler": sampling.KLBudget(1.0)}, "draws by label"),
        ({"sampler": Told(jnp.ones(120), TRUTH, method="weighted")}, "no weight"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    arguments = {"model": MODEL, "pairs": SOURCE, "loss": losses.InfoNCE()} | SHORT | changes
    with pytest.raises(ValueError, match=message):
        train(KEY, **arguments)


def test_a_batch_loss_must_be_an_instance():
    with pytest.raises(TypeError, match=r"give InfoNCE\(\.\.\.\)"):
        train(KEY, MODEL, SOURCE, loss=losses.InfoNCE, **SHORT)


def test_measures_of_single_pairs_refuse_a_batch_loss():
    with pytest.raises(TypeError, match="a loss of a whole batch"):
        metrics.risk(MODEL, SOURCE, loss=losses.InfoNCE())
