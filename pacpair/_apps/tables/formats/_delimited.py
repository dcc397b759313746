"""CSV, TSV and the like.

pyarrow reads each block of regular rows. It cannot name lines, pad short rows or find a quote after
a space, so the csv module takes the blocks that need any of these.
"""

import collections
import csv
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pacpair._apps.tables import _limits
from pacpair._apps.tables._cells import (
    TEXT,
    Arrow,
    Cells,
    compute,
    is_any,
    is_filled,
    sample,
    stripped,
)
from pacpair._apps.tables._numbers import MISSING, decimal_mark
from pacpair._apps.tables._syntax import arguments
from pacpair._apps.tables._table import Indices, Table
from pacpair._apps.tables._words import counted
from pacpair._apps.tables.formats._rows import Heading, as_table, find_heading
from pacpair._apps.tables.formats._text import TextFile, split_lines

_SEPARATORS = [",", ";", "\t", "|", " "]
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 60, 2**14
_QUOTED = re.compile(r'"(?<![^,;\t| \n]")(?:[^"]++|"")*+(?:"|\Z)')
_LONG_WORD = re.compile(r'[^,;\t| \n"]{100,}')  # on which CleverCSV takes quadratic time
_LONG_LINE = 2**20  # characters
_BATCH_CELLS = 2**18  # smaller batches are quicker, but fragment the memory
_THREADS = 4  # that parse, while the calling one decodes
_NULLS = sorted({"NaN", *MISSING, *map(str.upper, MISSING), *map(str.title, MISSING)})

Batch = tuple[Indices, list[Arrow]]  # the rows' lines, and their columns


def read_delimited(
    text: TextFile, separator: str | None, decimal: str | None, header: int | None
) -> Table:
    """Columns of decimals become floats. Whole numbers stay text until used, as 007 is a name."""
    separator = separator or _separator(text.head)
    start = max(header or 1, 1)
    blocks = _blocks_from(text, start)
    records = _records(text, separator, start, blocks, is_one_block=False)
    body = _Body(text, separator, find_heading(str(text.path), records, header))
    _, opening = next(body.batches())
    body.require_size()
    mark = decimal or decimal_mark(sample(opening))
    decimals = [k for k, cells in enumerate(opening) if mark and _are_decimals(cells, mark)]
    lines, columns = body.read(decimals, mark or ".")
    table = as_table(str(text.path), body.heading, columns, lines)
    table.decimal = mark or decimal_mark(sample([cells.text for cells in columns]))
    # Semicolons come from countries where 1.234 is a whole number.
    table.doubtful_marks = ",." if separator == ";" else ","
    return table


