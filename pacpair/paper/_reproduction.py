"""Everything that `pacpair reproduce` writes."""

import json
import platform
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, UInt32

from pacpair._core.style import save
from pacpair.pairs import Listed
from pacpair.paper import _curves, _trial
from pacpair.paper._curve_figure import plot_learning_curves
from pacpair.paper._run_figure import plot_run
from pacpair.training import Run

ITEMS, EPOCHS, STEPS = 50, 15, 1000  # of Figures 1 and 2
_NOISE = {"clean": 0.0, "noisy": 1.0}
_FORMATS = ("png", "pdf")


class _SingleRun(NamedTuple):
    run: Run
    pairs: Listed
    scores: Float[Array, " items"]


def reproduce(out: Path, *, trials: int, seed: int, say: Callable[[str], None]) -> None:
    """Write the three figures, `learning_curves.csv` and `settings.json` into the folder `out`."""
    stages = iter(range(1, 3))

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        say(f"[{next(stages)}/2] {name}")
        start = time.perf_counter()
        yield
        say(f"      done in {time.perf_counter() - start:.1f} s")

    algorithms = list(_curves.ALGORITHMS)
    count = len(_curves.list_trials(seed, algorithms, trials)[0])
    # XLA compiles and runs without Python's lock, so another thread can draw meanwhile.
    with (
        stage(f"Drawing Figures 1 and 2, and running the {count} trials of Figure 3"),
        ThreadPoolExecutor(1) as thread,
    ):
        runs = {name: _single_run(np.uint32(seed), noise) for name, noise in _NOISE.items()}
        drawing = thread.submit(_draw_single_runs, out, runs)
        table = _curves.learning_curves(seed, algorithms, trials)
        drawing.result()

    with stage("Drawing Figure 3"):
        table.to_csv(out / "learning_curves.csv", index=False, float_format="%.6g")
        (out / "settings.json").write_text(json.dumps(_settings(seed, trials), indent=2) + "\n")
        save(plot_learning_curves(table), out / "figure3", _FORMATS)


@jax.jit
def _single_run(seed: UInt32[ArrayLike, ""], noise: Float[ArrayLike, ""]) -> _SingleRun:
    """SGD-Q for Figure 1 or 2. One seed gives both the same items and pairs."""
    key = jax.random.key(seed)
    task_key = jax.random.split(key)[0]
    return _SingleRun(
        run=_trial.trial(key, ITEMS, noise, epochs=EPOCHS, steps=STEPS).run,
        pairs=_trial.task(task_key, ITEMS, noise)[0],
        scores=_trial.draw_sample(task_key, ITEMS, noise).scores,
    )


def _draw_single_runs(out: Path, runs: dict[str, _SingleRun]) -> None:
    """Figures 1 and 2."""
    for number, (name, (run, pairs, scores)) in enumerate(runs.items(), 1):
        canvas = plot_run(
            run,
            pairs,
            scores=scores,
            true_weights=_trial.TRUE_WEIGHTS,
            title=f"SGD-Q on {name} scores",
        )
        save(canvas, out / f"figure{number}", _FORMATS)


def _settings(seed: int, trials: int) -> dict[str, object]:
    packages = ("pacpair", "jax", "jaxlib", "optax", "equinox", "numpy", "matplotlib")
    return {
        "seed": seed,
        "true_weights": _trial.TRUE_WEIGHTS,
        "pairs": _trial.PAIRS,
        "step_size": _trial.STEP_SIZE,
        "nu": _trial.NU,
        "figures_1_and_2": {"n": ITEMS, "epochs": EPOCHS, "steps": STEPS},
        "figure_3": {
            "trials": trials,
            "n": _trial.SAMPLE_SIZES,
            "epochs": _trial.EPOCHS,
            "steps": _trial.STEPS,
            "test_items": _trial.TEST_ITEMS,
            "radius": _trial.RADIUS,
            "ascent_steps": _trial.ASCENT_STEPS,
        },
        "devices": [device.device_kind for device in jax.devices()],
        "float": jax.numpy.result_type(float).name,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }
