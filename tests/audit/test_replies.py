"""Text preferences: their layouts, their faults, and the model that judges them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from pacpair import audit as parts
from pacpair import workflows
from pacpair.audit import _text
from pacpair.io._replies import split_replies

EXAMPLE = Path(__file__).parents[2] / "examples/replies.jsonl"
PAIRS = pd.read_json(EXAMPLE, lines=True)
IS_FLIPPED = PAIRS["id"].str.endswith("x")


def audit(data, **settings):
    return workflows.audit(data, on_progress=lambda *_: None, **settings)


def suspicion(data, **settings):
    return audit(data, **settings).suspects.sort_values("line")["suspicion"].to_numpy()


@pytest.fixture(scope="module")
def plain():
    return suspicion(PAIRS)


def test_reversed_pairs_are_found(plain):
    assert roc_auc_score(IS_FLIPPED, plain) > 0.95


def messages(prompt, reply, role="role", content="content"):
    return [{role: "user", content: prompt}, {role: "assistant", content: reply}]


LAYOUTS = {
    "messages": lambda p, a, b: {"chosen": messages(p, a), "rejected": messages(p, b)},
    "messages and a prompt": lambda p, a, b: {
        "prompt": p,
        "chosen": messages(p, a),
        "rejected": messages(p, b),
    },
    "a prompt of messages": lambda p, a, b: {
        "prompt": messages(p, a)[:1],
        "chosen": messages(p, a)[1:],
        "rejected": messages(p, b)[1:],
    },
    "ShareGPT": lambda p, a, b: {
        "chosen": messages(p, a, "from", "value"),
        "rejected": messages(p, b, "from", "value"),
    },
    "arena": lambda p, a, b: {
        "conversation_a": messages(p, a),
        "conversation_b": messages(p, b),
        "winner": "model_a",
    },
    "one-hot": lambda p, a, b: {
        "prompt": json.dumps([p]),
        "response_a": json.dumps([a]),
        "response_b": json.dumps([b]),
        "winner_model_a": 1,
        "winner_model_b": 0,
        "winner_tie": 0,
    },
    "votes": lambda p, a, b: {"question": p, "answer_1": a, "answer_2": b, "votes": ["1", "1"]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_suspicion(plain, layout, tmp_path):
    frame = pd.DataFrame(map(LAYOUTS[layout], PAIRS["prompt"], PAIRS["chosen"], PAIRS["rejected"]))
    frame.to_json(file := tmp_path / "pairs.jsonl", orient="records", lines=True)
    np.testing.assert_allclose(suspicion(file), plain, atol=1e-6)


def test_messages_survive_parquet_and_a_dataframe(plain, tmp_path):
    rows = map(LAYOUTS["messages"], PAIRS["prompt"], PAIRS["chosen"], PAIRS["rejected"])
    pd.DataFrame(rows).to_parquet(file := tmp_path / "pairs.parquet")
    for data in (file, pd.read_parquet(file)):
        np.testing.assert_allclose(suspicion(data), plain, atol=1e-6)


@given(st.lists(st.text("ab ", max_size=4).map(str.strip), min_size=4, max_size=4))
def test_a_shared_prefix_is_cut_at_its_last_turn(parts):
    question, earlier, a, b = parts
    prompt = f"Human: {question}\n\nAssistant: {earlier}\n\nHuman: And?\n\nAssistant:"
    assert split_replies([], f"{prompt} {a}", f"{prompt} {b}") == (prompt, a, b)


def test_an_answer_that_is_a_list_stays_text():
    assert split_replies(["Sort"], "[1, 2]", "[oops") == ("Sort", "[1, 2]", "[oops")


def test_texts_that_look_alike_are_audited_alike():
    composed = PAIRS[:80].replace("e", "\u00e9", regex=True)
    decomposed = composed.replace({"\u00e9": "e\u0301", " ": "\u00a0"}, regex=True)
    mixed = pd.concat([composed[:40], decomposed[40:]])
    assert not mixed["chosen"].equals(composed["chosen"])
    np.testing.assert_array_equal(suspicion(mixed), suspicion(composed))


def test_faults_and_biases_are_counted():
    rows = ["p,a,b", "p,b,c", "p,c,a", "q,d,e", "q,e,d", "r,,f", "r,g,g"]
    extra = pd.DataFrame([row.split(",") for row in rows], columns=["prompt", "chosen", "rejected"])
    clean = PAIRS[~IS_FLIPPED].drop_duplicates("prompt").drop(columns="id")
    frame = pd.concat([extra, clean], ignore_index=True)
    result = audit(frame)
    lines = result.conflicts.groupby("kind")["line"].agg(list).to_dict()
    assert lines == {"contradiction": [4, 5], "cycle": [1, 2, 3]}
    assert (result.summary["empty_replies"], result.summary["identical_replies"]) == (1, 1)
    assert not result.suspects["flagged"][6]
    leads = frame["chosen"].str.len() - frame["rejected"].str.len()
    assert result.summary["biases"]["longer"]["share"] == (leads[leads != 0] > 0).mean()
    assert "first" not in result.summary["biases"]


def test_a_list_of_votes_is_its_majority_and_names_its_voters():
    count = len(PAIRS)
    frame = PAIRS.rename(columns={"chosen": "result_x", "rejected": "result_y"})
    votes = [["right"] * 2 + ["left"] if bad else ["left"] * 2 + ["right"] for bad in IS_FLIPPED]
    votes[0] = ["tie", "tie", "left"]
    result = audit(frame.assign(winner=votes, worker=[[1, 2, 3]] * count))
    labels = result.suspects.sort_index()["label"]
    assert labels.tolist() == ["tie", *np.where(IS_FLIPPED, "result_y", "result_x")[1:]]
    assert result.suspect_voters.query("flagged")["voter"].tolist() == ["3"]


def test_a_reward_models_scores_replace_the_model(monkeypatch):
    monkeypatch.setattr(parts, "ReplyModel", None)
    lead = np.where(IS_FLIPPED, -2, 2) + np.random.default_rng(0).normal(0, 0.5, len(PAIRS))
    found = suspicion(PAIRS.assign(high=lead + 5, low=5), score=["high", "low"])
    assert roc_auc_score(IS_FLIPPED, found) == 1


def test_random_preferences_are_not_learned_by_heart():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.integers(300, size=20).astype(str)) for _ in range(800)]
    summary = audit(pd.DataFrame({"chosen": texts[::2], "rejected": texts[1::2]})).summary
    assert abs(summary["accuracy_on_new_prompts"] - 0.5) < 0.08
    assert summary["is_weak"]
    assert summary["flagged_rows"] == 0


def test_an_encoder_adds_what_words_cannot_tell(monkeypatch):
    merits = np.random.default_rng(0).normal(size=400)
    monkeypatch.setattr(
        _text, "sentence_encoder", lambda _: lambda t: merits[[int(k or 0) for k in t], None]
    )
    pairs = np.argsort(-merits.reshape(-1, 2)) + 2 * np.arange(200)[:, None]
    frame = pd.DataFrame(pairs, columns=["good", "bad"]).map("{:03}".format)
    summary = audit(frame, first="good", second="bad", label="", encoder="any").summary
    assert summary["accuracy_on_new_prompts"] > 0.9


@pytest.mark.slow
def test_the_real_encoder():
    pytest.importorskip("sentence_transformers")
    found = suspicion(PAIRS, encoder="sentence-transformers/all-MiniLM-L6-v2")
    assert roc_auc_score(IS_FLIPPED, found) > 0.95
