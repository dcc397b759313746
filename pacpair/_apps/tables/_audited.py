"""What an audit reads from a table: labels of any kind, and the evidence on them."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import bdtrc, softmax

from pacpair._apps import audit, defaults
from pacpair._apps.tables._amounts import find_unit, read_quantities
from pacpair._apps.tables._dataset import (
    LabelledRows,
    Shown,
    describe_rows,
    encode,
    read_labels,
    split,
)
from pacpair._apps.tables._features import is_free_text
from pacpair._apps.tables._labels import Labels, chances_of_scores, known_order
from pacpair._apps.tables._layouts import VoteColumns, find_layout, match_layout
from pacpair._apps.tables._patterns import are_classes_renamed
from pacpair._apps.tables._replies import Ballots, Sides, find_sides, read_preferences, read_texts
from pacpair._apps.tables._roles import Assignment, Roles, assign, has_pairs
from pacpair._apps.tables._split import (
    Keys,
    disambiguate_duplicates,
    held_out,
    text_keys,
    value_keys,
)
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table, Texts
from pacpair._apps.tables._units import Units, given_units, split_keys
from pacpair._apps.tables._votes import read_pairs
from pacpair._apps.tables._words import (
    NO_VALUE,
    argument,
    counted,
    listing,
    normalise,
    quoted,
    workflow,
)
from pacpair.estimators import Matrix

Kind = Literal["classes", "grades", "choices", "votes", "replies"]
Values = Float[np.ndarray, "rows columns"]

_FEW_GRADES = 12  # which lose little by being read as classes
_FALSE_ALARMS = 1e-3  # the chance that a useless model seems to have its columns out of order
_NOTHING_SHOWN = Shown({}, None, 0)


class OwnModel(NamedTuple):
    """The scores, class probabilities or embeddings of a user's own model.

    Each array has a row for every row of the table, and NaN where it knows nothing.

    Attributes:
        columns: those of the table that hold the scores, if any do.
        titles: the names of the scores' columns, if they have names.
        texts: those that their encoder is yet to embed; "" where a row has none.
        is_of_frame: whether the rows are a DataFrame's, in which "10" is text and 10 a number.
    """

    columns: Sequence[str] = ()
    scores: Values | None = None
    titles: Sequence[str] = ()
    embeddings: Values | None = None
    texts: Texts | None = None
    is_of_frame: bool = False

    @property
    def is_given(self) -> bool:
        return any(values is not None for values in (self.scores, self.embeddings, self.texts))

    @property
    def has_a_score_per_class(self) -> bool:
        return self.scores is not None and self.scores.shape[1] > 1

    def read(self, table: Table) -> "OwnModel":
        """With the scores of its `columns`, if it names any."""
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
        if self.texts is not None:
            return self.texts != ""
        values = self.embeddings if self.scores is None else self.scores
        return np.ones(count, bool) if values is None else np.isnan(values).sum(axis=1) == 0

    def take(self, rows: Indices) -> "OwnModel":
        arrays = {name: getattr(self, name) for name in ("scores", "embeddings", "texts")}
        return self._replace(**{name: v[rows] for name, v in arrays.items() if v is not None})

    def by_class(
        self, classes: Sequence[str], labels: Indices, *, sort_as_text: bool
    ) -> "OwnModel":
        """With probabilities in the order of `classes`, and then those of classes with no rows.

        Columns are matched by name, such as cat or p_cat. Without names, they are in the sorted
        order of the labels, which is scikit-learn's: 2 before 10, unless `sort_as_text`.
        """
        scores = np.asarray(self.scores)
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
        titles = [self.titles[int(k)] for k in order] if self.titles else []
        _require_matching_columns(scores[:, order], labels, [*classes, *titles[len(classes) :]])
        return self._replace(scores=scores[:, order], titles=titles)


class Request(NamedTuple):
    """What the user said. `holdout` is None for fit's own share, if fit can read the rows."""

    roles: Roles
    first: str | None
    second: str | None
    voter: str | None
    own: OwnModel
    has_encoder: bool
    holdout: float | None
    seed: int


class Audited(NamedTuple):
    """The labelled rows.

    Attributes:
        y: the number of a class, a grade, or the chance that the first side wins.
        names: the label that the file writes for each value of `y`; for sides, for 0, 0.5 and 1.
        rows: each row's place, id, group and label, under its number among all rows of the files.
        x: features, a frame of the two items, or `Replies`; None if the user's model needs none.
        own: the user's scores or embeddings, for these rows.
        keys: equal for rows that should have one label; None if differences are natural.
        units: each row's independent unit, which a fold keeps whole; None if that is the row.
        has_positions: whether the order of the two sides was fixed before the label.
        is_pinned: the training rows whose removal would change which rows `fit` holds out.
    """

    kind: Kind
    y: Numbers
    names: dict[float, str]
    rows: pd.DataFrame
    is_held: Mask
    x: Any
    own: OwnModel
    roles: Roles
    shown: Shown
    groups: Indices | None = None
    keys: Keys | None = None
    ballots: Ballots | None = None
    has_positions: bool = False
    units: Indices | None = None
    is_pinned: Mask | None = None


