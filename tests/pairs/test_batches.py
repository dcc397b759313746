"""All pairs within a batch, and reweighted sources, against enumeration."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pacpair import pairs
from tests import oracles

X = np.zeros((6, 1))
LABELS = np.array([0, 1, 0, 2, 1, 0])
GROUPS = np.array([0, 0, 0, 1, 1, 1])
FACTORS = np.array([1.0, 0.2, 3.0, 0.5, 1.5, 0.01], np.float32)
SOURCES = {
    "weighted ranks": pairs.ranked(X, LABELS, weights=[1, 2, 0, 1, 3, 1]),
    "groups": pairs.ranked(X, LABELS, groups=GROUPS, equal="groups"),
    "ties": pairs.all_pairs(X, LABELS, groups=GROUPS),
    "balanced and padded": pairs.same_class(X, LABELS, balanced=True).padded(),
    "triplets": pairs.triplets(X, LABELS),
}
table_of = eqx.filter_jit(lambda source: source.table())


def reweighted(source):
    factors = np.pad(FACTORS, (0, len(source.items) - 6), constant_values=1)
    return eqx.filter_jit(pairs.Spanned.reweighted)(source, factors)


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_reweighted_source_has_the_product_law(key, source):
    law = oracles.law(table_of(source))
    mass = {pair: prior * FACTORS[list(pair[:-1])].prod() for pair, prior in law.items()}
    expected = {pair: each / sum(mass.values()) for pair, each in mass.items()}
    assert oracles.law(table_of(reweighted(source))) == pytest.approx(expected, rel=1e-4)
    drawn = eqx.filter_jit(pairs.Pairs.sample)(reweighted(source), key, 100_000).indices
    assert oracles.fit_p_value(oracles.rows(drawn), expected) > 1e-3


@pytest.mark.parametrize("tilted", [False, True])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_pairs_expected_weight_in_a_batch_is_its_prior(source, tilted):
    """Over every possible batch of three draws."""
    source = reweighted(source) if tilted else source
    law = oracles.law(table_of(source))
    members, priors = np.array([pair[:-1] for pair in law]), np.array(list(law.values()))
    batches = np.indices([len(law)] * 3).reshape(3, -1).T
    drawn = members[batches].transpose(2, 0, 1)  # member, batch, draw
    grids = eqx.filter_jit(lambda: jax.vmap(pairs.batch_law(source).grid)(tuple(drawn)))()
    targets, weights = jax.device_get(grids)

    cells = batch, row, last = np.nonzero(weights)
    items = np.hstack(drawn)
    places = [row, last] if len(drawn) == 2 else [row, 3 + row, last]
    masses = pd.Series(priors[batches].prod(axis=1)[batch] * weights[cells])
    found = masses.groupby([*(items[batch, place] for place in places), targets[cells]]).sum()
    assert found.to_dict() == pytest.approx(law, rel=1e-4)
    assert weights.max() <= 1 / 3 + 1e-6


@pytest.mark.slow
def test_an_items_chance_stays_accurate_among_a_million():
    count = 10**6
    source = pairs.ranked(np.zeros(count), np.arange(count))
    assert_allclose(eqx.filter_jit(pairs.batch_law)(source).chance, 2 / count, rtol=1e-3)
