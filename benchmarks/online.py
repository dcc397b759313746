"""Items a second for the buffered online learner, beside the same update in Numba."""

from collections.abc import Callable
from functools import partial

import click
import numpy as np
import pandas as pd

from benchmarks.timing import race
from experiments.pages import publish

FEATURES, SLOTS, SCALE = 32, 100, 0.3


def stream(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Balanced classes that follow the first feature, with noise."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, FEATURES), np.float32)
    return x, (x[:, 0] + rng.standard_normal(count) > 0).astype(np.float32)


def alignment(weights: np.ndarray) -> float:
    """The cosine with the true direction, to show that every contender has learned it."""
    return round(float(weights[0] / np.linalg.norm(weights)), 3)


def with_pacpair(count: int) -> Callable[[], float]:
    import jax

    from pacpair import models, online

    x, y = stream(count)
    learner = online.Learner(buffer=online.RSx(SLOTS), step_size=online.InverseSqrt(SCALE))

    def work() -> float:
        state = learner.init(jax.random.key(0), models.Linear(FEATURES), x[0])
        return alignment(np.asarray(learner.feed(state, x, y).average.weights))

    return work


def with_numba(count: int, skip: bool) -> Callable[[], float]:
    from benchmarks.online_numba import learn

    x, y = stream(count)
    return lambda: alignment(learn(np.random.default_rng(0), x, y, SLOTS, SCALE, skip))


@click.command(help=__doc__)
@click.option("--items", type=click.IntRange(2), default=500_000, show_default=True)
def main(items: int) -> None:
    peer = "Numba, drawing only the gaps between replaced slots"
    timings = race(
        {
            "pacpair": partial(with_pacpair, items),
            peer: partial(with_numba, items, True),
            "Numba, tossing a coin for each slot": partial(with_numba, items, False),
        },
        rounds=11,
    )
    rows = [
        {
            "Learner": name,
            "Items a second": f"{round(items / timing.warm, -3):,.0f}",
            "Ratio": f"{timings[peer].warm / timing.warm:.2f}",
            "Compilation, s": f"{timing.compilation:.1f}",
        }
        for name, timing in timings.items()
    ]
    publish("speed", "online", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
