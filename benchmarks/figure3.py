"""Figure 3's 2200 trials, evaluation included: pacpair against Numba on two threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import Row, race, show

THREADS = 2


def mean_errors(errors: np.ndarray) -> list[float]:
    """The three errors over all trials, which should be close for the two contenders."""
    return np.nanmean(errors, axis=0).astype(float).round(3).tolist()


def with_pacpair() -> Callable[[], list[float]]:
    import jax

    jax.config.update("jax_num_cpu_devices", THREADS)
    from pacpair.paper import _curves

    _, trials = _curves.list_trials(0, ["sgd-q", "sgda-q"], 50)
    return lambda: mean_errors(np.stack(_curves.run_trials(trials)[0], axis=1))


def with_numba() -> Callable[[], list[float]]:
    from benchmarks.figure3_numba import trials

    grid = np.meshgrid([5, *range(10, 101, 10)], [0, 1], [0, 1], range(50 // THREADS))
    sizes, noisy, adversarial, _ = (axis.ravel() for axis in grid)

    def share(thread: int) -> np.ndarray:
        return trials(np.random.default_rng(thread), sizes, noisy > 0, adversarial > 0)

    def run() -> list[float]:
        with ThreadPoolExecutor(THREADS) as pool:
            return mean_errors(np.concatenate(list(pool.map(share, range(THREADS)))))

    return run


def measure() -> list[Row]:
    ours, peer = race({"pacpair": with_pacpair, "Numba": with_numba}).values()
    return [
        Row("Figure 3, 2200 trials", ours, "Numba, two threads", peer),
        Row("The same, as a cold process", ours, "Numba, with compilation", peer, "cold"),
    ]


if __name__ == "__main__":
    show(measure())
