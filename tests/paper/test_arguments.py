"""The protocol's constants as arguments."""

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from pacpair import paper
from pacpair.adversary import WeightAscent

SIZES = {"pairs": 900, "test_items": 150, "max_items": 200}


def test_more_features_add_independent_columns_that_carry_no_score(key):
    (flat, _), (training, test) = jax.jit(
        lambda: [paper.task(key, 150, 0.0, features=features, **SIZES) for features in (2, 6)]
    )()
    x, (winners, losers) = np.asarray(training.items), training.indices.items
    assert (x.shape, test.items.shape, training.size) == ((200, 6), (150, 6), 900)
    assert max(winners.max(), losers.max()) == 149
    assert np.all((x[winners] - x[losers]) @ [1.5, -1, 0, 0, 0, 0] > 0)
    assert_array_equal(x[:, :2], flat.items)
    columns = np.hstack([x[:150], test.items])
    assert stats.kstest(columns.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(columns.T) - np.eye(12)).max() < 0.3


def test_a_trial_takes_the_sizes_and_a_radius(key):
    found = jax.jit(
        lambda radius: paper.trial(key, 150, 0.0, features=4, radius=radius, epochs=3, **SIZES)
    )(0.02)
    chex.assert_trees_all_equal(found.run.trainer.adversary, WeightAscent(0.02, step_size=0.1))
    assert 0.01 < np.linalg.norm(found.run.v.weights) < 0.0201
    assert (found.run.q.shape, found.run.item_counts.shape) == ((900,), (200,))
    w = np.asarray(found.run.model.weights)
    angle = np.arccos(w @ [1.5, -1, 0, 0] / np.linalg.norm(w) / np.hypot(1.5, 1))
    assert found.error == pytest.approx(angle / np.pi, rel=0.3)
    assert found.error < 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_items": 40}, "max_items is 40, so n must be from 2 to 40; got 50"),
        ({"features": 1}, "features must be at least 2"),
        ({"test_items": 1}, "test_items must be at least 2"),
        ({"pairs": 0}, "pairs fixes a shape"),
        ({"radius": -1}, "radius must be finite and not negative"),
        ({"radius": 1, "adversary": WeightAscent(1)}, "radius or adversary, not both"),
    ],
)
def test_bad_arguments_name_their_cause(key, arguments, message):
    with pytest.raises(ValueError, match=message):
        paper.trial(key, 50, 0, **arguments)
