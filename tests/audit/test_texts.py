"""Labelled texts, whose vectors come from a stand-in for the encoder, and embeddings."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import average_precision_score

from experiments.known_truth import clean_labels
from pacpair import workflows
from pacpair._apps import audit as parts

TOPICS = np.array(["card", "loan", "refund", "travel"])
ROWS, WIDTH = 400, 64  # most tests have this shape, and so share one compilation


def audit(data, **settings):
    return workflows.audit(data, on_progress=lambda *_: None, **settings)


@pytest.fixture
def encoded(monkeypatch):
    """The texts that the encoder was given."""
    seen, words = [], CountVectorizer(max_features=WIDTH)

    def encode(texts):
        seen.extend(texts)
        return words.fit_transform(texts).toarray()

    monkeypatch.setattr(parts, "sentence_encoder", lambda _: encode)
    return seen


def tickets():
    """Five words of its topic and three of any in each text. Every tenth label is wrong."""
    rng = np.random.default_rng(0)
    truth, is_wrong = rng.integers(4, size=ROWS), np.arange(ROWS) % 10 == 0
    texts = [
        " ".join(
            [
                *(f"{TOPICS[k]}{n}" for n in rng.integers(4, size=5)),
                *(f"w{n}" for n in rng.integers(48, size=3)),
            ]
        )
        for k in truth
    ]
    labels = (truth + is_wrong * rng.integers(1, 4, ROWS)) % 4
    return pd.DataFrame({"text": texts, "label": TOPICS[labels]}), TOPICS[truth], is_wrong


def test_a_file_of_texts_and_classes(encoded, tmp_path):
    frame, truth, is_wrong = tickets()
    blank = pd.DataFrame({"text": [""], "label": ["card"]})
    pd.concat([frame, blank]).to_csv(tmp_path / "tickets.csv", index=False)
    result = audit(tmp_path / "tickets.csv", encoder="any", out=tmp_path / "out")
    rows = result.suspects.sort_values("line")
    assert encoded == frame["text"].tolist()
    assert rows["flagged"].tolist() == is_wrong.tolist()
    assert rows["suggested"].tolist() == truth.tolist()
    assert pd.read_csv(tmp_path / "out/flagged.csv").equals(frame[is_wrong].reset_index(drop=True))
    assert len(pd.read_csv(tmp_path / "out/kept.csv")) == 361
    assert frame["text"][result.suspects["line"].iloc[0] - 2] in result.report


@pytest.mark.parametrize("classes", [2, 4])
def test_numbered_classes_of_texts_are_classes_and_none_is_held_out(encoded, classes):
    frame = tickets()[0]
    summary = audit(
        frame.assign(label=pd.factorize(frame["label"])[0] % classes), encoder="any"
    ).summary
    assert (summary["task"], summary["held_out_rows"]) == ("classes", 0)


def test_the_encoder_reads_all_free_text_unless_a_column_is_named(encoded):
    frame = tickets()[0].assign(body=[f"sent at {k}" for k in range(ROWS)], channel="mail")
    notes = audit(frame, encoder="any").summary["read"]["notes"]
    assert encoded[0] == f"{frame['text'][0]}\nsent at 0"
    assert "No label is judged by 'channel'." in notes
    audit(frame, encoder="any", feature="text")
    assert encoded[ROWS:] == frame["text"].tolist()


def test_grades_of_texts_are_judged_by_their_order(encoded):
    frame, truth, _ = tickets()
    frame = frame.assign(label=np.searchsorted(TOPICS, truth))
    frame.loc[np.argmax(truth == "card"), "label"] = 3
    result = audit(frame, encoder="any", best="highest")
    assert result.summary["task"] == "grades"
    assert result.suspects.index[0] == np.argmax(truth == "card")


def test_texts_without_an_encoder_ask_for_one():
    with pytest.raises(ValueError, match=r"labels of texts.*encoder"):
        audit(tickets()[0])


def overlapping(seed, rows, classes, spread):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    return spread * rng.normal(size=(classes, WIDTH))[y] + rng.normal(size=(rows, WIDTH)), y


@pytest.mark.parametrize("classes", [2, 10])
def test_the_luck_of_overlapping_classes_is_not_flagged(classes):
    for seed in range(3):
        x, y = overlapping(seed, ROWS, classes, spread=0.25)
        verdict = parts.embedding_verdict(x, y, np.ones(ROWS, bool))
        assert np.mean(verdict.suggested != y) > 0.03
        assert np.mean(verdict.suspicion > 0.5) <= 0.005


def test_rows_are_judged_as_well_by_other_units():
    x, truth = overlapping(0, ROWS, 10, spread=0.8)
    is_wrong, is_known = np.arange(ROWS) % 10 == 0, np.ones(ROWS, bool)
    for units in (None, np.arange(ROWS) // 2):
        verdict = parts.embedding_verdict(1e9 + x, (truth + is_wrong) % 10, is_known, units)
        assert average_precision_score(is_wrong, verdict.suspicion) > 0.98


@pytest.mark.slow
def test_embeddings_keep_the_rare_outcomes_of_a_subgroup():
    for seed in range(100, 110):
        frame, is_marked = clean_labels.subgroup(np.random.default_rng(seed))
        rows = audit(frame[["label"]], embeddings=frame.drop(columns="label")).suspects
        assert clean_labels.most_lost(rows, is_marked) <= 0.2
