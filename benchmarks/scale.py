"""SGD-Q on 10^6 items against `SGDClassifier` on differences that were built for it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.timing import race

FEATURES, PAIRS_PER_ITEM, EPOCHS, BATCH_SIZE, STEP_SIZE = 32, 2, 20, 100, 1e-3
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

    def run() -> float:
        model = train(
            jax.random.key(0),
            models.Linear(FEATURES),
            source,
            sampler=sampling.Uniform() if nu is None else sampling.Gibbs(nu),
            step_size=STEP_SIZE * BATCH_SIZE,
            batch_size=BATCH_SIZE,
            epochs=EPOCHS,
            steps=PAIRS_PER_ITEM * items // (EPOCHS * BATCH_SIZE),
        ).model
        return degrees_off(np.asarray(model.weights))

    return run


def with_scikit_learn(items: int) -> Callable[[], float]:
    from sklearn.linear_model import SGDClassifier

    x, y = make_data(items)
    i, j = np.random.default_rng(1).integers(items, size=(2, PAIRS_PER_ITEM * items))
    differences, labels = x[i] - x[j], y[i] > y[j]
    # The rows are already in random order, so it need not spend time on shuffling them.
    peer = SGDClassifier(
        "log_loss", penalty=None, fit_intercept=False, max_iter=1, tol=None, shuffle=False,
        learning_rate="constant", eta0=STEP_SIZE,
    )  # fmt: skip
    return lambda: degrees_off(peer.fit(differences, labels).coef_[0])


def main() -> None:
    print("Each result is the angle to the true direction, in degrees.")
    large, small, uniform, peer = race(
        {
            "SGD-Q, 10^6 items": partial(with_pacpair, 10**6, 1.0),
            "SGD-Q, 10^5 items": partial(with_pacpair, 10**5, 1.0),
            "uniform SGD, 10^6 items": partial(with_pacpair, 10**6, None),
            "SGDClassifier": partial(with_scikit_learn, 10**6),
        }
    ).values()
    print(f"SGD-Q handles {peer.warm / large.warm:.2f} times SGDClassifier's pairs a second")
    print(f"SGD-Q takes {large.warm / uniform.warm:.2f} times as long as uniform SGD")
    print(
        f"Ten times the items and pairs take {large.warm / small.warm:.1f} times the time "
        f"and {large.peak_megabytes / small.peak_megabytes:.1f} times the memory"
    )


if __name__ == "__main__":
    main()
