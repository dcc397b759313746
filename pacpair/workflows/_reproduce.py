"""`reproduce`: the paper's experiments and figures."""

import json
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd

from pacpair import paper
from pacpair._apps._output import PathLike, replace_results
from pacpair.workflows._arguments import OnProgress, read_integer, read_seed
from pacpair.workflows._job import require_writable

_TABLE, _SETTINGS = "learning_curves.csv", "settings.json"
_FIGURES = [f"figure{number}.{suffix}" for number in "123" for suffix in ("png", "pdf")]


@dataclass(frozen=True, eq=False, kw_only=True)
class ReproduceResult:
    """What `reproduce` returns.

    Attributes:
        learning_curves: the numbers of Figure 3, as `paper.plot_learning_curves` takes them.
        settings: the experiments' constants, the devices and the libraries' versions.
    """

    learning_curves: pd.DataFrame
    settings: dict[str, Any]
    _files: Mapping[str, bytes] = field(repr=False)

    def write(self, out: PathLike) -> None:
        """Write the figures and the table into the folder `out`, and then the settings."""
        for message in replace_results(Path(out), self._files, _SETTINGS, self.settings):
            warnings.warn(message, stacklevel=2)


def reproduce(
    *,
    out: PathLike | None = None,
    trials: int = 50,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> ReproduceResult:
    """Run the paper's experiments and draw its three figures, as `pacpair reproduce` does.

    Args:
        out: a folder for the result's files.
        trials: how many stand behind each point of Figure 3.
        seed: fixes the data and the training.
        on_progress: called with "note" and a line of text, as each stage starts and ends.
    """
    trials, seed = read_integer("trials", trials, 2, 10_000), read_seed(seed)

    def say(line: str) -> None:
        if on_progress is not None:
            on_progress("note", line)

    if out is not None:
        require_writable(out)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        paper.reproduce(folder, trials=trials, seed=seed, say=say)
        files = {name: (folder / name).read_bytes() for name in (*_FIGURES, _TABLE)}
        settings = json.loads((folder / _SETTINGS).read_bytes())
    result = ReproduceResult(
        learning_curves=pd.read_csv(BytesIO(files[_TABLE])),
        settings=settings,
        _files=files,
    )
    if out is not None:
        result.write(out)
        say(f"The results are in {out}")
    return result