def read_audited(table: Table, request: Request) -> Audited:
    """Read the table as pairs of replies, or else as votes, or else as labelled features."""
    roles, first, second = request.roles, request.first, request.second
    if bool(first) != bool(second):
        raise ValueError(f"give both {argument('first')} and {argument('second')}")
    request = request._replace(own=request.own.read(table))
    if sides := find_sides(table, first, second, roles.label):
        return _of_replies(table, request, sides)
    if first or _are_votes(table, request):
        return _of_votes(table, request)
    return _of_features(table, request)


def _keep(table: Table, y: Numbers, own: OwnModel) -> tuple[Table, Indices]:
    """The rows that have a label and a score, and their numbers."""
    is_labelled, is_scored = ~np.isnan(y), own.is_known(len(y))
    needed = "score" if own.texts is None else "text"
    table.log.note_skipped(~is_labelled, "with no label")
    table.log.note_skipped(is_labelled & ~is_scored, f"with no {needed}")
    if not (is_kept := is_labelled & is_scored).any():
        raise table.error(f"no row has both a label and a {needed}")
    return table.keep(is_kept), np.flatnonzero(is_kept)


def _ballots(voters: Texts, y: Numbers) -> Ballots:
    """One for each row that names its voter."""
    rows = np.flatnonzero(voters != "")
    return Ballots(rows, voters[rows], y[rows])


# Labelled features


def _of_features(table: Table, request: Request) -> Audited:
    own = request.own
    ignored = [*request.roles.ignore, *filter(None, [request.voter]), *own.columns]
    assignment = assign(table, request.roles._replace(ignore=ignored))
    roles, label = assignment.roles, str(assignment.roles.label)
    if label in own.columns:
        raise table.error(f"{quoted(label)} cannot be both the label and a score")
    prose = _text_columns(table, assignment) if request.has_encoder else []
    if prose:
        cells = zip(*(table.text(name) for name in prose), strict=True)
        own = OwnModel(texts=np.array(["\n".join(filter(None, each)) for each in cells], object))
    is_unordered = _is_unordered(table, roles, own)
    if is_unordered and own.scores is not None and not own.has_a_score_per_class:
        raise table.error(f"for classes with no order, give {argument('score')} once for each")
    y, meaning = _read_classes(table, roles) if is_unordered else read_labels(table, roles)
    table, kept = _keep(table, y, own)
    y, own = y[kept], own.take(kept)
    labelled = describe_rows(table, assignment, y, own.columns)
    assignment, _, rows, groups, units = labelled
    roles = assignment.roles

    has_features = bool(assignment.columns) or table.sparse is not None
    can_fit = bool({*assignment.columns} - {*prose}) or table.sparse is not None
    can_fit &= not is_unordered or table.is_numeric(label) or y.max() < 2
    is_held, is_pinned = _split(table, labelled, request, defaults.HOLDOUT if can_fit else 0)
    training = np.flatnonzero(~is_held)
    if prose:
        x, shown = None, prose
    elif own.is_given:
        x, shown = None, [name for name in assignment.columns if not is_free_text(table, name)]
    else:
        encoder, x = encode(table, labelled, training)
        shown = encoder.sources

    kind: Kind = "choices" if roles.options else "classes"
    if not (roles.options or is_unordered):
        points = x if own.embeddings is None else own.embeddings
        kind = "grades" if own.scores is not None else _kind_of(table, labelled, points, training)
    if kind == "classes":
        classes, y = np.unique(y, return_inverse=True)
        _require_repeats(table, label, len(classes))
        if len(classes) > 2:
            meaning = _describe_classes(table, label, len(classes))
    names = _names_of_values(y, rows["label"].to_numpy(), roles)
    table.log.note(meaning)
    if own.has_a_score_per_class and not roles.options:
        sort_as_text = own.is_of_frame and table.cells[label].is_text
        own = own.by_class([*names.values()], y, sort_as_text=sort_as_text)
        for k in range(len(names), len(own.titles)):  # the classes that have no rows
            names[k] = own.titles[k]

    voter = request.voter or (roles.group if roles.options else None)
    # A class that is held out whole could not be told from a wrong label.
    are_classes = (
        kind == "classes" and units.codes is not None and are_classes_renamed(units.codes, y)
    )
    return Audited(
        kind=kind,
        y=y,
        names=names,
        rows=rows.set_axis(kept),
        is_held=is_held,
        x=x,
        own=own,
        roles=roles,
        shown=Shown.of(table, shown),
        groups=groups,
        keys=_feature_keys(table, assignment) if has_features else None,
        ballots=_ballots(table.text(table.column(voter)), y) if voter else None,
        has_positions=bool(roles.options and roles.label),
        units=None if are_classes else units.codes,
        is_pinned=is_pinned,
    )


