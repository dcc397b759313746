"""Sources whose labels are traced, against those that the host builds from the same labels."""

import itertools
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pacpair import Status, models, pairs, sampling, train
from pacpair.pairs import _source, _spans
from tests.oracles import fit_p_value, law, rows
from tests.pairs.test_sources import GRADES, GROUPS, LISTS, WEIGHTS, X, draw, table

BUILDERS = {
    "same_class": pairs.same_class,
    "balanced": partial(pairs.same_class, balanced=True),
    "triplets": pairs.triplets,
    "ranked": pairs.ranked,
    "positive_negative": pairs.positive_negative,
    "groups": partial(pairs.ranked, groups=GROUPS, equal="groups", weights=WEIGHTS),
    "all_pairs": partial(pairs.all_pairs, groups=GROUPS),
    "neighbours": partial(pairs.neighbours, lists=LISTS),
}
CLASSES = ["same_class", "balanced", "triplets"]
LABELS = np.array(
    [
        GRADES,
        [7, -3, -3, 7, 7, -3, 7, -3],  # two halves, which give the most triplets
        [0, 0, 0, 0, 0, 0, 0, 1],
        [0, 0, 0, 1, 0, 0, 0, 0],  # the odd one is alone in its group
        [3, 1, 4, 0, 5, 9, 2, 6],
        [2, 2, 2, 2, 2, 2, 2, 2],
        [0, 1, 0, 1, np.nan, 1, 0, 1],
    ]
)


def lane(tree, number):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[number], tree)


def assert_same_table(found, source):
    """The host's pairs in the host's order, and then padding."""
    expected, size = table(source.padded(lambda _: 200)), source.size
    assert rows(found.indices)[:size] == rows(expected.indices)[:size]
    prior, expected_prior = jax.device_get((found.prior, expected.prior))
    np.testing.assert_allclose(prior[:size], expected_prior[:size], rtol=1e-5)
    assert not np.any(prior[size:])


@pytest.mark.parametrize("name", BUILDERS)
def test_traced_labels_give_the_hosts_table_or_fail_where_it_raises(name):
    def build(labels):
        source = BUILDERS[name](X, labels)
        return source.table(), source.count()

    tables, counts = jax.device_get(jax.jit(jax.vmap(build))(LABELS))
    assert all(np.all((index >= 0) & (index < 8)) for index in tables.indices.items)
    for number, labels in enumerate(LABELS):
        try:
            source = BUILDERS[name](X, labels)
        except ValueError:
            assert not tables.is_valid[number]
            continue
        assert tables.is_valid[number]
        assert counts[number] == source.count()
        found = source._listing(lane(tables.indices, number), tables.prior[number])
        assert_same_table(found, source)


@pytest.mark.parametrize("name", ["balanced", "triplets", "groups"])
def test_draws_and_blocked_passes_follow_the_same_law(monkeypatch, key, name):
    source = jax.jit(lambda labels: BUILDERS[name](X, labels))(GRADES)
    expected = law(table(BUILDERS[name](X, GRADES).padded(lambda _: 200)))
    assert fit_p_value(rows(draw(source, key, 20_000)), expected) > 1e-3
    for module in (_source, _spans):
        monkeypatch.setattr(module, "BLOCK", 5)

    def add(mass, part):
        return mass.at[part.indices.items].add(part.prior)

    mass = jax.jit(lambda: source.fold(add, jnp.zeros((8,) * source.arity)))()
    found = {index: mass for index, mass in np.ndenumerate(mass) if mass}
    assert found == pytest.approx({pair[:-1]: p for pair, p in expected.items()}, rel=1e-5)


def test_no_classes_give_more_triplets_than_the_bound():
    for count in range(3, 10):
        splits = itertools.combinations_with_replacement(range(count + 1), 5)
        counts = [sum(m * (m - 1) * (count - m) for m in s) for s in splits if sum(s) == count]
        assert max(counts) <= _spans.most_triplets(count) <= 1.5 * max(counts)


