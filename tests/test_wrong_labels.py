"""The study of wrong labels: its tasks, its kept scores and its table."""

import numpy as np
import pandas as pd
import pytest

from experiments.wrong_labels import __main__ as study
from experiments.wrong_labels import recipe, tasks


@pytest.fixture
def folders(tmp_path):
    return {"data": tmp_path, "cache": tmp_path / "cache"}


def test_noise_changes_its_share_of_the_labels_and_no_item(folders):
    clean, anywhere, nearest = (
        tasks.load("digits", variant, 0, **folders) for variant in ("clean", "u40", "n30")
    )
    for task, share, targets in ((clean, 0, 0), (anywhere, 0.4, 90), (nearest, 0.3, 10)):
        is_wrong = task.labels != task.truth
        assert is_wrong.sum() == round(share * 1197)
        assert len({*zip(task.truth[is_wrong], task.labels[is_wrong], strict=True)}) == targets
        assert np.array_equal(task.x, clean.x)
    np.testing.assert_allclose(clean.x.mean(axis=0), 0, atol=1e-6)
    assert np.square(clean.x).sum(axis=1).mean() == pytest.approx(1, abs=1e-5)


def test_a_class_is_mistaken_for_the_nearest_one():
    x, truth = np.array([[0.0], [1], [3], [7]]), np.arange(4)
    assert tasks.nearest_class(np.random.default_rng(0), x, truth, 1).tolist() == [1, 0, 1, 2]


def test_a_run_resumes_unless_told_to_start_afresh_and_hides_the_true_labels(folders):
    seen = []

    def method(task, seed):
        seen.append((seed, task.truth.max(), task.labels_test.max()))
        return task.x_test

    methods, cells = {"a/b: c": method}, [("digits", "u40")]
    first, resumed = (study.run(methods, cells, seeds, **folders) for seeds in (1, 2))
    assert seen == [(0, -1, -1), (1, -1, -1)]
    assert resumed.iloc[0, 0] == first.iloc[0, 0] == pytest.approx(0.55, abs=0.03)
    study.run(methods, cells, 1, afresh=methods, **folders)
    assert len(seen) == 3


def test_the_best_peer_is_picked_by_its_mean_in_each_cell_and_not_in_each_seed():
    index = pd.MultiIndex.from_product(
        [["s"], ["u", "v"], [0, 1]], names=["set", "variant", "seed"]
    )
    losses = {"p: a": [0.5, 0.7, 0.1, 0.1], "p: b": [0.6, 0.2, 0.3, 0.3], "q": [0.1, 0.1, 0.8, 0.6]}
    ours = pd.DataFrame({recipe.INPUTS: 0.2, "ours": [0.6, 0.8, 0.6, 0.6]}, index)
    table = study.summary(ours, study.by_family(pd.DataFrame(losses, index)))
    assert table["p"].tolist() == [".600 ± .100", ".300 ± .000"]
    assert table["q"].tolist() == [".100 ± .000", "**.700** ± .100"]
    assert table.iloc[:, -1].tolist() == ["+.100 ± .000", "-.100 ± .100"]