class _Body(NamedTuple):
    """The rows below the header."""

    text: TextFile
    separator: str
    heading: Heading

    def read(self, decimals: Collection[int], mark: str) -> tuple[Indices, list[Cells]]:
        """The lines and the columns, of which `decimals` are floats unless they hold words."""
        width = self._width
        capacity = min(self._likely_most_rows(), _limits.MOST_CELLS // width)
        floats = {place: _Floats(capacity) for place in decimals}
        texts = {place: [] for place in range(width) if place not in floats}
        lines, worded = [], []
        for batch_lines, columns in self.batches(floats, mark):
            lines.append(batch_lines)
            _limits.require_size(self.text.path, sum(map(len, lines)), width)
            for place, cells in enumerate(columns):
                if place in texts:
                    texts[place].append(cells)
                elif place in floats and (numbers := _as_floats(cells, mark)) is not None:
                    floats[place].extend(numbers)
                elif place in floats:  # later batches then leave it as text
                    del floats[place]
                    worded.append(place)
        again = self.spellings(worded) if worded else {}

        def column(place: int) -> Cells:
            if place in floats:
                return Cells(floats[place].values(), functools.partial(spelling, place))
            return Cells(again[place] if place in again else pa.chunked_array(texts[place]))

        def spelling(place: int) -> Arrow:
            return self.spellings([place])[place]

        return np.concatenate(lines), [*map(column, range(width))]

    def spellings(self, places: Collection[int]) -> dict[int, Arrow]:
        """These columns as text, by reading the file again."""
        kept = [{place: columns[place] for place in places} for _, columns in self.batches()]
        return {place: pa.chunked_array([batch[place] for batch in kept]) for place in places}

    def batches(self, decimals: Collection[int] = (), mark: str = ".") -> Iterator[Batch]:
        """Columns of text, except that `decimals` are floats wherever pyarrow reads them."""
        line = self.heading.body
        blocks = _blocks_from(self.text, line)
        parsed = _in_threads(lambda block: self._regular(block, decimals, mark), blocks)
        for block, columns in parsed:
            if columns:
                yield line + np.arange(len(columns[0])), columns
                line += len(columns[0])
                continue
            rest = itertools.chain([block], (later for later, _ in parsed))
            records = _records(self.text, self.separator, line, rest, is_one_block=True)
            while batch := list(itertools.islice(records, 1 + _BATCH_CELLS // self._width)):
                line = batch[-1][0]  # the last record is an empty one, after the block's end
                if filled := [record for record in batch if any(map(str.strip, record[1]))]:
                    grid = zip(*itertools.starmap(self._of_full_width, filled), strict=True)
                    columns = [stripped(pa.array(cells, TEXT)) for cells in grid]
                    yield np.array([line for line, _ in filled]), columns

    def require_size(self) -> None:
        """Count separators, which is far quicker than parsing, if the file may be too large."""
        if self.separator == " " or not _limits.is_too_large(self._likely_most_rows(), self._width):
            return
        count = 0
        for block in _blocks_from(self.text, self.heading.body):
            if '"' in block:  # separators may be within cells from here on
                return
            characters = np.frombuffer(block.encode(), "B")
            count += int(np.count_nonzero(characters == ord(self.separator)))
            _limits.require_size(self.text.path, count // max(self._width - 1, 1), self._width)

    def _likely_most_rows(self) -> int:
        """Twice as many as the file has if its lines are as long as the first ones."""
        opening = next(_blocks_from(self.text, self.heading.body))
        return 2 * (opening.count("\n") * self.text.size // len(opening))

    @property
    def _width(self) -> int:
        return len(self.heading.names)

    def _regular(self, block: str, decimals: Collection[int], mark: str) -> list[Arrow] | None:
        """The columns, if each line is one row of full width that is not empty."""
        if self.separator == " " or not self.separator.isascii():
            return None
        data, quote = block.encode(), '"' if '"' in block else False  # it is quicker without
        if quote:
            ends = rf"\x{ord(self.separator):02x}\n"
            rows = rf'^(?:(?:"(?:[^"\n]|"")*"|[^"{ends}]*)[{ends}])*$'
            if not is_any(compute.match_substring_regex(pa.array([data], pa.large_binary()), rows)):
                return None
        types = {str(k): pa.float64() if k in decimals else TEXT for k in range(self._width)}
        try:
            parsed = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=[*types], block_size=len(data) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, quote_char=quote, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types, null_values=_NULLS, decimal_point=mark, check_utf8=False
                ),
            )
        except (pa.ArrowInvalid, OverflowError):
            return None
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in parsed.columns]
        columns = [stripped(cells) if cells.type == TEXT else cells for cells in columns]
        is_empty = pa.scalar(True)
        for cells in columns:
            if not is_any(is_empty := compute.and_not(is_empty, is_filled(cells))):
                return columns
        return None

    def _of_full_width(self, line: int, cells: list[str]) -> list[str]:
        """Only separators at the end of a line may differ from the first row's."""
        first, width = self.heading.first, self._width
        if len(cells) == width:
            return cells
        if len(cells) <= max(first.filled) or any(map(str.strip, cells[width:])):
            footer = "delete it if it is a footer, " if len(cells) == 1 else ""
            raise ValueError(
                f"{self.text.path}, line {line}: a ragged row, with {counted(len(cells), 'field')} "
                f"where line {first.line} has {width}; {footer}check its quotes, or see "
                f"{arguments('separator', 'header')}"
            )
        return (cells + [""] * width)[:width]


class _Floats:
    """A column that grows in one piece, so that NumPy can read it where it is.

    Spare capacity is never written to, and so takes no memory.
    """

    def __init__(self, capacity: int) -> None:
        self._values, self._count = np.empty(capacity), 0

    def extend(self, numbers: Arrow) -> None:
        start, self._count = self._count, self._count + len(numbers)
        if self._count > len(self._values):
            earlier, self._values = self._values[:start], np.empty(2 * self._count)
            self._values[:start] = earlier
        self._values[start : self._count] = numbers.to_numpy(zero_copy_only=False)

    def values(self) -> Arrow:
        values = self._values[: self._count]
        is_missing = np.isnan(values)
        return pa.array(values, mask=is_missing if is_missing.any() else None)


def _separator(start: str) -> str:
    def shortened(cell: re.Match[str]) -> str:
        # Prose says nothing of the separator, and the sample must not end inside it.
        return '"x"' if len(cell[0]) > 100 or "\n" in cell[0] else cell[0]

    lines = _QUOTED.sub(shortened, start).split("\n", _SNIFFED_LINES)[:_SNIFFED_LINES]
    head = "".join(line + "\n" for line in lines if line.strip())
    head = _LONG_WORD.sub("x", head)[:_SNIFFED_CHARACTERS]
    whole = head[: head.rfind("\n") + 1]
    if evident := _evident_separator(whole):
        return evident
    import clevercsv  # only now, since loading it takes longer than reading most files

    dialect = clevercsv.Detector().detect(whole if whole.count("\n") > 2 else head, _SEPARATORS)
    return (dialect and dialect.delimiter) or ","


def _evident_separator(head: str) -> str | None:
    """The only mark outside quotes, if it is as often in each line and some line has no space.

    >>> _evident_separator('a,b\\n"1;2",New York\\n3,4\\n'), _evident_separator("1,5 2,5\\n" * 3)
    (',', None)
    """
    lines = _QUOTED.sub("x", head).split("\n")[:-1]
    marks = [mark for mark in _SEPARATORS if mark != " " and any(mark in line for line in lines)]
    if len(lines) < 3 or len(marks) != 1 or len({line.count(marks[0]) for line in lines}) > 1:
        return None
    return None if all(" " in line.strip() for line in lines) else marks[0]


def _blocks_from(text: TextFile, line: int) -> Iterator[str]:
    skipped = line - 1
    for block in text.blocks():
        if skipped:
            *before, block = block.split("\n", skipped)
            skipped -= len(before)
        if block:
            yield block


def _in_threads(
    parse: Callable[[str], list[Arrow] | None], blocks: Iterator[str]
) -> Iterator[tuple[str, list[Arrow] | None]]:
    """Each block with its columns, in order. Unlike `Executor.map`, it holds few at a time."""
    for block in itertools.islice(blocks, 1):  # alone, since it is often all that is wanted
        yield block, parse(block)
    with ThreadPoolExecutor(_THREADS) as pool:
        jobs = (pool.submit(lambda text: (text, parse(text)), block) for block in blocks)
        waiting = collections.deque(itertools.islice(jobs, _THREADS))
        for job in jobs:
            waiting.append(job)
            yield waiting.popleft().result()
        yield from (job.result() for job in waiting)


def _records(
    text: TextFile, separator: str, line: int, blocks: Iterator[str], *, is_one_block: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each record with its first line, and then an empty one with the next line.

    With `is_one_block`, they stop at the first end of a block that is not inside a cell.
    """
    waiting: collections.deque[str] = collections.deque()

    def refill() -> bool:
        waiting.extend(split_lines(next(blocks, "")))
        return bool(waiting)

    def lines() -> Iterator[str]:
        while waiting or refill():
            yield waiting.popleft().strip() + "\n" if separator == " " else waiting.popleft()

    csv.field_size_limit(2**30)  # votes come with whole conversations
    split = functools.partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, start = split(lines(), strict=True), line
    refill()
    while waiting or (not is_one_block and refill()):
        # Millions of cells take long to make, so a long line is first judged by its start.
        is_long = len(opening := waiting[0]) > _LONG_LINE
        if is_long and _limits.is_too_large(1, len(next(split([opening[:_LONG_LINE]])))):
            _limits.require_size(f"{text.path}, line {line}", 1, opening.count(separator) + 1)
        try:
            yield line, next(reader)
        except csv.Error as error:
            raise ValueError(
                f"{text.path}, line {line}: a quote is out of place ({error})"
            ) from None
        line = start + reader.line_num
    yield line, []


def _are_decimals(cells: Arrow, mark: str) -> bool:
    return is_any(compute.match_substring(cells, mark)) and _as_floats(cells, mark) is not None


def _as_floats(cells: Arrow, mark: str) -> Arrow | None:
    """None unless each cell is a plain number or missing."""
    if cells.type != TEXT:
        return cells
    if mark == ",":
        if is_any(compute.match_substring(cells, ".")):
            return None
        cells = compute.replace_substring(cells, ",", ".")
    try:
        return compute.if_else(compute.is_in(cells, pa.array(_NULLS)), None, cells).cast("float64")
    except pa.ArrowInvalid:
        return None
