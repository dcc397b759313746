"""A `Leaderboard`'s names: numbered on the way in, and cited in its warnings."""

import datetime
import itertools
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.exceptions import ConvergenceWarning

from pacpair._apps import ratings
from pacpair._core.checks import require, require_finite, require_shape
from pacpair.estimators._arguments import Data, Ids
from pacpair.estimators._scaling import Codes, Rows

Names = Shaped[np.ndarray, " names"]  # of any hashable objects
Covariates = Float[np.ndarray, "rows covariates"]

_DAY = 86_400  # seconds
_LISTED_NAMES, _LISTED_GROUPS, _LISTED_CYCLES = 8, 8, 3  # in one warning


class Times(NamedTuple):
    """Numbers as they were given, or dates as days since 1970."""

    values: Rows
    are_dates: bool


def index(names: Iterable[Hashable], title: str | None = None) -> pd.Index:
    return pd.Index(names, dtype=object, name=title, tupleize_cols=False)


def some(names: Names | Sequence[Hashable]) -> str:
    more = f" and {len(names) - _LISTED_NAMES} more" if len(names) > _LISTED_NAMES else ""
    return ", ".join(map(str, names[:_LISTED_NAMES])) + more or "none"


def as_frame(table: Any) -> pd.DataFrame:
    """A DataFrame, from rows, an array, or a table of pandas, polars or Arrow."""
    if not isinstance(table, pd.DataFrame | pd.Series) and hasattr(table, "to_pandas"):
        table = table.to_pandas()
    return pd.DataFrame(table, copy=False)


def column_names(table: Data) -> list[Hashable]:
    """Empty for rows and arrays."""
    return list(getattr(table, "column_names", getattr(table, "columns", [])))


def read_matchups(X: Data) -> tuple[Codes, Codes, Names, Rows | None]:
    """The codes of each row's two names, those names, and the first one's advantage if any."""
    table = as_frame(X)
    if len(table) == 0 or table.shape[1] not in (2, 3):
        raise ValueError(
            f"X must have rows of two names and, optionally, an advantage; got shape {table.shape}"
        )
    advantages = None
    if table.shape[1] == 3:
        advantages = numbers("X's third column, the advantage,", table.iloc[:, 2])
    (first, second), names = numbered("names", table.iloc[:, 0], table.iloc[:, 1])
    return first, second, names, advantages


def numbered(what: str, *columns: pd.Series) -> tuple[list[Codes], Names]:
    """Codes that follow the sorted names, so that the order of the rows changes nothing."""
    parts = [pd.factorize(column) for column in columns]
    for codes, _ in parts:
        require(codes >= 0, f"{what} must not be missing")
    found = [np.fromiter(names.tolist(), object) for _, names in parts]
    names = pd.unique(np.concatenate(found)).tolist()
    try:
        names = sorted(names)
    except TypeError:
        names = sorted(names, key=repr)
    names = np.fromiter(names, object)
    places = (index(names).get_indexer(index(part)).astype(np.int32) for part in found)
    return [place[codes] for place, (codes, _) in zip(places, parts, strict=True)], names


def read_ids(name: str, values: Ids, count: int) -> tuple[Codes, Names]:
    """One id for each vote, as codes and their names."""
    column = _as_series(name, values, count)
    (codes,), names = numbered(f"{name}s", column)
    return codes, names


def read_places(column: pd.Series) -> Rows:
    """Finite numbers, or `inf` for an unranked item."""
    is_unranked = (column == np.inf).to_numpy(bool, na_value=False)
    return np.where(is_unranked, np.inf, numbers("places", column.mask(is_unranked, 0)))


def read_times(time: Ids, count: int) -> Times:
    column = _as_series("time", time, count).infer_objects()
    require(column.notna(), "time must not be missing")
    if pd.api.types.is_numeric_dtype(column):
        return Times(numbers("time", column), are_dates=False)
    try:
        is_dated = all(isinstance(t, str | datetime.date) for t in column.unique())
        dates = pd.to_datetime(column, format="ISO8601", utc=True) if is_dated else None
    except (TypeError, ValueError):
        dates = None
    if dates is None or dates.isna().any():
        raise ValueError(
            "time must be numbers, dates, or text such as 2024-08-31; "
            f"convert other forms with pandas.to_datetime. It starts with {column.iloc[0]!r}"
        )
    seconds = dates.dt.tz_localize(None).to_numpy("datetime64[s]").astype(float)
    return Times(seconds / _DAY, are_dates=True)


def as_dates(days: Rows) -> pd.Index:
    return pd.Index(np.rint(days * _DAY).astype(np.int64).astype("datetime64[s]"))


