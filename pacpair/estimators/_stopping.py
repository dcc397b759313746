"""A scorer trained by the scan: one model for each fold, all stopped at the best epoch held out."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from pacpair._apps.selection import defaults
from pacpair._core.settings import as_float
from pacpair.constraints import L2
from pacpair.estimators._network import Network, capacity_for
from pacpair.estimators._scaling import Matrix
from pacpair.estimators._scan import Epoch, adversary_of, epochs_of, items_of, padded_source
from pacpair.estimators._tasks import Mask, Task
from pacpair.estimators._validation import Candidate, History, Settings, Validation
from pacpair.models import Scalar
from pacpair.sampling import Gibbs, Uniform
from pacpair.training import Trainer


class Penalty(eqx.Module):
    """ridge/2·‖w‖² + lasso·Σ‖w_f‖, where w_f holds all the weights out of feature f's inputs."""

    ridge: Scalar
    lasso: Scalar
    features: Int[Array, " inputs"] = eqx.field(converter=jnp.asarray)

    def __call__(self, network: Network) -> Scalar:
        def lengths(weights: Float[Array, "inputs outputs"]) -> Float[Array, " inputs"]:
            squares = (weights**2).sum(axis=1)
            return jnp.sqrt(jnp.zeros_like(squares).at[self.features].add(squares) + 1e-8)

        ridge = L2(self.ridge)(network.weights)
        if network.skip is None:
            return ridge
        lasso = (
            lengths(network.weights[0]).sum() + defaults.SKIP_LASSO * lengths(network.skip).sum()
        )
        return ridge + L2(self.ridge)(network.skip) + self.lasso * lasso


class Stopped(NamedTuple):
    """The folds' models at their best epoch, and the mean of their histories up to it."""

    candidate: Candidate
    networks: Sequence[Network]
    history: History
    has_converged: bool


@dataclasses.dataclass
class Scan:
    """How one kind of network is trained on the `inputs` of a task.

    Attributes:
        start: makes a new network.
        lasso, features: as in `Penalty`.
    """

    inputs: Matrix
    task: Task
    settings: Settings
    rng: np.random.Generator
    start: Callable[[], Network]
    step_size: float
    lasso: float = 0.0
    features: Any = 0

    def __post_init__(self) -> None:
        self._items = items_of(self.inputs, self.settings)

    def epochs(self, setting: Candidate, is_used: Mask) -> Iterator[Epoch]:
        """A new network's epochs on the used rows."""
        capacity = capacity_for(len(is_used))
        source = padded_source(self.task.source(is_used), self._items, capacity)
        return epochs_of(self._trainer(setting, capacity), self.start(), source, self.rng)

    def stopped(self, setting: Candidate, validation: Validation) -> Stopped:
        """Train on every fold, until the held-out score has stopped rising."""
        parts = [self.inputs[is_held] for is_held in validation.folds]
        runs = [self.epochs(setting, ~is_held) for is_held in validation.folds]
        scores, best = [], None
        for epochs in zip(*runs, strict=True):
            held_out = np.zeros(self.inputs.shape[0])
            for epoch, is_held, part in zip(epochs, validation.folds, parts, strict=True):
                held_out[is_held] = epoch.model.outputs(part)[:, 0]
            scores.append(validation.score(held_out))
            if np.argmax(scores) == len(scores) - 1:
                best = epochs, held_out
            if _has_stalled(scores, defaults.STALLED):
                break
        assert best is not None
        networks, histories = zip(*best[0], strict=True)
        history = {name: np.mean([h[name] for h in histories], axis=0) for name in histories[0]}
        has_converged = _has_stalled(scores, defaults.UNCONVERGED)
        return Stopped(validation.scored(setting, best[1]), networks, history, has_converged)

    def search(self, validation: Validation, penalties: Sequence[float]) -> list[Stopped]:
        """Every penalty with the first nu and then the other nus, the chosen one first."""
        first, *others = sorted(self.settings.nus or defaults.NETWORK_NUS, reverse=True)
        fits = [self.stopped(Candidate(first, penalty), validation) for penalty in penalties]
        if self.settings.penalties is None:
            penalties = [validation.choose([fit.candidate for fit in fits]).penalty]
        fits += [self.stopped(Candidate(nu, p), validation) for nu in others for p in penalties]
        chosen = validation.choose([fit.candidate for fit in fits])
        return sorted(fits, key=lambda fit: fit.candidate is not chosen)

    def _trainer(self, setting: Candidate, capacity: int) -> Trainer:
        adversary = adversary_of(self.settings)
        steps = int(np.clip(capacity // defaults.ROWS_PER_STEP, *defaults.STEPS))
        sampler = Gibbs(setting.nu, method="weighted", pool_size=steps * defaults.BATCH)
        # Rows of different groups form no pairs, and q and an attack cost something for each pair.
        by_items = self.task.groups is None and setting.nu == np.inf and not adversary
        features = np.broadcast_to(self.features, self.inputs.shape[1])
        return Trainer(
            epochs=self.settings.epochs,
            steps=steps,
            batch_size=1 if by_items else defaults.BATCH,
            batch_items=defaults.BATCH if by_items else None,
            sampler=Uniform(method="pool") if by_items else sampler,
            optimizer=optax.adam,
            step_size=self.step_size,
            penalty=Penalty(as_float(setting.penalty), as_float(self.lasso), features),
            adversary=adversary,
        )


def _has_stalled(scores: Sequence[float], tolerance: float) -> bool:
    """Whether the last few epochs gained at most `tolerance` on all before them."""
    earlier = scores[: -defaults.PATIENCE]
    return bool(earlier) and max(scores) <= max(earlier) + tolerance
