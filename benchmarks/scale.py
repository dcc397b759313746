"""SGD-Q on 10^6 items against `SGDClassifier` on differences that were built for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.timing import Row, race, show

FEATURES, PAIRS_PER_ITEM, EPOCHS, BATCH_SIZE, STEP_SIZE = 32, 2, 5, 1000, 1e-3
DIRECTION = np.linspace(-1, 1, FEATURES, dtype=np.float32) / 2


def make_data(items: int) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian items with noisy real labels, so that every pair is comparable."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((items, FEATURES), np.float32)
    return x, x @ DIRECTION + rng.standard_normal(items)


def degrees_off(weights: np.ndarray) -> float:
    cosine = weights @ DIRECTION / np.linalg.norm(weights) / np.linalg.norm(DIRECTION)
    return round(float(np.degrees(np.arccos(cosine))), 1)


def with_pacpair(items: int, nu: float | None) -> Callable[[], float]:
    import jax

    from pacpair import models, pairs, sampling, train

    source = pairs.ranked(*make_data(items))

    @jax.jit
    def fit(source: pairs.Pairs) -> tuple[jax.Array, jax.Array]:
        run = train(
            jax.random.key(0),
            models.Linear(FEATURES),
            source,
            sampler=sampling.Uniform() if nu is None else sampling.Gibbs(nu),
            step_size=STEP_SIZE * BATCH_SIZE,
            batch_size=BATCH_SIZE,
            epochs=EPOCHS,
            steps=PAIRS_PER_ITEM * items // (EPOCHS * BATCH_SIZE),
        )
        return run.model.weights, run.status

    return lambda: degrees_off(np.asarray(fit(source)[0]))


def sgd_classifier(step_size: float, penalty: float = 0.0) -> Any:
    """One pass of plain SGD. The rows are in random order already, so it need not shuffle them."""
    from sklearn.linear_model import SGDClassifier

    return SGDClassifier(
        "log_loss",
        penalty="l2" if penalty else None,
        alpha=penalty,
        learning_rate="constant",
        eta0=step_size,
        fit_intercept=False,
        max_iter=1,
        tol=None,
        shuffle=False,
    )


def differences(x: np.ndarray, y: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    i, j = np.random.default_rng(1).integers(len(x), size=(2, count))
    return x[i] - x[j], y[i] > y[j]


def with_scikit_learn(items: int) -> Callable[[], float]:
    rows, peer = differences(*make_data(items), PAIRS_PER_ITEM * items), sgd_classifier(STEP_SIZE)
    return lambda: degrees_off(peer.fit(*rows).coef_[0])


def measure() -> list[Row]:
    print("Each result is the angle to the true direction, in degrees.")
    large, small, uniform, peer = race(
        {
            "SGD-Q, 10^6 items": partial(with_pacpair, 10**6, 1.0),
            "SGD-Q, 10^5 items": partial(with_pacpair, 10**5, 1.0),
            "uniform SGD, 10^6 items": partial(with_pacpair, 10**6, None),
            "SGDClassifier": partial(with_scikit_learn, 10**6),
        },
        rounds=21,  # the small case takes a few hundredths of a second, and varies
    ).values()
    return [
        Row("SGD-Q, 2·10^6 pairs from 10^6 × 32", large, "`SGDClassifier`", peer),
        Row("The same", large, "uniform sampling", uniform),
        Row("The same", large, "a tenth of the items and pairs", small),
    ]


if __name__ == "__main__":
    show(measure())
