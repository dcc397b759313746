"""Items a second for the buffered online learner, beside the same update in Numba."""

import os
from collections.abc import Callable
from functools import partial

import click
import numpy as np

from benchmarks.timing import race

FEATURES, SLOTS, SCALE = 32, 100, 0.3
ONE_KERNEL = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"


def stream(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Balanced classes that follow the first feature, with noise."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, FEATURES), np.float32)
    return x, (x[:, 0] + rng.standard_normal(count) > 0).astype(np.float32)


def alignment(weights: np.ndarray) -> float:
    """The cosine with the true direction, to show that every contender has learned it."""
    return round(float(weights[0] / np.linalg.norm(weights)), 3)


def with_pacpair(count: int, flags: str) -> Callable[[], float]:
    os.environ["XLA_FLAGS"] = flags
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
    peer = "Numba, skipping slots"
    timings = race(
        {
            "pacpair": partial(with_pacpair, items, ""),
            "pacpair, one kernel": partial(with_pacpair, items, ONE_KERNEL),
            "Numba, a coin per slot": partial(with_numba, items, False),
            peer: partial(with_numba, items, True),
        }
    )
    for name, timing in timings.items():
        ratio = timings[peer].warm / timing.warm
        click.echo(f"{name}: {items / timing.warm:,.0f} items a second, {ratio:.2f} of the last")


if __name__ == "__main__":
    main()
