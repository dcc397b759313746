"""What each column of labelled rows is for: the label, the group, an id or a feature."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacpair._apps.tables import _labels, _patterns
from pacpair._apps.tables._dates import is_dated
from pacpair._apps.tables._labels import Options, Spellings
from pacpair._apps.tables._layouts import usual_sides
from pacpair._apps.tables._table import Indices, Numbers, Table
from pacpair._apps.tables._words import argument, counted, listing, normalise, quoted, workflow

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
_LATEST_START, _LEAST_KEPT = 3, 0.9  # what was numbered from 0 or 1 may have lost a few


class Roles(NamedTuple):
    """What the user says about the columns. The rest is inferred.

    Attributes:
        label: with `options`, "" says that the first is chosen in every row.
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
    options: Options | None = None
    spellings: Spellings = Spellings()
    features: Sequence[str] = ()
    best: str | None = None
    cluster: str | None = None
    time: str | None = None

    @property
    def declared(self) -> list[str]:
        """The columns that the user asked for as features."""
        return [*self.features, *self.categorical]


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
        if column in self.roles.declared:
            return self
        return self._replace(sources={k: v for k, v in self.sources.items() if v != [column]})


def assign(table: Table, given: Roles) -> Assignment:
    """Give each column the role that the user named, or else the one that it shows."""
    roles = _named_roles(table, given)
    # A free column may still become a feature. Unless the user declared it, it may be an id too.
    taken = {roles.label, roles.group, *roles.ignore, roles.cluster, roles.time} - {*roles.features}
    free = [name for name in table.columns if name not in taken]
    roles = roles._replace(options=_find_options(table, roles, free))
    if given.group is None and not (roles.group or roles.options or table.sparse is not None):
        candidates = [name for name in free if name not in (*roles.declared, given.id)]
        roles = roles._replace(group=_find_sets(table, str(roles.label), candidates))
        free = [name for name in free if name != roles.group]

    pairs = _labels.pair_columns(free, roles.options).values() if roles.options else []
    explained = {*roles.declared, *(name for pair in pairs for name in pair)}
    doubted = [name for name in free if name not in explained]
    id_column, ids = _find_ids(table, given.id, [n for n in free if n not in roles.declared])
    unnamed = [name for name in doubted if name not in ids]
    ids += _counters(table, roles.label, unnamed, len(free) - len(ids))
    free = [name for name in free if name not in ids]

    sources = _find_sources(table, given, roles.options, free)
    candidates = [name for name in doubted if sources.get(name) == [name]]
    if counts := _patterns.find_case_counts(table, candidates, [str(roles.label), *free]):
        raise _patterns.case_counts_error(table, counts, argument("feature", counts))
    is_item = id_column and table.sparse is None and (given.id or not is_index(table, id_column))
    return Assignment(roles._replace(id=id_column), sources, ids, id_column if is_item else None)


def _named_roles(table: Table, given: Roles) -> Roles:
    """The given roles under the table's own names, with the label and a group of a usual name."""
    label = _find_label(table, given)
    ignored, categorical, features = (
        [*map(table.column, names)] for names in (given.ignore, given.categorical, given.features)
    )
    if given.group is None:
        usual = (name for name in GROUPS if table.first_of([name]) not in (*ignored, *features))
        group = table.first_of(usual)
    else:
        group = table.column(given.group) if given.group else None
    cluster, time = (name and table.column(name) for name in (given.cluster, given.time))
    if label and label == group:
        raise table.error(f"{quoted(label)} cannot be both the label and the group")
    if label and label in (cluster, time):
        raise table.error(f"{quoted(label)} is the label, so it cannot be the cluster or the time")
    if both := [name for name in features if name in (label, group, *ignored)]:
        raise table.error(f"{quoted(both[0])} has another role, so it cannot be a feature")
    roles = given._replace(label=label, group=group, cluster=cluster, time=time)
    return roles._replace(ignore=ignored, categorical=categorical, features=features)


def _find_label(table: Table, given: Roles) -> str | None:
    """None if the same option is chosen in every row."""
    if given.label:
        return table.column(given.label)
    options = None if any(given.spellings) else given.options  # words need a column
    if options and (given.label == "" or _labels.needs_no_label(table, options)):
        return None
    return _labels.find_label(table)


