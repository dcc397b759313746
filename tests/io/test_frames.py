"""Tables of pandas, polars and Arrow are matched by name, and keep their types."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pacpair import workflows
from pacpair._apps.tables import read_frame
from pacpair.estimators import Leaderboard, PairwiseRanker
from pacpair.io import load_model, save_model

QUICK = {"nu": np.inf, "penalty": 0.01, "random_state": 0}
LIBRARIES = [pd.DataFrame, pl.from_pandas, lambda f: pa.Table.from_pandas(f, preserve_index=False)]

rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": rng.normal(size=60).astype("float32"), "kind": rng.choice([*"abc"], 60)})
DUMMIES, Y = pd.get_dummies(ROWS), ROWS["x"] + (ROWS["kind"] == "a") > 0.5


def reloaded(estimator, folder):
    save_model(estimator, folder)
    return load_model(folder)


def test_a_saved_ranker_gives_the_estimators_own_scores(tmp_path):
    ranker = PairwiseRanker(**QUICK).fit(DUMMIES, Y)
    saved, expected = reloaded(ranker, tmp_path), ranker.decision_function(DUMMIES.astype(float))
    DUMMIES.to_csv(file := tmp_path / "rows.csv", index=False)
    np.testing.assert_allclose(saved.predict(file), expected, atol=1e-5)
    for convert in LIBRARIES:
        frame = convert(DUMMIES.iloc[:, ::-1])
        np.testing.assert_allclose(saved.predict(frame), expected, atol=1e-12)
        np.testing.assert_allclose(workflows.predict(saved, frame).scores["score"], expected)
        with pytest.raises(ValueError, match="no column 'x'"):
            saved.predict(convert(DUMMIES.rename(columns={"x": "z"})))


def test_a_ranker_without_names_takes_arrows_columns_in_order(tmp_path):
    ranker = PairwiseRanker(**QUICK).fit(x := DUMMIES.to_numpy(float), Y)
    found = reloaded(ranker, tmp_path).predict(pl.from_pandas(DUMMIES))
    np.testing.assert_allclose(found, ranker.decision_function(x))


def test_a_column_named_qid_is_refused():
    with pytest.raises(ValueError, match="'qid' of X would be a feature"):
        PairwiseRanker(**QUICK).fit(DUMMIES.assign(qid=np.arange(60) // 6), Y)


@pytest.mark.parametrize("convert", LIBRARIES)
@pytest.mark.parametrize("dtype", [float, int, str])
def test_a_board_takes_any_table_and_any_type_of_id(tmp_path, convert, dtype):
    games = pd.DataFrame({"p": [1, 2, 3, 1], "q": [2, 3, 1, 3]}).astype(dtype)
    y = [1, 1, 0.5, 1]
    expected = Leaderboard().fit(games, y).decision_function(games)
    board = Leaderboard().fit(convert(games), pa.chunked_array([y]))
    saved = reloaded(board, tmp_path)
    assert np.abs(expected).min() > 0.01
    for data in (convert(games), convert(games[["q", "p"]])):
        np.testing.assert_allclose(saved.predict(data), expected)
    np.testing.assert_allclose(board.decision_function(convert(games)), expected)
    if dtype is not str:
        for other in (games.astype(int), games.astype(float), games.to_numpy(float)):
            np.testing.assert_allclose(saved.predict(other), expected)


def test_polars_types_are_kept():
    size = pl.Series(["large", "small", None], dtype=pl.Enum(["small", "large"]))
    table = read_frame(
        pl.DataFrame({"size": size, "n": [2**53 + 1, None, 3], "s": [" a", None, "b"]})
    )
    assert table.cells["size"].levels == ("small", "large")
    assert table.text("size").tolist() == ["large", "small", ""]
    assert table.cells["n"].values.to_pylist() == [2**53 + 1, None, 3]
    assert table.text("s").tolist() == ["a", "", "b"]
