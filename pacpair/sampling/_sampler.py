"""The contract of a sampler: a rule for q. The ways of drawing from it are in `_drawing.py`."""

import abc
from typing import ClassVar, Literal

import equinox as eqx
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree

from pacpair._core.checks import (
    require_count,
    require_non_negative,
    require_positive,
    require_scalar,
)
from pacpair._core.settings import Checked
from pacpair._core.types import Flag, Scalar
from pacpair.pairs import Listed, Pairs
from pacpair.sampling._snapshot import Snapshot

Method = Literal["auto", "table", "rejection", "pool", "weighted"]
Temperature = Scalar | optax.Schedule  # a schedule is a function of the epoch


class Sampler(Checked):
    """The base of all samplers. To write one, subclass it and define `tilt`.

    It is an Equinox module: declare its settings as annotated fields, which never change.

    Args:
        method: "table" computes q for every pair. "pool" resamples a fresh sample of the prior, at
            a fixed cost, and is approximate. "auto" is a table for listed pairs or up to 2^20
            others, else a pool. "weighted" draws from the prior and multiplies each gradient by
            q/prior, with q from where "auto" takes it, or from a pool if `pool_size` is given.
        pool_size: the pairs in a pool. By default as many as an epoch draws, and at least 4096.

    Attributes:
        corrected: whether gradients are multiplied by prior/q, which makes them unbiased for
            the prior's risk. A subclass may set it in its body.
    """

    method: Method = eqx.field(static=True, default="auto", kw_only=True)
    pool_size: int | None = eqx.field(static=True, default=None, kw_only=True)

    corrected: ClassVar[bool] = False
    _methods: ClassVar[tuple[str, ...]] = ("table", "pool")  # the last serves beyond a table
    _reads_every_item: ClassVar[bool] = False

    def __check_init__(self) -> None:
        if self.method not in (choices := ("auto", *self._methods, "weighted")):
            name = type(self).__name__
            raise ValueError(f"{name}'s method must be one of {choices}; got {self.method!r}")
        if self.pool_size is not None:
            require_count("pool_size", self.pool_size)

    @abc.abstractmethod
    def tilt(self, snapshot: Snapshot, candidates: Listed) -> Float[Array, " pairs"]:
        """ln(q/prior) of each candidate, up to a constant. Candidates are a table or a pool."""

    def first_memory(self, pairs: Pairs) -> PyTree:
        """The arrays that a sampler with a memory starts from. Their shapes and types stay."""
        return None

    def remember(self, snapshot: Snapshot, candidates: Listed) -> PyTree:
        """The next `snapshot.memory`. It runs before each epoch's `tilt`, and before `run.q`'s."""
        return snapshot.memory

    def _suspicion(self, memory: PyTree) -> Float[Array, " items"] | None:
        """`run.suspicion`, from the last memory, for a sampler that judges items."""
        return None

    def _require_usable(self, pairs: Pairs, has_table: bool) -> None:
        """Raise if the rule cannot serve these pairs."""

    def _has_exact_source(self, pairs: Pairs) -> bool:
        return False

    def _exact_source(self, memory: PyTree, pairs: Pairs) -> Pairs:
        """A source whose prior is q itself, so that drawing needs no table and no pool."""
        raise NotImplementedError


def nu_at(nu: Temperature, epoch: Int[Array, ""] | int) -> Scalar:
    """The temperature of an epoch. A schedule's value that is not positive becomes NaN."""
    if not callable(nu):
        return nu
    value = jnp.asarray(nu(epoch), float)
    require_scalar("a schedule's nu", value)
    return jnp.where(value > 0, value, jnp.nan)


def check_temperature(nu: Temperature, warmup: Scalar) -> Flag:
    is_valid = require_non_negative("warmup", warmup)
    if callable(nu):
        return is_valid
    require_scalar("nu", nu)
    return is_valid & require_positive("nu", nu)
