"""A saved model predicts as its estimator does, and format version 1 stays readable."""

import contextlib
import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from pacpair import workflows
from pacpair.estimators import (
    Leaderboard,
    OnlineRanker,
    PairwiseRanker,
    PreferenceModel,
)
from pacpair.io import load_model, parse_model, save_model

FROZEN = Path(__file__).parent / "version_1"
QUICK = {"nu": np.inf, "penalty": 0.01, "random_state": 0}

rng = np.random.default_rng(0)
X = (3 + rng.standard_cauchy(size=(120, 4))) * (rng.random((120, 4)) < [1, 0.8, 0.3, 0.3])


def reloaded(estimator, folder):
    save_model(estimator, folder)
    return load_model(folder)


def assert_close(found, expected):
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("robust", [True, False])
def test_a_ranker_predicts_alike_from_arrays_frames_and_files(tmp_path, robust):
    frame = pd.DataFrame(X, columns=list("abcd"))
    ranker = PairwiseRanker(hidden_layer_sizes=[5, 3], robust=robust, epochs=2, **QUICK)
    expected = ranker.fit(frame, X[:, 0] > 3).decision_function(frame)
    saved = reloaded(ranker, tmp_path)
    shuffled = frame.rename(columns=str.upper).iloc[:, ::-1].assign(note="x")
    shuffled.to_csv(tmp_path / "rows.csv", index=False)
    for data in (X, sparse.csr_matrix(X), shuffled, tmp_path / "rows.csv"):
        assert_close(saved.predict(data), expected)
    with pytest.raises(ValueError, match=r"shape \('rows', 4\); got \(120, 3\)"):
        saved.predict(X[:, 1:])
    with pytest.raises(ValueError, match="must be finite"):
        saved.predict(X * np.nan)


def test_an_online_ranker_predicts_alike(tmp_path):
    ranker = OnlineRanker(random_state=0).fit(X, X[:, 0] > 3)
    assert_close(reloaded(ranker, tmp_path).predict(X), ranker.decision_function(X))


def test_a_preference_model_predicts_alike(tmp_path):
    x = X.reshape(60, 2, 4)
    frame = pd.concat(
        {o: pd.DataFrame(x[:, k], columns=[*"abcd"]) for k, o in enumerate("pq")}, axis=1
    )
    model = PreferenceModel(epochs=2, **QUICK).fit(frame, x[:, 0, 0] > x[:, 1, 0])
    saved = reloaded(model, tmp_path / "named.json")
    flat = frame.set_axis([f"{name}_{k}" for k in "12" for name in "abcd"], axis=1)
    for data in (x, frame, flat):
        assert_close(saved.predict(data), model.decision_function(frame))


def test_a_leaderboard_predicts_alike(tmp_path):
    games = [("NA", "007", 1), ("007", 7, -1), (7, "NA", 0), ("NA", 7, 1)] * 3
    board = Leaderboard(**QUICK).fit(games, [1, 0, 0.5, 1] * 2 + [0, 1, 1, 1])
    new = [*games, ("stranger", 7, 0.5)]
    saved = reloaded(board, tmp_path)
    for data in (new, pd.DataFrame(new, columns=["first", "second", "advantage"])):
        assert_close(saved.predict(data), board.decision_function(new))
    board._names[1] = "7"
    with pytest.raises(ValueError, match="two items have the same text"):
        save_model(board, tmp_path)


def test_a_leaderboard_reads_the_columns_that_it_was_fitted_on(tmp_path):
    games = [("a", "b", 1), ("b", "c", -1), ("c", "a", 0)] * 4
    frame = pd.DataFrame(games, columns=["away_team", "home_team", "ground"])
    board = Leaderboard(**QUICK).fit(frame, [1, 0, 0.5] * 3 + [0, 1, 1])
    saved = reloaded(board, tmp_path)
    assert_close(saved.predict(frame.iloc[:, ::-1]), board.decision_function(frame))
    with pytest.raises(ValueError, match="no column 'away_team'"):
        saved.predict(frame.set_axis(["winner", "loser", "ground"], axis=1))


@pytest.fixture(scope="module", params=["ranker", "ratings"])
def saved_file(request, tmp_path_factory):
    """A small model's file, and rows for it."""
    if request.param == "ranker":
        rows = X[:, :2]
        estimator = PairwiseRanker(**QUICK).fit(rows, X[:, 0] > 3)
    else:
        rows = [("Zoë", "b"), ("b", "c"), ("c", "Zoë")] * 4
        estimator = Leaderboard().fit(rows, [1, 0, 0.5] * 3 + [0, 1, 1])
    save_model(estimator, path := tmp_path_factory.mktemp("saved") / "model.json")
    return path, rows


