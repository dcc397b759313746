"""What readers have to tell the user, as records. Code asks for a record's type, never its text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from pacpair._apps.tables._words import argument, counted, quoted


@dataclass(frozen=True)
class Note:
    """What a user should know about how the files were read."""

    text: str


@dataclass(frozen=True)
class DataWarning:
    """What may make the results wrong."""

    text: str


class PossibleCause(DataWarning):
    """An oddity of a file that may also explain a later error, which then mentions it."""


@dataclass(frozen=True)
class LeakWarning:
    """A column, or a feature of svmlight rows, that alone orders nearly all the pairs."""

    name: str
    share: float
    is_column: bool

    @property
    def text(self) -> str:
        advice = f"give {argument('ignore', self.name)}" if self.is_column else "remove it"
        return (
            f"{quoted(self.name)} alone orders {self.share:.1%} of the pairs. If it follows from "
            f"the label or from the order of the rows, the result is too good to be true: {advice}"
        )


Record = Note | DataWarning | LeakWarning


class Log:
    """Records in the order in which they were made. They can only be added to."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records = list(records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def extend(self, records: Iterable[Record]) -> None:
        self._records.extend(records)

    def note(self, text: str) -> None:
        self._records.append(Note(text))

    def warn(self, text: str) -> None:
        self._records.append(DataWarning(text))

    def note_skipped(self, is_skipped: Bool[np.ndarray, " rows"], reason: str) -> None:
        if is_skipped.any():
            self.note(f"Skipped {counted(is_skipped.sum(), 'row')} {reason}.")

    def notes(self) -> list[str]:
        return [record.text for record in self if isinstance(record, Note)]

    def warnings(self) -> list[str]:
        return [record.text for record in self if not isinstance(record, Note)]
