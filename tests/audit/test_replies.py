"""Text preferences: their layouts, their faults, and the model that judges them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape
from sklearn.metrics import roc_auc_score

from pacpair import workflows
from pacpair._apps import audit as parts
from pacpair._apps import tables as io
from pacpair._apps.audit import _replies
from pacpair._apps.tables._replies import split_replies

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
        _replies, "sentence_encoder", lambda _: lambda t: merits[[int(k or 0) for k in t], None]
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


def texts_of(data, **settings):
    """Each row's prompt and two replies, as the audit reads them."""
    table = io.read_frame(data) if isinstance(data, pd.DataFrame) else io.read_table([data])
    request = io.Request(io.Roles(**settings), None, None, None, io.OwnModel(), False, None, 0)
    prompts, texts, prompt_of, first, second = io.read_audited(table, request).x
    return [(prompts[prompt_of[a]], texts[a], texts[b]) for a, b in zip(first, second, strict=True)]


def in_every_form(rows, folder):
    frame = pd.DataFrame(rows)
    frame.to_json(lines := folder / "pairs.jsonl", orient="records", lines=True)
    frame.to_parquet(parquet := folder / "pairs.parquet")
    return frame, lines, parquet, pd.read_parquet(parquet)


def test_a_tool_call_is_the_text_of_its_reply(tmp_path):
    def call(name):
        function = {"name": name, "arguments": {"city": "Oslo"}}
        calls = [{"type": "function", "function": function}]
        return [{"role": "assistant", "content": None, "tool_calls": calls}]

    asked = [{"role": "user", "content": "Is it raining?"}]
    rows = [{"prompt": asked, "chosen": call("weather"), "rejected": call("hotels")}]
    for data in in_every_form(rows, tmp_path):
        ((prompt, chosen, rejected),) = texts_of(data)
        assert prompt == "Is it raining?"
        assert "city: Oslo, name: weather" in chosen
        assert rejected == chosen.replace("weather", "hotels")


def test_the_parts_of_a_message_are_read_from_every_form(tmp_path):
    def said(reply):
        texts = ["Who?", "Be brief."], [reply, "That is all."]
        return messages(*([{"type": "text", "text": text} for text in each] for each in texts))

    for data in in_every_form([{"chosen": said("Ada"), "rejected": said("Bob")}], tmp_path):
        assert texts_of(data) == [("Who?\nBe brief.", "Ada\nThat is all.", "Bob\nThat is all.")]


def test_messages_that_pandas_printed_into_a_csv_file_are_refused(tmp_path):
    rows = [{"chosen": messages("Who?", "Ada"), "rejected": messages("Who?", "Bob")}]
    in_every_form(rows, tmp_path)[-1].to_csv(file := tmp_path / "pairs.csv", index=False)
    with pytest.raises(ValueError, match="a list of messages that cannot be read"):
        texts_of(file)


A, B, ASKED = (
    "Boil it for nine minutes or so.",
    "I have never cooked an egg.",
    "How long, for an egg?",
)


@pytest.mark.parametrize(
    ("row", "first_wins"),
    [
        ({"history": ASKED, "human_ref_A": A, "human_ref_B": B, "labels": 1, "score_A": 9}, "1"),
        (
            {
                "context": messages(ASKED, "")[:1],
                "response1": A,
                "response2": B,
                "overall_preference": -2,
            },
            "-2",
        ),
    ],
    ids=["SHP", "HelpSteer3"],
)
def test_a_history_or_a_context_is_the_prompt_and_codes_are_not_guessed(row, first_wins):
    frame = pd.DataFrame([row])
    with pytest.raises(ValueError, match="unknown outcome"):
        texts_of(frame)
    assert texts_of(frame, spellings=io.Spellings([first_wins])) == [(ASKED, A, B)]


def test_no_part_of_a_prompt_is_lost_silently():
    pair = {"chosen": [A], "rejected": [B]}
    frame = pd.DataFrame({"instruction": "Answer.", "input": ASKED} | pair)
    assert texts_of(frame) == [(f"Answer.\n\n{ASKED}", A, B)]
    frame = pd.DataFrame({"post": ASKED} | pair)
    with pytest.raises(ValueError, match="is the prompt in 'post'"):
        texts_of(frame)
    assert texts_of(frame, group="post") == [(ASKED, A, B)]
    assert texts_of(frame, group="") == [("", A, B)]


def test_the_report_shows_a_suspects_texts_whole_and_after_the_evidence():
    padding = " and so on" * 200
    frame = PAIRS.assign(**{side: padding + PAIRS[side] for side in ("chosen", "rejected")})
    result = audit(frame)
    top = frame.loc[result.suspects.index[0], "rejected"].strip()
    assert all(str(escape(line)) in result.report for line in top.splitlines())
    assert result.report.index("How far to trust this") < result.report.index("Rows to check")
