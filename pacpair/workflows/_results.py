"""What `fit`, `rate` and `audit` return, and the files that they write."""

import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from pacpair._apps.tables import (
    MODEL_FILE,
    PathLike,
    as_bytes,
    as_csv,
    is_export,
    printable,
    replace_results,
)
from pacpair.io import SavedModel, parse_model
from pacpair.workflows._provenance import REPORT, SUMMARY, unchanged_results, with_hashes
from pacpair.workflows._source import refuse_to_replace

if TYPE_CHECKING:
    from pacpair.theory import Certificate


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """What was found in the rows.

    Attributes:
        summary: what summary.json holds, in which infinity is "inf".
        suspects: the training or audited rows, most suspect first, under a DataFrame's own index.
        report: the page of report.html.
    """

    summary: dict[str, Any]
    suspects: pd.DataFrame
    report: str
    _inputs: Sequence[Path]
    _bom: bool = False

    _TABLES: ClassVar[Sequence[str]]  # the attributes that are written as CSV

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {printable(self.summary['result'])}>"

    def write(self, out: PathLike) -> None:
        """Write the command's files into the folder `out`: all of them, or none.

        They replace an earlier run's. Any other file in their way is renamed, with a warning.
        """
        for message in self._write(out):
            warnings.warn(message, stacklevel=2)

    def _write(self, out: PathLike) -> list[str]:
        refuse_to_replace(self._inputs, self._outputs(out))
        files = {
            f"{name}.csv": as_csv(table, bom=self._bom)
            for name in self._TABLES
            if (table := getattr(self, name)) is not None
        }
        summary = json.dumps(self.summary, indent=2, ensure_ascii=False) + "\n"
        files = {**files, **self._other_files(), REPORT: self.report, SUMMARY: summary}
        contents = with_hashes({name: as_bytes(text) for name, text in files.items()})
        return replace_results(Path(out), contents, self._earlier_results)

    def _other_files(self) -> Mapping[str, str | bytes]:
        raise NotImplementedError

    def _earlier_results(self, folder: Path) -> set[str]:
        """Of any command, less those that this one has read as its data."""
        kinds = (FitResult, RateResult, AuditResult)
        names = {path.name for kind in kinds for path in kind._outputs(folder)}
        inputs = [path for path in self._inputs if path.exists()]
        found = unchanged_results(folder, names)
        return {name for name in found if not any(map((folder / name).samefile, inputs))}

    @classmethod
    def _outputs(cls, out: PathLike) -> list[Path]:
        tables = [f"{name}.csv" for name in cls._TABLES]
        return [Path(out, name) for name in (*tables, REPORT, SUMMARY)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelResult(Result):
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitResult(ModelResult):
    """What `fit` returns.

    Attributes:
        certificate: the bound on the model's error; if None, `summary["no_certificate"]` says why.
    """

    certificate: "Certificate | None"

    _TABLES = ("suspects",)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RateResult(ModelResult):
    """What `rate` returns.

    Attributes:
        ratings: `name`, `rating`, `lower`, `upper`, `votes`, `rank`, `best_rank`, `worst_rank`,
            `group` and `provisional`, best first.
        suspect_voters: the voters, most suspect first; None if there are none.
        ratings_by_category: given `by`, each `category` and its own ratings.
        ratings_over_time: given `time`, the `rating` of each `name` at each past `time`.
        next_pairs: the 20 votes that would best settle the open ranks; None past 2,000 items.
    """

    ratings: pd.DataFrame
    suspect_voters: pd.DataFrame | None
    ratings_by_category: pd.DataFrame | None = None
    ratings_over_time: pd.DataFrame | None = None
    next_pairs: pd.DataFrame | None = None

    _TABLES = (
        "ratings",
        "suspects",
        "suspect_voters",
        "ratings_by_category",
        "ratings_over_time",
        "next_pairs",
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AuditResult(Result):
    """What `audit` returns.

    Attributes:
        conflicts: the `kind` and `set` of rows whose labels cannot all be right; None if none are.
        suspect_voters: the voters, most suspect first; None if there are none.
        kept, flagged: a DataFrame's own rows, in two parts. Those of files are only written.
            A held-out row is always kept.
    """

    conflicts: pd.DataFrame | None
    suspect_voters: pd.DataFrame | None
    kept: Any
    flagged: Any
    _exports: Mapping[str, bytes]

    _TABLES = ("suspects", "conflicts", "suspect_voters")

    def _other_files(self) -> Mapping[str, str | bytes]:
        return self._exports

    @classmethod
    def _outputs(cls, out: PathLike) -> list[Path]:
        exports = [path for path in Path(out).glob("*") if is_export(path.name)]
        return [*super()._outputs(out), *exports]