def _text_columns(table: Table, assignment: Assignment) -> list[str]:
    """Those that an encoder reads: the text that was asked for as a feature, or all free text."""
    if assignment.roles.options:
        raise table.error(f"{argument('encoder')} is for labelled texts or for two replies")
    asked = assignment.roles.features
    found = [name for name in asked if table.cells[name].is_text and not table.is_numeric(name)]
    found = found or [name for name in assignment.columns if is_free_text(table, name)]
    if not found:
        raise table.error(
            f"{argument('encoder')} needs a column of texts, but none has many different ones; "
            f"name it with {argument('feature')}"
        )
    table.log.note(f"The encoder reads {listing(found)}; see {argument('feature')}.")
    if unused := [name for name in assignment.columns if name not in found]:
        table.log.note(f"No label is judged by {listing(unused)}.")
    return found


def _split(
    table: Table, labelled: LabelledRows, request: Request, usual_share: float
) -> tuple[Mask, Mask]:
    """The rows that `fit` would hold out, and those that must stay for that to hold."""
    share = usual_share if request.holdout is None else request.holdout
    is_held, is_pinned = split(table, labelled, share, request.seed)
    if len(np.unique(labelled.y[~is_held])) < 2 and not labelled.assignment.roles.options:
        advice = f" that are not held out; see {argument('holdout', 0)}" if is_held.any() else ""
        raise table.error(f"an audit needs two different labels among the rows{advice}")
    return is_held, is_pinned


def _names_of_values(y: Numbers, labels: Texts, roles: Roles) -> dict[float, str]:
    if roles.options:
        return {1.0: roles.options[0], 0.5: "tie", 0.0: roles.options[1]}
    values, examples = np.unique(y, return_index=True)
    return dict(zip(values.tolist(), labels[examples], strict=True))


def _feature_keys(table: Table, assignment: Assignment) -> Keys:
    keys, group = value_keys(table, assignment.columns), assignment.roles.group
    return keys ^ text_keys(table.text(group)) if group else keys


def _is_unordered(table: Table, roles: Roles, own: OwnModel) -> bool:
    """Whether the label's values are known to be mere names. Numbers may yet prove to be."""
    label = str(roles.label)
    if roles.options:
        return False
    if own.has_a_score_per_class or label in roles.categorical:
        return True
    if roles.order or roles.best:
        return False
    is_number = table.is_numeric(label) or find_unit(table, label)
    if is_number or table.cells[label].levels:
        return False
    words = {*table.normalised(label)[~table.has(label, roles.spellings.skip)]} - {*NO_VALUE}
    if own.scores is not None and len(words) > 2:
        raise table.error(
            f"one score cannot judge {len(words):,} classes; give {argument('score')} for each "
            f"class, or {argument('order')} if the labels are grades"
        )
    return own.scores is None and not known_order(words)


def _read_classes(table: Table, roles: Roles) -> Labels:
    """The number of each row's class, in the sorted order of the labels."""
    label = str(roles.label)
    is_blank = table.has(label, [*NO_VALUE, *roles.spellings.skip])
    values = table.parse(label)[0] if table.is_numeric(label) else np.full(len(table), np.nan)
    values = table.normalised(label) if np.isnan(values[~is_blank]).any() else values
    y = np.full(len(table), np.nan)
    y[~is_blank], classes = pd.factorize(values[~is_blank], sort=True)
    return Labels(y, _describe_classes(table, label, len(classes)))


def _describe_classes(table: Table, label: str, count: int) -> str:
    flag = argument("best", "highest") if table.is_numeric(label) else argument("order")
    advice = f"; if they are grades, give {flag}" if count > 2 else ""
    return f"Label {quoted(label)}: {count:,} classes with no order{advice}."


def _kind_of(
    table: Table, labelled: LabelledRows, points: Matrix | None, training: Indices
) -> Kind:
    """Whether labels that have an order are to be audited by it, or as classes.

    Args:
        points: features or embeddings, or None for texts, which are embedded later.
    """
    roles, y, groups = labelled.assignment.roles, labelled.y, labelled.groups
    label, count = str(roles.label), len(np.unique(y))
    if groups is not None and has_pairs(y[training], groups[training]):
        return "grades"
    if count <= 2:
        return "classes"
    is_declared = roles.order or roles.best or table.cells[label].levels
    if is_declared or (y % 1).any() or count > len(y) / 3:
        return "grades"
    if (
        count > _FEW_GRADES
        and points is not None
        and audit.look_ordered(points[training], y[training])
    ):
        flag = argument("categorical", label)
        table.log.note(f"The features follow the label's order; for classes, give {flag}.")
        return "grades"
    return "classes"


