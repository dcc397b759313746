"""Check the core's jaxtyping annotations on every call that the tests make.

A call is checked once it has returned, so pacpair's own messages for bad input come first, and a
wrong shape that it lets through fails the test. NumPy arrays count as arrays: the core keeps known
values in NumPy.
"""

import functools
import inspect
import types
import typing

import jaxtyping

MODULES = [
    f"pacpair.{name}"
    for name in [
        "_core.arrays",
        "_core.descent",
        "_core.draws",
        "_core.labels",
        "adversary",
        "constraints",
        "losses",
        "metrics",
        "models",
        "online",
        "pairs",
        "sampling",
        "training",
        "trust",
    ]
]


def install():
    jaxtyping.jaxtyped = only_with_arrays(jaxtyping.jaxtyped)
    jaxtyping.install_import_hook(MODULES, "tests.shapes.checked")


def only_with_arrays(jaxtyped):
    """The hook wraps an inner function each time it is defined, even with no shape to check."""

    def decorate(target, *, typechecker):
        if inspect.isfunction(target) and not any(
            isinstance(each, str) or array_specs(each) for each in target.__annotations__.values()
        ):
            return target
        return jaxtyped(target, typechecker=typechecker)

    return lambda *, typechecker: functools.partial(decorate, typechecker=typechecker)


def checked(function):
    """jaxtyping gives this two stand-ins for each function. Only the second sees the result."""
    signature = inspect.signature(function)
    if signature.return_annotation in (typing.Any, signature.empty):
        return function
    specs = {name: array_specs(p.annotation) for name, p in signature.parameters.items()}
    returned = array_specs(signature.return_annotation)

    def wrapper(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            check(name, value, specs[name])
        check("the result", function(*args, **kwargs), returned)

    return wrapper


def array_specs(annotation):
    """The array types among an annotation's choices, for any class of array."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    choices = typing.get_args(annotation) if is_union else [annotation]
    arrays = [each for each in choices if hasattr(each, "dim_str")]
    return tuple({of_any_class(each.dtype, each.dim_str) for each in arrays})


@functools.cache
def of_any_class(dtype, dimensions):
    kind = jaxtyping.Shaped if dtype is jaxtyping.Real else dtype  # labels may be booleans
    return kind[typing.Any, dimensions]


def check(name, value, specs):
    if specs and hasattr(value, "shape") and not isinstance(value, specs):
        raise TypeError(f"{name} is {value.dtype}{list(value.shape)}, not any of {specs}")