@pytest.mark.slow
def test_a_million_traced_items_are_still_balanced():
    count = 10**6
    build = jax.jit(partial(pairs.same_class, np.zeros(count, np.int8), balanced=True))
    prior = np.asarray(build(np.arange(count) % 10).row_prior, float)
    assert prior.reshape(2, -1).sum(axis=1) == pytest.approx([0.5, 0.5], abs=1e-5)


def test_a_run_on_traced_labels_is_the_hosts_or_ends_with_bad_input(key):
    def fit(labels):
        source, sampler = pairs.ranked(X / 8, labels), sampling.Gibbs(1.0)
        return train(
            key, models.Linear(1), source, sampler=sampler, step_size=0.1, epochs=2, steps=20
        )

    runs, run = jax.vmap(fit)(LABELS[[0, 5]]), fit(LABELS[0])
    assert runs.status.tolist() == [Status.OK, Status.BAD_INPUT]
    np.testing.assert_allclose(runs.q[0, : len(run.q)], run.q, rtol=1e-5)
    np.testing.assert_allclose(runs.history.risk[0], run.history.risk, rtol=1e-5)


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("padding", [pytest.param(0, marks=pytest.mark.slow), 3])
def test_relabelling_in_a_scan_gives_the_source_of_the_new_classes(name, padding):
    classes = np.pad(LABELS[1:6].astype(np.int32), [(0, 0), (0, padding)], constant_values=-1)
    # Three items are alone in their classes, so the host left their rows out.
    source = BUILDERS[name](X, [0, 1, 2, 3, 3, 3, 4, 4]).padded(lambda size: size + padding)

    def relabel(source, classes):
        new = source.relabelled(classes)
        return new._replace(is_valid=source.is_valid), (new.table(), new.order)

    start = eqx.filter_jit(lambda: source.relabelled(source.labels))()
    tables, orders = jax.device_get(jax.lax.scan(relabel, start, classes)[1])
    assert tables.is_valid.tolist() == [True, True, True, name != "triplets", False]
    assert orders.max() == 7
    for number in np.flatnonzero(tables.is_valid):
        found = source._listing(lane(tables.indices, number), tables.prior[number])
        assert_same_table(found, BUILDERS[name](X, classes[number, :8]))


@pytest.mark.parametrize("name", ["balanced", "triplets"])
def test_a_relabelled_source_can_be_reweighted_and_batched(name):
    classes, factors = jnp.array([0, 1, 1, 2, 0, 1, 0, 0]), jnp.array(WEIGHTS, float)

    @eqx.filter_jit
    def chances(source):
        return pairs.batch_law(source.reweighted(factors)).chance

    relabelled = eqx.filter_jit(pairs.Spanned.relabelled)(BUILDERS[name](X, GRADES), classes)
    expected = np.zeros(8)
    for (*items, _), prior in law(table(BUILDERS[name](X, classes))).items():
        expected[items] += prior * WEIGHTS[items].prod()
    expected *= relabelled.arity / expected.sum()
    np.testing.assert_allclose(chances(relabelled), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "classes", "message"),
    [
        (lambda: pairs.ranked(X, GRADES), np.arange(8), "cannot be relabelled"),
        (lambda: pairs.all_pairs(X, GRADES), np.arange(8), "cannot be relabelled"),
        (lambda: pairs.same_class(X, GRADES).reweighted(jnp.ones(8)), np.arange(8), "weights"),
        (lambda: pairs.same_class(X, GRADES), np.zeros(8, int), "same class"),
        (lambda: pairs.triplets(X, GRADES), np.arange(7), "one value per item"),
    ],
)
def test_relabelling_names_what_it_cannot_do(source, classes, message):
    with pytest.raises(ValueError, match=message):
        source().relabelled(jnp.asarray(classes))
