"""The values by which a reader of a report recognises a row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pacpair._apps.tables._cells import Arrow
from pacpair._apps.tables._table import Table

_MOST_COLUMNS, _MOST_CELLS = 12, 4 * 10**6  # the cells are kept while a model trains


class Shown(NamedTuple):
    """A table's first features, and how many `more` it has."""

    columns: dict[str, Arrow]
    sparse: Any
    more: int

    @classmethod
    def of(cls, table: Table, names: Sequence[str]) -> "Shown":
        if table.sparse is not None:
            return cls({}, table.sparse, 0)
        count = min(_MOST_COLUMNS, max(_MOST_CELLS // len(table), 4))
        columns = {name: table.cells[name].values for name in names[:count]}
        return cls(columns, None, len(names) - len(columns))

    def row(self, row: int) -> dict[str, str]:
        values = {name: _as_text(cells[row].as_py()) for name, cells in self.columns.items()}
        more = self.more
        if self.sparse is not None:
            part = self.sparse[[row]]
            features = [*zip(part.indices, part.data, strict=True)]
            values = {f"feature {k}": _as_text(value) for k, value in features[:_MOST_COLUMNS]}
            more = len(features) - len(values)
        return values | ({"…": f"{more:,} more"} if more else {})


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e6 else f"{value:.15g}"
    return "" if value is None else str(value)
