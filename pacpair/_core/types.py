"""The types that the parts of the core hand to one another."""

from typing import Any, Protocol, TypeVar, runtime_checkable

from jaxtyping import Array, Bool, Float, PyTree

Scalar = Float[Array, ""]
Flag = Bool[Array, ""] | bool

Item = PyTree[Array]  # one row of a source's items
Items = PyTree[Array]  # arrays with a row per item, on the device or `pairs.on_host`
Embedding = PyTree[Array]  # what a model makes of one item: a score, a vector, ...
Parameters = PyTree[Float[Array, "..."]]  # a model's float arrays, with None for its other leaves


class Model(Protocol):
    """A pytree that embeds one item when called. With a parameter `key`, training gives it one."""

    def __call__(self, item: Any, /) -> Embedding: ...


@runtime_checkable
class Similarity(Protocol):
    """A model whose margin is not the difference of two scores."""

    def compare(self, a: Embedding, b: Embedding, /) -> Scalar: ...


AnyModel = TypeVar("AnyModel", bound=Model)
