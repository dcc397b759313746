"""`stability_bound` covers a run of one algorithm, however its epochs were chained."""

import dataclasses
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pacpair
from pacpair import losses, models, pairs, sampling, theory
from pacpair.constraints import Ball
from pacpair.training import Trainer

X = np.random.default_rng(0).uniform(-0.35, 0.35, (12, 2))
PAIRS = pairs.all_pairs(X, X[:, 0])
SETTINGS = {
    "epochs": 3,
    "steps": 10,
    "step_size": 0.5,
    "projection": Ball(2.0),
    "sampler": sampling.Gibbs(1.0),
}
TRAINER = Trainer(**SETTINGS)


def by_hand(second=TRAINER, source=PAIRS, edit=lambda state: state, last=TRAINER):
    """Three epochs, of which the second may differ."""
    state, first_row = TRAINER.step(TRAINER.init(jax.random.key(0), models.Linear(2), PAIRS), PAIRS)
    state, second_row = second.step(edit(state), source)
    state, third_row = TRAINER.step(state, PAIRS)
    history = jax.tree.map(lambda *each: np.stack(each), first_row, second_row, third_row)
    return last.finish(state, PAIRS, history)


def bound(run):
    return theory.stability_bound(run, PAIRS, input_norm=0.5).bound


def changed(**changes):
    return dataclasses.replace(TRAINER, **changes)


def test_equal_settings_and_a_pickle_between_epochs_change_nothing():
    assert bound(by_hand(changed(), edit=lambda s: pickle.loads(pickle.dumps(s)))) == bound(
        by_hand()
    )


@pytest.mark.slow
@pytest.mark.parametrize("progress", [False, True])
def test_train_has_the_bound_of_the_same_epochs_by_hand(key, progress):
    run = pacpair.train(key, models.Linear(2), PAIRS, progress=progress, **SETTINGS)
    assert bound(run) == pytest.approx(bound(by_hand()))


@pytest.mark.parametrize(
    "change",
    [
        {"second": changed(step_size=5.0)},
        {"second": changed(projection=Ball(9.0))},
        {"second": changed(sampler=sampling.Gibbs(0.1))},
        pytest.param({"second": changed(loss=losses.hinge)}, marks=pytest.mark.slow),
        {"last": changed(step_size=0.01)},
        {"source": pairs.all_pairs(X[::-1], X[::-1, 0])},
        {"edit": lambda state: state._replace(model=jax.tree.map(jnp.negative, state.model))},
        {"edit": lambda state: state._replace(item_counts=0 * state.item_counts)},
        {"edit": lambda state: state._replace(key=state.key + 1)},
        pytest.param({"source": pairs.ranked(X, X[:, 0])}, marks=pytest.mark.slow),
        pytest.param({"edit": lambda state: state._replace(seal=None)}, marks=pytest.mark.slow),
    ],
)
def test_a_change_between_epochs_is_refused_even_if_it_was_undone(change):
    with pytest.raises(theory.AssumptionError, match=r"^fixed settings[^\n]*$"):
        bound(by_hand(**change))


def test_more_epochs_than_the_history_shows_are_refused(key):
    state, rows = TRAINER.init(key, models.Linear(2), PAIRS), []
    for _ in range(4):
        state, row = TRAINER.step(state, PAIRS)
        rows.append(row)
    run = TRAINER.finish(state, PAIRS, jax.tree.map(lambda *each: np.stack(each), *rows[:3]))
    with pytest.raises(theory.AssumptionError, match=r"^fixed settings"):
        bound(run)
    with pytest.raises(ValueError, match="cannot be added up"):
        theory.trajectory(run)


def test_a_trajectory_allows_a_temperature_that_was_changed_by_hand():
    run = by_hand(changed(sampler=sampling.Gibbs(0.1)))
    assert theory.trajectory(run).kl == pytest.approx(10 * float(run.history.kl.sum()))


def temperature(halving_epochs=None):
    """Without `halving_epochs`, the schedule names a variable that was never assigned."""
    if halving_epochs:
        rate = 0.5 ** (1 / halving_epochs)
    return lambda epoch: rate**epoch if halving_epochs else 1.0


def gibbs(nu, **options):
    return {"sampler": sampling.Gibbs(nu, **options)}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (gibbs(temperature()), gibbs(temperature(2))),
        *(
            pytest.param(*settings, marks=pytest.mark.slow)
            for settings in [
                ({}, {"steps": 11}),
                ({}, {"optimizer": optax.adam}),
                ({}, gibbs(1.0, method="rejection")),
                (gibbs(optax.linear_schedule(2, 1, 3)), gibbs(optax.linear_schedule(3, 1, 3))),
                (gibbs(lambda epoch: 1.0), gibbs(lambda epoch: 2.0)),
                ({"loss": losses.squared}, {"loss": losses.squared_hinge}),
            ]
        ),
    ],
)
def test_settings_that_hold_no_array_are_told_apart(first, second, key):
    trainer = changed(**first)
    state, row = trainer.step(trainer.init(key, models.Linear(2), PAIRS), PAIRS)
    history = jax.tree.map(lambda leaf: leaf[None], row)
    assert not trainer.finish(state, PAIRS, history).has_changed
    assert changed(**second).finish(state, PAIRS, history).has_changed


@pytest.mark.slow
def test_a_run_may_go_on_in_another_process():
    program = (
        "import sys, tests.conftest; from tests.theory.test_records import *; "
        "state = TRAINER.init(jax.random.key(0), models.Linear(2), PAIRS); "
        "sys.stdout.buffer.write(pickle.dumps(TRAINER.step(state, PAIRS)[0]))"
    )
    root = os.path.dirname(os.path.dirname(pacpair.__file__))
    state = pickle.loads(subprocess.check_output([sys.executable, "-c", program], cwd=root))
    assert bound(by_hand(edit=lambda _: state)) == pytest.approx(bound(by_hand()))
