"""Everything that `pacpair reproduce` writes."""

import json
import platform
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pacpair._core.style import save
from pacpair.paper import _curves, _task
from pacpair.paper._curve_figure import plot_learning_curves
from pacpair.paper._run_figure import plot_run
from pacpair.training import Run

ITEMS, EPOCHS, STEPS = 50, 15, 1000  # of Figures 1 and 2
_NOISE = {"clean": 0.0, "noisy": 1.0}
_FORMATS = ("png", "pdf")


@jax.jit
def single_run(seed: Any, noise: Any) -> tuple[_task.Task, Run]:
    """SGD-Q for Figure 1 or 2. One seed gives both the same items and pairs."""
    data_key, run_key = jax.random.split(jax.random.key(seed))
    data = _task.make_task(data_key, ITEMS, noise)
    return data, _task.fit(
        run_key, data.pairs, nu=_task.NU, attack=None, epochs=EPOCHS, steps=STEPS
    )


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
    count = len(_curves.plan(seed, algorithms, trials)[0])
    # XLA compiles and runs without Python's lock, so another thread can draw meanwhile.
    with (
        stage(f"Drawing Figures 1 and 2, and running the {count} trials of Figure 3"),
        ThreadPoolExecutor(1) as thread,
    ):
        runs = {name: single_run(np.uint32(seed), noise) for name, noise in _NOISE.items()}
        drawing = thread.submit(_draw_single_runs, out, runs)
        table = _curves.learning_curves(seed, algorithms, trials)
        drawing.result()

    with stage("Drawing Figure 3"):
        table.to_csv(out / "learning_curves.csv", index=False, float_format="%.6g")
        (out / "settings.json").write_text(json.dumps(_settings(seed, trials), indent=2) + "\n")
        save(plot_learning_curves(table), out / "figure3", _FORMATS)


def _draw_single_runs(out: Path, runs: dict[str, tuple[_task.Task, Run]]) -> None:
    """Figures 1 and 2."""
    for number, (name, (data, run)) in enumerate(runs.items(), 1):
        canvas = plot_run(
            run,
            data.pairs,
            scores=data.scores,
            true_weights=_task.TRUE_WEIGHTS,
            title=f"SGD-Q on {name} scores",
        )
        save(canvas, out / f"figure{number}", _FORMATS)


def _settings(seed: int, trials: int) -> dict[str, Any]:
    packages = ("pacpair", "jax", "jaxlib", "optax", "equinox", "numpy", "matplotlib")
    return {
        "seed": seed,
        "true_weights": _task.TRUE_WEIGHTS,
        "pairs": _task.PAIRS,
        "step_size": _task.STEP_SIZE,
        "nu": _task.NU,
        "figures_1_and_2": {"n": ITEMS, "epochs": EPOCHS, "steps": STEPS},
        "figure_3": {
            "trials": trials,
            "n": _task.SAMPLE_SIZES,
            "epochs": _task.EPOCHS,
            "steps": _task.STEPS,
            "test_items": _task.TEST_ITEMS,
            "radius": _task.RADIUS,
            "ascent_steps": _task.ASCENT_STEPS,
        },
        "devices": [device.device_kind for device in jax.devices()],
        "float": jax.numpy.result_type(float).name,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }
