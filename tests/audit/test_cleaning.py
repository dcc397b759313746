"""Cleaning a file moves no row across fit's split, and so leaves the certificate valid."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pacpair import workflows
from pacpair._apps import tables as io

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = {"model": "linear", "nu": np.inf, "penalty": 0.01}


def table(count=600, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3)).round(4)
    y = rng.random(count) < 0.05 + 0.9 * expit(x @ [4, -2, 1])
    return pd.DataFrame(x, columns=[*"uvw"]).assign(label=y.astype(int))


def held(frame, seed=0, **roles):
    dataset = io.read_dataset(io.read_frame(frame), io.Roles(**roles), 0.25, seed)
    return {*frame.index[dataset.held_out.rows.index]}


@pytest.mark.parametrize(
    "more", [{}, {"id": [f"r{k}" for k in range(600)]}, {"qid": np.arange(600) // 6}]
)
def test_a_row_keeps_its_side_when_others_are_deleted_relabelled_or_reordered(more):
    frame = table().assign(**more)
    before = held(frame)
    changed = frame.sample(frac=0.8, random_state=0)
    changed.iloc[:50, 3] ^= 1
    assert held(changed[changed.columns[::-1]]) == before & {*changed.index}
    assert 100 < len(before) < 200
    assert len(held(frame, seed=1) & before) < 0.5 * len(before)


def test_the_split_does_not_line_up_with_numpys_first_stream():
    is_picked = np.random.default_rng(0).random(4000) < 0.05
    assert 0.17 < np.isin(np.flatnonzero(is_picked), [*held(table(4000))]).mean() < 0.33


def test_rows_that_repeat_go_to_both_sides_and_draw_advice():
    frame = np.sign(table(2000))
    dataset = io.read_dataset(read := io.read_frame(frame), io.Roles(), 0.25, 0)
    for part in dataset[:2]:
        assert len(np.unique(part.x, axis=0)) == 8
    assert any("`id` or `test`" in note for note in read.log.notes())


def test_held_out_rows_are_fits_own_and_have_no_bearing_on_the_others(tmp_path):
    frame = table()
    frame.to_csv(file := tmp_path / "rows.csv", index=False)
    rows = workflows.audit(frame, seed=3).suspects.sort_index()
    is_held = rows["held_out"]
    assert {*rows.index[is_held]} == held(frame, seed=3)
    assert rows["flagged"][is_held].any()
    assert rows["flagged"][~is_held].any()

    changed = frame.assign(label=frame["label"] ^ is_held.astype(int))
    again = workflows.audit(changed, seed=3).suspects.sort_index()
    pd.testing.assert_frame_equal(again[~is_held], rows[~is_held])

    workflows.audit(file, seed=3, out=tmp_path / "audit")
    summary = workflows.fit(tmp_path / "audit/kept.csv", seed=3, **QUICK).summary
    assert summary["held_out_rows"] == is_held.sum()
    assert summary["training_rows"] == np.sum(~is_held & ~rows["flagged"])


def test_fit_tests_on_a_file_of_its_own():
    training, test = table(), table(300, seed=1)
    result = workflows.fit(training, test=test[test.columns[::-1]], **QUICK)
    assert (result.summary["training_rows"], result.summary["held_out_rows"]) == (600, 300)
    scores = result.model.predict(test)
    wrong = np.subtract.outer(scores[test["label"] == 1], scores[test["label"] == 0]) < 0
    assert result.summary["held_out"]["auc"] == pytest.approx(1 - wrong.mean())
    assert result.certificate.bound > wrong.mean()
    assert len(result.suspects) == 600
    with pytest.raises(ValueError, match="there is no column 'u'"):
        workflows.fit(training, test=test.drop(columns="u"))
    with pytest.raises(ValueError, match="needs other rows"):
        workflows.fit(EXAMPLES / "loans.csv", test=EXAMPLES / "loans.csv")
    assert (
        workflows.fit(training, test=training.copy(), on_progress=print, **QUICK).certificate
        is None
    )
