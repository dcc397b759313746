"""How users' words are compared, and how messages quote them and name arguments."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

NO_VALUE = ("", "na", "n/a", "nan", "null")  # normalised, in a column of labels or outcomes

_LISTED = 12
_LONGEST = 60


def normalise(text: str) -> str:
    """The form in which names and values are compared.

    >>> normalise(" Home  Team"), normalise("+1.0")
    ('home_team', '1')
    """
    text = re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())
    return re.sub(r"^\+?(-?\d+)(?:[.,]0{1,2})?$", r"\1", text)


def likeness(name: str) -> str:
    """What names share if they differ only in case, spaces, quotes, dashes, dots or commas.

    >>> [likeness(name) for name in ("St. Mary’s", "GPT–3.5", "run 1 12", "A-")]
    ['stmarys', 'gpt3.5', 'run1_12', 'a-']
    """
    text = re.sub("['‘’\"“”]", "", re.sub("[–—]", "-", normalise(name)))
    # Between digits a mark changes the number, and at either end a hyphen may be a sign.
    return re.sub(r"((?<=\d)[_.,-]+(?=\d)|^-|-$)|[_.,-]+", r"\1", text)


def lookalikes(names: Iterable[str]) -> list[str]:
    """Those of the distinct `names` that share their likeness with another, side by side."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(likeness(name), []).append(name)
    return [name for group in alike.values() if len(group) > 1 for name in group]


def printable(text: str) -> str:
    """With control characters spelled out, so that text cannot steer a terminal or break SVG."""
    return re.sub(
        "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
        lambda match: ascii(match[0])[1:-1],
        text,
    )


def shortened(text: str, length: int = _LONGEST) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def quoted(text: str) -> str:
    return f"'{shortened(text)}'"


def listing(values: Iterable[str]) -> str:
    """The first few values, quoted."""
    values = list(values)
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(map(quoted, values[:_LISTED])) + more


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


# A message names the argument that would mend a problem, in the caller's own syntax.


class Syntax(NamedTuple):
    """How to write an argument, from its keyword and its value or None, and a workflow."""

    argument: Callable[[str, object], str]
    workflow: Callable[[str], str]


_PYTHON = Syntax(
    argument=lambda name, value: f"`{name}`" if value is None else f"`{name}={value!r}`",
    workflow=lambda name: f"`workflows.{name}`",
)
# Rewriting finished messages would also rewrite the users' text that they quote.
_CURRENT = ContextVar("syntax", default=_PYTHON)


@contextmanager
def using_syntax(syntax: Syntax) -> Iterator[None]:
    """Within the block, messages use `syntax` in place of Python's."""
    token = _CURRENT.set(syntax)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def argument(name: str, value: object = None) -> str:
    """An argument of a workflow, and the value to give it if there is one.

    >>> argument("label"), argument("header", 0)
    ('`label`', '`header=0`')
    """
    return _CURRENT.get().argument(name, value)


def arguments(*names: str) -> str:
    """Two or more arguments.

    >>> arguments("voter", "count", "id")
    '`voter`, `count` and `id`'
    """
    *others, last = map(argument, names)
    return f"{', '.join(others)} and {last}"


def workflow(name: str) -> str:
    return _CURRENT.get().workflow(name)