def _find_options(table: Table, roles: Roles, free: Sequence[str]) -> Options | None:
    """The marks of two options, if the label's name or its words make it a choice."""
    spellings = roles.spellings
    is_spelled = spellings.has_outcomes or (spellings.skip and roles.group not in GROUPS)
    if roles.options is None and (normalise(str(roles.label)) in _labels.CHOICES or is_spelled):
        return _labels.find_options(table, [name for name in free if not is_id(table, name)])
    return roles.options


def _find_sources(
    table: Table, given: Roles, options: Options | None, free: Sequence[str]
) -> dict[str, list[str]]:
    """For each feature, its column or those of the two options."""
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
        table.log.note(f"Set aside, as belonging to neither option: {listing(unpaired)}.")
    if table.unshared:
        table.log.warn(f"not in every file, so not features: {listing(table.unshared)}")
    return sources


def _find_ids(
    table: Table, given: str | None, columns: Sequence[str]
) -> tuple[str | None, list[str]]:
    """The column that names each row, and all those whose names set them aside as ids."""
    ids = [name for name in columns if is_id(table, name) or normalise(name) in GROUPS]
    if given:
        id_column = table.column(given)
        ids = list(dict.fromkeys([id_column, *ids]))
    else:  # an id that repeats, such as a shop's, is not the row's own
        by_trust = sorted(ids, key=lambda name: not _CAMEL_ID.fullmatch(name))
        unique = (name for name in reversed(by_trust) if table.count_distinct(name) == len(table))
        id_column = next((name for name in ids if normalise(name) == "id"), next(unique, None))
    if ids and table.sparse is None:
        table.log.note(f"Set aside as ids: {listing(ids)}; see {argument('feature')}.")
    return id_column, ids


def _counters(table: Table, label: str | None, columns: Sequence[str], remaining: int) -> list[str]:
    """Columns that number the rows. In a file that is sorted by label, they give it away.

    Args:
        remaining: how many columns could still be features.
    """
    counters = [name for name in columns if _patterns.is_counter(table, name)]
    # Ranks are all different too, and several such columns are hardly all ids.
    are_ranks = len(counters) == remaining or len(counters) > _MOST_COUNTERS
    counters = [name for name in counters if not (are_ranks or _RANK.search(normalise(name)))]
    # An id that only rises looks like a feature that the file is sorted by. A date is neither.
    rising = (n for n in columns if n not in counters and _patterns.is_monotone(table, n))
    doubted = next((name for name in rising if not is_dated(table, name)), None)
    if doubted and label and _patterns.follows_the_rows(_label_numbers(table, label)):
        raise table.error(
            f"{quoted(doubted)} and the label both follow the order of the rows. If it only "
            f"numbers them, give {argument('ignore', doubted)}; if it is a measurement, "
            f"{argument('feature', doubted)}"
        )
    if counters:
        table.log.note(
            f"Set aside as ids, since they number the rows: {listing(counters)}; "
            f"see {argument('feature')}."
        )
    return counters


def _label_numbers(table: Table, label: str) -> Numbers:
    """The label before its meaning is known: its numbers or a code for each word, or NaN."""
    if table.is_numeric(label):
        return table.parse(label)[0]
    return np.where(table.is_missing(label), np.nan, table.codes(label))


