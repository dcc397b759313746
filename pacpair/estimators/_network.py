"""The ReLU network that the estimators train, and its training by the library's `Trainer`.

Rows are padded to a few lengths, so that data sets of a like size share one compilation. Training
runs an epoch at a time, so that held-out rows can stop it.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from scipy import sparse
from sklearn.utils.extmath import row_norms

from pacpair._apps import defaults
from pacpair._apps.ratings import Curves, as_curves
from pacpair._core.compiled import make_room_to_compile
from pacpair._core.settings import as_float
from pacpair.adversary import InputAscent
from pacpair.constraints import L2
from pacpair.estimators._feature_map import forward
from pacpair.estimators._scaling import Matrix
from pacpair.estimators._tasks import Candidate, Mask, Settings, Task, Validation
from pacpair.models import Model, Scalar
from pacpair.pairs import Listed, Pairs
from pacpair.sampling import Gibbs, Uniform
from pacpair.training import Trainer, describe_failures

AnyModel = TypeVar("AnyModel", bound=Model)
Layer = Any  # floats: a JAX array in training, and a NumPy array on the host

_FEWEST_SLOTS = 1024


class SparseRows(NamedTuple):
    """The stored values of each row, padded with zeros to one width."""

    columns: Int[Array, "*rows width"]
    values: Float[Array, "*rows width"]


class Network(eqx.Module):
    """A ReLU network of one row, with dropout in training. Without hidden layers it is linear."""

    weights: list[Layer]
    biases: list[Layer]  # of the hidden layers; the output's would cancel in every pair
    skip: Layer = None  # a linear map from the row to the outputs, if there is one
    dropout: float = eqx.field(static=True, default=0.0)

    def __call__(
        self, row: Float[Array, " features"] | SparseRows, *, key: PRNGKeyArray | None = None
    ) -> Float[Array, " outputs"]:
        def product(matrix: Array) -> Array:
            return row.values @ matrix[row.columns] if isinstance(row, SparseRows) else row @ matrix

        signal = product(self.weights[0])
        for layer, (weights, bias) in enumerate(zip(self.weights[1:], self.biases, strict=True)):
            signal = jax.nn.relu(signal + bias)
            if key is not None and self.dropout:
                signal = eqx.nn.Dropout(self.dropout)(signal, key=jax.random.fold_in(key, layer))
            signal = signal @ weights
        return signal if self.skip is None else signal + product(self.skip)

    def outputs(self, z: Matrix) -> Float[np.ndarray, "rows outputs"]:
        """On the host, for every row at once."""
        signal = forward(z, self.weights, self.biases)
        return signal if self.skip is None else signal + z @ self.skip

    def times(self, factor: float) -> "Network":
        """On the host, in double precision: the network whose outputs are `factor` times these."""
        net = jax.tree.map(np.float64, self)
        skip = None if net.skip is None else factor * net.skip
        return Network([*net.weights[:-1], factor * net.weights[-1]], net.biases, skip)


def typical_norm(z: Matrix) -> float:
    """The median length of the rows that are not zero."""
    lengths = row_norms(z)
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0


def random_network(rng: np.random.Generator, sizes: Sequence[int], input_norm: float) -> Network:
    """Layers of these sizes, from features to outputs, each unit of about unit variance."""
    norms = [input_norm, *np.sqrt(np.divide(sizes[1:-1], 2))]
    weights = [rng.normal(size=s) / norm for s, norm in zip(pairwise(sizes), norms, strict=True)]
    return Network(weights, [rng.normal(size=width) / 2 for width in sizes[1:-1]])


def capacity_for(count: int) -> int:
    """The padded length of `count` rows. Data sets with the same one share a compilation."""
    return max(1 << int(count).bit_length(), _FEWEST_SLOTS)


def padded_rows(z: Matrix) -> Float[Array, "capacity features"] | SparseRows:
    """The rows, padded. A sparse matrix stays sparse unless dense rows would be smaller."""
    count, features = z.shape
    if sparse.issparse(z):
        lengths = np.diff(z.indptr)
        # One very long row may not widen all the others: it keeps its largest values.
        width = 1 << int(min(lengths.max(), 8 * lengths.mean() + 64)).bit_length()
        if 2 * width < features:
            return _sparse_rows(z, width)
        z = z.toarray()
    return jnp.asarray(np.pad(z, ((0, capacity_for(count) - count), (0, 0))), float)


def _sparse_rows(z: Matrix, width: int) -> SparseRows:
    rows = np.repeat(np.arange(z.shape[0]), np.diff(z.indptr))
    slots = np.arange(z.nnz) - z.indptr[rows]
    fits = slots < width
    kept = np.lexsort((-abs(z.data), rows))[fits]
    columns, values = (
        np.zeros((capacity_for(z.shape[0]), width), t) for t in (np.int32, np.float32)
    )
    columns[rows[fits], slots[fits]] = z.indices[kept]
    values[rows[fits], slots[fits]] = z.data[kept]
    return SparseRows(jnp.asarray(columns), jnp.asarray(values, float))


class Epoch(NamedTuple, Generic[AnyModel]):
    """On the host: a moving average of the models that the epochs ended with, and their history."""

    model: AnyModel
    history: Curves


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


def epochs_of(
    trainer: Trainer, start: AnyModel, source: Pairs, rng: np.random.Generator
) -> Iterator[Epoch[AnyModel]]:
    """Each of the trainer's epochs in turn, so that the caller may stop early."""
    make_room_to_compile()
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
        yield Epoch(mean, as_curves(rows))


def padded_source(pairs: Pairs, items: PyTree, capacity: int) -> Pairs:
    """A source that was built on row numbers, on `items`, with padding that has no weight."""
    size = capacity if isinstance(pairs, Listed) else capacity**2
    bare = dataclasses.replace(pairs, items=None)
    padded = bare.padded(lambda length: capacity * -(-length // capacity), size=size)
    return dataclasses.replace(padded, items=items)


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
    history: Curves
    has_converged: bool


@dataclasses.dataclass
class Recipe:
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
    features: Int[np.ndarray, " inputs"] | int = 0

    def __post_init__(self) -> None:
        self._items = items_of(self.inputs, self.settings)

    def epochs(self, setting: Candidate, is_used: Mask) -> Iterator[Epoch[Network]]:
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
