"""Training an estimator's model by the core's loop, an epoch at a time."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray, PyTree
from sklearn.exceptions import ConvergenceWarning

from pacpair._apps.selection import defaults
from pacpair.adversary import InputAscent
from pacpair.constraints import L2
from pacpair.estimators._network import SparseRows, padded_rows
from pacpair.estimators._scaling import Matrix
from pacpair.estimators._validation import History, Settings
from pacpair.models import Model, Scalar
from pacpair.pairs import Listed, Pairs
from pacpair.training import Trainer, describe_failures


class Epoch(NamedTuple):
    """On the host: a moving average of the models that the epochs ended with, and their history."""

    model: Any
    history: History


class Pull(eqx.Module):
    """The penalty strength/2·‖w - anchor‖²."""

    strength: Scalar
    anchor: Model

    def __call__(self, model: Model) -> Scalar:
        return L2(self.strength)(optax.tree.sub(model, self.anchor))


def new_key(rng: np.random.Generator) -> PRNGKeyArray:
    return jax.random.key(rng.integers(2**31, dtype=np.int32))


def items_of(z: Matrix, settings: Settings) -> PyTree:
    """The rows as a `Network` takes them."""
    items = padded_rows(z)
    if settings.attack_radius and isinstance(items, SparseRows):
        raise ValueError("attack_radius moves every feature, so X must be dense")
    return items


def adversary_of(settings: Settings) -> InputAscent | None:
    # One long step ends on the sphere, which for a linear scorer is the worst case.
    radius = settings.attack_radius
    return InputAscent(radius, steps=1, step_size=1e6) if radius else None


def warn_of_epochs() -> None:
    warnings.warn(
        "the model was still improving on held-out rows at its last epoch; raise epochs",
        ConvergenceWarning,
        stacklevel=5,
    )


def epochs_of(
    trainer: Trainer, start: Model, source: Pairs, rng: np.random.Generator
) -> Iterator[Epoch]:
    """Each of the trainer's epochs in turn, so that the caller may stop early."""
    state = trainer.init(new_key(rng), start, source)
    mean, rows, total = None, [], 0.0
    for _ in range(trainer.epochs):
        state, row = trainer.step(state, source)
        model, row = jax.device_get((state.model, row))
        if failures := describe_failures(row.status):
            raise RuntimeError(failures)
        rows.append((row.risk, row.q_risk, row.kl))
        total = defaults.MEMORY * total + 1
        mean = jax.tree.map(lambda m, w, t=total: m + (w - m) / t, mean or model, model)
        columns = np.array(rows, float).T
        yield Epoch(mean, dict(zip(("risk", "q_risk", "kl"), columns, strict=True)))


def padded_source(pairs: Pairs, items: PyTree, capacity: int) -> Pairs:
    """A source that was built on row numbers, on `items`, with padding that has no weight."""
    size = capacity if isinstance(pairs, Listed) else capacity**2
    bare = dataclasses.replace(pairs, items=None)
    padded = bare.padded(lambda length: capacity * -(-length // capacity), size=size)
    return dataclasses.replace(padded, items=items)
