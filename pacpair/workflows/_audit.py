"""`audit`: which labels to check."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pacpair._apps.tables import Export, OwnModel, PathLike, Request, Table, read_audited
from pacpair.workflows._arguments import (
    Names,
    OnProgress,
    Values,
    as_list,
    read_holdout,
    read_name,
    require,
)
from pacpair.workflows._job import Job
from pacpair.workflows._results import AuditResult
from pacpair.workflows._source import Data, Source
from pacpair.workflows._table_arguments import read_dialect, read_roles, read_spellings


def audit(
    data: Data,
    *,
    out: PathLike | None = None,
    bom: bool = False,
    label: str | None = None,
    group: str | None = None,
    cluster: str | None = None,
    id: str | None = None,
    score: Any = (),
    embeddings: Any = None,
    voter: str | None = None,
    first: str | None = None,
    second: str | None = None,
    encoder: PathLike | None = None,
    ignore: Names = (),
    categorical: Names = (),
    feature: Names = (),
    order: Iterable[str | float] = (),
    best: str | None = None,
    options: Sequence[str] | None = None,
    first_wins: Values = (),
    second_wins: Values = (),
    tie: Values = (),
    skip: Values = (),
    holdout: float | None = None,
    seed: int = 0,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: Names = (),
    on_progress: OnProgress | None = None,
) -> AuditResult:
    """Find the labels to check, as `pacpair audit` does. The data is never changed.

    It takes classes, grades, choices between two options, votes, and pairs of replies.

    Args:
        data, out, bom: as in `fit`.
        label: the column of the label or the outcome. With "", `first` always wins.
        group: the column of a query or respondent, as in `fit`; for replies, of the prompt.
        cluster: the column that rows which are alike share, as in `fit`. With four clusters or
            more, no row is judged by a model that has seen a label of its own.
        score: your own model's scores, from out of fold; nothing is then trained. It is a column's
            name or an array with a value for each row, where higher favours the higher label or
            the first side. Or it has several columns: one for each class, or for each side.
        embeddings: or an array with a vector for each row, which is judged by its neighbours.
        voter: the column of who gave each label. For votes and replies, by default one with a name
            like voter or worker.
        first, second: the columns of two items or two replies, if their names are unusual.
        encoder: for replies, a sentence encoder's name on the Hugging Face hub, or its folder.
        holdout: the share that `fit` will hold out. Those rows stay in `kept` even if flagged,
            and bear on no other row. By default it is fit's own if `fit` reads the rows, or 0.
        seed: fit's seed, which fixes the split. Nothing else depends on it.
        id, ignore, categorical, feature, order, best, options: as in `fit`.
        first_wins, second_wins, tie, skip: as in `fit`.
        header, separator, decimal, encoding, sheet, on_progress: as in `fit`.
    """
    spellings = read_spellings(first_wins, second_wins, tie, skip)
    roles = read_roles(
        label, group, id, ignore, categorical, feature, order, best, options, spellings
    )
    source = Source(data, read_dialect(header, separator, decimal, encoding, sheet))
    job = Job("audit", AuditResult, source, seed=seed, out=out, bom=bom, on_progress=on_progress)
    request = Request(
        roles._replace(cluster=read_name("cluster", cluster)),
        read_name("first", first),
        read_name("second", second),
        read_name("voter", voter),
        _read_own_model(score, embeddings, source.frame),
        None if holdout is None else read_holdout(holdout),
        job.seed,
    )

    def read(table: Table) -> Any:
        return Export(source.paths, source.dialect, table), read_audited(table, request)

    export, audited = job.read(read)
    # Only now, so that bad input is refused without the wait for the plots' libraries.
    from pacpair.workflows._auditing import audit_rows

    return audit_rows(job, source, audited, export, None if encoder is None else str(encoder))


def _read_own_model(score: Any, embeddings: Any, frame: Any) -> OwnModel:
    is_named = isinstance(score, str | list | tuple | None)
    names = as_list(score) if is_named else []
    if embeddings is not None:
        if names or not is_named:
            raise ValueError("give `score` or `embeddings`, not both")
        return OwnModel(embeddings=_read_array("embeddings", embeddings, frame))
    if is_named and all(isinstance(name, str) for name in names):
        return OwnModel(names)
    columns: Any = getattr(score, "columns", [])
    titles = [] if isinstance(columns, pd.RangeIndex) else columns
    scores = _read_array("score", score, frame)
    return OwnModel(scores=scores, titles=[*map(str, titles)], is_of_frame=frame is not None)


def _read_array(name: str, values: Any, frame: Any) -> np.ndarray:
    are_indexed = isinstance(values, pd.Series | pd.DataFrame) and isinstance(frame, pd.DataFrame)
    if are_indexed and not values.index.equals(frame.index):
        raise ValueError(
            f"`{name}` has another index than the data. Align it with .loc[data.index], or give "
            ".to_numpy() if its rows are already in the data's order"
        )
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must be a dense array of numbers: {error}") from None
    require(array.ndim in (1, 2) and array.size, name, "of one or two axes", array.shape)
    if np.isinf(array).any():
        raise ValueError(f"`{name}` is infinite in row {1 + np.argwhere(np.isinf(array))[0, 0]}")
    return array.reshape(len(array), -1)
