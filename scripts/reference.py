"""Write docs/api.md from the docstrings: `python scripts/reference.py`."""

import ast
import functools
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import pacpair

PAGE = Path(__file__).parent.parent / "docs" / "api.md"


def public_modules() -> list[ModuleType]:
    members = (getattr(pacpair, name) for name in pacpair.__all__)
    return [pacpair, *filter(inspect.ismodule, members)]


def public_members(module: ModuleType) -> dict[str, Any]:
    members = {name: getattr(module, name) for name in module.__all__}
    return {name: member for name, member in members.items() if not inspect.ismodule(member)}


def public_methods(kind: type) -> dict[str, Any]:
    """Methods and properties, with those inherited from pacpair's private classes."""
    exported = [member for each in public_modules() for member in public_members(each).values()]
    methods = {}
    for base in reversed(kind.__mro__):
        is_listed = base is not kind and any(base is member for member in exported)
        if base.__module__.startswith("pacpair") and not is_listed:
            for name in vars(base):
                member = getattr(kind, name, None)
                is_code = callable(member) or isinstance(
                    member, property | functools.cached_property
                )
                # scikit-learn generates the set_*_request methods.
                if is_code and not re.fullmatch(r"_.*|set_\w+_request", name):
                    methods[name] = member
    fields = getattr(kind, "__dataclass_fields__", {})
    return {name: member for name, member in methods.items() if name not in fields}


def is_class_or_function(member: Any) -> bool:
    return inspect.isclass(member) or inspect.isroutine(inspect.unwrap(member))


def call(name: str, member: Any) -> str:
    """`name(arguments)`, without annotations."""
    if not callable(member) or (inspect.isclass(member) and issubclass(member, Exception | int)):
        return name
    words = []
    for parameter in inspect.signature(member).parameters.values():
        if parameter.name == "self" or parameter.name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(w.startswith("*") for w in words):
            words.append("*")
        default = parameter.default
        is_plain = default is None or isinstance(default, int | float | str | tuple)
        word = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        words.append(
            word
            if default is parameter.empty
            else f"{word}={default!r}"
            if is_plain
            else f"{word}=..."
        )
    return f"{name}({', '.join(words)})"


def markdown(docstring: str | None) -> str:
    paragraphs = []
    for text in inspect.cleandoc(docstring or "").split("\n\n"):
        if text.startswith(">>>"):
            text = f"```pycon\n{text}\n```"
        elif re.match(r"[A-Z]\w+:\n", text):
            text = re.sub(r"\n {8}", " ", text)
            text = re.sub(r"\n {4}([\w, ]+): ", r"\n- `\1`: ", text).replace(":\n", ":\n\n", 1)
        paragraphs.append(text)
    return "\n\n".join(paragraphs)


def constant_docstrings(module: ModuleType) -> dict[str, str]:
    """The strings that follow assignments."""
    return {
        first.targets[0].id: second.value.value
        for first, second in itertools.pairwise(ast.parse(inspect.getsource(module)).body)
        if isinstance(first, ast.Assign) and isinstance(second, ast.Expr)
    }


def sections() -> Iterator[str]:
    yield "# API reference"
    yield "Only these names are public. `python scripts/reference.py` writes this page."
    for module in public_modules():
        yield f"## {module.__name__}"
        yield markdown(module.__doc__)
        for name, member in public_members(module).items():
            yield f"### {name}"
            if not is_class_or_function(member):
                yield constant_docstrings(module)[name]
                continue
            yield f"`{call(name, member)}`"
            yield markdown(member.__doc__)
            for part, method in public_methods(member).items() if inspect.isclass(member) else ():
                if method.__doc__:
                    yield f"**`.{call(part, method)}`** {markdown(method.__doc__)}"


def render() -> str:
    return "\n\n".join(filter(None, sections())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
