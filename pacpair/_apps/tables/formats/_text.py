"""A file's text, unpacked and decoded, a block at a time."""

import bz2
import functools
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from pacpair._apps.tables._limits import require_bytes
from pacpair._apps.tables._syntax import argument
from pacpair._apps.tables._words import listing

_BLOCK = 2**21  # bytes or characters
_HEAD = 2**20
_EVIDENCE = 8  # blocks from which the encoding is judged
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_PACKERS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": functools.partial(gzip.compress, compresslevel=6, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": functools.partial(pa.compress, codec="zstd", asbytes=True),
}
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class TextFile:
    """It can be read any number of times.

    Attributes:
        suffix: that of the file within, if it is compressed.
        size: in bytes, unpacked.
    """

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.size, self.notes = path, 0, []
        with path.open("rb") as stream:
            start = stream.read(10)
        try:
            self._open, name = _unpacker(path, start)
            evidence = self._scan()
        except _DAMAGE as error:
            raise ValueError(f"{path}: the file cannot be unpacked ({error})") from None
        self.suffix = Path(name).suffix.lower()
        self._encoding = encoding or self._encoding_of(evidence)

    @functools.cached_property
    def head(self) -> str:
        """Enough of the start to tell its format. It may end within a line."""
        with self._stream() as stream:
            return _cleaned(stream.read(_HEAD))

    def blocks(self) -> Iterator[str]:
        """Whole lines, each of which ends in a line feed."""
        with self._stream() as stream:
            while block := stream.read(_BLOCK) + stream.readline():
                yield _cleaned(block if block.endswith("\n") else block + "\n")

    def lines(self) -> Iterator[str]:
        return (line for block in self.blocks() for line in split_lines(block))

    def verbatim(self) -> Iterator[str]:
        """The lines with their own ends, and any byte order mark."""
        with self._stream(newline="") as stream:
            yield from stream

    def saved(self, text: str) -> tuple[str, bytes]:
        """A suffix and bytes for `text`, encoded and compressed like this file, but not zipped."""
        content, packing = text.encode(self._encoding), self.path.suffix.lower()
        if pack := _PACKERS.get(packing):
            return self.suffix + packing, pack(content)
        return self.suffix, content

    @contextmanager
    def _stream(self, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
        try:
            with io.TextIOWrapper(self._open(), self._encoding, newline=newline) as stream:
                yield stream
        except UnicodeError as error:
            raise ValueError(f"{self.path}: {error}; see {argument('encoding')}") from None

    def _scan(self) -> bytes:
        """Measure the file, and give its first parts that are not ASCII."""
        evidence = []
        with self._open() as stream:
            while block := stream.read(_BLOCK):
                if len(evidence) < _EVIDENCE and not block.isascii():
                    evidence.append(block + _rest_of_character(stream, block))
                self.size += len(block)
                require_bytes(self.path, self.size)
        return b"".join(evidence)

    def _encoding_of(self, evidence: bytes) -> str:
        if not evidence:
            return "utf-8"
        from bs4.dammit import UnicodeDammit

        # Latin-1 takes any bytes, so that nothing further is guessed.
        found = UnicodeDammit(evidence, user_encodings=["utf-8", "windows-1252", "latin-1"])
        encoding = str(found.detector.sniffed_encoding or found.original_encoding)
        if encoding == "latin-1":
            raise ValueError(
                f"{self.path}: this is not UTF-8, UTF-16 or Windows-1252 text; "
                f"see {argument('encoding')}"
            )
        if encoding == "windows-1252":
            self.notes.append(f"{self.path}: read as Windows-1252; see {argument('encoding')}.")
        return encoding


def split_lines(block: str) -> list[str]:
    """Unlike `splitlines`, this leaves form feeds and the like inside their lines."""
    return [line + "\n" for line in block.split("\n")[:-1]]


def _cleaned(text: str) -> str:
    if "\0" in text:  # fixed-width exports pad with NUL; `in` is far quicker than `replace`
        text = text.replace("\0", "")
    return text.removeprefix("\ufeff")


def _rest_of_character(stream: Any, block: bytes) -> bytes:
    """The bytes up to the next ASCII one, so that no character is cut in two."""
    rest, last = bytearray(), block[-1:]
    while not last.isascii() and len(rest) < _BLOCK:
        rest += (last := stream.read(1))
    return bytes(rest)


def _unpacker(path: Path, start: bytes) -> tuple[Callable[[], Any], str]:
    """What opens the content, and its name. Browsers unpack files without renaming them."""
    name = path.stem if path.suffix.lower() in _PACKED else path.name
    if start.startswith(b"\x1f\x8b"):
        return lambda: gzip.open(path), name
    if start.startswith(b"BZh") and start[4:] == b"1AY&SY":
        return lambda: bz2.open(path), name
    if start.startswith(b"\xfd7zXZ"):
        return lambda: lzma.open(path), name
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return lambda: pa.input_stream(str(path), "zstd"), name
    if not start.startswith(b"PK\x03\x04"):
        return lambda: path.open("rb"), name
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename]
    if len(members) != 1:
        names = listing(member.filename for member in members) or "none"
        raise ValueError(f"{path}: an archive must hold one file, but this has {names}; unpack it")
    require_bytes(path, members[0].file_size)

    def member() -> Any:
        with zipfile.ZipFile(path) as archive:  # the member keeps the file open
            return archive.open(members[0])

    return member, members[0].filename
