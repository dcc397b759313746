"""Bounded memory, items on the host, progress and checkpoints."""

import pickle

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from benchmarks import memory
from pacpair import losses, metrics, models, pairs, sampling, train
from pacpair._core import arrays
from pacpair.adversary import WeightAscent
from pacpair.training import Trainer, _checkpoint, _loop
from tests.optional import flax_nnx

rng = np.random.default_rng(0)
X = rng.integers(256, size=(50, 4), dtype=np.uint8)
LABELS = np.arange(50) % 3
KEY = jax.random.key(0)


class Pixels(eqx.Module):
    network: eqx.Module

    def __call__(self, x):
        return self.network(x / 255)


MODEL = models.Metric(Pixels(models.mlp(KEY, 4, width=8, outputs=2)))
SETTINGS = {"sampler": sampling.ItemGibbs(warmup=0), "epochs": 3, "steps": 4, "step_size": 0.1}


@pytest.mark.parametrize(
    "settings",
    [
        {"sampler": sampling.Gibbs(), "batch_size": 32},
        pytest.param({"sampler": sampling.ItemGibbs(), "batch_items": 96}, marks=pytest.mark.slow),
        pytest.param(
            {"sampler": sampling.GradientProportional(), "adversary": WeightAscent(0.1)},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_cnn_on_20_000_images_needs_under_a_gigabyte(settings):
    assert memory.usage(20_000, on_host=False, **settings).temporary < 1e9


@pytest.mark.slow
def test_images_on_the_host_stay_there():
    settings = {"sampler": sampling.ItemGibbs(), "batch_items": 96}
    few, many = (sum(memory.usage(n, on_host=True, **settings)) for n in (20_000, 200_000))
    assert (many - few) / 180_000 < 3072 / 10


def test_blocks_change_no_result(monkeypatch):
    source, attack = pairs.same_class(X, LABELS), WeightAscent(0.1)

    def untraced_model():
        """Of a new class, so that nothing compiled with the other block size is reused."""
        return models.Metric(type("Untraced", (Pixels,), {})(MODEL.embedding.network))

    def results():
        model = untraced_model()
        program = jax.jit(lambda x: models.embed(model, x)).lower(np.tile(X, (40, 1))).compile()
        shift = attack.begin_epoch(None, losses.logistic, model, None, source)
        return program.memory_analysis().temp_size_in_bytes, [
            models.embed(model, X),
            *jax.tree.leaves(shift),
        ]

    most_bytes, whole = results()
    monkeypatch.setattr(arrays, "_VALUES", 700)
    fewer_bytes, in_blocks = results()
    assert fewer_bytes < most_bytes / 2
    chex.assert_trees_all_close(in_blocks, whole, atol=1e-5)


@pytest.mark.parametrize(
    "batches", [pytest.param({"batch_items": 8}, marks=pytest.mark.slow), {"batch_size": 3}]
)
def test_a_memmap_gives_the_run_of_an_array(tmp_path, batches):
    np.save(tmp_path / "x.npy", X)
    on_disk = pairs.on_host(np.load(tmp_path / "x.npy", mmap_mode="r"))
    there, here = (pairs.same_class(items, LABELS).padded() for items in (on_disk, X))
    keys = jax.random.split(KEY)

    def fit(source):
        return jax.jit(jax.vmap(lambda key: train(key, MODEL, source, **SETTINGS, **batches)))(keys)

    assert not jax.tree.leaves(there.items)
    chex.assert_trees_all_close(fit(there), fit(here), atol=1e-4)
    assert_allclose(metrics.risk(MODEL, there), metrics.risk(MODEL, here), rtol=1e-6)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (np.array([[0.0], [np.nan]]), r"items must be finite; got nan at \[1, 0\]"),
        (np.array([2**40, 0]), "must fit int32"),
        (np.array(["a", "b"]), "dense arrays of numbers"),
        (jnp.zeros(2), "on the device already"),
        (np.zeros(3), "labels must hold one value per item"),
    ],
)
def test_bad_items_on_the_host_are_named(items, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pairs.same_class(pairs.on_host(items), [0, 1])


def flax_model():
    nnx = flax_nnx()
    rngs = nnx.Rngs(0)
    layers = (nnx.Linear(4, 2, rngs=rngs), nnx.BatchNorm(2, rngs=rngs), nnx.Dropout(0.2, rngs=rngs))
    return models.Metric(nnx.Sequential(*layers))


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_result(tmp_path, monkeypatch, capsys):
    source, path = pairs.same_class(pairs.on_host(X), LABELS), tmp_path / "new" / "run.npz"
    settings = SETTINGS | {"optimizer": optax.adam, "batch_items": 8, "average": 0.5}
    whole = train(KEY, flax_model(), source, progress=True, **settings)
    assert "3/3" in (bar := capsys.readouterr().err)
    assert f"risk={whole.history.risk[-1]:.4f}" in bar

    save, saved = _checkpoint.Checkpoint.save, []

    def save_and_stop(self, state, rows):
        save(self, state, rows)
        saved.append(len(rows))
        if len(rows) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(_checkpoint.Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(KEY, flax_model(), source, checkpoint=path, **settings)
    resumed = train(KEY, flax_model(), source, checkpoint=path, **settings)
    assert saved == [1, 2, 3]

    def numbers(run):
        return jax.tree.leaves(eqx.filter(run, eqx.is_inexact_array))

    chex.assert_trees_all_equal(numbers(resumed), numbers(whole))
    scanned = train(KEY, flax_model(), source, **settings)
    assert_allclose(resumed.history.risk, scanned.history.risk, rtol=1e-3)


def test_a_checkpoint_of_another_run_is_refused_and_left_alone(tmp_path, monkeypatch):
    path, source = tmp_path / "run.npz", pairs.listed(np.eye(2), [(0, 1)])

    def fit(key=KEY, source=source, rate=0.1, **changes):
        settings = {"epochs": 2, "steps": 1, "optimizer": optax.sgd(rate)} | changes
        return train(key, models.Linear(2), source, checkpoint=path, **settings)

    first, written = fit(), path.read_bytes()
    for changes in (
        {"key": jax.random.key(1)},
        {"source": pairs.listed(2 * np.eye(2), [(0, 1)])},
        {"rate": 0.2},
        {"loss": losses.hinge},
        {"epochs": 3},
    ):
        with pytest.raises(ValueError, match="belongs to another run"):
            fit(**changes)
    assert_allclose(fit().model.weights, first.model.weights)
    monkeypatch.setattr(_checkpoint, "version", lambda name: "99")
    with pytest.warns(UserWarning, match="other versions"):
        fit(rate=0.2)
    assert path.read_bytes() == written

    path.write_text("my notes")
    with pytest.raises(ValueError, match="cannot read"):
        fit()
    np.savez(path, x=X)
    with pytest.raises(ValueError, match="not a checkpoint"):
        fit()
    with pytest.raises(ValueError, match="not under jit"):
        jax.jit(fit)(KEY)


@pytest.mark.parametrize("sampler", [sampling.Uniform(), sampling.ItemGibbs(warmup=0)])
def test_a_large_table_is_built_only_for_the_last_q(sampler):
    x = rng.normal(size=(300, 2))
    source = pairs.ranked(x, x[:, 0])

    def fit():
        settings = {"epochs": 2, "steps": 9, "step_size": 0.1}
        return train(KEY, models.Linear(2), source, sampler=sampler, **settings)

    def sizes(jaxpr):
        return {each.aval.size for step in arrays.equations(jaxpr) for each in step.outvars}

    loops = [
        step for step in arrays.equations(jax.make_jaxpr(fit)()) if step.params.get("length") == 2
    ]
    run = fit()
    assert source.size not in sizes(loops[0].params["jaxpr"])
    assert run.q.shape == (source.size,)
    assert_allclose(run.risk, metrics.risk(run.model, source), rtol=1e-5)


@pytest.mark.slow
def test_a_checkpoint_with_the_arrays_of_release_0_2_0_resumes(tmp_path, monkeypatch):
    """It had no float32 copies of narrow weights, and a `log_ratio` from a table of this size."""
    x = rng.normal(size=(300, 2))
    start = jax.tree.map(lambda w: w.astype(jnp.bfloat16), models.Linear(2))

    def fit(method):
        settings = SETTINGS | {
            "sampler": sampling.ItemGibbs(method=method),
            "optimizer": optax.adam,
        }
        return train(KEY, start, pairs.ranked(x, x[:, 0]), checkpoint=tmp_path / "a", **settings)

    with monkeypatch.context() as patch:
        patch.setattr(_loop, "first_state", lambda optimizer, w: optimizer.init(w))
        patch.setattr(_checkpoint, "version", lambda name: "0.2.0")
        then = fit("table")
    with pytest.warns(UserWarning, match="other versions"):
        now = fit("auto")
    chex.assert_trees_all_equal(
        (now.model, now.item_counts, now.history),
        (then.model, then.item_counts, then.history._replace(log_ratio=None)),
    )


def test_a_second_run_on_a_checkpoint_is_refused_until_the_first_ends(tmp_path, monkeypatch):
    def fit():
        source, path = pairs.listed(np.eye(2), [(0, 1)]), tmp_path / "run.npz"
        return train(KEY, models.Linear(2), source, checkpoint=path, epochs=2, steps=1, step_size=1)

    with monkeypatch.context() as patch:
        patch.setattr(_checkpoint.Checkpoint, "save", lambda *_: fit())
        with pytest.raises(ValueError, match="another run is using"):
            fit()
    assert fit().model.weights[0] > 0


@pytest.mark.slow
def test_a_checkpoint_cannot_vouch_for_a_callback(tmp_path):
    @losses.MarginLoss
    def loss(margin):
        return -margin * jax.pure_callback(lambda: np.float32(2), jnp.zeros(()))

    def fit():
        source, path = pairs.listed(np.eye(2), [(0, 1)]), tmp_path / "run.npz"
        settings = {"epochs": 1, "steps": 1, "step_size": 0.1}
        return train(KEY, models.Linear(2), source, loss=loss, checkpoint=path, **settings)

    fit()
    with pytest.warns(UserWarning, match="Python callback"):
        fit()


MARGIN_LOSSES = [
    name for name in losses.__all__ if isinstance(getattr(losses, name), losses.MarginLoss)
]


@pytest.mark.parametrize("name", MARGIN_LOSSES)
def test_a_trainer_pickles_with_any_loss(name):
    trainer = Trainer(loss=getattr(losses, name), optimizer=optax.adam, penalty=0.1, **SETTINGS)
    copy = pickle.loads(pickle.dumps(trainer))
    assert copy.loss(0.3, 0.25) == trainer.loss(0.3, 0.25)
    assert copy.loss.constants(2.0) == trainer.loss.constants(2.0)
    assert (copy.optimizer, copy.penalty.strength) == (optax.adam, trainer.penalty.strength)


@pytest.mark.parametrize("loss", [losses.LabelGap(losses.hinge), losses.TwoThresholds(1.0, 2.0)])
def test_a_loss_on_whole_pairs_pickles_too(loss):
    copy = pickle.loads(pickle.dumps(Trainer(loss=loss, **SETTINGS))).loss
    assert type(copy) is type(loss)
    assert jax.tree.leaves(copy) == jax.tree.leaves(loss)
    assert copy.margin_loss(0.3) == pytest.approx(0.7)
