"""The residual head that `MetricLearner` has with hidden layers, and how it is trained."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from sklearn.utils.extmath import row_norms

from pacpair._apps import defaults
from pacpair._apps.ratings import Curves
from pacpair._core.settings import as_float
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._network import (
    Network,
    Pull,
    SparseRows,
    adversary_of,
    capacity_for,
    epochs_of,
    items_of,
    padded_source,
)
from pacpair.estimators._scaling import Codes, Matrix, Rows, Scaling, as_dense
from pacpair.estimators._tasks import Candidate, Settings
from pacpair.losses import InfoNCE
from pacpair.models import Cosine, Scalar
from pacpair.pairs import Listed, Pairs, same_class
from pacpair.sampling import LabelPosterior, Posterior, Snapshot, label_posterior
from pacpair.training import Trainer

Outputs = Float[Array, " outputs"]

_MOST_JUDGED = 1024  # features, past which the posterior reads the principal components
_ADAMW = partial(optax.adamw, b2=defaults.HEAD_B2, weight_decay=defaults.HEAD_DECAY)


class Head(eqx.Module):
    """g(x) = x·P + a ReLU network of x, for rows whose mean square length is about 1.

    In training, x gets uniform noise whose length is about `noise`. Sparse rows stay sparse: each
    stored value gets noise in proportion to its size.
    """

    network: Network
    noise: Scalar = eqx.field(converter=as_float)

    @classmethod
    def start(
        cls,
        rng: np.random.Generator,
        axes: Float[np.ndarray, "features outputs"],
        hidden: Sequence[int],
        noise: float,
    ) -> "Head":
        """With P = `axes`, and a network that adds next to nothing."""
        sizes = [len(axes), *hidden]
        weights = [rng.normal(size=shape) * np.sqrt(2 / shape[0]) for shape in pairwise(sizes)]
        # From exactly zero, an output that has no axis would never get a gradient.
        weights.append(1e-4 * rng.normal(size=(hidden[-1], axes.shape[1])))
        network = Network(weights, [*map(np.zeros, hidden)], axes)
        return cls(jax.tree.map(as_float, network), noise)

    def __call__(
        self, row: Float[Array, " features"] | SparseRows, *, key: PRNGKeyArray | None = None
    ) -> Float[Array, " outputs"]:
        if key is None:
            return self.network(row)
        values = row.values if isinstance(row, SparseRows) else row
        noise = jax.random.uniform(key, values.shape, values.dtype, -1, 1)
        noise *= 3**0.5 * jax.lax.stop_gradient(self.noise)
        if isinstance(row, SparseRows):
            return self.network(row._replace(values=values * (1 + noise)))
        return self.network(row + noise / len(row) ** 0.5)


class _HeavyTailed(eqx.Module):
    """The similarity of outputs that are too few to lose one to a sphere."""

    encoder: Head

    def __call__(
        self, row: Float[Array, " features"] | SparseRows, *, key: PRNGKeyArray | None = None
    ) -> Outputs:
        return self.encoder(row, key=key)

    def compare(self, a: Outputs, b: Outputs) -> Scalar:
        return -defaults.TAIL_WEIGHT * jnp.log1p(jnp.sum((a - b) ** 2))


class _Judged(LabelPosterior):
    """With weights, and with the evidence given, since the items may be sparse or held out."""

    posterior: Posterior = eqx.field(kw_only=True)
    weights: Float[Array, " items"] = eqx.field(kw_only=True)

    def first_memory(self, pairs: Pairs) -> Posterior:
        return self.posterior

    def remember(self, snapshot: Snapshot, candidates: Listed) -> Posterior:
        return self.posterior

    def factors(self, snapshot: Snapshot) -> Float[Array, " items"]:
        return (self.posterior.classes[:, 0] >= 0) * self.weights * super().factors(snapshot)


def _falling(steps: Scalar, step: Int[Array, ""]) -> Scalar:
    return defaults.HEAD_STEP * (1 - step / steps)


class HeadTraining:
    """Runs from one start on scaled rows z. They share a compilation, whichever rows they use."""

    def __init__(
        self,
        z: Matrix,
        classes: Codes,
        weights: Rows,
        axes: Float[np.ndarray, "features outputs"],
        hidden: Sequence[int],
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._unit = float(np.sqrt(np.mean(row_norms(z, squared=True)))) or 1.0
        self._classes, self._weights, self._rng = classes, weights / weights.max(), rng
        self._settings = settings._replace(attack_radius=settings.attack_radius / self._unit)
        self._start = Head.start(rng, axes, hidden, 0.0).network
        self._is_on_sphere = axes.shape[1] >= defaults.FEWEST_ON_SPHERE
        self._capacity = capacity_for(len(classes))
        self._points = as_dense(z) if z.shape[1] <= _MOST_JUDGED else z @ axes
        pairs = same_class(np.arange(len(classes)), classes)
        self._source = padded_source(pairs, items_of(z / self._unit, settings), self._capacity)

    def posterior(self, rows: Int[np.ndarray, " some"]) -> Posterior:
        """Of these rows' classes, from them alone. The others count as padding."""
        labels = np.full(self._capacity, -1, np.int32)
        labels[rows] = self._classes[rows]
        points = np.pad(self._points, ((0, self._capacity - len(self._points)), (0, 0)))
        return label_posterior(as_float(points), labels)

    def run(self, setting: Candidate, noise: float, posterior: Posterior) -> tuple[Network, Curves]:
        """On the rows that the posterior judged. `noise` is in the units of z."""
        weights = np.pad(self._weights, (0, self._capacity - len(self._weights)))
        kind = Cosine if self._is_on_sphere else _HeavyTailed
        start = kind(Head(self._start, noise / self._unit))
        epochs = self._settings.epochs
        steps = int(np.clip(self._capacity // defaults.ROWS_PER_STEP, *defaults.HEAD_STEPS))
        trainer = Trainer(
            epochs=epochs,
            steps=steps,
            batch_items=defaults.BATCH,
            loss=InfoNCE(defaults.TEMPERATURE),
            sampler=_Judged(posterior=posterior, weights=as_float(weights), nu=setting.nu),
            optimizer=_ADAMW,
            step_size=jax.tree_util.Partial(_falling, as_float(epochs * steps)),
            penalty=Pull(as_float(setting.penalty), start),
            adversary=adversary_of(self._settings),
        )
        *_, (model, history) = epochs_of(trainer, start, self._source, self._rng)
        return cast(Head, model.encoder).network, history

    def layers(self, scaling: Scaling, end: Network, share: float) -> FeatureMap:
        """With weights this share of the way from the start to the `end`. At 0 it gives z·P."""
        start, end = jax.tree.map(np.float64, (self._start, end))
        start.weights[-1][:] = 0
        mean = jax.tree.map(lambda a, b: a + share * (b - a), start, end)
        weights = [mean.weights[0] / self._unit, *mean.weights[1:]]
        unit_length = self._is_on_sphere and share > 0
        return FeatureMap(scaling, weights, mean.biases, mean.skip / self._unit, unit_length)
