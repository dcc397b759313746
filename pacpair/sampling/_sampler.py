"""The contract of a sampler, and draws from its q by table or by pool."""

import abc
from typing import Any, ClassVar, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pacpair._arrays import take, take_rows
from pacpair._categorical import categorical, resample
from pacpair._checks import Checked, Scalar, require_count
from pacpair._objective import weighted_sum
from pacpair._status import Status, first_failure, unless
from pacpair.pairs import Example, Listed, Pairs
from pacpair.sampling._snapshot import Snapshot

Method = Literal["auto", "table", "rejection", "pool"]

_SMALLEST_POOL = 4096


class Summary(NamedTuple):
    """One q in numbers: the first five fields of `training.History`."""

    risk: Scalar
    q_risk: Scalar
    entropy: Scalar
    kl: Scalar
    effective_size: Scalar


class Draws(NamedTuple):
    """An epoch's pairs.

    Attributes:
        indices: the pairs, with indices in place of the items.
        weights: what each pair's gradient is multiplied by; None for 1.
        log_ratio: as in `training.History`.
    """

    indices: Example
    weights: Float[Array, " draws"] | None
    log_ratio: Scalar | None
    summary: Summary
    memory: PyTree
    status: Int[Array, ""]


class Sampler(Checked):
    """The base of all samplers. To write one, subclass it and define `tilt`.

    It is an Equinox module: declare its settings as annotated fields, which never change.

    Args:
        method: "table" computes q for every pair. "pool" resamples a fresh sample of the prior, at
            a fixed cost, and is approximate. "auto" is a table for listed pairs or up to 2^20
            others, else a pool.
        pool_size: the pairs in a pool. By default as many as an epoch draws, and at least 4096.

    Attributes:
        corrected: whether gradients are multiplied by prior/q, which makes them unbiased for
            the prior's risk. A subclass may set it in its body.
    """

    method: Method = eqx.field(static=True, default="auto", kw_only=True)
    pool_size: int | None = eqx.field(static=True, default=None, kw_only=True)

    corrected: ClassVar[bool] = False
    _methods: ClassVar[tuple[str, ...]] = ("table", "pool")

    def __check_init__(self) -> None:
        if self.method not in (choices := ("auto", *self._methods)):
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

    def _method_for(self, pairs: Pairs) -> str:
        """The method in use, with "auto" settled."""
        if self.method != "auto":
            return self.method
        fits = pairs._has_small_table and "table" in self._methods
        return "table" if fits else self._methods[-1]

    def _candidate_count(self, pairs: Pairs, count: int) -> int:
        """The size of the table or pool behind an epoch of `count` draws."""
        if self._method_for(pairs) == "table":
            return pairs.size
        return self.pool_size or max(count, _SMALLEST_POOL)

    def _draw(self, key: PRNGKeyArray, snapshot: Snapshot, pairs: Pairs, count: int) -> Draws:
        """Draw an epoch's `count` pairs from q."""
        method = self._method_for(pairs)
        pool_key, key = (key, key) if method == "table" else jax.random.split(key)
        tilted = self._tilted(pool_key, snapshot, pairs, count)
        rows = (categorical if method == "table" else resample)(key, tilted.q, count)
        log_ratios = take(tilted.log_ratio, rows)
        return tilted.draws(
            indices=take_rows(tilted.candidates.indices, rows),
            weights=jnp.exp(-log_ratios) if self.corrected else None,
            log_ratio=log_ratios.sum() if method == "table" else None,
        )

    def _tilted(self, key: PRNGKeyArray, snapshot: Snapshot, pairs: Pairs, count: int) -> "Tilted":
        """q over the table, or over a fresh pool."""
        is_table = self._method_for(pairs) == "table"
        size = self._candidate_count(pairs, count)
        candidates = pairs.table() if is_table else pairs.sample(key, size)
        memory = jax.tree.map(jnp.asarray, self.remember(snapshot, candidates))
        _require_same_form(memory, snapshot.memory)
        snapshot = snapshot._replace(memory=memory)
        tilt = self.tilt(snapshot, candidates)
        _require_tilt(tilt, size)
        q, log_ratio = normalise(tilt, candidates.prior)
        losses = snapshot.losses(candidates)
        kl = divergence(log_ratio, candidates.prior)
        surprise = (
            -weighted_sum(jnp.log(candidates.prior), q) if is_table else jnp.log(pairs._count())
        )
        summary = Summary(
            risk=weighted_sum(losses, candidates.prior),
            q_risk=weighted_sum(losses, q),
            entropy=surprise - kl,
            kl=kl,
            effective_size=1 / jnp.sum(q**2),
        )
        status = first_failure(
            unless(jnp.isfinite(summary.risk), Status.DIVERGED),
            unless(jnp.isfinite(q.sum()), Status.BAD_TILT),
        )
        return Tilted(candidates, tilt, q, log_ratio, summary, snapshot.memory, status)


class Tilted(NamedTuple):
    candidates: Listed
    tilt: Float[Array, " pairs"]
    q: Float[Array, " pairs"]
    log_ratio: Float[Array, " pairs"]
    summary: Summary
    memory: PyTree
    status: Int[Array, ""]

    def draws(
        self,
        indices: Example,
        *,
        weights: Float[Array, " draws"] | None = None,
        log_ratio: Scalar | None = None,
    ) -> Draws:
        """An epoch's pairs, with what is known of the q behind them."""
        return Draws(indices, weights, log_ratio, self.summary, self.memory, self.status)


def _require_same_form(memory: PyTree, last: PyTree) -> None:
    new, old = (jax.tree.map(lambda a: f"{a.dtype}{list(a.shape)}", m) for m in (memory, last))
    if new != old:
        raise TypeError(f"remember gave {new}, but must keep the form of first_memory, {old}")


def _require_tilt(tilt: Any, size: int) -> None:
    if (shape := getattr(tilt, "shape", ())) != (size,):
        raise ValueError(f"tilt must give one value for each of {size} pairs; got shape {shape}")
    if tilt.dtype == bool:
        raise TypeError("tilt must give ln(q/prior), not a mask; use jnp.where(mask, 0, -jnp.inf)")


def normalise(
    tilt: Float[Array, " pairs"], prior: Float[Array, " pairs"]
) -> tuple[Float[Array, " pairs"], Float[Array, " pairs"]]:
    """q ∝ prior·exp(tilt), and ln(q/prior), which is exactly zero for a constant tilt."""
    tilt = jnp.where(prior > 0, tilt, -jnp.inf)
    tilt -= tilt.max()
    mass = prior * jnp.exp(tilt)
    total = mass.sum()
    return mass / total, tilt - jnp.log(total / prior.sum())


def divergence(log_ratio: Float[Array, " pairs"], prior: Float[Array, " pairs"]) -> Scalar:
    """KL(q ‖ prior) as Σ prior·(r·ln r - r + 1) for r = q/prior, which stays accurate near zero."""
    excess = jnp.expm1(log_ratio)
    return weighted_sum(jnp.where(excess > -1, log_ratio, 0) * (1 + excess) - excess, prior)
