"""The loops over steps and over items keep no iterates, so long runs fit in memory."""

import jax
import numpy as np
import pytest

from pacpair import models, online, pairs, sampling, train

PLAYERS, STEPS = 1000, 2000
MODEL = models.Ratings(PLAYERS)
ALL_ITERATES = 4 * PLAYERS * STEPS  # bytes
IDS = np.arange(STEPS) % PLAYERS


def memory(function, *arguments):
    usage = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return usage.temp_size_in_bytes + usage.output_size_in_bytes


def test_kept_iterates_would_show():
    def iterates(w):
        return jax.lax.scan(lambda w, _: (w / 2, w), w, length=STEPS)

    assert memory(iterates, np.ones(PLAYERS)) >= ALL_ITERATES


@pytest.mark.parametrize(
    "sampler",
    [sampling.Uniform(), sampling.Gibbs(1.0, method="rejection"), sampling.ItemGibbs()],
    ids=lambda sampler: type(sampler).__name__,
)
def test_training_keeps_no_iterates(sampler, key):
    data = pairs.ranked(IDS[:20], IDS[:20] % 2)
    settings = {"step_size": 0.1, "epochs": 2, "steps": STEPS, "average": 0.5, "keep_draws": True}
    needed = memory(lambda key: train(key, MODEL, data, sampler=sampler, **settings), key)
    assert needed < ALL_ITERATES / 4


def test_feeding_keeps_no_iterates(key):
    learner = online.Learner(buffer=online.RSx(4), step_size=0.1)
    start = learner.init(key, MODEL, IDS[0])
    assert memory(online.Learner.feed, learner, start, IDS, IDS % 2) < ALL_ITERATES / 4
