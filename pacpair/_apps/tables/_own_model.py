"""The scores, class probabilities or embeddings of a user's own model."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import bdtrc, softmax

from pacpair._apps.tables._amounts import read_quantities
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._table import Indices, Mask, Table
from pacpair._apps.tables._words import counted, listing, normalise, quoted

Values = Float[np.ndarray, "rows columns"]

_FALSE_ALARMS = 1e-3  # the chance that a useless model seems to have its columns out of order


class OwnModel(NamedTuple):
    """Each array has a row for every row of the table, and NaN where it knows nothing.

    Attributes:
        columns: those of the table that hold the scores, if any do.
        titles: the names of the scores' columns, if they have names.
        is_of_frame: whether the rows are a DataFrame's, in which "10" is text and 10 a number.
    """

    columns: Sequence[str] = ()
    scores: Values | None = None
    titles: Sequence[str] = ()
    embeddings: Values | None = None
    is_of_frame: bool = False

    @property
    def is_given(self) -> bool:
        return self.scores is not None or self.embeddings is not None

    @property
    def has_a_score_per_class(self) -> bool:
        return self.scores is not None and self.scores.shape[1] > 1

    def read(self, table: Table) -> "OwnModel":
        if self.columns:
            columns = [*map(table.column, self.columns)]
            scores = np.column_stack([read_quantities(table, name) for name in columns])
            return OwnModel(columns, scores, columns)
        for name, values in (("score", self.scores), ("embeddings", self.embeddings)):
            if values is not None and len(values) != len(table):
                rows = counted(len(values), "row")
                raise ValueError(f"{argument(name)} has {rows}, but the data has {len(table):,}")
        return self

    def is_known(self, count: int) -> Mask:
        values = self.embeddings if self.scores is None else self.scores
        return np.ones(count, bool) if values is None else np.isnan(values).sum(axis=1) == 0

    def take(self, rows: Indices) -> "OwnModel":
        scores, embeddings = (v if v is None else v[rows] for v in (self.scores, self.embeddings))
        return self._replace(scores=scores, embeddings=embeddings)

    def by_class(self, classes: Sequence[str], *, sort_as_text: bool) -> "OwnModel":
        """With probabilities in the order of `classes`, and then those of classes with no rows.

        Columns are matched by name, such as cat or p_cat. Without names, they are in the sorted
        order of the labels, which is scikit-learn's: 2 before 10, unless `sort_as_text`.
        """
        scores: Any = self.scores
        if self.titles:
            found = [_column_of(name, self.titles) for name in classes]
            lacking = [
                n for n, k in zip(classes, found, strict=True) if k < 0 or found.count(k) > 1
            ]
            if lacking:
                raise ValueError(
                    f"{argument('score')} has no column of its own for {listing(lacking)}; name "
                    f"each for its class, as in 'p_{lacking[0]}'. They are {listing(self.titles)}"
                )
        elif scores.shape[1] != len(classes):
            raise ValueError(
                f"{argument('score')} has {scores.shape[1]:,} columns for {len(classes):,} "
                "classes; give a DataFrame whose columns are named for the classes"
            )
        else:
            are_numbers = all(re.fullmatch(r"[-+]?[\d.]+", name) for name in classes)
            found = np.argsort(np.argsort(classes))
            if are_numbers and not sort_as_text:
                found = np.arange(len(classes))
        if np.nanmin(scores) < 0 or np.nanmax(scores) > 1:  # logits, or logarithms
            scores = softmax(scores, axis=1)
        order = [*found, *np.setdiff1d(range(scores.shape[1]), found)]
        titles = [self.titles[k] for k in order] if self.titles else ()
        return self._replace(scores=scores[:, order], titles=titles)


def require_matching_columns(probabilities: Any, labels: Indices, names: Sequence[str]) -> None:
    """Refuse probabilities in which one class's column is plainly another's.

    Most rows of the first class then go to the second, and the second's own rows go elsewhere. A
    class that the model merely cannot find leaves the others their rows.
    """
    count, predicted = len(names), probabilities.argmax(axis=1)
    sizes = np.bincount(labels, minlength=count)
    own = np.bincount(labels[predicted == labels], minlength=count)
    (classes, rivals), moved = np.unique([labels, predicted], axis=1, return_counts=True)
    is_clear = bdtrc(moved - 1, moved + own[classes], 0.5) < _FALSE_ALARMS / count
    is_clear &= (2 * moved > sizes[classes]) & (4 * own[rivals] < sizes[rivals])
    if is_clear.any():
        k = np.flatnonzero(is_clear)[0]
        name, rival = quoted(names[int(classes[k])]), quoted(names[int(rivals[k])])
        raise ValueError(
            f"the columns of {argument('score')} do not match the classes: {moved[k]:,} of the "
            f"{sizes[classes[k]]:,} rows of {name} score highest in the column taken for {rival}, "
            f"and few rows of {rival} do. Name each column for its class; without names, they are "
            "read in the sorted order of the labels"
        )


def _column_of(name: str, titles: Sequence[str]) -> int:
    """The shortest title that is the name, or ends or begins with it; -1 if there is none."""
    key = re.escape(normalise(name))
    pattern = rf"{key}|.*[_.:(]{key}\)?|[a-z]+{key}(?<=\d)|{key}_(?:p|prob\w*|score|logit)"
    matches = [title for title in titles if re.fullmatch(pattern, normalise(title))]
    return titles.index(min(matches, key=len)) if matches else -1
