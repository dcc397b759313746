"""Preferences between two texts: chosen and rejected replies, or two answers and the votes."""

import ast
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pacpair._apps.tables._cells import of_text, sample
from pacpair._apps.tables._labels import Spellings, describe_outcomes, pair_columns, read_outcomes
from pacpair._apps.tables._layouts import ties_column
from pacpair._apps.tables._table import Indices, Numbers, Table, Texts
from pacpair._apps.tables._words import argument, counted, listing, normalise, quoted

_RANKED = [("chosen", "rejected"), ("chosen_response", "rejected_response")]
_RANKED += [("response_chosen", "response_rejected"), ("text_chosen", "text_rejected")]
_MARKS = [("a", "b"), ("1", "2"), ("x", "y"), ("left", "right"), ("0", "1")]
_STEMS = ("response", "answer", "reply", "conversation", "completion", "output", "result")
_STEMS += ("summary", "argument", "arg", "text", "human_ref")
_PROMPTS = ("history", "context", "title", "prompt", "question", "instruction", "input", "query")
_PROMPTS += ("text", "prompt_id")
_OUTCOMES = ("winner", "label", "choice", "preference", "preferred", "votes", "vote", "value")
_OUTCOMES += ("better_response_id", "human_preference", "overall_preference", "labels")
_VOTERS = ("voter", "worker", "judge", "annotator", "turkid")
_WORDS_IN_A_NAME = 4

# What opens the assistant's turn in hh-rlhf and in the common chat templates.
_TURN = re.compile(
    r"\n(?:Assistant|ASSISTANT|### Assistant|### Response):|<\|im_start\|>assistant|<\|assistant\|>"
    r"|\[/INST\]|<\|start_header_id\|>assistant<\|end_header_id\|>|<start_of_turn>model"
)
_ASKERS = ("user", "human", "system", "developer")
_BODY = ("content", "value", "text")
_ENVELOPE = ("role", "from", "type", "id", "tool_call_id")  # the keys that say nothing
_MESSAGES = re.compile(r"""\[\s*\{.*?["'](?:role|from)["']\s*:""", re.DOTALL)


class Sides(NamedTuple):
    """Two columns of texts. With `is_ranked`, the first always holds the preferred one."""

    first: str
    second: str
    is_ranked: bool
    marks: tuple[str, str] | None = None

    @property
    def columns(self) -> tuple[str, str]:
        return self.first, self.second


class Ballots(NamedTuple):
    """Single votes: the row of each, who cast it, and the chance that it gives the first side."""

    rows: Indices
    voters: Texts
    y: Numbers

    def of_rows(self, kept: Indices) -> "Ballots":
        """The votes on these rows, which ascend, and are then numbered from 0."""
        is_kept = np.isin(self.rows, kept)
        rows = np.searchsorted(kept, self.rows[is_kept])
        return Ballots(rows, self.voters[is_kept], self.y[is_kept])


def find_sides(
    table: Table, first: str | None, second: str | None, label: str | None
) -> Sides | None:
    """The columns of two replies, if the table has them. Short names are no replies."""
    if first and second:
        names = table.column(first), table.column(second)
        is_ranked = label == "" or (not label and tuple(map(normalise, names)) in _RANKED)
        return Sides(*names, is_ranked) if is_ranked or _are_prose(table, names) else None
    for pair in _RANKED:
        chosen, rejected = (table.first_of([name]) for name in pair)
        if chosen and rejected and not (table.is_numeric(chosen) and table.is_numeric(rejected)):
            is_apart = label and table.column(label) != chosen
            return None if is_apart else Sides(chosen, rejected, True)
    for marks in _MARKS:
        paired = pair_columns(table.columns, marks)
        for names in filter(None, map(paired.get, _STEMS)):
            if _are_prose(table, names) or (_is_text(table, names) and table.first_of(_PROMPTS)):
                return Sides(names[0], names[1], False, marks)
    return None


def _is_text(table: Table, names: Sequence[str]) -> bool:
    return not any(map(table.is_numeric, names))


def _are_prose(table: Table, names: Sequence[str]) -> bool:
    cells = sample([table.cells[name].text[:200] for name in names])
    is_long = (cells.str.count(r"\s+") >= _WORDS_IN_A_NAME) | (cells.str.len() > 60)
    return bool((is_long | cells.str.startswith("[")).mean() > 0.5)


