"""What `fit` and `rate` both do around the training: read, show progress, and write."""

import hashlib
import json
import math
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, TypeVar

import click
import numpy as np
import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from pacpair.io._files import Dialect, read_table
from pacpair.io._output import as_csv, write_all
from pacpair.io._saved import FILE_NAME
from pacpair.io._table import Numbers, Table
from pacpair.io._words import counted, printable

Read = TypeVar("Read")

_ALWAYS = [FILE_NAME, "suspects.csv", "report.html", "summary.json"]
_OUTPUTS = {"fit": _ALWAYS, "rate": ["ratings.csv", "suspect_voters.csv", *_ALWAYS]}


class Job:
    """One run of a command. On a terminal, a line shows its stage and the time so far."""

    def __init__(self, command: str, files: Sequence[Path], out: Path, seed: int) -> None:
        for output in (out / name for name in _OUTPUTS[command]):
            if output.exists() and any(file.samefile(output) for file in files):
                raise ValueError(f"the results would replace {output}; choose another --out")
        self.files, self.out, self.seed = files, out, seed
        self.summary: dict[str, Any] = {
            "pacpair": version("pacpair"),
            "command": command,
            "seed": seed,
            "warnings": [],
        }

    def __enter__(self) -> Self:
        self._line = tqdm(bar_format="[{elapsed}] {desc}", disable=None, leave=False)
        self._is_over = threading.Event()
        self._clock = threading.Thread(target=self._tick, daemon=True)
        self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._clock.join()
        self._line.close()

    def _tick(self) -> None:
        while not self._is_over.wait(0.5):
            self._line.refresh()

    def stage(self, activity: str) -> None:
        self._line.set_description_str(activity)

    def say(self, *lines: str, err: bool = False) -> None:
        encoding = sys.stdout.encoding  # on Windows, a pipe's may lack some of the names
        text = "\n".join(map(printable, lines)).encode(encoding, "backslashreplace")
        with self._line.external_write_mode():
            click.echo(text.decode(encoding), err=err)

    def read(self, dialect: Dialect, interpret: Callable[[Table], Read]) -> Read:
        """Read the files and say what they held. Their text is let go before training starts."""
        self.stage("reading")
        table = read_table(self.files, dialect)
        files, rows = table.files, len(table)
        columns = table.columns if table.sparse is None else None
        result = interpret(table)
        shape = f" and {counted(len(columns), 'column')}" if columns else " in svmlight format"
        notes = [f"Read {counted(rows, 'row')}{shape} from {', '.join(files)}.", *table.notes]
        self.summary["read"] = {"files": files, "rows": rows, "columns": columns, "notes": notes}
        doubts = table.warnings
        del table
        pa.default_memory_pool().release_unused()
        self.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.out).close()  # fail before the long part, not after it
        self.say(*notes)
        self._warn(doubts)
        self.stage("starting JAX")
        return result

    @contextmanager
    def training(self, activity: str) -> Iterator[None]:
        """Pass an estimator's warnings on to the user, and to the report."""
        self.stage(activity)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                yield
            except RuntimeError as error:
                raise click.ClickException(printable(f"training failed: {error}")) from None
        self._warn([str(warning.message) for warning in caught])

    def _warn(self, messages: Sequence[str]) -> None:
        for message in messages:
            if message not in self.summary["warnings"]:
                self.summary["warnings"].append(message)
                self.say(f"Warning: {message}", err=True)

    def record_choice(self, estimator: Any) -> None:
        validation = pd.DataFrame(estimator.validation_).to_dict("records")
        self.summary |= {
            "nu": estimator.nu_,
            "penalty": estimator.penalty_,
            "validation": validation,
        }

    def write(self, model: str, report: str, tables: Mapping[str, pd.DataFrame | None]) -> None:
        """A table that is None removes the one that an earlier run left."""
        self.summary["model_sha256"] = hashlib.sha256(model.encode()).hexdigest()
        files = {name: None if table is None else as_csv(table) for name, table in tables.items()}
        summary = json.dumps(_strict(self.summary), indent=2, ensure_ascii=False) + "\n"
        files |= {FILE_NAME: model, "report.html": report, "summary.json": summary}
        write_all(self.out, files)


def by_suspicion(rows: pd.DataFrame, suspicion: Numbers) -> pd.DataFrame:
    order = np.argsort(-suspicion, kind="stable")
    return rows.assign(suspicion=suspicion.round(6)).iloc[order]


def _strict(value: Any) -> Any:
    """JSON has no infinity and no NaN: they become "inf" and null."""
    if isinstance(value, dict):
        return {key: _strict(part) for key, part in value.items()}
    if isinstance(value, list):
        return [*map(_strict, value)]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