def test_any_flipped_bit_that_changes_the_content_is_an_error(saved_file):
    content = saved_file[0].read_bytes()
    for at, bit in itertools.product(range(len(content)), range(8)):
        damaged = bytearray(content)
        damaged[at] ^= 1 << bit
        with contextlib.suppress(ValueError):  # but 1e-05 is 1E-05, and a 17th digit may not count
            parse_model(bytes(damaged))
            assert json.loads(damaged) == json.loads(content)


def test_a_file_is_of_version_3_and_cannot_pass_for_an_earlier_one(saved_file):
    text = saved_file[0].read_text()
    for old, new in [
        ('"version": 3', '"version": 1'),
        ('"version": 3', '"version": 2'),
        ("checksum", "checksun"),
    ]:
        assert old in text
        with pytest.raises(ValueError, match=r"damaged.*checksum"):
            parse_model(text.replace(old, new))


def test_a_reformatted_file_gives_the_same_scores(saved_file, tmp_path):
    path, rows = saved_file
    text = path.read_text()
    as_javascript = json.loads(
        text, parse_float=lambda x: float(x) if float(x) % 1 else int(float(x))
    )
    for other in (
        "\N{BYTE ORDER MARK}" + text.replace("\n", "\r\n"),
        json.dumps(as_javascript, indent=4, sort_keys=True, ensure_ascii=False),
    ):
        (tmp_path / "model.json").write_bytes(other.encode())
        np.testing.assert_array_equal(
            load_model(tmp_path).predict(rows), load_model(path).predict(rows)
        )


def test_the_checksum_is_what_the_manual_says(saved_file):
    document = json.loads(saved_file[0].read_text(), parse_int=float)
    checksum = document.pop("checksum")
    assert checksum == hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def test_other_and_unfitted_estimators_are_refused(tmp_path):
    with pytest.raises(TypeError, match="got DataFrame"):
        save_model(pd.DataFrame(), tmp_path)
    with pytest.raises(NotFittedError):
        save_model(PairwiseRanker(), tmp_path)


@pytest.mark.parametrize("name", ["loans", "search", "trips", "matches"])
def test_files_of_version_1_give_the_scores_they_always_gave(name):
    expected = json.loads((FROZEN / "scores.json").read_text())[name]
    assert_close(load_model(FROZEN / f"{name}.json").predict(FROZEN / f"{name}.txt"), expected)


def test_version_1_means_what_the_manual_says():
    model = json.loads((FROZEN / "loans.json").read_text())
    x = [model["inputs"]["columns"][0]["fill"], 0.3, 500, 1, 0, 1, 0]
    center, scale, limit = (np.array(model["scaling"][k]) for k in ("center", "scale", "limit"))
    z = (x - center) / scale
    assert z[2] > limit[2]
    z[2] = limit[2] + np.log(1 + z[2] - limit[2])
    row = {"housing": "OWN", "debt ratio": 0.3, "years_employed": 500, "late_payments": 1}
    found = load_model(FROZEN / "loans.json").predict(pd.DataFrame([row | {"income": None}]))
    np.testing.assert_allclose(found, z @ model["weights"][0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: text[:-2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[1]", "not a saved model"),
        (lambda text: text.replace('"version": 1', '"version": 9'), "version 9.*newer pacpair"),
        (lambda text: text.replace('"ranker"', '"preference"'), "damaged"),
        (lambda text: text.replace('"biases"', '"other"'), "damaged"),
        (lambda text: text.replace('"center": [', '"center": [1, '), "damaged"),
        (
            lambda text: text.replace('"indices": null', '"indices": [-1, 1, 2, 3, 4, 5, 6]'),
            "damaged",
        ),
        (lambda text: text.replace('"id": "id"', '"id": 3'), "damaged"),
    ],
)
def test_damaged_and_newer_files_are_refused(tmp_path, change, message):
    (tmp_path / "model.json").write_text(change((FROZEN / "loans.json").read_text()))
    with pytest.raises(ValueError, match=message):
        load_model(tmp_path)


def test_predict_passes_on_the_doubts_about_its_file(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    ranker = PairwiseRanker(nu=np.inf, penalty=0.1, random_state=0).fit(x, x["a"] > 0)
    save_model(ranker, tmp_path / "model.json")
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [3, "=A3*2"], [4, 5]):
        book.worksheets[0].append(row)
    book.save(tmp_path / "rows.xlsx")
    notes = workflows.predict(tmp_path, tmp_path / "rows.xlsx").notes
    assert any("no result is saved for 1 formula" in note for note in notes)
