"""What each column of labelled rows is for: the label, the group, an id or a feature."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps.tables import _labels, _patterns
from pacpair._apps.tables._layouts import usual_sides
from pacpair._apps.tables._outcomes import Spellings
from pacpair._apps.tables._syntax import argument, workflow
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import listing, normalise, quoted

GROUPS = ("qid", "query_id")

_ID = re.compile(r"(?:.*_)?(?:id|uuid|docid)")
_CAMEL_ID = re.compile(r"\w*[a-z]I[dD]")
_NUMBERED = "(?:_?(?:id|no|nr|num|number|key))?"
_SUBJECT_WORDS = re.compile(
    "id|(?:query|session|search|request|user|customer|patient|subject|respondent|participant|"
    f"person|household|choice_set|chid){_NUMBERED}"
)
_SET_WORDS = re.compile(f"(?:group|race|set|case){_NUMBERED}")
_RANK = re.compile(r"rank|score|rating|percentile")
_MANY_IDS = 50
_MOST_COUNTERS = 3


class Roles(NamedTuple):
    """What the user says about the columns. The rest is inferred.

    Attributes:
        features: columns to learn from even if they look like ids.
        best: "lowest" or "highest", the end of a numeric label that ranks first.
        cluster, time: "" says that there is none, and None leaves that to be found.
    """

    label: str | None = None
    group: str | None = None
    id: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    order: Sequence[str] = ()
    options: _labels.Options | None = None
    spellings: Spellings = Spellings()
    features: Sequence[str] = ()
    best: str | None = None
    cluster: str | None = None
    time: str | None = None


class Assignment(NamedTuple):
    """The roles with the table's own names, the source columns of each feature, and the ids.

    Attributes:
        item: the id, if it says which item a row is about. An svmlight comment may be any remark,
            and pandas may number its index afresh.
    """

    roles: Roles
    sources: dict[str, list[str]]
    ids: list[str]
    item: str | None

    @property
    def columns(self) -> list[str]:
        """Those that the features come from."""
        return [name for names in self.sources.values() for name in names]

    def without(self, column: str | None) -> "Assignment":
        """With this column no longer a feature, unless the user asked for it as one."""
        if column in (*self.roles.features, *self.roles.categorical):
            return self
        return self._replace(sources={k: v for k, v in self.sources.items() if v != [column]})


def assign(table: Table, given: Roles) -> Assignment:
    label = table.column(given.label) if given.label else _labels.find_label(table)
    ignored, categorical, features = (
        [*map(table.column, names)] for names in (given.ignore, given.categorical, given.features)
    )
    usual = (name for name in GROUPS if table.first_of([name]) not in (*ignored, *features))
    group = table.column(given.group) if given.group else None
    group = table.first_of(usual) if given.group is None else group
    if group == label:
        raise table.error(f"{quoted(label)} cannot be both the label and the group")
    cluster, time = (name and table.column(name) for name in (given.cluster, given.time))
    if label in (cluster, time):
        raise table.error(f"{quoted(label)} is the label, so it cannot be the cluster or the time")
    if both := [name for name in features if name in (label, group, *ignored)]:
        raise table.error(f"{quoted(both[0])} has another role, so it cannot be a feature")
    free = [name for name in table.columns if name not in (label, group, *ignored)]
    free = [name for name in free if name not in (cluster, time) or name in features]
    options = _options(table, given, label, free, has_group=group in GROUPS)
    undecided = [name for name in free if name not in (*categorical, *features)]
    if given.group is None and not (group or options or table.sparse is not None):
        group = _find_sets(table, label, [name for name in undecided if name != given.id])
        free, undecided = ([name for name in names if name != group] for names in (free, undecided))
    paired = _labels.pair_columns(free, options) if options else {}
    undecided = [name for name in undecided if not any(name in pair for pair in paired.values())]

    named = [name for name in free if is_id(table, name) or normalise(name) in GROUPS]
    named = [name for name in named if name not in (*categorical, *features)]
    id_column, ids = _ids(table, given, named)
    ids += _counters(table, [name for name in undecided if name not in ids], len(free) - len(ids))
    free = [name for name in free if name not in ids]
    sources = _labels.pair_columns(free, options) if options else {name: [name] for name in free}
    if (given.options or given.spellings.has_outcomes) and not (options and sources):
        raise table.error(
            "no columns pair up as the features of two options; for price_x and price_y, "
            f"give {argument('options', ('x', 'y'))}"
        )
    sides = None if given.label or options or not table.has_header else usual_sides(table)
    if sides and not any(map(table.is_numeric, sides)):
        raise table.error(
            f"{listing(sides)} look like the two sides of votes, so use {workflow('rate')}; "
            f"to rank these rows instead, give {argument('label')}"
        )
    used = {source for pair in sources.values() for source in pair}
    if unpaired := [name for name in free if name not in used]:
        table.notes.append(f"Set aside, as belonging to neither option: {listing(unpaired)}.")
    if table.unshared:
        table.warnings.append(f"not in every file, so not features: {listing(table.unshared)}")
    doubted = [name for name in undecided if name in used]
    _patterns.refuse_counts(table, label, doubted, free, lambda name: argument("feature", name))
    roles = given._replace(label=label, group=group, id=id_column, options=options)
    roles = roles._replace(ignore=ignored, categorical=categorical, features=features)
    is_item = id_column and table.sparse is None and (given.id or not is_index(table, id_column))
    roles = roles._replace(cluster=cluster, time=time)
    return Assignment(roles, sources, ids, id_column if is_item else None)


def is_id(table: Table, name: str) -> bool:
    """Whether the column is named as an id."""
    if is_index(table, name) or _ID.fullmatch(normalise(name)):
        return not table.is_missing(name).all()
    is_camel = _CAMEL_ID.fullmatch(name)  # with few values, such as a storeId, it is a category
    return bool(is_camel and table.codes(name).max() >= min(_MANY_IDS, len(table) // 2))


def is_index(table: Table, name: str) -> bool:
    """Whether the column is a DataFrame's index, which pandas writes without a name."""
    is_unnamed = table.has_header and name == "1" == table.columns[0] and "2" not in table.columns
    return is_unnamed or normalise(name) in ("unnamed:_0", "index")


