"""One trajectory, one pair per step, against `SGDClassifier` on differences built for it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.scale import differences, sgd_classifier
from benchmarks.timing import Row, race, show

ITEMS, EPOCHS, STEPS, STEP_SIZE = 10_000, 10, 100_000, 0.01


def make_data(features: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ITEMS, features), np.float32)
    return x, x[:, 0] + rng.standard_normal(ITEMS)


def with_pacpair(features: int) -> Callable[[], float]:
    import jax

    from pacpair import models, pairs, train

    source, model = pairs.ranked(*make_data(features)), models.Linear(features)

    @jax.jit
    def fit(source: pairs.Pairs) -> tuple[jax.Array, jax.Array]:
        run = train(
            jax.random.key(0), model, source, step_size=STEP_SIZE, epochs=EPOCHS, steps=STEPS
        )
        return run.model.weights[0], run.status

    return lambda: round(float(fit(source)[0]), 1)


def with_scikit_learn(features: int) -> Callable[[], float]:
    rows, peer = differences(*make_data(features), EPOCHS * STEPS), sgd_classifier(STEP_SIZE)
    return lambda: round(float(peer.fit(*rows).coef_[0, 0]), 1)


def measure() -> list[Row]:
    print("Each result is the one weight that matters.")
    narrow, narrow_peer, wide, wide_peer = race(
        {
            "pacpair, 20": partial(with_pacpair, 20),
            "SGDClassifier, 20": partial(with_scikit_learn, 20),
            "pacpair, 128": partial(with_pacpair, 128),
            "SGDClassifier, 128": partial(with_scikit_learn, 128),
        }
    ).values()
    return [
        Row("10^6 single-pair steps, 20 features", narrow, "`SGDClassifier`", narrow_peer),
        Row("The same, 128 features", wide, "`SGDClassifier`", wide_peer),
    ]


if __name__ == "__main__":
    show(measure())
