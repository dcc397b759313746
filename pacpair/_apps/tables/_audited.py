"""What an audit reads from a table: labels of any kind, and the evidence on them."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps import audit
from pacpair._apps.selection import defaults
from pacpair._apps.tables import _dataset, _labels, _replies
from pacpair._apps.tables._amounts import find_unit
from pacpair._apps.tables._dependence import name_classes
from pacpair._apps.tables._feature_rules import Training
from pacpair._apps.tables._layouts import VoteColumns, complete
from pacpair._apps.tables._own_model import OwnModel, require_matching_columns
from pacpair._apps.tables._replies import Ballots, Sides
from pacpair._apps.tables._roles import Assignment, Roles, assign, has_pairs
from pacpair._apps.tables._shown import Shown
from pacpair._apps.tables._split import Keys, held_out, text_keys, told_apart, value_keys
from pacpair._apps.tables._syntax import argument, workflow
from pacpair._apps.tables._table import Indices, Mask, Numbers, Table, Texts
from pacpair._apps.tables._units import Units, given_units, split_keys
from pacpair._apps.tables._votes import parse_votes
from pacpair._apps.tables._words import NO_VALUE, counted, normalise, quoted

Kind = Literal["classes", "grades", "choices", "votes", "replies"]

_FEW_GRADES = 12  # which lose little by being read as classes


class Request(NamedTuple):
    """What the user said. `holdout` is None for fit's own share, if fit can read the rows."""

    roles: Roles
    first: str | None
    second: str | None
    voter: str | None
    own: OwnModel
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


def read_audited(table: Table, request: Request) -> Audited:
    roles, first, second = request.roles, request.first, request.second
    if bool(first) != bool(second):
        raise ValueError(f"give both {argument('first')} and {argument('second')}")
    places = _places(table)
    request = request._replace(own=request.own.read(table))
    if sides := _replies.find_sides(table, first, second, roles.label):
        found = _of_replies(table, request, sides)
    elif first or _are_votes(table, request):
        found = _of_votes(table, request)
    else:
        found = _of_features(table, request)
    at = places.get_indexer(_places(table))
    return found._replace(rows=found.rows.set_axis(at), own=found.own.take(at))


def _places(table: Table) -> pd.Index:
    """Each row's file and line as one number, which stays the same as other rows are dropped."""
    return pd.Index(table.origins.astype(np.int64) << 40 | table.lines)


def _keep(table: Table, y: Numbers, own: OwnModel) -> Mask:
    """Drop the rows that have no label or no score, and say which are left."""
    is_labelled, is_scored = ~np.isnan(y), own.is_known(len(y))
    for where, lacked in ((~is_labelled, "label"), (is_labelled & ~is_scored, "score")):
        if where.any():
            table.notes.append(f"Skipped {counted(where.sum(), 'row')} with no {lacked}.")
    if not (is_kept := is_labelled & is_scored).any():
        raise table.error("no row has both a label and a score")
    table.keep(is_kept)
    return is_kept


