"""A model from a function and its parameters."""

from collections.abc import Callable, Mapping

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray, PyTree

from pacpair._core.types import Embedding, Item
from pacpair.models._calling import call


class Functional(eqx.Module):
    """The model x ↦ apply(params, x), for Flax linen, Haiku, Keras 3 or a plain function.

    `apply` gets one item, and also a `key` or a flag such as `train` if it has such parameters.
    The float arrays of `params` are trained, except for Flax's collection "batch_stats".

    Attributes:
        apply, params: the function, and any pytree of arrays.

    >>> import jax.numpy as jnp
    >>> float(Functional(lambda w, x: w @ x, jnp.ones(3))(jnp.arange(3.0)))
    3.0
    """

    apply: Callable[..., Embedding] = eqx.field(static=True)
    params: PyTree

    def __check_init__(self) -> None:
        if not callable(self.apply):
            raise TypeError(f"apply must be a function of (params, item); got {self.apply!r}")
        leaves = jax.tree.leaves(self.params)
        if others := [leaf for leaf in leaves if hasattr(leaf, "dtype") and not eqx.is_array(leaf)]:
            raise TypeError(
                f"params must hold arrays, and a {type(others[0]).__name__} would not be trained; "
                "for Keras, give [variable.value for variable in network.trainable_variables]"
            )

    def __call__(self, x: Item, *, key: PRNGKeyArray | None = None) -> Embedding:
        params = self.params
        if isinstance(params, Mapping) and "batch_stats" in params:
            params = {**params, "batch_stats": jax.lax.stop_gradient(params["batch_stats"])}
        return call(self.apply, params, x, key=key)