def _find_sets(table: Table, label: str, columns: Sequence[str]) -> str | None:
    """The column that names choice sets with one chosen row in each, or races with their places."""
    y = _label_numbers(table, label)
    values = np.unique(y[~np.isnan(y)])
    may_be_places = len(values) > 2 and values[0] == 1 and not (values % 1).any()
    if len(values) != 2 and not may_be_places:
        return None
    doubt = None
    # What else is constant within a set, such as its date, divides the rows in the same way.
    for name in sorted(columns, key=lambda name: not is_named_as_group(table, name)):
        if not table.cells[name].is_text and not _patterns.are_whole(table, name):
            continue
        codes = table.codes(name)
        if pattern := _patterns.set_pattern(y, codes):
            if table.is_missing(name).any():
                continue
            table.log.note(
                f"{quoted(name)} is the group, since {pattern} for each of its values; "
                f"with {argument('group', '')}, all rows are compared."
            )
            return name
        # Sets may also be runs of one value, as when tasks are numbered for each person.
        runs = np.cumulative_sum(np.diff(codes) != 0, include_initial=True)
        if not doubt and (pattern := _patterns.set_pattern(y, runs)):
            doubt = f"in each run of one {quoted(name)}, {pattern}"
    if doubt:
        raise table.error(
            f"{doubt}. Give {argument('group')} a column that names each set, or "
            f"{argument('group', '')} to compare all rows"
        )
    return None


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


def names_subjects(name: str) -> bool:
    """Whether the name is that of things which come and go, unlike a category_id's or a group's."""
    key = normalise(name)
    return key in GROUPS or bool(_SUBJECT_WORDS.fullmatch(key))


def is_named_as_group(table: Table, name: str) -> bool:
    return is_id(table, name) or names_subjects(name) or bool(_SET_WORDS.fullmatch(normalise(name)))


def has_pairs(y: Numbers, groups: Indices | None) -> bool:
    """Whether two rows of one group differ in their label."""
    if groups is None:
        return bool(len(y) and y.max() > y.min())
    return _groups_with_pairs(y, groups) > 0


def _groups_with_pairs(y: Numbers, groups: Indices) -> int:
    return int(np.count_nonzero(pd.Series(y).groupby(groups).nunique() > 1))


def read_groups(table: Table, column: str, y: Numbers | None) -> Indices:
    """Each row's group. With labels `y`, rows are compared only within one run of the numbering.

    Two files that each number their queries from 1 may or may not mean the same queries. Comparing
    within each is right either way. Equal numbers become a cluster if their rows are alike.
    """
    groups = pd.factorize(table.names(column))[0]
    if y is not None and (parts := _numberings(table, column)).any():
        apart = pd.factorize(groups * (parts.max() + 1) + parts)[0]
        # A file for each label, say, leaves no pairs within a file.
        if _groups_with_pairs(y, apart) > _groups_with_pairs(y, groups):
            table.log.note(
                f"The numbers in {quoted(column)} start again, and rows are compared only within "
                "one numbering."
            )
            groups = apart
    table.log.note(f"{counted(groups.max() + 1, 'group')} in {quoted(column)}.")
    return groups


def numbers_each_file(table: Table, column: str) -> bool:
    """Whether each of several files numbers its rows from the start, with few gaps."""
    if len(table.files) == 1 or (numbers := _numbers_in_names(table, column)) is None:
        return False
    return all(
        own.min() <= _LATEST_START and len(np.unique(own)) == len(own) >= _LEAST_KEPT * own.max()
        for own in np.split(numbers, np.flatnonzero(np.diff(table.origins)) + 1)
    )


def _numberings(table: Table, column: str) -> Indices:
    """For each row, how often the numbering has started again: in a new file, or within one."""
    if (numbers := _numbers_in_names(table, column)) is None:
        return np.zeros(len(table), int)
    steps, is_new_file = np.diff(numbers), np.diff(table.origins) != 0
    falls = (steps < 0) & ~is_new_file
    if (numbers[1:][falls] > _LATEST_START).any():  # the rows are in no order
        falls[:] = False
    parts = np.cumulative_sum(falls | is_new_file, include_initial=True)
    restarts = np.minimum.reduceat(numbers, np.unique(parts, return_index=True)[1]) <= _LATEST_START
    return (np.cumsum(restarts) - restarts[0])[parts]


def _numbers_in_names(table: Table, column: str) -> Numbers | None:
    """The number in each name, such as 7 or q7, if all have one."""
    if not (table.cells[column].is_text or _patterns.are_whole(table, column)):
        return None
    codes, names = table.written(column).factorize()
    digits = pd.Series(names).str.extract(r"^\D*(\d+)(?:\.0+)?$", expand=False)
    return None if digits.isna().any() else digits.to_numpy(float)[codes]