def _of_features(table: Table, request: Request) -> Audited:
    given, own = request.roles, request.own
    if request.voter:
        given = given._replace(ignore=[*given.ignore, request.voter])
    assignment = assign(table, given._replace(ignore=[*given.ignore, *own.columns]))
    roles, label = assignment.roles, str(assignment.roles.label)
    if label in own.columns:
        raise table.error(f"{quoted(label)} cannot be both the label and a score")
    is_unordered = _is_unordered(table, roles, own)
    if is_unordered and own.scores is not None and not own.has_a_score_per_class:
        raise table.error(f"for classes with no order, give {argument('score')} once for each")
    y = _read_classes(table, roles) if is_unordered else _dataset.read_labels(table, roles)
    is_kept = _keep(table, y, own)
    y = y[is_kept]
    assignment, rows, groups, units = _dataset.describe_rows(table, assignment, y, own.columns)
    roles, columns = assignment.roles, assignment.columns
    has_features = bool(columns) or table.sparse is not None

    can_fit = has_features and (table.is_numeric(label) or not is_unordered or y.max() < 2)
    usual_share = defaults.HOLDOUT if can_fit else 0.0
    share = usual_share if request.holdout is None else request.holdout
    is_held, repeats = _dataset.split(table, assignment, y, groups, units, share, request.seed)
    table.warnings += _dataset.advice_on_repeats(repeats)
    if len(np.unique(y[~is_held])) < 2 and not roles.options:
        advice = f" that are not held out; see {argument('holdout', 0)}" if is_held.any() else ""
        raise table.error(f"an audit needs two different labels among the rows{advice}")

    x, training = None, np.flatnonzero(~is_held)
    if not own.is_given:
        x = _dataset.encode(table, assignment, Training(training, y, groups))[1]
        x = x.reshape(len(y), 2, -1) if roles.options else x
    points = x if own.embeddings is None else own.embeddings[is_kept]
    kind = _kind(table, roles, is_unordered, points, y, groups, training)
    names: dict[Any, str]
    if roles.options:
        names = {1.0: roles.options[0], 0.5: "tie", 0.0: roles.options[1]}
    else:
        values, examples, codes = np.unique(y, return_index=True, return_inverse=True)
        y, values = (codes, range(len(values))) if kind == "classes" else (y, values)
        names = dict(zip(values, rows["label"].iloc[examples], strict=True))
        if own.has_a_score_per_class:
            is_text = own.is_of_frame and table.cells[label].is_text
            own = own.by_class([*names.values()], sort_as_text=is_text)
            names = dict(enumerate([*names.values(), *own.titles[len(names) :]]))
            require_matching_columns(own.take(np.flatnonzero(is_kept)).scores, y, [*names.values()])
    keys = _feature_keys(table, assignment) if has_features else None
    found = Audited(kind, y, names, rows, is_held, x, own, roles, Shown.of(table, columns), groups)
    ballots = _of_voter(table, request.voter or (roles.options and roles.group), y)
    # A class that is held out whole could not be told from a wrong label.
    are_classes = kind == "classes" and units.codes is not None and name_classes(units.codes, y)
    found = found._replace(units=None if are_classes else units.codes)
    return found._replace(keys=keys, ballots=ballots, has_positions=bool(roles.options))


def _feature_keys(table: Table, assignment: Assignment) -> Keys:
    keys, group = value_keys(table, assignment.columns), assignment.roles.group
    return keys ^ text_keys(table.text(group)) if group else keys


def _of_voter(table: Table, voter: Any, y: Numbers) -> Ballots | None:
    if not voter:
        return None
    voters = table.text(table.column(voter))
    rows = np.flatnonzero(voters != "")
    return Ballots(rows, voters[rows], y[rows])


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
    return own.scores is None and not _labels.known_order(words)


def _read_classes(table: Table, roles: Roles) -> Numbers:
    label = str(roles.label)
    words = table.normalised(label)
    is_blank = np.isin(words, NO_VALUE) | table.has(label, roles.spellings.skip)
    values = table.parse(label)[0] if table.is_numeric(label) else np.full(len(table), np.nan)
    values = words if np.isnan(values[~is_blank]).any() else values
    y = np.full(len(table), np.nan)
    y[~is_blank] = pd.factorize(values[~is_blank], sort=True)[0]
    return y


def _kind(
    table: Table,
    roles: Roles,
    is_unordered: bool,
    points: Any,
    y: Numbers,
    groups: Indices | None,
    training: Indices,
) -> Kind:
    """`points` are features or embeddings, or None where the user gave scores."""
    if roles.options:
        return "choices"
    label, count = str(roles.label), len(np.unique(y))
    is_grouped = groups is not None and has_pairs(y[training], groups[training])
    if not is_unordered and (points is None or is_grouped):
        return "grades"
    if not is_unordered and count > 2:
        is_declared = roles.order or roles.best or table.cells[label].levels
        if is_declared or (y % 1).any() or count > len(y) / 3:
            return "grades"
        if count > _FEW_GRADES and audit.look_ordered(points[training], y[training]):
            flag = argument("categorical", label)
            table.notes.append(f"The features follow the label's order; for classes, give {flag}.")
            return "grades"
    if is_unordered or count > 2:
        table.notes[:] = [n for n in table.notes if not n.startswith(f"Label {quoted(label)}: ")]
        flag = argument("best", "highest") if table.is_numeric(label) else argument("order")
        advice = f"; if they are grades, give {flag}" if count > 2 else ""
        table.notes.append(f"Label {quoted(label)}: {count:,} classes with no order{advice}.")
    if count > len(y) / 2:
        raise table.error(
            f"{quoted(label)} has {count:,} classes in {counted(len(y), 'row')}, so few rows can "
            f"speak for another; see {argument('label')}"
        )
    return "classes"


