"""How a message names the argument that would mend a problem, in the caller's own syntax."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Syntax(NamedTuple):
    """How to write an argument, from its keyword and its value or None, and a workflow."""

    argument: Callable[[str, Any], str]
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


def argument(name: str, value: Any = None) -> str:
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
