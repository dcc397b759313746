"""What `fit`, `rate` and `audit` do around their work: read, report progress, and write."""

import functools
import math
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

import pandas as pd
import pyarrow as pa

from pacpair._apps._output import MODEL_FILE, PathLike, as_csv, replace_results
from pacpair._apps.report import Header, Reading
from pacpair._apps.tables import Log, Table, counted, printable
from pacpair.io import SavedModel, parse_model
from pacpair.workflows._arguments import OnProgress
from pacpair.workflows._source import Source, refuse_to_replace

REPORT, SUMMARY = "report.html", "summary.json"
# How JAX's warning begins if its cache is full or damaged, which has no bearing on a result.
CACHE_TROUBLE = "Error .* persistent compilation cache"

Summary = TypeVar("Summary", bound=Header, covariant=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Generic[Summary]):
    """What was found in the rows.

    Attributes:
        summary: what summary.json holds, less the files' hashes. Infinity is "inf".
        suspects: the training or audited rows, most suspect first, under a DataFrame's own index.
        report: the page of report.html.
    """

    summary: Summary
    suspects: pd.DataFrame
    report: str
    _inputs: Sequence[Path]
    _bom: bool = False

    _TABLES: ClassVar[Sequence[str]]  # the attributes that are written as CSV

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {printable(self.summary['result'])}>"

    def write(self, out: PathLike) -> None:
        """Write the command's files into the folder `out`, with summary.json last.

        They replace an earlier run's. Any other file in their way is renamed, with a warning.
        """
        for message in self._write(out):
            warnings.warn(message, stacklevel=2)

    def _write(self, out: PathLike) -> list[str]:
        refuse_to_replace(self._inputs, self._outputs(out))
        tables = {
            f"{name}.csv": as_csv(table, bom=self._bom)
            for name in self._TABLES
            if (table := getattr(self, name)) is not None
        }
        files = {**tables, **self._other_files(), REPORT: self.report}
        return replace_results(Path(out), files, SUMMARY, self.summary, self._inputs)

    def _other_files(self) -> Mapping[str, str | bytes]:
        raise NotImplementedError

    @classmethod
    def _outputs(cls, out: PathLike) -> list[Path]:
        """The files that such a result may write."""
        tables = [f"{name}.csv" for name in cls._TABLES]
        return [Path(out, name) for name in (*tables, REPORT, SUMMARY)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelResult(Result[Summary]):
    """A result with a model."""

    _model_json: str

    @functools.cached_property
    def model(self) -> SavedModel:
        """The model, as `load_model` would open it from model.json."""
        return parse_model(self._model_json)

    def _other_files(self) -> Mapping[str, str | bytes]:
        return {MODEL_FILE: self._model_json}

    @classmethod
    def _outputs(cls, out: PathLike) -> list[Path]:
        return [*super()._outputs(out), Path(out, MODEL_FILE)]


Value = TypeVar("Value")
Finished = TypeVar("Finished", bound=Result[Header])


class Job:
    """One call of a workflow.

    Attributes:
        reading, log: what it has read, and what the readers said of that.
        warnings: all that it has given, of the readers and of the training.
    """

    reading: Reading

    def __init__(
        self,
        result_type: type[Result[Header]],
        source: Source,
        *,
        out: PathLike | None,
        bom: bool,
        on_progress: OnProgress | None,
    ) -> None:
        if out is not None:
            refuse_to_replace(source.inputs, result_type._outputs(out))
        self.source, self.bom = source, bool(bom)
        self.log = Log()
        self.warnings: list[str] = []
        self._out, self._on_progress = out, on_progress

    def stage(self, activity: str) -> None:
        self._tell("stage", activity)

    def warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                self._tell("warning", message)

    def read(self, interpret: Callable[[Table], Value]) -> Value:
        """Read the rows and say what they held. Their text is let go before training starts."""
        self.stage("reading")
        table = self.source.read()
        files, rows = [file.name for file in table.files], len(table)
        columns = table.columns if table.sparse is None else None
        result = interpret(table)
        shape = f" and {counted(len(columns), 'column')}" if columns else " in svmlight format"
        notes = [f"Read {counted(rows, 'row')}{shape} from {', '.join(files)}."]
        notes += table.log.notes()
        self.log.extend(table.log)
        self.reading = Reading(files=files, rows=rows, columns=columns, notes=notes)
        del table
        pa.default_memory_pool().release_unused()
        if self._out is not None:
            require_writable(self._out)
        for note in notes:
            self._tell("note", note)
        self.warn(self.log.warnings())
        self.stage("loading the models")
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
                raise RuntimeError(f"training failed: {error}") from error
        for each in caught:
            if re.match(CACHE_TROUBLE, str(each.message)):  # for whoever keeps the cache
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
            else:
                self.warn([str(each.message)])

    def header(self, command: str, seed: int | None) -> Header:
        """The start of a summary. Its `result` is left for last, when the figures are known."""
        return Header(
            pacpair=version("pacpair"),
            command=command,
            seed=seed,
            result="",
            warnings=self.warnings,
        )

    def finish(self, result: Finished) -> Finished:
        """Write the result if a folder was given, and issue the warnings if nobody heard them."""
        renamed = [] if self._out is None else result._write(self._out)
        for message in renamed:
            self._tell("warning", message)
        if self._on_progress is None:
            for message in self.warnings + renamed:
                warnings.warn(printable(message), stacklevel=3)  # the line that called the workflow
        return result

    def _tell(self, kind: str, text: str) -> None:
        if self._on_progress is not None:
            self._on_progress(kind, text)


def require_writable(folder: PathLike) -> None:
    """Fail before the long part of a run, and not after it."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def records(table: pd.DataFrame) -> list[Any]:
    """A dict for each row, as a summary holds a table."""
    return table.to_dict("records")


def as_json(summary: Value) -> Value:
    """As it would be read back from JSON, which has no infinity and no NaN: "inf" and None."""

    def convert(value: object) -> object:
        if isinstance(value, dict):
            return {key: convert(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [*map(convert, value)]
        if not isinstance(value, float):
            return value
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)

    return cast(Value, convert(summary))
