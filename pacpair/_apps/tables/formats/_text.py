"""A file's text, unpacked and decoded."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

import pyarrow as pa

from pacpair._apps.tables._limits import require_bytes
from pacpair._apps.tables._table import File
from pacpair._apps.tables._words import argument, listing

BOM = "\ufeff"

_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_BLOCK = 2**24  # bytes
# Four characters of two bytes each, in the Latin, Greek, Cyrillic, Hebrew or Arabic script.
_UTF_16 = re.compile(rb"[\0\3-\6]?(?:[^\0][\0\3-\6]){4}")
_CONTROL = re.compile(rb"[\2-\10]")


class Text(NamedTuple):
    """The whole of a text file.

    Attributes:
        suffix: that of the file within, if it is compressed.
        content: in UTF-8, with the file's own line ends and no byte order mark.
        encoding, has_bom: how the file itself is written.
    """

    file: File
    suffix: str
    content: bytes
    encoding: str
    has_bom: bool

    def lines(self, *, verbatim: bool = False) -> Iterator[str]:
        """Each ends in a line feed or, if `verbatim`, as it does in the file."""
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline="" if verbatim else None)


def read_text(file: File, encoding: str | None) -> Text:
    name, content = _unpacked(file.path)
    if encoding is None:
        content, encoding, has_bom = _as_utf_8(file.path, content)
    else:
        try:
            content = content.decode(encoding).encode()
        except UnicodeError as error:
            raise ValueError(f"{file}: {error}; see {argument('encoding')}") from None
        has_bom = content.startswith(BOM.encode())
    content = content.removeprefix(BOM.encode()).replace(b"\0", b"")  # some exports pad with NUL
    return Text(file, Path(name).suffix.lower(), content, encoding, has_bom)


def _as_utf_8(path: Path, content: bytes) -> tuple[bytes, str, bool]:
    """The text in UTF-8, its own encoding, and whether a byte order mark named that."""
    if not content:
        raise ValueError(f"{path}: the file is empty")
    if _UTF_16.match(content):
        order = "utf-16-le" if content[0] > content[1] else "utf-16-be"
        raise ValueError(
            f"{path}: this looks like UTF-16 without a byte order mark; "
            f"give {argument('encoding', order)}"
        )
    if content.isascii():
        return content, "utf-8", False

    from bs4.dammit import UnicodeDammit

    # Latin-1 takes any bytes, so that no detector that happens to be installed is ever asked.
    found = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"])
    encoding, marked = str(found.original_encoding), found.detector.sniffed_encoding
    if marked and encoding != marked:
        raise ValueError(f"{path}: it starts as {marked.upper()} text, but is damaged further on")
    if encoding == "latin-1" or (encoding == "windows-1252" and _CONTROL.search(content, 0, 100)):
        raise ValueError(
            f"{path}: this is not UTF-8, UTF-16 or Windows-1252 text; see {argument('encoding')}, "
            "or give the name the ending of its format, such as .gz or .xlsx"
        )
    return str(found.unicode_markup).encode(), encoding, marked is not None


def _unpacked(path: Path) -> tuple[str, bytes]:
    """The name and the bytes of the file within, or of the file itself."""
    content = io.BytesIO()
    try:
        with _opened(path) as (name, stream):
            while block := stream.read(_BLOCK):
                content.write(block)
                require_bytes(path, content.tell())
    except _DAMAGE as error:
        if path.suffix.lower() not in _PACKED:
            raise
        raise ValueError(
            f"{path}: it cannot be unpacked ({error}); it is damaged, or no {path.suffix} file"
        ) from None
    return name, content.getvalue()


@contextmanager
def _opened(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    from fsspec.core import OpenFile
    from fsspec.implementations.local import LocalFileSystem

    suffix = path.suffix.lower()
    if suffix == ".zip":  # fsspec would read the first of several files, and say nothing
        with zipfile.ZipFile(path) as archive, archive.open(_only_member(archive)) as stream:
            yield stream.name, stream
    elif suffix == ".zst":  # fsspec needs a package that takes a file cut short for a whole one
        with path.open("rb") as file, pa.CompressedInputStream(file, "zstd") as stream:
            yield path.stem, stream
    else:
        # `fsspec.open` would find URLs, globs and chains of protocols in a name.
        with OpenFile(LocalFileSystem(), str(path.absolute()), compression="infer") as stream:
            yield path.stem if suffix in _PACKED else path.name, cast(IO[bytes], stream)


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename]
    if len(members) != 1:
        names = listing(member.filename for member in members) or "none"
        raise ValueError(
            f"{archive.filename}: an archive must hold one file, but this has {names}; unpack it"
        )
    require_bytes(archive.filename, members[0].file_size)
    return members[0]