def read_preferences(
    table: Table, sides: Sides, label: str | None, voter: str | None, given: Spellings
) -> tuple[Numbers, Ballots | None]:
    """The share of each row's votes that the first text got, or NaN, and any named votes."""
    rows, votes = np.arange(len(table)), np.ones(len(table))
    one_hot = [table.first_of([f"winner_model_{mark}"]) for mark in sides.marks or ()]
    if sides.is_ranked:
        outcome = f"{quoted(sides.first)} is preferred to {quoted(sides.second)}"
    elif not label and one_hot and all(one_hot):
        columns = [*filter(None, [*one_hot, ties_column(table)])]
        shares = np.nan_to_num(np.column_stack([*map(table.numbers, columns)]))
        totals = np.where(shares.sum(axis=1) > 0, shares.sum(axis=1), np.nan)
        votes = shares @ [1, 0, 0.5][: len(columns)] / totals
        outcome = f"the outcome is in {listing(columns)}"
    elif column := table.column(label) if label else table.first_of(_OUTCOMES):
        rows, single = _one_per_vote(table, column)
        votes = read_outcomes(single, column, given, _usual(sides), _named_sides(table))
        outcome = f"the outcome is in {quoted(column)}"
    else:
        raise table.error(
            f"which column says whether {quoted(sides.first)} or {quoted(sides.second)} won? Give "
            f"{argument('label')}, or {argument('label', '')} if it is always the first"
        )
    y = _majorities(rows, votes, len(table))
    if np.isnan(y).all():
        raise table.error("no row has an outcome")
    if len(rows) > len(table):
        outcome += f", as lists of {counted(len(rows), 'vote')}"
    if not sides.is_ranked:
        outcome += f": {describe_outcomes(y[~np.isnan(y)])}"
    table.log.note(f"Two replies in {listing(sides.columns)}; {outcome}.")
    return y, _ballots(table, voter, rows, votes)


def _majorities(rows: Indices, votes: Numbers, count: int) -> Numbers:
    """Each row's mean vote if one side has more votes than the other and than a tie; else 0.5."""
    sides = votes > 0.5, votes < 0.5, votes == 0.5
    first, second, tie = (np.bincount(rows, side, count) for side in sides)
    cast = first + second + tie
    means = np.bincount(rows, np.nan_to_num(votes), count) / np.where(cast > 0, cast, np.nan)
    is_decided = (first != second) & (np.maximum(first, second) > tie)
    return np.where(is_decided | np.isnan(means), means, 0.5)


def _usual(sides: Sides) -> Spellings:
    def words(column: str, mark: str) -> list[str]:
        stems = ("", column[0], "model ", "response ", "answer ", "option ")
        return [column, *(stem + mark for stem in stems if mark)]

    return Spellings(*map(words, sides.columns, sides.marks or ("", "")))


def _named_sides(table: Table) -> tuple[str, str] | None:
    """The columns of the authors' names, by which a vote may say who won."""
    first, second = table.first_of(["model_a"]), table.first_of(["model_b"])
    return (first, second) if first and second else None


def _one_per_vote(table: Table, column: str) -> tuple[Indices, Table]:
    """A table with a row for each entry of the column's lists, and its source rows."""
    lists = [_as_list(cell) for cell in table.written(column)]
    rows = np.arange(len(table)).repeat([*map(len, lists)])
    entries = of_text(None if entry is None else str(entry) for each in lists for entry in each)
    single = table.select(_named_sides(table) or ()).take(rows)
    return rows, single.with_columns({column: entries})


def _ballots(table: Table, voter: str | None, rows: Indices, votes: Numbers) -> Ballots | None:
    if voter == "" or not (column := table.column(voter) if voter else table.first_of(_VOTERS)):
        return None
    of_voters, single = _one_per_vote(table, column)
    if not np.array_equal(of_voters, rows):
        table.log.note(f"{quoted(column)} is not used, as it does not name each vote's voter.")
        return None
    voters = single.text(column)
    is_cast = ~np.isnan(votes) & (voters != "")
    table.log.note(f"{counted(len({*voters[is_cast]}), 'voter')} in {quoted(column)}.")
    return Ballots(rows[is_cast], voters[is_cast], votes[is_cast])


def read_texts(table: Table, sides: Sides, group: str | None) -> tuple[Texts, Texts, Texts]:
    """Each row's prompt, and its two replies without whatever turns they share."""
    columns = _prompt_columns(table, sides, group)
    for column in (*columns, *sides.columns):
        is_broken = [_are_broken_messages(cell) for cell in table.written(column)]
        problem = "{} is a list of messages that cannot be read; save the data as JSON or Parquet"
        table.refuse(np.array(is_broken), column, problem)
    cells = zip(*map(table.written, (*sides.columns, *columns)), strict=True)
    parts = zip(*(split_replies(given, a, b) for a, b, *given in cells), strict=True)
    prompts, first, second = (np.array([*map(_as_it_looks, part)], object) for part in parts)
    if count := len({*prompts} - {""}):
        where = f"in {listing(columns)}" if columns else "from what the two texts share"
        table.log.note(f"{counted(count, 'prompt')} {where}; see {argument('group')}.")
    elif group is None:
        others = [name for name in table.columns if name not in sides.columns]
        if texts := [k for k in others if _is_text(table, [k]) and _are_prose(table, [k])]:
            raise table.error(
                f"is the prompt in {listing(texts)}? Give {argument('group', texts[0])}, or "
                f"{argument('group', '')} if there is none"
            )
    return prompts, first, second


