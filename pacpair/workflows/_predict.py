"""`predict`: a saved model's scores, beside what identifies each row."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from scipy.special import expit

from pacpair._apps._output import MODEL_FILE, PathLike, as_csv, write_file
from pacpair.io import SavedModel, load_model, score_table
from pacpair.workflows._arguments import Names, read_dialect
from pacpair.workflows._source import Data, Source, refuse_to_replace


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictResult:
    """What `predict` returns.

    Attributes:
        scores: a row for each of the data's, in order, under a DataFrame's own index. It has the
            `score`, and for two options or items the `chance_of_first`; for a ranker of two labels,
            the `chance_of_higher`. A metric gives `component_1`, `component_2` and so on instead.
            For items, it repeats `first` and `second`, says whether both are `known`, and whether
            a chain of votes makes them `comparable`. If none does, the chance is missing.
        notes: counts of imputed cells, new categories and unknown names, and doubts about the file.
    """

    scores: pd.DataFrame
    notes: list[str]
    _inputs: Sequence[Path] = field(repr=False)
    _bom: bool = field(default=False, repr=False)

    def write(self, out: PathLike) -> None:
        """Write the CSV that the command prints to the file `out`, atomically.

        Like `DataFrame.to_csv`, it replaces a file of that name, but never the data or the model.
        """
        refuse_to_replace(self._inputs, [Path(out)])
        write_file(Path(out), as_csv(self.scores, bom=self._bom))


def predict(
    model: SavedModel | PathLike,
    data: Data,
    *,
    bom: bool = False,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: Names = (),
) -> PredictResult:
    """Score rows with a saved model, as `pacpair predict` does. It does not import JAX.

    Args:
        model: a result's `model`, one from `load_model`, or the path of one.
        data: as in `fit`. Columns are matched by name, and no label is needed. If the training file
            had no header, it has all of that file's columns or only the features. For ratings, a
            missing covariate is 0, and an advantage that `rate` found needs a column `advantage`.
        bom, header, separator, decimal, encoding, sheet: as in `fit`.
    """
    saved = []
    if isinstance(model, str | os.PathLike):
        saved = [Path(model).absolute(), Path(model, MODEL_FILE).absolute()]
        model = load_model(model)
    elif not isinstance(model, SavedModel):
        raise TypeError(
            "`model` must be a path or a SavedModel, such as a result's `model`; "
            f"got {type(model).__name__}"
        )
    source = Source(data, read_dialect(header, separator, decimal, encoding, sheet))
    table = source.read(as_given=True)
    scores = score_table(model, table)
    if model.kind in ("preference", "ratings"):
        scores["chance_of_first"] = expit(scores["score"])
    if model.kind == "ratings":
        scores["comparable"] = scores.pop("comparable")  # after the chance
        may_be_linked = scores["comparable"].fillna(True).astype(bool)
        scores["chance_of_first"] = scores["chance_of_first"].where(may_be_linked)
    notes = [*table.log.notes(), *(f"Warning: {doubt}" for doubt in table.log.warnings())]
    return PredictResult(
        scores=source.indexed(scores), notes=notes, _inputs=source.inputs + saved, _bom=bool(bom)
    )
