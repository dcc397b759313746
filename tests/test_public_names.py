"""A released name keeps working, so removing one must be impossible to do by accident."""

import inspect

from scripts import reference


def test_public_names_are_pinned():
    """`python scripts/reference.py` writes the file, whose diff then shows what users gain."""
    pinned = reference.NAMES.read_text().splitlines()
    assert sorted(reference.public_names()) == pinned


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
        for part in reference.attribute_names(kind)
        if not part.endswith("_") and not hasattr(kind, part)
        if not any(part in inspect.get_annotations(base) for base in kind.__mro__)
    ]
    assert not missing