def _prompt_columns(table: Table, sides: Sides, group: str | None) -> list[str]:
    """Those that hold a part of the prompt's words, or else one that numbers the prompts."""
    if group is not None:
        return [table.column(group)] if group else []
    found = (table.first_of([name]) for name in _PROMPTS)
    usual = [name for name in found if name and name not in sides.columns]
    texts = [name for name in usual if _is_text(table, [name]) and normalise(name) != "prompt_id"]
    return texts or usual[:1]


def _are_broken_messages(cell: str) -> bool:
    """Such as an array of them that pandas printed into a CSV file, without commas."""
    return bool(_MESSAGES.match(cell)) and cell.endswith("}]") and _as_list(cell) == [cell]


def _as_it_looks(text: str) -> str:
    """One spelling for accents and spaces, which editors and file systems change unseen."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def split_replies(prompt: Sequence[str], first: str, second: str) -> tuple[str, str, str]:
    """The prompt's parts with the turns that both texts open with, and the rest of each.

    >>> split_replies([], "Human: Hi\\n\\nAssistant: No", "Human: Hi\\n\\nAssistant: Nobody")
    ('Human: Hi\\n\\nAssistant:', 'No', 'Nobody')
    """
    a, b = [*_turns(first)], [*_turns(second)]
    equal = itertools.takewhile(lambda both: both[0] == both[1], zip(a, b, strict=False))
    shared = [turn for turn, _ in equal]
    if len(shared) == min(len(a), len(b)) and shared and not shared[-1][0]:
        shared = shared[:-1]  # a text's own last answer is never its prompt
    # Texts that open differently, as with two system prompts, still have their questions.
    opening = [text for _, text in shared] or [text for is_asked, text in a if is_asked]
    first, second = (
        "\n\n".join(text for is_asked, text in turns[len(shared) :] if not is_asked)
        for turns in (a, b)
    )
    if (marker := _TURN.search(first)) and second.startswith(first[: marker.end()]):
        ends = (found.end() for found in _TURN.finditer(first))
        end = max(end for end in ends if second.startswith(first[:end]))
        opening, first, second = [*opening, first[:end]], first[end:].strip(), second[end:].strip()
    given = [text for part in prompt for _, text in _turns(part) if text not in opening]
    return "\n\n".join(filter(None, given + opening)), first, second


def _turns(cell: str) -> Iterator[tuple[bool, str]]:
    """For each turn of a text or a list of messages, whether it is the asker's, and its words."""
    parts = _as_list(cell)
    if not all(part is None or isinstance(part, str) or _is_message(part) for part in parts):
        parts = [cell]  # an answer that is itself a list
    for part in parts:
        role = part.get("role", part.get("from")) if isinstance(part, dict) else None
        yield str(role).lower() in _ASKERS, _words(part)


def _is_message(part: object) -> bool:
    return isinstance(part, dict) and bool({"role", "from"} & part.keys())


def _words(content: object) -> str:
    """All that a message says: its text, or the text, tool calls and images of its parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_words, content)))
    if not isinstance(content, dict):
        return "" if content is None else str(content).strip()
    texts = [_words(content.get(key)) for key in _BODY]
    others = [_spelled({k: v}) for k, v in sorted(content.items()) if k not in _BODY + _ENVELOPE]
    return "\n".join(filter(None, texts + others))


def _spelled(value: object) -> str:
    """Nested values as text, without the empty fields that Parquet adds."""
    if isinstance(value, dict):
        fields = ((key, _spelled(each)) for key, each in sorted(value.items()))
        return ", ".join(f"{key}: {text}" for key, text in fields if text)
    if isinstance(value, list):
        return "; ".join(filter(None, map(_spelled, value)))
    return "" if value is None else str(value)


def _as_list(cell: str) -> list[object]:
    """The list that a cell holds, in JSON's notation or Python's, or else the cell alone."""
    if cell.startswith(("[", "{")) and cell.endswith(("]", "}")):
        for parse in (json.loads, ast.literal_eval):
            try:
                value = parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            if isinstance(value, list) or _is_message(value):
                return value if isinstance(value, list) else [value]
    return [cell]