def read_covariates(
    covariates: Data | None, count: int, expected: Sequence[Hashable] | None = None
) -> tuple[Covariates, list[Hashable]]:
    """The values and their names. Named columns are put in the `expected` order."""
    if covariates is None:
        return np.zeros((count, len(expected or []))), list(expected or [])
    table = as_frame(covariates)
    if len(table) != count or not table.columns.is_unique:
        raise ValueError(
            f"covariates must have one row per vote, {count}, and distinct columns; "
            f"got shape {table.shape}"
        )
    if expected is not None:
        if isinstance(table.columns, pd.RangeIndex) and table.shape[1] == len(expected):
            table = table.set_axis(index(expected), axis=1)
        if set(table.columns) != set(expected):
            raise ValueError(
                f"the covariates of fit were {some(expected)}; got {some(list(table.columns))}"
            )
        table = table.loc[:, list(expected)]
    return numbers("covariates", table), list(table.columns)


def numbers(name: str, table: pd.Series | pd.DataFrame) -> Float[np.ndarray, "rows ..."]:
    try:
        values = table.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}") from error
    require_finite(name, values)
    return values


def _as_series(name: str, values: Any, count: int) -> pd.Series:
    if not isinstance(values, pd.Series) and hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, str) or not np.iterable(values):
        raise ValueError(f"{name} must hold one value per vote; got {values!r}")
    if not hasattr(values, "shape"):
        values = np.fromiter(values, object)  # or NumPy would split tuples
    require_shape(name, values, count, "vote")
    return values if isinstance(values, pd.Series) else pd.Series(values)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=5)  # the line that called `fit`


def warn_of_fit(fit: ratings.RatingsFit, names: Names, effects: Sequence[Hashable]) -> None:
    """Name whatever the votes do not settle."""
    votes, groups, sizes = fit.graph.votes, fit.graph.groups, fit.graph.group_sizes
    if len(sizes) > 1:
        smallest = np.argsort(sizes, kind="stable")[:_LISTED_GROUPS]
        warn(
            f"the items form {len(sizes)} disconnected groups that never met, so ratings from "
            "different groups cannot be compared: "
            + "; ".join(some(names[groups == group]) for group in smallest)
        )
    won, lost = votes.targets > 0, votes.targets < 1
    winners = np.append(votes.first[won], votes.second[lost])
    losers = np.append(votes.second[won], votes.first[lost])
    wins = sparse.csr_array((np.ones(len(winners), bool), (winners, losers)), (votes.size,) * 2)
    if connected_components(wins, connection="strong")[0] > len(sizes):
        has_won, has_lost = (np.bincount(k, minlength=votes.size) > 0 for k in (winners, losers))
        warn(
            "some items only ever won, or only lost, against the rest, so the votes do not say "
            f"how far off they are. Unbeaten: {some(names[has_won & ~has_lost])}. "
            f"Winless: {some(names[has_lost & ~has_won])}"
        )
    if confounded := list(itertools.compress(effects, fit.is_confounded)):
        warn(
            f"the effect of {some(confounded)} cannot be told from the ratings or the other "
            "effects, as when one item is always first. It is left at 0, so the ratings include it"
        )
    if not (fit.converged and fit.graph.is_solved):
        warn("the ratings were still moving; raise the penalty or nu", ConvergenceWarning)


def warn_of_cycles(cycles: Sequence[Codes], names: Names) -> None:
    found = [
        f"{names[cycle[0]]} does not clearly beat {names[cycle[1]]} head to head"
        if len(cycle) == 2
        else f"a cycle, {' beats '.join(map(str, names[[*cycle, cycle[0]]]))}"
        for cycle in cycles[:_LISTED_CYCLES]
    ]
    more = [f"and {len(cycles) - len(found)} more"] if len(cycles) > len(found) else []
    if found:
        warn(f"no ratings fit these results, so no order holds: {'; '.join(found + more)}")


def warn_of_clusters(clusters: Codes, counts: Rows) -> None:
    if np.ptp(clusters[counts > 0]) == 0:
        warn("there is only one cluster, so the intervals cannot show how another would differ")


def warn_of_voters(found: ratings.Electorate, voters: Names, *, repair: bool) -> None:
    care, is_reversing = found.care, found.is_reversing
    if len(judges := voters[found.judging < 1]):
        who = "each counts" if len(judges) > 1 else "counts"
        warn(f"{some(judges)} cast most of the votes, and {who} as one voter")
    kinds = {
        "vote against the ratings": is_reversing,
        "agree with them no better than a coin": ~is_reversing,
    }
    order = np.argsort(care, kind="stable")
    suspects = {why: voters[order[(is_so & (care < 1))[order]]] for why, is_so in kinds.items()}
    result = "lose weight" if repair else "are suspect, but count in full without `repair`"
    if np.any(care < 1):
        warn(
            f"the votes of {np.sum(care < 1):,} of {len(voters):,} voters {result}. "
            + "".join(f"These {why}: {some(who)}. " for why, who in suspects.items() if len(who))
            + "An honest minority looks the same"
        )


def warn_of_blocs(blocs: list[ratings.Bloc], names: Names, voters: Names) -> None:
    for bloc in blocs:
        action = "promote" if bloc.direction > 0 else "bury"
        warn(
            f"a bloc may {action} {names[bloc.item]}, shifting its rating by {bloc.shift:+.2f} in "
            f"log-odds; the voters are {some(voters[bloc.voters])}. Strong honest tastes look the "
            "same. Those votes were discounted"
        )
