"""`fit`: from labelled rows or choices to a tested model."""

import math
from collections.abc import Iterable, Sequence

from pacpair._apps.selection import defaults
from pacpair._apps.tables import Dataset, PathLike, argument, read_dataset
from pacpair.workflows._arguments import (
    Names,
    OnProgress,
    Values,
    as_list,
    read_holdout,
    read_integer,
    read_name,
    read_nu,
    read_number,
    require,
)
from pacpair.workflows._job import Job
from pacpair.workflows._results import FitResult
from pacpair.workflows._source import Data, Source
from pacpair.workflows._table_arguments import read_dialect, read_roles, read_spellings

_MODELS = {"auto": "auto", "linear": (), "network": "network"}


def fit(
    data: Data,
    *,
    out: PathLike | None = None,
    bom: bool = False,
    label: str | None = None,
    group: str | None = None,
    cluster: str | None = None,
    time: str | None = None,
    id: str | None = None,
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
    model: str = "auto",
    nu: float | str = "auto",
    penalty: float | None = None,
    hidden: int | Iterable[int] = (),
    holdout: float = defaults.HOLDOUT,
    test: Data = (),
    delta: float = 0.05,
    seed: int = 0,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: Names = (),
    on_progress: OnProgress | None = None,
) -> FitResult:
    """Learn from labelled rows, or from choices between two options, as `pacpair fit` does.

    The model is trained on part of the rows, and tested and certified on the rest.

    Args:
        data: a DataFrame, a file, or a list of files with the same columns.
        out: a folder for the result's files, which is checked before training starts.
        bom: begin each CSV file with the byte order mark by which Excel knows UTF-8.
        label: the column to rank by, or the choice. By default, one with a name like label or
            choice, or else the first or last if it alone has two values.
        group: the column of a query or a choice set, within which rows are compared. By default
            qid, query_id, or one that names sets with one chosen row each. With "", there is none.
        cluster: the column that rows which are alike share, such as a patient's id. Clusters are
            held out whole, and the certificate is for new ones. By default, an id that recurs.
            With "", rows or groups are independent.
        time: a column of dates or numbers. The latest rows are then the ones held out. With "",
            no column is a time, and a dated table is not checked for drift.
        id: a column that names each row and is not a feature.
        ignore, categorical: columns to leave out, and columns whose values are categories.
        feature: columns to learn from even if they look like ids or counts.
        order: the label's values, from low to high.
        best: "lowest" or "highest", the end of the label that ranks first. By default it is the
            highest, except for finishing places.
        options: what marks the columns of two options, such as ("a", "b") for price_a and price_b.
        first_wins, second_wins, tie, skip: the label's values for each outcome, and for none.
        model: "linear", "network", or "auto" for whichever validates better, or their blend.
        nu: lower values distrust surprising pairs more; inf trusts all alike; "auto" validates.
        penalty: λ, for λ/2·‖w‖² beside the mean loss; by default it is validated.
        hidden: the widths of the hidden layers of a plain MLP, in place of `model`'s choice.
        holdout: about what share is held out, at most 0.9. A row's side follows its cluster,
            group, id or else features, so it stays there when the file is cleaned.
        test: the rows to test and certify on instead, given like `data`, all of which is then
            trained on.
        delta: the chance that the certificate fails.
        seed: fixes the split and the training.
        header: a file's line of column names, or 0 if it has none.
        separator, decimal, encoding, sheet: what else settles an ambiguous file.
        on_progress: called with "stage", "note" or "warning", and a line of text. Without it,
            warnings are issued as `UserWarning`.
    """
    spellings = read_spellings(first_wins, second_wins, tie, skip)
    roles = read_roles(
        label, group, id, ignore, categorical, feature, order, best, options, spellings
    )
    roles = roles._replace(cluster=read_name("cluster", cluster), time=read_name("time", time))
    nu, widths = read_nu(nu), [read_integer("hidden", width, 1, 1024) for width in as_list(hidden)]
    require(isinstance(model, str) and model in _MODELS, "model", "auto, linear or network", model)
    if widths and model == "linear":
        raise ValueError(
            f"{argument('hidden')} and {argument('model', model)} contradict each other"
        )
    if penalty is not None:
        require(0 <= read_number("penalty", penalty) < math.inf, "penalty", "0 or more", penalty)
    settings = {
        "nu": nu,
        "penalty": "auto" if penalty is None else penalty,
        "hidden_layer_sizes": widths or _MODELS[model],
    }
    holdout, delta = read_holdout(holdout), read_number("delta", delta)
    require(0 < delta < 1, "delta", "above 0 and below 1", delta)
    test = None if isinstance(test, list | tuple) and not test else test
    if test is not None and holdout not in (0, defaults.HOLDOUT):
        raise ValueError(f"give {argument('holdout')} or {argument('test')}, not both")
    if test is not None and time:
        raise ValueError(f"give {argument('time')} or {argument('test')}, not both")
    source = Source(data, read_dialect(header, separator, decimal, encoding, sheet), test)
    job = Job("fit", FitResult, source, seed=seed, out=out, bom=bom, on_progress=on_progress)

    def read(time: str | None) -> Dataset:
        timed = roles._replace(time=time)
        return job.read(
            lambda table: read_dataset(table, timed, holdout, job.seed, source.read_test())
        )

    dataset = read(roles.time)
    # Only now, so that bad input is refused without the wait for scikit-learn.
    from pacpair.workflows._fitting import train_and_test

    return train_and_test(job, dataset, read, settings, delta)
