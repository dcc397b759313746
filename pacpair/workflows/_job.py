"""What `fit`, `rate` and `audit` do around the training: read, report progress, and sum up."""

import hashlib
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from pacpair._apps.tables import Numbers, PathLike, Table, counted, printable
from pacpair.workflows._arguments import OnProgress, read_seed
from pacpair.workflows._results import Result
from pacpair.workflows._source import Source, refuse_to_replace

Read = TypeVar("Read")
Made = TypeVar("Made", bound=Result)

# JAX's warning that its cache is full or read-only, which has no bearing on the result.
_CACHE_TROUBLE = "Error .* persistent compilation cache"


class Job(Generic[Made]):
    """One call of a workflow, and its `summary` so far."""

    def __init__(
        self,
        command: str,
        result_type: type[Made],
        source: Source,
        *,
        seed: int,
        out: PathLike | None,
        bom: bool,
        on_progress: OnProgress | None,
    ) -> None:
        if out is not None:
            refuse_to_replace(source.inputs, result_type._outputs(out))
        self._result_type, self._source = result_type, source
        self._out, self._bom, self._on_progress = out, bool(bom), on_progress
        self.seed = read_seed(seed)
        self.summary: dict[str, Any] = {
            "pacpair": version("pacpair"),
            "command": command,
            "seed": self.seed,
            "warnings": [],
        }

    def stage(self, activity: str) -> None:
        self._tell("stage", activity)

    def read(self, interpret: Callable[[Table], Read]) -> Read:
        """Read the rows and say what they held. Their text is let go before training starts."""
        self.stage("reading")
        table = self._source.read()
        files, rows = table.files, len(table)
        columns = table.columns if table.sparse is None else None
        result = interpret(table)
        shape = f" and {counted(len(columns), 'column')}" if columns else " in svmlight format"
        notes = [f"Read {counted(rows, 'row')}{shape} from {', '.join(files)}.", *table.notes]
        self.summary["read"] = {"files": files, "rows": rows, "columns": columns, "notes": notes}
        doubts = table.warnings
        del table
        pa.default_memory_pool().release_unused()
        if self._out is not None:  # fail before the long part, not after it
            Path(self._out).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._out).close()
        for note in notes:
            self._tell("note", note)
        self.warn(doubts)
        self.stage("loading the models")
        return result

    @contextmanager
    def training(self, activity: str) -> Iterator[None]:
        """Pass an estimator's warnings on to the user, and to the report."""
        self.stage(activity)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            warnings.filterwarnings("ignore", _CACHE_TROUBLE)
            try:
                yield
            except RuntimeError as error:
                raise RuntimeError(f"training failed: {error}") from error
        self.warn([str(warning.message) for warning in caught])

    def record_choice(self, estimator: Any) -> None:
        validation = pd.DataFrame(estimator.validation_).to_dict("records")
        self.summary |= {
            "nu": estimator.nu_,
            "penalty": estimator.penalty_,
            "validation": validation,
        }

    def by_suspicion(self, rows: pd.DataFrame, suspicion: Numbers) -> pd.DataFrame:
        order = np.argsort(-suspicion, kind="stable")
        return self._source.indexed(rows.assign(suspicion=suspicion.round(6)).iloc[order])

    def finish(self, model_json: str | None = None, **fields: Any) -> Made:
        """The result with these fields, which is written out if a folder was given."""
        if model_json is not None:
            self.summary["model_sha256"] = hashlib.sha256(model_json.encode()).hexdigest()
            fields["_model_json"] = model_json
        result = self._result_type(
            summary=_as_json(self.summary),
            _inputs=[path.absolute() for path in self._source.inputs],
            _bom=self._bom,
            **fields,
        )
        renamed = [] if self._out is None else result._write(self._out)
        for message in renamed:
            self._tell("warning", message)
        if self._on_progress is None:
            for message in self.summary["warnings"] + renamed:
                warnings.warn(printable(message), stacklevel=4)  # the line that called the workflow
        return result

    def warn(self, messages: Sequence[str]) -> None:
        for message in messages:
            if message not in self.summary["warnings"]:
                self.summary["warnings"].append(message)
                self._tell("warning", message)

    def _tell(self, kind: str, text: str) -> None:
        if self._on_progress is not None:
            self._on_progress(kind, text)


def _as_json(value: Any) -> Any:
    """As it would be read back from JSON, which has no infinity and no NaN: "inf" and None."""
    if isinstance(value, dict):
        return {key: _as_json(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_json, value)]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
    return value
