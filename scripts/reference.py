"""What is public. `python scripts/reference.py` pins it in tests/public_names.txt."""

import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import click

import pacpair
from pacpair.cli import main

NAMES = Path(__file__).parent.parent / "tests" / "public_names.txt"

# pacpair builds these and users only read them, so they may gain fields.
RECEIVED = {
    "Adversary",
    "FitResult",
    "History",
    "Listed",
    "Pairs",
    "PredictResult",
    "RateResult",
    "ReproduceResult",
    "Run",
    "SavedModel",
    "Snapshot",
    "State",
    "StreamBound",
    "Sweep",
}


def public_modules() -> list[ModuleType]:
    members = (getattr(pacpair, name) for name in pacpair.__all__)
    return [pacpair, *filter(inspect.ismodule, members)]


def public_members(module: ModuleType) -> dict[str, Any]:
    members = {name: getattr(module, name) for name in module.__all__}
    return {name: member for name, member in members.items() if not inspect.ismodule(member)}


def own_classes(kind: type) -> list[type]:
    """The class and its private bases in pacpair, the most basic first."""
    exported = [member for each in public_modules() for member in public_members(each).values()]
    return [
        base
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("pacpair")
        and (base is kind or not any(base is member for member in exported))
    ]


def public_methods(kind: type) -> dict[str, Any]:
    """Methods and properties."""
    methods = {}
    for name in (name for base in own_classes(kind) for name in vars(base)):
        member = getattr(kind, name, None)
        is_code = callable(member) or isinstance(member, property | functools.cached_property)
        # scikit-learn generates the set_*_request methods.
        if is_code and not re.fullmatch(r"_.*|set_\w+_request", name):
            methods[name] = member
    fields = getattr(kind, "__dataclass_fields__", {})
    return {name: member for name, member in methods.items() if name not in fields}


def public_attributes(kind: type) -> dict[str, str]:
    """What the docstrings of a class and its private bases list under "Attributes"."""
    found = {}
    for base in own_classes(kind):
        section = re.search(
            r"^Attributes:\n((?: .*\n?)*)", inspect.cleandoc(base.__doc__ or ""), re.M
        )
        found |= re.findall(r"^ {4}([\w, ]+): (.*)", unwrapped(section[1]), re.M) if section else []
    return found


def unwrapped(section: str) -> str:
    return re.sub(r"\n {8}", " ", section)


def is_class_or_function(member: Any) -> bool:
    return inspect.isclass(member) or inspect.isroutine(inspect.unwrap(member))


def call(name: str, member: Any) -> str:
    """`name(arguments)`, without annotations."""
    is_simple = inspect.isclass(member) and issubclass(member, Exception | int)
    if not callable(member) or is_simple or name in RECEIVED:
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


def attribute_names(kind: type) -> list[str]:
    return re.findall(r"\w+", " ".join(public_attributes(kind)))


def public_names() -> Iterator[str]:
    for module in public_modules():
        for name, member in public_members(module).items():
            is_code = is_class_or_function(member)
            yield f"{module.__name__}.{call(name, member) if is_code else name}"
            if isinstance(member, type):
                for part, method in public_methods(member).items():
                    yield f"{module.__name__}.{name}.{call(part, method)}"
                for part in attribute_names(member):
                    yield f"{module.__name__}.{name}.{part}"
    for name, command in main.commands.items():
        for option in command.params:
            if isinstance(option, click.Option):
                yield f"pacpair {name} {' '.join(option.opts + option.secondary_opts)}"


if __name__ == "__main__":
    NAMES.write_text("".join(f"{name}\n" for name in sorted(public_names())))