def has_pairs(y: Numbers, groups: Indices | None) -> bool:
    if groups is None:
        return bool(len(y) and y.max() > y.min())
    return bool(np.any(np.asarray(pd.Series(y).groupby(groups).nunique()) > 1))


def _options(
    table: Table, given: Roles, label: str, free: list[str], *, has_group: bool
) -> _labels.Options | None:
    is_spelled = given.spellings.has_outcomes or (given.spellings.skip and not has_group)
    if given.options is None and (normalise(label) in _labels.CHOICES or is_spelled):
        return _labels.find_options(table, [name for name in free if not is_id(table, name)])
    return given.options


def _ids(table: Table, given: Roles, named: list[str]) -> tuple[str | None, list[str]]:
    """The column that names each row, and all that are set aside as ids."""
    if given.id:
        id_column = table.column(given.id)
        named = list(dict.fromkeys([id_column, *named]))
    else:  # an id that repeats, such as a shop's, is not the row's own
        by_trust = sorted(named, key=lambda name: not _CAMEL_ID.fullmatch(name))
        unique = (name for name in reversed(by_trust) if table.codes(name).max() + 1 == len(table))
        id_column = next((name for name in named if normalise(name) == "id"), next(unique, None))
    if named and table.sparse is None:
        table.notes.append(f"Set aside as ids: {listing(named)}; see {argument('feature')}.")
    return id_column, named


def _counters(table: Table, columns: Sequence[str], remaining: int) -> list[str]:
    """Columns that number the rows. In a file that is sorted by label, they give it away."""
    counters = [name for name in columns if _patterns.is_counter(table, name)]
    doubted = [name for name in columns if name in counters or _patterns.is_monotone(table, name)]
    # Ranks are all different too, and several such columns are hardly all ids.
    are_ranks = len(counters) == remaining or len(counters) > _MOST_COUNTERS
    counters = [name for name in counters if not (are_ranks or _RANK.search(normalise(name)))]
    if doubted := [name for name in doubted if name not in counters]:
        table.warnings.append(
            f"these features may only number the rows: {listing(doubted)}. Give each to "
            f"{argument('ignore')} if so, and otherwise to {argument('feature')}"
        )
    if counters:
        table.notes.append(
            f"Set aside as ids, since they number the rows: {listing(counters)}; "
            f"see {argument('feature')}."
        )
    return counters


def _find_sets(table: Table, label: str, columns: Sequence[str]) -> str | None:
    """The column within whose values one row is chosen, or the label is a finishing order."""
    if not (is_set := _patterns.sets_of(table, label)):
        return None
    doubt = None
    # What else is constant within a set, such as its date, divides the rows in the same way.
    for name in sorted(columns, key=lambda name: not is_named_as_group(table, name)):
        if not table.cells[name].is_text and not _patterns.are_whole(table, name):
            continue
        codes = table.codes(name)
        if pattern := is_set(codes):
            if table.is_missing(name).any():
                continue
            table.notes.append(
                f"{quoted(name)} is the group, since {pattern} for each of its values; "
                f"with {argument('group', '')}, all rows are compared."
            )
            return name
        runs = np.cumulative_sum(np.diff(codes) != 0, include_initial=True)
        if not doubt and (pattern := is_set(runs)):  # as when tasks are numbered for each person
            doubt = f"in each run of one {quoted(name)}, {pattern}, but all rows are compared"
    if doubt:
        table.warnings.append(f"{doubt}. Give {argument('group')} a column that names each set")
    return None


def names_subjects(name: str) -> bool:
    """Whether the name is that of things which come and go, unlike a category_id's or a group's."""
    key = normalise(name)
    return key in GROUPS or bool(_SUBJECT_WORDS.fullmatch(key))


def is_named_as_group(table: Table, name: str) -> bool:
    return is_id(table, name) or names_subjects(name) or bool(_SET_WORDS.fullmatch(normalise(name)))