def _are_votes(table: Table, request: Request) -> bool:
    if request.roles.options or request.roles.order or not table.has_header:
        return False
    try:
        layout = complete(table, VoteColumns(winner=request.roles.label))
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
    given = VoteColumns(request.first, request.second, roles.label, voter=request.voter)
    table.set_columns({k: v for k, v in table.cells.items() if k not in own.columns})
    _keep(table, np.zeros(len(table)), own)  # rows with no result are counted as they are parsed
    cluster = roles.group if roles.cluster is None else roles.cluster
    votes = parse_votes(table, given._replace(id=roles.id, cluster=cluster), roles.spellings)
    if not _places(table).is_unique or (votes.counts is not None and (votes.counts != 1).any()):
        raise table.error(
            f"an audit takes one vote in each row; for tallies, use {workflow('rate')}"
        )
    rows = votes.rows.rename(columns={"outcome": "label"})
    sides = votes.layout.sides
    units = Units("cluster", votes.clusters, votes.layout.cluster)
    keys = split_keys(table, units, told_apart(value_keys(table, sides))[0])
    is_held = held_out(keys, request.holdout or 0, request.seed)
    names = {1.0: "first", 0.5: "tie", 0.0: "second"}
    roles = roles._replace(label=votes.layout.winner, id=votes.layout.id, cluster=units.column)
    found = Audited("votes", votes.y, names, rows, is_held, votes.x, own, roles, Shown({}, None, 0))
    found = found._replace(has_positions=votes.layout.winner not in sides, units=units.codes)
    if votes.voters is None:
        return found
    at = np.flatnonzero(votes.voters != "")
    return found._replace(ballots=Ballots(at, votes.voters[at], votes.y[at]), groups=votes.clusters)


def _of_replies(table: Table, request: Request, sides: Sides) -> Audited:
    roles, own = request.roles, request.own
    y, ballots = _replies.read_preferences(
        table, sides, roles.label, request.voter, roles.spellings
    )
    is_kept = _keep(table, y, own)
    y = y[is_kept]
    if ballots is not None:
        ballots = Ballots(*(part[is_kept[ballots.rows]] for part in ballots))
        ballots = ballots._replace(rows=np.cumsum(is_kept)[ballots.rows] - 1)
    texts = _replies.read_texts(table, sides, roles.group)
    names = {1.0: sides.first, 0.5: "tie", 0.0: sides.second}
    roles = roles._replace(id=table.column(roles.id) if roles.id else table.first_of(["id"]))
    rows = table.locations()
    if roles.id:
        rows["id"] = table.text(roles.id)
    rows["label"] = pd.Series((1 + np.sign(y - 0.5)) / 2).map(names)
    is_held, units = np.zeros(len(y), bool), given_units(table, roles.cluster or "", None, None)
    if request.holdout:
        keys = split_keys(table, units, _prompt_keys(*texts))
        is_held = held_out(keys, request.holdout, request.seed)
    shown = Shown({}, None, 0)
    found = Audited("replies", y, names, rows, is_held, audit.Replies.of(*texts), own, roles, shown)
    return found._replace(ballots=ballots, has_positions=not sides.is_ranked, units=units.codes)


def _prompt_keys(prompts: Texts, first: Texts, second: Texts) -> Keys:
    return np.where(prompts == "", text_keys(first) + text_keys(second), text_keys(prompts))
