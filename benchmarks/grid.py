"""A sweep of 1024 runs on german.numer, against as many `SGDClassifier` fits on two cores.

A run is one pass over as many pairs as the data has. pacpair's time includes its compilation,
which every call of `sweep` pays.
"""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.scale import sgd_classifier
from benchmarks.timing import Row, race, show
from experiments.protocol import read_binary

GRID = {"step_size": np.geomspace(1e-4, 0.1, 16), "penalty": np.geomspace(1e-4, 0.1, 8)}
SEEDS, CORES, PAIRS = 8, 2, 300 * 700


def read(data: Path) -> tuple[np.ndarray, np.ndarray]:
    x, y = read_binary(data, "german.numer")
    return ((x - x.mean(axis=0)) / x.std(axis=0)).astype(np.float32), y


def mean_norm(weights: Any) -> float:
    return round(float(np.linalg.norm(weights, axis=-1).mean()), 2)


def with_pacpair(data: Path, seeds: int = SEEDS) -> Callable[[], float]:
    import jax

    jax.config.update("jax_num_cpu_devices", CORES)
    from pacpair import models, pairs, sampling, sweep, train

    source = pairs.positive_negative(*read(data))

    def fit(key: jax.Array, **settings: jax.Array) -> dict[str, jax.Array]:
        model, sampler = models.Linear(24), sampling.Uniform(method="pool")
        run = train(key, model, source, sampler=sampler, epochs=10, steps=PAIRS // 10, **settings)
        return {"weights": run.model.weights, "status": run.status}

    return lambda: mean_norm(sweep(fit, GRID, seeds=seeds, progress=False)["weights"])


def with_scikit_learn(data: Path) -> Callable[[], float]:
    x, y = read(data)
    signs = np.resize(np.array([1, -1], np.float32), PAIRS)  # it needs both classes
    rows = []
    for rng in map(np.random.default_rng, range(SEEDS)):
        positive, negative = (rng.choice(x[y == label], PAIRS) for label in (1, 0))
        rows.append(signs[:, None] * (positive - negative))

    def fit(case: tuple[np.ndarray, float, float]) -> np.ndarray:
        return sgd_classifier(*case[1:]).fit(case[0], signs).coef_[0]

    def run() -> float:
        from joblib import Parallel, delayed

        cases = itertools.product(rows, *GRID.values())
        return mean_norm(Parallel(CORES)(delayed(fit)(case) for case in cases))

    return run


def measure(data: Path) -> list[Row]:
    print("Each result is the mean norm of the weights.")
    contenders = {"pacpair": with_pacpair, "SGDClassifier": with_scikit_learn}
    ours, peer = race({k: partial(c, data) for k, c in contenders.items()}, rounds=1).values()
    many = race({"pacpair, 10,240 runs": partial(with_pacpair, data, 10 * SEEDS)}, rounds=1)
    return [
        Row("Sweep of 1024 runs, compilation included", ours, "`SGDClassifier`, two cores", peer),
        Row("Sweep of 10,240 runs", *many.values(), "1024 runs", ours),
    ]


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
def main(data: Path) -> None:
    show(measure(data))


if __name__ == "__main__":
    main()