def _require_repeats(table: Table, label: str, count: int) -> None:
    if count > len(table) / 2:
        raise table.error(
            f"{quoted(label)} has {count:,} classes in {counted(len(table), 'row')}, so few rows "
            f"can speak for another; see {argument('label')}"
        )


def _column_of(name: str, titles: Sequence[str]) -> int:
    """The shortest title that is the name, or ends or begins with it; -1 if there is none."""
    key = re.escape(normalise(name))
    pattern = rf"{key}|.*[_.:(]{key}\)?|[a-z]+{key}(?<=\d)|{key}_(?:p|prob\w*|score|logit)"
    matches = [title for title in titles if re.fullmatch(pattern, normalise(title))]
    return titles.index(min(matches, key=len)) if matches else -1


def _require_matching_columns(probabilities: Values, labels: Indices, names: Sequence[str]) -> None:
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


# Votes


def _are_votes(table: Table, request: Request) -> bool:
    if request.roles.options or request.roles.order or not table.has_header:
        return False
    try:
        layout = match_layout(table, VoteColumns(winner=request.roles.label))
    except ValueError:
        return False
    if layout.ranking or request.roles.label in (layout.first, layout.second):
        return False
    # Beside a label of its own, a table of features may have columns that look like two sides.
    is_named = normalise(request.roles.label or "winner") in ("winner", "result", "outcome")
    first_names = table.text(str(layout.first))
    return is_named or np.isin(table.text(str(layout.winner)), first_names).any().item()


def _of_votes(table: Table, request: Request) -> Audited:
    roles, own = request.roles, request.own
    table = table.select(name for name in table.cells if name not in own.columns)
    table, scored = _keep(table, np.zeros(len(table)), own)  # `read_pairs` reads the results
    given = VoteColumns(
        request.first,
        request.second,
        winner=roles.label,
        voter=request.voter,
        id=roles.id,
        cluster=roles.group if roles.cluster is None else roles.cluster,
    )
    table, layout = find_layout(table, given)
    table, votes = read_pairs(table, layout, roles.spellings)
    kept = scored[votes.table_rows]
    if (np.diff(kept) == 0).any() or (votes.counts is not None and (votes.counts != 1).any()):
        raise table.error(
            f"an audit takes one vote in each row; for tallies, use {workflow('rate')}"
        )
    units = Units("cluster", votes.clusters, layout.cluster)
    keys = split_keys(table, units, disambiguate_duplicates(value_keys(table, layout.sides)))
    return Audited(
        kind="votes",
        y=votes.y,
        names={1.0: "first", 0.5: "tie", 0.0: "second"},
        rows=votes.rows.rename(columns={"outcome": "label"}).set_axis(kept),
        is_held=held_out(keys, request.holdout or 0, request.seed),
        x=votes.x,
        own=own.take(kept),
        roles=roles._replace(label=layout.winner, id=layout.id, cluster=layout.cluster),
        shown=_NOTHING_SHOWN,
        groups=None if votes.voters is None else votes.clusters,
        ballots=None if votes.voters is None else _ballots(votes.voters, votes.y),
        has_positions=layout.winner not in layout.sides,
        units=votes.clusters,
    )


# Pairs of replies


def _of_replies(table: Table, request: Request, sides: Sides) -> Audited:
    roles, own = request.roles, request.own
    y, ballots = read_preferences(table, sides, roles.label, request.voter, roles.spellings)
    table, kept = _keep(table, y, own)
    y, texts = y[kept], read_texts(table, sides, roles.group)
    names = {1.0: sides.first, 0.5: "tie", 0.0: sides.second}
    roles = roles._replace(id=table.column(roles.id) if roles.id else table.first_of(["id"]))
    rows = table.locations()
    if roles.id:
        rows["id"] = table.text(roles.id)
    rows["label"] = [names[outcome] for outcome in chances_of_scores(y, 0.5)]
    is_held, units = np.zeros(len(y), bool), given_units(table, roles.cluster or "", None, None)
    if request.holdout:
        keys = split_keys(table, units, _prompt_keys(*texts))
        is_held = held_out(keys, request.holdout, request.seed)
    return Audited(
        kind="replies",
        y=y,
        names=names,
        rows=rows.set_axis(kept),
        is_held=is_held,
        x=audit.Replies.of(*texts),
        own=own.take(kept),
        roles=roles,
        shown=_NOTHING_SHOWN,
        ballots=None if ballots is None else ballots.of_rows(kept),
        has_positions=not sides.is_ranked,
        units=units.codes,
    )


def _prompt_keys(prompts: Texts, first: Texts, second: Texts) -> Keys:
    return np.where(prompts == "", text_keys(first) + text_keys(second), text_keys(prompts))
