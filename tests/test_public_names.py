"""A released name keeps working, so removing one must be impossible to do by accident."""

import inspect
import re
from pathlib import Path

import click

from pacpair.cli import main
from scripts import reference


def attributes(kind):
    return re.findall(r"\w+", " ".join(reference.public_attributes(kind)))


def public_names():
    for module in reference.public_modules():
        for name, member in reference.public_members(module).items():
            is_code = reference.is_class_or_function(member)
            yield f"{module.__name__}.{reference.call(name, member) if is_code else name}"
            if isinstance(member, type):
                for part, method in reference.public_methods(member).items():
                    yield f"{module.__name__}.{name}.{reference.call(part, method)}"
                for part in attributes(member):
                    yield f"{module.__name__}.{name}.{part}"
    for name, command in main.commands.items():
        for option in command.params:
            if isinstance(option, click.Option):
                yield f"pacpair {name} {' '.join(option.opts + option.secondary_opts)}"


def test_public_names_are_pinned():
    pinned = (Path(__file__).parent / "public_names.txt").read_text().splitlines()
    assert sorted(public_names()) == pinned


def test_public_modules_define_nothing_else_that_looks_public():
    strays = [
        f"{module.__name__}.{name}"
        for module in reference.public_modules()
        for name, member in vars(module).items()
        if getattr(member, "__module__", None) == module.__name__
        if not name.startswith("_") and name not in module.__all__
    ]
    assert not strays


def test_documented_attributes_are_declared():
    """Those that `fit` sets end in an underscore, and the estimators' contract checks them."""
    missing = [
        f"{name}.{part}"
        for module in reference.public_modules()
        for name, kind in reference.public_members(module).items()
        if isinstance(kind, type)
        for part in attributes(kind)
        if not part.endswith("_") and not hasattr(kind, part)
        if not any(part in inspect.get_annotations(base) for base in kind.__mro__)
    ]
    assert not missing


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render()
